//! The *record* of what we wrote: each touched file without and with the patches.
//!
//! A plain source has no refs, so it keeps one in `build/`. A repository reads one only until it has a
//! stack: that is how the work of a release that made no commits is taken over.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::checkout::Checkout;
use super::series::{self, LARGEST_FILE};
use super::stack::{Mark, Stack};
use super::{Places, Series};
use crate::formats::digest::Sha256;
use crate::host::git::repository::{Id, Paths};
use crate::host::git::trees::Stored;
use crate::host::{files, paths, stage, stamp};
use crate::ui;

const FORMAT_VERSION: u64 = 2;
const INDEX: &str = "record.json";
/// It is written once, with the folder.
const IGNORE_FILE: &str = ".gitignore";

/// The digest that names a content's file, and whether it is executable. `None` stands for no file.
type Version = Option<(Sha256, bool)>;

#[derive(Serialize, Deserialize)]
struct Index {
    version: u64,
    /// Version 1 has a step for each file of a patch, and both series in one record.
    steps: Vec<Step>,
    files: BTreeMap<String, [Version; 2]>,
}

#[derive(Serialize, Deserialize)]
struct Step {
    series: Series,
    name: String,
    sha256: Sha256,
    diff: Option<String>,
}

/// One series' part of a record.
pub struct Record {
    folder: Utf8PathBuf,
    marks: Vec<Mark>,
    files: BTreeMap<String, [Version; 2]>,
}

/// The files on disk, without and with the recorded patches.
pub struct Recalled {
    pub before: Id,
    pub after: Id,
    pub marks: Vec<Mark>,
}

fn folder_for(places: &Places, series: Series) -> Utf8PathBuf {
    let from_root = paths::with_slashes(&paths::relative(&places.repository(series), &places.root));
    places.root.join(format!("build/xtask-patches-{}", Sha256::of(from_root).prefix(8)))
}

impl Record {
    /// One that is damaged counts as none.
    pub fn read(checkout: &Checkout<'_>) -> Result<Option<Self>> {
        let Checkout { places, series, .. } = *checkout;
        let candidates = [
            (folder_for(places, series), ""),
            (folder_for(places, Series::Zluda), series.prefix()),
            (places.source.join(".git/xtask-patches"), series.prefix()),
        ];
        let found = candidates.into_iter().find(|(folder, _)| folder.join(INDEX).exists());
        let Some((folder, prefix)) = found else { return Ok(None) };
        let json: serde_json::Value =
            files::read_json(&folder.join(INDEX), LARGEST_FILE).unwrap_or_default();
        let version = json["version"].as_u64().unwrap_or(FORMAT_VERSION);
        ensure!(
            version <= FORMAT_VERSION,
            "the record `{folder}` has version {version}, and this xtask reads up to version {FORMAT_VERSION}\nupdate xtask"
        );
        let Some(index) =
            serde_json::from_value(json).ok().filter(|index| is_whole(index, &folder))
        else {
            ui::warn(format!("the record `{folder}` is damaged, so only the files tell the state"));
            return Ok(None);
        };

        let mut names = HashSet::new();
        let steps = index.steps.into_iter().filter(|step| step.series == series);
        let marks = steps.filter(|step| names.insert(step.name.clone())).map(|step| Mark {
            name: step.name,
            sha256: step.sha256,
            diff_digest: step.diff.unwrap_or(Mark::UNKNOWN.into()),
        });
        let files = index.files.into_iter().filter_map(|(path, versions)| {
            let path = paths::with_slashes(Utf8Path::new(&path)).strip_prefix(prefix)?.to_string();
            (!checkout.is_foreign(&path)).then_some((path, versions))
        });
        Ok(Some(Self { marks: marks.collect(), files: files.collect(), folder }))
    }

    pub fn paths(&self) -> Paths {
        self.files.keys().cloned().collect()
    }

