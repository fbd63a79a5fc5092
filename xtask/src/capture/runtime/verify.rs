//! Checking a capture runtime against its report.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::capture::inputs::differing;
use crate::capture::report::{FORMAT_VERSION, FileRecord, REPORT_FILE, RUNTIME_FOLDER};
use crate::host::{files, parallel, paths};

/// The part of `build.json` that is needed here.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    format_version: Option<u32>,
    passed: bool,
    error: Option<String>,
    #[serde(default)]
    files: BTreeMap<String, FileRecord>,
}

#[derive(Default, Serialize)]
pub struct Differences {
    /// How many files the report lists.
    pub files: usize,
    pub changed: Vec<String>,
    pub missing: Vec<String>,
    pub extra: Vec<String>,
}

pub fn verify(output: &Utf8Path) -> Result<Differences> {
    let path = output.join(REPORT_FILE);
    ensure!(
        path.is_file(),
        "`{output}` has no {REPORT_FILE}\nname the output of capture-runtime: the folder that holds {REPORT_FILE} and {RUNTIME_FOLDER}/"
    );
    let stored: Stored = serde_json::from_str(&files::read_text(&path, 256 * files::MIB)?)
        .with_context(|| format!("`{path}` is not a capture report"))?;
    let version = stored.format_version.with_context(|| {
        format!("`{path}` is from the old script, which lists no files\ncapture again")
    })?;
    ensure!(
        version == FORMAT_VERSION,
        "`{path}` has version {version}, and this xtask reads version {FORMAT_VERSION}; update xtask"
    );
    ensure!(stored.passed, "that capture did not pass: {}", stored.error.unwrap_or_default());
    ensure!(!stored.files.is_empty(), "`{path}` lists no files\ncapture again");

    // Only the folder's own entries are opened, so no name in the report becomes a path.
    let runtime = output.join(RUNTIME_FOLDER);
    let mut entries = Vec::new();
    let mut folders: Vec<Utf8PathBuf> =
        runtime.is_dir().then(|| runtime.clone()).into_iter().collect();
    while let Some(folder) = folders.pop() {
        for entry in files::list(&folder)? {
            if entry.kind.is_dir() { folders.push(entry.path) } else { entries.push(entry) }
        }
    }
    let found = parallel::map(&entries, |entry| {
        let place = paths::with_slashes(entry.path.strip_prefix(&runtime)?);
        let record = if entry.kind.is_symlink() {
            Some(FileRecord::Link { link: paths::with_slashes(&entry.path.read_link_utf8()?) })
        } else if entry.kind.is_file() && stored.files.contains_key(&place) {
            Some(FileRecord::File { sha256: files::sha256(&entry.path)? })
        } else {
            None
        };
        Ok((place, record))
    })?;
    let found: BTreeMap<_, _> = found.into_iter().collect();
    let listed: BTreeMap<_, _> =
        stored.files.into_iter().map(|(place, record)| (place, Some(record))).collect();
    let mut differences = Differences { files: listed.len(), ..Differences::default() };
    for place in differing(&listed, &found) {
        match (listed.contains_key(&place), found.contains_key(&place)) {
            (true, true) => differences.changed.push(place),
            (true, false) => differences.missing.push(place),
            (false, _) => differences.extra.push(place),
        }
    }
    Ok(differences)
}
