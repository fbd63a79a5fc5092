//! Building the source's LLVM once, outside cargo, as the prebuilt LLVM of later captures.
//!
//! The result is a cmake build folder, not an install, so it is built in place and never staged.
//! Ninja knows what is left to do after an interrupt.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;
use xshell::{Cmd, cmd};

use super::build::advice::Errors;
use super::build::llvm;
use super::checks::toolchain;
use super::environment::Environment;
use super::inputs::llvm::{Origin, cmake_source};
use super::settings::Settings;
use crate::host::lock::Lock;
use crate::host::problems::Problems;
use crate::host::{files, os, paths, process, stage};
use crate::ui::{self, Progress};

const LOG_FILE: &str = "xtask-build.log";
const TARGETS: [&str; 4] = ["llvm-config", "llvm-libraries", "lldCommon", "lldELF"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BuiltLlvm {
    pub llvm: Utf8PathBuf,
    pub source: Utf8PathBuf,
    /// As its `llvm-config` gives it.
    pub version: String,
    /// There was nothing to do.
    pub up_to_date: bool,
    pub log: Utf8PathBuf,
}

pub fn build(settings: &Settings, jobs: u16) -> Result<BuiltLlvm> {
    let llvm = settings
        .llvm
        .as_ref()
        .context("the setting `llvm` is empty\npass --llvm DIR, the folder to build in")?;
    let llvm = paths::resolve(llvm)?;
    let source = paths::resolve(&settings.source.join("ext/llvm-project/llvm"))?;
    let environment = Environment::for_cmake(settings)?;
    check(settings, &environment, &source, &llvm)?;

    fs_err::create_dir_all(&llvm)?;
    let _lock = Lock::acquire(&stage::beside(&llvm, "lock"), &format!("`{llvm}`"))?;
    // Another run may have begun there meanwhile.
    check_folder(&source, &llvm)?;
    let origin = Origin::begin(source.parent().unwrap_or(&source), &llvm)?;
    environment.start_wrapper_server(settings)?;
    let sh = environment.shell()?;
    let cmake = environment.program("cmake".into())?;
    let log = llvm.join(LOG_FILE);
    if !is_configured(&llvm) {
        // A configure that failed has left its compiler, and what it learned of that, in the cache.
        if log.exists() && llvm.join("CMakeCache.txt").exists() {
            fs_err::remove_file(llvm.join("CMakeCache.txt"))?;
        }
        ui::note(format_args!("configuring `{source}`; the log is `{log}`"));
        let archiver = settings.ar.as_ref().map(|ar| environment.program(ar)).transpose()?;
        let archiver = archiver.map(|ar| format!("-DCMAKE_AR={}", ar.as_str().replace('\\', "/")));
        let configure = cmd!(
            sh,
            "{cmake} -S {source} -B {llvm} -G Ninja -DCMAKE_BUILD_TYPE=Release {archiver...}
                -DLLVM_TARGETS_TO_BUILD=AMDGPU -DLLVM_ENABLE_PROJECTS=lld
                -DLLVM_INCLUDE_TESTS=OFF -DLLVM_INCLUDE_BENCHMARKS=OFF -DLLVM_INCLUDE_EXAMPLES=OFF
                -DLLVM_BUILD_TOOLS=OFF -DLLVM_ENABLE_WARNINGS=OFF -DLLVM_ENABLE_ZLIB=OFF
                -DLLVM_ENABLE_ZSTD=OFF -DLLVM_ENABLE_LIBXML2=OFF -DLLVM_ENABLE_LIBEDIT=OFF
                -DLLVM_ENABLE_LIBPFM=OFF -DLLVM_OPTIMIZED_TABLEGEN=ON -DLLVM_PARALLEL_LINK_JOBS=1"
        );
        run(&environment, configure, &log)?;
    }
    // Scripts that rebuild the bitcode want llvm-as. The library does not.
    let known = process::output(
        environment.for_build(cmd!(sh, "{cmake} --build {llvm} --target help")),
        Duration::MAX,
    )?;
    let assembler = known.stdout.split([' ', ':', '\r', '\n']).find(|target| *target == "llvm-as");
    let jobs = jobs.to_string();
    let steps = run(
        &environment,
        cmd!(sh, "{cmake} --build {llvm} --parallel {jobs} --target {TARGETS...} {assembler...}"),
        &log,
    )?;

    let version = toolchain::version(&environment, "llvm", &llvm::find_config(&llvm)?)?;
    origin.finish(&llvm)?;
    Ok(BuiltLlvm { llvm, source, version, up_to_date: steps == 0, log })
}

fn check(
    settings: &Settings,
    environment: &Environment,
    source: &Utf8Path,
    llvm: &Utf8Path,
) -> Result<()> {
    let mut problems = Problems::default();
    if !source.join("CMakeLists.txt").is_file() {
        problems.add(format!(
            "there is no LLVM source at `{source}`\nrun `git submodule update --init --depth 1 ext/llvm-project` in `{}`",
            settings.source
        ));
    }
    if settings.target.is_windows() != os::IS_WINDOWS {
        problems.add(format!("LLVM is built for this system only, and the target is {}\nbuild it there, and pass that folder as --llvm", settings.target.triple()));
    }
    for tool in ["cmake", "ninja"] {
        if environment.find(tool.into()).is_none() && (tool == "cmake" || !is_configured(llvm)) {
            problems.add(format!("{tool} is not on the build's PATH\ninstall it, or add its folder to `path` in xtask.toml"));
        }
    }
    for (key, program) in
        [("cc", &settings.cc), ("cxx", &settings.cxx), ("wrapper", &settings.wrapper)]
    {
        problems.check(
            program
                .as_ref()
                .map(|program| toolchain::version(environment, key, program))
                .transpose(),
        );
    }
    problems.check(check_folder(source, llvm));
    problems.into_result()
}

/// The folder must be new, or a cmake build of `source`, or one that we have begun.
fn check_folder(source: &Utf8Path, llvm: &Utf8Path) -> Result<()> {
    let remedy = "nothing was changed; pass --llvm DIR with a new folder";
    let Some(built_from) = cmake_source(llvm) else {
        let is_free = !llvm.exists()
            || llvm.join(LOG_FILE).exists()
            || files::list(llvm)?.iter().all(|entry| entry.name.starts_with(".xtask-"));
        ensure!(is_free, "`{llvm}` is not empty, and is no cmake build of `{source}`\n{remedy}");
        return Ok(());
    };
    ensure!(
        paths::canonical(&built_from).is_ok_and(|folder| os::is_same_place(&folder, source)),
        "`{llvm}` is a cmake build of `{built_from}`, not of `{source}`\n{remedy}"
    );
    Ok(())
}

fn is_configured(llvm: &Utf8Path) -> bool {
    llvm.join("CMakeCache.txt").exists()
        && ["build.ninja", "Makefile"].iter().any(|file| llvm.join(file).exists())
}

/// Runs cmake with no time limit. Returns how many files it compiled or linked.
fn run(environment: &Environment, command: Cmd<'_>, log_path: &Utf8Path) -> Result<usize> {
    let mut log = fs_err::OpenOptions::new().create(true).append(true).open(log_path)?;
    let command = environment.for_build(command.env("NINJA_STATUS", "[%f/%t] "));
    writeln!(log, "$ {}", process::display(&command))?;
    let progress = Progress::start("Building", 0);
    let mut errors = Errors::default();
    let mut steps = 0;
    let mut last_percent = None;
    let ending = process::stream(command, Duration::MAX, &mut |_, line| {
        let line = String::from_utf8_lossy(line);
        let shown = environment.secrets.hide(&line);
        log.write_all(shown.as_bytes())?;
        errors.read(line.trim_end(), shown.trim_end());
        steps += usize::from(line.contains("] Building ") || line.contains("] Linking "));
        if let Some((done, all)) = counts(&line) {
            progress.reach(done, all);
            // In a pipe, a line for each of thousands of steps would be too many.
            let percent = (done.saturating_mul(100)).checked_div(all);
            if std::mem::replace(&mut last_percent, percent) != percent {
                progress.tell(shown.trim_end());
            }
        }
        Ok(())
    })?;
    ensure!(
        ending.succeeded(),
        "building LLVM failed: cmake {ending}\n{}the log is `{log_path}`; a rerun continues from there",
        errors.explain()
    );
    Ok(steps)
}

/// From a line of ninja's, such as `[12/3000] Building ...`.
fn counts(line: &str) -> Option<(u64, u64)> {
    let (done, all) = line.strip_prefix('[')?.split_once(']')?.0.split_once('/')?;
    Some((done.parse().ok()?, all.parse().ok()?))
}
