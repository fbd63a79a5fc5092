//! Whether the copy can be used: its library stands in for the delivered one, and it loads.
//!
//! A build machine may lack what the machine with the GPU has. So two kinds of absence are
//! *excused*: a library of ROCm, and whatever the delivered runtime lacks here as well.
//!
//! A ROCm that the runtime bundles in another version is not excused. If `[env]` has ROCm on its library
//! path, the copy is loaded with that.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::layout::Layout;
use super::loader::{Need, Runtime, Trace};
use crate::capture::build::metadata::Workspace;
use crate::capture::settings::Settings;
use crate::formats::library::{Import, Library};
use crate::formats::rocm;
use crate::host::files::read_library;
use crate::host::{interrupt, os, paths};
use crate::ui;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadCheck {
    method: Method,
    /// Whether the library did load. It cannot while anything is excused.
    pub loaded: bool,
    pub excused: Vec<String>,
    /// The symbols that an excused library of ROCm must supply.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    unchecked: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Method {
    Loader,
    Files,
}

/// `places` are those of all files in the copy, which lies in `folder`.
pub fn check<'a>(
    settings: &Settings,
    workspace: &Workspace,
    layout: &Layout,
    folder: &Utf8Path,
    places: impl Iterator<Item = &'a String>,
) -> Result<LoadCheck> {
    let path = folder.join(&layout.library_places[0]);
    let library = read_library(&path)?;
    let mut delivered = None;
    if let Some((runtime, old)) = settings.runtime.as_ref().zip(layout.delivered_library.as_ref()) {
        check_stands_in(&library, old)?;
        let files = layout.items.keys().map(|place| runtime.join(place)).collect();
        delivered = Some(Runtime {
            loaded: vec![runtime.join(&layout.library_places[0])],
            files,
            borrowed: Vec::new(),
        });
    }
    // A companion may also be data.
    let companions = settings.companions.iter().filter(|file| read_library(file).is_ok());
    let companions = companions.map(|file| folder.join(layout.place_of_companion(file)));
    let mut copy = Runtime {
        loaded: [path].into_iter().chain(companions).collect(),
        files: places.map(|place| folder.join(place)).collect(),
        borrowed: Vec::new(),
    };

    let method = if settings.target.is_host() { Method::Loader } else { Method::Files };
    // Windows' loader does not say what it missed.
    let trace = if method == Method::Loader && !os::IS_WINDOWS {
        Runtime::trace_with_loader
    } else {
        Runtime::trace_by_reading
    };
    let Trace { mut missing, found } = trace(&copy)?;
    check_self_contained(settings, workspace, folder, &found)?;
    if method == Method::Loader {
        copy.borrowed = rocm_to_borrow(settings, &missing, &copy.files);
    }
    if !copy.borrowed.is_empty() {
        missing = trace(&copy)?.missing;
    }
    let attempt = (method == Method::Loader).then(|| copy.load());
    interrupt::check()?;
    let loaded = matches!(attempt, Some(Ok(())));
    let exports = library.export_names();
    missing.retain(|need| match need {
        // Wine's loader accepts a DLL that lacks a symbol, and aborts when that is called.
        Need::Symbol(_) if os::IS_WINDOWS => true,
        // A companion may use the library's symbols, since that is loaded first.
        Need::Symbol(name) => !loaded && !exports.contains(&**name),
        Need::Library(_) => !loaded,
    });
    if let Some(Err(error)) = attempt {
        ensure!(
            !missing.is_empty(),
            "the new library does not load: {error:#}\nsee that it and its companions are built for this system"
        );
    }
    // A delay-loaded library is missed only at its first use, on the machine with the GPU.
    let mismatched =
        library.delayed.iter().filter(|name| other_version(name, &copy.files).is_some());
    missing.extend(mismatched.cloned().map(Need::Library));

    let lacked_before = match delivered {
        Some(delivered) if !missing.is_empty() => trace(&delivered).unwrap_or_default().missing,
        _ => BTreeSet::new(),
    };
    let (excused, mut unchecked) = excuse(&missing, &lacked_before, &copy.files)?;
    // A DLL's imports name their library.
    let is_excused =
        |import: &&Import| import.library.as_ref().is_some_and(|dll| excused.contains(dll));
    unchecked
        .extend(library.imports.iter().filter(is_excused).map(|import| import.symbol.name.clone()));
    if !excused.is_empty() {
        ui::warn(format!(
            "the copy could not be loaded here, for lack of {}; the machine with the GPU must have that\nunchecked, and all in build.json: {}",
            ui::some_of(&excused),
            if unchecked.is_empty() { "no symbol".into() } else { ui::some_of(&unchecked) }
        ));
    }
    Ok(LoadCheck { method, loaded, excused, unchecked })
}

