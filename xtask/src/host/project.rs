//! Finding the project's *root*: the folder that holds `xtask.toml` or `zluda-patches/`.
//! Paths in the settings start there, and results go to its `build/`.

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::paths;

pub const SETTINGS_FILE: &str = "xtask.toml";
pub const PATCH_FOLDER: &str = "zluda-patches";

/// The folder given with `--root`, or else the nearest root from the working folder upward.
pub fn find_root(given: Option<&Utf8Path>) -> Result<Option<Utf8PathBuf>> {
    if let Some(root) = given {
        ensure!(root.is_dir(), "--root `{root}` is not a folder");
        return paths::resolve(root).map(Some);
    }
    let here = paths::canonical(".".into()).context("cannot find the working folder")?;
    let is_root = |folder: &&Utf8Path| {
        folder.join(SETTINGS_FILE).is_file() || folder.join(PATCH_FOLDER).is_dir()
    };
    Ok(here.ancestors().find(is_root).map(Utf8Path::to_path_buf))
}

pub fn require_root(given: Option<&Utf8Path>) -> Result<Utf8PathBuf> {
    find_root(given)?.context(
        "no folder from here upward holds xtask.toml or zluda-patches/\n\
         run this inside the project, or pass --root DIR",
    )
}
