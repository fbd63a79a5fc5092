//! The *confirmation*: the written pack against the base, on runs that had no part in choosing it.
//! Picking the best of several noisy times flatters them, and these runs are free of that.

use serde::Serialize;

use super::evidence::{self, Contest, Evidence, Gain, Ratio, Run};
use super::model::Doubt;
use crate::formats::digest::Sha256;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Confirmation {
    pub expected_gain_percent: f64,
    /// `None` if the noise is unknown.
    pub measured_gain: Option<Gain>,
    /// The measured gain's interval lies above zero.
    pub confirmed: bool,
}

/// `pack` has each module's object, and `runs` are of the base and of that pack by turns.
pub fn confirm(pack: &[(&Contest, Sha256)], earlier: &Evidence<'_>, runs: &[Run]) -> Confirmation {
    let timed = |(contest, object): &&(&Contest, Sha256)| {
        evidence::compare(std::slice::from_ref(earlier), &[(contest, *object)]).is_some()
    };
    let known: Vec<_> = pack.iter().filter(timed).copied().collect();
    let expected = evidence::compare(std::slice::from_ref(earlier), &known);

    let evidence = Evidence::new(runs, earlier.fit.variances);
    let drifts = &evidence.fit.drifts;
    let pairs = (drifts.len() / 2) as f64;
    let slowdown =
        drifts.as_chunks().0.iter().map(|[base, tuned]| tuned - base).sum::<f64>() / pairs;
    let drift_variance = 2.0 * earlier.fit.variances.drift.variance / pairs;
    let mut measured = evidence::compare(std::slice::from_ref(&evidence), pack);
    // If even the modules that did not switch are slower than drift explains, the pack slows them.
    if slowdown > 3.0 * drift_variance.sqrt()
        && let Some(Ratio { log, doubt }) = &mut measured
    {
        *log += slowdown;
        *doubt = doubt.map(|own| Doubt {
            variance: own.variance + drift_variance,
            margin_squared: own.margin_squared + 9.0 * drift_variance,
        });
    }
    let measured_gain = measured.and_then(Ratio::gain);
    Confirmation {
        expected_gain_percent: expected.map_or(0.0, |ratio| -ratio.log.exp_m1() * 100.0),
        measured_gain,
        confirmed: measured_gain.is_some_and(|gain| gain.low > 0.0),
    }
}
