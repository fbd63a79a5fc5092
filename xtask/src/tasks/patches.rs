use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::UsageError;
use super::capture_runtime::CaptureFlags;
use crate::host::{os, paths, project};
use crate::patches::rebase::{self, Rebased};
use crate::patches::save::{self, Saved};
use crate::patches::{self, Exported, Goal, PatchStatus, Places, Scope, State, Status};
use crate::ui::{self, Report};

/// Show, apply or revert the series of patches, write it from your edits or commits, or move it to a new upstream
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cargo xtask patches apply\n  cargo xtask patches save 0020-faster-blur.patch --dry-run\n  cargo xtask patches rebase origin/master"
)]
pub struct Patches {
    action: Action,
    /// For `save`: the patch to make, or to fold the edits into. For `rebase`: the commit
    #[arg(required_if_eq("action", "save"), value_name = "FILE|COMMIT")]
    operand: Option<String>,
    /// For `save`: take only the edits of these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<Utf8PathBuf>,
    /// For `save`: the prose of a new patch
    #[arg(long, value_name = "TEXT")]
    message: Option<String>,
    /// For `save`: show the patch, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// For `rebase`: go on, with the conflict resolved as your files are now
    #[arg(long = "continue", conflicts_with_all = ["operand", "abort"])]
    resume: bool,
    /// For `rebase`: give up, and restore the source and the series
    #[arg(long, conflicts_with = "operand")]
    abort: bool,
    /// The source [default: external/ZLUDA]
    #[arg(long, value_name = "DIR")]
    source: Option<Utf8PathBuf>,
    /// The series of another repository, which --source names. xtask.toml is then not read
    #[arg(long, value_name = "DIR", requires = "source")]
    patches: Option<Utf8PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
enum Action {
    /// Show which patches the source has, and your own edits
    Status,
    /// Bring the source to the series as it is now, all or nothing
    Apply,
    /// Take off those that are applied, and with `bitcode` set restore upstream's bitcode
    Revert,
    /// Try the series on the source and on a clean checkout, touching neither; exit 1 on a conflict, or if the project records a commit for the source that others cannot patch
    Check,
    /// Keep your edits of the source as a patch
    Save,
    /// Write the series from the source's commits
    Export,
    /// Move the source and the series to another commit
    Rebase,
}

#[derive(Serialize)]
pub struct PatchesReport {
    action: Action,
    source: Utf8PathBuf,
    /// As it is now.
    #[serde(flatten)]
    status: Status,
    /// The patches that this run applied or took off.
    changed: Vec<String>,
    #[serde(flatten)]
    done: Done,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Done {
    Looked {},
    Moved {
        /// How many of the changed patches have left the series.
        #[serde(skip)]
        dropped: usize,
    },
    Saved(Saved),
    Exported(Exported),
    Rebased(Rebased),
}

impl Patches {
    pub fn run(self, root: Option<&Utf8Path>) -> Result<PatchesReport> {
        self.check_usage()?;
        let action = self.action;
        let places = self.places(root)?;
        places.check_folders()?;
        let done = match action {
            Action::Apply => return PatchesReport::of_move(action, places, Goal::Series),
            Action::Revert => return PatchesReport::of_move(action, places, Goal::NoPatches),
            Action::Status | Action::Check => Done::Looked {},
            Action::Save => {
                let patch = self.operand.unwrap_or_default().into();
                let request = save::Request {
                    patch,
                    paths: self.paths,
                    message: self.message,
                    dry_run: self.dry_run,
                };
                Done::Saved(save::save(&places, &request)?)
            }
            Action::Export => Done::Exported(patches::export(&places)?),
            Action::Rebase => {
                let request = match self.operand {
                    Some(commit) => rebase::Request::Onto(commit),
                    None if self.abort => rebase::Request::Abort,
                    None => rebase::Request::Continue,
                };
                Done::Rebased(rebase::rebase(&places, &request)?)
            }
        };
        // A rebase has changed `base`.
        let places = match &done {
            Done::Rebased(Rebased { commit, aborted: false, .. }) => {
                Places { base: Some(commit.clone()), ..places }
            }
            _ => places,
        };
        let scope =
            if action == Action::Check { Scope::SourceAndCleanCheckout } else { Scope::Source };
        let status = patches::status(&places, scope)?;
        if status.patches.is_empty() && matches!(done, Done::Looked {}) {
            ui::warn(format!("there is no patch in `{}`", places.patches));
        }
        Ok(PatchesReport { action, source: places.source, status, changed: Vec::new(), done })
    }

