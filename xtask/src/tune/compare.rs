//! How much faster a module is in a variant, and how sure that is.
//!
//! Times are compared as logarithms, in which drift is a shift common to a whole run.

use super::estimate::{Noise, mean, squared_deviations};
use super::measurements::Run;
use crate::pack::kernel_index::KernelId;

/// Added to the margin when neither controls nor repeated runs show the real drift.
pub const ASSUMED_DRIFT: f64 = 0.05;
/// The runs of each pack from which their scatter stands in for controls.
pub const RUNS_WITHOUT_CONTROLS: usize = 3;

/// The runs of the base and of one variant.
pub struct Comparison<'a> {
    sides: [Vec<LevelledRun<'a>>; 2],
    /// The control kernels that every run measured well enough.
    pub controls: usize,
    /// How much a kernel's time varies between runs, beyond its own noise and the drift.
    excess: Noise,
}

struct LevelledRun<'a> {
    run: &'a Run,
    /// How much slower the controls ran than on average.
    level: f64,
    level_noise: Option<Noise>,
}

pub enum Outcome {
    /// The log of the variant's cost over the base's, with its margin if the noise is known.
    Ratio { log: f64, margin: Option<f64> },
    /// A kernel that the base launched is not in the variant's profiles.
    Unmeasured,
}

impl<'a> Comparison<'a> {
    pub fn new(base: &'a [Run], variant: &'a [Run], control_kernels: &[&KernelId]) -> Self {
        let runs: Vec<&Run> = base.iter().chain(variant).collect();
        let measured = control_kernels.iter().filter_map(|kernel| Control::of(kernel, &runs));
        let mut controls: Vec<Control> = measured.collect();
        // A control without known noise would hide what the others know.
        if controls.iter().any(Control::has_noise) {
            controls.retain(Control::has_noise);
        }
        let excess = excess_noise(&controls, runs.len());
        let weights = weights(&controls, excess.variance);
        let mut levelled = runs.iter().enumerate().map(|(at, run)| {
            let noises = controls
                .iter()
                .zip(&weights)
                .map(|(control, weight)| Some(control.noises[at]?.plus(excess).scaled(*weight)));
            LevelledRun { run, level: level(&controls, &weights, at), level_noise: sum(noises) }
        });
        let sides = [levelled.by_ref().take(base.len()).collect(), levelled.collect()];
        Self { sides, controls: controls.len(), excess }
    }

    /// The log of how much slower the controls ran with the variant.
    pub fn drift(&self) -> f64 {
        let [base, variant] = self
            .sides
            .each_ref()
            .map(|side| mean(&side.iter().map(|run| run.level).collect::<Vec<_>>()));
        variant - base
    }

    pub fn assumes_drift(&self) -> bool {
        self.controls == 0 && self.sides.iter().any(|side| side.len() < RUNS_WITHOUT_CONTROLS)
    }

    /// Compares a module, given the launches per run of each of its kernels.
    pub fn module(&self, kernels: &[(&KernelId, f64)]) -> Outcome {
        let [Some(base), Some(variant)] =
            self.sides.each_ref().map(|side| self.side(side, kernels))
        else {
            return Outcome::Unmeasured;
        };
        let assumed = if self.assumes_drift() { ASSUMED_DRIFT } else { 0.0 };
        let within = base.within.zip(variant.within).map(|(a, b)| a.plus(b));
        let between = base.between(&variant);
        let margin = match (within, between) {
            // Without controls, only the scatter of the runs shows the drift.
            (Some(within), Some(between)) if self.controls == 0 && assumed == 0.0 => {
                Some(within.margin().max(between.margin()))
            }
            (Some(within), Some(between)) => {
                // The scatter of a few runs is itself uncertain, so only its excess counts as such.
                let beyond =
                    Noise { variance: (between.variance - within.variance).max(0.0), ..between };
                Some(within.plus(Noise { freedom: beyond.freedom.max(4.0), ..beyond }).margin())
            }
            (Some(within), None) => Some(within.margin()),
            (None, Some(between)) if base.logs.len().min(variant.logs.len()) > 1 => {
                Some(between.margin())
            }
            (None, _) => None,
        };
        Outcome::Ratio {
            log: mean(&variant.logs) - mean(&base.logs),
            margin: margin.map(|margin| margin + assumed),
        }
    }

