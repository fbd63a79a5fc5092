//! The state of a series as it, the source and the user's edits change.

use crate::support::capture::*;
use crate::support::patches::*;
use crate::support::*;

const CREATES: &str = "--- /dev/null\n+++ b/new\n@@ -0,0 +1,3 @@\n+one\n+two\n+three\n";

/// Runs a test on a source that is no repository, and on one that is, with three patches applied.
fn with_and_without_git(test: impl Fn(&Sandbox)) {
    for has_git in [false, true] {
        let s = Sandbox::unpatched();
        if has_git {
            s.commit("src");
        }
        s.write("zluda-patches/1.patch", replacing("a", 5, "five") + &replacing("b", 5, "five"));
        s.write("zluda-patches/2.patch", replacing("a", 15, "fifteen"));
        s.write("zluda-patches/3.patch", CREATES);
        s.run("patches apply").ok();
        test(&s);
    }
}

#[test]
fn follows_revised_and_removed_patches_and_rewrites_nothing_else() {
    with_and_without_git(|s| {
        s.edit("src/a", "line 6\n", "line 6, mine\n");
        s.edit("zluda-patches/3.patch", "two", "TWO");
        s.remove("zluda-patches/2.patch");
        s.write("zluda-patches/4.patch", replacing("c", 5, "five"));
        assert_eq!(s.status(), "applied revised pending removed +a");
        let untouched = s.mtime("src/b");
        s.run("patches apply").ok().says(&["applied 2 of 3, 1 taken off"]);
        assert_eq!(s.status(), "applied applied applied +a");
        assert_eq!(s.read("src/a"), numbers().replace("line 5\nline 6", "five\nline 6, mine"));
        assert_eq!((s.read("src/new"), s.mtime("src/b")), ("one\nTWO\nthree\n".into(), untouched));

        // Neither a name nor prose is a change.
        s.write("zluda-patches/5.diff", format!("Why.\n\n{}", s.read("zluda-patches/4.patch")));
        s.remove("zluda-patches/4.patch");
        assert_eq!(s.status(), "applied applied applied +a");
        ["1.patch", "3.patch", "5.diff"]
            .iter()
            .for_each(|name| s.remove(&format!("zluda-patches/{name}")));
        s.run("patches apply").ok();
        assert_eq!(
            (s.read("src/a"), s.exists("src/new")),
            (numbers().replace("line 6", "line 6, mine"), false)
        );
    });
}

#[test]
fn an_edit_of_a_patchs_own_lines_is_listed_and_never_lost() {
    with_and_without_git(|s| {
        s.edit("src/a", "fifteen", "mine");
        assert_eq!(s.status(), "applied applied applied +a");
        s.run("patches apply").ok().says(&["2.patch (you have edited", "nothing to do"]);
        s.refuses("patches revert", &["2.patch", "would lose your edits of a"]);
        s.edit("zluda-patches/2.patch", "fifteen", "FIFTEEN");
        s.edit("zluda-patches/3.patch", "two", "TWO");
        s.refuses("patches apply", &["2.patch", "your edit of a"]);
    });
}

#[test]
fn notices_what_was_done_by_hand() {
    with_and_without_git(|s| {
        let patched = s.files();
        s.write("src/b", numbers());
        s.edit("src/a", "fifteen", "line 15");
        s.remove("src/new");
        assert_eq!(s.status(), "pending pending pending");
        s.run("patches apply").ok();
        assert_eq!(s.files(), patched);

        s.write("zluda-patches/4.patch", replacing("a", 10, "ten"));
        s.edit("src/a", "line 10\nline 11", "ten\nmine");
        s.write("src/b", numbers() + "mine\n");
        assert_eq!(s.status().replace(" +b", ""), "pending applied applied applied +a");
    });
}

#[test]
fn follows_git_through_commits_and_checkouts() {
    let s = Sandbox::unpatched();
    s.commit("src");
    s.write("zluda-patches/1.patch", replacing("a", 5, "five"));
    s.run("patches apply").ok();
    assert_eq!(s.git("-C src status --porcelain"), " M a\n");
    s.edit("src/c", "line 1\n", "");
    assert_eq!(s.status(), "applied +c");
    s.commit("src");
    assert_eq!(s.status(), "applied");

    // Upstream moves on: first beside the patch, then under it.
    s.write("src/a", numbers() + "upstream\n");
    s.commit("src");
    assert_eq!(s.status(), "pending");
    s.run("patches apply").ok();
    let base = s.git("-C src rev-parse --short HEAD");
    s.set("base", base.trim());
    assert_eq!(s.run("patches status").ok().stderr, "");
    s.write("src/a", numbers().replace("line 5", "upstream"));
    s.commit("src");
    let outcome = s.run("patches check").fails(&[
        "warning: the series is for commit",
        "conflict  1.patch",
        "a:4",
        "check out that commit",
    ]);
    assert!(!outcome.stdout.contains("edit"));
}

