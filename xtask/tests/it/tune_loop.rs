//! `tune-pack --run` and `--check`, with the stand-ins of `tests/fake`.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::packs::*;
use crate::support::*;

fn tune(s: &Sandbox, more: &str) -> Command {
    let mut command = s.xtask(&format!("tune-pack default --output out {more}"));
    if !more.contains("--variant") {
        command.args(["--variant", "max-ilp", "wave64"]);
    }
    command.arg("--run").arg(s.fake("tools/benchmark"));
    command.env("D4R_ZLUDA_FAST_MATH", "1").env("D4R_ZLUDA_WMMA_FP8_NATIVE", "1");
    command
}

fn checked(s: &Sandbox, check: &str) -> Command {
    let mut command = tune(s, "--json");
    command.arg("--check").arg(s.fake(&format!("tools/{check}")));
    command
}

fn best() -> Value {
    json!({ BLUR: "max-ilp", GATHER: "max-ilp", MIX: "max-ilp" })
}

fn runs(report: &Value) -> [u64; 2] {
    ["runs", "reusedRuns"].map(|key| report["workloads"][0][key].as_u64().unwrap())
}

#[test]
fn tries_variants_in_every_module_at_once_and_times_the_result() {
    let s = Sandbox::packs();
    let report = tune(&s, "--json --report report.md").run().ok().json();
    assert_eq!(
        (&report["choices"], &report["validated"], &report["neverRan"]),
        (&best(), &false.into(), &5.into())
    );
    let (logged, workload) = (s.logged(), &report["workloads"][0]);
    assert!(logged.len() <= 9 && logged[1].contains("max-ilp") && logged[1].contains("WAVE64"));
    let notes = s.lines("out", "# variant").join(" ");
    assert_eq!(logged[logged.len() - 2..], ["run ".into(), format!("run {notes}")]);
    let measured = workload["confirmation"]["measuredGain"]["percent"].as_f64().unwrap();
    assert!(
        (measured - 12.0).abs() < 0.2
            && workload["confirmation"]["confirmed"] == true
            && workload["usedPack"] == true
    );
    assert!(
        s.read("report.md").contains(&format!("| `{BLUR}` | `blur` | 20% | `max-ilp` | +20.0% ["))
    );
    assert_eq!(s.tree("out.logs/1").len(), logged.len());

    let text =
        tune(&s, "--report report.md").run().ok().says(&["reused", "measured +12.0%"]).stdout;
    assert!(text.lines().all(|line| line.len() <= 100), "{text}");
    s.rename("out", "gfx1101");
    s.rename("out.logs", "gfx1101.logs");
    s.write("release/README", "");
    s.rename("gfx1101", "release/gfx1101");
    s.rename("gfx1101.logs", "release/gfx1101.logs");
    assert!(!s.run("verify-pack release").ok().stdout.contains(".logs"));
}

#[test]
fn continues_after_a_kill_and_runs_only_what_is_new() {
    let s = Sandbox::packs();
    let run = tune(&s, "--variant max-ilp").env("FAKE_HANG_AT", "2").start();
    let mut killed = running_until(run, "the second run hangs", || s.logged().len() == 2);
    let _ = (killed.kill(), killed.wait());
    s.append("out.logs/record.jsonl", "{\"run\": {\"cut short");
    let [first, reused] = runs(&tune(&s, "--json --variant max-ilp").run().ok().json());
    assert_eq!(reused, 1);
    assert_eq!(runs(&tune(&s, "--json --variant max-ilp").run().ok().json()), [2, first - 1]);
    // A run or two for the new variant, and the two that confirm.
    assert!((3..=4).contains(&runs(&tune(&s, "--json").run().ok().json())[0]));
    assert_eq!(runs(&tune(&s, "--json --fresh").run().ok().json())[1], 0);

    s.edit("out.logs/record.jsonl", "\"version\":2", "\"version\":3");
    tune(&s, "--fresh").run().fails(&["update xtask"]);
}

#[test]
fn each_preset_is_a_workload_with_its_own_confirmation() {
    let s = Sandbox::packs();
    let mut command = s.xtask("tune-pack default --variant max-ilp --output out --json");
    for kernels in ["blur scale", "mix scale", "edge scale"] {
        command.arg("--run").arg(format!("\"{}\" {kernels}", s.fake("tools/benchmark")));
    }
    let report = command.run().ok().json();
    assert_eq!(report["choices"], json!({ BLUR: "max-ilp", MIX: "max-ilp" }));
    let confirmed =
        [0, 1, 2].map(|at| report["workloads"][at]["confirmation"]["confirmed"].clone());
    assert_eq!(confirmed, [true.into(), true.into(), Value::Null]);

    command.arg("--check").arg(s.fake("tools/check")).run().ok().says(&["fewer checks"]);
    let mut command = s.xtask("tune-pack default --variant max-ilp --output out --run");
    command.arg(format!("\"{}\" blur scale", s.fake("tools/benchmark")));
    command.run().ok().says(&[&format!("get the base's objects: `{MIX}`")]);
}

