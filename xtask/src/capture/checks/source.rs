//! Checks of the ZLUDA source.

use anyhow::{Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use memchr::memmem;

use crate::capture::build::metadata::Workspace;
use crate::capture::inputs::Inputs;
use crate::capture::settings::Settings;
use crate::formats::rust_source::{self, Verdict};
use crate::host::problems::Problems;
use crate::host::{files, git};
use crate::ui;

pub const REPLAY_FILE: &str = "zluda/src/impl/d4r_replay.rs";
pub const BITCODE_FOLDER: &str = "ptx/lib";
pub const MAIN_BITCODE: &str = "ptx/lib/zluda_ptx_impl.bc";

pub fn check_files(settings: &Settings, inputs: &Inputs, problems: &mut Problems) {
    let source = &settings.source;
    if settings.bitcode.is_none() && !source.join(MAIN_BITCODE).is_file() {
        problems.add(format!("the source lacks {MAIN_BITCODE}\nrestore it with git, and run `git lfs pull` in `{source}`"));
    }
    // Only these kinds are in LFS.
    let is_needed = |file: &&Utf8PathBuf| match file.extension().map(str::to_lowercase).as_deref() {
        Some("bc") => settings.bitcode.is_none() || !file.starts_with(source.join(BITCODE_FOLDER)),
        Some("dll") => settings.target.is_windows(),
        _ => false,
    };
    problems.check(check_not_lfs_pointers(inputs.digests.keys().filter(is_needed), source));

    for folder in git::submodules(source) {
        if files::list(&source.join(&folder)).unwrap_or_default().is_empty() {
            ui::warn(format!(
                "the submodule {folder} is empty; if the build needs it, run `git submodule update --init {folder}`"
            ));
        }
    }
}

/// `None` if no marker is set, or the source lacks its file.
pub fn judge_marker(settings: &Settings) -> Result<Option<Verdict>> {
    let path = settings.source.join(REPLAY_FILE);
    let Some(arm) = settings.marker.as_ref().filter(|_| path.is_file()) else { return Ok(None) };
    Ok(Some(rust_source::judge(&files::read_text(&path, 16 * files::MIB)?, "parameter_size", arm)))
}

pub fn check_marker(settings: &Settings, has_pending_patches: bool) -> Result<()> {
    let Some(arm) = settings.marker.as_ref().filter(|_| !settings.is_release) else {
        return Ok(());
    };
    let path = settings.source.join(REPLAY_FILE);
    let otherwise = "set `marker` in xtask.toml to the arm that you need, or to '' for none";
    let remedy = if has_pending_patches {
        "run `cargo xtask patches apply`".into()
    } else {
        format!(
            "no pending patch adds it: add the capture patch to the series and apply it, or {otherwise}"
        )
    };
    match judge_marker(settings)? {
        Some(Verdict::Live) => Ok(()),
        None => bail!(
            "the source lacks {REPLAY_FILE}\nput the d4r project's ZLUDA series into `{}` and run `cargo xtask patches apply`, or {otherwise}",
            settings.patches.patches
        ),
        Some(Verdict::Missing) => {
            bail!("the capture marker is missing: `{path}` has no live arm {arm}\n{remedy}")
        }
        Some(Verdict::Refused(reason)) => {
            bail!("the capture marker in `{path}` does not count: {reason}")
        }
    }
}

pub fn is_lfs_pointer(file: &Utf8Path) -> bool {
    files::read_start(file, 64).is_ok_and(|start| start.starts_with(b"version https://git-lfs"))
}

pub fn check_not_lfs_pointers<'a>(
    files: impl IntoIterator<Item = &'a Utf8PathBuf>,
    origin: &Utf8Path,
) -> Result<()> {
    let pointers = files.into_iter().filter(|file| is_lfs_pointer(file));
    let pointers: Vec<_> = pointers.map(|file| file.strip_prefix(origin).unwrap_or(file)).collect();
    ensure!(
        pointers.is_empty(),
        "`{origin}` has Git LFS pointers in place of files: {}\nrun `git lfs install` and `git lfs pull` where they came from",
        ui::some_of(pointers)
    );
    Ok(())
}

/// Whether the Rust files of the packages that are built name this variable.
pub fn reads_variable(workspace: &Workspace, inputs: &Inputs, name: &str) -> bool {
    let folders = Vec::from_iter(workspace.packages_on_disk().map(|package| package.folder()));
    let is_built = |file: &&Utf8PathBuf| {
        folders.is_empty() || folders.iter().any(|folder| file.starts_with(folder))
    };
    let mut files =
        inputs.digests.keys().filter(|file| file.extension() == Some("rs")).filter(is_built);
    files.any(|file| {
        let text = fs_err::read_to_string(file).unwrap_or_default();
        memmem::find(text.as_bytes(), name.as_bytes()).is_some()
            && text.lines().any(|line| line.contains(name) && !line.trim_start().starts_with("//"))
    })
}
