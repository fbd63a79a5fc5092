//! The user's series of patches, and its state in the ZLUDA source.
//!
//! `series` reads the patches into steps. `survey` finds which steps the source has, from our
//! `record` or by inference. `plan` works out the files for a goal, with the user's edits kept, and
//! writes them. Only that last part, and `save`, change anything.

mod disk;
mod infer;
mod plan;
mod record;
mod repository;
pub mod save;
mod series;
mod stack;
mod step;
mod survey;

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::formats::digest::Sha256;
use crate::host::lock::Lock;
use crate::host::paths;
use crate::ui;
pub use plan::Goal;
use plan::Plan;
use survey::{Scope, Survey};

/// The settings that concern patches.
pub struct Places {
    pub root: Utf8PathBuf,
    pub source: Utf8PathBuf,
    pub patches: Utf8PathBuf,
    pub llvm_patches: Option<Utf8PathBuf>,
    /// The commit that the series is for.
    pub base: Option<String>,
    pub rebuilds_bitcode: bool,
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
}

#[derive(Serialize)]
pub struct Status {
    pub patches: Vec<PatchStatus>,
    /// The files that the user has edited, added or removed.
    pub edits: Vec<String>,
}

/// Changes nothing.
pub fn status(places: &Places) -> Result<Status> {
    let patches = series::parse(&series::read_entries(places)?, &places.source)?;
    let survey = Survey::take(places, &patches, Scope::Quick)?;
    if !survey.record.unfinished.is_empty() {
        ui::warn("an `apply` or `revert` has not finished; run it again");
    }
    let plan = Plan::new(places, &survey, Goal::Series)?;
    let edits = survey.edits().into_iter().map(|file| paths::with_slashes(file)).collect();
    Ok(Status { patches: plan::statuses(&patches, &survey, &plan.conflicts)?, edits })
}

/// Brings the source to the goal, wholly or not at all. Returns the state that it had before.
pub fn bring_to(places: &Places, goal: Goal) -> Result<Status> {
    let _lock = places.lock()?;
    let patches = series::parse(&series::read_entries(places)?, &places.source)?;
    let survey = Survey::take(places, &patches, Scope::Quick)?;
    ensure!(
        !survey.groups.is_empty(),
        "the series in `{}` has no patch\nput *.patch files there and, if it has a file `series`, list them in it",
        places.patches
    );
    let plan = Plan::new(places, &survey, goal)?;
    if !plan.conflicts.is_empty() {
        let conflicts: String = plan
            .conflicts
            .iter()
            .map(|(patch, why)| format!("{patch}: {}\n", ui::hanging(why)))
            .collect();
        let what = if goal == Goal::Series {
            "the series does not fit the source"
        } else {
            "the patches cannot be taken off"
        };
        bail!("{what}\n{conflicts}nothing was changed");
    }
    let edits = survey.edits().into_iter().map(|file| paths::with_slashes(file)).collect();
    let before = Status { patches: plan::statuses(&patches, &survey, &plan.conflicts)?, edits };
    plan.carry_out(places, &survey)?;
    Ok(before)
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
