//! A tuning from start to end: check, gather evidence, decide, publish.

use std::slice::from_ref;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::deciding::decision::{Bar, Decision};
use super::failures::session::Session;
use super::field::Field;
use super::fitting::evidence::{self, Evidence, Ratio, Run};
use super::fitting::model::ASSUMED;
use super::measuring::bench::{self, Bench};
use super::measuring::command::UserCommand;
use super::measuring::logs::Logs;
use super::measuring::measurements::{LeftOut, Reader};
use super::outputs::choices_file::{self, ChoicesFile};
use super::outputs::record::{self, TuningRecord};
use super::outputs::trials::Trials;
use super::search::Search;
use crate::host::files::Scratch;
use crate::host::stage::StagedFile;
use crate::host::{os, paths};
use crate::pack::choices::Choices;
use crate::pack::collection::Collection;
use crate::pack::compatibility::Allowed;
use crate::pack::merge::Mode;
use crate::pack::output::Output;
use crate::profiles::file::Profile;
use crate::ui;

pub struct TuningJob {
    pub base: Utf8PathBuf,
    /// Each a pack and one profile of it.
    pub measured: Vec<[Utf8PathBuf; 2]>,
    pub variants: Vec<Utf8PathBuf>,
    pub benchmarks: Vec<UserCommand>,
    pub checks: Vec<UserCommand>,
    pub rounds: usize,
    pub timeout: Duration,
    pub min_gain_percent: f64,
    pub skip: Vec<String>,
    pub allowed: Vec<String>,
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

impl TuningJob {
    pub fn run(&self) -> Result<Tuning> {
        let folders = self.measured.iter().map(|[pack, _]| pack).chain(&self.variants);
        let mut field =
            Field::open(&self.base, &Vec::from_iter(folders), Allowed::with(&self.allowed))?;
        self.check_commands(&field)?;
        let file = match &self.choices {
            Some(path) => ChoicesFile::read(path, &mut field)?,
            None => ChoicesFile::default(),
        };
        self.check_destinations(&field)?;

        let mut reader = Reader::new(&field, &self.skip);
        let profiled = self.read_profiles(&field, &mut reader)?;
        let base_timings = if self.benchmarks.is_empty() { 1 } else { 2 };
        let bar = Bar::new(self.min_gain_percent, base_timings);
        // It holds the output's lock until the result is published.
        let mut session = self.open_session(&field, &reader)?;
        let (mut decision, choices, trials) = match &mut session {
            Some(session) => Search::new(session, &file, bar, self.rounds).run(&profiled)?,
            None => {
                let (decision, choices) = file.decide(&field, from_ref(&profiled), &[], bar)?;
                (decision, choices, Trials::default())
            }
        };
        if self.output.is_some() {
            refuse_if_profiled_slower(&field, &choices, &profiled)?;
        }
        decision.caveats.extend(self.gaps(&field, &decision, &choices, &trials));
        self.publish(&field, &file, &choices)?;

        let left_out = session.map_or(reader, |session| session.reader).left_out;
        left_out.tell();
        decision.caveats.iter().for_each(ui::warn);
        Ok(Tuning {
            expected_gain_percent: decision.expected_gain_percent(),
            never_ran: decision.modules.iter().filter(|module| module.base_ms.is_none()).count(),
            left_out,
            decision,
            choices,
            trials,
        })
    }

    fn check_commands(&self, field: &Field) -> Result<()> {
        for command in self.benchmarks.iter().chain(&self.checks) {
            bench::pointing_at(&field.base, "".into(), command)?;
        }
        if self.benchmarks.is_empty() {
            return Ok(());
        }
        ensure!(
            field.contests.iter().any(|contest| !contest.rivals().is_empty()),
            "nothing can be compared: every variant has the base's very objects"
        );
        field.check_objects()
    }

