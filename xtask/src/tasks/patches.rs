use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::UsageError;
use super::capture_runtime::CaptureFlags;
use crate::host::project;
use crate::patches::save::{self, Saved};
use crate::patches::{self, Goal, State, Status};
use crate::ui::{self, Report};

/// Show, apply or revert the series of patches, or save your edits to it
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cargo xtask patches apply\n  cargo xtask patches save 0020-faster-blur.patch --dry-run"
)]
pub struct Patches {
    action: Action,
    /// For `save`: the patch to make, or to fold the edits into
    #[arg(required_if_eq("action", "save"))]
    file: Option<Utf8PathBuf>,
    /// For `save`: show the patch, and write nothing
    #[arg(long, requires = "file")]
    dry_run: bool,
    /// The ZLUDA source [default: external/ZLUDA]
    #[arg(long, value_name = "DIR")]
    source: Option<Utf8PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
enum Action {
    /// Show which patches the source has, and your own edits
    Status,
    /// Bring the source to the series as it is now, all or nothing
    Apply,
    /// Take off those that are applied
    Revert,
    /// Try the series without touching the source; exit 1 on a conflict
    Check,
    /// Keep your edits of the source as a patch
    Save,
}

#[derive(Serialize)]
pub struct Outcome {
    action: Action,
    source: Utf8PathBuf,
    /// As it is now.
    #[serde(flatten)]
    status: Status,
    /// The patches that this run applied or took off.
    changed: Vec<String>,
    #[serde(flatten)]
    saved: Option<Saved>,
    /// How many of the changed ones have left the series.
    #[serde(skip)]
    dropped: usize,
}

impl Patches {
    pub fn run(self, root: Option<&Utf8Path>) -> Result<Outcome> {
        if self.file.is_some() && self.action != Action::Save {
            return Err(UsageError(
                "only `patches save` takes a file\nthe other actions work on the whole series",
            )
            .into());
        }
        let flags = CaptureFlags { source: self.source, ..CaptureFlags::default() };
        let places = flags.settings(project::require_root(root)?)?.patches;
        places.check_folders()?;
        let saved = self.file.map(|file| save::save(&places, &file, self.dry_run)).transpose()?;
        let (mut status, reached) = match self.action {
            Action::Apply => (patches::bring_to(&places, Goal::Series)?, Some(State::Applied)),
            Action::Revert => (patches::bring_to(&places, Goal::NoPatches)?, Some(State::Pending)),
            _ => (patches::status(&places)?, None),
        };
        let (mut changed, mut dropped) = (Vec::new(), 0);
        if let Some(reached) = reached {
            changed.extend(
                status
                    .patches
                    .iter()
                    .filter(|patch| patch.state != reached)
                    .map(|patch| patch.name.name.clone()),
            );
            dropped = status.patches.extract_if(.., |patch| patch.state == State::Removed).count();
            for patch in &mut status.patches {
                (patch.state, patch.applied_sha256) = (reached, None);
                patch.overwritten &= reached == State::Applied;
            }
        } else if status.patches.is_empty() && saved.is_none() {
            ui::warn(format!("there is no patch in `{}`", places.patches));
        }
        Ok(Outcome { action: self.action, source: places.source, status, changed, saved, dropped })
    }
}

impl Outcome {
    fn count(&self, state: State) -> usize {
        self.status.patches.iter().filter(|patch| patch.state == state).count()
    }

    fn summary(&self) -> String {
        let (changed, all) = (self.changed.len() - self.dropped, self.status.patches.len());
        let some = |count: usize, words: &str| {
            if count == 0 { String::new() } else { format!(", {count} {words}") }
        };
        let dropped = some(self.dropped, "taken off that left the series");
        match self.action {
            Action::Apply | Action::Revert if self.changed.is_empty() => "nothing to do".into(),
            Action::Apply => format!("applied {changed} of {all}{dropped}"),
            Action::Revert => format!("reverted {changed} of {all}{dropped}"),
            _ => format!(
                "{} applied, {} pending, {} in conflict{}{}",
                self.count(State::Applied),
                self.count(State::Pending),
                self.count(State::Conflict),
                some(self.count(State::Revised), "revised"),
                some(self.count(State::Removed), "removed"),
            ),
        }
    }
}

impl Report for Outcome {
    fn text(&self) -> String {
        if let Some(Saved { file, folded, files, new_files, diff, dry_run }) = &self.saved {
            let taken: String = files
                .iter()
                .map(|file| {
                    format!(
                        "{:8}  {file}\n",
                        if new_files.contains(file) { "new file" } else { "edited" }
                    )
                })
                .collect();
            let what = format!(
                "{} {} {file}",
                ui::count(files.len(), "edited file"),
                if *folded { "folded into" } else { "saved as" }
            );
            return if *dry_run {
                format!("{diff}\n{taken}dry run: nothing was written; otherwise {what}")
            } else {
                format!("{taken}{what}")
            };
        }
        let mut text = String::new();
        for patch in &self.status.patches {
            let state = match patch.state {
                State::Applied | State::Edited => "applied",
                State::Pending => "pending",
                State::Revised => "revised",
                State::Removed => "removed",
                State::Conflict => "conflict",
            };
            let note = match &patch.conflict {
                Some(why) => format!(": {}", ui::hanging(why)),
                None if patch.overwritten => " (you have edited some of its lines)".into(),
                None => String::new(),
            };
            text += &format!("{state:8}  {}{note}\n", patch.name);
        }
        text.extend(self.status.edits.iter().map(|file| format!("edited    {file}\n")));
        text + &self.summary()
    }

    fn succeeded(&self) -> bool {
        self.action != Action::Check || self.count(State::Conflict) == 0
    }
}
