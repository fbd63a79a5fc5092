//! The inputs of `demo`, made from the samples that are built into the binary.

mod simulation;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use xshell::Shell;

use crate::host::{files, os, process, sqlite};

pub use simulation::VARIANTS;

const SAMPLES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/samples.rs"));

/// Stands for the library that filled the cache. Only its size and mtime matter.
pub const LIBRARY: &str = "libcuda.so";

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
        settings += "# Use the Rust on PATH, in place of the toolchains in .tools.\n";
        settings += &format!("target = \"{}\"\n", env!("XTASK_HOST"));
        settings += "rust = \"\"\nmingw = \"\"\ncargo-home = \"\"\nrustflags = \"\"\n";
    }
    shell.write_file("xtask.toml", settings)?;
    if sqlite::AVAILABLE {
        shell.write_file(LIBRARY, "A stand-in for the ZLUDA library that filled zluda2.db.\n")?;
        simulation::write_cache(folder)?;
    }
    simulation::write_profiles(folder)
}

/// Makes a delivered runtime, whose library is built from the source before it is patched.
pub fn deliver_runtime(folder: &Utf8Path) -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(folder);
    shell.write_file("delivered/README.txt", "A stand-in for a delivered runtime.\n")?;
    shell.create_dir("delivered/zluda")?;
    shell.create_dir("build")?;
    let library = if os::IS_WINDOWS { "nvcuda.dll" } else { "libcuda.so" };
    let options = [
        "--edition=2021",
        "--crate-type=cdylib",
        "-O",
        "-Cstrip=debuginfo",
        "--target",
        env!("XTASK_HOST"),
    ];
    let built = format!("build/{library}");
    process::read(shell.cmd("rustc").args(options).args([
        "external/ZLUDA/zluda/src/lib.rs",
        "-o",
        &built,
    ]))?;
    Ok(fs_err::rename(folder.join(built), folder.join("delivered/zluda").join(library))?)
}
