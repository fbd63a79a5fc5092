//! `compile-pack`, with the stand-in library of `samples/stand-in/libcuda.rs`.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::process::Command;

use crate::support::packs::*;
use crate::support::*;

fn project() -> Sandbox {
    let s = Sandbox::packs();
    s.copy(example(&format!("{DLL_PREFIX}stand_in_cuda{DLL_SUFFIX}")), "zluda.so");
    s
}

fn compile(s: &Sandbox, more: &str) -> Command {
    let switches = &s.lines("default", "switches")[0][9..];
    let mut command =
        s.xtask(&format!("compile-pack standin.dll zluda.so --switches {switches} {more}"));
    command
        .env("STANDIN_LOG", s.path("fake.log"))
        .env("D4R_ZLUDA_FAST_MATH", "1")
        .env("D4R_ZLUDA_WAVE64", "1");
    command
}

#[test]
fn gives_the_same_packs_for_any_number_of_workers_and_compiles_nothing_twice() {
    let s = project();
    let words = [
        "about",
        " left",
        TILE_MUL,
        "as wave64",
        "cannot select a matrix instruction",
        "29 compiled, 0 reused, 1 failed",
    ];
    // A GPU that is only pretended cannot load what was compiled.
    compile(&s, "one --jobs 1 --variant max-ilp wave64")
        .env("STANDIN_STATUS", "209")
        .run()
        .ok()
        .says(&words);
    for variant in ["default", "max-ilp", "wave64"] {
        let made = format!("one/{variant}");
        assert_eq!(s.lines(&made, "switches"), s.lines(variant, "switches"));
        assert_eq!(s.lines(&made, "module"), s.lines(variant, "module"));
    }
    let ptx_bytes = |id: &String| {
        s.lines("default", &format!("module {id}"))[0]
            .split(' ')
            .nth(4)
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    // The probe is the smallest. Then the big ones go first.
    let mut sizes = Vec::from_iter(s.logged().iter().map(ptx_bytes));
    sizes.rotate_left(1);
    assert!(sizes.is_sorted_by(|a, b| a >= b));
    compile(&s, "four --jobs 4 --variant wave64,max-ilp").run().ok();
    assert_eq!(s.tree("four"), s.tree("one"));
    assert!(!s.exists("user-cache"));

    compile(&s, "one --variant max-ilp max-memory-clause")
        .run()
        .ok()
        .says(&["10 compiled, 20 reused"]);
    s.run("merge-pack one/default merged --all one/max-memory-clause").ok();
    s.run("verify-pack merged").ok();
    // Its fingerprint changes, but not its content.
    s.set_mtime("zluda.so", std::time::SystemTime::UNIX_EPOCH);
    compile(&s, "one").run().ok().says(&["0 compiled, 10 reused"]);
    s.run("merge-pack one/default merged --all four/max-ilp").ok();
    s.write("zluda.so", [s.bytes("zluda.so"), vec![0]].concat());
    compile(&s, "one").run().ok().says(&["10 compiled, 0 reused"]);
}

#[test]
fn an_abort_or_a_hang_costs_one_module_and_is_no_success() {
    let (s, report) = with_enough_time(|seconds| {
        let s = project();
        let mut command = compile(&s, &format!("out --timeout {seconds} --json"));
        command.env("STANDIN_ABORT", BLUR).env("STANDIN_HANG", MIX);
        let outcome = command.run().fails(&["timed out"]);
        outcome.stderr.contains("lacks 2 modules").then(|| (s, outcome.json()))
    });
    let failed = report["failed"].as_array().unwrap();
    let aborted = failed.iter().find(|module| module["id"] == BLUR).unwrap();
    assert!(failed.len() == 2 && s.read(aborted["log"].as_str().unwrap()).contains("LLVM ERROR"));
    s.run("verify-pack out/default").fails(&[BLUR, MIX]);
    compile(&s, "out").run().ok().says(&["2 compiled, 8 reused"]);

    // A whole pack is not lost to one that lacks a module.
    let whole = s.tree("out/default");
    compile(&s, "out --cache-dir other").env("STANDIN_ABORT", BLUR).run().fails(&["is kept as"]);
    assert_eq!(s.tree("out/.default.old-1"), whole);
}

#[test]
fn continues_after_a_kill() {
    let s = project();
    let run = compile(&s, "out --jobs 1").env("STANDIN_HANG", BLUR).start();
    let mut killed = running_until(run, "it hangs", || s.logged().contains(&BLUR.into()));
    let _ = (killed.kill(), killed.wait());
    compile(&s, "out").run().ok();
    // The one that hung and the probe were started twice.
    assert_eq!(s.logged().len(), 12);
    s.run("verify-pack out/default").ok();

    let is_blurs = |name: &String| name.contains(BLUR) && name.ends_with("zluda2.db");
    let name = s.tree("out.cache").into_keys().find(is_blurs).unwrap();
    let cache = rusqlite::Connection::open(s.path(&format!("out.cache/{name}"))).unwrap();
    cache.execute("UPDATE modules SET binary = substr(binary, 1, 200)", []).unwrap();
    cache.close().unwrap();
    compile(&s, "out").run().ok().says(&["1 compiled, 9 reused"]);
}

#[test]
fn what_can_never_work_is_one_error_before_any_work() {
    let s = project();
    compile(&s, "out")
        .env("STANDIN_NO_GPU", "1")
        .run()
        .fails(&["finds no GPU", "cuInit returned 100"]);
    compile(&s, "out --variant max_ilp").run().exits(2).says(&["max-ilp"]);
    s.run("compile-pack standin.dll zluda.so out --switches WMMA=1").exits(2);
    s.run("compile-pack standin.dll zluda.so out --switches D4R_ZLUDA_SCHED_STRATEGY=fast")
        .exits(2);
    s.refuses("compile-pack standin.dll standin.dll out", &["does not load"]);
    s.refuses("compile-pack standin.dll zluda.so default", &["is a pack"]);
    assert!(s.logged().is_empty() && !s.exists("out") && !s.exists("out.cache"));
}
