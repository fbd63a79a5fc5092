//! Recording a build's inputs: each file that it read, and each place where it looked for one.
//!
//! The record is made after the build. It is true of the build only if none of those files has
//! changed since the build began, so every method fails if one has.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::inputs::{FileInput, FolderInput, Inputs, NAME_SEPARATOR};
use crate::formats::digest::Sha256;
use crate::host::files;
use crate::host::stamp::Stamp;

const LARGEST_HASHED_TOOL: u64 = 4 * files::MIB;
const MOST_LOOKUPS: usize = 1_000_000;

/// What a file is to the build.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Its bytes go into the module, so it is always hashed.
    Content,
    /// A program or a shared library. A large one is known by its size and mtime alone.
    Tool,
}

/// The maps are keyed by a path's text, which hashes far faster than its components do.
pub struct Recorder<'a> {
    /// The build's own folder, which is no input.
    work: &'a Utf8Path,
    /// When the build began, by the file system's clock.
    started: i64,
    files: HashMap<String, FileInput>,
    /// Every place that was looked at, and the stamp of the file that is there, if any.
    looked_at: HashMap<String, Option<Stamp>>,
    /// Every path that was tried as a folder; `None` if it is not one.
    folders: HashMap<String, Option<Folder>>,
}

/// A folder, and the names that were looked for below it.
struct Folder {
    /// Taken before anything was looked for. `None` if a change might not show in it.
    stamp: Option<Stamp>,
    absent: Vec<String>,
    present: Vec<String>,
}

impl<'a> Recorder<'a> {
    /// Call this just before the build, with the empty folder that it will work in.
    pub fn start(work: &'a Utf8Path) -> Result<Self> {
        Ok(Self {
            work,
            started: next_clock_tick(work)?,
            files: HashMap::new(),
            looked_at: HashMap::new(),
            folders: HashMap::new(),
        })
    }

    pub fn has_file(&self, path: &Utf8Path) -> bool {
        self.files.contains_key(path.as_str())
    }

    pub fn has_looked_at(&self, path: &Utf8Path) -> bool {
        self.looked_at.contains_key(path.as_str())
    }

    /// Records a file that the build read.
    pub fn add_file(&mut self, path: &Utf8Path, role: Role) -> Result<()> {
        if self.has_file(path) {
            return Ok(());
        }
        let is_large = || Stamp::read(path).is_some_and(|stamp| stamp.size > LARGEST_HASHED_TOOL);
        let sha256 =
            if role == Role::Tool && is_large() { None } else { Some(files::sha256(path)?) };
        self.add_hashed_file(path, sha256)
    }

    /// Takes the stamp after the file has been hashed, so that a write in between shows.
    pub fn add_hashed_file(&mut self, path: &Utf8Path, sha256: Option<Sha256>) -> Result<()> {
        let stamp =
            Stamp::read(path).with_context(|| format!("`{path}` changed during the compile"))?;
        if !is_below(path, self.work) {
            self.check_older_than_build(path, stamp)?;
            // The file, or its folder, may be a link that was turned elsewhere meanwhile.
            for link in path.ancestors().take(2) {
                if let Ok(metadata) = link.symlink_metadata()
                    && metadata.is_symlink()
                {
                    self.check_older_than_build(link, Stamp::of(&metadata))?;
                }
            }
        }
        self.files.insert(path.to_string(), FileInput { path: path.into(), stamp, sha256 });
        Ok(())
    }

    fn check_older_than_build(&self, path: &Utf8Path, stamp: Stamp) -> Result<()> {
        ensure!(!stamp.changed_since(self.started), "`{path}` changed during the compile");
        Ok(())
    }

