//! Starting the user's commands, and the one rule for when they fail.
//!
//! A pack has *failed* if a check fails on it once, or a benchmark does both before and after a good
//! run of the base. The failure is narrowed to the fewest objects with which it is seen, and those
//! are *barred*. But whenever the base fails too, nothing is barred and the tuning stops.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use camino::Utf8PathBuf;

use super::suspects;
use crate::formats::digest::Sha256;
use crate::host::interrupt;
use crate::host::process::Ending;
use crate::pack::choices::Choices;
use crate::pack::collection::Collection;
use crate::profiles::file::Profile;
use crate::tune::field::Field;
use crate::tune::fitting::evidence::{Contest, Run};
use crate::tune::measuring::bench::{self, Bench, FinishedRun, Role};
use crate::tune::measuring::command::{NamedFile, UserCommand};
use crate::tune::measuring::measurements::Reader;
use crate::tune::outputs::record::{Event, FailedCheck, Fault, FaultKind, TuningRecord};
use crate::ui;

/// When so many objects of a variant have crashed and none has run, its others are not tried.
const MOST_CRASHES: usize = 3;

pub struct Session<'a> {
    pub field: &'a Field,
    pub bench: Bench<'a>,
    pub record: TuningRecord,
    pub reader: Reader<'a>,
    pub workloads: Vec<Workload<'a>>,
    pub checks: &'a [UserCommand],
}

pub struct Workload<'a> {
    pub command: &'a UserCommand,
    pub id: Sha256,
    files: Vec<NamedFile>,
    /// Whether the record has those of them that a run only reads.
    are_files_recorded: bool,
    /// The runs that the record had, and the starts of the command since.
    pub reused: usize,
    pub started: usize,
    pub has_run_a_variant: bool,
}

impl Workload<'_> {
    pub fn forget_times(&mut self, record: &mut TuningRecord) -> Result<()> {
        (self.reused, self.are_files_recorded) = (0, false);
        record.add(Event::Distrust(self.id))
    }
}

enum Trial<T> {
    Passed(T),
    Failed(Failure),
}

struct Failure {
    reason: String,
    log: Utf8PathBuf,
}

/// A benchmark or a check, by its place among those.
#[derive(Clone, Copy)]
enum Command {
    Benchmark(usize),
    Check(usize),
}

impl<'a> Session<'a> {
    /// Adds a benchmark, with its recorded times unless one of its files has changed since.
    pub fn add_workload(&mut self, command: &'a UserCommand) -> Result<()> {
        let id = command.workload(self.field.arch())?;
        let files = command.named_files();
        if self.workloads.iter().any(|known| known.id == id) {
            return Ok(());
        }
        let now = BTreeMap::from_iter(files.iter().map(|file| (&file.path, file.sha256)));
        let mut recorded =
            self.record.known.workloads.get(&id).into_iter().flat_map(|workload| &workload.files);
        if let Some((path, _)) = recorded.find(|(path, sha256)| now.get(path) != Some(sha256)) {
            ui::note(format_args!("`{path}` has changed, so `{}` is measured again", command.text));
            self.record.add(Event::Distrust(id))?;
        }
        let reused = self.record.known.runs(id).len();
        if reused > 0 {
            let runs = ui::count(reused, "earlier run");
            ui::note(format_args!("reusing {runs} of `{}`; --fresh starts again", command.text));
        }
        self.workloads.push(Workload {
            command,
            id,
            files,
            are_files_recorded: false,
            reused,
            started: 0,
            has_run_a_variant: false,
        });
        Ok(())
    }

    /// Each workload's runs, less the kernels that are to be skipped.
    pub fn runs(&self) -> Vec<Vec<Run>> {
        let recorded = self.workloads.iter().map(|workload| self.record.known.runs(workload.id));
        recorded
            .map(|runs| runs.iter().map(|run| self.reader.without_skipped(run)).collect())
            .collect()
    }

    pub fn record_run(&mut self, at: usize, run: Run) -> Result<()> {
        self.record.add(Event::Run { workload: self.workloads[at].id, run })
    }

    /// The barred objects. Until a failed check has been narrowed, all of its pack are.
    pub fn faults(&self) -> Vec<Fault> {
        let mut faults = self.record.known.faults.clone();
        for FailedCheck { objects, log, .. } in &self.record.known.untraced {
            let kind = FaultKind::FailedCheck;
            faults.extend(objects.iter().map(|&object| Fault { object, kind, log: log.clone() }));
        }
        faults
    }

