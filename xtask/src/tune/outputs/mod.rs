//! What a tuning leaves besides the pack: the choices, the `record` for the next one, and what it
//! reports.

pub mod choices_file;
pub mod record;
pub mod report_file;
pub mod trials;
