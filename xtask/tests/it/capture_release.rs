//! `capture-runtime --release`, and `cargo xtask cargo`.

use crate::support::capture::*;
use crate::support::*;

const RELEASE: &str = "capture-runtime --release";

#[track_caller]
fn refused(s: &Sandbox, words: &[&str]) {
    s.run(RELEASE).fails(words);
    assert!(!s.exists("build/zluda-rust") && !s.exists("build/capture-1"));
}

fn passes(s: &Sandbox) {
    s.run(&format!("{RELEASE} --dry-run")).ok();
}

#[test]
fn each_refusal_has_a_way_out_and_then_the_result_is_not_for_diagnostics() {
    let s = Sandbox::project();
    let git = |arguments: &str| s.git(&format!("-C {SOURCE} {arguments}"));
    s.run(&format!("{RELEASE} --as-is")).exits(2).says(&["leave out one"]);
    refused(&s, &["must not have the capture marker", "no git repository"]);
    s.run("patches revert").ok();
    s.commit(SOURCE);
    s.append("xtask.toml", &format!("base = '{}'\n", git("rev-parse HEAD").trim()));
    s.run("patches apply").ok();
    refused(&s, &["must not have the capture marker"]);
    s.run("patches revert").ok();
    s.remove("zluda-patches/9000-capture-output-kernel.patch");
    passes(&s);

    s.append(LIB_RS, "// Ours.\n");
    git("commit -qam Early");
    refused(&s, &["the series is for commit"]);
    git("reset -q HEAD~");
    refused(&s, &["in no patch: zluda/src/lib.rs"]);
    git("update-index --assume-unchanged zluda/src/lib.rs");
    refused(&s, &["in no patch: zluda/src/lib.rs"]);
    git("update-index --no-assume-unchanged zluda/src/lib.rs");
    s.run("patches save 1.patch").ok();
    s.append(LIB_RS, "// More.\n");
    git("commit -qam More");
    refused(&s, &["1 commit of yours", "patches export"]);
    s.run("patches export").ok();
    s.run("patches revert").ok();
    let pending = s.run(RELEASE).fails(&["pending"]);
    assert!(!pending.stderr.contains("--as-is"));
    s.run("patches apply").ok();

    assert!(!s.run(RELEASE).ok().stdout.contains("diagnostics"));
    assert_eq!(s.json("build/capture-1/build.json")["diagnosticOnly"], false);
    s.run("capture-runtime").fails(&["marker is missing"]);
}

#[test]
#[cfg(unix)]
fn bitcode_and_other_repositories_are_part_of_the_source() {
    let s = Sandbox::shaped();
    s.git(&format!("-C {SOURCE} checkout -q ."));
    s.remove("zluda-patches/9000-capture-output-kernel.patch");
    s.set("base", "main");
    let inner = format!("{SOURCE}/ext/inner");
    s.write(&format!("{inner}/a.c"), "1\n");
    s.commit(&inner);
    s.commit(SOURCE);
    passes(&s);
    s.write(&format!("{SOURCE}/.gitmodules"), "[submodule \"inner\"]\npath = ext/inner\nurl = .\n");
    s.commit(SOURCE);
    s.append("xtask.toml", "unread = ['ext/inner']\n");
    s.write(&format!("{inner}/a.c"), "2\n");
    for flag in ["--assume-unchanged", "--no-assume-unchanged"] {
        s.git(&format!("-C {inner} update-index {flag} a.c"));
        refused(&s, &["other repositories in the source: ext/inner/a.c"]);
    }
    s.rename(&format!("{inner}/.git"), "aside");
    refused(&s, &["a submodule that git has not filled"]);
    s.rename("aside", &format!("{inner}/.git"));
    s.commit(&inner);
    refused(&s, &["other repositories in the source: ext/inner"]);
    s.git(&format!("-C {SOURCE} commit -qam Moved"));

    s.write(&format!("{SOURCE}/ptx/lib/zluda_ptx_impl.bc"), "BC1");
    refused(&s, &["set `bitcode`"]);
    s.write("make.sh", "echo BC2 > \"$ZLUDA_SOURCE_ROOT/ptx/lib/zluda_ptx_impl.bc\"");
    s.append("xtask.toml", "bitcode = ['sh', 'make.sh']\n");
    s.run(RELEASE).ok();
}

#[test]
fn without_base_the_floor_must_be_a_remotes() {
    let s = Sandbox::releasable();
    let git = |arguments: &str| s.git(&format!("-C {SOURCE} {arguments}"));
    s.run(&format!("{RELEASE} --dry-run")).ok().says(&["counts as upstream's"]);
    git("update-ref refs/remotes/origin/main main");
    passes(&s);
    s.run("patches revert").ok();
    git("commit -q --allow-empty -m Mine");
    s.run("patches apply").ok();
    refused(&s, &["no branch of a remote has"]);
    git("update-ref -d refs/remotes/origin/main");
    refused(&s, &["set `base`"]);
    s.set("base", "main");
    passes(&s);
}

