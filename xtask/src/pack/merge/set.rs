//! What a merged kernel set has besides its objects.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use camino::Utf8Path;

use super::Taken;
use crate::formats::digest::Fnv;
use crate::formats::kernel_list;
use crate::host::{files, paths};
use crate::pack::collection::{Collection, Layout, ModuleId};
use crate::pack::kernel_set::{
    ACCURACY, ACCURACY_FOLDER, KernelSet, LIST, RGBA8, ReleaseName, read_text,
};

/// In a release, the runtime chooses a set by its folder's name alone.
pub fn check_name(base: &Collection, set: &KernelSet, out: &Utf8Path) -> Result<()> {
    let place = paths::resolve(out)?;
    let Some(name) = ReleaseName::of(&place) else { return Ok(()) };
    let is_for_accuracy = place.parent().and_then(Utf8Path::file_name) == Some(ACCURACY_FOLDER);
    let why = if !base.arch.runs_on(&name.arch) {
        format!("is for {}", base.arch)
    } else if ReleaseName::of(&base.place).is_some_and(|of_base| of_base.is_fp8 != name.is_fp8) {
        "differs from it in native FP8".into()
    } else if is_for_accuracy && set.accuracy.is_none() {
        "is no accuracy set".into()
    } else {
        return Ok(());
    };
    bail!(
        "the runtime would choose `{out}` by its name, but `{}` {why}\nname the output as the base is named",
        base.folder
    )
}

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
