//! The module cache on disk.
//!
//! An *entry* is the folder `v1/NAME-KEY/`, for one module under one key. Each folder in it is a
//! *build*: a module, and a `record.json` of what it was built from. A build's module never changes
//! once it is published, since a running Python may have it loaded.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::inputs::{Inputs, Validity};
use crate::formats::digest::{self, Sha256};
use crate::host::stage::{self, Stage};
use crate::host::{env, files, os, paths, project};

pub const RECORD: &str = "record.json";
const FORMAT_VERSION: u32 = 1;
const KEY_DIGITS: usize = 32;
/// Older builds under one key are no longer tried. They stay until they are pruned.
const MOST_BUILDS_TRIED: usize = 16;

/// What a hit must have in common with a build, by plain labels that `--explain` can name.
pub type KeyParts = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BuildRecord {
    version: u32,
    pub key: KeyParts,
    pub sha256: Sha256,
    pub load_checked: bool,
    /// `None` for a build that must not be reused.
    pub inputs: Option<Inputs>,
}

impl BuildRecord {
    pub fn new(key: KeyParts, sha256: Sha256, load_checked: bool, inputs: Option<Inputs>) -> Self {
        Self { version: FORMAT_VERSION, key, sha256, load_checked, inputs }
    }

    fn read(build: &Utf8Path) -> Option<Self> {
        let record: Self = files::read_json(&build.join(RECORD), 256 * files::MIB)?;
        (record.version == FORMAT_VERSION).then_some(record)
    }

    pub fn write(&self, build: &Utf8Path) -> Result<()> {
        stage::write_file(&build.join(RECORD), &serde_json::to_vec(self)?)
    }
}

pub struct Cache {
    pub folder: Utf8PathBuf,
}

pub struct Build {
    pub folder: Utf8PathBuf,
    /// The mtime of its record, which each hit sets.
    pub last_used: SystemTime,
}

pub enum Lookup {
    Hit {
        build: Utf8PathBuf,
        record: BuildRecord,
    },
    /// `reason` is why the latest build under the key does not serve, if there is one.
    Miss {
        reason: Option<String>,
        damaged: Vec<Utf8PathBuf>,
    },
}

impl Cache {
    /// `given`, else the variable's, else `build/module-cache` in a checkout, else the user's cache folder.
    pub fn locate(given: Option<&Utf8Path>, root: Option<&Utf8Path>) -> Result<Self> {
        let named = || env::var("XTASK_MODULE_CACHE").map(Utf8PathBuf::from);
        let folder = match given.map(Utf8PathBuf::from).or_else(named) {
            Some(folder) => folder,
            None => match project::find_root(root)? {
                Some(root) => root.join("build").join("module-cache"),
                None => os::user_cache_folder()
                    .context("there is no home folder for the cache\npass --cache-dir DIR")?
                    .join("xtask")
                    .join("module-cache"),
            },
        };
        Ok(Self { folder: paths::absolute(&folder)? })
    }

    fn versioned(&self) -> Utf8PathBuf {
        self.folder.join(format!("v{FORMAT_VERSION}"))
    }

    /// Where we keep what each Python has told us of itself, so that a hit need not start it.
    pub fn interpreters(&self) -> Utf8PathBuf {
        self.versioned().join("interpreters")
    }

    pub fn check_executable(&self) -> Result<()> {
        ensure!(
            !self.folder.ancestors().find(|folder| folder.exists()).is_some_and(os::is_noexec),
            "the cache `{}` is on a noexec file system, from which Python cannot load modules\npass --cache-dir with a folder elsewhere",
            self.folder
        );
        Ok(())
    }

    pub fn entry(&self, name: &str, key: &KeyParts) -> Result<CacheEntry> {
        Ok(CacheEntry {
            name: name.into(),
            folder: self
                .versioned()
                .join(format!("{name}-{}", Sha256::of_value(key)?.prefix(KEY_DIGITS))),
        })
    }

