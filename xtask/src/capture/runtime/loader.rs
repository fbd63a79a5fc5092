//! Whether a library loads from a runtime, and what it lacks if not.
//!
//! The loader sees what it would see in use: the runtime's own folders and the system. It runs in a
//! child process, since loading a library runs its code. In a cross build there is no loader to ask.

use std::collections::{BTreeSet, HashMap};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Cmd, Shell, cmd};

use crate::formats::library::Library;
use crate::host::files::{self, read_library};
use crate::host::{env, os, paths, process};

/// What every Windows or Linux has, for when there is no system to look in.
const SYSTEM_LIBRARIES: &str = "advapi32 bcrypt bcryptprimitives cfgmgr32 combase comctl32 comdlg32 crypt32 d3d11 d3d12 \
    dbghelp dwmapi dxcore dxgi gdi32 imagehlp imm32 iphlpapi kernel32 kernelbase mswsock msvcrt ncrypt netapi32 ntdll ole32 \
    oleaut32 pdh powrprof propsys psapi rpcrt4 secur32 setupapi shell32 shlwapi synchronization ucrtbase user32 userenv \
    version winhttp wininet winmm wintrust ws2_32 libc libdl libgcc_s libm libpthread librt libstdc++ libutil";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Library(String),
    Symbol(String),
}

/// What loading would take.
#[derive(Default)]
pub struct Trace {
    pub missing: BTreeSet<Need>,
    /// The files that the loader picked, where it says.
    pub found: BTreeSet<Utf8PathBuf>,
}

pub struct Runtime {
    /// The library, then its companions.
    pub loaded: Vec<Utf8PathBuf>,
    /// All of its files.
    pub files: Vec<Utf8PathBuf>,
    /// Folders outside it that stand in for the ROCm of the machine with the GPU.
    pub borrowed: Vec<Utf8PathBuf>,
}

impl Runtime {
    pub fn load(&self) -> Result<()> {
        let sh = Shell::new()?;
        let xtask = std::env::current_exe()?;
        let loaded = &self.loaded;
        // Windows also searches the working folder.
        let empty = files::Scratch::new()?;
        sh.change_dir(&empty.path);
        let output = process::output(
            self.isolated(cmd!(sh, "{xtask} load-libraries {loaded...}"))?,
            process::SHORT,
        )?;
        let said = output.stderr.trim().trim_start_matches("error: ");
        ensure!(output.ending.succeeded(), "the process that loaded it {}: {said}", output.ending);
        Ok(())
    }

    /// Unlike `load`, `ldd` goes on after the first thing that is missing.
    pub fn trace_with_loader(&self) -> Result<Trace> {
        let sh = Shell::new()?;
        let mut trace = Trace::default();
        for file in &self.loaded {
            let output =
                process::output(self.isolated(cmd!(sh, "ldd -r {file}"))?, process::SHORT)?;
            ensure!(
                output.ending.succeeded(),
                "`ldd -r {file}` {}\n{}{}",
                output.ending,
                output.stdout,
                output.stderr
            );
            for line in output.stdout.lines().chain(output.stderr.lines()).map(str::trim) {
                if let Some(name) = line.strip_suffix(" => not found") {
                    trace.missing.insert(Need::Library(name.into()));
                } else if let Some((_, rest)) = line.split_once("undefined symbol: ") {
                    trace.missing.extend(
                        rest.split([',', '\t']).next().map(|name| Need::Symbol(name.into())),
                    );
                } else if let Some((_, rest)) = line.split_once(": version `") {
                    trace.missing.extend(
                        rest.split('\'')
                            .next()
                            .map(|version| Need::Symbol(format!("version {version}"))),
                    );
                } else if let Some((named, _address)) = line.rsplit_once(" (0x") {
                    trace.found.extend(paths::canonical(
                        named.rsplit(" => ").next().unwrap_or(named).into(),
                    ));
                }
            }
        }
        Ok(trace)
    }

