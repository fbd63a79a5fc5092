//! The user's series of patches, and its state in the source.
//!
//! `series` reads the patches. The `survey` sorts their steps by `group` of files, and finds which of
//! them the files hold: the `record` says what we once wrote, but only the files say what is there
//! now. A `plan` works out the files for a goal, with the user's edits kept, and writes them.
//! `save` and `rebase` also rewrite the series.

mod clean;
mod conflict;
mod disk;
mod edition;
mod group;
mod plan;
mod presence;
pub mod rebase;
mod record;
pub mod save;
mod series;
mod source;
mod stack;
mod status;
mod step;
mod store;
mod survey;
mod weave;

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::host::git::blobs::Tree;
use crate::host::lock::Lock;
use crate::host::{git, numbered, stage};
use crate::ui;
use conflict::Explanations;
use disk::Rewrites;
pub use plan::Goal;
use plan::Plan;
use source::{Change, Source};
pub use status::{PatchStatus, State, Status};
use store::Store;
use survey::Survey;

/// In git's own folder, while a rebase is under way.
const REBASE_FOLDER: &str = "xtask-rebase";

/// The settings that concern patches.
#[derive(Default)]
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Series {
    Zluda,
    Llvm,
}

impl Series {
    /// Where in the source its paths start.
    fn top(self) -> &'static Utf8Path {
        Utf8Path::new(if self == Self::Llvm { "ext/llvm-project" } else { "" })
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
pub enum Scope {
    Source,
    /// A patch that does not fit a clean checkout is in conflict too.
    SourceAndCleanCheckout,
}

/// Changes nothing.
pub fn status(places: &Places, scope: Scope) -> Result<Status> {
    let (source, patches) = (open_source(places)?, series::read(places)?);
    let survey = Survey::take(places, &source, &patches)?;
    match survey.ensure_finished() {
        Err(error) if scope == Scope::Source => ui::warn(error),
        result => result?,
    }
    if let Some(other) = survey.other_base() {
        ui::warn(other);
    }
    let mut plan = Plan::new(&survey, Goal::Series)?;
    if scope == Scope::SourceAndCleanCheckout {
        for (patch, why) in clean::try_series(&survey)?.conflicts {
            plan.conflicts.entry(patch).or_insert(why);
        }
    }
    Ok(Status::new(&survey, &plan))
}

/// Brings the source to the goal, wholly or not at all. Returns the state that it had before.
pub fn bring_to(places: &Places, goal: Goal) -> Result<Status> {
    let _lock = places.lock()?;
    let (source, patches) = (open_source(places)?, series::read(places)?);
    plan::finish_killed_run(places)?;
    let survey = Survey::take(places, &source, &patches)?;
    ensure!(
        !patches.is_empty() || !survey.record.parts.is_empty(),
        "the series in `{}` has no patch\nput *.patch files there and, if it has a file `series`, list them in it",
        places.patches
    );
    if let Some(other) = survey.other_base() {
        ui::warn(other);
    }
    let plan = Plan::new(&survey, goal)?;
    if !plan.conflicts.is_empty() {
        let what = match goal {
            Goal::Series => "the series does not fit the source",
            Goal::NoPatches => "the patches cannot be taken off",
        };
        bail!("{what}\n{}nothing was changed", listed(&plan.conflicts));
    }
    let before = Status::new(&survey, &plan);
    let mut rewrites = source.rewrites(&survey.files, &plan.tree)?;
    if goal == Goal::NoPatches {
        rewrites.extend(restored_bitcode(&survey)?);
    }
    plan.carry_out(&survey, rewrites)?;
    Ok(before)
}

/// Bitcode that was built for the patches would keep git from checking out another commit.
fn restored_bitcode(survey: &Survey<'_>) -> Result<Rewrites> {
    let built = survey.changes.iter().filter(|(_, change)| **change == Change::Built);
    let built = built.map(|(name, _)| name.clone()).collect();
    let mut files = survey.source.read(&(&built - &survey.names()), &Tree::new())?;
    files.now.retain(|name, _| files.committed.contains_key(name));
    survey.source.rewrites(&files, &files.committed)
}

fn open_source(places: &Places) -> Result<Source> {
    let source = Source::open(places)?;
    if source.commit.is_some() {
        let journal = Store::open(git::own_path(&places.source, REBASE_FOLDER)?);
        ensure!(!journal.exists(), places.rebase_under_way());
    }
    Ok(source)
}

/// A line for each patch, with the further ones indented.
fn listed(conflicts: &Explanations) -> String {
    conflicts.iter().map(|(patch, why)| format!("{patch}: {}\n", ui::hanging(why))).collect()
}

impl Places {
    fn folders(&self) -> impl Iterator<Item = (Series, &Utf8Path)> {
        let llvm = self.llvm_patches.as_deref().map(|folder| (Series::Llvm, folder));
        [(Series::Zluda, &*self.patches)].into_iter().chain(llvm)
    }

    fn folder(&self, series: Series) -> Result<&Utf8Path> {
        self.folders()
            .find(|(own, _)| *own == series)
            .map(|(_, folder)| folder)
            .context("`llvm-patches` is not set")
    }

    /// The series that takes an edit of this file.
    fn series_of(&self, file: &Utf8Path) -> Series {
        let is_llvms = self.llvm_patches.is_some() && file.starts_with(Series::Llvm.top());
        if is_llvms { Series::Llvm } else { Series::Zluda }
    }

    /// Whether the `bitcode` program makes this file.
    fn is_built(&self, file: &Utf8Path) -> bool {
        self.rebuilds_bitcode && file.starts_with("ptx/lib") && file.extension() == Some("bc")
    }

    /// A command for a message, in backquotes.
    fn command(&self, action: &str) -> String {
        format!("`cargo xtask patches {action}{}`", self.flags)
    }

    fn rebase_under_way(&self) -> String {
        let [go_on, give_up] =
            ["rebase --continue", "rebase --abort"].map(|action| self.command(action));
        format!("a rebase is under way: finish it with {go_on}, or give it up with {give_up}")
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

    /// Keeps files that are about to be overwritten, and says where.
    fn set_aside(&self, what: &str, files: &Tree) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let parent = match self.source.join(".git").exists() {
            true => git::own_path(&self.source, "xtask-set-aside")?,
            false => self.root.join("build/xtask-set-aside"),
        };
        fs_err::create_dir_all(&parent)?;
        let folder = numbered::create(&parent, "")?;
        files
            .iter()
            .try_for_each(|(name, file)| stage::write_file(&folder.join(name), &file.bytes))?;
        ui::note(format_args!("{what} are kept in `{folder}`"));
        Ok(())
    }

    fn lock(&self) -> Result<Lock> {
        Lock::acquire(&self.source.join(".xtask-patches-lock"), "the source")
    }
}
