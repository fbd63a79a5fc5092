//! Whether files have a step. There are two ways to tell: [`by_comparing`] them with a stack whose
//! base is known, which sees through edits, and [`by_fit`] of the step's own context.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::stack::{Hold, Layer, Stack};
use super::step::{Fit, Step};
use super::weave::{Reading, Sight, Weave};
use crate::formats::digest::Sha256;
use crate::formats::patch::hunk::{Direction, Hunk};
use crate::formats::patch::lines;
use crate::host::git::blobs::{File, Names, Tree};

pub struct Compared {
    /// With as much of each layer as the files have.
    pub stack: Stack,
    /// The size of the edit that is left, in lines.
    pub distance: usize,
}

/// `recorded` has the ids of the steps that we applied.
pub fn by_comparing(stack: Stack, now: &Tree, recorded: &HashSet<Sha256>) -> Result<Compared> {
    let recorded: Vec<bool> = stack.steps().map(|step| recorded.contains(&step.id)).collect();
    if now == stack.top() && (*now != stack.base || !recorded.contains(&false)) {
        return Ok(Compared { stack, distance: 0 });
    }
    let mut found = Compared { stack: Stack::on(&stack.base), distance: 0 };
    if *now == stack.base {
        return Ok(found);
    }
    let mut sights = vec![Vec::new(); stack.layers.len()];
    let mut files = Vec::new();
    for names in histories(&stack, now) {
        let read = |as_lines: fn(Option<&File>) -> Vec<&[u8]>| -> Result<(Weave<'_>, Reading)> {
            let mut weave = Weave::new(&as_lines(stack.base.get(&names[0])));
            for (at, Layer { step, after, .. }) in stack.layers.iter().enumerate() {
                let context = step.hunks().map(|hunk| hunk.trailing_context).max();
                weave.add(at, context.unwrap_or(0), &as_lines(after.get(&names[at + 1])));
            }
            let reading = weave.read(&as_lines(now.get(&names[stack.layers.len()])), &recorded)?;
            Ok((weave, reading))
        };
        let aspects = [read(content)?, read(mode)?];
        for (_, reading) in &aspects {
            found.distance += reading.distance;
            reading.blocks.iter().for_each(|(step, sight)| sights[*step].push(*sight));
        }
        for renaming in (0..stack.layers.len()).filter(|at| names[*at] != names[at + 1]) {
            sights[renaming].push(Sight::InPlace);
        }
        files.push((names, aspects));
    }
    let is_complete = !sights.iter().flatten().any(|sight| *sight == Sight::Absent);
    for (at, layer) in stack.layers.iter().enumerate() {
        let Some(hold) = hold(&sights[at], recorded[at]) else { continue };
        let as_far_as_held = || {
            let file = |(names, aspects): &(Vec<Utf8PathBuf>, [(Weave<'_>, Reading); 2])| {
                let [content, mode] =
                    aspects.each_ref().map(|(weave, reading)| weave.version(reading, at));
                let file =
                    File { bytes: Rc::new(content.concat()), is_executable: !mode.is_empty() };
                (!content.is_empty()).then(|| (names[at + 1].clone(), file))
            };
            files.iter().filter_map(file).collect()
        };
        let after = if is_complete { layer.after.clone() } else { as_far_as_held() };
        let before = found.stack.top().clone();
        found.stack.layers.push(Layer { step: layer.step.clone(), before, after, hold });
    }
    Ok(found)
}

/// For each file, its name in the base and after each layer. A file is followed through the renames
/// that `now` has, so that its lines are looked for under its new name.
fn histories(stack: &Stack, now: &Tree) -> Vec<Vec<Utf8PathBuf>> {
    let trees = stack.layers.iter().map(|layer| &layer.after).chain([&stack.base, now]);
    let names: Names = trees.flat_map(Tree::keys).cloned().collect();
    let last = stack.layers.len();
    let mut histories = Vec::from_iter(names.into_iter().map(|name| vec![name; last + 1]));
    for (at, layer) in stack.layers.iter().enumerate().rev() {
        for (old, new) in layer.step.parts.iter().filter_map(|part| part.renames()) {
            let is_plain = !now.contains_key(old)
                && !stack.top().contains_key(old)
                && !stack.base.contains_key(new);
            let is_followed =
                |names: &Vec<Utf8PathBuf>| names[at + 1] == *new && now.contains_key(&names[last]);
            if is_plain && histories.iter().any(is_followed) {
                histories.retain(|names| names[last] != *old);
                for names in histories.iter_mut().filter(|names| is_followed(names)) {
                    names[..=at].fill(old.clone());
                }
            }
        }
    }
    histories
}

/// Whether, in one file of `now`, some old text is back that `patched` has changed in `base`.
pub fn has_undone(name: &Utf8Path, base: &Tree, patched: &Tree, now: &Tree) -> Result<bool> {
    let mut weave = Weave::new(&content(base.get(name)));
    weave.add(0, 0, &content(patched.get(name)));
    let reading = weave.read(&content(now.get(name)), &[true])?;
    Ok(reading.blocks.iter().any(|(_, sight)| *sight == Sight::Absent))
}

/// The first of these lines is empty, and tells an empty file from none.
fn content(file: Option<&File>) -> Vec<&[u8]> {
    file.map_or(Vec::new(), |file| [vec![&b""[..]], lines(&file.bytes)].concat())
}

/// A mode is read like a text of one line, or of none.
fn mode(file: Option<&File>) -> Vec<&[u8]> {
    if file.is_some_and(|file| file.is_executable) { vec![b"executable"] } else { Vec::new() }
}

/// `None` if the files have nothing of the step.
fn hold(sights: &[Sight], is_recorded: bool) -> Option<Hold> {
    let has = |sight| sights.contains(&sight);
    let is_there = has(Sight::InPlace) || has(Sight::Changed) || sights.is_empty() && is_recorded;
    is_there.then(|| match (is_recorded, has(Sight::Absent), has(Sight::Changed)) {
        (_, false, false) => Hold::Whole,
        (true, false, true) => Hold::Overwritten,
        (true, true, _) => Hold::PartlyUndone,
        (false, _, true) => Hold::Altered,
        (false, true, false) => Hold::Begun,
    })
}

/// For each step of a stack, by its id, whether all of it is in other files, such as a commit's.
pub fn wholly_in(stack: &Stack, files: &Tree) -> Result<HashMap<Sha256, bool>> {
    let found = by_comparing(stack.clone(), files, &HashSet::new())?.stack;
    Ok(stack
        .steps()
        .map(|step| (step.id, found.layer_of(step).is_some_and(Layer::is_applied)))
        .collect())
}

#[derive(Default)]
pub struct Fitted {
    /// The steps that the files have, in their order.
    pub held: Vec<Rc<Step>>,
    /// The files without them.
    pub bare: Tree,
    /// A step that looks both applied and not.
    pub ambiguous: Option<Rc<Step>>,
}

impl Fitted {
    pub fn has(&self, step: &Step) -> bool {
        self.held.iter().any(|held| held.id == step.id)
    }
}

/// For files whose past is unknown. `known` has the answer for some steps, by their ids.
pub fn by_fit(steps: &[Rc<Step>], files: &Tree, known: &HashMap<Sha256, bool>) -> Fitted {
    let is_plain = |step: &Rc<Step>| {
        known.get(&step.id) != Some(&true) && !step.hunks().any(Hunk::is_one_sided)
    };
    let in_place = |tree: Tree, step: &Rc<Step>| {
        step.apply(&tree).ok().filter(|fit| fit.offset == 0 && fit.tree != tree).map(|fit| fit.tree)
    };
    if steps.iter().all(is_plain) && steps.iter().try_fold(files.clone(), in_place).is_some() {
        return Fitted { bare: files.clone(), ..Fitted::default() };
    }
    let fitted = take_off(steps, files, known);
    let is_proved = |step: &Rc<Step>| known.contains_key(&step.id);
    if fitted.held.iter().all(is_proved) || Stack::build(&fitted.bare, steps).1.is_empty() {
        return fitted;
    }
    // A step that undoes part of an earlier one looks applied while neither is. So one that fits is not.
    let (fitting, _) = Stack::build(files, steps);
    let absent = fitting.steps().map(|step| (step.id, false));
    take_off(steps, files, &absent.chain(known.clone()).collect())
}

/// From the last step down, since a later one may have changed an earlier one's lines.
fn take_off(steps: &[Rc<Step>], files: &Tree, known: &HashMap<Sha256, bool>) -> Fitted {
    let mut fitted = Fitted { bare: files.clone(), ..Fitted::default() };
    for step in steps.iter().rev().filter(|step| known.get(&step.id) != Some(&false)) {
        let back = step.attempt(&fitted.bare, Direction::Reverse).ok();
        let is_held = match &back {
            _ if known.contains_key(&step.id) => Some(true),
            None => Some(false),
            Some(back) => is_held(step, &fitted.bare, back),
        };
        match is_held {
            Some(true) => {
                fitted.held.insert(0, step.clone());
                fitted.bare = back.map_or(fitted.bare, |back| back.tree);
            }
            Some(false) => {}
            None => fitted.ambiguous = Some(step.clone()),
        }
    }
    fitted
}

/// For a step that fits in `reverse`. `None` if the files cannot tell.
fn is_held(step: &Step, files: &Tree, reverse: &Fit) -> Option<bool> {
    let Ok(forth) = step.apply(files) else { return Some(!reverse.has_passed_a_twin) };
    let back = reverse.offset;
    let added: usize = step.hunks().map(|hunk| hunk.added).sum();
    let removed: usize = step.hunks().map(|hunk| hunk.removed).sum();
    if forth.tree == *files {
        return Some(true);
    }
    if step.hunks().any(Hunk::is_one_sided) && back.abs_diff(forth.offset) <= added + removed {
        // Both are found at one place, and finding lines says more than finding a gap.
        return Some(added > removed);
    }
    // The code repeats. Only a place that is much nearer to the stated one decides.
    match forth.offset {
        forth if forth * 4 <= back => Some(false),
        forth if back * 4 < forth => Some(true),
        _ => None,
    }
}
