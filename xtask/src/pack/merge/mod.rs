//! Building one collection from a base and its variants.
//!
//! A [`MergePlan`] says where each module comes from, and reads no file. Carrying it out checks every
//! object, and writes the result.

mod pack;
mod set;

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::choices::Choices;
use super::collection::{self, Collection, Layout, ModuleId, Object};
use super::compatibility::{self, Allowed};
use super::kernel_set::{EXTENSION, KernelSet};
use super::objects::{self, Placement};
use super::output::Output;
use crate::formats::code_object::{self, Modes};
use crate::formats::manifest::Manifest;
use crate::host::parallel;

/// By the names they were given under.
pub type Variants = BTreeMap<Utf8PathBuf, Collection>;

/// The modules that come from a variant.
pub type Taken<'a> = BTreeMap<ModuleId, &'a Collection>;

pub fn open_variants<'a>(
    base: &Collection,
    folders: impl IntoIterator<Item = &'a Utf8PathBuf>,
    allowed: &Allowed,
) -> Result<Variants> {
    let mut variants = Variants::new();
    for folder in folders {
        if !variants.contains_key(folder) {
            let variant = Collection::open(folder)?;
            compatibility::check_whole(base, &variant, allowed)?;
            variants.insert(folder.clone(), variant);
        }
    }
    Ok(variants)
}

pub struct MergePlan<'a> {
    base: &'a Collection,
    variants: &'a Variants,
    pub result: Described<'a>,
    pub taken: Taken<'a>,
    /// Modules that stay with the base because the `all` variant lacks them.
    pub lacking: Vec<ModuleId>,
    /// Modules of the `all` variant that the base does not list.
    pub unlisted: Vec<ModuleId>,
}

/// What the result has besides its objects.
pub enum Described<'a> {
    Pack(Box<Manifest>),
    /// The base's other files.
    Set(&'a KernelSet),
}

pub fn plan<'a>(
    base: &'a Collection,
    variants: &'a Variants,
    all: Option<&Utf8Path>,
    choices: &Choices,
    allowed: &Allowed,
) -> Result<MergePlan<'a>> {
    let all = all.and_then(|folder| variants.get(folder));
    let mut taken = Taken::new();
    let mut lacking = Vec::new();
    for id in base.ids() {
        let chosen = choices.get(&id).and_then(|folder| variants.get(folder));
        let Some(variant) = chosen.or(all) else { continue };
        if variant.lists(&id) {
            compatibility::check_module(base, variant, &id, allowed)?;
            if base.objects.contains_key(&id) {
                taken.insert(id, variant);
            }
        } else {
            ensure!(
                chosen.is_none(),
                "module {id} is chosen from `{}`, which lacks it\nchoose another variant for it, or remove it from the choices",
                variant.folder
            );
            if base.objects.contains_key(&id) {
                lacking.push(id);
            }
        }
    }
    let unlisted = all.iter().flat_map(|variant| variant.objects.keys());
    let unlisted = unlisted.filter(|id| !base.lists(id)).cloned().collect();
    let result = match &base.layout {
        Layout::Pack(manifest) => Described::Pack(pack::merged_manifest(manifest, &taken)?.into()),
        Layout::Set(set) => Described::Set(set),
    };
    Ok(MergePlan { base, variants, result, taken, lacking, unlisted })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Copy,
    Link,
    /// Makes every check and writes nothing.
    DryRun,
}

impl MergePlan<'_> {
    /// Checks every object on its way into `out`, then publishes it.
    pub fn carry_out(&self, out: &Utf8Path, other_inputs: &[&Utf8Path], mode: Mode) -> Result<()> {
        self.check_name(out)?;
        let manifest_text = match &self.result {
            Described::Pack(manifest) => manifest.render()?,
            Described::Set(_) => String::new(),
        };
        let inputs: Vec<&Collection> = self.variants.values().chain([self.base]).collect();
        let output = Output::new(out, &inputs, other_inputs)?;
        let staged = match mode {
            Mode::DryRun => output.earlier().map(|_| None)?,
            Mode::Copy | Mode::Link => Some(output.stage()?),
        };

        // Entries may share a file, which only the first of them writes.
        let mut written = HashSet::new();
        let mut work = Vec::new();
        for id in self.base.objects.keys() {
            let to = staged.as_ref().map(|staged| self.path_in(staged.folder(), id));
            let placement = match to.filter(|to| written.insert(to.clone())) {
                Some(to) if mode == Mode::Link => Placement::Link(to),
                Some(to) => Placement::Copy(to),
                None => Placement::Nowhere,
            };
            work.push((id, placement));
        }
        let modes = parallel::map_with_progress("Merging", &work, |(id, placement)| {
            self.place(id, placement)
        })?;
        code_object::check_modes_agree(&modes)?;
        let Some(staged) = staged else { return Ok(()) };
        match &self.result {
            Described::Pack(manifest) => {
                pack::carry_missing(&self.base.folder, manifest, staged.folder())?;
                staged.publish(&manifest_text, &|old| inputs.iter().any(|input| old.is_in(input)))
            }
            Described::Set(set) => {
                set::carry_files(&self.base.folder, set, &self.taken, staged.folder())?;
                staged.publish_set(&inputs)
            }
        }
    }

    /// Fails if the runtime would take the result for something else by that name.
    pub fn check_name(&self, out: &Utf8Path) -> Result<()> {
        match self.result {
            Described::Pack(_) => Ok(()),
            Described::Set(set) => set::check_name(self.base, set, out),
        }
    }

    fn path_in(&self, folder: &Utf8Path, id: &ModuleId) -> Utf8PathBuf {
        let listed = match (&self.result, id) {
            (Described::Pack(manifest), ModuleId::Fatbin(id)) => manifest.module(*id),
            _ => None,
        };
        match listed {
            Some(module) => super::object_path(folder, module),
            None => folder.join(format!("{id}{EXTENSION}")),
        }
    }

    /// Returns the object's name and modes.
    fn place(&self, id: &ModuleId, placement: &Placement) -> Result<(String, Modes)> {
        let base = self.base;
        let source = self.taken.get(id).copied().unwrap_or(self.base);
        let context = || format!("module {id}");
        let Object { path, sha256 } = source.objects.get(id).with_context(context)?;
        let object =
            objects::check(path.clone(), *sha256, &base.arch, placement).with_context(context)?;
        // Nothing but the object itself says what a set's file holds.
        if base.digest(id) == Some(*sha256) && !base.is_set() {
            return object.modes();
        }
        let ours = base.all_kernels(id).with_context(context)?;
        let theirs = collection::holding(id, object.kernels()?);
        theirs.and_then(|theirs| compatibility::check_kernels(id, &ours, &theirs)).map_err(
            |error| {
                anyhow::anyhow!(
                    "module {id} of `{}` cannot be merged into `{}`\n{error}",
                    source.folder,
                    base.folder
                )
            },
        )?;
        object.modes()
    }
}
