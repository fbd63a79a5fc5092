//! The *choices* of a merge: which variant each module is to come from.
//!
//! In a file, a module may be named by its id or by one of its kernels. Here that becomes an id.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::collection::{Collection, ModuleId};
use super::kernel_index::KernelIndex;
use crate::formats::choices;
use crate::host::{files, os, paths};
use crate::ui;

pub type Choices = BTreeMap<ModuleId, Utf8PathBuf>;

pub const LARGEST_FILE: u64 = 16 * files::MIB;

pub fn read(path: &Utf8Path, base: &Collection) -> Result<Choices> {
    let pairs = choices::parse(&files::read_text(path, LARGEST_FILE)?);
    resolve(path, pairs.with_context(|| format!("`{path}` is not a choices file"))?, base)
}

/// `pairs` are from the file at `path`.
pub fn resolve(
    path: &Utf8Path,
    pairs: Vec<(String, String)>,
    base: &Collection,
) -> Result<Choices> {
    // Finding a kernel by name means reading every object's metadata, so a file of ids skips that.
    let has_names = pairs.iter().any(|(key, _)| base.id_from(key).is_none());
    let index = if has_names { KernelIndex::of(base)? } else { KernelIndex::new(Vec::new()) };

    let mut choices = Choices::new();
    for (key, folder) in pairs {
        let id = match base.id_from(&key) {
            Some(id) => id,
            None => module_of_kernel(&index, &key, base).with_context(|| path.to_string())?,
        };
        ensure!(
            base.objects.contains_key(&id),
            "{path}: {id} is an `empty` entry of `{}`, so it has no module to replace\nremove it from the choices",
            base.folder
        );
        let folder = Utf8PathBuf::from(folder);
        if let Some(earlier) = choices.insert(id.clone(), folder.clone()) {
            ensure!(
                os::is_same_place(&paths::resolve(&earlier)?, &paths::resolve(&folder)?),
                "{path}: module {id} (`{key}`) has conflicting choices, `{earlier}` and `{folder}`\nkeep one of the two"
            );
        }
    }
    Ok(choices)
}

fn module_of_kernel(
    index: &KernelIndex<ModuleId>,
    name: &str,
    base: &Collection,
) -> Result<ModuleId> {
    match index.find(name) {
        [] => bail!(
            "`{name}` is neither the id of a module nor a kernel in `{0}`\n`cargo xtask inspect-pack {0}` lists both",
            base.folder
        ),
        [first, others @ ..] if others.iter().all(|other| other.module == first.module) => {
            Ok(first.module.clone())
        }
        several => bail!(
            "the kernel name `{name}` is ambiguous: {}\ngive the module's id in its place",
            ui::some_of(several)
        ),
    }
}
