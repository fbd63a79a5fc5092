use serde_json::{Value, json};

use crate::support::packs::*;
use crate::support::*;

const TUNE: &str = "tune-pack default --measured default base.txt --measured max-ilp ilp.txt";

type Launches = Vec<(&'static str, u64)>;

/// Simulated nanoseconds. `scale` is the control, and `blur` has the given factor.
fn simulate(seed: u64, drift: f64, blur: f64, launches: usize) -> Launches {
    let mut random = Random(seed);
    let kernels = [
        ("blur", 5e5 * blur),
        ("gather", 3e5),
        ("scale", 1e5),
        ("pair_encode", 1e5),
        ("pair_decode", 2e5),
    ];
    kernels
        .iter()
        .cycle()
        .take(5 * launches)
        .map(|(name, time)| (*name, random.launch_time(time * drift) as u64))
        .collect()
}

fn rows(
    header: &str,
    launches: &Launches,
    row: impl Fn(usize, &str, u64, u64) -> String,
) -> String {
    let start = |at: usize| 8_819_330_200_067_564 + at as u64 * 100_000_000;
    let rows = launches
        .iter()
        .enumerate()
        .map(|(at, (name, time))| row(at, name, start(at), *time) + "\n");
    format!("{header}\n{}", rows.collect::<String>())
}

fn linux_log(launches: &Launches) -> String {
    rows("starting", launches, |at, name, _, time| {
        format!(
            "[x] KERNEL_PROFILE launch={at} eligible={at} gpu_ms={} name={name}",
            time as f64 / 1e6
        )
    })
}

fn v3_trace(launches: &Launches) -> String {
    let header =
        r#""Kind","Agent_Id","Kernel_Name","Start_Timestamp","End_Timestamp","Grid_Size_X""#;
    rows(header, launches, |_, name, start, time| {
        format!(r#""KERNEL_DISPATCH","Agent 4","{name}",{start},{},64"#, start + time)
    })
}

fn tune(s: &Sandbox, base: impl AsRef<[u8]>, ilp: impl AsRef<[u8]>, more: &str) -> Outcome {
    s.write("base.txt", base);
    s.write("ilp.txt", ilp);
    s.run(&format!("{TUNE} {more}"))
}

fn module<'a>(report: &'a Value, id: &str) -> &'a Value {
    report["modules"].as_array().unwrap().iter().find(|module| module["id"] == id).unwrap()
}

#[test]
fn switches_the_faster_module_despite_drift_and_merges_it() {
    let s = Sandbox::packs();
    let (base, ilp) =
        (linux_log(&simulate(1, 1.0, 1.0, 120)), linux_log(&simulate(2, 0.93, 0.9, 120)));
    let words = ["1 of 10 modules switch", "1 control", "6 modules never ran", "not validated"];
    tune(&s, &base, &ilp, "--choices c.json --output out").ok().says(&words);
    assert_eq!(s.json("c.json"), json!({ BLUR: "max-ilp" }));
    s.run("merge-pack default merged --choose c.json").ok();
    assert_eq!(s.tree("out"), s.tree("merged"));

    let report = tune(&s, &base, &ilp, "--json").ok().json();
    let near = |value: &Value, expected: f64, tolerance: f64| {
        assert!((value.as_f64().unwrap() - expected).abs() < tolerance, "{value}")
    };
    near(&module(&report, BLUR)["baseMs"], 60.0, 1.0);
    near(&module(&report, "82ef827f7c9d972c")["baseMs"], 36.0, 1.0);
    near(&module(&report, BLUR)["gain"]["percent"], 10.0, 2.5);
    near(&report["expectedGainPercent"], 10.0 * 5.0 / 12.0, 1.0);
    near(&report["variants"][0]["driftPercent"], -7.0, 2.0);
    for option in ["--min-gain 15", "--skip blur"] {
        assert_eq!(
            tune(&s, &base, &ilp, &format!("{option} --json")).ok().json()["choices"],
            json!({})
        );
    }
}

