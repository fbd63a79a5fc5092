//! Moving a repository to another commit, by force, in a way that can be repeated after a kill.

use std::time::Duration;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use xshell::cmd;

use crate::host::{files, process};

/// A checkout may download files from LFS.
const TIME_LIMIT: Duration = Duration::from_secs(3600);

/// How one path differs between two commits.
pub struct Difference {
    /// `None` where there is no such path. The two differ for a renamed file.
    pub old: Option<Utf8PathBuf>,
    pub new: Option<Utf8PathBuf>,
    /// For a submodule, the commit that it now has.
    pub submodule_commit: Option<String>,
}

pub fn differences(repository: &Utf8Path, from: &str, to: &str) -> Result<Vec<Difference>> {
    let sh = super::shell(repository)?;
    let listed = super::read(cmd!(
        sh,
        "git diff-tree -r -z --find-renames -l0 --ignore-submodules=none {from} {to}"
    ))?;
    let (mut fields, mut found) = (listed.split('\0'), Vec::new());
    while let Some(about) = fields.next()
        && let [_, mode, _, id, kind] = Vec::from_iter(about.split(' '))[..]
    {
        let old = fields.next().map(Utf8PathBuf::from);
        let new = if kind.starts_with('R') { fields.next().map(Into::into) } else { old.clone() };
        found.push(Difference {
            old: if kind == "A" { None } else { old },
            new: if kind == "D" { None } else { new },
            submodule_commit: (mode == "160000").then(|| id.into()),
        });
    }
    Ok(found)
}

/// The branch that is checked out, as in `refs/heads/main`.
pub fn branch(repository: &Utf8Path) -> Option<String> {
    let sh = super::shell(repository).ok()?;
    super::read(cmd!(sh, "git symbolic-ref --quiet HEAD")).ok()
}

/// Makes every file of the commits `from` and `to` as it is in `to`, whatever it holds now, and
/// detaches HEAD there. Files that are right already keep their times.
pub fn force(repository: &Utf8Path, from: &str, to: &str) -> Result<()> {
    let sh = super::shell(repository)?;
    // A git that is killed leaves its index locked. So it works on a copy, whose lock is ours to remove.
    let index = super::own_path(repository, "index")?;
    let copy = index.with_file_name("xtask-index");
    for leftover in [&copy, &copy.with_extension("lock")] {
        let _ = std::fs::remove_file(leftover);
    }
    files::copy_keeping_mtime(&index, &copy)?;
    for arguments in [&[from][..], &["-u", to]] {
        let command = cmd!(sh, "git read-tree --reset --no-recurse-submodules {arguments...}");
        process::pipe(super::without_leaks(command).env("GIT_INDEX_FILE", &copy), b"", TIME_LIMIT)?;
    }
    fs_err::rename(&copy, &index)?;
    super::read(cmd!(sh, "git update-ref --no-deref -m 'xtask patches rebase' HEAD {to}")).map(drop)
}

/// Makes HEAD the branch again, which must be at the same commit.
pub fn attach(repository: &Utf8Path, branch: &str) -> Result<()> {
    let sh = super::shell(repository)?;
    super::read(cmd!(sh, "git symbolic-ref HEAD {branch}")).map(drop)
}
