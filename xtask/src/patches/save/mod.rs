//! Saving the user's edits as a patch of the series.
//!
//! The *target* patch must lead from the files as the earlier patches leave them to files on which the
//! later patches give today's. Before anything is written, the new series is tried on a clean checkout.

mod draft;
mod restack;
mod selection;
mod target;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::plan::{Goal, Plan};
use super::record::PatchRecord;
use super::stack::differing;
use super::status::{State, Status};
use super::survey::Survey;
use super::{PatchName, Places, Series, clean, disk, edition, series};
use crate::formats::patch::merge;
use crate::host::git::blobs::Names;
use crate::host::git::switch;
use crate::host::paths;
use crate::ui;
use draft::Draft;
use restack::{Mode, Restacker};
use selection::Selection;
use target::Target;

pub struct Request {
    pub patch: Utf8PathBuf,
    /// The files and folders to take. With none, all are.
    pub paths: Vec<Utf8PathBuf>,
    pub message: Option<String>,
    pub dry_run: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    pub file: Utf8PathBuf,
    /// The patch was there before.
    pub folded: bool,
    /// The edited files, and those among them that are new.
    pub files: Vec<String>,
    pub new_files: Vec<String>,
    /// Each with the reason.
    pub left_out: BTreeMap<String, &'static str>,
    /// The other patches whose context was brought up to date.
    pub refreshed: Vec<String>,
    /// The whole patch.
    pub diff: String,
    pub dry_run: bool,
}

pub fn save(places: &Places, request: &Request) -> Result<Saved> {
    // Check.
    let _lock = (!request.dry_run).then(|| places.lock()).transpose()?;
    let source = super::open_source(places)?;
    let entries = series::read_entries(places)?;
    let patches = series::parse(&entries, &places.source)?;
    let changes = source.all_changes(places)?;
    let mut selection = Selection::new(&source, &changes, &request.paths)?;
    let survey = Survey::with_changes(
        places,
        &source,
        &patches,
        PatchRecord::read(places)?,
        changes,
        &selection.candidates,
    )?;
    survey.ensure_finished()?;
    let status = Status::new(&survey, &Plan::new(&survey, Goal::Series)?);
    let target = Target::find(
        places,
        &entries,
        &patches,
        &request.patch,
        likely_series(&survey, &selection),
    )?;
    ensure!(
        target.is_new || request.message.is_none(),
        "{} has its prose already\nleave out --message, and edit the text at the top of `{}`",
        target.name,
        target.file
    );
    let mode = mode(&survey, &status, &target, &selection)?;
    let taken = selection.take(&survey, |file| objection(&survey, &status, &target.name, file))?;
    check_for_markers(&survey, &taken)?;

    // Plan, and prove.
    let earlier = patches[..target.position].iter().map(|patch| &patch.name).collect();
    let restacker = Restacker { target: &target.name, earlier, taken: &taken, mode };
    let draft = Draft::new(&survey, &entries, &target, &restacker, request.message.as_deref())?;
    ensure!(
        !taken.is_empty() || draft.changes_the_target,
        "there is no edit to save: the source is as its commit and the series make it\n{}",
        why_nothing(&selection)
    );
    let new_entries = draft.entries.with_context(|| {
        format!(
            "your edits undo all of {}\nremove it from the series, and run {}",
            target.name,
            places.command("apply")
        )
    })?;
    let new_patches = series::parse(&new_entries, &places.source)?;
    let supposed = survey.supposing(&new_patches, draft.now)?;
    let plan = proved_plan(&supposed, &target.name, &selection)?;
    let changed = differing(&survey.files.now, &plan.tree);
    ensure!(
        mode == Mode::Mend || changed.is_empty(),
        "with your edit in {}, the series would not give {} back\nnothing was written; save to a new patch at the series' end",
        target.name,
        ui::some_of(changed)
    );

    // Publish.
    let of_series = edition::rewrites(places, &entries, &new_entries)?;
    if !request.dry_run {
        let loses_hunks = status
            .patches
            .iter()
            .any(|patch| patch.name == target.name && patch.state != State::Applied);
        if loses_hunks {
            edition::set_aside(places, &of_series)?;
        }
        let of_source = source.rewrites(&survey.files, &plan.tree)?;
        disk::rewrite("".into(), &of_series)?;
        if let Err(error) = plan.carry_out(&supposed, of_source) {
            disk::rewrite("".into(), &disk::reversed(of_series))?;
            return Err(error);
        }
    }
    let is_new = |file: &&Utf8PathBuf| {
        !survey.groups.iter().any(|own| own.found.stack.top().contains_key(*file))
    };
    let spelled = |file: &Utf8PathBuf| paths::with_slashes(file);
    Ok(Saved {
        file: target.file,
        folded: !target.is_new,
        files: taken.iter().map(spelled).collect(),
        new_files: taken.iter().filter(is_new).map(spelled).collect(),
        left_out: selection.left_out.iter().map(|(file, why)| (spelled(file), *why)).collect(),
        refreshed: draft.refreshed,
        diff: String::from_utf8_lossy(&new_entries[target.index].saved).into(),
        dry_run: request.dry_run,
    })
}

/// For a new name: LLVM's series if all the edits are LLVM's.
fn likely_series(survey: &Survey<'_>, selection: &Selection) -> Series {
    let edits =
        survey.groups.iter().flat_map(|own| own.edits()).filter(|file| selection.covers(file));
    edits.map(|file| survey.places.series_of(&file)).min().unwrap_or(Series::Zluda)
}

