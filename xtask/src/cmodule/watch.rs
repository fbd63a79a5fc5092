//! Working out a finished build's inputs. The compiler lists the files that it read; the places
//! where it looked first are found by searching as it did.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::inputs::{FileInput, FolderInput, Inputs, NAME_SEPARATOR};
use super::request::Language;
use super::search::{SearchPaths, library_file_names};
use crate::formats::c_source::{self, Include};
use crate::formats::digest::{FastMap, Sha256};
use crate::formats::gather::Gather;
use crate::host::stamp::Stamp;
use crate::host::{files, paths};

const LARGEST_HASHED_PROGRAM: u64 = 4 * files::MIB;
const MOST_LOOKUPS: usize = 1_000_000;

/// A time on the file system's clock that is later than every write so far.
pub fn start_time(work: &Utf8Path) -> Result<i64> {
    let tick = || -> Result<i64> {
        let marker = work.join("clock");
        fs_err::write(&marker, "tick")?;
        Ok(Stamp::of(&fs_err::metadata(&marker)?).changed)
    };
    let (first, started) = (tick()?, Instant::now());
    loop {
        let now = tick()?;
        if now != first || started.elapsed() > Duration::from_millis(20) {
            return Ok(now);
        }
        std::thread::sleep(Duration::from_micros(500));
    }
}

// These two compare text: a build asks thousands of times, and parsing paths would be its main cost.
fn is_below(path: &Utf8Path, folder: &Utf8Path) -> bool {
    let rest = path.as_str().strip_prefix(folder.as_str());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(std::path::is_separator))
}

fn name_below(path: &Utf8Path, folder: &Utf8Path) -> String {
    let mut name = path.as_str()[folder.as_str().len()..]
        .trim_start_matches(std::path::is_separator)
        .to_string();
    while name.contains(NAME_SEPARATOR) {
        name = name.replace(NAME_SEPARATOR, "/");
    }
    name
}

/// Every method fails with the reason why the build cannot be reused.
pub struct Watch<'a> {
    search: &'a SearchPaths,
    /// The build's own folder, which is no input.
    work: &'a Utf8Path,
    started: i64,
    files: FastMap<String, FileInput>,
    /// Every place that was looked at, and the file that is there.
    looked: FastMap<String, Option<Stamp>>,
    /// With the stamp that each had before anything was looked for in it. `None` if it is no folder.
    folders: FastMap<String, Option<Folder>>,
}

struct Folder {
    stamp: Option<Stamp>,
    absent: Vec<String>,
    present: Vec<String>,
}

impl<'a> Watch<'a> {
    pub fn new(search: &'a SearchPaths, work: &'a Utf8Path, started: i64) -> Self {
        Self {
            search,
            work,
            started,
            files: FastMap::default(),
            looked: FastMap::default(),
            folders: FastMap::default(),
        }
    }

    /// With `follow`, every header that is found counts as read, for want of a compiler's list.
    pub fn headers(&mut self, read: &[Utf8PathBuf], flags: &[&str], follow: bool) -> Result<()> {
        let mut pending = read.to_vec();
        let mut searched = FastMap::default();
        let mut possible: BTreeSet<String> =
            flags.iter().flat_map(|flag| c_source::possible_names(flag.as_bytes())).gather();
        // The folders in which a name that a macro or a flag gives may be looked for first.
        let mut origins = BTreeSet::new();
        if flags.iter().any(|flag| flag.contains("-include") || flag.contains("-imacros")) {
            origins.insert(paths::absolute(".".into())?);
        }
        while let Some(file) = pending.pop() {
            if self.files.contains_key(file.as_str()) {
                continue;
            }
            let bytes = files::read(&file, 1024 * files::MIB)
                .with_context(|| format!("`{file}` changed during the compile"))?;
            self.add(&file, Some(Sha256::of(&bytes)))?;
            let scan = c_source::scan(&bytes);
            ensure!(
                !scan.has_incbin,
                "`{file}` uses .incbin, whose files the compiler does not report"
            );
            let folder = file.parent().unwrap_or(&file);
            origins.extend(scan.has_computed_name.then(|| folder.to_path_buf()));
            possible.extend(scan.possible_names);
            for include in scan.includes {
                let beside = include.quoted.then_some(folder);
                if searched.insert((beside.map(Utf8Path::to_string), include.clone()), ()).is_none()
                {
                    let found = self.find_header(beside, &include)?;
                    pending.extend(found.filter(|_| follow));
                }
            }
        }

        // A header that no directive names came from a macro, a flag or the compiler itself.
        let unnamed = read
            .iter()
            .filter(|file| !origins.is_empty() || !self.looked.contains_key(file.as_str()));
        let folders = || self.search.quoted_headers.iter().chain(&self.search.headers);
        let mut names: BTreeSet<String> = unnamed
            .flat_map(|file| {
                folders()
                    .filter(|folder| is_below(file, folder))
                    .map(|folder| name_below(file, folder))
            })
            .gather();
        names.extend(possible.into_iter().filter(|_| !origins.is_empty()));
        for name in names {
            for origin in &origins {
                self.look(&origin.join(&name))?;
            }
            for quoted in [true, false] {
                self.find_header(None, &Include { name: name.clone(), quoted, next: false })?;
            }
        }
        Ok(())
    }

