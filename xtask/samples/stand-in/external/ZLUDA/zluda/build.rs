//! Links the LLVM in ZLUDA_LLVM_BUILD_DIR, if that is set.

use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-env-changed=ZLUDA_LLVM_BUILD_DIR");
    let Some(prefix) = std::env::var_os("ZLUDA_LLVM_BUILD_DIR") else { return };
    let ask = |arguments: &[&str]| {
        let llvm_config = Path::new(&prefix).join("bin/llvm-config");
        let output = Command::new(llvm_config).args(arguments).output().expect("llvm-config runs");
        String::from_utf8_lossy(&output.stdout).trim().to_string()
    };
    let libraries = ask(&["--libs", "core"]);
    for library in libraries.split_whitespace().filter_map(|flag| flag.strip_prefix("-l")) {
        let folder = ask(&["--libdir"]);
        println!("cargo::rustc-link-search={folder}");
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
        println!("cargo::rustc-link-lib={library}");
        println!("cargo::rustc-cfg=llvm");
    }
}
