//! The *target*: the patch that the user has named, and its place in the series.

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use crate::host::{files, paths};
use crate::patches::series::{self, Entry, LIST_FILE, Patch};
use crate::patches::{PatchName, Places, Series, step};

pub struct Target {
    pub name: PatchName,
    pub file: Utf8PathBuf,
    /// How many patches come before it.
    pub position: usize,
    /// The index of its entry, and that entry. A new one is empty.
    pub index: usize,
    pub entry: Entry,
    pub is_new: bool,
}

impl Target {
    /// `named` is a patch's name, or its path. A new name goes to the series `preferred`.
    pub fn find(
        places: &Places,
        entries: &[Entry],
        patches: &[Patch],
        named: &Utf8Path,
        preferred: Series,
    ) -> Result<Self> {
        let name = resolve(places, patches, named, preferred)?;
        let folder = places.folder(name.series)?;
        if let Some(position) = patches.iter().position(|patch| patch.name == name) {
            let index = patches[position].entry;
            let entry = entries[index].clone();
            return Ok(Self {
                name,
                file: folder.join(&entry.name),
                position,
                index,
                entry,
                is_new: false,
            });
        }
        let (file, has_list) = (folder.join(&name.name), folder.join(LIST_FILE).is_file());
        let is_its_mail = |patch: &&Patch| {
            entries[patch.entry].name == name.name && patch.name.series == name.series
        };
        if let Some(mail) = patches.iter().find(is_its_mail) {
            anyhow::bail!(
                "{name} holds several commits\nname one of them, as in \"{}\", or save to a new patch",
                mail.name.name
            );
        }
        ensure!(
            series::has_patch_name(&name.name),
            "`{}` is no name for a patch\nend it in .patch",
            name.name
        );
        ensure!(
            !files::is_present(&file),
            "`{file}` exists, but is not in the series\nchoose another name"
        );
        ensure!(
            has_list || !name.name.contains('/'),
            "`{file}` would not be in the series\nleave out the folder"
        );
        // By its name, or last in a list.
        let index = entries.partition_point(|entry| {
            entry.series < name.series
                || entry.series == name.series && (has_list || entry.name < name.name)
        });
        let entry =
            Entry { series: name.series, name: name.name.clone(), saved: Vec::new(), strip: None };
        let position = patches.partition_point(|patch| patch.entry < index);
        Ok(Self { name, file, position, index, entry, is_new: true })
    }
}

fn resolve(
    places: &Places,
    patches: &[Patch],
    named: &Utf8Path,
    preferred: Series,
) -> Result<PatchName> {
    let typed = paths::resolve(named)?;
    let mut by_path = Vec::new();
    for (series, folder) in places.folders() {
        if let Ok(inside) = typed.strip_prefix(paths::resolve(folder)?) {
            by_path.push(PatchName { series, name: paths::with_slashes(inside) });
        }
    }
    // One series' folder may lie in the other's.
    if let Some(name) = by_path.into_iter().min_by_key(|found| found.name.len()) {
        return Ok(name);
    }
    let name = paths::with_slashes(named);
    let holders = Vec::from_iter(patches.iter().filter(|patch| patch.name.name == name));
    if let [only] = holders[..] {
        return Ok(only.name.clone());
    }
    let is_in_subfolder = named.parent().is_some_and(|parent| places.patches.join(parent).is_dir());
    ensure!(
        step::check_inside(named).is_ok() && is_in_subfolder,
        "`{named}` lies outside `{}`\ngive the patch's name alone",
        places.patches
    );
    Ok(PatchName { series: preferred, name })
}
