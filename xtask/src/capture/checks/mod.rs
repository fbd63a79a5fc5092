//! Every check that can be made before the build. It writes nothing in the project.

mod lacks;
pub mod release;
pub mod source;
pub mod toolchain;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::build::llvm;
use super::build::metadata::Workspace;
use super::environment::{Environment, LLVM_VARIABLE};
use super::inputs::Inputs;
use super::runtime::layout::{Item, Layout};
use super::settings::Settings;
use crate::host::files::read_library;
use crate::host::problems::Problems;
use crate::host::{files, numbered, os, paths};
use crate::patches::{self, Scope, Status};
use crate::ui;
use toolchain::Versions;

/// A release build of ZLUDA takes some gigabytes.
const ROOM_FOR_BUILD: u64 = 4 << 30;
/// Cargo's deepest files lie about this far below its target folder.
const CARGO_PATH_LENGTH: usize = 150;

pub struct Checked {
    pub environment: Environment,
    pub versions: Versions,
    pub workspace: Workspace,
    pub inputs: Inputs,
    /// Of the prebuilt LLVM, if the source can use one.
    pub llvm_config: Option<Utf8PathBuf>,
    /// `None` if their state could not be worked out.
    pub patches: Option<Status>,
    pub lacks: Vec<String>,
    /// The variable by which ZLUDA finds its cache, where there is one.
    pub cache_variable: Option<&'static str>,
}

/// The runtime is checked if one is set.
pub fn check(settings: &Settings, problems: &mut Problems) -> Result<Checked> {
    let source = &settings.source;
    let environment = Environment::for_cargo(settings)?;
    let (versions, workspace) = toolchain::check(settings, &environment, problems);
    let mut checked = Checked {
        environment,
        versions,
        workspace,
        inputs: Inputs::default(),
        llvm_config: None,
        patches: None,
        lacks: Vec::new(),
        cache_variable: None,
    };
    if !source.join("Cargo.toml").is_file() {
        problems.add(format!("there is no ZLUDA source at `{source}`: it has no Cargo.toml\nput your patched ZLUDA there, or pass --source DIR"));
    } else if let Some(inputs) = problems.check(Inputs::take(settings, &checked.workspace)) {
        checked = check_source(settings, Checked { inputs, ..checked }, problems);
    }
    let runtime_bytes = match &settings.runtime {
        Some(runtime) => check_runtime(settings, runtime, problems),
        None => Layout::read(settings, problems).map(|bare| bare.bytes),
    };
    let runtime_bytes = problems.check(runtime_bytes).unwrap_or(0);
    check_companions(settings, problems);
    check_room(settings, runtime_bytes);
    Ok(checked)
}

fn check_source(settings: &Settings, mut checked: Checked, problems: &mut Problems) -> Checked {
    let Checked { environment, workspace, inputs, versions, .. } = &mut checked;
    source::check_files(settings, inputs, problems);
    if let Some((program, _)) =
        settings.bitcode.as_ref().filter(|(program, _)| environment.find(program).is_none())
    {
        problems.add(format!("there is no program `{program}`\nmend `bitcode` in xtask.toml; for a script, name its interpreter first"));
    }
    let llvm_config = problems.check(find_usable_llvm(settings, workspace, inputs)).flatten();
    // An LLVM for Windows has a llvm-config that cannot run here.
    if let Some(program) =
        llvm_config.as_ref().filter(|program| os::IS_WINDOWS || program.extension() != Some("exe"))
    {
        let version = problems.check(toolchain::version(environment, "llvm", program));
        versions.extend(version.map(|line| ("llvm", line)));
    }

    let patches = patches::status(&settings.patches, Scope::Source);
    let prebuilt = llvm_config.as_ref().and(settings.llvm.as_deref());
    let lacks = problems
        .check(lacks::find(settings, environment, inputs, &patches, prebuilt))
        .unwrap_or_default();
    if settings.is_release {
        lacks.iter().for_each(|lack| problems.add(lack));
        patches.iter().for_each(|status| release::check(settings, inputs, status, problems));
    } else if !settings.as_is {
        lacks.iter().for_each(|lack| {
            problems.add(format!("{lack}\nor pass --as-is, to build what is there"))
        });
    }
    // Stock ZLUDA on Windows asks the system for its folder, and no variable moves that.
    let cache_variable = match settings.target.is_windows() {
        true => {
            Some("ZLUDA_CACHE_DIR").filter(|name| source::reads_variable(workspace, inputs, name))
        }
        false => Some("XDG_CACHE_HOME"),
    };
    Checked { llvm_config, patches: patches.ok(), lacks, cache_variable, ..checked }
}

fn find_usable_llvm(
    settings: &Settings,
    workspace: &Workspace,
    inputs: &Inputs,
) -> Result<Option<Utf8PathBuf>> {
    let Some(prebuilt) = &settings.llvm else { return Ok(None) };
    if source::reads_variable(workspace, inputs, LLVM_VARIABLE) {
        return llvm::find_config(prebuilt).map(Some);
    }
    let instead = match inputs.llvm_sources.first() {
        Some(tree) => format!(
            "unless it has done so before, cargo will build LLVM from `{tree}`, which can take hours: raise --timeout"
        ),
        None => "the build will use whatever LLVM its scripts find or build".into(),
    };
    ui::warn(format!(
        "the source never reads {LLVM_VARIABLE}, so it cannot use a prebuilt LLVM\n{instead}\npatch its build script to read that variable, or set `llvm = ''` in xtask.toml"
    ));
    Ok(None)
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
