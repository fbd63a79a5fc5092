//! Rewriting the series' own files, for `save` and `rebase`.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use camino::Utf8PathBuf;
use memchr::memmem;
use serde::Deserialize;

use super::disk::{self, Rewrite, Rewrites};
use super::series::{self, Entry, LIST_FILE, Patch};
use super::{PatchName, Places};
use crate::formats::patch::{self, Body};
use crate::formats::text;
use crate::host::git::blobs::{File, Tree};
use crate::host::git::compare::Comparer;
use crate::host::{paths, project};

/// The new changes of some patches. With none, a patch leaves the series.
pub type Diffs = BTreeMap<PatchName, Vec<u8>>;

/// The changes from one tree to the other, with paths as that entry has them.
pub fn diff(git: &Comparer, entry: &Entry, before: &Tree, after: &Tree) -> Result<Vec<u8>> {
    let top = entry.series.top();
    let from_top = |tree: &Tree| -> Result<Tree> {
        let file = |(name, file): (&Utf8PathBuf, &File)| {
            let inside = name
                .strip_prefix(top)
                .with_context(|| format!("{} cannot change `{name}`, outside {top}", entry.name))?;
            Ok((inside.into(), file.clone()))
        };
        tree.iter().map(file).collect()
    };
    git.diff(&from_top(before)?, &from_top(after)?, entry.strip.unwrap_or(1))
}

/// The entries with these changes in their patches. Prose stays, and so does a submodule's move.
pub fn with_diffs(entries: &[Entry], patches: &[Patch], diffs: &Diffs) -> Result<Vec<Entry>> {
    let mut entries: Vec<Option<Entry>> = entries.iter().cloned().map(Some).collect();
    for (patch, diff) in patches.iter().filter_map(|patch| Some((patch, diffs.get(&patch.name)?))) {
        let Some(entry) = &mut entries[patch.entry] else { continue };
        let mut new = Vec::new();
        if !diff.is_empty() {
            let old = patch::parse(&patch.text)?;
            let moves = old.changes.iter().filter(|change| matches!(change.body, Body::Submodule));
            let changes = [diff].into_iter().chain(moves.map(|change| &change.text));
            new = old.with_changes(&Vec::from_iter(changes.flatten().copied()));
        }
        entry.saved = patch::as_git_wrote_it(&entry.saved)?;
        let start =
            memmem::find(&entry.saved, &patch.text).context("a patch has gone from its file")?;
        entry.saved.splice(start..start + patch.text.len(), new);
        if !patch::looks_like_a_patch(&entry.saved) {
            entries[patch.entry] = None;
        }
    }
    Ok(entries.into_iter().flatten().collect())
}

/// What leads from the `old` entries to the `new` ones, the folders' lists included. The paths are absolute.
pub fn rewrites(places: &Places, old: &[Entry], new: &[Entry]) -> Result<Rewrites> {
    let mut rewrites = Rewrites::new();
    for (series, folder) in places.folders() {
        let folder = paths::resolve(folder)?;
        let [old, new]: [BTreeMap<&str, &[u8]>; 2] = [old, new].map(|entries| {
            let own = entries.iter().filter(|entry| entry.series == series);
            own.map(|entry| (&*entry.name, &*entry.saved)).collect()
        });
        for name in old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)) {
            let path = folder.join(name);
            ensure!(
                !path.is_symlink(),
                "`{path}` is a link, and must be rewritten\nput a copy of the patch in its place"
            );
            let rewrite = rewrite_of(&path, |file| {
                ensure!(file == old.get(name).copied(), "`{path}` changed just now; run again");
                Ok(new.get(name).map(|bytes| bytes.to_vec()))
            })?;
            rewrites.insert(path, rewrite);
        }
        let list = paths::resolve(&folder.join(LIST_FILE))?;
        if list.is_file() && !old.keys().eq(new.keys()) {
            let rewrite = rewrite_of(&list, |file| {
                let text = text::decode(file.unwrap_or_default())?;
                let stays = |line: &&str| {
                    series::listed_in(&folder, line)
                        .is_none_or(|(name, _)| new.contains_key(&*name))
                };
                let end = if text.contains('\n') { '\n' } else { '\r' };
                let kept: String = text.split_inclusive(end).filter(stays).collect();
                let added = new.keys().filter(|name| !old.contains_key(*name));
                Ok(Some(added.fold(kept, |text, name| with_line(&text, name)).into_bytes()))
            })?;
            rewrites.insert(list, rewrite);
        }
    }
    Ok(rewrites)
}

/// Keeps a copy of each file that these rewrites replace or remove.
pub fn set_aside(places: &Places, rewrites: &Rewrites) -> Result<()> {
    let mut replaced = Tree::new();
    for (_, folder) in places.folders() {
        let folder = paths::resolve(folder)?;
        for (path, rewrite) in rewrites.iter().filter(|(path, _)| path.starts_with(&folder)) {
            let name = path.strip_prefix(folder.parent().unwrap_or(&folder))?;
            replaced.extend(rewrite.old.clone().map(|file| (name.into(), file)));
        }
    }
    places.set_aside("the patches as they were", &replaced)
}

/// `change` gets the file's bytes and returns the new ones. `None` stands for no file.
fn rewrite_of(
    path: &Utf8PathBuf,
    change: impl FnOnce(Option<&[u8]>) -> Result<Option<Vec<u8>>>,
) -> Result<Rewrite> {
    let old = disk::read_file("".into(), path)?;
    let bytes = change(old.as_ref().map(|file| &file.bytes[..]))?;
    let new = bytes.map(|bytes| File { bytes: Rc::new(bytes), ..old.clone().unwrap_or_default() });
    Ok(Rewrite { old, new })
}

/// Adds a line to a text, with the line ends that it has.
fn with_line(text: &str, line: &str) -> String {
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { end };
    format!("{text}{gap}{line}{end}")
}

/// The settings with `commit` as their `base`, if they have one. All else in the file stays.
pub fn new_base(places: &Places, commit: &str) -> Result<Option<(Utf8PathBuf, Rewrite)>> {
    #[derive(Deserialize)]
    struct Settings {
        base: toml::Spanned<String>,
    }
    if places.base.is_none() {
        return Ok(None);
    }
    let path = paths::resolve(&places.root.join(project::SETTINGS_FILE))?;
    let rewrite = rewrite_of(&path, |saved| {
        let mut text = text::decode(saved.unwrap_or_default())?;
        let value = toml::from_str::<Settings>(&text)?.base.span();
        let quote = if text[value.clone()].starts_with('\'') { '\'' } else { '"' };
        text.replace_range(value, &format!("{quote}{commit}{quote}"));
        Ok(Some(text.into_bytes()))
    })?;
    Ok(Some((path, rewrite)))
}
