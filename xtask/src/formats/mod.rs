//! The file formats that we read and write: bytes in, types out.
//!
//! Nothing here opens a file, starts a process or prints, so all of it can be fuzzed.

pub mod c_source;
pub mod choices;
pub mod code_object;
pub mod depfile;
pub mod digest;
pub mod fatbin;
pub mod kernel_list;
pub mod kernel_name;
pub mod library;
pub mod line_ends;
pub mod manifest;
pub mod patch;
pub mod profile;
pub mod ptx;
pub mod rocm;
pub mod rust_source;
pub mod switches;
pub mod symbol_versions;
pub mod text;
