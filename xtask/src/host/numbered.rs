//! Numbered folders, such as `capture-1` and `capture-2`, so that no run overwrites an earlier one.

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::files;

/// The first of `PREFIX1`, `PREFIX2` and so on that is not yet in `parent`.
pub fn first_free(parent: &Utf8Path, prefix: &str) -> Utf8PathBuf {
    let mut number: u64 = 1;
    loop {
        let folder = parent.join(format!("{prefix}{number}"));
        if !files::is_present(&folder) {
            return folder;
        }
        number += 1;
    }
}

/// Where to keep an earlier version of a file: the first free `FILE.old-N`.
pub fn for_old_version(file: &Utf8Path) -> Utf8PathBuf {
    let prefix = format!("{}.old-", file.file_name().unwrap_or(""));
    first_free(file.parent().unwrap_or(file), &prefix)
}

/// Makes the first free folder. If another run makes the same one a moment earlier, this one goes
/// on to the next number.
pub fn create(parent: &Utf8Path, prefix: &str) -> Result<Utf8PathBuf> {
    fs_err::create_dir_all(parent)?;
    loop {
        let folder = first_free(parent, prefix);
        match fs_err::create_dir(&folder) {
            Ok(()) => return Ok(folder),
            Err(_) if files::is_present(&folder) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
