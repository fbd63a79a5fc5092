//! Choosing each module's variant from measured kernel times.
//!
//! An *object* is one compiled version of a module, known by its digest. A *workload* is one of the
//! user's benchmarks on one GPU target, and a *run* is one start of it: the objects that it loaded,
//! and their times.
//!
//! `job` is the whole from start to end, for a `field` of variants. With commands, `search` goes round
//! `measuring`, `fitting` and `deciding`, and handles `failures`. Then the `outputs` are written.

pub mod deciding;
mod failures;
mod field;
mod fitting;
pub mod job;
pub mod measuring;
pub mod outputs;
mod search;