#[test]
fn a_run_that_fails_or_hangs_once_is_tried_again() {
    for variable in ["FAKE_FAIL_AT", "FAKE_HANG_AT"] {
        let s = Sandbox::packs();
        let report = tune(&s, "--json --timeout 5").env(variable, "2").run().ok().json();
        assert_eq!((&report["choices"], &report["faults"]), (&best(), &json!([])));
    }
}

#[test]
fn a_crash_or_a_failed_check_costs_one_object_and_is_remembered() {
    for (variable, kind) in [("FAKE_CRASH", "crashed"), ("FAKE_WRONG", "failedCheck")] {
        let s = Sandbox::packs();
        let report = checked(&s, "check").env(variable, format!("{MIX} max-ilp")).run().ok().json();
        let with_runner_up = json!({ BLUR: "max-ilp", GATHER: "max-ilp", MIX: "wave64" });
        assert_eq!((&report["choices"], &report["validated"]), (&with_runner_up, &true.into()));
        assert_eq!(
            (&report["faults"][0]["id"], &report["faults"][0]["kind"]),
            (&MIX.into(), &kind.into())
        );
        assert_eq!(s.bytes(object("out", MIX)), s.bytes(object("wave64", MIX)));
        assert_eq!(tune(&s, "--json").run().ok().json()["choices"], with_runner_up);
        let afresh = if kind == "crashed" { best() } else { with_runner_up };
        assert_eq!(tune(&s, "--json --fresh").run().ok().json()["choices"], afresh);
    }
}

#[test]
fn a_check_that_fails_only_once_bars_every_suspect() {
    let s = Sandbox::packs();
    let report = tune(&s, "--json").run().ok().json();
    let failed = s.tree("out");
    let second_check = (s.logged().len() + 2).to_string();
    let outcome = checked(&s, "check").env("FAKE_FAIL_AT", second_check).run().ok();
    assert_eq!(report["choices"], best());
    let outcome = outcome.says(&["only now and then", "will not be used"]);
    assert_eq!(outcome.json()["choices"], json!({ MIX: "wave64" }));
    assert_ne!(s.tree("out"), failed);
}

#[test]
fn a_failed_check_is_remembered_through_a_kill_unless_the_base_fails_too() {
    for is_killed in [true, false] {
        let s = Sandbox::packs();
        tune(&s, "").run().ok();
        let second_check = s.logged().len() + 2;
        let mut command = checked(&s, "check");
        if is_killed {
            command.env("FAKE_FAIL_AT", second_check.to_string());
            let run = command.env("FAKE_HANG_AT", (second_check + 1).to_string()).start();
            let mut killed =
                running_until(run, "the tracing hangs", || s.logged().len() > second_check);
            let _ = (killed.kill(), killed.wait());
        } else {
            let all: Vec<_> = (second_check..second_check + 9).map(|at| at.to_string()).collect();
            command.env("FAKE_FAIL_AT", all.join(",")).run().fails(&["on the base itself"]);
        }
        assert_eq!(checked(&s, "check").run().ok().json()["choices"] != best(), is_killed);
    }
}

#[test]
fn an_outage_bars_no_object() {
    let s = Sandbox::packs();
    let report = tune(&s, "--json").env("FAKE_FAIL_AT", "2,3").run().ok().json();
    assert_eq!((&report["choices"], &report["faults"]), (&best(), &json!([])));
}

