use std::fs::File;

use crate::support::modules::*;
use crate::support::*;

#[test]
fn builds_once_and_gives_the_same_bytes_in_any_cache() {
    let s = Sandbox::module("#define ANSWER (sizeof __FILE__ + sizeof __TIME__ > 0) * 7");
    s.rebuilds(|| s.compile("src/answer.c"), 7);
    for source in ["src/answer.c --cflag -g", "- --name answer --cflag -g"] {
        let build = |cache: &str| {
            let mut command = s.xtask(&format!("compile-module {source} --cache-dir {cache}"));
            s.bytes(
                command
                    .args(["--python", python()])
                    .stdin(File::open(s.path("src/answer.c")).unwrap())
                    .built()
                    .path,
            )
        };
        assert!(build("one") == build("another"), "{source}");
    }
}

#[test]
fn the_cache_is_in_the_checkout_or_else_the_users() {
    let s = Sandbox::module("");
    let path = || s.run("compile-module src/answer.c").ok().stdout;
    assert!(path().starts_with(s.path("user-cache/xtask/module-cache").as_str()));
    s.write("xtask.toml", "");
    assert!(path().starts_with(s.path("build/module-cache").as_str()));
}

#[test]
fn builds_several_sources_and_utf16() {
    let s = Sandbox::module("#include \"near.h\"");
    s.write("src/near.h", "#define ANSWER 5\n");
    let text = s.read("src/answer.c");
    s.write("src/plus.c", text.replace("answer", "plus"));
    let report =
        s.compile("src/plus.c src/answer.c --json --out-dir out").env("CC", "").run().ok().json();
    assert_eq!((&report["modules"][0]["name"], s.tree("out").len()), (&"plus".into(), 2));
    assert_eq!(s.value(report["modules"][1]["path"].as_str().unwrap()), 5);
    s.write("src/answer.c", &windows_forms(&text)[0]);
    s.rebuilds(|| s.compile("src/answer.c"), 5);
}

#[test]
#[cfg_attr(unix, ignore = "needs a C++ compiler")]
fn builds_cpp17() {
    let s = Sandbox::module("template <auto N> constexpr int same = N;\n#define ANSWER same<17>");
    s.rename("src/answer.c", "src/answer.cpp");
    s.rebuilds(|| s.compile("src/answer.cpp"), 17);
}

#[test]
fn eight_processes_compile_once() {
    let s = Sandbox::module("");
    let cc = s.counting_cc();
    let runs: Vec<_> = (0..8).map(|_| s.compile("src/answer.c").env("CC", &cc).start()).collect();
    let paths: std::collections::BTreeSet<_> =
        runs.into_iter().map(|run| Outcome::of(run).ok().stdout).collect();
    assert_eq!((paths.len(), s.logged().len()), (1, 1));
}

#[test]
fn a_killed_builder_blocks_nobody() {
    let s = Sandbox::module("");
    let first = s
        .compile("src/answer.c")
        .env("CC", s.counting_cc())
        .env("FAKE_LINGER", s.path("alive"))
        .start();
    let mut first = running_until(first, "the compiler hangs", || s.exists("alive.held"));
    let second = s.compile("src/answer.c").env("CC", s.counting_cc()).start();
    first.kill().unwrap();
    first.wait().unwrap();
    assert_eq!(s.value(Outcome::of(second).ok().stdout.trim()), 42);
    s.assert_released("alive");
}

#[test]
fn a_damaged_module_or_record_is_rebuilt_with_a_warning() {
    let s = Sandbox::module("");
    let mut path = s.compile("src/answer.c").built().path;
    let sound = s.bytes(&path);
    let zeroed = [&sound[..4096], &[0; 4096], &sound[8192..]].concat();
    for (file, bytes) in [("", &sound[..5000]), ("", &zeroed), ("record.json", b"{")] {
        let file = if file.is_empty() {
            path.into()
        } else {
            camino::Utf8Path::new(&path).with_file_name(file)
        };
        s.write(file.as_str(), bytes);
        let built = s.compile("src/answer.c").built();
        assert!(
            !built.cached
                && built.stderr.contains("warning: the cached")
                && s.bytes(&built.path) == sound
        );
        path = built.path;
    }
}

#[test]
fn a_path_that_was_handed_out_keeps_its_bytes() {
    let s = Sandbox::module("#include \"v.h\"");
    s.write("src/v.h", "#define ANSWER 1\n");
    let first = s.compile("src/answer.c").built().path;
    let copy = s.compile("src/answer.c --out-dir out").built().path;
    std::fs::hard_link(&copy, s.path("mapped")).unwrap();
    s.write("src/v.h", "#define ANSWER 2\n");
    assert_eq!(s.compile("src/answer.c --out-dir out").built().path, copy);
    assert_eq!(
        (s.value(&first), s.value(&copy), s.bytes("mapped") == s.bytes(&first)),
        (1, 2, true)
    );
    s.write("src/v.h", "#define ANSWER 1\n");
    assert_eq!(s.compile("src/answer.c").built().path, first);
    s.write(&copy, "my notes");
    s.compile("src/answer.c --out-dir out").run().fails(&["will not be replaced"]);
}

