//! `capture-runtime` and `verify-runtime`, on real cargo and git.

use std::time::{Duration, SystemTime};

use crate::support::capture::*;
use crate::support::*;

fn copy_of_library(number: u32) -> String {
    format!("build/capture-{number}/runtime/{LIBRARY}")
}

fn target_folder() -> String {
    format!("build/zluda-rust{}/{TARGET}/release", if cfg!(windows) { "-windows-gnu" } else { "" })
}

#[test]
fn builds_an_audited_copy_and_leaves_the_delivered_runtime_alone() {
    let s = Sandbox::project();
    s.set_mtime(
        "delivered/data/notes.txt",
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_500_000_000),
    );
    // An enclosing repository's commit is not the source's.
    s.git("init -q");
    s.git("commit -q --allow-empty -m outer");
    let delivered = s.tree("delivered");
    s.run("capture-runtime").ok().says(&["Compiling zluda", "passed"]);
    assert_eq!(
        (s.load(&copy_of_library(1)), s.load(&format!("delivered/{LIBRARY}"))),
        ("328 0".into(), "-1 0".into())
    );
    assert_eq!(s.tree("delivered"), delivered);
    assert_eq!(
        s.mtime("build/capture-1/runtime/data/notes.txt"),
        s.mtime("delivered/data/notes.txt")
    );
    assert!(s.read("build/capture-1/cargo.log").contains("Compiling zluda"));

    let report = s.json("build/capture-1/build.json");
    // Under Wine the stand-in has no build script to ask for it.
    let llvm_config = cfg!(unix).then(|| sha256(s.bytes(s.fake("llvm/bin/llvm-config"))));
    let expected = serde_json::json!({
        "formatVersion": 1, "passed": true, "diagnosticOnly": true, "llvmRebuilt": false, "deliveredRuntimeChanged": false,
        "gpuValidation": false, "published": false, "sourceBase": null, "sourceWorkingTree": "not a git repository",
        "originalRuntimeSha256": delivered[LIBRARY], "runtimeSha256": sha256(s.bytes(copy_of_library(1))),
        "captureSourceSha256": sha256(s.bytes(REPLAY)), "llvmConfigSha256": llvm_config,
        "runtime": s.path("build/capture-1/runtime"), "cratesCompiled": 1,
        "llvmUsed": false, "loadCheck": {"method": "loader", "loaded": true, "excused": []},
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(report.get(key), Some(value), "{key}"));
    assert_eq!(report["patches"][0]["state"], "applied");
    let cache = cfg!(unix).then(|| format!("XDG_CACHE_HOME={}", s.path("build/capture-1/cache")));
    assert_eq!(
        (&report["cacheVariable"], &report["lacks"]),
        (&cache.into(), &serde_json::json!([]))
    );

    // The second run recompiles nothing, and so keeps no artifact of the first.
    s.git(&format!("-C {SOURCE} init -q"));
    s.git(&format!("-C {SOURCE} add zluda/src/impl"));
    s.git(&format!("-C {SOURCE} commit -q -m own"));
    let second = s.run("capture-runtime --json").ok().json();
    assert_eq!(
        (&second["cratesCompiled"], &second["sourceSha256"]),
        (&0.into(), &report["sourceSha256"])
    );
    assert_eq!(second["sourceBase"], s.git(&format!("-C {SOURCE} rev-parse HEAD")).trim());
    assert!(second["sourceWorkingTree"].as_str().unwrap().contains("?? zluda/"));
    assert!(!s.exists(&format!("build/capture-2/previous-cargo-{ARTIFACT}")));

    s.run("capture-runtime --runtime build/capture-1/runtime")
        .ok()
        .says(&["identical to the delivered one"]);
    s.edit(REPLAY, "size as i32", "size as i32 + 1");
    s.run("capture-runtime --jobs 64").ok();
    let previous = s.bytes(format!("build/capture-4/previous-cargo-{ARTIFACT}"));
    assert_eq!(previous, s.bytes(copy_of_library(1)));
}

