//! The *plan*: the files and the record as they will be, or the conflicts that are in the way.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::Result;

use super::conflict::{self, Cause, Conflict, Explanations};
use super::disk::{self, Rewrites};
use super::group::{Applied, Found, ids};
use super::presence;
use super::record::{Earlier, PatchRecord};
use super::stack::{Hold, Layer, Stack};
use super::step::{Part, Step};
use super::survey::{Survey, Surveyed};
use super::{PatchName, Places};
use crate::formats::patch::hunk::Direction;
use crate::host::git::blobs::Tree;
use crate::host::{interrupt, stamp};

/// How many of a group's earlier lists of steps the record keeps.
const MOST_EARLIER: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Series,
    NoPatches,
}

#[derive(Default)]
pub struct Plan {
    /// One for each group.
    stacks: Vec<Stack>,
    pub tree: Tree,
    pub conflicts: Explanations,
    /// The patches that the source has, but at other places than the series now gives them.
    pub displaced: HashSet<PatchName>,
}

/// What becomes of one group.
enum Outcome {
    Reached { stack: Stack, tree: Tree },
    Blocked(Vec<Conflict>),
}

impl Outcome {
    fn blocked(step: &Rc<Step>, cause: Cause) -> Self {
        Self::Blocked(vec![Conflict { step: step.clone(), cause }])
    }
}

impl Plan {
    pub fn new(survey: &Survey<'_>, goal: Goal) -> Result<Self> {
        let (mut plan, mut conflicts) = (Self::default(), Vec::new());
        for own in &survey.groups {
            interrupt::check()?;
            let concerned = match goal {
                Goal::Series => own.group.wanted.first(),
                Goal::NoPatches => own.found.stack.steps().next(),
            };
            let unusable = own.group.files.iter().find_map(|file| conflict::unusable(survey, file));
            let outcome = match (concerned.zip(unusable), goal) {
                (Some((step, why)), _) => Outcome::blocked(step, Cause::Unusable(why)),
                (None, Goal::Series) => toward_the_series(&own.found, &own.versions.now)?,
                (None, Goal::NoPatches) => toward_no_patches(&own.found, &own.versions.now),
            };
            match outcome {
                Outcome::Reached { stack, tree } => {
                    plan.displaced.extend(displaced(&own.found.stack, &stack));
                    plan.stacks.push(stack);
                    plan.tree.extend(tree);
                }
                Outcome::Blocked(own) => conflicts.extend(own),
            }
        }
        Ok(Self { conflicts: conflict::explain(survey, &conflicts), ..plan })
    }

    /// The plan to leave everything as it was found.
    pub fn unchanged(survey: &Survey<'_>) -> Self {
        let stacks = survey.groups.iter().map(|own| own.found.stack.clone()).collect();
        Self { stacks, tree: survey.files.now.clone(), ..Self::default() }
    }

    /// Records a plan without conflicts, and makes the rewrites that lead to its files. The record is
    /// written first and lists them until all are in place, so the next run can finish after a kill.
    pub fn carry_out(self, survey: &Survey<'_>, rewrites: Rewrites) -> Result<()> {
        let places = survey.places;
        let mut record = PatchRecord { unfinished: rewrites, ..self.record(survey) };
        interrupt::check()?;
        if !record.unfinished.is_empty() {
            let written = record
                .write(places)
                .and_then(|()| disk::rewrite(&places.source, &record.unfinished));
            if written.is_err() {
                // If even this fails, the next run finishes the job.
                let _ = survey.record.write(places);
                return written;
            }
        }
        record.unfinished.clear();
        record.write(places)
    }

    fn record(self, survey: &Survey<'_>) -> PatchRecord {
        let old = &survey.record;
        let since = if old.parts.is_empty() { stamp::now() } else { old.since };
        let mut record =
            PatchRecord { commit: survey.source.commit.clone(), since, ..PatchRecord::default() };
        let listed: HashSet<&PatchName> = survey.patches.iter().map(|patch| &patch.name).collect();
        for (mut stack, own) in self.stacks.into_iter().zip(&survey.groups) {
            let last = own.group.recorded_stack(old, &own.versions.now);
            // A record holds steps, so it cannot hold a stack that those do not give.
            let (rebuilt, misfits) =
                Stack::build(&stack.base, &Vec::from_iter(stack.steps().cloned()));
            if !misfits.is_empty() || rebuilt.top() != stack.top() {
                stack = last.clone();
                record.commit = old.commit.clone();
            }
            let last = Applied { steps: own.group.recorded.clone(), base: last.base };
            record.earlier.extend(worth_keeping(own, &last, &stack, &listed));
            record.parts.extend(parts_of(stack.steps()));
            record.patched.extend(stack.top().clone());
            record.base.extend(stack.base);
        }
        if record.parts.is_empty() {
            record.commit = old.commit.clone();
        }
        record
    }
}

