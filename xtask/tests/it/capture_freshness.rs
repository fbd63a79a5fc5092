//! What a capture rebuilds, on a source with ZLUDA's shape.

use crate::support::capture::*;
use crate::support::*;

const ALL: &str = "llvm_zluda ptx solver-sys zluda zluda_macros";

fn in_source(name: &str) -> String {
    format!("{SOURCE}/{name}")
}

/// What cargo alone compiles into a target folder.
fn plain_cargo(s: &Sandbox, source: &str, folder: &str) -> String {
    let mut cargo = s.command(
        "cargo",
        &format!("build --release --color=never --target {TARGET} -p zluda --target-dir"),
    );
    cargo.arg(s.path(folder)).current_dir(s.path(source)).env_remove("RUSTFLAGS");
    compiled(&cargo.env("ZLUDA_LLVM_BUILD_DIR", s.path("llvm")).run().ok().stderr)
}

#[track_caller]
fn assert_captures(s: &Sandbox, arguments: &str, gives: &str, rebuilds: &str) {
    assert_eq!(s.capture(arguments), (gives.into(), rebuilds.into()));
}

#[test]
fn everyday_changes_rebuild_just_what_plain_cargo_does() {
    let s = Sandbox::shaped();
    let git = |arguments: &str| _ = s.git(&format!("-C {SOURCE} {arguments}"));
    let changes: [(&str, &dyn Fn()); 12] = [
        (ALL, &|| {}),
        ("", &|| {}),
        ("", &|| s.append(&in_source("README.md"), "more\n")),
        ("", &|| s.append(&in_source("ext/solver-sys/README.md"), "more\n")),
        ("", &|| {
            for name in ["notes.tmp", ".offset.h.swp", "offset.h~", "tests/case.txt"] {
                s.write(&in_source(&format!("ext/solver-sys/{name}")), "");
            }
            for ending in ["diff", "patch", "orig", "rej", "log"] {
                s.write(&in_source(&format!("stray.{ending}")), "");
            }
        }),
        ("", &|| {
            for name in
                ["unbuilt/Cargo.toml", "unbuilt/data", ".github/ci.yml", "zluda/src/test_ptx/a.ptx"]
            {
                s.write(&in_source(name), "");
            }
            s.append("xtask.toml", "unread = ['*.svg', 'scripts/']\n");
            ["zluda/logo.svg", "scripts/x.sh"]
                .iter()
                .for_each(|name| s.write(&in_source(name), ""));
        }),
        ("", &|| {
            s.remove(&in_source("unbuilt"));
            s.edit("xtask.toml", "'*.svg'", "'*.svg', 'offset.h'");
        }),
        ("", &|| s.append("xtask.toml", "[env]\nCPATH = '/nowhere'\n")),
        ("zluda", &|| s.append(LIB_RS, "// more\n")),
        ("ptx zluda", &|| s.append(&in_source("ptx/lib/zluda_ptx_impl.bc"), "more")),
        ("zluda", &|| {
            s.run("patches revert").ok();
            s.run("patches apply").ok();
        }),
        ("zluda", &|| git("commit -qam more")),
    ];
    for (expected, change) in changes {
        change();
        assert_eq!(plain_cargo(&s, SOURCE, "plain"), expected);
        assert_captures(&s, "", "328 7", expected);
    }
    assert_captures(&s, "--clean", "328 7", ALL);
}

#[test]
fn what_cargo_cannot_see_rebuilds_what_could_have_read_it() {
    let s = Sandbox::shaped();
    s.capture("");
    let backdated = [
        ("zluda/src/impl/d4r_replay.rs", "+ 0", "+ 1", "zluda"),
        ("ptx/lib/zluda_ptx_impl.bc", "0", "1", "ptx zluda"),
        ("zluda_macros/src/lib.rs", "(0)", "(1)", "zluda zluda_macros"),
        ("ext/solver-sys/offset.h", "0", "1", ALL),
    ];
    for (size, (file, old, new, rebuilds)) in (329..).zip(backdated) {
        s.edit_backdated(&in_source(file), old, new);
        assert_captures(&s, "", &format!("{size} 7"), rebuilds);
    }
    // Its script reads this without saying so, and from outside its package.
    s.edit(&in_source("ext/Solver/solver.c"), "+ 0", "+ 1");
    assert_captures(&s, "", "333 7", ALL);
    s.prebuild_llvm(8);
    assert_captures(&s, "", "333 8", "llvm_zluda ptx zluda");
    s.prebuild_llvm(9);
    s.run("capture-runtime")
        .ok()
        .says(&["rebuilding llvm_zluda", "llvm/lib/libLLVMCore.a` changed"]);
    assert_captures(&s, "", "333 9", "");
}

