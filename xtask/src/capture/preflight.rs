//! Every check that can be made before the build. It writes nothing in the project.

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::environment::{Environment, LLVM_VARIABLE};
use super::layout::{Item, Layout};
use super::loader::read_library;
use super::metadata::Workspace;
use super::settings::Settings;
use super::toolchain::{self, Versions};
use super::walk::Walk;
use super::{bitcode, llvm, source};
use crate::host::problems::Problems;
use crate::host::{files, numbered, os, paths};
use crate::patches::{self, PatchStatus, State};
use crate::ui;

/// A release build of ZLUDA takes some gigabytes.
const ROOM_FOR_BUILD: u64 = 4 << 30;
/// Cargo's deepest files lie about this far below its target folder.
const CARGO_PATH_LENGTH: usize = 150;

pub struct Preflight {
    pub environment: Environment,
    pub versions: Versions,
    pub workspace: Workspace,
    /// Of the prebuilt LLVM, if the source can use one.
    pub llvm_config: Option<Utf8PathBuf>,
    /// `None` if their state could not be worked out.
    pub patches: Option<Vec<PatchStatus>>,
}

/// The runtime is checked if one is set.
pub fn check(settings: &Settings, problems: &mut Problems) -> Result<Preflight> {
    let (source, environment) = (&settings.source, Environment::for_cargo(settings)?);
    let (mut versions, workspace) = toolchain::check(settings, &environment, problems);
    let (mut patches, mut llvm_config) = (None, None);
    if !source.join("Cargo.toml").is_file() {
        problems.add(format!("there is no ZLUDA source at `{source}`: it has no Cargo.toml\nput your patched ZLUDA there, or pass --source DIR"));
    } else if let Some(walk) = problems.check(Walk::of_source(settings)) {
        patches = patch_states(settings);
        let is_any_pending = patches
            .iter()
            .flatten()
            .any(|patch| matches!(patch.state, State::Pending | State::Revised));
        problems.check(source::check_marker(settings, is_any_pending));
        source::check_files(settings, &walk, problems);
        problems.check(bitcode::check(settings, &environment));
        llvm_config = problems.check(find_usable_llvm(settings, &workspace, &walk)).flatten();
    }
    // An LLVM for Windows has a llvm-config that cannot run here.
    if let Some(program) = &llvm_config
        && (os::IS_WINDOWS || program.extension() != Some("exe"))
    {
        versions.extend(
            problems
                .check(toolchain::version(&environment, "llvm", program))
                .map(|line| ("llvm", line)),
        );
    }
    let checked =
        settings.runtime.as_ref().map(|runtime| check_runtime(settings, runtime, problems));
    let runtime_bytes = checked.and_then(|checked| problems.check(checked)).unwrap_or(0);
    check_companions(settings, problems);
    check_room(settings, runtime_bytes);
    Ok(Preflight { environment, versions, workspace, llvm_config, patches })
}

fn find_usable_llvm(
    settings: &Settings,
    workspace: &Workspace,
    walk: &Walk,
) -> Result<Option<Utf8PathBuf>> {
    let Some(prebuilt) = &settings.llvm else { return Ok(None) };
    let folders: Vec<&Utf8Path> =
        workspace.packages_on_disk().map(|package| package.folder()).collect();
    let is_built = |file: &&Utf8PathBuf| {
        folders.is_empty() || folders.iter().any(|folder| file.starts_with(folder))
    };
    let mut rust_files =
        walk.paths().filter(|file| file.extension() == Some("rs")).filter(is_built);
    if rust_files.any(|file| llvm::is_read_by(&fs_err::read_to_string(file).unwrap_or_default())) {
        return llvm::find_config(prebuilt).map(Some);
    }
    let instead = match walk.llvm_sources.first() {
        Some(own) => format!(
            "unless it has done so before, cargo will build LLVM from `{own}`, which can take hours: raise --timeout"
        ),
        None => "the build will use whatever LLVM its scripts find or build".into(),
    };
    ui::warn(format!(
        "the source never reads {LLVM_VARIABLE}, so it cannot use a prebuilt LLVM\n{instead}\npatch its build script to read that variable, or set `llvm = ''` in xtask.toml"
    ));
    Ok(None)
}