    fn side(&self, runs: &[LevelledRun<'_>], kernels: &[(&KernelId, f64)]) -> Option<Side> {
        let costs = runs.iter().filter_map(|levelled| {
            let (cost, noise) = cost(levelled.run, kernels)?;
            let noise = noise
                .zip(levelled.level_noise)
                .map(|(own, level)| own.plus(level).plus(self.excess));
            Some((cost.ln() - levelled.level, noise))
        });
        let (logs, noises): (Vec<f64>, Vec<Option<Noise>>) = costs.unzip();
        let within = sum(noises.into_iter()).map(|noise| noise.scaled(1.0 / logs.len() as f64));
        (!logs.is_empty()).then_some(Side { logs, within })
    }
}

/// A module's cost in each run of one pack, and the noise of their mean.
struct Side {
    logs: Vec<f64>,
    within: Option<Noise>,
}

impl Side {
    /// The noise of the difference of two means, judged by the scatter of the runs alone.
    fn between(&self, other: &Self) -> Option<Noise> {
        let (ours, theirs) = (self.logs.len() as f64, other.logs.len() as f64);
        let freedom = ours + theirs - 2.0;
        let pooled = (squared_deviations(&self.logs) + squared_deviations(&other.logs)) / freedom;
        (freedom > 0.0).then_some(Noise { variance: pooled * (1.0 / ours + 1.0 / theirs), freedom })
    }
}

fn sum(mut noises: impl Iterator<Item = Option<Noise>>) -> Option<Noise> {
    noises.try_fold(Noise::NONE, |sum, noise| Some(sum.plus(noise?)))
}

/// A module's nanoseconds in one run, and their noise.
pub fn cost(run: &Run, kernels: &[(&KernelId, f64)]) -> Option<(f64, Option<Noise>)> {
    let parts = kernels.iter().map(|(kernel, launches)| {
        run.get(kernel).map(|estimate| (launches * estimate.nanoseconds, estimate.noise))
    });
    let parts: Vec<(f64, Option<Noise>)> = parts.collect::<Option<_>>()?;
    let total: f64 = parts.iter().map(|(cost, _)| cost).sum();
    // A kernel that ran once or twice may be off by half. That matters only if it is more than a trifle.
    let unknown_share = parts
        .iter()
        .filter(|(_, noise)| noise.is_none())
        .map(|(cost, _)| cost / total)
        .sum::<f64>();
    let unknown = Noise { variance: 0.25, freedom: f64::INFINITY }.scaled(unknown_share);
    let noise = parts
        .iter()
        .filter_map(|(cost, noise)| Some(noise.as_ref()?.scaled(cost / total)))
        .fold(unknown, Noise::plus);
    Some((total, (unknown_share < 0.1).then_some(noise)))
}

/// A kernel with the same code in both packs. It has a value for each run.
struct Control {
    /// Its log time, less its mean over the runs.
    offsets: Vec<f64>,
    noises: Vec<Option<Noise>>,
}

impl Control {
    fn of(kernel: &KernelId, runs: &[&Run]) -> Option<Self> {
        let estimates: Vec<_> = runs.iter().map(|run| run.get(kernel)).collect::<Option<_>>()?;
        let logs: Vec<f64> = estimates.iter().map(|estimate| estimate.nanoseconds.ln()).collect();
        let centre = mean(&logs);
        let control = Self {
            offsets: logs.iter().map(|log| log - centre).collect(),
            noises: estimates.iter().map(|estimate| estimate.noise).collect(),
        };
        // With two runs of each pack, their scatter can stand in for unknown noise.
        (control.has_noise() || runs.len() >= 4).then_some(control)
    }

    fn has_noise(&self) -> bool {
        self.noises.iter().all(Option::is_some)
    }

    fn variance(&self) -> f64 {
        sum(self.noises.iter().copied())
            .map_or(1.0, |noise| noise.variance / self.noises.len() as f64)
    }
}

/// Steadier controls count for more. The weights add up to 1.
fn weights(controls: &[Control], excess: f64) -> Vec<f64> {
    let raw: Vec<f64> =
        controls.iter().map(|control| 1.0 / (control.variance() + excess)).collect();
    let total: f64 = raw.iter().sum();
    raw.iter().map(|weight| weight / total).collect()
}

fn level(controls: &[Control], weights: &[f64], run: usize) -> f64 {
    controls.iter().zip(weights).map(|(control, weight)| control.offsets[run] * weight).sum()
}

/// How far the controls disagree about the drift, beyond their own noise (DerSimonian and Laird).
fn excess_noise(controls: &[Control], runs: usize) -> Noise {
    if controls.len() < 2 {
        return Noise::NONE;
    }
    let weights = weights(controls, 0.0);
    let mut disagreement = 0.0;
    for run in 0..runs {
        let level = level(controls, &weights, run);
        disagreement += controls
            .iter()
            .map(|control| (control.offsets[run] - level).powi(2) / control.variance())
            .sum::<f64>();
    }
    let freedom = ((controls.len() - 1) * (runs - 1)) as f64;
    let precision: f64 = controls.iter().map(|control| 1.0 / control.variance()).sum();
    let scale = precision
        * (1.0 - weights.iter().map(|weight| weight * weight).sum::<f64>())
        * (runs - 1) as f64;
    // Two controls often disagree by chance; with their true freedom of 1, that would veto every switch.
    Noise { variance: ((disagreement - freedom) / scale).max(0.0), freedom: freedom.max(10.0) }
}
