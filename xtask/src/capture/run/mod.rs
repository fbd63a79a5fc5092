//! The capture from start to end: check, prepare, build, copy and audit, publish.

mod previous;
mod reporting;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::build::cargo::Cargo;
use super::build::{self, Built};
use super::checks::source::{self, REPLAY_FILE};
use super::checks::{self, Checked, release};
use super::inputs::bitcode::Bitcode;
use super::inputs::{Written, differing};
use super::report::{BuildReport, CaptureResult, REPORT_FILE, RUNTIME_FOLDER};
use super::runtime::layout::Layout;
use super::runtime::{audit, copy};
use super::settings::Settings;
use crate::formats::digest::Sha256;
use crate::formats::rust_source::Verdict;
use crate::host::lock::Lock;
use crate::host::problems::Problems;
use crate::host::stage::{self, Stage};
use crate::host::{files, interrupt, numbered, parallel, paths};
use crate::ui;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    DryRun,
    Build,
    /// Makes the bitcode and the local packages anew.
    Rebuild,
}

/// A capture that has passed its checks.
struct Capture<'a> {
    settings: &'a Settings,
    checked: Checked,
    output: Utf8PathBuf,
    started: Instant,
    check_time: Duration,
}

/// All is ready for cargo.
struct Prepared {
    _lock: Lock,
    waited: Duration,
    /// The checks once more, if the source may have changed since the first ones.
    checked_again: Option<Checked>,
    layout: Layout,
    delivered_library: Option<Sha256>,
}

/// Returns the output folder and its report. Once that folder exists, a failure is in the report.
pub fn capture(
    settings: &Settings,
    output: Option<&Utf8Path>,
    mode: Mode,
) -> Result<(Utf8PathBuf, BuildReport)> {
    let started = Instant::now();
    let mut problems = Problems::default();
    let checked = checks::check(settings, &mut problems)?;
    let planned = problems.check(checks::check_output(settings, output)).unwrap_or_default();
    problems.into_result()?;
    let mut capture =
        Capture { settings, checked, output: planned, started, check_time: started.elapsed() };
    if mode == Mode::DryRun {
        return Ok((capture.output.clone(), capture.report(None, None, CaptureResult::default())?));
    }

    let parent = capture.output.parent().unwrap_or(&capture.output);
    fs_err::create_dir_all(parent)?;
    match output {
        Some(_) => fs_err::create_dir(&capture.output)?,
        None => capture.output = numbered::create(parent, "capture-")?,
    }
    let save = |report: &BuildReport| {
        stage::write_json(&capture.output.join(REPORT_FILE), &ui::WithWarnings::new(report))
    };
    let unfinished = anyhow!("the run has not finished: it is still going, or it was killed");
    save(&capture.report(None, None, CaptureResult::failure(unfinished))?)?;

    let report = capture.script(mode)?;
    save(&report).map_err(|unsaved| {
        // A runtime without its report must not look finished.
        let _ = std::fs::remove_dir_all(capture.output.join(RUNTIME_FOLDER));
        anyhow!(
            "{unsaved:#}\n{}",
            report.outcome.error.as_deref().unwrap_or("free some space, and run again")
        )
    })?;
    Ok((capture.output, report))
}

