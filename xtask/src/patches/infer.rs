//! Deciding which stack some files have: the recorded one while it holds, or else one that is
//! *inferred* from the files, as for a tree that was patched by hand or reset by git.

use std::rc::Rc;

use anyhow::Result;

use super::stack::{self, Stack};
use super::step::{Attempt, Step, Tree};
use crate::formats::patch::hunk::Direction;
use crate::formats::patch::lines;

pub struct Evidence<'a> {
    pub now: &'a Tree,
    /// The files in the source's commit, if it has one.
    pub committed: Option<&'a Tree>,
    /// That is another commit than when the record was made.
    pub has_moved: bool,
}

pub struct Found {
    pub stack: Stack,
    /// A step that looks both applied and not.
    pub ambiguous: Option<Rc<Step>>,
    /// Every step that was looked for is either on the files or fits them.
    is_sound: bool,
}

pub fn find_stack(
    recorded: Option<Stack>,
    wanted: &[Rc<Step>],
    evidence: &Evidence<'_>,
) -> Result<Found> {
    let mut found = match recorded {
        Some(recorded) => match outdate(&recorded, evidence)? {
            None => Found { stack: recorded, ambiguous: None, is_sound: true },
            Some(found) if !found.stack.steps.is_empty() => found,
            Some(_) => infer(wanted, evidence)?,
        },
        None => infer(wanted, evidence)?,
    };
    // What looks like an edit may be a further patch, applied by hand.
    for step in wanted {
        let stack = &mut found.stack;
        if stack.patched != *evidence.now
            && !stack.steps.iter().any(|on| {
                on.id == step.id || on.patch == step.patch && on.patch_sha256 != step.patch_sha256
            })
            && let Some(next) = step.attempt(&stack.patched, Direction::Forward)?.tree()
            && (next == *evidence.now || stack::has_lines_of(&stack.patched, &next, evidence.now))
        {
            stack.push(step, next);
        }
    }
    Ok(found)
}

/// What has become of the recorded steps, if the files differ by more than an edit.
fn outdate(recorded: &Stack, evidence: &Evidence<'_>) -> Result<Option<Found>> {
    let now = evidence.now;
    if *now == recorded.patched {
        return Ok(None);
    }
    if *now == recorded.base {
        return infer(&[], evidence).map(Some);
    }
    let is_intact = recorded.overwritten_steps(now)?.is_empty();
    // Steps that could be merged in again were taken off. Others were edited.
    let is_suspect = if is_intact {
        evidence.has_moved
    } else {
        stack::merge_trees(&recorded.base, now, &recorded.patched).is_some()
    };
    let is_other_checkout = !is_intact && evidence.has_moved && evidence.committed == Some(now);
    if !is_suspect && !is_other_checkout {
        return Ok(None);
    }
    if !is_intact && is_wholly_off(recorded, now) {
        return infer(&[], evidence).map(Some);
    }
    let found = infer(&recorded.steps, evidence)?;
    Ok((found.is_sound || is_other_checkout).then_some(found))
}

/// Added lines that are gone may have been rewritten. It also takes a line that is back, or no
/// further line in their place.
fn is_wholly_off(recorded: &Stack, now: &Tree) -> bool {
    let mut hunks = recorded.steps.iter().flat_map(|step| step.change.hunks());
    let length = |tree: &Tree| tree.values().map(|file| lines(&file.bytes).len()).sum::<usize>();
    !recorded.shows_in(now)
        && (hunks.any(|hunk| hunk.removed > 0) || length(now) <= length(&recorded.base))
}

