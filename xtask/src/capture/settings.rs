//! The capture build's settings: flags, then `xtask.toml`, then the defaults of this system.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use crate::formats::rust_source::Arm;
use crate::host::os::IS_WINDOWS;
use crate::host::{paths, project};
use crate::patches::Places;
use crate::settings_file::{Artifact, BACKSLASHES, SettingsFile};

/// The arm that the capture patch adds.
const MARKER: &str = r#""hiluma_engine_output_depthreg_mvhi_ldr_max_v2_rel" => Some(328)"#;

/// Every path is absolute. A program may also be a bare name, to be found on PATH.
pub struct Settings {
    pub root: Utf8PathBuf,
    pub runtime: Option<Utf8PathBuf>,
    pub source: Utf8PathBuf,
    pub llvm: Option<Utf8PathBuf>,
    pub target: Target,
    pub jobs: u16,
    pub timeout: Duration,
    pub target_dir: Utf8PathBuf,
    pub cargo_home: Option<Utf8PathBuf>,
    /// A Rust toolchain's folder.
    pub rust: Option<Utf8PathBuf>,
    /// llvm-mingw's folder.
    pub mingw: Option<Utf8PathBuf>,
    pub cargo: Utf8PathBuf,
    pub rustc: Option<Utf8PathBuf>,
    pub cc: Option<Utf8PathBuf>,
    pub cxx: Option<Utf8PathBuf>,
    pub ar: Option<Utf8PathBuf>,
    pub linker: Option<Utf8PathBuf>,
    pub wrapper: Option<Utf8PathBuf>,
    pub rustflags: Option<String>,
    /// Folders to put in front of PATH.
    pub path: Vec<Utf8PathBuf>,
    /// Files to put beside the new library.
    pub companions: Vec<Utf8PathBuf>,
    /// By their paths in the copy, as they were typed.
    pub artifacts: BTreeMap<String, Artifact>,
    /// The match arm that shows that the source has the capture patch.
    pub marker: Option<Arm>,
    /// The program that rebuilds the bitcode, and its arguments.
    pub bitcode: Option<(Utf8PathBuf, Vec<String>)>,
    /// Patterns of files that no build reads without claiming them.
    pub unread: Vec<String>,
    /// Build what is there, whatever it lacks.
    pub as_is: bool,
    /// Build a runtime to ship: from the series alone, and without the marker.
    pub is_release: bool,
    pub patches: Places,
    pub env: BTreeMap<String, String>,
}

impl Settings {
    pub fn new(root: Utf8PathBuf, given: SettingsFile) -> Result<Self> {
        let at_root = |path: &Utf8Path| -> Result<Utf8PathBuf> {
            // "D:\tools" is valid TOML, but holds a tab.
            ensure!(
                !path.as_str().contains(char::is_control),
                "the setting {path:?} holds a control character{BACKSLASHES}"
            );
            paths::absolute(&root.join(path))
        };
        let place = |given: Option<Utf8PathBuf>, default: &str| {
            let path = given.unwrap_or(default.into());
            (!path.as_str().is_empty()).then(|| at_root(&path)).transpose()
        };
        let on_windows = |path| if IS_WINDOWS { path } else { "" };
        let exe = |folder: &Option<Utf8PathBuf>, name: &str| {
            folder.as_ref().map(|folder| {
                folder.join("bin").join(format!("{name}{}", std::env::consts::EXE_SUFFIX))
            })
        };
        let program = |given: Option<Utf8PathBuf>, default: Option<Utf8PathBuf>| match given {
            Some(name)
                if name.components().count() == 1 && !name.as_str().contains(char::is_control) =>
            {
                Ok(Some(name))
            }
            Some(path) => place(Some(path), ""),
            None => Ok(default),
        };

        let target = Target::new(given.target)?;
        let rust = place(given.rust, on_windows(".tools/rust-1.98.1-gnu"))?;
        let mingw = place(given.mingw, on_windows(".tools/llvm-mingw-20260922-ucrt-x86_64"))?;
        let windows_path =
            [".tools/python/cmake/data/bin", ".tools/python/bin", "C:/Program Files/Git/usr/bin"];
        let further_path = given.path.unwrap_or_else(|| {
            if IS_WINDOWS { windows_path.map(Into::into).into() } else { Vec::new() }
        });
        let toolchain_path = rust.iter().chain(&mingw).map(|folder| folder.join("bin"));
        let runtime_dlls = || {
            mingw
                .iter()
                .flat_map(|mingw| {
                    ["libc++.dll", "libunwind.dll"].map(|name| mingw.join("bin").join(name))
                })
                .collect()
        };
        let static_link = if target.is_windows_gnu() { "-C link-arg=-static" } else { "" };
        let target_dir =
            if target.is_windows() { "build/zluda-rust-windows-gnu" } else { "build/zluda-rust" };
        let marker = given.marker.unwrap_or(MARKER.into());
        let source =
            place(given.source, "external/ZLUDA")?.context("the setting `source` is empty")?;
        // Cargo reports its packages by their real paths.
        let source = paths::resolve(&source).unwrap_or(source);
        let patches = Places {
            root: root.clone(),
            source: source.clone(),
            patches: place(given.patches, project::PATCH_FOLDER)?
                .context("the setting `patches` is empty")?,
            llvm_patches: place(given.llvm_patches, "")?,
            base: given.base.map(|base| base.trim().to_string()).filter(|base| !base.is_empty()),
            rebuilds_bitcode: !given.bitcode.is_empty(),
            flags: String::new(),
        };
        let mut bitcode = given.bitcode.into_iter();
        Ok(Self {
            runtime: place(given.runtime, "")?,
            source,
            patches,
            marker: match marker.trim() {
                "" => None,
                arm => Some(arm.parse().context("the setting `marker`")?),
            },
            bitcode: program(bitcode.next().map(Into::into), None)?
                .map(|program| (program, bitcode.collect())),
            llvm: place(
                given.llvm,
                if IS_WINDOWS { "build/zluda-llvm-windows-gnu" } else { "build/zluda-llvm" },
            )?,
            jobs: given.jobs.unwrap_or(4),
            timeout: Duration::from_secs(given.timeout.unwrap_or(1800)),
            target_dir: place(given.target_dir, target_dir)?
                .context("the setting `target-dir` is empty")?,
            cargo_home: place(given.cargo_home, on_windows(".tools/cargo-home"))?,
            cargo: program(given.cargo, exe(&rust, "cargo"))?.unwrap_or("cargo".into()),
            rustc: program(given.rustc, exe(&rust, "rustc"))?,
            cc: program(given.cc, exe(&mingw, "x86_64-w64-mingw32-clang"))?,
            cxx: program(given.cxx, exe(&mingw, "x86_64-w64-mingw32-clang++"))?,
            ar: program(given.ar, exe(&mingw, "llvm-ar"))?,
            linker: program(given.linker, exe(&mingw, "x86_64-w64-mingw32-clang"))?,
            wrapper: program(given.wrapper, None)?,
            rustflags: Some(given.rustflags.unwrap_or(static_link.into()))
                .filter(|flags| !flags.trim().is_empty()),
            path: toolchain_path
                .chain(further_path)
                .map(|folder| at_root(&folder))
                .collect::<Result<_>>()?,
            companions: given
                .companions
                .unwrap_or_else(runtime_dlls)
                .iter()
                .map(|file| at_root(file))
                .collect::<Result<_>>()?,
            env: given.env,
            artifacts: given.artifacts,
            unread: given.unread,
            as_is: false,
            is_release: false,
            target,
            rust,
            mingw,
            root,
        })
    }

