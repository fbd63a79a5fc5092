//! The *survey*: what each group of the source's files holds now.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use camino::Utf8PathBuf;

use super::group::{self, Found, Group, Versions};
use super::record::PatchRecord;
use super::series::Patch;
use super::source::{Change, Changes, Files, Source};
use super::stack::{Layer, differing, part_of};
use super::{Places, Series};
use crate::host::git::blobs::{Names, Tree};
use crate::host::{git, interrupt};

pub struct Survey<'a> {
    pub places: &'a Places,
    pub source: &'a Source,
    pub patches: &'a [Patch],
    pub record: PatchRecord,
    pub changes: Changes,
    pub files: Files,
    pub groups: Vec<Surveyed>,
}

pub struct Surveyed {
    pub group: Group,
    pub versions: Versions,
    pub found: Found,
}

impl<'a> Survey<'a> {
    pub fn take(places: &'a Places, source: &'a Source, patches: &'a [Patch]) -> Result<Self> {
        let record = PatchRecord::read(places)?;
        // LLVM's submodule takes git a second, so it is left out unless a patch touches it.
        let llvm = Series::Llvm.top();
        let parts = patches.iter().flat_map(|patch| &patch.parts).chain(&record.parts);
        let touches_llvm = parts.flat_map(|part| part.files()).any(|file| file.starts_with(llvm));
        let mut repositories = source.repositories();
        repositories.retain(|folder| {
            !folder.starts_with(llvm) || touches_llvm || places.llvm_patches.is_some()
        });
        let changes = source.changes(places, &repositories)?;
        Self::with_changes(places, source, patches, record, changes, &Names::new())
    }

    /// Also reads the files `further`, which no patch need touch.
    pub fn with_changes(
        places: &'a Places,
        source: &'a Source,
        patches: &'a [Patch],
        record: PatchRecord,
        changes: Changes,
        further: &Names,
    ) -> Result<Self> {
        let groups = group::into_groups(patches, &record, further)?;
        let names = groups.iter().flat_map(|group| group.files.clone()).collect();
        let files = source.read(&names, &record.patched)?;
        Self { places, source, patches, record, changes, files, groups: Vec::new() }
            .of_groups(groups)
    }

    /// The survey that there would be with other patches, and with these files changed to `now`.
    pub fn supposing(&self, patches: &'a [Patch], now: Tree) -> Result<Self> {
        let groups = group::into_groups(patches, &self.record, &self.names())?;
        let files = Files { now, ..self.files.clone() };
        let (record, changes) = (self.record.clone(), self.changes.clone());
        Self { patches, record, changes, files, groups: Vec::new(), ..*self }.of_groups(groups)
    }

    fn of_groups(mut self, groups: Vec<Group>) -> Result<Self> {
        let listed: HashSet<_> = self.patches.iter().map(|patch| &patch.name).collect();
        let moved = self.moved_files(&groups);
        for group in groups {
            interrupt::check()?;
            let is_in_git =
                group.files.iter().all(|file| self.source.repository_of(file).is_some());
            let versions = Versions {
                now: part_of(&self.files.now, &group.files),
                committed: is_in_git.then(|| part_of(&self.files.committed, &group.files)),
                has_moved: !moved.is_disjoint(&group.files),
            };
            let found = group.find(&self.record, &versions, &listed)?;
            self.groups.push(Surveyed { group, versions, found });
        }
        Ok(self)
    }

    /// The files that HEAD does not have as the record's commit has them. If that is gone, all of them.
    fn moved_files(&self, groups: &[Group]) -> Names {
        let commit = match &self.record.commit {
            Some(commit) if self.has_moved() => commit,
            _ => return Names::new(),
        };
        let names = groups.iter().flat_map(|group| group.files.clone()).collect();
        let then = git::commit(&self.source.folder, commit)
            .and_then(|commit| self.source.in_commit(&commit, &names).ok());
        then.map_or(names, |then| differing(&then, &self.files.committed))
    }

    /// The files that have been read.
    pub fn names(&self) -> Names {
        self.groups.iter().flat_map(|own| own.group.files.clone()).collect()
    }

    pub fn ensure_finished(&self) -> Result<()> {
        ensure!(
            self.record.unfinished.is_empty(),
            "a run that changes the source has not finished: it is still going, or it was killed\nrun {} or {}",
            self.places.command("apply"),
            self.places.command("revert")
        );
        Ok(())
    }

    /// Whether the series was last applied on another commit.
    pub fn has_moved(&self) -> bool {
        self.record.commit.is_some() && self.record.commit != self.source.commit
    }

    /// Says so if the source is not at the commit that the series is for.
    pub fn other_base(&self) -> Option<String> {
        let base = self.places.base.as_ref()?;
        let Some(commit) = &self.source.commit else {
            return Some(format!(
                "the series is for commit {base}, and the source has no commit to compare with it"
            ));
        };
        let is_there = commit.starts_with(&base.to_lowercase())
            || git::commit(&self.source.folder, base).as_ref() == Some(commit);
        (!is_there)
            .then(|| format!("the series is for commit {base}, but the source is at {commit}"))
    }

    /// Says so if a submodule with patches is not at the commit that the source records for it.
    pub fn moved_submodule(&self) -> Option<String> {
        let patched = self
            .groups
            .iter()
            .filter(|own| !own.group.wanted.is_empty())
            .flat_map(|own| &own.group.files);
        let mut folders = patched.flat_map(|file| file.ancestors());
        let folder =
            folders.find(|folder| self.changes.get(*folder) == Some(&Change::Repository))?;
        Some(format!(
            "the submodule {folder} is not at the commit that the source records\nrun {} and `git submodule update {folder}`, or commit its move",
            self.places.command("revert")
        ))
    }

    /// The files that are not as the commit and the applied patches make them.
    pub fn edits(&self) -> Names {
        let changed = self.changes.iter().filter(|(_, change)| change.is_edit());
        let mut edits: Names = changed.map(|(name, _)| name.clone()).collect();
        for own in &self.groups {
            own.group.files.iter().for_each(|file| _ = edits.remove(file));
            let is_edit =
                |file: &Utf8PathBuf| !self.places.is_built(file) || !own.group.wanted.is_empty();
            edits.extend(own.edits().into_iter().filter(is_edit));
        }
        edits
    }
}

impl Surveyed {
    /// The files without any patch or edit, as far as they are known.
    pub fn clean(&self) -> &Tree {
        self.versions.committed.as_ref().unwrap_or(&self.found.stack.base)
    }

    pub fn edits(&self) -> Names {
        let stack = &self.found.stack;
        let mut edits =
            &differing(stack.top(), &self.versions.now) | &differing(self.clean(), &stack.base);
        for Layer { before, after, .. } in stack.layers.iter().filter(|layer| !layer.is_ours()) {
            edits.extend(differing(before, after));
        }
        edits
    }
}