#[test]
#[cfg(unix)]
fn a_submodule_that_a_patch_moves_must_have_moved() {
    let s = Sandbox::releasable();
    let inner = format!("{SOURCE}/inner");
    let in_inner = |arguments: &str| s.git(&format!("-C {inner} {arguments}")).trim().to_string();
    s.run("patches revert").ok();
    s.write(&format!("{inner}/a.c"), "1\n");
    s.commit(&inner);
    s.commit(SOURCE);
    s.set("base", "main");
    s.set("marker", "");
    let old = in_inner("rev-parse HEAD");
    s.commit(&inner);
    let new = in_inner("rev-parse HEAD");
    s.write("zluda-patches/2.patch", s.git(&format!("-C {SOURCE} diff --full-index")));
    in_inner(&format!("checkout -q {old}"));
    s.run("patches apply").ok();
    in_inner(&format!("checkout -q {old}"));
    refused(&s, &["a patch moves the submodule inner"]);
    s.run("capture-runtime --dry-run").fails(&["a patch moves the submodule inner"]);
    in_inner(&format!("checkout -q {new}"));
    passes(&s);

    // Work on top of that commit is an edit.
    s.commit(&inner);
    s.run("capture-runtime --dry-run").ok();
    refused(&s, &["changes of other repositories in the source: inner"]);
}

#[test]
fn no_capture_passes_on_a_newer_commit_than_base() {
    let s = Sandbox::releasable();
    let git = |arguments: &str| s.git(&format!("-C {SOURCE} {arguments}"));
    s.set("marker", "");
    s.run("patches revert").ok();
    git("tag older");
    s.commit(SOURCE);
    s.run("patches apply").ok();
    s.set("base", "older");
    s.run("capture-runtime --dry-run").fails(&["the series is for commit", "--as-is"]);
    s.run("capture-runtime --dry-run --as-is").ok();
    s.run("patches rebase older").ok();
    s.run("capture-runtime --dry-run").ok();
}

#[test]
fn a_compiled_file_that_git_ignores_must_be_saved() {
    let s = Sandbox::releasable();
    s.write(&format!("{SOURCE}/.git/info/exclude"), "extra.rs\n");
    s.write(&format!("{SOURCE}/zluda/src/extra.rs"), "");
    s.append(LIB_RS, "mod extra;\n");
    s.run("patches save 2.patch").ok();
    s.run(RELEASE).fails(&["neither upstream's nor a patch's: zluda/src/extra.rs"]);
    s.run("patches save 2.patch -- zluda/src/extra.rs").ok();
    s.run(RELEASE).ok();
}

#[test]
fn so_must_any_other_that_the_build_may_have_read() {
    let s = Sandbox::releasable();
    s.write(&format!("{SOURCE}/.git/info/exclude"), ".cargo/\n*.cfg\n*.log\n*.md\n");
    s.write(&format!("{SOURCE}/.cargo/config.toml"), "[env]\nFAST = '1'\n");
    for name in ["zluda/local.cfg", "zluda/run.log", "notes.md"] {
        s.write(&format!("{SOURCE}/{name}"), "");
    }
    s.run(RELEASE).fails(&["nor a patch's: .cargo/config.toml, zluda/local.cfg\n"]);
    s.remove(&format!("{SOURCE}/.cargo"));
    s.append("xtask.toml", "unread = ['*.cfg']\n");
    s.run(RELEASE).ok();
}

#[test]
fn cargo_runs_as_for_a_capture_and_the_next_capture_is_right() {
    let s = Sandbox::project();
    s.append("xtask.toml", "[env]\nGREETING = 'good-morning'\nAPI_TOKEN = 'hunter2hunter2'\n");
    let test = r#"#[test] fn greets() {
        println!("{} {}", env!("GREETING"), env!("API_TOKEN"));
        let latin_1 = [&b"cl\xe9 "[..], env!("API_TOKEN").as_bytes(), b"\n"].concat();
        std::io::Write::write_all(&mut std::io::stdout(), &latin_1).unwrap();
    }"#;
    s.write(&format!("{SOURCE}/zluda/tests/greeting.rs"), [test, PROGRAM_START].concat());
    let said = s.run("cargo test --test greeting -- --nocapture").ok();
    assert!(said.stdout.contains("good-morning $API_TOKEN"), "{said:?}");
    assert!(said.stdout.contains("cl\u{fffd} $API_TOKEN"), "{said:?}");
    assert!(!s.exists(&format!("{SOURCE}/target")));
    let report = s.run("cargo --json test --test absent").fails(&["absent"]).json();
    assert_eq!((&report["passed"], &report["exitCode"]), (&false.into(), &101.into()));

    s.run("cargo build --release -p zluda").ok();
    assert_eq!(s.run("capture-runtime --json").ok().json()["cratesCompiled"], 0);
    let before = s.mtime(REPLAY);
    s.edit(REPLAY, "size as i32", "size as i32 + 1");
    s.run("cargo build --release -p zluda").ok();
    s.edit(REPLAY, "size as i32 + 1", "size as i32");
    s.set_mtime(REPLAY, before);
    s.run("capture-runtime").ok();
    assert_eq!(s.load(&format!("build/capture-2/runtime/{LIBRARY}")), "328 0");
}

#[test]
fn cargo_waits_for_a_capture() {
    let s = Sandbox::project();
    let folder = if cfg!(windows) { "zluda-rust-windows-gnu" } else { "zluda-rust" };
    let lock_file = format!("build/.{folder}.xtask-lock");
    s.write(&lock_file, "");
    let lock = std::fs::File::options().write(true).open(s.path(&lock_file)).unwrap();
    lock.lock().unwrap();
    let mut cargo = s.xtask("cargo --version").start();
    let mut said = [0; 7];
    std::io::Read::read_exact(cargo.stderr.as_mut().unwrap(), &mut said).unwrap();
    assert_eq!(&said, b"waiting");
    drop(lock);
    Outcome::of(cargo).ok().says(&["cargo 1."]);
}