    /// Every entry. A folder that is not named like one is not ours, and is left out.
    pub fn entries(&self) -> Result<Vec<CacheEntry>> {
        let folders =
            if self.versioned().exists() { files::list(&self.versioned())? } else { Vec::new() };
        let entries =
            folders.into_iter().filter(|folder| folder.kind.is_dir()).filter_map(|folder| {
                let (name, key) = folder.name.split_once('-')?;
                (key.len() == KEY_DIGITS && digest::is_hex(key))
                    .then(|| CacheEntry { name: name.into(), folder: folder.path.clone() })
            });
        Ok(entries.collect())
    }

    /// Says in words how `key` differs from that of the module's latest build.
    pub fn explain_new_key(&self, name: &str, key: &KeyParts) -> String {
        let entries = self.entries().unwrap_or_default();
        let builds = entries.iter().filter(|entry| entry.name == name).flat_map(CacheEntry::builds);
        let Some(latest) = builds
            .max_by_key(|build| build.last_used)
            .and_then(|build| BuildRecord::read(&build.folder))
        else {
            return "it is not in the cache yet".into();
        };
        let labels: std::collections::BTreeSet<&String> =
            key.keys().chain(latest.key.keys()).collect();
        let changes = labels
            .into_iter()
            .filter(|label| key.get(*label) != latest.key.get(*label))
            .map(|label| {
                let [old, new] = [&latest.key, key]
                    .map(|parts| parts.get(label).map_or("nothing", String::as_str));
                if old.parse::<Sha256>().is_ok() {
                    format!("the {label} changed")
                } else {
                    format!("the {label} changed from {old} to {new}")
                }
            });
        changes.collect::<Vec<_>>().join("; ")
    }
}

/// The builds of one module under one key.
pub struct CacheEntry {
    pub name: String,
    pub folder: Utf8PathBuf,
}

impl CacheEntry {
    /// The most recently used first.
    pub fn builds(&self) -> Vec<Build> {
        let entries = files::list(&self.folder).unwrap_or_default().into_iter();
        let is_build = |entry: &files::DirEntry| {
            entry.kind.is_dir() && entry.name.len() == 16 && digest::is_hex(&entry.name)
        };
        let mut builds: Vec<Build> = entries
            .filter(is_build)
            .map(|entry| {
                let last_used =
                    entry.path.join(RECORD).metadata().and_then(|metadata| metadata.modified());
                Build { folder: entry.path, last_used: last_used.unwrap_or(SystemTime::UNIX_EPOCH) }
            })
            .collect();
        builds.sort_unstable_by_key(|build| std::cmp::Reverse(build.last_used));
        builds
    }

    /// Looks for a build whose inputs still hold. This takes no lock, and works in a read-only cache.
    pub fn find(&self, file_name: &str) -> Lookup {
        let mut reason = None;
        let mut damaged = Vec::new();
        for Build { folder: build, .. } in self.builds().into_iter().take(MOST_BUILDS_TRIED) {
            let Some(mut record) = BuildRecord::read(&build) else {
                damaged.push(build);
                continue;
            };
            match record
                .inputs
                .as_mut()
                .map_or(Validity::Stale("its last build could not be cached".into()), Inputs::check)
            {
                Validity::Stale(why) => reason = reason.or(Some(why)),
                _ if files::sha256(&build.join(file_name)).ok() != Some(record.sha256) => {
                    damaged.push(build)
                }
                validity => {
                    if matches!(validity, Validity::Restamped) {
                        let _ = record.write(&build);
                    }
                    let _ = std::fs::File::options()
                        .write(true)
                        .open(build.join(RECORD))
                        .and_then(|file| file.set_modified(SystemTime::now()));
                    return Lookup::Hit { build, record };
                }
            }
        }
        Lookup::Miss { reason, damaged }
    }

    /// The destination under which builds are staged. Its lock keeps `prune` away from a running build.
    pub fn staging_name(&self) -> Utf8PathBuf {
        self.folder.join("build")
    }

    /// Waits for any other builder of this key.
    pub fn begin(&self) -> Result<Stage> {
        Stage::begin(&self.staging_name())
    }

    /// Publishes under a name that no build has had, so a path that was handed out is never reused.
    pub fn publish(&self, stage: &Stage, record: &BuildRecord) -> Result<Utf8PathBuf> {
        record.write(stage.folder())?;
        stage.publish_as(&Sha256::of_value(&(record.sha256, crate::host::stamp::now()))?.prefix(16))
    }
}
