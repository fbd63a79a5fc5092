//! Code objects as ROCm reads them, freshly compiled.

use crate::support::packs::*;
use crate::support::*;

const PREP_BLOCKS: &str =
    "__attribute__((visibility(\"protected\"))) global unsigned d4r_prep_blocks = 4;";

fn kernel(signature: &str) -> String {
    format!("kernel void {signature} {{ *to = 1; }}\n")
}

/// Links `SET/halve.hsaco` from parts that are compiled one by one.
fn link(s: &Sandbox, set: &str, parts: &[String]) {
    let mut linker = s.command("ld.lld-22", &format!("-shared -o {set}/halve.hsaco"));
    for (number, part) in parts.iter().enumerate() {
        s.write("part.cl", part);
        let target = "-cl-std=CL2.0 -target amdgcn-amd-amdhsa -mcpu=gfx1101 -nogpulib -O2";
        s.command("clang-22", &format!("{target} -c part.cl -o {number}.o")).run().ok();
        linker.arg(format!("{number}.o"));
    }
    std::fs::create_dir(s.path(set)).unwrap();
    linker.run().ok();
}

#[test]
#[ignore = "needs clang-22 and lld-22"]
fn every_note_counts_and_so_does_every_phase() {
    for phase in ["prep", "post1", "post8"] {
        let s = Sandbox::new();
        let main = kernel("halve(global float *to)") + PREP_BLOCKS;
        let other = |arguments| kernel(&format!("halve_{phase}({arguments}global float *to)"));
        link(&s, "base", &[main.clone(), other("")]);
        link(&s, "turned", &[other(""), main.clone()]);
        link(&s, "unfit", &[main.clone(), other("int n, ")]);
        link(&s, "alone", &[main]);
        s.run("inspect-pack base").ok().says(&[&format!("halve_{phase}")]);
        s.run("verify-pack turned").ok();
        s.refuses("merge-pack base out --all unfit", &[&format!("halve_{phase}")]);
        s.run("merge-pack base out --all turned").ok();
        s.run("merge-pack base out --all alone").ok();
    }
}

#[test]
#[ignore = "needs clang-22, lld-22 and llvm-22"]
fn verify_fails_for_what_hip_or_zluda_will_not_load() {
    let s = Sandbox::packs();
    let main = kernel("halve(global float *to)");
    link(&s, "base", std::slice::from_ref(&main));
    link(&s, "no-blocks", &[main, kernel("halve_prep(global float *to)")]);
    s.run("verify-pack no-blocks").fails(&["d4r_prep_blocks"]);
    s.write("times.csv", "Name,Calls,TotalDurationNs,AverageNs\nhalve,2,8,4\n");
    let tuning = "tune-pack base --measured base times.csv --measured no-blocks times.csv";
    s.refuses(tuning, &["no-blocks/halve.hsaco", "ZLUDA drops it"]);
    let extern_use = "extern global float far; kernel void halve(global float *to) { *to = far; }";
    let visible = format!("#pragma GCC visibility push(default)\n{extern_use}");
    link(&s, "undefined", &[visible]);
    s.run("verify-pack undefined").fails(&["`far` is undefined"]);

    s.command("llvm-strip-22", &format!("{} -o stripped", object("default", BLUR))).run().ok();
    s.replace_object("default", BLUR, |bytes| *bytes = s.bytes("stripped"));
    s.run("verify-pack default").fails(&[BLUR, "stripped"]);
}

/// Bits 8 and 9 of the ELF header's flags: 1 for any, 2 for off and 3 for on.
fn set_xnack(bytes: &mut [u8], mode: u8) {
    bytes[0x31] = bytes[0x31] & !3 | mode;
}

#[test]
fn objects_that_need_xnack_on_and_off_do_not_mix() {
    let s = Sandbox::sets();
    s.replace_object("default", MIX, |bytes| set_xnack(bytes, 2));
    s.choose(&[(BLUR, "max-ilp")]);
    let merge = "merge-pack default out --choose choices.json";
    for mode in [1, 2] {
        s.replace_object("max-ilp", BLUR, |bytes| set_xnack(bytes, mode));
        s.run(merge).ok();
        s.run("verify-pack out").ok();
    }
    s.replace_object("max-ilp", BLUR, |bytes| set_xnack(bytes, 3));
    s.refuses(merge, &["XNACK", BLUR, MIX]);
    s.replace_object("default", BLUR, |bytes| set_xnack(bytes, 3));
    s.run("verify-pack default").fails(&["XNACK"]);
    for (name, id) in SET_KERNELS {
        s.copy(object("default", id), &format!("sets/default/{name}.hsaco"));
    }
    s.run("verify-pack sets/default").fails(&["XNACK"]);
}

#[test]
fn an_object_of_an_unknown_gpu_is_read_by_its_metadata_or_refused_for_that() {
    let s = Sandbox::packs();
    let mut bytes = s.bytes(object("default", BLUR));
    bytes[0x30] = 0xf0;
    s.write("new.co", &bytes);
    s.run("inspect-pack new.co").ok().says(&["gfx1101"]);
    let key = bytes.windows(13).position(|window| window == b"amdhsa.target").unwrap();
    bytes[key] = b'x';
    s.write("new.co", &bytes);
    s.run("inspect-pack new.co").fails(&["0xf0", "amdhsa.target"]);
}
