//! A tuning from start to end: check, gather evidence, decide, check the result, time it, publish.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::bench::Bench;
use super::command::UserCommand;
use super::confirmation;
use super::decision::{self, Decision, ModuleDecision};
use super::evidence::{Contest, Run};
use super::measurements::{LeftOut, Reader};
use super::pins::Earlier;
use super::record::{self, Event, Fault, FaultKind, Record};
use super::session::{Session, Workload};
use super::trials::{self, Trials};
use crate::formats::digest::{FatbinId, Sha256};
use crate::formats::manifest::Manifest;
use crate::host::files::Scratch;
use crate::host::stage::StagedFile;
use crate::host::{os, paths};
use crate::pack::Pack;
use crate::pack::choices::Choices;
use crate::pack::compatibility::Allowed;
use crate::pack::kernel_index::KernelIndex;
use crate::pack::merge::{self, Mode, Variants};
use crate::pack::output::Output;
use crate::ui;

pub struct Job {
    pub base: Utf8PathBuf,
    /// Each a pack and one profile of it.
    pub measured: Vec<[Utf8PathBuf; 2]>,
    pub variants: Vec<Utf8PathBuf>,
    pub benchmarks: Vec<String>,
    pub checks: Vec<String>,
    pub rounds: usize,
    pub timeout: Duration,
    pub min_gain_percent: f64,
    pub skip: Vec<String>,
    pub allowed: Allowed,
    pub fresh: bool,
    pub output: Option<Utf8PathBuf>,
    pub choices: Option<Utf8PathBuf>,
    /// The caller writes it. Here its place is checked.
    pub report: Option<Utf8PathBuf>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tuning {
    #[serde(flatten)]
    pub decision: Decision,
    pub choices: Choices,
    pub expected_gain_percent: f64,
    /// The modules that no run launched.
    pub never_ran: usize,
    #[serde(flatten)]
    pub left_out: LeftOut,
    #[serde(flatten)]
    pub trials: Trials,
}

/// The packs and the modules of a tuning.
struct Field {
    base: Pack,
    variants: Variants,
    contests: Vec<Contest>,
    earlier: Earlier,
}

impl Job {
    pub fn run(&self) -> Result<Tuning> {
        let base = Pack::open(&self.base)?;
        let mut variants = self.open_distinct(&base)?;
        let index = KernelIndex::of(&base)?;
        let contests = Contest::all(&base, &index, &Vec::from_iter(variants.values()));
        let parse = |option, texts: &[String]| {
            texts.iter().map(|text| UserCommand::parse(option, text)).collect::<Result<Vec<_>>>()
        };
        let (benchmarks, checks) =
            (parse("--run", &self.benchmarks)?, parse("--check", &self.checks)?);
        if !benchmarks.is_empty() {
            ensure!(
                contests.iter().any(|contest| !contest.rivals().is_empty()),
                "nothing can be compared: every variant has the base's very objects"
            );
            for folder in variants.keys() {
                let plan =
                    merge::plan(&base, &variants, Some(folder), &Choices::new(), &self.allowed)?;
                plan.carry_out(&Scratch::new()?.path.join("pack"), &[], Mode::DryRun)?;
            }
        }
        let earlier = self
            .choices
            .as_ref()
            .map(|path| Earlier::read(path, &base, &mut variants, &self.allowed));
        let field =
            Field { earlier: earlier.transpose()?.unwrap_or_default(), base, variants, contests };
        self.check_destinations(&field)?;
        let mut reader = Reader::new(&index, &self.skip);
        let profiled = self.read_profiles(&field.base, &field.variants, &mut reader)?;

        let has_commands = !benchmarks.is_empty() || !checks.is_empty();
        let mut session = match &self.output {
            Some(output) if has_commands || record::folder_for(output)?.is_dir() => {
                Some(self.open_session(&field, output, reader.clone(), benchmarks, checks)?)
            }
            _ => None,
        };
        let (mut decision, choices, trials) = match &mut session {
            Some(session) => self.try_until_sound(&field, session, profiled)?,
            None => self
                .decide(&field, &[profiled], &[])
                .map(|(decision, choices)| (decision, choices, Trials::default()))?,
        };

        let gaps = self.gaps(&field.base, &decision, &choices, &trials);
        decision.caveats.extend(gaps);

        let plan = merge::plan(&field.base, &field.variants, None, &choices, &self.allowed)?;
        let files =
            self.choices.as_ref().map(|path| field.earlier.stage(path, &choices)).transpose()?;
        match &self.output {
            Some(output) => plan.carry_out(output, &self.profiles(), Mode::Copy)?,
            None if files.is_some() => {
                plan.carry_out(&Scratch::new()?.path.join("pack"), &[], Mode::DryRun)?
            }
            None => {}
        }
        files.into_iter().flatten().try_for_each(StagedFile::publish)?;
        if let Some(mut session) = session {
            session.record.add(Event::Finished)?;
            reader = session.reader;
        }
        reader.left_out.tell();
        decision.caveats.iter().for_each(ui::warn);
        Ok(Tuning {
            expected_gain_percent: decision.expected_gain_percent(),
            never_ran: decision.modules.iter().filter(|module| module.base_ms.is_none()).count(),
            left_out: reader.left_out,
            decision,
            choices,
            trials,
        })
    }

