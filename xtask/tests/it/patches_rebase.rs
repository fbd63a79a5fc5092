//! `patches rebase`.

use serde_json::json;

use crate::support::patches::*;
use crate::support::*;

/// The series is applied on the tag `old`. `upstream` makes the files of the tag `new`.
fn forked(series: &[(&str, String)], upstream: impl Fn(&Sandbox)) -> Sandbox {
    let s = Sandbox::unpatched();
    s.write("src/ptx/lib/helpers.bc", "BC\0old");
    s.commit("src");
    s.git("-C src tag old");
    upstream(&s);
    s.commit("src");
    s.git("-C src tag new");
    s.git("-C src checkout -q -b fork old");
    series.iter().for_each(|(name, text)| s.write(&format!("zluda-patches/{name}"), text));
    s.run("patches apply").ok();
    s
}

/// With one patch that stays, one that drifts, one that is merged, and two that conflict.
fn with_conflicts() -> Sandbox {
    let wide = "--- a/a\n+++ b/a\n@@ -13,5 +13,5 @@\n line 13\n line 14\n-line 15\n+fifteen\n line 16\n line 17\n";
    let series = [
        ("1-stays.patch", replacing("a", 5, "five") + "--- /dev/null\n+++ b/made\n@@ -0,0 +1 @@\n+made\n"),
        ("2-drifts.patch", format!("Why fifteen.\n\n{wide}")),
        ("3-merged.patch", replacing("b", 5, "five")),
        ("4-conflicts.patch", format!("Why ten.\n\n{}", replacing("b", 10, "ten"))),
        ("5-conflicts.patch", replacing("c", 10, "ten")),
        ("series", "# mine\n1-stays.patch\n2-drifts.patch\n3-merged.patch # sent\n4-conflicts.patch\n5-conflicts.patch\n".into()),
    ];
    let s = forked(&series, |s| {
        s.write("src/a", "top\n".to_string() + &numbers().replace("line 17", "seventeen"));
        s.write("src/b", numbers().replace("line 5", "five").replace("line 10", "upstream"));
        s.edit("src/c", "line 10", "upstream");
        s.write("src/added", "");
        s.write("src/ptx/lib/helpers.bc", "BC\0new");
    });
    s.append("xtask.toml", "# The pin.\r\nbase = 'old' # upstream\r\nbitcode = ['make']\r\n");
    s.write("src/ptx/lib/helpers.bc", "BC\0built");
    s
}

fn resolve(s: &Sandbox, file: &str) {
    let text = s.read(file);
    let (above, rest) = text.split_once("<<<<<<< ").unwrap();
    let (_, below) = rest.split_once(">>>>>>> ").unwrap().1.split_once('\n').unwrap();
    s.write(file, format!("{above}upstream ten\n{below}"));
}

#[test]
fn rewrites_only_what_it_must_and_stops_at_each_conflict() {
    let s = with_conflicts();
    let (series, stays) = (s.tree("zluda-patches"), s.read("zluda-patches/1-stays.patch"));
    s.run("patches rebase new").fails(&[
        "4-conflicts.patch conflicts",
        "conflict in b",
        "--continue",
    ]);
    for action in ["status", "apply", "save 6.patch", "export", "rebase old"] {
        s.run(&format!("patches {action}")).fails(&["a rebase is under way"]);
    }
    s.declines("rebase --continue", &["conflict markers are left in b"]);
    resolve(&s, "src/b");
    s.append("src/added", "needed by the resolution\n");
    s.run("patches rebase --continue").fails(&["5-conflicts.patch conflicts"]);
    assert_eq!(s.tree("zluda-patches"), series);
    s.in_src("checkout --ours c");

    let done = s.run("patches rebase --continue --json").ok().json();
    assert_eq!(done["rewritten"], json!(["2-drifts.patch", "4-conflicts.patch"]));
    assert_eq!(
        [&done["merged"], &done["dropped"]],
        [&json!(["3-merged.patch"]), &json!(["5-conflicts.patch"])]
    );
    assert_eq!(s.read("zluda-patches/1-stays.patch"), stays);
    assert!(s.read("zluda-patches/2-drifts.patch").starts_with("Why fifteen.\n\ndiff"));
    assert!(s.read("zluda-patches/4-conflicts.patch").contains("+needed by the resolution"));
    let names = ["1-stays.patch", "2-drifts.patch", "4-conflicts.patch"];
    assert_eq!(s.read("zluda-patches/series"), format!("# mine\n{}\n", names.join("\n")));
    assert_eq!(done["commit"], s.in_src("rev-parse new"));
    let pin = format!("# The pin.\r\nbase = '{}' # upstream\r\n", s.in_src("rev-parse new"));
    assert!(s.read("xtask.toml").contains(&pin));
    assert_eq!(s.in_src("rev-parse fork"), s.in_src("rev-parse old"));
    s.assert_series_gives_the_files("new", &names);
}