    /// A file that is nearer to what it was before has lost its patches, and is taken as it is. But other
    /// lines at their very place are an edit of them.
    pub fn recall(&self, checkout: &Checkout<'_>, disk: &Id) -> Result<Recalled> {
        let git = &checkout.git;
        let tree_with = |paths: &Paths, side: usize| {
            let stored = |path: &String| {
                let (digest, is_executable) = self.files[path][side]?;
                Some(Stored { content: self.folder.join(digest.to_string()), is_executable })
            };
            git.with_files(disk, &Vec::from_iter(paths.iter().map(|path| (&**path, stored(path)))))
        };
        let mut paths = self.paths();
        let before = tree_with(&paths, 0)?;
        let after = tree_with(&paths, 1)?;
        let from_before = git.distances(&before, disk)?;
        let from_after = git.distances(&after, disk)?;
        let overwritten = git.merge(&git.root_commit(&before)?, &after, disk)?.conflicts;
        paths.retain(|path| {
            from_after.get(path) <= from_before.get(path) || overwritten.contains(path)
        });
        let mut marks = self.marks.clone();
        if paths.len() == self.files.len() {
            return Ok(Recalled { before, after, marks });
        }
        marks.iter_mut().for_each(|mark| mark.diff_digest = Mark::PARTLY.into());
        Ok(Recalled { before: tree_with(&paths, 0)?, after: tree_with(&paths, 1)?, marks })
    }
}

fn is_whole(index: &Index, folder: &Utf8Path) -> bool {
    let is_there = |(digest, _): &(Sha256, bool)| {
        files::sha256(&folder.join(digest.to_string())).is_ok_and(|found| found == *digest)
    };
    let mut files = index.files.iter();
    files.all(|(path, versions)| series::is_inside(path) && versions.iter().flatten().all(is_there))
}

/// Records the files that a stack changes, and those in `also`. With none, there is no record.
pub fn write(checkout: &Checkout<'_>, stack: &Stack, also: &Paths) -> Result<()> {
    let git = &checkout.git;
    let folder = folder_for(checkout.places, checkout.series);
    let paths = also | &git.differing_files(&stack.start.tree, &stack.top().tree)?;
    if paths.is_empty() {
        let _ = std::fs::remove_file(folder.join(INDEX));
        let _ = std::fs::remove_dir_all(folder);
        return Ok(());
    }
    if !folder.join(IGNORE_FILE).exists() {
        stage::write_file(&folder.join(IGNORE_FILE), b"*\n")?;
    }
    let mut files = BTreeMap::from_iter(paths.into_iter().map(|path| (path, [None; 2])));
    let mut kept = HashSet::from([INDEX, IGNORE_FILE].map(String::from));
    for (side, commit) in [&stack.start, stack.top()].into_iter().enumerate() {
        for (path, Stored { content, is_executable }) in git.files(&commit.tree)? {
            let Some(versions) = files.get_mut(&path) else { continue };
            let digest = Sha256::of(&content);
            versions[side] = Some((digest, is_executable));
            if kept.insert(digest.to_string()) {
                stage::write_file(&folder.join(digest.to_string()), &content)?;
            }
        }
    }
    let steps = stack.marks().map(|Mark { name, sha256, diff_digest }| Step {
        series: checkout.series,
        name,
        sha256,
        diff: Some(diff_digest),
    });
    // Contents go first and the index last, so a kill leaves the old state or the new one.
    let index = Index { version: FORMAT_VERSION, steps: steps.collect(), files };
    stage::write_json(&folder.join(INDEX), &index)?;
    for entry in files::list(&folder)?.iter().filter(|entry| !kept.contains(&entry.name)) {
        let _ = std::fs::remove_file(&entry.path);
    }
    Ok(())
}

/// When patches were first applied to a plain source, or 0 if none are.
pub fn since(checkout: &Checkout<'_>) -> i64 {
    stamp::modified(&folder_for(checkout.places, checkout.series).join(IGNORE_FILE))
}