    /// Signs of a preset that the command line leaves out.
    fn gaps(
        &self,
        base: &Pack,
        decision: &Decision,
        choices: &Choices,
        trials: &Trials,
    ) -> Vec<String> {
        let mut gaps = Vec::new();
        if (1..trials.workloads.len()).contains(&self.checks.len()) {
            gaps.push("there are fewer checks than workloads, and a module that no check launches is not validated\ngive a --check for each preset, unless one runs them all".into());
        }
        let read = |output| Output::new(output, &[], &[])?.earlier();
        let earlier = self.output.as_deref().and_then(|output| read(output).ok()?);
        let goes_back = |module: &&ModuleDecision| {
            let object = |pack: &Manifest| pack.module(module.id).map(|entry| entry.sha256);
            module.base_ms.is_none()
                && !choices.contains_key(&module.id)
                && earlier.as_ref().is_some_and(|pack| {
                    pack.notes.contains_key(&module.id) && object(pack) != object(&base.manifest)
                })
        };
        let lost: Vec<_> =
            decision.modules.iter().filter(goes_back).map(|module| module.id).collect();
        if !lost.is_empty() {
            gaps.push(format!(
                "the earlier output chose variants for modules that did not run now, and that get the base's objects: {}\nname every preset in one command; recorded runs are reused",
                ui::some_of(lost)
            ));
        }
        gaps
    }

    fn decide(
        &self,
        field: &Field,
        runs: &[Vec<Run>],
        faults: &[Fault],
    ) -> Result<(Decision, Choices)> {
        let mut decision = decision::decide(
            &field.contests,
            &decision::fit_all(runs),
            faults,
            self.min_gain_percent,
        );
        let advice = match faults.last() {
            Some(Fault { log, .. }) => {
                format!(
                    "the variants' objects are barred since they failed: see `{log}`, and pass --fresh once that is mended"
                )
            }
            None => "see that the variants run, and differ in modules that the benchmark launches"
                .into(),
        };
        ensure!(
            decision.modules.iter().any(|module| module.is_compared()),
            "nothing could be compared: no module was timed both with the base's object and with another\n\
             nothing was changed; {advice}"
        );
        let faulty: Vec<Sha256> = faults.iter().map(|fault| fault.object).collect();
        let choices = field.earlier.combine(&mut decision, &field.base, &field.variants, &faulty);
        Ok((decision, choices))
    }

    /// Each failed check or crash bars one object, and the choice is made again.
    fn try_until_sound(
        &self,
        field: &Field,
        session: &mut Session<'_>,
        profiled: Vec<Run>,
    ) -> Result<(Decision, Choices, Trials)> {
        // The confirming runs come out of the budget, but each object gets its one run.
        let pairs = (self.rounds / 3).max(1);
        let packs = 1 + field.contests.first().map_or(0, |contest| contest.variants.len());
        let most_runs = (self.rounds * packs).saturating_sub(2 * pairs);
        let known_faults = session.record.faults().len();
        let validated = session.check_base()?;
        'choosing: loop {
            session.explore(self.min_gain_percent, most_runs, &field.earlier.pins)?;
            let runs =
                if session.workloads.is_empty() { vec![profiled.clone()] } else { session.runs() };
            let faults = session.record.faults();
            let (decision, choices) = self.decide(field, &runs, &faults)?;
            let is_faulty = |id: &&FatbinId| {
                faults.iter().any(|fault| session.object(&choices, **id) == Some(fault.object))
            };
            if let Some(id) = choices.keys().find(is_faulty) {
                bail!(
                    "module {id} is pinned to `{}`, and fails\nnothing was changed; remove it from the choices file, or pass --fresh to try it again",
                    choices[id]
                );
            }
            let has_crashed =
                faults[known_faults..].iter().any(|fault| fault.kind == FaultKind::Crashed);
            ensure!(
                !has_crashed || session.has_run_a_variant || !choices.is_empty(),
                "nothing could be compared: every run with a variant's module failed\nnothing was changed; see `{}`, and pass --fresh once that is mended",
                session.record.logs
            );
            if !session.check(&choices)? {
                continue;
            }
            let pack: Vec<(&Contest, Sha256)> = field
                .contests
                .iter()
                .map(|contest| {
                    (contest, session.object(&choices, contest.id).unwrap_or(contest.base))
                })
                .collect();
            let mut confirmations = Vec::new();
            for (at, evidence) in
                decision::fit_all(&runs).iter().enumerate().take(session.workloads.len())
            {
                if !pack.iter().any(|(contest, object)| {
                    *object != contest.base && evidence.base_ms(contest) > 0.0
                }) {
                    confirmations.push(None);
                    continue;
                }
                let Some(runs) = session.confirm(at, &choices, pairs)? else { continue 'choosing };
                confirmations.push(Some(confirmation::confirm(&pack, evidence, &runs)));
            }
            return Ok((decision, choices, trials::summarise(session, confirmations, validated)?));
        }
    }

