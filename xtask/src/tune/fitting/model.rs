//! The one statistical model. For the log of a kernel's time in a run:
//!
//! ```text
//! log time = level of its cell + drift of the run + noise
//! ```
//!
//! A *cell* is one kernel of one object. The *drift* is how slow the whole GPU was in that run; it
//! is a random effect, so runs that share no object are still comparable, only less surely. The
//! noise is what the launches themselves show, and a *scatter* from run to run beyond that. Levels
//! and drifts come from weighted least squares, and the variances from what is left over.
//!
//! Modules that kept their object from one run to the next pin the drift down. Until the runs show
//! otherwise, it is taken as 1.3%, and the scatter as 0.5%. A run that fits badly counts for less, and one
//! that is far slower than the rest was *cold*, and says nothing of the drift.

use crate::profiles::estimate::{mean, student_t};

const ITERATIONS: usize = 30;
/// A run whose leftovers are this many times too large was disturbed, and counts for that much less.
const DISTURBED: f64 = 2.5;
/// A run that is slower than the others by this many of their deviations was on a cold GPU.
const COLD: f64 = 5.0;
/// The drift of a cold run may be anything, and says nothing of the others'.
const COLD_VARIANCE: f64 = 10.0;
/// For a time that comes without any spread, until repeated runs show one.
const UNKNOWN_VARIANCE: f64 = 0.5 * 0.5;
const LEAST_VARIANCE: f64 = 0.0005 * 0.0005;

pub struct Observation {
    pub run: usize,
    pub log: f64,
    /// As its launches show it. `None` if they are too few.
    pub variance: Option<f64>,
}

/// A variance, and the number of observations that it is worth.
#[derive(Clone, Copy)]
pub struct Belief {
    pub variance: f64,
    freedom: f64,
}

#[derive(Clone, Copy)]
pub struct Variances {
    scatter: Belief,
    pub drift: Belief,
    /// The whole noise of the observations that state none.
    unstated: Belief,
}

/// What is assumed before any run, and soon outweighed. d4r's runs differ by about 1%.
pub const ASSUMED: Variances = Variances {
    scatter: Belief { variance: 0.005 * 0.005, freedom: 2.0 },
    drift: Belief { variance: 0.013 * 0.013, freedom: 2.0 },
    unstated: Belief { variance: UNKNOWN_VARIANCE, freedom: 0.0 },
};

#[derive(Default)]
struct Cell {
    level: f64,
    weight: f64,
    /// Each run's part of that weight.
    shares: Vec<(usize, f64)>,
    is_unstated: bool,
}

pub struct Fit {
    cells: Vec<Cell>,
    pub drifts: Vec<f64>,
    drift_covariance: Vec<Vec<f64>>,
    pub variances: Variances,
}

/// How unsure a sum of levels is.
#[derive(Clone, Copy, Default)]
pub struct Doubt {
    pub variance: f64,
    /// Half of its 99.7% interval, squared.
    pub margin_squared: f64,
}

impl Fit {
    /// `cells` holds each cell's observations.
    pub fn new(cells: &[Vec<Observation>], runs: usize, prior: Variances) -> Self {
        let mut is_cold = vec![false; runs];
        let mut fit = Self::converge(cells, prior, &is_cold);
        // Among few runs, a cold one widens every interval, and so hides that it stands out.
        while let Some(run) = far_slower_run(cells, prior.drift, &is_cold) {
            is_cold[run] = true;
            let without = Self::converge(cells, prior, &is_cold);
            let variance = without.variances.drift.variance + without.drift_covariance[run][run];
            if without.drifts[run] < COLD * variance.sqrt() {
                break;
            }
            fit = without;
        }
        fit
    }

    fn converge(cells: &[Vec<Observation>], prior: Variances, is_cold: &[bool]) -> Self {
        let mut variances = prior;
        let mut disturbances = vec![1.0; is_cold.len()];
        for _ in 1..ITERATIONS {
            let fit = Self::solve(cells, variances, &disturbances, is_cold);
            (variances, disturbances) =
                fit.estimate_variances(cells, prior, &disturbances, is_cold);
        }
        Self::solve(cells, variances, &disturbances, is_cold)
    }

