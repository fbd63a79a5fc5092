//! `patches rebase`.

use std::collections::BTreeMap;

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

/// All that `--abort` must restore.
fn state(s: &Sandbox) -> (BTreeMap<String, String>, BTreeMap<String, String>, String) {
    let git = s.git("-C src status --porcelain --branch") + &s.git("-C src rev-parse HEAD");
    (s.files(), s.tree("zluda-patches"), git + &s.read("xtask.toml") + &s.status())
}

fn resolve(s: &Sandbox, file: &str) {
    let text = s.read(file);
    let (above, rest) =
        text.split_once("<<<<<<< upstream\nupstream\n=======\nten\n>>>>>>> patch\n").unwrap();
    s.write(file, format!("{above}upstream ten\n{rest}"));
}

/// Checks with git alone that the series leads from the tag `new` to the files as they are.
#[track_caller]
fn assert_is_on_new(s: &Sandbox, patches: &[&str]) {
    assert_eq!(s.git("-C src rev-parse HEAD"), s.git("-C src rev-parse new"));
    s.run("patches check").ok();
    s.assert_series_gives_the_files(patches);
}

#[test]
fn rewrites_only_what_it_must_and_stops_at_each_conflict() {
    let s = with_conflicts();
    let (series, stays) = (s.tree("zluda-patches"), s.read("zluda-patches/1-stays.patch"));
    s.run("patches rebase new").fails(&["4-conflicts.patch conflicts", "src/b", "--continue"]);
    for action in ["status", "apply", "save 6.patch", "rebase old"] {
        s.refuses(&format!("patches {action}"), &["a rebase is under way"]);
    }
    s.refuses("patches rebase --continue", &["still has conflict markers"]);
    resolve(&s, "src/b");
    s.append("src/added", "needed by the resolution\n");
    s.run("patches rebase --continue").fails(&["5-conflicts.patch conflicts"]);
    assert_eq!(s.tree("zluda-patches"), series);
    resolve(&s, "src/c");

    let done = s.run("patches rebase --continue --json").ok().json();
    assert_eq!(
        done["rewritten"],
        json!(["2-drifts.patch", "4-conflicts.patch", "5-conflicts.patch"])
    );
    assert_eq!(done["merged"], json!(["3-merged.patch"]));
    assert_eq!(s.read("zluda-patches/1-stays.patch"), stays);
    assert!(s.read("zluda-patches/2-drifts.patch").starts_with("Why fifteen.\n\ndiff"));
    assert!(s.read("zluda-patches/4-conflicts.patch").contains("+needed by the resolution"));
    assert!(!s.exists("zluda-patches/3-merged.patch"));
    let names = ["1-stays.patch", "2-drifts.patch", "4-conflicts.patch", "5-conflicts.patch"];
    assert_eq!(s.read("zluda-patches/series"), format!("# mine\n{}\n", names.join("\n")));
    let pin = format!("# The pin.\r\nbase = '{}' # upstream\r\n", done["commit"].as_str().unwrap());
    assert!(s.read("xtask.toml").contains(&pin));
    assert_eq!(s.git("-C src rev-parse fork"), s.git("-C src rev-parse old"));
    assert_eq!(
        s.read("src/b"),
        numbers().replace("line 5", "five").replace("line 10", "upstream ten")
    );
    assert_is_on_new(&s, &names);
}

#[test]
fn abort_restores_everything_and_keeps_a_copy_of_the_resolutions() {
    let s = with_conflicts();
    s.git("-C src add a");
    let before = state(&s);
    s.run("patches rebase new").exits(1);
    resolve(&s, "src/b");
    s.write("src/helper", "made for the resolution\n");
    s.run("patches rebase --continue").fails(&["also takes your changes of helper"]);
    s.append("zluda-patches/1-stays.patch", "\n");
    s.refuses("patches rebase --continue", &["not as it was when the rebase began"]);
    s.edit("zluda-patches/1-stays.patch", "+made\n\n", "+made\n");
    s.run("patches rebase --abort").ok().says(&["xtask-set-aside"]);
    assert_eq!(state(&s), before);
    assert!(s.read("src/.git/xtask-set-aside/1/b").contains("upstream ten"));
    s.refuses("patches rebase --abort", &["no rebase is under way"]);
}

