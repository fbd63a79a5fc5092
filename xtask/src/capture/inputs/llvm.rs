//! What a prebuilt LLVM was built from. Cargo only links it, so nothing else notices when an edit or
//! a patch of LLVM's source has not been built.

use anyhow::{Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::walk::{self, Walk};
use super::{Digests, Inputs, Written, differing};
use crate::host::{files, paths, stage, stamp};

const FORMAT_VERSION: u32 = 2;
/// In the build folder. As a dot-file, it is no part of that folder's digest.
const FILE: &str = ".xtask-origin.json";

#[derive(Serialize, Deserialize)]
pub struct Origin {
    version: u32,
    /// LLVM's source when the last finished build began, by paths from its top.
    source: Digests,
    began: i64,
    /// The latest mtime in the folder when `build-llvm` ended. `None` if it has not succeeded.
    finished: Option<i64>,
}

impl Origin {
    /// For the start of a build. Fails for a change that ninja, which goes by mtimes, would pass over.
    pub fn begin(tree: &Utf8Path, llvm: &Utf8Path) -> Result<Self> {
        let (began, source) =
            (stamp::now(), Inputs::of_walk(Walk::of_llvm_source(tree))?.below(tree));
        let new = Self { version: FORMAT_VERSION, source, began, finished: None };
        let Some(last) = Self::read(llvm) else { return new.save(llvm).map(|()| new) };
        let changed = differing(&last.source, &new.source);
        if let Some(file) =
            changed.iter().find_map(|name| Written::backdated(&tree.join(name), last.began))
        {
            bail!(
                "`{file}` has changed under an old mtime, so ninja would not compile it\ntouch it, and any file that came with it, and run again"
            );
        }
        Self { finished: None, ..last }.save(llvm).map(|()| new)
    }

    pub fn finish(self, llvm: &Utf8Path) -> Result<()> {
        Self { finished: Some(latest_mtime(llvm)?.1), ..self }.save(llvm)
    }

    fn save(&self, llvm: &Utf8Path) -> Result<()> {
        stage::write_json(&llvm.join(FILE), self)
    }

    fn read(llvm: &Utf8Path) -> Option<Self> {
        files::read_json::<Self>(&llvm.join(FILE), 64 * files::MIB)
            .filter(|saved| saved.version == FORMAT_VERSION)
    }
}

/// The source that cmake was given for a build folder. `None` if it is no such folder.
pub fn cmake_source(llvm: &Utf8Path) -> Option<Utf8PathBuf> {
    let cache = files::read_text(&llvm.join("CMakeCache.txt"), 16 * files::MIB).ok()?;
    let named = cache.lines().find_map(|line| line.strip_prefix("CMAKE_HOME_DIRECTORY:INTERNAL="));
    Some(named.unwrap_or("").into())
}

/// Says what the prebuilt `llvm` lacks of the source's `tree`, and how to mend that.
/// `patched` is a file there that the series or the user has changed.
pub fn what_it_lacks(
    llvm: &Utf8Path,
    tree: &Utf8Path,
    inputs: &Inputs,
    patched: Option<&Utf8Path>,
) -> Result<Option<String>> {
    let (source, built) = (inputs.below(tree), latest_mtime(llvm)?.1);
    let origin = Origin::read(llvm);
    let is_as_we_left_it =
        |origin: &&Origin| origin.finished.is_some_and(|finished| built <= finished);
    let changed =
        origin.as_ref().filter(is_as_we_left_it).map(|origin| differing(&origin.source, &source));
    if changed.as_ref().is_some_and(|changed| changed.is_empty()) {
        return Ok(None);
    }
    let built_from = cmake_source(llvm).and_then(|folder| paths::canonical(&folder).ok());
    if !built_from
        .is_some_and(|folder| paths::canonical(tree).is_ok_and(|tree| folder.starts_with(tree)))
    {
        return Ok(patched.map(|file| {
            format!("`{llvm}` was not built from this source, so it cannot have the change of `{file}`\nset `llvm` in xtask.toml to a new folder, and run `cargo xtask build-llvm`")
        }));
    }
    let missed = match changed {
        Some(mut changed) => changed.pop_last().map(|name| Written::latest(&tree.join(name))),
        None if origin.is_some_and(|origin| origin.finished.is_none()) => {
            return Ok(Some(format!(
                "the last build of `{llvm}` has not finished\nrun `cargo xtask build-llvm`"
            )));
        }
        // Of a build by other means only the times tell.
        None => {
            let edited = patched
                .into_iter()
                .map(Utf8Path::to_path_buf)
                .chain(source.keys().skip(1).map(|name| tree.join(name)));
            let edits =
                edited.flat_map(|file| Written::of(&file)).map(|own| (own.file, own.changed));
            edits.chain([latest_mtime(tree)?]).find(|(_, time)| *time > built).map(|(file, _)| file)
        }
    };
    Ok(missed.map(|file| {
        format!("`{file}` has changed since `{llvm}` was built\nrun `cargo xtask build-llvm`")
    }))
}

fn latest_mtime(tree: &Utf8Path) -> Result<(Utf8PathBuf, i64)> {
    let times = walk::stamps_in_llvm(tree)?.into_iter().map(|(file, stamp)| (file, stamp.modified));
    Ok(times.max_by_key(|(_, time)| *time).unwrap_or_default())
}
