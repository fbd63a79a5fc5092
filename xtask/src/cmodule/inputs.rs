//! What a build read and what it looked for in vain, and whether all that still holds.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use crate::formats::digest::Sha256;
use crate::host::files;
use crate::host::stamp::Stamp;

/// Between the names of a list. It is one string because a hit seldom needs to look inside it.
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
    /// While it stays the same, no name has come or gone. `None` if it cannot vouch for that.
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
    pub fn check(&mut self) -> Validity {
        let mut validity = Validity::Current;
        for file in &mut self.files {
            let path = &file.path;
            let Some(now) = Stamp::read(path) else {
                return Validity::Stale(format!("`{path}` is gone"));
            };
            let same = match file.sha256 {
                None => (now.size, now.modified) == (file.stamp.size, file.stamp.modified),
                Some(_) if now == file.stamp && crate::host::os::HAS_CHANGE_TIME => true,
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
                if let Some(path) = paths.find(|path| path.is_file() != existed) {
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
