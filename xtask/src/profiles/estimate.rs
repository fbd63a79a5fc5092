//! One kernel's time per launch in one run, unmoved by warm-up and outliers.
//!
//! It is the mean of the middle 60% of the launches, after the first half is dropped as warm-up. A kernel
//! with several sizes is timed at each, if each has a tenth of its launches. A stats file gives only a
//! mean, less its slowest and fastest launch. With fewer than 9 launches, or no spread in such a file, it
//! takes two runs of each pack to judge.

use serde::{Deserialize, Serialize};

use crate::formats::profile::Totals;
use crate::random::Random;

/// Fewer launches after warm-up say nothing about their own noise.
const FEWEST_SAMPLES: usize = 5;
/// Launches whose times lie this factor apart, with next to none between, are of different sizes.
const GAP_BETWEEN_SIZES: f64 = 1.3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub launches: f64,
    pub nanoseconds: f64,
    /// Of that time, relative to it. `None` with too few launches, or a stats file without a spread.
    pub variance: Option<f64>,
}

/// How many standard errors make half of a 99.7% interval: three, widened as Student's t is.
pub fn student_t(freedom: f64) -> f64 {
    const T: [(f64, f64); 13] = [
        (1.0, 235.8),
        (2.0, 19.21),
        (3.0, 9.22),
        (4.0, 6.62),
        (5.0, 5.51),
        (6.0, 4.90),
        (8.0, 4.28),
        (10.0, 3.96),
        (15.0, 3.59),
        (20.0, 3.42),
        (40.0, 3.20),
        (60.0, 3.13),
        (100.0, 3.08),
    ];
    T.iter().rev().find(|(at, _)| *at <= freedom + 0.1).map_or(T[0].1, |(_, t)| *t)
}

/// A variance from few samples may be far too small, so it is widened to be safe.
fn widened(variance: f64, freedom: f64) -> f64 {
    variance * (student_t(freedom) / student_t(f64::INFINITY)).powi(2)
}

/// An even random sample of a kernel's launches, so that a trace of any length fits in memory.
#[derive(Default)]
pub struct Launches {
    count: usize,
    /// Each with its place in the run.
    kept: Vec<(u64, f64)>,
    last: Option<(u64, f64)>,
}

impl Launches {
    pub fn kept(&self) -> usize {
        self.kept.len()
    }

    pub fn add(&mut self, order: u64, nanoseconds: f64, capacity: usize, random: &mut Random) {
        // A table of counters repeats a launch for each counter.
        if self.last == Some((order, nanoseconds)) {
            return;
        }
        self.last = Some((order, nanoseconds));
        self.count += 1;
        if self.kept.len() < capacity {
            self.kept.push((order, nanoseconds));
        } else if let Some(slot) = self.kept.get_mut(random.below(self.count)) {
            *slot = (order, nanoseconds);
        }
    }

    pub fn shrink(&mut self, capacity: usize, random: &mut Random) {
        while self.kept.len() > capacity {
            self.kept.swap_remove(random.below(self.kept.len()));
        }
        self.kept.shrink_to_fit();
    }

    /// Drops the first half as warm-up, and takes the typical time of each size in the rest.
    pub fn estimate(mut self) -> Option<Estimate> {
        let listed = self.kept.len();
        self.kept.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        self.kept.dedup();
        let launches = (self.count * self.kept.len()).checked_div(listed)? as f64;
        let mut times: Vec<f64> =
            self.kept[self.kept.len() / 2..].iter().map(|(_, time)| *time).collect();
        times.sort_unstable_by(f64::total_cmp);

        let sizes = split_by_size(&times, (times.len() / 10).max(FEWEST_SAMPLES));
        let counts: Vec<f64> = sizes.iter().map(|size| size.len() as f64).collect();
        let per_frame = whole_proportions(&counts);
        let parts = sizes
            .iter()
            .zip(per_frame.as_ref().unwrap_or(&counts))
            .map(|(size, count)| typical(size, *count));
        let parts: Vec<Estimate> = parts.collect();
        let mut whole = parts.iter().copied().reduce(Estimate::joined)?;
        if per_frame.is_none() {
            // The mix of sizes is then a matter of chance as well.
            let spread: f64 = parts
                .iter()
                .map(|part| part.launches * (part.nanoseconds / whole.nanoseconds - 1.0).powi(2))
                .sum();
            whole.variance =
                whole.variance.map(|variance| variance + spread / whole.launches.powi(2));
        }
        Some(Estimate { launches, ..whole })
    }
}

