//! A patch does what it says, or is refused by its real cause.

use crate::support::patches::*;
use crate::support::*;

#[test]
fn a_patch_that_cannot_do_what_it_says_is_refused_by_its_cause() {
    let s = Sandbox::unpatched();
    s.write("src/.gitmodules", "path = ext/empty\npath = ext/full\n");
    s.write("src/ext/full/inner", numbers());
    let good = replacing("a", 5, "five");
    let about = |file: &str, hunk: &str| format!("--- a/{file}\n+++ b/{file}\n{hunk}");
    let commit = format!("Subproject commit {}", "1".repeat(40));
    for (patch, cause) in [
        (about("a", "@@ -4,0 +5 @@\n+added\n"), "no context"),
        (about("a", "@@ -4 +4 @@\n-line 5\n+five\n"), "no context"),
        (good.replace("+five\n", "+five\n+more\n+and more\n"), "counts are wrong"),
        (good.clone() + "+more\n", "counts are wrong"),
        (good.replace(",3", ",4") + &replacing("b", 5, "five"), "counts are wrong"),
        (
            format!(
                "{good}diff --git a/x b/x\nindex 1..2 100644\nBinary files a/x and b/x differ\n"
            ),
            "--binary",
        ),
        (
            about(
                "x.bc",
                "@@ -1,2 +1,2 @@\n version https://git-lfs.github.com/spec/v1\n-oid sha256:1\n+oid sha256:2\n",
            ),
            "LFS",
        ),
        (
            good.clone()
                + &about("ext/full", &format!("@@ -1 +1 @@\n-{commit}\n+{commit}-dirty\n")),
            "ext/full` as dirty",
        ),
        (replacing("ext/empty/x", 5, "five"), "submodule ext/empty is empty"),
        (
            "--- /dev/null\n+++ b/ext/empty/x\n@@ -0,0 +1 @@\n+x\n".into(),
            "submodule ext/empty is empty",
        ),
        (replacing("inner", 5, "five"), "start at the submodule ext/full"),
        (good.replace("line 4", "other"), "another version of a"),
        ("diff --git a/l b/l\nnew file mode 120000\n".into(), "symbolic link"),
    ] {
        s.write("zluda-patches/1.patch", &patch);
        s.refuses("patches apply", &["1.patch", cause]);
        assert!(!s.run("patches check").exits(1).stdout.contains("your edit"), "{patch}");
    }
}

#[test]
fn a_list_selects_and_orders_and_without_one_nothing_is_passed_over_in_silence() {
    let s = Sandbox::unpatched();
    s.write(
        "zluda-patches/0000-cover-letter.patch",
        "Subject: [PATCH v2 00/12] All of it\n\nProse.\n",
    );
    s.write("zluda-patches/2.DIFF", replacing("a", 5, "five"));
    s.write("zluda-patches/1.patch.txt", replacing("a", 5, "FIVE").replace("-line 5", "-five"));
    s.write(
        "zluda-patches/windows/3.patch",
        replacing("b", 5, "five").replace(" a/", " x/y/").replace(" b/", " x/y/"),
    );
    s.run("patches apply").ok().says(&["cover letter", "1.patch.txt, windows/", "applied 1 of 1"]);
    for form in
        windows_forms("2.DIFF  # first\n\n1.patch.txt -p1\n#gone.patch\nwindows/3.patch -p2\n")
    {
        s.write("zluda-patches/series", form);
        assert_eq!(s.status(), "applied pending pending");
    }
    s.run("patches apply").ok();
    assert!(s.read("src/a").contains("FIVE") && s.read("src/b").contains("five"));
    s.run("patches revert").ok();
    s.write("zluda-patches/series", "# none\n");
    s.refuses("patches apply", &["has no patch", "list them"]);
    for (line, cause) in
        [("gone.patch", "does not exist"), ("../xtask.toml", "outside"), ("2.DIFF -R", "option")]
    {
        s.write("zluda-patches/series", line);
        s.refuses("patches apply", &["series", cause]);
    }
}

#[test]
fn a_copy_starts_from_the_file_as_it_was() {
    let s = Sandbox::unpatched();
    s.remove("src/b");
    s.remove("src/c");
    s.commit("src");
    let original = s.files();
    s.write("src/copy", numbers().replace("line 9", "nine"));
    s.edit("src/a", "line 10", "ten");
    let patched = s.files();
    s.git("-C src add -A");
    s.write("zluda-patches/1.patch", s.git("-C src diff --cached -C"));
    assert!(s.read("zluda-patches/1.patch").contains("copy from a"));
    assert_eq!(s.status(), "applied");
    for (action, expected) in [("revert", &original), ("apply", &patched)] {
        s.run(&format!("patches {action}")).ok();
        assert_eq!(&s.files(), expected);
    }
}

