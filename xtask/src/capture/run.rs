//! The capture build from start to end: check, plan, stage, publish.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::audit::{self, Installed};
use super::copy::{self, Copied};
use super::environment::Environment;
use super::freshness::{self, Inputs};
use super::layout::{Layout, Slots};
use super::preflight::{self, Preflight};
use super::report::{BuildReport, FORMAT_VERSION, FileRecord, REPORT_FILE, RUNTIME_FOLDER};
use super::settings::Settings;
use super::snapshot::{Snapshot, differing};
use super::toolchain::{self, Toolchain};
use super::{cargo, source};
use crate::formats::digest::Sha256;
use crate::host::lock::Lock;
use crate::host::problems::Problems;
use crate::host::stage::{self, Stage};
use crate::host::{files, interrupt, os, parallel, paths, process};
use crate::ui;

/// A capture that has passed its checks.
pub struct Capture {
    settings: Settings,
    environment: Environment,
    toolchain: Toolchain,
    runtime: Utf8PathBuf,
    pub output: Utf8PathBuf,
    output_was_given: bool,
    pub report: BuildReport,
    started: Instant,
}

/// The source and LLVM at one moment.
struct Trees {
    source: Snapshot,
    llvm: Snapshot,
}

impl Capture {
    pub fn plan(mut settings: Settings, output: Option<&Utf8Path>) -> Result<Self> {
        let started = Instant::now();
        // Cargo reports its packages by their real paths.
        settings.source = paths::resolve(&settings.source)?;
        let runtime = paths::resolve(settings.runtime.as_ref().context("no runtime is set")?)?;
        let Preflight { mut problems, environment, mut toolchain, patches } =
            preflight::check(&settings)?;
        let folder = problems.check(preflight::check_output(&settings, output));
        problems.into_result()?;
        toolchain.versions.insert("xtask", env!("CARGO_PKG_VERSION").into());
        let report = BuildReport {
            format_version: FORMAT_VERSION,
            diagnostic_only: true,
            delivered_runtime: runtime.clone(),
            source: settings.source.clone(),
            llvm_config_sha256: toolchain.llvm_config.as_deref().map(files::sha256).transpose()?,
            capture_source_sha256: Some(files::sha256(&settings.source.join(source::REPLAY_FILE))?),
            patches,
            target: settings.target.triple().into(),
            command: process::words(&cargo::build_command(&settings, &environment)?),
            environment: environment.record(),
            tools: toolchain.versions.clone(),
            timings: [("preflight", started.elapsed().as_secs_f64())].into_iter().collect(),
            ..BuildReport::default()
        };
        let output_was_given = output.is_some();
        Ok(Self {
            settings,
            environment,
            toolchain,
            runtime,
            output: folder.unwrap_or_default(),
            output_was_given,
            report,
            started,
        })
    }

    /// Once the output folder exists, a failure goes into the report and is no `Err`.
    pub fn run(&mut self) -> Result<()> {
        self.claim_output()?;
        let report_path = self.output.join(REPORT_FILE);
        self.report.error =
            Some("the run has not finished: it is still going, or it was killed".into());
        stage::write_json(&report_path, &ui::WithWarnings::new(&self.report))?;

        let result = self.build_and_publish();
        self.report.timings.insert("total", self.started.elapsed().as_secs_f64());
        self.report.passed = result.is_ok();
        self.report.error = result.err().map(|error| format!("{error:#}"));
        stage::write_json(&report_path, &ui::WithWarnings::new(&self.report)).map_err(|unwritten| {
            // A runtime without its report must not look finished.
            let _ = std::fs::remove_dir_all(self.output.join(RUNTIME_FOLDER));
            anyhow::anyhow!(
                "{unwritten:#}\n{}",
                self.report.error.as_deref().unwrap_or("free some space, and run again")
            )
        })
    }