    fn find_header(
        &mut self,
        beside: Option<&Utf8Path>,
        include: &Include,
    ) -> Result<Option<Utf8PathBuf>> {
        let search = self.search;
        for folder in &search.ignored_headers {
            self.look(&folder.join(&include.name))?;
        }
        let quoted = search.quoted_headers.iter().filter(|_| include.quoted || include.next);
        let mut first = None;
        for folder in
            beside.into_iter().chain(quoted.chain(&search.headers).map(Utf8PathBuf::as_path))
        {
            let path = folder.join(&include.name);
            if self.look(&path)? {
                ensure!(
                    !self.look(format!("{path}.gch").as_ref())?,
                    "`{path}` has a precompiled header, whose inputs the compiler does not report"
                );
                first = first.or(Some(path));
                if !include.next {
                    break;
                }
            }
        }
        Ok(first)
    }

    /// `linked` are the files that the linker read, `named` the names given with `-l`.
    pub fn libraries(&mut self, linked: &BTreeSet<Utf8PathBuf>, named: &[String]) -> Result<()> {
        let mut names: BTreeSet<&str> = named.iter().map(String::as_str).gather();
        for file in linked {
            self.file(file, file.extension() != Some("a"))?;
            let name = file.file_name().unwrap_or("");
            let stem = [".dll.a", ".a", ".so"]
                .iter()
                .find_map(|ending| name.strip_prefix("lib")?.strip_suffix(ending));
            names.extend(stem.or(super::compiler::is_file_name(name).then_some(name)));
        }
        let search = self.search;
        for name in names {
            let file_names = library_file_names(name);
            for (at, folder) in search.libraries.iter().chain(&search.system_libraries).enumerate()
            {
                let mut is_settled = false;
                for path in file_names.iter().map(|file_name| folder.join(file_name)) {
                    // A linker need not list an archive of which it used nothing.
                    if self.look(&path)? && at < search.libraries.len() {
                        self.file(&path, path.extension() != Some("a"))?;
                        is_settled |= linked.contains(&path);
                    }
                }
                if is_settled {
                    break;
                }
            }
        }
        Ok(())
    }

    pub fn programs(&mut self, started_directly: &[Utf8PathBuf], flags: &[&str]) -> Result<()> {
        let search = self.search;
        let linkers =
            flags.iter().filter_map(|flag| Some(format!("ld.{}", flag.strip_prefix("-fuse-ld=")?)));
        let mut programs: Vec<Utf8PathBuf> =
            started_directly.iter().chain(&search.programs).cloned().collect();
        for name in ["as", "ld", "collect2", "lto1"].map(String::from).into_iter().chain(linkers) {
            programs.extend(name.starts_with("ld.").then(|| paths::find_program(&name)).flatten());
            for path in search
                .program_folders
                .iter()
                .map(|folder| folder.join(format!("{name}{}", std::env::consts::EXE_SUFFIX)))
            {
                programs.extend(self.look(&path)?.then_some(path));
            }
        }
        programs.iter().try_for_each(|program| self.file(program, true))
    }

    /// Files that flags name: response files, linker scripts, objects, plugins.
    pub fn named_files(&mut self, flags: &[&str]) -> Result<()> {
        for flag in flags {
            ensure!(
                !flag.starts_with("-M") && !flag.contains(",-M"),
                "the flag `{flag}` changes the compiler's list of what it read"
            );
            ensure!(
                !flag.starts_with("-fprofile-use") && !flag.contains("-include-pch"),
                "the compiler does not report what `{flag}` reads"
            );
            let pieces = flag.split([',', '=', '@']).chain(flag.strip_prefix("-T")).chain([*flag]);
            for path in pieces.map(Utf8Path::new).filter(|path| path.is_file()) {
                let is_source = Language::of_file(path).is_some()
                    || matches!(path.extension(), Some("s" | "S"));
                ensure!(
                    !is_source || flag.starts_with('-'),
                    "`{path}` is a second source, whose headers the compiler does not report"
                );
                self.file(&paths::absolute(path)?, false)?;
            }
        }
        Ok(())
    }

