//! Merging, verifying and tuning kernel sets.

use std::process::Command;

use serde_json::json;

use crate::support::packs::*;
use crate::support::*;

const MERGE: &str = "merge-pack sets/default out --choose choices.json";
const LIST: &str = "sets/default/d4r-kernels.txt";

/// The byte of an ELF header that names the GPU.
fn relabel_as_gfx1201(s: &Sandbox, file: &str) {
    let mut bytes = s.bytes(file);
    bytes[0x30] = 0x4e;
    s.write(file, bytes);
}

fn rgba8_row(s: &Sandbox, set: &str) -> String {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let bytes = s.bytes(format!("{set}/blur.hsaco"));
    format!("blur {:016x}\n", bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, step))
}

#[test]
fn a_merge_takes_kernels_by_name_and_carries_the_other_files() {
    let s = Sandbox::sets();
    s.write("sets/default/weights/a.bin", "weights");
    s.write("sets/default/._blur.hsaco", "what macOS leaves");
    s.choose(&[("blur", "sets/max-ilp")]);
    s.run(&format!("{MERGE} --dry-run")).ok().says(&["blur from sets/max-ilp"]);
    assert!(!s.exists("out"));
    s.run(MERGE).ok().says(&["3 entries, 1 from variant kernel sets"]);
    let mut expected = s.tree("sets/default");
    expected.remove("._blur.hsaco");
    expected.insert("blur.hsaco".into(), sha256(s.bytes("sets/max-ilp/blur.hsaco")));
    assert_eq!(s.tree("out"), expected);
    s.run("verify-pack out --dll standin.dll").ok();

    for form in windows_forms(&s.read(LIST)) {
        s.write(LIST, form);
        s.run(MERGE).ok();
        assert_eq!(s.tree("out"), expected);
    }
    s.remove("sets/wave64/mix.hsaco");
    s.run("merge-pack sets/default all --all sets/wave64").ok().says(&["kept 1 module", "mix"]);
}

#[test]
fn a_merge_refuses_what_could_change_results() {
    type Spoil = fn(&Sandbox);
    let spoilers: [(Spoil, &str); 6] = [
        (|s| s.write("sets/max-ilp/d4r-accuracy.txt", "1\n"), "accuracy set"),
        (|s| s.write("sets/default/d4r-accuracy.txt", "1\n"), "accuracy set"),
        (|s| relabel_as_gfx1201(s, "sets/max-ilp/blur.hsaco"), "gfx1201"),
        (|s| s.copy("sets/max-ilp/mix.hsaco", "sets/max-ilp/blur.hsaco"), "no kernel `blur`"),
        (|s| s.edit("sets/max-ilp/d4r-kernels.txt", "blur 9", "blur 1"), "does not list it"),
        (|s| s.choose(&[("blur", "max-ilp")]), "it is a pack, and the base is a kernel set"),
    ];
    for (spoil, words) in spoilers {
        let s = Sandbox::sets();
        s.choose(&[("blur", "sets/max-ilp")]);
        spoil(&s);
        s.refuses(MERGE, &[words]);
    }
    let s = Sandbox::sets();
    s.rename("sets/default", "gfx1101");
    s.rename("sets/max-ilp", "gfx1101-fp8");
    s.refuses("merge-pack gfx1101 out --all gfx1101-fp8", &["native FP8"]);
    for out in ["new/gfx1201", "new/gfx1101-fp8", "new/accuracy/gfx1101"] {
        s.refuses(&format!("merge-pack gfx1101 {out} --all sets/wave64"), &["by its name"]);
    }
    s.write("gfx1101/d4r-accuracy.txt", "0\n");
    s.write("sets/wave64/d4r-accuracy.txt", "1\n");
    s.refuses("merge-pack gfx1101 out --all sets/wave64", &["accuracy set"]);
}

