//! The hook, recording and replay, on a stand-in for Triton's builder.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::modules::*;
use crate::support::*;

const BUILDER: &str = "
def compile_module_from_src(src, name, library_dirs=None, include_dirs=None): return 'theirs'
def compile_module_from_file(src_path, name, library_dirs=None, include_dirs=None): return 'theirs'
";
const RECORD: &str = "XTASK_TRITON_RECORD";
const REPLAY: &str = "XTASK_TRITON_REPLAY";

fn with_builder(builder: &str) -> Sandbox {
    let s = Sandbox::module("#include \"value.h\"");
    s.write("triton/__init__.py", "__version__ = '3.9.0'\nfrom .runtime import build\n");
    s.write("triton/runtime/__init__.py", "");
    s.write("triton/runtime/build.py", builder);
    s
}

fn app(s: &Sandbox, variable: &str, program: &str) -> Command {
    let start =
        "import os, site, sys; site.addsitedir(sys.argv[1]); from triton.runtime.build import *";
    let mut command = s.command(python(), "-B -c");
    command.arg(format!("{start}\n{program}")).arg(sample("../python"));
    command.env(variable, "recorded").env("XTASK_BIN", binary()).env("XTASK_MODULE_CACHE", "cache");
    command
}

fn from_text(folders: &str) -> String {
    format!(
        "print(compile_module_from_src(open('src/answer.c').read(), 'answer', {folders}).value())"
    )
}

fn define(s: &Sandbox, folder: &str, value: i64) {
    s.write(&format!("{folder}/value.h"), format!("#define ANSWER {value}\n"));
}

#[test]
fn one_source_beside_two_headers_replays_as_two_modules_wherever_they_lie() {
    let s = with_builder(BUILDER);
    for number in [1, 2] {
        s.copy("src/answer.c", &format!("here/{number}/answer.c"));
        define(&s, &format!("here/{number}"), number);
    }
    let both = |root: &str| {
        format!(
            "print([compile_module_from_file(f'{root}/{{n}}/answer.c', 'answer').value() for n in (1, 2)])"
        )
    };
    app(&s, RECORD, &both("here")).run().ok().says(&["[1, 2]"]);
    s.copy("here", "there");
    app(&s, REPLAY, &both("there")).run().ok().says(&["[1, 2]"]);
    for header in ["here/1", "here/2", "there/1", "there/2"] {
        s.remove(&format!("{header}/value.h"));
    }
    app(&s, REPLAY, &both("here")).run().ok().says(&["[1, 2]"]);
    app(&s, REPLAY, &both("there")).run().fails(&["several sets of folders"]);
}

#[test]
fn a_header_that_differs_is_refused_and_the_newer_recording_wins() {
    let s = with_builder(BUILDER);
    let (old, new) = (from_text("['a'], ['early', 'inc']"), from_text("['b'], ['early', 'inc']"));
    define(&s, "inc", 1);
    app(&s, RECORD, &old).run().ok();
    for folder in ["early", "inc"] {
        define(&s, folder, 2);
        app(&s, REPLAY, &old).run().fails(&["value.h` is not what the recorded build read"]);
        s.remove(folder);
        assert_eq!(app(&s, REPLAY, &old).run().ok().number(), 1);
    }
    define(&s, "inc", 2);
    app(&s, RECORD, &new).run().ok();
    s.remove("inc");
    let place = s.tree("recorded").into_keys().next().unwrap();
    s.write(&format!("recorded/{place}/._0123456789abcdef.json"), "what macOS leaves");
    assert_eq!(app(&s, REPLAY, &old).run().ok().number(), 2);
}

#[test]
fn a_recording_lists_the_projects_files_and_none_of_the_systems() {
    let s = with_builder(BUILDER);
    define(&s, "inc", 1);
    app(&s, RECORD, &from_text("[], ['inc']")).run().ok();
    let entry = s.tree("recorded").into_keys().find(|name| name.ends_with(".json")).unwrap();
    let files = s.json(&format!("recorded/{entry}"))["files"].clone();
    let mut read = files["headers 0"].as_object().unwrap().clone();
    read.retain(|_, digest| !digest.is_null());
    assert_eq!(Value::from(read), json!({"value.h": sha256(s.bytes("inc/value.h"))}));
    assert_eq!(files.as_object().unwrap().len(), 1, "{files}");
}

