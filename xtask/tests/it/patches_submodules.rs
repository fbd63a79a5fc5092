//! LLVM's series, other submodules, and a source that is a submodule itself.

use serde_json::json;

use crate::support::patches::*;
use crate::support::*;

const LLVM: &str = "src/ext/llvm-project";
const FILE: &str = "src/ext/llvm-project/x";

/// The source is at the tag `old`. At `new`, it records an LLVM in whose file `x` line 10 has changed.
fn with_llvm() -> Sandbox {
    let s = Sandbox::unpatched();
    s.write("src/.gitmodules", "[submodule \"l\"]\n\tpath = ext/llvm-project\n");
    for (tag, text) in [("old", numbers()), ("new", numbers().replace("line 10", "upstream"))] {
        s.write(FILE, text);
        for folder in [LLVM, "src"] {
            s.commit(folder);
            s.git(&format!("-C {folder} tag {tag}"));
        }
    }
    [LLVM, "src"].iter().for_each(|folder| _ = s.git(&format!("-C {folder} checkout -q old")));
    s.write("zluda-patches/1.patch", replacing("a", 5, "five"));
    s
}

#[test]
fn each_series_gets_its_own_edits_and_commits() {
    let s = with_llvm();
    s.write("zluda-patches/2.patch", replacing("ext/llvm-project/x", 5, "five"));
    s.declines("apply", &["2.patch", "`llvm-patches`"]);
    s.remove("zluda-patches/2.patch");
    s.set("llvm-patches", "llvm-patches");
    s.write("llvm-patches/1.patch", replacing("x", 5, "five"));
    s.run("patches apply").ok().says(&["applied   1.patch (LLVM)"]);
    s.edit(FILE, "five", "mine");
    s.append("src/b", "mine\n");
    s.run("patches save 2.patch").ok().says(&["ext/llvm-project/x (it is for the other series)"]);
    s.run("patches save 3.patch").ok();
    assert!(s.read("llvm-patches/3.patch").starts_with("diff --git a/x b/x"));

    s.append("src/c", "mine\n");
    s.in_src("commit -qam All");
    s.follow(&s.declines("export", &["patched commit of the submodule"]), "git reset");
    assert_eq!(s.status(), "applied applied applied applied +c");
    s.append(FILE, "more\n");
    s.git(&format!("-C {LLVM} commit -qam More"));
    assert_eq!(
        s.run("patches export --json").ok().json()["rewritten"],
        json!(["0004-more.patch (LLVM)"])
    );
    s.run("patches revert").ok();
    assert_eq!(s.in_src("status --porcelain"), " M c");
}

#[test]
fn llvms_series_is_rebased_after_the_main_one_and_can_be_given_up_alone() {
    let s = with_llvm();
    s.set("llvm-patches", "llvm-patches");
    s.write("llvm-patches/1.patch", replacing("x", 10, "ten"));
    s.run("patches apply").ok();
    let written = s.mtime(FILE);
    s.run("patches rebase old").ok();
    assert_eq!(s.mtime(FILE), written);
    let stop = s.run("patches rebase new").fails(&["1.patch (LLVM) conflicts"]);
    s.follow(&stop, "cargo xtask patches rebase --abort");
    assert_eq!(s.in_src("rev-parse HEAD~2"), s.in_src("rev-parse new"));
    assert_eq!(s.status(), "applied conflict");
    s.run("patches rebase HEAD").fails(&["1.patch (LLVM) conflicts"]);
    s.git(&format!("-C {LLVM} checkout --theirs x"));
    s.follow(&stop, "cargo xtask patches rebase --continue");
    assert!(s.read("llvm-patches/1.patch").contains("-upstream\n+ten\n"));
    assert_eq!(s.status(), "applied applied");
}

#[test]
fn a_submodule_follows_a_rebase_or_a_colleagues_or_is_named() {
    let s = with_llvm();
    s.run("patches apply").ok();
    s.set("base", "new");
    s.run("patches apply").ok();
    assert!(s.read(FILE).contains("upstream"));
    assert_eq!(
        s.run("patches rebase old --json").ok().json()["submodules"],
        json!(["ext/llvm-project"])
    );
    assert_eq!(s.read(FILE), numbers());
    s.append(FILE, "mine\n");
    s.commit(LLVM);
    s.run("patches rebase new").ok().says(&["git submodule update --init ext/llvm-project"]);
    assert!(s.read(FILE).ends_with("mine\n"));
}

#[test]
fn check_fails_if_the_project_records_our_commit_or_one_that_the_series_has_left() {
    let s = Sandbox::unpatched();
    s.commit("src");
    s.write("zluda-patches/1.patch", replacing("a", 5, "five"));
    s.commit(".");
    s.run("patches apply").ok().says(&["the source is a submodule of the project"]);
    s.run("patches check").ok();
    s.git("commit -qam all");
    let fails_until_recorded = |why: &str| {
        let refusal = s.declines("check", &[why]).stderr;
        s.git(refusal.split('`').find_map(|part| part.strip_prefix("git ")).unwrap());
        s.run("patches check").ok();
    };
    fails_until_recorded("nobody else can fetch");

    s.in_src("checkout -q main");
    s.in_src("mv a moved");
    s.commit("src");
    s.in_src("checkout -q xtask/patched");
    s.run("patches rebase main").ok();
    fails_until_recorded("which the series does not fit");
}
