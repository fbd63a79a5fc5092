//! C source to a cached Python extension, as Triton's builder does it.

pub mod cache;
mod compiler;
pub mod export;
mod hook;
mod inputs;
pub mod job;
mod key;
pub mod prune;
mod python;
pub mod request;
mod search;
mod watch;