#[test]
fn verify_runtime_names_each_difference_after_a_move() {
    let s = Sandbox::project();
    s.run("capture-runtime --output build/a/b").ok();
    s.rename("build/a/b", "moved");
    s.run("verify-runtime moved").ok();
    s.write("moved/runtime/data/notes.txt", "DELIVERED\n");
    s.rename(&format!("moved/runtime/{LIBRARY}"), "moved/runtime/other");
    s.run("verify-runtime moved").fails(&[
        "changed: data/notes.txt",
        &format!("missing: {LIBRARY}"),
        "extra: other",
    ]);
    s.edit("moved/build.json", "\"passed\": true", "\"passed\": false");
    s.run("verify-runtime moved").fails(&["did not pass"]);
}

#[test]
fn a_compile_error_is_shown_and_reported() {
    let s = Sandbox::project();
    s.write(".cargo/config.toml", "term = { color = 'always', quiet = true }\n");
    s.append(LIB_RS, "fn broken() -> u8 { \"text\" }\n");
    s.run("capture-runtime").fails(&[
        "Compiling zluda",
        "mismatched types",
        "src/lib.rs",
        "cargo.log",
    ]);
    let report = s.assert_failed("build/capture-1", "mismatched types");
    assert!(
        report["originalRuntimeSha256"].is_string()
            && report["deliveredRuntimeChanged"] == false
            && report["llvmRebuilt"] == false
    );
    assert_eq!(
        s.tree("build/capture-1").into_keys().collect::<Vec<_>>(),
        ["build.json", "cargo.log"]
    );
}

#[test]
#[cfg_attr(windows, ignore = "the words are those of Linux's linker")]
fn a_failed_build_names_its_likely_cause() {
    let s = Sandbox::project();
    let whole = s.read(LIB_RS);
    let linking = |library: &str| format!("#[link(name = {library})] extern \"C\" {{}}");
    for (line, advice) in [
        ("pub fn newer() { std::intrinsics::abort() }".into(), "Rust is probably too old"),
        ("compile_error!(\"Unknown build profile: build\");".into(), "an older toolchain"),
        (linking("\"hipblaslt\""), "a ROCm library is absent"),
        (linking("\"LLVMGone\", kind = \"static\""), "the prebuilt LLVM lacks"),
        ("pub const B: &[u8] = include_bytes!(\"gone.bc\");".into(), "a bitcode file is missing"),
    ] {
        s.write(LIB_RS, format!("{whole}{line}\n"));
        s.run("capture-runtime").fails(&[advice]);
    }
    s.write(LIB_RS, format!("{whole}{}\n", linking("\"other\"")));
    assert!(!s.run("capture-runtime").fails(&["-lother"]).stderr.contains("ROCm"));
}

#[test]
#[cfg(unix)]
fn a_failed_script_shows_the_compilers_error_among_its_chatter() {
    let s = Sandbox::project();
    let chatter = r#"for n in 0..200 { println!("-- Check {n}\nOther words"); }"#;
    let error = r#"eprintln!("solver.cc:3:1: error: no such type"); panic!("cmake failed")"#;
    s.write("external/ZLUDA/zluda/build.rs", format!("fn main() {{ {chatter} {error} }}"));
    let said = s.run("capture-runtime").fails(&["solver.cc:3:1: error: no such type"]).stderr;
    assert!(!said.contains("-- Check") && said.lines().count() < 40, "{said}");
}

#[test]
fn a_runtime_may_be_flat_or_absent() {
    let s = Sandbox::project();
    s.run("capture-runtime --runtime delivered/zluda").ok();
    assert_eq!(s.load(&copy_of_library(1).replace("zluda/", "")), "328 0");

    s.remove("delivered");
    s.write("notes.txt", "data\n");
    s.append("xtask.toml", "companions = ['notes.txt']\n");
    let report = s.run("capture-runtime --bare --json").ok().json();
    assert!(report["deliveredRuntime"].is_null() && report["originalRuntimeSha256"].is_null());
    assert_eq!(s.load(&copy_of_library(2)), "328 0");
    assert_eq!(s.read("build/capture-2/runtime/zluda/notes.txt"), "data\n");
    s.run("verify-runtime build/capture-2").ok();
    s.run("capture-runtime --bare --runtime build/capture-2/runtime").exits(2);
}

