//! What `capture-runtime`, its `--dry-run` and `doctor` find before a build.

use crate::support::capture::*;
use crate::support::*;

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";

#[test]
fn reports_every_problem_at_once_before_any_output_exists() {
    let s = Sandbox::project();
    s.run("doctor capture").ok().says(&["capture: ok", "rustc: rustc 1."]);
    s.edit(REPLAY, "        \"hiluma", "        // \"hiluma");
    s.write(&format!("{SOURCE}/ptx/lib/zluda_ptx_impl.bc"), POINTER);
    s.edit(&format!("{SOURCE}/zluda/Cargo.toml"), "0.0.0", "0.0.1");
    s.remove("llvm");
    s.append(LIB_RS, "pub const LLVM: &str = \"ZLUDA_LLVM_BUILD_DIR\";\n");
    s.remove(&format!("delivered/{LIBRARY}"));
    s.set("linker", "no-such-linker");
    s.append("xtask.toml", "companions = ['libunwind.dll']\n");
    let words = [
        "8 problems",
        "cargo xtask patches apply",
        "git lfs pull",
        "Cargo.lock is stale",
        "llvm-config",
        "has no zluda/",
        "no-such-linker",
        "libunwind.dll",
    ];
    for task in ["capture-runtime", "capture-runtime --dry-run", "doctor capture"] {
        s.refuses(task, &words);
    }
}

#[test]
fn what_the_library_would_lack_fails_every_check_unless_it_is_built_as_it_is() {
    use crate::support::patches::{numbers, replacing};
    let s = Sandbox::project();
    s.write(&format!("{SOURCE}/a"), numbers());
    s.write(&format!("{SOURCE}/ext/llvm-project/x"), numbers());
    s.append(LIB_RS, "pub const LLVM: &str = \"ZLUDA_LLVM_BUILD_DIR\";\n");
    let patch = |text: String| s.write("zluda-patches/1.patch", text);
    let lacks = |words: &str| {
        for task in ["capture-runtime", "capture-runtime --dry-run", "doctor capture"] {
            s.refuses(task, &[words, "--as-is"]);
        }
        let report = s.run("capture-runtime --dry-run --as-is --json").ok().json();
        assert!(report["lacks"][0].as_str().unwrap().contains(words), "{}", report["lacks"]);
    };
    patch(replacing("a", 5, "five"));
    lacks("pending: 1.patch");
    s.run("capture-runtime --as-is").ok().says(&["passed", "lacks: pending: 1.patch"]);
    assert_eq!(
        s.json("build/capture-1/build.json")["lacks"],
        serde_json::json!(["pending: 1.patch"])
    );
    s.run("doctor capture --as-is").ok().says(&["pending: 1.patch"]);
    s.run("patches apply").ok();
    patch(replacing("a", 5, "FIVE"));
    lacks("revised");
    patch(replacing("a", 50, "fifty"));
    lacks("in conflict");
    patch("no patch".into());
    lacks("state of the patches is unknown");
    s.remove("zluda-patches/1.patch");
    lacks("no longer in the series");
    patch(replacing("ext/llvm-project/x", 5, "five"));
    s.run("patches apply").ok();
    lacks("was not built from this source");
}

