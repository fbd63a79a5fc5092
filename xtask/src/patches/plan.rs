//! The *plan*: the files and the record as they will be, or the conflicts that are in the way.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use anyhow::Result;
use camino::Utf8PathBuf;

use super::record::{Record, Rewrite};
use super::series::Patch;
use super::stack::{Conflict, Stack};
use super::step::{Step, Tree};
use super::survey::Survey;
use super::{PatchName, PatchStatus, Places, Series, State, disk, repository};
use crate::host::{git, interrupt, stamp};
use crate::ui;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Series,
    NoPatches,
}

#[derive(Default)]
pub struct Plan {
    pub stack: Stack,
    pub tree: Tree,
    /// Each with its cause and, on a further line, its remedy.
    pub conflicts: BTreeMap<PatchName, String>,
}

impl Plan {
    pub fn new(places: &Places, survey: &Survey, goal: Goal) -> Result<Self> {
        let mut plan = Self::default();
        let mut submodules = git::submodules(&places.source);
        submodules.extend(places.llvm_patches.as_ref().map(|_| Series::Llvm.top().into()));
        for group in &survey.groups {
            interrupt::check()?;
            let wanted = if goal == Goal::Series { &group.wanted[..] } else { &[] };
            let mut refuse = |step: &Step, why: String| {
                _ = plan.conflicts.entry(step.patch.clone()).or_insert(why)
            };
            for step in wanted {
                let empty = step.files().find_map(|file| {
                    repository::in_empty_submodule(&places.source, &submodules, file)
                });
                empty.into_iter().for_each(|why| refuse(step, why));
            }
            if let Some(step) = &group.ambiguous {
                let files = ui::some_of(step.files());
                refuse(
                    step,
                    format!(
                        "its lines occur more than once in {files}, so it looks both applied and not\nexport it with more context (git diff -U10)"
                    ),
                );
            }
            match group.stack.change_to(wanted, &group.now)? {
                Ok((stack, tree)) => {
                    plan.stack.base.extend(stack.base);
                    plan.stack.steps.extend(stack.steps);
                    plan.stack.patched.extend(stack.patched);
                    plan.tree.extend(tree);
                }
                Err(conflicts) => {
                    for conflict in conflicts {
                        refuse(
                            &conflict.step,
                            explain(places, survey, &submodules, &conflict, goal),
                        );
                    }
                }
            }
        }
        Ok(plan)
    }

    /// Writes the files whose content changes. The record is written first, and lists them until
    /// they are all in place, so the next run can finish what a kill interrupts.
    pub fn carry_out(self, places: &Places, survey: &Survey) -> Result<()> {
        let mut rewrites = BTreeMap::new();
        for group in &survey.groups {
            for name in &group.files {
                let old = survey.on_disk.get(name).cloned();
                let new = self.tree.get(name).map(|file| survey.line_ends.to_disk(name, file));
                let is_due =
                    self.tree.get(name) != group.now.get(name) || survey.unwritten.contains(name);
                if is_due && old != new {
                    rewrites.insert(name.clone(), Rewrite { old, new });
                }
            }
        }
        disk::tidy(&places.source, survey.record.unfinished.keys());
        let mut record = Record {
            commit: survey.repository.as_ref().map(|repository| repository.commit.clone()),
            since: if survey.record.stack.steps.is_empty() {
                stamp::now()
            } else {
                survey.record.since
            },
            stack: self.stack,
            unfinished: rewrites,
        };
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
}

fn explain(
    places: &Places,
    survey: &Survey,
    submodules: &[Utf8PathBuf],
    conflict: &Conflict,
    goal: Goal,
) -> String {
    let Conflict { step, reason, is_by_edit } = conflict;
    let files = ui::some_of(step.files());
    let is_recorded =
        survey.record.stack.steps.iter().any(|recorded| recorded.files().eq(step.files()));
    let holder =
        step.old.as_ref().filter(|file| !places.source.join(file).exists()).and_then(|file| {
            submodules.iter().find(|submodule| places.source.join(submodule).join(file).exists())
        });
    let remedy = match holder {
        _ if *is_by_edit && goal == Goal::NoPatches => {
            format!(
                "reverting it would lose your edits of {files}: keep them with `cargo xtask patches save FILE`, or undo them"
            )
        }
        _ if *is_by_edit && is_recorded => format!(
            "your edit of {files} is in its way: set that edit aside, apply, and make it again"
        ),
        _ if *is_by_edit => format!(
            "{files} differs there from the commit, by an edit or by another version of this patch: keep a copy, restore the file with git, and apply"
        ),
        Some(submodule) => format!(
            "its paths start at the submodule {submodule}: export it with --src-prefix=a/{submodule}/ --dst-prefix=b/{submodule}/, or for LLVM put it into the folder that `llvm-patches` names"
        ),
        None => match &survey.other_base {
            Some(other) => format!("{other}: check out that commit, or update the patch"),
            None => format!(
                "it was made for another version of {files}: update the patch, or take it out of the series"
            ),
        },
    };
    format!("{reason}\n{remedy}")
}

/// The patches of the series in their order, then those that only the source has.
pub fn statuses(
    patches: &[Patch],
    survey: &Survey,
    conflicts: &BTreeMap<PatchName, String>,
) -> Result<Vec<PatchStatus>> {
    // A step of the series is on if the source has one that does the same, under whatever name.
    let (mut absent, mut overwritten) = (HashSet::new(), HashSet::new());
    let mut outdated = BTreeMap::<&PatchName, &Rc<Step>>::new();
    for group in &survey.groups {
        let is_written = !group.files.iter().any(|file| survey.unwritten.contains(file));
        let edited: Vec<_> =
            group.stack.overwritten_steps(&group.now)?.iter().map(|step| step.id).collect();
        let mut unmatched = HashMap::<_, Vec<&Rc<Step>>>::new();
        group.stack.steps.iter().for_each(|step| unmatched.entry(step.id).or_default().push(step));
        for step in &group.wanted {
            if unmatched.get_mut(&step.id).and_then(Vec::pop).is_none() || !is_written {
                absent.insert(&step.patch);
            } else if edited.contains(&step.id) {
                overwritten.insert(&step.patch);
            }
        }
        outdated.extend(unmatched.into_values().flatten().map(|step| (&step.patch, step)));
    }
    let recorded: HashMap<_, _> = survey
        .groups
        .iter()
        .flat_map(|group| &group.stack.steps)
        .map(|step| (&step.patch, step.patch_sha256))
        .collect();
    let status = |name: &PatchName, sha256, state| {
        let conflict = conflicts.get(name).cloned();
        let state = if conflict.is_some() { State::Conflict } else { state };
        let applied_sha256 = recorded.get(name).copied().filter(|_| state == State::Revised);
        PatchStatus {
            name: name.clone(),
            sha256,
            state,
            conflict,
            applied_sha256,
            overwritten: overwritten.contains(name),
        }
    };
    let mut statuses = Vec::new();
    for Patch { name, sha256, .. } in patches {
        let has_other_version = recorded.get(name).is_some_and(|applied| applied != sha256);
        let state = match (outdated.remove(name), absent.contains(name)) {
            (None, false) => State::Applied,
            (None, true) if !has_other_version => State::Pending,
            _ => State::Revised,
        };
        statuses.push(status(name, *sha256, state));
    }
    statuses.extend(
        outdated.into_iter().map(|(name, step)| status(name, step.patch_sha256, State::Removed)),
    );
    Ok(statuses)
}
