//! Which libraries a child process has loaded.
//!
//! On Linux the loader itself says so, for the whole process tree and even after a crash. On Windows
//! the child has to list them, and so misses those that it has unloaded again.

use std::collections::BTreeSet;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use xshell::Cmd;

use super::{files, os, paths};

const LISTED: &str = "listed";
/// What glibc's loader prints before each library's path.
const LOADED: &str = "calling init: ";

/// Has the loader write into `folder`, which must be there.
pub fn traced<'a>(command: Cmd<'a>, folder: &Utf8Path) -> Cmd<'a> {
    command.env("LD_DEBUG", "files").env("LD_DEBUG_OUTPUT", folder.join("process"))
}

/// For the child: writes down what it has loaded so far.
pub fn list(folder: &Utf8Path) -> Result<()> {
    let lines = os::loaded_libraries()?.into_iter().map(|path| format!("{LOADED}{path}\n"));
    Ok(fs_err::write(folder.join(LISTED), String::from_iter(lines))?)
}

/// By the names under which they were opened. `None` unless the child got as far as to call [`list`].
pub fn read(folder: &Utf8Path) -> Result<Option<BTreeSet<Utf8PathBuf>>> {
    if !folder.join(LISTED).exists() {
        return Ok(None);
    }
    let mut libraries = BTreeSet::new();
    for file in files::list(folder)? {
        let text = files::read_text(&file.path, 64 * files::MIB)?;
        for (_, path) in text.lines().filter_map(|line| line.split_once(LOADED)) {
            libraries.insert(paths::absolute(path.into())?);
        }
    }
    Ok(Some(libraries))
}
