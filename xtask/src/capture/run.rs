//! The capture from start to end: lock, fingerprint, build, fingerprint, copy, audit, publish.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::audit::{self, LoadCheck};
use super::cargo::{self, Cargo};
use super::fingerprint::{Fingerprint, differing, name_from};
use super::freshness::{self, Record};
use super::layout::Layout;
use super::preflight::{self, Preflight};
use super::report::{BuildReport, FORMAT_VERSION, FileRecord, REPORT_FILE, RUNTIME_FOLDER};
use super::settings::Settings;
use super::source::{self, GitState, REPLAY_FILE};
use super::{bitcode, copy, llvm, llvm_origin};
use crate::formats::digest::Sha256;
use crate::host::lock::Lock;
use crate::host::problems::Problems;
use crate::host::stage::{self, Stage};
use crate::host::{files, interrupt, numbered, parallel, paths, process};
use crate::patches::PatchStatus;
use crate::ui;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    DryRun,
    Build,
    /// Cleans the local packages first.
    Rebuild,
}

/// A capture that has passed its checks.
struct Capture<'a> {
    settings: &'a Settings,
    checked: Preflight,
    output: Utf8PathBuf,
    started: Instant,
    preflight_time: Duration,
}

/// What the steps have returned, as far as the script got.
#[derive(Default)]
struct Findings {
    waited: Option<Duration>,
    /// Only after a wait, in which the source may have changed.
    patches: Option<Vec<PatchStatus>>,
    delivered_library: Option<Sha256>,
    fingerprint: Option<Fingerprint>,
    git: Option<GitState>,
    cargo_time: Option<Duration>,
    crates_compiled: Option<usize>,
    llvm: Option<llvm::Evidence>,
    llvm_changed: bool,
    delivered_changed: Option<bool>,
    load_check: Option<LoadCheck>,
    published: Option<(Sha256, BTreeMap<String, FileRecord>)>,
}

