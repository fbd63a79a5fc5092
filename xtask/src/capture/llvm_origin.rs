//! What a prebuilt LLVM was built from. Cargo only links it, so nothing else notices when an edit or
//! a patch of LLVM's source has not been built.

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::fingerprint::{Fingerprint, Input};
use crate::formats::digest::Sha256;
use crate::host::stamp::{self, Stamp};
use crate::host::{files, paths, stage};
use crate::ui;

const FORMAT_VERSION: u32 = 1;
/// In the build folder. As a dot-file, it is no part of that folder's fingerprint.
const FILE: &str = ".xtask-origin.json";

/// LLVM's source, as `build-llvm` found it at `time`.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    version: u32,
    digest: Sha256,
    time: i64,
}

impl Origin {
    /// For the start of a build. Fails for a change that ninja, which goes by mtimes, would pass over.
    pub fn of_source(tree: &Utf8Path, llvm: &Utf8Path) -> Result<Self> {
        let (time, source) = (stamp::now(), Input::of_llvm_source(tree)?);
        let earlier = Self::read(llvm).filter(|earlier| earlier.digest != source.digest);
        if let Some((earlier, latest)) = earlier.zip(Stamp::read(&source.name)) {
            ensure!(
                latest.changed < earlier.time || latest.modified > earlier.time,
                "`{}` has changed under an old mtime, so ninja would not compile it\ntouch it, and any file that came with it, and run again",
                source.name
            );
        }
        Ok(Self { version: FORMAT_VERSION, digest: source.digest, time })
    }

    /// For when that build has succeeded.
    pub fn save(&self, llvm: &Utf8Path) -> Result<()> {
        stage::write_json(&llvm.join(FILE), self)
    }

    fn read(llvm: &Utf8Path) -> Option<Self> {
        files::read_json::<Self>(&llvm.join(FILE), files::MIB)
            .filter(|saved| saved.version == FORMAT_VERSION)
    }
}

/// The source that cmake was given for a build folder. `None` if it is no such folder.
pub fn cmake_source(llvm: &Utf8Path) -> Option<Utf8PathBuf> {
    let cache = files::read_text(&llvm.join("CMakeCache.txt"), 16 * files::MIB).ok()?;
    let named = cache.lines().find_map(|line| line.strip_prefix("CMAKE_HOME_DIRECTORY:INTERNAL="));
    Some(named.unwrap_or("").into())
}

pub fn warn_if_outdated(llvm: &Utf8Path, fingerprint: &Fingerprint) {
    let built_from = cmake_source(llvm).and_then(|folder| paths::canonical(&folder).ok());
    let tree = fingerprint.llvm_sources.iter().find(|tree| {
        built_from
            .as_ref()
            .zip(paths::canonical(tree).ok())
            .is_some_and(|(folder, tree)| folder.starts_with(tree))
    });
    let Some((tree, prebuilt)) = tree.zip(fingerprint.prebuilt_llvm.as_ref()) else { return };
    let source = &fingerprint.source[tree];
    // Of a build by other means only the mtimes tell.
    if Origin::read(llvm)
        .map_or(source.modified > prebuilt.modified, |origin| origin.digest != source.digest)
    {
        ui::warn(format!(
            "LLVM's source has changed since `{llvm}` was built, last `{}`, and the library will lack that change\nrun `cargo xtask build-llvm`, and capture again",
            source.name
        ));
    }
}
