//! Putting lists, counts, sizes and tables into words. Nothing here prints.

use std::fmt::Display;

/// Indents every line but the first.
pub fn hanging(message: &str) -> String {
    message.trim_end().replace('\n', "\n  ")
}

/// A name in backticks. Whatever it holds, it stays text on one line, in Markdown too.
pub fn quoted(name: impl Display) -> String {
    let name = one_line(&name.to_string());
    match name.split(|c| c != '`').map(str::len).max() {
        None | Some(0) => format!("`{name}`"),
        Some(longest) => format!("{0} {name} {0}", "`".repeat(longest + 1)),
    }
}

fn one_line(text: &str) -> String {
    super::printable(text).replace(['\n', '\t'], " ")
}

/// Breaks lines at blanks, so that they fit unless one word is too long.
pub fn wrapped(text: &str, width: usize) -> String {
    let mut lines: Vec<String> = Vec::new();
    for line in text.lines() {
        for (at, word) in line.split(' ').enumerate() {
            match lines.last_mut() {
                Some(last) if at > 0 && last.chars().count() + word.chars().count() < width => {
                    last.extend([" ", word])
                }
                _ => lines.push(word.into()),
            }
        }
    }
    lines.join("\n")
}

/// As much of a name's end as fits. Kernels of one family differ there.
pub fn ending(name: &str, width: usize) -> String {
    match name.chars().count() {
        length if length <= width => name.into(),
        length => "...".chars().chain(name.chars().skip(length + 3 - width)).collect(),
    }
}

/// Left-aligned columns, two spaces apart.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    let header: Vec<String> = header.iter().map(|cell| cell.to_string()).collect();
    // A cell may hold a name from a file, which must not break its row.
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|cell| one_line(cell)).collect()).collect();
    let lines = || std::iter::once(&header).chain(&rows);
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

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..1024 => format!("{bytes} B"),
        1024..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1_048_576.0),
    }
}
