//! Which variant each module takes. Nothing here reads or writes a file.

use std::collections::{BTreeMap, BTreeSet};

use camino::Utf8PathBuf;
use serde::Serialize;

use super::compare::{self, ASSUMED_DRIFT, Comparison, Outcome, RUNS_WITHOUT_CONTROLS};
use super::estimate::mean;
use super::measurements::Run;
use crate::formats::digest::FatbinId;
use crate::formats::kernel_name;
use crate::formats::manifest::Manifest;
use crate::pack::choices::Choices;
use crate::pack::kernel_index::KernelId;
use crate::ui;

/// A variant and its runs.
pub struct Candidate {
    pub folder: Utf8PathBuf,
    /// The modules that ran with another object than the base's.
    different: BTreeSet<FatbinId>,
    /// The modules that ran with the base's very object.
    controls: BTreeSet<FatbinId>,
    pub runs: Vec<Run>,
}

impl Candidate {
    /// `measured` is the pack that ran, which may be the variant staged under the base's header.
    pub fn new(folder: Utf8PathBuf, base: &Manifest, measured: &Manifest) -> Self {
        let shared = base
            .modules()
            .filter_map(|(id, ours)| Some((id, measured.module(id)?.sha256 == ours.sha256)));
        let (same, other): (Vec<_>, Vec<_>) = shared.partition(|(_, same)| *same);
        let [controls, different] =
            [same, other].map(|modules| modules.into_iter().map(|(id, _)| id).collect());
        Self { folder, different, controls, runs: Vec::new() }
    }
}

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
    pub runs: usize,
    pub control_kernels: usize,
    /// How much slower the controls ran than with the base. It is taken out of the times.
    pub drift_percent: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModuleDecision {
    pub id: FatbinId,
    pub kernels: Vec<String>,
    /// Milliseconds per run of the base.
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
}

/// Percent of the base's cost, with a 99.7% interval.
#[derive(Clone, Copy, Serialize)]
pub struct Gain {
    pub percent: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    Faster,
    BelowMinGain,
    WithinNoise,
    TooFewSamples,
    Identical,
    Unmeasured,
    FailedCheck,
}

impl Decision {
    pub fn choices(&self) -> Choices {
        self.modules.iter().filter_map(|module| Some((module.id, module.choice.clone()?))).collect()
    }

    pub fn total_ms(&self) -> f64 {
        self.modules.iter().filter_map(|module| module.base_ms).sum()
    }

    pub fn expected_gain_percent(&self) -> f64 {
        let switched = self.modules.iter().filter(|module| module.choice.is_some());
        switched
            .filter_map(|module| Some(module.gain?.percent * module.base_ms? / self.total_ms()))
            .fold(0.0, |sum, gain| sum + gain)
    }

    pub fn return_to_base(&mut self, at_fault: &[FatbinId]) {
        for module in self.modules.iter_mut().filter(|module| at_fault.contains(&module.id)) {
            (module.choice, module.reason) = (None, Reason::FailedCheck);
        }
    }
}

/// `kernels` are the base's, grouped by module.
pub fn decide(
    kernels: &[KernelId],
    base: &[Run],
    candidates: &[Candidate],
    min_gain_percent: f64,
) -> Decision {
    let comparisons: Vec<Comparison<'_>> = candidates
        .iter()
        .map(|candidate| {
            let controls: Vec<&KernelId> = kernels
                .iter()
                .filter(|kernel| candidate.controls.contains(&kernel.module))
                .collect();
            Comparison::new(base, &candidate.runs, &controls)
        })
        .collect();
    let rivals: Vec<_> = candidates.iter().zip(&comparisons).collect();
    let by_module = kernels.chunk_by(|a, b| a.module == b.module);
    let mut modules: Vec<_> =
        by_module.map(|kernels| decide_module(kernels, base, &rivals, min_gain_percent)).collect();
    modules.sort_unstable_by(|a, b| b.base_ms.unwrap_or(0.0).total_cmp(&a.base_ms.unwrap_or(0.0)));

    let mut caveats = Vec::new();
    for (candidate, comparison) in rivals.iter().filter(|(_, comparison)| comparison.controls == 0)
    {
        let consequence = if comparison.assumes_drift() {
            format!(
                "its intervals are widened by {}% for drift; {RUNS_WITHOUT_CONTROLS} runs of it and of the base would measure that",
                ASSUMED_DRIFT * 100.0
            )
        } else {
            "drift is judged from the scatter of the runs".into()
        };
        caveats.push(format!(
            "`{}` has no controls (measured modules identical to the base's), so {consequence}",
            candidate.folder
        ));
    }
    let undecided: Vec<_> = modules
        .iter()
        .filter(|module| module.reason == Reason::TooFewSamples)
        .map(|module| module.id)
        .collect();
    if !undecided.is_empty() {
        caveats.push(format!(
            "too few samples to judge {}\nprofile more launches, or give two runs of each pack: a stats file without StdDev is one sample",
            ui::some_of(undecided)
        ));
    }
    let variants = rivals.iter().map(|(candidate, comparison)| VariantSummary {
        pack: candidate.folder.clone(),
        runs: candidate.runs.len(),
        control_kernels: comparison.controls,
        drift_percent: (comparison.controls > 0).then(|| comparison.drift().exp_m1() * 100.0),
    });
    Decision { variants: variants.collect(), modules, caveats }
}