#[test]
fn a_module_that_crashes_hangs_or_fails_on_import_is_not_cached() {
    for (code, words) in [
        ("abort();", "crashed"),
        ("for (volatile int i = 1; i;);", "timed out"),
        ("exit(0);", "ends the interpreter"),
        ("return PyErr_Format(PyExc_OSError, \"no device\");", "no device"),
    ] {
        let s = Sandbox::module("");
        s.edit(
            "src/answer.c",
            "return PyModuleDef_Init",
            &format!("{code} return PyModuleDef_Init"),
        );
        // Only the one that hangs may run out of time.
        let checked =
            if words == "timed out" { "src/answer.c --load-timeout 3" } else { "src/answer.c" };
        s.compile(checked).run().fails(&[words, "--no-load-check"]);
        s.run("module-cache list --cache-dir cache").ok().says(&["0 modules"]);
        // What was cached unchecked is checked before it serves someone who asks for that.
        s.compile("src/answer.c --no-load-check").run().ok();
        s.compile(checked).run().fails(&[words]);
    }
}

#[test]
fn errors_have_remedies_in_doctor_too() {
    let s = Sandbox::module("");
    s.copy("src/answer.c", "src/other.c");
    s.copy("src/answer.c", "src/my-module.c");
    s.write("src/broken.c", "int x = ;\n");
    s.write("lib/libcuda.so.1", "");
    let cases: [(_, _, _, &[&str]); 8] = [
        ("answer", "", ("CC", "no-such-cc"), &["no-such-cc", "unset it"]),
        ("answer", "", ("CC", "cl.exe"), &["MSVC"]),
        ("answer", "", ("PATH", ""), &["no C compiler"]),
        ("answer", "", ("PYTHONHOME", "nowhere"), &["--python"]),
        ("answer", "-L lib -l cuda", ("CC", ""), &["-l libcuda.so.1"]),
        ("other", "", ("CC", ""), &["no PyInit_other", "--name answer"]),
        ("my-module", "", ("CC", ""), &["no identifier"]),
        ("broken", "", ("CC", ""), &["src/broken.c:1:"]),
    ];
    for (name, options, (variable, value), words) in cases {
        s.compile(&format!("src/{name}.c {options}")).env(variable, value).run().fails(words);
        let mut doctor = s.xtask(&format!("doctor modules --module src/{name}.c {options}"));
        doctor.args(["--python", python()]).env(variable, value).run().fails(words);
    }
    s.run("doctor").ok().says(&["modules: ok", "packs: ok"]);
    s.run("compile-module src/answer.c --cache-dir src/answer.c/cache")
        .fails(&["cannot be written", "--cache-dir"]);
    s.compile("- --name broken")
        .stdin(File::open(s.path("src/broken.c")).unwrap())
        .run()
        .fails(&["<stdin>:1:"]);
    s.compile("src/answer.c --name ../m").run().fails(&["no identifier"]);
    s.compile("-").run().exits(2);
}

#[test]
#[cfg_attr(windows, ignore = "Wine makes no symbolic links")]
fn says_how_to_get_python_headers() {
    let s = Sandbox::module("");
    let library = s
        .command(python(), "-c")
        .arg("import os; print(os.path.dirname(os.__file__))")
        .run()
        .ok()
        .stdout;
    s.link(&format!("home/lib/{}", library.trim().rsplit('/').next().unwrap()), library.trim());
    s.compile("src/answer.c")
        .env("PYTHONHOME", s.path("home"))
        .run()
        .fails(&["no Python.h", "python3-dev"]);
}

#[test]
fn a_builder_replaces_the_compiler_and_runs_every_time() {
    let s = Sandbox::module("#include <v.h>");
    s.write("inc/v.h", "#define ANSWER 3\n");
    let made = s.compile("src/answer.c -I inc").built().path;
    let builder = s.fake("tools/builder");
    let command = || {
        let mut command = s.compile("src/answer.c -I inc");
        command.arg("--builder").arg(&builder).env("FAKE_ARTIFACT", &made).env("CC", "no-such-cc");
        command
    };
    for built in [command().built(), command().built()] {
        assert_eq!((built.cached, s.value(&built.path)), (false, 3));
    }
    assert_eq!(s.logged().len(), 2);
}

#[test]
fn python_gets_a_loaded_module() {
    let s = Sandbox::module("#include <v.h>");
    s.write("in c/v.h", "#define ANSWER BASE + 1\n");
    let script = "import xtask_modules as x\n\
        print(x.compile_module_from_src(open('src/answer.c').read(), 'answer', None, ['in c'], None, ['-DBASE=8']).value())\n\
        try: x.compile_module_from_src('int x = ;', 'broken')\n\
        except x.CompileError as error: print(error)";
    let mut command = s.command(python(), "-B -c");
    command
        .arg(script)
        .env("PYTHONPATH", sample("../python"))
        .env("XTASK_BIN", binary())
        .run()
        .ok()
        .says(&["9\n", "<stdin>:1:"]);
}

#[test]
#[ignore = "needs strace and ccache"]
fn a_hit_starts_no_process_even_with_a_launcher() {
    let s = Sandbox::module("");
    for _ in 0..2 {
        let mut traced = s.command("strace", "-f -e trace=execve -o trace");
        traced
            .args([binary().as_str(), "compile-module", "src/answer.c"])
            .env("CC", "ccache gcc")
            .env("CCACHE_DIR", s.path("ccache"))
            .run()
            .ok();
    }
    assert_eq!(s.read("trace").matches("execve(").count(), 1);
}
