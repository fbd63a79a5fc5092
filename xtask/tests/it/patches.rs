//! `status`, `check`, `apply` and `revert` in a repository.

use serde_json::json;

use crate::support::capture::*;
use crate::support::patches::*;
use crate::support::*;

#[test]
fn each_patch_is_a_commit_and_revert_returns_to_the_users_branch() {
    let s = Sandbox::patched();
    let subjects = "5.patch\nWhy five.\nxtask: the series starts here\nchange";
    assert_eq!(s.in_src("log --format=%s"), subjects);
    assert_eq!(s.in_src("status --porcelain --branch"), "## xtask/patched");
    s.assert_series_gives_the_files("main", &["1.patch", "5.patch"]);

    let watched = ["src/.git/HEAD", "src/.git/refs/heads/xtask/patched", "src/a"];
    let (times, top) = (watched.map(|file| s.mtime(file)), s.in_src("rev-parse HEAD"));
    s.run("patches apply").ok().says(&["nothing to do"]);
    s.run("patches export").ok().says(&["0 written"]);
    assert_eq!(watched.map(|file| s.mtime(file)), times);

    s.in_src("branch another main");
    assert_eq!(
        s.run("patches revert --json").ok().json()["changed"],
        json!(["1.patch", "5.patch"])
    );
    assert_eq!(
        (s.in_src("status --porcelain --branch"), s.read("src/a")),
        ("## main".into(), numbers())
    );
    let before = s.tree(".");
    assert_eq!(s.status(), "pending pending");
    s.run("patches check").ok();
    assert_eq!(s.tree("."), before, "looking writes nothing");
    s.in_src("update-ref -d refs/xtask/top");
    s.xtask("patches apply")
        .env("GIT_DIR", s.path("elsewhere"))
        .run()
        .ok()
        .says(&["applied 2 of 2"]);
    assert_eq!(s.in_src("rev-parse HEAD"), top);
}

#[test]
fn follows_revised_and_removed_patches_with_the_edits_and_rewrites_nothing_else() {
    let s = Sandbox::patched();
    s.write("zluda-patches/2.patch", replacing("b", 5, "five"));
    s.write("zluda-patches/3.patch", CREATES);
    s.run("patches apply").ok();
    s.edit("src/a", "line 10", "mine");
    s.in_src("add a");
    s.edit("zluda-patches/3.patch", "two", "TWO");
    s.remove("zluda-patches/5.patch");
    s.write("zluda-patches/4.patch", replacing("c", 5, "five"));
    assert_eq!(s.status(), "applied applied revised pending removed +a");
    let untouched = s.mtime("src/b");
    s.run("patches apply").ok().says(&["applied 2 of 4, 1 taken off"]);
    assert_eq!(s.read("src/a"), numbers().replace("line 5", "five").replace("line 10", "mine"));
    assert_eq!((s.read("src/new"), s.mtime("src/b")), ("one\nTWO\nthree\n".into(), untouched));

    // Neither a name nor prose is a revision.
    s.write("zluda-patches/6.diff", format!("Why.\n\n{}", s.read("zluda-patches/4.patch")));
    s.remove("zluda-patches/4.patch");
    assert_eq!(s.status(), "applied applied applied applied +a");
    s.run("patches revert").ok();
    assert_eq!(
        (s.read("src/a"), s.exists("src/new")),
        (numbers().replace("line 10", "mine"), false)
    );
}

#[test]
fn edits_in_the_way_stop_a_move_until_they_are_stashed() {
    let s = Sandbox::patched();
    s.edit("src/a", "fifteen", "line 15");
    assert_eq!(s.status(), "applied applied +a");
    s.edit("src/a", "line 15", "mine");
    s.run("patches status").ok().says(&["5.patch (you have edited some", "applied   1.patch\n"]);
    s.edit("zluda-patches/5.patch", "fifteen", "FIFTEEN");
    s.declines("revert", &["in the way", ": a"]);
    let refusal = s.declines("apply", &["in the way", "git stash pop"]);
    s.follow(&refusal, "git stash -u");
    s.run("patches apply").ok();
    s.command("git", "-C src stash pop").run().exits(1);
    let refusal = s.declines("save 5.patch", &["left a unmerged"]);
    s.in_src("add a");
    s.declines("save 5.patch", &["a has conflict markers"]);
    s.in_src("restore --source stash a");
    s.follow(&s.declines("revert", &["staged and then changed again: a"]), "git add");
    assert!(refusal.stderr.contains("git add") && s.read("src/a").contains("mine"));
    s.run("patches save 5.patch").ok();
}

