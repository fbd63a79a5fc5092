//! Watches the commit, as ZLUDA's version stamp does.

fn main() {
    let head = std::fs::read_to_string("../.git/HEAD").expect("the source is a repository");
    println!("cargo::rerun-if-changed=../.git/HEAD");
    println!("cargo::rerun-if-changed=../.git/{}", head.trim().trim_start_matches("ref: "));
    println!("cargo::rustc-cfg=llvm");
}
