//! Each patch's state, from the marks of the commits that the source has.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use xshell::cmd;

use super::source::{Edits, Source};
use super::stack::{self, Mark, Misfit, Stack};
use super::{Goal, PatchName, Series, is_bitcode, submodules};
use crate::formats::digest::Sha256;
use crate::formats::patch::diff;
use crate::host::git::repository::{Commit, Id, Paths};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Applied,
    Pending,
    /// The source has another version of it.
    Revised,
    /// The source has it, and the series no longer does.
    Removed,
    Conflict,
    /// What a capture calls a patch that the user has changed since it was applied.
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
    /// An edit or a commit of the user's has changed some of its lines.
    pub overwritten: bool,
    /// The floor has all of it.
    pub committed: bool,
    /// The stack has a commit for it.
    #[serde(skip)]
    pub is_in_stack: bool,
    /// It is revised only in that the user has rewritten its commit.
    #[serde(skip)]
    pub is_amended: bool,
}

impl PatchStatus {
    /// To a capture, the user's commits are what unsaved edits are.
    pub fn as_captured(&self) -> Self {
        let is_edited = self.is_amended || self.state == State::Applied && self.overwritten;
        Self { state: if is_edited { State::Edited } else { self.state }, ..self.clone() }
    }
}

#[derive(Default, Serialize)]
pub struct Status {
    /// The patches of each series in their order, then those that only its source has.
    pub patches: Vec<PatchStatus>,
    /// The files that the user has edited, added or removed.
    pub edits: Vec<String>,
    /// The user's commits above the floor, which the series lacks.
    pub commits: Vec<Id>,
    /// The files that our commits change.
    #[serde(skip)]
    pub patched: Vec<String>,
    /// Each bitcode file that is as a patch has brought it, with the files that later patches change.
    #[serde(skip)]
    pub after_bitcode: BTreeMap<String, Paths>,
    /// The submodules that patches move, each with its new commit.
    #[serde(skip)]
    pub moved: BTreeMap<String, Id>,
    /// Those of them that do not have that commit. `apply` only names one that it cannot move.
    #[serde(skip)]
    pub left_behind: Vec<String>,
    /// What to do, if ZLUDA's series is applied on another commit than `base`, and `apply` leaves it there.
    #[serde(skip)]
    pub off_base: Option<String>,
    /// The goal of a run that was killed while it wrote the source, or is still going.
    #[serde(skip)]
    pub unfinished: Option<Goal>,
}

impl Status {
    /// Adds a source, for whose series these patches count as not fitting.
    pub fn add(&mut self, source: &Source<'_>, misfits: &[Misfit]) -> Result<()> {
        let checkout = &source.checkout;
        let edits = source.edits()?;
        let mut patches = states(source, misfits);
        if let Some(stack) = &source.applied {
            mark_overwritten(source, stack.our_top(), &edits, &mut patches)?;
            self.add_changes(source, stack, &edits)?;
            if checkout.series == Series::Zluda && source.wanted.floor == stack.floor {
                self.off_base = source.ensure_on_base().err().map(|error| error.to_string());
            }
        }
        self.patches.extend(patches);
        self.edits.extend(edits.files.iter().map(|path| checkout.shown(path)));
        self.commits.extend(source.users_commits().map(|commit| commit.id.clone()));
        self.unfinished = self.unfinished.or(checkout.unfinished);
        Ok(())
    }

    /// What our commits in the stack change.
    fn add_changes(&mut self, source: &Source<'_>, stack: &Stack, edits: &Edits) -> Result<()> {
        let git = source.git();
        let checkout = &source.checkout;
        let ours = stack.our_top();
        let changes = git.differences(&stack.start.tree, &ours.tree)?.into_iter();
        let (links, files): (Vec<_>, Vec<_>) = changes.partition(|change| change.is_submodule);
        for link in links {
            let path = checkout.shown(&link.path);
            if submodules::is_left_behind(checkout, &link)? {
                self.left_behind.push(path.clone());
            }
            self.moved.insert(path, link.new);
        }
        for path in files.iter().map(|file| checkout.shown(&file.path)) {
            if is_bitcode(&path) && !git.differing_files(&ours.tree, &edits.tree)?.contains(&path) {
                self.after_bitcode.insert(path.clone(), patched_after(source, ours, &path)?);
            }
            self.patched.push(path);
        }
        Ok(())
    }
}

