//! What to run next, and when to stop. Nothing here reads or writes a file.
//!
//! Each module is timed by itself, so one run can try another object in every module. First each
//! object gets one run, and the base's a second where it is about to lose. After that each module loads the object of which a further time would
//! say most. It depends on the evidence alone, so a tuning goes on where it was stopped.

use std::collections::BTreeSet;

use crate::formats::digest::Sha256;
use crate::pack::choices::Choices;
use crate::tune::deciding::decision::Bar;
use crate::tune::fitting::evidence::{self, Contest, Evidence};

/// The share of a workload's time that must be at stake for a further run, in the first two thirds
/// of the budget and in the last.
const WORTH_A_RUN: [f64; 2] = [0.0002, 0.005];

pub struct Schedule<'a> {
    pub contests: &'a [Contest],
    /// The objects that are not to be tried.
    pub barred: &'a BTreeSet<Sha256>,
    pub bar: Bar,
    /// The most runs of one workload that a module's contest may take.
    pub most_runs: usize,
}

/// How one contest stands.
struct Standing {
    /// Each object, with how much it needs further runs.
    needs: Vec<(Sha256, f64)>,
    /// The share of the module's time that further runs may still win.
    at_stake: f64,
    /// Whether a rival has clearly beaten the base's object.
    is_won: bool,
}

pub struct NextRun {
    pub choices: Choices,
    /// No decision can be made without it. Any other run only makes one surer.
    pub is_needed: bool,
}

impl Schedule<'_> {
    /// The pack for the next run of a workload, or `None` if that is not worth a run.
    pub fn next(&self, workloads: &[Evidence<'_>], workload: usize) -> Option<NextRun> {
        let evidence = &workloads[workload];
        let launched: Vec<&Contest> =
            self.contests.iter().filter(|contest| evidence.base_ms(contest) > 0.0).collect();
        let untried = |contest: &Contest| -> Vec<Sha256> {
            self.rivals(contest).into_iter().filter(|object| evidence.tries(*object) == 0).collect()
        };
        let most_untried = launched.iter().map(|contest| untried(contest).len()).max().unwrap_or(0);
        let mut choices = Choices::new();
        let mut at_stake = 0.0;
        let mut spent = 0;
        let mut lacks_a_base_run = false;
        for (place, contest) in launched.iter().enumerate() {
            let standing = self.standing(contest, workloads);
            let untried = untried(contest);
            let is_base_unsure = evidence.tries(contest.base) < self.bar.base_timings;
            lacks_a_base_run |= is_base_unsure && standing.is_won;
            // Modules are out of step with each other, or else drift would look like a variant's effect.
            let turn = place + evidence.runs.len();
            let object = if most_untried > 0 && turn % most_untried < untried.len() {
                untried[turn % untried.len()]
            } else if is_base_unsure {
                contest.base
            } else {
                let tried = standing.needs.iter().filter(|(object, _)| evidence.tries(*object) > 0);
                let urgency = |(object, need): &(Sha256, f64)| {
                    let nudge = if (*object == contest.base) == turn.is_multiple_of(2) {
                        1.01
                    } else {
                        1.0
                    };
                    need * nudge / evidence.tries(*object) as f64
                };
                tried
                    .max_by(|a, b| urgency(a).total_cmp(&urgency(b)))
                    .map_or(contest.base, |(object, _)| *object)
            };
            let folder = contest.rivals().into_iter().find(|(rival, _)| *rival == object);
            choices.extend(folder.map(|(_, folder)| (contest.id.clone(), folder.clone())));
            let runs: usize = contest
                .rivals()
                .iter()
                .map(|(rival, _)| *rival)
                .chain([contest.base])
                .map(|object| evidence.tries(object))
                .sum();
            if runs < self.most_runs && standing.at_stake > 0.0 {
                at_stake += standing.at_stake * evidence.base_ms(contest);
                spent = spent.max(runs);
            }
        }
        // Only a run shows whether a module is launched at all.
        let has_new_module = self.contests.iter().any(|contest| evidence.tries(contest.base) == 0);
        let total_ms: f64 = launched.iter().map(|contest| evidence.base_ms(contest)).sum();
        let worth_a_run = WORTH_A_RUN[usize::from(3 * spent >= 2 * self.most_runs)];
        let is_needed = has_new_module || most_untried > 0 || lacks_a_base_run;
        (is_needed || at_stake > worth_a_run * total_ms).then_some(NextRun { choices, is_needed })
    }

    fn rivals(&self, contest: &Contest) -> Vec<Sha256> {
        contest
            .rivals()
            .into_iter()
            .map(|(object, _)| object)
            .filter(|object| !self.barred.contains(object))
            .collect()
    }

    fn standing(&self, contest: &Contest, workloads: &[Evidence<'_>]) -> Standing {
        let compared = self.rivals(contest).into_iter().filter_map(|object| {
            Some((object, evidence::compare(workloads, &[(contest, object)])?))
        });
        let compared: Vec<_> = compared.collect();
        let Some(&(leader, best)) =
            compared.iter().min_by(|(_, a), (_, b)| a.log.total_cmp(&b.log))
        else {
            return Standing { needs: vec![(contest.base, 1.0)], at_stake: 0.0, is_won: false };
        };
        let Some((gain, doubt)) = best.gain().zip(best.doubt) else {
            // Only repeats can show its noise.
            return Standing {
                needs: vec![(contest.base, 1.0), (leader, 1.0)],
                at_stake: best.log.abs(),
                is_won: false,
            };
        };
        // The chance, roughly, that something which trails by `gap` is in truth ahead.
        let error = doubt.variance.sqrt();
        let chance = |gap: f64| 1.0 / (1.0 + (1.7 * gap / error).exp());
        let least_gain = (self.bar.min_gain_percent / 100.0).max(doubt.margin_squared.sqrt() / 2.0);
        let is_won = self.bar.is_cleared_by(gain);
        let may_win = chance(least_gain + best.log);

        let mut standing = Standing {
            needs: vec![(contest.base, if is_won { 0.3 } else { 1.0 }), (leader, 1.0)],
            at_stake: if is_won { 0.0 } else { may_win * least_gain.max(-best.log) },
            is_won,
        };
        for (object, ratio) in compared.into_iter().filter(|(object, _)| *object != leader) {
            let may_lead = chance(ratio.log - best.log);
            standing.needs.push((object, 2.0 * may_lead));
            standing.at_stake += may_win * may_lead * error;
        }
        standing
    }
}
