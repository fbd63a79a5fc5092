//! Why a step cannot go on or come off, and the way out.

use std::collections::BTreeMap;
use std::rc::Rc;

use camino::Utf8PathBuf;

use super::PatchName;
use super::source::Change;
use super::step::{Misfit, Step};
use super::survey::Survey;
use crate::host::{os, paths};
use crate::ui;

pub struct Conflict {
    pub step: Rc<Step>,
    pub cause: Cause,
}

pub enum Cause {
    Misfit(Misfit),
    /// It does not fit a clean checkout, whatever the source holds.
    MisfitWhenClean(Misfit),
    /// The commit has it, but so that only our record shows it.
    CommittedWithChanges,
    Ambiguous,
    /// The user's edit is in the way of the series.
    Edit,
    /// The user's edit is in the way of taking it off.
    EditOnRevert,
    /// What [`unusable`] says.
    Unusable(String),
}

/// For each patch the cause of its first conflict and, on a further line, the way out.
pub type Explanations = BTreeMap<PatchName, String>;

pub fn explain(survey: &Survey<'_>, conflicts: &[Conflict]) -> Explanations {
    let mut explanations = Explanations::new();
    let other_base = if conflicts.is_empty() { None } else { survey.other_base() };
    for conflict in conflicts {
        let explain = || conflict.explain(survey, other_base.as_deref());
        explanations.entry(conflict.step.patch.clone()).or_insert_with(explain);
    }
    explanations
}

/// Says so if a file is in no state to be patched.
pub fn unusable(survey: &Survey<'_>, file: &Utf8PathBuf) -> Option<String> {
    let (change, name) = (survey.changes.get(file), paths::with_slashes(file));
    if change == Some(&Change::Unmerged) {
        return Some(format!(
            "git has left {name} unmerged\nresolve its conflict, and `git add` it"
        ));
    }
    if change.is_none()
        && survey.files.committed.contains_key(file)
        && !survey.files.now.contains_key(file)
    {
        return Some(format!(
            "a sparse checkout leaves out {name}\nadd its folder with `git sparse-checkout add`"
        ));
    }
    survey.source.in_empty_submodule(file)
}

impl Conflict {
    fn explain(&self, survey: &Survey<'_>, other_base: Option<&str>) -> String {
        let (places, step) = (survey.places, &self.step);
        let files = ui::some_of(step.files().map(|file| paths::with_slashes(file)));
        let save = places.command(&format!("save {}", os::quote(&step.patch.name)));
        let save_anew = places.command("save FILE");
        let rebase = places.command("rebase HEAD");
        let is_listed = survey.patches.iter().any(|patch| patch.name == step.patch);
        let is_in_git = step.files().all(|file| survey.source.repository_of(file).is_some());
        let by_hand = match is_in_git {
            true => format!("make its change by hand and run {save}, or take it out of the series"),
            false => "update the patch, or take it out of the series".into(),
        };
        let moved = survey.moved_submodule();
        match &self.cause {
            Cause::Unusable(why) => why.clone(),
            Cause::CommittedWithChanges => format!(
                "the source's commit has its lines in {files}, but among other changes, so a clean checkout would apply it again\ntake it out of the series, or set `base` in xtask.toml to the commit that the series is for"
            ),
            Cause::Ambiguous => format!(
                "its lines occur more than once in {files}, so it looks both applied and not\nexport it with more context (git diff -U10); or {by_hand}"
            ),
            Cause::EditOnRevert => format!(
                "reverting it would lose your edits of {files}\nkeep them with {save_anew}, or undo them"
            ),
            Cause::Edit if is_listed => format!(
                "your edit of {files} is in its way\nmake those lines what they should be with the patch, and run {save}"
            ),
            Cause::Edit => format!(
                "it has left the series, and your edit of {files} is in its lines\nkeep your lines in a new patch with {save_anew}"
            ),
            Cause::MisfitWhenClean(why) if moved.is_some() => {
                format!("on a clean checkout, {why}\n{}", moved.unwrap_or_default())
            }
            Cause::MisfitWhenClean(why) => match other_base {
                Some(other) => format!(
                    "on a clean checkout of `base`, {why}\n{other}: set `base` to the commit that the series is for"
                ),
                None => format!(
                    "on a clean checkout, {why}\nrefresh it from your files with {save}; if it needs an edit of yours, save that to an earlier patch"
                ),
            },
            Cause::Misfit(why) => {
                let submodule = step.files().find_map(|file| survey.source.submodule_with(file));
                let remedy = match (submodule, other_base) {
                    (Some(submodule), _) => format!(
                        "its paths start at the submodule {submodule}: export it with --src-prefix=a/{submodule}/ --dst-prefix=b/{submodule}/, or for LLVM put it into the folder that `llvm-patches` names"
                    ),
                    (None, Some(other)) if is_in_git => format!(
                        "{other}: check out that commit, or move the series here with {rebase}"
                    ),
                    _ if is_in_git && survey.has_moved() => {
                        format!(
                            "the source's commit has changed: move the series here with {rebase}; or {by_hand}"
                        )
                    }
                    _ => format!("it was made for another version of {files}: {by_hand}"),
                };
                format!("{why}\n{remedy}")
            }
        }
    }
}
