//! What only Windows does.

use std::os::windows::fs::OpenOptionsExt;

use crate::support::capture::*;
use crate::support::packs::*;
use crate::support::*;

#[test]
fn with_no_settings_cargo_gets_the_originals_command_and_variables() {
    let s = Sandbox::source();
    s.add_marker();
    let (rust, mingw) = (".tools/rust-1.98.1-gnu", ".tools/llvm-mingw-20260922-ucrt-x86_64");
    let tool = |folder: &str, name: &str| s.fake(&format!("{folder}/bin/{name}")).into_string();
    tool(rust, "cargo");
    tool("build/zluda-llvm-windows-gnu", "llvm-config");
    for (from, to) in
        [("delivered", "delivered/zluda/nvcuda"), ("old-helper", "delivered/zluda/libc++")]
    {
        s.copy(sample(&format!("libraries/{from}.dll")), &format!("{to}.dll"));
    }
    ["libc++", "libunwind"].iter().for_each(|name| {
        s.copy(sample("libraries/helper.dll"), &format!("{mingw}/bin/{name}.dll"))
    });
    let path = |name: &str| s.path(name).into_string();
    let front = [
        &format!("{rust}/bin"),
        &format!("{mingw}/bin"),
        ".tools/python/cmake/data/bin",
        ".tools/python/bin",
    ]
    .map(path)
    .join(";");
    let expected = [
        ("AR", tool(mingw, "llvm-ar")),
        ("CARGO_BUILD_JOBS", "4".into()),
        ("CARGO_HOME", path(".tools/cargo-home")),
        ("CARGO_TARGET_DIR", path("build/zluda-rust-windows-gnu")),
        ("CARGO_TARGET_X86_64_PC_WINDOWS_GNU_LINKER", tool(mingw, "x86_64-w64-mingw32-clang")),
        ("CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUSTFLAGS", "-C link-arg=-static".into()),
        ("CARGO_TERM_PROGRESS_WHEN", "never".into()),
        ("CARGO_TERM_QUIET", "false".into()),
        ("CC", tool(mingw, "x86_64-w64-mingw32-clang")),
        ("CXX", tool(mingw, "x86_64-w64-mingw32-clang++")),
        ("CXXSTDLIB", "c++".into()),
        ("LIBRARY_PATH", path(&format!("{rust}/lib/rustlib/{WINDOWS}/lib/self-contained"))),
        (
            "PATH",
            format!(r"{front};C:\Program Files\Git\usr\bin;{}", std::env::var("PATH").unwrap()),
        ),
        ("RUSTC", tool(rust, "rustc")),
        ("ZLUDA_LLVM_BUILD_DIR", path("build/zluda-llvm-windows-gnu")),
    ];
    let built = sample("libraries/system-and-delayed.dll");
    let mut command = s.xtask(r"capture-runtime --runtime delivered --output BUILD\out");
    command.env_remove("CARGO").env("FAKE_ARTIFACT", &built).run().ok();

    let seen: serde_json::Value = serde_json::from_str(&s.logged()[0]).unwrap();
    let arguments = format!(
        "build --offline --locked --release --target {WINDOWS} -p zluda --color=never --message-format=json-render-diagnostics"
    );
    assert_eq!(seen["arguments"], serde_json::json!(arguments.split(' ').collect::<Vec<_>>()));
    assert_eq!(seen["folder"], path(SOURCE));
    expected.iter().for_each(|(name, value)| assert_eq!(seen["variables"][name], *value, "{name}"));
    let report = s.json("build/out/build.json");
    assert_eq!(report["environment"]["set"].as_object().unwrap().len(), expected.len());
    assert!(!report.to_string().contains(r"\\\\?"));
    let helper = sha256(s.bytes(sample("libraries/helper.dll")));
    let files = [
        ("libc++.dll", helper.clone()),
        ("libunwind.dll", helper),
        ("nvcuda.dll", sha256(s.bytes(built))),
    ];
    assert_eq!(
        s.tree("build/out/runtime/zluda"),
        files.map(|(name, digest)| (name.to_string(), digest)).into()
    );
}

#[test]
fn every_spelling_of_a_folder_is_that_folder() {
    let s = Sandbox::packs();
    for out in [
        "DEFAULT",
        r".\Default\",
        "default.",
        &s.path("default").as_str().to_uppercase(),
        &s.path("default").as_str().replace('\\', "/"),
    ] {
        let before = s.tree(".");
        s.xtask("merge-pack default").arg(out).run().fails(&["is the input"]);
        assert_eq!(s.tree("."), before);
    }
    s.choose(&[(BLUR, r".\MAX-ILP"), ("blur", "max-ilp")]);
    s.run(r"merge-pack default a\b --choose choices.json").ok();
}

#[test]
fn a_file_held_open_gives_a_clear_message_and_loses_nothing() {
    let s = Sandbox::packs();
    s.run("merge-pack default out").ok();
    let held = std::fs::File::options()
        .read(true)
        .share_mode(1)
        .open(s.path(&object("out", BLUR)))
        .unwrap();
    s.refuses("merge-pack max-ilp out", &["another program has", BLUR, "nothing was changed"]);
    drop(held);
    s.run("merge-pack max-ilp out").ok();
}
