//! The findings of packs.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};

use super::{Verdict, encoding_fault, is_pack, object_findings, visible_folders};
use crate::formats::manifest::{self, Header, Manifest, Module};
use crate::formats::switches::Switches;
use crate::formats::text;
use crate::host::{files, parallel};
use crate::pack::dll::Dll;
use crate::pack::gaps::{self, Accepted};
use crate::pack::objects::{self, Placement};
use crate::pack::{
    DEFAULT, LARGEST_MANIFEST, MANIFEST, MISSING, MODULES, located, missing_lines, object_path,
    read_manifest,
};
use crate::ui;

/// A pack, and what is asked of it.
pub struct PackFolder {
    pub folder: Utf8PathBuf,
    /// Its name within a folder of packs, which must be its target.
    looked_up_as: Option<String>,
    /// Within an OUT, a variant's `default` for its target. A variant may lack modules, being only merged from.
    base: Option<Utf8PathBuf>,
    /// Within an OUT, the same variant's pack for the target before.
    sibling: Option<Utf8PathBuf>,
}

/// A pack, the packs in a folder of targets, or those in a folder of either that has a `default`.
pub fn find(folder: &Utf8Path) -> Result<Vec<PackFolder>> {
    let is_out = !is_pack(folder) && folder.join(DEFAULT).is_dir();
    if is_out { packs_in_out(folder) } else { packs_in(folder) }
}

/// It has a manifest, or the objects of a pack that has lost that.
pub fn looks_like_one(folder: &Utf8Path) -> bool {
    let objects = files::list(&folder.join(MODULES)).unwrap_or_default();
    is_pack(folder) || objects.iter().any(|object| object.name.ends_with(".co"))
}

fn packs_in_out(out: &Utf8Path) -> Result<Vec<PackFolder>> {
    let default = out.join(DEFAULT);
    let mut packs = targets_in(&default)?;
    for entry in visible_folders(out)?.iter().filter(|entry| entry.name != DEFAULT) {
        for pack in targets_in(&entry.path)? {
            let base =
                pack.looked_up_as.as_ref().map_or(default.clone(), |name| default.join(name));
            packs.push(PackFolder { base: Some(base), ..pack });
        }
    }
    Ok(packs)
}

fn targets_in(variant: &Utf8Path) -> Result<Vec<PackFolder>> {
    let mut packs = packs_in(variant)?;
    for at in 1..packs.len() {
        packs[at].sibling = Some(packs[at - 1].folder.clone());
    }
    Ok(packs)
}

/// Why a pack does not belong with the others of its OUT, as one that an earlier run has left does not.
fn misfit(pack: &PackFolder, header: &Header) -> Option<String> {
    if let Some(base) = pack.base.as_ref().filter(|base| !is_pack(base)) {
        return Some(format!("there is no pack `{base}` to merge it into; compile that too"));
    }
    pack.base.iter().chain(&pack.sibling).find_map(|peer| {
        let theirs = read_manifest(peer).ok()?.manifest?.header;
        // That switch shows only in the packs of the targets that heed it.
        let heeds_fp8 =
            |header: &Header| manifest::supports_fp8native(&header.arch, &header.switches);
        let has_other_fp8 =
            heeds_fp8(header) && heeds_fp8(&theirs) && header.fp8native != theirs.fp8native;
        let has_other_switches = (&header.switches, &header.contents)
            != (&theirs.switches, &theirs.contents)
            || has_other_fp8;
        let difference = match header.library.zip(theirs.library) {
            _ if header.dll != theirs.dll => "is from another DLL",
            Some((ours, theirs)) if ours != theirs => "is from another ZLUDA library",
            _ if has_other_switches && Some(peer) == pack.sibling.as_ref() => "has other switches",
            _ => return None,
        };
        Some(format!("it {difference} than `{peer}`; compile the older one again, or remove it"))
    })
}

/// What the runtime may load when it is pointed at `folder`.
fn packs_in(folder: &Utf8Path) -> Result<Vec<PackFolder>> {
    let found =
        |folder, looked_up_as| PackFolder { folder, looked_up_as, base: None, sibling: None };
    if is_pack(folder) || folder.join(MODULES).is_dir() {
        return Ok(vec![found(folder.into(), None)]);
    }
    let mut entries = visible_folders(folder)?;
    entries.retain(|entry| {
        entry.name.starts_with("gfx") && !entry.name.contains('.') || is_pack(&entry.path)
    });
    Ok(entries.into_iter().map(|entry| found(entry.path, Some(entry.name))).collect())
}

