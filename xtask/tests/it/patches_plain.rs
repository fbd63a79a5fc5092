//! A source that is no repository.

use crate::support::capture::*;
use crate::support::patches::*;
use crate::support::*;

fn applied() -> Sandbox {
    let s = Sandbox::unpatched();
    // Git must not take this repository for the source's.
    s.git("init -q");
    s.write("zluda-patches/1.patch", replacing("a", 5, "five") + &replacing("b", 5, "five"));
    s.write("zluda-patches/2.patch", CREATES.replace("b/new", "b/deep/new"));
    s.run("patches apply").ok().says(&["applied 2 of 2"]);
    s
}

#[test]
fn follows_the_series_with_the_edits_and_reverts_to_the_exact_bytes() {
    let s = applied();
    let written = s.mtime("src/a");
    s.run("patches apply").ok().says(&["nothing to do"]);
    s.edit("src/b", "line 10", "mine");
    s.edit("zluda-patches/2.patch", "two", "TWO");
    assert_eq!(s.status(), "applied revised +b");
    s.run("patches apply").ok();
    assert_eq!((s.read("src/deep/new"), s.mtime("src/a")), ("one\nTWO\nthree\n".into(), written));
    s.edit("src/a", "five", "mine");
    s.declines("revert", &["in the way", "patches save FILE"]);
    s.edit("src/a", "mine", "five");
    s.remove("zluda-patches/2.patch");
    assert_eq!(s.status(), "applied removed +b");
    s.run("patches revert").ok();
    s.edit("src/b", "mine", "line 10");
    assert_eq!(s.files(), Sandbox::unpatched().files());
    assert!(s.tree("build").is_empty());
}

#[test]
fn without_a_record_the_files_tell_the_state() {
    let s = applied();
    let record = s.tree("build").into_keys().find(|name| name.ends_with("record.json")).unwrap();
    let record = format!("build/{record}");
    s.edit(&record, "\"version\": 2", "\"version\": 3");
    s.declines("revert", &["update xtask"]);
    s.write(&record, "{");
    s.run("patches status").ok().says(&["is damaged", "2 applied"]);
    s.remove("build");
    s.run("patches revert").ok().says(&["reverted 2 of 2"]);
    assert_eq!(s.files(), Sandbox::unpatched().files());
}

#[test]
fn a_file_that_is_put_back_is_patched_again() {
    let s = applied();
    let patched = s.files();
    s.write("src/b", numbers());
    assert_eq!(s.status(), "revised revised");
    s.run("patches apply").ok();
    assert_eq!(s.files(), patched);

    // A rewritten line is as far from the patch's as from none.
    s.write(
        "zluda-patches/3.patch",
        "--- a/c\n+++ b/c\n@@ -4,2 +4,3 @@\n line 4\n+added\n line 5\n",
    );
    s.run("patches apply").ok();
    s.edit("src/c", "added", "mine");
    assert_eq!(s.status(), "applied applied applied +c");
}

#[test]
fn only_patched_files_can_be_saved_and_the_others_are_named() {
    let s = applied();
    s.append("src/a", "mine\n");
    s.set_mtime("src/c", std::time::SystemTime::now() + std::time::Duration::from_secs(1));
    s.run("patches save 3.patch").ok().says(&["1 edited file saved", "left out  c (without git"]);
    s.edit("src/a", "five", "FIVE");
    s.run("patches save 1.patch").ok();
    assert_eq!(s.status(), "applied applied applied");
    s.declines("save 4.patch -- c", &["`c` has no edit", "git init"]);
    s.declines("export", &["git repository"]);
    s.declines("rebase main", &["use a clone"]);

    let patched = s.files();
    s.run("patches revert").ok();
    s.commit("src");
    s.run("patches apply").ok();
    assert_eq!(s.files(), patched);
    s.assert_series_gives_the_files("main", &["1.patch", "2.patch", "3.patch"]);
}

#[test]
fn reads_patches_as_windows_tools_save_them_and_a_file_keeps_its_line_ends() {
    let s = Sandbox::source();
    let name = "zluda-patches/9000-capture-output-kernel.patch";
    let (text, lf) = (s.read(name), s.read(REPLAY));
    s.add_marker();
    let patched = s.read(REPLAY);
    for (at, form) in windows_forms(&text).into_iter().chain([text.trim_end().into()]).enumerate() {
        let line_end = if at % 2 == 0 { "\r\n" } else { "\n" };
        s.write(name, form);
        s.write(REPLAY, lf.replace('\n', line_end));
        s.run("patches apply").ok();
        assert_eq!(s.read(REPLAY), patched.replace('\n', line_end));
        s.run("patches revert").ok();
        assert_eq!(s.read(REPLAY), lf.replace('\n', line_end));
    }
}

#[test]
#[cfg(unix)]
fn changes_modes_and_writes_through_no_link() {
    use std::os::unix::fs::PermissionsExt;
    let s = Sandbox::unpatched();
    s.write("zluda-patches/1.patch", "diff --git a/a b/a\nold mode 100644\nnew mode 100755\n");
    for (action, executable) in [("apply", true), ("revert", false)] {
        s.run(&format!("patches {action}")).ok();
        assert_eq!(
            s.path("src/a").metadata().unwrap().permissions().mode() & 0o100 != 0,
            executable
        );
    }
    s.write("outside/keep", "");
    s.link("src/door", "../outside");
    s.write("zluda-patches/1.patch", "--- /dev/null\n+++ b/door/x\n@@ -0,0 +1 @@\n+x\n");
    s.refuses("patches apply", &["symbolic link"]);
    s.commit("src");
    s.declines("apply", &["door"]);
    assert!(!s.exists("outside/x"));
}

#[test]
fn a_capture_calls_a_patch_applied_only_if_its_text_is_there() {
    let s = Sandbox::project();
    let state = || {
        s.run("capture-runtime --dry-run --as-is --json").ok().json()["patches"][0]["state"].clone()
    };
    s.write("zluda-patches/1.patch", CREATES);
    s.run("patches apply").ok();
    s.append(&format!("{SOURCE}/new"), "four\n");
    assert_eq!(state(), "applied");
    s.edit(&format!("{SOURCE}/new"), "one", "mine");
    assert_eq!(state(), "edited");
    s.edit("zluda-patches/1.patch", "two", "TWO");
    assert_eq!(state(), "revised");
    s.remove("zluda-patches");
    assert_eq!(state(), "removed");
    s.refuses("patches status", &["no folder of patches", "`patches`"]);
}
