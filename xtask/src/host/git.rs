//! Running git on one folder, never on a repository that happens to enclose it.

use anyhow::{Context, Result};
use camino::Utf8Path;
use xshell::{Cmd, Shell};

use super::paths;

/// A git command in `folder`. If that has no `.git` of its own, git sees no repository at all.
pub fn command<'a>(shell: &'a Shell, folder: &Utf8Path) -> Result<Cmd<'a>> {
    let program =
        paths::find_program("git").context("git is not on PATH\ninstall it, and run again")?;
    shell.change_dir(folder);
    let mut git = shell.cmd(program);
    // A hook or an alias leaves these set for its own repository.
    for name in [
        "GIT_INDEX_FILE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_COMMON_DIR",
        "GIT_NAMESPACE",
        "GIT_CONFIG_PARAMETERS",
        "GIT_CONFIG_COUNT",
    ] {
        git = git.env_remove(name);
    }
    // Naming the repository stops the search upward, whatever characters its path holds.
    Ok(git
        .env("GIT_DIR", folder.join(".git"))
        .env("GIT_WORK_TREE", folder)
        .env("GIT_OPTIONAL_LOCKS", "0")
        .env("LC_ALL", "C"))
}
