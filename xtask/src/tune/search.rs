//! The loop of a tuning with commands: measure, choose, check, time the result, and go round again
//! until nothing speaks against it.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::deciding::confirmation::{self, Confirmation, Verdict};
use super::deciding::decision::{self, Bar, Decision};
use super::failures::session::Session;
use super::failures::validation::Checks;
use super::fitting::evidence::{MOST_RUNS, Run};
use super::measuring::schedule::Schedule;
use super::outputs::choices_file::ChoicesFile;
use super::outputs::record::FaultKind;
use super::outputs::trials::{self, Trials};
use crate::formats::digest::Sha256;
use crate::pack::choices::Choices;
use crate::ui::{self, Progress};

pub struct Search<'a, 'f> {
    session: &'a mut Session<'f>,
    file: &'a ChoicesFile,
    bar: Bar,
    /// The runs of one workload, and the pairs of those that its final timing takes.
    budget: usize,
    pairs: usize,
    /// For each workload.
    spent: Vec<usize>,
    is_measured_again: Vec<bool>,
}

impl<'a, 'f> Search<'a, 'f> {
    pub fn new(
        session: &'a mut Session<'f>,
        file: &'a ChoicesFile,
        bar: Bar,
        rounds: usize,
    ) -> Self {
        let packs = 1 + session.field.contests.first().map_or(0, |contest| contest.variants.len());
        let workloads = session.workloads.len();
        Self {
            session,
            file,
            bar,
            budget: rounds * packs,
            pairs: (rounds / 3).clamp(1, MOST_RUNS / 2),
            spent: vec![0; workloads],
            is_measured_again: vec![false; workloads],
        }
    }

    /// `profiled` is the evidence if there is no benchmark.
    pub fn run(mut self, profiled: &[Run]) -> Result<(Decision, Choices, Trials)> {
        let known_faults = self.session.record.known.faults.len();
        let checks = Checks::try_on_base(self.session)?;
        self.session.narrow_untraced()?;
        loop {
            self.explore()?;
            let has_benchmark = !self.session.workloads.is_empty();
            let runs = if has_benchmark { self.session.runs() } else { vec![profiled.into()] };
            let field = self.session.field;
            let faults = self.session.faults();
            let (decision, choices) = self.file.decide(field, &runs, &faults, self.bar)?;
            self.check_a_variant_runs(&choices, known_faults)?;
            let Some(validation) = checks.judge(self.session, &choices)? else { continue };
            let is_cold = self.session.bench.logs.folder().is_none();
            let Some(timings) = self.time_result(&choices, &runs)? else { continue };
            // A cold GPU in the first run looks like a gain.
            let is_sure =
                |timing: &Confirmation| timing.is_steady && timing.verdict == Verdict::AsExpected;
            if is_cold && !timings.iter().flatten().all(is_sure) {
                ui::note("timing once more, now that the GPU is warm");
            } else if !self.distrust_contradicted(&timings)? {
                self.refuse_if_slower(&choices, &timings)?;
                return Ok((
                    decision,
                    choices,
                    trials::summarise(self.session, timings, validation)?,
                ));
            }
        }
    }

    /// Runs the workloads in turn, until no contest is worth a further run.
    fn explore(&mut self) -> Result<()> {
        let most_runs = self.budget.saturating_sub(2 * self.pairs).min(MOST_RUNS);
        let progress = Progress::start("Measuring", most_runs * self.spent.len());
        loop {
            let runs = self.session.runs();
            let barred = self.not_to_try();
            let contests = &self.session.field.contests;
            let evidence = decision::fit_all(&runs);
            let bar = self.bar.against_chance(contests, &evidence);
            let schedule = Schedule { contests, barred: &barred, bar, most_runs };
            let wanted = (0..runs.len()).filter_map(|at| {
                let next = schedule.next(&evidence, at)?;
                // Once runs push each other out of the record, there is always one more to repeat.
                let is_owed = next.is_needed && runs[at].len() < MOST_RUNS;
                (is_owed || self.spent[at] < most_runs).then_some((at, next.choices))
            });
            let Some((at, choices)) = wanted.min_by_key(|(at, _)| runs[*at].len()) else {
                return Ok(());
            };
            progress.tell(format_args!(
                "run {} of `{}`, with {} from variants",
                runs[at].len() + 1,
                self.session.workloads[at].command.text,
                ui::count(choices.len(), "module")
            ));
            if let Some(run) = self.session.measure(at, &choices)? {
                self.session.record_run(at, run)?;
                self.spent[at] += 1;
                progress.advance();
            }
        }
    }

    /// The objects that are barred, of a variant that is dropped, or for a module that is pinned.
    fn not_to_try(&self) -> BTreeSet<Sha256> {
        let mut objects: BTreeSet<_> =
            self.session.faults().iter().map(|fault| fault.object).collect();
        let dropped = self.session.dropped_variants();
        for contest in &self.session.field.contests {
            for (object, folder) in contest.rivals() {
                if self.file.pins.contains_key(&contest.id) || dropped.contains(folder) {
                    objects.insert(object);
                }
            }
        }
        objects
    }

