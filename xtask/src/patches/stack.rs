//! A *stack*: some files without any patch (their *base*), the steps that are on them, and the
//! *patched* files that those give. How the real files differ from that is the user's *edit*.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::Result;
use camino::Utf8PathBuf;

use super::step::{Attempt, File, Step, Tree};
use crate::formats::patch::hunk::Direction;
use crate::formats::patch::merge::{self, Tally};

#[derive(Clone, Default)]
pub struct Stack {
    pub base: Tree,
    pub steps: Vec<Rc<Step>>,
    pub patched: Tree,
}

pub struct Conflict {
    pub step: Rc<Step>,
    pub reason: String,
    /// It fits the files without the user's edit.
    pub is_by_edit: bool,
}

impl Stack {
    /// Puts on each step that fits. The others are conflicts.
    pub fn build(base: Tree, steps: &[Rc<Step>]) -> Result<(Self, Vec<Conflict>)> {
        let mut stack = Self { patched: base.clone(), base, steps: Vec::new() };
        let mut conflicts = Vec::new();
        for step in steps {
            match step.attempt(&stack.patched, Direction::Forward)? {
                Attempt::Fits { tree, .. } => stack.push(step, tree),
                Attempt::Misfit(reason) => {
                    conflicts.push(Conflict { step: step.clone(), reason, is_by_edit: false })
                }
            }
        }
        Ok((stack, conflicts))
    }

    pub fn push(&mut self, step: &Rc<Step>, patched: Tree) {
        self.steps.push(step.clone());
        self.patched = patched;
    }

    /// The files before each step, and after the last.
    pub fn stages(&self) -> Result<Vec<Tree>> {
        let mut stages = vec![self.base.clone()];
        for (at, step) in self.steps.iter().enumerate() {
            stages.push(
                step.attempt(&stages[at], Direction::Forward)?.tree().unwrap_or(stages[at].clone()),
            );
        }
        Ok(stages)
    }

    /// The stack of the steps `wanted`, and the files `now` as they will be then, edit included.
    pub fn change_to(
        &self,
        wanted: &[Rc<Step>],
        now: &Tree,
    ) -> Result<Result<(Self, Tree), Vec<Conflict>>> {
        let shared =
            self.steps.iter().zip(wanted).take_while(|(on, wanted)| on.id == wanted.id).count();
        if shared == wanted.len() && shared == self.steps.len() {
            return Ok(Ok((Self { steps: wanted.into(), ..self.clone() }, now.clone())));
        }
        let (new, conflicts) = Self::build(self.base.clone(), wanted)?;
        if !conflicts.is_empty() {
            // A patch may have been made on top of the edit, which then belongs to the base.
            if *now != self.patched
                && let Ok(base) = self.take_off(0, now)?
            {
                let (new, conflicts) = Self::build(base, wanted)?;
                if conflicts.is_empty() {
                    return Ok(Ok((new.clone(), new.patched)));
                }
            }
            return Ok(Err(conflicts));
        }
        if let Some(tree) = merge_trees(&self.patched, now, &new.patched) {
            return Ok(Ok((new, tree)));
        }
        let carried = match self.take_off(shared, now)? {
            Ok(tree) => new.put_on(shared, tree)?,
            conflict => conflict,
        };
        Ok(carried.map(|tree| (new, tree)).map_err(|conflict| vec![conflict]))
    }

    /// Takes all but the first `kept` steps off files that have an edit.
    pub fn take_off(&self, kept: usize, edited: &Tree) -> Result<Result<Tree, Conflict>> {
        let stages = self.stages()?;
        let moves = (kept..self.steps.len())
            .rev()
            .map(|at| (&self.steps[at], &stages[at + 1], &stages[at]));
        carry_edit(edited.clone(), moves, Direction::Reverse)
    }

    fn put_on(&self, first: usize, edited: Tree) -> Result<Result<Tree, Conflict>> {
        let stages = self.stages()?;
        let moves =
            (first..self.steps.len()).map(|at| (&self.steps[at], &stages[at], &stages[at + 1]));
        carry_edit(edited, moves, Direction::Forward)
    }

