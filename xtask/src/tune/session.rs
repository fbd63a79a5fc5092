//! The loop that starts the user's commands: explore, check, confirm, and trace what goes wrong.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use camino::Utf8PathBuf;

use super::bench::{self, Bench, Outcome, Role};
use super::command::UserCommand;
use super::culprit::{self, Culprit};
use super::decision;
use super::evidence::{Contest, Run};
use super::measurements::Reader;
use super::record::{Event, Fault, FaultKind, Record};
use super::schedule::Schedule;
use crate::formats::digest::{FatbinId, Sha256};
use crate::host::interrupt;
use crate::host::process::Ending;
use crate::pack::choices::Choices;
use crate::ui::{self, Progress};

/// A variant is given up after this many of its objects have crashed, if none has run.
const MOST_CRASHES: usize = 3;
/// A tuning ends after this many failures of its benchmarks that could not be traced.
const MOST_UNTRACED: usize = 3;

pub struct Session<'a> {
    pub bench: Bench<'a>,
    pub record: Record,
    pub reader: Reader<'a>,
    pub contests: &'a [Contest],
    pub workloads: Vec<Workload>,
    pub checks: Vec<UserCommand>,
    /// Whether any run of a pack with a variant's object has succeeded in this session.
    pub has_run_a_variant: bool,
    pub untraced_failures: usize,
}

pub struct Workload {
    pub command: UserCommand,
    pub id: Sha256,
    /// The runs that the record had, and the starts of the command since.
    pub reused: usize,
    pub started: usize,
}

struct Failure {
    reason: String,
    log: Utf8PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Choosing,
    Confirming,
}

