//! The inputs of `demo`, made from the samples that are built into the binary.

#[cfg(sqlite)]
mod cache;
mod simulation;

use anyhow::{Context, Result};
use camino::Utf8Path;
use xshell::{Shell, cmd};

use crate::host::files::Scratch;
use crate::host::{os, process, programs};

#[cfg(sqlite)]
pub use cache::compile;
pub use simulation::{VARIANTS, benchmark};

const SAMPLES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/samples.rs"));

/// The stand-in for ZLUDA's library, and the switches of the sample packs.
pub const LIBRARY: &str = if os::IS_WINDOWS { "nvcuda.dll" } else { "libcuda.so" };
pub const SWITCHES: &str = "D4R_ZLUDA_IGNORE_DENORMAL=1,D4R_ZLUDA_IMPLICIT_MAX_BLOCK=256,D4R_ZLUDA_WMMA=1,D4R_ZLUDA_WMMA_FP8=1";

fn sample(name: &str) -> Result<&'static [u8]> {
    SAMPLES
        .iter()
        .find(|(path, _)| *path == name)
        .map(|(_, bytes)| *bytes)
        .with_context(|| format!("there is no sample {name}"))
}

/// Whether the stand-in library can be built and used here.
pub fn can_compile_packs() -> bool {
    cfg!(sqlite) && programs::find("rustc").is_some()
}

/// Whether `--arch` can build its stand-in for HIP here.
pub fn can_name_targets() -> bool {
    #[cfg(sqlite)]
    return can_compile_packs() && crate::pack::compile::stand_in::c_compiler().is_ok();
    #[cfg(not(sqlite))]
    false
}

/// Lays out a small project in `folder`.
pub fn prepare(folder: &Utf8Path) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(folder);
    for (name, bytes) in SAMPLES {
        // Cargo leaves a folder with a Cargo.toml out of a package, hence the `.in`.
        let name = name.strip_prefix("stand-in/").unwrap_or(name);
        sh.write_file(name.strip_suffix(".in").unwrap_or(name), bytes)?;
    }
    let mut settings =
        "runtime = \"delivered\"\n# The stand-in source needs no LLVM.\nllvm = \"\"\n".to_string();
    if os::IS_WINDOWS {
        settings += "# Use the Rust on PATH, in place of the toolchains in .tools.\n";
        settings += &format!("target = \"{}\"\n", env!("XTASK_HOST"));
        settings += "rust = \"\"\nmingw = \"\"\ncargo-home = \"\"\nrustflags = \"\"\n";
    }
    sh.write_file("xtask.toml", settings)?;
    if can_compile_packs() {
        build_library(&sh, "libcuda.rs", LIBRARY)?;
    } else {
        // To make-pack, only its size and mtime matter.
        sh.write_file(LIBRARY, "A stand-in for the ZLUDA library that filled zluda2.db.\n")?;
    }
    #[cfg(sqlite)]
    cache::write(folder)?;
    simulation::write_sets(folder)?;
    simulation::write_profiles(folder)
}

/// Makes a delivered runtime, whose library is built from the source before it is patched.
pub fn deliver_runtime(folder: &Utf8Path) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(folder);
    sh.write_file("delivered/README.txt", "A stand-in for a delivered runtime.\n")?;
    sh.create_dir("delivered/zluda")?;
    build_library(&sh, "external/ZLUDA/zluda/src/lib.rs", &format!("delivered/zluda/{LIBRARY}"))
}

fn build_library(sh: &Shell, source: &str, library: &str) -> Result<()> {
    // rustc leaves other files beside its output.
    let host = env!("XTASK_HOST");
    let scratch = Scratch::new()?;
    let built = scratch.path.join(LIBRARY);
    process::read(cmd!(
        sh,
        "rustc --edition=2021 --crate-type=cdylib -O -Cstrip=debuginfo --target {host} {source} -o {built}"
    ))?;
    Ok(sh.copy_file(built, library)?)
}
