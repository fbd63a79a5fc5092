//! `build-llvm`, on real cmake and ninja and a tiny project in LLVM's place.

use crate::support::capture::*;
use crate::support::*;

const CORE: &str = "external/ZLUDA/ext/llvm-project/llvm/core.c";

#[test]
#[ignore = "needs cmake and ninja"]
fn leads_from_a_clone_to_a_runtime_and_builds_once() {
    let s = Sandbox::shaped();
    s.write("xtask.toml", "");
    s.refuses("capture-runtime --bare", &["cargo xtask build-llvm"]);
    s.run("build-llvm --jobs 2").ok().says(&["Building C object", "built: LLVM 7.0.0"]);
    assert!(
        s.exists("build/zluda-llvm/bin/llvm-as") && s.exists("build/zluda-llvm/lib/liblldELF.a")
    );
    assert!(
        s.read("build/zluda-llvm/CMakeCache.txt").contains("LLVM_TARGETS_TO_BUILD:STRING=AMDGPU")
    );
    assert!(s.read("build/zluda-llvm/xtask-build.log").contains("Linking"));
    assert_eq!(s.capture("--bare").0, "328 7");
    assert_eq!(s.run("build-llvm --json").ok().json()["upToDate"], true);
    assert_eq!(s.capture("--bare").1, "");

    s.edit(CORE, "= 7", "= eight");
    s.run("build-llvm").fails(&["eight", "xtask-build.log"]);
    s.edit(CORE, "eight", "8");
    let is_behind = || {
        let outcome = s.run("capture-runtime --bare");
        (outcome.code != Some(0)).then(|| outcome.fails(&["cargo xtask build-llvm"])).is_some()
    };
    assert!(is_behind());
    s.run("build-llvm").ok();
    assert_eq!((is_behind(), s.capture("--bare").0), (false, "328 8".into()));

    s.edit_backdated(CORE, "= 8", "= 19");
    assert!(is_behind());
    s.run("build-llvm").fails(&["core.c` has changed under an old mtime"]);
    s.set_mtime(CORE, std::time::SystemTime::now());
    s.remove("build/zluda-llvm/.xtask-origin.json");
    assert!(is_behind());
    s.run("build-llvm").ok();
    assert_eq!((is_behind(), s.capture("--bare").0), (false, "328 19".into()));
}

#[test]
#[ignore = "needs cmake and ninja"]
fn uses_the_captures_tools_and_continues_after_an_interrupt() {
    let s = Sandbox::shaped();
    let wait = format!(
        "case \"$*\" in *lldELF*) [ -e {0} ] || {{ touch {0}; sleep 100; }};; esac",
        s.path("busy")
    );
    s.write(
        "wrapper.txt",
        format!(
            "#!/bin/sh\n[ $1 = --version ] && exit\necho \"$*\" >> $FAKE_LOG\n{wait}\nexec \"$@\"\n"
        ),
    );
    s.command("install", "wrapper.txt wrapper").run().ok();
    s.write("xtask.toml", "wrapper = './wrapper'\ncc = 'gcc'\n");
    let run = s.xtask("build-llvm --jobs 1").start();
    let run = running_until(run, "it compiles", || s.exists("busy"));
    s.command("kill", &format!("-s INT {}", run.id())).run().ok();
    Outcome::of(run).fails(&["interrupted"]);
    s.run("build-llvm").ok();
    let compiles = |target: &str| {
        let is_it = |line: &&String| {
            line.contains(&format!("/{target}.dir/"))
                && line.split(' ').next().unwrap().ends_with("/gcc")
        };
        s.logged().iter().filter(is_it).count()
    };
    assert_eq!([compiles("llvm-config"), compiles("lldELF")], [1, 2]);
}

