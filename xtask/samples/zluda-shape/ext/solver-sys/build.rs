//! Stands for a package that compiles C++ for minutes. Like it, it declares one of its many inputs.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=../Solver/solver.h");
    let out = std::env::var("OUT_DIR").expect("cargo sets it");
    let (object, archive) = (format!("{out}/solver.o"), format!("{out}/libsolver.a"));
    let source = std::path::Path::new("../Solver").join("solver.c");
    run(Command::new("cc").args(["-c", "-fPIC", "-I.", "-o", &object]).arg(source));
    run(Command::new("ar").args(["rc", &archive, &object]));
    println!("cargo::rustc-link-search=native={out}");
    println!("cargo::rustc-link-lib=static=solver");
}

fn run(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?}");
}
