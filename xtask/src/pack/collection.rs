//! A *collection*: named code objects for one target, at which a run can be pointed.
//!
//! It is a pack or a kernel set. Merging, tuning and inspecting see only its objects; what differs
//! between the two is in its *layout*.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use object::ReadCache;
use serde::Serialize;

use super::kernel_set::{self, KernelSet};
use super::{MANIFEST, objects};
use crate::formats::code_object::{self, GpuArch, Kernel};
use crate::formats::digest::{FatbinId, Sha256};
use crate::formats::manifest::Manifest;
use crate::host::{files, parallel, paths};
use crate::ui;

/// A pack's module is known by its fatbin, and a set's by its kernel.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum ModuleId {
    Fatbin(FatbinId),
    Kernel(String),
}

impl fmt::Display for ModuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fatbin(id) => id.fmt(f),
            Self::Kernel(name) => name.fmt(f),
        }
    }
}

pub struct Object {
    pub path: Utf8PathBuf,
    /// A pack only states it. It is checked when the object is used.
    pub sha256: Sha256,
}

pub enum Layout {
    /// The manifest has no fault that a merge would not mend.
    Pack(Box<Manifest>),
    Set(KernelSet),
}

pub struct Collection {
    /// The folder as the user wrote it, for messages.
    pub folder: Utf8PathBuf,
    /// The same folder, resolved.
    pub place: Utf8PathBuf,
    pub arch: GpuArch,
    pub objects: BTreeMap<ModuleId, Object>,
    pub layout: Layout,
}

impl Collection {
    pub fn open(folder: &Utf8Path) -> Result<Self> {
        if folder.join(MANIFEST).is_file() {
            return Self::of_pack(folder, super::sound_manifest(folder)?);
        }
        if !kernel_set::is_set(folder) {
            let inner = files::list(folder).unwrap_or_default().into_iter().map(|entry| entry.path);
            let inner =
                inner.filter(|path| path.join(MANIFEST).is_file() || kernel_set::is_set(path));
            let advice = match ui::some_of(inner.map(ui::quoted)) {
                none if none.is_empty() => format!(
                    "name the folder that holds {MANIFEST}, or the files NAME.hsaco of one target"
                ),
                some => format!("name one of those in it: {some}"),
            };
            let why = if folder.exists() { "it has no manifest" } else { "it does not exist" };
            bail!("`{folder}` is not a pack or a kernel set: {why}\n{advice}");
        }
        Self::of_set(folder, kernel_set::objects(folder)?, KernelSet::read(folder)?)
    }

    /// As `open`, but a single code object is taken for a set of one.
    pub fn open_folder_or_file(path: &Utf8Path) -> Result<Self> {
        match path.file_stem() {
            Some(name) if path.is_file() => {
                Self::of_set(path, [(name.into(), path.into())].into(), KernelSet::default())
            }
            _ => Self::open(path),
        }
    }

    fn of_pack(folder: &Utf8Path, manifest: Manifest) -> Result<Self> {
        let objects = manifest.modules().map(|(id, module)| {
            let path = super::object_path(folder, module);
            (ModuleId::Fatbin(id), Object { path, sha256: module.sha256 })
        });
        Ok(Self {
            folder: folder.into(),
            place: paths::resolve(folder)?,
            arch: manifest.header.arch.clone(),
            objects: objects.collect(),
            layout: Layout::Pack(manifest.into()),
        })
    }

    fn of_set(
        folder: &Utf8Path,
        files: BTreeMap<String, Utf8PathBuf>,
        set: KernelSet,
    ) -> Result<Self> {
        let read = parallel::map(&Vec::from_iter(files), |(name, path)| {
            let target = objects::target(path)?;
            let object = Object { path: path.clone(), sha256: files::sha256(path)? };
            Ok((target, (ModuleId::Kernel(name.clone()), object)))
        })?;
        let (targets, objects): (Vec<_>, BTreeMap<_, _>) = read.into_iter().unzip();
        let Some(arch) = code_object::commonest_target(&targets) else {
            bail!("the kernel set `{folder}` holds no NAME.hsaco\nbuild its kernels first");
        };
        let place = paths::resolve(folder)?;
        let layout = Layout::Set(set);
        Ok(Self { folder: folder.into(), place, arch, objects, layout })
    }

    pub fn manifest(&self) -> Option<&Manifest> {
        match &self.layout {
            Layout::Pack(manifest) => Some(manifest),
            Layout::Set(_) => None,
        }
    }

    pub fn is_set(&self) -> bool {
        matches!(self.layout, Layout::Set(_))
    }

    /// The word for it in a message.
    pub fn kind(&self) -> &'static str {
        if self.is_set() { "kernel set" } else { "pack" }
    }

    /// Those with an object, and a pack's `empty` entries.
    pub fn ids(&self) -> Vec<ModuleId> {
        match self.manifest() {
            Some(manifest) => manifest.entries.keys().copied().map(ModuleId::Fatbin).collect(),
            None => self.objects.keys().cloned().collect(),
        }
    }

    pub fn lists(&self, id: &ModuleId) -> bool {
        match (self.manifest(), id) {
            (Some(manifest), ModuleId::Fatbin(id)) => manifest.entries.contains_key(id),
            _ => self.objects.contains_key(id),
        }
    }

    /// The listed module that has this id.
    pub fn id_from(&self, text: &str) -> Option<ModuleId> {
        let id = match self.layout {
            Layout::Pack(_) => ModuleId::Fatbin(text.parse().ok()?),
            Layout::Set(_) => ModuleId::Kernel(text.into()),
        };
        self.lists(&id).then_some(id)
    }

    pub fn digest(&self, id: &ModuleId) -> Option<Sha256> {
        Some(self.objects.get(id)?.sha256)
    }

    /// All kernels of a module's object. It reads the metadata alone, not the code.
    pub fn all_kernels(&self, id: &ModuleId) -> Result<Vec<Kernel>> {
        let Some(Object { path, .. }) = self.objects.get(id) else { return Ok(Vec::new()) };
        let kernels = code_object::kernels(&ReadCache::new(files::open(path)?));
        kernels.and_then(|kernels| holding(id, kernels)).with_context(|| format!("`{path}`"))
    }

    /// Fails for an object that HIP will not load, or ZLUDA then drops.
    pub fn check_loads(&self, id: &ModuleId) -> Result<()> {
        let Some(Object { path, .. }) = self.objects.get(id) else { return Ok(()) };
        let data = ReadCache::new(files::open(path)?);
        let check = || {
            code_object::check_loads(&data)?;
            let ModuleId::Kernel(name) = id else { return Ok(()) };
            kernel_set::check_prep(
                name,
                &code_object::kernels(&data)?,
                &code_object::symbols(&data)?,
            )
        };
        check().with_context(|| format!("`{path}`"))
    }

    /// Those that a program can launch. Of a set's object, that is the one that it is named after.
    pub fn kernels(&self, id: &ModuleId) -> Result<Vec<Kernel>> {
        let mut kernels = self.all_kernels(id)?;
        if let ModuleId::Kernel(name) = id {
            kernels.retain(|kernel| kernel.name == *name);
        }
        Ok(kernels)
    }
}

/// Fails if these are the kernels of a set's object, and it is named after none of them.
pub fn holding(id: &ModuleId, kernels: Vec<Kernel>) -> Result<Vec<Kernel>> {
    if let ModuleId::Kernel(name) = id {
        ensure!(
            kernels.iter().any(|kernel| kernel.name == *name),
            "it holds no kernel `{name}`, so nothing is replaced\nname the file after its kernel, and declare that `extern \"C\"`"
        );
    }
    Ok(kernels)
}
