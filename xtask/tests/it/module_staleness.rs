//! Every way in which a cached module could go stale.

use crate::support::modules::*;
use crate::support::*;

#[test]
fn an_edited_or_shadowed_header_rebuilds() {
    let s = Sandbox::module("#include \"sub/v.h\"");
    let command = || s.compile("src/answer.c -I first -I second -I last");
    s.write("second/sub/v.h", "#define ANSWER 1\n");
    s.rebuilds(command, 1);
    let before = s.mtime("second/sub/v.h");
    s.write("second/sub/v.h", "#define ANSWER 2\n");
    s.set_mtime("second/sub/v.h", before);
    assert!(s.rebuilds(command, 2).contains("second/sub/v.h` changed"));

    // Neither of these changes what is compiled.
    s.write("last/sub/v.h", "#define ANSWER 9\n");
    s.write("second/sub/v.h", "#define ANSWER 2\n");
    assert!(command().built().cached);

    s.write("first/sub/v.h", "#define ANSWER 3\n");
    assert!(s.rebuilds(command, 3).contains("first/sub/v.h` has appeared"));
    s.write("src/sub/v.h", "#define ANSWER 4\n");
    s.rebuilds(command, 4);
    s.write("first/stdlib.h", "#include_next <stdlib.h>\n#undef ANSWER\n#define ANSWER 5\n");
    s.rebuilds(command, 5);
}

#[test]
fn a_header_that_was_only_asked_about_rebuilds() {
    for condition in [
        "#if __has_include(<opt/x.h>)",
        "#define NAME <opt/x.h>\n#define HAVE(x) __has_include(x)\n#if HAVE(NAME)",
    ] {
        let s = Sandbox::module(&format!("{condition}\n#define ANSWER 1\n#endif"));
        s.rebuilds(|| s.compile("src/answer.c -I inc"), 42);
        s.write("inc/opt/x.h", "");
        s.rebuilds(|| s.compile("src/answer.c -I inc"), 1);
        s.remove("inc/opt/x.h");
        assert_eq!(s.value(&s.compile("src/answer.c -I inc").built().path), 42);
    }
}

#[test]
fn flags_variables_and_the_compiler_are_part_of_the_key() {
    let s = Sandbox::module("#include <v.h>");
    s.write("a/v.h", "#define ANSWER 1 + MORE\n");
    s.write("b/v.h", "#define ANSWER 2 + MORE\n");
    let with = |folder: &str, more: &str, cc: &str| {
        let mut command = s.compile(&format!("src/answer.c --cflag {more}"));
        command.env("CPATH", s.path(folder)).env("CC", cc);
        command
    };
    s.rebuilds(|| with("a", "-DMORE=0", "gcc"), 1);
    assert!(s.rebuilds(|| with("b", "-DMORE=0", "gcc"), 2).contains("CPATH changed"));
    assert!(s.rebuilds(|| with("b", "-DMORE=10", "gcc"), 12).contains("flags changed"));
    assert!(s.rebuilds(|| with("b", "-DMORE=10", "gcc -w"), 12).contains("compiler changed"));
    for more in [20, 30] {
        s.write("flags.txt", format!("-DMORE={more}"));
        s.rebuilds(|| with("b", "@flags.txt", "gcc"), 2 + more);
    }
}

#[test]
fn a_rebuilt_or_shadowed_static_library_rebuilds() {
    let s = Sandbox::module("int number(void);\n#define ANSWER number()");
    for (folder, number) in [("second", 1), ("second", 2), ("first", 3)] {
        s.write(&format!("{folder}/n.c"), format!("int number(void) {{ return {number}; }}\n"));
        // A linker takes an object under an archive's name, which spares the test an archiver.
        s.command("gcc", &format!("-c -fPIC {folder}/n.c -o {folder}/libn.a")).run().ok();
        assert!(
            s.rebuilds(|| s.compile("src/answer.c -L first -L second -l n"), number)
                .contains(if number > 1 { "libn.a" } else { "yet" })
        );
    }
}

#[test]
fn an_input_that_changes_during_the_compile_is_not_cached() {
    let s = Sandbox::module("#include <v.h>");
    s.write("inc/v.h", "#define ANSWER 1\n");
    s.write("early/other.h", "");
    for edited in ["inc/v.h", "src/answer.c", "early/v.h"] {
        s.append("src/answer.c", "\n");
        let command = || {
            let mut command = s.compile("src/answer.c -I early -I inc");
            command.env("CC", s.counting_cc());
            command
        };
        assert!(
            command()
                .env("FAKE_EDIT", s.path(edited))
                .built()
                .stderr
                .contains("changed during the compile")
        );
        assert!(!command().built().cached);
    }
}

