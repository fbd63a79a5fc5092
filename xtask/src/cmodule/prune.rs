//! Listing the module cache, and *pruning* it: removing the builds that were used least recently.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use camino::Utf8PathBuf;
use serde::Serialize;

use super::cache::{Cache, RECORD};
use crate::host::lock::Lock;
use crate::host::{files, interrupt, stage};
use crate::ui;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CachedModule {
    pub name: String,
    pub path: Utf8PathBuf,
    /// The size of the module and its record together.
    pub bytes: u64,
    pub unused_seconds: u64,
    #[serde(skip)]
    unused: Duration,
    #[serde(skip)]
    build: Utf8PathBuf,
    #[serde(skip)]
    lock: Utf8PathBuf,
}

/// The most recently used first.
pub fn list(cache: &Cache) -> Result<Vec<CachedModule>> {
    let now = SystemTime::now();
    let mut modules = Vec::new();
    for entry in cache.entries()? {
        for build in entry.builds() {
            let contents = files::list(&build.folder).unwrap_or_default();
            let unused = now.duration_since(build.last_used).unwrap_or_default();
            modules.push(CachedModule {
                name: entry.name.clone(),
                path: contents
                    .iter()
                    .find(|file| file.name != RECORD && !file.name.starts_with('.'))
                    .map_or(&build.folder, |file| &file.path)
                    .clone(),
                bytes: contents
                    .iter()
                    .filter_map(|file| file.path.metadata().ok())
                    .map(|metadata| metadata.len())
                    .sum(),
                unused_seconds: unused.as_secs(),
                unused,
                build: build.folder,
                lock: stage::beside(&entry.staging_name(), "lock"),
            });
        }
    }
    modules.sort_unstable_by_key(|module| module.unused);
    Ok(modules)
}

/// Returns what was removed and what is kept. A key that is being built is left alone.
pub fn prune(
    cache: &Cache,
    most_bytes: Option<u64>,
    oldest: Option<Duration>,
) -> Result<(Vec<CachedModule>, Vec<CachedModule>)> {
    let modules = list(cache)?;
    let mut total: u64 = modules.iter().map(|module| module.bytes).sum();
    let (mut removed, mut kept) = (Vec::new(), Vec::new());
    for module in modules.into_iter().rev() {
        interrupt::check()?;
        let is_due = most_bytes.is_some_and(|most| total > most)
            || oldest.is_some_and(|oldest| module.unused > oldest);
        if is_due && remove(&module)? {
            total -= module.bytes;
            removed.push(module);
        } else {
            kept.push(module);
        }
    }
    for entry in cache.entries()? {
        // If nobody holds the lock, a staged build was left by a run that was killed.
        if let Ok(Some(_lock)) = Lock::try_acquire(&stage::beside(&entry.staging_name(), "lock")) {
            let _ = std::fs::remove_dir_all(stage::beside(&entry.staging_name(), "new"));
        }
        let _ = std::fs::remove_dir(&entry.folder);
    }
    kept.reverse();
    Ok((removed, kept))
}

/// Returns whether the build is gone.
fn remove(module: &CachedModule) -> Result<bool> {
    let lock = match Lock::try_acquire(&module.lock) {
        // Another prune was faster.
        Err(_) if !module.build.exists() => return Ok(true),
        lock => lock?,
    };
    if lock.is_none() {
        return Ok(false);
    }
    // Windows refuses while a Python has the module loaded. Its record must then stay too.
    let removal = if module.path.is_file() { fs_err::remove_file(&module.path) } else { Ok(()) };
    match removal.and_then(|()| fs_err::remove_dir_all(&module.build)) {
        Err(error) if module.build.exists() => ui::warn(error),
        _ => return Ok(true),
    }
    Ok(false)
}
