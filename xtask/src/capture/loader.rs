//! What the system's loader would fail to find for a library, worked out without loading it.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use object::ReadCache;
use xshell::Shell;

use crate::formats::library::{Library, Symbol};
use crate::host::{env, files, os, paths, process};

/// Parts of ROCm, which a build machine need not have.
const GPU_LIBRARIES: [&str; 7] = ["amdhip", "amd_comgr", "hip", "hsa-", "hsakmt", "miopen", "roc"];
const GPU_SYMBOLS: [&str; 7] = ["hip", "__hip", "hsa_", "amd_comgr", "miopen", "roc", "rsmi_"];

/// DLLs of every Windows. In a cross build there is no System32 to look in.
const WINDOWS_DLLS: &str = "advapi32 bcrypt bcryptprimitives cfgmgr32 combase comctl32 comdlg32 crypt32 d3d11 d3d12 \
    dbghelp dwmapi dxcore dxgi gdi32 imagehlp imm32 iphlpapi kernel32 kernelbase mswsock msvcrt ncrypt netapi32 ntdll ole32 \
    oleaut32 pdh powrprof propsys psapi rpcrt4 secur32 setupapi shell32 shlwapi synchronization ucrtbase user32 userenv \
    version winhttp wininet winmm wintrust ws2_32";

pub fn read_library(path: &Utf8Path) -> Result<Library> {
    Library::parse(&ReadCache::new(files::open(path)?)).with_context(|| format!("`{path}`"))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Missing {
    Library(String),
    Symbol(Symbol),
}

#[derive(Default)]
pub struct Loader {
    parsed: HashMap<Utf8PathBuf, Option<Rc<Library>>>,
    /// What `ldconfig -p` prints, once it is needed.
    system: Option<String>,
}

impl Loader {
    /// `bundled` are the files that come with the library at `path`.
    pub fn missing(
        &mut self,
        path: &Utf8Path,
        library: &Rc<Library>,
        bundled: &[Utf8PathBuf],
    ) -> BTreeSet<Missing> {
        let windows = library.platform.is_windows();
        let key = |name: &str| if windows { name.to_ascii_lowercase() } else { name.into() };
        let mut missing = BTreeSet::new();
        let mut found = HashMap::<String, Option<Rc<Library>>>::new();
        let mut lacks_gpu_runtime = false;
        let mut pending = vec![(path.to_path_buf(), library.clone())];
        let mut importers = vec![library.clone()];
        while let Some((path, user)) = pending.pop() {
            for name in user.needed.iter().map(|name| key(name)) {
                if found.contains_key(&name) {
                    continue;
                }
                let supplier = self.find(&name, &path, &user, bundled);
                found.insert(name.clone(), supplier.as_ref().map(|(_, library)| library.clone()));
                match supplier {
                    Some(supplier) => {
                        importers.extend(windows.then(|| supplier.1.clone()));
                        pending.push(supplier);
                    }
                    None if windows && is_windows_dll(&name) => {}
                    None if GPU_LIBRARIES.iter().any(|gpu| {
                        name.trim_start_matches("lib").to_lowercase().starts_with(gpu)
                    }) =>
                    {
                        lacks_gpu_runtime = true
                    }
                    None => _ = missing.insert(Missing::Library(name)),
                }
            }
        }
        for import in importers.iter().flat_map(|importer| &importer.imports) {
            let symbol = &import.symbol;
            let supplied = match &import.library {
                // A DLL that was not read is the system's, or is reported already. Ordinals have no names to compare.
                Some(dll) => {
                    symbol.name.starts_with('#')
                        || found
                            .get(&key(dll))
                            .and_then(Option::as_ref)
                            .is_none_or(|dll| dll.supplies(symbol))
                }
                None => {
                    found.values().flatten().any(|library| library.supplies(symbol))
                        || lacks_gpu_runtime
                            && GPU_SYMBOLS.iter().any(|gpu| symbol.name.starts_with(gpu))
                }
            };
            if !supplied {
                missing.insert(Missing::Symbol(symbol.clone()));
            }
        }
        missing
    }

    fn find(
        &mut self,
        name: &str,
        user_path: &Utf8Path,
        user: &Library,
        bundled: &[Utf8PathBuf],
    ) -> Option<(Utf8PathBuf, Rc<Library>)> {
        let windows = user.platform.is_windows();
        let origin = user_path.parent().unwrap_or(user_path);
        let folders = user.search_folders.iter().map(|folder| {
            folder.replace("${ORIGIN}", origin.as_str()).replace("$ORIGIN", origin.as_str())
        });
        let mut candidates: Vec<Utf8PathBuf> = folders
            .map(|folder| Utf8Path::new(&folder).join(name))
            .filter(|path| path.is_absolute())
            .collect();
        let is_named = |file: &&Utf8PathBuf| {
            file.file_name()
                .is_some_and(|own| own == name || windows && own.eq_ignore_ascii_case(name))
        };
        let (beside, elsewhere): (Vec<_>, Vec<_>) = bundled
            .iter()
            .filter(is_named)
            .cloned()
            .partition(|file| file.parent() == Some(origin));
        candidates.extend(beside.into_iter().chain(elsewhere));
        if !windows {
            candidates.extend(self.in_system(name));
        }
        candidates.into_iter().find_map(|path| {
            let real = paths::canonical(&path).ok()?;
            let library = self
                .parsed
                .entry(real)
                .or_insert_with(|| read_library(&path).ok().map(Rc::new))
                .clone()?;
            // The loader passes over a library for another machine.
            (library.platform == user.platform).then_some((path, library))
        })
    }

    fn in_system(&mut self, name: &str) -> Vec<Utf8PathBuf> {
        let list = || process::read(Shell::new()?.cmd("/sbin/ldconfig").arg("-p"));
        let lines = self.system.get_or_insert_with(|| list().unwrap_or_default()).lines();
        let listed = lines
            .filter(|line| line.split_whitespace().next() == Some(name))
            .filter_map(|line| Some(line.split_once(" => ")?.1.into()));
        let usual =
            ["/usr", "/"].into_iter().flat_map(os::library_folders).map(|folder| folder.join(name));
        listed.chain(usual).collect()
    }
}

fn is_windows_dll(name: &str) -> bool {
    let installed = || {
        env::var("SystemRoot")
            .is_some_and(|root| Utf8Path::new(&root).join("System32").join(name).is_file())
    };
    name.starts_with("api-ms-win-")
        || name.starts_with("ext-ms-")
        || WINDOWS_DLLS.split_whitespace().any(|known| name.strip_suffix(".dll") == Some(known))
        || os::IS_WINDOWS && installed()
}
