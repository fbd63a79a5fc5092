//! Packs of compiled GPU modules: making, merging, verifying and inspecting them.

pub mod choices;
pub mod compatibility;
pub mod figures;
pub mod kernel_index;
pub mod make;
pub mod merge;
mod objects;
pub mod output;
pub mod verify;
pub mod zluda_cache;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use object::ReadCache;

use crate::formats::code_object::{self, Kernel};
use crate::formats::manifest::{self, Finding, Manifest, Module};
use crate::formats::text;
use crate::host::{files, paths};

pub const MANIFEST: &str = "microcuda-pack.txt";
pub const MODULES: &str = "modules";
pub const MISSING: &str = "missing.txt";

const LARGEST_MANIFEST: u64 = 64 * files::MIB;
const LARGEST_OBJECT: u64 = 1024 * files::MIB;

/// A pack whose manifest has been read and found sound. Objects are checked when they are used.
pub struct Pack {
    /// As the user wrote it.
    pub folder: Utf8PathBuf,
    /// Where that leads.
    pub place: Utf8PathBuf,
    pub manifest: Manifest,
}

impl Pack {
    pub fn open(folder: &Utf8Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        ensure!(
            path.is_file(),
            "`{folder}` is not a pack: {}\nname the folder that holds {MANIFEST}",
            if folder.exists() { "it has no manifest" } else { "it does not exist" }
        );
        let parsed = read_manifest(folder)?;
        let faults = parsed.findings.iter().filter(|finding| !finding.mendable);
        let faults: Vec<String> = faults.take(20).map(|finding| located(&path, finding)).collect();
        match parsed.manifest {
            Some(manifest) if faults.is_empty() => {
                Ok(Self { folder: folder.into(), place: paths::resolve(folder)?, manifest })
            }
            _ => bail!("{}", faults.join("\n")),
        }
    }

    pub fn object_path(&self, module: &Module) -> Utf8PathBuf {
        self.folder.join(MODULES).join(module.file.as_str())
    }

    /// Reads the metadata alone, not the code.
    pub fn kernels(&self, module: &Module) -> Result<Vec<Kernel>> {
        let path = self.object_path(module);
        code_object::kernels(&ReadCache::new(files::open(&path)?))
            .with_context(|| format!("`{path}`"))
    }
}

fn read_manifest(folder: &Utf8Path) -> Result<manifest::Parsed> {
    Ok(manifest::parse(&text::decode(&files::read(&folder.join(MANIFEST), LARGEST_MANIFEST)?)?))
}

fn located(manifest: &Utf8Path, finding: &Finding) -> String {
    match finding.line {
        Some(line) => format!("{manifest}:{line}: {}", finding.message),
        None => format!("{manifest}: {}", finding.message),
    }
}
