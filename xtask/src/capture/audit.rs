//! Whether the new library can stand in for the delivered one.

use std::rc::Rc;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::loader::{Loader, Missing, read_library};
use crate::ui;

/// A library, and all the files of the runtime that it is in.
pub struct Installed<'a> {
    pub library: &'a Utf8Path,
    pub files: Vec<Utf8PathBuf>,
}

pub fn check(delivered: &Installed<'_>, new: &Installed<'_>) -> Result<()> {
    let (old_library, new_library) =
        (Rc::new(read_library(delivered.library)?), Rc::new(read_library(new.library)?));
    ensure!(
        old_library.platform == new_library.platform,
        "the new library is {}, but the delivered `{}` is {}\npass the --target that the runtime is for",
        new_library.platform,
        delivered.library,
        old_library.platform
    );
    let mut problems = Vec::new();
    let (had, has) = (old_library.export_names(), new_library.export_names());
    let lost: Vec<_> = had.iter().filter(|name| !has.contains(*name)).collect();
    if !lost.is_empty() {
        problems.push(format!(
            "it has lost {} that the delivered one has: {}\nbuild from the source and patches that the runtime was made from",
            ui::count(lost.len(), "export"),
            ui::some_of(lost)
        ));
    }

    // What the delivered one lacks here as well is supplied where it really runs.
    let mut loader = Loader::default();
    let mut missing = loader.missing(new.library, &new_library, &new.files);
    if !missing.is_empty() {
        let already = loader.missing(delivered.library, &old_library, &delivered.files);
        missing.retain(|need| !already.contains(need));
    }
    let (mut libraries, mut symbols) = (Vec::new(), Vec::new());
    for need in missing {
        match need {
            Missing::Library(name) => libraries.push(name),
            Missing::Symbol(symbol) => symbols.push(symbol),
        }
    }
    if !libraries.is_empty() {
        problems.push(format!(
            "it needs {}, which neither the copy nor the system supplies\nlink that statically, or add it to `companions` in xtask.toml",
            ui::some_of(libraries)
        ));
    }
    if !symbols.is_empty() {
        problems.push(format!(
            "it needs {} that nothing supplies: {}\nlink the library that defines them, and see that --llvm is the one the source expects",
            ui::count(symbols.len(), "symbol"),
            ui::some_of(symbols)
        ));
    }
    ensure!(
        problems.is_empty(),
        "the new library cannot replace `{}`\n{}",
        delivered.library,
        problems.join("\n")
    );
    Ok(())
}
