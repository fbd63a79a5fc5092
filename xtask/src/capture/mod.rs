//! Rebuilding the patched ZLUDA into an audited copy of a runtime.
//!
//! The *source* is the user's patched ZLUDA, and the *library* is the `nvcuda` that it builds. The
//! *delivered runtime* is the folder that the user was given; the *copy* is that folder with the new
//! library in it. *Companions* are further files that go beside the library. `run.rs` is the script.

mod advice;
mod audit;
mod bitcode;
pub mod build_llvm;
mod cargo;
mod copy;
mod environment;
mod fingerprint;
mod freshness;
mod layout;
mod llvm;
mod llvm_origin;
mod loader;
mod metadata;
pub mod preflight;
pub mod report;
pub mod run;
pub mod settings;
mod source;
mod toolchain;
mod units;
pub mod verify;
mod walk;
