//! The bitcode in `ptx/lib`, and the `bitcode` setting.

use std::time::{Duration, SystemTime};

use crate::support::*;

const HELPERS: &str = "external/ZLUDA/ptx/lib/zluda_ptx_impl.cpp";
const BITCODE: &str = "external/ZLUDA/ptx/lib/zluda_ptx_impl.bc";
/// Carries the helpers' digit over into the bitcode.
const COMPILE: &str = "cd \"$ZLUDA_SOURCE_ROOT/ptx/lib\"\necho \"$1$(tr -cd 0-9 < zluda_ptx_impl.cpp)\" > zluda_ptx_impl.bc\n";

#[test]
fn without_a_program_old_bitcode_fails_until_it_is_written_again() {
    let s = Sandbox::shaped();
    let is_refused = || {
        let outcome = s.run("capture-runtime");
        (outcome.code != Some(0)).then(|| outcome.fails(&["older than its source"])).is_some()
    };
    // A checkout writes its files in any order.
    s.set_mtime(BITCODE, s.mtime(HELPERS) - Duration::from_secs(60));
    s.write(&HELPERS.replace("zluda_ptx_impl.cpp", "README.md"), "prose");
    s.run("capture-runtime --dry-run").ok();
    s.edit_backdated(HELPERS, "0", "1");
    assert!(is_refused());
    s.write(BITCODE, "BC1");
    assert!(!is_refused());
    s.write(&HELPERS.replace("zluda_ptx_impl.cpp", "wmma/tile.def"), "new");
    s.run("capture-runtime --as-is").ok().says(&["lacks: the bitcode is older", "tile.def"]);
    assert!(is_refused());
    s.write(BITCODE, "BC1");
    assert!(!is_refused());
    s.git("-C external/ZLUDA checkout -q ptx/lib/zluda_ptx_impl.bc");
    assert!(is_refused());
}

#[test]
fn upstreams_bytes_never_count_as_rebuilt() {
    let s = Sandbox::shaped();
    s.edit(HELPERS, "0", "1");
    s.run("patches save 1.patch").ok();
    // As `git lfs pull` writes them.
    s.write(BITCODE, s.bytes(BITCODE));
    s.set_mtime(BITCODE, SystemTime::now() + Duration::from_secs(60));
    s.refuses("capture-runtime", &["is still upstream's"]);
    s.write(BITCODE, "BC1");
    assert_eq!(s.capture("").0, "329 7");
}

#[test]
fn a_series_may_bring_its_own_bitcode() {
    let s = Sandbox::shaped();
    s.write(BITCODE, "BC1");
    s.edit(HELPERS, "0", "1");
    s.run("patches save 1.patch").ok();
    assert_eq!(s.capture("").0, "329 7");
    s.run("patches revert").ok();
    s.run("patches apply").ok();
    assert_eq!(s.capture("").0, "329 7");
    s.edit(HELPERS, "1", "2");
    s.run("patches save 1.patch").ok();
    s.refuses("capture-runtime", &["older than its source"]);
}

#[test]
fn a_patchs_bitcode_never_counts_for_a_later_change_even_in_a_fresh_checkout() {
    let s = Sandbox::shaped();
    let check_out_afresh = || {
        s.run("patches revert").ok();
        s.run("patches apply").ok();
    };
    s.write(HELPERS, format!("{}{}", s.read(HELPERS), "// Room for an edit.\n".repeat(9)));
    s.commit("external/ZLUDA");
    s.write(BITCODE, "BC1");
    s.edit(HELPERS, "0", "1");
    s.run("patches save 1.patch").ok();
    s.append(HELPERS, "// More.\n");
    check_out_afresh();
    s.refuses("capture-runtime", &["older than its source"]);
    s.run("patches save 2.patch").ok();
    check_out_afresh();
    s.refuses("capture-runtime", &["is from an earlier patch"]);

    s.write(BITCODE, "BC2");
    s.run("capture-runtime --dry-run").ok();
    s.run("patches save 2.patch").ok();
    check_out_afresh();
    assert_eq!(s.capture("").0, "330 7");
}

