//! Embeds the samples that `demo` runs on, so that an installed binary needs no checkout.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rustc-env=XTASK_HOST={}", env::var("TARGET")?);
    // SQLite is C. A Windows build has it only on request, so that the Rust toolchain is enough.
    println!("cargo::rustc-check-cfg=cfg(sqlite)");
    if env::var_os("CARGO_CFG_UNIX").or(env::var_os("CARGO_FEATURE_MAKE_PACK")).is_some() {
        println!("cargo::rustc-cfg=sqlite");
    }
    let mut folders = ["packs", "stand-in", "modules"].map(String::from).to_vec();
    let mut files = Vec::new();
    while let Some(folder) = folders.pop() {
        println!("cargo::rerun-if-changed=samples/{folder}");
        for entry in fs::read_dir(Path::new("samples").join(&folder))? {
            let entry = entry?;
            let name = format!("{folder}/{}", entry.file_name().to_string_lossy());
            if entry.file_type()?.is_dir() {
                folders.push(name);
            } else {
                files.push(name);
            }
        }
    }
    files.sort();
    let mut list = String::new();
    for name in files {
        writeln!(
            list,
            r#"({name:?}, include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/samples/", {name:?}))),"#
        )?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("samples.rs"), format!("&[\n{list}]"))?)
}
