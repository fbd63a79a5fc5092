//! Each patch's state, from what the survey found in its groups.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::PatchName;
use super::plan::Plan;
use super::stack::Hold;
use super::survey::{Survey, Surveyed};
use crate::formats::digest::Sha256;
use crate::host::paths;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Applied,
    Pending,
    /// The source has an earlier version of it.
    Revised,
    /// The source has it, and the series no longer does.
    Removed,
    Conflict,
    /// What a capture calls a patch that is applied but `overwritten`.
    Edited,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PatchStatus {
    #[serde(flatten)]
    pub name: PatchName,
    pub sha256: Sha256,
    pub state: State,
    /// Where it does not fit, and what to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conflict: Option<String>,
    /// Of the version that the source has, for a revised patch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_sha256: Option<Sha256>,
    /// An edit of the user's has changed some of its lines.
    pub overwritten: bool,
    /// The source's commit has all of it.
    pub committed: bool,
}

#[derive(Serialize)]
pub struct Status {
    /// The patches of the series in their order, then those that only the source has.
    pub patches: Vec<PatchStatus>,
    /// The files that the user has edited, added or removed.
    pub edits: Vec<String>,
    /// The files that have a patch which the commit has not.
    #[serde(skip)]
    pub patched: Vec<String>,
    /// A run that writes the source was killed, or is still going.
    #[serde(skip)]
    pub is_unfinished: bool,
}

/// What has been seen of one patch, in all its groups.
#[derive(Clone, Copy, Default)]
struct Seen {
    has_open_step: bool,
    has_applied_step: bool,
    has_absent_step: bool,
    is_overwritten: bool,
    /// The version that we applied last.
    recorded: Option<Sha256>,
    /// The version of a step that the files have and the series has not.
    outdated: Option<Sha256>,
}

impl Status {
    pub fn new(survey: &Survey<'_>, plan: &Plan) -> Self {
        let mut seen = observe(survey);
        let status = |name: &PatchName, sha256, state, seen: Seen| {
            let conflict = plan.conflicts.get(name).cloned();
            let state = if conflict.is_some() { State::Conflict } else { state };
            PatchStatus {
                name: name.clone(),
                sha256,
                state,
                conflict,
                applied_sha256: if state == State::Revised {
                    seen.outdated.or(seen.recorded)
                } else {
                    None
                },
                overwritten: seen.is_overwritten,
                committed: state == State::Applied && !seen.has_open_step,
            }
        };
        let mut patches = Vec::new();
        for patch in survey.patches {
            let own = seen.remove(&patch.name).unwrap_or_default();
            let has_grown = own.has_applied_step
                && own.has_absent_step
                && own.recorded.is_some_and(|last| last != patch.sha256);
            let state =
                if own.outdated.is_some() || has_grown || plan.displaced.contains(&patch.name) {
                    State::Revised
                } else if own.has_absent_step {
                    State::Pending
                } else {
                    State::Applied
                };
            patches.push(status(&patch.name, patch.sha256, state, own));
        }
        for (name, own) in BTreeMap::from_iter(seen) {
            patches.extend(own.outdated.map(|sha256| status(name, sha256, State::Removed, own)));
        }
        let patched = survey
            .groups
            .iter()
            .flat_map(|own| own.found.stack.steps())
            .flat_map(|step| step.files());
        Self {
            patches,
            edits: survey.edits().iter().map(|file| paths::with_slashes(file)).collect(),
            patched: patched.map(|file| paths::with_slashes(file)).collect(),
            is_unfinished: !survey.record.unfinished.is_empty(),
        }
    }

    pub fn first_conflict(&self) -> Option<&PatchStatus> {
        self.patches.iter().find(|patch| patch.state == State::Conflict)
    }
}

fn observe<'a>(survey: &'a Survey<'_>) -> HashMap<&'a PatchName, Seen> {
    let mut seen = HashMap::<&PatchName, Seen>::new();
    for Surveyed { group, found, .. } in &survey.groups {
        // A step is on if the files have one that does the same, under whatever name.
        let mut layers = Vec::from_iter(&found.stack.layers);
        for step in &found.open {
            let own = seen.entry(&step.patch).or_default();
            own.has_open_step = true;
            match layers
                .iter()
                .position(|layer| layer.step.id == step.id)
                .map(|at| layers.remove(at))
            {
                Some(layer) if layer.is_applied() => {
                    own.has_applied_step = true;
                    own.is_overwritten |= layer.hold == Hold::Overwritten;
                }
                _ => own.has_absent_step = true,
            }
        }
        for step in layers.into_iter().map(|layer| &layer.step) {
            seen.entry(&step.patch).or_default().outdated = Some(step.patch_sha256);
        }
        for step in &group.recorded {
            seen.entry(&step.patch).or_default().recorded = Some(step.patch_sha256);
        }
    }
    seen
}
