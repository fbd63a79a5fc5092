//! A patch does what it says, or is refused by its real cause.

use crate::support::patches::*;
use crate::support::*;

#[test]
fn a_patch_that_cannot_do_what_it_says_is_refused_by_its_cause() {
    let s = Sandbox::unpatched();
    s.write("src/.gitmodules", "path = ext/empty\npath = ext/full\n");
    let good = replacing("a", 5, "five");
    let about = |file: &str, hunk: &str| format!("--- a/{file}\n+++ b/{file}\n{hunk}");
    let commit = format!("Subproject commit {}", "1".repeat(40));
    for (patch, cause) in [
        (about("a", "@@ -4,0 +5 @@\n+added\n"), "no context"),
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
            "submodule as dirty",
        ),
        (replacing("ext/empty/x", 5, "five"), "files of the submodule ext/empty"),
        (good.replace("line 4", "line  4"), "blanks or line ends"),
        ("only prose\n".into(), "holds no change"),
        ("--- /dev/null\n+++ b/../x\n@@ -0,0 +1 @@\n+x\n".into(), "../x"),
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
    s.run("patches apply").ok().says(&["1.patch.txt, windows/", "applied 1 of 1"]);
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
            format!("--- src/a.orig\n+++ src/a\n{}", hunk(5, "five")),
            twice.replacen("line 5", "five", 1),
            numbers(),
        ),
        (
            format!("--- a.orig\t2026-01-01\n+++ a\t2026-01-01\n{}", hunk(5, "five")),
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
fn paths_without_prefixes_start_at_the_top() {
    let s = Sandbox::unpatched();
    s.write("src/sub/a", numbers());
    s.commit("src");
    s.edit("src/sub/a", "line 5", "five");
    s.write("zluda-patches/1.patch", s.git("-C src diff --no-prefix"));
    s.in_src("checkout sub/a");
    s.write(
        "zluda-patches/2.patch",
        replacing("sub/a", 15, "fifteen").replace(" a/", " ").replace(" b/", " "),
    );
    s.run("patches apply").ok();
    let patched = numbers().replace("line 5", "five").replace("line 15", "fifteen");
    assert_eq!((s.read("src/a"), s.read("src/sub/a")), (numbers(), patched));
}
