//! Comparing versions of one text by their lines.

use std::collections::HashMap;
use std::ops::Range;

use similar::{Algorithm, DiffTag};

use super::lines;

/// Some lines of the original, and what takes their place.
type Replacement<'a> = (Range<usize>, Vec<&'a [u8]>);

fn replacements<'a>(original: &[&'a [u8]], changed: &'a [u8]) -> Vec<Replacement<'a>> {
    let changed = lines(changed);
    let operations = similar::capture_diff_slices(Algorithm::Patience, original, &changed);
    let differences = operations.iter().filter(|operation| operation.tag() != DiffTag::Equal);
    differences
        .map(|operation| (operation.old_range(), changed[operation.new_range()].to_vec()))
        .collect()
}

/// `original` with the changes of both `ours` and `theirs`. `None` if they change the same line or
/// add at the same place. Unlike git, it lets changes touch: arms of a `match` are neighbours.
pub fn merge(original: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    let original = lines(original);
    let mut all = [replacements(&original, ours), replacements(&original, theirs)].concat();
    all.sort_by_key(|(range, _)| (range.start, range.end));
    all.dedup();
    let (mut merged, mut last): (Vec<&[u8]>, Option<Range<usize>>) = (Vec::new(), None);
    for (range, new) in all {
        let done = last.as_ref().map_or(0, |last| last.end);
        if range.start < done || last.as_ref() == Some(&range) {
            return None;
        }
        merged.extend(original[done..range.start].iter().chain(&new));
        last = Some(range);
    }
    merged.extend(&original[last.map_or(0, |last| last.end)..]);
    // Only the last line may lack its end.
    merged.iter().rev().skip(1).all(|line| line.ends_with(b"\n")).then(|| merged.concat())
}

/// How `now` stands to each line that `after` has more or less often than `before`.
pub struct Tally<'a>(Vec<(&'a [u8], bool)>);

impl<'a> Tally<'a> {
    pub fn new(before: &'a [u8], after: &'a [u8], now: &'a [u8]) -> Self {
        let mut counts = HashMap::<&[u8], [usize; 3]>::new();
        for (version, text) in [before, after, now].into_iter().enumerate() {
            lines(text).into_iter().for_each(|line| counts.entry(line).or_default()[version] += 1);
        }
        let changed = counts.into_iter().filter(|(_, [before, after, _])| before != after);
        Self(
            changed
                .map(|(line, [before, after, now])| {
                    (line, if after > before { now >= after } else { now <= after })
                })
                .collect(),
        )
    }

    /// The lines that `now` does not have as `after` has them. Braces and blank lines come and go
    /// with any edit, so they count only if nothing else changed.
    pub fn lost(&self) -> impl Iterator<Item = &'a [u8]> {
        let has_words = |line: &[u8]| line.iter().any(u8::is_ascii_alphanumeric);
        let any_has_words = self.0.iter().any(|(line, _)| has_words(line));
        self.0
            .iter()
            .filter(move |(line, is_kept)| !is_kept && has_words(line) == any_has_words)
            .map(|(line, _)| *line)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
