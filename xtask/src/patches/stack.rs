//! A series as commits.
//!
//! The *floor* is upstream's commit. The *stack* on it is an empty *start commit*, and then a commit for
//! each patch, with the patch's words and a *mark*. Trailers travel upstream in pull requests, so only the
//! start commit can show where the floor is. A commit that has another committer than ours is the user's.
//!
//! A mark is the trailers `Xtask-Patch: NAME` and `Xtask-Digest: FILE DIFF`.

use std::collections::HashMap;

use anyhow::Result;

use super::series::{MOST_PATCHES, Patch};
use crate::formats::digest::Sha256;
use crate::formats::patch::diff;
use crate::host::git::repository::{Commit, Id, Repository};
use crate::host::git::{self, trees::Applied};
use crate::ui;

const OUR_COMMITTER: &str = "patches@xtask.invalid";
const START: &str = "xtask: the series starts here";
/// The subject of a commit that stands for all patches of a record.
pub const RECALLED: &str = "xtask: the patches as they were recorded";
const NAME_TRAILER: &str = "Xtask-Patch: ";
const DIGEST_TRAILER: &str = "Xtask-Digest: ";

/// The two trailers that say which version of which patch a commit was made from.
#[derive(Clone)]
pub struct Mark {
    pub name: String,
    /// Of the patch's file.
    pub sha256: Sha256,
    pub diff_digest: String,
}

impl Mark {
    /// In place of a diff's digest, which a record of version 1 does not have.
    pub const UNKNOWN: &str = "unknown";
    /// In its place if some files of the patch are no longer as they were recorded.
    pub const PARTLY: &str = "partly";

    pub fn of(patch: &Patch) -> Self {
        let Patch { name, file, diff_digest, .. } = patch;
        Self { name: name.clone(), sha256: file.sha256, diff_digest: diff_digest.clone() }
    }

    /// Whether it stands for the patch as that is now.
    pub fn is_of(&self, patch: &Patch) -> bool {
        let is_same_file = self.name == patch.name && self.sha256 == patch.file.sha256;
        self.diff_digest == patch.diff_digest || self.diff_digest == Self::UNKNOWN && is_same_file
    }
}

pub fn marks(commit: &Commit) -> Vec<Mark> {
    let pairs = commit.message.lines().zip(commit.message.lines().skip(1));
    let read = |(name, digests): (&str, &str)| {
        let name = name.strip_prefix(NAME_TRAILER)?.into();
        let (sha256, diff_digest) = digests.strip_prefix(DIGEST_TRAILER)?.split_once(' ')?;
        Some(Mark { name, sha256: sha256.parse().ok()?, diff_digest: diff_digest.into() })
    };
    pairs.filter_map(read).collect()
}

/// A message without its marks.
pub fn words(message: &str) -> String {
    let is_trailer =
        |line: &str| line.starts_with(NAME_TRAILER) || line.starts_with(DIGEST_TRAILER);
    String::from_iter(message.split_inclusive('\n').filter(|line| !is_trailer(line))).trim().into()
}

/// With no prose, the first patch's name is the subject.
pub fn message(prose: &str, marks: &[Mark]) -> String {
    let mut message = words(prose);
    if message.is_empty() {
        message.extend(marks.first().map(|mark| &*mark.name));
    }
    message += "\n\n";
    for Mark { name, sha256, diff_digest } in marks {
        message += &format!("{NAME_TRAILER}{name}\n{DIGEST_TRAILER}{sha256} {diff_digest}\n");
    }
    message
}

pub fn message_of(patch: &Patch) -> String {
    message(&patch.text.words(), &[Mark::of(patch)])
}

pub fn is_ours(commit: &Commit) -> bool {
    commit.committer == OUR_COMMITTER
}

fn is_start(commit: &Commit) -> bool {
    commit.message.trim_end() == START && !commit.parents.is_empty()
}

#[derive(Clone)]
pub struct Stack {
    pub floor: Id,
    pub start: Commit,
    /// Those above the start commit, the lowest first.
    pub commits: Vec<Commit>,
}

impl Stack {
    /// The one that ends in `top`, if a start commit lies between that and `base`.
    pub fn read(git: &Repository, top: &Id, base: Option<&Id>) -> Result<Option<Self>> {
        let most = format!("--max-count={}", MOST_PATCHES + 1000);
        let limit = base.map(|base| format!("^{base}"));
        let arguments = ["--first-parent", &most, &top.0].into_iter().chain(limit.as_deref());
        let mut commits = git.log(&Vec::from_iter(arguments))?;
        let Some(at) = commits.iter().position(is_start) else { return Ok(None) };
        commits.truncate(at + 1);
        commits.reverse();
        let floor = commits[0].parents[0].clone();
        // If the user has amended the start commit, that is work of theirs, and the floor stands in for it.
        let below = (!is_ours(&commits[0])).then(|| git.commit_at(&floor)).transpose()?;
        let start = below
            .filter(|below| below.tree != commits[0].tree)
            .unwrap_or_else(|| commits.remove(0));
        Ok(Some(Self { floor, start, commits }))
    }

    /// Whether git has moved it away from the floor of `last`, and no series has been written from it yet.
    pub fn is_half_rebased(&self, last: Option<&Self>) -> bool {
        !is_ours(self.top()) && last.is_none_or(|last| last.floor != self.floor)
    }

    /// The highest commit below any of the user's.
    pub fn our_top(&self) -> &Commit {
        self.commits.iter().take_while(|commit| is_ours(commit)).last().unwrap_or(&self.start)
    }

    pub fn top(&self) -> &Commit {
        self.commits.last().unwrap_or(&self.start)
    }

    pub fn all(&self) -> impl Iterator<Item = &Commit> {
        std::iter::once(&self.start).chain(&self.commits)
    }

