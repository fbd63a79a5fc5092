//! What a merged kernel set has besides its objects.

use std::collections::BTreeMap;

use anyhow::Result;
use camino::Utf8Path;

use super::Taken;
use crate::formats::digest::Fnv;
use crate::formats::kernel_list;
use crate::host::files;
use crate::pack::collection::{Layout, ModuleId};
use crate::pack::kernel_set::{ACCURACY, KernelSet, LIST, RGBA8, read_text};

/// Copies the base's other files.
pub fn carry_files(
    base: &Utf8Path,
    set: &KernelSet,
    taken: &Taken<'_>,
    staged: &Utf8Path,
) -> Result<()> {
    for file in &set.other_files {
        let copy = staged.join(file);
        fs_err::create_dir_all(copy.parent().unwrap_or(staged))?;
        match [LIST, ACCURACY].contains(&file.as_str()) {
            // The runtime reads neither a byte-order mark nor, in the marker, a CR.
            true => {
                let text = read_text(base, file.as_str())?.unwrap_or_default();
                fs_err::write(copy, text.replace("\r\n", "\n"))?
            }
            false => files::copy_keeping_mtime(&base.join(file), &copy)?,
        }
    }
    if let Some(text) = merged_rgba8(set, taken) {
        fs_err::write(staged.join(RGBA8), text)?;
    }
    Ok(())
}

/// A row holds its object's hash, and so moves with the object. `None` if none moves.
fn merged_rgba8(base: &KernelSet, taken: &Taken<'_>) -> Option<String> {
    let mut moved = BTreeMap::<&str, Fnv>::new();
    for (id, variant) in taken {
        if let (ModuleId::Kernel(name), Layout::Set(set)) = (id, &variant.layout)
            && let Some(hash) = set.stores_rgba8.get(name)
            && base.stores_rgba8.get(name) != Some(hash)
        {
            moved.insert(name, *hash);
        }
    }
    let is_replaced =
        |line: &str| kernel_list::row(line).is_some_and(|(name, _)| moved.contains_key(name));
    let kept = base.rgba8_text.lines().filter(|line| !is_replaced(line));
    let rows = moved.iter().map(|(name, hash)| format!("{name} {hash}\n"));
    (!moved.is_empty()).then(|| kept.map(|line| format!("{line}\n")).chain(rows).collect())
}
