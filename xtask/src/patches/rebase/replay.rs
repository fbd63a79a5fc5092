//! Replaying the series on another commit, in memory.
//!
//! The series is first laid on its *origin*, the commit that it fits. That gives the files before and
//! after each patch, from which git can merge the patch into the new commit.

use std::collections::HashMap;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use crate::formats::patch::hunk::Direction;
use crate::host::git::blobs::{Names, Tree};
use crate::host::git::compare::{Comparer, Merged};
use crate::host::git::{self, switch};
use crate::host::interrupt;
use crate::patches::edition::{self, Diffs};
use crate::patches::record::PatchRecord;
use crate::patches::series::{self, Entry, Patch};
use crate::patches::source::Source;
use crate::patches::stack::{Stack, merge_trees, part_of};
use crate::patches::step::Step;
use crate::patches::{PatchName, group, presence};

pub struct Replay<'a> {
    source: &'a Source,
    entries: &'a [Entry],
    patches: &'a [Patch],
    origin: &'a str,
    /// The files of each group, and its stack on the origin.
    stacks: Vec<(Names, Stack)>,
}

pub struct Replayed {
    /// Every file that was looked at. `tree` has those that exist.
    pub names: Names,
    pub tree: Tree,
    /// For the patches that could not stay as they are.
    pub diffs: Diffs,
    /// If there is one, `tree` has the patches before it.
    pub stop: Option<Stop>,
}

/// A patch that git cannot merge.
pub struct Stop {
    pub position: usize,
    /// The files that were merged.
    pub names: Names,
    pub merged: Merged,
    /// The files in which the patch has always taken back a change of an earlier one.
    pub undoes_earlier: Names,
}

/// Files before and after one patch, on the origin. Those in which upstream has the patch are left
/// out: a merge would conflict where upstream has also taken a later patch of the same lines.
#[derive(Default)]
struct Lacking {
    before: Tree,
    after: Tree,
}

impl<'a> Replay<'a> {
    /// `None` if the series does not fit `origin`.
    pub fn from(
        source: &'a Source,
        entries: &'a [Entry],
        patches: &'a [Patch],
        origin: &'a str,
    ) -> Result<Option<Self>> {
        let groups = group::into_groups(patches, &PatchRecord::default(), &Names::new())?;
        let files = source
            .in_commit(origin, &groups.iter().flat_map(|group| group.files.clone()).collect())?;
        let mut stacks = Vec::new();
        for group in groups {
            // The user may have committed the series, and the new commit need not have it.
            let fitted =
                presence::by_fit(&group.wanted, &part_of(&files, &group.files), &HashMap::new());
            let (stack, misfits) = Stack::build(&fitted.bare, &group.wanted);
            if fitted.ambiguous.is_some() || !misfits.is_empty() {
                return Ok(None);
            }
            stacks.push((group.files, stack));
        }
        Ok(Some(Self { source, entries, patches, origin, stacks }))
    }

    /// `decided` has the new changes of patches that have been replayed or resolved before.
    pub fn onto(&self, commit: &str, decided: Diffs) -> Result<Replayed> {
        let renames = self.renames(commit)?;
        let with_new_names = |names: Names| {
            &names | &names.iter().filter_map(|name| renames.get(name)).cloned().collect()
        };
        let names =
            with_new_names(self.stacks.iter().flat_map(|(files, _)| files.clone()).collect());
        let mut replayed = Replayed {
            tree: self.source.in_commit(commit, &names)?,
            names,
            diffs: decided,
            stop: None,
        };
        let lacking = self.lacking(&replayed.tree, &renames)?;
        let git = Comparer::new()?;
        for (position, patch) in self.patches.iter().enumerate() {
            interrupt::check()?;
            let (entry, step) = (&self.entries[patch.entry], Step::new(&patch.parts)?);
            let names = with_new_names(step.files().cloned().collect());
            if !replayed.diffs.contains_key(&patch.name) {
                let upstream = part_of(&replayed.tree, &names);
                let mut merged = lacking[&patch.name].merge_into(&upstream, &step, &git)?;
                for file in merged.tree.keys().filter(|file| !upstream.contains_key(*file)) {
                    if let Some(folder) = self.new_folder(file, commit, &renames) {
                        merged.causes.push(format!("CONFLICT (file location): {file} is added to a folder that upstream has renamed to {folder}"));
                        merged.conflicts.insert(file.clone());
                    }
                }
                if !merged.conflicts.is_empty() {
                    let undoes_earlier = self.undone_by(&patch.name)?;
                    replayed.stop = Some(Stop { position, names, merged, undoes_earlier });
                    break;
                }
                if still_applies(&step, &upstream, &merged.tree) {
                    replayed.replace(&names, merged.tree);
                    continue;
                }
                replayed.diffs.insert(
                    patch.name.clone(),
                    edition::diff(&git, entry, &upstream, &merged.tree)?,
                );
            }
            let saved = replayed.diffs[&patch.name].clone();
            if !saved.is_empty() {
                self.apply(Entry { saved, ..entry.clone() }, commit, &mut replayed)?;
            }
        }
        Ok(replayed)
    }