/// Fails unless the source has every other patch, or the target is the first one in conflict.
fn mode(
    survey: &Survey<'_>,
    status: &Status,
    target: &Target,
    selection: &Selection,
) -> Result<Mode> {
    let (places, name) = (survey.places, &target.name);
    if let Some(first) = status.first_conflict() {
        let is_listed = survey.patches.iter().any(|patch| patch.name == first.name);
        ensure!(
            first.name == *name || !is_listed,
            "{} is in conflict, and must be mended first: {}",
            first.name,
            first.conflict.as_deref().unwrap_or_default()
        );
        return Ok(Mode::Mend);
    }
    ensure!(
        !status.patches.iter().any(|patch| patch.name == *name && patch.committed),
        "the source's commit already has {name}, so that patch cannot change\nsave to a new patch, or first undo that commit with `git reset`"
    );
    // The user may take back some of a patch that we applied, by saving to that very patch.
    let is_as_we_applied_it = survey.groups.iter().all(|own| {
        let mut steps = own.found.open.iter().filter(|step| step.patch == *name);
        steps.all(|step| own.group.recorded.iter().any(|recorded| recorded.id == step.id))
    });
    let is_partly_there = survey
        .groups
        .iter()
        .flat_map(|own| own.found.stack.steps())
        .any(|step| step.patch == *name);
    let may_lag = is_as_we_applied_it && is_partly_there && selection.is_everything();
    let behind = status
        .patches
        .iter()
        .filter(|patch| patch.state != State::Applied && !(may_lag && patch.name == *name));
    let behind = Vec::from_iter(behind.map(|patch| &patch.name));
    ensure!(
        behind.is_empty(),
        "the source is not up to date with {}\nrun {} first; it keeps your edits, but puts back the hunks that you have undone\nto take hunks out of a patch, undo them and save to that patch",
        ui::some_of(behind),
        places.command("apply")
    );
    Ok(Mode::Fold)
}

/// Why an edit does not belong in the target, if so.
fn objection(
    survey: &Survey<'_>,
    status: &Status,
    target: &PatchName,
    file: &Utf8Path,
) -> Option<&'static str> {
    let touches = |name: &PatchName| {
        let parts = survey
            .patches
            .iter()
            .filter(|patch| patch.name == *name)
            .flat_map(|patch| &patch.parts);
        parts.flat_map(|part| part.files()).any(|own| own == file)
    };
    let mut in_conflict = status.patches.iter().filter(|patch| patch.state == State::Conflict);
    if survey.places.series_of(file) != target.series {
        Some("it belongs to the other series")
    } else if in_conflict.any(|patch| touches(&patch.name)) && !touches(target) {
        Some("another patch of this file is in conflict")
    } else {
        None
    }
}

fn check_for_markers(survey: &Survey<'_>, taken: &Names) -> Result<()> {
    for own in &survey.groups {
        for (name, file) in own.versions.now.iter().filter(|(name, _)| taken.contains(*name)) {
            let unedited = own.found.stack.top().get(name).map_or(&[][..], |file| &file.bytes);
            ensure!(
                !merge::adds_conflict_markers(unedited, &file.bytes),
                "{name} has conflict markers\nresolve the conflict, and save again"
            );
        }
    }
    Ok(())
}

fn why_nothing(selection: &Selection) -> String {
    let committed = "what you have committed there is no edit; export that with `git format-patch`";
    let left_out = selection.left_out.iter().map(|(file, why)| format!("{file} ({why})"));
    match selection.left_out.is_empty() {
        true => committed.into(),
        false => format!(
            "left out: {}; to take one, name it after `--`\n{committed}",
            ui::some_of(left_out)
        ),
    }
}

/// The plan for the new series, once a clean checkout is seen to give its files. While later patches
/// are in conflict, nothing further is applied.
fn proved_plan(supposed: &Survey<'_>, target: &PatchName, selection: &Selection) -> Result<Plan> {
    let plan = Plan::new(supposed, Goal::Series)?;
    let mut trial = clean::try_series(supposed)?;
    trial.conflicts.retain(|patch, _| !plan.conflicts.contains_key(patch));
    let mut differences = Names::new();
    if plan.conflicts.is_empty() {
        differences = differing(&trial.tree, &plan.tree);
        differences.retain(|file| !selection.left_out.contains_key(file));
    }
    if let (Some(base), Some(commit)) = (clean::other_base(supposed)?, &supposed.source.commit) {
        let committed = switch::differences(&supposed.source.folder, &base, commit)?;
        let names =
            committed.into_iter().flat_map(|difference| [difference.old, difference.new]).flatten();
        differences.extend(&Names::from_iter(names) - &supposed.names());
        ensure!(
            differences.is_empty() && trial.conflicts.is_empty(),
            "the series is for commit {base}, and the source's commit has changes that are in no patch\n\
             if they are upstream's, set `base` to {commit}; if they are yours, run `git reset {base}` in the source, which makes them edits"
        );
    }
    trial.conflicts.extend(plan.conflicts.get(target).map(|why| (target.clone(), why.clone())));
    if !trial.conflicts.is_empty() {
        bail!(
            "the new series would not apply\n{}nothing was written",
            super::listed(&trial.conflicts)
        );
    }
    if !differences.is_empty() {
        let why = supposed.moved_submodule().unwrap_or("a patch cannot hold that edit".into());
        bail!(
            "a clean checkout and the series would not give your {}: {why}\nnothing was written",
            ui::some_of(differences)
        );
    }
    Ok(if plan.conflicts.is_empty() { plan } else { Plan::unchanged(supposed) })
}
