//! The `decision` of each module's variant, and its `confirmation` by further runs.

pub mod confirmation;
pub mod decision;
