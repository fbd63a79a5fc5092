//! The `KERNEL_PROFILE` lines of d4r's logs, each a row of `key=value` fields.
//!
//! On Linux a line has `launch`, `gpu_ms` and `name`. On Windows it has `kernel`, `backend`,
//! `phase` and `gpu_ms`, and tells a hand-written *native* kernel from a translated one.

use std::collections::BTreeSet;

use anyhow::Result;
use memchr::{memchr, memmem};

use super::number::{decimal, whole_number};
use super::timing::{EachTiming, Timing};

pub const MARKER: &[u8] = b"KERNEL_PROFILE ";

/// The name in the Linux bridge's `native kernel NAME: verified`.
pub fn native_kernel(line: &[u8]) -> Option<&[u8]> {
    const START: &[u8] = b"native kernel ";
    let rest = &line[memmem::find(line, START)? + START.len()..];
    Some(&rest[..memmem::find(rest, b": verified")?])
}

/// ZLUDA's words when it drops a set's object. Each such line has the path of NAME.hsaco.
const LOAD_FAILURES: [&[u8]; 3] = [b"failed to load", b"has no kernel", b"but no d4r_prep_blocks"];

/// What d4r's Linux bridge says of the code that it runs.
#[derive(Default)]
pub struct Remarks {
    /// It says so before it opens any pack.
    pub selected_pack_runtime: bool,
    pub refused_pack: bool,
    /// The kernel set that it has found.
    pub set_folder: Option<String>,
    /// That has no list, so all of it is served.
    pub serves_whole_set: bool,
    /// The kernels whose objects ZLUDA has failed to load.
    pub not_loaded: BTreeSet<String>,
    /// Each launch says whether it was native, as on Windows.
    pub names_back_ends: bool,
}

impl Remarks {
    pub(super) fn read_line(&mut self, line: &[u8]) {
        let has = |words: &[u8]| memmem::find(line, words).is_some();
        self.selected_pack_runtime |= has(b"MicroCUDA backend selected");
        self.refused_pack |= has(b"refusing the pack");
        if has(b"native kernels: ") {
            self.read_set_line(&String::from_utf8_lossy(line));
        }
        if has(b"[d4r-native]") && LOAD_FAILURES.into_iter().any(has) {
            let line = String::from_utf8_lossy(line);
            let words = line.split(|c: char| c.is_whitespace() || "/\\".contains(c));
            let names = words.filter_map(|word| word.strip_suffix(".hsaco"));
            self.not_loaded.extend(names.map(String::from));
        }
    }

    /// `native kernels: developer set in DIR`, or `native kernels: 12 in DIR, each served from ...`.
    fn read_set_line(&mut self, line: &str) {
        let whole = line.split_once("developer set in ").map(|(_, folder)| folder);
        let listed = line.split_once(", each served from ").and_then(|(start, _)| {
            Some(start.split_once("native kernels: ")?.1.split_once(" in ")?.1)
        });
        self.serves_whole_set |= whole.is_some();
        self.set_folder = whole.or(listed).map(String::from).or(self.set_folder.take());
    }
}

/// Reads what follows the marker. Returns whether it made sense.
pub fn read_line(
    text: &[u8],
    line_number: u64,
    remarks: &mut Remarks,
    each: EachTiming<'_>,
) -> Result<bool> {
    let (mut name, mut launch, mut milliseconds) = (None, None, None);
    let (mut backend, mut phase) = (None, None);
    let mut rest = text;
    while let Some((key, value)) = next_field(&mut rest) {
        match key {
            b"name" | b"kernel" if !value.is_empty() => name = Some(value),
            b"launch" => launch = whole_number(value),
            b"gpu_ms" => milliseconds = decimal(value).filter(|time| *time >= 0.0),
            b"backend" => backend = Some(value),
            b"phase" => phase = Some(value),
            _ => {}
        }
    }
    let (Some(name), Some(milliseconds)) = (name, milliseconds) else {
        // A line that only mentions the variable D4R_CUDA_KERNEL_PROFILE is no broken timing.
        return Ok(!text.starts_with(b"launch=") && !text.starts_with(b"kernel="));
    };
    if milliseconds == 0.0 {
        return each(name, Timing::Zero).map(|()| false);
    }
    remarks.names_back_ends |= backend.is_some();
    let timing = |order| Timing::Launch { order, nanoseconds: milliseconds * 1e6 };
    match (launch, backend, phase) {
        (_, Some(b"native"), _) => {
            let is_main = phase.is_none_or(|phase| phase == b"main");
            each(
                name,
                Timing::Native { order: line_number, nanoseconds: milliseconds * 1e6, is_main },
            )?
        }
        (_, Some(b"translated"), Some(b"prep")) => {}
        (_, Some(b"translated"), Some(b"main")) => each(name, timing(line_number))?,
        (Some(launch), None, None) => each(name, timing(launch))?,
        _ => return Ok(false),
    }
    Ok(true)
}

/// Takes one `key=value` or `key="value"` off the front of `rest`.
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (key, after_key) = split_at_byte(rest.trim_ascii_start(), b'=');
    let (value, after_value) = match after_key {
        [] => return None,
        [b'"', quoted @ ..] => split_at_byte(quoted, b'"'),
        // The Linux form ends with the name, which may hold blanks.
        name if key == b"name" => (name, &[][..]),
        plain => split_at_byte(plain, b' '),
    };
    *rest = after_value;
    Some((key, value))
}

/// What comes before and after the first `byte`. Without one, everything comes before.
fn split_at_byte(text: &[u8], byte: u8) -> (&[u8], &[u8]) {
    memchr(byte, text).map_or((text, &[]), |at| (&text[..at], &text[at + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_in_which_zluda_drops_an_object_is_noted() {
        let mut remarks = Remarks::default();
        for line in [
            r#"[d4r-native] "edge" -> /sets/edge.hsaco (prep: None)"#,
            r"[d4r-native] failed to load C:\My sets\blur.hsaco",
            r#"[d4r-native] /sets/mix.hsaco has no kernel "mix""#,
            r#"[d4r-native] /sets/scale.hsaco has "scale_prep" but no d4r_prep_blocks"#,
        ] {
            remarks.read_line(line.as_bytes());
        }
        assert_eq!(Vec::from_iter(remarks.not_loaded), ["blur", "mix", "scale"]);
    }
}
