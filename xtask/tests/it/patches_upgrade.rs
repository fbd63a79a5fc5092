//! Sources that da760e9 and bf966f5 patched with no commit. `samples/released` has their records.

use crate::support::patches::*;
use crate::support::*;

/// Only the record can tell that the rewritten line is an edit of an applied patch.
#[test]
fn the_record_of_da760e9_counts_with_and_without_git() {
    for has_git in [false, true] {
        let s = Sandbox::new();
        if has_git {
            s.write("src/list", numbers());
            s.commit("src");
            s.in_src("config core.autocrlf true");
        }
        s.copy(sample("released/recorded"), ".");
        assert_eq!(s.status(), "applied applied +list");
        s.remove("zluda-patches/2-create.patch");
        assert_eq!(s.status(), "applied removed +list");
        s.run("patches apply").ok();
        assert_eq!((s.status(), s.exists("src/new")), ("applied +list".into(), false));
        s.edit("src/list", "mine", "five");
        s.run("patches revert").ok();
        assert_eq!(s.read("src/list"), numbers().replace('\n', "\r\n"));
    }
}

/// One record, in git's folder, is for both series.
#[test]
fn a_source_of_bf966f5_gets_its_commits_with_a_revised_patch_and_an_edit_intact() {
    let s = Sandbox::unpatched();
    s.write("src/ext/llvm-project/x", numbers());
    s.commit("src/ext/llvm-project");
    s.commit("src");
    s.copy(sample("released/two-series"), ".");
    s.rename("record", "src/.git/xtask-patches");
    s.declines("export", &["patches apply"]);
    s.edit("src/a", "line 10", "mine");
    s.edit("zluda-patches/1.patch", "+five", "+FIVE");
    s.edit("llvm-patches/1.patch", "+five", "+FIVE");
    assert_eq!(s.status(), "revised applied revised +a");

    s.write("src/.git/xtask-rebase/record.json", "");
    s.declines("apply", &["an earlier xtask has begun a rebase"]);
    s.remove("src/.git/xtask-rebase");
    s.run("patches apply").ok();
    assert_eq!(
        (s.status(), s.in_src("rev-list --count HEAD")),
        ("applied applied applied +a".into(), "4".into())
    );
    let revised = numbers().replace("line 5", "FIVE");
    assert_eq!(
        [s.read("src/a"), s.read("src/ext/llvm-project/x")],
        [revised.replace("line 10", "mine"), revised]
    );
    s.run("patches revert").ok();
    assert_eq!(s.status(), "pending pending pending +a");
}