#[test]
fn an_edit_with_an_old_mtime_is_built_even_in_another_package() {
    let s = Sandbox::project();
    s.write(
        "external/sizes/Cargo.toml",
        "package = { name = 'sizes', version = '0.0.0', edition = '2021' }\n",
    );
    s.write("external/sizes/src/lib.rs", "pub const MORE: i32 = 0;\n");
    s.append(&format!("{SOURCE}/zluda/Cargo.toml"), "[dependencies]\nsizes.path = '../../sizes'\n");
    s.command("cargo", "generate-lockfile --offline").current_dir(s.path(SOURCE)).run().ok();
    s.edit(REPLAY, "size as i32", "size as i32 + sizes::MORE + 0");
    s.run("capture-runtime").ok();
    for (number, file, old, new, expected) in [
        (2, REPLAY, "+ 0", "+ 1", "329 0"),
        (3, "external/sizes/src/lib.rs", "= 0", "= 5", "334 0"),
    ] {
        s.edit_backdated(file, old, new);
        s.run("capture-runtime").ok();
        assert_eq!(s.load(&copy_of_library(number)), expected);
    }
}

#[test]
fn nothing_leaks_into_the_build_and_no_secret_into_the_report() {
    let s = Sandbox::project();
    s.set("cargo", s.fake("tools/cargo"));
    s.append("xtask.toml", "[env]\nSCCACHE_REDIS = 'redis://user:hunter2@localhost'\n");
    let leaks = [
        "RUSTFLAGS",
        "CARGO_ENCODED_RUSTFLAGS",
        "CARGO_PKG_NAME",
        "CARGO_MANIFEST_DIR",
        "CARGO_BUILD_TARGET",
        "RUSTUP_TOOLCHAIN",
        "RUST_RECURSION_COUNT",
        "RUSTC_WRAPPER",
    ];
    let mut command = s.xtask("capture-runtime");
    command
        .envs(leaks.map(|name| (name, "")))
        .env("MY_TOKEN", "hunter2")
        .env("FAKE_ARTIFACT", s.path(&format!("delivered/{LIBRARY}")))
        .run()
        .ok();
    let seen: serde_json::Value = serde_json::from_str(&s.logged()[0]).unwrap();
    let report = s.json("build/capture-1/build.json");
    for name in leaks.iter().chain(&["CARGO"]) {
        assert!(seen["variables"].get(name).is_none(), "{name}");
        assert!(
            report["environment"]["removed"].as_array().unwrap().contains(&(*name).into()),
            "{name}"
        );
    }
    let ours = binary().parent().unwrap().to_path_buf();
    assert!(!seen["variables"]["LD_LIBRARY_PATH"].as_str().unwrap_or("").contains(ours.as_str()));
    assert_eq!(seen["variables"]["SCCACHE_REDIS"], "redis://user:hunter2@localhost");
    assert!(
        report["environment"]["set"]["SCCACHE_REDIS"].is_string()
            && !report.to_string().contains("hunter2")
    );
}

