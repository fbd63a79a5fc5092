//! Everything that is printed: results on stdout, progress and warnings on stderr.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

/// What a task returns. `--json` prints its fields, otherwise `text` is printed.
pub trait Report: Serialize {
    fn text(&self) -> String;

    /// False when the task ran to its end and found something wrong.
    fn succeeded(&self) -> bool {
        true
    }
}

pub fn print_report(report: &impl Report, json: bool) -> anyhow::Result<()> {
    let text = if json { serde_json::to_string_pretty(report)? } else { report.text() };
    if text.is_empty() { Ok(()) } else { print(text.trim_end_matches('\n')) }
}

/// One or more lines of a result.
pub fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        // A reader that has seen enough, such as `head`, is no failure.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(|error| anyhow::anyhow!("cannot write the result: {error}")),
    }
}

pub fn print_error(error: &anyhow::Error, json: bool) {
    let message = format!("{error:#}");
    self::error(&message);
    if json {
        let _ = writeln!(io::stdout().lock(), "{:#}", serde_json::json!({ "error": message }));
    }
}

pub fn progress(message: impl Display) {
    // One write, so that lines from several threads do not mix.
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

pub fn error(message: &str) {
    labelled("error", message);
}

pub fn warn(message: impl Display) {
    labelled("warning", &message.to_string());
}

fn labelled(label: &str, message: &str) {
    progress(format_args!("{label}: {}", hanging(message)));
}

/// Indents every line but the first.
pub fn hanging(message: &str) -> String {
    message.trim_end().replace('\n', "\n  ")
}

/// Left-aligned columns, two spaces apart.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    let header: Vec<String> = header.iter().map(|cell| cell.to_string()).collect();
    let lines = || std::iter::once(&header).chain(rows);
    let mut widths = vec![0; header.len()];
    for line in lines() {
        for (width, cell) in widths.iter_mut().zip(line) {
            *width = cell.chars().count().max(*width);
        }
    }
    let mut text = String::new();
    for line in lines() {
        for (cell, width) in line.iter().zip(&widths) {
            text += cell;
            text += &" ".repeat(width - cell.chars().count() + 2);
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

/// `1 module`, `2 modules`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few items, and how many more there are.
pub fn some_of<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 10;
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..1024 => format!("{bytes} B"),
        1024..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1_048_576.0),
    }
}