/// Cuts sorted times at each wide gap that leaves at least `fewest` on both sides.
fn split_by_size(times: &[f64], fewest: usize) -> Vec<&[f64]> {
    // A few outliers may lie in the gap.
    let stray = fewest / 8;
    let step = |at: &usize| times[*at] / times[at - 1];
    let gaps = (fewest..=times.len().saturating_sub(fewest))
        .filter(|at| times[at + stray] / times[at - 1 - stray] > GAP_BETWEEN_SIZES);
    match gaps.max_by(|a, b| step(a).total_cmp(&step(b))) {
        Some(at) => {
            [split_by_size(&times[..at], fewest), split_by_size(&times[at..], fewest)].concat()
        }
        None => vec![times],
    }
}

/// A frame launches each size a whole number of times. Rounding to that undoes where the run was cut.
fn whole_proportions(counts: &[f64]) -> Option<Vec<f64>> {
    let least = counts.iter().copied().reduce(f64::min)?;
    let scaled = |times: u8| counts.iter().map(move |count| count / least * f64::from(times));
    let times = (1..=3)
        .find(|times| scaled(*times).all(|count| (count / count.round() - 1.0).abs() < 0.07))?;
    Some(scaled(times).map(f64::round).collect())
}

/// The mean of the middle 60% of sorted times, with Yuen's standard error.
fn typical(times: &[f64], launches: f64) -> Estimate {
    let is_enough = times.len() >= FEWEST_SAMPLES;
    let cut = if is_enough { times.len() / 5 } else { (times.len() - 1) / 2 };
    let middle = &times[cut..times.len() - cut];
    let nanoseconds = mean(middle).max(1.0);
    let used = middle.len() as f64;
    let clamped: Vec<f64> = times
        .iter()
        .map(|time| time.clamp(middle[0], middle[middle.len() - 1]) / nanoseconds)
        .collect();
    let centre = mean(&clamped);
    let squares: f64 = clamped.iter().map(|time| (time - centre).powi(2)).sum();
    Estimate {
        launches,
        nanoseconds,
        variance: is_enough.then(|| widened(squares / (used * (used - 1.0)), used - 1.0)),
    }
}

impl Estimate {
    /// A stats file has only sums. Its slowest and fastest launch can still be taken out of them.
    pub fn of_totals(totals: Totals) -> Self {
        let launches = totals.calls as f64;
        let mut count = launches;
        let mut sum = totals.total;
        let mut squares =
            totals.deviation.map(|deviation| deviation.powi(2) * (count - 1.0) + sum * sum / count);
        if let Some((least, most)) =
            totals.extremes.filter(|(least, most)| count > 2.0 && least + most < sum)
        {
            (count, sum) = (count - 2.0, sum - least - most);
            squares = squares.map(|squares| squares - least * least - most * most);
        }
        let nanoseconds = sum / count;
        let variance = match squares {
            Some(squares) if count >= FEWEST_SAMPLES as f64 => {
                let excess = (squares / nanoseconds.powi(2) - count).max(0.0);
                Some(widened(excess / (count * (count - 1.0)), count - 1.0))
            }
            _ => None,
        };
        Self { launches, nanoseconds, variance }
    }

    /// With the cost of the launches of another phase. A few among many are warm-up.
    pub fn with_phase(self, phase: Self) -> Self {
        if phase.variance.is_none() && self.variance.is_some() {
            return self;
        }
        let both = self.joined(phase);
        let nanoseconds = both.nanoseconds * both.launches / self.launches;
        Self { launches: self.launches, nanoseconds, variance: both.variance }
    }

    /// Of two sets of launches of one kernel.
    pub fn joined(self, other: Self) -> Self {
        let launches = self.launches + other.launches;
        let [ours, theirs] = [self, other].map(|part| part.launches * part.nanoseconds);
        let total = ours + theirs;
        let variance = self
            .variance
            .zip(other.variance)
            .map(|(a, b)| (a * ours * ours + b * theirs * theirs) / (total * total));
        Self { launches, nanoseconds: total / launches, variance }
    }
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_with_several_sizes_costs_their_sum_wherever_the_run_is_cut() {
        let mut random = Random(3);
        for (frame, length) in [
            (&[400.0, 100.0, 25.0][..], 601),
            (&[900.0, 10.0, 10.0, 10.0, 10.0, 10.0], 1203),
            (&[50.0], 300),
        ] {
            let mut launches = Launches::default();
            for (order, time) in (0..length).zip(frame.iter().cycle()) {
                launches.add(order, random.launch_time(*time), 2000, &mut Random(0));
            }
            let estimate = launches.estimate().unwrap();
            assert!((estimate.nanoseconds / mean(frame) - 1.0).abs() < 0.012, "{estimate:?}");
            assert!(estimate.variance.unwrap().sqrt() < 0.006, "{estimate:?}");
        }
    }
}