/// The folders on `[env]`'s library paths that have what is missing, if that is ROCm and nothing else.
fn rocm_to_borrow(
    settings: &Settings,
    missing: &BTreeSet<Need>,
    bundled: &[Utf8PathBuf],
) -> Vec<Utf8PathBuf> {
    let libraries = Vec::from_iter(
        missing
            .iter()
            .filter_map(|need| if let Need::Library(name) = need { Some(name) } else { None }),
    );
    if !libraries
        .iter()
        .all(|name| rocm::library(name).is_some() && other_version(name, bundled).is_none())
    {
        return Vec::new();
    }
    let lists =
        [os::LIBRARY_PATH, "LIBRARY_PATH"].into_iter().filter_map(|name| settings.env.get(name));
    let folders = lists
        .flat_map(std::env::split_paths)
        .filter_map(|folder| Utf8PathBuf::try_from(folder).ok());
    folders
        .filter(|folder| {
            folder.is_absolute() && libraries.iter().any(|name| folder.join(name).is_file())
        })
        .collect()
}

fn check_stands_in(new: &Library, delivered: &Utf8Path) -> Result<()> {
    let old = read_library(delivered)?;
    ensure!(
        old.platform == new.platform,
        "the new library is {}, but the delivered `{delivered}` is {}\npass the --target that the runtime is for",
        new.platform,
        old.platform
    );
    let lost: Vec<&str> = old.export_names().difference(&new.export_names()).copied().collect();
    ensure!(
        lost.is_empty(),
        "the new library cannot replace `{delivered}`: it has lost {}: {}\nbuild from the source and patches that the runtime was made from",
        ui::count(lost.len(), "export"),
        ui::some_of(&lost)
    );
    Ok(())
}

/// A search path that is linked into a library can lead the loader out of the copy.
fn check_self_contained(
    settings: &Settings,
    workspace: &Workspace,
    copy: &Utf8Path,
    found: &BTreeSet<Utf8PathBuf>,
) -> Result<()> {
    let runtime = settings.runtime.as_deref().map(paths::resolve).transpose()?;
    for file in found.iter().filter(|file| !file.starts_with(copy)) {
        ensure!(
            !workspace.is_cargos(file),
            "the new library loads `{file}` from cargo's folder, which is no part of the copy\nlink that statically, or add it to `companions` in xtask.toml"
        );
        let mut in_project = [&settings.root, &settings.source].into_iter().chain(&runtime);
        ensure!(
            !in_project.any(|folder| file.starts_with(folder)),
            "the copy loads `{file}`, and would not work without it\nadd it to `companions` in xtask.toml, and take its folder out of the library's rpath"
        );
    }
    Ok(())
}

/// Names what is excused and the symbols that go unchecked for it, or fails with what is not excused.
fn excuse(
    missing: &BTreeSet<Need>,
    lacked_before: &BTreeSet<Need>,
    bundled: &[Utf8PathBuf],
) -> Result<(Vec<String>, BTreeSet<String>)> {
    let mut excused = Vec::new();
    let mut unchecked = BTreeSet::new();
    let mut problems = Vec::new();
    let (mut rocm_symbols, mut symbols) = (Vec::new(), Vec::new());
    // Libraries sort before symbols.
    for need in missing {
        let (Need::Library(name) | Need::Symbol(name)) = need;
        let is_library = matches!(need, Need::Library(_));
        if is_library && let Some((_, symbol_start)) = rocm::library(name) {
            rocm_symbols.push(symbol_start);
            match other_version(name, bundled) {
                Some(other) => problems.push(format!("it needs {name}, but the runtime bundles {other}\nbuild against the ROCm that the runtime was made with")),
                None => excused.push(name.clone()),
            }
        } else if !is_library
            && rocm::symbol_start(name).is_some_and(|start| rocm_symbols.contains(&start))
        {
            unchecked.insert(name.clone());
        } else if lacked_before.contains(need) {
            excused.push(name.clone());
        } else if is_library {
            problems.push(format!("it needs {name}, which neither the copy nor the system supplies\nlink that statically, or add it to `companions` in xtask.toml"));
        } else {
            symbols.push(name);
        }
    }
    if !symbols.is_empty() {
        problems.push(format!(
            "it needs {} that nothing supplies: {}\nlink the library that defines them, and see that --llvm is the one the source expects",
            ui::count(symbols.len(), "symbol"),
            ui::some_of(symbols)
        ));
    }
    if !problems.is_empty() {
        bail!("the new library does not load from the copy\n{}", problems.join("\n"));
    }
    Ok((excused, unchecked))
}

/// The name under which the runtime has this library of ROCm, if it lacks the name `wanted`.
fn other_version<'a>(wanted: &str, bundled: &'a [Utf8PathBuf]) -> Option<&'a str> {
    let library = rocm::library(wanted)?;
    let mut names = bundled
        .iter()
        .filter_map(|file| file.file_name())
        .filter(|name| rocm::library(name) == Some(library));
    if names.clone().any(|name| name.eq_ignore_ascii_case(wanted)) {
        None
    } else {
        names.next_back()
    }
}
