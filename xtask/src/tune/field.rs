//! The *field* of a tuning: the base, its variants, and the objects that compete in each module.

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::fitting::evidence::Contest;
use crate::formats::code_object::GpuArch;
use crate::formats::digest::Sha256;
use crate::host::files::Scratch;
use crate::host::{os, paths};
use crate::pack::choices::Choices;
use crate::pack::collection::{Collection, ModuleId};
use crate::pack::compatibility::Allowed;
use crate::pack::kernel_index::KernelIndex;
use crate::pack::merge::{self, MergePlan, Mode, Variants};

pub struct Field {
    pub base: Collection,
    /// Those that compete, and any other that a choices file names.
    pub variants: Variants,
    pub index: KernelIndex<ModuleId>,
    pub contests: Vec<Contest>,
    allowed: Allowed,
}

impl Field {
    /// Takes each variant once, however it is spelt, and never the base.
    pub fn open(base: &Utf8Path, folders: &[&Utf8PathBuf], allowed: Allowed) -> Result<Self> {
        let base = Collection::open(base)?;
        let mut places = vec![base.place.clone()];
        let mut distinct = Vec::new();
        for folder in folders {
            let place = paths::resolve(folder)?;
            if !places.iter().any(|known| os::is_same_place(known, &place)) {
                places.push(place);
                distinct.push(*folder);
            }
        }
        ensure!(
            !distinct.is_empty(),
            "there is no variant to compare with the base `{}`\nname one with --measured or --variant",
            base.folder
        );
        let variants = merge::open_variants(&base, distinct, &allowed)?;
        // The times of one that cannot load are those of what has run in its place.
        for variant in variants.values() {
            let mut rivals = base.objects.keys().filter(|id| variant.digest(id) != base.digest(id));
            rivals.try_for_each(|id| variant.check_loads(id))?;
        }
        let index = KernelIndex::of(&base)?;
        let contests = Contest::all(&base, &index, &Vec::from_iter(variants.values()));
        Ok(Self { base, variants, index, contests, allowed })
    }

    /// Opens the packs that the choices name, and fails unless the choices can be planned.
    pub fn admit(&mut self, choices: &Choices) -> Result<()> {
        let unknown = choices.values().filter(|folder| !self.variants.contains_key(*folder));
        let opened = merge::open_variants(&self.base, unknown, &self.allowed)?;
        self.variants.extend(opened);
        self.plan(choices).map(drop)
    }

    pub fn plan(&self, choices: &Choices) -> Result<MergePlan<'_>> {
        merge::plan(&self.base, &self.variants, None, choices, &self.allowed)
    }

    /// Makes the checks of a merge on every object, so that none fails after hours of runs.
    pub fn check_objects(&self) -> Result<()> {
        for folder in self.variants.keys() {
            merge::plan(&self.base, &self.variants, Some(folder), &Choices::new(), &self.allowed)?
                .carry_out(&Scratch::new()?.path.join("pack"), &[], Mode::DryRun)?;
        }
        Ok(())
    }

    pub fn arch(&self) -> &GpuArch {
        &self.base.arch
    }

    /// The base's module with this id.
    pub fn module_named(&self, id: &str) -> Option<ModuleId> {
        self.base.id_from(id).filter(|id| self.base.objects.contains_key(id))
    }

    pub fn all(&self) -> impl Iterator<Item = &Collection> {
        self.variants.values().chain([&self.base])
    }

    /// The object that a module has with these choices.
    pub fn object(&self, choices: &Choices, id: &ModuleId) -> Option<Sha256> {
        let chosen = choices.get(id).and_then(|folder| self.variants.get(folder));
        chosen.unwrap_or(&self.base).digest(id)
    }

    /// Every contest, with the object that its module has with these choices.
    pub fn chosen(&self, choices: &Choices) -> Vec<(&Contest, Sha256)> {
        let object = |contest: &Contest| self.object(choices, &contest.id).unwrap_or(contest.base);
        self.contests.iter().map(|contest| (contest, object(contest))).collect()
    }

    /// The choices that give a module another object than the base's.
    pub fn switched(&self, choices: &Choices) -> Choices {
        let mut switched = choices.clone();
        switched.retain(|id, _| self.object(choices, id) != self.object(&Choices::new(), id));
        switched
    }

    /// The module and the first variant that have this object.
    pub fn source_of(&self, object: Sha256) -> Option<(ModuleId, Utf8PathBuf)> {
        self.variants.iter().find_map(|(folder, pack)| {
            let (id, _) = pack.objects.iter().find(|(_, listed)| listed.sha256 == object)?;
            Some((id.clone(), folder.clone()))
        })
    }
}
