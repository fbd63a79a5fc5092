//! The *survey*: which steps the source has, and what it would take to have the series.
//!
//! Files are looked at in *groups*. A group is one file, or the files that renames and copies link,
//! so the work grows with the patches and an edit of one file has no bearing on the others.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::disk::{self, LineEnds};
use super::infer::{self, Evidence};
use super::record::Record;
use super::repository::{self, Repository};
use super::series::Patch;
use super::stack::Stack;
use super::step::{Step, Tree};
use super::{Places, Series};
use crate::ui;

#[derive(Default)]
pub struct Group {
    pub files: BTreeSet<Utf8PathBuf>,
    /// The steps of the series.
    pub wanted: Vec<Rc<Step>>,
    pub stack: Stack,
    pub now: Tree,
    /// A step that looks both applied and not.
    pub ambiguous: Option<Rc<Step>>,
}

pub struct Survey {
    pub groups: Vec<Group>,
    pub record: Record,
    pub repository: Option<Repository>,
    pub on_disk: Tree,
    pub line_ends: LineEnds,
    /// The files that a killed run has not written. The groups have them as if it had.
    pub unwritten: BTreeSet<Utf8PathBuf>,
    /// Says so if the source is not at the commit that the series is for.
    pub other_base: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// LLVM's submodule takes git a second, so it is left out unless a patch touches it.
    Quick,
    Everything,
}

impl Survey {
    pub fn take(places: &Places, patches: &[Patch], scope: Scope) -> Result<Self> {
        let (source, record) = (&places.source, Record::read(places)?);
        let wanted: Vec<Rc<Step>> = patches.iter().flat_map(|patch| patch.steps.clone()).collect();
        let steps = || wanted.iter().chain(&record.stack.steps);
        let mut groups = into_groups(&wanted, &record);

        let on_disk = disk::read_files(source, groups.iter().flat_map(|group| &group.files))?;
        let (mut finished, mut unwritten) = (on_disk.clone(), BTreeSet::new());
        for (name, rewrite) in &record.unfinished {
            if on_disk.get(name) == rewrite.old.as_ref() {
                unwritten.insert(name.clone());
                finished.remove(name);
                finished.extend(rewrite.new.clone().map(|file| (name.clone(), file)));
            }
        }
        let line_ends = LineEnds::new(&finished, steps());
        let now = line_ends.to_tree(finished);

        let llvm = Series::Llvm.top();
        let touches_llvm = places.llvm_patches.is_some()
            || steps().flat_map(|step| step.files()).any(|file| file.starts_with(llvm));
        let repository = Repository::open(source, |submodule| {
            submodule != llvm || touches_llvm || scope == Scope::Everything
        });
        let other_base = places
            .base
            .as_ref()
            .and_then(|base| repository::other_base(source, repository.as_ref(), base));
        other_base.iter().for_each(ui::warn);
        let has_moved =
            repository.as_ref().map(|repository| &repository.commit) != record.commit.as_ref();

        for group in &mut groups {
            group.now = part(&now, &group.files);
            group.stack.base = part(&record.stack.base, &group.files);
            group.stack.patched = part(&record.stack.patched, &group.files);
        }
        // The commit is asked only about files for which the record does not answer.
        let unclear = groups
            .iter()
            .filter(|group| group.stack.steps.is_empty() || group.stack.patched != group.now);
        let unclear = unclear.flat_map(|group| &group.files).collect();
        let committed = repository
            .as_ref()
            .map(|repository| repository.committed(&unclear, &on_disk))
            .transpose()?;
        let committed = committed.map(|committed| line_ends.to_tree(committed));
        for group in &mut groups {
            let committed = committed.as_ref().map(|committed| part(committed, &group.files));
            let evidence = Evidence { now: &group.now, committed: committed.as_ref(), has_moved };
            let recorded = (!group.stack.steps.is_empty()).then(|| group.recorded_stack(&evidence));
            let found = infer::find_stack(recorded, &group.wanted, &evidence)?;
            (group.stack, group.ambiguous) = (found.stack, found.ambiguous);
        }
        Ok(Self { groups, record, repository, on_disk, line_ends, unwritten, other_base })
    }

    /// The files that are not as the commit and the applied patches make them.
    pub fn edits(&self) -> BTreeSet<&Utf8PathBuf> {
        let mut edits: BTreeSet<_> =
            self.repository.iter().flat_map(|repository| repository.changed.keys()).collect();
        for group in &self.groups {
            for file in &group.files {
                if group.now.get(file) != group.stack.patched.get(file) {
                    edits.insert(file);
                } else if !group.stack.steps.is_empty() || self.unwritten.contains(file) {
                    edits.remove(file);
                }
            }
        }
        edits
    }
}

impl Group {
    /// A new rename may have brought in a file that the record does not know.
    fn recorded_stack(&self, evidence: &Evidence<'_>) -> Stack {
        let mut stack = self.stack.clone();
        let is_recorded = |file: &Utf8Path| {
            self.stack.steps.iter().any(|step| step.files().any(|own| own == file))
        };
        for (name, file) in
            evidence.committed.unwrap_or(evidence.now).iter().filter(|(name, _)| !is_recorded(name))
        {
            stack.base.insert(name.clone(), file.clone());
            stack.patched.insert(name.clone(), file.clone());
        }
        stack
    }
}

pub fn part(tree: &Tree, names: &BTreeSet<Utf8PathBuf>) -> Tree {
    names.iter().filter_map(|name| Some((name.clone(), tree.get(name)?.clone()))).collect()
}

/// Each group gets its files, and its steps of the series and of the record.
fn into_groups(wanted: &[Rc<Step>], record: &Record) -> Vec<Group> {
    // Linked files point to one another, and all in the end to the one that names their group.
    let mut links = HashMap::<&Utf8PathBuf, &Utf8PathBuf>::new();
    fn leader<'a>(
        links: &HashMap<&'a Utf8PathBuf, &'a Utf8PathBuf>,
        file: &'a Utf8PathBuf,
    ) -> &'a Utf8PathBuf {
        std::iter::successors(Some(file), |file| links.get(file).copied()).last().unwrap_or(file)
    }
    for step in wanted.iter().chain(&record.stack.steps) {
        if let Some((old, new)) = step.old.as_ref().zip(step.new.as_ref()) {
            let (old, new) = (leader(&links, old), leader(&links, new));
            if old != new {
                links.insert(new, old);
            }
        }
    }
    let mut groups = BTreeMap::<&Utf8PathBuf, Group>::new();
    let recorded = record.stack.steps.iter().map(|step| (step, false));
    for (step, is_wanted) in wanted.iter().map(|step| (step, true)).chain(recorded) {
        let Some(file) = step.files().next() else { continue };
        let group = groups.entry(leader(&links, file)).or_default();
        group.files.extend(step.files().cloned());
        (if is_wanted { &mut group.wanted } else { &mut group.stack.steps }).push(step.clone());
    }
    for file in record.unfinished.keys() {
        groups.entry(leader(&links, file)).or_default().files.insert(file.clone());
    }
    groups.into_values().collect()
}
