//! When a user's command fails. The `session` has the rule, `suspects` finds the objects, and
//! `validation` says what has passed.

pub mod session;
pub mod suspects;
pub mod validation;