    fn check_usage(&self) -> Result<(), UsageError> {
        let is_for_save = !self.paths.is_empty() || self.message.is_some() || self.dry_run;
        let is_for_rebase = self.resume || self.abort;
        let mistake = match self.action {
            action if is_for_save && action != Action::Save => {
                "only `patches save` takes paths, --message and --dry-run"
            }
            action if is_for_rebase && action != Action::Rebase => {
                "only `patches rebase` takes --continue and --abort"
            }
            Action::Rebase if self.operand.is_none() && !is_for_rebase => {
                "`patches rebase` needs a commit, --continue or --abort"
            }
            Action::Save | Action::Rebase => return Ok(()),
            _ if self.operand.is_some() => {
                "only `patches save` takes a file\nthe other actions work on the whole series"
            }
            _ => return Ok(()),
        };
        Err(UsageError(mistake))
    }

    fn places(&self, root: Option<&Utf8Path>) -> Result<Places> {
        let given = [("patches", &self.patches), ("source", &self.source)];
        let flag = |(name, folder): (&str, &Option<Utf8PathBuf>)| {
            Some(format!(" --{name} {}", os::quote(folder.as_ref()?.as_str())))
        };
        let flags = given.into_iter().filter_map(flag).collect();
        let places = match (&self.patches, &self.source) {
            (Some(patches), Some(source)) => Places {
                root: project::find_root(root)?.map_or_else(|| paths::resolve(".".into()), Ok)?,
                source: paths::resolve(source)?,
                patches: paths::absolute(patches)?,
                ..Places::default()
            },
            _ => {
                let given = CaptureFlags { source: self.source.clone(), ..CaptureFlags::default() };
                given.settings(project::require_root(root)?)?.patches
            }
        };
        Ok(Places { flags, ..places })
    }
}

impl PatchesReport {
    fn of_move(action: Action, places: Places, goal: Goal) -> Result<Self> {
        let mut changed = patches::bring_to(&places, goal)?;
        changed.retain(|patch| match goal {
            _ if patch.committed => false,
            Goal::Series => patch.state != State::Applied,
            Goal::NoPatches => patch.is_in_stack,
        });
        let dropped = changed.iter().filter(|patch| patch.state == State::Removed).count();
        let changed = changed.into_iter().map(|patch| patch.name.name).collect();
        let status = patches::status(&places, Scope::Source)?;
        Ok(Self { action, source: places.source, status, changed, done: Done::Moved { dropped } })
    }

    fn count(&self, state: State) -> usize {
        self.status.patches.iter().filter(|patch| patch.state == state).count()
    }

    fn listing(&self) -> String {
        let edits = self.status.edits.iter().map(|file| format!("edited    {file}\n"));
        let commits = self
            .status
            .commits
            .iter()
            .map(|id| format!("commit    {} is not in the series\n", id.short()));
        self.status.patches.iter().map(line_of).chain(commits).chain(edits).collect()
    }