    /// If every variant has begun to crash, the base is no result to replace an earlier one with.
    fn check_a_variant_runs(&self, choices: &Choices, known_faults: usize) -> Result<()> {
        let Session { record, workloads, .. } = &*self.session;
        let mut new_faults = record.known.faults[known_faults..].iter();
        ensure!(
            !choices.is_empty()
                || workloads.iter().any(|workload| workload.has_run_a_variant)
                || new_faults.all(|fault| fault.kind != FaultKind::Crashed),
            "nothing could be compared: every run with a variant's module failed\nnothing was changed; see the logs beside `{}`, and pass --fresh once that is mended",
            record.path
        );
        Ok(())
    }

    /// The final timing of each workload that launches a switched module.
    /// `None` if the pack has failed, and objects of it are now barred.
    fn time_result(&mut self, choices: &Choices, runs: &[Vec<Run>]) -> Result<Option<Timings>> {
        let pack = self.session.field.chosen(choices);
        let mut timings = Vec::new();
        for (at, evidence) in decision::fit_all(runs).iter().enumerate().take(self.spent.len()) {
            let mut launched = pack.iter().filter(|(contest, _)| evidence.base_ms(contest) > 0.0);
            if launched.all(|(contest, object)| *object == contest.base) {
                timings.push(None);
                continue;
            }
            let Some(runs) = self.run_by_turns(at, choices)? else { return Ok(None) };
            timings.push(Some(confirmation::confirm(&pack, evidence, &runs)));
        }
        Ok(Some(timings))
    }

    /// Pairs of runs: of the base, and of the result.
    fn run_by_turns(&mut self, at: usize, choices: &Choices) -> Result<Option<Vec<Run>>> {
        let pairs = (self.budget.saturating_sub(self.spent[at]) / 2).clamp(1, self.pairs);
        let base = Choices::new();
        let mut runs = Vec::new();
        for pair in 0..pairs {
            let mut both = [("the base", &base, None), ("the result", choices, None)];
            // Each takes its turn to go first, against a card that warms up.
            for side in [pair % 2, 1 - pair % 2] {
                let (name, choices, run) = &mut both[side];
                let command = &self.session.workloads[at].command.text;
                ui::note(format_args!("timing {name} with `{command}`"));
                let Some(measured) = self.session.measure(at, choices)? else { return Ok(None) };
                *run = Some(self.session.reader.without_skipped(&measured));
                self.spent[at] += 1;
            }
            runs.extend(both.into_iter().filter_map(|(.., run)| run));
        }
        Ok(Some(runs))
    }

    /// Forgets the times that the final timing contradicts, once for each workload.
    /// Returns whether there were any.
    fn distrust_contradicted(&mut self, timings: &Timings) -> Result<bool> {
        let mut has_distrusted = false;
        for (at, timing) in timings.iter().enumerate() {
            let Some(timing) = timing else { continue };
            if timing.verdict == Verdict::AsExpected || self.is_measured_again[at] {
                continue;
            }
            let workload = &mut self.session.workloads[at];
            ui::note(format_args!(
                "`{}` did not run as its earlier times say ({timing}), so it is measured again",
                workload.command.text
            ));
            workload.forget_times(&mut self.session.record)?;
            (self.is_measured_again[at], has_distrusted) = (true, true);
        }
        Ok(has_distrusted)
    }

    fn refuse_if_slower(&self, choices: &Choices, timings: &Timings) -> Result<()> {
        for (workload, timing) in self.session.workloads.iter().zip(timings) {
            let (command, Some(timing)) = (&workload.command.text, timing) else { continue };
            let is_pinned = |id: &&_| self.file.pins.contains_key(id);
            let pins: Vec<_> = timing.slower_modules.iter().filter(is_pinned).collect();
            let advice = match pins.is_empty() {
                true => "keep the base, or see that nothing else uses the GPU and run again".into(),
                false => format!(
                    "remove the slower pins from the choices file, or build that pack with merge-pack: {}",
                    ui::some_of(pins.iter().map(|id| format!("{id} from `{}`", choices[id])))
                ),
            };
            match timing.verdict {
                Verdict::Slower => bail!(
                    "the result is slower than the base in `{command}`: {timing}\nnothing was changed; {advice}"
                ),
                Verdict::Untimed => bail!(
                    "`{command}` did not launch all of the result's objects, so that could not be timed\nnothing was changed; make it launch the same kernels in every run, or --skip the others"
                ),
                Verdict::AsExpected | Verdict::Unexpected => {}
            }
        }
        Ok(())
    }
}

/// For each workload; `None` if it launches no switched module.
type Timings = Vec<Option<Confirmation>>;
