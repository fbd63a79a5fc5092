//! The lists of a kernel set, such as `d4r-kernels.txt`: `#` comments, and lines of `NAME HASH`.

use std::collections::{BTreeMap, BTreeSet};

use super::digest::Fnv;

/// d4r's bridge reads no more of a name.
pub const LONGEST_NAME: usize = 127;

#[derive(Default, PartialEq)]
pub struct KernelList {
    /// A name may have several lines.
    pub hashes: BTreeMap<String, BTreeSet<Fnv>>,
    /// The numbers of the lines that the runtime passes over.
    pub malformed: Vec<usize>,
}

pub fn parse(text: &str) -> KernelList {
    let mut list = KernelList::default();
    for (number, line) in (1..).zip(text.lines()) {
        match row(line) {
            Some((name, hash)) => _ = list.hashes.entry(name.into()).or_default().insert(hash),
            None if line.trim().is_empty() || line.trim_start().starts_with('#') => {}
            None => list.malformed.push(number),
        }
    }
    list
}

/// The runtime passes over further words.
pub fn row(line: &str) -> Option<(&str, Fnv)> {
    let mut words = line.split_ascii_whitespace();
    let name = words.next().filter(|name| !name.starts_with('#'))?;
    Some((name, words.next()?.parse().ok()?))
}