fn decide_module(
    kernels: &[KernelId],
    base: &[Run],
    rivals: &[(&Candidate, &Comparison<'_>)],
    min_gain_percent: f64,
) -> ModuleDecision {
    let id = kernels[0].module;
    // A run that lacks a kernel was filtered or cut short, and says nothing of its launches.
    let launches: BTreeMap<&KernelId, f64> = kernels
        .iter()
        .filter_map(|kernel| {
            let counts: Vec<f64> =
                base.iter().filter_map(|run| Some(run.get(kernel)?.launches)).collect();
            (!counts.is_empty()).then(|| (kernel, mean(&counts)))
        })
        .collect();
    let launches: Vec<_> = launches.into_iter().collect();
    let costs: Vec<f64> =
        base.iter().filter_map(|run| Some(compare::cost(run, &launches)?.0.ln())).collect();
    let base_ms = (!launches.is_empty() && !costs.is_empty()).then(|| mean(&costs).exp() / 1e6);

    let times = rivals.iter().map(|(candidate, comparison)| {
        let mut time = VariantTime {
            pack: candidate.folder.clone(),
            identical: candidate.controls.contains(&id),
            ms: None,
            gain: None,
        };
        if let Some(base_ms) = base_ms
            && candidate.different.contains(&id)
            && let Outcome::Ratio { log, margin } = comparison.module(&launches)
        {
            let percent = |log: f64| -log.min(10.0).exp_m1() * 100.0;
            time.ms = Some(base_ms * log.exp());
            time.gain = margin.map(|margin| Gain {
                percent: percent(log),
                low: percent(log + margin),
                high: percent(log - margin),
            });
        }
        time
    });
    let times: Vec<VariantTime> = times.collect();

    let is_clear = |gain: &Gain| gain.percent > min_gain_percent && gain.low > 0.0;
    let judged = times.iter().filter_map(|time| Some((time.gain?, &time.pack)));
    let best = judged.max_by(|(a, _), (b, _)| {
        is_clear(a).cmp(&is_clear(b)).then(a.percent.total_cmp(&b.percent))
    });
    let reason = match best {
        Some((gain, _)) if is_clear(&gain) => Reason::Faster,
        _ if times.iter().any(|time| time.ms.is_some() && time.gain.is_none()) => {
            Reason::TooFewSamples
        }
        Some((gain, _)) if gain.percent > min_gain_percent => Reason::WithinNoise,
        Some(_) => Reason::BelowMinGain,
        None if base_ms.is_some() && times.iter().any(|time| time.identical) => Reason::Identical,
        None => Reason::Unmeasured,
    };
    ModuleDecision {
        id,
        kernels: kernels.iter().map(|kernel| kernel_name::readable(&kernel.symbol)).collect(),
        base_ms,
        choice: best.filter(|_| reason == Reason::Faster).map(|(_, pack)| pack.clone()),
        reason,
        gain: best.map(|(gain, _)| gain),
        times,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::digest::Fnv;
    use crate::random::Random;
    use crate::tune::estimate::Launches;

    struct Trial {
        controls: u64,
        runs: usize,
        drift: f64,
        gain: f64,
    }

    /// The share of 2,000 simulated modules that switch, with three variants to choose from.
    fn switched_share(trial: Trial) -> f64 {
        let mut random = Random(5);
        let kernels: Vec<_> = (0..trial.controls + 10)
            .map(|id| KernelId { module: Fnv(id), symbol: format!("k{id}") })
            .collect();
        let mut runs = |drift: f64, gain: f64| -> Vec<Run> {
            let mut measure = |kernel: &KernelId| {
                let typical = 1e5
                    * (1.0 + drift)
                    * if kernel.module.0 < trial.controls { 1.0 } else { 1.0 - gain };
                let mut launches = Launches::default();
                for order in 0..120 {
                    let warm_up = if order < 20 { 1.5 } else { 1.0 };
                    launches.add(order, random.launch_time(typical * warm_up), 120, &mut Random(0));
                }
                (kernel.clone(), launches.estimate().unwrap())
            };
            (0..trial.runs).map(|_| kernels.iter().map(&mut measure).collect()).collect()
        };
        let mut switched = 0;
        for _ in 0..200 {
            let candidates = [trial.gain, 0.0, 0.0].map(|gain| Candidate {
                folder: "variant".into(),
                controls: (0..trial.controls).map(Fnv).collect(),
                different: (trial.controls..trial.controls + 10).map(Fnv).collect(),
                runs: runs(trial.drift, gain),
            });
            switched += decide(&kernels, &runs(0.0, 0.0), &candidates, 2.0).choices().len();
        }
        let share = switched as f64 / 2000.0;
        println!(
            "controls {}, runs {}, drift {}, gain {}: {share} switch",
            trial.controls, trial.runs, trial.drift, trial.gain
        );
        share
    }

    const SETUPS: [(u64, usize, f64); 7] = [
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
        for (controls, runs, drift) in SETUPS.into_iter().chain([(0, 1, -0.05)]) {
            assert!(switched_share(Trial { controls, runs, drift, gain: 0.0 }) <= 0.01);
        }
    }

    #[test]
    fn at_least_95_percent_of_planted_gains_are_found() {
        for (controls, runs, drift) in SETUPS.into_iter().chain([(0, 1, 0.0)]) {
            assert!(switched_share(Trial { controls, runs, drift, gain: 0.1 }) >= 0.95);
        }
    }
}
