//! *Exporting* a cached module: copying it into a folder of the user's, or into Triton's own cache.
//!
//! Triton files a module in a folder that is named by a hash of the source and the platform, so that
//! hash is worked out here as each version of Triton does it.

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Shell, cmd};

use super::python::Python;
use super::request::{Options, Source};
use crate::formats::digest::{Hasher, Sha256};
use crate::host::stage::StagedFile;
use crate::host::{files, os, paths, process};

/// Replaces an earlier module by renaming, since a running Python may have it mapped.
pub fn copy_into(folder: &Utf8Path, module: &Utf8Path) -> Result<Utf8PathBuf> {
    let copy = paths::absolute(folder)?.join(module.file_name().unwrap_or(""));
    let bytes = fs_err::read(module)?;
    if files::is_present(&copy) {
        let old = files::read_start(&copy, bytes.len() as u64 + 1)?;
        if old == bytes {
            return Ok(copy);
        }
        // An earlier module starts as this one does or, if it is damaged, is empty or zeroed.
        let start = &old[..old.len().min(2)];
        ensure!(
            bytes.starts_with(start) || start == [0, 0],
            "`{copy}` exists and is not a compiled module, so it will not be replaced\nmove it away"
        );
    }
    StagedFile::new(&copy, &bytes, Some(fs_err::metadata(module)?.permissions()))?.publish()?;
    Ok(copy)
}

const OLDEST_TRITON: (u32, u32) = (3, 4);
const FIRST_TO_HASH_OPTIONS: (u32, u32) = (3, 8);
const NEWEST_KNOWN_TRITON: (u32, u32) = (3, 9);

/// The Triton that an interpreter has installed.
pub struct Triton {
    version: (u32, u32),
    /// Its platform text, without the last field.
    platform: String,
}

impl Triton {
    pub fn find(python: &Python) -> Result<Self> {
        let sh = Shell::new()?;
        let (executable, script) = (&python.executable, include_str!("scripts/triton_facts.py"));
        let output = process::output(cmd!(sh, "{executable} -c {script}"), process::SHORT)?;
        let facts = output.stdout.lines().last().and_then(|line| line.split_once(' '));
        let (stated, platform) = facts.with_context(|| {
            format!("cannot ask `{}` about Triton\n{}", python.executable, output.stderr)
        })?;
        ensure!(
            stated != "none",
            "--triton-cache needs Triton's version, but `{}` has no Triton\ninstall it there, or pass --python with the interpreter that has it",
            python.executable
        );
        let mut numbers = stated.split('.').map_while(|part| part.parse().ok());
        let version =
            numbers.next().zip(numbers.next()).filter(|version| *version >= OLDEST_TRITON);
        let version = version.with_context(|| {
            format!("--triton-cache needs Triton 3.4 or later, and this is version {stated}")
        })?;
        ensure!(
            version <= NEWEST_KNOWN_TRITON,
            "the cache keys of Triton {stated} are not known; those up to 3.9 are\nupdate xtask, or use `python -m xtask_triton prebuild DIR`, which asks Triton itself"
        );
        Ok(Self { version, platform: platform.into() })
    }

    /// The names of the folders in which Triton may look. There are two, because the platform that it
    /// hashes ends in the executable format only where file(1) is installed.
    pub fn keys(&self, source: &Source, options: &Options) -> [String; 2] {
        [if os::IS_WINDOWS { "WindowsPE" } else { "ELF" }, ""].map(|format| {
            let mut hasher = Hasher::default();
            hasher.update(&source.text);
            hasher.update(format!("{}{format}", self.platform).as_bytes());
            let texts = |folders: &[Utf8PathBuf]| {
                folders.iter().map(ToString::to_string).collect::<Vec<_>>()
            };
            let lists = [
                ("language", vec![source.language.name().into()]),
                ("library_dirs", texts(&options.library_dirs)),
                ("include_dirs", texts(&options.include_dirs)),
                ("libraries", options.libraries.clone()),
                ("ccflags", options.cflags.clone()),
            ];
            // An option that is not given stands for Triton's `None`, which leaves no trace.
            for (label, values) in lists
                .iter()
                .filter(|(_, values)| self.version >= FIRST_TO_HASH_OPTIONS && !values.is_empty())
            {
                hasher.update(format!("{label}{}:", values.join(":")).as_bytes());
            }
            base32(hasher.finish())
        })
    }
}

/// RFC 4648, without padding.
fn base32(digest: Sha256) -> String {
    let bit =
        |at: usize| digest.0.get(at / 8).map_or(0, |byte| usize::from(byte >> (7 - at % 8) & 1));
    let digit = |start: usize| (start..start + 5).fold(0, |digit, at| digit << 1 | bit(at));
    (0..256)
        .step_by(5)
        .map(|start| char::from(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[digit(start)]))
        .collect()
}