#[test]
#[cfg_attr(windows, ignore = "Wine makes no symbolic links")]
fn links_scripts_and_shims_hide_no_change() {
    let s = Sandbox::module("#include <v.h>");
    s.write("a/v.h", "#define ANSWER 1 + MORE\n");
    s.write("b/v.h", "#define ANSWER 2 + MORE\n");
    let install = |name: &str, line: String| s.script(name, &format!("{line} \"$@\""));
    let command = || {
        let mut command = s.xtask("compile-module src/answer.c --cflag -isystem --cflag a-long-name --python shims/python");
        command.env("CC", s.path("my-cc"));
        command
    };
    install("shims/python", format!("echo asked >>fake.log; exec {}", python()));
    install("my-cc", "exec gcc -DMORE=0".into());
    s.link("a-long-name/v.h", "../a/v.h");
    s.rebuilds(command, 1);
    s.remove("a-long-name/v.h");
    s.link("a-long-name/v.h", "../b/v.h");
    s.rebuilds(command, 2);
    install("my-cc", "exec gcc -DMORE=5".into());
    s.rebuilds(command, 7);
    assert_eq!(s.logged().len(), 1);
    s.write(".python-version", "3.99\n");
    command().built();
    assert_eq!(s.logged().len(), 2);
}

/// Makes random edits, and compares the cached module with a compile into an empty cache.
fn behaves_like_a_fresh_compile(cc: &str, steps: usize) {
    let s = Sandbox::new();
    // Without Python.h each compile takes a fraction of the time.
    s.write(
        "src/answer.c",
        "#include \"a.h\"\n#define B_H <b.h>\n#include B_H\n\
         #if __has_include(\"sub/c.h\")\n#define C 1000\n#else\n#define C 0\n#endif\n\
         int PyInit_answer(void) { return A + 100 * B + C + 10000 * FLAG; }\n",
    );
    s.write("fallback/a.h", "#define A 0\n");
    s.write("fallback/b.h", "#undef B\n#define B 0\n");
    let (mut folders, mut flag) = (["one", "two", "three"], 0);
    let (mut random, mut hits) = (Random(4), 0);
    for step in 0..steps {
        let folder = ["src", "one", "two", "three"][random.below(4)];
        let digit = random.below(10);
        let headers = [
            ("a.h", format!("#define A {digit}\n")),
            (
                "a.h",
                format!(
                    "#include \"b.h\"\nenum {{ SEEN = B }};\n#define A (10 * SEEN + {digit})\n"
                ),
            ),
            ("b.h", format!("#undef B\n#define B {digit}\n")),
            ("sub/c.h", String::new()),
        ];
        let (name, text) = &headers[random.below(headers.len())];
        let file = format!("{folder}/{name}");
        match random.below(10) {
            0 => folders.swap(random.below(3), random.below(3)),
            1 => flag = random.below(2),
            2 if folder != "src" && s.exists(folder) => s.remove(folder),
            3..6 if s.exists(&file) => s.remove(&file),
            6 => {}
            _ => s.write(&file, text),
        }
        let build = |cache: &str| {
            let arguments = format!(
                "compile-module src/answer.c -I {} -I fallback --cflag -DFLAG={flag} --no-load-check --cache-dir {cache}",
                folders.join(" -I ")
            );
            s.xtask(&arguments).args(["--python", python()]).env("CC", cc).built()
        };
        let (cached, fresh) = (build("cache"), build(&format!("fresh-{step}")));
        assert!(s.bytes(&cached.path) == s.bytes(&fresh.path), "stale at step {step}");
        hits += usize::from(cached.cached);
    }
    assert!(hits >= steps / 5 && hits < steps, "{hits} hits prove nothing");
}

#[test]
fn random_edits_never_leave_a_stale_module() {
    behaves_like_a_fresh_compile("gcc", if cfg!(windows) { 20 } else { 60 });
}

#[test]
#[ignore = "needs clang-22"]
fn random_edits_never_leave_a_stale_module_with_clang() {
    behaves_like_a_fresh_compile("clang-22", 60);
}

#[test]
#[cfg_attr(windows, ignore = "Wine makes no symbolic links")]
fn a_system_folder_behind_a_link_is_followed() {
    let s = Sandbox::module("#include <sdk.h>");
    for version in [1, 2] {
        s.write(&format!("v{version}/sdk.h"), "#include \"version.h\"\n");
        s.write(&format!("v{version}/version.h"), format!("#define ANSWER {version}\n"));
    }
    for version in [1, 2] {
        let _ = std::fs::remove_file(s.path("current"));
        s.link("current", format!("v{version}"));
        s.rebuilds(
            || s.compile(&format!("src/answer.c --cflag -isystem{}", s.path("current"))),
            version,
        );
    }
}

#[test]
#[cfg(unix)]
fn a_build_whose_inputs_cannot_be_seen_is_not_reused() {
    let s = Sandbox::module("__asm__(\".include \\\"empty.inc\\\"\");");
    s.write("empty.inc", "");
    let twice = |cc: &str| [(); 2].map(|()| s.compile("src/answer.c").env("CC", cc).built());
    assert!(twice("gcc").iter().all(|built| !built.cached && built.stderr.contains(".include")));

    s.write_module("");
    s.script(
        "tcc",
        r#"case "$*" in *-MT*) echo unknown option -MT >&2; exit 1;; esac; exec gcc "$@""#,
    );
    assert!(twice("./tcc").iter().all(|built| !built.cached && s.value(&built.path) == 42));
}