    /// Where outputs go.
    pub fn build_folder(&self) -> Utf8PathBuf {
        self.root.join("build")
    }

    /// A file in which one capture tells the next what it saw. It lies beside the target folder,
    /// since cargo wants to make that itself, and cargo's `build-dir` can outlive it.
    pub fn record_file(&self, topic: &str) -> Utf8PathBuf {
        let folder = paths::resolve(&self.target_dir).unwrap_or(self.target_dir.clone());
        folder.with_file_name(format!(".{}-xtask-{topic}.json", folder.file_name().unwrap_or("")))
    }

    /// Where cargo usually leaves the library.
    pub fn cargos_library(&self) -> Utf8PathBuf {
        self.target_dir.join(self.target.triple()).join("release").join(self.target.library_file())
    }
}

/// A Rust target that ZLUDA can be built for.
pub struct Target(String);

impl Target {
    pub fn new(given: Option<String>) -> Result<Self> {
        let host = if IS_WINDOWS { "x86_64-pc-windows-gnu" } else { env!("XTASK_HOST") };
        let triple = given.unwrap_or(host.into());
        ensure!(
            triple.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && (triple.contains("-windows") || triple.contains("-linux")),
            "`{triple}` is not a Linux or Windows target, such as {host}"
        );
        Ok(Self(triple))
    }

    pub fn triple(&self) -> &str {
        &self.0
    }

    pub fn is_windows(&self) -> bool {
        self.0.contains("-windows")
    }

    /// Whether this process can load what is built. On Windows, GNU and MSVC libraries mix.
    pub fn is_host(&self) -> bool {
        self.0 == env!("XTASK_HOST")
            || IS_WINDOWS && self.is_windows() && self.0.starts_with(std::env::consts::ARCH)
    }

    fn is_windows_gnu(&self) -> bool {
        self.0.contains("-windows-gnu")
    }

    /// The name that cargo gives the library.
    pub fn library_file(&self) -> &'static str {
        if self.is_windows() { "nvcuda.dll" } else { "libnvcuda.so" }
    }

    /// The names that the library may have in a runtime.
    pub fn library_names(&self) -> &'static [&'static str] {
        if self.is_windows() { &["nvcuda.dll"] } else { &["libnvcuda.so", "libcuda.so"] }
    }

    /// With the one by which programs on Linux ask for it.
    pub fn all_library_names(&self) -> impl Iterator<Item = &'static str> {
        self.library_names().iter().copied().chain((!self.is_windows()).then_some("libcuda.so.1"))
    }

    /// `CARGO_TARGET_<TRIPLE>_<key>`.
    pub fn variable(&self, key: &str) -> String {
        format!("CARGO_TARGET_{}_{key}", self.0.to_ascii_uppercase().replace(['-', '.'], "_"))
    }
}
