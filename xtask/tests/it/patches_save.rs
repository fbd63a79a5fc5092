//! `patches save`.

use crate::support::patches::*;
use crate::support::*;

fn applied() -> Sandbox {
    let s = Sandbox::unpatched();
    s.write("src/.gitignore", "*.tmp\n");
    s.commit("src");
    s.write("zluda-patches/1.patch", format!("Why five.\n\n{}", replacing("a", 5, "five")));
    s.write("zluda-patches/5.patch", replacing("a", 15, "fifteen"));
    s.run("patches apply").ok();
    s
}

#[test]
fn saves_every_kind_of_edit_as_a_new_patch() {
    let s = applied();
    s.refuses("patches save 3.patch", &["no edit to save"]);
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
    s.assert_series_gives_the_files(&["1.patch", "3.patch", "5.patch"]);
    s.run("patches revert").ok();
    assert_eq!(s.git("-C src status --porcelain"), "");
}

#[test]
fn folds_into_an_earlier_patch_and_keeps_its_prose() {
    let s = applied();
    s.edit("src/a", "five", "FIVE");
    s.append("src/b", "more\n");
    s.run("patches save 1.patch").ok().says(&["2 edited files folded into"]);
    let patch = s.read("zluda-patches/1.patch");
    assert!(
        patch.starts_with("Why five.\n\ndiff --git a/a b/a\n")
            && !patch.contains("+five")
            && !patch.contains("fifteen")
    );
    s.assert_series_gives_the_files(&["1.patch", "5.patch"]);
}

#[test]
fn refuses_what_the_series_would_not_give_back() {
    let s = applied();
    s.edit("src/a", "fifteen", "mine");
    s.refuses("patches save 1.patch", &["the later patch 5.patch", "comes after it"]);
    s.refuses("patches save ../6.patch", &["lies outside"]);
    s.refuses("patches save README.md", &["end it in .patch"]);
    s.run("patches save").exits(2);
    s.run("patches apply 6.patch").exits(2);
    s.write("zluda-patches/7.patch", replacing("b", 5, "five"));
    s.refuses("patches save 6.patch", &["7.patch", "patches apply"]);
    s.run("patches apply").ok();
    s.run("patches save 6.patch").ok();
    s.assert_series_gives_the_files(&["1.patch", "5.patch", "6.patch", "7.patch"]);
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
    s.assert_series_gives_the_files(&["z.patch", "a.patch"]);
}

#[test]
fn each_series_gets_its_own_edits() {
    let s = Sandbox::unpatched();
    s.write("src/ext/llvm-project/llvm/x", numbers());
    s.write("src/.gitmodules", "[submodule \"l\"]\n\tpath = ext/llvm-project\n");
    s.commit("src/ext/llvm-project");
    s.commit("src");
    s.append("xtask.toml", "patches = 'patches/zluda'\nllvm-patches = 'patches/llvm'\n");
    s.write("patches/zluda/1.patch", replacing("a", 5, "five"));
    s.write("patches/llvm/1.patch", replacing("llvm/x", 5, "five"));
    s.run("patches apply").ok().says(&["applied   1.patch (LLVM)"]);
    s.edit("src/ext/llvm-project/llvm/x", "five", "mine");
    s.append("src/b", "mine\n");
    s.run("patches save 2.patch").ok().says(&["other series", "ext/llvm-project/llvm/x"]);
    assert_eq!(s.status(), "applied applied applied +ext/llvm-project/llvm/x");
    s.run("patches save 2.patch").fails(&["no edit to save"]);
    s.run("patches save 3.patch").ok();
    assert!(s.read("patches/llvm/3.patch").starts_with("diff --git a/llvm/x b/llvm/x"));
    assert_eq!(s.status(), "applied applied applied applied");
}

