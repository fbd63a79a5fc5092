//! Reading a profile's `file` into an `estimate` of each kernel's time, for `tune-pack` and `compile-pack --profile`.

pub mod estimate;
pub mod file;
