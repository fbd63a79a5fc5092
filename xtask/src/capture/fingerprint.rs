//! The *fingerprint*: the content of the source and of the prebuilt LLVM at one moment.
//!
//! It gives the digest in the report, the reason for a rebuild and, taken again after the build,
//! the files that changed meanwhile. Each of its *inputs* is a file, or a whole tree of LLVM, which
//! is too large to read and so is known by its files' names, sizes and times.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::metadata::Workspace;
use super::settings::Settings;
use super::walk::{self, Walk};
use crate::formats::digest::{Hasher, Sha256};
use crate::host::stamp::Stamp;
use crate::host::{files, parallel, paths};

#[derive(Clone, PartialEq)]
pub struct Input {
    pub digest: Sha256,
    /// The file to name when this input has changed: itself, or the last to change in its tree.
    pub name: Utf8PathBuf,
    /// That file's mtime and ctime.
    pub modified: i64,
    pub changed: i64,
}

impl Input {
    pub fn of_file(file: &Utf8Path, stamp: Stamp) -> Result<Self> {
        let (modified, changed) = (stamp.modified, stamp.changed);
        Ok(Self { digest: files::sha256(file)?, name: file.into(), modified, changed })
    }

    pub fn of_llvm_source(folder: &Utf8Path) -> Result<Self> {
        // Not by ctime: a `chown` must not pass for an edit that costs an hour's build.
        Self::of_tree(folder, |stamp| [stamp.modified; 2])
    }

    /// `known_by` picks what stands for a file's content.
    fn of_tree(folder: &Utf8Path, known_by: fn(Stamp) -> [i64; 2]) -> Result<Self> {
        let parts = parallel::map(&walk::entries(folder)?, |entry| {
            let (files, mut hasher) = (Walk::of_llvm(entry)?.files, Hasher::default());
            for (file, stamp) in &files {
                hasher.update(&file.as_str().as_bytes()[folder.as_str().len()..]);
                hasher.update(&stamp.size.to_le_bytes());
                hasher.update(known_by(*stamp).map(i64::to_le_bytes).as_flattened());
            }
            let latest = files.into_iter().max_by_key(|(_, stamp)| stamp.changed);
            Ok(latest.map(|(file, stamp)| (hasher.finish(), file, stamp)))
        })?;
        let digests: Vec<_> = parts.iter().flatten().map(|(digest, ..)| digest).collect();
        let digest = Sha256::of_value(&digests)?;
        let (name, [modified, changed]) = (parts.into_iter().flatten())
            .max_by_key(|(.., stamp)| stamp.changed)
            .map_or((folder.into(), [0, 0]), |(_, file, stamp)| (file, known_by(stamp)));
        Ok(Self { digest, name, modified, changed })
    }
}

pub struct Fingerprint {
    /// The source's files and copies of LLVM's source, and the packages that lie outside it.
    pub source: BTreeMap<Utf8PathBuf, Input>,
    pub llvm_sources: Vec<Utf8PathBuf>,
    pub repositories: Vec<Utf8PathBuf>,
    pub prebuilt_llvm: Option<Input>,
}

impl Fingerprint {
    pub fn take(settings: &Settings, workspace: &Workspace) -> Result<Self> {
        let mut walk = Walk::of_source(settings)?;
        for package in workspace.packages_on_disk() {
            if !walk.manifests.contains(&package.manifest_path) {
                walk.add_folder(package.folder(), 0)?;
            }
        }
        let files = walk.files;
        let inputs = parallel::map(&files, |(file, stamp)| Input::of_file(file, *stamp))?;
        let mut source = BTreeMap::from_iter(files.into_iter().map(|(file, _)| file).zip(inputs));
        for folder in &walk.llvm_sources {
            source.insert(folder.clone(), Input::of_llvm_source(folder)?);
        }
        let prebuilt_llvm = (settings.llvm.as_ref().filter(|llvm| llvm.is_dir()))
            .map(|llvm| Input::of_tree(llvm, |stamp| [stamp.modified, stamp.changed]))
            .transpose()?;
        Ok(Self {
            source,
            llvm_sources: walk.llvm_sources,
            repositories: walk.repositories,
            prebuilt_llvm,
        })
    }

    /// Of the files that were read. Names start at `top`, so it is the same wherever the source lies.
    pub fn digest(&self, top: &Utf8Path) -> Result<Sha256> {
        let files = self.source.iter().filter(|(path, _)| !self.llvm_sources.contains(path));
        let named = files.map(|(file, input)| (name_from(top, file), input.digest));
        Sha256::of_value(&BTreeMap::from_iter(named))
    }

    /// The inputs that `path` is, holds, or lies in.
    pub fn inputs_at<'a>(&'a self, path: &'a Utf8Path) -> impl Iterator<Item = &'a Utf8PathBuf> {
        let from_there = self.source.range(path.to_path_buf()..).map(|(file, _)| file);
        let around = self.llvm_sources.iter().filter(move |tree| path.starts_with(tree));
        from_there.take_while(move |file| file.starts_with(path)).chain(around)
    }

    /// The files of the source that were written, added or removed since `earlier`.
    pub fn changes_since(&self, earlier: &Self) -> Vec<Utf8PathBuf> {
        let name = |path| self.source.get(&path).map_or(path, |input| input.name.clone());
        differing(&earlier.source, &self.source).into_iter().map(name).collect()
    }
}

/// How reports and records spell a file.
pub fn name_from(top: &Utf8Path, file: &Utf8Path) -> String {
    paths::with_slashes(&paths::relative(file, top))
}

/// The keys that only one map has, or that have different values.
pub fn differing<K: Ord + Clone, V: PartialEq>(
    a: &BTreeMap<K, V>,
    b: &BTreeMap<K, V>,
) -> BTreeSet<K> {
    let changed = a.iter().filter(|(key, value)| b.get(key) != Some(value)).map(|(key, _)| key);
    changed.chain(b.keys().filter(|key| !a.contains_key(key))).cloned().collect()
}
