//! The objects that compete, the runs that timed them, and what those say of one object against
//! another. Nothing here reads or writes a file.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::model::{Doubt, Fit, Observation, Variances};
use crate::formats::digest::Sha256;
use crate::pack::collection::{Collection, ModuleId};
use crate::pack::kernel_index::KernelIndex;
use crate::profiles::estimate::{Estimate, mean};

/// Of a workload, the latest this many runs count. Fitting takes their number cubed.
pub const MOST_RUNS: usize = 150;

/// A module, and the objects that it could have.
pub struct Contest {
    pub id: ModuleId,
    pub symbols: Vec<String>,
    pub base: Sha256,
    /// Each variant's folder, with its object if it has the module.
    pub variants: Vec<(Utf8PathBuf, Option<Sha256>)>,
}

impl Contest {
    pub fn all(
        base: &Collection,
        index: &KernelIndex<ModuleId>,
        variants: &[&Collection],
    ) -> Vec<Self> {
        let mut symbols = BTreeMap::<&ModuleId, Vec<String>>::new();
        index.kernels.iter().for_each(|kernel| {
            symbols.entry(&kernel.module).or_default().push(kernel.symbol.clone())
        });
        let contests = symbols.into_iter().filter_map(|(id, symbols)| {
            let variants =
                variants.iter().map(|pack| (pack.folder.clone(), pack.digest(id))).collect();
            Some(Self { id: id.clone(), symbols, base: base.digest(id)?, variants })
        });
        contests.collect()
    }

    /// The other objects than the base's, each once, with the first variant that has it.
    pub fn rivals(&self) -> Vec<(Sha256, &Utf8PathBuf)> {
        let mut seen = BTreeSet::from([self.base]);
        let objects =
            self.variants.iter().filter_map(|(folder, object)| Some(((*object)?, folder)));
        objects.filter(|(object, _)| seen.insert(*object)).collect()
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// Every object of its pack, whether it was launched or not.
    pub loaded: BTreeSet<Sha256>,
    pub times: Vec<KernelTime>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct KernelTime {
    pub object: Sha256,
    pub symbol: String,
    pub time: Estimate,
}

/// The model of one workload's runs.
pub struct Evidence<'a> {
    pub runs: &'a [Run],
    pub fit: Fit,
    /// For each kernel of each object: its cell in the fit, and its launches in each run.
    cells: HashMap<(Sha256, &'a str), (usize, Vec<f64>)>,
}

/// One object's cost against the base's.
#[derive(Clone, Copy)]
pub struct Ratio {
    pub log: f64,
    /// `None` if the noise is unknown.
    pub doubt: Option<Doubt>,
}

/// Percent of the base's cost, with a 99.7% interval.
#[derive(Clone, Copy, Serialize)]
pub struct Gain {
    pub percent: f64,
    pub low: f64,
    pub high: f64,
}

impl std::fmt::Display for Gain {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:+.1}% [{:+.1}, {:+.1}]", self.percent, self.low, self.high)
    }
}

impl Ratio {
    pub fn gain(self) -> Option<Gain> {
        let margin = self.doubt?.margin_squared.sqrt();
        let percent = |log: f64| -log.min(10.0).exp_m1() * 100.0;
        Some(Gain {
            percent: percent(self.log),
            low: percent(self.log + margin),
            high: percent(self.log - margin),
        })
    }
}

impl<'a> Evidence<'a> {
    pub fn new(runs: &'a [Run], prior: Variances) -> Self {
        let runs = &runs[runs.len().saturating_sub(MOST_RUNS)..];
        let mut cells = HashMap::new();
        let mut observations = Vec::<Vec<Observation>>::new();
        for (run, KernelTime { object, symbol, time }) in runs
            .iter()
            .enumerate()
            .flat_map(|(at, run)| run.times.iter().map(move |time| (at, time)))
        {
            let (cell, launches) = cells.entry((*object, symbol.as_str())).or_insert_with(|| {
                observations.push(Vec::new());
                (observations.len() - 1, Vec::new())
            });
            launches.push(time.launches);
            observations[*cell].push(Observation {
                run,
                log: time.nanoseconds.ln(),
                variance: time.variance,
            });
        }
        Self { runs, fit: Fit::new(&observations, runs.len(), prior), cells }
    }

    /// The runs that loaded an object.
    pub fn tries(&self, object: Sha256) -> usize {
        self.runs.iter().filter(|run| run.loaded.contains(&object)).count()
    }

    /// The kernels of a module that were timed with the base's object: each with its cell and its
    /// milliseconds in a run.
    pub fn timed_kernels<'c>(&self, contest: &'c Contest) -> Vec<(&'c str, usize, f64)> {
        let kernels = contest.symbols.iter().filter_map(|symbol| {
            let (cell, launches) = self.cells.get(&(contest.base, symbol.as_str()))?;
            Some((
                symbol.as_str(),
                *cell,
                mean(launches) * self.fit.observed_level(*cell).exp() / 1e6,
            ))
        });
        kernels.collect()
    }

    /// The runs that timed a module with the base's object.
    pub fn base_timings(&self, contest: &Contest) -> usize {
        let cells =
            contest.symbols.iter().filter_map(|symbol| self.cells.get(&(contest.base, symbol)));
        cells.map(|(_, launches)| launches.len()).max().unwrap_or(0)
    }

    pub fn base_ms(&self, contest: &Contest) -> f64 {
        self.timed_kernels(contest).iter().fold(0.0, |sum, (.., ms)| sum + ms)
    }
}

/// The cost of some modules with other objects, against their cost with the base's, summed over
/// the workloads. `None` unless all that was timed with the base's was timed with those too.
pub fn compare(workloads: &[Evidence<'_>], modules: &[(&Contest, Sha256)]) -> Option<Ratio> {
    let (mut base_total, mut total) = (0.0, 0.0);
    let mut kernels = Vec::new();
    for (at, evidence) in workloads.iter().enumerate() {
        for (contest, object) in modules {
            for (symbol, base_cell, base_ms) in evidence.timed_kernels(contest) {
                let (cell, _) = evidence.cells.get(&(*object, symbol))?;
                let ms =
                    base_ms * (evidence.fit.level(*cell) - evidence.fit.level(base_cell)).exp();
                (base_total, total) = (base_total + base_ms, total + ms);
                kernels.push((at, [(base_cell, base_ms), (*cell, ms)]));
            }
        }
    }
    // Each level counts by its kernel's share of the cost. Workloads are independent.
    let doubt = workloads.iter().enumerate().try_fold(Doubt::default(), |sum, (at, evidence)| {
        let cell_pairs =
            kernels.iter().filter(|(workload, [base, other])| *workload == at && base.0 != other.0);
        let terms = cell_pairs.flat_map(|(_, [base, other])| {
            [(base.0, -base.1 / base_total), (other.0, other.1 / total)]
        });
        let doubt = evidence.fit.doubt(&Vec::from_iter(terms))?;
        Some(Doubt {
            variance: sum.variance + doubt.variance,
            margin_squared: sum.margin_squared + doubt.margin_squared,
        })
    });
    (total > 0.0).then(|| Ratio { log: (total / base_total).ln(), doubt })
}