    /// `by_stamp_if_large` is for files whose bytes do not go into the module.
    pub fn file(&mut self, path: &Utf8Path, by_stamp_if_large: bool) -> Result<()> {
        if self.files.contains_key(path.as_str()) {
            return Ok(());
        }
        let by_stamp = by_stamp_if_large
            && Stamp::read(path).is_some_and(|stamp| stamp.size > LARGEST_HASHED_PROGRAM);
        self.add(path, (!by_stamp).then(|| files::sha256(path)).transpose()?)
    }

    /// The stamp is taken after the hash, so that a write in between shows.
    fn add(&mut self, path: &Utf8Path, sha256: Option<Sha256>) -> Result<()> {
        let stamp =
            Stamp::read(path).with_context(|| format!("`{path}` changed during the compile"))?;
        if !is_below(path, self.work) {
            self.check_older(path, stamp)?;
            path.ancestors().take(2).try_for_each(|link| self.check_link_older(link))?;
        }
        self.files.insert(path.to_string(), FileInput { path: path.into(), stamp, sha256 });
        Ok(())
    }

    fn check_older(&self, path: &Utf8Path, stamp: Stamp) -> Result<()> {
        ensure!(!stamp.changed_since(self.started), "`{path}` changed during the compile");
        Ok(())
    }

    fn check_link_older(&self, path: &Utf8Path) -> Result<()> {
        let link = path.symlink_metadata().ok().filter(|metadata| metadata.is_symlink());
        link.map_or(Ok(()), |link| self.check_older(path, Stamp::of(&link)))
    }

    /// Whether there is a file at `path`. The answer becomes an input.
    fn look(&mut self, path: &Utf8Path) -> Result<bool> {
        if let Some(known) = self.looked.get(path.as_str()) {
            return Ok(known.is_some());
        }
        ensure!(
            self.looked.len() < MOST_LOOKUPS,
            "it looks for headers in more than {MOST_LOOKUPS} places"
        );
        // The nearest folder that exists changes when the next part of the path appears in it.
        let mut next = path;
        let home = loop {
            let Some(parent) = next.parent() else { return Ok(false) };
            if self.is_folder(parent) {
                break parent;
            }
            next = parent;
        };
        let entry = next.symlink_metadata().ok();
        let is_link = entry.as_ref().is_some_and(|entry| entry.is_symlink());
        let file = if is_link { path.metadata().ok() } else { entry.filter(|_| next == path) };
        let stamp = file.filter(|file| file.is_file()).map(|file| Stamp::of(&file));
        if let Some(stamp) = stamp.filter(|_| !is_below(path, self.work)) {
            self.check_older(path, stamp)?;
        }
        if let Some(Some(folder)) = self.folders.get_mut(home.as_str()) {
            // What a link leads to can come or go without a trace in this folder.
            folder.stamp = folder.stamp.filter(|_| !is_link);
            let name = name_below(path, home);
            if stamp.is_some() { &mut folder.present } else { &mut folder.absent }.push(name);
        }
        self.looked.insert(path.to_string(), stamp);
        Ok(stamp.is_some())
    }

    fn is_folder(&mut self, path: &Utf8Path) -> bool {
        if let Some(known) = self.folders.get(path.as_str()) {
            return known.is_some();
        }
        let stamp = path
            .metadata()
            .ok()
            .filter(|metadata| metadata.is_dir())
            .map(|metadata| Stamp::of(&metadata));
        let folder = stamp.map(|stamp| Folder {
            stamp: Some(stamp).filter(Stamp::is_conclusive),
            absent: Vec::new(),
            present: Vec::new(),
        });
        self.folders.insert(path.to_string(), folder);
        stamp.is_some()
    }

    pub fn finish(mut self) -> Result<Inputs> {
        // A compiler may report a file by its real path. The link that led there could be turned elsewhere.
        let read: FastMap<Stamp, Option<Sha256>> =
            self.files.values().map(|file| (file.stamp, file.sha256)).collect();
        let aliases = self.looked.iter().filter(|(path, _)| !self.files.contains_key(*path));
        let aliases: Vec<_> = aliases
            .filter_map(|(path, stamp)| {
                Some((Utf8PathBuf::from(path), read.get(stamp.as_ref()?)?.is_none()))
            })
            .collect();
        aliases.iter().try_for_each(|(path, by_stamp)| self.file(path, *by_stamp))?;

        let folders = self
            .folders
            .into_iter()
            .filter_map(|(path, folder)| Some((Utf8PathBuf::from(path), folder?)));
        let folders =
            folders.filter(|(path, _)| !is_below(path, self.work)).map(|(path, folder)| {
                FolderInput {
                    path,
                    stamp: folder.stamp,
                    absent: folder.absent.join(NAME_SEPARATOR),
                    present: folder.present.join(NAME_SEPARATOR),
                }
            });
        Ok(Inputs {
            folders: folders.collect(),
            files: self
                .files
                .into_values()
                .filter(|file| !is_below(&file.path, self.work))
                .collect(),
        })
    }
}
