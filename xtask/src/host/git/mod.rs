//! Running git on one folder, never on a repository that happens to enclose it.
//!
//! Write the command with `cmd!` in the [`shell`] of that folder, and run it with [`read`].

pub mod blobs;
pub mod compare;
pub mod switch;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Cmd, Shell, cmd};

use super::process::{self, Output};
use super::{files, programs};

/// A git hook or alias leaves these set for its own repository.
const LEAKED: [&str; 7] = [
    "GIT_DIFF_OPTS",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
    "GIT_CONFIG_PARAMETERS",
    "GIT_CONFIG_COUNT",
];

/// A shell in `folder`. If that has no `.git` of its own, git sees no repository at all.
pub fn shell(folder: &Utf8Path) -> Result<Shell> {
    ensure!(programs::find("git").is_some(), "git is not on PATH\ninstall it, and run again");
    let sh = Shell::new()?;
    sh.change_dir(folder);
    // Naming the repository stops git's search upward, whatever characters its path holds.
    sh.set_var("GIT_DIR", folder.join(".git"));
    sh.set_var("GIT_WORK_TREE", folder);
    sh.set_var("GIT_OPTIONAL_LOCKS", "0");
    sh.set_var("GIT_LITERAL_PATHSPECS", "1");
    sh.set_var("LC_ALL", "C");
    Ok(sh)
}

/// What the command prints. It is an error if it fails.
pub fn read(command: Cmd<'_>) -> Result<String> {
    process::read(without_leaks(command))
}

/// What the command prints, whether it succeeds or not.
pub fn output(command: Cmd<'_>) -> Result<Output> {
    process::output(without_leaks(command), process::SHORT)
}

/// Where git keeps `name`, such as `index`, for a repository, a submodule or a further work tree.
pub fn own_path(repository: &Utf8Path, name: &str) -> Result<Utf8PathBuf> {
    let usual = repository.join(".git");
    if usual.is_dir() {
        return Ok(usual.join(name));
    }
    let sh = shell(repository)?;
    Ok(repository.join(read(cmd!(sh, "git rev-parse --git-path {name}"))?))
}

/// The commit that `name` stands for, if `repository` is one and has it.
pub fn commit(repository: &Utf8Path, name: &str) -> Option<String> {
    let sh = repository.join(".git").exists().then(|| shell(repository))?.ok()?;
    let name = format!("{name}^{{commit}}");
    read(cmd!(sh, "git rev-parse --verify --end-of-options {name}")).ok()
}

/// The id of what a commit has at this path: a file, a folder, or a submodule's commit.
pub fn object(repository: &Utf8Path, commit: &str, path: &Utf8Path) -> Option<String> {
    let (sh, path) = (shell(repository).ok()?, super::paths::with_slashes(path));
    read(cmd!(sh, "git rev-parse --verify {commit}:{path}")).ok()
}

/// Each file in `part` that differs from the commit, with git's letters for how. It does not look
/// inside submodules.
pub fn changes(repository: &Utf8Path, part: &str) -> Result<BTreeMap<String, String>> {
    let sh = shell(repository)?;
    let status = read(cmd!(
        sh,
        "git status --porcelain -z --no-renames --untracked-files=all --ignore-submodules=dirty -- {part}"
    ))?;
    let entries = status.split_terminator('\0').filter_map(|entry| entry.split_at_checked(3));
    Ok(entries.map(|(how, file)| (file.into(), how.trim().into())).collect())
}

/// Whether git ignores this file of the repository.
pub fn ignores(repository: &Utf8Path, file: &Utf8Path) -> bool {
    let ask = |sh: Shell| {
        // This command takes plain paths, and refuses to be told so.
        output(cmd!(sh, "git check-ignore --quiet -- {file}").env_remove("GIT_LITERAL_PATHSPECS"))
    };
    shell(repository).and_then(ask).is_ok_and(|output| output.ending.succeeded())
}

/// The folders that `.gitmodules` names.
pub fn submodules(repository: &Utf8Path) -> Vec<Utf8PathBuf> {
    let text = files::read_text(&repository.join(".gitmodules"), files::MIB).unwrap_or_default();
    let settings = text.lines().filter_map(|line| line.split_once('='));
    let folders = settings
        .filter(|(key, _)| key.trim() == "path")
        .map(|(_, folder)| Utf8PathBuf::from(folder.trim()));
    folders
        .filter(|folder| folder.is_relative() && folder.iter().all(|part| part != ".."))
        .collect()
}

fn without_leaks(command: Cmd<'_>) -> Cmd<'_> {
    LEAKED.iter().fold(command, Cmd::env_remove)
}
