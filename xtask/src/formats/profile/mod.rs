//! A *profile*: the time that each kernel took in one run of a program.
//!
//! It is one of d4r's logs, or a CSV table from AMD's rocprof (v1, v2 or v3) or rocpd. A *trace*
//! has a row for each launch of a kernel, and a *stats file* a row of totals for each kernel.
//! A trace may have gigabytes, so timings are passed on as they are read.

mod log;
mod number;
mod table;
mod timing;

use std::io::Read;

use anyhow::{Result, ensure};
use memchr::memmem::Finder;

pub use log::Remarks;
use table::Table;
pub use timing::{EachTiming, Timing, Totals};

const LONGEST_LINE: usize = 1 << 20;

/// Timing lines that could not be used, such as those that another thread wrote into.
#[derive(Default)]
pub struct Unusable {
    pub lines: usize,
    pub first_line: usize,
}

/// What a profile holds besides timings.
#[derive(Default)]
pub struct Summary {
    pub unusable: Unusable,
    pub remarks: Remarks,
    pub is_table: bool,
}

/// Passes on each kernel's name and timing. The content alone says which kind of file it is.
pub fn read(text: &mut dyn Read, each: EachTiming<'_>) -> Result<Summary> {
    let marker = Finder::new(log::MARKER);
    let mut unusable = Unusable::default();
    let mut remarks = Remarks::default();
    let mut table: Option<Table> = None;
    let mut is_log = false;
    for_each_line(text, &mut |number, line| {
        let usable = if let Some(table) = &mut table {
            table.read_row(line, each)?
        } else if let Some(at) = marker.find(line) {
            is_log = true;
            log::read_line(&line[at + log::MARKER.len()..], number as u64, &mut remarks, each)?
        } else if let Some(name) = log::native_kernel(line) {
            each(name, Timing::AlwaysNative)?;
            true
        } else {
            remarks.read_line(line);
            if !is_log {
                table = Table::from_header(line)?;
            }
            true
        };
        if !usable {
            if unusable.lines == 0 {
                unusable.first_line = number;
            }
            unusable.lines += 1;
        }
        Ok(())
    })?;
    Ok(Summary { unusable, remarks, is_table: table.is_some() })
}

pub const TO_GET_CSV: &str = "profile with `rocprofv3 --kernel-trace --output-format csv`, or run `rocpd convert -i FILE --output-format csv`";

/// Names a format that is not read here, and what to do, from a file's first bytes and extension.
pub fn other_format(start: &[u8], extension: Option<&str>) -> Option<String> {
    let is_named =
        |names: &[&str]| extension.is_some_and(|ending| names.contains(&&*ending.to_lowercase()));
    let format = match start.trim_ascii_start() {
        [0x1f, 0x8b, ..]
        | [b'P', b'K', 3, 4, ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [0xfd, b'7', b'z', ..] => {
            return Some("it is compressed; unpack it first".into());
        }
        _ if is_named(&["pftrace", "perfetto-trace", "proto"]) => "a Perfetto trace",
        _ if is_named(&["otf2", "evt", "def"]) => "an OTF2 trace",
        _ if is_named(&["rgp"]) => "a Radeon GPU Profiler capture",
        _ if is_named(&["nsys-rep", "qdrep", "ncu-rep"]) => "a report of NVIDIA's Nsight",
        [b'{', ..] | [b'[', b'{' | b'\n' | b'\r', ..] => "JSON",
        _ if start.starts_with(b"\n") && start.contains(&0) => "a Perfetto trace",
        _ => return None,
    };
    Some(format!("it is {format}, which is not read here\n{TO_GET_CSV}"))
}

/// Passes on each line with its number, and without the blanks at its end.
/// A CR ends a line too, as it does after a progress bar.
fn for_each_line(
    text: &mut dyn Read,
    each: &mut dyn FnMut(usize, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut buffer = vec![0; LONGEST_LINE];
    let mut held = 0;
    let mut number = 1;
    loop {
        ensure!(held < LONGEST_LINE, "line {number} is longer than the limit of 1 MiB");
        let count = text.read(&mut buffer[held..])?;
        if count == 0 {
            buffer[held] = b'\n';
        }
        let filled = &buffer[..held + count.max(1)];
        let mut start = 0;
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
