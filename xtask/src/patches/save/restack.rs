//! Moving one group's edit down its stack, into the target patch.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use crate::formats::patch::hunk::Direction;
use crate::formats::patch::merge;
use crate::host::git::blobs::{Names, Tree};
use crate::patches::PatchName;
use crate::patches::stack::{Layer, Stack, merge_trees, merge_trees_by, part_of};
use crate::patches::survey::Surveyed;
use crate::ui;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The source has the series, and the target takes the files as they are.
    Fold,
    /// The target is in conflict. It takes the user's lines, and keeps those of its own that still fit.
    Mend,
}

pub struct Restacker<'a> {
    pub target: &'a PatchName,
    /// The patches before the target.
    pub earlier: HashSet<&'a PatchName>,
    /// The files whose edits are saved.
    pub taken: &'a Names,
    pub mode: Mode,
}

#[derive(Default)]
pub struct Restacked {
    /// The files just before the target, and just after it.
    pub before: Tree,
    pub after: Tree,
    /// Where the other patches' steps now lie. A step that the files lack has no layer.
    pub others: Vec<Layer>,
    /// The group's files, with the edits that are not saved.
    pub now: Tree,
}

impl Restacker<'_> {
    pub fn restack(&self, own: &Surveyed) -> Result<Restacked> {
        let (found, now) = (&own.found, &own.versions.now);
        // A patch that has been renamed goes by its new name.
        let as_in_series = |layer: &Layer| {
            let step =
                found.open.iter().find(|step| step.id == layer.step.id).unwrap_or(&layer.step);
            Layer { step: step.clone(), ..layer.clone() }
        };
        let layers: Vec<Layer> = found.stack.layers.iter().map(as_in_series).collect();
        let taken = &own.group.files & self.taken;
        let is_targets =
            found.open.iter().chain(found.stack.steps()).any(|step| step.patch == *self.target);
        if taken.is_empty() && !is_targets {
            return Ok(Restacked { others: layers, now: now.clone(), ..Restacked::default() });
        }
        let mut edited = part_of(found.stack.top(), &(&own.group.files - &taken));
        edited.extend(part_of(now, &taken));

        let (low, later): (Vec<Layer>, Vec<Layer>) = layers.into_iter().partition(|layer| {
            layer.step.patch == *self.target || self.earlier.contains(&layer.step.patch)
        });
        let (mut after, later) = self.peel(edited.clone(), later)?;
        let earlier = self.earlier_patches(own, &low)?;
        if self.mode == Mode::Mend {
            after = self.mended(own, &low, earlier.top(), &after, !taken.is_empty())?;
        }
        let mut top = Stack::on(&after);
        for layer in
            later.iter().filter(|layer| found.open.iter().any(|step| step.id == layer.step.id))
        {
            top.push_layer(layer);
        }
        let now = merge_trees(&edited, now, top.top()).with_context(|| {
            format!(
                "your edit of {} is in the way of {}\nname that file too",
                ui::some_of(&own.group.files),
                self.target
            )
        })?;
        Ok(Restacked {
            before: earlier.top().clone(),
            after,
            others: [earlier.layers, top.layers].concat(),
            now,
        })
    }

    /// Takes the later layers off the edited files. Also returns them as they lie on what is left.
    fn peel(&self, mut tree: Tree, mut layers: Vec<Layer>) -> Result<(Tree, Vec<Layer>)> {
        for layer in layers.iter_mut().rev() {
            let below = match layer.carry(&tree, Direction::Reverse) {
                None if self.mode == Mode::Mend => {
                    Some(keeping_ours(&layer.after, &tree, &layer.before))
                }
                below => below,
            };
            let Some(below) = below else {
                bail!(
                    "your edit of {} cannot go into {}: the later patch {} changes those lines\nnothing was written; save it to that patch, or to a new one that comes after it",
                    ui::some_of(layer.step.files()),
                    self.target,
                    layer.step.patch
                );
            };
            layer.after = std::mem::replace(&mut tree, below.clone());
            layer.before = below;
        }
        Ok((tree, layers))
    }

    fn earlier_patches(&self, own: &Surveyed, layers: &[Layer]) -> Result<Stack> {
        let mut stack = Stack::on(own.clean());
        for step in own.found.open.iter().filter(|step| self.earlier.contains(&step.patch)) {
            if let Err(why) = stack.push(step) {
                let layer =
                    layers.iter().find(|layer| layer.step.id == step.id && layer.is_applied());
                ensure!(
                    layer.is_some_and(|layer| stack.push_layer(layer)),
                    "{} does not fit the source's commit: {why}\nit needs a change that is in no patch; save that to a new patch that comes before it",
                    step.patch
                );
            }
        }
        Ok(stack)
    }

    /// The files after the target: `edited`, with what the earlier patches and the target add where the
    /// user has changed nothing.
    fn mended(
        &self,
        own: &Surveyed,
        low: &[Layer],
        before: &Tree,
        edited: &Tree,
        has_edit: bool,
    ) -> Result<Tree> {
        let mut goal = Stack::on(before);
        let mut what_fits = None;
        if let Some(step) = own.found.open.iter().find(|step| step.patch == *self.target) {
            let is_ambiguous =
                own.found.ambiguous.as_ref().is_some_and(|other| other.id == step.id);
            let layer = low.iter().find(|layer| layer.step.id == step.id && layer.is_applied());
            let fits = layer.is_some_and(|layer| goal.push_layer(layer))
                || !is_ambiguous && goal.push(step).is_ok();
            ensure!(
                fits || has_edit,
                "{} does not fit {}, and there is no edit there to take in its place\nmake its change there by hand, or delete that file's part of the patch",
                self.target,
                ui::some_of(step.files())
            );
            if !fits && !is_ambiguous {
                what_fits = Some(step.apply_what_fits(before));
            }
        }
        let mut unedited = Stack::on(own.clean());
        for layer in low {
            unedited.push_layer(layer);
        }
        Ok(keeping_ours(unedited.top(), edited, what_fits.as_ref().unwrap_or(goal.top())))
    }
}

/// A merge in which `ours` wins every conflict.
fn keeping_ours(original: &Tree, ours: &Tree, theirs: &Tree) -> Tree {
    let where_free = |original: &[u8], ours: &[u8], theirs: &[u8]| {
        Some(merge::merge_where_free(original, ours, theirs))
    };
    merge_trees_by(where_free, original, ours, theirs).unwrap_or_else(|| ours.clone())
}
