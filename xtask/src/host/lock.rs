//! A lock between processes, which is a locked file of its own.
//!
//! The system releases it when its holder dies, so a killed run blocks nobody.

use std::fs::{File, TryLockError};

use anyhow::{Context, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};

use super::{interrupt, os};
use crate::ui;

/// Its file is removed on drop, so that a run leaves nothing behind.
pub struct Lock {
    file: Option<File>,
    path: Utf8PathBuf,
}

impl Lock {
    /// Waits for the lock, and says so if `what` is in use.
    pub fn acquire(path: &Utf8Path, what: &str) -> Result<Self> {
        if let Some(lock) = Self::try_acquire(path)? {
            return Ok(lock);
        }
        ui::note(format_args!("waiting for another run that is using {what}"));
        loop {
            interrupt::check()?;
            std::thread::sleep(interrupt::POLL);
            if let Some(lock) = Self::try_acquire(path)? {
                return Ok(lock);
            }
        }
    }

    /// `None` if another process holds the lock.
    pub fn try_acquire(path: &Utf8Path) -> Result<Option<Self>> {
        loop {
            let file =
                os::open_lock_file(path).with_context(|| format!("cannot create `{path}`"))?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => {
                    let _ = std::fs::remove_file(path);
                    bail!(
                        "cannot lock `{path}`: {error}\nits file system does not support locks; use a folder on another one, or mount it with them (flock for Lustre, lock for NFS)"
                    )
                }
                Ok(()) => {}
            }
            // If the last holder removed the file after we opened it, our lock excludes nobody.
            if os::is_still_at(&file, path) {
                return Ok(Some(Self { file: Some(file), path: path.into() }));
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(file) = self.file.take() {
            os::release_lock_file(file, &self.path);
        }
    }
}
