//! The inputs of `demo`, made from the samples that are built into the binary.

mod simulation;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::Shell;

use crate::host::{files, os, process, sqlite};

pub use simulation::VARIANTS;

const SAMPLES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/samples.rs"));

/// The delivered runtime's library, from the demo's folder.
pub const LIBRARY: &str =
    if os::IS_WINDOWS { "delivered/zluda/nvcuda.dll" } else { "delivered/zluda/libcuda.so" };

/// Makes `demo-N` in `parent`, with the first N that is free.
pub fn fresh_folder(parent: &Utf8Path) -> Result<Utf8PathBuf> {
    fs_err::create_dir_all(parent)?;
    for folder in (1..=u32::MAX).map(|number| parent.join(format!("demo-{number}"))) {
        match fs_err::create_dir(&folder) {
            Err(_) if files::is_present(&folder) => {}
            made => return Ok(made.map(|()| folder)?),
        }
    }
    anyhow::bail!("`{parent}` has no free name")
}

/// Lays out a small project in `folder`.
pub fn prepare(folder: &Utf8Path) -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(folder);
    for (name, bytes) in SAMPLES {
        // Cargo leaves a folder with a Cargo.toml out of a package, hence the `.in`.
        let name = name.strip_prefix("stand-in/").unwrap_or(name);
        shell.write_file(name.strip_suffix(".in").unwrap_or(name), bytes)?;
    }
    let mut settings =
        "runtime = \"delivered\"\n# The stand-in source needs no LLVM.\nllvm = \"\"\n".to_string();
    if os::IS_WINDOWS {
        let version = process::read(shell.cmd("rustc").arg("-vV"))?;
        let host = version
            .lines()
            .find_map(|line| line.strip_prefix("host: "))
            .context("rustc does not name its host")?;
        settings += "# Use the Rust on PATH, in place of the toolchains in .tools.\n";
        settings += &format!(
            "target = \"{host}\"\nrust = \"\"\nmingw = \"\"\ncargo-home = \"\"\nrustflags = \"\"\n"
        );
    }
    shell.write_file("xtask.toml", settings)?;

    // The delivered runtime has a library built from the source before it is patched.
    shell.write_file("delivered/README.txt", "A stand-in for a delivered runtime.\n")?;
    shell.create_dir("delivered/zluda")?;
    let options =
        ["--edition=2021", "--crate-type=cdylib", "--crate-name=nvcuda", "-O", "-Cstrip=debuginfo"];
    process::read(shell.cmd("rustc").args(options).args([
        "external/ZLUDA/zluda/src/lib.rs",
        "-o",
        LIBRARY,
    ]))?;

    if sqlite::AVAILABLE {
        simulation::write_cache(folder)?;
    }
    simulation::write_profiles(folder)
}
