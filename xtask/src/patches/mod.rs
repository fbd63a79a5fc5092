//! The series in `zluda-patches/`, and its state in a source tree.
//!
//! Nothing is recorded anywhere: the state is worked out from the tree each time, on a scratch
//! copy of the files that the patches touch.

mod patch;
mod workspace;

use anyhow::{Result, bail, ensure};
use camino::Utf8Path;
use serde::Serialize;

use crate::formats::digest::Sha256;
use crate::host::lock::Lock;
use crate::host::{files, paths, process};
use patch::{Attempt, Direction, Patch};
use workspace::Workspace;

const MOST_PATCHES: usize = 500;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Applied,
    Pending,
    Conflict,
}

#[derive(Clone, Serialize)]
pub struct PatchStatus {
    pub name: String,
    pub sha256: Sha256,
    pub state: State,
    /// Where it does not fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conflict: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// Changes nothing.
    Look,
    Apply,
    Revert,
}

/// Brings the source to the goal, wholly or not at all. Returns the state that it had before.
pub fn run(root: &Utf8Path, source: &Utf8Path, goal: Goal) -> Result<Vec<PatchStatus>> {
    ensure!(
        source.is_dir(),
        "there is no ZLUDA source at `{source}`\nput it there, or pass --source DIR"
    );
    let source = paths::resolve(source)?;
    let folder = root.join(paths::PATCH_FOLDER);
    let mut entries = if folder.exists() { files::list(&folder)? } else { Vec::new() };
    entries.retain(|entry| {
        !entry.name.starts_with('.') && entry.name.to_ascii_lowercase().ends_with(".patch")
    });
    ensure!(
        entries.len() <= MOST_PATCHES,
        "`{folder}` holds more than the limit of {MOST_PATCHES} patches"
    );
    ensure!(goal == Goal::Look || !entries.is_empty(), "there is no *.patch file in `{folder}`");

    let lock = || Lock::acquire(&source.join(".xtask-patches-lock"), "the source");
    let _lock = (goal != Goal::Look).then(lock).transpose()?;
    let scratch = files::Scratch::new()?;
    let series = patch::load_series(&entries, &source, &scratch.path)?;
    let workspace = Workspace::new(&source, &series, &scratch.path)?;
    let statuses = survey(&series, &workspace)?;
    if goal == Goal::Look {
        return Ok(statuses);
    }

    let conflicts: Vec<String> = statuses
        .iter()
        .filter_map(|patch| Some(format!("{}: {}", patch.name, patch.conflict.as_ref()?)))
        .collect();
    if !conflicts.is_empty() {
        bail!(
            "the series does not fit the source\n{}\n\
             nothing was changed: undo your edit of those lines, or update the patch, or move it out of `{folder}`",
            conflicts.join("\n")
        );
    }
    let wanted = if goal == Goal::Apply { State::Applied } else { State::Pending };
    if statuses.iter().any(|patch| patch.state != wanted) {
        // The survey ended with the whole series applied.
        if goal == Goal::Revert {
            workspace.reset()?;
            for (patch, _) in series
                .iter()
                .zip(&statuses)
                .rev()
                .filter(|(_, status)| status.state == State::Applied)
            {
                ensure!(
                    patch.apply(workspace.folder(), Direction::Reverse)?.fits(),
                    "{} cannot be reverted",
                    patch.name
                );
            }
        }
        process::catch_interrupts()?;
        workspace.publish()?;
    }
    Ok(statuses)
}

/// A patch's own check says nothing once a later one overlaps it. So the series is taken off
/// from its end, which shows what was applied, and then put on again whole, which shows conflicts.
fn survey(series: &[Patch], workspace: &Workspace<'_>) -> Result<Vec<PatchStatus>> {
    let is_sound =
        |statuses: &[PatchStatus]| statuses.iter().all(|patch| patch.state != State::Conflict);
    let first = survey_assuming(series, series.len(), workspace)?;
    if !is_sound(&first) {
        // A patch that undoes part of an earlier one looks applied while neither is.
        let suspects = (0..series.len()).rev().filter(|at| first[*at].state == State::Applied);
        for pending_from in
            suspects.filter(|at| first[..*at].iter().any(|patch| patch.state == State::Conflict))
        {
            let retried = survey_assuming(series, pending_from, workspace)?;
            if is_sound(&retried) {
                return Ok(retried);
            }
        }
    }
    Ok(first)
}

fn survey_assuming(
    series: &[Patch],
    pending_from: usize,
    workspace: &Workspace<'_>,
) -> Result<Vec<PatchStatus>> {
    workspace.reset()?;
    let mut applied = vec![false; series.len()];
    for at in (0..pending_from).rev() {
        applied[at] = take_off(&series[at], workspace.folder())?;
    }
    let statuses = series.iter().zip(applied).map(|(patch, applied)| {
        let (state, conflict) = match patch.apply(workspace.folder(), Direction::Forward)? {
            Attempt::Conflict(place) => (State::Conflict, Some(place)),
            Attempt::Fits { .. } => (if applied { State::Applied } else { State::Pending }, None),
        };
        Ok(PatchStatus { name: patch.name.clone(), sha256: patch.sha256, state, conflict })
    });
    statuses.collect()
}

/// Reverts the patch if it is applied, and says whether it was.
fn take_off(patch: &Patch, tree: &Utf8Path) -> Result<bool> {
    let Attempt::Fits { distance: back } = patch.check(tree, Direction::Reverse)? else {
        return Ok(false);
    };
    if let Attempt::Fits { distance: forth } = patch.check(tree, Direction::Forward)? {
        // It fits both ways: it has context on one side only, or the code repeats.
        // Finding lines says more than finding a gap, and finding them near says more than far.
        let is_applied = match (patch.adds_lines, patch.removes_lines) {
            (true, false) => true,
            (false, true) => false,
            (true, true) => back < forth,
            (false, false) => patch.has_its_modes(tree),
        };
        if !is_applied {
            return Ok(false);
        }
    }
    Ok(patch.apply(tree, Direction::Reverse)?.fits())
}
