//! Every check that can be made before the build. It writes nothing in the project.

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::environment::Environment;
use super::layout::{Item, Layout};
use super::loader::read_library;
use super::settings::Settings;
use super::source;
use super::toolchain::{self, Toolchain};
use crate::host::problems::Problems;
use crate::host::{files, numbered, os, parallel, paths};
use crate::patches::{self, Goal, PatchStatus, State};
use crate::ui;

/// A release build of ZLUDA takes some gigabytes.
const ROOM_FOR_BUILD: u64 = 4 << 30;
/// Cargo's deepest files lie about this far below its target folder.
const CARGO_PATH_LENGTH: usize = 150;

pub struct Preflight {
    pub problems: Problems,
    pub environment: Environment,
    pub toolchain: Toolchain,
    /// `None` if their state could not be worked out.
    pub patches: Option<Vec<PatchStatus>>,
}

/// The runtime is checked if one is set.
pub fn check(settings: &Settings) -> Result<Preflight> {
    let environment = Environment::new(settings)?;
    let (mut problems, mut of_tools) = (Problems::default(), Problems::default());
    let check_files = || {
        source::check(settings, &mut problems);
        let checked = settings
            .runtime
            .as_ref()
            .map(|runtime| check_runtime(settings, runtime, &mut problems));
        let runtime_bytes = checked.and_then(|checked| problems.check(checked)).unwrap_or(0);
        check_companions(settings, &mut problems);
        check_room(settings, runtime_bytes);
        settings.source.is_dir().then(|| patch_states(settings)).flatten()
    };
    let (patches, toolchain) =
        parallel::join(check_files, || toolchain::check(settings, &environment, &mut of_tools));
    problems.extend(of_tools);
    Ok(Preflight { problems, environment, toolchain, patches })
}

pub fn patch_states(settings: &Settings) -> Option<Vec<PatchStatus>> {
    let patches = patches::run(&settings.root, &settings.source, Goal::Look);
    let patches = patches
        .map_err(|error| ui::warn(format!("the state of the patches is unknown: {error:#}")))
        .ok()?;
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
    let layout = Layout::read(&runtime, &paths::resolve(&settings.build_folder())?, problems)?;
    let small_files = layout.items.values().filter_map(|item| match item {
        Item::File { real, stamp } if stamp.size < 1024 => Some(&**real),
        _ => None,
    });
    problems.check(source::check_not_lfs_pointers(small_files, &runtime));
    let slots = layout.slots(&runtime, &settings.target)?;
    let library = read_library(&slots.delivered).map_err(|error| {
        anyhow::anyhow!("the delivered library is unusable: {error:#}\nfetch the runtime again")
    })?;
    ensure!(
        library.platform.is_windows() == settings.target.is_windows(),
        "the delivered `{}` is {}, which {} does not build\npass the --target that the runtime is for",
        slots.delivered,
        library.platform,
        settings.target.triple()
    );
    Ok(layout.bytes)
}

fn check_companions(settings: &Settings, problems: &mut Problems) {
    for file in &settings.companions {
        let found = files::open(file).map_err(|_| anyhow::anyhow!("the companion `{file}` is missing\ninstall it there, or set `mingw` or `companions` in xtask.toml"));
        if problems.check(found).is_some() {
            problems.check(source::check_not_lfs_pointers(
                [&**file].into_iter(),
                file.parent().unwrap_or(file),
            ));
        }
    }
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
    let source_in_build = Some(&settings.source).filter(|source| {
        paths::resolve(source).is_ok_and(|source| paths::is_within(&source, &build))
    });
    for (what, folder) in others.into_iter().chain([("the source", source_in_build)]) {
        if let Some(folder) = folder {
            ensure!(
                !paths::is_within(&output, &paths::resolve(folder)?),
                "the output `{named}` lies inside {what}, `{folder}`\n{advice}"
            );
        }
    }
    Ok(output)
}
