use crate::support::capture::*;
use crate::support::*;

const ORIGINAL: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n13\n14\n15\n16\n17\n18\n19\n20\n";

/// A series made by real git, in which later patches edit, rename and delete what earlier ones wrote.
/// The source is then no repository itself, but lies inside one.
fn series() -> (Sandbox, std::collections::BTreeMap<String, String>) {
    let s = Sandbox::source();
    let file = |name: &str| format!("{SOURCE}/{name}");
    s.write(&file("a.txt"), ORIGINAL);
    s.write(&file("old.txt"), "one\ntwo\nthree\n");
    s.copy(SOURCE, "original");
    let git = |arguments: &str| s.git(&format!("-C {SOURCE} {arguments}"));
    git("init -q");
    let commit = |name: &str, prose: &str| {
        git("add -A");
        git("commit -qm change");
        let export =
            if prose == "mail" { "format-patch -1 --stdout" } else { "show --format= --binary -M" };
        s.write(
            &format!("zluda-patches/{name}.patch"),
            format!("{}{}", prose.replace("mail", ""), git(export)),
        );
    };
    git("add -A");
    git("commit -qm base");
    s.edit(&file("a.txt"), "\n3\n", "\nthree\n");
    s.write(&file("new/deep/b.txt"), "b\n");
    commit("0001-first", "");
    s.edit(&file("a.txt"), "three", "THREE");
    s.write(&file("new/deep/b.txt"), "b\nno line end");
    commit("0002-overlaps", "Why this is needed.\n\n--- not a diff\n\n");
    s.rename(&file("old.txt"), &file("moved.txt"));
    s.write(&file("data.bin"), b"\0\x01\xff\r\n");
    commit("0002-renames", "mail");
    s.rename(&file(".git"), "history");
    s.add_marker();
    let patched = s.tree(SOURCE);
    s.remove(SOURCE);
    s.copy("original", SOURCE);
    s.git("init -q");
    (s, patched)
}

fn states(s: &Sandbox) -> String {
    let report = s.run("patches status --json").ok().json();
    report["patches"]
        .as_array()
        .unwrap()
        .iter()
        .map(|patch| &patch["state"].as_str().unwrap()[..1])
        .collect()
}

#[test]
fn applies_once_and_reverts_to_the_exact_bytes() {
    let (s, patched) = series();
    s.run("patches check").ok();
    assert_eq!((states(&s), s.tree(SOURCE)), ("pppp".into(), s.tree("original")));
    s.xtask("patches apply").env("GIT_DIR", s.path(".git")).run().ok().says(&["applied 4 of 4"]);
    assert_eq!((states(&s), &s.tree(SOURCE)), ("aaaa".into(), &patched));
    let written = s.mtime(REPLAY);
    s.run("patches apply").ok().says(&["nothing to do"]);
    assert_eq!((s.tree(SOURCE), s.mtime(REPLAY)), (patched, written));
    s.run("patches revert").ok();
    assert_eq!(s.tree(SOURCE), s.tree("original"));
}

#[test]
fn completes_a_series_that_was_begun_by_hand_and_keeps_local_edits() {
    let (s, _) = series();
    s.add_marker();
    s.edit(&format!("{SOURCE}/a.txt"), "\n3\n", "\nthree\n");
    s.write(&format!("{SOURCE}/new/deep/b.txt"), "b\n");
    s.edit(&format!("{SOURCE}/a.txt"), "19", "my edit");
    assert_eq!(states(&s), "appa");
    s.run("patches apply").ok().says(&["applied 2 of 4"]);
    assert_eq!(s.read(REPLAY).matches("Some(328)").count(), 1);
    s.run("patches revert").ok();
    assert_eq!(s.read(&format!("{SOURCE}/a.txt")), ORIGINAL.replace("19", "my edit"));
}

