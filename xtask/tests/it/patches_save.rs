//! `patches save`.

use crate::support::patches::*;
use crate::support::*;

#[test]
fn saves_every_kind_of_edit_as_a_new_patch() {
    let s = Sandbox::patched();
    s.declines("save 3.patch", &["no edit to save"]);
    s.edit("src/a", "five", "FIVE");
    s.rename("src/b", "src/moved ä");
    s.write("src/c", "no line end");
    s.write("src/deep/data.bin", b"\0\x01\xff\r\n");
    s.write("src/scratch.tmp", "");
    s.write("src/.a.swp", "");
    let before = s.tree(".");
    s.run("patches save 3.patch --dry-run").ok().says(&["-five\n+FIVE", "new file  deep/data.bin"]);
    assert_eq!(s.tree("."), before);
    let saved = s.run("patches save zluda-patches/3.patch --json").ok().json();
    assert_eq!(saved["newFiles"], serde_json::json!(["deep/data.bin", "moved ä"]));
    s.remove("src/.a.swp");
    s.remove("src/scratch.tmp");
    s.assert_series_gives_the_files("main", &["1.patch", "3.patch", "5.patch"]);
    s.run("patches revert").ok();
    assert_eq!(s.git("-C src status --porcelain"), "");
}

#[test]
fn folds_into_an_earlier_patch_and_keeps_its_prose() {
    let s = Sandbox::patched();
    s.edit("src/a", "five", "FIVE");
    s.append("src/b", "more\n");
    s.run("patches save 1.patch").ok().says(&["2 edited files folded into"]);
    let patch = s.read("zluda-patches/1.patch");
    assert!(
        patch.starts_with("Why five.\n\ndiff --git a/a b/a\n")
            && !patch.contains("+five")
            && !patch.contains("fifteen")
    );
    s.assert_series_gives_the_files("main", &["1.patch", "5.patch"]);
}

#[test]
fn takes_in_an_edit_that_is_older_than_the_record_and_extends_a_list() {
    let s = Sandbox::unpatched();
    s.commit("src");
    s.write("zluda-patches/z.patch", replacing("a", 5, "five"));
    s.write("zluda-patches/series", "# in order\r\nz.patch");
    s.append("src/a", "early\n");
    s.run("patches apply").ok();
    s.run("patches save a.patch").ok();
    assert_eq!(s.read("zluda-patches/series"), "# in order\r\nz.patch\r\na.patch\r\n");
    s.assert_series_gives_the_files("main", &["z.patch", "a.patch"]);
}

#[test]
fn line_ends_are_saved_as_git_would_store_them() {
    for converts in [false, true] {
        let s = Sandbox::unpatched();
        s.commit("src");
        s.git(&format!("-C src config core.autocrlf {converts}"));
        s.write("src/a", numbers().replace('\n', "\r\n"));
        if !converts {
            s.commit("src");
        }
        s.edit("src/a", "line 5", "five");
        s.write("src/run.bat", "echo\r\n");
        let files = s.files();
        s.run("patches save 1.patch").ok();
        assert_eq!(s.read("zluda-patches/1.patch").contains('\r'), !converts);
        s.run("patches revert").ok();
        s.run("patches apply").ok();
        assert_eq!(s.files(), files);
    }
}

#[test]
fn an_edit_in_a_later_patchs_context_refreshes_that_patch() {
    let s = Sandbox::patched();
    s.write("zluda-patches/5.patch", format!("Why fifteen.\n\n{}", s.git("-C src show --format=")));
    s.run("patches apply").ok();
    s.edit("src/a", "line 12", "mine");
    let saved = s.run("patches save 1.patch --json").ok().json();
    assert_eq!(saved["refreshed"], serde_json::json!(["5.patch"]));
    let later = s.read("zluda-patches/5.patch");
    assert!(later.starts_with("Why fifteen.") && later.contains("\n mine\n"));
    s.assert_series_gives_the_files("main", &["1.patch", "5.patch"]);
}

#[test]
fn takes_only_the_given_paths_and_names_all_that_it_leaves() {
    let s = Sandbox::patched();
    for name in ["a.orig", "a.rej", "wanted.tmp", "deep/new", "deep/other"] {
        s.write(&format!("src/{name}"), "text\n");
    }
    s.edit("src/a", "fifteen", "mine");
    s.append("src/b", "more\n");
    s.declines("save 3.patch -- c", &["`c` has no edit"]);
    s.declines("save 3.patch -- ../x", &["outside the source"]);
    s.declines("save 1.patch --message Why", &["has its prose"]);
    let saved = s.run("patches save 3.patch --message Because. --json -- src/b deep").ok().json();
    assert_eq!(saved["files"], serde_json::json!(["b", "deep/new", "deep/other"]));
    let left_out = Vec::from_iter(saved["leftOut"].as_object().unwrap().keys());
    assert_eq!(left_out, ["a", "a.orig", "a.rej", "wanted.tmp"]);
    assert!(s.read("zluda-patches/3.patch").starts_with("Because.\n\ndiff --git a/b b/b"));
    assert_eq!(s.status(), "applied applied applied +a");
    s.run("patches save 6.patch").ok().says(&["left out  wanted.tmp (git ignores it)"]);
    s.run("patches save 6.patch -- wanted.tmp").ok();
    ["src/a.orig", "src/a.rej"].iter().for_each(|file| s.remove(file));
    s.assert_series_gives_the_files("main", &["1.patch", "3.patch", "5.patch", "6.patch"]);
}

