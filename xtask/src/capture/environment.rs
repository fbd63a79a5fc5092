//! The environment of the build: what is set, and what must not leak in.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;
use xshell::{Cmd, Shell, cmd};

use super::settings::Settings;
use crate::host::secrets::Secrets;
use crate::host::{env, os, paths};

/// Tells d4r's build script where the prebuilt LLVM is.
pub const LLVM_VARIABLE: &str = "ZLUDA_LLVM_BUILD_DIR";

/// What `cargo xtask` adds, and what would override the settings. Even an empty RUSTFLAGS
/// cancels the target's flags.
const REMOVED: [&str; 16] = [
    "CARGO",
    "CARGO_BIN_NAME",
    "CARGO_CRATE_NAME",
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_INCREMENTAL",
    "CARGO_MAKEFLAGS",
    "CARGO_PRIMARY_PACKAGE",
    "OUT_DIR",
    "RUSTC",
    "RUSTC_BOOTSTRAP",
    "RUSTC_WORKSPACE_WRAPPER",
    "RUSTC_WRAPPER",
    "RUSTFLAGS",
    "RUST_RECURSION_COUNT",
    "XTASK_HOST",
    LLVM_VARIABLE,
];
const REMOVED_PREFIXES: [&str; 8] = [
    "CARGO_BIN_EXE_",
    "CARGO_BUILD_",
    "CARGO_MANIFEST_",
    "CARGO_PKG_",
    "CARGO_PROFILE_",
    "CARGO_TARGET_",
    "CARGO_TERM_",
    "RUSTUP_TOOLCHAIN",
];
/// The shell's choice of C tools stands unless a setting overrides it.
const INHERITED: [&str; 8] =
    ["AR", "CC", "CFLAGS", "CPATH", "CXX", "CXXFLAGS", "LDFLAGS", "LIBRARY_PATH"];

pub struct Environment {
    set: BTreeMap<String, String>,
    /// From `[env]`. They may hold secrets.
    private: BTreeMap<String, String>,
    pub secrets: Secrets,
    removed: BTreeSet<String>,
    folder: Utf8PathBuf,
}

/// For `build.json`. It holds no value that came from the shell or from `[env]`, but for search paths.
#[derive(Default, Serialize)]
pub struct EnvironmentRecord {
    set: BTreeMap<String, String>,
    removed: BTreeSet<String>,
    inherited: Vec<&'static str>,
}

impl Environment {
    pub fn for_cargo(settings: &Settings) -> Result<Self> {
        let mut environment = Self::for_cmake(settings)?;
        environment.wrap_c_compilers(settings);
        Ok(environment)
    }

    /// cmake puts the wrapper in front of the compilers itself.
    pub fn for_cmake(settings: &Settings) -> Result<Self> {
        let folder = if settings.source.is_dir() { &settings.source } else { &settings.root };
        let mut environment = Self {
            set: BTreeMap::new(),
            private: settings.env.clone(),
            secrets: Secrets::new(&settings.env),
            removed: BTreeSet::new(),
            folder: folder.clone(),
        };
        environment.set_search_paths(settings)?;
        environment.set_tools(settings);
        for name in env::names() {
            let usual = if os::IS_WINDOWS { name.to_ascii_uppercase() } else { name.clone() };
            let leaks = REMOVED.contains(&&*usual)
                || REMOVED_PREFIXES.iter().any(|prefix| usual.starts_with(prefix));
            let is_set =
                environment.set.contains_key(&usual) || environment.private.contains_key(&usual);
            if leaks && !is_set {
                environment.removed.insert(name);
            }
        }
        Ok(environment)
    }

    fn put(&mut self, name: &str, value: Option<impl ToString>) {
        self.set.extend(value.map(|value| (name.into(), value.to_string())));
    }

    fn set_search_paths(&mut self, settings: &Settings) -> Result<()> {
        let added_by_cargo = folders_added_by_cargo();
        // On Windows the two are one.
        for name in ["PATH", os::LIBRARY_PATH] {
            let inherited = env::folders(name);
            let mut folders = if name == "PATH" { settings.path.clone() } else { Vec::new() };
            let is_leak =
                |folder: &&Utf8PathBuf| name == os::LIBRARY_PATH && added_by_cargo(folder);
            folders.extend(inherited.iter().filter(|folder| !is_leak(folder)).cloned());
            if folders.is_empty() && !inherited.is_empty() {
                self.removed.insert(name.into());
            } else if folders != inherited {
                let joined = std::env::join_paths(&folders)
                    .with_context(|| format!("a folder's name cannot go into {name}"))?;
                self.put(name, joined.to_str());
            }
        }
        Ok(())
    }

    fn set_tools(&mut self, settings: &Settings) {
        let target = &settings.target;
        self.put("CARGO_HOME", settings.cargo_home.as_ref());
        self.put("CARGO_TARGET_DIR", Some(&settings.target_dir));
        self.put("CARGO_BUILD_JOBS", Some(settings.jobs));
        // Cargo's configuration must not change the lines that we read.
        self.put("CARGO_TERM_QUIET", Some(false));
        self.put("CARGO_TERM_PROGRESS_WHEN", Some("never"));
        self.put("RUSTC", Some(self.rustc(settings)));
        self.put("CC", settings.cc.as_ref());
        self.put("CXX", settings.cxx.as_ref());
        self.put("AR", settings.ar.as_ref());
        self.put(&target.variable("LINKER"), settings.linker.as_ref());
        self.put(&target.variable("RUSTFLAGS"), settings.rustflags.as_ref());
        self.put(LLVM_VARIABLE, settings.llvm.as_ref());
        if settings.mingw.is_some() {
            self.put("CXXSTDLIB", Some("c++"));
            // llvm-mingw lacks the libgcc that Rust's standard library asks for.
            let parts = ["lib", "rustlib", target.triple(), "lib", "self-contained"];
            self.put(
                "LIBRARY_PATH",
                settings.rust.as_ref().map(|rust| rust.join(parts.iter().collect::<Utf8PathBuf>())),
            );
        }
        let Some(wrapper) = &settings.wrapper else { return };
        let wrapper = self.find(wrapper).unwrap_or(wrapper.clone());
        for name in ["RUSTC_WRAPPER", "CMAKE_C_COMPILER_LAUNCHER", "CMAKE_CXX_COMPILER_LAUNCHER"] {
            self.put(name, Some(&wrapper));
        }
    }

