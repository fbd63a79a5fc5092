//! The files of a tree at one moment, so that a change during the build shows.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::metadata::Package;
use super::settings::Settings;
use crate::formats::digest::{Hasher, Sha256};
use crate::host::stamp::Stamp;
use crate::host::{files, parallel, paths};

const MOST_FILES: usize = 1_000_000;
const DEEPEST: usize = 200;

#[derive(Default)]
pub struct Snapshot {
    files: BTreeMap<Utf8PathBuf, Stamp>,
    /// Copies of LLVM's source, too large to hash or to list: a digest of each one's stamps.
    pub bulk: BTreeMap<Utf8PathBuf, Sha256>,
}

struct Walk<'a> {
    skipped: &'a [Utf8PathBuf],
    /// Folders that were entered through a link, or `None` to enter none.
    linked: Option<HashSet<Utf8PathBuf>>,
    /// Where to note LLVM submodules, or `None` to enter them.
    bulk: Option<Vec<Utf8PathBuf>>,
    count: usize,
}

impl Walk<'_> {
    fn plain() -> Self {
        Self { skipped: &[], linked: None, bulk: None, count: 0 }
    }

    fn visit(
        &mut self,
        folder: &Utf8Path,
        depth: usize,
        each: &mut dyn FnMut(Utf8PathBuf, Stamp),
    ) -> Result<()> {
        ensure!(depth < DEEPEST, "`{folder}` is nested deeper than the limit of {DEEPEST} folders");
        let entries = files::list(folder)?;
        // The tag marks cargo's target folders and other caches.
        if depth > 0 && entries.iter().any(|entry| entry.name == "CACHEDIR.TAG") {
            return Ok(());
        }
        for entry in entries {
            self.count += 1;
            ensure!(
                self.count <= MOST_FILES,
                "the tree around `{folder}` has more than the limit of {MOST_FILES} files"
            );
            if [".git", "__pycache__"].contains(&&*entry.name) {
                continue;
            }
            let Ok(metadata) = entry.path.metadata() else { continue };
            if metadata.is_file() {
                each(entry.path, Stamp::of(&metadata));
            } else if metadata.is_dir() && self.enters(&entry)? {
                self.visit(&entry.path, depth + 1, each)?;
            }
        }
        Ok(())
    }

    fn enters(&mut self, entry: &files::DirEntry) -> Result<bool> {
        let mut place = entry.path.clone();
        if entry.kind.is_symlink() {
            place = paths::canonical(&place)?;
            if entry.path.starts_with(&place)
                || !self.linked.as_mut().is_some_and(|linked| linked.insert(place.clone()))
            {
                return Ok(false);
            }
        }
        if self.skipped.contains(&place) {
            return Ok(false);
        }
        let is_llvm = || {
            entry.name == "llvm-project"
                || entry.name.to_lowercase().contains("llvm") && entry.path.join(".git").exists()
        };
        match &mut self.bulk {
            Some(bulk) if is_llvm() => bulk.push(entry.path.clone()),
            _ => return Ok(true),
        }
        Ok(false)
    }
}

impl Snapshot {
    pub fn of_llvm(llvm: &Utf8Path) -> Result<Self> {
        let mut snapshot = Self::default();
        Walk::plain().visit(llvm, 0, &mut |file, stamp| _ = snapshot.files.insert(file, stamp))?;
        Ok(snapshot)
    }

    /// The source, and the build's packages that lie outside it.
    pub fn of_source(settings: &Settings, packages: &[Package]) -> Result<Self> {
        let (mut snapshot, bulk) = Self::walk_source(settings, packages)?;
        for folder in bulk {
            let stamps = parallel::map(&files::list(&folder)?, |entry| {
                let mut hasher = Hasher::default();
                let mut add =
                    |file: Utf8PathBuf, stamp: Stamp| add_stamp(&mut hasher, &file, stamp);
                match Stamp::read(&entry.path) {
                    _ if entry.name == ".git" => {}
                    _ if entry.kind.is_dir() => Walk::plain().visit(&entry.path, 1, &mut add)?,
                    stamp => stamp.into_iter().for_each(|stamp| add(entry.path.clone(), stamp)),
                }
                Ok(hasher.finish())
            })?;
            snapshot.bulk.insert(folder, Sha256::of_value(&stamps)?);
        }
        Ok(snapshot)
    }

    pub fn of_source_without_llvm(settings: &Settings) -> Result<Self> {
        Ok(Self::walk_source(settings, &[])?.0)
    }

    fn walk_source(settings: &Settings, packages: &[Package]) -> Result<(Self, Vec<Utf8PathBuf>)> {
        // Any of these may lie inside the source.
        let build = settings.build_folder();
        let others = [
            Some(&build),
            Some(&settings.target_dir),
            settings.llvm.as_ref(),
            settings.runtime.as_ref(),
            settings.cargo_home.as_ref(),
        ];
        let skipped: Vec<_> = others
            .into_iter()
            .flatten()
            .map(|folder| paths::resolve(folder))
            .collect::<Result<_>>()?;
        let mut walk = Walk {
            skipped: &skipped,
            linked: Some(HashSet::new()),
            bulk: Some(Vec::new()),
            count: 0,
        };
        let mut snapshot = Self::default();
        let outside = packages
            .iter()
            .filter(|package| package.source.is_none())
            .map(Package::folder)
            .filter(|folder| !folder.starts_with(&settings.source));
        for folder in [&*settings.source].into_iter().chain(outside) {
            walk.visit(folder, 0, &mut |file, stamp| _ = snapshot.files.insert(file, stamp))?;
        }
        Ok((snapshot, walk.bulk.unwrap_or_default()))
    }

    pub fn files(&self) -> impl Iterator<Item = (&Utf8Path, Stamp)> {
        self.files.iter().map(|(file, stamp)| (&**file, *stamp))
    }

    pub fn hash_files(&self) -> Result<BTreeMap<Utf8PathBuf, Sha256>> {
        let files: Vec<_> = self.files.keys().collect();
        Ok(parallel::map(&files, |file| Ok(((*file).clone(), files::sha256(file)?)))?
            .into_iter()
            .collect())
    }

    pub fn stamps_digest(&self) -> Sha256 {
        let mut hasher = Hasher::default();
        self.files().for_each(|(file, stamp)| add_stamp(&mut hasher, file, stamp));
        hasher.finish()
    }

    /// What was written, added or removed since `earlier`.
    pub fn changes_since(&self, earlier: &Self) -> BTreeSet<Utf8PathBuf> {
        differing(&earlier.files, &self.files)
            .into_iter()
            .chain(differing(&earlier.bulk, &self.bulk))
            .collect()
    }
}

fn add_stamp(hasher: &mut Hasher, file: &Utf8Path, stamp: Stamp) {
    hasher.update(file.as_str().as_bytes());
    hasher.update(
        [stamp.size as i64, stamp.modified, stamp.changed].map(i64::to_le_bytes).as_flattened(),
    );
}

/// The keys that only one map has, or that have different values.
pub fn differing<K: Ord + Clone, V: PartialEq>(
    a: &BTreeMap<K, V>,
    b: &BTreeMap<K, V>,
) -> BTreeSet<K> {
    let changed = a.iter().filter(|(key, value)| b.get(key) != Some(value)).map(|(key, _)| key);
    changed.chain(b.keys().filter(|key| !a.contains_key(key))).cloned().collect()
}