    pub fn level(&self, cell: usize) -> f64 {
        self.cells[cell].level
    }

    /// The level with the drift of its own runs left in.
    pub fn observed_level(&self, cell: usize) -> f64 {
        let Cell { level, shares, .. } = &self.cells[cell];
        level + shares.iter().map(|(run, share)| share * self.drifts[*run]).sum::<f64>()
    }

    /// Of a sum of levels, each with its factor. `None` if it rests on times whose noise is unknown.
    pub fn doubt(&self, terms: &[(usize, f64)]) -> Option<Doubt> {
        let mut by_run = vec![0.0; self.drifts.len()];
        let (mut variance, mut unstated, mut unrepeated) = (0.0, 0.0, 0.0);
        for &(cell, factor) in terms {
            let cell = &self.cells[cell];
            variance += factor * factor / cell.weight;
            if cell.is_unstated {
                unstated += factor.abs();
                unrepeated += if cell.shares.len() == 1 { factor.abs() } else { 0.0 };
            }
            cell.shares.iter().for_each(|(run, share)| by_run[*run] += factor * share);
        }
        variance += self.drift_variance(&Vec::from_iter(by_run.into_iter().enumerate()));
        // A kernel that ran once or twice matters only if it is more than a trifle.
        let freedom = if unstated > 0.2 {
            self.variances.unstated.freedom
        } else {
            self.variances.scatter.freedom.max(20.0)
        };
        (freedom > 0.9 && unrepeated <= 0.2)
            .then(|| Doubt { variance, margin_squared: variance * student_t(freedom).powi(2) })
    }

    fn drift_variance(&self, terms: &[(usize, f64)]) -> f64 {
        let row = |run: usize| {
            terms
                .iter()
                .map(|(other, factor)| factor * self.drift_covariance[run][*other])
                .sum::<f64>()
        };
        terms.iter().map(|(run, factor)| factor * row(*run)).sum()
    }

    /// Each level is its cell's mean less the drifts, so only the drifts need a system of equations.
    fn solve(
        observed: &[Vec<Observation>],
        variances: Variances,
        disturbances: &[f64],
        is_cold: &[bool],
    ) -> Self {
        let runs = disturbances.len();
        let mut matrix = vec![vec![0.0; runs]; runs];
        let mut sums = vec![0.0; runs];
        for (run, is_cold) in is_cold.iter().enumerate() {
            let variance = if *is_cold { COLD_VARIANCE } else { variances.drift.variance };
            matrix[run][run] = 1.0 / variance;
        }
        let mut cells = Vec::new();
        for observations in observed {
            let weights =
                observations.iter().map(|seen| variances.weight(seen) / disturbances[seen.run]);
            let weight: f64 = weights.clone().sum();
            let shares: Vec<_> = observations
                .iter()
                .zip(weights)
                .map(|(seen, share)| (seen.run, share / weight))
                .collect();
            let level: f64 =
                observations.iter().zip(&shares).map(|(seen, (_, share))| seen.log * share).sum();
            for (seen, (run, share)) in observations.iter().zip(&shares) {
                sums[*run] += weight * share * (seen.log - level);
                matrix[*run][*run] += weight * share;
                shares.iter().for_each(|(other, its)| matrix[*run][*other] -= weight * share * its);
            }
            cells.push(Cell {
                level,
                weight,
                shares,
                is_unstated: observations.iter().all(|seen| seen.variance.is_none()),
            });
        }
        let drift_covariance = invert(matrix);
        let drifts: Vec<f64> = drift_covariance
            .iter()
            .map(|row| row.iter().zip(&sums).map(|(a, b)| a * b).sum())
            .collect();
        for cell in &mut cells {
            cell.level -= cell.shares.iter().map(|(run, share)| share * drifts[*run]).sum::<f64>();
        }
        Self { cells, drifts, drift_covariance, variances }
    }

