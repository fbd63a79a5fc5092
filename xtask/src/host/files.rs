//! Reading, hashing, listing and copying files.
//!
//! Whatever reads a whole file into memory takes a limit, and refuses a file that is larger.

use std::io::{self, BufRead, Read, Write};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use fs_err::File;
use object::ReadCache;
use serde::de::DeserializeOwned;

use super::interrupt;
use crate::formats::digest::{Hasher, Sha256};
use crate::formats::library::Library;
use crate::formats::text;

pub const MIB: u64 = 1 << 20;

/// Opens a regular file. Anything else could block or never end.
pub fn open(path: &Utf8Path) -> Result<File> {
    let metadata = std::fs::metadata(path).with_context(|| format!("cannot read `{path}`"))?;
    ensure!(metadata.is_file(), "`{path}` is not a regular file");
    Ok(File::open(path)?)
}

/// Reads a whole file, which may also be a pipe that the user named.
pub fn read(path: &Utf8Path, limit: u64) -> Result<Vec<u8>> {
    let owned = path.to_path_buf();
    let read = move || read_to_limit(File::open(&owned)?, owned.as_str(), limit);
    if path.is_file() || !path.exists() { read() } else { interrupt::abandoning(read) }
}

/// Reads a whole file, which must be a regular one.
pub fn read_regular(path: &Utf8Path, limit: u64) -> Result<Vec<u8>> {
    read_to_limit(open(path)?, path.as_str(), limit)
}

pub fn read_stdin(limit: u64) -> Result<Vec<u8>> {
    interrupt::abandoning(move || read_to_limit(io::stdin().lock(), "stdin", limit))
}

fn read_to_limit(source: impl Read, name: &str, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(1 << 16);
    source.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= limit,
        "`{name}` is larger than the limit of {} MiB",
        limit / MIB
    );
    Ok(bytes)
}

pub fn read_text(path: &Utf8Path, limit: u64) -> Result<String> {
    Ok(text::decode(&read(path, limit)?)?)
}

/// A record of ours that can be made again, so that one which is missing or damaged counts as none.
pub fn read_json<T: DeserializeOwned>(path: &Utf8Path, limit: u64) -> Option<T> {
    serde_json::from_slice(&read(path, limit).ok()?).ok()
}

/// Reads the headers and tables alone, not the code.
pub fn read_library(path: &Utf8Path) -> Result<Library> {
    Library::parse(&ReadCache::new(open(path)?)).with_context(|| format!("`{path}`"))
}

/// Up to `count` bytes from the start of a file.
pub fn read_start(path: &Utf8Path, count: u64) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    open(path)?.take(count).read_to_end(&mut start)?;
    Ok(start)
}

/// Copies and hashes in one read.
pub fn copy_hashing(source: &mut dyn Read, sink: &mut dyn Write) -> io::Result<Sha256> {
    // Small enough to stay in the processor's cache between the hashing and the writing.
    let mut source = io::BufReader::with_capacity(256 << 10, source);
    let mut hasher = Hasher::default();
    loop {
        let chunk = source.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hasher.finish());
        }
        hasher.update(chunk);
        sink.write_all(chunk)?;
        let length = chunk.len();
        source.consume(length);
    }
}

pub fn sha256(path: &Utf8Path) -> Result<Sha256> {
    Ok(copy_hashing(&mut open(path)?, &mut io::sink())?)
}

pub struct DirEntry {
    pub name: String,
    pub path: Utf8PathBuf,
    /// The kind of the entry itself: a link is not followed.
    pub kind: std::fs::FileType,
}

/// A folder's entries in name order.
pub fn list(folder: &Utf8Path) -> Result<Vec<DirEntry>> {
    let read = || -> io::Result<Vec<DirEntry>> {
        let mut entries = Vec::new();
        for entry in folder.read_dir_utf8()? {
            let entry = entry?;
            entries.push(DirEntry {
                name: entry.file_name().into(),
                kind: entry.file_type()?,
                path: entry.into_path(),
            });
        }
        Ok(entries)
    };
    let mut entries = read().map_err(|error| {
        let is_name = error.kind() == io::ErrorKind::InvalidData;
        anyhow::anyhow!(
            "cannot list `{folder}`: {error}{}",
            if is_name { "\nrename that file" } else { "" }
        )
    })?;
    entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

/// The files in a folder and in its folders, relative to it. Links are followed.
pub fn list_below(folder: &Utf8Path) -> Result<Vec<Utf8PathBuf>> {
    const MOST_ENTRIES: usize = 100_000;
    let mut found = Vec::new();
    let mut folders = vec![Utf8PathBuf::new()];
    let mut seen = 0;
    while let Some(inner) = folders.pop() {
        for entry in list(&folder.join(&inner))? {
            let list = if entry.path.is_dir() { &mut folders } else { &mut found };
            list.push(inner.join(entry.name));
            seen += 1;
        }
        ensure!(
            seen <= MOST_ENTRIES,
            "`{folder}` holds more than the limit of {MOST_ENTRIES} files"
        );
    }
    found.sort();
    Ok(found)
}

/// Whether anything has this name. Unlike `exists`, it is true of a dangling link too.
pub fn is_present(path: &Utf8Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Whether this is the name of a file that Python, vim or emacs keeps for itself.
pub fn is_litter(name: &str) -> bool {
    let is_swap_kind = |kind: &str| kind.len() == 3 && kind.starts_with("sw");
    let is_swap = name.starts_with('.') && name.rsplit('.').next().is_some_and(is_swap_kind);
    is_swap || name.ends_with(['~', '#']) || name.starts_with(".#") || name == "__pycache__"
}

/// A private folder in the system's temporary one, removed on drop.
pub struct Scratch {
    pub path: Utf8PathBuf,
    _guard: tempfile::TempDir,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let guard = tempfile::Builder::new()
            .prefix("xtask-")
            .tempdir()
            .context("cannot make a temporary folder")?;
        Ok(Self { path: guard.path().to_path_buf().try_into()?, _guard: guard })
    }
}

/// Copies a file whose digest is not needed, which the system may do without reading it.
pub fn copy_keeping_mtime(from: &Utf8Path, to: &Utf8Path) -> Result<()> {
    let mut source = open(from)?.into_file();
    let mut copy = File::create_new(to)?.into_file();
    io::copy(&mut source, &mut copy).with_context(|| format!("cannot copy `{from}` to `{to}`"))?;
    Ok(copy.set_modified(source.metadata()?.modified()?)?)
}
