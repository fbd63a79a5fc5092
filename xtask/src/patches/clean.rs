//! Trying the series on a clean checkout: of `base` where that is set, or else of the source's commit.
//! A fresh clone has no record, so none is used here.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::conflict::{self, Cause, Conflict, Explanations};
use super::presence;
use super::stack::{Stack, part_of};
use super::step::Step;
use super::survey::Survey;
use crate::host::git::blobs::Tree;
use crate::host::{git, interrupt};

pub struct CleanTrial {
    /// The survey's files, as the series makes them.
    pub tree: Tree,
    pub conflicts: Explanations,
}

/// The commit that `base` names, unless the source is there or has no commit.
pub fn other_base(survey: &Survey<'_>) -> Result<Option<String>> {
    let (Some(base), Some(commit)) = (&survey.places.base, &survey.source.commit) else {
        return Ok(None);
    };
    let folder = &survey.source.folder;
    let base = git::commit(folder, base).with_context(|| {
        format!("the series is for commit {base}, which the source does not have\nrun `git fetch origin {base}` in `{folder}`, or mend `base` in xtask.toml")
    })?;
    Ok((base != *commit).then_some(base))
}

pub fn try_series(survey: &Survey<'_>) -> Result<CleanTrial> {
    // A clean checkout has each submodule at the commit that is recorded for it.
    let at_base = other_base(survey)?
        .or_else(|| survey.moved_submodule().and(survey.source.commit.clone()))
        .map(|base| survey.source.in_commit(&base, &survey.names()))
        .transpose()?;
    let (mut tree, mut conflicts) = (Tree::new(), Vec::new());
    for own in &survey.groups {
        interrupt::check()?;
        let mut open = own.group.wanted.clone();
        let mut clean = own.clean().clone();
        if own.versions.committed.is_some() {
            clean = at_base.as_ref().map_or(clean, |files| part_of(files, &own.group.files));
            let in_commit = presence::by_fit(&open, &clean, &HashMap::new());
            open.retain(|step| !in_commit.has(step));
            let is_committed = |step: &&Rc<Step>| {
                at_base.is_none() && !own.found.open.iter().any(|open| open.id == step.id)
            };
            let unseen = open.iter().filter(is_committed);
            conflicts.extend(
                unseen.map(|step| Conflict {
                    step: step.clone(),
                    cause: Cause::CommittedWithChanges,
                }),
            );
            conflicts
                .extend(in_commit.ambiguous.map(|step| Conflict { step, cause: Cause::Ambiguous }));
        }
        let (stack, misfits) = Stack::build(&clean, &open);
        tree.extend(stack.top().clone());
        conflicts.extend(
            misfits
                .into_iter()
                .map(|(step, why)| Conflict { step, cause: Cause::MisfitWhenClean(why) }),
        );
    }
    Ok(CleanTrial { tree, conflicts: conflict::explain(survey, &conflicts) })
}
