//! The CSV files of rocprof. Their columns change between releases, so they are found by name.

use anyhow::{Context, Result, bail, ensure};

use super::number::{decimal, whole_number};
use super::timing::{EachTiming, Timing, Totals};
use crate::formats::text::excerpt;

/// A table whose header has been read. `name` and `times` say which columns hold what.
pub struct Table {
    row: Row,
    header: Vec<u8>,
    width: usize,
    name: usize,
    times: Times,
}

enum Times {
    Trace { start: usize, end: usize, duration: Option<usize>, kind: Option<usize> },
    Stats { calls: usize, total: usize, deviation: Option<usize>, extremes: Option<(usize, usize)> },
}

/// The fields of one line. No kernel's name holds a line break, so a lost quote spoils one row only.
struct Row {
    reader: csv_core::Reader,
    separator: u8,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
}

impl Row {
    fn new(separator: u8) -> Self {
        let reader = csv_core::ReaderBuilder::new().delimiter(separator).build();
        Self { reader, separator, bytes: Vec::new(), ends: Vec::new(), count: 0 }
    }

    fn split(&mut self, line: &[u8]) {
        if self.bytes.len() <= line.len() {
            self.bytes.resize(line.len() + 1, 0);
            self.ends.resize(line.len() + 2, 0);
        }
        let (_, _, written, ended) = self.reader.read_record(line, &mut self.bytes, &mut self.ends);
        let (_, _, _, last) =
            self.reader.read_record(&[], &mut self.bytes[written..], &mut self.ends[ended..]);
        self.count = ended + last;
        self.reader.reset();
    }

    /// Empty past the last field.
    fn field(&self, index: usize) -> &[u8] {
        if index >= self.count {
            return &[];
        }
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        self.bytes[start..self.ends[index]].trim_ascii()
    }
}

impl Table {
    /// `None` if the line is no header: a title or a program's output may come first.
    pub fn from_header(line: &[u8]) -> Result<Option<Self>> {
        if memchr::memmem::find(&line.to_ascii_lowercase(), b"name").is_none() {
            return Ok(None);
        }
        for separator in b",;\t|".iter().filter(|separator| line.contains(separator)) {
            let mut row = Row::new(*separator);
            row.split(line);
            let plain = |field: &[u8]| {
                field
                    .iter()
                    .filter(|byte| byte.is_ascii_alphanumeric())
                    .map(|byte| byte.to_ascii_lowercase() as char)
                    .collect()
            };
            let names: Vec<String> = (0..row.count).map(|index| plain(row.field(index))).collect();
            let column =
                |wanted: &[&str]| names.iter().position(|name| wanted.contains(&name.as_str()));
            let Some(name) = column(&["kernelname"]).or(column(&["name"])) else { continue };
            let trace = column(&["starttimestamp", "beginns"]).zip(column(&[
                "endtimestamp",
                "stoptimestamp",
                "endns",
            ]));
            let times = match (
                trace,
                column(&["calls"]).zip(column(&["totaldurationns", "durationnsec"])),
            ) {
                (Some((start, end)), _) => Times::Trace {
                    start,
                    end,
                    duration: column(&["durationns"]),
                    kind: column(&["kind"]),
                },
                (_, Some((calls, total))) => Times::Stats {
                    calls,
                    total,
                    deviation: column(&["stddev"]),
                    extremes: column(&["minns", "minnsec"]).zip(column(&["maxns", "maxnsec"])),
                },
                _ if names[name] == "kernelname" => {
                    bail!(
                        "this table has no timings: it names kernels but has no time columns\nprofile again with --kernel-trace (rocprofv3) or --timestamp on (rocprof)"
                    )
                }
                _ => continue,
            };
            return Ok(Some(Self { width: row.count, row, header: line.into(), name, times }));
        }
        Ok(None)
    }

