//! `apply` and `revert`: a *move* of the files and of HEAD, in which git's merge takes the edits along.
//!
//! `git checkout` removes a file before it writes the new one, so a kill could lose an edit. We let git
//! write the files elsewhere, and rename them into place.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use camino::Utf8Path;

use super::checkout::folders_of;
use super::source::Source;
use super::stack::Stack;
use super::{Goal, head, record, submodules};
use crate::host::git::repository::{Id, Paths};
use crate::host::{files, paths, stage};
use crate::ui;

struct Move<'a> {
    source: &'a Source<'a>,
    goal: Goal,
    /// What the files will be: the goal's, with the edits.
    tree: Id,
    written: Paths,
    removed: Paths,
    submodules: Vec<String>,
}

impl<'a> Move<'a> {
    /// Changes nothing. `None` if the source is at the goal.
    fn plan(source: &'a Source<'a>, goal: Goal) -> Result<Option<Self>> {
        let git = source.git();
        let checkout = &source.checkout;
        let here = source.here();
        checkout.ensure_idle(Some(goal))?;
        let target = match (goal, &source.applied) {
            (Goal::Series, _) => source.wanted.top(),
            (Goal::NoPatches, Some(stack)) => &stack.start,
            (Goal::NoPatches, None) => return Ok(None),
        };
        if goal == Goal::Series {
            source.ensure_fit(&source.misfits)?;
            let is_below_users =
                |stack: &Stack| source.has_users_commits() && stack.our_top().id == target.id;
            if target.id == source.head.id || source.applied.as_ref().is_some_and(is_below_users) {
                return Ok(None);
            }
        }
        source.ensure_exported()?;
        if goal == Goal::Series {
            head::ensure_no_orphan(checkout, &target.id)?;
        }

        let (submodules, due): (Vec<_>, Vec<_>) = git
            .differences(&here.tree, &target.tree)?
            .into_iter()
            .partition(|entry| entry.is_submodule);
        let due = Paths::from_iter(due.into_iter().map(|entry| entry.path));
        let disk = git.snapshot(&here.tree, &due)?;
        let mut edited = git.differing_files(&here.tree, &disk)?;
        edited.retain(|path| !checkout.is_built(path));
        let merged = git.merge(here, &target.tree, &git.snapshot(&here.tree, &edited)?)?;
        if !merged.conflicts.is_empty() {
            let files = ui::some_of(merged.conflicts.iter().map(|path| checkout.shown(path)));
            bail!(
                "your edits are in the way, so nothing was changed: {files}\n{}",
                way_past_edits(source)
            );
        }

        let (mut written, mut removed) = (Paths::new(), Paths::new());
        for entry in
            git.differences(&disk, &merged.tree)?.into_iter().filter(|entry| !entry.is_submodule)
        {
            if entry.is_removed { &mut removed } else { &mut written }.insert(entry.path);
        }
        ensure_room(&git.folder, &written, &removed)?;
        let submodules = submodules.into_iter().map(|entry| entry.path).collect();
        Ok(Some(Self { source, goal, tree: merged.tree, written, removed, submodules }))
    }

    /// Has git write the new files beside the source's, so that a filter such as LFS fails before any changes.
    fn stage(&self) -> Result<()> {
        let checkout = &self.source.checkout;
        let folder = self.source.checkout.stage(self.goal);
        let _ = std::fs::remove_dir_all(folder.join("files"));
        stage::write_file(&folder.join(".gitignore"), b"*\n")?;
        checkout.git.check_out(&self.tree, &self.written, &folder.join("files"))
    }

    fn publish(&self) -> Result<()> {
        let Self { source, written, removed, .. } = self;
        let checkout = &source.checkout;
        let applied = source.applied_or_empty()?;
        if checkout.is_plain() {
            record::write(checkout, &applied, &(written | removed))?;
        }
        put_in_place(
            &checkout.git.folder,
            &checkout.stage(self.goal).join("files"),
            written,
            removed,
        )?;
        match self.goal {
            Goal::Series => head::settle(checkout, &source.wanted)?,
            Goal::NoPatches if checkout.is_plain() => {
                head::settle(checkout, &source.builder().start(&applied.floor)?)?;
            }
            Goal::NoPatches => {
                head::remember(&checkout.git, &applied.top().id)?;
                head::return_to(&checkout.git, &applied.floor)?;
            }
        }
        submodules::follow(checkout, &self.tree, &self.submodules).map(drop)
    }
}