    /// Follows the imports from file to file. Symbols of the system's libraries are taken on trust.
    pub fn trace_by_reading(&self) -> Result<Trace> {
        let mut trace = Trace::default();
        let mut libraries: Vec<Library> =
            self.loaded.iter().map(|file| read_library(file)).collect::<Result<_>>()?;
        let mut suppliers = HashMap::<String, Option<usize>>::new();
        let mut at = 0;
        while let Some(user) = libraries.get(at) {
            let platform = user.platform;
            for name in user.needed.clone() {
                if suppliers.contains_key(&name.to_lowercase()) {
                    continue;
                }
                let is_named = |file: &&Utf8PathBuf| {
                    file.file_name().is_some_and(|file_name| {
                        file_name == name
                            || platform.is_windows() && file_name.eq_ignore_ascii_case(&name)
                    })
                };
                let mut candidates = self
                    .in_search_order()
                    .filter(is_named)
                    .filter_map(|file| read_library(file).ok());
                // The loader passes over a library for another machine.
                let supplier = candidates.find(|library| library.platform == platform);
                if supplier.is_none() && !is_of_the_system(&name.to_lowercase()) {
                    trace.missing.insert(Need::Library(name.clone()));
                }
                suppliers
                    .insert(name.to_lowercase(), supplier.is_some().then_some(libraries.len()));
                libraries.extend(supplier);
            }
            at += 1;
        }
        for import in libraries.iter().flat_map(|library| &library.imports) {
            let symbol = &import.symbol;
            let is_supplied = match &import.library {
                // Ordinals have no names to compare.
                Some(_) if symbol.name.starts_with('#') => true,
                Some(dll) => suppliers
                    .get(&dll.to_lowercase())
                    .copied()
                    .flatten()
                    .is_none_or(|at| libraries[at].supplies(symbol)),
                // The system's symbols have versions.
                None => {
                    symbol.version.is_some()
                        || libraries.iter().any(|library| library.supplies(symbol))
                }
            };
            if !is_supplied {
                trace.missing.insert(Need::Symbol(symbol.name.clone()));
            }
        }
        Ok(trace)
    }

    /// The files beside the library come first.
    fn in_search_order(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        let is_beside =
            |file: &&Utf8PathBuf| self.loaded.iter().any(|loaded| loaded.parent() == file.parent());
        self.files
            .iter()
            .filter(is_beside)
            .chain(self.files.iter().filter(move |file| !is_beside(file)))
    }

    /// Makes a command search the runtime's folders that hold libraries, and none of the shell's.
    fn isolated(&self, command: Cmd<'_>) -> Result<Command> {
        let is_library = |name: String| name.contains(".so") || name.ends_with(".dll");
        let libraries = self
            .in_search_order()
            .filter(|file| file.file_name().map(str::to_lowercase).is_some_and(is_library));
        let mut seen = BTreeSet::new();
        let folders =
            libraries.filter_map(|file| file.parent()).filter(|folder| seen.insert(*folder));
        let path =
            std::env::join_paths(folders.chain(self.borrowed.iter().map(|folder| &**folder)))
                .context("a folder's name cannot go into the library path")?;
        let of_the_loader = env::names().filter(|name| name.starts_with("LD_"));
        Ok(of_the_loader
            .fold(command, Cmd::env_remove)
            .env(os::LIBRARY_PATH, path)
            .env("LC_ALL", "C")
            .into())
    }
}

fn is_of_the_system(name: &str) -> bool {
    let is_installed = |root: String| Utf8Path::new(&root).join("System32").join(name).is_file();
    ["api-ms-win-", "ext-ms-", "ld-linux"].iter().any(|start| name.starts_with(start))
        || SYSTEM_LIBRARIES.split_whitespace().any(|known| name.split('.').next() == Some(known))
        || os::IS_WINDOWS && env::var("SystemRoot").is_some_and(is_installed)
}
