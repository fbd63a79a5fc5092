//! Which changes of a series a text has, although the user has edited it.
//!
//! A *block* is one run of lines that a step removes or adds. The *weave* is every line that the
//! text has had, in order, with the blocks that add and remove it:
//!
//! ```text
//! let a = 0;    removed by block 0
//! let a = 1;    added by block 0, removed by block 1
//! let a = 2;    added by block 1
//! ```
//!
//! So each choice of blocks gives a version of the text. The text has the blocks of the version that
//! needs the smallest edit. Whole versions are compared, so a line counts only in its place.

use anyhow::Result;

use crate::formats::patch::merge::{self, Numbering};
use crate::host::interrupt;

#[derive(Clone, Copy)]
struct Line<'a> {
    text: &'a [u8],
    added_by: Option<usize>,
    removed_by: Option<usize>,
}

struct Block {
    step: usize,
    /// The first block of its hunk.
    hunk: usize,
    /// The earlier blocks whose lines it removes.
    needs: Vec<usize>,
}

pub struct Weave<'a> {
    lines: Vec<Line<'a>>,
    blocks: Vec<Block>,
}

/// For each block, whether a version has it.
type Choice = Vec<bool>;

#[derive(Clone, Copy, PartialEq)]
pub enum Sight {
    InPlace,
    /// It is there, with some of its lines changed.
    Changed,
    Absent,
}

pub struct Reading {
    /// How many lines the smallest edit adds and removes.
    pub distance: usize,
    /// For each block, its step and what the text has of it.
    pub blocks: Vec<(usize, Sight)>,
}

impl Line<'_> {
    fn is_in(&self, choice: &[bool]) -> bool {
        self.added_by.is_none_or(|block| choice[block])
            && !self.removed_by.is_some_and(|block| choice[block])
    }
}

impl<'a> Weave<'a> {
    pub fn new(base: &[&'a [u8]]) -> Self {
        let line = |text: &&'a [u8]| Line { text, added_by: None, removed_by: None };
        Self { lines: base.iter().map(line).collect(), blocks: Vec::new() }
    }

    /// Adds the next version. Blocks are of one hunk if their lines of context touch.
    pub fn add(&mut self, step: usize, context: usize, version: &[&'a [u8]]) {
        let alive = self.lines.iter().enumerate().filter(|(_, line)| line.removed_by.is_none());
        let (places, last): (Vec<usize>, Vec<&[u8]>) =
            alive.map(|(at, line)| (at, line.text)).unzip();
        let (mut grown, mut previous_end) = (0, None);
        for (removed, added) in merge::replacements(&last, version) {
            let block = self.blocks.len();
            let is_near = previous_end.is_some_and(|end| removed.start - end <= 2 * context);
            let hunk = if is_near { self.blocks[block - 1].hunk } else { block };
            let mut needs = Vec::new();
            for at in &places[removed.clone()] {
                self.lines[at + grown].removed_by = Some(block);
                needs.extend(self.lines[at + grown].added_by);
            }
            needs.dedup();
            self.blocks.push(Block { step, hunk, needs });
            let at = grown + places[..removed.end].last().map_or(0, |before| before + 1);
            grown += added.len();
            self.lines.splice(
                at..at,
                added.into_iter().map(|text| Line {
                    text,
                    added_by: Some(block),
                    removed_by: None,
                }),
            );
            previous_end = Some(removed.end);
        }
    }

    /// The lines with those blocks up to `last_step` that are not absent.
    pub fn version(&self, reading: &Reading, last_step: usize) -> Vec<&'a [u8]> {
        let choice: Choice = reading
            .blocks
            .iter()
            .map(|(step, sight)| *step <= last_step && *sight != Sight::Absent)
            .collect();
        self.lines.iter().filter(|line| line.is_in(&choice)).map(|line| line.text).collect()
    }

    /// `recorded` says of each step whether we applied it.
    pub fn read(&self, text: &[&[u8]], recorded: &[bool]) -> Result<Reading> {
        let reader = Reader::new(self, text);
        let recorded: Choice = self.blocks.iter().map(|block| recorded[block.step]).collect();
        let mut version = reader.nearest(&recorded)?;
        if version.looks_restored(&recorded) {
            return self
                .read(text, &vec![false; self.blocks.last().map_or(0, |last| last.step + 1)]);
        }
        version.drop_the_unproved(&recorded);
        version.keep_the_overwritten(&recorded);
        let sight = |block: usize| match version.evidence(block) {
            _ if !version.choice[block] => Sight::Absent,
            Sign::All | Sign::Covered => Sight::InPlace,
            Sign::Some | Sign::None => Sight::Changed,
        };
        let blocks = self.blocks.iter().enumerate().map(|(at, block)| (block.step, sight(at)));
        Ok(Reading { distance: version.distance, blocks: blocks.collect() })
    }

    /// The choice with `block` switched, along with the blocks that it needs or that need it.
    fn switched(&self, choice: &[bool], block: usize) -> Choice {
        let mut choice = choice.to_vec();
        choice[block] = !choice[block];
        if choice[block] {
            for at in (0..=block).rev() {
                if choice[at] {
                    self.blocks[at].needs.iter().for_each(|needed| choice[*needed] = true);
                }
            }
        } else {
            for at in block..choice.len() {
                choice[at] &= self.blocks[at].needs.iter().all(|needed| choice[*needed]);
            }
        }
        choice
    }
}

/// A weave and a text, with their lines as numbers.
struct Reader<'a> {
    weave: &'a Weave<'a>,
    woven: Vec<usize>,
    text: Vec<usize>,
}