    /// Two runs may have chosen one name. Making the folder decides.
    fn claim_output(&mut self) -> Result<()> {
        loop {
            fs_err::create_dir_all(self.output.parent().unwrap_or(&self.output))?;
            match fs_err::create_dir(&self.output) {
                Err(_) if self.output.exists() && !self.output_was_given => {
                    self.output = preflight::check_output(&self.settings, None)?
                }
                made => return Ok(made?),
            }
        }
    }

    fn build_and_publish(&mut self) -> Result<()> {
        let _lock = self.lock_target_folder()?;
        let build_folder = paths::resolve(&self.settings.build_folder())?;
        let mut problems = Problems::default();
        let layout = Layout::read(&self.runtime, &build_folder, &mut problems)?;
        problems.into_result()?;
        let slots = layout.slots(&self.runtime, &self.settings.target)?;
        let stage = Stage::begin(&self.output.join(RUNTIME_FOLDER))?;

        // The copy is made while cargo runs.
        let companions = self.settings.companions.clone();
        let abandoned = AtomicBool::new(false);
        let (library, copied) = parallel::join(
            || {
                self.build_library(&slots, stage.folder())
                    .inspect_err(|_| abandoned.store(true, Ordering::Relaxed))
            },
            || copy::copy_runtime(&layout, &slots, &companions, stage.folder(), &abandoned),
        );
        let nothing = BTreeMap::new();
        let read = copied.as_ref().map_or(&nothing, |copied| &copied.read);
        self.report.original_runtime_sha256 =
            read.get(&slots.delivered).copied().or_else(|| files::sha256(&slots.delivered).ok());
        let changes = copy::delivered_changes(&self.runtime, &build_folder, &layout, read)?;
        self.report.delivered_runtime_changed = Some(!changes.is_empty());
        let library = library?;
        ensure_unchanged("the delivered runtime", &changes)?;

        let Copied { mut files, .. } = copied?;
        self.warn_of_old_library(library, &files);
        files.extend(
            slots
                .library
                .iter()
                .map(|place| (paths::with_slashes(place), FileRecord::File { sha256: library })),
        );
        let new_library = stage.folder().join(&slots.library[0]);
        audit::check(
            &Installed {
                library: &slots.delivered,
                files: layout.items.keys().map(|place| self.runtime.join(place)).collect(),
            },
            &Installed {
                library: &new_library,
                files: files.keys().map(|place| stage.folder().join(place)).collect(),
            },
        )?;
        interrupt::check()?;
        stage.publish()?;
        self.report.files = files;
        self.report.runtime = Some(self.output.join(RUNTIME_FOLDER));
        self.report.runtime_sha256 = Some(library);
        Ok(())
    }

    /// Held until the copy is done: two runs that share the folder could ship each other's library.
    fn lock_target_folder(&mut self) -> Result<Lock> {
        let folder = paths::resolve(&self.settings.target_dir)?;
        fs_err::create_dir_all(folder.parent().unwrap_or(&folder))?;
        let path = stage::beside(&folder, "lock");
        let asked = Instant::now();
        let lock = match Lock::try_acquire(&path)? {
            Some(lock) => lock,
            None => {
                let lock = Lock::acquire(&path, &format!("`{folder}`"))?;
                // The source may have changed while we waited.
                self.report.patches = preflight::patch_states(&self.settings);
                lock
            }
        };
        self.report.timings.insert("waiting", asked.elapsed().as_secs_f64());
        Ok(lock)
    }

