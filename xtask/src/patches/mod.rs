//! The user's series of patches, kept in the source as a commit for each. Git applies, merges and rebases.
//!
//! `series` reads the patches, and `stack` makes them commits. A `source` is a `checkout` with the stack
//! that it has and the one that it should have; `status` compares the two, and `switch` moves to either.
//! `export` writes a stack back as patches, and `save` and `rebase` make a new stack for it.
//! A source without git is `plain`, and has a `record` in place of refs.

mod checkout;
mod entry;
mod export;
mod head;
mod plain;
pub mod rebase;
mod record;
pub mod save;
mod selection;
mod series;
mod source;
mod stack;
mod status;
mod submodules;
mod switch;

use std::fmt;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::host::git::repository::{Access, Id, Repository};
use crate::host::lock::Lock;
use crate::host::problems::Problems;
use crate::ui;
pub use export::Exported;
use selection::Selection;
use source::Source;
use stack::Stack;
pub use status::{PatchStatus, State, Status};
use submodules::Link;

/// The top of the last stack that we made HEAD. It stays when the patches are taken off.
const TOP_REF: &str = "refs/xtask/top";

/// The settings that concern patches.
#[derive(Clone, Default)]
pub struct Places {
    pub root: Utf8PathBuf,
    pub source: Utf8PathBuf,
    pub patches: Utf8PathBuf,
    pub llvm_patches: Option<Utf8PathBuf>,
    /// The commit that the series is for.
    pub base: Option<String>,
    pub rebuilds_bitcode: bool,
    /// The flags that chose these places, each after a blank, for the commands that messages give.
    pub flags: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Series {
    Zluda,
    Llvm,
}

impl Series {
    /// What stands before its paths, seen from the source's top.
    fn prefix(self) -> &'static str {
        if self == Self::Llvm { "ext/llvm-project/" } else { "" }
    }

    fn named(self, name: &str) -> PatchName {
        PatchName { series: self, name: name.into() }
    }
}

#[derive(Clone, Serialize)]
pub struct PatchName {
    series: Series,
    pub name: String,
}

impl fmt::Display for PatchName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, if self.series == Series::Llvm { " (LLVM)" } else { "" })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Series,
    NoPatches,
}

impl Goal {
    pub fn action(self) -> &'static str {
        if self == Self::Series { "apply" } else { "revert" }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Source,
    /// A patch that does not fit a clean checkout of `base` is in conflict too.
    SourceAndCleanCheckout,
}

/// Changes nothing.
pub fn status(places: &Places, scope: Scope) -> Result<Status> {
    let mut status = Status::default();
    for source in Source::open_all(places, Access::Read)? {
        if scope == Scope::SourceAndCleanCheckout
            && source.checkout.series == Series::Zluda
            && let Some(link) = Link::find(&places.source)?
        {
            link.check(&source)?;
        }
        let mut misfits = source.misfits.clone();
        if let Some(base) = source.base.as_ref().filter(|base| *base != source.floor()) {
            let folder = &source.git().folder;
            let floor = source.floor();
            let way_there = match source.checkout.series {
                _ if *base == source.wanted.floor => "apply".into(),
                Series::Zluda => format!("rebase {}", base.short()),
                Series::Llvm => "rebase HEAD".into(),
            };
            ui::warn(format!(
                "the series is for commit {base}, and `{folder}` is on {floor}\n{} moves it there",
                places.command(&way_there)
            ));
            if scope == Scope::SourceAndCleanCheckout && *base != source.wanted.floor {
                let (_, mut on_base) = source.builder().build(base, &source.patches)?;
                on_base.iter_mut().for_each(|misfit| misfit.reason.insert_str(0, "on `base`, "));
                misfits.extend(on_base);
            }
        }
        status.add(&source, &misfits)?;
    }
    Ok(status)
}

