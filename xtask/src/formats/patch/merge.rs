//! Comparing versions of one text by their lines.

use std::collections::HashMap;
use std::ops::Range;

use similar::{Algorithm, DiffTag};

use super::lines;

/// Some lines of the original, and what takes their place.
type Replacement<'a> = (Range<usize>, Vec<&'a [u8]>);

fn replacements<'a>(original: &[&'a [u8]], changed: &'a [u8]) -> Vec<Replacement<'a>> {
    let changed = lines(changed);
    let (mut found, mut old, mut new) = (Vec::<Replacement<'a>>::new(), 0..0, 0..0);
    for operation in similar::capture_diff_slices(Algorithm::Patience, original, &changed) {
        // Only the lengths are right: `similar` may move an insertion, and keep its former place.
        old = old.end..old.end + operation.old_range().len();
        new = new.end..new.end + operation.new_range().len();
        if operation.tag() != DiffTag::Equal {
            found.push((old.clone(), changed[new.clone()].to_vec()));
        }
    }
    found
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

    /// The lines that `now` does not have as `after` has them.
    pub fn lost(&self) -> impl Iterator<Item = &'a [u8]> {
        self.telling().filter(|(_, is_kept)| !is_kept).map(|(line, _)| *line)
    }

    /// Whether `now` has any of them as `after` has it.
    pub fn keeps_any(&self) -> bool {
        self.telling().any(|(_, is_kept)| *is_kept)
    }

    /// Braces and blank lines come and go with any edit, so they count only if nothing else changed.
    fn telling(&self) -> impl Iterator<Item = &(&'a [u8], bool)> {
        let has_words = |line: &[u8]| line.iter().any(u8::is_ascii_alphanumeric);
        let any_has_words = self.0.iter().any(|(line, _)| has_words(line));
        self.0.iter().filter(move |(line, _)| has_words(line) == any_has_words)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_repeated_lines_lands_in_its_place() {
        let text = |length: u32, digits: u32| -> String {
            (0..length).map(|at| format!("{}\n", digits / 3_u32.pow(at) % 3)).collect()
        };
        let texts = (0..=4)
            .flat_map(|length| (0..3_u32.pow(length)).map(move |digits| text(length, digits)));
        let texts: Vec<String> = texts.collect();
        for (old, new) in texts.iter().flat_map(|old| texts.iter().map(move |new| (old, new))) {
            let [original, ours, theirs, both] = [("a", old), ("b", old), ("a", new), ("b", new)]
                .map(|(first, rest)| format!("{first}\nkept\n{rest}").into_bytes());
            assert_eq!(merge(&original, &ours, &theirs), Some(both), "{old:?} to {new:?}");
        }
    }
}
