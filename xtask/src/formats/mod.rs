//! Bytes in, types out. Nothing here opens a file or starts a process.

pub mod c_source;
pub mod choices;
pub mod code_object;
pub mod depfile;
pub mod digest;
#[cfg(any(test, fuzzing))]
pub mod exercise;
pub mod fatbin;
pub mod gather;
pub mod kernel_name;
pub mod library;
pub mod line_ends;
pub mod manifest;
pub mod occupancy;
pub mod profile;
mod profile_table;
pub mod random;
pub mod rust_source;
pub mod switches;
pub mod text;
