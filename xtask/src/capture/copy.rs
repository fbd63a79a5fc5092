//! Copying a runtime, with a digest of every file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::layout::{Item, Layout, Slots};
use super::report::FileRecord;
use super::snapshot::differing;
use crate::formats::digest::Sha256;
use crate::host::problems::Problems;
use crate::host::{files, os, parallel, paths};

/// Keeps the mode and the mtime: ZLUDA keys its compile cache by its library's.
pub fn copy_file(from: &Utf8Path, to: &Utf8Path) -> Result<Sha256> {
    let mut source = files::open(from)?;
    let metadata = source.metadata()?;
    // A new file, so that nothing is ever written through a link.
    let mut copy = fs_err::File::create_new(to)?;
    let digest = files::copy_hashing(&mut source, &mut copy)?;
    copy.file().set_modified(metadata.modified()?)?;
    copy.set_permissions(metadata.permissions())?;
    Ok(digest)
}

#[derive(Default)]
pub struct Copied {
    /// What the copy holds, by place.
    pub files: BTreeMap<String, FileRecord>,
    /// Every file that was read, by real path.
    pub read: BTreeMap<Utf8PathBuf, Sha256>,
}

/// Copies all but the library, and adds the companions. Once `abandoned` is set, it only hashes.
pub fn copy_runtime(
    layout: &Layout,
    slots: &Slots,
    companions: &[Utf8PathBuf],
    to: &Utf8Path,
    abandoned: &AtomicBool,
) -> Result<Copied> {
    let companions: Vec<_> = companions
        .iter()
        .map(|file| (slots.folder.join(file.file_name().unwrap_or("")), file))
        .collect();
    let is_companion = |place: &Utf8Path| {
        companions.iter().any(|(taken, _)| taken.as_str().eq_ignore_ascii_case(place.as_str()))
    };
    let mut copied = Copied::default();
    // Each file with its place, unless it is only to be hashed.
    let mut work: Vec<(&Utf8Path, Option<&Utf8Path>)> =
        companions.iter().map(|(place, file)| (&***file, Some(&**place))).collect();
    for (place, item) in &layout.items {
        match item {
            Item::Folder => fs_err::create_dir_all(to.join(place))?,
            Item::File { real, .. } => work.push((
                real,
                Some(&**place).filter(|_| !slots.library.contains(place) && !is_companion(place)),
            )),
            Item::Link { .. } if is_companion(place) => {}
            Item::Link { target, to_folder } => {
                os::symlink(target, &to.join(place), *to_folder)?;
                copied.files.insert(
                    paths::with_slashes(place),
                    FileRecord::Link { link: paths::with_slashes(target) },
                );
            }
        }
    }
    // The largest first, so that the cores finish together.
    work.sort_by_cached_key(|(file, _)| {
        std::cmp::Reverse(file.metadata().map_or(0, |metadata| metadata.len()))
    });
    let digests = parallel::map(&work, |(file, place)| {
        match place.filter(|_| !abandoned.load(Ordering::Relaxed)) {
            Some(place) => copy_file(file, &to.join(place)),
            None => files::sha256(file),
        }
    })?;
    for ((file, place), sha256) in work.into_iter().zip(digests) {
        copied
            .files
            .extend(place.map(|place| (paths::with_slashes(place), FileRecord::File { sha256 })));
        copied.read.insert(file.into(), sha256);
    }
    Ok(copied)
}

/// Puts the new library into each of its places.
pub fn install_library(artifact: &Utf8Path, slots: &Slots, to: &Utf8Path) -> Result<Sha256> {
    let digests = parallel::map(&slots.library, |place| copy_file(artifact, &to.join(place)))?;
    ensure!(
        digests.iter().all(|digest| *digest == digests[0]),
        "`{artifact}` changed while it was copied; run again"
    );
    Ok(digests[0])
}

/// What is no longer in the delivered runtime as it was when `before` was read.
pub fn delivered_changes(
    runtime: &Utf8Path,
    build: &Utf8Path,
    before: &Layout,
    digests: &BTreeMap<Utf8PathBuf, Sha256>,
) -> Result<BTreeSet<Utf8PathBuf>> {
    let after = Layout::read(runtime, build, &mut Problems::default())?;
    let mut changes: BTreeSet<_> =
        differing(&before.items, &after.items).iter().map(|place| runtime.join(place)).collect();
    let unsettled: Vec<_> =
        digests.iter().filter(|(file, _)| before.unsettled.contains(*file)).collect();
    let edited = parallel::map(&unsettled, |(file, digest)| {
        Ok((files::sha256(file).ok() != Some(**digest)).then(|| (*file).clone()))
    })?;
    changes.extend(edited.into_iter().flatten());
    Ok(changes)
}