    fn open_session<'a>(
        &'a self,
        field: &'a Field,
        output: &Utf8Path,
        reader: Reader<'a>,
        benchmarks: Vec<UserCommand>,
        checks: Vec<UserCommand>,
    ) -> Result<Session<'a>> {
        let record = Record::open(output, self.fresh)?;
        let mut workloads: Vec<Workload> = Vec::new();
        for command in benchmarks {
            let id = command.workload(&field.base.manifest.header.arch)?;
            let reused = record.runs(id).count();
            if workloads.iter().all(|known| known.id != id) {
                if reused > 0 {
                    ui::note(format_args!(
                        "reusing {} of `{}`; --fresh starts again",
                        ui::count(reused, "earlier run"),
                        command.text
                    ));
                }
                workloads.push(Workload { command, id, reused, started: 0 });
            }
        }
        let bench = Bench {
            base: &field.base,
            variants: &field.variants,
            allowed: &self.allowed,
            timeout: self.timeout,
            logs: record.logs.clone(),
            scratch: Scratch::new()?,
            started: 0,
        };
        Ok(Session {
            bench,
            record,
            reader,
            contests: &field.contests,
            workloads,
            checks,
            has_run_a_variant: false,
            untraced_failures: 0,
        })
    }

    fn profiles(&self) -> Vec<&Utf8Path> {
        self.measured.iter().map(|[_, profile]| &**profile).collect()
    }

    /// All the profiles are one workload. Those of different presets just share few objects.
    fn read_profiles(
        &self,
        base: &Pack,
        variants: &Variants,
        reader: &mut Reader<'_>,
    ) -> Result<Vec<Run>> {
        let (mut runs, mut has_base) = (Vec::new(), self.measured.is_empty());
        for [folder, profile] in &self.measured {
            let place = paths::resolve(folder)?;
            has_base |= os::is_same_place(&place, &base.place);
            let pack = variants
                .values()
                .find(|pack| os::is_same_place(&place, &pack.place))
                .unwrap_or(base);
            let run = reader.read(profile, &pack.manifest)?;
            let run = reader.without_skipped(&run);
            if runs.contains(&run) {
                ui::warn(format!(
                    "`{profile}` has the very times of an earlier profile of `{folder}`, so it is no further run"
                ));
            } else {
                runs.push(run);
            }
        }
        ensure!(has_base, "the base has no profile\nadd: --measured {} PROFILE", base.folder);
        Ok(runs)
    }

    /// Each variant once, however it is spelt, and never the base.
    fn open_distinct(&self, base: &Pack) -> Result<Variants> {
        let (mut places, mut distinct) = (vec![base.place.clone()], Vec::new());
        for folder in self.measured.iter().map(|[pack, _]| pack).chain(&self.variants) {
            let place = paths::resolve(folder)?;
            if !places.iter().any(|known| os::is_same_place(known, &place)) {
                places.push(place);
                distinct.push(folder);
            }
        }
        ensure!(
            !distinct.is_empty(),
            "there is no variant to compare with the base `{}`\nname one with --measured or --variant",
            base.folder
        );
        merge::open_variants(base, distinct, &self.allowed)
    }

    /// Writes a trial file at each, so that no afternoon of runs ends in a refusal.
    fn check_destinations(&self, field: &Field) -> Result<()> {
        let mut taken: Vec<Utf8PathBuf> =
            field.variants.values().chain([&field.base]).map(|pack| pack.place.clone()).collect();
        if let Some(out) = &self.output {
            let output = Output::new(
                out,
                &Vec::from_iter(field.variants.values().chain([&field.base])),
                &self.profiles(),
            )?;
            output.stage()?;
            taken.extend([output.place, record::folder_for(out)?]);
        }
        for (option, path) in [("--choices", &self.choices), ("--report", &self.report)] {
            let Some(path) = path else { continue };
            let place = paths::resolve(path)?;
            ensure!(
                !taken.iter().any(|other| paths::is_within(&place, other) || paths::is_within(other, &place)),
                "{option} `{path}` overlaps a pack or another result; a pack's folder holds nothing else\nput it beside that"
            );
            StagedFile::new(&place, b"", None)?;
            taken.push(place);
        }
        Ok(())
    }
}