impl<'a> Reader<'a> {
    fn new(weave: &'a Weave<'a>, text: &[&[u8]]) -> Self {
        let mut numbering = Numbering::default();
        let woven = weave.lines.iter().map(|line| numbering.number(line.text)).collect();
        Self { weave, woven, text: text.iter().map(|line| numbering.number(line)).collect() }
    }

    /// Starts from the best stage of the series, and switches single blocks for as long as that
    /// helps. Where the text cannot decide, the record does.
    fn nearest(&self, recorded: &[bool]) -> Result<Version<'_>> {
        let blocks = &self.weave.blocks;
        let cost = |version: &Version<'_>| {
            (version.distance, version.choice.iter().zip(recorded).filter(|(a, b)| a != b).count())
        };
        let mut best = self.compare(vec![false; blocks.len()])?;
        for last in blocks.chunk_by(|a, b| a.step == b.step).map(|own| own[0].step) {
            let stage = self.compare(blocks.iter().map(|block| block.step <= last).collect())?;
            best = std::cmp::min_by_key(best, stage, cost);
        }
        loop {
            let before = cost(&best);
            for block in 0..blocks.len() {
                let other = self.compare(self.weave.switched(&best.choice, block))?;
                // A block and a later one that undoes it leave no trace. They go with their stage.
                if other.numbers != best.numbers {
                    best = std::cmp::min_by_key(best, other, cost);
                }
            }
            if cost(&best) == before {
                return Ok(best);
            }
        }
    }

    fn compare(&self, choice: Choice) -> Result<Version<'_>> {
        interrupt::check()?;
        let lines = &self.weave.lines;
        let places: Vec<usize> = (0..lines.len()).filter(|at| lines[*at].is_in(&choice)).collect();
        let numbers: Vec<usize> = places.iter().map(|at| self.woven[*at]).collect();
        let common = merge::common_lines(&numbers, &self.text);
        let distance = places.len() + self.text.len() - 2 * common.len();
        let mut found_at = vec![None; lines.len()];
        for (in_version, in_text) in common {
            found_at[places[in_version]] = Some(in_text);
        }
        Ok(Version { reader: self, choice, numbers, found_at, distance })
    }
}

/// A choice of blocks, laid beside the text.
struct Version<'a> {
    reader: &'a Reader<'a>,
    choice: Choice,
    /// Its lines.
    numbers: Vec<usize>,
    /// For each line of the weave, its place in the text.
    found_at: Vec<Option<usize>>,
    distance: usize,
}

