//! Checked build tasks for running CUDA programs on AMD GPUs through a patched ZLUDA.
//! The product is the command line; `docs/architecture.md` is the map of this crate.

mod capture;
mod cmodule;
mod demo;
mod formats;
mod host;
mod pack;
mod patches;
mod tasks;
mod tune;
mod ui;

use std::process::ExitCode;

use clap::Parser;

#[cfg(fuzzing)]
pub use formats::exercise::exercise;

/// Runs the task that the process's arguments name.
pub fn run() -> ExitCode {
    let cli = tasks::Cli::parse();
    let json = cli.json;
    match cli.run() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            ui::print_error(&error, json);
            ExitCode::from(if error.is::<tasks::UsageError>() { 2 } else { 1 })
        }
    }
}
