//! Kernel timings from d4r's logs and from the CSV files of rocprof v1, v2 and v3.
//!
//! A trace may have gigabytes. The loops here index bytes, since `cargo xtask` builds with too
//! little optimisation to inline iterators.

use std::io::Read;

use anyhow::{Result, ensure};
use memchr::memmem::Finder;

use super::profile_table::Table;

const LONGEST_LINE: usize = 1 << 20;
const MARKER: &[u8] = b"KERNEL_PROFILE ";

pub enum Timing {
    /// `order` grows with the time of the launch.
    Launch {
        order: u64,
        nanoseconds: f64,
    },
    Totals(Totals),
    /// A hand-written kernel ran in place of the pack's.
    Native,
}

/// All launches of a kernel, from a stats file. Times are nanoseconds.
#[derive(Clone, Copy)]
pub struct Totals {
    pub calls: u64,
    pub total: f64,
    pub deviation: Option<f64>,
    pub extremes: Option<(f64, f64)>,
}

pub type EachTiming<'a> = &'a mut dyn FnMut(&[u8], Timing) -> Result<()>;

/// Timing lines that could not be used, such as those that another thread wrote into.
#[derive(Default)]
pub struct Unusable {
    pub lines: usize,
    pub first_line: usize,
}

/// Passes on each kernel's name and timing. The content alone says which kind of file it is.
pub fn read(text: &mut dyn Read, each: EachTiming<'_>) -> Result<Unusable> {
    let marker = Finder::new(MARKER);
    let mut unusable = Unusable::default();
    let mut table: Option<Table> = None;
    let mut is_log = false;
    for_each_line(text, &mut |number, line| {
        let usable = if let Some(table) = &mut table {
            table.read_row(line, each)?
        } else if let Some(at) = marker.find(line) {
            is_log = true;
            read_log_line(line, at + MARKER.len(), number as u64, each)?
        } else {
            if !is_log {
                table = Table::from_header(line)?;
            }
            true
        };
        if !usable {
            unusable.lines += 1;
            unusable.first_line = if unusable.lines == 1 { number } else { unusable.first_line };
        }
        Ok(())
    })?;
    Ok(unusable)
}

/// Passes on each line with its number, and without the blanks at its end.
/// A CR ends a line too, as it does after a progress bar.
fn for_each_line(
    text: &mut dyn Read,
    each: &mut dyn FnMut(usize, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut buffer = vec![0; LONGEST_LINE];
    let (mut held, mut number) = (0, 1);
    loop {
        ensure!(held < LONGEST_LINE, "line {number} is longer than the limit of 1 MiB");
        let count = text.read(&mut buffer[held..])?;
        if count == 0 {
            buffer[held] = b'\n';
        }
        let (filled, mut start) = (&buffer[..held + count.max(1)], 0);
        for end in memchr::memchr2_iter(b'\n', b'\r', filled) {
            if let Err(error) = each(number, filled[start..end].trim_ascii_end()) {
                return Err(error.context(format!("line {number}")));
            }
            (start, number) = (end + 1, number + usize::from(filled[end] == b'\n'));
        }
        if count == 0 {
            return Ok(());
        }
        buffer.copy_within(start..held + count, 0);
        held = held + count - start;
    }
}

/// A number that is finite and not negative. Some locales write its point as a comma.
pub fn decimal(text: &[u8]) -> Option<f64> {
    let text = std::str::from_utf8(text).ok()?;
    let value: f64 = text.parse().or_else(|_| text.replacen(',', ".", 1).parse()).ok()?;
    if value.is_sign_positive() && value < 1e30 { Some(value) } else { None }
}

pub fn whole_number(text: &[u8]) -> Option<u64> {
    if text.is_empty() || text.len() > 19 {
        return None;
    }
    let (mut number, mut at) = (0, 0);
    while at < text.len() {
        let digit = text[at].wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        (number, at) = (number * 10 + digit as u64, at + 1);
    }
    Some(number)
}

/// Where `wanted` is next, or the line's end.
fn next(line: &[u8], mut at: usize, wanted: u8) -> usize {
    while at < line.len() && line[at] != wanted {
        at += 1;
    }
    at
}

/// Reads the `key=value` fields from `first` on. Returns whether they made sense.
fn read_log_line(
    line: &[u8],
    first: usize,
    line_number: u64,
    each: EachTiming<'_>,
) -> Result<bool> {
    let (mut name, mut launch, mut milliseconds) = (None, None, None);
    let (mut backend, mut phase): (Option<&[u8]>, Option<&[u8]>) = (None, None);
    let mut at = first;
    while at < line.len() {
        if line[at] == b' ' {
            at += 1;
            continue;
        }
        let equals = next(line, at, b'=');
        if equals + 1 >= line.len() {
            break;
        }
        let key = &line[at..equals];
        let (start, end) = match (key, line[equals + 1]) {
            (_, b'"') => (equals + 2, next(line, equals + 2, b'"')),
            // The Linux form ends with the name, which may hold blanks.
            (b"name", _) => (equals + 1, line.len()),
            _ => (equals + 1, next(line, equals + 1, b' ')),
        };
        match key {
            b"name" | b"kernel" => name = Some(&line[start..end]),
            b"launch" => launch = whole_number(&line[start..end]),
            b"gpu_ms" => milliseconds = decimal(&line[start..end]),
            b"backend" => backend = Some(&line[start..end]),
            b"phase" => phase = Some(&line[start..end]),
            _ => {}
        }
        at = end + 1;
    }
    // A line that only speaks of the variable has no `key=value` next.
    let is_timing =
        || line[first..].starts_with(b"launch=") || line[first..].starts_with(b"kernel=");
    let (Some(name), Some(milliseconds)) = (name.filter(|name| !name.is_empty()), milliseconds)
    else {
        return Ok(!is_timing());
    };
    let timing = |order| Timing::Launch { order, nanoseconds: milliseconds * 1e6 };
    match (launch, backend, phase) {
        (_, Some(b"native"), _) => each(name, Timing::Native)?,
        (_, Some(b"translated"), Some(b"prep")) => {}
        (_, Some(b"translated"), Some(b"main")) => each(name, timing(line_number))?,
        (Some(launch), None, None) => each(name, timing(launch))?,
        _ => return Ok(false),
    }
    Ok(true)
}
