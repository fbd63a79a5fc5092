//! Copying a runtime, with a digest of every file.

use std::collections::BTreeMap;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::layout::{Item, Layout};
use crate::capture::report::FileRecord;
use crate::formats::digest::Sha256;
use crate::host::{files, os, parallel, paths};

/// Makes the copy in `to`. The files of `added` go to their places, over what is there. Returns what it holds.
pub fn copy_runtime(
    layout: &Layout,
    added: &BTreeMap<Utf8PathBuf, &Utf8Path>,
    to: &Utf8Path,
) -> Result<BTreeMap<String, FileRecord>> {
    let is_replaced = |place: &Utf8Path| {
        added.keys().any(|new| new.as_str().eq_ignore_ascii_case(place.as_str()))
    };

    let mut records = BTreeMap::new();
    let mut work: Vec<(&Utf8Path, &Utf8Path)> =
        added.iter().map(|(place, file)| (&**place, *file)).collect();
    for (place, item) in layout.items.iter().filter(|(place, _)| !is_replaced(place)) {
        match item {
            Item::Folder => fs_err::create_dir_all(to.join(place))?,
            Item::File { real, .. } => work.push((place, real)),
            Item::Link { target, to_folder } => {
                os::symlink(target, &to.join(place), *to_folder)?;
                records.insert(
                    paths::with_slashes(place),
                    FileRecord::Link { link: paths::with_slashes(target) },
                );
            }
        }
    }
    for folder in added.keys().filter_map(|place| place.parent()) {
        fs_err::create_dir_all(to.join(folder))?;
    }
    // The largest first, so that the cores finish together.
    work.sort_by_cached_key(|(_, file)| {
        std::cmp::Reverse(file.metadata().map_or(0, |metadata| metadata.len()))
    });
    records.extend(parallel::map_with_progress("Copying", &work, |(place, file)| {
        Ok((
            paths::with_slashes(place),
            FileRecord::File { sha256: copy_file(file, &to.join(place))? },
        ))
    })?);
    Ok(records)
}

/// Keeps the mode and the mtime: ZLUDA keys its compile cache by its library's.
fn copy_file(from: &Utf8Path, to: &Utf8Path) -> Result<Sha256> {
    let mut source = files::open(from)?;
    let metadata = source.metadata()?;
    // A new file, so that nothing is ever written through a link.
    let mut copy = fs_err::File::create_new(to)?;
    let digest = files::copy_hashing(&mut source, &mut copy)?;
    copy.file().set_modified(metadata.modified()?)?;
    copy.set_permissions(metadata.permissions())?;
    Ok(digest)
}
