//! `xtask.toml`, as it is written. Each job gives its keys their defaults.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::host::{files, project};

const FORMAT_VERSION: u32 = 1;

/// `xtask.toml`, and the flags that override it. Paths start at the root. An empty one turns a default off.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct SettingsFile {
    pub version: Option<u32>,
    pub runtime: Option<Utf8PathBuf>,
    pub source: Option<Utf8PathBuf>,
    pub llvm: Option<Utf8PathBuf>,
    pub target: Option<String>,
    pub jobs: Option<u16>,
    pub timeout: Option<u64>,
    pub target_dir: Option<Utf8PathBuf>,
    pub cargo_home: Option<Utf8PathBuf>,
    pub rust: Option<Utf8PathBuf>,
    pub mingw: Option<Utf8PathBuf>,
    pub cargo: Option<Utf8PathBuf>,
    pub rustc: Option<Utf8PathBuf>,
    pub cc: Option<Utf8PathBuf>,
    pub cxx: Option<Utf8PathBuf>,
    pub ar: Option<Utf8PathBuf>,
    pub linker: Option<Utf8PathBuf>,
    pub wrapper: Option<Utf8PathBuf>,
    pub rustflags: Option<String>,
    pub path: Option<Vec<Utf8PathBuf>>,
    pub companions: Option<Vec<Utf8PathBuf>>,
    pub marker: Option<String>,
    pub bitcode: Vec<String>,
    pub unread: Vec<String>,
    pub patches: Option<Utf8PathBuf>,
    pub llvm_patches: Option<Utf8PathBuf>,
    pub base: Option<String>,
    /// For `compile-pack`.
    pub switches: Option<String>,
    /// For `dist`.
    pub glibc: Option<String>,
    pub env: BTreeMap<String, String>,
    /// By their paths in the copy.
    pub artifacts: BTreeMap<String, Artifact>,
}

/// A further thing that a capture builds: a package's example or, without one, its shared library or program.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Artifact {
    pub package: String,
    pub example: Option<String>,
}

impl SettingsFile {
    pub fn read(root: &Utf8Path) -> Result<Self> {
        let path = root.join(project::SETTINGS_FILE);
        if !files::is_present(&path) {
            return Ok(Self::default());
        }
        let text = files::read_text(&path, files::MIB)?;
        Self::parse(&text).with_context(|| format!("`{path}`"))
    }

    fn parse(text: &str) -> Result<Self> {
        let given: Self = toml::from_str(text).map_err(|error: toml::de::Error| {
            let start = error.span().map_or(0, |span| span.start);
            let line = text.bytes().take(start).filter(|byte| *byte == b'\n').count();
            // Neither the line nor its value is quoted, since it may hold a secret.
            let advice = if text.lines().nth(line).is_some_and(|line| line.contains('\\')) {
                BACKSLASHES
            } else {
                ""
            };
            let message = match error.message().rsplit_once(", expected") {
                Some((start, kind)) if start.starts_with("invalid type") => {
                    format!("the value must be{kind}")
                }
                _ => error.message().into(),
            };
            anyhow::anyhow!("line {}: {message}{advice}", line + 1)
        })?;
        let version = given.version.unwrap_or(FORMAT_VERSION);
        ensure!(
            version == FORMAT_VERSION,
            "it has version {version}, and this xtask reads version {FORMAT_VERSION}; update xtask"
        );
        ensure!(given.jobs != Some(0), "`jobs` must be at least 1");
        ensure!(given.timeout != Some(0), "`timeout` must be at least 1 second");
        let is_name = |name: &String| !name.is_empty() && !name.contains(['=', '\0']);
        ensure!(given.env.keys().all(is_name), "[env] has a key that is no variable's name");
        Ok(given)
    }
}

pub const BACKSLASHES: &str = "\nwrite a Windows path with `/`, or in 'single quotes'";
