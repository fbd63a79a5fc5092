//! The profiles that a GPU would have produced, with invented times.

use std::fmt::Write;

use anyhow::Result;
use camino::Utf8Path;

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
        let mut log = String::from("These timings are simulated.\n");
        for (launch, (name, base, factors)) in
            TIMES.iter().cycle().take(120 * TIMES.len()).enumerate()
        {
            let factor = at.checked_sub(1).map_or(1.0, |at| factors[at]);
            if factor > 0.0 {
                let time = random.launch_time(base * factor);
                writeln!(
                    log,
                    "KERNEL_PROFILE launch={launch} eligible={launch} gpu_ms={time:.5} name={name}"
                )?;
            }
        }
        fs_err::write(folder.join(format!("profiles/{variant}.log")), log)?;
    }
    Ok(())
}
