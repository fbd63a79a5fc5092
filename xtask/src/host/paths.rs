//! Where a path really leads, and where the project's root is.

use std::io;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Component, Utf8Path, Utf8PathBuf};

use super::{files, os};

pub const SETTINGS_FILE: &str = "xtask.toml";
pub const PATCH_FOLDER: &str = "zluda-patches";

/// Absolute, with links left as they are.
pub fn absolute(path: &Utf8Path) -> Result<Utf8PathBuf> {
    let absolute = std::path::absolute(path).with_context(|| format!("`{path}` is not a path"))?;
    Ok(tidy(&Utf8PathBuf::try_from(dunce::simplified(&absolute).to_path_buf())?))
}

/// Without `.`, doubled or final separators, as Python's `Path` prints it.
pub fn tidy(path: &Utf8Path) -> Utf8PathBuf {
    let tidy: Utf8PathBuf =
        path.components().filter(|part| *part != Utf8Component::CurDir).collect();
    if tidy.as_str().is_empty() { ".".into() } else { tidy }
}

/// The real place of something that exists. On Windows it is `\\?\` only where nothing plainer works.
pub fn canonical(path: &Utf8Path) -> io::Result<Utf8PathBuf> {
    Utf8PathBuf::try_from(dunce::canonicalize(path)?).map_err(|error| error.into_io_error())
}

/// The real place of a path, whose last parts need not exist yet.
pub fn resolve(path: &Utf8Path) -> Result<Utf8PathBuf> {
    let mut real = Utf8PathBuf::new();
    for part in absolute(path)?.components() {
        match part {
            Utf8Component::ParentDir => drop(real.pop()),
            Utf8Component::Normal(name) => {
                real.push(name);
                if files::is_present(&real) {
                    real = canonical(&real)
                        .with_context(|| format!("cannot follow the link `{real}`"))?;
                }
            }
            _ => real.push(part),
        }
    }
    Ok(real)
}

/// Whether `inner` is `outer` or lies inside it. Both must be resolved.
pub fn is_within(inner: &Utf8Path, outer: &Utf8Path) -> bool {
    inner.ancestors().any(|ancestor| os::is_same_place(ancestor, outer))
}

/// A path as a report holds it on every system.
pub fn with_slashes(path: &Utf8Path) -> String {
    path.iter().collect::<Vec<_>>().join("/")
}

/// The way from the folder `from` to `to`. Both start at the same place and hold no `..`.
pub fn relative(to: &Utf8Path, from: &Utf8Path) -> Utf8PathBuf {
    let shared = to.iter().zip(from).take_while(|(a, b)| a == b).count();
    tidy(
        &from
            .iter()
            .skip(shared)
            .map(|_| "..")
            .chain(to.iter().skip(shared))
            .collect::<Utf8PathBuf>(),
    )
}

/// `given`, else the nearest folder upward that holds `xtask.toml` or `zluda-patches/`.
pub fn find_root(given: Option<&Utf8Path>) -> Result<Option<Utf8PathBuf>> {
    if let Some(root) = given {
        ensure!(root.is_dir(), "--root `{root}` is not a folder");
        return resolve(root).map(Some);
    }
    let here = canonical(".".into()).context("cannot find the working folder")?;
    let is_root = |folder: &&Utf8Path| {
        folder.join(SETTINGS_FILE).is_file() || folder.join(PATCH_FOLDER).is_dir()
    };
    Ok(here.ancestors().find(is_root).map(Utf8Path::to_path_buf))
}

pub fn require_root(given: Option<&Utf8Path>) -> Result<Utf8PathBuf> {
    find_root(given)?.context(
        "no folder from here upward holds xtask.toml or zluda-patches/\nrun this inside the project, or pass --root DIR",
    )
}

/// A program by its path, or by its name on PATH. Links are kept: a program may act on its name.
pub fn find_program(name: &str) -> Option<Utf8PathBuf> {
    let found = Utf8PathBuf::try_from(which::which(name).ok()?).ok()?;
    absolute(&found).ok()
}

/// A variable that is set and not empty.
pub fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The folders in a variable such as PATH.
pub fn env_folders(name: &str) -> Vec<Utf8PathBuf> {
    let Some(list) = std::env::var_os(name) else { return Vec::new() };
    std::env::split_paths(&list).filter_map(|folder| folder.try_into().ok()).collect()
}

/// Every program of that name on PATH, in order.
pub fn find_programs(name: &str) -> Vec<Utf8PathBuf> {
    let found = which::which_all(name).into_iter().flatten();
    found.filter_map(|program| absolute(&Utf8PathBuf::try_from(program).ok()?).ok()).collect()
}
