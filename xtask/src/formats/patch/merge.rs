//! Comparing and merging versions of one text by their lines.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use similar::algorithms::{Capture, myers};
use similar::{Algorithm, DiffOp, DiffTag};

use super::lines;

/// Some lines of the original, and what takes their place.
pub type Replacement<'a> = (Range<usize>, Vec<&'a [u8]>);

pub fn replacements<'a>(original: &[&[u8]], changed: &[&'a [u8]]) -> Vec<Replacement<'a>> {
    // The diff hashes every line that it is given, and a patch leaves most of a file alone.
    let start = original.iter().zip(changed).take_while(|(a, b)| a == b).count();
    let (old_rest, new_rest) = (&original[start..], &changed[start..]);
    let end = old_rest.iter().rev().zip(new_rest.iter().rev()).take_while(|(a, b)| a == b).count();
    let operations = similar::capture_diff_slices(
        Algorithm::Patience,
        &old_rest[..old_rest.len() - end],
        &new_rest[..new_rest.len() - end],
    );
    let (mut found, mut old, mut new) = (Vec::new(), start..start, start..start);
    for operation in operations {
        // Only the lengths are right: `similar` may move an insertion, and keep its former place.
        old = old.end..old.end + operation.old_range().len();
        new = new.end..new.end + operation.new_range().len();
        if operation.tag() != DiffTag::Equal {
            found.push((old.clone(), changed[new.clone()].to_vec()));
        }
    }
    found
}

/// Gives equal lines equal numbers, counted from 0.
#[derive(Default)]
pub struct Numbering<'a>(HashMap<&'a [u8], usize>);

impl<'a> Numbering<'a> {
    pub fn number(&mut self, line: &'a [u8]) -> usize {
        let next = self.0.len();
        *self.0.entry(line).or_insert(next)
    }
}

/// The places in `a` and in `b` of as many numbered lines as both have in the same order.
pub fn common_lines(a: &[usize], b: &[usize]) -> Vec<(usize, usize)> {
    // The search grows with the square of the differences, so it is spared those that are plain.
    let shared = |own: &[usize], other: &[usize]| -> (Vec<usize>, Vec<usize>) {
        let mut is_in_other = vec![false; other.iter().max().map_or(0, |most| most + 1)];
        other.iter().for_each(|line| is_in_other[*line] = true);
        own.iter()
            .copied()
            .enumerate()
            .filter(|(_, line)| is_in_other.get(*line) == Some(&true))
            .unzip()
    };
    let (a_places, a_lines) = shared(a, b);
    let (b_places, b_lines) = shared(b, a);
    let mut found = Capture::new();
    let Ok(()) = myers::diff(&mut found, &a_lines, 0..a_lines.len(), &b_lines, 0..b_lines.len());
    let equal = found.ops().iter().filter(|operation| matches!(operation, DiffOp::Equal { .. }));
    let pairs = equal.flat_map(|operation| operation.old_range().zip(operation.new_range()));
    pairs.map(|(in_a, in_b)| (a_places[in_a], b_places[in_b])).collect()
}

/// The fewest lines that must be added and removed to make one text into the other.
pub fn distance(a: &[u8], b: &[u8]) -> usize {
    let mut numbering = Numbering::default();
    let [a, b]: [Vec<usize>; 2] =
        [a, b].map(|text| lines(text).into_iter().map(|line| numbering.number(line)).collect());
    a.len() + b.len() - 2 * common_lines(&a, &b).len()
}

/// `original` with the changes of both `ours` and `theirs`. `None` if they change the same line or
/// add at the same place. Unlike git, it lets changes touch: arms of a `match` are neighbours.
pub fn merge(original: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    let original = lines(original);
    let all = [ours, theirs].map(|changed| replacements(&original, &lines(changed)));
    replace(&original, all.concat())
}

/// `ours` with those changes of `theirs` that it has not made itself, and that are not in its way.
pub fn merge_where_free(original: &[u8], ours: &[u8], theirs: &[u8]) -> Vec<u8> {
    let (original_lines, before) = (lines(original), distance(original, ours));
    let mut taken = replacements(&original_lines, &lines(ours));
    let mut merged = ours.to_vec();
    for change in replacements(&original_lines, &lines(theirs)) {
        let alone = replace(&original_lines, vec![change.clone()]);
        // Among repeated lines, two diffs may see one change at two places.
        if alone.is_some_and(|alone| distance(&alone, ours) < before) {
            continue;
        }
        taken.push(change);
        match replace(&original_lines, taken.clone()) {
            Some(text) => merged = text,
            None => _ = taken.pop(),
        }
    }
    merged
}

fn replace(original: &[&[u8]], mut all: Vec<Replacement<'_>>) -> Option<Vec<u8>> {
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

/// Whether `changed` has a line that git marks a conflict with, and `original` has not.
pub fn adds_conflict_markers(original: &[u8], changed: &[u8]) -> bool {
    let known: HashSet<&[u8]> = lines(original).into_iter().collect();
    let is_marker = |line: &[u8]| line.starts_with(b"<<<<<<< ") || line.starts_with(b">>>>>>> ");
    lines(changed).into_iter().any(|line| is_marker(line) && !known.contains(line))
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
