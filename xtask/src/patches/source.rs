//! The source as git sees it, submodules included: its commit, its files, and which have changed.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::cmd;

use super::disk::{self, Rewrite, Rewrites};
use super::stack::{differing, part_of};
use super::{Places, Series};
use crate::formats::line_ends;
use crate::host::git::blobs::{Blobs, File, Names, Tree};
use crate::host::{files, git, os, paths};

pub struct Source {
    pub folder: Utf8PathBuf,
    /// `None` if it is no repository, or has no commit yet.
    pub commit: Option<String>,
    submodules: Vec<Utf8PathBuf>,
}

/// Some files of the source.
#[derive(Clone, Default)]
pub struct Files {
    pub on_disk: Tree,
    /// As git would store them.
    pub now: Tree,
    pub committed: Tree,
}

/// How a path differs from its commit.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Edited,
    New,
    Unmerged,
    /// What `patch`, quilt, an editor or a killed run has left.
    Litter,
    /// What the `bitcode` program makes.
    Built,
    /// A submodule at another commit, or a repository that is none.
    Repository,
}

pub type Changes = BTreeMap<Utf8PathBuf, Change>;

impl Change {
    pub fn is_edit(self) -> bool {
        matches!(self, Self::Edited | Self::New | Self::Unmerged)
    }
}

impl Source {
    pub fn open(places: &Places) -> Result<Self> {
        let folder = places.source.clone();
        let mut commit = None;
        if folder.join(".git").exists() {
            let sh = git::shell(&folder)?;
            let head = git::output(cmd!(sh, "git rev-parse --verify --quiet HEAD"))?;
            // It fails in silence where there is no commit yet.
            let has_failed = !head.ending.succeeded() && !head.stderr.is_empty();
            ensure!(!has_failed, "git cannot read the source\n{}", head.stderr);
            commit = head.ending.succeeded().then(|| head.stdout.trim().into());
        }
        let mut submodules = git::submodules(&folder);
        submodules.extend(places.llvm_patches.as_ref().map(|_| Series::Llvm.top().into()));
        Ok(Self { folder, commit, submodules })
    }

    /// The source and each submodule that is checked out, at any depth, by their paths from its top.
    pub fn repositories(&self) -> Vec<Utf8PathBuf> {
        let mut found = Vec::from_iter(self.commit.as_ref().map(|_| Utf8PathBuf::new()));
        let mut done = 0;
        while let Some(outer) = found.get(done).cloned() {
            let inner =
                git::submodules(&self.folder.join(&outer)).into_iter().map(|name| outer.join(name));
            found.extend(inner.filter(|inner| *inner != outer && self.is_repository(inner)));
            done += 1;
        }
        found
    }

    fn is_repository(&self, folder: &Utf8Path) -> bool {
        self.folder.join(folder).join(".git").exists()
    }