#[test]
fn the_program_runs_unless_all_is_as_it_has_left_it() {
    let s = Sandbox::shaped();
    s.append("xtask.toml", "bitcode = ['sh', 'make bitcode.sh', 'BC']\n");
    s.write("make bitcode.sh", format!("echo ran >> runs\n{COMPILE}"));
    s.write("runs", "");
    let capture = || (s.capture("").0, s.read("runs").lines().count());
    assert_eq!(capture(), ("328 7".into(), 1));
    s.edit_backdated(HELPERS, "0", "1");
    s.run("capture-runtime --dry-run").ok();
    assert_eq!([capture(), capture()], [("329 7".into(), 2), ("329 7".into(), 2)]);
    s.set_mtime(HELPERS, SystemTime::now() + Duration::from_secs(60));
    assert_eq!(capture().1, 2);
    s.remove(BITCODE);
    assert_eq!(capture(), ("329 7".into(), 3));
    // The bitcode of an edit that was given up.
    s.write(BITCODE, "BC4");
    assert_eq!(capture(), ("329 7".into(), 4));
    // As `git stash` and `git stash pop` leave it: the old bytes, written last.
    s.edit_backdated(HELPERS, "1", "2");
    s.set_mtime(BITCODE, SystemTime::now() + Duration::from_secs(90));
    assert_eq!(capture(), ("330 7".into(), 5));
    // The script, its arguments and its variables are inputs too.
    s.edit("make bitcode.sh", "tr -cd 0-9", "echo 5");
    assert_eq!(capture(), ("333 7".into(), 6));
    s.edit("xtask.toml", "'BC'", "'BC6'");
    assert_eq!(capture(), ("334 7".into(), 7));
    s.append("xtask.toml", "[env]\nHELPER_FLAGS = '-O1'\n");
    assert_eq!([capture().1, capture().1], [8, 8]);
}

#[test]
fn a_program_that_fails_or_does_nothing_fails_the_capture_until_it_works() {
    let s = Sandbox::shaped();
    s.append("xtask.toml", "bitcode = ['sh', 'make.sh', 'BC']\n");
    s.edit(HELPERS, "0", "1");
    s.write("make.sh", "");
    s.run("capture-runtime").fails(&["wrote no", "zluda_ptx_impl.bc"]);
    s.write("make.sh", format!("echo BC9 > {BITCODE}; echo no ROCm here >&2; exit 1"));
    s.run("capture-runtime").fails(&["no ROCm here", "bitcode.log"]);
    s.assert_failed("build/capture-2", "the bitcode was not rebuilt");
    s.write("make.sh", COMPILE);
    assert_eq!(s.capture("").0, "329 7");
    s.write(&BITCODE.replace("impl", "other"), "BC");
    s.edit(HELPERS, "1", "2");
    for _ in 0..2 {
        s.run("capture-runtime").fails(&["wrote no", "zluda_ptx_other.bc", "`unread`"]);
    }
    s.append("xtask.toml", "unread = ['*_other.bc']\n");
    assert_eq!(s.capture("").0, "330 7");
    s.edit("xtask.toml", "'sh'", "'no-such-program'");
    s.refuses("capture-runtime", &["no-such-program", "`bitcode`"]);
}

#[test]
fn neither_a_commit_nor_a_stash_hides_old_bitcode() {
    for has_program in [false, true] {
        let s = Sandbox::shaped();
        s.write("make.sh", COMPILE);
        if has_program {
            s.append("xtask.toml", "bitcode = ['sh', 'make.sh', 'BC']\n");
        }
        let is_current_or_refused = |size: &str| match has_program {
            true => assert_eq!(s.capture("").0, size),
            false => s.refuses("capture-runtime", &["older than its source"]),
        };
        s.capture("");
        s.edit(HELPERS, "0", "1");
        s.commit("external/ZLUDA");
        s.write(BITCODE, "BC1");
        assert_eq!(s.capture("").0, "329 7");
        s.git("-C external/ZLUDA stash -q");
        is_current_or_refused("329 7");

        s.write(BITCODE, "BC2");
        std::thread::sleep(Duration::from_millis(100));
        s.edit(HELPERS, "1", "3");
        s.commit("external/ZLUDA");
        is_current_or_refused("331 7");
    }
}

#[test]
fn patches_and_the_users_commits_count_from_the_floor() {
    let s = Sandbox::shaped();
    let git = |arguments: &str| s.git(&format!("-C external/ZLUDA {arguments}"));
    let floor = git("rev-parse HEAD");
    let report = || s.run("capture-runtime --dry-run --json").ok().json();
    s.run("patches apply").ok();
    let replay = "zluda/src/impl/d4r_replay.rs";
    assert_eq!(report()["sourceBase"], floor.trim());
    assert_eq!(report()["sourceChanges"], serde_json::json!({ replay: "M" }));

    s.write("external/ZLUDA/notes.md", "mine\n");
    git("add notes.md");
    git("commit -q --amend --no-edit");
    assert_eq!(report()["patches"][0]["state"], "edited");
    assert_eq!(report()["sourceChanges"], serde_json::json!({ "notes.md": "A", replay: "M" }));
    s.remove("external/ZLUDA/notes.md");
    assert_eq!(report()["sourceChanges"], serde_json::json!({ replay: "M" }));

    s.edit(HELPERS, "0", "1");
    git("commit -qam Helper");
    s.refuses("capture-runtime", &["older than its source"]);
    s.run("patches export").ok();
    s.refuses("capture-runtime", &["older than its source"]);
}
