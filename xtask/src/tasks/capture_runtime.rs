use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::UsageError;
use crate::capture::report::{BuildReport, REPORT_FILE};
use crate::capture::run::{self, Mode};
use crate::capture::settings::Settings;
use crate::host::{os, paths, project};
use crate::settings_file::SettingsFile;
use crate::ui::{self, Report};

/// Rebuild the patched ZLUDA into an audited copy of a delivered runtime
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cargo xtask capture-runtime --runtime path/to/delivered --output build/capture"
)]
pub struct CaptureRuntime {
    #[command(flatten)]
    flags: CaptureFlags,
    /// A new folder under build/ [default: build/capture-N]
    #[arg(long, value_name = "DIR")]
    output: Option<Utf8PathBuf>,
    /// Cargo's parallel jobs [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    jobs: Option<u16>,
    /// The time limit for the build [default: 1800]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    timeout: Option<u64>,
    /// Use no delivered runtime: the result is zluda/ with the library and its companions
    ///
    /// On Linux, libcuda.so and libcuda.so.1 link to the library.
    #[arg(long, conflicts_with = "runtime")]
    bare: bool,
    /// Make a runtime to ship: from a git checkout with the series and nothing else, and without the marker
    #[arg(long)]
    release: bool,
    /// Rebuild the bitcode and every local or vendored package, whatever cargo thinks of them
    #[arg(long)]
    clean: bool,
    /// Make every check and show the plan, but build and write nothing
    #[arg(long)]
    dry_run: bool,
}

/// The flags that `doctor` takes too. Each overrides the key of its name in xtask.toml.
#[derive(Default, clap::Args)]
pub struct CaptureFlags {
    /// The delivered runtime: the folder that holds zluda/, or else holds the library
    #[arg(long, value_name = "DIR")]
    pub runtime: Option<Utf8PathBuf>,
    /// The patched ZLUDA source [default: external/ZLUDA]
    #[arg(long, value_name = "DIR")]
    pub source: Option<Utf8PathBuf>,
    /// A prebuilt LLVM: a folder with bin/llvm-config
    #[arg(long, value_name = "DIR")]
    pub llvm: Option<Utf8PathBuf>,
    /// The Rust target to build for
    #[arg(long, value_name = "TRIPLE")]
    pub target: Option<String>,
    /// Build what is there, though a patch, the bitcode or LLVM is not up to date; the summary lists what it lacks
    #[arg(long)]
    pub as_is: bool,
}

impl CaptureFlags {
    /// Paths in flags start at the working folder, those in the file at the root.
    pub fn settings(self, root: Utf8PathBuf) -> Result<Settings> {
        let mut given = SettingsFile::read(&root)?;
        for (flag, setting) in [
            (self.runtime, &mut given.runtime),
            (self.source, &mut given.source),
            (self.llvm, &mut given.llvm),
        ] {
            if let Some(path) = flag {
                *setting = Some(paths::absolute(&path)?);
            }
        }
        given.target = self.target.or(given.target);
        Ok(Settings { as_is: self.as_is, ..Settings::new(root, given)? })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Captured {
    #[serde(flatten)]
    report: BuildReport,
    output: Utf8PathBuf,
    dry_run: bool,
}

impl CaptureRuntime {
    pub fn run(self, root: Option<&Utf8Path>) -> Result<Captured> {
        if self.release && self.flags.as_is {
            let message = "a release has the whole series, and --as-is lets it lack some\nleave out one of --release and --as-is";
            return Err(UsageError(message).into());
        }
        let mut settings = self.flags.settings(project::require_root(root)?)?;
        settings.is_release = self.release;
        settings.jobs = self.jobs.unwrap_or(settings.jobs);
        settings.timeout = self.timeout.map_or(settings.timeout, std::time::Duration::from_secs);
        if self.bare {
            settings.runtime = None;
        } else if settings.runtime.is_none() {
            let message = "which runtime?\npass --runtime DIR, or set `runtime` in xtask.toml; to do without one, pass --bare";
            return Err(UsageError(message).into());
        }
        let mode = match (self.dry_run, self.clean) {
            (true, _) => Mode::DryRun,
            (false, true) => Mode::Rebuild,
            (false, false) => Mode::Build,
        };
        let (output, report) = run::capture(&settings, self.output.as_deref(), mode)?;
        if let Some(error) = &report.outcome.error {
            ui::error(&format!("{error}\nthe report is `{}`", output.join(REPORT_FILE)));
        }
        Ok(Captured { report, output, dry_run: self.dry_run })
    }
}

impl Report for Captured {
    fn text(&self) -> String {
        let report = &self.report;
        let outcome = &self.report.outcome;
        let lacks: String = report.lacks.iter().map(|lack| format!("lacks: {lack}\n")).collect();
        if self.dry_run {
            let commands =
                report.artifacts.iter().map(|artifact| &artifact.command).chain([&report.command]);
            let typed = |words: &Vec<String>| {
                Vec::from_iter(words.iter().map(|word| os::quote(word))).join(" ")
            };
            return format!(
                "would run in {}:\n  {}\nwould copy {} -> {}\n{lacks}dry run: the checks passed, and nothing was written",
                report.source.source,
                Vec::from_iter(commands.map(typed)).join("\n  "),
                report.delivered_runtime.as_ref().map_or("the library", |runtime| runtime.as_str()),
                self.output
            );
        }
        let Some((runtime, sha256)) = outcome.runtime.as_ref().zip(outcome.runtime_sha256) else {
            return String::new();
        };
        let loading = match &outcome.load_check {
            Some(check) if check.loaded => "it loads on this system",
            _ => "its imports were checked, but it was not loaded",
        };
        let cache = match &report.cache_variable {
            Some(variable) => format!("run it with {variable}"),
            None => r"empty %LOCALAPPDATA%\zluda\ComputeCache before you run it".into(),
        };
        let purpose = if report.diagnostic_only {
            "\nfor diagnostics only; it has not run on a GPU"
        } else {
            ""
        };
        let artifacts = String::from_iter(
            report.artifacts.iter().map(|artifact| format!("artifact {}\n", artifact.path)),
        );
        format!(
            "passed: {} -> {runtime}\n{lacks}{artifacts}library sha256 {sha256}; {loading}\n\
             {cache}, or it may get the kernels that another build of this commit has cached\n\
             report -> {}{purpose}",
            ui::count(outcome.files.len(), "file"),
            self.output.join(REPORT_FILE)
        )
    }

    fn succeeded(&self) -> bool {
        self.dry_run || self.report.outcome.passed
    }
}
