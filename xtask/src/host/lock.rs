//! A lock between processes. The system releases it when its holder dies.

use std::fs::{File, TryLockError};
use std::time::Duration;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};

use super::{os, process};
use crate::ui;

/// Its file is removed on drop, so that a run leaves nothing behind.
pub struct Lock {
    file: Option<File>,
    path: Utf8PathBuf,
}

impl Lock {
    /// Waits for the lock, and says so if `what` is in use.
    pub fn acquire(path: &Utf8Path, what: &str) -> Result<Self> {
        let mut told = false;
        loop {
            if let Some(lock) = Self::try_acquire(path)? {
                return Ok(lock);
            }
            if !std::mem::replace(&mut told, true) {
                ui::progress(format_args!("waiting for another run that is using {what}"));
            }
            process::check_interrupt()?;
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn try_acquire(path: &Utf8Path) -> Result<Option<Self>> {
        loop {
            let file =
                os::open_lock_file(path).with_context(|| format!("cannot create `{path}`"))?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                result => result.with_context(|| format!("cannot lock `{path}`"))?,
            }
            // The last holder may have removed the file that we opened.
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
