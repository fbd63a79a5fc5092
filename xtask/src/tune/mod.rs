//! Choosing each module's variant from measured kernel times.
//!
//! An *object* is one compiled version of a module, known by its digest. A *workload* is one of the
//! user's benchmarks on one GPU target, and a *run* is one start of it: the objects that it loaded,
//! and their times. `model` is fitted to the runs, `decision` picks from it, and `schedule` says what
//! to run next. `session` starts the user's commands, `search` is the loop around those, and `job`
//! is the whole from start to end.

mod bench;
mod choices_file;
pub mod command;
pub mod confirmation;
pub mod decision;
mod estimate;
pub mod evidence;
mod field;
pub mod job;
mod logs;
pub mod measurements;
mod model;
pub mod profile_file;
pub mod record;
pub mod report_file;
mod schedule;
mod search;
mod session;
mod suspects;
pub mod trials;
mod validation;