    /// Returns whether the row was usable.
    pub fn read_row(&mut self, line: &[u8], each: EachTiming<'_>) -> Result<bool> {
        if line.is_empty() || line == self.header {
            return Ok(true);
        }
        self.row.split(line);
        let row = &self.row;
        if row.field(self.name).is_empty() || row.count < 2 {
            // A spreadsheet saves an empty row as its separators.
            return Ok((0..row.count).all(|index| row.field(index).is_empty()));
        }
        // Old stats files do not quote a name such as `f<int, 2>`, so its commas split it into
        // surplus fields. They are joined again, and the later columns shift by their number.
        let has_brackets = |name: &[u8]| name.contains(&b'(') || name.contains(&b'<');
        let surplus = if row.count > self.width && has_brackets(row.field(self.name)) {
            row.count - self.width
        } else {
            0
        };
        ensure!(
            row.count <= self.width
                || (self.width + surplus..row.count).all(|index| row.field(index).is_empty()),
            "the row has {} fields and the header {}",
            row.count,
            self.width
        );
        let field =
            |column: usize| row.field(if column > self.name { column + surplus } else { column });
        let joined;
        let name = if surplus == 0 {
            field(self.name)
        } else {
            joined = (self.name..=self.name + surplus)
                .map(|index| row.field(index))
                .collect::<Vec<_>>()
                .join(&row.separator);
            &joined
        };

        match self.times {
            Times::Trace { kind: Some(kind), .. } if !is_dispatch(field(kind)) => {
                return Ok(true);
            }
            Times::Trace { start, end, duration, .. } => {
                let (order, nanoseconds) = match duration {
                    Some(duration) => (
                        integer(field(start)).or_else(|_| rounded(field(start)))?,
                        integer(field(duration))?,
                    ),
                    None => {
                        let start = integer(field(start))?;
                        (start, integer(field(end))?.saturating_sub(start))
                    }
                };
                if order == 0 || nanoseconds == 0 {
                    return each(name, Timing::Zero).map(|()| false);
                }
                each(name, Timing::Launch { order, nanoseconds: nanoseconds as f64 })?;
            }
            Times::Stats { calls, total, deviation, extremes } => {
                let number = |column| integer(field(column)).map(|value| value as f64);
                let totals = Totals {
                    calls: integer(field(calls))?,
                    total: number(total)?,
                    deviation: deviation
                        // rocpd leaves it empty for a single call.
                        .filter(|column| !field(*column).is_empty() || field(calls) != b"1")
                        .map(|column| {
                            decimal(field(column)).with_context(|| not_a_number(field(column)))
                        })
                        .transpose()?,
                    extremes: extremes
                        .map(|(least, most)| anyhow::Ok((number(least)?, number(most)?)))
                        .transpose()?,
                };
                if totals.calls == 0 || totals.total == 0.0 {
                    return each(name, Timing::Zero).map(|()| false);
                }
                each(name, Timing::Totals(totals))?;
            }
        }
        Ok(true)
    }
}

fn is_dispatch(kind: &[u8]) -> bool {
    kind.eq_ignore_ascii_case(b"KERNEL_DISPATCH")
}

fn not_a_number(field: &[u8]) -> String {
    if field.is_empty() {
        return "a time or a count is missing; if the file is cut off, remove its last row".into();
    }
    format!(
        "`{}` is not an exact count of nanoseconds or calls\nif a spreadsheet has reformatted the numbers, use the profiler's own file",
        excerpt(&String::from_utf8_lossy(field))
    )
}

/// Digits, perhaps with `.0` after them. `1.000` is ambiguous, and `1.9E+15` has lost its digits.
fn integer(field: &[u8]) -> Result<u64> {
    let without_zeros = || {
        [&b".0"[..], b",0", b".00", b",00"]
            .iter()
            .find_map(|zeros| whole_number(field.strip_suffix(*zeros)?))
    };
    match whole_number(field).or_else(without_zeros) {
        Some(number) => Ok(number),
        None => bail!(not_a_number(field)),
    }
}

/// A timestamp that may have been rounded, which is still good enough to put launches in order.
fn rounded(field: &[u8]) -> Result<u64> {
    Ok(decimal(field).with_context(|| not_a_number(field))? as u64)
}