#[test]
fn the_final_timing_overrules_old_times_and_a_slower_pack_is_not_written() {
    let s = Sandbox::packs();
    tune(&s, "--choices c.json").run().ok();
    let outcome = tune(&s, "--choices c.json --json").env("FAKE_REVERSED", "").run().ok();
    assert_eq!(outcome.says(&["measured again"]).json()["choices"], json!({}));
    let before = s.tree("out");
    s.write("c.json", r#"{"blur": "max-ilp"}"#);
    let mut pinned = tune(&s, "--choices c.json");
    pinned
        .env("FAKE_REVERSED", "")
        .run()
        .fails(&["slower than the base", "remove the slower pins"]);
    assert_eq!(s.tree("out"), before);
}

#[test]
fn times_belong_to_the_files_that_the_benchmark_only_reads() {
    let s = Sandbox::packs();
    let reused = || {
        let mut command = s.xtask("tune-pack default --variant max-ilp --output out --json --run");
        let line = format!("SCENE=scene \"{}\" blur scale fake.log", s.fake("tools/benchmark"));
        runs(&command.arg(line).run().ok().json())[1]
    };
    s.write("scene", "day");
    s.write("fake.log", "");
    assert_eq!(reused(), 0);
    assert!(reused() > 0);
    s.write("scene", "night");
    assert_eq!(reused(), 0);
}

#[test]
fn a_report_keeps_notes_and_shows_no_secret_and_old_logs_go() {
    let s = Sandbox::packs();
    let report = || {
        let mut command = s.xtask("tune-pack default --variant max-ilp --output out --report r.md");
        let line = format!(
            "\"{}\" blur scale hunter2hunter2 \"<b>`\" ftp://me:hunter2x@host/a \
             ftp://me:hunter2/y@host \"db://host/a?user=me&password=hunter2z;token=hunter2t\"",
            s.fake("tools/benchmark")
        );
        let outcome = command.arg("--run").arg(line).env("API_TOKEN", "hunter2hunter2").run().ok();
        assert!(!format!("{outcome:?}{}", s.read("r.md")).contains("hunter2"));
    };
    report();
    assert!(s.read("r.md").contains("$API_TOKEN \"<b>`\" ftp://me:$PASSWORD@host/a "));
    assert!(s.read("r.md").contains("?user=me&password=$PASSWORD;token=$PASSWORD\" ``"));
    s.write("r.md", format!("Above.\n{}Below.\n", s.read("r.md")));
    report();
    assert!(s.read("r.md").starts_with("Above.\n") && s.read("r.md").ends_with("\nBelow.\n"));
    s.edit("r.md", "## Choices", "## Choices\nWithin.");
    report();
    assert!(s.read("r.md.old-1").contains("Within.") && !s.exists("r.md.old-2"));
    report();
    assert!(!s.exists("out.logs/1") && s.exists("out.logs/2"));
}

#[test]
fn a_pack_is_validated_only_if_the_checks_launch_what_switched() {
    let s = Sandbox::packs();
    let checked = |kernels: &[&str]| {
        let mut command = tune(&s, "--json");
        for names in kernels {
            command.arg("--check").arg(format!("\"{}\" {names}", s.fake("tools/check")));
        }
        command
    };
    let report = checked(&["blur gather"]).run().ok().json();
    assert_eq!((&report["validated"], &report["unchecked"]), (&false.into(), &json!([MIX])));
    assert_eq!(checked(&["blur gather", "mix"]).run().ok().json()["validated"], true);
    checked(&["blur"]).env("FAKE_REFUSE", "").run().fails(&["refused the pack"]);
    let mut failing = checked(&["blur"]);
    failing.env("FAKE_REFUSE", "").env("FAKE_WRONG", "").run().fails(&["refused the pack"]);
}

#[test]
fn what_is_saved_during_a_tuning_is_not_overwritten() {
    for (option, said) in [("--choices", "edited during"), ("--report", "not be replaced")] {
        let s = Sandbox::packs();
        let mut command = tune(&s, &format!("{option} mine --timeout 5"));
        let child = command.env("FAKE_HANG_AT", "1").start();
        let child = running_until(child, "the first run hangs", || !s.logged().is_empty());
        s.write("mine", "{}");
        Outcome::of(child).fails(&[said]);
        assert_eq!(s.read("mine"), "{}");
    }
}

#[test]
fn only_a_check_that_uses_the_pack_validates_it() {
    let s = Sandbox::packs();
    assert_eq!(
        checked(&s, "always-passes").run().ok().says(&["validates nothing"]).json()["validated"],
        false
    );
    s.remove("out");
    checked(&s, "always-fails").run().fails(&["on the base itself"]);
    assert!(!s.exists("out"));
    for line in ["render;cmp", "render|grep", "render>x", "render&&cmp", "cmp $(render)"] {
        tune(&s, "").arg("--check").arg(line).run().fails(&["not run by a shell"]);
    }
}

#[test]
fn when_all_fails_nothing_changes_and_a_dead_gpu_blames_no_object() {
    let s = Sandbox::packs();
    tune(&s, "--choices c.json").run().ok();
    let before = (s.tree("out"), s.read("c.json"));
    let from_third: Vec<String> =
        (3..40).map(|number| (s.logged().len() + number).to_string()).collect();
    tune(&s, "--choices c.json --fresh")
        .env("FAKE_FAIL_AT", from_third.join(","))
        .run()
        .fails(&["the base cannot be measured"]);
    assert!(!s.read("out.logs/record.jsonl").contains("fault"));
    tune(&s, "--choices c.json --fresh")
        .env("FAKE_CRASH", " ")
        .run()
        .fails(&["nothing could be compared"]);
    tune(&s, "").run().fails(&["barred since they failed", "pass --fresh"]);
    assert_eq!((s.tree("out"), s.read("c.json")), before);
}

#[test]
fn every_destination_is_checked_before_the_first_run() {
    let s = Sandbox::packs();
    s.write("file", "");
    for option in [
        "--choices file/c.json",
        "--report file/r.md",
        "--report out/r.md",
        "--report out.logs",
        "--report x --choices x",
    ] {
        tune(&s, option).run().exits(1);
    }
    assert_eq!(s.logged(), [""; 0]);
}
