//! Which variant each module takes. Nothing here reads or writes a file.
//!
//! A module's cost is the sum over its kernels and the workloads. It switches if its gain exceeds
//! `--min-gain`, its 99.7% interval lies above zero, and no workload is clearly slower. Among many
//! comparisons one passes that by chance, so nothing switches until some gain is beyond what chance gives
//! in one tuning of a hundred.

use std::collections::BTreeSet;

use camino::Utf8PathBuf;
use serde::Serialize;

use crate::formats::digest::Sha256;
use crate::formats::kernel_name;
use crate::pack::collection::ModuleId;
use crate::profiles::estimate::mean;
use crate::tune::fitting::evidence::{self, Contest, Evidence, Gain, Run};
use crate::tune::fitting::model::ASSUMED;
use crate::tune::outputs::record::{Fault, FaultKind};
use crate::ui;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub variants: Vec<VariantSummary>,
    /// The costliest first.
    pub modules: Vec<ModuleDecision>,
    /// What limits the evidence.
    pub caveats: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VariantSummary {
    pub pack: Utf8PathBuf,
    /// The runs that timed any of its own objects.
    pub runs: usize,
    /// The timed kernels for which it has the base's very object.
    pub control_kernels: usize,
    /// How much slower the GPU was in those runs than in the base's. It is taken out of the times.
    pub drift_percent: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModuleDecision {
    pub id: ModuleId,
    pub kernels: Vec<String>,
    /// Milliseconds with the base, in one run of each workload.
    pub base_ms: Option<f64>,
    /// In the order of the variants.
    pub times: Vec<VariantTime>,
    /// `None` for the base.
    pub choice: Option<Utf8PathBuf>,
    pub reason: Reason,
    /// That of the choice, or else of the variant that came closest.
    pub gain: Option<Gain>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VariantTime {
    pub pack: Utf8PathBuf,
    pub identical: bool,
    pub ms: Option<f64>,
    pub gain: Option<Gain>,
    /// Why its object cannot be used.
    pub fault: Option<FaultKind>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    Faster,
    BelowMinGain,
    WithinNoise,
    TooFewSamples,
    Identical,
    /// It gains in the sum, but one workload is clearly slower with it.
    SlowsAWorkload,
    Unmeasured,
    FailedCheck,
    Crashed,
    /// The choices file decides.
    Pinned,
}

impl ModuleDecision {
    pub fn is_compared(&self) -> bool {
        self.times.iter().any(|time| time.ms.is_some())
    }
}

impl Decision {
    pub fn total_ms(&self) -> f64 {
        self.modules.iter().filter_map(|module| module.base_ms).sum()
    }

    pub fn expected_gain_percent(&self) -> f64 {
        let switched = self.modules.iter().filter(|module| module.choice.is_some());
        let saved = switched.filter_map(|module| Some(module.gain?.percent * module.base_ms?));
        saved.fold(0.0, |sum, saved| sum + saved) / self.total_ms()
    }
}

pub fn fit_all(workloads: &[Vec<Run>]) -> Vec<Evidence<'_>> {
    workloads.iter().map(|runs| Evidence::new(runs, ASSUMED)).collect()
}

/// What it takes for a module to switch.
#[derive(Clone, Copy)]
pub struct Bar {
    pub min_gain_percent: f64,
    /// The fewest timings of the base's object. One alone may be from a cold GPU.
    pub base_timings: usize,
    /// The gain must be so many times the margin of its interval.
    margins: f64,
}

impl Bar {
    pub fn new(min_gain_percent: f64, base_timings: usize) -> Self {
        Self { min_gain_percent, base_timings, margins: 1.0 }
    }

    pub fn is_cleared_by(self, gain: Gain) -> bool {
        gain.percent > self.min_gain_percent.max(self.margins * (gain.percent - gain.low))
    }

    /// Among many objects that are no better, one looks so by chance. So the bar is raised to where
    /// that is seen in one tuning of a hundred, until some object has cleared it even there.
    pub fn against_chance(self, contests: &[Contest], workloads: &[Evidence<'_>]) -> Self {
        let rivals = contests.iter().flat_map(|contest| {
            contest.rivals().into_iter().map(move |(object, _)| (contest, object))
        });
        let gains: Vec<Gain> =
            rivals.filter_map(|rival| evidence::compare(workloads, &[rival])?.gain()).collect();
        // A margin is three standard errors, which is enough for seven comparisons.
        let errors = (9.0 + 2.0 * (gains.len() as f64 / 7.0).max(1.0).ln()).sqrt();
        let raised = Self { margins: errors / 3.0, ..self };
        if gains.iter().any(|gain| raised.is_cleared_by(*gain)) { self } else { raised }
    }
}

pub fn decide(
    contests: &[Contest],
    workloads: &[Evidence<'_>],
    faults: &[Fault],
    bar: Bar,
) -> Decision {
    let bar = bar.against_chance(contests, workloads);
    let mut modules: Vec<_> =
        contests.iter().map(|contest| decide_module(contest, workloads, faults, bar)).collect();
    modules.sort_by(|a, b| b.base_ms.unwrap_or(0.0).total_cmp(&a.base_ms.unwrap_or(0.0)));
    let count = contests.first().map_or(0, |contest| contest.variants.len());
    let variants: Vec<_> = (0..count).map(|at| summarise(at, contests, workloads)).collect();

    let mut caveats = Vec::new();
    let lonely =
        variants.iter().filter(|variant| variant.control_kernels == 0 && variant.runs == 1);
    if count + 1 >= workloads.iter().map(|evidence| evidence.runs.len()).sum()
        && lonely.clone().next().is_some()
    {
        caveats.push(format!(
            "no controls (timed modules identical to the base's) and no repeats for {}, so the drift between runs is assumed and the intervals are wide",
            ui::some_of(lonely.map(|variant| ui::quoted(&variant.pack)))
        ));
    }
    let undecided: Vec<_> = modules
        .iter()
        .filter(|module| module.reason == Reason::TooFewSamples)
        .map(|module| &module.id)
        .collect();
    if !undecided.is_empty() {
        caveats.push(format!(
            "too few samples to judge {}\nprofile more launches, or give two runs of each pack: a stats file without StdDev is one sample",
            ui::some_of(undecided.iter().map(ui::quoted))
        ));
    }
    Decision { variants, modules, caveats }
}

/// A variant's object that has been timed, and is not barred.
struct Candidate<'a> {
    pack: &'a Utf8PathBuf,
    gain: Gain,
    wins: bool,
}

fn decide_module(
    contest: &Contest,
    workloads: &[Evidence<'_>],
    faults: &[Fault],
    bar: Bar,
) -> ModuleDecision {
    let base_ms: f64 = workloads.iter().map(|evidence| evidence.base_ms(contest)).sum();
    let times = contest.variants.iter().map(|(pack, object)| {
        let other = object.filter(|object| *object != contest.base);
        let ratio = other.and_then(|object| evidence::compare(workloads, &[(contest, object)]));
        VariantTime {
            pack: pack.clone(),
            identical: *object == Some(contest.base),
            ms: ratio.map(|ratio| base_ms * ratio.log.exp()),
            gain: ratio.and_then(|ratio| ratio.gain()),
            fault: faults.iter().find(|fault| Some(fault.object) == other).map(|fault| fault.kind),
        }
    });
    let times: Vec<VariantTime> = times.collect();
    let has = |test: &dyn Fn(&VariantTime) -> bool| times.iter().any(test);

    let is_base_known = workloads.iter().all(|evidence| {
        let timings = evidence.base_timings(contest);
        let is_never_launched = timings == 0;
        is_never_launched || timings >= bar.base_timings
    });
    let slows_a_workload = |object: Sha256| {
        let alone = workloads.chunks(1).map(|one| evidence::compare(one, &[(contest, object)]));
        alone.filter_map(|ratio| ratio?.gain()).any(|gain| gain.high < 0.0)
    };
    let sound = times.iter().zip(&contest.variants).filter(|(time, _)| time.fault.is_none());
    let candidates = sound.filter_map(|(time, (_, object))| {
        let gain = time.gain?;
        let wins = is_base_known && bar.is_cleared_by(gain) && !slows_a_workload((*object)?);
        Some(Candidate { pack: &time.pack, gain, wins })
    });
    // Of two variants with one object, the first is taken.
    let best = candidates
        .rev()
        .max_by(|a, b| a.wins.cmp(&b.wins).then(a.gain.percent.total_cmp(&b.gain.percent)));
    let reason = match &best {
        Some(best) if best.wins => Reason::Faster,
        _ if has(&|time| time.fault == Some(FaultKind::FailedCheck)) => Reason::FailedCheck,
        _ if has(&|time| time.fault == Some(FaultKind::Crashed)) => Reason::Crashed,
        _ if has(&|time| time.ms.is_some() && time.gain.is_none()) => Reason::TooFewSamples,
        Some(best) if bar.is_cleared_by(best.gain) && is_base_known => Reason::SlowsAWorkload,
        Some(best) if bar.is_cleared_by(best.gain) => Reason::TooFewSamples,
        Some(best) if best.gain.percent > bar.min_gain_percent => Reason::WithinNoise,
        Some(_) => Reason::BelowMinGain,
        None if base_ms > 0.0 && has(&|time| time.identical) => Reason::Identical,
        None => Reason::Unmeasured,
    };
    ModuleDecision {
        id: contest.id.clone(),
        kernels: contest.symbols.iter().map(|symbol| kernel_name::readable(symbol)).collect(),
        base_ms: (base_ms > 0.0).then_some(base_ms),
        choice: best.as_ref().filter(|best| best.wins).map(|best| best.pack.clone()),
        reason,
        gain: best.map(|best| best.gain),
        times,
    }
}

fn summarise(variant: usize, contests: &[Contest], workloads: &[Evidence<'_>]) -> VariantSummary {
    let (same, other): (Vec<&Contest>, Vec<&Contest>) =
        contests.iter().partition(|contest| contest.variants[variant].1 == Some(contest.base));
    let of_variant: BTreeSet<Sha256> =
        other.iter().filter_map(|contest| contest.variants[variant].1).collect();
    let of_base: BTreeSet<Sha256> = contests.iter().map(|contest| contest.base).collect();
    let drifts = |is_counted: &dyn Fn(&Run) -> bool| -> Vec<f64> {
        let runs =
            workloads.iter().flat_map(|evidence| evidence.runs.iter().zip(&evidence.fit.drifts));
        runs.filter(|(run, _)| is_counted(run)).map(|(_, drift)| *drift).collect()
    };
    let with_it = drifts(&|run| run.times.iter().any(|time| of_variant.contains(&time.object)));
    let with_base = drifts(&|run| run.times.iter().all(|time| of_base.contains(&time.object)));
    let controls = same.iter().map(|contest| {
        workloads.iter().map(|evidence| evidence.timed_kernels(contest).len()).max().unwrap_or(0)
    });
    let control_kernels = controls.sum();
    let drift = mean(&with_it) - mean(&with_base);
    VariantSummary {
        pack: contests[0].variants[variant].0.clone(),
        runs: with_it.len(),
        control_kernels,
        drift_percent: (control_kernels > 0 && drift.is_finite()).then(|| drift.exp_m1() * 100.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::digest::Fnv;
    use crate::profiles::estimate::Launches;
    use crate::random::Random;
    use crate::tune::fitting::evidence::KernelTime;

    /// The share of 1,000 simulated modules that switch, from whole runs of the base and three variants.
    fn switched_share((controls, runs, drift): (u8, usize, f64), gain: f64) -> f64 {
        let mut random = Random(5);
        let object =
            |module: u8, pack: u8| Sha256::of([module, if module < controls { 0 } else { pack }]);
        let contests = (0..controls + 10).map(|module| Contest {
            id: ModuleId::Fatbin(Fnv(module.into())),
            symbols: vec![module.to_string()],
            base: object(module, 0),
            variants: (1..4).map(|pack| ("variant".into(), Some(object(module, pack)))).collect(),
        });
        let contests: Vec<_> = contests.collect();
        let mut run = |pack: u8| {
            let times = (0..controls + 10).map(|module| {
                let factor = if pack == 1 && module >= controls { 1.0 - gain } else { 1.0 };
                let typical = 1e5 * factor * if pack == 0 { 1.0 } else { 1.0 + drift };
                let mut launches = Launches::default();
                for order in 0..120 {
                    let warm_up = if order < 20 { 1.5 } else { 1.0 };
                    launches.add(order, random.launch_time(typical * warm_up), 120, &mut Random(0));
                }
                KernelTime {
                    object: object(module, pack),
                    symbol: module.to_string(),
                    time: launches.estimate().unwrap(),
                }
            });
            Run { loaded: BTreeSet::new(), times: times.collect() }
        };
        let mut switched = 0;
        for _ in 0..100 {
            let runs = [(0..4).cycle().take(4 * runs).map(&mut run).collect()];
            switched += decide(&contests, &fit_all(&runs), &[], Bar::new(0.5, 1))
                .modules
                .iter()
                .filter(|module| module.choice.is_some())
                .count();
        }
        switched as f64 / 1000.0
    }

    /// Controls, runs of each pack, and the drift of the variants' runs.
    const SETUPS: [(u8, usize, f64); 7] = [
        (1, 1, 0.0),
        (1, 1, -0.05),
        (1, 1, 0.05),
        (2, 1, -0.05),
        (5, 1, 0.05),
        (1, 2, -0.05),
        (0, 3, 0.0),
    ];

    #[test]
    fn at_most_one_percent_switch_when_nothing_differs() {
        for setup in SETUPS.into_iter().chain([(0, 1, -0.05)]) {
            assert!(switched_share(setup, 0.0) <= 0.01, "{setup:?}");
        }
    }

    #[test]
    fn at_least_95_percent_of_planted_gains_are_found() {
        for setup in SETUPS.into_iter().chain([(0, 1, 0.0)]) {
            assert!(switched_share(setup, 0.1) >= 0.95, "{setup:?}");
        }
    }
}
