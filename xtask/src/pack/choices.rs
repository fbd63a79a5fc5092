//! The *choices* of a merge: which variant each module is to come from.
//!
//! In a file, a module may be named by its id or by one of its kernels. Here that becomes an id.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::Pack;
use super::kernel_index::KernelIndex;
use crate::formats::choices;
use crate::formats::digest::FatbinId;
use crate::host::{files, os, paths};
use crate::ui;

pub type Choices = BTreeMap<FatbinId, Utf8PathBuf>;

pub const LARGEST_FILE: u64 = 16 * files::MIB;

pub fn read(path: &Utf8Path, base: &Pack) -> Result<Choices> {
    let pairs = choices::parse(&files::read_text(path, LARGEST_FILE)?);
    resolve(path, pairs.with_context(|| format!("`{path}` is not a choices file"))?, base)
}

/// `pairs` are from the file at `path`.
pub fn resolve(path: &Utf8Path, pairs: Vec<(String, String)>, base: &Pack) -> Result<Choices> {
    let known_id = |key: &str| key.parse().ok().filter(|id| base.manifest.entries.contains_key(id));
    // Finding a kernel by name means reading every object's metadata, so a file of ids skips that.
    let has_names = pairs.iter().any(|(key, _)| known_id(key).is_none());
    let index = if has_names { KernelIndex::of(base)? } else { KernelIndex::default() };

    let mut choices = Choices::new();
    for (key, folder) in pairs {
        let id = match known_id(&key) {
            Some(id) => id,
            None => module_of_kernel(&index, &key, base).with_context(|| path.to_string())?,
        };
        ensure!(
            base.manifest.module(id).is_some(),
            "{path}: {id} is an `empty` entry of `{}`, so it has no module to replace\nremove it from the choices",
            base.folder
        );
        let folder = Utf8PathBuf::from(folder);
        if let Some(earlier) = choices.insert(id, folder.clone()) {
            ensure!(
                os::is_same_place(&paths::resolve(&earlier)?, &paths::resolve(&folder)?),
                "{path}: module {id} (`{key}`) has conflicting choices, `{earlier}` and `{folder}`\nkeep one of the two"
            );
        }
    }
    Ok(choices)
}

fn module_of_kernel(index: &KernelIndex, name: &str, base: &Pack) -> Result<FatbinId> {
    match index.find(name) {
        [] => bail!(
            "`{name}` is neither the id of a module nor a kernel in `{0}`\n`cargo xtask inspect-pack {0}` lists both",
            base.folder
        ),
        [first, others @ ..] if others.iter().all(|other| other.module == first.module) => {
            Ok(first.module)
        }
        several => bail!(
            "the kernel name `{name}` is ambiguous: {}\ngive the module's id in its place",
            ui::some_of(several)
        ),
    }
}
