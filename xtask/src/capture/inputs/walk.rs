//! Listing the files of a tree that a build may read. Those that git ignores are among them.
//!
//! Left out are `.git`, editors' swap files, `__pycache__`, folders with a `CACHEDIR.TAG`, names that are
//! not UTF-8 and what `unread` names. Those, and files outside the source, go by cargo's mtimes. LLVM is
//! too large to hash: its source is known by its floor and the files that differ, and without git, like a
//! prebuilt LLVM, by sizes and times.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::unread::Patterns;
use crate::capture::settings::Settings;
use crate::host::stamp::Stamp;
use crate::host::{files, parallel, paths};
use crate::ui;

const MOST_FILES: usize = 1_000_000;
const DEEPEST: usize = 200;

#[derive(Default)]
pub struct Walk {
    pub files: Vec<Utf8PathBuf>,
    /// The folders that have a `Cargo.toml`.
    pub packages: BTreeSet<Utf8PathBuf>,
    /// Copies of LLVM's source. They are far larger than all the rest, and are not entered.
    pub llvm_sources: Vec<Utf8PathBuf>,
    /// The folders that have a `.git`: the source and its submodules.
    pub repositories: Vec<Utf8PathBuf>,
    is_inside_llvm: bool,
    /// Our own folders, and where links have already led.
    skipped: HashSet<Utf8PathBuf>,
    unread: Patterns,
}

impl Walk {
    pub fn of_source(settings: &Settings) -> Result<Self> {
        let mut walk = Self { unread: Patterns::of_settings(settings), ..Self::default() };
        // Any of these may lie inside the source.
        let ours = [settings.build_folder(), settings.target_dir.clone()];
        let given = [&settings.llvm, &settings.runtime, &settings.cargo_home];
        for folder in ours.iter().chain(given.into_iter().flatten()) {
            walk.skipped.insert(paths::resolve(folder)?);
        }
        walk.add_folder(&settings.source, 0)?;
        Ok(walk)
    }

    pub fn of_llvm_source(tree: &Utf8Path) -> Self {
        let mut walk = Self::default();
        walk.add_llvm_source(tree.into());
        walk
    }

    pub fn add_folder(&mut self, folder: &Utf8Path, depth: usize) -> Result<()> {
        ensure!(depth < DEEPEST, "`{folder}` is nested deeper than the limit of {DEEPEST} folders");
        let entries = entries(folder)?;
        let has = |name| entries.iter().any(|(entry, _)| entry.file_name() == Some(name));
        // The tag marks cargo's target folders and other caches.
        if depth > 0 && has("CACHEDIR.TAG") {
            return Ok(());
        }
        self.repositories.extend(has(".git").then(|| folder.into()));
        self.packages.extend(has("Cargo.toml").then(|| folder.into()));
        entries.into_iter().try_for_each(|entry| self.add(entry, depth + 1))
    }

    fn add(&mut self, (path, kind): TypedPath, depth: usize) -> Result<()> {
        let name = path.file_name().unwrap_or("");
        // Ninja rewrites its logs, and we ours, in a run that builds nothing.
        let is_log = self.is_inside_llvm && (name.starts_with('.') || name.ends_with(".log"));
        let is_ours =
            name.contains(".xtask-") || name.contains("-xtask-") || self.skipped.contains(&path);
        if is_log
            || is_ours
            || name == ".git"
            || files::is_litter(name)
            || self.unread.matches(&path)
        {
            return Ok(());
        }
        if kind.is_file() || kind.is_symlink() && path.is_file() {
            ensure!(
                self.files.len() < MOST_FILES,
                "the tree around `{path}` has more than the limit of {MOST_FILES} files\nname what no build reads under `unread` in xtask.toml"
            );
            self.files.push(path);
        } else if !self.is_inside_llvm && path.is_dir() && is_llvm_source(&path) {
            self.add_llvm_source(path);
        } else if kind.is_dir() || path.is_dir() && self.leads_somewhere_new(&path)? {
            self.add_folder(&path, depth)?;
        }
        Ok(())
    }

    fn add_llvm_source(&mut self, tree: Utf8PathBuf) {
        self.repositories.extend(tree.join(".git").exists().then(|| tree.clone()));
        self.llvm_sources.push(tree);
    }

    fn leads_somewhere_new(&mut self, link: &Utf8Path) -> Result<bool> {
        let real = paths::canonical(link)?;
        Ok(!link.starts_with(&real) && self.skipped.insert(real))
    }
}

/// Every file in LLVM's source, or in a build of it.
pub fn stamps_in_llvm(tree: &Utf8Path) -> Result<Vec<(Utf8PathBuf, Stamp)>> {
    let parts = parallel::map(&entries(tree)?, |entry| {
        let mut walk = Walk { is_inside_llvm: true, ..Walk::default() };
        walk.add(entry.clone(), 1)?;
        Ok(Vec::from_iter(
            walk.files.into_iter().filter_map(|file| Stamp::read(&file).map(|stamp| (file, stamp))),
        ))
    })?;
    Ok(parts.into_iter().flatten().collect())
}

type TypedPath = (Utf8PathBuf, std::fs::FileType);

/// The entries of a folder. Neither cargo nor rustc can name one whose name is not UTF-8.
fn entries(folder: &Utf8Path) -> Result<Vec<TypedPath>> {
    let mut entries = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        match Utf8PathBuf::from_path_buf(entry.path()) {
            Ok(path) => entries.push((path, entry.file_type()?)),
            Err(path) => ui::warn(format!(
                "{path:?} is left out of the audit, since its name is not UTF-8; rename it if the build reads it"
            )),
        }
    }
    entries.sort_unstable_by(|(a, _), (b, _)| a.as_str().cmp(b.as_str()));
    Ok(entries)
}

fn is_llvm_source(folder: &Utf8Path) -> bool {
    let name = folder.file_name().unwrap_or("").to_lowercase();
    name == "llvm-project" || name.contains("llvm") && folder.join(".git").exists()
}