#[test]
fn a_conflict_names_its_place_and_changes_nothing() {
    let (s, _) = series();
    s.edit(REPLAY, "_ => None", "_ => Some(0)");
    let words = ["9000-capture-output-kernel.patch", "zluda/src/impl/d4r_replay.rs:18"];
    s.refuses("patches check", &words);
    s.refuses("patches apply", &words);
    assert_eq!(states(&s), "pppc");
}

#[test]
fn reads_patches_as_windows_tools_save_them() {
    let s = Sandbox::source();
    let name = "zluda-patches/9000-capture-output-kernel.patch";
    let (text, lf) = (s.read(name), s.read(REPLAY));
    s.add_marker();
    let patched = s.read(REPLAY);
    for (at, form) in windows_forms(&text).into_iter().chain([text.trim_end().into()]).enumerate() {
        let line_end = if at % 2 == 0 { "\r\n" } else { "\n" };
        s.write(name, form);
        s.write(REPLAY, lf.replace('\n', line_end));
        s.run("patches apply").ok();
        assert_eq!(s.read(REPLAY), patched.replace('\n', line_end));
        s.run("patches revert").ok();
        assert_eq!(s.read(REPLAY), lf.replace('\n', line_end));
    }
}

#[test]
fn tells_the_state_of_patches_that_fit_both_ways() {
    let diff =
        |hunks: &str| format!("--- sub/a.txt.orig\t2026-01-01\n+++ sub/a.txt\t2026-01-01\n{hunks}");
    let removal = [diff("@@ -5,4 +5,3 @@\n-5\n 6\n 7\n 8\n")];
    let undoing = [
        diff("@@ -2,3 +2,3 @@\n 2\n-3\n+x\n 4\n@@ -12,3 +12,3 @@\n 12\n-13\n+y\n 14\n"),
        diff("@@ -2,3 +2,3 @@\n 2\n-x\n+3\n 4\n"),
    ];
    for (series, patched) in
        [(&removal[..], ORIGINAL.replace("\n5\n", "\n")), (&undoing, ORIGINAL.replace("13", "y"))]
    {
        let s = Sandbox::new();
        s.write("src/sub/a.txt", ORIGINAL);
        series
            .iter()
            .enumerate()
            .for_each(|(at, patch)| s.write(&format!("zluda-patches/{at}.patch"), patch));
        for _ in 0..2 {
            s.run("patches apply --source src").ok();
            assert_eq!(s.read("src/sub/a.txt"), patched);
        }
        s.run("patches revert --source src").ok();
        assert_eq!(s.read("src/sub/a.txt"), ORIGINAL);
    }
}

#[test]
#[cfg(unix)]
fn changes_modes_and_writes_through_no_link() {
    use std::os::unix::fs::PermissionsExt;
    let s = Sandbox::new();
    s.write("src/run.sh", "true\n");
    s.write(
        "zluda-patches/1.patch",
        "diff --git a/run.sh b/run.sh\nold mode 100644\nnew mode 100755\n",
    );
    for (action, executable) in [("apply", true), ("revert", false)] {
        s.run(&format!("patches {action} --source src")).ok();
        assert_eq!(
            s.path("src/run.sh").metadata().unwrap().permissions().mode() & 0o100 != 0,
            executable
        );
    }
    s.write("outside/keep", "");
    s.link("src/door", "../outside");
    s.write("zluda-patches/1.patch", "--- /dev/null\n+++ b/door/x\n@@ -0,0 +1 @@\n+x\n");
    s.refuses("patches apply --source src", &["symbolic link"]);
}

#[test]
fn refuses_a_file_that_is_no_patch_or_leaves_the_source() {
    let s = Sandbox::source();
    for (text, words) in [
        ("only prose\n", "holds no change"),
        ("--- /dev/null\n+++ b/../x\n@@ -0,0 +1 @@\n+x\n", "../x"),
    ] {
        s.write("zluda-patches/0001-bad.patch", text);
        s.refuses("patches apply", &["0001-bad.patch", words]);
    }
}

