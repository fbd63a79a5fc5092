//! Turning C source into a cached Python extension, as Triton's builder does.
//!
//! A *module* is the compiled extension. It is found in the cache in two steps, as ccache does it.
//! Its *key* is all that is known before the compiler runs: the source, the flags and the tools.
//! Under one key the cache may hold several *builds*, each with a record of its *inputs*: the files
//! that it read, and the places where it looked for a file in vain. A build whose inputs still hold
//! is a *hit*; otherwise the module is built, which is a *miss*.
//!
//! A hit starts no other process. A damaged module is rebuilt, processes that want the same one compile it
//! once, and a read-only cache serves hits.

pub mod cache;
pub mod check;
mod compiler;
pub mod export;
mod flags;
mod hook;
mod inputs;
pub mod job;
mod key;
mod linked;
mod project_files;
pub mod prune;
pub mod python;
mod recorder;
pub mod request;
mod search;
pub mod tool;
mod tracer;