impl Session<'_> {
    /// Each workload's runs, less the kernels that are to be skipped.
    pub fn runs(&self) -> Vec<Vec<Run>> {
        self.workloads
            .iter()
            .map(|workload| {
                self.record.runs(workload.id).map(|run| self.reader.without_skipped(run)).collect()
            })
            .collect()
    }

    /// Runs the workloads in turn, until no contest is worth a further run.
    pub fn explore(
        &mut self,
        min_gain_percent: f64,
        most_runs: usize,
        pins: &Choices,
    ) -> Result<()> {
        let progress = Progress::start("Measuring", most_runs * self.workloads.len());
        loop {
            let mut barred: BTreeSet<Sha256> =
                self.record.faults().iter().map(|fault| fault.object).collect();
            let dropped = self.dropped_variants();
            for contest in self.contests {
                let rivals = contest.rivals().into_iter();
                barred.extend(
                    rivals
                        .filter(|(_, folder)| {
                            pins.contains_key(&contest.id) || dropped.contains(folder)
                        })
                        .map(|(object, _)| object),
                );
            }
            let (runs, schedule) = (
                self.runs(),
                Schedule { contests: self.contests, barred: &barred, min_gain_percent, most_runs },
            );
            let evidence = decision::fit_all(&runs);
            let wanted = (0..runs.len()).filter_map(|at| Some((at, schedule.next(&evidence, at)?)));
            let Some((at, choices)) = wanted.min_by_key(|(at, _)| runs[*at].len()) else {
                return Ok(());
            };
            let workload = &self.workloads[at];
            progress.tell(format_args!(
                "run {} of `{}`, with {} from variants",
                runs[at].len() + 1,
                workload.command.text,
                ui::count(choices.len(), "module")
            ));
            if let Err(failure) = self.measure(at, &choices, Purpose::Choosing)? {
                self.trace_crash(at, &choices, failure)?;
            }
            progress.advance();
        }
    }

    /// The variants of which several objects have crashed, and none has run.
    pub fn dropped_variants(&self) -> Vec<Utf8PathBuf> {
        let crashed: Vec<Sha256> = self
            .record
            .faults()
            .iter()
            .filter(|fault| fault.kind == FaultKind::Crashed)
            .map(|fault| fault.object)
            .collect();
        let is_dropped = |folder: &&Utf8PathBuf| {
            let rivals = self.contests.iter().flat_map(Contest::rivals);
            let own: Vec<Sha256> =
                rivals.filter(|(_, first)| first == folder).map(|(object, _)| object).collect();
            own.iter().filter(|object| crashed.contains(object)).count() >= MOST_CRASHES
                && !own.iter().any(|object| self.has_run(*object))
        };
        self.bench.variants.keys().filter(is_dropped).cloned().collect()
    }

    fn has_run(&self, object: Sha256) -> bool {
        self.workloads
            .iter()
            .any(|workload| self.record.runs(workload.id).any(|run| run.loaded.contains(&object)))
    }

    /// Runs the base and the chosen pack by turns. `None` if that pack crashed, and an object was blamed.
    pub fn confirm(
        &mut self,
        at: usize,
        choices: &Choices,
        pairs: usize,
    ) -> Result<Option<Vec<Run>>> {
        let mut runs = Vec::new();
        for pair in 0..pairs {
            // Each takes its turn to go first, against a card that warms up.
            let mut both = [(Choices::new(), None), (choices.clone(), None)];
            for side in [pair % 2, 1 - pair % 2] {
                let (choices, run) = &mut both[side];
                let objects = self
                    .bench
                    .base
                    .manifest
                    .modules()
                    .map(|(id, module)| self.object(choices, id).unwrap_or(module.sha256));
                let loaded: BTreeSet<Sha256> = objects.collect();
                let recorded = self
                    .record
                    .confirming_runs(self.workloads[at].id)
                    .filter(|run| run.loaded == loaded)
                    .nth(pair)
                    .cloned();
                ui::note(format_args!(
                    "timing {} with `{}`",
                    ["the base", "the result"][side],
                    self.workloads[at].command.text
                ));
                match recorded.map_or_else(
                    || self.measure(at, choices, Purpose::Confirming),
                    |run| Ok(Ok(run)),
                )? {
                    Ok(measured) => *run = Some(self.reader.without_skipped(&measured)),
                    Err(failure) => return self.trace_crash(at, choices, failure).map(|()| None),
                }
            }
            runs.extend(both.into_iter().filter_map(|(_, run)| run));
        }
        Ok(Some(runs))
    }

    /// A run that fails or hangs is tried once more.
    fn measure(
        &mut self,
        at: usize,
        choices: &Choices,
        purpose: Purpose,
    ) -> Result<Result<Run, Failure>> {
        let pack = self.bench.stage(choices)?;
        let workload = &mut self.workloads[at];
        let mut is_second_try = false;
        loop {
            let outcome = self.bench.run(&workload.command, Role::Benchmark, &pack.folder)?;
            workload.started += 1;
            let run = match outcome.ending.succeeded() {
                true => self
                    .reader
                    .read(&outcome.log, &pack.manifest)
                    .map_err(|error| format!("{error:#}")),
                false => Err(what_happened("benchmark", &outcome)),
            };
            interrupt::check()?;
            match run {
                Ok(run) => {
                    let workload = workload.id;
                    if outcome.says_pack_was_used && !self.record.uses_pack(workload) {
                        self.record.add(Event::UsesPack(workload))?;
                    }
                    self.record.add(match purpose {
                        Purpose::Choosing => Event::Run { workload, run: run.clone() },
                        Purpose::Confirming => Event::ConfirmingRun { workload, run: run.clone() },
                    })?;
                    self.has_run_a_variant |= !choices.is_empty();
                    return Ok(Ok(run));
                }
                Err(reason) if is_second_try => {
                    return Ok(Err(Failure { reason, log: outcome.log }));
                }
                Err(reason) => ui::note(format_args!("trying once more: {reason}")),
            }
            is_second_try = true;
        }
    }

    /// Finds the object that makes a workload fail. The runs that succeed on the way are evidence too.
    fn trace_crash(&mut self, at: usize, choices: &Choices, mut failure: Failure) -> Result<()> {
        let base_failed = |failure: Failure| {
            anyhow::anyhow!(
                "the base cannot be measured: {}\n{}\nfinished runs are kept; run the same command again",
                failure.reason,
                bench::what_the_bridge_needs()
            )
        };
        if choices.is_empty() {
            return Err(base_failed(failure));
        }
        let culprit = culprit::find(choices, &mut |trial| {
            ui::note(format_args!(
                "tracing the failure, with {} from variants",
                ui::count(trial.len(), "module")
            ));
            Ok(self.measure(at, trial, Purpose::Choosing)?.map_err(|again| failure = again).is_ok())
        })?;
        match culprit {
            Culprit::Base => Err(base_failed(failure)),
            Culprit::Module(id) => self.blame(choices, id, FaultKind::Crashed, &failure),
            Culprit::AnyOf(_) => {
                let problem = format!("a failure did not come again: {}", failure.reason);
                self.untraced_failures += 1;
                ensure!(
                    self.untraced_failures < MOST_UNTRACED,
                    "{problem}\nfinished runs are kept; find out why it fails now and then, and run the same command again"
                );
                ui::warn(format!("no object is barred, since {problem}"));
                Ok(())
            }
        }
    }

    /// Runs each check on the base. Returns whether all were seen to use the pack.
    pub fn check_base(&mut self) -> Result<bool> {
        let mut all_use_it = !self.checks.is_empty();
        for check in &self.checks {
            ui::note(format_args!("checking the base with `{}`", check.text));
            let pack = self.bench.stage(&Choices::new())?;
            let outcome = self.bench.run(check, Role::Check, &pack.folder)?;
            ensure!(
                outcome.ending.succeeded(),
                "the check {} on the base itself, so it cannot judge a variant\nsee `{}`; {}",
                outcome.ending,
                outcome.log,
                bench::what_the_bridge_needs()
            );
            if !outcome.says_pack_was_used
                && !self.bench.fails_without_a_pack(check, Role::Check)?
            {
                ui::warn(format!(
                    "the check `{}` passes without any pack, so it validates nothing\n{}",
                    check.text,
                    bench::what_the_bridge_needs()
                ));
                all_use_it = false;
            }
        }
        Ok(all_use_it)
    }

    /// Whether every check passes. If not, objects have been blamed. A check gets no second try,
    /// in a later tuning either, since wrong pixels may come only now and then.
    pub fn check(&mut self, choices: &Choices) -> Result<bool> {
        // That is the base, which has passed already.
        if choices.is_empty() {
            return Ok(true);
        }
        let objects: BTreeSet<Sha256> =
            choices.keys().filter_map(|id| self.object(choices, *id)).collect();
        for at in 0..self.checks.len() {
            let check = self.checks[at].workload(&self.bench.base.manifest.header.arch)?;
            let mut failure = match self.record.failed_check(check, &objects).cloned() {
                Some(log) => {
                    Failure { reason: format!("the check failed before; see `{log}`"), log }
                }
                None => {
                    let Err(failure) = self.run_check(at, choices)? else { continue };
                    let (objects, log) = (objects.clone(), failure.log.clone());
                    self.record.add(Event::FailedCheck { check, objects, log })?;
                    failure
                }
            };
            let culprit = culprit::find(choices, &mut |trial| {
                Ok(self.run_check(at, trial)?.map_err(|again| failure = again).is_ok())
            })?;
            let blamed = match culprit {
                Culprit::Base => {
                    self.record.add(Event::BrokenCheck(check))?;
                    bail!(
                        "the check now fails on the base itself: {}\nfinished runs are kept; run the same command again",
                        failure.reason
                    )
                }
                Culprit::Module(id) => vec![id],
                Culprit::AnyOf(ids) => {
                    ui::warn(
                        "the check fails only now and then, so every object that may be the cause is barred\nif the check itself is at fault, mend it and pass --fresh",
                    );
                    ids
                }
            };
            for id in blamed {
                self.blame(choices, id, FaultKind::FailedCheck, &failure)?;
            }
            return Ok(false);
        }
        Ok(true)
    }

    fn run_check(&mut self, at: usize, choices: &Choices) -> Result<Result<(), Failure>> {
        ui::note(format_args!(
            "checking with {} from variants",
            ui::count(choices.len(), "module")
        ));
        let pack = self.bench.stage(choices)?;
        let outcome = self.bench.run(&self.checks[at], Role::Check, &pack.folder)?;
        Ok(match outcome.ending.succeeded() {
            true => Ok(()),
            false => Err(Failure { reason: what_happened("check", &outcome), log: outcome.log }),
        })
    }

    fn blame(
        &mut self,
        choices: &Choices,
        id: FatbinId,
        kind: FaultKind,
        Failure { reason, log }: &Failure,
    ) -> Result<()> {
        let Some(object) = self.object(choices, id) else { bail!("{reason}") };
        ui::warn(format!("module {id} of `{}` will not be used: {reason}", choices[&id]));
        self.record.add(Event::Fault(Fault { object, kind, log: log.clone() }))
    }

    /// The object that the choices give a module, if they name it.
    pub fn object(&self, choices: &Choices, id: FatbinId) -> Option<Sha256> {
        Some(self.bench.variants.get(choices.get(&id)?)?.manifest.module(id)?.sha256)
    }

    /// Whether a workload was seen to use the pack: by its log, or by failing without one.
    pub fn uses_pack(&mut self, at: usize) -> Result<bool> {
        let Workload { command, id, .. } = &self.workloads[at];
        if !self.record.uses_pack(*id)
            && self.bench.fails_without_a_pack(command, Role::Benchmark)?
        {
            self.record.add(Event::UsesPack(*id))?;
        }
        let is_seen = self.record.uses_pack(*id);
        if !is_seen {
            ui::warn(format!(
                "the benchmark `{}` runs without any pack, so it may have timed ZLUDA against itself\n{}",
                command.text,
                bench::what_the_bridge_needs()
            ));
        }
        Ok(is_seen)
    }
}

fn what_happened(command: &str, Outcome { ending, log, .. }: &Outcome) -> String {
    let is_slow = matches!(ending, Ending::TimedOut(_));
    let advice = if is_slow { ", and raise --timeout if it is only slow" } else { "" };
    format!("the {command} {ending}; see `{log}`{advice}")
}
