//! The source's submodules, and the source as a submodule of the project.

use anyhow::{Result, bail, ensure};
use camino::Utf8Path;
use xshell::cmd;

use super::checkout::Checkout;
use super::head;
use super::source::Source;
use super::stack::Stack;
use crate::host::git::repository::{Access, Difference, Id, Repository};
use crate::host::paths;
use crate::ui;

/// Moves these submodules to the commits that `tree` records, or names them. Returns those that moved.
pub fn follow(checkout: &Checkout<'_>, tree: &Id, folders: &[String]) -> Result<Vec<String>> {
    let mut moved = Vec::new();
    for folder in folders.iter().filter(|folder| !checkout.is_other_series(folder)) {
        let Some(commit) = checkout.git.submodule_at(tree, folder)? else { continue };
        let inner = open(&checkout.git.folder.join(folder), Access::Write)?;
        if let Some(git) =
            inner.filter(|git| git.find_commit(&commit.0).is_ok_and(|id| id.is_some()))
        {
            if git.find_commit("HEAD")?.as_ref() == Some(&commit) {
                continue;
            }
            if head::find_orphan(&git, &["HEAD"], &commit)?.is_none()
                && git.attempt(cmd!(git.sh, "git checkout --detach {commit}"))?.ending.succeeded()
            {
                moved.push(checkout.shown(folder));
                continue;
            }
        }
        ui::warn(format!(
            "the submodule {folder} is not at its commit\nrun `git submodule update --init {folder}` in `{}`",
            checkout.git.folder
        ));
    }
    Ok(moved)
}

/// Whether a filled submodule has not followed a patch that moves it. The user's commits on top are edits.
pub fn is_left_behind(checkout: &Checkout<'_>, moved: &Difference) -> Result<bool> {
    let Some(git) = open(&checkout.git.folder.join(&moved.path), Access::Read)? else {
        return Ok(false);
    };
    let Some(head) = git.find_commit("HEAD")?.filter(|_| !moved.is_removed) else {
        return Ok(false);
    };
    let floor = super::floor(&git, &head, None)?;
    Ok(floor == moved.old || !git.is_ancestor(&moved.new, &floor)?)
}

/// The stack, if this commit of the repository in `folder` is in one. Nobody else can fetch such a commit.
pub fn stack_at(folder: &Utf8Path, commit: &Id) -> Result<Option<Stack>> {
    match open(folder, Access::Read)? {
        Some(git) if git.find_commit(&commit.0)?.is_some() => Stack::read(&git, commit, None),
        _ => Ok(None),
    }
}

/// The project's entry for a source that is its submodule.
pub struct Link {
    project: Repository,
    /// From the project's top.
    folder: String,
    commit: Id,
}

impl Link {
    pub fn find(source: &Utf8Path) -> Result<Option<Self>> {
        let Some(top) = source.ancestors().skip(1).find(|top| top.join(".git").exists()) else {
            return Ok(None);
        };
        let folder = paths::with_slashes(source.strip_prefix(top)?);
        // The project's repository is none of our business if git cannot read it.
        let found = Repository::open(top, Access::Read).ok().and_then(|project| {
            let commit = project.find(&format!(":0:{folder}")).ok()??;
            Some(Self { project, folder, commit })
        });
        Ok(found)
    }

    pub fn caution(&self) -> String {
        let folder = &self.folder;
        format!(
            "the source is a submodule of the project, and is now at a commit that only you have\ndo not commit {folder} there, as `git commit -a` would"
        )
    }

    /// Fails unless a fresh clone of the project gets a commit that the series fits.
    pub fn check(&self, source: &Source<'_>) -> Result<()> {
        let Self { project, folder, commit } = self;
        let way_to = |floor: &Id| {
            let top = &project.folder;
            format!(
                "run `git update-index --cacheinfo 160000,{floor},{folder}` in `{top}`, and commit that"
            )
        };
        let git = source.git();
        if git.find_commit(&commit.0)?.is_none() {
            return Ok(());
        }
        if let Some(stack) = Stack::read(git, commit, None)? {
            bail!(
                "the project records the patched commit {commit} for {folder}, which nobody else can fetch\n{}",
                way_to(&stack.floor)
            );
        }
        let fitted = &source.wanted.floor;
        if source.misfits.is_empty() && commit != fitted {
            let (_, misfits) = source.builder().build(commit, &source.patches)?;
            ensure!(
                misfits.is_empty(),
                "the project records commit {commit} for {folder}, which the series does not fit\n{}",
                way_to(fitted)
            );
        }
        Ok(())
    }
}

fn open(folder: &Utf8Path, access: Access) -> Result<Option<Repository>> {
    folder.join(".git").exists().then(|| Repository::open(folder, access)).transpose()
}
