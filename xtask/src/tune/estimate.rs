//! One kernel's time per launch in one run, unmoved by warm-up and outliers.

use crate::formats::profile::Totals;
use crate::random::Random;

/// Fewer launches after warm-up say nothing about their own noise.
const FEWEST_SAMPLES: usize = 5;
/// Timers tick, so equal times do not mean that there is no noise.
const LEAST_VARIANCE: f64 = 0.0005 * 0.0005;

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub launches: f64,
    pub nanoseconds: f64,
    /// `None` with too few launches, or a stats file that gives no spread.
    pub noise: Option<Noise>,
}

/// The uncertainty of a time, relative to that time.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    pub variance: f64,
    /// Degrees of freedom: how well the variance itself is known.
    pub freedom: f64,
}

impl Noise {
    pub const NONE: Self = Self { variance: 0.0, freedom: f64::INFINITY };

    pub fn scaled(self, factor: f64) -> Self {
        Self { variance: self.variance * factor * factor, ..self }
    }

    /// Of the sum of two independent values (Welch and Satterthwaite).
    pub fn plus(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let doubt = self.variance.powi(2) / self.freedom + other.variance.powi(2) / other.freedom;
        Self {
            variance,
            freedom: if doubt > 0.0 { variance.powi(2) / doubt } else { f64::INFINITY },
        }
    }

    /// Half of a 99.7% interval: three standard errors, widened as Student's t is.
    pub fn margin(self) -> f64 {
        const T: [(f64, f64); 12] = [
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
            (100.0, 3.08),
        ];
        let t = T
            .iter()
            .rev()
            .find(|(freedom, _)| *freedom <= self.freedom + 1e-6)
            .map_or(T[0].1, |(_, t)| *t);
        t * self.variance.sqrt()
    }
}

/// An even random sample of a kernel's launches, so that a trace of any length fits in memory.
#[derive(Default)]
pub struct Launches {
    count: usize,
    /// Each with its place in the run.
    kept: Vec<(u64, f64)>,
}

impl Launches {
    pub fn kept(&self) -> usize {
        self.kept.len()
    }

    pub fn add(&mut self, order: u64, nanoseconds: f64, capacity: usize, random: &mut Random) {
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

    /// Drops the first half as warm-up, and takes the mean of the middle 60% of the rest.
    pub fn estimate(mut self) -> Option<Estimate> {
        self.kept.sort_unstable_by_key(|(order, _)| *order);
        let mut times: Vec<f64> =
            self.kept[self.kept.len() / 2..].iter().map(|(_, time)| *time).collect();
        times.sort_unstable_by(f64::total_cmp);
        let cut = if times.len() < FEWEST_SAMPLES {
            times.len().saturating_sub(1) / 2
        } else {
            times.len() / 5
        };
        let middle = &times[cut..times.len() - cut];
        let (least, most) = (*middle.first()?, *middle.last()?);
        let nanoseconds = mean(middle).max(1.0);

        // Yuen's standard error of a trimmed mean.
        let clamped: Vec<f64> =
            times.iter().map(|time| time.clamp(least, most) / nanoseconds).collect();
        let used = middle.len() as f64;
        let noise = (times.len() >= FEWEST_SAMPLES).then(|| Noise {
            variance: (squared_deviations(&clamped) / (used * (used - 1.0))).max(LEAST_VARIANCE),
            freedom: used - 1.0,
        });
        Some(Estimate { launches: self.count as f64, nanoseconds, noise })
    }
}

impl Estimate {
    /// A stats file has only sums. Its slowest and fastest launch can still be taken out of them.
    pub fn of_totals(totals: Totals) -> Self {
        let launches = totals.calls as f64;
        let (mut count, mut sum) = (launches, totals.total);
        let mut squares =
            totals.deviation.map(|deviation| deviation.powi(2) * (count - 1.0) + sum * sum / count);
        if let Some((least, most)) =
            totals.extremes.filter(|(least, most)| count > 2.0 && least + most < sum)
        {
            (count, sum) = (count - 2.0, sum - least - most);
            squares = squares.map(|squares| squares - least * least - most * most);
        }
        let nanoseconds = sum / count;
        let noise = squares.filter(|_| count >= FEWEST_SAMPLES as f64).map(|squares| Noise {
            variance: ((squares / nanoseconds.powi(2) - count) / (count * (count - 1.0)))
                .max(LEAST_VARIANCE),
            freedom: count - 1.0,
        });
        Self { launches, nanoseconds, noise }
    }

    /// Of one kernel that a profile lists twice.
    pub fn joined(self, other: Self) -> Self {
        let launches = self.launches + other.launches;
        let costs = [self, other].map(|part| part.launches * part.nanoseconds);
        let total = costs[0] + costs[1];
        let noise = self
            .noise
            .zip(other.noise)
            .map(|(a, b)| a.scaled(costs[0] / total).plus(b.scaled(costs[1] / total)));
        Self { launches, nanoseconds: total / launches, noise }
    }
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub fn squared_deviations(values: &[f64]) -> f64 {
    let centre = mean(values);
    values.iter().map(|value| (value - centre).powi(2)).sum()
}