#[test]
fn a_tree_with_the_arm_and_its_comment_by_hand_needs_only_apply() {
    let s = Sandbox::source();
    s.commit(SOURCE);
    s.edit(REPLAY, "        _ => None", "        \"one\" => Some(8),\n        _ => None");
    s.write("zluda-patches/0011-sizes.patch", s.git(&format!("-C {SOURCE} diff")));
    s.edit(REPLAY, "        _ => None", "        // audited\n        _ => None");
    s.add_marker();
    let by_hand = s.read(REPLAY);
    assert_eq!(s.status(), "applied applied +zluda/src/impl/d4r_replay.rs");
    s.run("patches apply").ok();
    assert_eq!(s.read(REPLAY), by_hand);
    s.run("patches revert").ok();
    assert!(s.read(REPLAY).contains("Some(28),\n        // audited\n        _ => None"));
}

#[test]
fn without_a_record_another_version_of_a_patch_is_never_applied() {
    with_and_without_git(|s| {
        s.remove(if s.exists("build") { "build" } else { "src/.git/xtask-patches" });
        assert_eq!(s.status(), "applied applied applied");
        s.edit("zluda-patches/3.patch", "two", "TWO");
        s.refuses("patches apply", &["3.patch", "your edit of new"]);
    });
}

#[test]
fn a_damaged_record_is_inferred_anew_and_a_later_one_is_refused() {
    let s = Sandbox::unpatched();
    s.commit("src");
    s.write("zluda-patches/1.patch", replacing("a", 5, "five"));
    s.run("patches apply").ok();
    let record = "src/.git/xtask-patches/record.json";
    s.edit(record, "\"version\": 1", "\"version\": 2");
    s.refuses("patches revert", &["update xtask"]);
    s.write(record, "{");
    s.run("patches revert").ok().says(&["is damaged", "reverted 1 of 1"]);
    assert_eq!(s.read("src/a"), numbers());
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
    s.edit(&format!("{SOURCE}/new"), "mine\ntwo\nthree\nfour", "one\ntwo\nthree");
    assert_eq!(state(), "removed");
    s.refuses("patches status", &["no folder of patches", "`patches`"]);
}

#[test]
fn a_rerun_finishes_a_killed_apply_and_leaves_no_litter() {
    let s = Sandbox::unpatched();
    let names: Vec<String> = (100..400).map(|number| format!("d/{number}")).collect();
    names.iter().for_each(|name| s.write(&format!("src/{name}"), numbers()));
    let patch: String = names.iter().map(|name| replacing(name, 5, "five")).collect();
    s.write("zluda-patches/1.patch", patch + CREATES);
    let original = s.files();
    s.run("patches apply").ok();
    let patched = s.files();
    s.run("patches revert").ok();
    // While it stages, and while it renames.
    let signs: [&dyn Fn() -> bool; 2] = [&|| s.exists("src/d/.100.xtask-new"), &|| {
        std::fs::read_to_string(s.path("src/d/100")).is_ok_and(|text| text.contains("five"))
    }];
    for (has_begun, (action, expected)) in signs
        .iter()
        .flat_map(|sign| [("apply", &patched), ("revert", &original)].map(|next| (sign, next)))
    {
        let mut run = s.xtask("patches apply").start();
        while !has_begun() && run.try_wait().unwrap().is_none() {}
        let _ = (run.kill(), run.wait());
        assert!(s.status() == "pending" || s.files().contains_key("new"));
        s.run(&format!("patches {action}")).ok();
        assert_eq!(&s.files(), expected);
        s.run("patches revert").ok();
    }
}

/// A committed source with these patches applied.
fn applied_in_git(patches: &[String]) -> Sandbox {
    let s = Sandbox::unpatched();
    s.commit("src");
    for (number, patch) in (1..).zip(patches) {
        s.write(&format!("zluda-patches/{number}.patch"), patch);
    }
    s.run("patches apply").ok();
    s
}

