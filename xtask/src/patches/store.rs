//! A folder of our own, with an index in JSON and a file for each content, named by its digest.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use anyhow::{Result, ensure};
use camino::Utf8PathBuf;
use serde::Serialize;

use super::disk::{Rewrite, Rewrites};
use crate::formats::digest::Sha256;
use crate::host::git::blobs::{File, LARGEST_FILE, Tree};
use crate::host::{files, stage};

const INDEX: &str = "record.json";

/// A content's digest, and whether the file is executable. `None` stands for no file.
pub type StoredFile = Option<(Sha256, bool)>;

/// Each file's old and new version.
pub type StoredRewrites = BTreeMap<Utf8PathBuf, [StoredFile; 2]>;

pub struct Store {
    pub folder: Utf8PathBuf,
    /// What has been put since it was opened.
    written: HashSet<String>,
}

impl Store {
    pub fn open(folder: Utf8PathBuf) -> Self {
        Self { folder, written: HashSet::new() }
    }

    pub fn exists(&self) -> bool {
        self.folder.join(INDEX).exists()
    }

    /// The index, which is null if it is no JSON. It fails for another version than this one.
    pub fn read_index(&self, own_version: u64) -> Result<serde_json::Value> {
        let index: serde_json::Value =
            serde_json::from_slice(&files::read(&self.folder.join(INDEX), LARGEST_FILE)?)
                .unwrap_or_default();
        let version = index["version"].as_u64().unwrap_or(own_version);
        ensure!(
            version == own_version,
            "the record `{}` has version {version}, and this xtask reads version {own_version}\nupdate xtask",
            self.folder
        );
        Ok(index)
    }

    /// Contents go first and the index last, so a kill leaves the old state or the new one.
    pub fn write_index(&self, index: &impl Serialize) -> Result<()> {
        stage::write_json(&self.folder.join(INDEX), index)
    }

    pub fn get(&self, digest: Sha256) -> Result<Vec<u8>> {
        let path = self.folder.join(digest.to_string());
        let bytes = files::read_regular(&path, LARGEST_FILE)?;
        ensure!(Sha256::of(&bytes) == digest, "`{path}` has changed");
        Ok(bytes)
    }

    pub fn get_file(&self, stored: StoredFile) -> Result<Option<File>> {
        let Some((digest, is_executable)) = stored else { return Ok(None) };
        Ok(Some(File { bytes: Rc::new(self.get(digest)?), is_executable }))
    }

    pub fn get_tree(&self, stored: BTreeMap<Utf8PathBuf, StoredFile>) -> Result<Tree> {
        stored
            .into_iter()
            .map(|(name, file)| Ok((name, self.get_file(file)?.unwrap_or_default())))
            .collect()
    }

    pub fn get_rewrites(&self, stored: &StoredRewrites) -> Result<Rewrites> {
        let get = |(name, [old, new]): (&Utf8PathBuf, &[StoredFile; 2])| {
            Ok((name.clone(), Rewrite { old: self.get_file(*old)?, new: self.get_file(*new)? }))
        };
        stored.iter().map(get).collect()
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<Sha256> {
        let digest = Sha256::of(bytes);
        self.put_as(digest.to_string(), bytes).map(|()| digest)
    }

    pub fn put_as(&mut self, name: String, bytes: &[u8]) -> Result<()> {
        let path = self.folder.join(&name);
        if self.written.insert(name) && !std::fs::read(&path).is_ok_and(|stored| stored == bytes) {
            stage::write_file(&path, bytes)?;
        }
        Ok(())
    }

    pub fn put_file(&mut self, file: Option<&File>) -> Result<StoredFile> {
        file.map(|file| Ok((self.put(&file.bytes)?, file.is_executable))).transpose()
    }

    pub fn put_tree(&mut self, tree: &Tree) -> Result<BTreeMap<Utf8PathBuf, StoredFile>> {
        tree.iter().map(|(name, file)| Ok((name.clone(), self.put_file(Some(file))?))).collect()
    }

    pub fn put_rewrites(&mut self, rewrites: &Rewrites) -> Result<StoredRewrites> {
        let put = |(name, Rewrite { old, new }): (&Utf8PathBuf, &Rewrite)| {
            Ok((name.clone(), [self.put_file(old.as_ref())?, self.put_file(new.as_ref())?]))
        };
        rewrites.iter().map(put).collect()
    }

    /// Removes each content that has not been put since it was opened.
    pub fn prune(&self) -> Result<()> {
        for entry in files::list(&self.folder)? {
            if entry.name != INDEX && !self.written.contains(&entry.name) {
                let _ = std::fs::remove_file(entry.path);
            }
        }
        Ok(())
    }

    pub fn remove(&self) -> Result<()> {
        if self.folder.exists() {
            let _ = std::fs::remove_file(self.folder.join(INDEX));
            fs_err::remove_dir_all(&self.folder)?;
        }
        Ok(())
    }
}
