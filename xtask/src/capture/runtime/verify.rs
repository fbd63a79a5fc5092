//! Checking a capture runtime against its report.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::capture::inputs::differing;
use crate::capture::report::{FORMAT_VERSION, FileRecord, REPORT_FILE, RUNTIME_FOLDER};
use crate::formats::digest::Sha256;
use crate::host::{files, parallel, paths};

/// The parts of `build.json` that are read again.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredReport {
    format_version: Option<u32>,
    passed: bool,
    error: Option<String>,
    #[serde(default)]
    files: BTreeMap<String, FileRecord>,
    pub diagnostic_only: Option<bool>,
    pub runtime_sha256: Option<Sha256>,
    pub target: Option<String>,
    #[serde(default)]
    pub companions: Vec<String>,
    pub patches: Option<Vec<StoredPatch>>,
}

#[derive(Deserialize)]
pub struct StoredPatch {
    name: String,
    pub sha256: Sha256,
}

impl StoredPatch {
    /// Without its folder, and without the number that it has in a mailbox.
    pub fn file_name(&self) -> &str {
        let numbered = self.name.strip_suffix(')').and_then(|rest| rest.rsplit_once(" ("));
        let path = numbered.map_or(&*self.name, |(path, _)| path);
        path.rsplit('/').next().unwrap_or(path)
    }
}

#[derive(Default, Serialize)]
pub struct Differences {
    /// How many files the report lists.
    pub files: usize,
    pub changed: Vec<String>,
    pub missing: Vec<String>,
    pub extra: Vec<String>,
}

impl Differences {
    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.changed.iter().chain(&self.missing).chain(&self.extra)
    }
}

impl StoredReport {
    /// Fails unless that capture has passed.
    pub fn read(output: &Utf8Path) -> Result<Self> {
        let path = output.join(REPORT_FILE);
        ensure!(
            path.is_file(),
            "`{output}` has no {REPORT_FILE}\nname the output of capture-runtime: the folder that holds {REPORT_FILE} and {RUNTIME_FOLDER}/"
        );
        let stored: Self = serde_json::from_str(&files::read_text(&path, 256 * files::MIB)?)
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
        Ok(stored)
    }

    pub fn compare(&self, output: &Utf8Path) -> Result<Differences> {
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
            } else if entry.kind.is_file() && self.files.contains_key(&place) {
                Some(FileRecord::File { sha256: files::sha256(&entry.path)? })
            } else {
                None
            };
            Ok((place, record))
        })?;
        let found: BTreeMap<_, _> = found.into_iter().collect();
        let listed: BTreeMap<_, _> = self
            .files
            .iter()
            .map(|(place, record)| (place.clone(), Some(record.clone())))
            .collect();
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
}
