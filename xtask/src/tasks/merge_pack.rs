use std::collections::BTreeMap;

use anyhow::Result;
use camino::Utf8PathBuf;
use serde::Serialize;

use crate::formats::digest::FatbinId;
use crate::host::paths;
use crate::pack::compatibility::Allowed;
use crate::pack::merge::{self, Mode};
use crate::pack::{Pack, choices, gaps};
use crate::ui::{self, Report};

/// Build one pack from a base and its compile variants
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cargo xtask merge-pack packs/default build/tuned --choose choices.json"
)]
pub struct MergePack {
    /// The pack that gives the header, and every module not chosen otherwise
    base: Utf8PathBuf,
    /// The pack to write: a new folder, or an earlier pack
    out: Utf8PathBuf,
    /// Take every module that this pack has
    #[arg(long, value_name = "VARIANT")]
    all: Option<Utf8PathBuf>,
    /// JSON that maps fatbin ids or kernel names to variant folders; wins over --all
    #[arg(long, value_name = "CHOICES.json")]
    choose: Option<Utf8PathBuf>,
    /// Let one more switch or attribute differ from the base's
    #[arg(long, value_name = "KEY")]
    allow: Vec<String>,
    /// Hard-link the objects in place of copying them
    #[arg(long)]
    link: bool,
    /// Make every check and show the plan, but write nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Merged {
    out: Utf8PathBuf,
    entries: usize,
    from_variants: usize,
    /// The variant of each module that was taken from one.
    modules: BTreeMap<FatbinId, Utf8PathBuf>,
    kept_from_base: Vec<FatbinId>,
    dry_run: bool,
}

impl MergePack {
    pub fn run(self) -> Result<Merged> {
        let base = Pack::open(&self.base)?;
        let choices = self
            .choose
            .as_ref()
            .map(|path| choices::read(path, &base))
            .transpose()?
            .unwrap_or_default();
        let allowed = Allowed::with(&self.allow);
        let variants =
            merge::open_variants(&base, self.all.iter().chain(choices.values()), &allowed)?;
        let plan = merge::plan(&base, &variants, self.all.as_deref(), &choices, &allowed)?;
        let mode = match (self.dry_run, self.link) {
            (true, _) => Mode::DryRun,
            (_, true) => Mode::Link,
            _ => Mode::Copy,
        };
        plan.carry_out(&self.out, self.choose.as_deref().as_slice(), mode)?;

        let missing = base.missing()?;
        if !missing.is_empty() {
            ui::warn(format_args!(
                "like its base, the result lacks {}, which the runtime cannot load",
                ui::count(missing.len(), "fatbin")
            ));
        }
        if let Some(complaint) = gaps::complaint(plan.manifest.lost()) {
            ui::warn(complaint);
        }
        if let Some(all) = &self.all {
            if !plan.lacking.is_empty() {
                let modules = ui::count(plan.lacking.len(), "module");
                ui::note(format_args!(
                    "kept {modules} from the base, which `{all}` lacks: {}",
                    ui::some_of(&plan.lacking)
                ));
            }
            if !plan.unlisted.is_empty() {
                let modules = ui::count(plan.unlisted.len(), "module");
                ui::warn(format_args!(
                    "left out {modules} of `{all}` that the base does not list: {}",
                    ui::some_of(&plan.unlisted)
                ));
            }
        }
        Ok(Merged {
            out: paths::tidy(&self.out),
            entries: plan.manifest.entries.len(),
            from_variants: plan.taken.len(),
            modules: plan.taken.iter().map(|(id, variant)| (*id, variant.folder.clone())).collect(),
            kept_from_base: plan.lacking,
            dry_run: self.dry_run,
        })
    }
}

impl Report for Merged {
    fn text(&self) -> String {
        let summary = format!(
            "{} entries, {} from variant packs -> {}",
            self.entries, self.from_variants, self.out
        );
        if !self.dry_run {
            return summary;
        }
        let plan: String =
            self.modules.iter().map(|(id, variant)| format!("{id} from {variant}\n")).collect();
        format!("{plan}{summary}\ndry run: nothing was written")
    }
}
