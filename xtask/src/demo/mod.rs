//! The inputs of `demo`, made from the samples that are built into the binary.

#[cfg(sqlite)]
mod cache;
mod simulation;

use anyhow::Result;
use camino::Utf8Path;
use xshell::{Shell, cmd};

use crate::host::{os, process};

pub use simulation::{VARIANTS, benchmark};

const SAMPLES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/samples.rs"));

/// Stands for the library that filled the cache. Only its size and mtime matter.
pub const LIBRARY: &str = "libcuda.so";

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
    #[cfg(sqlite)]
    cache::write(folder)?;
    simulation::write_profiles(folder)
}

/// Makes a delivered runtime, whose library is built from the source before it is patched.
pub fn deliver_runtime(folder: &Utf8Path) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(folder);
    sh.write_file("delivered/README.txt", "A stand-in for a delivered runtime.\n")?;
    sh.create_dir("delivered/zluda")?;
    sh.create_dir("build")?;
    let library = if os::IS_WINDOWS { "nvcuda.dll" } else { "libcuda.so" };
    let (host, built) = (env!("XTASK_HOST"), format!("build/{library}"));
    process::read(cmd!(
        sh,
        "rustc --edition=2021 --crate-type=cdylib -O -Cstrip=debuginfo --target {host}
            external/ZLUDA/zluda/src/lib.rs -o {built}"
    ))?;
    Ok(fs_err::rename(folder.join(built), folder.join("delivered/zluda").join(library))?)
}
