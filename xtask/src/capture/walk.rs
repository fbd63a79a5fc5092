//! Listing the files of a tree that a build may read, which leaves out what git ignores, what
//! editors drop beside a file, and caches.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::cmd;

use super::settings::Settings;
use crate::host::stamp::Stamp;
use crate::host::{files, git, paths};
use crate::ui;

const MOST_FILES: usize = 1_000_000;
const DEEPEST: usize = 200;

#[derive(Default)]
pub struct Walk {
    pub files: Vec<(Utf8PathBuf, Stamp)>,
    /// The `Cargo.toml` files among them, which show the packages that have been walked.
    pub manifests: HashSet<Utf8PathBuf>,
    /// Copies of LLVM's source. They are far larger than all the rest, and are not entered.
    pub llvm_sources: Vec<Utf8PathBuf>,
    /// The folders that have a `.git`: the source and its submodules.
    pub repositories: Vec<Utf8PathBuf>,
    is_inside_llvm: bool,
    /// What is ignored, and where links have already led.
    skipped: HashSet<Utf8PathBuf>,
}

impl Walk {
    pub fn of_source(settings: &Settings) -> Result<Self> {
        let mut walk = Self::default();
        // Any of these may lie inside the source.
        let ours = [settings.build_folder(), settings.target_dir.clone()];
        let given = [&settings.llvm, &settings.runtime, &settings.cargo_home];
        for folder in ours.iter().chain(given.into_iter().flatten()) {
            walk.skipped.insert(paths::resolve(folder)?);
        }
        walk.add_folder(&settings.source, 0)?;
        Ok(walk)
    }

    /// A file or a folder in LLVM's source or in a build of it.
    pub fn of_llvm(path: &Utf8Path) -> Result<Self> {
        let mut walk = Self { is_inside_llvm: true, ..Self::default() };
        walk.add(path.into(), 0)?;
        Ok(walk)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.files.iter().map(|(path, _)| path)
    }

    pub fn add_folder(&mut self, folder: &Utf8Path, depth: usize) -> Result<()> {
        ensure!(depth < DEEPEST, "`{folder}` is nested deeper than the limit of {DEEPEST} folders");
        let entries = entries(folder)?;
        let has = |name| entries.iter().any(|entry| entry.file_name() == Some(name));
        // The tag marks cargo's target folders and other caches.
        if depth > 0 && has("CACHEDIR.TAG") {
            return Ok(());
        }
        if has(".git") && !self.is_inside_llvm {
            // Where git cannot say, nothing counts as ignored.
            self.skipped.extend(ignored_by_git(folder).unwrap_or_default());
            self.repositories.push(folder.into());
        }
        entries.into_iter().try_for_each(|entry| self.add(entry, depth + 1))
    }

    fn add(&mut self, path: Utf8PathBuf, depth: usize) -> Result<()> {
        let name = path.file_name().unwrap_or("");
        // Ninja rewrites its logs, and we ours, in a run that builds nothing.
        let is_log = self.is_inside_llvm && (name.starts_with('.') || name.ends_with(".log"));
        if is_log || name == ".git" || files::is_litter(name) || self.skipped.contains(&path) {
            return Ok(());
        }
        let Ok(metadata) = path.metadata() else { return Ok(()) };
        if metadata.is_file() {
            ensure!(
                self.files.len() < MOST_FILES,
                "the tree around `{path}` has more than the limit of {MOST_FILES} files"
            );
            self.manifests.extend((name == "Cargo.toml").then(|| path.clone()));
            self.files.push((path, Stamp::of(&metadata)));
        } else if !self.is_inside_llvm && metadata.is_dir() && is_llvm_source(&path) {
            self.repositories.extend(path.join(".git").exists().then(|| path.clone()));
            self.llvm_sources.push(path);
        } else if metadata.is_dir() && self.leads_somewhere_new(&path)? {
            self.add_folder(&path, depth)?;
        }
        Ok(())
    }

    fn leads_somewhere_new(&mut self, folder: &Utf8Path) -> Result<bool> {
        if !folder.is_symlink() {
            return Ok(true);
        }
        let real = paths::canonical(folder)?;
        Ok(!folder.starts_with(&real) && self.skipped.insert(real))
    }
}

/// The entries of a folder. Neither cargo nor rustc can name one whose name is not UTF-8.
pub fn entries(folder: &Utf8Path) -> Result<Vec<Utf8PathBuf>> {
    let mut entries = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        match Utf8PathBuf::from_path_buf(entry?.path()) {
            Ok(path) => entries.push(path),
            Err(path) => ui::warn(format!(
                "{path:?} is left out of the audit, since its name is not UTF-8; rename it if the build reads it"
            )),
        }
    }
    entries.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
    Ok(entries)
}

fn is_llvm_source(folder: &Utf8Path) -> bool {
    let name = folder.file_name().unwrap_or("").to_lowercase();
    name == "llvm-project" || name.contains("llvm") && folder.join(".git").exists()
}

fn ignored_by_git(repository: &Utf8Path) -> Result<Vec<Utf8PathBuf>> {
    let sh = git::shell(repository)?;
    let list =
        git::read(cmd!(sh, "git ls-files -z --others --ignored --exclude-standard --directory"))?;
    Ok(list.split_terminator('\0').map(|name| repository.join(name)).collect())
}