/// The oracle: after any change of the headers or the folders, replay refuses or equals a build.
#[test]
#[cfg_attr(windows, ignore = "it starts a hundred Pythons")]
fn a_replay_is_never_another_module_than_a_build_would_give() {
    let (mut served, mut refused) = (0, 0);
    for seed in seeds(3) {
        let (s, mut random) =
            (with_builder(BUILDER.replace("module", "so").as_str()), Random(seed));
        let source = "#include <sub/x.h>\n#if __has_include(<more.h>)\n#define MORE 100\n#else\n\
            #define MORE 0\n#endif\nint value(void) { return ANSWER + MORE; }\n";
        s.write("plain.c", source);
        s.write("last/sub/x.h", "#include \"value.h\"\n");
        define(&s, "last", 0);
        let mut folders = ["a", "b", "c"];
        for step in 0..8 {
            let program = format!(
                "import ctypes; print(ctypes.CDLL(compile_so_from_src(open('plain.c').read(), 'm', [], {:?})).value())",
                [folders[0], folders[1], "last"]
            );
            if step > 0 {
                let replayed = app(&s, REPLAY, &program).run();
                if replayed.code == Some(0) {
                    let built = app(&s, "XTASK_TRITON", &program).run().ok();
                    assert_eq!(replayed.number(), built.number(), "seed {seed}, step {step}");
                    served += 1;
                } else {
                    replayed.fails(&["cannot replay"]);
                    refused += 1;
                }
            }
            app(&s, RECORD, &program).run().ok();
            let folder = ["a", "b", "c", "last/sub"][random.below(4)];
            match random.below(6) {
                0 => folders.swap(random.below(3), random.below(3)),
                1 => s.write(&format!("{}/more.h", folders[0]), ""),
                2 if s.exists(&format!("{folder}/value.h")) && folder.len() == 1 => {
                    s.remove(&format!("{folder}/value.h"))
                }
                _ => define(&s, folder, step + 1),
            }
        }
    }
    assert!(served > 0 && refused > 0);
}

#[test]
fn a_build_whose_inputs_cannot_be_seen_is_not_recorded() {
    let s = with_builder(BUILDER);
    s.write("inc/value.h", "// .incbin\n");
    app(&s, RECORD, &from_text("[], ['inc']")).run().fails(&["cannot be recorded"]);
}

#[test]
fn a_recording_of_da760e9_replays() {
    let s = with_builder("def compile_so_from_src(src, name, library_dirs, include_dirs): pass\n");
    s.copy(sample("released/triton-recording"), "recorded");
    // It is only found and checked, so this need not be the Python that it was made for.
    let program = "import xtask_triton.recording as recording
recording.SUFFIX = '.cpython-311-x86_64-linux-gnu.so'
print(compile_so_from_src('int PyInit_m(void) { return 7; }', 'm', [], ['elsewhere']))";
    let path = app(&s, REPLAY, program).run().ok().stdout;
    assert!(s.bytes(path.trim()).starts_with(b"\x7fELF"));
}

#[test]
#[cfg(unix)]
fn an_embedded_python_that_ignores_its_children_builds_and_sees_failures() {
    let s = with_builder(BUILDER);
    let host = s.script("uwsgi", "touch started");
    let start = format!(
        "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); sys.executable = '{host}'"
    );
    for import in ["", "from xtask_modules import *"] {
        let program = format!("{start}\n{import}\n{}", from_text("[], ['inc']"));
        s.write("inc/value.h", "#error unfinished\n");
        app(&s, "XTASK_TRITON", &program).run().fails(&["CompileError", "unfinished"]);
        define(&s, "inc", import.len() as i64);
        assert_eq!(app(&s, "XTASK_TRITON", &program).run().ok().number(), import.len() as i64);
    }
    assert!(!s.exists("started"));
}

#[test]
fn the_build_hook_takes_flags_and_plain_libraries() {
    let s = with_builder(BUILDER);
    s.write("alone/plain.c", "int value(void) { return VALUE; }\n");
    let program = "import ctypes, xtask_modules
path = xtask_modules.triton_build_impl('plain', 'alone/plain.c', 'alone', [], [], [], ['-DVALUE=9'])
print(ctypes.CDLL(path).value())";
    assert_eq!(app(&s, "PLAIN", program).run().ok().number(), 9);
}

#[test]
fn a_builder_that_cannot_be_hooked_is_left_alone_but_neither_records_nor_replays() {
    let unknown = "def compile_module_from_src(src, name, sanitize=False): return 'theirs'\n";
    let with_tcc = format!("{BUILDER}def _find_compiler(language): return 'tcc/tcc.exe'\n");
    for (builder, words) in [(unknown, "newest xtask"), (&with_tcc, "builds with `tcc")] {
        let s = with_builder(builder);
        let run = |variable| app(&s, variable, "print(compile_module_from_src('', 'm'))").run();
        let outcome = run("XTASK_TRITON").ok().says(&["theirs", words]);
        assert_eq!(outcome.stderr.matches("cannot hook the module builder").count(), 1);
        run(RECORD).fails(&["cannot record", words]);
        run(REPLAY).fails(&["cannot replay"]);
    }
}