#[test]
#[cfg(unix)]
fn a_value_that_a_failing_tool_prints_is_hidden() {
    let s = Sandbox::project();
    let wrapper = "case \"$*\" in --version) ;; *nvcuda*) echo \"error: no $CACHE, nor hunter2\" >&2; exit 1;; *) exec \"$@\";; esac";
    s.set("wrapper", s.script("wrapper", wrapper));
    s.append("xtask.toml", "[env]\nCACHE = 'redis://ci:hunter2@localhost'\nLOG = 'error'\n");
    let outcome = s.run("capture-runtime").fails(&["no $CACHE"]);
    for text in
        [outcome.stderr, s.read("build/capture-1/build.json"), s.read("build/capture-1/cargo.log")]
    {
        assert!(text.contains("$CACHE") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn fails_if_an_input_changes_during_the_build() {
    let s = Sandbox::project();
    s.set("wrapper", s.fake("tools/wrapper"));
    s.write(&format!("{SOURCE}/ext/llvm-project/llvm/a.cpp"), "");
    let cases = [
        (REPLAY, "the source changed", "d4r_replay.rs"),
        ("external/ZLUDA/ext/llvm-project/llvm/a.cpp", "the source changed", "llvm-project"),
        ("llvm/lib.a", "the LLVM tree changed", "lib.a"),
        ("delivered/data/notes.txt", "the delivered runtime changed", "notes.txt"),
    ];
    for (at, (file, what, name)) in cases.into_iter().enumerate() {
        s.xtask("capture-runtime --clean")
            .env("FAKE_EDIT", s.path(file))
            .run()
            .fails(&[what, name]);
        let report = s.assert_failed(&format!("build/capture-{}", at + 1), what);
        assert_eq!(
            (&report["llvmRebuilt"], &report["deliveredRuntimeChanged"]),
            (&(at == 2).into(), &(at == 3).into())
        );
        assert_eq!(report["sourceUnhashed"][0], "ext/llvm-project");
    }
}

#[test]
fn a_second_run_waits_and_ships_its_own_library() {
    let s = Sandbox::project();
    s.set("wrapper", s.fake("tools/wrapper"));
    s.copy(SOURCE, "other");
    s.edit("other/zluda/src/impl/d4r_replay.rs", "size as i32", "size as i32 + 1");
    let first = s.xtask("capture-runtime").env("FAKE_WAIT_FOR", s.path("go")).start();
    let first = running_until(first, "the first run compiles", || !s.logged().is_empty());
    let mut second = s.xtask("capture-runtime --source other");
    let second = second
        .stderr(std::fs::File::create(s.path("second.log")).unwrap())
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let mut second = running_until(second, "the second says that it waits", || {
        s.read("second.log").contains("waiting for another run")
    });
    s.write("go", "");
    Outcome::of(first).ok();
    assert!(second.wait().unwrap().success());
    assert_eq!([1, 2].map(|number| s.load(&copy_of_library(number))), ["328 0", "329 0"]);
}

fn hanging_capture(arguments: &str) -> (Sandbox, std::process::Child) {
    let s = Sandbox::project();
    s.set("wrapper", s.fake("tools/wrapper"));
    let run = s.xtask(arguments).env("FAKE_LINGER", s.path("alive")).start();
    (s, run)
}

fn assert_nothing_is_left(s: &Sandbox, why: &str) {
    s.assert_released("alive");
    s.assert_released(&format!("{}/.cargo-lock", target_folder()));
    s.assert_failed("build/capture-1", why);
    s.run("capture-runtime").ok();
}

#[test]
fn a_timeout_leaves_no_process_and_no_runtime() {
    let s = with_enough_time(|seconds| {
        let (s, run) = hanging_capture(&format!("capture-runtime --timeout {seconds}"));
        Outcome::of(run).fails(&["timed out"]);
        s.exists("alive.held").then_some(s)
    });
    assert_nothing_is_left(&s, "a rerun continues");
}

#[test]
fn a_signal_or_a_kill_leaves_no_process_and_no_runtime() {
    let signals = if cfg!(unix) { &["INT", "TERM"][..] } else { &[] };
    for ending in ["kill"].iter().chain(signals) {
        let (s, run) = hanging_capture("capture-runtime");
        let mut run = running_until(run, "the compiler hangs", || s.exists("alive.held"));
        let why = match *ending {
            "kill" => run.kill().map(|()| "killed").unwrap(),
            signal => {
                s.command("sh", "-c").arg(format!("kill -s {signal} {}", run.id())).run().ok();
                "interrupted"
            }
        };
        assert_ne!(Outcome::of(run).code, Some(0));
        assert_nothing_is_left(&s, why);
    }
}

#[test]
#[cfg_attr(windows, ignore = "Wine makes no symbolic links")]
fn links_stay_links_and_nothing_is_written_through_one() {
    let s = Sandbox::project();
    // A working folder: the library is a link into a build tree, and so is a whole folder.
    s.write("outside/rocm/lib/libhip.so.1", "hip");
    s.link("outside/rocm/lib/libhip.so", "libhip.so.1");
    s.rename("delivered/zluda/libcuda.so", "outside/libnvcuda.so");
    s.link("delivered/zluda/libnvcuda.so", s.path("outside/libnvcuda.so"));
    s.link("delivered/zluda/libcuda.so", "libnvcuda.so");
    s.link("delivered/zluda/libcuda.so.1", s.path("delivered/zluda/libcuda.so"));
    s.link("delivered/data/back.so", "../../delivered/zluda/libnvcuda.so");
    s.link("delivered/rocm", "../outside/rocm");
    let before = (s.tree("outside"), s.tree("delivered"));
    s.run("capture-runtime").ok();
    assert_eq!((s.tree("outside"), s.tree("delivered")), before);

    s.rename("build/capture-1", "moved");
    s.remove("outside");
    s.remove("delivered");
    for alias in ["zluda/libcuda.so", "zluda/libcuda.so.1", "data/back.so"] {
        let alias = format!("moved/runtime/{alias}");
        assert!(s.path(&alias).is_symlink());
        assert_eq!(s.load(&alias), "328 0");
    }
    assert_eq!(s.read("moved/runtime/rocm/lib/libhip.so"), "hip");
    s.run("verify-runtime moved").ok();
}

#[test]
#[cfg_attr(windows, ignore = "only a Linux runtime has two names")]
fn replaces_every_copy_of_the_library() {
    let s = Sandbox::project();
    s.copy("delivered/zluda/libcuda.so", "delivered/zluda/libnvcuda.so");
    s.copy("delivered/zluda/libcuda.so", "delivered/zluda/libcuda.so.1");
    s.run("capture-runtime").ok();
    assert_eq!(
        ["libcuda.so", "libnvcuda.so", "libcuda.so.1"]
            .map(|name| s.load(&format!("build/capture-1/runtime/zluda/{name}"))),
        ["328 0"; 3]
    );
}

#[test]
#[ignore = "needs Debian's llvm-22-dev"]
fn links_a_real_prebuilt_llvm() {
    let s = Sandbox::project();
    assert_eq!(
        s.run("capture-runtime --json --llvm /usr/lib/llvm-22").ok().json()["llvmUsed"],
        true
    );
    assert_eq!(s.load(&copy_of_library(1)), "328 22");
}

#[test]
#[ignore = "needs sccache, in XTASK_TEST_SCCACHE, and redis-server"]
fn a_second_machine_gets_its_compiles_from_a_shared_sccache() {
    struct Servers(std::process::Child, std::process::Command);
    impl Drop for Servers {
        fn drop(&mut self) {
            let _ = (self.1.output(), self.0.kill(), self.0.wait());
        }
    }
    let s = Sandbox::project();
    let listeners = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [redis_port, port] = listeners.map(|listener| listener.local_addr().unwrap().port());
    let sccache = |arguments| {
        let mut command = s.command(installed("XTASK_TEST_SCCACHE"), arguments);
        command.env("SCCACHE_SERVER_PORT", port.to_string());
        command
    };
    let _servers = Servers(
        s.command("redis-server", &format!("--bind 127.0.0.1 --port {redis_port} --save"))
            .arg("")
            .start(),
        sccache("--stop-server"),
    );
    wait_until("Redis listens", || std::net::TcpStream::connect(("127.0.0.1", redis_port)).is_ok());
    s.set("wrapper", installed("XTASK_TEST_SCCACHE"));
    let variables = format!(
        "[env]\nSCCACHE_REDIS_ENDPOINT = 'redis://127.0.0.1:{redis_port}'\nSCCACHE_SERVER_PORT = '{port}'\nSCCACHE_DIR = '{}'\n",
        s.path("unused")
    );
    s.append("xtask.toml", &variables);
    // sccache keeps libraries and C objects, but nothing that is linked.
    let file = |name: &str| format!("{SOURCE}/part/{name}");
    s.write(
        &file("Cargo.toml"),
        "package = { name = 'part', version = '0.0.0', edition = '2021' }\n",
    );
    s.write(&file("src/lib.rs"), "pub fn part() {}\n");
    s.write(&file("part.c"), "int part(void) { return 1; }\n");
    let script = r#"fn main() {
        let (cc, out) = (std::env::var("CC").unwrap(), std::env::var("OUT_DIR").unwrap() + "/part.o");
        let (wrapper, cc) = cc.split_once(' ').unwrap();
        assert!(std::process::Command::new(wrapper).args([cc, "-c", "part.c", "-o", &out]).status().unwrap().success());
    }"#;
    s.write(&file("build.rs"), script);
    s.append(&format!("{SOURCE}/zluda/Cargo.toml"), "[dependencies]\npart.path = '../part'\n");
    s.command("cargo", "generate-lockfile --offline").current_dir(s.path(SOURCE)).run().ok();

    let count = |kind: &str| {
        sccache("--show-stats --stats-format json").run().ok().json()["stats"][kind]["counts"]
            .clone()
    };
    let both = serde_json::json!({"C/C++": 1, "Rust": 1});
    s.run("capture-runtime").ok();
    assert_eq!(count("cache_misses"), both, "the server outlives the task");
    sccache("--stop-server").run().ok();
    s.remove("build/zluda-rust");
    s.run("capture-runtime").ok();
    assert_eq!(count("cache_hits"), both);
    assert!(!s.exists("unused"));

    s.write(
        &file("build.rs"),
        "fn main() { std::thread::sleep(std::time::Duration::from_secs(60)) }",
    );
    s.run("capture-runtime --timeout 3").fails(&["timed out"]);
    assert_eq!(count("cache_hits"), both, "a timeout does not kill the server");
}

#[test]
#[ignore = "needs mingw, Wine and the Windows target; run by .ci/windows"]
fn cross_builds_a_windows_runtime_that_loads_under_wine() {
    let s = Sandbox::project();
    let cargo = installed("XTASK_TEST_CROSS_CARGO");
    s.set("cargo", &cargo);
    s.copy(sample("stand-in/external/ZLUDA"), "unpatched");
    s.command(&cargo, &format!("build --release --target {WINDOWS} --target-dir ../out"))
        .current_dir(s.path("unpatched"))
        .env_remove("LD_LIBRARY_PATH")
        .env("RUSTC", std::path::Path::new(&cargo).with_file_name("rustc"))
        .run()
        .ok();
    s.copy(format!("out/{WINDOWS}/release/nvcuda.dll"), "windows/zluda/nvcuda.dll");
    s.run(&format!("capture-runtime --runtime windows --target {WINDOWS}")).ok();
    s.copy(installed("XTASK_TEST_WINDOWS_FAKE"), "load.exe");
    assert_eq!(
        s.command("wine", r"load.exe build\capture-1\runtime\zluda\nvcuda.dll").run().ok().stdout,
        "328 0\n"
    );
}

#[test]
#[cfg_attr(windows, ignore = "under Wine, cargo cannot link a build script")]
fn inputs_that_cargo_does_not_watch_are_never_stale() {
    let s = Sandbox::project();
    let file = |name: &str| format!("{SOURCE}/{name}");
    // A vendored crate, another package's data that a build script reads, and a file outside the source.
    s.write(
        &file(".cargo/config.toml"),
        "source.crates-io.replace-with = 'v'\nsource.v.directory = 'vendor'\n",
    );
    s.write(&file("vendor/dep/.cargo-checksum.json"), r#"{"files":{}}"#);
    for (folder, name) in [("vendor/dep", "dep"), ("ptx", "ptx")] {
        s.write(
            &file(&format!("{folder}/Cargo.toml")),
            format!("package = {{ name = '{name}', version = '1.0.0' }}\n"),
        );
        s.write(&file(&format!("{folder}/src/lib.rs")), "pub const N: i32 = 0;\n");
    }
    s.append(&file("zluda/Cargo.toml"), "[dependencies]\ndep = '1'\nptx.path = '../ptx'\n");
    s.command("cargo", "generate-lockfile --offline").current_dir(s.path(SOURCE)).run().ok();
    s.edit(&file("zluda/build.rs"), "fn main() {", r#"fn main() { std::fs::copy("../ptx/data/n", std::env::var("OUT_DIR").unwrap() + "/n").unwrap();"#);
    s.write(&file("ptx/data/n"), "0");
    s.write("outside.rs", "0");
    let sum = format!(
        r#"size as i32 + dep::N + include!(concat!(env!("OUT_DIR"), "/n")) + include!("{}")"#,
        s.path("outside.rs")
    );
    s.edit(REPLAY, "size as i32", &sum);
    s.run("capture-runtime").ok();
    for (number, name) in
        (2..).zip([file("vendor/dep/src/lib.rs"), file("ptx/data/n"), "outside.rs".into()])
    {
        s.edit(&name, "0", "1");
        s.set_mtime("outside.rs", SystemTime::UNIX_EPOCH);
        s.run("capture-runtime").ok();
        assert_eq!(s.load(&copy_of_library(number)), format!("{} 0", 327 + number));
    }
    assert_eq!(s.run("capture-runtime --json").ok().json()["cratesCompiled"], 0);
}