    /// Builds the library from the source as it is now, and puts it into the staged copy.
    fn build_library(&mut self, slots: &Slots, staged: &Utf8Path) -> Result<Sha256> {
        let before = self.trees()?;
        let inputs = self.record_inputs(&before)?;
        source::check_marker(&self.settings.source)?;
        let (settings, environment) = (&self.settings, &self.environment);
        let previous = freshness::usual_artifact(settings);
        if previous.is_file() {
            files::copy_keeping_mtime(
                &previous,
                &self.output.join(format!("previous-cargo-{}", settings.target.artifact())),
            )?;
        }
        freshness::discard_stale(settings, environment, &self.toolchain, &inputs)?;
        cargo::start_wrapper_server(settings, environment)?;

        let started = Instant::now();
        let built = cargo::build(settings, environment, &self.output.join("cargo.log"));
        self.report.timings.insert("cargo", started.elapsed().as_secs_f64());
        self.report.crates_compiled = built.as_ref().ok().map(|artifact| artifact.compiled);
        let (library, after) =
            parallel::join(|| copy::install_library(&built?.path, slots, staged), || self.trees());

        let after = after?;
        let mut source_changes = after.source.changes_since(&before.source);
        if !os::HAS_CHANGE_TIME {
            source_changes.extend(differing(&inputs.files, &after.source.hash_files()?));
        }
        let llvm_changes = after.llvm.changes_since(&before.llvm);
        self.report.llvm_rebuilt = Some(!llvm_changes.is_empty());
        let remembered = (source_changes.is_empty() && llvm_changes.is_empty())
            .then(|| freshness::remember(settings, inputs));
        let library = library?;
        ensure_unchanged("the source", &source_changes)?;
        ensure_unchanged("the LLVM tree", &llvm_changes)?;
        remembered.transpose()?;
        toolchain::note_that_linking_works(settings, environment)?;
        Ok(library)
    }

    fn trees(&self) -> Result<Trees> {
        let llvm =
            self.settings.llvm.as_deref().map(Snapshot::of_llvm).transpose()?.unwrap_or_default();
        Ok(Trees { source: Snapshot::of_source(&self.settings, &self.toolchain.packages)?, llvm })
    }

    fn record_inputs(&mut self, trees: &Trees) -> Result<Inputs> {
        let folder = &self.settings.source;
        let (files, (base, working_tree)) =
            parallel::join(|| trees.source.hash_files(), || source::git_state(folder));
        let files = files?;
        // Names start at the source's top, so the digest is the same wherever the source lies.
        let name = |file: &Utf8Path| paths::with_slashes(&paths::relative(file, folder));
        let named: BTreeMap<String, &Sha256> =
            files.iter().map(|(file, digest)| (name(file), digest)).collect();
        let report = &mut self.report;
        report.source_sha256 = Some(Sha256::of_value(&named)?);
        report.source_unhashed = trees.source.bulk.keys().map(|folder| name(folder)).collect();
        report.capture_source_sha256 = named.get(source::REPLAY_FILE).map(|digest| **digest);
        (report.source_base, report.source_working_tree) = (base, Some(working_tree));
        let context = (
            folder,
            &trees.source.bulk,
            trees.llvm.stamps_digest(),
            &self.toolchain.versions,
            self.environment.digest()?,
        );
        Ok(Inputs { context: Sha256::of_value(&context)?, files })
    }

    fn warn_of_old_library(&mut self, library: Sha256, others: &BTreeMap<String, FileRecord>) {
        let Some(sha256) = self.report.original_runtime_sha256 else { return };
        let leftovers: Vec<_> = others
            .iter()
            .filter(|(_, record)| **record == FileRecord::File { sha256 })
            .map(|(place, _)| place)
            .collect();
        let warning = if library == sha256 {
            "the new library is identical to the delivered one, which must have had the capture patch already".into()
        } else if !leftovers.is_empty() {
            format!(
                "the copy still has the delivered library as {}; see that nothing loads it by that name",
                ui::some_of(leftovers)
            )
        } else {
            return;
        };
        ui::warn(&warning);
    }
}

fn ensure_unchanged(what: &str, changes: &BTreeSet<Utf8PathBuf>) -> Result<()> {
    ensure!(
        changes.is_empty(),
        "{what} changed during the build: {}\nsee that nothing writes there, and run again",
        ui::some_of(changes)
    );
    Ok(())
}
