//! Choosing each module's variant from measured kernel times.
//!
//! An *object* is one compiled version of a module, known by its digest. A *workload* is one of the
//! user's benchmarks on one GPU target, and a *run* is one start of it: the objects that it loaded,
//! and their times. `model` is fitted to the runs, `decision` picks from it, and `schedule` says what
//! to run next. `session` starts the user's commands, and `job` is the whole from start to end.

mod bench;
mod command;
pub mod confirmation;
mod culprit;
pub mod decision;
mod estimate;
pub mod evidence;
pub mod job;
pub mod measurements;
mod model;
mod pins;
pub mod record;
mod schedule;
mod session;
pub mod trials;
