//! The profiles and the benchmark that a GPU would have given, with invented times.

use std::fmt::Write;

use anyhow::{Context, Result};
use camino::Utf8Path;

use crate::host::{env, stamp};
use crate::pack::Pack;
use crate::pack::kernel_index::KernelIndex;
use crate::random::Random;

/// The base comes first.
pub const VARIANTS: [&str; 4] = ["default", "max-ilp", "max-memory-clause", "wave64"];

/// Each kernel's milliseconds with the base, and its factor in each other variant. 0 is a missing module.
const TIMES: [(&str, f64, [f64; 3]); 11] = [
    ("tile_mul", 0.90, [0.86, 1.00, 0.0]),
    ("blur", 0.52, [1.35, 1.00, 1.02]),
    ("gather", 0.44, [1.08, 0.88, 1.00]),
    ("spill", 0.36, [1.00, 1.00, 1.20]),
    ("mix", 0.30, [1.00, 1.00, 0.80]),
    ("lds_heavy", 0.25, [1.00, 1.00, 1.10]),
    ("pair_encode", 0.12, [1.00, 1.15, 1.00]),
    ("pair_decode", 0.10, [1.05, 1.00, 1.00]),
    ("edge", 0.08, [1.00, 1.00, 1.06]),
    ("table", 0.06, [1.00, 1.04, 1.00]),
    ("scale", 0.02, [1.00, 1.00, 1.00]),
];

pub fn write_profiles(folder: &Utf8Path) -> Result<()> {
    let mut random = Random(1);
    fs_err::create_dir(folder.join("profiles"))?;
    for (at, variant) in VARIANTS.iter().enumerate() {
        fs_err::write(
            folder.join(format!("profiles/{variant}.log")),
            profile(&|_| at, &mut random)?,
        )?;
    }
    Ok(())
}

/// What d4r's bridge would log for the pack that the environment names.
pub fn benchmark() -> Result<String> {
    let folder = env::var("D4R_MICROCUDA_PACK")
        .context("D4R_MICROCUDA_PACK is not set; `tune-pack --run` sets it")?;
    let pack = Pack::open(folder.as_ref())?;
    let (index, manifest) = (KernelIndex::of(&pack)?, &pack.manifest);
    let variant_of = |kernel: &str| {
        let name = index.find(kernel).first().map(|kernel| {
            manifest.switches_of(kernel.module).variant_name(&manifest.header.switches)
        });
        VARIANTS.iter().position(|variant| Some(*variant) == name.as_deref()).unwrap_or(0)
    };
    Ok(format!(
        "MicroCUDA backend selected (simulated)\n{}",
        profile(&variant_of, &mut Random(stamp::now() as u64))?
    ))
}

/// `variant_of` gives each kernel's place in `VARIANTS`.
fn profile(variant_of: &dyn Fn(&str) -> usize, random: &mut Random) -> Result<String> {
    let mut log = String::from("These timings are simulated.\n");
    for (launch, (name, base, factors)) in TIMES.iter().cycle().take(120 * TIMES.len()).enumerate()
    {
        let factor = variant_of(name).checked_sub(1).map_or(1.0, |at| factors[at]);
        if factor > 0.0 {
            let time = random.launch_time(base * factor);
            writeln!(
                log,
                "KERNEL_PROFILE launch={launch} eligible={launch} gpu_ms={time:.5} name={name}"
            )?;
        }
    }
    Ok(log)
}