    /// The variants of which several objects have crashed, and none has run.
    pub fn dropped_variants(&self) -> Vec<Utf8PathBuf> {
        let known = &self.record.known;
        let has_crashed = |object: &&Sha256| {
            known
                .faults
                .iter()
                .any(|fault| fault.object == **object && fault.kind == FaultKind::Crashed)
        };
        let is_dropped = |folder: &&Utf8PathBuf| {
            let rivals = self.field.contests.iter().flat_map(Contest::rivals);
            let of_variant: BTreeSet<Sha256> =
                rivals.filter(|(_, first)| first == folder).map(|(object, _)| object).collect();
            let mut runs = self.workloads.iter().flat_map(|workload| known.runs(workload.id));
            of_variant.iter().filter(has_crashed).count() >= MOST_CRASHES
                && runs.all(|run| run.loaded.is_disjoint(&of_variant))
        };
        self.field.variants.keys().filter(is_dropped).cloned().collect()
    }

    /// A run of a benchmark. `None` if the pack has failed, and objects of it are now barred.
    pub fn measure(&mut self, at: usize, choices: &Choices) -> Result<Option<Run>> {
        let switched = self.field.switched(choices);
        if switched.is_empty() {
            return self.measure_base(at).map(Some);
        }
        match self.start_benchmark(at, choices)? {
            Trial::Passed(run) => return Ok(Some(run)),
            Trial::Failed(Failure { reason, .. }) => {
                ui::note(format_args!("trying the base, and then once more: {reason}"))
            }
        }
        self.prove_base(Command::Benchmark(at))?;
        match self.start_benchmark(at, choices)? {
            Trial::Passed(run) => Ok(Some(run)),
            Trial::Failed(failure) => {
                self.bar_suspects(Command::Benchmark(at), &switched, failure).map(|()| None)
            }
        }
    }

    fn measure_base(&mut self, at: usize) -> Result<Run> {
        match self.start_benchmark(at, &Choices::new())? {
            Trial::Passed(run) => return Ok(run),
            Trial::Failed(failure) => {
                ui::note(format_args!("trying once more: {}", failure.reason))
            }
        }
        match self.start_benchmark(at, &Choices::new())? {
            Trial::Passed(run) => Ok(run),
            Trial::Failed(Failure { reason, .. }) => bail!(
                "the base cannot be measured: {reason}\n{}\nfinished runs are kept; run the same command again",
                bench::what_the_bridge_needs(&self.field.base, self.workloads[at].command)
            ),
        }
    }

    /// The log of a check that has passed. `None` if it has failed, and objects are now barred.
    pub fn check(&mut self, at: usize, choices: &Choices) -> Result<Option<Profile>> {
        let switched = self.field.switched(choices);
        let failure = match self.start_check(at, choices)? {
            Trial::Passed(log) => return Ok(Some(log)),
            Trial::Failed(failure) => failure,
        };
        if switched.is_empty() {
            return self.give_up_check(at, failure);
        }
        self.record.add(Event::FailedCheck(FailedCheck {
            check: self.checks[at].workload(self.field.arch())?,
            objects: switched.keys().filter_map(|id| self.field.object(choices, id)).collect(),
            log: failure.log.clone(),
        }))?;
        self.bar_suspects(Command::Check(at), &switched, failure).map(|()| None)
    }

    /// Goes on narrowing the failed checks at which an earlier tuning was stopped.
    pub fn narrow_untraced(&mut self) -> Result<()> {
        for FailedCheck { check, objects, log } in self.record.known.untraced.clone() {
            let is_it = |command: &UserCommand| {
                command.workload(self.field.arch()).is_ok_and(|id| id == check)
            };
            let choices = objects.iter().map(|object| self.field.source_of(*object)).collect();
            if let (Some(at), Some(choices)) = (self.checks.iter().position(is_it), choices) {
                let reason = format!("the check failed before; see `{log}`");
                self.bar_suspects(Command::Check(at), &choices, Failure { reason, log })?;
            }
        }
        Ok(())
    }

    fn bar_suspects(
        &mut self,
        command: Command,
        failed: &Choices,
        mut failure: Failure,
    ) -> Result<()> {
        let suspects = suspects::narrow(failed, &mut |trial| {
            let modules = ui::count(trial.len(), "module");
            ui::note(format_args!("tracing the failure, with {modules} from variants"));
            let again = self.try_out(command, trial)?;
            Ok(again.map(|again| failure = again).is_some())
        })?;
        self.prove_base(command)?;
        let kind = match command {
            Command::Benchmark(_) => FaultKind::Crashed,
            Command::Check(_) => FaultKind::FailedCheck,
        };
        if suspects.len() > 1 {
            ui::warn(
                "the failure comes only now and then, or with several objects together, so every object that may be the cause is barred",
            );
        }
        for (id, folder) in &suspects {
            let Some(object) = self.field.object(&suspects, id) else { bail!(failure.reason) };
            ui::warn(format!("module {id} of `{folder}` will not be used: {}", failure.reason));
            self.record.add(Event::Fault(Fault { object, kind, log: failure.log.clone() }))?;
        }
        Ok(())
    }

