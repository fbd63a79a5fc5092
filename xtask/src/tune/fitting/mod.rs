//! From the runs, which are the `evidence`, to what the `model` says of one object against another.

pub mod evidence;
pub mod model;
