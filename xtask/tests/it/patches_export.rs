//! `patches export`, after the user has worked with git.

use serde_json::json;

use crate::support::patches::*;
use crate::support::*;

#[test]
fn a_new_commit_becomes_a_patch_and_an_amended_one_rewrites_its_own() {
    let s = Sandbox::patched();
    let first = s.read("zluda-patches/1.patch");
    s.edit("src/a", "fifteen", "FIFTEEN");
    s.in_src("commit -qa --amend --no-edit");
    s.append("src/b", "mine\n");
    s.write("message", "Add x, at last!\n\nBecause.\n");
    s.in_src("commit -qa -F ../message");
    s.append("src/c", "not committed\n");
    assert_eq!(s.status(), "applied revised @ @ +c");
    let files = s.files();
    let done = s.run("patches export --json").ok().json();
    assert_eq!(done["rewritten"], json!(["5.patch", "0006-add-x-at-last.patch"]));
    assert_eq!((s.files(), s.read("zluda-patches/1.patch")), (files, first));
    assert!(
        s.read("zluda-patches/0006-add-x-at-last.patch")
            .starts_with("Add x, at last!\n\nBecause.\n\ndiff")
    );
    assert!(s.read("zluda-patches/5.patch").starts_with("diff"));
    assert_eq!(s.read("zluda-patches/series"), "1.patch\n5.patch\n0006-add-x-at-last.patch\n");
    s.in_src("checkout c");
    s.assert_series_gives_the_files("main", &["1.patch", "5.patch", "0006-add-x-at-last.patch"]);
}

#[test]
fn a_commit_that_is_only_visited_is_not_exported() {
    let s = Sandbox::patched();
    s.in_src("checkout -q HEAD~");
    let before = s.visible_state();
    s.run("patches export").fails(&["HEAD is detached"]);
    assert_eq!(s.visible_state(), before);
    s.in_src("switch -q xtask/patched");
    assert_eq!(s.run("patches export --json").ok().json()["dropped"], json!([]));
    s.in_src("checkout -q HEAD~");
    s.in_src("switch -qC xtask/patched");
    assert_eq!(s.run("patches export --json").ok().json()["dropped"], json!(["5.patch"]));
}

#[test]
fn patches_are_reordered_split_and_dropped_with_git() {
    let s = Sandbox::patched();
    s.write("zluda-patches/series", "# Five.\n1.patch -p1\n# Fifteen.\n5.patch\n");
    s.run("patches apply").ok();
    let top = s.in_src("rev-parse HEAD");
    s.in_src("reset -q --hard HEAD~2");
    s.in_src(&format!("cherry-pick {top} {top}~"));
    assert_eq!(s.run("patches export --json").ok().json()["rewritten"], json!([]));
    assert_eq!(s.read("zluda-patches/series"), "# Fifteen.\n5.patch\n# Five.\n1.patch -p1\n");

    s.append("src/b", "more\n");
    s.run("patches save 1.patch").ok();
    s.in_src("reset -q HEAD~");
    s.in_src("commit -qm Second b");
    s.in_src("commit -qm Third a");
    s.run("patches export").ok().says(&["wrote     0006-second.patch", "took out  1.patch"]);
    s.assert_series_gives_the_files("main", &["5.patch", "0006-second.patch", "0007-third.patch"]);
    s.in_src("reset -q --hard HEAD~");
    s.run("patches export").ok().says(&["took out  0007-third.patch", "xtask-set-aside"]);
    s.assert_series_gives_the_files("main", &["5.patch", "0006-second.patch"]);
}

#[test]
#[cfg(unix)]
fn a_fold_that_conflicts_is_made_with_a_fixup() {
    let s = Sandbox::patched();
    s.edit("src/a", "line 14", "mine");
    let refusal = s.declines("save 1.patch", &["git commit --fixup COMMIT"]);
    s.in_src("commit -qa --fixup HEAD~");
    let rebase = refusal.stderr.split('`').find(|part| part.starts_with("git rebase")).unwrap();
    let files = s.read("src/a");
    let git = |arguments: &str| {
        let identity = "-C src -c user.name=t -c user.email=t@example.invalid -c core.editor=: -c sequence.editor=:";
        s.command("git", &format!("{identity} {arguments}")).run()
    };
    git(rebase.strip_prefix("git ").unwrap()).exits(1);
    s.declines("export", &["in the middle of a rebase", "finish it with git"]);
    for (resolution, code) in [(files.replace("fifteen", "line 15"), 1), (files, 0)] {
        s.write("src/a", resolution);
        s.in_src("add a");
        git("rebase --continue").exits(code);
    }
    s.follow(&refusal, "cargo xtask patches export");
    assert!(s.read("zluda-patches/1.patch").contains("+mine"));
    s.assert_series_gives_the_files("main", &["1.patch", "5.patch"]);
}