#[test]
fn code_that_repeats_is_told_apart_by_its_place_or_refused() {
    let function = |line: &str| format!("{{\na\nb\nc\n{line}d\ne\nf\n}}\n");
    for (old, new, hunk) in [
        ("", "x\n", "-11,6 +11,7 @@\n a\n b\n c\n+x"),
        ("x\n", "", "-11,7 +11,6 @@\n a\n b\n c\n-x"),
        ("x\n", "y\n", "-11,7 +11,7 @@\n a\n b\n c\n-x\n+y"),
    ] {
        let s = Sandbox::new();
        // The first function has the look-alike of the patch's result, or of its input.
        let first = function("x\n");
        s.write("src/f", first.clone() + &function(old));
        s.write("zluda-patches/1.patch", format!("--- a/f\n+++ b/f\n@@ {hunk}\n d\n e\n f\n"));
        for (action, line) in
            [("revert", old), ("apply", new), ("apply", new), ("revert", old), ("apply", new)]
        {
            s.run(&format!("patches {action} --source src")).ok();
            assert_eq!(s.read("src/f"), first.clone() + &function(line), "{action} {hunk}");
        }
        if new == "y\n" {
            s.write("src/f", "//\n".repeat(5) + &s.read("src/f"));
            s.run("patches apply --source src").ok().says(&["nothing to do"]);
            // Only the record could tell.
            s.remove("build");
            s.refuses("patches apply --source src", &["more than once", "-U10"]);
        }
    }
}

#[test]
fn takes_mailboxes_bare_paths_submodules_and_edits_of_created_files() {
    let s = Sandbox::new();
    ["src/Cargo.toml", "src/zluda/Cargo.toml"].iter().for_each(|file| s.write(file, "old\n"));
    s.write("src/ext/sub/file", "");
    let mail = |diff: &str| {
        format!(
            "From {} Mon Sep 17 00:00:00 2001\nSubject: x\n\n---\n{diff}-- \n2.47\n\n",
            "0".repeat(40)
        )
    };
    let create = "diff --git a/g b/g\nnew file mode 100644\n--- /dev/null\n+++ b/g\n@@ -0,0 +1,6 @@\n+1\n+2\n+3\n+4\n+5\n+6\n";
    let edit = "diff --git a/g b/g\n--- a/g\n+++ b/g\n@@ -5,2 +5,2 @@\n 5\n-6\n+six\n";
    let bump = format!(
        "diff --git a/ext/sub b/ext/sub\nindex 1111111..2222222 160000\n--- a/ext/sub\n+++ b/ext/sub\n@@ -1 +1 @@\n-Subproject commit {}\n+Subproject commit {}\n",
        "1".repeat(40),
        "2".repeat(40)
    );
    s.write("zluda-patches/1.patch", mail(create) + &mail(&format!("{edit}{bump}")));
    let before = s.tree("src");
    for action in ["apply", "revert"] {
        s.run(&format!("patches {action} --source src")).ok();
    }
    assert_eq!(s.tree("src"), before);

    s.run("patches apply --source src").ok();
    s.write("src/g", format!("// mine\n{}", s.read("src/g")));
    let bare = "diff --git zluda/Cargo.toml zluda/Cargo.toml\n--- zluda/Cargo.toml\n+++ zluda/Cargo.toml\n@@ -1 +1 @@\n-old\n+new\n";
    s.write("zluda-patches/2.patch", bare);
    s.run("patches apply --source src").ok().says(&["applied 1 of 3"]);
    let files = ["src/Cargo.toml", "src/zluda/Cargo.toml", "src/g"];
    assert_eq!(files.map(|file| s.read(file)), ["old\n", "new\n", "// mine\n1\n2\n3\n4\n5\nsix\n"]);
    s.refuses("patches revert --source src", &["would lose your edits"]);
}
