//! Putting lists, counts and sizes into words. Nothing here prints.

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

pub fn one_line(text: &str) -> String {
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
