//! What a capture builds besides the library.

use std::env::consts::EXE_SUFFIX;

use crate::support::capture::*;
use crate::support::*;

const TRACE: &str = "external/ZLUDA/trace/src/lib.rs";
const EXAMPLE: &str = "external/ZLUDA/tool/examples/emit.rs";
const HELPER: &str = "external/ZLUDA/helper/src/lib.rs";
const SHARED: &str = "external/ZLUDA/shared/src/lib.rs";

/// All use `shared`, which gives another number with the feature that only the example asks for.
fn project() -> Sandbox {
    let s = Sandbox::project();
    let package = |name: &str, rest: &str| {
        let start = format!("[package]\nname = '{name}'\nversion = '0.0.0'\nedition = '2021'\n");
        s.write(&format!("{SOURCE}/{name}/Cargo.toml"), start + rest);
    };
    let uses_shared = "[dependencies]\nshared = { path = '../shared' }\n";
    package("shared", "[features]\nmore = []\n");
    s.write(SHARED, "pub const N: i32 = if cfg!(feature = \"more\") { 50 } else { 0 } + 0;\n");
    package("helper", "[dependencies]\nshared = { path = '../shared', features = ['more'] }\n");
    s.write(HELPER, "pub const N: i32 = 100;\n");
    package("trace", "[lib]\ncrate-type = ['cdylib']\n");
    s.write(TRACE, "#[no_mangle] pub static TRACE: [u8; 7] = *b\"trace-1\";\n");
    package(
        "tool",
        &format!("{uses_shared}[dev-dependencies]\nhelper = {{ path = '../helper' }}\n"),
    );
    s.write(&format!("{SOURCE}/tool/src/main.rs"), "fn main() { print!(\"{}\", shared::N) }\n");
    s.write(EXAMPLE, "fn main() { print!(\"{}\", shared::N + helper::N + 1) }\n");
    s.append(&format!("{SOURCE}/tool/src/main.rs"), PROGRAM_START);
    s.append(EXAMPLE, PROGRAM_START);
    s.append(&format!("{SOURCE}/zluda/Cargo.toml"), uses_shared);
    s.edit(REPLAY, "size as i32", "size as i32 + shared::N");
    s.edit(&format!("{SOURCE}/Cargo.toml"), "\"zluda\"", "\"zluda\", \"trace\", \"tool\"");
    s.command("cargo", "generate-lockfile --offline").current_dir(s.path(SOURCE)).run().ok();
    s.append(
        "xtask.toml",
        &format!(
            "[artifacts]\n'trace/{ARTIFACT}' = {{ package = 'trace' }}\n\
             'tools/tool{EXE_SUFFIX}' = {{ package = 'tool' }}\n\
             'tools\\emit{EXE_SUFFIX}' = {{ package = 'tool', example = 'emit' }}\n"
        ),
    );
    s
}

/// What the library, the program and the example give, and how many crates were compiled.
fn capture(s: &Sandbox) -> (String, u64) {
    let report = s.run("capture-runtime --json").ok().json();
    let runtime = report["runtime"].as_str().unwrap();
    let printed =
        |name| s.command(format!("{runtime}/tools/{name}{EXE_SUFFIX}"), "").run().ok().stdout;
    let library = s.load(&format!("{runtime}/{LIBRARY}"));
    let trace =
        String::from_utf8_lossy(&s.bytes(format!("{runtime}/trace/{ARTIFACT}"))).into_owned();
    let trace = ["trace-1", "trace-2"].into_iter().find(|text| trace.contains(text)).unwrap();
    for artifact in report["artifacts"].as_array().unwrap() {
        let file = format!("{runtime}/{}", artifact["path"].as_str().unwrap());
        assert_eq!(artifact["sha256"], sha256(s.bytes(file)));
    }
    let all = format!("{library} {} {} {trace}", printed("tool"), printed("emit"));
    (all, report["cratesCompiled"].as_u64().unwrap())
}

