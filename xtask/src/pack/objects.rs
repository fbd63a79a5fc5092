//! Checking a code object against its manifest while it is copied.

use std::io::{self, Read, Seek, Write};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use fs_err::File;
use object::ReadCache;

use super::{LARGEST_OBJECT, Pack};
use crate::formats::code_object::{self, Kernel};
use crate::formats::digest::Sha256;
use crate::formats::manifest::Module;
use crate::host::{files, os, paths};

pub enum Placement {
    Nowhere,
    Link(Utf8PathBuf),
    /// `earlier` is a file of the pack being replaced, which is kept if it has the same bytes.
    Copy {
        to: Utf8PathBuf,
        earlier: Option<Utf8PathBuf>,
    },
}

/// An object that has its digest and its pack's target.
pub struct CheckedObject {
    path: Utf8PathBuf,
    data: ReadCache<File>,
}

impl CheckedObject {
    pub fn kernels(&self) -> Result<Vec<Kernel>> {
        code_object::kernels(&self.data).with_context(|| format!("`{}`", self.path))
    }
}

pub fn check(pack: &Pack, module: &Module, placement: Placement) -> Result<CheckedObject> {
    let path = pack.object_path(module);
    let mut file = files::open(&path)?;
    ensure!(file.metadata()?.len() <= LARGEST_OBJECT, "`{path}` is larger than the limit of 1 GiB");
    let digest = match &placement {
        Placement::Nowhere => files::copy_hashing(&mut file, &mut io::sink())?,
        Placement::Link(to) => {
            fs_err::hard_link(paths::canonical(&path)?, to)
                .context("cannot hard-link (is it another file system?); leave out --link")?;
            files::sha256(to)?
        }
        Placement::Copy { to, earlier } => {
            match earlier.as_ref().and_then(|earlier| keep(&mut file, earlier, to)) {
                Some(digest) => digest,
                None => {
                    file.rewind()?;
                    files::copy_hashing(&mut file, &mut File::create_new(to)?)?
                }
            }
        }
    };
    ensure!(
        digest == module.sha256,
        "`{path}` is damaged: its SHA-256 is {digest}, and the manifest says {}\nmake that pack again",
        module.sha256
    );
    let data = ReadCache::new(file);
    code_object::check_target(&data, &pack.manifest.header.arch)
        .with_context(|| format!("`{path}`"))?;
    Ok(CheckedObject { path, data })
}

/// Carries `earlier` over to `to` if it equals `source`, and returns their digest.
fn keep(source: &mut File, earlier: &Utf8Path, to: &Utf8Path) -> Option<Sha256> {
    let metadata = earlier.symlink_metadata().ok()?;
    // A file that --link shares with an input must become a copy of its own.
    if !metadata.is_file()
        || !os::has_one_name(&metadata)
        || metadata.len() != source.metadata().ok()?.len()
    {
        return None;
    }
    let digest =
        files::copy_hashing(source, &mut MustEqual(std::fs::File::open(earlier).ok()?)).ok()?;
    std::fs::hard_link(earlier, to).ok().map(|()| digest)
}

/// Accepts only the bytes that its file holds.
struct MustEqual(std::fs::File);

impl Write for MustEqual {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut buffer = [0; 1 << 16];
        let expected = &mut buffer[..bytes.len().min(1 << 16)];
        self.0.read_exact(expected)?;
        if bytes.starts_with(expected) {
            Ok(expected.len())
        } else {
            Err(io::ErrorKind::InvalidData.into())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
