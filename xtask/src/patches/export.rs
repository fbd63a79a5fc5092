//! Writing the series from a stack. `export`, `save` and `rebase` all end here.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::checkout::Checkout;
use super::entry::{self, PatchEntry};
use super::head;
use super::series::{self, LARGEST_FILE, LIST_FILE, Patch};
use super::source::{Source, way_back};
use super::stack::{Builder, Stack};
use crate::host::{files, paths, stage};

#[derive(Default, Serialize)]
pub struct Exported {
    /// The patches that are new, or have another text.
    pub rewritten: Vec<String>,
    /// Those that have left the series.
    pub dropped: Vec<String>,
}

/// Writes each series from the stack that its source has.
pub fn export(sources: &[Source<'_>]) -> Result<Exported> {
    let mut drafts = Vec::new();
    for source in sources {
        source.checkout.ensure_idle(None)?;
        let Some(work) = source.applied.as_ref().filter(|_| !source.checkout.is_plain()) else {
            continue;
        };
        source.ensure_on_base()?;
        head::ensure_not_visiting(source.git(), &source.head.id)?;
        head::ensure_no_orphan(&source.checkout, &source.head.id)?;
        drafts.push(Draft::new(&source.checkout, &source.patches, source.last.as_ref(), work)?);
    }
    ensure!(
        !drafts.is_empty(),
        "the source has no series of commits to export\nit must be a git repository in which `patches apply` or `save` has run; \
         `git reset` makes commits from before that into edits, which you can save"
    );
    let mut exported = Exported::default();
    for draft in drafts {
        draft.publish(|| Ok(()))?;
        let shown = |name: &String| draft.checkout.series.named(name).to_string();
        exported.rewritten.extend(draft.rewritten.iter().map(shown));
        exported.dropped.extend(draft.dropped.iter().map(shown));
    }
    Ok(exported)
}

/// New contents, by their names in the folder. `None` removes a file.
type Files = BTreeMap<String, Option<Vec<u8>>>;

/// A new series that has been tried on the floor, and is not written yet.
pub struct Draft<'a> {
    checkout: &'a Checkout<'a>,
    work: &'a Stack,
    /// The same trees as `work`, in commits of ours.
    rebuilt: Stack,
    /// Those that change, the list among them.
    pub files: Files,
    pub rewritten: Vec<String>,
    pub dropped: Vec<String>,
}

impl<'a> Draft<'a> {
    /// `last` is the stack that the user began with, which says what they have seen of the `old` patches.
    pub fn new(
        checkout: &'a Checkout<'a>,
        old: &[Patch],
        last: Option<&Stack>,
        work: &'a Stack,
    ) -> Result<Self> {
        let folder = checkout.places.folder(checkout.series)?;
        let way_back = way_back(work, last);
        let entries = entry::entries(checkout, old, work, &way_back)?;
        let (new, mut files) = lay_out(checkout, old, &entries)?;
        let old_order = file_names(old);
        let new_order = file_names(&new);
        let gone = old_order.iter().filter(|name| !new_order.contains(name));
        files.extend(gone.map(|name| (name.to_string(), None)));
        let list = series::read_list(folder)?;
        let is_in_order = match list {
            Some(_) => new_order == old_order,
            None => new_order.is_sorted() && !new_order.iter().any(|name| name.contains('/')),
        };
        if !is_in_order {
            let list = series::relisted(folder, &list.unwrap_or_default(), &old_order, &new_order);
            files.insert(LIST_FILE.into(), Some(list.into_bytes()));
        }
        if let Some(name) = unseen_change(checkout, &files, old, last, work)? {
            bail!(
                "`{}` has changed since the series was applied, and would be overwritten\nundo that change; or {way_back}, run {}, and save them",
                folder.join(name),
                checkout.places.command("apply")
            );
        }

        let known = last.into_iter().chain([work]);
        let (rebuilt, misfits) = Builder::new(&checkout.git, known).build(&work.floor, &new)?;
        ensure!(
            misfits.is_empty() && rebuilt.top().tree == work.top().tree,
            "the new series would not give your files, so nothing was written\n{}if a commit's message holds a diff, reword it",
            String::from_iter(
                misfits.iter().map(|misfit| format!("{}: {}\n", misfit.name, misfit.reason))
            )
        );
        let rewritten =
            entries.iter().filter(|entry| !entry.is_as_before()).map(|entry| entry.name.clone());
        let dropped =
            old.iter().filter(|patch| entries.iter().all(|entry| entry.name != patch.name));
        let dropped = dropped.map(|patch| patch.name.clone()).collect();
        Ok(Self { checkout, work, rebuilt, files, rewritten: rewritten.collect(), dropped })
    }