#[test]
fn a_source_that_was_patched_by_hand_reads_as_applied() {
    let s = Sandbox::patched();
    s.write("zluda-patches/7.patch", CREATES);
    s.write("zluda-patches/8.patch", "--- a/new\n+++ b/new\n@@ -1,3 +1,2 @@\n one\n-two\n three\n");
    s.run("patches apply").ok();
    let patched = s.files();
    s.in_src("reset -q main");
    assert_eq!(s.status(), "applied applied applied applied");
    s.edit("src/new", "three", "// audited\nthree");
    assert_eq!(s.status(), "applied applied applied applied +new");
    s.run("patches apply").ok().says(&["nothing to do"]);
    assert_eq!(s.in_src("status --porcelain"), " M new");

    s.in_src("reset -q --hard main");
    s.write("src/a", numbers().replace("line 15", "fifteen") + "mine\n");
    assert_eq!(s.status(), "pending applied pending pending +a");
    s.run("patches revert").ok().says(&["reverted 1 of 4"]);
    assert_eq!(s.read("src/a"), numbers() + "mine\n");

    // A line that is neither the old one nor the patch's.
    s.write("src/a", numbers().replace("line 5", "FIVE").replace("line 15", "fifteen"));
    s.follow(&s.declines("apply", &["git restore --source stash FILE"]), "git stash -u");
    s.run("patches apply").ok();
    assert_eq!(s.files(), patched);
    s.in_src("restore --source stash a");
    assert_eq!(s.status(), "applied applied applied applied +a");
}

#[test]
fn a_patch_that_fits_both_ways_is_applied_once() {
    let s = Sandbox::source();
    s.rename(SOURCE, "src");
    s.write("xtask.toml", "source = 'src'\n");
    s.write("src/zeros", "0\n".repeat(20));
    s.commit("src");
    s.append("src/zeros", "0\n");
    s.write("zluda-patches/1.patch", s.git("-C src diff"));
    s.in_src("checkout zeros");
    let replay = REPLAY.replace(SOURCE, "src");
    s.in_src("apply ../zluda-patches/9000-capture-output-kernel.patch");
    for _ in 0..2 {
        s.run("patches apply").ok();
        assert_eq!(
            (s.read(&replay).matches("Some(328)").count(), s.read("src/zeros").len()),
            (1, 42)
        );
        s.run("patches revert").ok();
    }
}

#[test]
fn what_the_floor_has_is_never_taken_off() {
    let s = Sandbox::patched();
    s.run("patches revert").ok();
    s.edit("src/a", "line 5", "five");
    s.commit("src");
    s.run("patches apply").ok().says(&["1.patch (the source's commit already has it)"]);
    s.append("src/b", "mine\n");
    s.declines("save 1.patch", &["already has 1.patch"]);
    assert_eq!(s.run("patches revert --json").ok().json()["changed"], json!(["5.patch"]));
    assert_eq!(s.in_src("status --porcelain"), " M b");
}

#[test]
fn a_patch_that_does_not_fit_is_redone_by_hand_or_put_in_order() {
    let s = Sandbox::patched();
    s.write("zluda-patches/0.patch", replacing("a", 5, "FIVE").replace("-line 5", "-five"));
    s.declines("check", &["conflict  0.patch: patch failed: a:4"]);
    s.declines("apply", &["0.patch", "if the order is wrong", "`series`"]);
    s.rename("zluda-patches/0.patch", "later.patch");
    s.copy("later.patch", "zluda-patches/windows/0.patch");
    s.write("zluda-patches/series", "1.patch\n5.patch\nwindows/0.patch\n");
    s.run("patches apply").ok().says(&["applied   windows/0.patch"]);

    s.edit("zluda-patches/windows/0.patch", "line 4", "other");
    s.declines("apply", &["move the patch out"]);
    s.remove("zluda-patches/windows/0.patch");
    s.edit("zluda-patches/series", "windows/0.patch\n", "");
    s.run("patches apply").ok();
    s.in_src("apply --reject ../later.patch");
    s.run("patches save windows/0.patch").ok();
    s.assert_series_gives_the_files("main", &["1.patch", "5.patch", "windows/0.patch"]);
}