#[test]
fn each_is_what_its_own_clean_build_gives() {
    let s = project();
    s.run("capture-runtime --dry-run").ok().says(&["-p trace --lib", "-p tool --example=emit"]);
    assert_eq!(capture(&s), ("328 0 0 151 trace-1".into(), 5));
    assert_eq!(capture(&s).1, 0);
    s.run("verify-runtime build/capture-2").ok();
    s.edit(EXAMPLE, "+ 1", "+ 2");
    assert_eq!(capture(&s), ("328 0 0 152 trace-1".into(), 1));
    for (file, old, new, gives) in [
        (EXAMPLE, "+ 2", "+ 3", "328 0 0 153 trace-1"),
        (HELPER, "100", "200", "328 0 0 253 trace-1"),
        (SHARED, "+ 0", "+ 1", "329 0 1 254 trace-1"),
        (TRACE, "-1", "-2", "329 0 1 254 trace-2"),
    ] {
        s.edit_backdated(file, old, new);
        assert_eq!(capture(&s).0, gives);
    }
    s.append(EXAMPLE, "broken");
    s.run("capture-runtime --output build/broken").fails(&["emit.rs"]);
    s.assert_failed("build/broken", "the build failed");
}

#[test]
fn a_wrong_entry_fails_before_the_build() {
    let s = project();
    let settings = s.read("xtask.toml");
    let trace = "package = 'trace'";
    for (path, what, words) in [
        ("a", "package = 'absent'", "no package `absent`"),
        ("a", "package = 'tool', example = 'absent'", "no example `absent`"),
        ("a", "package = 'shared'", "no shared library"),
        ("../a", trace, "no path inside"),
        ("/a", trace, "no path inside"),
        ("C:a", trace, "no path inside"),
        (".", trace, "no path inside"),
        ("Tools", trace, "writes too"),
        (&format!("./trace/{ARTIFACT}/a"), trace, "writes too"),
        (LIBRARY, trace, "writes too"),
        (&format!("zluda/{ARTIFACT}"), trace, "writes too"),
        (if cfg!(unix) { "zluda/libcuda.so.1" } else { "zluda" }, trace, "writes too"),
        ("data", trace, "the folder `data`"),
        ("data/notes.txt/a", trace, "the file `data/notes.txt`"),
    ] {
        s.write("xtask.toml", format!("{settings}'{path}' = {{ {what} }}\n"));
        s.refuses("capture-runtime --dry-run", &[words]);
    }
    s.write("xtask.toml", format!("{settings}'{LIBRARY}' = {{ {trace} }}\n"));
    s.refuses("capture-runtime --bare", &["meets"]);
    s.write("xtask.toml", format!("{settings}'data/notes.txt' = {{ {trace} }}\n"));
    s.run("capture-runtime --dry-run").ok();
}

#[test]
fn two_that_cargo_writes_to_one_file_are_refused() {
    let s = project();
    s.write(
        &format!("{SOURCE}/trace/examples/emit.rs"),
        format!("fn main() {{}}\n{PROGRAM_START}"),
    );
    s.append("xtask.toml", "other = { package = 'trace', example = 'emit' }\n");
    s.run("capture-runtime").fails(&["was replaced by a later build"]);
}

#[test]
fn a_shared_library_of_the_same_name_never_passes_for_ours() {
    let s = project();
    s.edit(&format!("{SOURCE}/trace/Cargo.toml"), "[lib]", "[lib]\nname = 'nvcuda'");
    s.refuses("capture-runtime", &["both named nvcuda"]);
    s.write("xtask.toml", s.read("xtask.toml").split_once("[artifacts]").unwrap().0);
    s.run("capture-runtime").ok();
    s.run("cargo build --release -p trace").ok();
    s.run("capture-runtime --bare").ok();
    assert_eq!(s.load(&format!("build/capture-2/runtime/{LIBRARY}")), "328 0");
}