#[test]
fn names_the_new_files_of_a_resolution_and_calls_no_skipped_patch_merged() {
    let s = with_conflicts();
    s.run("patches rebase new").fails(&["4-conflicts.patch conflicts"]);
    resolve(&s, "src/b");
    s.write("src/notes.md", "mine\n");
    s.run("patches rebase --continue").fails(&["takes in new files: notes.md"]);
    s.in_src("rebase --skip");
    let done = s.run("patches rebase --continue --json").ok().json();
    assert_eq!(done["merged"], json!(["3-merged.patch"]));
    assert_eq!(done["dropped"], json!(["5-conflicts.patch"]));
}

#[test]
fn abort_restores_everything_and_keeps_a_copy_of_the_resolutions() {
    let s = with_conflicts();
    for start in ["apply", "revert"] {
        s.in_src("checkout ptx");
        s.run(&format!("patches {start}")).ok();
        let before = s.visible_state();
        s.run("patches rebase new").exits(1);
        resolve(&s, "src/b");
        s.run("patches rebase --abort").ok().says(&["xtask-set-aside"]);
        assert_eq!(s.visible_state(), before);
    }
    assert!(s.read("src/.git/xtask-set-aside/1/b").contains("upstream ten"));
    s.declines("rebase --abort", &["no rebase is under way"]);
    s.declines("rebase --continue", &["no rebase is under way"]);
}

#[test]
fn a_rebase_that_is_given_up_has_not_applied_what_was_pulled() {
    let s = with_conflicts();
    s.write("zluda-patches/6.patch", CREATES);
    s.append("zluda-patches/series", "6.patch\n");
    s.run("patches rebase new").exits(1);
    s.run("patches rebase --abort").ok();
    s.declines("export", &["6.patch` has changed since"]);
}

fn with_a_drift() -> Sandbox {
    forked(&[("1.patch", replacing("a", 5, "five"))], |s| s.edit("src/a", "line 8", "upstream"))
}

#[test]
fn refuses_edits_and_takes_the_users_commits_along() {
    let s = with_a_drift();
    s.declines("rebase nowhere", &["git fetch"]);
    s.append("src/b", "mine\n");
    s.follow(&s.declines("rebase new", &["unsaved edits: b"]), "git stash");
    s.in_src("stash pop");
    s.in_src("checkout -q -b mine");
    s.in_src("commit -qam Mine");
    let mine = s.in_src("rev-parse mine");
    s.run("patches rebase new").ok().says(&["rewrote   0002-mine.patch"]);
    assert_eq!(s.in_src("rev-parse mine"), mine);
    s.assert_series_gives_the_files("new", &["1.patch", "0002-mine.patch"]);
}

#[test]
fn an_ignored_file_is_not_overwritten_by_upstreams() {
    for (mine, theirs) in [("notes", "notes"), ("notes/a", "notes"), ("notes", "notes/a")] {
        let s = forked(&[("1.patch", replacing("a", 5, "five"))], |s| {
            s.write(&format!("src/{theirs}"), "theirs\n")
        });
        s.write("src/.git/info/exclude", "notes\n");
        s.write(&format!("src/{mine}"), "mine\n");
        s.declines("rebase new", &[&format!("does not track: {mine}")]);
        s.rename("src/notes", "notes");
        s.run("patches rebase new").ok();
    }
}

