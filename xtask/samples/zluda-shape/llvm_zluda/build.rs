//! Links a prebuilt LLVM as d4r's series does or, without one, builds its own as stock ZLUDA does.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=../ext/llvm-project");
    println!("cargo::rerun-if-env-changed=ZLUDA_LLVM_BUILD_DIR");
    let llvm = std::env::var("ZLUDA_LLVM_BUILD_DIR").unwrap_or_else(|_| build_llvm());
    println!("cargo::rustc-link-search=native={llvm}/lib");
    println!("cargo::rustc-link-lib=static=LLVMCore");
}

fn build_llvm() -> String {
    let build = std::env::var("OUT_DIR").expect("cargo sets it") + "/build";
    cmake(&["-S", "../ext/llvm-project/llvm", "-B", &build, "-G", "Ninja"]);
    cmake(&["--build", &build]);
    build
}

fn cmake(arguments: &[&str]) {
    assert!(Command::new("cmake").args(arguments).status().is_ok_and(|status| status.success()));
}
