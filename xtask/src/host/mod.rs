//! The machine: files, paths, locks, staging, processes and threads.

pub mod files;
pub mod findings;
pub mod git;
pub mod lock;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
pub mod os;
pub mod parallel;
pub mod paths;
pub mod process;
pub mod sqlite;
pub mod stage;
pub mod stamp;