#[test]
fn every_trace_format_and_way_of_saving_it_gives_the_same_result() {
    let s = Sandbox::packs();
    let runs = [simulate(1, 1.0, 1.0, 40), simulate(2, 1.0, 0.8, 40)];
    let forms = |launches: &Launches| -> Vec<Vec<u8>> {
        let v3 = v3_trace(launches);
        let (header, body) = v3.split_once('\n').unwrap();
        let windows_log = rows(
            "D4R_KERNEL_PROFILE_SKIPPED kernel=\"blur\" gpu_ms=9",
            launches,
            |_, name, _, time| {
                let line = |rest: &str| {
                    format!(
                        "D4R_KERNEL_PROFILE kernel=\"{name}\" backend={rest} enqueue_ms=1 grid=1,1,1"
                    )
                };
                let main = format!("translated phase=main gpu_ms={}", time as f64 / 1e6);
                [
                    line(&main),
                    line("native phase=main gpu_ms=7"),
                    line("translated phase=prep gpu_ms=7"),
                ]
                .join("\n")
            },
        );
        let texts = [
            linux_log(launches),
            linux_log(launches).replace("ms=0.", "ms=0,"),
            linux_log(launches).replace('\n', "\r"),
            windows_log,
            rows(
                r#""Index","KernelName","BeginNs","EndNs","DurationNs""#,
                launches,
                |at, name, start, time| {
                    format!("{at},\"{name}.kd\",{start},{},{time}", start + time)
                },
            ),
            rows(
                "Dispatch_ID,Kernel_Name,Start_Timestamp,End_Timestamp",
                launches,
                |at, name, start, time| {
                    format!("{at},\"{name}(float*, int) (.kd)\",{start},{}", start + time)
                },
            ),
            format!("{header}\n{}\n\n", body.lines().rev().collect::<Vec<_>>().join("\n")),
            format!(
                "Kernel names, run 2;;\n\n{}\n;;;;;\n{}",
                header.to_uppercase().replace(',', ";"),
                body.replace(',', ";")
            ),
            v3.replace(',', "\t").replace('"', ""),
        ];
        let not_utf8 = [b"caf\xe9\n", texts[0].as_bytes()].concat();
        [
            texts.clone().map(String::into_bytes).to_vec(),
            windows_forms(&v3),
            windows_forms(&texts[0]),
            vec![not_utf8],
        ]
        .concat()
    };
    let expected = tune(&s, v3_trace(&runs[0]), v3_trace(&runs[1]), "")
        .ok()
        .says(&["1 of 10 modules switch"])
        .stdout;
    for (base, ilp) in forms(&runs[0]).iter().zip(forms(&runs[1])) {
        assert_eq!(
            tune(&s, base, ilp, "").ok().stdout,
            expected,
            "{}",
            String::from_utf8_lossy(&base[..200])
        );
    }
}

#[test]
fn stats_files_decide_only_with_a_spread_or_with_repeated_runs() {
    let s = Sandbox::packs();
    let v3 = |blur: u64| {
        // One launch of gather took 3,800 times its usual time.
        let gather = if blur == 1000 {
            "gather,101,3900000,1,900,3800000,378014.6"
        } else {
            "gather,101,101000,1,900,1100,40"
        };
        format!(
            "Name,Calls,TotalDurationNs,AverageNs,MinNs,MaxNs,StdDev\nblur,100,{},1,700,1200,4.0e+01\nscale,100,100000,1,900,1100,40\n{gather}\n",
            blur * 100
        )
    };
    assert_eq!(
        tune(&s, v3(1000), v3(850), "--json").ok().json()["choices"],
        json!({ BLUR: "max-ilp" })
    );

    let v1 = |blur: u64| {
        format!(
            "Name,Calls,TotalDurationNs,AverageNs,Percentage\nblur(float*, int, int) [clone .kd],100,{blur},1,1\nscale.kd,100,100000,1,1\n"
        )
    };
    tune(&s, v1(100_000), v1(85_000), "").ok().says(&["too few samples", "0 of 10"]);
    s.write("base2.txt", v1(100_300));
    s.write("ilp2.txt", v1(85_200));
    s.run(&format!("{TUNE} --measured ./default base2.txt --measured max-ilp/ ilp2.txt"))
        .ok()
        .says(&["1 of 10", "2 runs"]);
}

#[test]
fn warm_up_and_few_launches_do_not_decide() {
    let s = Sandbox::packs();
    let mut base = simulate(1, 1.0, 1.0, 120);
    base.iter_mut()
        .take(5 * 50)
        .filter(|(name, _)| *name == "blur")
        .for_each(|(_, time)| *time *= 3);
    tune(&s, linux_log(&base), linux_log(&simulate(2, 1.0, 1.0, 120)), "").ok().says(&["0 of 10"]);
    let words = ["0 of 10", "too few samples to judge"];
    tune(&s, linux_log(&simulate(1, 1.0, 1.0, 3)), linux_log(&simulate(2, 1.0, 0.5, 3)), "")
        .ok()
        .says(&words);
}