    /// Each commit, after the one below it.
    pub fn steps(&self) -> impl Iterator<Item = (&Commit, &Commit)> {
        self.all().zip(&self.commits)
    }

    pub fn marks(&self) -> impl Iterator<Item = Mark> {
        self.commits.iter().flat_map(marks)
    }

    pub fn users_commits(&self) -> impl Iterator<Item = &Commit> {
        self.commits.iter().filter(|commit| !is_ours(commit))
    }

    /// The names of the patches that were there before their commits, which are empty.
    pub fn committed(&self) -> Vec<String> {
        let empty = self.steps().filter(|(below, commit)| below.tree == commit.tree);
        empty.flat_map(|(_, commit)| marks(commit)).map(|mark| mark.name).collect()
    }
}

/// A patch that was left out of a stack.
#[derive(Clone)]
pub struct Misfit {
    pub name: String,
    pub reason: String,
}

/// Makes stacks. It reuses those of our commits that it knows of, which spares it `git apply`.
pub struct Builder<'a> {
    git: &'a Repository,
    /// By parent and message.
    known: HashMap<(&'a Id, &'a str), &'a Commit>,
}

impl<'a> Builder<'a> {
    pub fn new(git: &'a Repository, stacks: impl IntoIterator<Item = &'a Stack>) -> Self {
        let ours = stacks.into_iter().flat_map(Stack::all).filter(|commit| is_ours(commit));
        let keyed = ours.filter_map(|made| Some(((made.parents.first()?, &*made.message), made)));
        Self { git, known: keyed.collect() }
    }

    /// A stack with no patch.
    pub fn start(&self, floor: &Id) -> Result<Stack> {
        let message = format!("{START}\n");
        let start = match self.known.get(&(floor, &*message)) {
            Some(known) => (*known).clone(),
            None => {
                let floor = self.git.commit_at(floor)?;
                self.commit(&floor, &floor.tree, &message)?
            }
        };
        Ok(Stack { floor: floor.clone(), start, commits: Vec::new() })
    }

    pub fn build(&self, floor: &Id, patches: &[Patch]) -> Result<(Stack, Vec<Misfit>)> {
        let mut stack = self.start(floor)?;
        let misfits = self.extend(&mut stack, patches)?;
        Ok((stack, misfits))
    }

    pub fn extend<'p>(
        &self,
        stack: &mut Stack,
        patches: impl IntoIterator<Item = &'p Patch>,
    ) -> Result<Vec<Misfit>> {
        let mut misfits = Vec::new();
        for patch in patches {
            let below = stack.top();
            let message = message_of(patch);
            if let Some(known) = self.known.get(&(&below.id, &*message)) {
                stack.commits.push((*known).clone());
                continue;
            }
            match with_patch(self.git, &below.tree, patch)? {
                Applied::Tree(tree) => stack.commits.push(self.commit(below, &tree, &message)?),
                Applied::Refused(said) => {
                    let reason = explain(self.git, &below.tree, patch, &said)?;
                    misfits.push(Misfit { name: patch.name.clone(), reason });
                }
            }
        }
        Ok(misfits)
    }

    pub fn commit(&self, parent: &Commit, tree: &Id, message: &str) -> Result<Commit> {
        self.git.commit(Some(parent), tree, OUR_COMMITTER, message)
    }
}

/// The tree with the patch, which it may have already. A patch with context on one side fits twice.
pub fn with_patch(git: &Repository, tree: &Id, patch: &Patch) -> Result<Applied> {
    match without_patch(git, tree, patch)? {
        Some(_) => Ok(Applied::Tree(tree.clone())),
        None => apply(git, tree, patch, None),
    }
}

/// *Peels* the patch off, if the tree has it: applying it again must give the same tree.
pub fn without_patch(git: &Repository, tree: &Id, patch: &Patch) -> Result<Option<Id>> {
    let Some(below) = apply(git, tree, patch, Some("--reverse"))?.tree() else { return Ok(None) };
    if apply(git, &below, patch, None)?.tree().as_ref() != Some(tree) {
        return Ok(None);
    }
    let Some(above) = apply(git, tree, patch, None)?.tree() else { return Ok(Some(below)) };
    // It fits both ways, as when it swaps two files or adds to a run of equal lines.
    let old_ids = diff::old_ids(&patch.text.diff);
    let changed = git.differences(tree, &above)?;
    let is_in_tree = |id: &&str| changed.iter().any(|file| file.old.0.starts_with(id));
    let is_made_for_this_tree = !old_ids.is_empty() && old_ids.iter().all(is_in_tree);
    Ok((above != below && !is_made_for_this_tree).then_some(below))
}

fn apply(git: &Repository, tree: &Id, patch: &Patch, option: Option<&str>) -> Result<Applied> {
    let options = Vec::from_iter(patch.strip_option.as_deref().into_iter().chain(option));
    git.apply(tree, &patch.text.diff, &options)
}

/// Git's reason, and the cause if that is one which git does not name.
fn explain(git: &Repository, tree: &Id, patch: &Patch, said: &str) -> Result<String> {
    let lines = said.lines().map(|line| line.trim_start_matches("error: "));
    let reason = ui::some_of(lines.filter(|line| !line.ends_with("patch does not apply")));
    let submodules = git::submodules(&git.folder);
    let cause = match submodules.iter().find(|folder| said.contains(&format!("{folder}/"))) {
        Some(folder) => format!(
            "\nit changes files of the submodule {folder}, which need a series of their own: see `llvm-patches` and --source"
        ),
        None if apply(git, tree, patch, Some("--ignore-whitespace"))?.tree().is_some() => {
            "\nits blanks or line ends differ from the file's".into()
        }
        None => String::new(),
    };
    Ok(reason + &cause)
}