#[test]
fn after_a_checkout_no_edit_makes_a_patch_look_applied() {
    let s = applied_in_git(&[replacing("a", 5, "five"), replacing("a", 15, "fifteen")]);
    s.git("-C src checkout -q .");
    s.append("src/a", "line 4\nfive\nline 6\nfifteen\n");
    assert_eq!(s.status(), "pending pending +a");
    s.write("src/a", numbers().replace("line 5", "mine"));
    assert_eq!(s.status(), "conflict pending +a");
    s.refuses("patches save 3.patch", &["1.patch is in conflict"]);
}

#[test]
fn a_patch_stays_applied_while_no_whole_hunk_is_undone() {
    let near = "--- a/a\n+++ b/a\n@@ -4,5 +4,6 @@\n line 4\n-line 5\n+five\n line 6\n line 7\n+added\n line 8\n";
    let s = applied_in_git(&[near.into()]);
    let patched = s.read("src/a");
    let function = "line 3\nline 4\nfive\nline 6\nline 7\nadded\nline 8\nline 9\n";
    let without = patched.replace(function, "");
    for edited in [patched.replace("added\n", ""), without.clone() + function, without] {
        s.write("src/a", &edited);
        assert_eq!(s.status(), "applied +a", "{edited}");
        s.run("patches apply").ok().says(&["nothing to do"]);
    }
}

#[test]
fn an_earlier_version_from_a_stash_is_revised() {
    let s = applied_in_git(&[replacing("a", 5, "first")]);
    s.append("src/a", "mine\n");
    s.git("-C src stash -q");
    for version in ["second", "third"] {
        s.write("zluda-patches/1.patch", replacing("a", 5, version));
        s.run("patches apply").ok();
    }
    s.run("patches revert").ok();
    s.git("-C src stash pop -q");
    assert_eq!(s.status(), "revised +a");
    s.run("patches apply").ok();
    assert_eq!(s.read("src/a"), numbers().replace("line 5", "third") + "mine\n");
}

#[test]
fn what_the_commit_has_is_never_taken_off() {
    for has_record in [true, false] {
        let s = applied_in_git(&[replacing("a", 5, "five")]);
        s.commit("src");
        if !has_record {
            s.remove("src/.git/xtask-patches");
        }
        s.write("zluda-patches/2.patch", replacing("a", 15, "fifteen"));
        s.run("patches apply").ok().says(&["1.patch (the source's commit already has it)"]);
        assert_eq!(s.run("patches check --json").ok().json()["patches"][0]["committed"], true);
        assert_eq!(
            s.run("patches revert --json").ok().json()["changed"],
            serde_json::json!(["2.patch"])
        );
        assert_eq!(s.git("-C src status --porcelain"), "");
        s.remove("zluda-patches/1.patch");
        s.run("patches apply").ok();
        assert_eq!(
            s.read("src/a"),
            numbers().replace("line 5", "five").replace("line 15", "fifteen")
        );
    }
}

#[test]
fn check_fails_where_only_this_source_can_hold_the_series() {
    let s = applied_in_git(&[replacing("a", 5, "five")]);
    // As after `git stash; git pull; git stash pop`.
    s.write("src/a", numbers().replace("line 4", "upstream"));
    s.commit("src");
    s.edit("src/a", "line 5", "five");
    s.run("patches apply").ok().says(&["nothing to do"]);
    assert_eq!(s.status(), "applied");
    s.refuses("patches check", &["on a clean checkout", "patches save 1.patch"]);
    s.run("patches save 1.patch").ok();
    s.run("patches check").ok();
    s.set("base", "HEAD~");
    s.refuses("patches check", &["on a clean checkout of `base`"]);
    s.write("xtask.toml", "source = 'src'\nbase = 'unfetched'\n");
    s.refuses("patches check", &["does not have", "git fetch"]);
}

#[test]
fn a_patch_of_files_that_are_in_no_commit_applies_and_reverts() {
    let s = Sandbox::unpatched();
    s.commit("src");
    s.write("src/by-hand", numbers());
    s.edit("src/a", "line 4", "by hand");
    let original = s.files();
    let patch =
        replacing("by-hand", 5, "five") + &replacing("a", 5, "five").replace("line 4", "by hand");
    s.write("zluda-patches/1.patch", patch);
    s.run("patches apply").ok();
    s.edit("src/by-hand", "line 6", "mine");
    assert_eq!(s.status(), "applied +a +by-hand");
    s.edit("src/by-hand", "mine", "line 6");
    s.remove("src/.git/xtask-patches");
    s.run("patches check").fails(&["on a clean checkout"]);
    s.run("patches revert").ok();
    assert_eq!(s.files(), original);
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
    assert_eq!(s.git("-C src status --porcelain"), "");
}