#[test]
fn reports_kernels_that_match_no_module_or_several() {
    let s = Sandbox::packs();
    for pack in ["default", "max-ilp"] {
        s.replace_object(pack, MIX, |bytes| *bytes = s.bytes(object(pack, GATHER)));
    }
    let log = linux_log(&simulate(1, 1.0, 1.0, 20)).replace("pair_encode", "stranger");
    let report =
        tune(&s, &log, &log, "--json").ok().says(&["match no module", "matches several"]).json();
    assert_eq!(
        (&report["unmatched"], report["ambiguous"]["gather"].as_array().unwrap().len()),
        (&json!(["stranger"]), 2)
    );
}

#[test]
fn an_unusable_profile_is_an_error_that_names_it() {
    let s = Sandbox::packs();
    let sound = v3_trace(&simulate(1, 1.0, 1.0, 20));
    for (profile, words) in [
        ("", "no timings"),
        ("just a log\n", "no timings"),
        ("{\"traceEvents\": []}", "it is JSON"),
        ("Index,KernelName,SQ_WAVES\n0,blur,64\n", "no timings"),
        ("Name,Calls,TotalDurationNs\nMEMORY_COPY_HOST_TO_DEVICE,2,100\n", "memory copies"),
        (
            "Kernel_Name,Start_Timestamp,End_Timestamp\nblur,8.81933E+15,8.81933E+15\n",
            "spreadsheet",
        ),
        ("Name;Calls;TotalDurationNs\nblur;1.000;52.000\n", "line 2"),
        (&sound[..sound.len() - 25], "cut off"),
    ] {
        tune(&s, &sound, profile, "--choices c.json").fails(&["ilp.txt", words]);
        assert!(!s.exists("c.json"));
    }
    s.refuses("tune-pack default --measured max-ilp base.txt", &["the base has no profile"]);
    s.refuses(&format!("{TUNE} --choices base.txt"), &["not a choices file"]);
}

#[test]
fn a_dispatch_and_a_file_count_once_and_a_zero_is_no_time() {
    let s = Sandbox::packs();
    let [base, ilp] =
        [simulate(1, 1.0, 1.0, 40), simulate(2, 1.0, 0.8, 40)].map(|run| v3_trace(&run));
    let expected = tune(&s, &base, &ilp, "").ok().stdout;
    let each_twice =
        |trace: &str| -> String { trace.lines().map(|row| format!("{row}\n{row}\n")).collect() };
    assert_eq!(tune(&s, each_twice(&base), ilp.repeat(3), "").ok().stdout, expected);
    s.write("copy.txt", &ilp);
    assert_eq!(
        tune(&s, &base, &ilp, "--measured max-ilp copy.txt").ok().says(&["no further run"]).stdout,
        expected
    );

    let zeros = simulate(2, 1.0, 1.0, 40)
        .into_iter()
        .map(|(name, time)| (name, if name == "blur" { 0 } else { time }));
    tune(&s, &base, linux_log(&zeros.collect()), "")
        .ok()
        .says(&["0 of 10", "without a usable timing"]);
}

#[test]
fn a_kernel_that_the_linux_log_calls_native_is_left_out() {
    let s = Sandbox::packs();
    let [base, ilp] =
        [simulate(1, 1.0, 1.0, 40), simulate(2, 1.0, 0.8, 40)].map(|run| linux_log(&run));
    for (line, switched) in
        [("native kernel blur: verified", "0 of 10"), ("native kernel blur not used", "1 of 10")]
    {
        tune(&s, format!("[d4r] {line}\n{base}"), format!("{ilp}[d4r] {line}\n"), "")
            .ok()
            .says(&[switched]);
    }
}