/// Returns the output folder and its report. Once that folder exists, a failure is in the report.
pub fn capture(
    settings: &Settings,
    output: Option<&Utf8Path>,
    mode: Mode,
) -> Result<(Utf8PathBuf, BuildReport)> {
    let (started, mut problems) = (Instant::now(), Problems::default());
    let checked = preflight::check(settings, &mut problems)?;
    let planned = problems.check(preflight::check_output(settings, output)).unwrap_or_default();
    problems.into_result()?;
    let mut capture =
        Capture { settings, checked, output: planned, started, preflight_time: started.elapsed() };
    if mode == Mode::DryRun {
        return Ok((capture.output.clone(), capture.report(Findings::default(), None)?));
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
    let unfinished = "the run has not finished: it is still going, or it was killed";
    save(&capture.report(Findings::default(), Some(unfinished.into()))?)?;

    let mut found = Findings::default();
    let error = capture.script(mode, &mut found).err().map(|error| format!("{error:#}"));
    let report = capture.report(found, error)?;
    save(&report).map_err(|unsaved| {
        // A runtime without its report must not look finished.
        let _ = std::fs::remove_dir_all(capture.output.join(RUNTIME_FOLDER));
        anyhow!(
            "{unsaved:#}\n{}",
            report.error.as_deref().unwrap_or("free some space, and run again")
        )
    })?;
    Ok((capture.output, report))
}

impl Capture<'_> {
    fn script(&self, mode: Mode, found: &mut Findings) -> Result<()> {
        let (settings, Preflight { environment, workspace, .. }) = (self.settings, &self.checked);
        let cargo = Cargo { settings, environment, workspace, log: self.output.join("cargo.log") };

        // Lock. Two runs that share a target folder could ship each other's library.
        let (_lock, waited) = lock(&workspace.target_folder)?;
        found.waited = Some(waited.unwrap_or_default());
        found.patches = waited.and_then(|_| preflight::patch_states(settings));
        environment.start_wrapper_server(settings)?;
        bitcode::update(settings, environment, &self.output.join("bitcode.log"))?;

        // Fingerprint.
        let layout = read_layout(settings)?;
        let before = found.fingerprint.insert(Fingerprint::take(settings, workspace)?);
        let (git, delivered_library) = parallel::join(
            || source::git_state(&settings.source, &before.repositories),
            || self.save_previous_artifact().and_then(|()| hash_delivered_library(&layout)),
        );
        (found.git, found.delivered_library) = (Some(git), delivered_library?);
        source::check_marker(settings, false)?;
        if let Some(llvm) = settings.llvm.as_ref().filter(|_| self.checked.llvm_config.is_some()) {
            llvm_origin::warn_if_outdated(llvm, before);
        }

        // Build.
        let (mut record, started) = (Record::open(&cargo)?, Instant::now());
        llvm::put_back(&cargo)?;
        if mode == Mode::Rebuild {
            let packages: BTreeSet<&str> =
                workspace.packages_on_disk().map(|package| &*package.name).collect();
            llvm::keeping_what_cargo_built(&cargo, &Vec::from_iter(packages.clone()), || {
                cargo.clean(&packages)
            })?;
        }
        let (build, units) = freshness::build(&cargo, before, &mut record)?;
        found.cargo_time = Some(started.elapsed());
        found.crates_compiled = Some(build.compiled.len());
        found.llvm = Some(llvm::evidence(&build, settings.llvm.as_deref()));
        found.delivered_changed = Some(!delivered_changes(settings, &layout).is_empty());

        // Fingerprint again, unless cargo read nothing.
        if !build.compiled.is_empty() || build.crates.iter().any(|compiled| !compiled.fresh) {
            let after = Fingerprint::take(settings, workspace)?;
            found.llvm_changed = after.prebuilt_llvm != before.prebuilt_llvm;
            ensure_unchanged("the source", &after.changes_since(before))?;
            if found.llvm_changed {
                ensure_unchanged(
                    "the LLVM tree",
                    &Vec::from_iter(
                        after.prebuilt_llvm.map(|llvm| llvm.name).or(settings.llvm.clone()),
                    ),
                )?;
            }
        }
        record.save(&cargo, &units)?;
        let artifact = cargo.library(&build)?;
        let replay = settings.source.join(REPLAY_FILE);
        ensure!(
            settings.marker.is_none()
                || units.is_empty()
                || units.iter().any(|unit| !unit.is_script && unit.inputs.contains_key(&replay)),
            "the capture marker does not count: `{replay}` was not compiled\nsee that a `mod` line names it, with no `cfg` that leaves out this target"
        );

        // Copy.
        let stage = Stage::begin(&self.output.join(RUNTIME_FOLDER))?;
        let files = copy::copy_runtime(&layout, artifact, &settings.companions, stage.folder());
        let mut changes = delivered_changes(settings, &layout);
        if changes.is_empty() && hash_delivered_library(&layout)? != found.delivered_library {
            changes.extend(layout.delivered_library.clone());
        }
        found.delivered_changed = Some(!changes.is_empty());
        ensure_unchanged("the delivered runtime", &changes)?;
        let files = files?;

        // Audit, and publish.
        found.load_check =
            Some(audit::check(settings, workspace, &layout, stage.folder(), files.keys())?);
        let library = files[&paths::with_slashes(&layout.library_places[0])]
            .sha256()
            .context("the copy has no library")?;
        warn_of_old_library(found.delivered_library, library, &files);
        interrupt::check()?;
        stage.publish()?;
        found.published = Some((library, files));
        Ok(())
    }

    fn save_previous_artifact(&self) -> Result<()> {
        let previous = self.settings.usual_artifact();
        let saved = self.output.join(format!("previous-cargo-{}", self.settings.target.artifact()));
        if previous.is_file() { files::copy_keeping_mtime(&previous, &saved) } else { Ok(()) }
    }

    fn report(&self, found: Findings, error: Option<String>) -> Result<BuildReport> {
        let (settings, checked, source) = (self.settings, &self.checked, &self.settings.source);
        let (fingerprint, git, llvm) =
            (found.fingerprint.as_ref(), found.git.as_ref(), found.llvm.as_ref());
        let mut tools = checked.versions.clone();
        tools.insert("xtask", env!("CARGO_PKG_VERSION").into());
        let mut llvm_config = checked.llvm_config.as_ref();
        if llvm.is_some_and(|llvm| !llvm.consulted) {
            tools.remove("llvm");
            llvm_config = None;
        }
        let timings = [
            ("preflight", Some(self.preflight_time)),
            ("waiting", found.waited),
            ("cargo", found.cargo_time),
            ("total", Some(self.started.elapsed())),
        ];
        let (library, files) = found.published.unzip();
        Ok(BuildReport {
            format_version: FORMAT_VERSION,
            passed: library.is_some(),
            error,
            diagnostic_only: true,
            gpu_validation: false,
            published: false,
            llvm_rebuilt: llvm.map(|llvm| llvm.built_by_cargo || found.llvm_changed),
            llvm_used: llvm.map(|llvm| llvm.linked),
            llvm_config_sha256: llvm_config.and_then(|program| files::sha256(program).ok()),
            load_check: found.load_check,
            delivered_runtime: settings.runtime.as_deref().map(paths::resolve).transpose()?,
            delivered_runtime_changed: found.delivered_changed,
            original_runtime_sha256: found.delivered_library,
            runtime: library.map(|_| self.output.join(RUNTIME_FOLDER)),
            runtime_sha256: library,
            source: source.clone(),
            source_base: git.and_then(|git| git.base.clone()),
            source_working_tree: git.map(|git| git.in_words.clone()),
            source_changes: git.and_then(|git| git.changes.clone()),
            source_sha256: fingerprint.map(|fingerprint| fingerprint.digest(source)).transpose()?,
            source_unhashed: fingerprint
                .iter()
                .flat_map(|fingerprint| &fingerprint.llvm_sources)
                .map(|tree| name_from(source, tree))
                .collect(),
            capture_source_sha256: match fingerprint {
                Some(fingerprint) => {
                    fingerprint.source.get(&source.join(REPLAY_FILE)).map(|input| input.digest)
                }
                None => files::sha256(&source.join(REPLAY_FILE)).ok(),
            },
            patches: found.patches.or_else(|| checked.patches.clone()),
            target: settings.target.triple().into(),
            command: process::words(&cargo::build_command(settings, &checked.environment)?),
            environment: checked.environment.record(),
            tools,
            crates_compiled: found.crates_compiled,
            timings: timings
                .into_iter()
                .filter_map(|(step, time)| Some((step, time?.as_secs_f64())))
                .collect(),
            files: files.unwrap_or_default(),
        })
    }
}