    /// One start of a command, and how it failed if it did. A good run is evidence too.
    fn try_out(&mut self, command: Command, choices: &Choices) -> Result<Option<Failure>> {
        match command {
            Command::Benchmark(at) => match self.start_benchmark(at, choices)? {
                Trial::Passed(run) => self.record_run(at, run).map(|()| None),
                Trial::Failed(failure) => Ok(Some(failure)),
            },
            Command::Check(at) => match self.start_check(at, choices)? {
                Trial::Passed(_) => Ok(None),
                Trial::Failed(failure) => Ok(Some(failure)),
            },
        }
    }

    /// Ends the tuning unless a command works on the base.
    fn prove_base(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Benchmark(at) => {
                self.measure_base(at).and_then(|run| self.record_run(at, run))
            }
            Command::Check(at) => match self.start_check(at, &Choices::new())? {
                Trial::Passed(_) => Ok(()),
                Trial::Failed(failure) => {
                    self.record
                        .add(Event::BrokenCheck(self.checks[at].workload(self.field.arch())?))?;
                    self.give_up_check(at, failure)
                }
            },
        }
    }

    fn give_up_check<T>(&self, at: usize, Failure { reason, .. }: Failure) -> Result<T> {
        bail!(
            "the check fails on the base itself, so it cannot judge a variant: {reason}\nmend the check; if its log shows no fault of its own, {}\nfinished runs are kept; run the same command again",
            bench::what_the_bridge_needs(&self.field.base, &self.checks[at])
        )
    }

    fn start_benchmark(&mut self, at: usize, choices: &Choices) -> Result<Trial<Run>> {
        let pack = self.bench.stage(choices)?;
        let workload = &mut self.workloads[at];
        let outcome = self.bench.run(workload.command, Role::Benchmark, &pack.folder)?;
        workload.started += 1;
        let mut shows_use = false;
        let read = read_log("benchmark", &outcome, &pack).and_then(|profile| {
            shows_use = profile.remarks.selected_pack_runtime || pack.is_set();
            ensure!(
                !pack.is_set() || self.reader.shows_set_in_use(&profile),
                "`{}` does not show the kernel set in use, and the program works without it\n`verify-pack --dll FILE` names the kernels that a DLL is not served",
                outcome.log
            );
            self.reader.read(profile, &pack)
        });
        let trial = trial_of(read, outcome)?;
        if let Trial::Passed(_) = trial {
            if shows_use && !self.record.known.uses_pack(workload.id) {
                self.record.add(Event::UsesPack(workload.id))?;
            }
            workload.has_run_a_variant |= !choices.is_empty();
            if !workload.are_files_recorded {
                let inputs = workload.files.iter().filter(|file| file.is_untouched());
                let files = inputs.map(|file| (file.path.clone(), file.sha256)).collect();
                self.record.add(Event::Files { workload: workload.id, files })?;
                workload.are_files_recorded = true;
            }
        }
        Ok(trial)
    }

    fn start_check(&mut self, at: usize, choices: &Choices) -> Result<Trial<Profile>> {
        let pack = self.bench.stage(choices)?;
        let outcome = self.bench.run(&self.checks[at], Role::Check, &pack.folder)?;
        trial_of(read_log("check", &outcome, &pack), outcome)
    }
}

/// A script may well exit 0 after the program in it has refused the pack.
fn read_log(
    role: &str,
    FinishedRun { ending, log }: &FinishedRun,
    staged: &Collection,
) -> Result<Profile> {
    let profile = Profile::read(log);
    ensure!(
        !profile.as_ref().is_ok_and(|profile| profile.remarks.refused_pack),
        "the runtime refused the pack; `{log}` says why\nsee that the {role} runs on the pack's GPU, and adds no D4R_ZLUDA_* switch to the pack's"
    );
    if !ending.succeeded() {
        let is_slow = matches!(ending, Ending::TimedOut(_));
        let advice = if is_slow { ", and raise --timeout if it is only slow" } else { "" };
        bail!("the {role} {ending}; see `{log}`{advice}");
    }
    let profile = profile?;
    if let Some(other) = &profile.remarks.set_folder
        && staged.is_set()
        && profile.parts_naming(&staged.folder) < 2
    {
        bail!("the {role} ran on the kernel set `{other}`, not on ours; see `{log}`");
    }
    let not_loaded = &profile.remarks.not_loaded;
    ensure!(
        !staged.is_set() || not_loaded.is_empty(),
        "ZLUDA failed to load the set's kernels, and ran without them: {}\nsee the [d4r-native] lines of `{log}`, and run `verify-pack` on the set",
        ui::some_of(not_loaded)
    );
    Ok(profile)
}

fn trial_of<T>(result: Result<T>, FinishedRun { log, .. }: FinishedRun) -> Result<Trial<T>> {
    interrupt::check()?;
    Ok(match result {
        Ok(value) => Trial::Passed(value),
        Err(error) => Trial::Failed(Failure { reason: format!("{error:#}"), log }),
    })
}
