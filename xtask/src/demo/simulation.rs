//! The profiles and the benchmark that a GPU would have given, with invented times.

use std::fmt::Write;

use anyhow::{Context, Result};
use camino::Utf8Path;

use crate::formats::digest::Sha256;
use crate::host::{env, stamp};
use crate::pack::collection::{Collection, ModuleId};
use crate::pack::kernel_index::KernelIndex;
use crate::pack::kernel_set::{EXTENSION, LIST};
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

/// Makes kernel sets of three kernels from the sample packs' objects.
pub fn write_sets(folder: &Utf8Path) -> Result<()> {
    for variant in VARIANTS {
        let pack = Collection::open(&folder.join("packs").join(variant))?;
        let set = folder.join("sets").join(variant);
        let index = KernelIndex::of(&pack)?;
        fs_err::create_dir_all(&set)?;
        let mut list = String::from("# Each kernel, with the hash of the PTX that it replaces.\n");
        for kernel in ["blur", "gather", "mix"].into_iter().flat_map(|name| index.find(name)) {
            let id = &kernel.module;
            let name = &kernel.symbol;
            fs_err::copy(&pack.objects[id].path, set.join(format!("{name}{EXTENSION}")))?;
            if let (Some(manifest), ModuleId::Fatbin(id)) = (pack.manifest(), id) {
                writeln!(list, "{name} {}", manifest.module(*id).context("no module")?.ptx.fnv)?;
            }
        }
        fs_err::write(set.join(LIST), list)?;
    }
    Ok(())
}

/// What d4r's bridge would log for the pack or the kernel set that the environment names.
pub fn benchmark() -> Result<String> {
    let folder = env::var("D4R_MICROCUDA_PACK").or(env::var("D4R_ZLUDA_NATIVE_DIR")).context(
        "neither D4R_MICROCUDA_PACK nor D4R_ZLUDA_NATIVE_DIR is set; `tune-pack --run` sets one",
    )?;
    let ran = Collection::open(folder.as_ref())?;
    let index = KernelIndex::of(&ran)?;
    let variant_of = |kernel: &str| {
        let name = index.find(kernel).first().and_then(|found| variant_name(&ran, &found.module));
        VARIANTS.iter().position(|variant| Some(*variant) == name.as_deref()).unwrap_or(0)
    };
    let start = match ran.is_set() {
        true => ran.objects.keys().map(|id| format!("native kernel {id}: verified\n")).collect(),
        false => "MicroCUDA backend selected (simulated)\n".to_string(),
    };
    Ok(start + &profile(&variant_of, &mut Random(stamp::now() as u64))?)
}

/// A pack states how a module was compiled. A set's object is looked up among the samples.
fn variant_name(ran: &Collection, id: &ModuleId) -> Option<String> {
    if let (Some(manifest), ModuleId::Fatbin(id)) = (ran.manifest(), id) {
        return Some(manifest.switches_of(*id).variant_name(&manifest.header.switches));
    }
    let is_it = |bytes| ran.digest(id) == Some(Sha256::of(bytes));
    let (name, _) = super::SAMPLES.iter().find(|(_, bytes)| is_it(bytes))?;
    name.split('/').nth(1).map(String::from)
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
