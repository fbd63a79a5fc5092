//! The copy of the runtime: how it must look, making it, and checking it.

pub mod audit;
pub mod copy;
pub mod layout;
pub mod loader;
pub mod verify;