/// The files have few different lines, so hunks fit in several places, and have moved since.
#[test]
fn places_hunks_where_git_does() {
    let s = Sandbox::new();
    let mut random = Random(13);
    let mut change = |lines: &[String], times: usize| {
        let mut lines = lines.to_vec();
        for _ in 0..times {
            let at = random.below(lines.len() + 1);
            let end = (at + random.below(2)).min(lines.len());
            lines.splice(at..end, (0..random.below(3)).map(|_| format!("{}\n", random.below(5))));
        }
        lines
    };
    s.write("xtask.toml", "source = 'src'\n");
    let mut fitted = 0;
    for round in 0..if cfg!(windows) { 8 } else { 60 } {
        let old = change(&[], 60);
        let (new, moved) = (change(&old, 3), change(&old, round % 3));
        let end = ["", "no line end"][round % 2];
        for (name, lines) in [("a/f", &old), ("b/f", &new), ("src/f", &moved), ("git/f", &moved)] {
            s.write(name, lines.concat() + end);
        }
        let diff = s
            .command("git", &format!("diff --no-index --no-prefix -U{} a/f b/f", 2 + round % 2))
            .run()
            .stdout;
        // Applied once, so that the record vouches for the file and nothing is inferred.
        s.write(
            "zluda-patches/1.patch",
            "--- a/f\n+++ b/f\n".to_string() + &whole(&s.read("src/f")),
        );
        s.write("src/f", "start\n");
        if s.exists("build") {
            s.remove("build");
        }
        let _ = std::fs::remove_file(s.path("zluda-patches/2.patch"));
        s.run("patches apply").ok();
        s.write("zluda-patches/2.patch", &diff);
        let by_git =
            s.command("git", "apply ../zluda-patches/2.patch").current_dir(s.path("git")).run();
        assert_eq!(s.run("patches apply").code == Some(0), by_git.code == Some(0), "{diff}");
        assert_eq!(s.read("src/f"), s.read("git/f"), "{diff}");
        fitted += usize::from(by_git.code == Some(0));
    }
    assert!(fitted > 3);
}

/// A hunk that turns the line `start` into `text`.
fn whole(text: &str) -> String {
    let added: String = text.lines().map(|line| format!("+{line}\n")).collect();
    let end = if text.ends_with('\n') { "" } else { "\\ No newline at end of file\n" };
    format!("@@ -1 +1,{} @@\n-start\n{added}{end}", text.lines().count())
}

#[test]
fn takes_what_git_and_patch_take() {
    let rename = |from: &str, to: &str| {
        format!(
            "diff --git a/{from} b/{to}\nsimilarity index 100%\nrename from {from}\nrename to {to}\n"
        )
    };
    let hunk = |line: usize, text: &str| {
        replacing("a", line, text).split_once("b/a\n").unwrap().1.to_string()
    };
    let twice = numbers() + &numbers();
    for (patch, a, b) in [
        (rename("a", "b") + &rename("b", "a"), numbers(), twice.clone()),
        (
            format!("--- a/a\n+++ b/a\n{}{}", hunk(15, "fifteen"), hunk(5, "five")),
            twice.replacen("line 5", "five", 1).replacen("line 15", "fifteen", 1),
            numbers(),
        ),
        (
            format!("--- a\n+++ copy\n{}", hunk(5, "five")),
            twice.replacen("line 5", "five", 1),
            numbers(),
        ),
    ] {
        let s = Sandbox::unpatched();
        s.write("src/a", &twice);
        s.commit("src");
        s.write("zluda-patches/1.patch", &patch);
        s.run("patches apply").ok();
        assert_eq!(
            (s.read("src/a"), s.read("src/b"), s.status()),
            (a, b, "applied".into()),
            "{patch}"
        );
        s.run("patches revert").ok();
        assert_eq!(s.git("-C src status --porcelain"), "");
    }
}

#[test]
fn a_sparse_checkout_is_not_blamed_on_the_patch() {
    let s = Sandbox::unpatched();
    s.write("src/docs/d", numbers());
    s.commit("src");
    s.git("-C src sparse-checkout set other");
    s.write("zluda-patches/1.patch", replacing("docs/d", 5, "five"));
    s.refuses("patches apply", &["a sparse checkout leaves out docs/d"]);
}
