//! Which of the source's changes go into the patch. Each of the others is named, with the reason.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use crate::host::git::blobs::Names;
use crate::host::{files, paths, stamp};
use crate::patches::source::{Change, Changes, Source};
use crate::patches::step;
use crate::patches::survey::Survey;
use crate::ui;

pub struct Selection {
    /// What the user gave after `--`, from the source's top.
    paths: Vec<Utf8PathBuf>,
    /// The files to look at, beside those that the patches touch.
    pub candidates: Names,
    pub left_out: BTreeMap<Utf8PathBuf, &'static str>,
}

impl Selection {
    /// A file that the user names is taken, whatever kind it is of.
    pub fn new(source: &Source, changes: &Changes, typed: &[Utf8PathBuf]) -> Result<Self> {
        let unmerged = changes.iter().filter(|(_, change)| **change == Change::Unmerged);
        let unmerged = Vec::from_iter(unmerged.map(|(name, _)| name));
        ensure!(
            unmerged.is_empty(),
            "git has left {} unmerged\nresolve the conflict, `git add` the file, and save again",
            ui::some_of(unmerged)
        );

        let paths = typed.iter().map(|path| in_source(source, path)).collect::<Result<Vec<_>>>()?;
        let is_file = |name: &&Utf8PathBuf| !source.folder.join(name).is_dir();
        let candidates = paths.iter().filter(is_file).cloned().collect();
        let mut selection = Self { paths, candidates, left_out: BTreeMap::new() };
        let edited = changes.iter().filter(|(_, change)| **change == Change::Edited);
        let in_lfs = source.in_lfs(edited.map(|(name, _)| name))?;
        for (name, change) in changes {
            let why = match change {
                Change::Litter if name.as_str().contains(".xtask-") => continue,
                Change::Litter => "a leftover of patch or an editor",
                Change::Built => "the `bitcode` program makes it",
                Change::Repository => "only git can move a submodule",
                _ if in_lfs.contains(name) => {
                    "it is in Git LFS, where `git apply` cannot change it"
                }
                _ if !selection.covers(name) => "not among the paths",
                _ => {
                    step::check_inside(name)?;
                    selection.candidates.insert(name.clone());
                    continue;
                }
            };
            selection.left_out.insert(name.clone(), why);
        }
        selection
            .left_out
            .extend(source.ignored()?.into_iter().map(|name| (name, "git ignores it")));
        Ok(selection)
    }

    pub fn is_everything(&self) -> bool {
        self.paths.is_empty()
    }

    pub fn covers(&self, file: &Utf8Path) -> bool {
        self.is_everything() || self.paths.iter().any(|path| file.starts_with(path))
    }

    /// Returns the edited files of the survey for which `objection` has no reason to leave them out.
    pub fn take(
        &mut self,
        survey: &Survey<'_>,
        objection: impl Fn(&Utf8Path) -> Option<&'static str>,
    ) -> Result<Names> {
        self.check_for_unknown_edits(survey)?;
        let surveyed = survey.names();
        self.left_out.retain(|name, _| !surveyed.contains(name));
        let edits: Names = survey.groups.iter().flat_map(|own| own.edits()).collect();
        for path in &self.paths {
            ensure!(
                edits.iter().any(|file| file.starts_with(path)),
                "`{path}` has no edit to save\n{} lists the edited files",
                survey.places.command("status")
            );
        }
        let mut taken = Names::new();
        for file in edits {
            match if self.covers(&file) { objection(&file) } else { Some("not among the paths") } {
                Some(why) => _ = self.left_out.insert(file, why),
                None => _ = taken.insert(file),
            }
        }
        Ok(taken)
    }

    /// Without a commit, nothing says what a file held that we have not patched.
    fn check_for_unknown_edits(&self, survey: &Survey<'_>) -> Result<()> {
        let (source, record) = (survey.source, &survey.record);
        if source.commit.is_some() {
            return Ok(());
        }
        let mut newer = Vec::new();
        find_newer(&source.folder, &source.folder, record.since, &mut newer)?;
        let patched: Names = record.parts.iter().flat_map(|part| part.files()).cloned().collect();
        newer.retain(|file| self.covers(file) && !patched.contains(file));
        ensure!(
            newer.is_empty() && !patched.is_empty(),
            "the source has no git commit, so only edits of files that `apply` has patched can be saved, and not {}\n\
             make the unedited source a repository (git init, git add -A, git commit), and make the edits there",
            ui::some_of(newer)
        );
        Ok(())
    }
}

/// A path may lead into the source from the working folder, or start at its top, as `status` gives it.
fn in_source(source: &Source, typed: &Utf8Path) -> Result<Utf8PathBuf> {
    let absolute = paths::absolute(typed)?;
    let resolved = match (absolute.parent(), absolute.file_name()) {
        (Some(folder), Some(name)) if !absolute.is_dir() => paths::resolve(folder)?.join(name),
        _ => paths::resolve(typed)?,
    };
    let inside = match resolved.strip_prefix(&source.folder) {
        Ok(inside) if inside == "" => return Ok(inside.into()),
        Ok(inside) => inside.into(),
        Err(_) => paths::tidy(typed),
    };
    ensure!(
        step::check_inside(&inside).is_ok(),
        "`{typed}` lies outside the source, `{}`",
        source.folder
    );
    Ok(inside)
}

/// The files below `folder` that were written after `time`.
fn find_newer(
    source: &Utf8Path,
    folder: &Utf8Path,
    time: i64,
    found: &mut Vec<Utf8PathBuf>,
) -> Result<()> {
    for entry in files::list(folder)? {
        if entry.name.starts_with('.') || files::is_litter(&entry.name) {
            continue;
        }
        if entry.kind.is_dir() && !entry.path.join("CACHEDIR.TAG").exists() {
            find_newer(source, &entry.path, time, found)?;
        } else if entry.kind.is_file() && stamp::modified(&entry.path) > time {
            found.push(entry.path.strip_prefix(source)?.into());
        }
    }
    Ok(())
}
