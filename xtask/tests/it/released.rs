//! What earlier releases stored still opens. `samples/released` holds it. "Its" is 4c1066e's.

use crate::support::packs::*;
use crate::support::*;

#[test]
fn its_build_json_verifies_and_no_key_of_it_has_gone() {
    let s = Sandbox::project();
    s.copy(sample("released/capture"), "old");
    s.run("verify-runtime old").ok();
    s.append("old/runtime/README.txt", "more");
    s.run("verify-runtime old").fails(&["changed: README.txt"]);
    let (old, new) = (s.json("old/build.json"), s.run("capture-runtime --json").ok().json());
    for (old, new) in
        [(&old, &new), (&old["patches"][0], &new["patches"][0]), (&old["timings"], &new["timings"])]
    {
        old.as_object().unwrap().keys().for_each(|key| assert!(new.get(key).is_some(), "{key}"));
    }
}

#[test]
fn its_settings_and_a_tree_that_it_patched_need_no_step() {
    let s = Sandbox::new();
    s.copy(sample("released/patched"), ".");
    assert_eq!(s.status(), "applied applied");
    s.run("patches apply").ok().says(&["nothing to do"]);
    s.run("patches revert").ok();
    assert_eq!(
        (s.read("src/list"), s.exists("src/new")),
        (crate::support::patches::numbers(), false)
    );
}

#[test]
fn its_choices_merge_and_can_be_tuned_again() {
    let s = Sandbox::packs();
    s.copy(sample("released/choices.json"), "choices.json");
    s.run("merge-pack default out --choose choices.json").ok().says(&["3 from variant packs"]);
    let log = |time| {
        (0..60)
            .map(|at| format!("KERNEL_PROFILE launch={at} gpu_ms={time} name=blur\n"))
            .collect::<String>()
    };
    s.write("base.log", log(2));
    s.write("ilp.log", log(1));
    let mut expected = s.json("choices.json");
    expected[BLUR] = "max-ilp".into();
    s.run("tune-pack default --measured default base.log --measured max-ilp ilp.log --choices choices.json").ok();
    assert_eq!(s.json("choices.json"), expected);
}

/// It has five runs of `tools/benchmark`, and the failed check of max-ilp's `mix`.
#[test]
fn the_tuning_record_of_da760e9_keeps_its_times_and_its_failed_check() {
    let s = Sandbox::packs();
    s.copy(sample("released/tuning-record.jsonl"), "out.logs/record.jsonl");
    s.fake("tools/benchmark");
    let line =
        "tune-pack default --variant max-ilp wave64 --output out --run tools/benchmark --json";
    let report = s.run(line).ok().json();
    assert_eq!(report["workloads"][0]["reusedRuns"], 5);
    assert_eq!(
        (&report["failedCheck"][0], &report["choices"][MIX]),
        (&MIX.into(), &"wave64".into())
    );
}

/// These were stored with a stand-in for gcc, and name every file from `/proc/self/cwd`. So they
/// hold in any folder, as they are.
#[test]
#[cfg(target_os = "linux")]
fn the_module_caches_of_both_releases_give_hits() {
    use crate::support::modules::Builds;
    let python =
        r#"{"executable":"","version":"3.11.7","suffix":".so","include":"/proc/self/cwd/include"}"#;
    for release in ["4c1066e", "da760e9"] {
        let s = Sandbox::new();
        s.copy(sample("released/module-cache"), ".");
        s.command("chmod", "+x bin/gcc").run().ok();
        s.run(&format!("module-cache list --cache-dir {release}")).ok().says(&["1 module"]);
        let mut compile = s.xtask(&format!(
            "compile-module /proc/self/cwd/answer.c --no-load-check --cache-dir {release} --interpreter {python}"
        ));
        assert!(compile.env_clear().env("PATH", "/proc/self/cwd/bin").built().cached);
        // The stand-in makes no module here.
        s.append("include/value.h", "\n");
        compile.run().fails(&["made no module"]);
    }
}