#[test]
fn refuses_before_it_changes_anything() {
    let s = with_conflicts();
    s.refuses("patches rebase nowhere", &["no commit `nowhere`", "git fetch"]);
    s.append("src/a", "mine\n");
    s.refuses("patches rebase new", &["unsaved edits: a"]);
    s.run("patches save 1-stays.patch").ok();
    s.write("src/.git/info/exclude", "added\n");
    s.write("src/added", "mine");
    s.refuses("patches rebase new", &["has a file added", "move yours away"]);
    s.remove("src/added");
    s.write("src/added/deep/data", "mine");
    s.refuses("patches rebase new", &["your added/deep/data is in its way"]);
    for arguments in ["rebase", "rebase new --abort", "apply --continue", "rebase new --dry-run"] {
        s.run(&format!("patches {arguments}")).exits(2);
    }
}

#[test]
fn follows_a_rename_and_takes_out_a_merged_chain_of_mails() {
    let mail = |diff: String| {
        format!(
            "From {} Mon Sep 17 00:00:00 2001\nSubject: x\n\n---\ndiff --git a/b b/b\n{diff}-- \n2.47\n\n",
            "0".repeat(40)
        )
    };
    let again = replacing("b", 5, "FIVE").replace("-line 5", "-five");
    let mailbox = [replacing("b", 5, "five"), again, replacing("b", 15, "fifteen")].map(mail);
    let s = forked(&[("1.patch", replacing("a", 5, "five")), ("2.patch", mailbox.concat())], |s| {
        s.rename("src/a", "src/moved");
        s.edit("src/b", "line 5", "FIVE");
    });
    s.run("patches rebase new").ok().says(&["rewrote   1.patch", "took out  2.patch (2)"]);
    assert_eq!(s.read("src/moved"), numbers().replace("line 5", "five"));
    assert_eq!(s.read("zluda-patches/2.patch"), mailbox[2]);
    assert_is_on_new(&s, &["1.patch", "2.patch"]);
}

#[test]
fn a_line_that_merged_patches_change_and_change_back_is_no_conflict() {
    let both = replacing("a", 5, "five") + &replacing("a", 15, "fifteen");
    let back = replacing("a", 5, "line 5").replace("-line 5", "-five")
        + &replacing("a", 15, "FIFTEEN").replace("-line 15", "-fifteen");
    let series = [("1.patch", both), ("2.patch", back), ("3.patch", replacing("a", 10, "ten"))];
    let s = forked(&series, |s| s.edit("src/a", "line 15", "FIFTEEN"));
    let done = s.run("patches rebase new --json").ok().json();
    assert_eq!(done["merged"], json!(["1.patch", "2.patch"]));
    assert_is_on_new(&s, &["3.patch"]);
}

#[test]
fn a_patch_that_would_land_on_a_twin_of_its_place_conflicts() {
    let s = forked(&[("1.patch", replacing("a", 10, "ten"))], |s| {
        s.write("src/a", numbers().replace("line 10", "upstream") + "line 9\nline 10\nline 11\n");
    });
    s.run("patches rebase new").fails(&["1.patch conflicts"]);
    s.git("-C src checkout -q a");
    s.run("patches rebase --continue").ok().says(&["1.patch: your resolution left nothing"]);
    assert!(s.exists("zluda-patches"));
}

