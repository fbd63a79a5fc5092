//! Rebuilding the patched ZLUDA into an audited copy of a delivered runtime.

mod audit;
mod cargo;
mod copy;
mod environment;
mod freshness;
mod layout;
mod loader;
mod metadata;
pub mod preflight;
pub mod report;
pub mod run;
pub mod settings;
mod snapshot;
mod source;
mod toolchain;
pub mod verify;