#[test]
fn a_merge_loses_nothing_that_is_in_its_output() {
    let s = Sandbox::sets();
    s.choose(&[("blur", "sets/max-ilp")]);
    s.run(MERGE).ok();
    s.refuses("merge-pack sets/default sets/max-ilp --all sets/max-ilp", &["is the input"]);
    s.refuses("merge-pack sets/default wave64 --all sets/max-ilp", &["more than a kernel set"]);
    s.refuses("merge-pack default sets/wave64", &["more than a pack"]);
    s.write("out/notes.txt", "mine");
    s.refuses(MERGE, &["notes.txt"]);
    s.remove("out/notes.txt");
    for edited in ["out/by-hand.hsaco", "out/d4r-kernels.txt"] {
        s.write(edited, "the only copy");
        let before = s.tree("out");
        s.run(MERGE).ok().says(&["kept as"]);
        assert_eq!(s.tree(".out.old-1"), before);
        s.remove(".out.old-1");
    }
}

#[test]
fn an_rgba8_row_moves_with_its_object() {
    let s = Sandbox::sets();
    s.write("sets/default/d4r-rgba8.txt", format!("# rows\n{}", rgba8_row(&s, "sets/default")));
    s.choose(&[("blur", "sets/max-ilp")]);
    s.refuses(MERGE, &["stores RGBA8"]);
    s.write("sets/max-ilp/d4r-rgba8.txt", rgba8_row(&s, "sets/max-ilp"));
    s.run(MERGE).ok();
    assert_eq!(s.read("out/d4r-rgba8.txt"), format!("# rows\n{}", rgba8_row(&s, "out")));
    s.run("merge-pack sets/default out --all sets/max-ilp").ok();
    s.run("merge-pack sets/max-ilp out --all sets/default").ok();
    assert!(!s.exists(".out.old-1"));
}

#[test]
fn verify_lists_what_the_runtime_would_pass_over() {
    type Spoil = fn(&Sandbox);
    let spoilers: [(Spoil, &str); 10] = [
        (|s| s.copy("sets/default/mix.hsaco", "sets/default/blur.hsaco"), "no kernel `blur`"),
        (
            |s| relabel_as_gfx1201(s, "sets/default/blur.hsaco"),
            "blur.hsaco`: it is a code object for gfx1201",
        ),
        (|s| s.write("sets/default/blur.hsaco", "text"), "not a code object"),
        (|s| s.edit(LIST, "blur ", "# blur "), "`blur` is not listed"),
        (|s| s.remove("sets/default/blur.hsaco"), "there is no blur.hsaco"),
        (|s| s.append(LIST, "blur\n"), "d4r-kernels.txt:5"),
        (|s| s.write(LIST, &windows_forms(&s.read(LIST))[0]), "UTF-16"),
        (|s| s.write("sets/default/d4r-accuracy.txt", "yes"), "first line is `1`"),
        (|s| s.write("sets/default/d4r-rgba8.txt", rgba8_row(s, "sets/max-ilp")), "row for `blur`"),
        (|s| s.write("sets/default/d4r-rgba8.txt", "blur\n"), "d4r-rgba8.txt:1"),
    ];
    for (spoil, words) in spoilers {
        let s = Sandbox::sets();
        spoil(&s);
        s.run("verify-pack sets/default").fails(&[words, "1 finding"]);
    }
}

