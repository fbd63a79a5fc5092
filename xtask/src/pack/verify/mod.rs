//! Everything about a pack or a kernel set that the runtime would refuse or silently skip.
//!
//! Unlike the other tasks, this reads on past a fault, so as to list every *finding*.

mod packs;
mod sets;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::MANIFEST;
use super::dll::Dll;
use super::gaps::Accepted;
use super::kernel_set::{ACCURACY_FOLDER, ENGINE_SUFFIX};
use crate::formats::code_object::{self, Modes};
use crate::formats::manifest::Lost;
use crate::host::files;

#[derive(Default, Serialize)]
pub struct Verdict {
    pub pack: Utf8PathBuf,
    pub modules: usize,
    pub findings: Vec<String>,
    pub lost: Vec<Lost>,
    /// The kernels that the DLLs would not be served.
    pub unserved: Vec<String>,
}

/// Verifies a pack or a set, or all that a folder holds of them.
pub fn verify(folder: &Utf8Path, accepted: &Accepted, dlls: &[Dll]) -> Result<Vec<Verdict>> {
    ensure!(!folder.is_file(), "`{folder}` is a file; name the folder that holds it");
    let sets = sets::find(folder)?;
    let mut packs = packs::find(folder)?;
    // A target's folder without a manifest may be either.
    packs.retain(|pack| sets.is_empty() || is_pack(&pack.folder));
    ensure!(
        !packs.is_empty() || !sets.is_empty(),
        "`{folder}` is not a pack or a kernel set: neither it nor a folder in it holds {MANIFEST} or a NAME.hsaco"
    );
    let packs = packs.iter().map(|pack| packs::verify(pack, accepted, dlls));
    packs.chain(sets.iter().map(|set| sets::verify(set, dlls))).collect()
}

/// Verifies each of these folders that is a pack or a set. One that is named after its target is
/// verified with the folder in which the runtime looks for it.
pub fn verify_among(
    folders: impl Iterator<Item = Utf8PathBuf>,
    accepted: &Accepted,
    dlls: &[Dll],
) -> Result<Vec<Verdict>> {
    let mut tops = BTreeSet::new();
    let folders = BTreeSet::from_iter(folders);
    for folder in &folders {
        let name = folder.file_name().unwrap_or("");
        let parent = folder.parent().filter(|parent| folders.contains(*parent));
        let is_looked_up = name.to_lowercase().starts_with("gfx");
        let has_kernels = packs::looks_like_one(folder) || sets::looks_like_one(folder);
        if !has_kernels || name.ends_with(ENGINE_SUFFIX) {
            continue;
        }
        tops.insert(folder.as_path());
        if let Some(parent) = parent.filter(|_| is_looked_up) {
            let above_accuracy = parent.parent().filter(|_| parent.ends_with(ACCURACY_FOLDER));
            tops.insert(above_accuracy.filter(|above| folders.contains(*above)).unwrap_or(parent));
        }
    }
    // An outer folder comes first, and knows more of what is in it.
    let mut verdicts = BTreeMap::new();
    for top in tops {
        if !verdicts.contains_key(top) {
            for verdict in verify(top, accepted, dlls)? {
                verdicts.entry(verdict.pack.clone()).or_insert(verdict);
            }
        }
    }
    Ok(verdicts.into_values().collect())
}

/// The findings of objects that were each checked for their modes: their own, and one if those differ.
fn object_findings(folder: &Utf8Path, checked: Vec<Result<(String, Modes)>>) -> Vec<String> {
    let (mut modes, mut findings) = (Vec::new(), Vec::new());
    for object in checked {
        match object {
            Ok(found) => modes.push(found),
            Err(error) => findings.push(format!("{error:#}")),
        }
    }
    findings.extend(
        code_object::check_modes_agree(&modes).err().map(|error| format!("{folder}: {error}")),
    );
    findings
}

fn is_pack(folder: &Utf8Path) -> bool {
    files::is_present(&folder.join(MANIFEST))
}

fn visible_folders(folder: &Utf8Path) -> Result<Vec<files::DirEntry>> {
    let mut entries = files::list(folder)?;
    entries.retain(|entry| !entry.name.starts_with('.') && entry.path.is_dir());
    Ok(entries)
}

/// We decode what Windows tools save, but the runtime reads the bytes as they are.
fn encoding_fault(path: &Utf8Path, bytes: &[u8]) -> Option<String> {
    let fault = match bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "the runtime cannot read UTF-16",
        [0xef, 0xbb, 0xbf, first, ..] if !b"#\r\n".contains(first) => {
            "a byte-order mark hides this line from the runtime"
        }
        _ => return None,
    };
    Some(format!("{path}:1: {fault}; save it as UTF-8 without a byte-order mark"))
}
