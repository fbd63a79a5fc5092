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

/// Checks with git alone that the patches lead from the commit to the files as they are.
#[track_caller]
fn assert_gives_the_tree(s: &Sandbox, patches: &[&str]) {
    assert_eq!(s.status(), vec!["applied"; patches.len()].join(" "));
    let files = s.files();
    s.git("-C src reset -q --hard");
    s.git("-C src clean -qfd");
    patches.iter().for_each(|name| _ = s.git(&format!("-C src apply ../zluda-patches/{name}")));
    assert_eq!(s.files(), files);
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
    assert_gives_the_tree(&s, &["1.patch", "3.patch", "5.patch"]);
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
    assert_gives_the_tree(&s, &["1.patch", "5.patch"]);
}

#[test]
fn refuses_what_the_series_would_not_give_back() {
    let s = applied();
    for line in ["fifteen", "line 14"] {
        s.edit("src/a", line, "mine");
        s.refuses("patches save 1.patch", &["the later patch 5.patch", "comes after it"]);
        s.edit("src/a", "mine", line);
    }
    s.edit("src/a", "fifteen", "mine");
    s.refuses("patches save ../6.patch", &["lies outside"]);
    s.refuses("patches save README.md", &["end it in .patch"]);
    s.run("patches save").exits(2);
    s.run("patches apply 6.patch").exits(2);
    s.write("zluda-patches/7.patch", replacing("b", 5, "five"));
    s.refuses("patches save 6.patch", &["7.patch", "patches apply"]);
    s.run("patches apply").ok();
    s.run("patches save 6.patch").ok();
    assert_gives_the_tree(&s, &["1.patch", "5.patch", "6.patch", "7.patch"]);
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
    assert_gives_the_tree(&s, &["z.patch", "a.patch"]);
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
fn a_committed_series_is_not_taken_for_the_base() {
    let s = applied();
    s.git("-C src tag base");
    s.commit("src");
    s.remove("zluda-patches/5.patch");
    s.run("patches apply").ok();
    s.edit("src/a", "five", "FIVE\nand more");
    s.run("patches save 1.patch").ok();
    s.append("src/b", "more\n");
    assert_eq!(s.run("patches save 3.patch --json").ok().json()["files"], serde_json::json!(["b"]));
    s.git("-C src reset -q base");
    assert_gives_the_tree(&s, &["1.patch", "3.patch"]);
}

#[test]
fn line_ends_are_saved_as_git_would_store_them() {
    for converts in [false, true] {
        let s = Sandbox::unpatched();
        s.git("-C src init -q");
        s.git(&format!("-C src config core.autocrlf {converts}"));
        s.write("src/a", numbers().replace('\n', "\r\n"));
        s.commit("src");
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
    assert_gives_the_tree(&s, &["1.patch", "5.patch", "7.patch"]);
    s.write("src/b", numbers().replace("line 4", "mine"));
    assert_eq!(s.status(), "applied applied pending +b");
}
