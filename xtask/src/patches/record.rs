//! The *record* of what we applied: each step, and each touched file without and with the steps.
//!
//! It is a folder with `record.json` and a file for each content, named by its digest. It lies in
//! the source's `.git` or, where there is none, in `build/`.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::stack::Stack;
use super::step::{self, File, LARGEST_FILE, Step, Tree};
use super::{PatchName, Places};
use crate::formats::digest::Sha256;
use crate::formats::patch;
use crate::host::{files, paths, stage};
use crate::ui;

const FORMAT_VERSION: u64 = 1;
const INDEX: &str = "record.json";

#[derive(Clone, Default)]
pub struct Record {
    /// The source's commit when it was written.
    pub commit: Option<String>,
    /// When patches were first applied.
    pub since: i64,
    pub stack: Stack,
    /// The files that a run was about to write. If they are still listed, it was killed.
    pub unfinished: BTreeMap<Utf8PathBuf, Rewrite>,
}

/// `None` stands for no file.
#[derive(Clone)]
pub struct Rewrite {
    pub old: Option<File>,
    pub new: Option<File>,
}

/// A content's digest, and whether the file is executable.
type StoredFile = Option<(Sha256, bool)>;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    commit: Option<String>,
    since: i64,
    steps: Vec<StoredStep>,
    /// Each file's base and patched version.
    files: BTreeMap<Utf8PathBuf, [StoredFile; 2]>,
    /// Each file's old and new version.
    unfinished: BTreeMap<Utf8PathBuf, [StoredFile; 2]>,
}

#[derive(Serialize, Deserialize)]
struct StoredStep {
    #[serde(flatten)]
    patch: PatchName,
    sha256: Sha256,
    files: [Option<Utf8PathBuf>; 2],
    text: Sha256,
}

fn folders(places: &Places) -> [Utf8PathBuf; 2] {
    let from_root = paths::with_slashes(&paths::relative(&places.source, &places.root));
    let name = format!("xtask-patches-{}", &Sha256::of(from_root.as_bytes()).to_string()[..8]);
    [places.source.join(".git/xtask-patches"), places.root.join("build").join(name)]
}

impl Record {
    /// A record that is damaged counts as none.
    pub fn read(places: &Places) -> Result<Self> {
        let Some(folder) = folders(places).into_iter().find(|folder| folder.join(INDEX).exists())
        else {
            return Ok(Self::default());
        };
        let stored: serde_json::Value =
            serde_json::from_slice(&files::read(&folder.join(INDEX), LARGEST_FILE)?)
                .unwrap_or_default();
        let version = stored["version"].as_u64().unwrap_or(FORMAT_VERSION);
        ensure!(
            version == FORMAT_VERSION,
            "the record `{folder}` has version {version}, and this xtask reads version {FORMAT_VERSION}\nupdate xtask"
        );
        let read = serde_json::from_value(stored)
            .map_err(Into::into)
            .and_then(|stored| Self::load(stored, &folder));
        Ok(read.unwrap_or_else(|error| {
            ui::warn(format!("the record `{folder}` is damaged, so the state is inferred from the files: {error:#}"));
            Self::default()
        }))
    }

    fn load(stored: Stored, folder: &Utf8Path) -> Result<Self> {
        let content = |digest: Sha256| {
            let bytes = files::read_regular(&folder.join(digest.to_string()), LARGEST_FILE)?;
            ensure!(Sha256::of(&bytes) == digest, "`{digest}` has changed");
            Ok(bytes)
        };
        let file = |stored: StoredFile| -> Result<Option<File>> {
            stored
                .map(|(digest, is_executable)| {
                    Ok(File { bytes: Rc::new(content(digest)?), is_executable })
                })
                .transpose()
        };
        let mut record = Self { commit: stored.commit, since: stored.since, ..Self::default() };
        for StoredStep { patch, sha256, files, text } in stored.steps {
            let change = patch::parse(&content(text)?)?.changes.pop().context("a step is empty")?;
            record.stack.steps.push(Rc::new(Step::new(patch, sha256, files, change)?));
        }
        for (name, [base, patched]) in stored.files {
            record.stack.base.extend(file(base)?.map(|file| (name.clone(), file)));
            record.stack.patched.extend(file(patched)?.map(|file| (name, file)));
        }
        for (name, [old, new]) in stored.unfinished {
            step::check_inside(&name)?;
            record.unfinished.insert(name, Rewrite { old: file(old)?, new: file(new)? });
        }
        Ok(record)
    }

    /// Contents go first and the index last, so a kill leaves the old record or the new one.
    pub fn write(&self, places: &Places) -> Result<()> {
        let [in_git, in_build] = folders(places);
        let folder = if places.source.join(".git").is_dir() && !in_build.join(INDEX).exists() {
            in_git
        } else {
            in_build
        };
        if self.stack.steps.is_empty() && self.unfinished.is_empty() {
            if folder.exists() {
                let _ = std::fs::remove_file(folder.join(INDEX));
                fs_err::remove_dir_all(&folder)?;
            }
            return Ok(());
        }
        fs_err::create_dir_all(&folder)?;
        fs_err::write(folder.join(".gitignore"), "*\n")?;
        let mut kept = HashSet::from([INDEX.to_string(), ".gitignore".into()]);
        let mut store = |bytes: &[u8]| -> Result<Sha256> {
            let digest = Sha256::of(bytes);
            let path = folder.join(digest.to_string());
            if kept.insert(digest.to_string())
                && !std::fs::read(&path).is_ok_and(|stored| stored == bytes)
            {
                stage::write_file(&path, bytes)?;
            }
            Ok(digest)
        };
        let (commit, since) = (self.commit.clone(), self.since);
        let mut stored = Stored {
            version: FORMAT_VERSION,
            commit,
            since,
            steps: Vec::new(),
            files: BTreeMap::new(),
            unfinished: BTreeMap::new(),
        };
        for step in &self.stack.steps {
            let (patch, files) = (step.patch.clone(), [step.old.clone(), step.new.clone()]);
            stored.steps.push(StoredStep {
                patch,
                sha256: step.patch_sha256,
                files,
                text: store(&step.change.text)?,
            });
        }
        let mut file = |file: Option<&File>| -> Result<StoredFile> {
            file.map(|file| Ok((store(&file.bytes)?, file.is_executable))).transpose()
        };
        let versions =
            |name| [&self.stack.base, &self.stack.patched].map(|tree: &Tree| tree.get(name));
        for name in HashSet::<&Utf8PathBuf>::from_iter(
            self.stack.steps.iter().flat_map(|step| step.files()),
        ) {
            let [base, patched] = versions(name);
            stored.files.insert(name.clone(), [file(base)?, file(patched)?]);
        }
        for (name, Rewrite { old, new }) in &self.unfinished {
            stored.unfinished.insert(name.clone(), [file(old.as_ref())?, file(new.as_ref())?]);
        }
        stage::write_json(&folder.join(INDEX), &stored)?;
        for entry in files::list(&folder)?.into_iter().filter(|entry| !kept.contains(&entry.name)) {
            let _ = std::fs::remove_file(entry.path);
        }
        Ok(())
    }
}
