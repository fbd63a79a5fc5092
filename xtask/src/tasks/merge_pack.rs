use std::collections::BTreeMap;

use anyhow::Result;
use camino::Utf8PathBuf;
use serde::Serialize;

use crate::host::paths;
use crate::pack::collection::{Collection, ModuleId};
use crate::pack::compatibility::Allowed;
use crate::pack::merge::{self, Described, Mode};
use crate::pack::{self, choices, gaps};
use crate::ui::{self, Report};

/// Build one pack or kernel set from a base and its compile variants
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cargo xtask merge-pack packs/default build/tuned --choose choices.json"
)]
pub struct MergePack {
    /// The pack or set that gives all that is not chosen otherwise
    base: Utf8PathBuf,
    /// The folder to write: a new one, or an earlier result
    out: Utf8PathBuf,
    /// Take every module that this variant has
    #[arg(long, value_name = "VARIANT")]
    all: Option<Utf8PathBuf>,
    /// JSON that maps fatbin ids or kernel names to variant folders; wins over --all
    #[arg(long, value_name = "CHOICES.json")]
    choose: Option<Utf8PathBuf>,
    /// Let one more switch or attribute differ from the base's
    ///
    /// D4R_ZLUDA_WMMA and wmma count as one.
    #[arg(long, value_name = "KEY")]
    allow: Vec<String>,
    /// Hard-link the objects in place of copying them; they are still checked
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
    modules: BTreeMap<ModuleId, Utf8PathBuf>,
    kept_from_base: Vec<ModuleId>,
    dry_run: bool,
    #[serde(skip)]
    kind: &'static str,
}

impl MergePack {
    pub fn run(self) -> Result<Merged> {
        let base = Collection::open(&self.base)?;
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

        if let Described::Pack(manifest) = &plan.result {
            let missing = pack::missing_lines(&base.folder, manifest)?;
            if !missing.is_empty() {
                ui::warn(format_args!(
                    "like its base, the result lacks {}, which the runtime cannot load",
                    ui::count(missing.len(), "fatbin")
                ));
            }
            if let Some(complaint) = gaps::complaint(manifest.lost()) {
                ui::warn(complaint);
            }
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
            entries: base.ids().len(),
            from_variants: plan.taken.len(),
            modules: plan
                .taken
                .iter()
                .map(|(id, variant)| (id.clone(), variant.folder.clone()))
                .collect(),
            kept_from_base: plan.lacking,
            dry_run: self.dry_run,
            kind: base.kind(),
        })
    }
}

impl Report for Merged {
    fn text(&self) -> String {
        let summary = format!(
            "{} entries, {} from variant {}s -> {}",
            self.entries, self.from_variants, self.kind, self.out
        );
        if !self.dry_run {
            return summary;
        }
        let plan: String =
            self.modules.iter().map(|(id, variant)| format!("{id} from {variant}\n")).collect();
        format!("{plan}{summary}\ndry run: nothing was written")
    }
}