/// A patch counts as applied only if all of it is in the source, as it is written now.
pub fn patch_states(settings: &Settings) -> Option<Vec<PatchStatus>> {
    let status = patches::status(&settings.patches, patches::Scope::Source);
    let mut patches = status
        .map_err(|error| ui::warn(format!("the state of the patches is unknown: {error:#}")))
        .ok()?
        .patches;
    for patch in
        patches.iter_mut().filter(|patch| patch.state == State::Applied && patch.overwritten)
    {
        patch.state = State::Edited;
    }
    let absent: Vec<_> = patches
        .iter()
        .filter(|patch| patch.state != State::Applied)
        .map(|patch| &patch.name)
        .collect();
    if !absent.is_empty() {
        ui::warn(format!(
            "not applied as written: {}; see `cargo xtask patches status`",
            ui::some_of(absent)
        ));
    }
    Some(patches)
}

/// Returns the size of its files.
fn check_runtime(settings: &Settings, runtime: &Utf8Path, problems: &mut Problems) -> Result<u64> {
    ensure!(
        runtime.is_dir(),
        "the runtime `{runtime}` is not a folder\npass --runtime DIR with the delivered runtime"
    );
    let runtime = paths::resolve(runtime)?;
    if paths::is_within(&paths::resolve(&settings.target_dir)?, &runtime) {
        problems.add(format!("cargo's target folder lies inside the runtime `{runtime}`\nmove the runtime, or set `target-dir` in xtask.toml"));
    }
    let layout = Layout::read(settings, problems)?;
    let small_files = layout.items.values().filter_map(|item| match item {
        Item::File { real, stamp } if stamp.size < 1024 => Some(real),
        _ => None,
    });
    problems.check(source::check_not_lfs_pointers(small_files, &runtime));
    if let Some(delivered) = &layout.delivered_library {
        let library = read_library(delivered).map_err(|error| {
            anyhow::anyhow!("the delivered library is unusable: {error:#}\nfetch the runtime again")
        })?;
        ensure!(
            library.platform.is_windows() == settings.target.is_windows(),
            "the delivered `{delivered}` is {}, which {} does not build\npass the --target that the runtime is for",
            library.platform,
            settings.target.triple()
        );
    }
    Ok(layout.bytes)
}

fn check_companions(settings: &Settings, problems: &mut Problems) {
    for file in &settings.companions {
        if !file.is_file() {
            problems.add(format!("the companion `{file}` is missing\ninstall it there, or set `mingw` or `companions` in xtask.toml"));
        }
    }
    problems.check(source::check_not_lfs_pointers(&settings.companions, &settings.root));
}

fn check_room(settings: &Settings, runtime_bytes: u64) {
    let build = settings.build_folder();
    let needed = runtime_bytes + if settings.target_dir.exists() { 0 } else { ROOM_FOR_BUILD };
    if let Some(free) = build.ancestors().find_map(os::free_bytes).filter(|free| *free < needed) {
        ui::warn(format!(
            "the disk has {} free for `{build}`, and this may take {}",
            ui::size(free),
            ui::size(needed)
        ));
    }
    if os::IS_WINDOWS && settings.target_dir.as_str().len() + CARGO_PATH_LENGTH > 260 {
        ui::warn(format!(
            "paths below `{}` may pass 260 characters; set a shorter `target-dir` in xtask.toml",
            settings.target_dir
        ));
    }
}

/// The resolved output folder: the one given, or a fresh name under `build/`.
pub fn check_output(settings: &Settings, given: Option<&Utf8Path>) -> Result<Utf8PathBuf> {
    let build = paths::resolve(&settings.build_folder())?;
    let named =
        given.map_or_else(|| numbered::first_free(&build, "capture-"), Utf8Path::to_path_buf);
    let advice = "name a new folder under build/, or leave out --output";
    ensure!(!files::is_present(&named), "the output `{named}` exists already\n{advice}");
    let output = paths::resolve(&named)?;
    ensure!(!output.exists(), "the output `{named}` exists already\n{advice}");
    ensure!(
        output.parent().is_some_and(|parent| paths::is_within(parent, &build)),
        "the output `{named}` lies outside `{build}`\n{advice}"
    );
    let others = [
        ("the runtime", settings.runtime.as_ref()),
        ("LLVM", settings.llvm.as_ref()),
        ("cargo's target folder", Some(&settings.target_dir)),
    ];
    let source = paths::is_within(&settings.source, &build).then_some(&settings.source);
    for (what, folder) in others.into_iter().chain([("the source", source)]) {
        if let Some(folder) = folder {
            ensure!(
                !paths::is_within(&output, &paths::resolve(folder)?),
                "the output `{named}` lies inside {what}, `{folder}`\n{advice}"
            );
        }
    }
    Ok(output)
}
