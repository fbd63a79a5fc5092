//! Running git on one folder, never on a repository that happens to enclose it.

pub mod repository;
pub mod trees;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Cmd, Shell, cmd};

use super::{files, process, programs};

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
fn shell(folder: &Utf8Path) -> Result<Shell> {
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

/// Where git keeps `name`, such as `index`, for a repository, a submodule or a further work tree.
fn own_path(repository: &Utf8Path, name: &str) -> Result<Utf8PathBuf> {
    let usual = repository.join(".git");
    if usual.is_dir() {
        return Ok(usual.join(name));
    }
    let sh = shell(repository)?;
    Ok(repository.join(process::read(without_leaks(cmd!(sh, "git rev-parse --git-path {name}")))?))
}

/// Whether git ignores this file of the repository.
pub fn ignores(repository: &Utf8Path, file: &Utf8Path) -> bool {
    let ask = |sh: Shell| {
        // This command takes plain paths, and refuses to be told so.
        let command =
            cmd!(sh, "git check-ignore --quiet -- {file}").env_remove("GIT_LITERAL_PATHSPECS");
        process::output(without_leaks(command), process::SHORT)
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