#[test]
#[ignore = "needs cmake and ninja"]
fn builds_in_no_folder_that_is_not_a_build_of_this_source() {
    let s = Sandbox::shaped();
    s.refuses("build-llvm", &["is not empty", "--llvm"]);
    s.copy(format!("{SOURCE}/ext/llvm-project/llvm"), "other");
    s.command("cmake", "-S other -B other-build -G Ninja").run().ok();
    s.refuses("build-llvm --llvm other-build", &["is a cmake build of", "/other`"]);
    s.command("cmake", &format!("-S {SOURCE}/ext/llvm-project/llvm -B by-hand")).run().ok();
    s.run("build-llvm --llvm by-hand").ok().says(&["built"]);
    s.remove(&format!("{SOURCE}/ext/llvm-project"));
    s.refuses("build-llvm --llvm new", &["git submodule update"]);
}

#[test]
#[ignore = "needs cmake and ninja"]
fn a_failed_configure_does_not_keep_its_compiler() {
    let s = Sandbox::shaped();
    let test = "include(CheckCSourceCompiles)\ncheck_c_source_compiles(\"int main() { return OLD; }\" IS_OLD)\nif(IS_OLD)\nmessage(FATAL_ERROR \"too old\")\nendif()\n";
    s.append(&CORE.replace("core.c", "CMakeLists.txt"), test);
    s.write("xtask.toml", format!("cc = '{}'\n", s.script("old-cc", "exec cc -DOLD=1 \"$@\"")));
    s.run("build-llvm").fails(&["too old"]);
    s.write("xtask.toml", "cc = 'cc'\n");
    s.run("build-llvm").ok();
}

#[test]
#[ignore = "needs cmake and ninja"]
fn a_submodule_is_known_by_its_content_and_so_is_a_build_from_elsewhere() {
    let s = Sandbox::shaped();
    s.commit(&format!("{SOURCE}/ext/llvm-project"));
    s.write("xtask.toml", "");
    s.git(&format!("-C {SOURCE} rm -qr --cached ext/llvm-project"));
    s.commit(SOURCE);
    s.run("build-llvm").ok();
    // A failed build may have compiled an edit that is then taken back under its old mtime.
    s.edit(CORE, "= 7", "= seven");
    s.run("build-llvm").exits(1);
    s.edit_backdated(CORE, "= seven", "= 7");
    s.run("build-llvm").fails(&["under an old mtime"]);
    s.edit(CORE, "= 7", "= 8");
    s.commit(&format!("{SOURCE}/ext/llvm-project"));
    s.command("cmake", "build/zluda-llvm").run().ok();
    s.refuses("capture-runtime --bare", &["cargo xtask build-llvm"]);
    s.run("build-llvm").ok();
    assert_eq!(s.capture("--bare").0, "328 8");
    let other = Sandbox::new();
    s.command("cp", &format!("-r external zluda-patches {}", other.root)).run().ok();
    s.command("cp", &format!("-a build {}", other.root)).run().ok();
    assert_eq!(other.capture("--bare").0, "328 8");
    other.edit_backdated(CORE, "= 8", "= 9");
    other.refuses("capture-runtime --bare", &["not built from this source", "core.c"]);
}

#[test]
#[ignore = "needs cmake and ninja"]
fn llvms_series_counts_by_its_files_and_not_by_its_commits() {
    let s = Sandbox::shaped();
    s.commit(&format!("{SOURCE}/ext/llvm-project"));
    s.git(&format!("-C {SOURCE} rm -qr --cached ext/llvm-project"));
    s.commit(SOURCE);
    s.write("xtask.toml", "llvm-patches = 'llvm-patches'\n");
    s.write("llvm-patches/README.md", "");
    s.run("patches apply").ok();
    s.edit(CORE, "= 7", "= 8");
    s.run("build-llvm").ok();
    s.run("patches save 1.patch").ok();
    let report = s.run("capture-runtime --bare --dry-run --json").ok().json();
    assert_eq!(report["sourceChanges"], serde_json::json!({ "ext/llvm-project/llvm/core.c": "M" }));
    s.edit("llvm-patches/1.patch", "= 8", "= 9");
    s.run("patches apply").ok();
    s.refuses("capture-runtime --bare", &["core.c", "cargo xtask build-llvm"]);
}
