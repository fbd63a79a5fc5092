//! The *final timing*: the chosen pack against the base, on runs that had no part in choosing it.
//! Picking the best of several noisy times flatters them, and these runs are free of that. They also
//! show whether the recorded times still hold. Nothing here reads or writes a file.

use std::{fmt, slice};

use serde::Serialize;

use crate::formats::digest::Sha256;
use crate::pack::collection::ModuleId;
use crate::tune::fitting::evidence::{self, Contest, Evidence, Gain, Ratio, Run};
use crate::tune::fitting::model::Doubt;

/// A benchmark has changed if modules with this share of its time have come or gone.
const NOTABLE_SHARE: f64 = 0.02;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Confirmation {
    pub expected_gain_percent: f64,
    /// `None` if the noise is unknown.
    pub measured_gain: Option<Gain>,
    /// The measured gain's interval lies above zero.
    pub confirmed: bool,
    #[serde(skip)]
    pub verdict: Verdict,
    /// The modules that are clearly slower than with the base's objects.
    #[serde(skip)]
    pub slower_modules: Vec<ModuleId>,
    /// Whether modules that have not switched show that the GPU was as fast in the first run as in the next.
    #[serde(skip)]
    pub is_steady: bool,
}

impl fmt::Display for Confirmation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expected {:+.1}%, measured ", self.expected_gain_percent)?;
        match self.measured_gain {
            Some(gain) => write!(f, "{gain}"),
            None => f.write_str("with too few samples"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    AsExpected,
    /// The times that the pack was chosen by do not hold.
    Unexpected,
    Slower,
    /// A module that the base launched did not run with its new object.
    Untimed,
}

/// `pack` has each module's object, and `runs` are of the base and of that pack by turns.
pub fn confirm(pack: &[(&Contest, Sha256)], earlier: &Evidence<'_>, runs: &[Run]) -> Confirmation {
    let now = Evidence::new(runs, earlier.fit.variances);
    let expect = |modules: &[_]| evidence::compare(slice::from_ref(earlier), modules);
    // A pin has not been timed before.
    let known: Vec<_> = pack.iter().copied().filter(|pick| expect(&[*pick]).is_some()).collect();
    let expected = expect(&known);
    let measured = measure(&now, earlier, pack);

    let has_turned_slower = |pick: &&(&Contest, Sha256)| {
        let gain = evidence::compare(slice::from_ref(&now), &[**pick]).and_then(Ratio::gain);
        gain.is_some_and(|gain| gain.high < 0.0)
    };
    let is_unexpected = known.iter().any(|pick| has_turned_slower(&pick))
        || expected.zip(measure(&now, earlier, &known)).is_some_and(disagree)
        || unshared(pack, earlier, &now).max(unshared(pack, &now, earlier)) > NOTABLE_SHARE;
    let measured_gain = measured.and_then(Ratio::gain);
    let verdict = match measured {
        None => Verdict::Untimed,
        Some(ratio) if measured_gain.map_or(ratio.log > 0.0, |gain| gain.high < 0.0) => {
            Verdict::Slower
        }
        Some(_) if is_unexpected => Verdict::Unexpected,
        Some(_) => Verdict::AsExpected,
    };
    Confirmation {
        expected_gain_percent: expected.map_or(0.0, |ratio| -ratio.log.exp_m1() * 100.0),
        measured_gain,
        confirmed: measured_gain.is_some_and(|gain| gain.low > 0.0),
        verdict,
        slower_modules: pack
            .iter()
            .filter(has_turned_slower)
            .map(|(contest, _)| contest.id.clone())
            .collect(),
        is_steady: is_steady(runs, earlier),
    }
}

fn is_steady(runs: &[Run], earlier: &Evidence<'_>) -> bool {
    let [first, second, ..] = runs else { return false };
    let cost = |run: &Run, other: &Run| -> f64 {
        let controls = run.times.iter().filter(|timed| other.loaded.contains(&timed.object));
        controls.map(|timed| timed.time.launches * timed.time.nanoseconds).sum()
    };
    let one = cost(first, second);
    let other = cost(second, first);
    let margin = 3.0 * (2.0 * earlier.fit.variances.drift.variance).sqrt();
    one > 0.0 && (one / other).ln().abs() <= margin
}

/// If even the modules that did not switch are slower than drift explains, the pack slows them.
fn measure(
    now: &Evidence<'_>,
    earlier: &Evidence<'_>,
    modules: &[(&Contest, Sha256)],
) -> Option<Ratio> {
    let ratio = evidence::compare(slice::from_ref(now), modules)?;
    let pairs = now.fit.drifts.as_chunks().0;
    let slowdown = pairs.iter().map(|[base, tuned]| tuned - base).sum::<f64>() / pairs.len() as f64;
    let variance = 2.0 * earlier.fit.variances.drift.variance / pairs.len() as f64;
    if slowdown <= 3.0 * variance.sqrt() {
        return Some(ratio);
    }
    let doubt = ratio.doubt.map(|doubt| Doubt {
        variance: doubt.variance + variance,
        margin_squared: doubt.margin_squared + 9.0 * variance,
    });
    Some(Ratio { log: ratio.log + slowdown, doubt })
}

/// They lie further apart than their noise explains, or an expected gain does not show at all.
fn disagree((expected, measured): (Ratio, Ratio)) -> bool {
    let margins = expected.doubt.zip(measured.doubt);
    let margin_squared =
        margins.map_or(f64::INFINITY, |(a, b)| a.margin_squared + b.margin_squared);
    (measured.log - expected.log).powi(2) > margin_squared
        || (expected.log < 0.0 && measured.log >= 0.0)
}

/// The share of the time in `one` that goes to modules which `other` never launched.
fn unshared(pack: &[(&Contest, Sha256)], one: &Evidence<'_>, other: &Evidence<'_>) -> f64 {
    let contests = || pack.iter().map(|(contest, _)| *contest);
    let only_in_one = contests().filter(|contest| other.base_ms(contest) == 0.0);
    only_in_one.map(|contest| one.base_ms(contest)).sum::<f64>()
        / contests().map(|contest| one.base_ms(contest)).sum::<f64>()
}