    /// Whether some files have any line as the steps, and not the base, have it.
    pub fn shows_in(&self, tree: &Tree) -> bool {
        tallies(&self.base, &self.patched, tree).iter().any(Tally::keeps_any)
    }

    /// The steps of which the edit in `now` has undone or changed a line.
    pub fn overwritten_steps(&self, now: &Tree) -> Result<Vec<Rc<Step>>> {
        if *now == self.patched {
            return Ok(Vec::new());
        }
        let stages = self.stages()?;
        let mut overwritten = Vec::new();
        for (step, pair) in self.steps.iter().zip(stages.windows(2)) {
            let is_overwritten = |file: &Utf8PathBuf| {
                let [before, after, patched, now] =
                    [&pair[0], &pair[1], &self.patched, now].map(|tree| bytes(tree, file));
                // What a later step has changed is no longer this one's.
                let by_later_steps: BTreeSet<_> =
                    Tally::new(before, after, patched).lost().collect();
                Tally::new(before, after, now).lost().any(|line| !by_later_steps.contains(line))
            };
            if step.files().any(is_overwritten) {
                overwritten.push(step.clone());
            }
        }
        Ok(overwritten)
    }
}

/// Takes an edit along from stage to stage: by merging or, where that cannot tell the order of two
/// insertions, by the step's own context.
fn carry_edit<'a>(
    mut tree: Tree,
    moves: impl Iterator<Item = (&'a Rc<Step>, &'a Tree, &'a Tree)>,
    direction: Direction,
) -> Result<Result<Tree, Conflict>> {
    for (step, from, to) in moves {
        tree = match merge_trees(from, &tree, to) {
            Some(merged) => merged,
            None => match step.attempt(&tree, direction)? {
                Attempt::Fits { tree, .. } => tree,
                Attempt::Misfit(reason) => {
                    return Ok(Err(Conflict { step: step.clone(), reason, is_by_edit: true }));
                }
            },
        };
    }
    Ok(Ok(tree))
}

pub fn merge_trees(original: &Tree, ours: &Tree, theirs: &Tree) -> Option<Tree> {
    let mut merged = Tree::new();
    for name in BTreeSet::from_iter(ours.keys().chain(theirs.keys())) {
        let file = match [original, ours, theirs].map(|tree| tree.get(name)) {
            [original, ours, theirs] if ours == original || ours == theirs => theirs.cloned(),
            [original, ours, theirs] if theirs == original => ours.cloned(),
            [Some(original), Some(ours), Some(theirs)] => {
                let is_binary = |file: &File| file.bytes.contains(&0);
                if is_binary(original)
                    && ours.bytes != original.bytes
                    && theirs.bytes != original.bytes
                {
                    return None;
                }
                let has_new_mode = ours.is_executable != original.is_executable;
                Some(File {
                    bytes: Rc::new(merge::merge(&original.bytes, &ours.bytes, &theirs.bytes)?),
                    is_executable: if has_new_mode {
                        ours.is_executable
                    } else {
                        theirs.is_executable
                    },
                })
            }
            _ => return None,
        };
        merged.extend(file.map(|file| (name.clone(), file)));
    }
    Some(merged)
}

/// Whether `now` has every line that leads from `before` to `after`, and there is such a line.
pub fn has_lines_of(before: &Tree, after: &Tree, now: &Tree) -> bool {
    let tallies = tallies(before, after, now);
    tallies.iter().all(|tally| tally.lost().next().is_none())
        && !tallies.iter().all(Tally::is_empty)
}

/// One for each file that `before` or `after` has.
fn tallies<'a>(before: &'a Tree, after: &'a Tree, now: &'a Tree) -> Vec<Tally<'a>> {
    let files = BTreeSet::from_iter(before.keys().chain(after.keys()));
    let tally = |file| Tally::new(bytes(before, file), bytes(after, file), bytes(now, file));
    files.into_iter().map(tally).collect()
}

fn bytes<'a>(tree: &'a Tree, file: &Utf8PathBuf) -> &'a [u8] {
    tree.get(file).map_or(&[], |file| &file.bytes)
}
