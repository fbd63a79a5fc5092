//! The *journal* of a rebase that is under way. It has all that is needed to go on or to go back, and
//! is written before each thing that it announces.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::moves::Moves;
use crate::formats::digest::Sha256;
use crate::host::git::blobs::Names;
use crate::patches::PatchName;
use crate::patches::disk::Rewrites;
use crate::patches::edition::Diffs;
use crate::patches::store::{Store, StoredFile, StoredRewrites};

pub const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Journal {
    pub version: u64,
    /// Of the series' files, which stay as they are until the end.
    pub series: Sha256,
    /// The commit that the series fits, and the one that it moves to.
    pub origin: String,
    pub onto: String,
    pub moves: Moves,
    /// Each file that git could not give back, as it was on disk.
    pub original: BTreeMap<Utf8PathBuf, StoredFile>,
    /// What git ignored when it began.
    pub ignored: Names,
    /// The patches whose conflicts the user has resolved.
    pub resolved: Vec<PatchName>,
    /// The new changes of the patches that have been replayed.
    pub diffs: Vec<(PatchName, Sha256)>,
    pub phase: Phase,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// We are writing the source. Found on a later run, it means a kill.
    Writing,
    /// The user is resolving a conflict.
    Stopped,
    /// The source is done. We are writing the series' files.
    Publishing(StoredRewrites),
    /// The source is on its way back.
    Aborting,
}

impl Journal {
    pub fn read(store: &Store) -> Result<Self> {
        serde_json::from_value(store.read_index(FORMAT_VERSION)?).with_context(|| {
            format!("the rebase's journal is damaged\nremove `{}`, check out the commit that the series is for, and apply it", store.folder)
        })
    }

    pub fn enter(&mut self, phase: Phase, store: &Store) -> Result<()> {
        self.phase = phase;
        store.write_index(self)
    }

    pub fn diffs(&self, store: &Store) -> Result<Diffs> {
        self.diffs.iter().map(|(patch, digest)| Ok((patch.clone(), store.get(*digest)?))).collect()
    }

    pub fn set_diffs(&mut self, diffs: &Diffs, store: &mut Store) -> Result<()> {
        self.diffs = diffs
            .iter()
            .map(|(patch, diff)| Ok((patch.clone(), store.put(diff)?)))
            .collect::<Result<_>>()?;
        Ok(())
    }

    /// The rewrites of the series' files, once they have been announced.
    pub fn publication(&self, store: &Store) -> Result<Rewrites> {
        match &self.phase {
            Phase::Publishing(files) => store.get_rewrites(files),
            Phase::Writing | Phase::Stopped | Phase::Aborting => Ok(Rewrites::new()),
        }
    }
}
