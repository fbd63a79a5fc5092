//! Checking a code object against its manifest, in the same read that copies it.

use std::io;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use fs_err::File;
use object::ReadCache;

use super::LARGEST_OBJECT;
use crate::formats::code_object::{self, GpuArch, Kernel, Modes, Symbol};
use crate::formats::digest::Sha256;
use crate::host::{files, paths};

/// Where an object goes while it is checked.
pub enum Placement {
    Nowhere,
    Link(Utf8PathBuf),
    Copy(Utf8PathBuf),
}

/// An object that has the digest and the target that its manifest states.
pub struct CheckedObject {
    path: Utf8PathBuf,
    data: ReadCache<File>,
}

impl CheckedObject {
    pub fn kernels(&self) -> Result<Vec<Kernel>> {
        code_object::kernels(&self.data).with_context(|| format!("`{}`", self.path))
    }

    pub fn symbols(&self) -> Result<Vec<Symbol>> {
        code_object::symbols(&self.data).with_context(|| format!("`{}`", self.path))
    }

    /// With its name, for `check_modes_agree`.
    pub fn modes(&self) -> Result<(String, Modes)> {
        Ok((format!("`{}`", self.path), code_object::modes(&self.data)?))
    }

    pub fn check_loads(&self) -> Result<()> {
        code_object::check_loads(&self.data).with_context(|| format!("`{}`", self.path))
    }
}

pub fn target(path: &Utf8Path) -> Result<GpuArch> {
    code_object::target(&ReadCache::new(open(path)?)).with_context(|| format!("`{path}`"))
}

fn open(path: &Utf8Path) -> Result<File> {
    let file = files::open(path)?;
    ensure!(file.metadata()?.len() <= LARGEST_OBJECT, "`{path}` is larger than the limit of 1 GiB");
    Ok(file)
}

pub fn check(
    path: Utf8PathBuf,
    sha256: Sha256,
    arch: &GpuArch,
    placement: &Placement,
) -> Result<CheckedObject> {
    let mut file = open(&path)?;
    let digest = match placement {
        Placement::Nowhere => files::copy_hashing(&mut file, &mut io::sink())?,
        Placement::Copy(to) => files::copy_hashing(&mut file, &mut File::create_new(to)?)?,
        Placement::Link(to) => {
            fs_err::hard_link(paths::canonical(&path)?, to)
                .context("cannot hard-link (is it another file system?); leave out --link")?;
            files::sha256(to)?
        }
    };
    ensure!(
        digest == sha256,
        "`{path}` is damaged: its SHA-256 is {digest}, and the manifest says {sha256}\nmake that pack again"
    );
    let data = ReadCache::new(file);
    code_object::check_target(&data, arch).with_context(|| format!("`{path}`"))?;
    Ok(CheckedObject { path, data })
}
