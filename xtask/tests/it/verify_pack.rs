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
