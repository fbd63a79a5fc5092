//! Which LLVM a build uses: the *prebuilt* one that the `llvm` setting names, or one that a build
//! script compiles inside cargo's folder, as stock ZLUDA's does.
//!
//! The latter survives even `--clean`, unless its source has changed under an old mtime.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};

use super::cargo::{Build, Cargo, ScriptRun};
use crate::capture::environment::LLVM_VARIABLE;
use crate::host::{files, paths};

pub fn find_config(llvm: &Utf8Path) -> Result<Utf8PathBuf> {
    let mut candidates =
        ["llvm-config", "llvm-config.exe"].into_iter().map(|name| llvm.join("bin").join(name));
    candidates.find(|path| path.is_file()).with_context(|| {
        format!("there is no prebuilt LLVM in `{llvm}`: it lacks bin/llvm-config\nrun `cargo xtask build-llvm`, or pass --llvm DIR")
    })
}

pub fn is_linked_by(run: &ScriptRun, prebuilt: &Utf8Path) -> bool {
    let folders = [prebuilt.into(), prebuilt.join("lib")]
        .map(|folder| paths::resolve(&folder).unwrap_or(folder));
    let searched = run
        .instructions("rustc-link-search")
        .map(|path| path.split_once('=').map_or(path, |(_kind, path)| path));
    let arguments = run.instructions("rustc-link-arg").map(|word| word.trim_start_matches("-L"));
    let mut places =
        searched.chain(arguments).filter_map(|path| paths::canonical(path.trim().into()).ok());
    places.any(|place| folders.iter().any(|folder| place.starts_with(folder)))
}

/// What the build scripts showed.
pub struct LlvmUse {
    /// One of them asked for the prebuilt LLVM, or linked it.
    pub consulted: bool,
    pub linked: bool,
    pub built_by_cargo: bool,
}

pub fn evidence(build: &Build, prebuilt: Option<&Utf8Path>) -> LlvmUse {
    let mut scripts = build.scripts.iter();
    let linked =
        prebuilt.is_some_and(|prebuilt| scripts.clone().any(|run| is_linked_by(run, prebuilt)));
    let built_by_cargo = scripts.clone().any(|run| holds_llvm(&run.out_dir));
    let asked = scripts
        .any(|run| run.instructions("rerun-if-env-changed").any(|name| name == LLVM_VARIABLE));
    LlvmUse { consulted: linked || asked && !built_by_cargo, linked, built_by_cargo }
}

/// Whether a build script's output folder holds a build of LLVM, finished or not.
pub fn holds_llvm(out_dir: &Utf8Path) -> bool {
    let below =
        files::list(out_dir).unwrap_or_default().into_iter().filter(|entry| entry.kind.is_dir());
    below.map(|entry| entry.path).chain([out_dir.into()]).any(|folder| {
        let cache = || files::read_text(&folder.join("CMakeCache.txt"), 16 * files::MIB);
        find_config(&folder).is_ok()
            || cache().is_ok_and(|cache| cache.contains("\nLLVM_TARGETS_TO_BUILD:"))
    })
}

/// Runs `clean` while each LLVM that cargo built for `packages` lies aside. That takes an hour to
/// make, and the build script goes on from it.
pub fn keeping_what_cargo_built(
    cargo: &Cargo<'_>,
    packages: &BTreeSet<&str>,
    clean: impl FnOnce() -> Result<()>,
) -> Result<()> {
    move_builds(cargo, packages, &cargo.workspace.build_folder, &aside(cargo))?;
    let cleaned = clean();
    put_back(cargo).and(cleaned)
}

/// Also for the start of a run, in case the last one was killed while it cleaned.
pub fn put_back(cargo: &Cargo<'_>) -> Result<()> {
    if aside(cargo).exists() {
        let packages = cargo.workspace.packages.iter().map(|package| &*package.name).collect();
        move_builds(cargo, &packages, &aside(cargo), &cargo.workspace.build_folder)?;
        fs_err::remove_dir_all(aside(cargo))?;
    }
    Ok(())
}

fn aside(cargo: &Cargo<'_>) -> Utf8PathBuf {
    cargo.workspace.build_folder.join("xtask-kept")
}

fn move_builds(
    cargo: &Cargo<'_>,
    packages: &BTreeSet<&str>,
    from: &Utf8Path,
    to: &Utf8Path,
) -> Result<()> {
    let list = |folder: Utf8PathBuf| files::list(&folder).unwrap_or_default();
    // Cleaning for a target takes a plain `cargo build --release` with it.
    let profiles =
        [from.join("release"), from.join(cargo.settings.target.triple()).join("release")];
    for entry in profiles.into_iter().flat_map(|profile| list(profile.join("build"))) {
        // Cargo names a script's folder PACKAGE-HASH or, in its newer layout, PACKAGE/HASH.
        let folders = match entry.name.rsplit_once('-') {
            _ if packages.contains(&*entry.name) => {
                list(entry.path).into_iter().map(|run| run.path).collect()
            }
            Some((package, _)) if packages.contains(package) => vec![entry.path],
            _ => Vec::new(),
        };
        for out_dir in folders.iter().map(|folder| folder.join("out")).filter(|out| holds_llvm(out))
        {
            let place = to.join(out_dir.strip_prefix(from)?);
            if !place.exists() {
                fs_err::create_dir_all(place.parent().unwrap_or(to))?;
                fs_err::rename(&out_dir, place)?;
            }
        }
    }
    Ok(())
}