#[test]
fn git_decides_on_attributes_and_modes_and_sees_unwatched_files() {
    let s = Sandbox::unpatched();
    s.write("src/.gitattributes", "*.win text eol=crlf\nb ident\n");
    s.write("src/b", "$Id$\n".to_string() + &numbers());
    s.commit("src");
    s.remove("src/b");
    for step in ["checkout b", "config core.fileMode false", "update-index --assume-unchanged c"] {
        s.git(&format!("-C src {step}"));
    }
    let script = "diff --git a/x.win b/x.win\nnew file mode 100755\n--- /dev/null\n+++ b/x.win\n@@ -0,0 +1 @@\n+x\n";
    s.write("zluda-patches/1.patch", script);
    s.run("patches apply").ok();
    assert_eq!((s.read("src/x.win"), s.status()), ("x\r\n".into(), "applied".into()));
    s.append("src/x.win", "y\r\n");
    s.edit("src/b", "line 1\n", "one\n");
    s.append("src/c", "unwatched\n");
    s.run("patches save 1.patch").ok();
    let patch = s.read("zluda-patches/1.patch");
    assert!(
        ["mode 100755", "+y\n", " $Id$\n", "+unwatched"].iter().all(|line| patch.contains(line))
    );
}

#[test]
fn a_run_bit_that_only_the_index_has_is_not_dropped() {
    let s = Sandbox::patched();
    s.in_src("config core.fileMode false");
    s.write("src/new.sh", "exit\n");
    s.append("src/c", "plain\n");
    s.in_src("add c");
    s.in_src("add --chmod=+x new.sh b");
    for action in ["save 6.patch", "revert"] {
        s.declines(action, &["the changed run bit of b, new.sh\n"]);
    }
    s.in_src("commit -qm Scripts");
    s.run("patches export").ok();
    assert_eq!(s.read("zluda-patches/0006-scripts.patch").matches("mode 100755").count(), 2);
}

#[test]
fn refuses_what_the_series_would_not_give_back() {
    let s = Sandbox::patched();
    s.edit("src/a", "fifteen", "mine");
    s.declines("save 1.patch", &["a patch after 1.patch", "git commit --fixup"]);
    s.declines("save ../6.patch", &["lies outside"]);
    s.declines("save README.md", &["end it in .patch"]);
    s.run("patches save").exits(2);
    s.run("patches apply 6.patch").exits(2);
    s.write("zluda-patches/7.patch", replacing("b", 5, "five"));
    s.follow(&s.declines("save 6.patch", &["7.patch"]), "cargo xtask patches apply");
    s.run("patches save 6.patch").ok();
    s.assert_series_gives_the_files("main", &["1.patch", "5.patch", "6.patch", "7.patch"]);
}

#[test]
fn a_patch_that_the_edits_undo_leaves_the_series_and_is_kept() {
    let s = Sandbox::patched();
    let patch = s.read("zluda-patches/1.patch");
    s.edit("src/a", "five", "line 5");
    s.run("patches save 1.patch").ok().says(&["leaves the series", "xtask-set-aside"]);
    assert_eq!(s.read("src/.git/xtask-set-aside/1/1.patch"), patch);
    s.assert_series_gives_the_files("main", &["5.patch"]);
}

#[test]
fn a_commit_from_before_the_stack_must_become_an_edit() {
    let s = Sandbox::unpatched();
    s.commit("src");
    s.set("base", s.in_src("rev-parse HEAD"));
    s.append("src/b", "committed\n");
    s.commit("src");
    s.append("src/c", "mine\n");
    s.declines("export", &["no series of commits"]);
    s.follow(&s.declines("save 1.patch", &["the series is for commit"]), "git reset");
    s.run("patches save 1.patch").ok().says(&["2 edited files"]);
    s.assert_series_gives_the_files("main", &["1.patch"]);
}

#[test]
#[cfg(unix)]
fn links_and_names_that_are_not_utf8_are_never_passed_over_in_silence() {
    use std::os::unix::ffi::OsStrExt;
    let s = Sandbox::patched();
    s.link("src/door", "a");
    s.declines("save 6.patch", &["symbolic link"]);
    s.remove("src/door");
    std::fs::write(s.path("src").as_std_path().join(std::ffi::OsStr::from_bytes(b"\xe4")), "")
        .unwrap();
    s.run("patches save 6.patch").fails(&["not UTF-8"]);
}