/// Also returns how long it waited, if it had to.
fn lock(target_folder: &Utf8Path) -> Result<(Lock, Option<Duration>)> {
    fs_err::create_dir_all(target_folder.parent().unwrap_or(target_folder))?;
    let (path, asked) = (stage::beside(target_folder, "lock"), Instant::now());
    match Lock::try_acquire(&path)? {
        Some(lock) => Ok((lock, None)),
        None => Ok((Lock::acquire(&path, &format!("`{target_folder}`"))?, Some(asked.elapsed()))),
    }
}

fn read_layout(settings: &Settings) -> Result<Layout> {
    let mut problems = Problems::default();
    let layout = Layout::read(settings, &mut problems)?;
    problems.into_result().map(|()| layout)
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

fn warn_of_old_library(old: Option<Sha256>, new: Sha256, files: &BTreeMap<String, FileRecord>) {
    let leftovers = files.iter().filter(|(_, record)| old.is_some() && record.sha256() == old);
    let leftovers: Vec<&String> = leftovers.map(|(place, _)| place).collect();
    if old == Some(new) {
        ui::warn(
            "the new library is identical to the delivered one, which must have had the capture patch already",
        );
    } else if !leftovers.is_empty() {
        ui::warn(format!(
            "the copy still has the delivered library as {}; see that nothing loads it by that name",
            ui::some_of(leftovers)
        ));
    }
}