#[test]
fn reads_rocpds_summary_and_database() {
    let s = Sandbox::packs();
    let summary = |blur: u64| {
        format!(
            "Name,Calls,DURATION (nsec),MIN (nsec),MAX (nsec),STD_DEV\nblur,100,{blur}00,700,1200,40.5\nscale,100,100000,900,1100,40\nedge,1,5,5,5,\n"
        )
    };
    tune(&s, summary(1000), summary(850), "").ok().says(&["1 of 10"]);
    #[cfg(sqlite)]
    {
        let runs = [simulate(1, 1.0, 1.0, 40), simulate(2, 1.0, 0.8, 40)];
        let expected = tune(&s, v3_trace(&runs[0]), v3_trace(&runs[1]), "").ok().stdout;
        for (file, launches) in ["base.txt", "ilp.txt"].iter().zip(runs) {
            s.remove(file);
            let rows = rows(
                "CREATE TABLE kernels (name, start, 'end');",
                &launches,
                |_, name, start, time| {
                    format!("INSERT INTO kernels VALUES ('{name}', {start}, {});", start + time)
                },
            );
            rusqlite::Connection::open(s.path(file))
                .unwrap()
                .execute_batch(&format!("BEGIN; {rows} COMMIT;"))
                .unwrap();
        }
        assert_eq!(s.run(TUNE).ok().stdout, expected);
    }
}

#[test]
fn a_kept_choice_goes_when_its_object_changes() {
    let s = Sandbox::packs();
    let [base, ilp] =
        [simulate(1, 1.0, 1.0, 40), simulate(2, 1.0, 0.8, 40)].map(|run| linux_log(&run));
    tune(&s, &base, &ilp, "--choices c.json").ok();
    s.replace_object("max-ilp", BLUR, |bytes| bytes.push(0));
    tune(&s, &base, ilp.replace("name=blur", "name=edge"), "--choices c.json").ok();
    assert_eq!(s.json("c.json"), json!({}));
}

#[test]
fn the_choices_file_keeps_pins_and_rebuilds_the_pack() {
    let s = Sandbox::packs();
    let [base, ilp] =
        [simulate(1, 1.0, 1.0, 40), simulate(2, 1.0, 0.8, 40)].map(|run| linux_log(&run));
    let assert_writes = |ilp: &str, expected: Value| {
        tune(&s, &base, ilp, "--choices c.json --output out").ok();
        assert_eq!(s.json("c.json"), expected);
        s.run("merge-pack default merged --choose c.json").ok();
        assert_eq!(s.tree("out"), s.tree("merged"));
    };
    s.write("c.json", format!(r#"{{"mix": "wave64", "{GATHER}": "wave64"}}"#));
    let with_blur = json!({"mix": "wave64", GATHER: "wave64", BLUR: "max-ilp"});
    assert_writes(&ilp, with_blur.clone());
    // Another preset does not launch blur, and then a third finds no gain in it.
    assert_writes(&ilp.replace("name=blur", "name=edge"), with_blur.clone());
    assert_writes(&base, json!({"mix": "wave64", GATHER: "wave64"}));
    assert_eq!(s.json("c.json.old-1"), with_blur);

    // However the file is laid out, an entry that we did not write is the user's.
    assert_writes(&ilp, with_blur.clone());
    s.write("c.json", s.json("c.json").to_string());
    assert_writes(&base, json!({"mix": "wave64", GATHER: "wave64"}));
    s.write("c.json", format!("{{\n  \"{BLUR}\": \"wave64\"\n}}\n"));
    assert_writes(&ilp, json!({ BLUR: "wave64" }));
    // To delete ours is a veto.
    s.write("c.json", "{}");
    assert_writes(&ilp, json!({ BLUR: "max-ilp" }));
    s.write("c.json", "{}");
    assert_writes(&ilp, json!({ BLUR: "default" }));
    assert_writes(&ilp, json!({ BLUR: "default" }));

    s.write("package.json", r#"{"name": "my-app"}"#);
    s.refuses(&format!("{TUNE} --choices package.json"), &["not a choices file"]);
    s.refuses(&format!("{TUNE} --report package.json"), &["no report"]);
    s.refuses(
        &format!(
            "{TUNE} --skip blur --skip gather --skip pair_encode --skip pair_decode --output out"
        ),
        &["nothing could be compared"],
    );
}

#[test]
fn a_profile_whose_times_are_all_zero_is_named_as_that() {
    let s = Sandbox::packs();
    for profile in [
        "KERNEL_PROFILE launch=1 gpu_ms=0.000000 name=blur\n",
        "Kernel_Name,Start_Timestamp,End_Timestamp\nblur,5,5\n",
        "Name,Calls,TotalDurationNs,AverageNs\nblur,2,0,0\n",
    ] {
        s.write("a", profile);
        s.write("b", format!("{profile}\n"));
        s.refuses("tune-pack default --measured default a --measured max-ilp b", &["is zero"]);
    }
}
