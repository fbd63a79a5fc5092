//! The series in `zluda-patches/`, and its state in a source tree.
//!
//! Nothing is recorded anywhere: the state is worked out from the tree each time, on a scratch
//! copy of the files that the patches touch.

mod patch;
mod survey;
mod workspace;

use anyhow::{Result, bail, ensure};
use camino::Utf8Path;
use serde::Serialize;

use crate::formats::digest::Sha256;
use crate::host::lock::Lock;
use crate::host::{files, paths, project};
use patch::{Attempt, Direction};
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
    let folder = root.join(project::PATCH_FOLDER);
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
    let statuses = survey::survey(&series, &workspace)?;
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
                if let Attempt::Conflict(place) =
                    patch.apply(workspace.folder(), Direction::Reverse, &[])?
                {
                    bail!(
                        "reverting {} would lose your edits of a file that it created: {place}\nnothing was changed: save those edits elsewhere and undo them",
                        patch.name
                    );
                }
            }
        }
        workspace.publish()?;
    }
    Ok(statuses)
}