#[test]
fn the_marker_is_a_setting_and_its_advice_fits_the_patches() {
    let s = Sandbox::project();
    let settings = s.read("xtask.toml");
    let marker = |arm: &str| s.write("xtask.toml", format!("{settings}marker = '{arm}'\n"));
    marker(r#""scale" => Some(13)"#);
    s.refuses("capture-runtime", &["marker", "(12)"]);
    marker(r#""other" => Some(1)"#);
    s.refuses("capture-runtime", &["no pending patch adds it", "`marker`"]);
    marker("scale");
    s.refuses("capture-runtime", &["the setting `marker`", "not one match arm"]);
    marker(r#""scale" => Some(12)"#);
    s.run("capture-runtime").ok();

    s.copy(REPLAY, &REPLAY.replace("d4r_replay", "other"));
    s.edit(LIB_RS, "impl/d4r_replay.rs", "impl/other.rs");
    s.run("capture-runtime").fails(&["d4r_replay.rs` was not compiled"]);
    s.remove(REPLAY);
    s.remove("zluda-patches");
    marker("");
    assert!(s.run("capture-runtime --json").ok().json()["captureSourceSha256"].is_null());
}

#[test]
fn a_pointer_for_a_dll_stops_only_a_windows_build() {
    let s = Sandbox::project();
    s.write(&format!("{SOURCE}/zluda/bin/hybrid.dll"), POINTER);
    s.run("doctor capture").exits(i32::from(cfg!(windows)));
    s.run(&format!("doctor capture --target {WINDOWS}")).fails(&["hybrid.dll"]);
}

#[test]
#[cfg(unix)]
fn a_name_that_is_not_utf8_is_passed_over_with_a_warning() {
    use std::os::unix::ffi::OsStrExt;
    let s = Sandbox::project();
    let name = std::ffi::OsStr::from_bytes(b"notiz-\xe4.txt");
    std::fs::write(s.path(SOURCE).as_std_path().join(name), "").unwrap();
    s.run("capture-runtime").ok().says(&["notiz-", "rename it"]);
}

#[test]
fn names_a_missing_tool_target_crate_or_rust_version() {
    let s = Sandbox::project();
    let manifest = format!("{SOURCE}/zluda/Cargo.toml");
    s.refuses(
        "capture-runtime --target riscv64gc-unknown-linux-musl",
        &["rustup target add riscv64gc"],
    );
    s.edit(&manifest, "edition", "rust-version = \"1.999\"\nedition");
    s.refuses("capture-runtime", &["needs Rust 1.999"]);
    s.append(&manifest, "[dependencies]\nnot-fetched-anywhere = \"1\"\n");
    s.refuses("capture-runtime", &["cargo fetch"]);
    s.write("tools/cargo", "not a program");
    s.set("cargo", "tools/cargo");
    s.refuses("capture-runtime", &["cargo cannot run", "set `cargo`"]);
}

#[test]
fn what_only_may_matter_is_a_warning_and_a_dry_run_writes_nothing() {
    let s = Sandbox::project();
    s.write(&format!("{SOURCE}/.gitmodules"), "[submodule \"l\"]\n\tpath = ext/llvm-project\n");
    s.run("patches apply").ok();
    s.edit(REPLAY, "=> Some(328),", "=> {\n            Some(328)\n        }");
    let before = s.tree(".");
    s.run("capture-runtime --dry-run").ok().says(&[
        "warning: the submodule ext/llvm-project is empty",
        "build --offline --locked --release",
    ]);
    assert_eq!(s.tree("."), before);
}

#[test]
fn refuses_an_output_that_exists_or_lies_in_the_wrong_place() {
    let s = Sandbox::project();
    s.write("build/earlier/x", "");
    s.copy("delivered", "build/delivered");
    for (arguments, words) in [
        ("--output build/earlier", "exists already"),
        ("--output elsewhere", "lies outside"),
        ("--output build/../elsewhere", "lies outside"),
        ("--runtime build/delivered --output build/delivered/copy", "inside the runtime"),
    ] {
        s.refuses(&format!("capture-runtime {arguments}"), &[words]);
    }
    s.run("capture-runtime --jobs 0").exits(2);
}

#[test]
#[cfg_attr(windows, ignore = "Wine makes no symbolic links")]
fn refuses_links_that_dangle_loop_or_lead_the_output_astray() {
    let s = Sandbox::project();
    s.link("delivered/dangles", "nothing");
    s.link("delivered/loops", "loops");
    s.link("delivered/up", "..");
    s.link("build/door", "../llvm");
    s.refuses(
        "capture-runtime --output build/door/out",
        &["4 problems", "dangles", "delivered/loops", "delivered/up", "lies outside"],
    );
}

#[test]
fn flags_override_the_settings_file_which_may_be_saved_by_any_editor() {
    let s = Sandbox::project();
    let settings = s.read("xtask.toml") + "jobs = 2\n";
    let jobs = |command: &mut std::process::Command| {
        command.run().ok().json()["environment"]["set"]["CARGO_BUILD_JOBS"].clone()
    };
    for form in windows_forms(&settings) {
        s.write("xtask.toml", form);
        assert_eq!(
            jobs(s.xtask("capture-runtime --dry-run --json").current_dir(s.path(SOURCE))),
            "2"
        );
    }
    assert_eq!(
        jobs(
            s.xtask("capture-runtime --dry-run --json --jobs 3 --runtime ../delivered")
                .current_dir(s.path("llvm"))
        ),
        "3"
    );
    for (line, words) in [
        ("runtmie = 'x'", "unknown field `runtmie`"),
        ("timeout = 'long'", "line"),
        ("source = \"D:\\zluda\"", "single quotes"),
        ("cc = \"D:\\tools\"", "single quotes"),
        ("version = 2", "update xtask"),
    ] {
        s.write("xtask.toml", format!("{settings}{line}\n"));
        s.refuses("capture-runtime", &[words]);
    }
    s.write("xtask.toml", "");
    s.run("capture-runtime").exits(2).says(&["--runtime"]);
    Sandbox::new().refuses("capture-runtime --runtime x", &["--root"]);
}