    /// HEAD has the work before the first file is written, so after a kill `export` finishes.
    /// `write_more` runs when the series is whole.
    pub fn publish(&self, write_more: impl FnOnce() -> Result<()>) -> Result<()> {
        let Checkout { places, series, git, head, .. } = self.checkout;
        if self.files.is_empty() && head.as_ref() == Some(&self.rebuilt.top().id) {
            write_more()?;
            return head::remember(git, &self.rebuilt.top().id);
        }
        let folder = places.folder(*series)?;
        let replaced = self.files.keys().filter(|name| folder.join(name).exists());
        self.checkout.set_aside("the replaced patches", folder, replaced)?;
        if !self.checkout.is_plain() {
            head::point(git, &self.work.top().id)?;
        }
        // At each step, all that the list names is there.
        let mut files = Vec::from_iter(&self.files);
        files.sort_by_key(|(name, bytes)| (bytes.is_none(), *name == LIST_FILE));
        for (name, bytes) in files {
            match bytes {
                Some(bytes) => {
                    stage::write_file_synced(&paths::resolve(&folder.join(name))?, bytes)?
                }
                None => fs_err::remove_file(folder.join(name))?,
            }
        }
        write_more()?;
        head::settle(self.checkout, &self.rebuilt)
    }
}

/// The new series' patches, and those of its files that change.
fn lay_out(
    checkout: &Checkout<'_>,
    old: &[Patch],
    entries: &[PatchEntry<'_>],
) -> Result<(Vec<Patch>, Files)> {
    let mut new = Vec::<Patch>::new();
    let mut files = Files::new();
    for in_file in entries.chunk_by(|a, b| a.file() == b.file()) {
        let name = in_file[0].file();
        ensure!(
            new.iter().all(|patch| patch.file.name != name),
            "the commits of {name} must stay together\nreorder them with `git rebase -i`"
        );
        let before = Vec::from_iter(old.iter().filter(|patch| patch.file.name == name));
        if in_file.iter().map(|entry| &entry.text).eq(before.iter().map(|patch| &patch.text)) {
            new.extend(before.into_iter().cloned());
            continue;
        }
        let bytes = Vec::from_iter(in_file.iter().flat_map(|entry| entry.text.to_bytes()));
        let strip = before.first().and_then(|patch| patch.file.strip);
        new.extend(series::parse(&checkout.git.folder, name, strip, &bytes)?);
        files.insert(name.to_string(), Some(bytes));
    }
    Ok((new, files))
}

fn file_names(patches: &[Patch]) -> Vec<&str> {
    let mut names = Vec::from_iter(patches.iter().map(|patch| &*patch.file.name));
    names.dedup();
    names
}

/// The first of these files that is not as it was applied. A pull may have brought that.
fn unseen_change<'f>(
    checkout: &Checkout<'_>,
    files: &'f Files,
    old: &[Patch],
    last: Option<&Stack>,
    work: &Stack,
) -> Result<Option<&'f String>> {
    let folder = checkout.places.folder(checkout.series)?;
    let last_names = Vec::from_iter(last.into_iter().flat_map(Stack::marks).map(|mark| mark.name));
    let marks = last.into_iter().chain([work]).flat_map(Stack::marks);
    let applied: HashMap<_, _> = marks.map(|mark| (mark.name, mark.sha256)).collect();
    let is_as_applied = |name: &String, bytes: &Option<Vec<u8>>| {
        if name == LIST_FILE {
            let places = old
                .iter()
                .filter_map(|patch| last_names.iter().position(|name| *name == patch.name));
            return places.is_sorted();
        }
        let mut patches = old.iter().filter(|patch| patch.file.name == *name).peekable();
        if patches.peek().is_some() {
            return patches.all(|patch| applied.get(&patch.name) == Some(&patch.file.sha256));
        }
        // A run that was killed may have written it.
        let path = folder.join(name);
        let is_free = !files::is_present(&path) || files::read(&path, LARGEST_FILE).ok() == *bytes;
        is_free && !last_names.contains(name)
    };
    Ok(files.iter().find(|(name, bytes)| !is_as_applied(name, bytes)).map(|(name, _)| name))
}
