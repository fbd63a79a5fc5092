//! The *inputs*: all that a build may read, with a digest of each, at one moment.
//!
//! Whatever is made from them keeps the [`Digests`] that it was made from: a unit of cargo's, a
//! bitcode file, or a prebuilt LLVM. It is out of date if one that it could have read is [`differing`].
//! Times are asked only about what was made while we were not looking.

pub mod bitcode;
pub mod llvm;
pub mod tools;
pub mod unread;
pub mod upstream;
pub mod walk;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::build::metadata::Workspace;
use super::settings::Settings;
use crate::formats::digest::{Hasher, Sha256};
use crate::host::git::repository::Id;
use crate::host::stamp::Stamp;
use crate::host::{files, os, parallel, paths};
use upstream::Upstream;
use walk::Walk;

pub type Digests = BTreeMap<Utf8PathBuf, Sha256>;

#[derive(Default)]
pub struct Inputs {
    /// By their absolute paths. Each is a file or, since those are too large to read, a tree of LLVM.
    pub digests: Digests,
    pub llvm_sources: Vec<Utf8PathBuf>,
    /// Upstream's commit in each repository.
    pub floors: BTreeMap<Utf8PathBuf, Id>,
    /// Each file that differs from its floor, with git's letters for how.
    pub changes: BTreeMap<Utf8PathBuf, String>,
}

impl Inputs {
    /// Those of the source and of the packages outside it, and the prebuilt LLVM.
    pub fn take(settings: &Settings, workspace: &Workspace) -> Result<Self> {
        let mut walk = Walk::of_source(settings)?;
        for package in workspace.packages_on_disk() {
            if !walk.packages.contains(package.folder()) {
                walk.add_folder(package.folder(), 0)?;
            }
        }
        let mut inputs = Self::of_walk(walk, settings.patches.base.as_deref())?;
        if let Some(folder) = settings.llvm.as_deref().filter(|folder| folder.is_dir()) {
            inputs.digests.insert(folder.into(), digest_of_stamps(folder)?);
        }
        Ok(inputs)
    }

    /// `base` is the setting.
    pub fn of_walk(walk: Walk, base: Option<&str>) -> Result<Self> {
        let Upstream { floors, changes } = Upstream::compare(&walk.repositories, base)?;
        let mut digests = Digests::new();
        let mut files = walk.files;
        for tree in &walk.llvm_sources {
            // Git knows a tree by its content: its floor, and the files that differ from that.
            let Some(floor) = floors.get(tree) else {
                digests.insert(tree.clone(), digest_of_stamps(tree)?);
                continue;
            };
            digests.insert(tree.clone(), Sha256::of(&floor.0));
            for file in changes.keys().filter(|file| {
                file.starts_with(tree) && *file != tree && !unread::is_of_an_editor(file)
            }) {
                if file.is_file() {
                    files.push(file.clone());
                } else {
                    digests.insert(file.clone(), Sha256::of("no file"));
                }
            }
        }
        let hashed = parallel::map(&files, |file| files::sha256(file))?;
        digests.extend(files.into_iter().zip(hashed));
        Ok(Self { digests, llvm_sources: walk.llvm_sources, floors, changes })
    }

    /// Those that `folder` is or holds, by their paths from there.
    pub fn below(&self, folder: &Utf8Path) -> Digests {
        let from_there = self.digests.range(folder.to_path_buf()..);
        from_there
            .map_while(|(path, digest)| Some((path.strip_prefix(folder).ok()?.into(), *digest)))
            .collect()
    }

    pub fn is_of_llvm(&self, path: &Utf8Path) -> bool {
        self.llvm_sources.iter().any(|tree| path.starts_with(tree))
    }
}

/// Of the names, sizes and times of all files in a tree of LLVM.
fn digest_of_stamps(tree: &Utf8Path) -> Result<Sha256> {
    let mut hasher = Hasher::default();
    for (file, stamp) in walk::stamps_in_llvm(tree)? {
        hasher.update(&file.as_str().as_bytes()[tree.as_str().len()..]);
        hasher.update(
            [stamp.size as i64, stamp.modified, stamp.changed].map(i64::to_le_bytes).as_flattened(),
        );
    }
    Ok(hasher.finish())
}

/// When a file was last written. Tools such as tar set its mtime back, and none can set its ctime.
pub struct Written {
    pub file: Utf8PathBuf,
    pub modified: i64,
    pub changed: i64,
}

impl Written {
    /// Of an input, or of each file in it. There is nothing for one that is gone, or is known by its commit.
    pub fn of(input: &Utf8Path) -> Vec<Self> {
        if input.is_dir() {
            let stamps = if input.join(".git").exists() {
                Vec::new()
            } else {
                walk::stamps_in_llvm(input).unwrap_or_default()
            };
            return stamps
                .into_iter()
                .map(|(file, stamp)| Self {
                    file,
                    modified: stamp.modified,
                    changed: stamp.changed,
                })
                .collect();
        }
        let Some(stamp) = Stamp::read(input) else { return Vec::new() };
        // A link may have been turned to a file that is old.
        let of_link = input.symlink_metadata().map_or(0, |link| Stamp::of(&link).changed);
        let changed = os::change_time(input).unwrap_or(stamp.changed.max(of_link));
        vec![Self { file: input.into(), modified: stamp.modified, changed }]
    }

    /// A file of the input that has changed since `time`, though make or ninja would not think so.
    pub fn backdated(input: &Utf8Path, time: i64) -> Option<Utf8PathBuf> {
        Self::of(input)
            .into_iter()
            .find(|written| written.changed > time && written.modified <= time)
            .map(|written| written.file)
    }

    /// The file to name for an input that has changed.
    pub fn latest(input: &Utf8Path) -> Utf8PathBuf {
        Self::of(input)
            .into_iter()
            .max_by_key(|written| written.changed)
            .map_or(input.into(), |written| written.file)
    }
}

/// How reports spell a file.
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
