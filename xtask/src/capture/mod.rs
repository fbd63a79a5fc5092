//! Rebuilding the patched ZLUDA into an audited copy of a runtime.
//!
//! The *source* is the user's patched ZLUDA, and the *library* is the `nvcuda` that it builds. The
//! *delivered runtime* is the folder that the user was given; the *copy* is that folder with the new
//! library in it. *Companions* are further files that go beside the library, and *artifacts* are
//! further things that cargo builds for the copy.
//!
//! `run` is the script. It makes the `checks`, takes the `inputs`, has cargo `build` from them,
//! and makes the `runtime`.

mod build;
pub mod build_llvm;
pub mod checks;
mod environment;
pub mod inputs;
pub mod plain_cargo;
pub mod report;
pub mod run;
pub mod runtime;
pub mod settings;
