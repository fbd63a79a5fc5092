//! How many runs of a benchmark tuning takes, and what it gains, on the demo's simulated timings.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use camino::Utf8Path;
use xshell::cmd;

use crate::measure::Bench;

const TUNINGS: usize = 10;
const VARIANTS: [&str; 3] = ["max-ilp", "max-memory-clause", "wave64"];

pub fn tuning(bench: &Bench) -> Result<()> {
    let (sh, xtask, demo) = (&bench.shell, &bench.binary, bench.demo("packs")?);
    let _inside = sh.push_dir(&demo);
    let (benchmark, variants) =
        (format!("'{xtask}' demo-benchmark"), VARIANTS.map(|name| format!("made/{name}")));
    let quietly = |command: xshell::Cmd<'_>| command.ignore_stderr().read();
    let profile =
        |pack: &str| quietly(cmd!(sh, "{xtask} demo-benchmark").env("D4R_MICROCUDA_PACK", pack));
    // Of each kernel's median, since the simulation has outliers.
    let total_time = |pack: &str| -> Result<f64> {
        let logs = (0..20).map(|_| profile(pack)).collect::<Result<String, _>>()?;
        let mut kernels = BTreeMap::<&str, Vec<f64>>::new();
        let launches =
            logs.lines().filter_map(|line| line.split_once("gpu_ms=")?.1.split_once(' '));
        for (time, name) in launches {
            kernels.entry(name).or_default().push(time.parse()?);
        }
        let median = |mut times: Vec<f64>| {
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        };
        Ok(kernels.into_values().map(median).sum())
    };
    for (name, variant) in VARIANTS.iter().zip(&variants) {
        quietly(cmd!(sh, "{xtask} merge-pack made/default whole/{name} --all {variant}"))?;
    }
    let base = total_time("made/default")?;
    let (mut runs, mut looped, mut by_packs) = (0, 0.0, 0.0);
    for _ in 0..TUNINGS {
        let variants = &variants;
        let report = quietly(cmd!(
            sh,
            "{xtask} tune-pack made/default --variant {variants...} --run {benchmark} --output looped --fresh --json"
        ))?;
        runs += serde_json::from_str::<serde_json::Value>(&report)?["workloads"][0]["runs"]
            .as_u64()
            .context("no runs")?;
        looped += 1.0 - total_time("looped")? / base;

        let packs = VARIANTS.map(|name| format!("whole/{name}"));
        let mut measured = Vec::new();
        for (number, pack) in
            packs.iter().map(String::as_str).chain(["made/default"]).cycle().take(12).enumerate()
        {
            let log = Utf8Path::new("logs").join(number.to_string());
            sh.write_file(&log, profile(pack)?)?;
            measured.extend(["--measured".into(), pack.into(), log]);
        }
        quietly(cmd!(sh, "{xtask} tune-pack made/default {measured...} --output tuned"))?;
        by_packs += 1.0 - total_time("tuned")? / base;
    }
    let mean = |sum: f64| sum / TUNINGS as f64;
    println!(
        "tune-pack --run: {:.1} runs, two of which confirm; {:.1}% gained",
        mean(runs as f64),
        mean(looped) * 100.0
    );
    println!("  three runs of each whole pack: 12 runs; {:.1}% gained", mean(by_packs) * 100.0);
    Ok(())
}
