//! A *stack*: some files without any patch (their *base*), and a *layer* for each step that is on
//! them. How the real files differ from the stack's *top* is the user's *edit*.

use std::rc::Rc;

use super::step::{Misfit, Step};
use crate::formats::patch::hunk::Direction;
use crate::formats::patch::merge;
use crate::host::git::blobs::{File, Names, Tree};

#[derive(Clone, Default)]
pub struct Stack {
    pub base: Tree,
    pub layers: Vec<Layer>,
}

#[derive(Clone)]
pub struct Layer {
    pub step: Rc<Step>,
    pub before: Tree,
    /// With as much of the step as the files hold.
    pub after: Tree,
    pub hold: Hold,
}

/// How the real files hold a step.
#[derive(Clone, Copy, PartialEq)]
pub enum Hold {
    Whole,
    /// We applied it, and the user has rewritten some of its lines.
    Overwritten,
    /// We applied it, and the old text of some hunks is back.
    PartlyUndone,
    /// We did not apply it, and some of its hunks are in place.
    Begun,
    /// We did not apply it, and a hunk is there with other lines than it has.
    Altered,
}

impl Layer {
    pub fn whole(step: &Rc<Step>, before: Tree, after: Tree) -> Self {
        Self { step: step.clone(), before, after, hold: Hold::Whole }
    }

    pub fn is_applied(&self) -> bool {
        matches!(self.hold, Hold::Whole | Hold::Overwritten)
    }

    /// Otherwise its lines may as well be an edit.
    pub fn is_ours(&self) -> bool {
        !matches!(self.hold, Hold::Begun | Hold::Altered)
    }

    /// Puts it on files that differ from its own, or takes it off. `None` if the difference is in its way.
    pub fn carry(&self, tree: &Tree, direction: Direction) -> Option<Tree> {
        let (from, to) = match direction {
            Direction::Forward => (&self.before, &self.after),
            Direction::Reverse => (&self.after, &self.before),
        };
        merge_trees(from, tree, to).or_else(|| {
            // A merge follows no rename, and cannot order two insertions at one place. The step's
            // context can, but may lead to a place that only looks the same: then the edit grows.
            let fit = self.step.attempt(tree, direction).ok()?;
            let is_in_place =
                !fit.has_passed_a_twin && distance(to, &fit.tree) <= distance(from, tree);
            is_in_place.then_some(fit.tree)
        })
    }
}

impl Stack {
    pub fn on(base: &Tree) -> Self {
        Self { base: base.clone(), layers: Vec::new() }
    }

    /// With each of the steps that fits. Also returns the others.
    pub fn build(base: &Tree, steps: &[Rc<Step>]) -> (Self, Vec<(Rc<Step>, Misfit)>) {
        let mut stack = Self::on(base);
        let misfit = |step: &Rc<Step>| stack.push(step).err().map(|why| (step.clone(), why));
        let misfits = steps.iter().filter_map(misfit).collect();
        (stack, misfits)
    }

    pub fn top(&self) -> &Tree {
        self.layers.last().map_or(&self.base, |layer| &layer.after)
    }

    pub fn steps(&self) -> impl Iterator<Item = &Rc<Step>> {
        self.layers.iter().map(|layer| &layer.step)
    }

    pub fn layer_of(&self, step: &Step) -> Option<&Layer> {
        self.layers.iter().find(|layer| layer.step.id == step.id)
    }

    /// Applies a step as git would.
    pub fn push(&mut self, step: &Rc<Step>) -> Result<(), Misfit> {
        let after = step.apply(self.top())?.tree;
        self.layers.push(Layer::whole(step, self.top().clone(), after));
        Ok(())
    }

    /// Merges in a layer of another stack, and says whether that worked.
    pub fn push_layer(&mut self, layer: &Layer) -> bool {
        let Some(after) = layer.carry(self.top(), Direction::Forward) else { return false };
        self.layers.push(Layer { before: self.top().clone(), after, ..layer.clone() });
        true
    }

    /// The files of `goal`, with the edit that `now` has over this stack. Fails with a step in whose
    /// way the edit is.
    pub fn carry_edit(&self, now: &Tree, goal: &Self) -> Result<Tree, Rc<Step>> {
        if let Some(merged) = merge_trees(self.top(), now, goal.top()) {
            return Ok(merged);
        }
        let pairs = self.layers.iter().zip(&goal.layers);
        let shared = pairs.take_while(|(own, other)| own.after == other.after).count();
        let off = self.layers[shared..].iter().rev().map(|layer| (layer, Direction::Reverse));
        let on = goal.layers[shared..].iter().map(|layer| (layer, Direction::Forward));
        off.chain(on).try_fold(now.clone(), |tree, (layer, direction)| {
            layer.carry(&tree, direction).ok_or_else(|| layer.step.clone())
        })
    }
}

/// Those of a tree's files that have these names.
pub fn part_of(tree: &Tree, names: &Names) -> Tree {
    names.iter().filter_map(|name| Some((name.clone(), tree.get(name)?.clone()))).collect()
}

pub fn differing(a: &Tree, b: &Tree) -> Names {
    a.keys().chain(b.keys()).filter(|name| a.get(*name) != b.get(*name)).cloned().collect()
}

/// How many lines differ, if the files of each tree are read as one text.
fn distance(a: &Tree, b: &Tree) -> usize {
    let text =
        |tree: &Tree| Vec::from_iter(tree.values().flat_map(|file| file.bytes.iter().copied()));
    merge::distance(&text(a), &text(b))
}

pub fn merge_trees(original: &Tree, ours: &Tree, theirs: &Tree) -> Option<Tree> {
    merge_trees_by(merge::merge, original, ours, theirs)
}

/// Merges three versions of a text, as [`merge::merge`] does.
pub type MergeTexts = fn(&[u8], &[u8], &[u8]) -> Option<Vec<u8>>;

pub fn merge_trees_by(
    merge: MergeTexts,
    original: &Tree,
    ours: &Tree,
    theirs: &Tree,
) -> Option<Tree> {
    let mut merged = ours.clone();
    for name in differing(original, theirs) {
        let file = match [original, ours, theirs].map(|tree| tree.get(&name)) {
            [original, ours, theirs] if ours == original || ours == theirs => theirs.cloned(),
            [Some(original), Some(ours), Some(theirs)] => {
                let have_both_changed =
                    ours.bytes != original.bytes && theirs.bytes != original.bytes;
                if have_both_changed && original.bytes.contains(&0) {
                    return None;
                }
                let with_mode =
                    if ours.is_executable == original.is_executable { theirs } else { ours };
                let bytes = Rc::new(merge(&original.bytes, &ours.bytes, &theirs.bytes)?);
                Some(File { bytes, ..*with_mode })
            }
            _ => return None,
        };
        match file {
            Some(file) => merged.insert(name, file),
            None => merged.remove(&name),
        };
    }
    Some(merged)
}
