//! Keeping the library that was in cargo's folder before the build, which may be the user's only copy.

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use crate::capture::settings::Settings;
use crate::host::files;
use crate::host::stamp::Stamp;

fn place(settings: &Settings, output: &Utf8Path) -> Utf8PathBuf {
    output.join(format!("previous-cargo-{}", settings.target.library_file()))
}

pub fn save(settings: &Settings, output: &Utf8Path) -> Result<()> {
    let library = settings.cargos_library();
    if library.is_file() {
        files::copy_keeping_mtime(&library, &place(settings, output))
    } else {
        Ok(())
    }
}

pub fn drop_if_same(settings: &Settings, output: &Utf8Path) {
    let saved = place(settings, output);
    let current = settings.cargos_library();
    let (Some(before), Some(after)) = (Stamp::read(&saved), Stamp::read(&current)) else { return };
    let has_same_bytes =
        || files::sha256(&saved).is_ok_and(|digest| files::sha256(&current).ok() == Some(digest));
    if before.size == after.size && (before.modified == after.modified || has_same_bytes()) {
        let _ = std::fs::remove_file(saved);
    }
}
