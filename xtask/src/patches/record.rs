//! The *record* of what we once wrote: each part that we applied, and each touched file without and
//! with the parts. It lies in the source's `.git` or, where there is none, in `build/`.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::disk::Rewrites;
use super::step::{self, Part};
use super::store::{Store, StoredFile, StoredRewrites};
use super::{PatchName, Places};
use crate::formats::digest::Sha256;
use crate::formats::patch;
use crate::host::git::blobs::Tree;
use crate::host::paths;
use crate::ui;

const FORMAT_VERSION: u64 = 1;

#[derive(Clone, Default)]
pub struct PatchRecord {
    /// The commit on which the series was last applied.
    pub commit: Option<String>,
    /// When patches were first applied.
    pub since: i64,
    pub parts: Vec<Rc<Part>>,
    pub base: Tree,
    pub patched: Tree,
    pub earlier: Vec<Earlier>,
    /// The files that a run was about to write. If they are still listed, it was killed.
    pub unfinished: Rewrites,
}

/// What one group had at some earlier time. Git may bring that back from a stash, or have it in a commit.
#[derive(Clone)]
pub struct Earlier {
    pub parts: Vec<Rc<Part>>,
    pub base: Tree,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    commit: Option<String>,
    since: i64,
    steps: Vec<StoredPart>,
    /// Each file's base and patched version.
    files: BTreeMap<Utf8PathBuf, [StoredFile; 2]>,
    #[serde(default)]
    earlier: Vec<StoredEarlier>,
    unfinished: StoredRewrites,
}

#[derive(Serialize, Deserialize)]
struct StoredEarlier {
    steps: Vec<StoredPart>,
    base: BTreeMap<Utf8PathBuf, StoredFile>,
}

#[derive(Serialize, Deserialize)]
struct StoredPart {
    #[serde(flatten)]
    patch: PatchName,
    sha256: Sha256,
    files: [Option<Utf8PathBuf>; 2],
    text: Sha256,
}

fn store(places: &Places) -> Store {
    let from_root = paths::with_slashes(&paths::relative(&places.source, &places.root));
    let name = format!("xtask-patches-{}", Sha256::of(from_root).prefix(8));
    let in_build = Store::open(places.root.join("build").join(name));
    let git = places.source.join(".git");
    if git.is_dir() && !in_build.exists() {
        Store::open(git.join("xtask-patches"))
    } else {
        in_build
    }
}

impl PatchRecord {
    /// A record that is damaged counts as none.
    pub fn read(places: &Places) -> Result<Self> {
        let store = store(places);
        if !store.exists() {
            return Ok(Self::default());
        }
        let stored = serde_json::from_value(store.read_index(FORMAT_VERSION)?);
        let read = stored.map_err(Into::into).and_then(|stored| Self::load(stored, &store));
        Ok(read.unwrap_or_else(|error| {
            ui::warn(format!(
                "the record `{}` is damaged, so only the files tell the state: {error:#}",
                store.folder
            ));
            Self::default()
        }))
    }

    fn load(stored: Stored, store: &Store) -> Result<Self> {
        let part = |StoredPart { patch, sha256, files, text }| -> Result<Rc<Part>> {
            let change =
                patch::parse(&store.get(text)?)?.changes.pop().context("a step is empty")?;
            Ok(Rc::new(Part::new(patch, sha256, files, change)?))
        };
        let parts = |stored: Vec<StoredPart>| stored.into_iter().map(part).collect::<Result<_>>();
        let mut record = Self {
            commit: stored.commit,
            since: stored.since,
            parts: parts(stored.steps)?,
            ..Self::default()
        };
        for StoredEarlier { steps, base } in stored.earlier {
            record.earlier.push(Earlier { parts: parts(steps)?, base: store.get_tree(base)? });
        }
        for (name, [base, patched]) in stored.files {
            record.base.extend(store.get_file(base)?.map(|file| (name.clone(), file)));
            record.patched.extend(store.get_file(patched)?.map(|file| (name, file)));
        }
        stored.unfinished.keys().try_for_each(|name| step::check_inside(name))?;
        record.unfinished = store.get_rewrites(&stored.unfinished)?;
        Ok(record)
    }

    pub fn write(&self, places: &Places) -> Result<()> {
        let mut store = store(places);
        if self.parts.is_empty() && self.earlier.is_empty() && self.unfinished.is_empty() {
            return store.remove();
        }
        store.put_as(".gitignore".into(), b"*\n")?;
        let mut stored = Stored {
            version: FORMAT_VERSION,
            commit: self.commit.clone(),
            since: self.since,
            steps: put_parts(&mut store, &self.parts)?,
            earlier: Vec::new(),
            files: BTreeMap::new(),
            unfinished: store.put_rewrites(&self.unfinished)?,
        };
        for Earlier { parts, base } in &self.earlier {
            stored.earlier.push(StoredEarlier {
                steps: put_parts(&mut store, parts)?,
                base: store.put_tree(base)?,
            });
        }
        for name in self.parts.iter().flat_map(|part| part.files()) {
            if !stored.files.contains_key(name) {
                let versions =
                    [store.put_file(self.base.get(name))?, store.put_file(self.patched.get(name))?];
                stored.files.insert(name.clone(), versions);
            }
        }
        store.write_index(&stored)?;
        store.prune()
    }
}

fn put_parts(store: &mut Store, parts: &[Rc<Part>]) -> Result<Vec<StoredPart>> {
    let put = |part: &Rc<Part>| {
        let (patch, files) = (part.patch.clone(), [part.old.clone(), part.new.clone()]);
        Ok(StoredPart {
            patch,
            sha256: part.patch_sha256,
            files,
            text: store.put(&part.change.text)?,
        })
    };
    parts.iter().map(put).collect()
}
