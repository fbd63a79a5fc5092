//! Checks of the ZLUDA source, and what git knows of it.

use anyhow::{Result, bail, ensure};
use camino::Utf8Path;
use xshell::cmd;

use super::settings::Settings;
use super::snapshot::Snapshot;
use crate::formats::rust_source::{self, Verdict};
use crate::host::problems::Problems;
use crate::host::{files, git};
use crate::ui;

pub const REPLAY_FILE: &str = "zluda/src/impl/d4r_replay.rs";
const MARKER: &str = r#""hiluma_engine_output_depthreg_mvhi_ldr_max_v2_rel" => Some(328)"#;
const BITCODE: &str = "ptx/lib/zluda_ptx_impl.bc";

pub fn check(settings: &Settings, problems: &mut Problems) {
    let source = &settings.source;
    if !source.join("Cargo.toml").is_file() {
        problems.add(format!("there is no ZLUDA source at `{source}`: it has no Cargo.toml\nput your patched ZLUDA there, or pass --source DIR"));
        return;
    }
    problems.check(check_marker(source));
    if !source.join(BITCODE).is_file() {
        problems.add(format!(
            "the source lacks {BITCODE}\nrestore it with git, and run `git lfs pull` in `{source}`"
        ));
    }
    if let Some(snapshot) = problems.check(Snapshot::of_source_without_llvm(settings)) {
        // Only these kinds are in LFS, and a pointer is small.
        let is_binary = |file: &Utf8Path| {
            file.extension()
                .is_some_and(|kind| ["bc", "dll"].contains(&&*kind.to_ascii_lowercase()))
        };
        let files = snapshot
            .files()
            .filter(|(file, stamp)| stamp.size < 1024 && is_binary(file))
            .map(|(file, _)| file);
        problems.check(check_not_lfs_pointers(files, source));
    }
    let submodules = files::read_text(&source.join(".gitmodules"), files::MIB).unwrap_or_default();
    for (_, folder) in submodules
        .lines()
        .filter_map(|line| line.split_once('='))
        .filter(|(key, _)| key.trim() == "path")
    {
        let folder = folder.trim();
        if files::list(&source.join(folder)).unwrap_or_default().is_empty() {
            ui::warn(format!(
                "the submodule {folder} is empty; if the build needs it, run `git submodule update --init {folder}`"
            ));
        }
    }
}

pub fn check_marker(source: &Utf8Path) -> Result<()> {
    let path = source.join(REPLAY_FILE);
    ensure!(
        path.is_file(),
        "the source lacks {REPLAY_FILE}\nput the d4r project's ZLUDA series into zluda-patches/, then run `cargo xtask patches apply`"
    );
    let arm = MARKER.parse()?;
    match rust_source::judge(&files::read_text(&path, 16 * files::MIB)?, "parameter_size", &arm) {
        Verdict::Live => Ok(()),
        Verdict::Missing => bail!(
            "the capture marker is missing: `{path}` has no live arm {arm}\nrun `cargo xtask patches apply`"
        ),
        Verdict::Refused(reason) => {
            bail!("the capture marker in `{path}` does not count: {reason}")
        }
    }
}

pub fn check_not_lfs_pointers<'a>(
    files: impl Iterator<Item = &'a Utf8Path>,
    origin: &Utf8Path,
) -> Result<()> {
    let is_pointer = |file: &&Utf8Path| {
        files::read_start(file, 64).is_ok_and(|start| start.starts_with(b"version https://git-lfs"))
    };
    let pointers: Vec<_> =
        files.filter(is_pointer).map(|file| file.strip_prefix(origin).unwrap_or(file)).collect();
    ensure!(
        pointers.is_empty(),
        "`{origin}` has Git LFS pointers in place of files: {}\nrun `git lfs install` and `git lfs pull` where they came from",
        ui::some_of(pointers)
    );
    Ok(())
}

/// The source's own commit, and in words how its files differ from that.
pub fn git_state(source: &Utf8Path) -> (Option<String>, String) {
    if !source.join(".git").exists() {
        return (None, "not a git repository".into());
    }
    let sh = match git::shell(source) {
        Ok(sh) => sh,
        Err(error) => return (None, format!("unknown: {error:#}")),
    };
    // Looking inside the LLVM submodule would take long.
    let state = match git::read(cmd!(
        sh,
        "git status --porcelain --ignore-submodules=dirty --untracked-files=normal"
    )) {
        Ok(changes) if changes.is_empty() => "clean".into(),
        Ok(changes) => format!("modified: {}", ui::some_of(changes.lines().map(str::trim))),
        Err(error) => format!("unknown: {error:#}"),
    };
    (git::read(cmd!(sh, "git rev-parse --verify HEAD")).ok(), state)
}
