//! A *hunk*: some lines of a file as they were and as they will be. The unchanged ones at its ends
//! are its *context*.
//!
//! Hunks are placed as `git apply` places them: every line must match, and the match nearest to the
//! stated line wins. It is done here, in memory, since one command tries hundreds of them.

use anyhow::{Context, Result, bail, ensure};

use super::{header, lines};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Reverse,
}

#[derive(Clone, Default)]
struct Side {
    /// Counted from 1. A side with no lines states the line before.
    start: usize,
    lines: Vec<Vec<u8>>,
}

#[derive(Clone, Default)]
pub struct Hunk {
    old: Side,
    new: Side,
    pub added: usize,
    pub removed: usize,
    leading_context: usize,
    pub trailing_context: usize,
}

const WRONG_COUNTS: &str = "its line counts are wrong, as after an edit by hand\nexport the patch again, or mend it with `recountdiff`";

impl Hunk {
    /// Reads from its `@@` line to its end.
    pub fn read(rest: &mut &[&[u8]]) -> Result<Self> {
        let first = String::from_utf8_lossy(rest.split_off_first().unwrap_or(&&[][..]));
        let range = |word: &str| -> Option<(u32, u32)> {
            let (start, count) = word.get(1..)?.split_once(',').unwrap_or((&word[1..], "1"));
            start.parse().ok().zip(count.parse().ok())
        };
        let mut ranges = first
            .split(' ')
            .skip(1)
            .map_while(range)
            .map(|(start, count)| (start as usize, count as usize));
        let ((old_start, old_count), (new_start, new_count)) =
            ranges.next().zip(ranges.next()).context("its `@@` line is damaged")?;
        let mut hunk = Self::default();
        (hunk.old.start, hunk.new.start) = (old_start, new_start);

        while hunk.old.lines.len() < old_count || hunk.new.lines.len() < new_count {
            ensure!(!header::starts_change(rest), WRONG_COUNTS);
            let (mark, mut line) = match rest.split_off_first().copied() {
                // Editors strip the blank that marks an empty line of context.
                Some(line @ (b"\n" | b"\r\n")) => (b' ', line),
                Some([mark @ (b' ' | b'-' | b'+'), line @ ..]) => (*mark, line),
                _ => bail!(WRONG_COUNTS),
            };
            if rest.first().is_some_and(|next| next.starts_with(b"\\ ")) {
                rest.split_off_first();
                line = line.strip_suffix(b"\n").unwrap_or(line);
            }
            hunk.old.lines.extend((mark != b'+').then(|| line.to_vec()));
            hunk.new.lines.extend((mark != b'-').then(|| line.to_vec()));
            hunk.added += usize::from(mark == b'+');
            hunk.removed += usize::from(mark == b'-');
            hunk.leading_context += usize::from(hunk.added + hunk.removed == 0);
            hunk.trailing_context = if mark == b' ' { hunk.trailing_context + 1 } else { 0 };
        }
        let is_whole = (hunk.old.lines.len(), hunk.new.lines.len()) == (old_count, new_count);
        ensure!(is_whole && hunk.added + hunk.removed > 0 && !goes_on(rest), WRONG_COUNTS);
        Ok(hunk)
    }

    pub fn all_lines(&self) -> impl Iterator<Item = &[u8]> {
        self.old.lines.iter().chain(&self.new.lines).map(Vec::as_slice)
    }

    pub fn has_no_context(&self) -> bool {
        self.old.lines.len() == self.removed
    }

    /// It has context only below, though it is not at the file's top. So it also fits its own result.
    pub fn is_one_sided(&self) -> bool {
        self.leading_context == 0 && self.trailing_context > 0 && self.old.start > 1
    }

    pub fn starts_from_nothing(&self) -> bool {
        self.old.lines.is_empty() && self.old.start == 0
    }

    /// It adds to a file, and nothing shows where.
    pub fn is_blind_insertion(&self) -> bool {
        self.old.lines.is_empty() && self.old.start > 0
    }
}

/// Whether changed lines follow a hunk's stated end. Git would drop them without a word.
fn goes_on(rest: &[&[u8]]) -> bool {
    let mut has_met_blank = false;
    for (at, line) in rest.iter().enumerate() {
        match line.trim_ascii_end() {
            // The start of a mail's signature, or of the next file.
            b"--" | b"---" => return false,
            _ if header::starts_change(&rest[at..]) => return false,
            b"" => has_met_blank |= !line.starts_with(b" "),
            [b' ', ..] => {}
            // After a blank line, a dash may start a list in prose.
            [mark, ..] => return *mark == b'+' || *mark == b'-' && !has_met_blank,
        }
    }
    false
}

pub struct Placed {
    pub text: Vec<u8>,
    /// How many lines from their stated places the hunks were found, in all.
    pub offset: usize,
    /// Some hunk's context, around other lines, is nearer to its stated place than where it went.
    pub has_passed_a_twin: bool,
}

/// Fails with the first hunk that has no place, and the line that it states.
pub fn apply<'a>(
    hunks: impl IntoIterator<Item = &'a Hunk>,
    text: &[u8],
    direction: Direction,
) -> Result<Placed, (&'a Hunk, usize)> {
    let mut lines = lines(text);
    // Like git, we let no hunk match what another one has written.
    let mut is_written = vec![false; lines.len()];
    let original_length = lines.len();
    let (mut offset, mut has_passed_a_twin) = (0, false);
    for hunk in hunks {
        let (from, to) = match direction {
            Direction::Forward => (&hunk.old, &hunk.new),
            Direction::Reverse => (&hunk.new, &hunk.old),
        };
        let first = if from.lines.is_empty() { from.start } else { from.start.saturating_sub(1) };
        let stated = (first + lines.len()).saturating_sub(original_length);
        let fits = |at: &usize| {
            let end = at + from.lines.len();
            let is_anchored = match hunk.has_no_context() {
                // Only the line number shows its place. With no line at all it is for an empty file.
                true => {
                    *at == stated
                        && (end > 0 || lines.is_empty() || direction == Direction::Reverse)
                }
                // Context is missing only where the file starts or ends.
                false => {
                    (hunk.old.start > 1 || *at == 0)
                        && (hunk.trailing_context > 0 || end == lines.len())
                }
            };
            is_anchored
                && lines.get(*at..end).is_some_and(|found| found == from.lines)
                && !is_written[*at..end].contains(&true)
        };
        let near = to.start.saturating_sub(1).min(lines.len());
        let mut places = (0..=lines.len())
            .flat_map(|distance| [Some(near + distance), near.checked_sub(distance)])
            .flatten();
        let at = places.find(fits).ok_or((hunk, from.start))?;
        let distance = at.abs_diff(near);
        let is_nearer = |context: &[Vec<u8>], stated: usize| {
            let mut starts = (stated + 1).saturating_sub(distance)..stated + distance;
            starts.any(|start| {
                lines.get(start..start + context.len()).is_some_and(|found| found == context)
            })
        };
        let below = from.lines.len() - hunk.trailing_context;
        has_passed_a_twin |= hunk.leading_context > 0
            && is_nearer(&from.lines[..hunk.leading_context], near)
            && is_nearer(&from.lines[below..], near + below);
        let replaced = at..at + from.lines.len();
        lines.splice(replaced.clone(), to.lines.iter().map(Vec::as_slice));
        is_written.splice(replaced, to.lines.iter().map(|_| true));
        offset += distance;
    }
    Ok(Placed { text: lines.concat(), offset, has_passed_a_twin })
}
