//! Building one pack from a base and its variants.
//!
//! A [`Plan`] says where each module comes from, and is made from the manifests alone. Carrying it
//! out checks every object, and writes the pack.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::Pack;
use super::choices::Choices;
use super::compatibility::{self, Allowed};
use super::objects::{self, Placement};
use super::output::Output;
use crate::formats::digest::{FatbinId, Sha256};
use crate::formats::manifest::{HeaderLine, Manifest, Module};
use crate::host::parallel;

/// Packs by the names they were given under.
pub type Variants = BTreeMap<Utf8PathBuf, Pack>;

pub fn open_variants<'a>(
    base: &Pack,
    folders: impl IntoIterator<Item = &'a Utf8PathBuf>,
    allowed: &Allowed,
) -> Result<Variants> {
    let mut variants = Variants::new();
    for folder in folders {
        if !variants.contains_key(folder) {
            let variant = Pack::open(folder)?;
            compatibility::check_header(base, &variant, allowed)?;
            variants.insert(folder.clone(), variant);
        }
    }
    Ok(variants)
}

pub struct Plan<'a> {
    base: &'a Pack,
    variants: &'a Variants,
    pub manifest: Manifest,
    /// The modules that come from a variant.
    pub taken: BTreeMap<FatbinId, &'a Pack>,
    /// Modules that stay with the base because the `all` variant lacks them.
    pub lacking: Vec<FatbinId>,
    /// Modules of the `all` variant that the base does not list.
    pub unlisted: Vec<FatbinId>,
}

/// Decides where each module comes from. It reads no file.
pub fn plan<'a>(
    base: &'a Pack,
    variants: &'a Variants,
    all: Option<&Utf8Path>,
    choices: &Choices,
    allowed: &Allowed,
) -> Result<Plan<'a>> {
    let all = all.and_then(|folder| variants.get(folder));
    let (mut taken, mut lacking) = (BTreeMap::new(), Vec::new());
    for (&id, entry) in &base.manifest.entries {
        let chosen = choices.get(&id).and_then(|folder| variants.get(folder));
        let Some(variant) = chosen.or(all) else { continue };
        if variant.manifest.entries.contains_key(&id) {
            compatibility::check_entry(base, variant, id, allowed)?;
            if entry.module.is_some() {
                taken.insert(id, variant);
            }
        } else {
            ensure!(
                chosen.is_none(),
                "module {id} is chosen from `{}`, which lacks it\nchoose another variant for it, or remove it from the choices",
                variant.folder
            );
            if entry.module.is_some() {
                lacking.push(id);
            }
        }
    }
    let unlisted = all.iter().flat_map(|variant| variant.manifest.modules()).map(|(id, _)| id);
    let unlisted = unlisted.filter(|id| !base.manifest.entries.contains_key(id)).collect();

    let mut manifest = base.manifest.clone();
    manifest
        .header
        .lines
        .retain(|line| !matches!(line, HeaderLine::Note(id) if taken.contains_key(id)));
    for (&id, variant) in &taken {
        manifest.entries.insert(id, variant.manifest.entries[&id].clone());
        manifest.notes.insert(id, variant.manifest.switches_of(id).clone());
        manifest.header.lines.push(HeaderLine::Note(id));
    }
    carry_lost_kernels(&mut manifest, &taken);
    keep_file_names_apart(&mut manifest)?;
    Ok(Plan { base, variants, manifest, taken, lacking, unlisted })
}

/// A module has the same kernels in the base and in a variant. But only one may know what both have lost.
fn carry_lost_kernels(manifest: &mut Manifest, taken: &BTreeMap<FatbinId, &Pack>) {
    let known = BTreeSet::from_iter(manifest.lost().map(|lost| lost.kernel.clone()));
    let variants = BTreeMap::from_iter(taken.values().map(|pack| (&pack.place, pack)));
    for (place, variant) in variants {
        for lost in variant.manifest.lost().filter(|lost| !known.contains(&lost.kernel)) {
            if taken.get(&lost.kernel.module).is_some_and(|source| source.place == *place) {
                manifest.header.lines.push(HeaderLine::Lost(lost.clone()));
            }
        }
    }
}

/// Renames an object whose file name another one has, as can happen when they come from two packs.
/// Names that differ only in case count as one, as they do on Windows.
fn keep_file_names_apart(manifest: &mut Manifest) -> Result<()> {
    let mut owners: HashMap<String, (String, Sha256)> = HashMap::new();
    for (id, entry) in &mut manifest.entries {
        let Some(module) = &mut entry.module else { continue };
        let mut is_free = |module: &Module| {
            let claim = (module.file.as_str().to_string(), module.sha256);
            *owners.entry(claim.0.to_lowercase()).or_insert_with(|| claim.clone()) == claim
        };
        if !is_free(module) {
            module.file = format!("{id}-{}.co", module.sha256.prefix(16)).parse()?;
            ensure!(is_free(module), "two different objects are named `{}`", module.file.as_str());
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Copy,
    Link,
    /// Makes every check and writes nothing.
    DryRun,
}

impl Plan<'_> {
    /// Checks every object on its way into `out`, then publishes it.
    pub fn carry_out(&self, out: &Utf8Path, other_inputs: &[&Utf8Path], mode: Mode) -> Result<()> {
        let text = self.manifest.render()?;
        let packs: Vec<&Pack> = self.variants.values().chain([self.base]).collect();
        let output = Output::new(out, &packs, other_inputs)?;
        let staged = match mode {
            Mode::DryRun => output.earlier().map(|_| None)?,
            Mode::Copy | Mode::Link => Some(output.stage()?),
        };

        // Entries may share a file, which only the first of them writes.
        let mut written = HashSet::new();
        let mut work = Vec::new();
        for (id, module) in self.manifest.modules() {
            let placement = match &staged {
                Some(staged) if written.insert(module.file.as_str()) => {
                    let to = super::object_path(staged.folder(), module);
                    if mode == Mode::Link { Placement::Link(to) } else { Placement::Copy(to) }
                }
                _ => Placement::Nowhere,
            };
            work.push((id, placement));
        }
        parallel::map_with_progress("Merging", &work, |(id, placement)| {
            self.place(*id, placement)
        })?;
        let Some(staged) = staged else { return Ok(()) };
        let missing = self.base.missing()?;
        if !missing.is_empty() {
            fs_err::write(staged.folder().join(super::MISSING), missing.join("\n") + "\n")?;
        }
        staged.publish(&text, &|object| packs.iter().any(|pack| pack.holds(object)))
    }

    fn place(&self, id: FatbinId, placement: &Placement) -> Result<()> {
        let source = self.taken.get(&id).copied().unwrap_or(self.base);
        let (Some(module), Some(replaced)) =
            (source.manifest.module(id), self.base.manifest.module(id))
        else {
            return Ok(());
        };
        let arch = &source.manifest.header.arch;
        let object = objects::check(source.object_path(module), module.sha256, arch, placement)
            .with_context(|| format!("module {id}"))?;
        if module.sha256 != replaced.sha256 {
            let ours = self.base.kernels(replaced).with_context(|| format!("module {id}"))?;
            compatibility::check_kernels(&ours, &object.kernels()?).map_err(|error| {
                anyhow::anyhow!(
                    "module {id} of `{}` cannot be merged into `{}`\n{error}",
                    source.folder,
                    self.base.folder
                )
            })?;
        }
        Ok(())
    }
}
