//! Checking a code object against its manifest while it is copied.

use std::io;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use fs_err::File;
use object::ReadCache;

use super::{LARGEST_OBJECT, Pack};
use crate::formats::code_object::{self, Kernel};
use crate::formats::manifest::Module;
use crate::host::stamp::Stamp;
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
    let source = Stamp::of(&file.metadata()?);
    ensure!(source.size <= LARGEST_OBJECT, "`{path}` is larger than the limit of 1 GiB");
    let digest = match &placement {
        Placement::Nowhere => files::copy_hashing(&mut file, &mut io::sink())?,
        Placement::Link(to) => {
            fs_err::hard_link(paths::canonical(&path)?, to)
                .context("cannot hard-link (is it another file system?); leave out --link")?;
            files::sha256(to)?
        }
        Placement::Copy { to, earlier } => {
            match earlier.as_ref().and_then(|earlier| keep(earlier, source, module, to)) {
                Some(kept) => {
                    file = kept;
                    module.sha256
                }
                None => files::copy_hashing(&mut file, &mut File::create_new(to)?)?,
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

/// Carries `earlier` over to `to` if it has the module's digest. A source that has been touched
/// since that copy was made is read again instead, so that damage to it shows.
fn keep(earlier: &Utf8Path, source: Stamp, module: &Module, to: &Utf8Path) -> Option<File> {
    let mut file = File::open(earlier).ok()?;
    let metadata = file.metadata().ok()?;
    let copy = Stamp::of(&metadata);
    // A file that --link shares with an input must become a copy of its own.
    let may_stay =
        os::has_one_name(&metadata) && copy.size == source.size && source.changed < copy.modified;
    let is_sound =
        may_stay && files::copy_hashing(&mut file, &mut io::sink()).ok()? == module.sha256;
    (is_sound && std::fs::hard_link(earlier, to).is_ok()).then_some(file)
}
