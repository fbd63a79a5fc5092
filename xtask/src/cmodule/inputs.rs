//! A build's *inputs* as the cache stores them, and whether they still hold.
//!
//! They are the files that the build read, and the answers that it got where it only looked for a
//! file. Stamps spare most of the work: an unchanged file is not hashed again, and the names below an
//! unchanged folder are not looked up again.

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::formats::digest::Sha256;
use crate::host::stamp::Stamp;
use crate::host::{files, os};

/// Separates the names in a list. A list is stored as one string, which is quicker to read than
/// thousands of small ones, and a hit seldom needs to look inside it.
pub const NAME_SEPARATOR: &str = "//";

#[derive(Default, Serialize, Deserialize)]
pub struct Inputs {
    pub files: Vec<FileInput>,
    pub folders: Vec<FolderInput>,
}

#[derive(Serialize, Deserialize)]
pub struct FileInput {
    pub path: Utf8PathBuf,
    pub stamp: Stamp,
    /// `None` for a large program or shared library, which is known by its size and mtime.
    pub sha256: Option<Sha256>,
}

/// The files that were looked for below a folder, but not read.
#[derive(Serialize, Deserialize)]
pub struct FolderInput {
    pub path: Utf8PathBuf,
    /// As long as the folder has this stamp, none of the names has come or gone.
    /// `None` if they must be looked up every time.
    pub stamp: Option<Stamp>,
    pub absent: String,
    pub present: String,
}

pub enum Validity {
    Current,
    /// Only stamps had changed. They have been updated, and are worth saving.
    Restamped,
    /// Says what changed.
    Stale(String),
}

impl Inputs {
    /// Each place where a file was looked for in vain.
    pub fn absent(&self) -> impl Iterator<Item = Utf8PathBuf> {
        self.folders.iter().flat_map(|folder| {
            folder.absent.split_terminator(NAME_SEPARATOR).map(|name| folder.path.join(name))
        })
    }

    pub fn check(&mut self) -> Validity {
        let mut validity = Validity::Current;
        for file in &mut self.files {
            let path = &file.path;
            let Some(now) = Stamp::read(path) else {
                return Validity::Stale(format!("`{path}` is gone"));
            };
            let same = match file.sha256 {
                None => (now.size, now.modified) == (file.stamp.size, file.stamp.modified),
                Some(_) if now == file.stamp && os::HAS_CHANGE_TIME => true,
                Some(digest) => {
                    if now.is_conclusive() {
                        (file.stamp, validity) = (now, Validity::Restamped);
                    }
                    files::sha256(path).is_ok_and(|actual| actual == digest)
                }
            };
            if !same {
                return Validity::Stale(format!("`{path}` changed"));
            }
        }
        for folder in self
            .folders
            .iter()
            .filter(|folder| folder.stamp.is_none() || Stamp::read(&folder.path) != folder.stamp)
        {
            for (names, existed) in [(&folder.absent, false), (&folder.present, true)] {
                let mut paths =
                    names.split_terminator(NAME_SEPARATOR).map(|name| folder.path.join(name));
                if let Some(path) = paths.find(|path| is_taken(path) != existed) {
                    return Validity::Stale(if existed {
                        format!("`{path}` is gone")
                    } else {
                        format!("`{path}` has appeared where the build looks")
                    });
                }
            }
        }
        validity
    }
}

/// Whether a compiler that looks here finds something. A precompiled header may be a folder.
pub fn is_taken(path: &Utf8Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() || path.extension() == Some("gch"))
}