/// Notes all that the source has beyond `base` and the series. Changes nothing.
pub fn check_all_is_saved(places: &Places, problems: &mut Problems) -> Result<()> {
    for source in Source::open_all(places, Access::Read)? {
        problems.check(source.ensure_on_base());
        problems.check(source.ensure_exported());
        let unsaved = Selection::new(&source, &[])?.all_edits(&source);
        let (bitcode, others): (Vec<_>, Vec<_>) = unsaved.iter().partition(|path| is_bitcode(path));
        if !others.is_empty() {
            problems.add(format!(
                "these edits are in no patch: {}\nsave them with {}, or undo them in `{}`, as with `git stash -u`; no patch can hold a file in Git LFS",
                ui::some_of(others),
                places.command("save NAME.patch"),
                source.git().folder
            ));
        }
        if !bitcode.is_empty() {
            problems.add(format!(
                "this bitcode is neither upstream's nor a patch's: {}\nset `bitcode` in xtask.toml to the program that makes it, whose results are no edits",
                ui::some_of(bitcode)
            ));
        }
    }
    Ok(())
}

/// Whether a path from the source's top is of the kind that the `bitcode` program makes.
pub fn is_bitcode(path: &str) -> bool {
    path.starts_with("ptx/lib/") && path.ends_with(".bc")
}

/// Brings the source to the goal, wholly or not at all. Returns the states that the patches had before.
pub fn bring_to(places: &Places, goal: Goal) -> Result<Vec<PatchStatus>> {
    let _lock = places.lock()?;
    let sources = Source::open_all(places, Access::Write)?;
    ensure!(
        sources.iter().any(|source| !source.patches.is_empty() || source.applied.is_some()),
        "the series in `{}` has no patch\nput *.patch files there and, if it has a file `series`, list them in it",
        places.patches
    );
    let before =
        sources.iter().flat_map(|source| status::states(source, &source.misfits)).collect();
    switch::switch(&sources, goal)?;
    if goal == Goal::Series
        && let Some(link) = Link::find(&places.source)?
    {
        ui::warn(link.caution());
    }
    Ok(before)
}

pub fn export(places: &Places) -> Result<Exported> {
    let _lock = places.lock()?;
    export::export(&Source::open_all(places, Access::Write)?)
}

/// Upstream's commit: the one below the stack that ends in `head`, or else that itself.
pub fn floor(git: &Repository, head: &Id, base: Option<&str>) -> Result<Id> {
    let base = base.map(|base| git.find_commit(base)).transpose()?.flatten();
    Ok(Stack::read(git, head, base.as_ref())?.map_or(head.clone(), |stack| stack.floor))
}

impl Places {
    fn folders(&self) -> impl Iterator<Item = (Series, &Utf8Path)> {
        let llvm = self.llvm_patches.as_deref().map(|folder| (Series::Llvm, folder));
        [(Series::Zluda, &*self.patches)].into_iter().chain(llvm)
    }

    /// Those that have a series.
    pub fn repositories(&self) -> impl Iterator<Item = Utf8PathBuf> {
        self.folders().map(|(series, _)| self.repository(series))
    }

    /// Of the patches.
    fn folder(&self, series: Series) -> Result<&Utf8Path> {
        let found = self.folders().find(|(other, _)| *other == series);
        found.map(|(_, folder)| folder).context("`llvm-patches` is not set")
    }

    /// Where the paths of those patches start.
    fn repository(&self, series: Series) -> Utf8PathBuf {
        self.source.iter().chain(Utf8Path::new(series.prefix())).collect()
    }

    /// A command for a message, in backquotes.
    fn command(&self, action: &str) -> String {
        format!("`cargo xtask patches {action}{}`", self.flags)
    }

    pub fn check_folders(&self) -> Result<()> {
        let source = &self.source;
        ensure!(
            source.is_dir(),
            "there is no ZLUDA source at `{source}`\nput it there, or pass --source DIR"
        );
        for (series, folder) in self.folders() {
            let key = if series == Series::Llvm { "llvm-patches" } else { "patches" };
            ensure!(
                folder.is_dir(),
                "there is no folder of patches at `{folder}`\nmake it, or set `{key}` in xtask.toml to yours"
            );
        }
        Ok(())
    }

    fn lock(&self) -> Result<Lock> {
        Lock::acquire(&self.source.join(".xtask-patches-lock"), "the source")
    }
}
