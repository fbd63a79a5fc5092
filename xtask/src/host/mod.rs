//! The machine that we run on: its files, paths, locks, processes and threads.
//!
//! Nothing here knows of ZLUDA, packs or Python. `os` is `unix.rs` or `windows.rs`, and holds the
//! system calls that differ between the two.

#[cfg(unix)]
mod cgroup;
pub mod env;
pub mod files;
pub mod git;
pub mod interrupt;
pub mod loads;
pub mod lock;
pub mod numbered;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
pub mod os;
pub mod parallel;
pub mod paths;
pub mod problems;
pub mod process;
pub mod programs;
pub mod project;
pub mod secrets;
pub mod stage;
pub mod stamp;