    /// One step towards the variances that explain the leftovers (restricted maximum likelihood).
    fn estimate_variances(
        &self,
        observed: &[Vec<Observation>],
        prior: Variances,
        disturbances: &[f64],
        is_cold: &[bool],
    ) -> (Variances, Vec<f64>) {
        let now = self.variances;
        let [mut scatter, mut drift, mut unstated] = [
            (now.scatter, prior.scatter),
            (now.drift, prior.drift),
            (now.unstated, prior.unstated),
        ]
        .map(|(now, prior)| Tally::new(now, prior));
        let mut by_run = vec![(0.0, 0.0); disturbances.len()];
        for (cell, observations) in self.cells.iter().zip(observed) {
            let of_level = self.drift_variance(&cell.shares);
            for seen in observations {
                let run = seen.run;
                let weight = now.weight(seen);
                let shared: f64 = cell
                    .shares
                    .iter()
                    .map(|(other, share)| share * self.drift_covariance[run][*other])
                    .sum();
                let fitted_variance =
                    1.0 / cell.weight + self.drift_covariance[run][run] - 2.0 * shared + of_level;
                // The part of the observation that the fit did not use up.
                let freedom = (1.0 - fitted_variance * weight / disturbances[run]).max(0.0);
                let squared = (seen.log - cell.level - self.drifts[run]).powi(2) * weight;
                let tally = if seen.variance.is_some() { &mut scatter } else { &mut unstated };
                tally.add(squared / disturbances[run], freedom, weight);
                by_run[run] = (by_run[run].0 + squared, by_run[run].1 + freedom);
            }
        }
        for (run, value) in self.drifts.iter().enumerate().filter(|(run, _)| !is_cold[*run]) {
            let weight = 1.0 / now.drift.variance;
            drift.add(
                value * value * weight,
                (1.0 - self.drift_covariance[run][run] * weight).max(0.0),
                weight,
            );
        }
        // Two more observations, as expected, keep a run with few kernels from standing out by chance.
        let excess = by_run.iter().map(|(squared, freedom)| (squared + 2.0) / (freedom + 2.0));
        let disturbances =
            excess.map(|excess| if excess > DISTURBED { excess } else { 1.0 }).collect();
        (
            Variances {
                scatter: scatter.belief(),
                drift: drift.belief(),
                unstated: unstated.belief(),
            },
            disturbances,
        )
    }
}

/// The run whose times lie furthest above their cells' best, if that is so far that it may be cold.
fn far_slower_run(cells: &[Vec<Observation>], usual: Belief, is_cold: &[bool]) -> Option<usize> {
    let mut lags = vec![Vec::new(); is_cold.len()];
    for observations in cells.iter().filter(|cell| cell.len() > 1) {
        let best = observations.iter().map(|seen| seen.log).fold(f64::INFINITY, f64::min);
        observations.iter().for_each(|seen| lags[seen.run].push(seen.log - best));
    }
    let lags = lags.iter().map(|lag| mean(lag)).enumerate();
    let far = lags.filter(|(run, lag)| !is_cold[*run] && *lag > COLD * usual.variance.sqrt());
    far.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(run, _)| run)
}

impl Variances {
    fn weight(&self, seen: &Observation) -> f64 {
        1.0 / seen.variance.map_or(self.unstated.variance, |stated| stated + self.scatter.variance)
    }
}

/// Squared leftovers, found and expected. Their ratio corrects a variance.
struct Tally {
    variance: f64,
    found: f64,
    expected: f64,
    freedom: f64,
}

impl Tally {
    fn new(now: Belief, prior: Belief) -> Self {
        let mut tally = Self { variance: now.variance, found: 0.0, expected: 0.0, freedom: 0.0 };
        tally.add(prior.freedom * prior.variance / now.variance, prior.freedom, 1.0 / now.variance);
        tally
    }

    fn add(&mut self, squared: f64, freedom: f64, weight: f64) {
        self.found += squared * weight;
        self.expected += freedom * weight;
        self.freedom += freedom;
    }

    fn belief(&self) -> Belief {
        let variance = if self.freedom > 0.9 {
            self.variance * self.found / self.expected
        } else {
            UNKNOWN_VARIANCE
        };
        Belief { variance: variance.max(LEAST_VARIANCE), freedom: self.freedom }
    }
}