#[test]
fn a_file_that_nothing_claims_is_named_even_if_git_ignores_it_or_a_build_failed() {
    let s = Sandbox::shaped();
    s.append(&in_source(".gitignore"), "config.h\n");
    s.edit(&in_source("ext/solver-sys/offset.h"), "#define OFFSET 0", "#include \"config.h\"");
    let config = |number: u32| {
        s.write(&in_source("ext/solver-sys/config.h"), format!("#define OFFSET {number}\n"))
    };
    config(0);
    s.capture("");
    config(1);
    s.run("capture-runtime")
        .ok()
        .says(&["config.h` changed, and nothing says what reads it", "`unread`"]);
    config(2);
    s.append(&in_source("zluda_macros/src/lib.rs"), "broken");
    s.run("capture-runtime").exits(1);
    s.edit(&in_source("zluda_macros/src/lib.rs"), "broken", "");
    assert_eq!(s.capture("").0, "330 7");
}

#[test]
fn a_file_that_goes_after_plain_cargo_or_that_rustc_claims_too_counts_for_a_script() {
    let s = Sandbox::shaped();
    let header = in_source("ext/solver-sys/extra.h");
    let optional =
        "#if __has_include(\"extra.h\")\n#include \"extra.h\"\n#else\n#define OFFSET 0\n#endif";
    s.edit(&in_source("ext/solver-sys/offset.h"), "#define OFFSET 0", optional);
    s.write(&header, "#define OFFSET 1\n");
    assert_eq!(s.capture("").0, "329 7");
    s.append(&in_source("ext/Solver/solver.h"), "\n");
    s.append(&in_source("zluda_macros/src/lib.rs"), "\n");
    s.append(&in_source("llvm_zluda/build.rs"), "\n");
    plain_cargo(&s, SOURCE, "build/zluda-rust");
    s.remove(&header);
    assert_eq!(s.capture("").0, "328 7");

    s.write(&header, "#define OFFSET 2\n");
    s.append(
        &in_source("ext/solver-sys/src/lib.rs"),
        "pub const TEXT: &str = include_str!(\"../extra.h\");\n",
    );
    s.capture("");
    s.edit(&header, "2", "3");
    assert_captures(&s, "", "331 7", "solver-sys zluda");
}

#[test]
fn a_build_script_may_write_an_ignored_file_into_the_source() {
    let s = Sandbox::shaped();
    s.append(&in_source(".gitignore"), "generated.h\n");
    s.edit(
        &in_source("zluda/build.rs"),
        "fn main() {",
        "fn main() { std::fs::write(\"generated.h\", \"same\").unwrap();",
    );
    assert_eq!(s.capture("").0, "328 7");
    assert_captures(&s, "", "328 7", "");
}

#[test]
fn another_c_compiler_or_other_flags_rebuild_what_scripts_made() {
    let s = Sandbox::shaped();
    s.edit(
        &in_source("ext/solver-sys/build.rs"),
        r#"new("cc")"#,
        r#"new(std::env::var("CC").unwrap())"#,
    );
    s.edit(&in_source("ext/Solver/solver.c"), "+ 0", "+ MADE_BY");
    s.set("cc", s.script("compiler", "exec cc -DMADE_BY=1 $CFLAGS \"$@\""));
    s.capture("");
    s.edit_backdated("compiler", "=1", "=2");
    assert_captures(&s, "", "330 7", "llvm_zluda ptx solver-sys zluda");
    s.append("xtask.toml", "[env]\nCFLAGS = '-UMADE_BY -DMADE_BY=3'\n");
    assert_eq!(s.capture("").0, "331 7");
    assert_captures(&s, "", "331 7", "");
}

#[test]
fn a_stale_package_that_breaks_the_build_is_found_too() {
    let s = Sandbox::shaped();
    s.capture("");
    s.edit_backdated(&in_source("ptx/src/lib.rs"), "NUMBER", "RENAMED");
    s.edit(REPLAY, "NUMBER", "RENAMED");
    assert_captures(&s, "", "328 7", "ptx zluda");
}

#[test]
fn builds_by_plain_cargo_are_kept_unless_they_are_stale() {
    let s = Sandbox::shaped();
    plain_cargo(&s, SOURCE, "build/zluda-rust");
    assert_captures(&s, "", "328 7", "");
    s.edit(REPLAY, "+ 0", "+ 1");
    plain_cargo(&s, SOURCE, "build/zluda-rust");
    assert_captures(&s, "", "329 7", "");

    s.edit(REPLAY, "+ 1", "+ 2");
    plain_cargo(&s, SOURCE, "build/zluda-rust");
    s.edit_backdated(REPLAY, "+ 2", "+ 3");
    assert_captures(&s, "", "331 7", "zluda");

    // Cargo takes another checkout that shares its folder for the same one.
    s.command("cp", &format!("-a {SOURCE} release")).run().ok();
    s.edit("release/zluda/src/impl/d4r_replay.rs", "+ 3", "+ 4");
    plain_cargo(&s, "release", "build/zluda-rust");
    assert_eq!(s.capture("").0, "331 7");
}