/// Brings each source to the goal. None changes unless all can.
pub fn switch(sources: &[Source<'_>], goal: Goal) -> Result<()> {
    let moves =
        sources.iter().map(|source| Move::plan(source, goal)).collect::<Result<Vec<_>>>()?;
    if let Err(error) = moves.iter().flatten().try_for_each(Move::stage) {
        // The stage of a run that was killed still has to show that.
        for source in sources.iter().filter(|source| source.checkout.unfinished.is_none()) {
            let _ = std::fs::remove_dir_all(source.checkout.stage(goal));
        }
        return Err(error);
    }
    for (source, planned) in sources.iter().zip(&moves) {
        planned.iter().try_for_each(Move::publish)?;
        if goal == Goal::NoPatches {
            source.checkout.restore_bitcode()?;
        }
        let stage = source.checkout.stage(goal);
        if stage.exists() {
            fs_err::remove_dir_all(stage)?;
        }
    }
    Ok(())
}

fn way_past_edits(source: &Source<'_>) -> String {
    let folder = &source.git().folder;
    if source.checkout.is_plain() {
        format!("undo them, or keep them with {}", source.checkout.places.command("save FILE"))
    } else if source.checkout.is_sparse() {
        format!(
            "a sparse checkout may have left them out: run `git sparse-checkout disable` in `{folder}`"
        )
    } else {
        format!(
            "in `{folder}`, run `git stash -u`; repeat this command; then merge them with `git stash pop`\n\
             if you had patched that file by hand, take it back with `git restore --source stash FILE` instead\n\
             a file that git ignores is not stashed: move it away"
        )
    }
}

/// Fails if something of the user's lies where a file or one of its folders must go.
fn ensure_room(top: &Utf8Path, written: &Paths, removed: &Paths) -> Result<()> {
    for path in written {
        let is_no_folder =
            |path: &&str| top.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir());
        let mut in_the_way =
            Vec::from_iter(folders_of(path).filter(is_no_folder).map(String::from));
        if top.join(path).symlink_metadata().is_ok_and(|found| found.is_dir()) {
            let inside = files::list_below(&top.join(path))?;
            in_the_way
                .extend(inside.iter().map(|file| format!("{path}/{}", paths::with_slashes(file))));
        }
        in_the_way.retain(|path| !removed.contains(path));
        ensure!(
            in_the_way.is_empty(),
            "`{path}` must be written, and nothing was changed\nmove away what is in its way in `{top}`: {}",
            ui::some_of(in_the_way)
        );
    }
    Ok(())
}

/// Files are removed last, since one may hold an edit that has moved. Only those in the way go first.
fn put_in_place(top: &Utf8Path, staged: &Utf8Path, written: &Paths, removed: &Paths) -> Result<()> {
    // The disk may not tell letter cases apart.
    let new_files: HashSet<String> = written.iter().map(|path| path.to_lowercase()).collect();
    let new_folders: HashSet<&str> = new_files.iter().flat_map(|path| folders_of(path)).collect();
    let (first, last): (Vec<_>, Vec<_>) = removed.iter().partition(|path| {
        let path = path.to_lowercase();
        new_folders.contains(&*path)
            || folders_of(&path).chain([&*path]).any(|part| new_files.contains(part))
    });
    let remove = |path: &String| -> Result<()> {
        fs_err::remove_file(top.join(path))?;
        let _ = folders_of(path).rev().try_for_each(|folder| std::fs::remove_dir(top.join(folder)));
        Ok(())
    };
    first.into_iter().try_for_each(remove)?;
    for path in written {
        let file = top.join(path);
        let _ = std::fs::remove_dir(&file);
        fs_err::create_dir_all(file.parent().unwrap_or(top))?;
        fs_err::rename(staged.join(path), file)?;
    }
    last.into_iter().try_for_each(remove)
}
