//! A cheap sign that a file is unchanged, which spares reading it.
//!
//! A file's *stamp* is its size, its inode and two times. The *mtime* is when it was written, but
//! tools such as tar set it back. The *ctime* is when anything about it changed, and no program can
//! set it. Windows has no ctime, so there a stamp never stands for the content.

use std::fs::Metadata;
use std::time::{SystemTime, UNIX_EPOCH};

use camino::Utf8Path;
use serde::{Deserialize, Serialize};

use super::os;

const SECOND: i64 = 1_000_000_000;

/// Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "(u64, i64, i64, u64)", into = "(u64, i64, i64, u64)")]
pub struct Stamp {
    pub size: u64,
    pub modified: i64,
    /// The ctime, or on Windows the mtime again.
    pub changed: i64,
    inode: u64,
}

impl Stamp {
    /// The stamp of what `path` leads to, or `None` if there is nothing.
    pub fn read(path: &Utf8Path) -> Option<Self> {
        path.metadata().ok().map(|metadata| Self::of(&metadata))
    }

    pub fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().map_or(0, nanoseconds);
        let (changed, inode) = os::change_time_and_inode(metadata).unwrap_or((modified, 0));
        Self { size: metadata.len(), modified, changed, inode }
    }

    /// Whether the file may have changed at `time` or later, by the file system's clock.
    pub fn changed_since(&self, time: i64) -> bool {
        // Some file systems count in steps of up to two seconds.
        let rounding = if self.changed % SECOND == 0 { 2 * SECOND } else { 0 };
        // A time in the future comes from an archive or another machine, not from a write just now.
        self.changed.saturating_add(rounding) >= time && self.changed < now() + 2 * SECOND
    }

    /// Whether any later write is sure to give another stamp. That is not so for a file that has
    /// only just been written: a second write within the same tick of the clock gets the same times.
    pub fn is_conclusive(&self) -> bool {
        os::HAS_CHANGE_TIME && !self.changed_since(now() - SECOND / 50)
    }
}

impl From<(u64, i64, i64, u64)> for Stamp {
    fn from((size, modified, changed, inode): (u64, i64, i64, u64)) -> Self {
        Self { size, modified, changed, inode }
    }
}

impl From<Stamp> for (u64, i64, i64, u64) {
    fn from(stamp: Stamp) -> Self {
        (stamp.size, stamp.modified, stamp.changed, stamp.inode)
    }
}

/// A file's mtime, or 0 if there is no such file.
pub fn modified(file: &Utf8Path) -> i64 {
    Stamp::read(file).map_or(0, |stamp| stamp.modified)
}

pub fn now() -> i64 {
    nanoseconds(SystemTime::now())
}

fn nanoseconds(time: SystemTime) -> i64 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i64,
        Err(before) => (before.duration().as_nanos() as i64).wrapping_neg(),
    }
}
