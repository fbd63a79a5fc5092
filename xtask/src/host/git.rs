//! Running git on one folder, never on a repository that happens to enclose it.
//!
//! Write the command with `cmd!` in the [`shell`] of that folder, and run it with [`read`].

use anyhow::{Result, ensure};
use camino::Utf8Path;
use xshell::{Cmd, Shell};

use super::process::{self, Output};
use super::programs;

/// A git hook or alias leaves these set for its own repository.
const LEAKED: [&str; 6] = [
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

fn without_leaks(command: Cmd<'_>) -> Cmd<'_> {
    LEAKED.iter().fold(command, Cmd::env_remove)
}
