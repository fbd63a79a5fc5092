//! The *store*: what earlier runs have compiled, in `CACHE/packs-v2/TARGET/BUILD/SET/ID`.
//!
//! A *build* stands for the content of all that ZLUDA's process loads, and a *set* for its switches and
//! attributes. A module's folder is that of the attempt that compiled it, with a receipt added.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::zluda_cache::Cache;
use crate::formats::code_object::GpuArch;
use crate::formats::digest::{FatbinId, Sha256, is_hex};
use crate::host::stage::Stage;
use crate::host::{files, stamp};
use crate::pack::output::OldObject;

const MOST_BUILDS: usize = 3;
const MOST_SETS: usize = 32;
const MOST_MODULES: usize = 1000;
/// As many as a fatbin's id has.
const KEY_DIGITS: usize = 16;
/// The file whose mtime says when a build, a set or a module was last used.
const USED: &str = "used";
const FAILED: &str = "failed";

/// It is locked for as long as it is open.
pub struct Store {
    folder: Utf8PathBuf,
    /// Holds the attempts, so that what a killed run left is cleared.
    work: Stage,
    folders_made: AtomicUsize,
}

impl Store {
    pub fn open(cache: &Utf8Path) -> Result<Self> {
        let folder = cache.join("packs-v2");
        let work = Stage::begin(&folder.join("work"))?;
        remove(&folder.join(FAILED))?;
        Ok(Self { folder, work, folders_made: AtomicUsize::new(0) })
    }

    /// An empty folder that goes when the store is closed.
    pub fn new_folder(&self) -> Result<Utf8PathBuf> {
        let number = self.folders_made.fetch_add(1, Ordering::Relaxed);
        let folder = self.work.folder().join(number.to_string());
        fs_err::create_dir(&folder)?;
        Ok(folder)
    }

    /// Keeps the log of a failure until the next run.
    pub fn keep_log(&self, log: &Utf8Path, name: &str) -> Result<Utf8PathBuf> {
        let kept = self.folder.join(FAILED).join(format!("{name}.log"));
        fs_err::create_dir_all(self.folder.join(FAILED))?;
        fs_err::copy(log, &kept)?;
        Ok(kept)
    }

    pub fn build_folder(&self, target: &GpuArch, key: Sha256) -> Utf8PathBuf {
        self.folder.join(target.as_str()).join(key.prefix(KEY_DIGITS))
    }

    /// Whether any build has compiled this very object.
    pub fn holds(&self, object: &OldObject) -> bool {
        let targets = files::list(&self.folder).unwrap_or_default();
        let builds = targets.iter().flat_map(|target| keyed(&target.path));
        let sets = builds.flat_map(|build| keyed(&build));
        sets.filter_map(|set| Cache::file_in(&set.join(object.id.to_string())))
            .any(|file| Cache::open(&file, None).is_ok_and(|cache| cache.holds(object)))
    }
}

pub fn set_folder(build: &Utf8Path, key: Sha256) -> Utf8PathBuf {
    build.join(key.prefix(KEY_DIGITS))
}

/// Marks a build and some of its sets as used, and removes the others that have been unused for longest.
pub fn take_up(build: &Utf8Path, sets: &[Utf8PathBuf]) -> Result<()> {
    keep_latest(build, sets, MOST_SETS)?;
    keep_latest(build.parent().unwrap_or(build), &[build.into()], MOST_BUILDS)
}

/// The same for the modules of a set, of which each version of a DLL brings more.
pub fn trim<'a>(set: &Utf8Path, used: impl Iterator<Item = &'a FatbinId>) -> Result<()> {
    let used = used.map(|id| set.join(id.to_string())).filter(|folder| folder.is_dir());
    keep_latest(set, &Vec::from_iter(used), MOST_MODULES)
}

fn keep_latest(parent: &Utf8Path, used: &[Utf8PathBuf], most: usize) -> Result<()> {
    for folder in used {
        fs_err::create_dir_all(folder)?;
        fs_err::write(folder.join(USED), "\n")?;
    }
    let mut others = keyed(parent);
    let used = HashSet::<&Utf8PathBuf>::from_iter(used);
    others.retain(|folder| !used.contains(folder));
    others.sort_by_cached_key(|folder| Reverse(stamp::modified(&folder.join(USED))));
    others.iter().skip(most.saturating_sub(used.len())).try_for_each(|folder| remove(folder))
}

/// The builds, sets or modules in a folder.
fn keyed(folder: &Utf8Path) -> Vec<Utf8PathBuf> {
    let entries = files::list(folder).unwrap_or_default().into_iter();
    let is_key = |name: &str| name.len() == KEY_DIGITS && is_hex(name);
    entries
        .filter(|entry| entry.kind.is_dir() && is_key(&entry.name))
        .map(|entry| entry.path)
        .collect()
}

pub fn remove(folder: &Utf8Path) -> Result<()> {
    if folder.exists() {
        fs_err::remove_dir_all(folder)?;
    }
    Ok(())
}