#[test]
fn starts_from_any_state_of_the_series() {
    let moves = ["revert", "revert; checkout -q new", "commit -qam series", "checkout -q -m new"];
    for steps in moves {
        let wide = "--- a/a\n+++ b/a\n@@ -3,5 +3,5 @@\n line 3\n line 4\n-line 5\n+five\n line 6\n line 7\n";
        let s = forked(&[("1.patch", wide.into())], |s| s.edit("src/a", "line 7", "seven"));
        for step in steps.split("; ") {
            match step {
                "revert" => _ = s.run("patches revert").ok(),
                _ => _ = s.git(&format!("-C src {step}")),
            }
        }
        s.run("patches rebase new").ok();
        assert_eq!(
            s.read("src/a"),
            numbers().replace("line 5", "five").replace("line 7", "seven"),
            "{steps}"
        );
        assert_is_on_new(&s, &["1.patch"]);
    }
}

#[test]
fn a_submodule_follows_with_its_series_or_is_named() {
    let s = Sandbox::unpatched();
    let modules = ["ext/llvm-project", "ext/other"];
    s.write(
        "src/.gitmodules",
        modules.map(|path| format!("[submodule \"{path}\"]\n\tpath = {path}\n")).concat(),
    );
    for (tag, text) in [("old", numbers()), ("new", "top\n".to_string() + &numbers())] {
        for folder in
            modules.map(|module| format!("src/{module}")).iter().chain([&"src".to_string()])
        {
            s.write(&format!("{folder}/x"), &text);
            s.commit(folder);
            s.git(&format!("-C {folder} tag {tag}"));
        }
    }
    s.git("-C src checkout -q old");
    s.git("-C src/ext/llvm-project checkout -q old");
    s.rename("src/ext/other/.git", "elsewhere");
    s.append("xtask.toml", "llvm-patches = 'llvm'\n");
    s.write("llvm/1.patch", replacing("x", 5, "five"));
    s.run("patches apply").ok();
    let moved = s.run("patches rebase new").ok();
    moved.says(&[
        "updated   the submodule ext/llvm-project",
        "git submodule update --init ext/other",
    ]);
    assert_eq!(
        s.read("src/ext/llvm-project/x"),
        "top\n".to_string() + &numbers().replace("line 5", "five")
    );
    assert_eq!(s.status(), "applied");
}

#[test]
fn an_edit_is_followed_through_a_rename_that_upstream_has_merged() {
    let rename = "diff --git a/a b/e\nsimilarity index 100%\nrename from a\nrename to e\n";
    let s = forked(&[("1.patch", replacing("a", 5, "five")), ("2.patch", rename.into())], |s| {
        s.rename("src/a", "src/e")
    });
    s.edit("src/e", "five", "line 5");
    assert_eq!(s.status(), "pending applied");
    s.run("patches apply").ok();
    s.run("patches rebase new").ok().says(&["rewrote   1.patch", "took out  2.patch"]);
    assert_eq!(s.read("src/e"), numbers().replace("line 5", "five"));
    assert_is_on_new(&s, &["1.patch"]);
}

#[test]
fn a_resolution_takes_neither_an_earlier_patch_back_nor_what_git_ignored() {
    let deeper = replacing("a", 15, "ten").replace(" a/", " a/x/").replace(" b/", " b/x/");
    let series = [
        ("1.patch", replacing("a", 5, "five")),
        ("2.patch", deeper),
        ("series", "1.patch\n2.patch -p2\n".into()),
    ];
    let s = forked(&series, |s| s.edit("src/a", "line 15", "upstream"));
    s.write("src/.git/info/exclude", "private\n");
    s.write("src/private/key", "");
    s.run("patches rebase new").exits(1);
    s.write("src/.git/info/exclude", "");
    resolve(&s, "src/a");
    s.edit("src/a", "five", "line 5");
    s.refuses("patches rebase --continue", &["lost a change of an earlier patch"]);
    s.edit("src/a", "line 5", "five");
    s.run("patches rebase --continue").ok();
    assert_eq!(s.status(), "applied applied +private/key");
}

