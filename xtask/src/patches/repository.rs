//! What git knows of the source and its submodules: the commit, and how the files differ from it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use xshell::cmd;

use super::disk;
use super::step::Tree;
use crate::host::{files, git, paths};
use crate::ui;

const QUILTS_FOLDER: &str = ".pc/";

pub struct Repository {
    source: Utf8PathBuf,
    pub commit: String,
    /// Each file that differs from its commit, with the folder of the repository that has it there.
    /// A new file has none.
    pub changed: BTreeMap<Utf8PathBuf, Option<Utf8PathBuf>>,
}

impl Repository {
    /// `None` if the source has no commit. Only the submodules that `looks_into` picks are asked.
    pub fn open(source: &Utf8Path, looks_into: impl Fn(&Utf8Path) -> bool) -> Option<Self> {
        let commit = git::commit(source, "HEAD")?;
        let submodules = git::submodules(source)
            .into_iter()
            .filter(|folder| looks_into(folder) && source.join(folder).join(".git").exists());
        let mut changed = BTreeMap::new();
        for folder in submodules.chain([Utf8PathBuf::new()]) {
            let changes = git::changes(&source.join(&folder), ".");
            for (file, how) in changes
                .map_err(|error| ui::warn(format!("your edits cannot be listed: {error:#}")))
                .ok()?
            {
                let is_new = how.starts_with(['?', 'A']);
                let is_stray = is_new
                    && (file.contains(".xtask-")
                        || file.starts_with(QUILTS_FOLDER)
                        || file.split('/').any(files::is_litter));
                // A folder is a submodule at another commit, unless it has taken a file's place.
                if !is_stray && (how.contains('D') || !source.join(&folder).join(&file).is_dir()) {
                    changed.insert(folder.join(file), (!is_new).then(|| folder.clone()));
                }
            }
        }
        Some(Self { source: source.into(), commit, changed })
    }

    /// Whether git would store a changed file's very bytes, and not convert its line ends.
    pub fn stores_as_it_is(&self, file: &Utf8Path) -> Result<bool> {
        let folder = self.changed.get(file).cloned().flatten().unwrap_or_default();
        let (sh, file) = (git::shell(&self.source.join(&folder))?, file.strip_prefix(&folder)?);
        let stored = git::read(cmd!(sh, "git hash-object -- {file}"))?;
        Ok(stored == git::read(cmd!(sh, "git hash-object --no-filters -- {file}"))?)
    }

    /// The files as their commit has them. `on_disk` has those that have not changed.
    pub fn committed(&self, names: &BTreeSet<&Utf8PathBuf>, on_disk: &Tree) -> Result<Tree> {
        let mut tree = Tree::new();
        let mut by_repository = BTreeMap::<&Utf8PathBuf, Vec<&Utf8PathBuf>>::new();
        for name in names.iter().copied() {
            match self.changed.get(name) {
                None => tree.extend(on_disk.get(name).map(|file| (name.clone(), file.clone()))),
                Some(Some(folder)) => by_repository.entry(folder).or_default().push(name),
                Some(None) => {}
            }
        }
        for (folder, names) in by_repository {
            // A checkout through an index of our own applies git's filters, and disturbs nothing.
            let (scratch, sh) = (files::Scratch::new()?, git::shell(&self.source.join(folder))?);
            let (index, top) = (scratch.path.join("index"), scratch.path.join("files"));
            let prefix = format!("{}/", top.join(folder).as_str().trim_end_matches(['/', '\\']));
            git::read_with_index(cmd!(sh, "git -c core.splitIndex=false read-tree HEAD"), &index)?;
            // A command line can hold only so many.
            for some in names.chunks(100) {
                let inside = some
                    .iter()
                    .map(|name| paths::with_slashes(name.strip_prefix(folder).unwrap_or(name)));
                git::read_with_index(
                    cmd!(sh, "git checkout-index --prefix={prefix} -- {inside...}"),
                    &index,
                )?;
            }
            tree.extend(disk::read_files(&top, names)?);
        }
        Ok(tree)
    }
}

/// Says so if the source is not at the commit that the series is for.
pub fn other_base(
    source: &Utf8Path,
    repository: Option<&Repository>,
    base: &str,
) -> Option<String> {
    let Some(Repository { commit, .. }) = repository else {
        return Some(format!(
            "the series is for commit {base}, and the source has no commit to compare with it"
        ));
    };
    let is_there = commit.starts_with(&base.to_lowercase())
        || git::commit(source, base).as_ref() == Some(commit);
    (!is_there).then(|| format!("the series is for commit {base}, but the source is at {commit}"))
}

/// Says so if `file` lies in a submodule that has not been checked out.
pub fn in_empty_submodule(
    source: &Utf8Path,
    submodules: &[Utf8PathBuf],
    file: &Utf8Path,
) -> Option<String> {
    submodules.iter().find_map(|submodule| {
        let is_empty = || files::list(&source.join(submodule)).unwrap_or_default().iter().all(|entry| entry.name == ".git");
        (file.starts_with(submodule) && is_empty()).then(|| format!("the submodule {submodule} is empty\nrun `git submodule update --init {submodule}` in the source"))
    })
}