    /// Where the other files of this one's folder have gone, if the commit no longer has that folder.
    fn new_folder<'r>(
        &self,
        file: &Utf8Path,
        commit: &str,
        renames: &'r HashMap<Utf8PathBuf, Utf8PathBuf>,
    ) -> Option<&'r Utf8Path> {
        let folder =
            file.parent().filter(|folder| self.source.repository_of(folder) == Some("".into()))?;
        let moved = renames
            .iter()
            .filter(|(old, new)| old.parent() == Some(folder) && new.parent() != Some(folder));
        let new = moved.filter_map(|(_, new)| new.parent()).min()?;
        git::object(&self.source.folder, commit, folder).is_none().then_some(new)
    }

    fn undone_by(&self, patch: &PatchName) -> Result<Names> {
        let mut undone = Names::new();
        for (files, stack) in &self.stacks {
            for layer in stack.layers.iter().filter(|layer| layer.step.patch == *patch) {
                for file in files {
                    if presence::has_undone(file, &stack.base, &layer.before, &layer.after)? {
                        undone.insert(file.clone());
                    }
                }
            }
        }
        Ok(undone)
    }

    /// The new name of each file that upstream has renamed.
    fn renames(&self, commit: &str) -> Result<HashMap<Utf8PathBuf, Utf8PathBuf>> {
        let files = self.stacks.iter().flat_map(|(files, _)| files);
        let repositories: Names =
            files.filter_map(|file| self.source.repository_of(file)).map(Into::into).collect();
        let mut renames = HashMap::new();
        for folder in repositories {
            let from = self.source.commit_of(&folder, self.origin)?;
            let Some((from, to)) = from.zip(self.source.commit_of(&folder, commit)?) else {
                continue;
            };
            let differences = switch::differences(&self.source.folder.join(&folder), &from, &to)?;
            let pairs =
                differences.into_iter().filter_map(|difference| difference.old.zip(difference.new));
            renames.extend(
                pairs
                    .filter(|(old, new)| old != new)
                    .map(|(old, new)| (folder.join(old), folder.join(new))),
            );
        }
        Ok(renames)
    }

    fn lacking(
        &self,
        upstream: &Tree,
        renames: &HashMap<Utf8PathBuf, Utf8PathBuf>,
    ) -> Result<HashMap<&PatchName, Lacking>> {
        let patched: Names = self.stacks.iter().flat_map(|(files, _)| files.clone()).collect();
        let mut lacking = HashMap::<&PatchName, Lacking>::new();
        for (files, stack) in &self.stacks {
            let is_upstream = presence::wholly_in(stack, &part_of(upstream, files))?;
            // A file that upstream has renamed is gone, but not because a patch has removed it.
            let is_renamed = files
                .iter()
                .any(|file| renames.get(file).is_some_and(|new| !patched.contains(new)));
            for layer in &stack.layers {
                let own = lacking.entry(&layer.step.patch).or_default();
                if is_renamed || !is_upstream[&layer.step.id] {
                    let names = layer.step.files().cloned().collect();
                    own.before.extend(part_of(&layer.before, &names));
                    own.after.extend(part_of(&layer.after, &names));
                }
            }
        }
        Ok(lacking)
    }

    /// Applies a patch's new text, which may touch files that its old one did not.
    fn apply(&self, entry: Entry, commit: &str, replayed: &mut Replayed) -> Result<()> {
        for patch in series::parse(&[entry], &self.source.folder)? {
            let step = Step::new(&patch.parts)?;
            let names: Names = step.files().cloned().collect();
            replayed.tree.extend(self.source.in_commit(commit, &(&names - &replayed.names))?);
            let fit = step.apply(&part_of(&replayed.tree, &names));
            replayed.replace(
                &names,
                fit.map_err(|why| anyhow::anyhow!("the new {} does not apply: {why}", patch.name))?
                    .tree,
            );
        }
        Ok(())
    }
}

impl Lacking {
    fn merge_into(&self, upstream: &Tree, step: &Step, git: &Comparer) -> Result<Merged> {
        let clean = |tree: Tree| Ok(Merged { tree, conflicts: Names::new(), causes: Vec::new() });
        if self.before == self.after {
            return clean(upstream.clone());
        }
        // Git need not be started for a patch that applies just where a merge puts it.
        match (step.apply(upstream), merge_trees(&self.before, upstream, &self.after)) {
            (Ok(fit), Some(merged)) if fit.tree == merged => clean(merged),
            _ => git.merge(&self.before, &self.after, upstream),
        }
    }
}

/// Whether the patch's text gives `merged`, and could not be taken for one that `upstream` has.
fn still_applies(step: &Step, upstream: &Tree, merged: &Tree) -> bool {
    let Ok(fit) = step.apply(upstream) else { return false };
    let is_plain = fit.offset == 0 || step.attempt(upstream, Direction::Reverse).is_err();
    fit.tree == *merged && merged != upstream && is_plain
}

impl Replayed {
    pub fn replace(&mut self, names: &Names, files: Tree) {
        names.iter().for_each(|name| _ = self.tree.remove(name));
        self.names.extend(names.iter().chain(files.keys()).cloned());
        self.tree.extend(files);
    }
}
