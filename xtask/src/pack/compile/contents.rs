//! The digests of the files that ZLUDA compiles with. They must not change during a run.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use crate::formats::digest::Sha256;
use crate::formats::switches::Switches;
use crate::host::stamp::Stamp;
use crate::host::{files, parallel};

const MOST_NAMED_FILES: usize = 10_000;

/// Each file's digest, or `None` for one that is not there.
pub type Digests = BTreeMap<Utf8PathBuf, Option<Sha256>>;

#[derive(Clone, Copy)]
struct Seen {
    stamp: Option<Stamp>,
    digest: Option<Sha256>,
}

#[derive(Default)]
pub struct Contents(Mutex<HashMap<Utf8PathBuf, Seen>>);

impl Contents {
    /// Fails for a file whose content is not what it was at the first call.
    pub fn of<'a>(&self, files: impl IntoIterator<Item = &'a Utf8PathBuf>) -> Result<Digests> {
        files.into_iter().map(|file| Ok((file.clone(), self.of_file(file)?))).collect()
    }

    fn of_file(&self, file: &Utf8Path) -> Result<Option<Sha256>> {
        let mut seen = parallel::lock(&self.0);
        let stamp = Stamp::read(file);
        let earlier = seen.get(file).copied();
        if let Some(earlier) = earlier.filter(|earlier| earlier.stamp == stamp) {
            return Ok(earlier.digest);
        }
        let digest = stamp.map(|_| files::sha256(file)).transpose()?;
        ensure!(
            earlier.is_none_or(|earlier| earlier.digest == digest),
            "`{file}` has changed while ZLUDA was compiling with it\nrun again, and leave it alone until the run has ended"
        );
        seen.insert(file.into(), Seen { stamp, digest });
        Ok(digest)
    }

    /// For each switch that names files or a folder, as `D4R_ZLUDA_EXTRA_BC` does, a digest of them.
    pub fn named_by(&self, switches: &Switches) -> Result<BTreeMap<String, Sha256>> {
        let mut digests = BTreeMap::new();
        for (key, value) in switches.without_variant().compared().0 {
            let named = files_in(&value).with_context(|| key.clone())?;
            if !named.is_empty() {
                digests.insert(key, Sha256::of_value(&self.of(&named)?)?);
            }
        }
        Ok(digests)
    }
}

/// The files that a value may stand for, as one path or as a list of them.
fn files_in(value: &str) -> Result<Vec<Utf8PathBuf>> {
    let listed = std::env::split_paths(value).filter_map(|path| path.try_into().ok());
    let mut paths = Vec::from_iter(listed.chain([Utf8PathBuf::from(value)]));
    let mut named = Vec::new();
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(files::list(&path)?.into_iter().map(|entry| entry.path));
        } else if path.is_file() {
            named.push(path);
        }
        ensure!(
            paths.len() + named.len() <= MOST_NAMED_FILES,
            "it names more than the limit of {MOST_NAMED_FILES} files\nname a folder that holds only what ZLUDA reads"
        );
    }
    Ok(named)
}