/// Gauss-Jordan in place. The matrix is positive definite, so it needs no pivoting.
fn invert(mut matrix: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    for at in 0..matrix.len() {
        let pivot = std::mem::replace(&mut matrix[at][at], 1.0);
        matrix[at].iter_mut().for_each(|value| *value /= pivot);
        let pivot_row = matrix[at].clone();
        for (_, row) in matrix.iter_mut().enumerate().filter(|(other, _)| *other != at) {
            let factor = std::mem::take(&mut row[at]);
            row.iter_mut().zip(&pivot_row).for_each(|(value, by)| *value -= factor * by);
        }
    }
    matrix
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Variances so well known that the data does not move them.
    fn fixed(scatter: f64, drift: f64) -> Variances {
        let belief = |deviation: f64| Belief { variance: deviation * deviation, freedom: 1e12 };
        Variances { scatter: belief(scatter), drift: belief(drift), ..ASSUMED }
    }

    fn cell(seen: &[(usize, f64)]) -> Vec<Observation> {
        seen.iter().map(|&(run, log)| Observation { run, log, variance: Some(0.0) }).collect()
    }

    #[track_caller]
    fn assert_gap(fit: &Fit, gap: f64, variance: f64) {
        let found =
            (fit.level(1) - fit.level(0), fit.doubt(&[(1, 1.0), (0, -1.0)]).unwrap().variance);
        assert!(
            (found.0 - gap).abs() < 1e-4 && (found.1 / variance - 1.0).abs() < 1e-3,
            "{found:?}"
        );
    }

    #[test]
    fn a_control_takes_the_drift_out_as_a_difference_of_differences() {
        let cells = [cell(&[(0, 1.0)]), cell(&[(1, 0.95)]), cell(&[(0, 2.0), (1, 2.05)])];
        assert_gap(&Fit::new(&cells, 2, fixed(0.01, 10.0)), -0.1, 4e-4);
    }

    #[test]
    fn without_a_control_the_drift_of_both_runs_is_in_the_doubt() {
        let fit = Fit::new(&[cell(&[(0, 1.0)]), cell(&[(1, 0.9)])], 2, fixed(0.01, 0.02));
        assert_gap(&fit, -0.1, 2.0 * (1e-4 + 4e-4));
    }

    #[test]
    fn two_modules_that_take_turns_are_each_others_control() {
        // The runs drift by 0, 0.1, 0.2 and 0.3. The variants differ by -0.1 and +0.2.
        let cells = [
            cell(&[(0, 0.0), (1, 0.1)]),
            cell(&[(2, 0.1), (3, 0.2)]),
            cell(&[(0, 0.0), (2, 0.2)]),
            cell(&[(1, 0.3), (3, 0.5)]),
        ];
        assert_gap(&Fit::new(&cells, 4, fixed(0.01, 10.0)), -0.1, 2e-4);
    }

    #[test]
    fn a_cold_run_among_few_does_not_hide_a_gain() {
        let cells = [cell(&[(0, 0.7), (2, 0.0)]), cell(&[(1, -0.2), (3, -0.2)])];
        let fit = Fit::new(&cells, 4, ASSUMED);
        let doubt = fit.doubt(&[(1, 1.0), (0, -1.0)]).unwrap();
        assert!((fit.level(1) - fit.level(0) + 0.2).abs() < 0.01);
        assert!(doubt.margin_squared.sqrt() < 0.07);
    }

    #[test]
    fn unstated_noise_is_the_pooled_variance_of_a_t_test() {
        let unstated = |seen: [(usize, f64); 3]| {
            Vec::from(seen.map(|(run, log)| Observation { run, log, variance: None }))
        };
        let cells =
            [unstated([(0, 0.0), (1, 0.1), (2, 0.2)]), unstated([(3, 1.0), (4, 1.1), (5, 1.2)])];
        let fit = Fit::new(&cells, 6, fixed(0.01, 1e-6));
        assert_gap(&fit, 1.0, 0.01 * 2.0 / 3.0);
        assert!((fit.variances.unstated.freedom - 4.0).abs() < 0.01);
    }
}