/// A group's past, before the stack `new`: the latest versions of the series' patches, and whatever
/// shows that the commit has one of them.
fn worth_keeping(
    own: &Surveyed,
    last: &Applied,
    new: &Stack,
    listed: &HashSet<&PatchName>,
) -> Vec<Earlier> {
    let mut committed = &HashSet::<_>::from_iter(ids(&own.group.wanted))
        - &HashSet::from_iter(ids(&own.found.open));
    let mut seen = HashSet::from([ids(new.steps())]);
    let mut kept = Vec::new();
    for Applied { steps, base } in [last].into_iter().chain(&own.group.earlier) {
        let witnessed = steps.iter().filter(|step| committed.remove(&step.id)).count();
        let is_a_version =
            steps.iter().any(|step| listed.contains(&step.patch)) && seen.insert(ids(steps));
        if witnessed > 0 || is_a_version && kept.len() < MOST_EARLIER {
            kept.push(Earlier { parts: parts_of(steps), base: base.clone() });
        }
    }
    kept
}

/// Makes the rewrites that a killed run has left.
pub fn finish_killed_run(places: &Places) -> Result<()> {
    let mut record = PatchRecord::read(places)?;
    if !record.unfinished.is_empty() {
        let due = disk::still_due(&places.source, std::mem::take(&mut record.unfinished));
        disk::rewrite(&places.source, &due)?;
        record.write(places)?;
    }
    Ok(())
}

fn parts_of<'a>(steps: impl IntoIterator<Item = &'a Rc<Step>>) -> Vec<Rc<Part>> {
    steps.into_iter().flat_map(|step| step.parts.clone()).collect()
}

fn toward_the_series(found: &Found, now: &Tree) -> Result<Outcome> {
    let Found { stack, open, ambiguous } = found;
    if let Some(step) = ambiguous {
        return Ok(Outcome::blocked(step, Cause::Ambiguous));
    }
    if let Some(layer) = stack.layers.iter().find(|layer| layer.hold == Hold::Altered) {
        return Ok(Outcome::blocked(&layer.step, Cause::Edit));
    }
    let (goal, misfits) = Stack::build(&stack.base, open);
    if !misfits.is_empty() {
        // Git may have merged the series into another commit, which its context no longer fits.
        if ids(stack.steps()) == ids(open) && stack.layers.iter().all(Layer::is_applied) {
            return Ok(Outcome::Reached { stack: stack.clone(), tree: now.clone() });
        }
        // A patch may have been made on top of the edit, which then belongs to the base.
        if let Ok(bare) = stack.carry_edit(now, &Stack::on(&stack.base))
            && let (goal, misfits) = Stack::build(&bare, open)
            && misfits.is_empty()
        {
            return Ok(Outcome::Reached { tree: goal.top().clone(), stack: goal });
        }
        let conflict = |(step, why)| Conflict { step, cause: Cause::Misfit(why) };
        return Ok(Outcome::Blocked(misfits.into_iter().map(conflict).collect()));
    }
    let tree = match stack.carry_edit(now, &goal) {
        Ok(tree) => tree,
        Err(step) => return Ok(Outcome::blocked(&step, Cause::Edit)),
    };
    if tree != *goal.top() && goal.top() != stack.top() {
        // The edit may cancel a step, as by adding a line where the step removes its twin.
        let held = presence::by_comparing(
            goal.clone(),
            &tree,
            &goal.steps().map(|step| step.id).collect(),
        )?
        .stack;
        if let Some(step) =
            goal.steps().find(|step| !held.layer_of(step).is_some_and(Layer::is_applied))
        {
            return Ok(Outcome::blocked(step, Cause::Edit));
        }
    }
    Ok(Outcome::Reached { stack: goal, tree })
}

fn toward_no_patches(found: &Found, now: &Tree) -> Outcome {
    if let Some(step) = &found.ambiguous {
        return Outcome::blocked(step, Cause::Ambiguous);
    }
    let mut kept = Stack::on(&found.stack.base);
    for layer in found.stack.layers.iter().filter(|layer| !layer.is_ours()) {
        if !kept.push_layer(layer) {
            return Outcome::blocked(&layer.step, Cause::EditOnRevert);
        }
    }
    match found.stack.carry_edit(now, &kept) {
        Ok(tree) => Outcome::Reached { stack: Stack::on(&kept.base), tree },
        Err(step) => Outcome::blocked(&step, Cause::EditOnRevert),
    }
}

/// The patches that the files have, but not where the goal has them, as after a change of their order.
fn displaced(stack: &Stack, goal: &Stack) -> Vec<PatchName> {
    if stack.top() == goal.top() {
        return Vec::new();
    }
    let held = goal.layers.iter().filter_map(|wanted| {
        Some((stack.layer_of(&wanted.step).filter(|on| on.is_applied())?, wanted))
    });
    let held = Vec::from_iter(held);
    let has_moved = |(on, wanted): &&(&Layer, &Layer)| {
        on.carry(&wanted.before, Direction::Forward).as_ref() != Some(&wanted.after)
    };
    let mut moved = Vec::from_iter(held.iter().filter(has_moved));
    // Nothing else explains the difference.
    if moved.is_empty() && held.len() == stack.layers.len() && held.len() == goal.layers.len() {
        moved.extend(held.iter().filter(|(on, wanted)| on.after != wanted.after));
    }
    moved.into_iter().map(|(_, wanted)| wanted.step.patch.clone()).collect()
}
