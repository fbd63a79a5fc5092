//! Choosing each module's variant from measured kernel times.

pub mod benchmark;
mod compare;
pub mod decision;
mod estimate;
pub mod evidence;
pub mod measurements;
pub mod validation;