    /// Writes a trial file at each, so that no afternoon of runs ends in a refusal.
    fn check_destinations(&self, field: &Field) -> Result<()> {
        let mut taken: Vec<Utf8PathBuf> = field.all().map(|pack| pack.place.clone()).collect();
        if let Some(out) = &self.output {
            let output = Output::new(out, &Vec::from_iter(field.all()), &self.profiles())?;
            field.plan(&Choices::new())?.check_name(out)?;
            output.stage()?;
            taken.extend([output.place, record::folder_for(out)?]);
        }
        taken.extend(self.choices.as_deref().map(choices_file::record_for).transpose()?);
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

    fn profiles(&self) -> Vec<&Utf8Path> {
        self.measured.iter().map(|[_, profile]| &**profile).collect()
    }

    /// All the profiles are one workload. Those of different presets just share few objects.
    fn read_profiles(&self, field: &Field, reader: &mut Reader<'_>) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        let mut has_base = self.measured.is_empty();
        for [folder, profile] in &self.measured {
            let place = paths::resolve(folder)?;
            has_base |= os::is_same_place(&place, &field.base.place);
            let pack = field.all().find(|pack| os::is_same_place(&place, &pack.place));
            let pack = pack.unwrap_or(&field.base);
            let log = Profile::read(profile)?;
            let likeness = |pack: &&Collection| log.parts_naming(&pack.place);
            if let Some(named) = field.all().max_by_key(likeness)
                && pack.is_set()
                && likeness(&named) > likeness(&pack)
            {
                bail!(
                    "`{profile}` says that it is of `{}`, not of `{folder}`\ngive each set its own profile",
                    named.folder
                );
            }
            let run = reader.read(log, pack)?;
            let run = reader.without_skipped(&run);
            if runs.contains(&run) {
                ui::warn(format!(
                    "`{profile}` has the very times of an earlier profile of `{folder}`, so it is no further run"
                ));
            } else {
                runs.push(run);
            }
        }
        ensure!(has_base, "the base has no profile\nadd: --measured {} PROFILE", field.base.folder);
        Ok(runs)
    }

    /// `None` if there is no command to start, and no record whose faults would count.
    fn open_session<'a>(
        &'a self,
        field: &'a Field,
        reader: &Reader<'a>,
    ) -> Result<Option<Session<'a>>> {
        let Some(output) = &self.output else { return Ok(None) };
        let folder = record::folder_for(output)?;
        if self.benchmarks.is_empty() && self.checks.is_empty() && !folder.is_dir() {
            return Ok(None);
        }
        let record = TuningRecord::open(output, self.fresh)?;
        let logs = Logs::begin(&folder, &record.known.cited_logs())?;
        let mut session = Session {
            field,
            bench: Bench { field, timeout: self.timeout, logs, scratch: Scratch::new()? },
            record,
            reader: reader.clone(),
            workloads: Vec::new(),
            checks: &self.checks,
        };
        self.benchmarks.iter().try_for_each(|command| session.add_workload(command))?;
        Ok(Some(session))
    }

    /// Signs of a preset that the command line leaves out.
    fn gaps(
        &self,
        field: &Field,
        decision: &Decision,
        choices: &Choices,
        trials: &Trials,
    ) -> Vec<String> {
        let mut gaps = Vec::new();
        if trials.validation.is_on_trust && self.checks.len() < trials.workloads.len() {
            gaps.push("there are fewer checks than workloads, and a module that no check launches is not validated\ngive a --check for each preset, or have one log its launches with D4R_CUDA_KERNEL_PROFILE=1".into());
        }
        let Some(Ok(earlier)) = self.output.as_deref().map(Collection::open) else { return gaps };
        let untimed = decision.modules.iter().filter(|module| module.base_ms.is_none());
        let goes_back = |id: &&_| {
            let object = earlier.digest(id);
            !choices.contains_key(id)
                && object != field.object(choices, id)
                && field
                    .variants
                    .values()
                    .any(|variant| object.is_some() && variant.digest(id) == object)
        };
        let lost: Vec<_> = untimed.map(|module| &module.id).filter(goes_back).collect();
        if !lost.is_empty() {
            gaps.push(format!(
                "the earlier output chose variants for modules that did not run now, and that get the base's objects: {}\nname every preset in one command; recorded runs are reused",
                ui::some_of(lost.iter().map(ui::quoted))
            ));
        }
        gaps
    }

    fn publish(&self, field: &Field, file: &ChoicesFile, choices: &Choices) -> Result<()> {
        let plan = field.plan(choices)?;
        let files =
            self.choices.as_ref().map(|path| file.stage(path, field, choices)).transpose()?;
        match &self.output {
            Some(output) => plan.carry_out(output, &self.profiles(), Mode::Copy)?,
            None if files.is_some() => {
                plan.carry_out(&Scratch::new()?.path.join("pack"), &[], Mode::DryRun)?
            }
            None => {}
        }
        files.into_iter().flatten().try_for_each(StagedFile::publish)
    }
}

/// Profiles have no final timing, but they too can show that the user's pins lose more than all else gains.
fn refuse_if_profiled_slower(field: &Field, choices: &Choices, profiled: &[Run]) -> Result<()> {
    let evidence = [Evidence::new(profiled, ASSUMED)];
    let mut timed = field.chosen(choices);
    timed.retain(|pick| evidence::compare(&evidence, &[*pick]).is_some());
    match evidence::compare(&evidence, &timed).and_then(Ratio::gain) {
        Some(gain) if gain.high < 0.0 => bail!(
            "by these profiles the result is slower than the base: {gain}\nnothing was changed; remove the slower pins from the choices file, or build that pack with merge-pack"
        ),
        _ => Ok(()),
    }
}
