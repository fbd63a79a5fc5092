use crate::support::packs::*;
use crate::support::*;

#[test]
fn reports_every_finding_at_once() {
    let s = Sandbox::packs();
    s.run("verify-pack default").ok();
    let digest = sha256(s.bytes(object("default", GATHER)));
    let file = manifest("default");
    s.edit(&file, &digest, &digest.to_uppercase());
    s.edit(&file, "arch gfx1101", "arch gfx1101 ");
    s.edit(&file, "fp8native 0", "fp8native 1");
    s.edit(&file, "switches ", "switches D4R_ZLUDA_CACHE_HOME=x,");
    s.append(&file, "module 01 2\n empty 02 3\n");
    s.write(&object("default", BLUR), "other");
    s.remove(&object("default", MIX));
    let words =
        [":5:", "lower case", "fp8native 1", "CACHE_HOME", ":19:", ":20:", BLUR, MIX, "8 findings"];
    s.run("verify-pack default").fails(&words);
    assert_eq!(s.run("verify-pack default --json").exits(1).json()["passed"], false);
}

#[test]
fn judges_encodings_as_the_runtime_reads_them() {
    let s = Sandbox::packs();
    let text = s.read(&manifest("default"));
    for (form, code) in windows_forms(&text).iter().zip([1, 1, 0, 0]) {
        s.write(&manifest("default"), form);
        s.run("verify-pack default").exits(code);
    }
    s.write(&manifest("default"), format!("\u{feff}{}", &text[text.find("arch").unwrap()..]));
    s.run("verify-pack default").fails(&["byte-order mark hides"]);
}

#[test]
fn takes_a_folder_of_packs_named_after_their_targets() {
    let s = Sandbox::packs();
    s.copy("default", "targets/gfx1101");
    s.run("verify-pack targets").ok();
    s.copy("default", "targets/gfx1201");
    s.run("verify-pack targets").fails(&["gfx1101: 10 modules, ok", "not `gfx1201`"]);
    s.run("verify-pack default/modules").fails(&["not a pack"]);
}

#[test]
fn agrees_with_the_runtime_on_what_a_manifest_may_lack() {
    let s = Sandbox::packs();
    let (file, text) = (manifest("default"), s.read(&manifest("default")));
    let without = |start: &str| -> String {
        text.split_inclusive('\n').filter(|line| !line.starts_with(start)).collect()
    };
    for optional in ["switches", "fp8native"] {
        s.write(&file, without(optional));
        s.run("verify-pack default").ok();
        s.run("merge-pack default out").ok();
    }
    for (changed, words) in [
        (without("arch"), "`arch`"),
        (text[..text.find("empty").unwrap()].into(), "no entries"),
        (text[..text.rfind("module").unwrap()].into(), "cut short"),
        (text.replace("fp8native 0", "fp8native\t1"), "exactly `fp8native 1`"),
        (text.replace("arch gfx1101", "arch gfx11-generic"), "no GPU is named"),
    ] {
        s.write(&file, changed);
        s.run("verify-pack default").fails(&[words]);
    }
}

#[test]
fn a_missing_module_is_a_finding_that_a_merge_does_not_forget() {
    let s = Sandbox::packs();
    s.write("wave64/missing.txt", format!("3:{TILE_MUL}\r\n"));
    s.run("merge-pack wave64 merged").ok().says(&["lacks 1 fatbin"]);
    s.run("verify-pack merged").fails(&[TILE_MUL]);
    s.run("merge-pack default whole --all wave64").ok();
    s.run("verify-pack whole").ok();
}

#[test]
fn a_generic_object_runs_on_its_family_and_a_bundle_is_named() {
    let s = Sandbox::packs();
    for (machine, code) in [(0x54, 0), (0x59, 1)] {
        s.replace_object("default", BLUR, |bytes| bytes[0x30] = machine);
        s.run("verify-pack default").exits(code);
    }
    s.replace_object("default", BLUR, |bytes| {
        bytes[..24].copy_from_slice(b"__CLANG_OFFLOAD_BUNDLE__")
    });
    s.run("verify-pack default").fails(&["offload bundle", "--unbundle"]);
}

#[test]
fn the_targets_of_a_variant_have_one_library_and_the_same_switches() {
    let s = Sandbox::packs();
    let library = format!("# library sha256 {}\narch ", "a".repeat(64));
    for pack in ["out/default/gfx1100", "out/default/gfx1101"] {
        s.copy("default", pack);
        s.edit(&manifest(pack), "\narch ", &format!("\n{library}"));
    }
    s.edit(&manifest("out/default/gfx1100"), "arch gfx1101", "arch gfx1100");
    for (name, _) in s.tree("out/default/gfx1100/modules") {
        let id = name.trim_end_matches(".co");
        s.replace_object("out/default/gfx1100", id, |bytes| bytes[0x30] = 0x41);
    }
    s.run("verify-pack out").ok();
    let file = manifest("out/default/gfx1101");
    s.edit(&file, "switches ", "switches D4R_ZLUDA_A=1,");
    s.run("verify-pack out").fails(&["other switches than `out/default/gfx1100`"]);
    s.edit(&file, "sha256 aaaa", "sha256 bbbb");
    s.run("verify-pack out").fails(&["another ZLUDA library than `out/default/gfx1100`"]);
}

#[test]
fn the_targets_that_heed_native_fp8_agree_on_it() {
    let s = Sandbox::packs();
    for (arch, machine) in [("gfx1100", 0x41), ("gfx1200", 0x48), ("gfx1201", 0x4e)] {
        let pack = format!("out/default/{arch}");
        s.copy("default", &pack);
        s.edit(&manifest(&pack), "arch gfx1101", &format!("arch {arch}"));
        for (name, _) in s.tree(&format!("{pack}/modules")) {
            s.replace_object(&pack, name.trim_end_matches(".co"), |bytes| bytes[0x30] = machine);
        }
    }
    s.edit(&manifest("out/default/gfx1200"), "fp8native 0", "fp8native 1");
    s.run("verify-pack out").fails(&["other switches than `out/default/gfx1200`"]);
    s.edit(&manifest("out/default/gfx1201"), "fp8native 0", "fp8native 1");
    s.run("verify-pack out").ok();
}