#[test]
fn a_new_file_in_a_folder_that_upstream_has_renamed_is_a_conflict() {
    let new = "--- /dev/null\n+++ b/ptx/lib/new\n@@ -0,0 +1 @@\n+new\n";
    let s = forked(&[("1.patch", new.into())], |s| s.rename("src/ptx", "src/compiler"));
    s.run("patches rebase new").fails(&["ptx/lib/new", "renamed to compiler/lib"]);
    s.rename("src/ptx/lib/new", "src/compiler/lib/new");
    s.remove("src/ptx");
    s.run("patches rebase --continue").ok();
    assert_is_on_new(&s, &["1.patch"]);
}

#[test]
fn a_patched_submodule_counts_by_the_commit_that_is_recorded_for_it() {
    let s = Sandbox::unpatched();
    s.write("src/.gitmodules", "[submodule \"sub\"]\n\tpath = sub\n");
    for text in [numbers(), numbers().replace("line 4", "upstream")] {
        s.write("src/sub/x", text);
        s.commit("src/sub");
    }
    s.commit("src");
    s.git("-C src/sub checkout -q HEAD~");
    s.write("zluda-patches/1.patch", replacing("sub/x", 5, "five"));
    s.run("patches apply").ok();
    for action in ["check", "rebase HEAD"] {
        s.refuses(
            &format!("patches {action}"),
            &["sub is not at the commit that the source records"],
        );
    }
    s.commit("src");
    s.git("-C src tag old");
    s.git("-C src rm -q --cached sub");
    s.git("-C src commit -qm without");
    s.git("-C src tag new");
    s.git("-C src reset -q old");
    s.run("patches rebase new").fails(&["1.patch conflicts"]);
}

#[test]
#[cfg(unix)]
fn an_abort_that_has_begun_can_only_be_finished() {
    let s = with_conflicts();
    let before = state(&s);
    s.run("patches rebase new").exits(1);
    s.write("src/.git/HEAD.lock", "");
    s.run("patches rebase --abort").exits(1);
    s.remove("src/.git/HEAD.lock");
    s.refuses("patches rebase --continue", &["was being given up"]);
    s.run("patches rebase --abort").ok();
    assert_eq!(state(&s), before);
}

/// Git is a script here, which kills xtask after its n-th call that looks at or changes the files.
#[test]
#[cfg(unix)]
fn a_kill_at_any_call_of_git_can_be_undone_or_finished() {
    let series = [("1.patch", replacing("a", 5, "five")), ("2.patch", replacing("b", 5, "five"))];
    let s = forked(&series, |s| {
        s.edit("src/b", "line 5", "five");
        s.write("src/added", "");
    });
    s.set("base", "old");
    let real = s.command("sh", "-c").arg("command -v git").run().ok().stdout;
    let body = format!(
        "{} \"$@\"; status=$?\ncase \"$*\" in *read-tree*|*update-ref*|*checkout-index*|*status*) echo >> $CALLS;; esac\n\
         [ $(wc -l < $CALLS) != $FATAL ] || kill -KILL $PPID\nexit $status",
        real.trim()
    );
    let path = format!(
        "{}:{}",
        s.script("bin/git", &body).parent().unwrap(),
        std::env::var("PATH").unwrap()
    );
    let before = state(&s);
    let mut kills = 0;
    for (fatal, way) in (1..).flat_map(|fatal| [(fatal, "--abort"), (fatal, "new")]) {
        let copy = Sandbox::new();
        copy.copy(&s.root, ".");
        copy.write("calls", "");
        let mut run = copy.xtask("patches rebase new");
        if run
            .env("PATH", &path)
            .env("CALLS", copy.path("calls"))
            .env("FATAL", fatal.to_string())
            .run()
            .code
            .is_some()
        {
            break;
        }
        kills += 1;
        let is_under_way = copy.exists("src/.git/xtask-rebase/record.json");
        if way == "--abort" && is_under_way {
            copy.run("patches rebase --abort").ok();
            assert_eq!(state(&copy), before, "call {fatal}");
        }
        copy.run("patches rebase new").ok();
        assert_is_on_new(&copy, &["1.patch"]);
    }
    assert!(kills > 8);
}
