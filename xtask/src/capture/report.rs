//! `build.json`.

use std::collections::BTreeMap;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::audit::LoadCheck;
use super::environment::EnvironmentRecord;
use crate::formats::digest::Sha256;
use crate::patches::PatchStatus;

pub const REPORT_FILE: &str = "build.json";
pub const RUNTIME_FOLDER: &str = "runtime";
pub const FORMAT_VERSION: u32 = 1;

/// A value that could not be measured, because the run ended before, is null.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BuildReport {
    pub format_version: u32,
    pub passed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub diagnostic_only: bool,
    /// This tool neither runs the GPU nor releases anything, so these two stay false.
    pub gpu_validation: bool,
    pub published: bool,
    pub llvm_rebuilt: Option<bool>,
    /// Whether a build script linked the prebuilt LLVM.
    pub llvm_used: Option<bool>,
    pub load_check: Option<LoadCheck>,
    pub delivered_runtime_changed: Option<bool>,
    pub delivered_runtime: Option<Utf8PathBuf>,
    pub original_runtime_sha256: Option<Sha256>,
    pub capture_source_sha256: Option<Sha256>,
    pub llvm_config_sha256: Option<Sha256>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Utf8PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_sha256: Option<Sha256>,
    pub source: Utf8PathBuf,
    pub source_base: Option<String>,
    pub source_working_tree: Option<String>,
    pub source_changes: Option<BTreeMap<String, String>>,
    pub source_sha256: Option<Sha256>,
    /// The LLVM submodules that `source_sha256` leaves out.
    pub source_unhashed: Vec<String>,
    pub patches: Option<Vec<PatchStatus>>,
    pub target: String,
    pub command: Vec<String>,
    pub environment: EnvironmentRecord,
    pub tools: BTreeMap<&'static str, String>,
    pub crates_compiled: Option<usize>,
    /// In seconds.
    pub timings: BTreeMap<&'static str, f64>,
    pub files: BTreeMap<String, FileRecord>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum FileRecord {
    File { sha256: Sha256 },
    Link { link: String },
}

impl FileRecord {
    pub fn sha256(&self) -> Option<Sha256> {
        match self {
            Self::File { sha256 } => Some(*sha256),
            Self::Link { .. } => None,
        }
    }
}