    /// The `cc` crate takes sccache from RUSTC_WRAPPER, but a build script that runs $CC does not.
    fn wrap_c_compilers(&mut self, settings: &Settings) {
        let Some(wrapper) = self.set.get("RUSTC_WRAPPER").cloned() else { return };
        // CC is split at blanks, and in a cross build the compiler's name is the crate's to choose.
        let is_native = settings.target.triple() == env!("XTASK_HOST");
        for (name, usual) in [("CC", "cc"), ("CXX", "c++")] {
            let compiler =
                self.set.get(name).cloned().or(env::var(name)).or(is_native.then(|| usual.into()));
            let line = compiler.map(|compiler| format!("{wrapper} {compiler}"));
            self.put(name, line.filter(|line| line.split_whitespace().count() == 2));
        }
    }

    /// A cargo that is named by its path would still run the rustc on PATH.
    pub fn rustc(&self, settings: &Settings) -> Utf8PathBuf {
        let beside_cargo = || self.find(&self.find(&settings.cargo)?.with_file_name("rustc"));
        let rustc = settings.rustc.clone().or_else(beside_cargo).unwrap_or("rustc".into());
        self.find(&rustc).unwrap_or(rustc)
    }

    /// A variable as the build sees it.
    pub fn value(&self, name: &str) -> Option<String> {
        let inherited = || if self.removed.contains(name) { None } else { env::var(name) };
        self.private.get(name).or(self.set.get(name)).cloned().or_else(inherited)
    }

    /// A program as the build would find it.
    pub fn find(&self, program: &Utf8Path) -> Option<Utf8PathBuf> {
        let path = self.value("PATH");
        which::which_in(program, path, &self.folder).ok()?.try_into().ok()
    }

    /// Like `find`, for a program that must be there.
    pub fn program(&self, name: &Utf8Path) -> Result<Utf8PathBuf> {
        self.find(name).with_context(|| format!("there is no program `{name}`"))
    }

    /// A shell in the source. Pass its commands through `for_build` or `for_check`.
    pub fn shell(&self) -> Result<Shell> {
        let sh = Shell::new()?;
        sh.change_dir(&self.folder);
        Ok(sh)
    }

    /// Gives a command the build's variables. A `Shell` cannot do that, as it cannot remove any.
    pub fn for_build(&self, command: Cmd<'_>) -> Command {
        self.removed
            .iter()
            .fold(command, Cmd::env_remove)
            .envs(&self.set)
            .envs(&self.private)
            .into()
    }

    /// The same without the wrapper, since a check should start no compile server.
    pub fn for_check(&self, command: Cmd<'_>) -> Command {
        let mut command = self.for_build(command);
        command.env("RUSTC_WRAPPER", "");
        command
    }

    pub fn record(&self) -> EnvironmentRecord {
        let mut set = self.set.clone();
        set.extend(
            self.private.keys().map(|name| (name.clone(), "(from [env]; not recorded)".into())),
        );
        let inherited = INHERITED
            .into_iter()
            .filter(|name| !set.contains_key(*name) && std::env::var_os(name).is_some());
        EnvironmentRecord { inherited: inherited.collect(), set, removed: self.removed.clone() }
    }

    /// sccache's first client starts its server. Started from here, it is outside the build's
    /// process tree: neither waited for nor killed with it.
    pub fn start_wrapper_server(&self, settings: &Settings) -> Result<()> {
        if let Some(wrapper) = &settings.wrapper
            && wrapper.file_stem() == Some("sccache")
        {
            let sh = self.shell()?;
            let wrapper = self.program(wrapper)?;
            let mut command = self.for_build(cmd!(sh, "{wrapper} --start-server"));
            // It fails if the server runs already. If it fails otherwise, the build says why.
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
        }
        Ok(())
    }
}

/// `cargo run` and rustup put our own target folder and their toolchain on the library path.
fn folders_added_by_cargo() -> impl Fn(&Utf8Path) -> bool {
    let mut roots = Vec::new();
    if let Some(cargo) = env::var("CARGO").map(Utf8PathBuf::from) {
        let ours = std::env::current_exe().ok().and_then(|exe| Utf8PathBuf::try_from(exe).ok());
        let profile_folder = ours
            .as_deref()
            .and_then(Utf8Path::parent)
            .filter(|folder| folder.join("deps").is_dir());
        roots.extend(profile_folder.map(Utf8Path::to_path_buf));
        // A distribution's cargo lives in /usr, whose lib folder is not cargo's doing.
        let toolchain = cargo.ancestors().nth(2).unwrap_or(&cargo);
        roots.push(if env::var("RUSTUP_TOOLCHAIN").is_some() {
            toolchain.into()
        } else {
            toolchain.join("lib/rustlib")
        });
    }
    let roots: Vec<Utf8PathBuf> =
        roots.iter().filter_map(|root| paths::canonical(root).ok()).collect();
    move |folder| {
        paths::resolve(folder).is_ok_and(|folder| roots.iter().any(|root| folder.starts_with(root)))
    }
}
