//! The *draft*: the series as it would be with the edits in the target.

use std::collections::HashMap;

use anyhow::Result;

use super::restack::{Restacked, Restacker};
use super::target::Target;
use crate::host::git::blobs::Tree;
use crate::host::git::compare::Comparer;
use crate::patches::PatchName;
use crate::patches::edition::{self, Diffs};
use crate::patches::series::Entry;
use crate::patches::stack::Layer;
use crate::patches::step::Step;
use crate::patches::survey::Survey;

pub struct Draft {
    /// `None` if nothing is left of the target.
    pub entries: Option<Vec<Entry>>,
    /// Its text no longer gives what the files have of it.
    pub changes_the_target: bool,
    pub refreshed: Vec<String>,
    /// The survey's files, with what a mended target adds to them.
    pub now: Tree,
}

impl Draft {
    /// `message` is the prose of a new target.
    pub fn new(
        survey: &Survey<'_>,
        entries: &[Entry],
        target: &Target,
        restacker: &Restacker<'_>,
        message: Option<&str>,
    ) -> Result<Self> {
        let groups =
            survey.groups.iter().map(|own| restacker.restack(own)).collect::<Result<Vec<_>>>()?;
        let git = Comparer::new()?;
        let mut diffs = refreshed_diffs(&git, survey, entries, &groups)?;
        let refreshed = diffs.keys().map(PatchName::to_string).collect();
        let before: Tree = groups.iter().flat_map(|own| own.before.clone()).collect();
        let after: Tree = groups.iter().flat_map(|own| own.after.clone()).collect();
        let diff = edition::diff(&git, &target.entry, &before, &after)?;
        let is_left = !diff.is_empty();

        let as_written = match target.is_new {
            true => Some(before),
            false => Step::new(&survey.patches[target.position].parts)?
                .apply(&before)
                .ok()
                .map(|fit| fit.tree),
        };
        diffs.insert(target.name.clone(), diff.clone());
        let mut entries = edition::with_diffs(entries, survey.patches, &diffs)?;
        if target.is_new {
            let prose = message.map(|text| format!("{}\n\n", text.trim())).unwrap_or_default();
            let saved = [prose.into_bytes(), diff].concat();
            entries.insert(target.index, Entry { saved, ..target.entry.clone() });
        }
        Ok(Self {
            entries: is_left.then_some(entries),
            changes_the_target: as_written != Some(after),
            refreshed,
            now: groups.into_iter().flat_map(|own| own.now).collect(),
        })
    }
}

/// New changes for each other patch whose text no longer gives its layers, as when the edit is in its context.
fn refreshed_diffs(
    git: &Comparer,
    survey: &Survey<'_>,
    entries: &[Entry],
    restacked: &[Restacked],
) -> Result<Diffs> {
    let mut layers = HashMap::<&PatchName, Vec<&Layer>>::new();
    for layer in restacked.iter().flat_map(|own| &own.others).filter(|layer| layer.is_applied()) {
        layers.entry(&layer.step.patch).or_default().push(layer);
    }
    let is_stale =
        |layer: &&Layer| !layer.step.apply(&layer.before).is_ok_and(|fit| fit.tree == layer.after);
    let mut diffs = Diffs::new();
    for patch in survey.patches {
        let Some(own) = layers.get(&patch.name).filter(|own| own.iter().any(is_stale)) else {
            continue;
        };
        // A patch can be written anew only from all its steps.
        let mut steps = survey
            .groups
            .iter()
            .flat_map(|own| &own.found.open)
            .filter(|step| step.patch == patch.name);
        if steps.all(|step| own.iter().any(|layer| layer.step.id == step.id)) {
            let before = own.iter().flat_map(|layer| layer.before.clone()).collect();
            let after = own.iter().flat_map(|layer| layer.after.clone()).collect();
            diffs.insert(
                patch.name.clone(),
                edition::diff(git, &entries[patch.entry], &before, &after)?,
            );
        }
    }
    Ok(diffs)
}