#[test]
fn verify_takes_a_release_and_names_what_a_dll_would_not_be_served() {
    let s = Sandbox::sets();
    for folder in ["gfx1101", "gfx1201-fp8", "accuracy/gfx1101"] {
        s.copy("sets/default", &format!("kernels/{folder}"));
    }
    s.write("kernels/gfx1030/README", "");
    let words =
        ["gfx1201-fp8: its kernels are for gfx1101", "d4r-accuracy.txt", "gfx1030: it holds no"];
    s.run("verify-pack kernels").fails(&words);
    s.remove("kernels/gfx1030");
    s.write("kernels/accuracy/gfx1101/d4r-accuracy.txt", "1\n");
    for (name, _) in SET_KERNELS {
        relabel_as_gfx1201(&s, &format!("kernels/gfx1201-fp8/{name}.hsaco"));
    }
    let report = s.run("verify-pack kernels --dll standin.dll --json").ok().json();
    assert_eq!(report["packs"].as_array().unwrap().len(), 3);
    for astray in ["GFX1101-fp8", "gfx1101_fp8", "acuracy/gfx1101", "old"] {
        s.copy("kernels/accuracy/gfx1101", &format!("kernels/{astray}"));
        s.run("verify-pack kernels").fails(&["looks only for", "1 finding"]);
        s.remove(&format!("kernels/{astray}"));
    }
    s.write("kernels/gfx1201-swin-hip/layer.hsaco", "for the engine");
    s.run("verify-pack kernels").ok();
    s.remove("kernels/accuracy/gfx1101/mix.hsaco");
    s.edit("kernels/accuracy/gfx1101/d4r-kernels.txt", "mix ", "# mix ");
    s.run("verify-pack kernels").fails(&["lacks kernels of `kernels/gfx1101`: mix", "1 finding"]);
    s.run("inspect-pack kernels").fails(&["name one of those in it", "gfx1201-fp8"]);

    s.edit(LIST, "blur 9", "blur 1");
    s.run("verify-pack sets/default").ok();
    let report = s.run("verify-pack sets/default --dll standin.dll --json").exits(1).json();
    assert_eq!(report["packs"][0]["unserved"], json!(["blur"]));
    s.append(LIST, "blur 94FDC76F5BB95093\r\n");
    s.run("verify-pack sets/default --dll standin.dll").ok();

    s.copy(sample("fatbins/cuda12-none.fatbin"), "other.dll");
    s.run("verify-pack sets/default --dll other.dll").fails(&["no DLL that was given has"]);
    s.run("verify-pack sets/default --dll other.dll --dll standin.dll").ok();
    s.run("verify-pack default --dll standin.dll").ok();
    s.run("verify-pack default --dll other.dll").fails(&["no entry for fatbin"]);
}

/// On a GPU where only max-ilp's blur is faster.
fn tune(s: &Sandbox, log: &str) -> Command {
    let mut gpu = json!({"seed": 1, "log": log, "objects": {}});
    for variant in ["default", "max-ilp"] {
        for (name, _) in SET_KERNELS {
            let ms = if (variant, name) == ("max-ilp", "blur") { 0.8 } else { 1.0 };
            gpu["objects"][sha256(s.bytes(format!("sets/{variant}/{name}.hsaco")))] =
                json!({"kernel": name, "ms": ms, "wrong": 0});
        }
    }
    s.write("gpu.json", gpu.to_string());
    let mut command = s.xtask(
        "tune-pack sets/default --variant sets/max-ilp --output out --choices c.json --json",
    );
    command.arg("--run").arg(format!("\"{}\" run", s.fake("tools/simulated")));
    command
}

#[test]
fn a_tuning_counts_the_native_launches_in_every_kind_of_log() {
    for log in ["listed", "developer", "windows"] {
        let s = Sandbox::sets();
        let check = format!("\"{}\" check", s.fake("tools/simulated"));
        let report = tune(&s, log).args(["--check", &check]).run().ok().json();
        assert_eq!(report["choices"], json!({"blur": "sets/max-ilp"}), "{log}");
        assert_eq!(report["validated"], true);
        s.run("merge-pack sets/default merged --choose c.json").ok();
        assert_eq!(s.tree("out"), s.tree("merged"));
    }
}

#[test]
fn a_run_that_does_not_show_the_set_in_use_is_an_error() {
    let s = Sandbox::sets();
    for log in ["silent", "not served", "windows, translated", "windows, announced"] {
        tune(&s, log).run().fails(&["does not show the kernel set in use"]);
    }
    for log in ["listed, not loaded", "developer, not loaded"] {
        tune(&s, log).run().fails(&["failed to load the set's kernels", "blur"]);
    }
    tune(&s, "another set").run().fails(&["ran on the kernel set `/games/kernels`"]);
    assert!(!s.exists("out"));
    let mut unseen = tune(&s, "listed");
    let outcome = unseen.arg("--check").arg(s.fake("tools/always-passes")).run().ok();
    assert_eq!(outcome.says(&["validates nothing"]).json()["validated"], false);
}

