//! Checked build tasks for running CUDA programs on AMD GPUs through a patched ZLUDA.
//! The product is the command line; `docs/architecture.md` is the map of this crate.

// Without SQLite there is no make-pack or compile-pack, which alone use some of the code.
#![cfg_attr(not(sqlite), allow(dead_code, unused_imports))]

mod capture;
mod cmodule;
mod demo;
mod formats;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
mod host;
mod pack;
mod patches;
mod profiles;
mod random;
mod release;
mod settings_file;
mod tasks;
mod tune;
mod ui;

use std::process::ExitCode;

#[cfg(feature = "fuzz")]
pub use fuzz::exercise;

/// Runs the task that the process's arguments name.
pub fn run() -> ExitCode {
    let cli = tasks::Cli::from_arguments();
    let format = cli.format();
    match host::os::catch_interrupts().and_then(|()| cli.run()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            ui::print_error(&error, format);
            ExitCode::from(if error.is::<tasks::UsageError>() { 2 } else { 1 })
        }
    }
}