/// The files that are changed by patches after the last one of `path`.
fn patched_after(source: &Source<'_>, ours: &Commit, path: &str) -> Result<Paths> {
    let git = source.git();
    // A record's patches are all in one commit.
    let wanted = source.wanted.top();
    let top = if wanted.tree == ours.tree { &wanted.id } else { &ours.id };
    let last = Id(git.read(cmd!(git.sh, "git rev-list -1 {top} -- {path}"))?);
    git.differing_files(&last, top)
}

/// Those of the series' patches in their order, and then of the removed ones.
pub fn states(source: &Source<'_>, misfits: &[Misfit]) -> Vec<PatchStatus> {
    let commits = source.applied.iter().flat_map(|stack| &stack.commits);
    let mut present: Vec<(Mark, bool)> = commits
        .flat_map(|commit| {
            stack::marks(commit).into_iter().map(|mark| (mark, stack::is_ours(commit)))
        })
        .collect();
    let committed = source.wanted.committed();
    let row = |name: &str, sha256, state| PatchStatus {
        name: source.checkout.series.named(name),
        sha256,
        state,
        conflict: None,
        applied_sha256: None,
        overwritten: false,
        committed: false,
        is_in_stack: true,
        is_amended: false,
    };
    let mut rows = Vec::new();
    for patch in &source.patches {
        let same = present.iter().position(|(mark, _)| mark.is_of(patch));
        let place = same.or_else(|| present.iter().position(|(mark, _)| mark.name == patch.name));
        let found = place.map(|at| present.remove(at));
        let misfit = misfits.iter().position(|misfit| misfit.name == patch.name);
        let committed = committed.contains(&patch.name);
        let state = match &found {
            _ if misfit.is_some() => State::Conflict,
            Some((_, true)) if same.is_some() => State::Applied,
            Some(_) => State::Revised,
            None if committed => State::Applied,
            None => State::Pending,
        };
        // The later ones may only follow from the first.
        let conflict = misfit.map(|at| match at {
            0 => format!("{}\n{}", misfits[at].reason, source.ways_to_fit()),
            _ => misfits[at].reason.clone(),
        });
        rows.push(PatchStatus {
            conflict,
            applied_sha256: found
                .as_ref()
                .filter(|_| state == State::Revised)
                .map(|(mark, _)| mark.sha256),
            committed,
            is_in_stack: found.is_some(),
            is_amended: state == State::Revised && same.is_some(),
            ..row(&patch.name, patch.file.sha256, state)
        });
    }
    rows.extend(present.iter().map(|(mark, _)| row(&mark.name, mark.sha256, State::Removed)));

    // The same patches give other files in another order, or on another floor.
    let has_other_files = source
        .applied
        .as_ref()
        .is_some_and(|stack| stack.our_top().tree != source.wanted.top().tree);
    if has_other_files && rows.iter().all(|row| row.state == State::Applied) {
        rows.iter_mut()
            .for_each(|row| (row.state, row.applied_sha256) = (State::Revised, Some(row.sha256)));
    }
    rows
}

/// A patch is overwritten if the way from the files back to our commits has one of its lines.
fn mark_overwritten(
    source: &Source<'_>,
    ours: &Commit,
    edits: &Edits,
    rows: &mut [PatchStatus],
) -> Result<()> {
    let git = source.git();
    let disk = &edits.tree;
    let ours = &ours.tree;
    if disk == ours {
        return Ok(());
    }
    let way_back = git.feed(cmd!(git.sh, "git diff-tree --unified=0 {disk} {ours}"), b"")?;
    let mut undone = diff::changed_lines(&way_back);
    // A blank line or a bracket could be anybody's.
    undone.retain(|(_, line)| line.iter().any(u8::is_ascii_alphanumeric));
    for (row, patch) in rows.iter_mut().zip(&source.patches) {
        row.overwritten = row.state == State::Applied
            && !diff::changed_lines(&patch.text.diff).is_disjoint(&undone);
    }
    Ok(())
}