pub fn verify(pack: &PackFolder, accepted: &Accepted, dlls: &[Dll]) -> Result<Verdict> {
    let folder = &*pack.folder;
    let looked_up_as = pack.looked_up_as.as_deref();
    let mut verdict = Verdict { pack: folder.into(), ..Verdict::default() };
    let path = folder.join(MANIFEST);
    let read = || -> Result<_> {
        let bytes = files::read_regular(&path, LARGEST_MANIFEST)?;
        Ok((encoding_fault(&path, &bytes), manifest::parse(&text::decode(&bytes)?)))
    };
    let (encoding_fault, parsed) = match read() {
        Ok(read) => read,
        Err(error) => {
            verdict.findings.push(format!("{error:#}"));
            return Ok(verdict);
        }
    };
    verdict.findings.extend(encoding_fault);
    verdict.findings.extend(parsed.findings.iter().map(|finding| located(&path, finding)));
    let Some(manifest) = parsed.manifest else { return Ok(verdict) };

    verdict.findings.extend(
        header_faults(&manifest.header, looked_up_as)
            .into_iter()
            .chain(misfit(pack, &manifest.header))
            .map(|fault| format!("{path}: {fault}")),
    );
    verdict.lost = manifest.lost().cloned().collect();
    accepted.mark(&mut verdict.lost);
    let gaps =
        lacking(pack, &manifest, accepted)?.into_iter().chain(gaps::complaint(&verdict.lost));
    verdict.findings.extend(gaps.map(|gap| format!("{path}: {gap}")));
    let modules: Vec<_> = manifest.modules().collect();
    let check = |module: &Module| {
        let path = object_path(folder, module);
        let arch = &manifest.header.arch;
        let object = objects::check(path, module.sha256, arch, &Placement::Nowhere)?;
        object.kernels()?;
        object.check_loads()?;
        object.modes()
    };
    let checked = parallel::map_with_progress("Verifying", &modules, |(id, module)| {
        Ok(check(module).with_context(|| format!("module {id}")))
    })?;
    verdict.modules = modules.len();
    verdict.findings.extend(object_findings(folder, checked));
    if pack.base.is_none() {
        dlls.iter().for_each(|dll| add_unserved(&mut verdict, &manifest, dll));
    }
    Ok(verdict)
}

/// The runtime has no fallback: a fatbin without an entry fails to load.
fn lacking(pack: &PackFolder, manifest: &Manifest, accepted: &Accepted) -> Result<Vec<String>> {
    let folder = &pack.folder;
    let mut gaps = Vec::new();
    if manifest.entries.is_empty() {
        gaps.push("it has no entries, so every load fails; make the pack again".into());
    }
    let mut missing = missing_lines(folder, manifest)?;
    missing.retain(|line| !accepted.has_damage(line));
    if pack.base.is_some() {
        missing.clear();
    }
    let (damaged, missing): (Vec<_>, Vec<_>) =
        missing.into_iter().partition(|line| gaps::is_damage(line));
    gaps.extend(
        damaged
            .iter()
            .map(|line| format!("its DLL has a damaged fatbin; {}", gaps::remedy_for_damage(line))),
    );
    if !missing.is_empty() {
        gaps.push(format!(
            "the runtime cannot load {} that {MISSING} lists: {}; compile them, or use this pack only as a variant of a whole one",
            ui::count(missing.len(), "fatbin"),
            ui::some_of(missing)
        ));
    }
    let listed: HashSet<&str> =
        manifest.modules().map(|(_, module)| module.file.as_str()).collect();
    let is_orphan = |name: &String| {
        let id =
            name.strip_suffix(".co").filter(|id| id.len() == 16).and_then(|id| id.parse().ok());
        id.is_some_and(|id| !manifest.entries.contains_key(&id)) && !listed.contains(name.as_str())
    };
    let objects =
        files::list(&folder.join(MODULES)).unwrap_or_default().into_iter().map(|entry| entry.name);
    let orphans: Vec<String> = objects.filter(is_orphan).collect();
    if !orphans.is_empty() {
        gaps.push(format!(
            "it has no entry for {} in {MODULES}/, and may be cut short; make the pack again, or remove them if they are strays",
            ui::some_of(orphans)
        ));
    }
    Ok(gaps)
}

/// The runtime knows a fatbin by its id and size.
fn add_unserved(verdict: &mut Verdict, manifest: &Manifest, dll: &Dll) {
    let entry_of = |id| manifest.entries.get(&id).map(|entry| entry.fatbin);
    let unlisted =
        dll.fatbins.iter().filter(|fatbin| entry_of(fatbin.identity.fnv) != Some(fatbin.identity));
    for fatbin in unlisted {
        let kernels = BTreeSet::from_iter(fatbin.ptx.iter().flat_map(|ptx| &ptx.outline.kernels));
        verdict.findings.push(format!(
            "{}: it has no entry for fatbin {} of {}, with the kernels ({}); compile a pack from that DLL",
            verdict.pack,
            fatbin.identity.fnv,
            dll.name,
            ui::some_of(&kernels)
        ));
        verdict.unserved.extend(kernels.into_iter().cloned());
    }
}

fn header_faults(header: &Header, looked_up_as: Option<&str>) -> Vec<String> {
    let mut faults = Vec::new();
    if let Some(name) = looked_up_as.filter(|name| *name != header.arch.as_str()) {
        faults.push(format!(
            "the runtime looks for this pack in a folder named `{}`, not `{name}`; rename it, or verify it by itself",
            header.arch
        ));
    }
    if header.arch.is_generic() {
        faults.push(format!("no GPU is named {}, so the runtime refuses the pack; name the GPU itself, such as gfx1101", header.arch));
    }
    for key in header.switches.0.keys().filter(|key| !Switches::is_compared(key)) {
        faults.push(format!(
            "the runtime never counts {key} among its switches, so it refuses the pack; remove it"
        ));
    }
    if header.fp8native && !manifest::supports_fp8native(&header.arch, &header.switches) {
        faults.push("`fp8native 1` needs a gfx12 target and D4R_ZLUDA_WMMA=1, so the runtime refuses the pack".into());
    }
    faults
}