fn infer(steps: &[Rc<Step>], evidence: &Evidence<'_>) -> Result<Found> {
    let now = evidence.now;
    let found = by_taking_off(steps, now)?;
    let base = match evidence.committed {
        Some(committed) if committed != now => without_steps(steps, committed)?,
        None if !found.is_sound && steps.first().is_some_and(|step| step.old.is_none()) => {
            Tree::new()
        }
        _ => return Ok(found),
    };
    // The true base is known, so an edit can be told from it.
    if found.is_sound {
        let (stack, conflicts) = Stack::build(base, &found.stack.steps)?;
        return Ok(if conflicts.is_empty() { Found { stack, ..found } } else { found });
    }
    // An edit has broken some step's context. Its own lines may still be there.
    let (mut stack, _) = Stack::build(base, steps)?;
    let stages = stack.stages()?;
    let is_on = |count: &usize| {
        [&stages[0], &stages[count - 1]]
            .iter()
            .all(|before| stack::has_lines_of(before, &stages[*count], now))
    };
    let count = (1..stages.len()).rev().find(is_on).unwrap_or(0);
    if count == 0 && evidence.committed.is_none() {
        return Ok(found);
    }
    stack.steps.truncate(count);
    stack.patched = stages[count].clone();
    Ok(Found { stack, ambiguous: None, is_sound: count == steps.len() })
}

/// Some of the steps may have been committed.
pub fn without_steps(steps: &[Rc<Step>], committed: &Tree) -> Result<Tree> {
    Ok(by_taking_off(steps, committed)?.stack.base)
}

/// A step's own check says nothing once a later one overlaps it. So the steps are taken off from
/// the last, which shows what was on, and then all put on again, which shows whether that was right.
fn by_taking_off(steps: &[Rc<Step>], tree: &Tree) -> Result<Found> {
    let (first, first_misfit) = take_off_first(steps.len(), steps, tree)?;
    // A step that undoes part of an earlier one looks applied while neither is.
    let is_on = |at: &usize| first.stack.steps.iter().any(|step| Rc::ptr_eq(step, &steps[*at]));
    for count in (first_misfit + 1..steps.len()).rev().filter(is_on) {
        let (retried, _) = take_off_first(count, steps, tree)?;
        if retried.is_sound {
            return Ok(retried);
        }
    }
    Ok(first)
}

/// Takes it that only the first `count` steps can be on. Also returns how many then fit in a row.
fn take_off_first(count: usize, steps: &[Rc<Step>], tree: &Tree) -> Result<(Found, usize)> {
    let mut stack = Stack { base: tree.clone(), steps: Vec::new(), patched: tree.clone() };
    let mut ambiguous = None;
    for step in steps[..count].iter().rev() {
        let Attempt::Fits { tree: without, offset: back } =
            step.attempt(&stack.base, Direction::Reverse)?
        else {
            continue;
        };
        let is_on = match step.attempt(&stack.base, Direction::Forward)? {
            // It changes a mode alone.
            Attempt::Fits { tree, .. } if step.change.hunks().is_empty() => {
                Some(tree == stack.base)
            }
            Attempt::Fits { offset: forth, .. } => is_on_though_it_fits(step, back, forth),
            Attempt::Misfit(_) => Some(true),
        };
        match is_on {
            Some(true) => {
                stack.steps.insert(0, step.clone());
                stack.base = without;
            }
            Some(false) => {}
            None => ambiguous = Some(step.clone()),
        }
    }
    let (_, conflicts) = Stack::build(stack.base.clone(), steps)?;
    let is_misfit = |step: &Rc<Step>| {
        conflicts.first().is_some_and(|conflict| Rc::ptr_eq(&conflict.step, step))
    };
    let is_sound = conflicts.is_empty() && ambiguous.is_none();
    Ok((
        Found { stack, ambiguous, is_sound },
        steps.iter().position(is_misfit).unwrap_or(steps.len()),
    ))
}

/// For a step that fits in both directions, at these offsets. `None` if the file cannot tell.
fn is_on_though_it_fits(step: &Step, back: i64, forth: i64) -> Option<bool> {
    let hunks = step.change.hunks().iter();
    let (added, removed) =
        hunks.fold((0, 0), |(added, removed), hunk| (added + hunk.added, removed + hunk.removed));
    let at_one_place = back.abs_diff(forth) <= (added + removed) as u64;
    match (added, removed) {
        // It has context on one side only. Finding its lines says more than finding a gap.
        (_, 0) if at_one_place => Some(true),
        (0, _) if at_one_place => Some(false),
        // The code repeats. Only a place that is much nearer to the stated one decides.
        _ if back.abs() * 4 < forth.abs() => Some(true),
        _ if forth.abs() * 4 < back.abs() => Some(false),
        _ => None,
    }
}
