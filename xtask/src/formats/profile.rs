//! Kernel timings from d4r's logs and from the CSV files of rocprof v1, v2 and v3.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};
use memchr::memmem::Finder;

use super::profile_table::Table;

const LONGEST_LINE: u64 = 1 << 20;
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
pub fn read(text: &mut dyn BufRead, each: EachTiming<'_>) -> Result<Unusable> {
    let marker = Finder::new(MARKER);
    let mut unusable = Unusable::default();
    let mut table: Option<Table> = None;
    let mut is_log = false;
    let mut buffer = Vec::new();
    for number in 1.. {
        buffer.clear();
        if text.take(LONGEST_LINE).read_until(b'\n', &mut buffer)? == 0 {
            break;
        }
        ensure!(
            (buffer.len() as u64) < LONGEST_LINE,
            "line {number} is longer than the limit of 1 MiB"
        );
        let line = buffer.trim_ascii_end();
        let usable = if let Some(table) = &mut table {
            table.read_row(line, each).with_context(|| format!("line {number}"))?
        } else if let Some(at) = marker.find(line) {
            is_log = true;
            read_log_line(&line[at + MARKER.len()..], number as u64, each)?
        } else {
            if !is_log {
                table = Table::from_header(line).with_context(|| format!("line {number}"))?;
            }
            true
        };
        if !usable {
            unusable.lines += 1;
            unusable.first_line = if unusable.lines == 1 { number } else { unusable.first_line };
        }
    }
    Ok(unusable)
}

/// A number that is finite and not negative. Some locales write its point as a comma.
pub fn decimal(text: &[u8]) -> Option<f64> {
    let text = std::str::from_utf8(text).ok()?;
    let value: f64 = text.parse().or_else(|_| text.replacen(',', ".", 1).parse()).ok()?;
    (0.0..1e30).contains(&value).then_some(value)
}

pub fn whole_number(text: &[u8]) -> Option<u64> {
    if text.is_empty() || text.len() > 19 {
        return None;
    }
    let mut number = 0;
    for byte in text {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        number = number * 10 + u64::from(digit);
    }
    Some(number)
}

/// Reads the fields after the marker. Returns whether they made sense.
fn read_log_line(mut fields: &[u8], line_number: u64, each: EachTiming<'_>) -> Result<bool> {
    let (mut name, mut launch, mut milliseconds) = (None, None, None);
    let (mut backend, mut phase): (Option<&[u8]>, Option<&[u8]>) = (None, None);
    // A line that only speaks of the variable has no `key=value` next.
    let is_timing = fields.starts_with(b"launch=") || fields.starts_with(b"kernel=");
    while let Some(equals) = memchr::memchr(b'=', fields) {
        let (key, rest) = (fields[..equals].trim_ascii_start(), &fields[equals + 1..]);
        let (rest, end) = match rest.strip_prefix(b"\"") {
            Some(quoted) => (quoted, memchr::memchr(b'"', quoted)),
            // The Linux form ends with the name, which may hold blanks.
            None if key == b"name" => (rest, None),
            None => (rest, memchr::memchr(b' ', rest)),
        };
        let (value, remaining) =
            end.map_or((rest, &[][..]), |end| (&rest[..end], &rest[end + 1..]));
        match key {
            b"name" | b"kernel" => name = Some(value),
            b"launch" => launch = whole_number(value),
            b"gpu_ms" => milliseconds = decimal(value),
            b"backend" => backend = Some(value),
            b"phase" => phase = Some(value),
            _ => {}
        }
        fields = remaining;
    }
    let (Some(name), Some(milliseconds)) = (name.filter(|name| !name.is_empty()), milliseconds)
    else {
        return Ok(!is_timing);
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