#[test]
fn cargos_build_dir_may_outlive_the_target_folder() {
    let s = Sandbox::project();
    s.write(".cargo/config.toml", format!("build.build-dir = '{}'\n", s.path("intermediate")));
    s.capture("");
    s.edit_backdated(REPLAY, "size as i32", "size as i32 + 1");
    s.remove("build/zluda-rust");
    assert_captures(&s, "", "329 0", "zluda");
}

#[test]
fn an_editors_file_counts_only_if_it_is_claimed() {
    let s = Sandbox::shaped();
    s.set("wrapper", s.fake("tools/wrapper"));
    s.write(&in_source("zluda/src/number.tmp"), "1");
    s.edit(REPLAY, "+ 0", r#"+ include!("../number.tmp")"#);
    s.xtask("capture-runtime").env("FAKE_EDIT", s.path(&in_source("zluda/notes.tmp"))).run().ok();
    s.edit_backdated(&in_source("zluda/src/number.tmp"), "1", "2");
    assert_captures(&s, "", "330 7", "zluda");
}

#[test]
fn the_report_counts_crates_and_lists_every_changed_file() {
    let s = Sandbox::shaped();
    let solver = in_source("ext/Solver");
    s.git(&format!("-C {SOURCE} rm -qr --cached ext/Solver"));
    for (folder, step) in [
        (&*solver, "init -q"),
        (&solver, "add -A"),
        (&solver, "commit -qm base"),
        (SOURCE, "add -A"),
        (SOURCE, "commit -qm submodule"),
    ] {
        s.git(&format!("-C {folder} {step}"));
    }
    let mut expected = serde_json::json!({"README.md": "D", "ext/Solver/solver.h": "M"});
    s.remove(&in_source("README.md"));
    s.append(&format!("{solver}/solver.h"), "\n");
    for name in (0..12).map(|number| format!("new/ä {number}.txt")) {
        s.write(&in_source(&name), "");
        expected[name] = "??".into();
    }
    let report = s.run("capture-runtime --json").ok().json();
    assert_eq!(report["sourceChanges"], expected);
    assert!(report["sourceWorkingTree"].as_str().unwrap().ends_with("?? new/ä 9.txt"));
    assert_eq!(report["cratesCompiled"], 5);
    assert_eq!((&report["llvmUsed"], &report["llvmRebuilt"]), (&true.into(), &false.into()));
}

#[test]
#[ignore = "needs cmake and ninja"]
fn an_llvm_that_cargo_built_is_reported_and_kept_until_its_source_changes() {
    let s = Sandbox::shaped();
    // As in stock ZLUDA, the variable is never read.
    s.edit(&in_source("llvm_zluda/build.rs"), "ZLUDA_LLVM_BUILD_DIR", "UNSET");
    s.remove("llvm");
    let outcome =
        s.run("capture-runtime --json").ok().says(&["never reads", "cargo will build LLVM"]);
    let report = outcome.json();
    assert_eq!((&report["llvmUsed"], &report["llvmRebuilt"]), (&false.into(), &true.into()));
    assert!(report["llvmConfigSha256"].is_null() && report["tools"]["llvm"].is_null());

    let find = || s.command("find", "build/zluda-rust -name libLLVMCore.a").run().ok().stdout;
    let archive = find().trim().to_string();
    let built = s.mtime(&archive);
    s.edit_backdated(&in_source("llvm_zluda/src/lib.rs"), "only", "just");
    assert_captures(&s, "", "328 7", "llvm_zluda ptx zluda");
    assert_captures(&s, "--clean", "328 7", ALL);
    // As a run leaves it that is killed while it cleans.
    let out = archive.split_once("/build/lib/").unwrap().0;
    let aside = out.replace("zluda-rust/", "zluda-rust/xtask-kept/");
    std::fs::create_dir_all(s.path(&aside).parent().unwrap()).unwrap();
    s.rename(out, &aside);
    s.capture("--clean");
    assert_eq!(s.mtime(&archive), built);

    s.edit_backdated(&in_source("ext/llvm-project/llvm/core.c"), "= 7", "= 18");
    assert_captures(&s, "", "328 18", "llvm_zluda ptx zluda");
}