    fn text_of_save(&self, saved: &Saved) -> String {
        let Saved { file, folded, files, new_files, left_out, refreshed, diff, dry_run } = saved;
        let mut text = if *dry_run { format!("{diff}\n") } else { String::new() };
        for file in files {
            text += &format!(
                "{:8}  {file}\n",
                if new_files.contains(file) { "new file" } else { "edited" }
            );
        }
        text.extend(left_out.iter().map(|(file, why)| format!("left out  {file} ({why})\n")));
        text.extend(refreshed.iter().map(|patch| format!("refreshed {patch}\n")));
        let verb = if *folded { "folded into" } else { "saved as" };
        let undone =
            if diff.is_empty() { ", which is then empty and leaves the series" } else { "" };
        let what = format!("{} {verb} {file}{undone}", ui::count(files.len(), "edited file"));
        if *dry_run {
            return format!("{text}dry run: nothing was written; otherwise {what}");
        }
        let unapplied = self.status.patches.iter().filter(|patch| patch.state != State::Applied);
        format!("{text}{what}\n{}", String::from_iter(unapplied.map(line_of)))
    }

    fn text_of_rebase(&self, rebased: &Rebased) -> String {
        let Rebased { commit, aborted, rewritten, merged, dropped, submodules } = rebased;
        if *aborted {
            return format!(
                "the rebase is given up: the series is as it was, and the source is on {commit}"
            );
        }
        let mut text = self.listing();
        text.extend(rewritten.iter().map(|patch| format!("rewrote   {patch}\n")));
        text.extend(
            merged.iter().map(|patch| format!("took out  {patch}: upstream has merged it\n")),
        );
        text.extend(
            dropped
                .iter()
                .map(|patch| format!("took out  {patch}: the rebase left nothing of it\n")),
        );
        text.extend(submodules.iter().map(|folder| format!("updated   the submodule {folder}\n")));
        format!(
            "{text}the source is on {commit}: {} rewritten, {} taken out",
            rewritten.len(),
            merged.len() + dropped.len()
        )
    }
}

fn line_of(patch: &PatchStatus) -> String {
    let state = match patch.state {
        State::Applied | State::Edited => "applied",
        State::Pending => "pending",
        State::Revised => "revised",
        State::Removed => "removed",
        State::Conflict => "conflict",
    };
    let note = match &patch.conflict {
        Some(why) => format!(": {}", ui::hanging(why)),
        None if patch.committed => " (the source's commit already has it)".into(),
        None if patch.is_amended => " (you have rewritten its commit)".into(),
        None if patch.overwritten => " (you have edited some of its lines)".into(),
        None => String::new(),
    };
    format!("{state:8}  {}{note}\n", patch.name)
}

/// Nothing for a count of 0.
fn also(count: usize, words: &str) -> String {
    if count == 0 { String::new() } else { format!(", {count} {words}") }
}

impl Report for PatchesReport {
    fn text(&self) -> String {
        let summary = match &self.done {
            Done::Saved(saved) => return self.text_of_save(saved),
            Done::Rebased(rebased) => return self.text_of_rebase(rebased),
            Done::Exported(Exported { rewritten, dropped }) => {
                let written = rewritten.iter().map(|patch| format!("wrote     {patch}\n"));
                let gone = dropped.iter().map(|patch| format!("took out  {patch}\n"));
                let lines = String::from_iter(written.chain(gone));
                format!("{lines}{} written, {} taken out", rewritten.len(), dropped.len())
            }
            Done::Moved { .. } if self.changed.is_empty() => "nothing to do".into(),
            Done::Moved { dropped } => format!(
                "{} {} of {}{}",
                if self.action == Action::Apply { "applied" } else { "reverted" },
                self.changed.len() - dropped,
                self.status.patches.len(),
                also(*dropped, "taken off that left the series")
            ),
            Done::Looked {} => format!(
                "{} applied, {} pending, {} in conflict{}{}",
                self.count(State::Applied),
                self.count(State::Pending),
                self.count(State::Conflict),
                also(self.count(State::Revised), "revised"),
                also(self.count(State::Removed), "removed"),
            ),
        };
        self.listing() + &summary
    }

    fn succeeded(&self) -> bool {
        self.action != Action::Check || self.count(State::Conflict) == 0
    }
}