/// What the text has of a block's new lines or, if the version lacks that block, of its old ones.
#[derive(Clone, Copy, PartialEq)]
enum Sign {
    All,
    Some,
    None,
    /// Other blocks have removed those lines, or never added them.
    Covered,
}

impl Version<'_> {
    fn evidence(&self, block: usize) -> Sign {
        let lines = &self.reader.weave.lines;
        let maker =
            |line: &Line<'_>| if self.choice[block] { line.added_by } else { line.removed_by };
        let own: Vec<usize> =
            (0..lines.len()).filter(|at| maker(&lines[*at]) == Some(block)).collect();
        if own.is_empty() {
            let place = lines
                .iter()
                .position(|line| line.added_by == Some(block) || line.removed_by == Some(block));
            return if self.has_gap_at(place.unwrap_or(0)) { Sign::All } else { Sign::None };
        }
        let expected: Vec<usize> =
            own.into_iter().filter(|at| lines[*at].is_in(&self.choice)).collect();
        match expected.iter().filter(|at| self.found_at[**at].is_some()).count() {
            _ if expected.is_empty() => Sign::Covered,
            0 => Sign::None,
            found if found == expected.len() => Sign::All,
            _ => Sign::Some,
        }
    }

    /// Whether the text has no line at this place of the weave. One neighbour must be there to show
    /// the place; the other may have been rewritten.
    fn has_gap_at(&self, place: usize) -> bool {
        let lines = &self.reader.weave.lines;
        let is_found = |at: &usize| self.found_at[*at].is_some();
        let above = (0..place).rfind(is_found);
        let below = (place..lines.len()).find(is_found);
        let lost = |from: usize, to: usize| {
            lines[from..to].iter().filter(|line| line.is_in(&self.choice)).count()
        };
        let lost_above = lost(above.map_or(0, |at| at + 1), place);
        let lost_below = lost(place, below.unwrap_or(lines.len()));
        let start = above.and_then(|at| self.found_at[at]).map_or(0, |at| at + 1);
        let end = below.and_then(|at| self.found_at[at]).unwrap_or(self.reader.text.len());
        // The end of a file is no neighbour once the file is gone.
        let is_gone = self.reader.text.is_empty() && lost_above + lost_below > 0;
        !is_gone && (lost_above == 0 || lost_below == 0) && end - start <= lost_above + lost_below
    }

    /// Old text is back and nothing new is left, as after `git checkout`. The record then says
    /// nothing about a line that is neither.
    fn looks_restored(&self, recorded: &[bool]) -> bool {
        let shows = |block: &usize| matches!(self.evidence(*block), Sign::All | Sign::Some);
        let (new, old): (Vec<usize>, Vec<usize>) =
            (0..recorded.len()).filter(shows).partition(|block| self.choice[*block]);
        new.is_empty() && old.iter().any(|block| recorded[*block])
    }

    /// A block that we did not apply needs a line of its own to show it.
    fn drop_the_unproved(&mut self, recorded: &[bool]) {
        let blocks = &self.reader.weave.blocks;
        for block in (0..blocks.len()).rev().filter(|block| !recorded[*block]) {
            let is_needed = || {
                (block..blocks.len()).any(|at| self.choice[at] && blocks[at].needs.contains(&block))
            };
            if self.choice[block] && self.evidence(block) == Sign::None && !is_needed() {
                self.choice[block] = false;
            }
        }
    }

    /// A block that we applied stays, unless the old text of its hunk is back.
    fn keep_the_overwritten(&mut self, recorded: &[bool]) {
        let blocks = &self.reader.weave.blocks;
        for block in (0..blocks.len()).filter(|block| recorded[*block]) {
            let Block { hunk, needs, .. } = &blocks[block];
            if self.choice[block] || !needs.iter().all(|needed| self.choice[*needed]) {
                continue;
            }
            let mut of_hunk = (*hunk..blocks.len()).take_while(|at| blocks[*at].hunk == *hunk);
            let is_hunk_there = of_hunk.any(|at| self.choice[at] && self.evidence(at) == Sign::All);
            self.choice[block] = is_hunk_there || self.evidence(block) == Sign::None;
        }
    }
}
