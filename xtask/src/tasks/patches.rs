use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::capture_runtime::CaptureFlags;
use crate::host::project;
use crate::patches::{self, Goal, PatchStatus, State};
use crate::ui::{self, Report};

/// Show, apply, revert or try the series in zluda-patches/
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask patches apply --source external/ZLUDA")]
pub struct Patches {
    action: Action,
    /// The ZLUDA source [default: external/ZLUDA]
    #[arg(long, value_name = "DIR")]
    source: Option<Utf8PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
enum Action {
    /// Show which patches the source has
    Status,
    /// Apply the missing ones, all or nothing
    Apply,
    /// Take off those that are applied
    Revert,
    /// Try the series without touching the source; exit 1 on a conflict
    Check,
}

#[derive(Serialize)]
pub struct Series {
    action: Action,
    source: Utf8PathBuf,
    /// As they are now.
    patches: Vec<PatchStatus>,
    /// The patches that this run applied or reverted.
    changed: Vec<String>,
}

impl Patches {
    pub fn run(self, root: Option<&Utf8Path>) -> Result<Series> {
        let settings = CaptureFlags { source: self.source, ..CaptureFlags::default() }
            .settings(project::require_root(root)?)?;
        let (goal, reached) = match self.action {
            Action::Status | Action::Check => (Goal::Look, None),
            Action::Apply => (Goal::Apply, Some(State::Applied)),
            Action::Revert => (Goal::Revert, Some(State::Pending)),
        };
        let mut patches = patches::run(&settings.root, &settings.source, goal)?;
        let mut changed = Vec::new();
        for patch in &mut patches {
            if let Some(state) = reached.filter(|state| *state != patch.state) {
                patch.state = state;
                changed.push(patch.name.clone());
            }
        }
        Ok(Series { action: self.action, source: settings.source, patches, changed })
    }
}

impl Series {
    fn count(&self, state: State) -> usize {
        self.patches.iter().filter(|patch| patch.state == state).count()
    }
}

impl Report for Series {
    fn text(&self) -> String {
        let mut text = String::new();
        for patch in &self.patches {
            let state = match patch.state {
                State::Applied => "applied",
                State::Pending => "pending",
                State::Conflict => "conflict",
            };
            let conflict = patch
                .conflict
                .as_ref()
                .map_or(String::new(), |place| format!(": {}", ui::hanging(place)));
            text += &format!("{state:8}  {}{conflict}\n", patch.name);
        }
        let (changed, all) = (self.changed.len(), self.patches.len());
        text + &match self.action {
            Action::Apply | Action::Revert if changed == 0 => "nothing to do".into(),
            Action::Apply => format!("applied {changed} of {all}"),
            Action::Revert => format!("reverted {changed} of {all}"),
            Action::Status | Action::Check => {
                format!(
                    "{} applied, {} pending, {} in conflict",
                    self.count(State::Applied),
                    self.count(State::Pending),
                    self.count(State::Conflict)
                )
            }
        }
    }

    fn succeeded(&self) -> bool {
        self.action != Action::Check || self.count(State::Conflict) == 0
    }
}
