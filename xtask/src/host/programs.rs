//! Finding other programs, by path or by name on PATH.
//!
//! The paths are absolute, but links in them are kept: a program such as ccache or rustup acts on
//! the name that it was started under.

use std::path::PathBuf;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};

use super::{env, files, os, paths};

pub fn find(name: &str) -> Option<Utf8PathBuf> {
    absolute(which::which(name).ok()?)
}

/// As `find`, with another value of PATH.
pub fn find_on(path: &str, name: &str) -> Option<Utf8PathBuf> {
    absolute(which::which_in(name, Some(path), std::env::current_dir().ok()?).ok()?)
}

/// Every program of that name on PATH, in order.
pub fn find_all(name: &str) -> Vec<Utf8PathBuf> {
    which::which_all(name).into_iter().flatten().filter_map(absolute).collect()
}

/// The program and arguments in a variable such as `CC`. A file's name is one word, even with blanks.
pub fn words_in(variable: &'static str) -> Result<Option<Vec<String>>> {
    Ok(match env::var(variable) {
        Some(file) if Utf8Path::new(&file).is_file() => Some(vec![file]),
        Some(command) => Some(os::split_words(&command).context(variable)?),
        None => None,
    })
}

/// Whether the program starts with `#!`, and so may well start another one.
pub fn is_script(program: &Utf8Path) -> bool {
    files::read_start(program, 2).is_ok_and(|start| start == b"#!")
}

fn absolute(program: PathBuf) -> Option<Utf8PathBuf> {
    paths::absolute(&Utf8PathBuf::try_from(program).ok()?).ok()
}