    /// The repository that has a file. `None` if there is none, as in a submodule that was unpacked.
    pub fn repository_of<'a>(&self, file: &'a Utf8Path) -> Option<&'a Utf8Path> {
        self.commit.as_ref()?;
        let is_submodule = |folder: &Utf8Path| self.submodules.iter().any(|own| own == folder);
        let nearest = file
            .ancestors()
            .skip(1)
            .find(|folder| is_submodule(folder) || self.is_repository(folder))?;
        self.is_repository(nearest).then_some(nearest)
    }

    /// The names that git has, by repository, each from its repository's top.
    fn by_repository<'a>(
        &self,
        names: impl IntoIterator<Item = &'a Utf8PathBuf>,
    ) -> BTreeMap<&'a Utf8Path, Names> {
        let mut sorted = BTreeMap::<&Utf8Path, Names>::new();
        for name in names {
            if let Some(folder) = self.repository_of(name) {
                sorted
                    .entry(folder)
                    .or_default()
                    .insert(name.strip_prefix(folder).unwrap_or(name).into());
            }
        }
        sorted
    }

    /// The commit that a commit of the source records for a repository, if it has that one.
    /// With `HEAD`, each submodule counts as it is checked out.
    pub fn commit_of(&self, repository: &Utf8Path, commit: &str) -> Result<Option<String>> {
        let outer = match self.repository_of(repository) {
            Some(outer) if commit != "HEAD" => outer,
            _ => return Ok(Some(commit.into())),
        };
        let (folder, name) = (self.folder.join(repository), repository.strip_prefix(outer)?);
        let recorded = self
            .commit_of(outer, commit)?
            .and_then(|commit| git::object(&self.folder.join(outer), &commit, name));
        let Some(id) = recorded else { return Ok(None) };
        ensure!(
            git::commit(&folder, &id).is_some(),
            "the submodule {repository} lacks the commit {id}\nrun `git fetch origin {id}` in `{folder}`"
        );
        Ok(Some(id))
    }

    /// Those of the files that a commit of the source has.
    pub fn in_commit(&self, commit: &str, names: &Names) -> Result<Tree> {
        let mut tree = Tree::new();
        for (folder, names) in self.by_repository(names) {
            let Some(commit) = self.commit_of(folder, commit)? else { continue };
            let files = Blobs::open(&self.folder.join(folder))?.in_commit(&commit, &names)?;
            tree.extend(files.into_iter().map(|(name, file)| (folder.join(name), file)));
        }
        Ok(tree)
    }

    /// `written` is what we last wrote. It answers where the disk keeps no modes.
    pub fn read(&self, names: &Names, written: &Tree) -> Result<Files> {
        let on_disk = disk::read_files(&self.folder, names)?;
        let committed = self.in_commit("HEAD", names)?;
        let mut now = on_disk.clone();
        let is_known = |name: &Utf8PathBuf| {
            let mut known = committed.get(name).into_iter().chain(written.get(name));
            known.any(|file| file.bytes == on_disk[name].bytes)
        };
        for (folder, names) in self.by_repository(on_disk.keys().filter(|name| !is_known(name))) {
            let stored = Blobs::open(&self.folder.join(folder))?.check_in(&names)?;
            for (name, bytes) in names.iter().zip(stored) {
                now.entry(folder.join(name)).or_default().bytes = Rc::new(bytes);
            }
        }
        let mut keeps_modes = BTreeMap::new();
        for (name, file) in &mut now {
            let last = written.get(name).or(committed.get(name));
            let repository = self.repository_of(name);
            // With no git to ask, a file that we wrote with LF may since have got CRLF.
            let was_lf = last.is_some_and(|last| !line_ends::has_crlf(&last.bytes));
            if repository.is_none() && was_lf && line_ends::is_all_crlf(&file.bytes) {
                file.bytes = Rc::new(line_ends::to_lf(&file.bytes));
            }
            let was_executable = last.is_some_and(|last| last.is_executable);
            if file.is_executable != was_executable
                && !*keeps_modes
                    .entry(repository.map(Utf8Path::to_path_buf))
                    .or_insert_with(|| self.keeps_modes(repository))
            {
                file.is_executable = was_executable;
            }
        }
        Ok(Files { on_disk, now, committed })
    }

    fn keeps_modes(&self, repository: Option<&Utf8Path>) -> bool {
        let setting = |folder: &Utf8Path| {
            let sh = git::shell(&self.folder.join(folder)).ok()?;
            git::read(cmd!(sh, "git config --type=bool core.fileMode")).ok()
        };
        !os::IS_WINDOWS && repository.and_then(setting).is_none_or(|value| value == "true")
    }

    /// What must be written so that `files` become `goal`. Git gives each file its form on disk.
    pub fn rewrites(&self, files: &Files, goal: &Tree) -> Result<Rewrites> {
        let due = differing(&files.now, goal);
        let mut new = part_of(goal, &due);
        for (folder, names) in self.by_repository(goal.keys().filter(|name| due.contains(*name))) {
            let tree =
                names.iter().map(|name| (name.clone(), goal[&folder.join(name)].clone())).collect();
            let written = Blobs::open(&self.folder.join(folder))?.check_out(&tree)?;
            for (name, bytes) in names.iter().zip(written) {
                new.entry(folder.join(name)).or_default().bytes = Rc::new(bytes);
            }
        }
        let mut rewrites = Rewrites::new();
        for name in due {
            let (old, mut new) = (files.on_disk.get(&name).cloned(), new.remove(&name));
            if let (Some(old), Some(now), Some(File { bytes, is_executable })) =
                (&old, files.now.get(&name), &mut new)
            {
                if *is_executable == now.is_executable {
                    *is_executable = old.is_executable;
                }
                if self.repository_of(&name).is_none() && old.bytes != now.bytes {
                    *bytes = Rc::new(line_ends::to_crlf(&line_ends::to_lf(bytes)));
                }
            }
            if old != new {
                rewrites.insert(name, Rewrite { old, new });
            }
        }
        Ok(rewrites)
    }

    /// What differs from its commit in each of these repositories.
    pub fn changes(&self, places: &Places, repositories: &[Utf8PathBuf]) -> Result<Changes> {
        let mut changes = Changes::new();
        for folder in repositories {
            for (file, how) in git::changes(&self.folder.join(folder), ".")? {
                let is_new = how.starts_with(['?', 'A']);
                let name = paths::tidy(&folder.join(&file));
                let change = match &*how {
                    "DD" | "AU" | "UD" | "UA" | "DU" | "AA" | "UU" => Change::Unmerged,
                    _ if places.is_built(&name) => Change::Built,
                    _ if is_new && is_litter(&file) => Change::Litter,
                    // Unless the folder has taken a file's place.
                    _ if !how.contains('D') && self.folder.join(&name).is_dir() => {
                        Change::Repository
                    }
                    _ if is_new => Change::New,
                    _ => Change::Edited,
                };
                changes.insert(name, change);
            }
        }
        Ok(changes)
    }

    /// The paths that `git ls-files` gives with these options, in every repository.
    fn list(&self, options: &[&str], pick: impl Fn(&str) -> Option<&str>) -> Result<Names> {
        let mut names = Names::new();
        for folder in self.repositories() {
            let sh = git::shell(&self.folder.join(&folder))?;
            let listed = git::read(cmd!(sh, "git ls-files -z {options...}"))?;
            names.extend(
                listed
                    .split_terminator('\0')
                    .filter_map(&pick)
                    .map(|name| paths::tidy(&folder.join(name))),
            );
        }
        Ok(names)
    }

    /// Like `changes`, in every repository, and with the files that git has been told not to look at.
    pub fn all_changes(&self, places: &Places) -> Result<Changes> {
        let mut changes = self.changes(places, &self.repositories())?;
        let mut unwatched =
            self.list(&["-v"], |line| line.strip_prefix(['h', 's', 'S'])?.get(1..))?;
        unwatched.retain(|name| {
            self.folder.join(name).symlink_metadata().is_ok_and(|found| found.is_file())
        });
        let files = self.read(&unwatched, &Tree::new())?;
        for name in differing(&files.now, &files.committed) {
            let change = if places.is_built(&name) { Change::Built } else { Change::Edited };
            changes.insert(name, change);
        }
        Ok(changes)
    }

    /// Those of the files that are in Git LFS.
    pub fn in_lfs<'a>(&self, names: impl Iterator<Item = &'a Utf8PathBuf>) -> Result<Names> {
        let mut found = Names::new();
        for (folder, names) in self.by_repository(names) {
            found.extend(
                Blobs::open(&self.folder.join(folder))?
                    .in_lfs(&names)?
                    .iter()
                    .map(|name| folder.join(name)),
            );
        }
        Ok(found)
    }

    /// The files that git ignores. A folder stands for all that is in it.
    pub fn ignored(&self) -> Result<Names> {
        self.list(&["--others", "--ignored", "--exclude-standard", "--directory"], |name| {
            Some(name)
        })
    }

    /// Says so if `file` lies in a submodule that has not been checked out.
    pub fn in_empty_submodule(&self, file: &Utf8Path) -> Option<String> {
        let submodule = self.submodules.iter().find(|submodule| file.starts_with(submodule))?;
        let entries = files::list(&self.folder.join(submodule)).unwrap_or_default();
        entries.iter().all(|entry| entry.name == ".git").then(|| {
            format!("the submodule {submodule} is empty\nrun `git submodule update --init {submodule}` in the source")
        })
    }

    /// A submodule that has a file of this name, which the source has not.
    pub fn submodule_with(&self, file: &Utf8Path) -> Option<&Utf8PathBuf> {
        let has = |folder: &Utf8Path| self.folder.join(folder).join(file).exists();
        self.submodules.iter().find(|submodule| has(submodule) && !has("".into()))
    }
}

fn is_litter(file: &str) -> bool {
    let is_reject = file.ends_with(".rej") || file.ends_with(".orig");
    is_reject
        || file.contains(".xtask-")
        || file.starts_with(".pc/")
        || file.split('/').any(files::is_litter)
}
