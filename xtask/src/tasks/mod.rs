//! The command line: a file per task, with its arguments and its report.

mod build_llvm;
mod capture_runtime;
mod cargo;
mod child;
mod compile_module;
mod compile_pack;
mod completions;
mod demo;
mod diff_pack;
mod dist;
mod doctor;
mod inspect_pack;
mod make_pack;
mod merge_pack;
mod module_cache;
mod patches;
mod tune_pack;
mod tune_report;
mod verify_pack;
mod verify_runtime;

use anyhow::Result;
use camino::Utf8PathBuf;
use clap::{CommandFactory, FromArgMatches};

use crate::ui::{self, Format, Report};

/// Checked build tasks for running CUDA programs on AMD GPUs through a patched ZLUDA
#[derive(clap::Parser)]
#[command(name = "xtask", version, after_help = "Try them all on samples with `cargo xtask demo`.")]
pub struct Cli {
    #[command(subcommand)]
    task: Task,
    /// Print the result, or the error, as JSON
    #[arg(long, global = true, help_heading = "Options of every task")]
    json: bool,
    /// The project's root [default: the nearest folder upward with xtask.toml or zluda-patches/]
    #[arg(long, global = true, value_name = "DIR", help_heading = "Options of every task")]
    root: Option<Utf8PathBuf>,
}

/// The headings of `--help`, each with the first task under it.
const JOBS: [(&str, &str); 5] = [
    ("Capture a runtime", "patches"),
    ("Build and tune a pack", "compile-pack"),
    ("Make a release", "dist"),
    ("Build Python extensions", "compile-module"),
    ("Get started", "demo"),
];

// By job, and in the order in which they are used.
#[derive(clap::Subcommand)]
enum Task {
    Patches(patches::Patches),
    BuildLlvm(build_llvm::BuildLlvm),
    CaptureRuntime(capture_runtime::CaptureRuntime),
    VerifyRuntime(verify_runtime::VerifyRuntime),
    Cargo(cargo::Cargo),
    CompilePack(compile_pack::CompilePack),
    MakePack(make_pack::MakePack),
    InspectPack(inspect_pack::InspectPack),
    DiffPack(diff_pack::DiffPack),
    TunePack(tune_pack::TunePack),
    MergePack(merge_pack::MergePack),
    VerifyPack(verify_pack::VerifyPack),
    Dist(dist::Dist),
    CompileModule(compile_module::CompileModule),
    ModuleCache(module_cache::ModuleCache),
    Demo(demo::Demo),
    Doctor(doctor::Doctor),
    Completions(completions::Completions),
    #[command(flatten)]
    Child(child::Child),
}

impl Cli {
    /// Like clap's `parse`, with the tasks under headings, which clap cannot do itself.
    pub fn from_arguments() -> Self {
        let command = Self::command();
        let header = command.get_styles().get_header();
        let literal = command.get_styles().get_literal();
        let mut list = String::new();
        for task in command.get_subcommands().filter(|task| !task.is_hide_set()) {
            let name = task.get_name();
            if let Some((job, _)) = JOBS.iter().find(|(_, first)| *first == name) {
                list += &format!("\n{header}{job}:{header:#}\n");
            }
            list += &format!(
                "  {literal}{name:17}{literal:#}{}\n",
                task.get_about().cloned().unwrap_or_default()
            );
        }
        let template = format!(
            "{{about}}\n\n{{usage-heading}} {{usage}}\n{list}\n{header}Options:{header:#}\n{{options}}{{after-help}}"
        );
        Self::from_arg_matches(&command.help_template(template).get_matches())
            .unwrap_or_else(|error| error.exit())
    }

    pub fn format(&self) -> Format {
        if self.json { Format::Json } else { Format::Text }
    }

    /// Runs the task and prints its report. Returns whether it succeeded.
    pub fn run(self) -> Result<bool> {
        fn show(report: impl Report, format: Format) -> Result<bool> {
            ui::print_report(&report, format).map(|()| report.succeeded())
        }
        let root = self.root.as_deref();
        let format = self.format();
        match self.task {
            Task::CaptureRuntime(task) => show(task.run(root)?, format),
            Task::VerifyRuntime(task) => show(task.run()?, format),
            Task::Cargo(task) => show(task.run(root, format)?, format),
            Task::Patches(task) => show(task.run(root)?, format),
            Task::BuildLlvm(task) => show(task.run(root)?, format),
            Task::CompilePack(task) => show(task.run(root)?, format),
            Task::MakePack(task) => show(task.run()?, format),
            Task::TunePack(task) => show(task.run()?, format),
            Task::MergePack(task) => show(task.run()?, format),
            Task::VerifyPack(task) => show(task.run()?, format),
            Task::InspectPack(task) => show(task.run()?, format),
            Task::DiffPack(task) => show(task.run()?, format),
            Task::CompileModule(task) => show(task.run(root)?, format),
            Task::ModuleCache(task) => show(task.run(root)?, format),
            Task::Dist(task) => show(task.run(root)?, format),
            Task::Doctor(task) => show(task.run(root)?, format),
            Task::Demo(task) => show(task.run(root, format)?, format),
            Task::Completions(task) => show(task.run()?, format),
            Task::Child(task) => show(task.run()?, format),
        }
    }
}

#[cfg(not(sqlite))]
fn needs_sqlite(task: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "{task} needs SQLite, which a Windows build leaves out so as to need no C compiler\n\
         with a C compiler installed, run: cargo run --package xtask --features make-pack -- {task} ..."
    )
}

/// A mistake on the command line that clap cannot see. It exits with 2, as clap's own do.
#[derive(Debug)]
pub struct UsageError(&'static str);

impl std::fmt::Display for UsageError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for UsageError {}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