#[test]
fn a_header_that_gcc_takes_for_its_twin_is_an_input() {
    let s = Sandbox::module("#include <a.h>\n#include <b.h>");
    for name in ["inc/a.h", "inc/b.h"] {
        s.write(name, "#pragma once\n");
        s.set_mtime(name, s.mtime("inc/a.h"));
    }
    s.rebuilds(|| s.compile("src/answer.c -I inc"), 42);
    s.append("inc/b.h", "#define ANSWER 2\n");
    s.rebuilds(|| s.compile("src/answer.c -I inc"), 2);
}

#[test]
#[cfg(unix)]
fn a_precompiled_header_in_any_folder_or_form_is_never_stale() {
    for place in ["early/p.h.gch", "inc/p.h.gch/O3"] {
        let s = Sandbox::module("#include <p.h>");
        let command = || s.compile("src/answer.c -I early -I inc");
        s.write("inc/p.h", "#define ANSWER 0\n");
        s.rebuilds(command, 0);
        for number in [1, 2] {
            s.write("other.h", format!("#define ANSWER {number}\n"));
            s.write(place, "");
            s.command("gcc", &format!("-O3 -fPIC -x c-header other.h -o {place}")).run().ok();
            assert_eq!(s.value(&command().built().path), number);
        }
    }
}

/// Each way of linking `number()` gives the value that the files have now. Some are also reused.
#[cfg(unix)]
fn follows_the_linker(cc: &str) {
    let ways = [
        ("--cflag @flags", true),
        ("--cflag=-Wl,--library-path=first,--library-path=second -l n", true),
        ("-L thin -l n", true),
        ("-L script -l n", false),
        ("--cflag=-Wl,@flags", false),
    ];
    for (way, is_reused) in ways {
        let s = Sandbox::module("int number(void);\n#define ANSWER number()");
        let object = |number: i64| {
            s.write("n.c", format!("int number(void) {{ return {number}; }}\n"));
            s.command("gcc", "-c -fPIC n.c -o n.o").run().ok();
        };
        let expect = |number: i64| {
            let [first, second] =
                [(); 2].map(|()| s.compile(&format!("src/answer.c {way}")).env("CC", cc).built());
            assert_eq!((s.value(&first.path), second.cached), (number, is_reused), "{way}");
        };
        s.write("flags", "-Lfirst -Lsecond -ln\n");
        s.write("script/libn.so", "INCLUDE more.ld\n");
        s.write("thin/README", "");
        object(1);
        s.command("ar", "rcT thin/libn.a n.o").run().ok();
        for (number, folder) in [(1, "second"), (2, "first")] {
            object(number);
            s.copy("n.o", &format!("{folder}/libn.a"));
            s.write("script/more.ld", format!("INPUT({folder}/libn.a)\n"));
            expect(number);
        }
    }
}

#[test]
#[cfg(unix)]
fn no_way_of_naming_a_library_leaves_a_stale_module() {
    follows_the_linker("gcc");
}

#[test]
#[cfg(unix)]
#[ignore = "needs clang-22 and lld-22"]
fn no_way_of_naming_a_library_leaves_a_stale_module_with_lld() {
    follows_the_linker("clang-22 -fuse-ld=lld");
}

#[test]
#[cfg(unix)]
fn a_plain_library_is_no_hit_for_a_module() {
    let s = Sandbox::new();
    s.write("plain.c", "int seven(void) { return 7; }\n");
    assert!(!s.compile("plain.c --library").built().cached);
    assert!(s.compile("plain.c --library").built().cached);
    s.compile("plain.c --no-load-check").run().fails(&["exports no PyInit_plain"]);
}

#[test]
#[cfg(unix)]
fn what_the_machine_lacks_is_named() {
    let s = Sandbox::module("");
    s.compile("src/answer.c --cflag=--sysroot=src").run().fails(&["libc6-dev"]);
    s.write("lib/libgpu.so.1", "");
    s.compile("src/answer.c -L lib -l gpu").run().fails(&["pass `-l libgpu.so.1`"]);
}

#[test]
#[cfg(unix)]
fn an_older_library_at_the_import_is_named_as_such() {
    let s = Sandbox::module("int dep(void);\n#define ANSWER dep()");
    s.write("dep.c", "int dep(void) { return 1; }\n");
    for version in [1, 2] {
        s.write(&format!("v{version}/map"), format!("DEP_{version} {{ global: dep; }};"));
        let flags = format!(
            "-shared -fPIC dep.c -Wl,--version-script=v{version}/map,-soname,libdep.so -o v{version}/libdep.so"
        );
        s.command("cc", &flags).run().ok();
    }
    s.compile("src/answer.c -L v2 -l dep")
        .env("LD_LIBRARY_PATH", s.path("v1"))
        .run()
        .fails(&["finds an older library"]);
}
