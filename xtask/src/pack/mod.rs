//! Packs of compiled GPU modules, and kernel sets: making, merging, verifying and inspecting them.
//!
//! A CUDA program's DLL carries its GPU code in *fatbins*. ZLUDA compiles each one to a *module*, an
//! AMDGPU code object. A *pack* is a folder of such modules with a manifest, which d4r's *pack
//! runtime* loads so that nothing need be compiled when the program runs.
//!
//! A *variant* is a pack of the same DLL that was compiled with another scheduler or wave size. A
//! *merge* starts from one pack, the *base*, and takes some of its modules from variants.

pub mod choices;
pub mod collection;
pub mod compatibility;
#[cfg(sqlite)]
pub mod compile;
pub mod difference;
pub mod dll;
pub mod figures;
pub mod gaps;
pub mod kernel_index;
pub mod kernel_set;
pub mod merge;
mod objects;
pub mod occupancy;
pub mod output;
pub mod trial;
pub mod variants;
pub mod verify;

use anyhow::{Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use crate::formats::code_object::GpuArch;
use crate::formats::digest::FatbinId;
use crate::formats::manifest::{self, Finding, Lost, Manifest, Module};
use crate::formats::text;
use crate::host::files;
use crate::ui;

pub const MANIFEST: &str = "microcuda-pack.txt";
/// The pack that has every module, among the variants of one run.
pub const DEFAULT: &str = "default";
pub const MODULES: &str = "modules";
pub const MISSING: &str = "missing.txt";

const LARGEST_MANIFEST: u64 = 64 * files::MIB;
const LARGEST_OBJECT: u64 = 1024 * files::MIB;

/// What a pack that has been made from ZLUDA's cache holds.
#[derive(Serialize)]
pub struct MadePack {
    pub path: Utf8PathBuf,
    pub arch: GpuArch,
    pub switches: String,
    pub modules: usize,
    pub empty: usize,
    /// Fatbins that are damaged, or have PTX but no object.
    pub missing: usize,
    pub lost: Vec<Lost>,
}

impl std::fmt::Display for MadePack {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let modules = ui::count(self.modules, "module");
        let missing = ui::count(self.missing, "fatbin");
        write!(f, "{modules}, {} empty, {missing} had no object", self.empty)?;
        if !self.lost.is_empty() {
            write!(f, ", {} lost", ui::count(self.lost.len(), "kernel"))?;
        }
        write!(f, " -> {}", self.path)
    }
}

/// A fatbin for which ZLUDA gave no object.
#[derive(Serialize)]
pub struct FailedModule {
    pub variant: String,
    pub arch: GpuArch,
    pub id: FatbinId,
    /// How its process ended, and ZLUDA's last words.
    pub reason: String,
    pub log: Utf8PathBuf,
}

/// The lines of `missing.txt`, each `INDEX:ID`, for fatbins that the manifest does lack.
pub fn missing_lines(folder: &Utf8Path, manifest: &Manifest) -> Result<Vec<String>> {
    let path = folder.join(MISSING);
    let text =
        if path.is_file() { files::read_text(&path, LARGEST_MANIFEST)? } else { String::new() };
    let is_listed = |line: &&str| {
        line.rsplit(':')
            .next()
            .and_then(|id| id.parse().ok())
            .is_some_and(|id| manifest.entries.contains_key(&id))
    };
    Ok(text.split_whitespace().filter(|line| !is_listed(line)).map(String::from).collect())
}

fn object_path(pack: &Utf8Path, module: &Module) -> Utf8PathBuf {
    pack.join(MODULES).join(module.file.as_str())
}

fn read_manifest(folder: &Utf8Path) -> Result<manifest::Parsed> {
    Ok(manifest::parse(&text::decode(&files::read(&folder.join(MANIFEST), LARGEST_MANIFEST)?)?))
}

/// Fails at any fault that a merge would not mend.
fn sound_manifest(folder: &Utf8Path) -> Result<Manifest> {
    let parsed = read_manifest(folder)?;
    let path = folder.join(MANIFEST);
    let faults = parsed.findings.iter().filter(|finding| !finding.mendable);
    let faults: Vec<String> = faults.take(20).map(|finding| located(&path, finding)).collect();
    match parsed.manifest {
        Some(manifest) if faults.is_empty() => Ok(manifest),
        _ => bail!("{}", faults.join("\n")),
    }
}

/// A finding with its file and line in front.
fn located(manifest: &Utf8Path, finding: &Finding) -> String {
    match finding.line {
        Some(line) => format!("{manifest}:{line}: {}", finding.message),
        None => format!("{manifest}: {}", finding.message),
    }
}
