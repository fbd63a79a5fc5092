//! Working out which patches a tree has.

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::patch::{Attempt, Direction, Patch};
use super::workspace::Workspace;
use super::{PatchStatus, State};

/// A patch's own check says nothing once a later one overlaps it. So the series is taken off
/// from its end, which shows what was applied, and then put on again whole, which shows conflicts.
pub fn survey(series: &[Patch], workspace: &Workspace<'_>) -> Result<Vec<PatchStatus>> {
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

enum Found {
    Absent,
    /// With the files that it created and the user has edited since.
    Applied(Vec<Utf8PathBuf>),
    Ambiguous,
}

fn survey_assuming(
    series: &[Patch],
    pending_from: usize,
    workspace: &Workspace<'_>,
) -> Result<Vec<PatchStatus>> {
    workspace.reset()?;
    let tree = workspace.folder();
    let mut found: Vec<Found> = series.iter().map(|_| Found::Absent).collect();
    for at in (0..pending_from).rev() {
        found[at] = take_off(&series[at], tree)?;
    }
    let statuses = series.iter().zip(found).map(|(patch, found)| {
        let (state, attempt) = match found {
            Found::Absent => (State::Pending, patch.apply(tree, Direction::Forward, &[])?),
            Found::Applied(edited) => (State::Applied, patch.apply(tree, Direction::Forward, &edited)?),
            Found::Ambiguous => (State::Conflict, Attempt::Conflict(format!(
                "its lines occur more than once in {}, so it looks both applied and not; export it with more context (git diff -U10)",
                crate::ui::some_of(&patch.files)
            ))),
        };
        let (state, conflict) = match attempt {
            Attempt::Conflict(place) => (State::Conflict, Some(place)),
            Attempt::Fits { .. } => (state, None),
        };
        Ok(PatchStatus { name: patch.name.clone(), sha256: patch.sha256, state, conflict })
    });
    statuses.collect()
}

/// Reverts the patch if it is applied.
fn take_off(patch: &Patch, tree: &Utf8Path) -> Result<Found> {
    let mut edited = Vec::new();
    if let Attempt::Fits { offset: back } = patch.check(tree, Direction::Reverse)? {
        if let Attempt::Fits { offset: forth } = patch.check(tree, Direction::Forward)? {
            match is_applied_though_it_fits(patch, tree, back, forth) {
                Some(true) => {}
                Some(false) => return Ok(Found::Absent),
                None => return Ok(Found::Ambiguous),
            }
        }
    } else {
        edited = patch.created_files(tree)?;
        if edited.is_empty() {
            return Ok(Found::Absent);
        }
    }
    Ok(if patch.apply(tree, Direction::Reverse, &edited)?.fits() {
        Found::Applied(edited)
    } else {
        Found::Absent
    })
}

/// For a patch that fits in both directions, at these offsets. `None` if the tree cannot tell.
fn is_applied_though_it_fits(
    patch: &Patch,
    tree: &Utf8Path,
    back: i64,
    forth: i64,
) -> Option<bool> {
    let at_one_place = back.abs_diff(forth) <= patch.added_lines + patch.removed_lines;
    match (patch.added_lines, patch.removed_lines) {
        (0, 0) => Some(patch.has_its_modes(tree)),
        // It has context on one side only. Finding its lines says more than finding a gap.
        (_, 0) if at_one_place => Some(true),
        (0, _) if at_one_place => Some(false),
        // The code repeats. Only a place that is much nearer to the stated one decides.
        _ if back.abs() * 4 < forth.abs() => Some(true),
        _ if forth.abs() * 4 < back.abs() => Some(false),
        _ => None,
    }
}
