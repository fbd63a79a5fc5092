//! What a prebuilt LLVM was built from. Cargo only links it, so nothing else notices when an edit or
//! a patch of LLVM's source has not been built.

use anyhow::{Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::walk::{self, Walk};
use super::{Digests, Inputs, Written, differing};
use crate::formats::digest::Sha256;
use crate::host::{files, paths, stage, stamp};

const FORMAT_VERSION: u32 = 2;
/// In the build folder. As a dot-file, it is no part of that folder's digest.
const FILE: &str = ".xtask-origin.json";

#[derive(Serialize, Deserialize)]
pub struct Origin {
    version: u32,
    /// LLVM's source when the last build began, by paths from its top.
    source: Digests,
    began: i64,
    /// The latest mtime of a library when `build-llvm` ended. `None` if it has not succeeded.
    finished: Option<i64>,
}

impl Origin {
    /// For the start of a build. Fails for a change that ninja, which goes by mtimes, would pass over.
    pub fn begin(tree: &Utf8Path, llvm: &Utf8Path) -> Result<Self> {
        let began = stamp::now();
        let source = Inputs::of_walk(Walk::of_llvm_source(tree), None)?.below(tree);
        let (changed, last_built) = match Self::read(llvm) {
            Some(last) => (differing(&last.source, &source), last.began),
            None => (source.keys().cloned().collect(), last_linked(llvm)),
        };
        if let Some(file) =
            changed.iter().find_map(|name| Written::backdated(&tree.join(name), last_built))
        {
            bail!(
                "`{file}` has changed under an old mtime, so ninja would not compile it\ntouch it, and any file that came with it, and run again"
            );
        }
        // Until the build has finished, each change may or may not be in it.
        let mut in_doubt = source.clone();
        in_doubt.extend(changed.into_iter().map(|name| (name, Sha256::of("in doubt"))));
        Self { version: FORMAT_VERSION, source: in_doubt, began, finished: None }.save(llvm)?;
        Ok(Self { version: FORMAT_VERSION, source, began, finished: None })
    }

    pub fn finish(self, llvm: &Utf8Path) -> Result<()> {
        Self { finished: Some(last_linked(llvm)), ..self }.save(llvm)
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

/// The copy of LLVM's source that a prebuilt LLVM stands for.
pub fn source_of<'a>(llvm: &Utf8Path, inputs: &'a Inputs) -> Option<&'a Utf8PathBuf> {
    let mut trees = inputs.llvm_sources.iter();
    trees
        .clone()
        .find(|tree| is_built_from(llvm, tree))
        .or_else(|| trees.find(|tree| tree.ends_with("llvm-project")))
}

fn is_built_from(llvm: &Utf8Path, tree: &Utf8Path) -> bool {
    let built_from = cmake_source(llvm).and_then(|folder| paths::canonical(&folder).ok());
    built_from
        .zip(paths::canonical(tree).ok())
        .is_some_and(|(folder, tree)| folder.starts_with(tree))
}

/// Says what the prebuilt `llvm` lacks of the source's `tree`, and how to mend that.
/// `patched` is a file there that the series or the user has changed.
pub fn what_it_lacks(
    llvm: &Utf8Path,
    tree: &Utf8Path,
    inputs: &Inputs,
    patched: Option<&Utf8Path>,
) -> Result<Option<String>> {
    let source = inputs.below(tree);
    let origin = Origin::read(llvm);
    let last_changed =
        origin.as_ref().and_then(|origin| differing(&origin.source, &source).pop_last());
    let changed = last_changed.map(|name| Written::latest(&paths::tidy(&tree.join(name))));
    if !is_built_from(llvm, tree) {
        // Without a record of its origin, it is taken to be upstream's.
        let lacking = if origin.is_some() { changed } else { patched.map(Into::into) };
        return Ok(lacking.map(|file| {
            format!("`{llvm}` was not built from this source, so it cannot have the change of `{file}`\nset `llvm` in xtask.toml to a new folder, and run `cargo xtask build-llvm`")
        }));
    }
    let newer_than = |built: i64| -> Result<Option<Utf8PathBuf>> {
        let edited =
            source.keys().skip(1).map(|name| tree.join(name)).chain(patched.map(Into::into));
        let edits = edited
            .filter(|file| file != tree)
            .flat_map(|file| Written::of(&file))
            .map(|written| (written.file, written.changed));
        let all =
            walk::stamps_in_llvm(tree)?.into_iter().map(|(file, stamp)| (file, stamp.modified));
        Ok(edits.chain(all).find(|(_, time)| *time > built).map(|(file, _)| file))
    };
    let linked = last_linked(llvm);
    let missed = match (origin, changed) {
        (Some(Origin { finished: None, .. }), _) => {
            return Ok(Some(format!(
                "the last build of `{llvm}` has not finished\nrun `cargo xtask build-llvm`"
            )));
        }
        (_, Some(file)) => Some(file),
        (Some(Origin { finished: Some(finished), .. }), None) if linked <= finished => None,
        // Of a build by other means only the times tell.
        (Some(Origin { began, .. }), None) => newer_than(began)?,
        (None, None) => newer_than(linked)?,
    };
    Ok(missed.map(|file| {
        format!("`{file}` has changed since `{llvm}` was built\nrun `cargo xtask build-llvm`")
    }))
}

/// The latest mtime of a library, or 0 if there is none.
fn last_linked(llvm: &Utf8Path) -> i64 {
    let entries = files::list(&llvm.join("lib")).unwrap_or_default();
    entries
        .iter()
        .filter(|entry| !entry.kind.is_dir())
        .map(|entry| stamp::modified(&entry.path))
        .max()
        .unwrap_or(0)
}