#[test]
fn one_object_that_zluda_fails_to_load_is_named_and_never_chosen() {
    let s = Sandbox::sets();
    let mut command = tune(&s, "listed");
    let fails_to_load = |set: &str| {
        let mut gpu = s.json("gpu.json");
        gpu["objects"][sha256(s.bytes(format!("sets/{set}/blur.hsaco")))]["notLoaded"] =
            true.into();
        s.write("gpu.json", gpu.to_string());
    };
    let said = "ran without them: blur";
    fails_to_load("max-ilp");
    let outcome = command.run().ok().says(&["will not be used", said]);
    assert_eq!(outcome.json()["choices"], json!({}));
    fails_to_load("default");
    command.arg("--fresh").run().fails(&["the base cannot be measured", said]);
}

#[test]
fn a_cold_first_run_of_a_small_set_hides_no_gain() {
    let s = Sandbox::sets();
    let mut command = tune(&s, "listed");
    s.edit("gpu.json", "\"seed\"", "\"coldAt\":1,\"seed\"");
    assert_eq!(command.run().ok().json()["choices"], json!({"blur": "sets/max-ilp"}));
}

#[test]
fn profiles_that_are_swapped_or_show_the_result_slower_are_refused() {
    let s = Sandbox::sets();
    for (set, ms) in [("default", 1.0), ("max-ilp", 1.5)] {
        let launches = (0..60).map(|at| {
            format!(
                "KERNEL_PROFILE launch={at} gpu_ms={} name=blur\n",
                ms + f64::from(at % 5) / 1e3
            )
        });
        let start = format!("native kernels: developer set in /elsewhere/sets/{set}\n");
        s.write(&format!("{set}.log"), start + &String::from_iter(launches));
    }
    let line = |base, variant| {
        format!(
            "tune-pack sets/default --measured sets/default {base}.log --measured sets/max-ilp {variant}.log --choices choices.json --output out"
        )
    };
    s.refuses(&line("max-ilp", "default"), &["says that it is of `sets/max-ilp`"]);
    s.choose(&[("blur", "sets/max-ilp")]);
    s.refuses(&line("default", "max-ilp"), &["slower than the base", "pins"]);
}

#[test]
fn an_output_that_is_named_for_another_gpu_is_refused_before_the_first_run() {
    let s = Sandbox::sets();
    let mut command = s.xtask("tune-pack sets/default --variant sets/max-ilp --output gfx1201");
    command.arg("--run").arg(s.fake("tools/benchmark")).run().fails(&["by its name"]);
    assert!(s.logged().is_empty());
}

#[test]
fn a_trace_counts_a_kernels_other_phases_as_its_cost() {
    let s = Sandbox::sets();
    for (file, prep, post) in [("base.csv", 300, 200), ("ilp.csv", 50, 50)] {
        let launches =
            [("blur_prep.kd", prep), ("blur.kd", 500), ("blur_post1.kd", post), ("other", 900)];
        let rows = (1..400).map(|at| {
            let (name, time) = launches[at % 4];
            format!("{name},{},{}\n", at * 1000, at * 1000 + time + at % 5)
        });
        s.write(
            file,
            format!("Kernel_Name,Start_Timestamp,End_Timestamp\n{}", String::from_iter(rows)),
        );
    }
    let line = "tune-pack sets/default --measured sets/default base.csv --measured sets/max-ilp ilp.csv --json";
    let gain = s.run(line).ok().json()["expectedGainPercent"].as_f64().unwrap();
    assert!((gain - 40.0).abs() < 1.0, "{gain}");
}