#[test]
fn a_colleagues_rebase_is_followed_but_a_commit_that_the_user_chose_is_not_left() {
    let s = Sandbox::patched();
    s.in_src("checkout -q -b newer main");
    s.edit("src/a", "line 15", "upstream");
    s.commit("src");
    s.in_src("checkout -q xtask/patched");
    s.append("src/b", "mine\n");
    s.edit("zluda-patches/5.patch", "-line 15", "-upstream");
    s.set("base", "unfetched");
    s.declines("apply", &["does not have", "git fetch"]);
    s.edit("xtask.toml", "unfetched", "newer");
    assert_eq!(s.status(), "applied revised +b");
    s.run("patches apply").ok();
    assert_eq!(s.in_src("rev-parse HEAD~3"), s.in_src("rev-parse newer"));
    assert_eq!(s.status(), "applied applied +b");

    s.run("patches revert").ok();
    s.edit("xtask.toml", "newer", "main");
    s.run("patches apply").ok().says(&["warning: the series is for commit", "patches rebase"]);
    assert_eq!(s.in_src("rev-parse HEAD~3"), s.in_src("rev-parse newer"));
    s.declines("check", &["conflict  5.patch: on `base`"]);
    s.declines("save 6.patch", &["patches rebase COMMIT"]);
}

#[test]
fn a_reverted_source_follows_base_too_and_one_that_stays_is_told_how_to_move() {
    let s = Sandbox::patched();
    let floor = || s.in_src("rev-parse HEAD~3");
    s.run("patches revert").ok();
    s.in_src("checkout -q -b newer");
    s.edit("src/a", "line 15", "upstream");
    s.commit("src");
    s.in_src("checkout -q main");
    s.edit("zluda-patches/5.patch", "-line 15", "-upstream");
    s.set("base", "newer");
    s.run("patches apply").ok();
    assert_eq!((floor(), s.status()), (s.in_src("rev-parse newer"), "applied applied".into()));

    // As when last release's series is checked out.
    s.edit("zluda-patches/5.patch", "-upstream", "-line 15");
    s.edit("xtask.toml", "newer", "main");
    s.follow(&s.declines("apply", &["the series is for commit"]), "cargo xtask patches rebase");
    assert_eq!((floor(), s.status()), (s.in_src("rev-parse main"), "applied applied".into()));
}

#[test]
fn no_commit_is_left_on_no_branch() {
    let s = Sandbox::patched();
    s.append("src/b", "mine\n");
    s.commit("src");
    assert_eq!(s.status(), "applied applied @");
    s.run("patches apply").ok().says(&["is not in the series", "nothing to do"]);
    s.declines("save 6.patch", &["1 commit of yours", "patches export"]);
    let mine = s.in_src("rev-parse HEAD");
    s.follow(&s.declines("revert", &["1 commit of yours"]), "git reset");
    assert_eq!(s.status(), "applied applied +b");

    s.in_src(&format!("reset -q {mine}"));
    s.in_src("checkout -q main");
    s.follow(&s.declines("apply", &["would be left on no branch"]), "git branch");
    s.run("patches apply").ok();
    assert_eq!(s.in_src("rev-parse NAME"), mine);
}

#[test]
fn another_work_tree_keeps_our_branch() {
    let s = Sandbox::patched();
    let top = s.in_src("rev-parse HEAD");
    s.in_src("worktree add -q --detach ../other main");
    s.write("its/1.patch", replacing("b", 5, "five"));
    s.run("patches apply --source other --patches its").ok();
    assert!(s.read("other/b").contains("five"));
    assert_eq!((s.in_src("rev-parse HEAD"), s.in_src("status --porcelain")), (top, "".into()));
    s.run("patches revert --source other --patches its").ok();
    assert_eq!(s.read("other/b"), numbers());
}

#[test]
fn a_file_and_a_folder_change_places_unless_something_of_the_users_is_in_the_way() {
    let s = Sandbox::patched();
    s.remove("src/b");
    s.write("src/b/inner", "x\n");
    s.run("patches save 6.patch").ok();
    s.write("src/b/mine", "");
    s.declines("revert", &["b/mine"]);
    s.remove("src/b/mine");
    s.run("patches revert").ok();
    assert_eq!(s.read("src/b"), numbers());
    s.run("patches apply").ok();
    s.assert_series_gives_the_files("main", &["1.patch", "5.patch", "6.patch"]);
}