#[test]
fn starts_from_any_state_of_the_series() {
    type Prepare = fn(&Sandbox);
    let states: [(Prepare, &str); 5] = [
        (|s| _ = s.run("patches revert").ok(), "new"),
        (|s| _ = s.in_src("reset -q old"), "new"),
        (|s| s.edit("zluda-patches/1.patch", "+five", "+FIVE"), "new"),
        (|s| _ = s.in_src("checkout -q new"), "HEAD"),
        (|s| _ = s.in_src("rebase -q new"), "--continue"),
    ];
    for (prepare, operand) in states {
        let s = with_a_drift();
        s.set("base", "old");
        prepare(&s);
        if operand == "--continue" {
            s.declines("export", &["patches rebase --continue"]);
        }
        s.run(&format!("patches rebase {operand}")).ok();
        s.assert_series_gives_the_files("new", &["1.patch"]);
    }
}

#[test]
fn a_patch_that_only_the_users_commit_has_is_not_taken_for_merged() {
    let s = with_a_drift();
    s.in_src("checkout -q --detach");
    s.in_src("reset -q old");
    s.in_src("update-ref -d refs/xtask/top");
    s.commit("src");
    s.declines("rebase new", &["set `base`"]);
    s.set("base", "old");
    s.follow(&s.declines("rebase new", &["would be left on no branch"]), "git branch");
    s.run("patches rebase new").ok().says(&["has commits that new lacks"]);
    s.assert_series_gives_the_files("new", &["1.patch"]);
}

#[test]
#[cfg(unix)]
fn a_file_in_lfs_goes_into_no_patch_and_a_failed_download_changes_nothing() {
    let s = Sandbox::unpatched();
    s.write("src/.gitattributes", "*.bc filter=lfs -text\n");
    s.write("src/x.bc", "BC\0one");
    s.git("-C src init -q -b main");
    let clean = s.script("clean", "echo version https://git-lfs.github.com/spec/v1; base64");
    let smudge = s.script("smudge", "test ! -e ../offline && tail -n +2 | base64 -d");
    let config = format!("[filter \"lfs\"]\nclean = {clean}\nsmudge = {smudge}\nrequired = true\n");
    s.write("config", config);
    let with_filter = |mut command: std::process::Command| {
        command.env("GIT_CONFIG_GLOBAL", s.path("config")).env("GIT_CONFIG_NOSYSTEM", "1").run()
    };
    let git = |arguments: &str| {
        with_filter(s.command(
            "git",
            &format!("-C src -c user.name=t -c user.email=t@example.invalid {arguments}"),
        ))
        .ok()
    };
    let patches = |action: &str| with_filter(s.xtask(&format!("patches {action}")));
    git("add -A");
    git("commit -qm old");
    s.write("src/x.bc", "BC\0two");
    s.edit("src/a", "line 10", "upstream");
    git("commit -qam new");
    git("checkout -q main~");
    s.edit("src/a", "line 10", "ten");
    s.write("src/x.bc", "BC\0mine");
    patches("save 1.patch -- x.bc").fails(&["x.bc (it is in Git LFS"]);
    patches("save 1.patch").ok().says(&["left out  x.bc"]);
    git("checkout x.bc");

    s.write("offline", "");
    let files = s.files();
    patches("rebase main").fails(&["smudge"]);
    assert_eq!(s.files(), files);
    s.remove("offline");
    patches("rebase main").fails(&["conflicts"]);
    resolve(&s, "src/a");
    s.write("src/x.bc", "BC\0mine");
    patches("rebase --continue").fails(&["`git checkout HEAD -- x.bc`"]);
    git("checkout HEAD -- x.bc");
    patches("rebase --continue").ok();
    assert!(s.read("src/x.bc") == "BC\0two" && !s.read("zluda-patches/1.patch").contains("x.bc"));
}
