//! `build.json`.

use std::collections::BTreeMap;

use anyhow::Result;
use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::checks::source::REPLAY_FILE;
use super::environment::EnvironmentRecord;
use super::inputs::{Inputs, name_from};
use super::runtime::audit::LoadCheck;
use super::settings::Settings;
use crate::formats::digest::Sha256;
use crate::host::git::repository::Id;
use crate::patches::{PatchStatus, Status};
use crate::settings_file::Artifact;

pub const REPORT_FILE: &str = "build.json";
pub const RUNTIME_FOLDER: &str = "runtime";
pub const FORMAT_VERSION: u32 = 1;

/// A value that could not be measured, because the run ended before, is null.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BuildReport {
    pub format_version: u32,
    #[serde(flatten)]
    pub outcome: CaptureResult,
    /// What the library does not have of the source. Only `--as-is` lets there be any.
    pub lacks: Vec<String>,
    pub diagnostic_only: bool,
    /// This tool neither runs the GPU nor releases anything, so these two stay false.
    pub gpu_validation: bool,
    pub published: bool,
    pub llvm_rebuilt: Option<bool>,
    /// Whether a build script linked the prebuilt LLVM.
    pub llvm_used: Option<bool>,
    pub llvm_config_sha256: Option<Sha256>,
    pub delivered_runtime_changed: Option<bool>,
    pub delivered_runtime: Option<Utf8PathBuf>,
    pub original_runtime_sha256: Option<Sha256>,
    #[serde(flatten)]
    pub source: SourceReport,
    /// `NAME=FOLDER`, which gives this runtime a cache of compiled kernels of its own.
    pub cache_variable: Option<String>,
    pub target: String,
    pub command: Vec<String>,
    pub artifacts: Vec<ArtifactReport>,
    pub environment: EnvironmentRecord,
    pub tools: BTreeMap<&'static str, String>,
    pub crates_compiled: Option<usize>,
    /// In seconds.
    pub timings: BTreeMap<&'static str, f64>,
}

#[derive(Serialize)]
pub struct ArtifactReport {
    /// In the copy.
    pub path: String,
    #[serde(flatten)]
    pub given: Artifact,
    pub command: Vec<String>,
    pub sha256: Option<Sha256>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CaptureResult {
    pub passed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Utf8PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_sha256: Option<Sha256>,
    pub load_check: Option<LoadCheck>,
    /// Their paths in the copy.
    pub companions: Vec<String>,
    pub files: BTreeMap<String, FileRecord>,
}

impl CaptureResult {
    pub fn failure(error: anyhow::Error) -> Self {
        Self { error: Some(format!("{error:#}")), ..Self::default() }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceReport {
    pub source: Utf8PathBuf,
    source_base: Option<String>,
    source_working_tree: String,
    source_changes: Option<BTreeMap<String, String>>,
    /// Names start at the source, so it is the same wherever that lies.
    source_sha256: Sha256,
    /// The copies of LLVM that `source_sha256` leaves out.
    source_unhashed: Vec<String>,
    capture_source_sha256: Option<Sha256>,
    patches: Option<Vec<PatchStatus>>,
}

impl SourceReport {
    pub fn new(settings: &Settings, inputs: &Inputs, patches: Option<&Status>) -> Result<Self> {
        let source = &settings.source;
        let in_source = inputs.changes.iter().filter(|(file, _)| file.starts_with(source));
        let changes = BTreeMap::from_iter(
            in_source.map(|(file, how)| (name_from(source, file), how.clone())),
        );
        let is_in_git = source.join(".git").exists();
        let listed = Vec::from_iter(changes.iter().map(|(file, how)| format!("{how} {file}")));
        let hashed = inputs
            .digests
            .iter()
            .filter(|(path, _)| !inputs.is_of_llvm(path) && Some(*path) != settings.llvm.as_ref());
        Ok(Self {
            source: source.clone(),
            source_base: inputs.floors.get(source).map(Id::to_string),
            source_working_tree: match &listed[..] {
                _ if !is_in_git => "not a git repository".into(),
                [] => "clean".into(),
                lines => format!("modified: {}", lines.join(", ")),
            },
            source_changes: is_in_git.then_some(changes),
            source_sha256: Sha256::of_value(&BTreeMap::from_iter(
                hashed.map(|(file, digest)| (name_from(source, file), digest)),
            ))?,
            source_unhashed: inputs
                .llvm_sources
                .iter()
                .map(|tree| name_from(source, tree))
                .collect(),
            capture_source_sha256: inputs.digests.get(&source.join(REPLAY_FILE)).copied(),
            patches: patches
                .map(|status| status.patches.iter().map(PatchStatus::as_captured).collect()),
        })
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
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