#[test]
fn an_edit_that_git_does_not_look_at_or_ignores_is_not_overwritten() {
    let s = Sandbox::patched();
    s.in_src("update-index --assume-unchanged a");
    s.edit("src/a", "five", "mine");
    s.declines("revert", &["in the way"]);
    s.edit("src/a", "mine", "five");
    s.write("src/new.tmp", "mine\n");
    s.write("zluda-patches/7.patch", CREATES.replace("b/new", "b/new.tmp"));
    s.declines("apply", &["new.tmp", "move it away"]);
}

#[test]
fn a_sparse_checkout_is_not_blamed_on_the_patch() {
    let s = Sandbox::unpatched();
    s.write("src/docs/d", numbers());
    s.commit("src");
    s.in_src("sparse-checkout set other");
    s.write("zluda-patches/1.patch", replacing("docs/d", 5, "five"));
    s.follow(&s.declines("apply", &["a sparse checkout"]), "git sparse-checkout");
    s.run("patches apply").ok();
}

#[test]
fn revert_restores_the_bitcode_that_was_built_for_the_series() {
    let s = Sandbox::unpatched();
    s.write("src/ptx/lib/helpers.bc", "BC\0upstream");
    s.commit("src");
    s.append("xtask.toml", "bitcode = ['make']\n");
    s.write("zluda-patches/1.patch", replacing("a", 5, "five"));
    s.run("patches apply").ok();
    s.write("src/ptx/lib/helpers.bc", "BC\0patched");
    assert_eq!(s.status(), "applied");
    s.run("patches revert").ok();
    assert_eq!(s.in_src("status --porcelain"), "");
}

#[test]
#[cfg(unix)]
fn needs_no_identity_and_runs_no_hook_editor_or_signing() {
    let s = Sandbox::unpatched();
    s.commit("src");
    s.in_src("checkout -q -b newer");
    s.edit("src/a", "line 5", "upstream");
    s.commit("src");
    s.in_src("checkout -q main");
    let tell = format!("touch {}; exit 1", s.path("ran"));
    for hook in
        ["pre-rebase", "pre-commit", "post-checkout", "post-index-change", "reference-transaction"]
    {
        s.script(&format!("hooks/{hook}"), &tell);
    }
    let (hooks, program) = (s.path("hooks"), s.script("program", &tell));
    s.write(
        "config",
        format!(
            "[user]\nuseConfigOnly = true\n[commit]\ngpgSign = true\n[gpg]\nprogram = {program}\n\
             [core]\nhooksPath = {hooks}\neditor = {program}\nfsmonitor = {program}\n[apply]\nwhitespace = error\n\
             [rebase]\nupdateRefs = true\nautoSquash = true\nbackend = apply\n[diff]\nnoprefix = true\n[color]\nui = always\n"
        ),
    );
    let run = |action: &str| {
        s.xtask(&format!("patches {action}")).env("GIT_CONFIG_GLOBAL", s.path("config")).run()
    };
    s.edit("src/a", "line 5", "five  ");
    run("save 1.patch").ok();
    s.in_src("branch mine");
    let branches = s.in_src("rev-parse main newer mine");
    run("rebase newer").fails(&["conflicts"]);
    s.in_src("checkout --theirs a");
    for action in ["rebase --continue", "revert", "apply", "export"] {
        run(action).ok();
    }
    assert_eq!((s.in_src("rev-parse main newer mine"), s.exists("ran")), (branches, false));
    s.assert_series_gives_the_files("newer", &["1.patch"]);
}

#[test]
fn serves_the_series_of_another_repository_without_the_settings() {
    let s = Sandbox::patched();
    s.write("xtask.toml", "base = 'elsewhere'\nllvm-patches = 'nowhere'\n");
    s.append("src/b", "mine\n");
    s.commit("src");
    let flags = "--patches zluda-patches --source src";
    s.follow(&s.declines(&format!("revert {flags}"), &[flags]), "cargo xtask patches export");
    s.run(&format!("patches check {flags}")).ok().says(&["3 applied"]);
    s.run("patches status --patches zluda-patches").exits(2);
}