#[test]
fn without_git_only_patched_files_can_be_saved() {
    let s = Sandbox::unpatched();
    s.write("zluda-patches/1.patch", replacing("a", 5, "five"));
    s.run("patches apply").ok();
    s.append("src/a", "mine\n");
    s.run("patches save 2.patch").ok();
    assert_eq!(s.status(), "applied applied");
    s.append("src/b", "mine\n");
    s.refuses("patches save 3.patch", &["and not b", "git init"]);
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
fn quilts_files_stay_out_and_a_folder_in_a_files_place_is_refused() {
    let s = applied();
    s.write("src/.pc/applied-patches", "1.patch\n");
    s.remove("src/b");
    s.write("src/b/mod", "");
    assert_eq!(s.status(), "applied applied +b +b/mod");
    s.refuses("patches save 3.patch", &["`b`", "not a plain file"]);
}

#[test]
fn a_patch_of_which_no_line_is_left_is_pending_and_keeps_its_hunks() {
    let s = applied();
    s.git("-C src checkout -q a");
    s.edit("src/a", "line 6", "mine");
    assert_eq!(s.status(), "pending pending +a");
    s.refuses("patches save 1.patch", &["patches apply"]);
    s.run("patches apply").ok();
    assert!(s.read("src/a").contains("five\nmine\n"));
}

#[test]
fn an_added_line_that_is_rewritten_with_its_neighbour_is_an_edit() {
    let s = applied();
    s.edit("src/b", "line 5\n", "line 5\nadded\n");
    s.run("patches save 7.patch").ok();
    s.edit("src/b", "line 5\nadded", "LINE 5\nADDED");
    s.run("patches save 7.patch").ok();
    s.assert_series_gives_the_files(&["1.patch", "5.patch", "7.patch"]);
    s.write("src/b", numbers().replace("line 4", "mine"));
    assert_eq!(s.status(), "applied applied pending +b");
}

#[test]
fn an_edit_in_a_later_patchs_context_refreshes_that_patch() {
    let s = applied();
    s.write(
        "zluda-patches/5.patch",
        format!("Why fifteen.\n\n{}", s.read("zluda-patches/5.patch")),
    );
    s.edit("src/a", "line 14", "mine");
    let saved = s.run("patches save 1.patch --json").ok().json();
    assert_eq!(saved["refreshed"], serde_json::json!(["5.patch"]));
    let later = s.read("zluda-patches/5.patch");
    assert!(later.starts_with("Why fifteen.") && later.contains("\n mine\n"));
    s.assert_series_gives_the_files(&["1.patch", "5.patch"]);
}

#[test]
fn a_hunk_is_undone_only_by_saving_to_its_own_patch() {
    let s = applied();
    s.append("src/b", "more\n");
    s.run("patches save 1.patch").ok();
    s.edit("src/a", "five", "line 5");
    s.append("src/c", "mine\n");
    for other in ["5.patch", "7.patch"] {
        s.refuses(&format!("patches save {other}"), &["not up to date with 1.patch"]);
    }
    s.run("patches save 1.patch").ok().says(&["as they were are kept"]);
    assert!(!s.read("zluda-patches/1.patch").contains("+five"));
    s.assert_series_gives_the_files(&["1.patch", "5.patch"]);
}

#[test]
fn conflicts_are_mended_by_hand_one_after_another_and_keep_what_still_fits() {
    let s = Sandbox::unpatched();
    let twice =
        replacing("a", 5, "five") + replacing("a", 15, "fifteen").split_once("b/a\n").unwrap().1;
    s.write("zluda-patches/1.patch", replacing("a", 10, "ten"));
    s.write("zluda-patches/2.patch", format!("Why.\n\n{twice}{}", replacing("b", 5, "five")));
    s.write("zluda-patches/3.patch", replacing("c", 5, "five"));
    s.write("zluda-patches/4.patch", replacing("b", 15, "fifteen"));
    ["src/a", "src/c"].iter().for_each(|file| s.edit(file, "line 5", "upstream"));
    s.commit("src");
    s.refuses("patches apply", &["patches save 2.patch", "patches save 3.patch"]);
    s.refuses("patches save 2.patch", &["no edit there"]);
    ["src/a", "src/c"].iter().for_each(|file| s.edit(file, "upstream", "upstream five"));
    s.refuses("patches save 3.patch", &["2.patch is in conflict"]);
    s.run("patches save 2.patch").ok().says(&["left out  c", "conflict  3.patch"]);
    s.run("patches save 3.patch").ok();
    let a = numbers().replace("line 5", "upstream five").replace("line 10", "ten");
    assert_eq!(s.read("src/a"), a.replace("line 15", "fifteen"));
    assert_eq!(s.read("src/b"), numbers().replace("line 5", "five").replace("line 15", "fifteen"));
    assert!(s.read("zluda-patches/2.patch").starts_with("Why."));
    s.assert_series_gives_the_files(&["1.patch", "2.patch", "3.patch", "4.patch"]);
}

#[test]
fn takes_only_the_given_paths_and_names_all_that_it_leaves() {
    let s = applied();
    for name in ["a.orig", "a.rej", "wanted.tmp", "deep/new", "deep/other"] {
        s.write(&format!("src/{name}"), "text\n");
    }
    s.edit("src/a", "fifteen", "mine");
    s.append("src/b", "more\n");
    s.refuses("patches save 3.patch -- c", &["`c` has no edit"]);
    s.refuses("patches save 3.patch -- ../x", &["outside the source"]);
    s.refuses("patches save 1.patch --message Why", &["has its prose"]);
    let saved = s.run("patches save 3.patch --message Because. --json -- src/b deep").ok().json();
    assert_eq!(saved["files"], serde_json::json!(["b", "deep/new", "deep/other"]));
    let left_out = Vec::from_iter(saved["leftOut"].as_object().unwrap().keys());
    assert_eq!(left_out, ["a", "a.orig", "a.rej", "wanted.tmp"]);
    assert!(s.read("zluda-patches/3.patch").starts_with("Because.\n\ndiff --git a/b b/b"));
    assert_eq!(s.status(), "applied applied applied +a");
    s.run("patches save 6.patch").ok().says(&["left out  wanted.tmp (git ignores it)"]);
    s.run("patches save 6.patch -- wanted.tmp").ok();
    ["src/a.orig", "src/a.rej"].iter().for_each(|file| s.remove(file));
    s.git("-C src add -f wanted.tmp");
    s.assert_series_gives_the_files(&["1.patch", "3.patch", "5.patch", "6.patch"]);
}

#[test]
fn unmerged_files_and_conflict_markers_are_refused() {
    let s = applied();
    s.edit("src/b", "line 9", "mine");
    s.git("-C src stash -q");
    s.edit("src/b", "line 9", "upstream");
    s.commit("src");
    s.command("git", "-C src stash pop").run().exits(1);
    s.refuses("patches save 1.patch", &["left b unmerged"]);
    s.git("-C src add b");
    s.refuses("patches save 1.patch", &["b has conflict markers"]);
}

#[test]
fn with_a_base_the_series_must_lead_from_there() {
    let s = applied();
    let base = s.git("-C src rev-parse HEAD");
    s.set("base", base.trim());
    s.commit("src");
    s.append("src/a", "mine\n");
    s.refuses("patches save 1.patch", &["already has 1.patch", "new patch"]);
    s.run("patches save 6.patch").ok();
    s.append("src/b", "committed\n");
    s.commit("src");
    s.append("src/c", "mine\n");
    s.refuses("patches save 7.patch", &["in no patch", &format!("git reset {}", base.trim())]);
    s.git(&format!("-C src reset -q {base}"));
    s.run("patches save 7.patch").ok();
    s.assert_series_gives_the_files(&["1.patch", "5.patch", "6.patch", "7.patch"]);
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
#[cfg(unix)]
fn a_file_in_lfs_is_saved_only_by_name_and_then_by_its_content() {
    let s = Sandbox::unpatched();
    s.write("src/.gitattributes", "*.bc filter=lfs -text\n");
    s.write("src/x.bc", "BC\0one");
    s.git("-C src init -q");
    let clean = s.script("clean", "echo version https://git-lfs.github.com/spec/v1; base64");
    s.git(&format!("-C src config filter.lfs.clean {clean}"));
    s.git(&format!(
        "-C src config filter.lfs.smudge {}",
        s.script("smudge", "tail -n +2 | base64 -d")
    ));
    s.commit("src");
    s.write("src/x.bc", "BC\0two");
    s.refuses("patches save 1.patch", &["x.bc (it is in Git LFS"]);
    s.run("patches save 1.patch -- x.bc").ok();
    for (action, content) in [("revert", "BC\0one"), ("apply", "BC\0two")] {
        s.run(&format!("patches {action}")).ok();
        assert_eq!(s.read("src/x.bc"), content);
    }
}

#[test]
fn serves_the_series_of_another_repository_without_the_settings() {
    let s = Sandbox::new();
    s.write("other/a", numbers());
    s.commit("other");
    s.write("its/1.patch", replacing("a", 5, "five"));
    s.run("patches apply --patches its --source other").ok();
    s.write("xtask.toml", "base = 'elsewhere'\nllvm-patches = 'nowhere'\n");
    s.append("other/a", "mine\n");
    assert_eq!(s.run("patches save 2.patch --patches its --source other").ok().stderr, "");
    s.run("patches check --patches its --source other").ok().says(&["2 applied"]);
    s.edit("other/a", "five", "FIVE");
    s.refuses(
        "patches revert --patches its --source other",
        &["save FILE --patches its --source other`"],
    );
    s.run("patches status --patches its").exits(2);
}

#[test]
fn a_patched_file_can_be_renamed_but_cannot_take_a_folders_place() {
    let s = applied();
    s.append("src/a", "at the end\n");
    s.write("src/folder/x", "x\n");
    s.run("patches save 6.patch").ok();
    s.rename("src/a", "src/moved");
    assert_eq!(s.status(), "applied applied applied +a +moved");
    s.run("patches save 7.patch").ok();
    s.assert_series_gives_the_files(&["1.patch", "5.patch", "6.patch", "7.patch"]);
    s.remove("src/folder");
    s.write("src/folder", "now a file\n");
    s.refuses("patches save 8.patch", &["`folder` is a file"]);
}