    /// Whether there is a file at `path`. The answer becomes an input.
    pub fn look_at(&mut self, path: &Utf8Path) -> Result<bool> {
        if let Some(known) = self.looked_at.get(path.as_str()) {
            return Ok(known.is_some());
        }
        ensure!(
            self.looked_at.len() < MOST_LOOKUPS,
            "it looks for headers in more than {MOST_LOOKUPS} places"
        );
        // The answer is filed under the nearest folder above `path` that exists, since the stamp of
        // that folder changes when `child`, the next part of the path, appears in it.
        let mut child = path;
        let nearest_folder = loop {
            let Some(parent) = child.parent() else { return Ok(false) };
            if self.is_folder(parent) {
                break parent;
            }
            child = parent;
        };
        let entry = child.symlink_metadata().ok();
        let is_link = entry.as_ref().is_some_and(|entry| entry.is_symlink());
        let metadata = if is_link {
            path.metadata().ok()
        } else if child == path {
            entry
        } else {
            None
        };
        let stamp = metadata.filter(|file| file.is_file()).map(|file| Stamp::of(&file));
        if let Some(stamp) = stamp
            && !is_below(path, self.work)
        {
            self.check_older_than_build(path, stamp)?;
        }
        if let Some(Some(folder)) = self.folders.get_mut(nearest_folder.as_str()) {
            if is_link {
                // What a link leads to can come or go without a trace in this folder's stamp.
                folder.stamp = None;
            }
            let names = if stamp.is_some() { &mut folder.present } else { &mut folder.absent };
            names.push(name_below(path, nearest_folder));
        }
        self.looked_at.insert(path.to_string(), stamp);
        Ok(stamp.is_some())
    }

    fn is_folder(&mut self, path: &Utf8Path) -> bool {
        if let Some(known) = self.folders.get(path.as_str()) {
            return known.is_some();
        }
        let metadata = path.metadata().ok().filter(|metadata| metadata.is_dir());
        let folder = metadata.as_ref().map(|metadata| Folder {
            stamp: Some(Stamp::of(metadata)).filter(Stamp::is_conclusive),
            absent: Vec::new(),
            present: Vec::new(),
        });
        self.folders.insert(path.to_string(), folder);
        metadata.is_some()
    }

    pub fn finish(mut self) -> Result<Inputs> {
        self.add_other_names_of_files()?;
        let mut inputs = Inputs::default();
        inputs
            .files
            .extend(self.files.into_values().filter(|file| !is_below(&file.path, self.work)));
        for (path, folder) in self.folders {
            if let Some(folder) = folder
                && !is_below(path.as_ref(), self.work)
            {
                inputs.folders.push(FolderInput {
                    path: path.into(),
                    stamp: folder.stamp,
                    absent: folder.absent.join(NAME_SEPARATOR),
                    present: folder.present.join(NAME_SEPARATOR),
                });
            }
        }
        Ok(inputs)
    }

    /// A compiler may report a file by its real path, although it found it through a link. That
    /// link could later be turned elsewhere, so the file is recorded under that name too.
    fn add_other_names_of_files(&mut self) -> Result<()> {
        let role_of =
            |file: &FileInput| if file.sha256.is_some() { Role::Content } else { Role::Tool };
        let roles: HashMap<Stamp, Role> =
            self.files.values().map(|file| (file.stamp, role_of(file))).collect();
        let names: Vec<(Utf8PathBuf, Role)> = self
            .looked_at
            .iter()
            .filter_map(|(path, stamp)| Some((path.into(), *roles.get(stamp.as_ref()?)?)))
            .collect();
        names.iter().try_for_each(|(path, role)| self.add_file(path, *role))
    }
}

/// Waits for the file system's clock to tick, and returns its new time. That is later than the
/// stamp of every file that has been written so far.
fn next_clock_tick(work: &Utf8Path) -> Result<i64> {
    let read_clock = || -> Result<i64> {
        let marker = work.join("clock");
        fs_err::write(&marker, "tick")?;
        Ok(Stamp::of(&fs_err::metadata(&marker)?).changed)
    };
    let first = read_clock()?;
    let started = Instant::now();
    loop {
        let now = read_clock()?;
        if now != first || started.elapsed() > Duration::from_millis(20) {
            return Ok(now);
        }
        std::thread::sleep(Duration::from_micros(500));
    }
}

/// Compares the text of two paths, which for thousands of lookups is far quicker than parsing them.
pub fn is_below(path: &Utf8Path, folder: &Utf8Path) -> bool {
    let rest = path.as_str().strip_prefix(folder.as_str());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(std::path::is_separator))
}

/// The rest of a path that is below `folder`, without the doubled `/` that separates stored names.
pub fn name_below(path: &Utf8Path, folder: &Utf8Path) -> String {
    let rest = &path.as_str()[folder.as_str().len()..];
    let mut name = rest.trim_start_matches(std::path::is_separator).to_string();
    while name.contains(NAME_SEPARATOR) {
        name = name.replace(NAME_SEPARATOR, "/");
    }
    name
}