impl Capture<'_> {
    fn script(&self, mode: Mode) -> Result<BuildReport> {
        let prepared = match self.prepare(mode) {
            Ok(prepared) => prepared,
            Err(error) => return self.report(None, None, CaptureResult::failure(error)),
        };
        let checked = prepared.checked_again.as_ref().unwrap_or(&self.checked);
        let settings = self.settings;
        let log = self.output.join("cargo.log");
        let cargo = Cargo {
            settings,
            environment: &checked.environment,
            workspace: &checked.workspace,
            log,
        };
        let built = build::build(&cargo, &checked.inputs, mode == Mode::Rebuild);
        previous::drop_if_same(settings, &self.output);
        let built = match built {
            Ok(built) => built,
            Err(error) => return self.report(Some(&prepared), None, CaptureResult::failure(error)),
        };
        let outcome = self
            .new_files(&cargo, checked, &prepared.layout, &built)
            .and_then(|added| self.publish(&cargo, &prepared, &added));
        self.report(Some(&prepared), Some(&built), outcome.unwrap_or_else(CaptureResult::failure))
    }

    fn prepare(&self, mode: Mode) -> Result<Prepared> {
        let settings = self.settings;
        let check_again = || {
            let mut problems = Problems::default();
            let checked = checks::check(settings, &mut problems)?;
            problems.into_result().map(|()| checked)
        };
        let lock_file = build::lock_file(settings)?;
        let mut waited = Duration::ZERO;
        let mut checked_again = None;
        let _lock = match Lock::try_acquire(&lock_file)? {
            Some(lock) => lock,
            None => {
                let asked = Instant::now();
                let lock = Lock::acquire(&lock_file, &format!("`{}`", settings.target_dir))?;
                waited = asked.elapsed();
                checked_again = Some(check_again()?);
                lock
            }
        };
        let Checked { environment, inputs, patches, .. } =
            checked_again.as_ref().unwrap_or(&self.checked);
        environment.start_wrapper_server(settings)?;
        if Bitcode::read(settings, environment, inputs, patches.as_ref()).update(
            environment,
            &self.output.join("bitcode.log"),
            mode == Mode::Rebuild,
        )? {
            let checked = check_again()?;
            let reason =
                Bitcode::read(settings, &checked.environment, &checked.inputs, None).why_outdated();
            ensure!(
                reason.is_none(),
                "the source changed while the bitcode was built: {}\nrun again",
                reason.unwrap_or_default()
            );
            checked_again = Some(checked);
        }

        let mut problems = Problems::default();
        let layout = Layout::read(settings, &mut problems)?;
        problems.into_result()?;
        let (saved, delivered_library) = parallel::join(
            || previous::save(settings, &self.output),
            || hash_delivered_library(&layout),
        );
        saved?;
        Ok(Prepared { _lock, waited, checked_again, layout, delivered_library: delivered_library? })
    }

    /// The library, the artifacts and the companions, by their places in the copy.
    fn new_files<'a>(
        &'a self,
        cargo: &Cargo<'_>,
        checked: &Checked,
        layout: &Layout,
        built: &'a Built,
    ) -> Result<BTreeMap<Utf8PathBuf, &'a Utf8Path>> {
        let library = self.library(cargo, built)?;
        if self.settings.is_release {
            let Checked { inputs, patches, .. } = checked;
            release::check_tracked(self.settings, inputs, patches.as_ref(), &built.readable)?;
        }
        let companions = self.settings.companions.iter();
        let mut files =
            BTreeMap::from_iter(companions.map(|file| (layout.place_of_companion(file), &**file)));
        files.extend(layout.library_places.iter().map(|place| (place.clone(), library)));
        for (path, place) in &layout.artifact_places {
            files.insert(place.clone(), built.build.artifact(path)?);
        }
        Ok(files)
    }

    /// The library that cargo built, if it can be trusted.
    fn library<'a>(&self, cargo: &Cargo<'_>, built: &'a Built) -> Result<&'a Utf8Path> {
        let settings = self.settings;
        let what = if self.has_llvm_changed(built) { "the LLVM tree" } else { "the source" };
        ensure_unchanged(
            what,
            &Vec::from_iter(built.disturbed.iter().map(|input| Written::latest(input))),
        )?;
        let library = cargo.library(&built.build)?;
        let replay = settings.source.join(REPLAY_FILE);
        let has_marker = matches!(source::judge_marker(settings), Ok(Some(Verdict::Live)));
        ensure!(
            !has_marker || built.has_compiled(&replay),
            "the capture marker does not count: `{replay}` was not compiled\nsee that a `mod` line names it, with no `cfg` that leaves out this target"
        );
        Ok(library)
    }

    fn has_llvm_changed(&self, built: &Built) -> bool {
        self.settings.llvm.as_ref().is_some_and(|llvm| built.disturbed.contains(llvm))
    }

    /// Copies the runtime with the new files, audits the copy, and puts it in its place.
    fn publish(
        &self,
        cargo: &Cargo<'_>,
        prepared: &Prepared,
        added: &BTreeMap<Utf8PathBuf, &Utf8Path>,
    ) -> Result<CaptureResult> {
        let settings = self.settings;
        let layout = &prepared.layout;
        let stage = Stage::begin(&self.output.join(RUNTIME_FOLDER))?;
        let files = copy::copy_runtime(layout, added, stage.folder());
        let mut changes = delivered_changes(settings, layout);
        if changes.is_empty() && hash_delivered_library(layout)? != prepared.delivered_library {
            changes.extend(layout.delivered_library.clone());
        }
        ensure_unchanged("the delivered runtime", &changes)?;
        let files = files?;

        let load_check =
            audit::check(settings, cargo.workspace, layout, stage.folder(), files.keys())?;
        let digest = files[&paths::with_slashes(&layout.library_places[0])]
            .sha256()
            .context("the copy has no library")?;
        if prepared.delivered_library == Some(digest) && !settings.is_release {
            ui::warn(
                "the new library is identical to the delivered one, which must have had the capture patch already",
            );
        }
        interrupt::check()?;
        stage.publish()?;
        Ok(CaptureResult {
            passed: true,
            error: None,
            load_check: Some(load_check),
            runtime: Some(self.output.join(RUNTIME_FOLDER)),
            runtime_sha256: Some(digest),
            companions: Vec::from_iter(
                settings
                    .companions
                    .iter()
                    .map(|file| paths::with_slashes(&layout.place_of_companion(file))),
            ),
            files,
        })
    }
}

fn hash_delivered_library(layout: &Layout) -> Result<Option<Sha256>> {
    layout.delivered_library.as_deref().map(files::sha256).transpose()
}

/// The files of the delivered runtime whose stamps are no longer as in `before`.
fn delivered_changes(settings: &Settings, before: &Layout) -> Vec<Utf8PathBuf> {
    let Some(runtime) = &settings.runtime else { return Vec::new() };
    let after = Layout::read(settings, &mut Problems::default()).unwrap_or_default();
    differing(&before.items, &after.items).iter().map(|place| runtime.join(place)).collect()
}

fn ensure_unchanged(what: &str, changes: &[Utf8PathBuf]) -> Result<()> {
    ensure!(
        changes.is_empty(),
        "{what} changed during the build: {}\nsee that nothing writes there, and run again",
        ui::some_of(changes)
    );
    Ok(())
}
