//! Getting times: a user's `command` runs on the `bench`, in the order of the `schedule`, and its
//! `logs` give `measurements`.

pub mod bench;
pub mod command;
pub mod logs;
pub mod measurements;
pub mod schedule;
