//! The command line: a file per task, with its arguments and its report.

mod capture_runtime;
mod compile_module;
mod completions;
mod demo;
mod diff_pack;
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

use crate::ui::{self, Report};

/// Checked build tasks for running CUDA programs on AMD GPUs through a patched ZLUDA
#[derive(clap::Parser)]
#[command(name = "xtask", version, after_help = "Try them all on samples with `cargo xtask demo`.")]
pub struct Cli {
    #[command(subcommand)]
    task: Task,
    /// Print the result, or the error, as JSON
    #[arg(long, global = true, help_heading = "Options of every task")]
    pub json: bool,
    /// The project's root [default: the nearest folder upward with xtask.toml or zluda-patches/]
    #[arg(long, global = true, value_name = "DIR", help_heading = "Options of every task")]
    root: Option<Utf8PathBuf>,
}

#[derive(clap::Subcommand)]
enum Task {
    CaptureRuntime(capture_runtime::CaptureRuntime),
    VerifyRuntime(verify_runtime::VerifyRuntime),
    Patches(patches::Patches),
    MakePack(make_pack::MakePack),
    TunePack(tune_pack::TunePack),
    MergePack(merge_pack::MergePack),
    VerifyPack(verify_pack::VerifyPack),
    InspectPack(inspect_pack::InspectPack),
    DiffPack(diff_pack::DiffPack),
    CompileModule(compile_module::CompileModule),
    ModuleCache(module_cache::ModuleCache),
    Doctor(doctor::Doctor),
    Demo(demo::Demo),
    Completions(completions::Completions),
}

impl Cli {
    /// Runs the task and prints its report. Returns whether it succeeded.
    pub fn run(self) -> Result<bool> {
        fn show(report: impl Report, json: bool) -> Result<bool> {
            ui::print_report(&report, json).map(|()| report.succeeded())
        }
        let (root, json) = (self.root.as_deref(), self.json);
        match self.task {
            Task::CaptureRuntime(task) => show(task.run(root)?, json),
            Task::VerifyRuntime(task) => show(task.run()?, json),
            Task::Patches(task) => show(task.run(root)?, json),
            Task::MakePack(task) => show(task.run()?, json),
            Task::TunePack(task) => show(task.run()?, json),
            Task::MergePack(task) => show(task.run()?, json),
            Task::VerifyPack(task) => show(task.run()?, json),
            Task::InspectPack(task) => show(task.run()?, json),
            Task::DiffPack(task) => show(task.run()?, json),
            Task::CompileModule(task) => show(task.run(root)?, json),
            Task::ModuleCache(task) => show(task.run(root)?, json),
            Task::Doctor(task) => show(task.run(root)?, json),
            Task::Demo(task) => show(task.run(root, json)?, json),
            Task::Completions(task) => show(task.run()?, json),
        }
    }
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
