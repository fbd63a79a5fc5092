//! Everything that is printed: results on stdout; progress, warnings and errors on stderr.
//!
//! A task returns a [`Report`] or an error. On its way it may raise *warnings* with [`warn`], which
//! is the only way to give one: each is printed at once, and listed under `warnings` in `--json`.
//! All our text passes through [`printable`], so nothing from a user's file can steer the terminal.

mod progress;
mod table;
mod words;

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

pub use progress::Progress;
pub use table::{WIDTH, fitted_table, table};
pub use words::{count, duration, ending, hanging, quoted, size, some_of, wrapped};

/// What a task returns. `--json` prints its fields, otherwise `text` is printed.
pub trait Report: Serialize {
    fn text(&self) -> String;

    /// False when the task ran to its end and found something wrong.
    fn succeeded(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
}

/// A report's own fields, followed by the warnings that have been raised so far.
#[derive(Serialize)]
pub struct WithWarnings<T> {
    #[serde(flatten)]
    report: T,
    warnings: Vec<String>,
}

impl<T> WithWarnings<T> {
    pub fn new(report: T) -> Self {
        Self { report, warnings: warnings().raised.clone() }
    }
}

pub fn print_report(report: &impl Report, format: Format) -> anyhow::Result<()> {
    let text = match format {
        Format::Text => report.text(),
        Format::Json => serde_json::to_string_pretty(&WithWarnings::new(report))?,
    };
    if text.is_empty() { Ok(()) } else { print(text.trim_end_matches('\n')) }
}

pub fn print_error(error: &anyhow::Error, format: Format) {
    let message = format!("{error:#}");
    self::error(&message);
    if format == Format::Json {
        let json = serde_json::json!({ "error": message, "warnings": warnings().raised });
        let _ = print(&format!("{json:#}"));
    }
}

/// Prints one or more lines of a result.
pub fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout().lock(), "{}", printable(text)) {
        // A reader that has seen enough, such as `head`, is no failure.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(|error| anyhow::anyhow!("cannot write the result: {error}")),
    }
}

/// For the output of a command of the user's own, which is passed on as it is.
pub fn pass_to_stdout(bytes: &[u8]) {
    let mut stdout = io::stdout().lock();
    let _ = stdout.write_all(bytes).and_then(|()| stdout.flush());
}

pub fn pass_to_stderr(bytes: &[u8]) {
    let _ = io::stderr().lock().write_all(bytes);
}

/// Tells the user what is going on. Unlike a warning, this asks for no attention.
pub fn note(message: impl Display) {
    to_stderr(&printable(&message.to_string()));
}

pub fn error(message: &str) {
    labelled("error", AnsiColor::BrightRed, message);
}

/// Raises a warning. One that has been raised before in the same words is passed over.
pub fn warn(message: impl Display) {
    let message = message.to_string();
    let mut warnings = warnings();
    if warnings.raised.contains(&message) {
        return;
    }
    if !warnings.held_back {
        labelled("warning", AnsiColor::Yellow, &message);
    }
    warnings.raised.push(message);
}

/// Runs `work` and returns its warnings unprinted, for a report that lists them itself.
pub fn holding_back_warnings<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    let earlier = warnings().raised.len();
    warnings().held_back = true;
    let result = work();
    let mut warnings = warnings();
    warnings.held_back = false;
    (result, warnings.raised[earlier..].to_vec())
}

struct Warnings {
    raised: Vec<String>,
    held_back: bool,
}

fn warnings() -> MutexGuard<'static, Warnings> {
    static WARNINGS: Mutex<Warnings> = Mutex::new(Warnings { raised: vec![], held_back: false });
    WARNINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn labelled(label: &str, colour: AnsiColor, message: &str) {
    let style = Style::new().bold().fg_color(Some(colour.into()));
    to_stderr(&format!("{style}{label}{style:#}: {}", printable(&hanging(message))));
}

/// anstream drops our colours for a pipe and under `NO_COLOR`.
fn to_stderr(text: &str) {
    progress::with_bars_hidden(|| {
        let _ = anstream::stderr().lock().write_all(format!("{text}\n").as_bytes());
    });
}

/// Spells out each control character but line ends and tabs, as in `\u001b`.
/// That is JSON's own spelling, so JSON text keeps its meaning.
fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if c.is_control() && !matches!(c, '\n' | '\t') {
            printable += &format!("\\u{:04x}", u32::from(c));
        } else {
            printable.push(c);
        }
    }
    printable
}
