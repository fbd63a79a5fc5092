//! The user's *resolution* of a conflict: all that their files have over the patches before it.

use anyhow::{Result, ensure};

use super::replay::{Replayed, Stop};
use crate::formats::patch::merge;
use crate::host::git::blobs::{Names, Tree};
use crate::patches::source::Source;
use crate::patches::stack::{differing, part_of};
use crate::patches::{Places, presence};
use crate::ui;

/// The files that the resolution changes, before and after. `edited` is what the user has changed.
pub fn read(
    places: &Places,
    source: &Source,
    edited: &Names,
    replayed: &Replayed,
    stop: &Stop,
) -> Result<[Tree; 2]> {
    let further = &(edited | &stop.merged.tree.keys().cloned().collect()) - &replayed.names;
    let mut written = replayed.tree.clone();
    written.extend(stop.merged.tree.clone());
    let files = source.read(&(&further | &replayed.names), &written)?;
    let mut before = replayed.tree.clone();
    before.extend(part_of(&files.committed, &further));
    let changed = differing(&before, &files.now);
    for name in &changed {
        let [old, new] =
            [&before, &files.now].map(|tree| tree.get(name).map_or(&[][..], |file| &file.bytes));
        let path = source.folder.join(name);
        ensure!(
            !merge::adds_conflict_markers(old, new),
            "`{path}` still has conflict markers\nresolve them, and run {}",
            places.command("rebase --continue")
        );
        ensure!(
            stop.undoes_earlier.contains(name)
                || !presence::has_undone(name, &files.committed, &before, &files.now)?,
            "`{path}` has lost a change of an earlier patch, as after `git checkout`\nput that back, or start again after {}",
            places.command("rebase --abort")
        );
    }
    let further = Vec::from_iter(changed.difference(&stop.names));
    if !further.is_empty() {
        ui::note(format_args!("the patch also takes your changes of {}", ui::some_of(further)));
    }
    Ok([&before, &files.now].map(|tree| part_of(tree, &changed)))
}