#[test]
fn a_mailbox_keeps_its_headers_and_its_other_mails() {
    let s = Sandbox::patched();
    s.write("mailbox", s.git("-C src format-patch --stdout --cover-letter -2"));
    s.run("patches revert").ok();
    s.remove("zluda-patches");
    s.copy("mailbox", "zluda-patches/all.patch");
    s.run("patches apply").ok().says(&["all.patch (1)", "all.patch (2)"]);
    assert_eq!(s.in_src("log -2 --format=%s"), "5.patch\nWhy five.");
    s.append("src/b", "more\n");
    s.declines("save all.patch", &["several commits"]);
    s.write(
        "message",
        s.git("-C src log -1 --format=%B").replacen("5.patch", "Why fifteen.\n\nSo.", 1),
    );
    s.in_src("commit -qa --amend -F ../message");
    assert_eq!(s.run("patches export --json").ok().json()["rewritten"], json!(["all.patch (2)"]));
    let (old, new) = (s.read("mailbox"), s.read("zluda-patches/all.patch"));
    let (unchanged, _) = old.split_once("Subject: [PATCH 2/2]").unwrap();
    assert!(
        new.starts_with(&format!("{unchanged}Subject: [PATCH 2/2] Why fifteen.\n\nSo.\n---\n")),
        "{new}"
    );
    let files = s.files();
    s.in_src("checkout -q --detach main");
    s.in_src("am --empty=drop ../zluda-patches/all.patch");
    assert_eq!(s.files(), files);
}

#[test]
fn nothing_that_a_pull_has_brought_is_overwritten() {
    type Pull = fn(&Sandbox);
    let pulls: [Pull; 4] = [
        |s| s.edit("zluda-patches/1.patch", "+five", "+FIVE"),
        |s| s.write("zluda-patches/2.patch", CREATES),
        |s| s.remove("zluda-patches/1.patch"),
        |s| s.write("zluda-patches/series", "5.patch\n1.patch\n"),
    ];
    for pull in pulls {
        let s = Sandbox::patched();
        s.append("src/b", "mine\n");
        s.in_src("commit -qa --amend --no-edit");
        pull(&s);
        let refusal = s.declines("export", &["has changed since the series was applied"]);
        s.follow(&refusal, "git reset");
        s.follow(&refusal, "cargo xtask patches apply");
        s.run("patches save 5.patch").ok();
        assert!(s.read("zluda-patches/5.patch").contains("+mine"));
    }
}

#[test]
fn a_merge_or_a_message_that_would_read_as_a_diff_is_refused() {
    let s = Sandbox::patched();
    s.append("src/b", "mine\n");
    s.write("message", format!("Like this:\n\n{}", replacing("c", 5, "five")));
    s.in_src("commit -qa -F ../message");
    s.declines("export", &["reword it"]);
    s.in_src("branch side");
    s.in_src("reset -q --hard HEAD~");
    s.in_src("merge -q --no-ff -m merge side");
    s.follow(&s.declines("export", &["is a merge"]), "git reset");
    assert_eq!(s.status(), "applied applied +b");
}

#[test]
fn work_in_the_start_commit_is_the_users() {
    let s = Sandbox::patched();
    s.in_src("reset -q --hard HEAD~2");
    s.append("src/b", "mine\n");
    s.in_src("commit -qa --amend --no-edit");
    assert_eq!(s.status(), "pending pending @");
    s.follow(&s.declines("apply", &["1 commit of yours"]), "git reset");
    s.run("patches apply").ok();
    assert_eq!(s.status(), "applied applied +b");
}
