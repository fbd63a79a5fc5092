//! Stage, then publish: the one way in which results reach their place.
//!
//! To *stage* a result is to build it under a hidden name beside its destination. To *publish* it
//! is to rename it into place, so that nobody ever sees half of it.
//!
//! A folder for `DIR/NAME` is staged in `DIR/.NAME.xtask-new`, under the lock
//! `DIR/.NAME.xtask-lock`. Where two folders cannot be swapped in one step, the old result passes
//! through `DIR/.NAME.xtask-old`. The next run clears or restores what a killed one left.

use std::io::{self, Write};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};

use super::lock::Lock;
use super::{files, os};

/// A folder that is being staged. Unless it is published, it is removed on drop.
pub struct Stage {
    destination: Utf8PathBuf,
    new: Utf8PathBuf,
    // Dropped in this order, after `new` is gone.
    _lock: Lock,
    _parents: NewFolders,
}

/// The hidden name beside `destination` for one of its staging files.
pub fn beside(destination: &Utf8Path, purpose: &str) -> Utf8PathBuf {
    destination
        .with_file_name(format!(".{}.xtask-{purpose}", destination.file_name().unwrap_or("")))
}

impl Stage {
    /// Waits until no other run stages for `destination`, which must be absolute.
    pub fn begin(destination: &Utf8Path) -> Result<Self> {
        let (lock, parents) = lock_destination(destination)?;
        let stage = Self {
            destination: destination.into(),
            new: beside(destination, "new"),
            _lock: lock,
            _parents: parents,
        };
        let old = beside(destination, "old");
        if files::is_present(&old) && !files::is_present(destination) {
            fs_err::rename(&old, destination)?;
        }
        for leftover in [&old, &stage.new].into_iter().filter(|path| files::is_present(path)) {
            fs_err::remove_dir_all(leftover)
                .context("cannot clear what an earlier run left; close programs that use it")?;
        }
        fs_err::create_dir(&stage.new)?;
        Ok(stage)
    }

    /// The empty folder in which to build the result.
    pub fn folder(&self) -> &Utf8Path {
        &self.new
    }

    /// Puts the result in the destination's place, and deletes what was there.
    pub fn publish(self) -> Result<()> {
        let destination = &self.destination;
        let swap = || -> Result<()> {
            if !files::is_present(destination) {
                return Ok(fs_err::rename(&self.new, destination)?);
            }
            if os::exchange(&self.new, destination)? {
                return Ok(());
            }
            let old = beside(destination, "old");
            os::check_not_in_use(destination)?;
            fs_err::rename(destination, &old)?;
            if let Err(error) = fs_err::rename(&self.new, destination) {
                fs_err::rename(&old, destination)
                    .with_context(|| format!("the old result is in `{old}`"))?;
                return Err(error.into());
            }
            let _ = std::fs::remove_dir_all(&old);
            Ok(())
        };
        swap().map_err(|error| {
            anyhow::anyhow!("cannot publish `{destination}`: {error:#}\nnothing was changed; close any program that has it open, and run again")
        })
    }

    /// For a result that is a file or several: moves one from the staged folder to beside that.
    pub fn publish_file(&self, staged: &Utf8Path) -> Result<()> {
        replace(staged.as_ref(), &self.destination.with_file_name(staged.file_name().unwrap_or("")))
    }

    /// Publishes under a name that is still free, beside the destination.
    pub fn publish_as(&self, name: &str) -> Result<Utf8PathBuf> {
        let path = self.destination.with_file_name(name);
        fs_err::rename(&self.new, &path)?;
        Ok(path)
    }
}

/// Keeps other runs from publishing to `destination` while it is read. `None` if it has no folder yet.
pub fn hold(destination: &Utf8Path) -> Result<Option<Lock>> {
    if !destination.parent().is_some_and(Utf8Path::is_dir) {
        return Ok(None);
    }
    Ok(Some(lock_destination(destination)?.0))
}

/// Makes the folders above `destination`, and takes its lock.
fn lock_destination(destination: &Utf8Path) -> Result<(Lock, NewFolders)> {
    let attempt = || -> Result<(Lock, NewFolders)> {
        let parents = NewFolders::above(destination)?;
        Ok((Lock::acquire(&beside(destination, "lock"), &format!("`{destination}`"))?, parents))
    };
    // A run that fails removes the empty folders that it made, perhaps just when we need them.
    let lost_its_folder = |error: &anyhow::Error| {
        error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    for _ in 0..20 {
        match attempt() {
            Err(error) if lost_its_folder(&error) => {}
            result => return result,
        }
    }
    attempt()
}

impl Drop for Stage {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.new);
    }
}

/// Folders that were made for a result. Those that stay empty are removed on drop.
pub struct NewFolders(Vec<Utf8PathBuf>);

impl NewFolders {
    pub fn above(path: &Utf8Path) -> Result<Self> {
        let missing = path
            .ancestors()
            .skip(1)
            .take_while(|folder| !folder.as_str().is_empty() && !files::is_present(folder));
        let folders = Self(missing.map(Utf8Path::to_path_buf).collect());
        if let Some(deepest) = folders.0.first() {
            fs_err::create_dir_all(deepest)?;
        }
        Ok(folders)
    }
}

impl Drop for NewFolders {
    fn drop(&mut self) {
        for folder in &self.0 {
            let _ = std::fs::remove_dir(folder);
        }
    }
}

/// One file, written beside its place and renamed into it.
pub struct StagedFile {
    destination: Utf8PathBuf,
    file: tempfile::TempPath,
    _parents: NewFolders,
}

impl StagedFile {
    pub fn new(
        destination: &Utf8Path,
        bytes: &[u8],
        permissions: Option<std::fs::Permissions>,
    ) -> Result<Self> {
        let parents = NewFolders::above(destination)?;
        let folder =
            destination.parent().filter(|folder| !folder.as_str().is_empty()).unwrap_or(".".into());
        let write = || -> io::Result<tempfile::TempPath> {
            // We create the file ourselves, since only its owner could read one that tempfile made.
            let mut file = tempfile::Builder::new()
                .prefix(".xtask-")
                .make_in(folder, |path| std::fs::File::create_new(path))?;
            file.write_all(bytes)?;
            if let Some(permissions) = permissions {
                file.as_file().set_permissions(permissions)?;
            }
            Ok(file.into_temp_path())
        };
        let file = write().with_context(|| format!("cannot write `{destination}`"))?;
        Ok(Self { destination: destination.into(), file, _parents: parents })
    }

    pub fn publish(self) -> Result<()> {
        replace(&self.file, &self.destination)
    }
}

fn replace(staged: &std::path::Path, destination: &Utf8Path) -> Result<()> {
    std::fs::rename(staged, destination)
        .with_context(|| format!("cannot replace `{destination}` (does a program have it open?)"))
}

pub fn write_file(destination: &Utf8Path, bytes: &[u8]) -> Result<()> {
    StagedFile::new(destination, bytes, None)?.publish()
}

/// For what cannot be made again: a power cut leaves the old file or the whole new one.
pub fn write_file_synced(destination: &Utf8Path, bytes: &[u8]) -> Result<()> {
    let staged = StagedFile::new(destination, bytes, None)?;
    fs_err::OpenOptions::new().write(true).open(&*staged.file)?.sync_data()?;
    staged.publish()
}

pub fn write_json(destination: &Utf8Path, value: &impl serde::Serialize) -> Result<()> {
    write_file(destination, (serde_json::to_string_pretty(value)? + "\n").as_bytes())
}
