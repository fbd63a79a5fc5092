//! What a merged pack has besides its objects.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, ensure};
use camino::Utf8Path;

use super::Taken;
use crate::formats::digest::{FatbinId, Sha256};
use crate::formats::manifest::{HeaderLine, Manifest, Module};
use crate::pack::collection::ModuleId;
use crate::pack::{MISSING, missing_lines};

pub fn merged_manifest(base: &Manifest, taken: &Taken<'_>) -> Result<Manifest> {
    let taken = taken.iter().filter_map(|(id, variant)| match id {
        ModuleId::Fatbin(id) => Some((*id, (&*variant.place, variant.manifest()?))),
        ModuleId::Kernel(_) => None,
    });
    let taken: BTreeMap<FatbinId, (&Utf8Path, &Manifest)> = taken.collect();
    let mut manifest = base.clone();
    manifest
        .header
        .lines
        .retain(|line| !matches!(line, HeaderLine::Note(id) if taken.contains_key(id)));
    for (&id, (_, variant)) in &taken {
        manifest.entries.insert(id, variant.entries[&id].clone());
        manifest.notes.insert(id, variant.switches_of(id).clone());
        manifest.header.lines.push(HeaderLine::Note(id));
    }
    carry_lost_kernels(&mut manifest, &taken);
    keep_file_names_apart(&mut manifest)?;
    Ok(manifest)
}

/// A module has the same kernels in the base and in a variant. But only one may know what both have lost.
fn carry_lost_kernels(manifest: &mut Manifest, taken: &BTreeMap<FatbinId, (&Utf8Path, &Manifest)>) {
    let known = BTreeSet::from_iter(manifest.lost().map(|lost| lost.kernel.clone()));
    for (place, variant) in BTreeMap::from_iter(taken.values().copied()) {
        for lost in variant.lost().filter(|lost| !known.contains(&lost.kernel)) {
            if taken.get(&lost.kernel.module).is_some_and(|(source, _)| *source == place) {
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

/// So that a gap is not forgotten.
pub fn carry_missing(base: &Utf8Path, manifest: &Manifest, staged: &Utf8Path) -> Result<()> {
    let missing = missing_lines(base, manifest)?;
    if !missing.is_empty() {
        fs_err::write(staged.join(MISSING), missing.join("\n") + "\n")?;
    }
    Ok(())
}
