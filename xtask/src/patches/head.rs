//! Moving HEAD and the index, and no file. The only branch that ever moves is ours.
//!
//! ZLUDA's build watches HEAD and its branch, and takes a minute to link. So neither is written for nothing.

use anyhow::{Result, bail, ensure};
use xshell::cmd;

use super::checkout::Checkout;
use super::stack::{self, Stack};
use super::{TOP_REF, record};
use crate::host::git::repository::{Id, Paths, Repository};

const BRANCH: &str = "refs/heads/xtask/patched";

/// Makes this the stack that the checkout has.
pub fn settle(checkout: &Checkout<'_>, stack: &Stack) -> Result<()> {
    if checkout.is_plain() {
        return record::write(checkout, stack, &Paths::new());
    }
    remember(&checkout.git, &stack.top().id)?;
    point(&checkout.git, &stack.top().id)
}

pub fn remember(git: &Repository, top: &Id) -> Result<()> {
    git.read(cmd!(git.sh, "git update-ref {TOP_REF} {top}")).map(drop)
}

/// Puts HEAD on our branch, at this commit. If another work tree has that branch, HEAD is detached.
pub fn point(git: &Repository, commit: &Id) -> Result<()> {
    reset_index(git, commit)?;
    let branches = Branch::list(git)?;
    let ours = branches.iter().find(|branch| branch.name == BRANCH);
    if ours.is_some_and(|branch| branch.is_elsewhere) {
        return attach(git, None, commit);
    }
    if ours.is_none_or(|branch| branch.commit != *commit) {
        git.read(cmd!(git.sh, "git update-ref -m 'xtask patches' {BRANCH} {commit}"))?;
    }
    attach(git, Some(BRANCH), commit)
}

/// Puts HEAD at the floor, on a branch of the user's if one is there.
pub fn return_to(git: &Repository, floor: &Id) -> Result<()> {
    reset_index(git, floor)?;
    let previous = git.read(cmd!(git.sh, "git rev-parse --symbolic-full-name '@{-1}'")).ok();
    let branches = Branch::list(git)?.into_iter();
    let home = branches
        .filter(|branch| branch.commit == *floor && branch.name != BRANCH && !branch.is_elsewhere)
        .min_by_key(|branch| (!branch.is_current, Some(&branch.name) != previous.as_ref()));
    attach(git, home.as_ref().map(|branch| &*branch.name), floor)
}

/// What `git checkout` takes to come back here: the branch, or else the commit.
pub fn place(git: &Repository) -> Result<String> {
    let branch = git.read(cmd!(git.sh, "git symbolic-ref --quiet HEAD"));
    let branch = branch.map(|branch| branch.trim_start_matches("refs/heads/").into());
    branch.or_else(|_| git.read(cmd!(git.sh, "git rev-parse HEAD")))
}

fn attach(git: &Repository, branch: Option<&str>, commit: &Id) -> Result<()> {
    let from = place(git)?;
    let to = branch.map_or(&*commit.0, |branch| branch.trim_start_matches("refs/heads/"));
    // In git's own words, by which `git checkout -` finds the way back.
    let reason = format!("checkout: moving from {from} to {to}");
    let command = match branch {
        _ if from == to => return Ok(()),
        Some(branch) => cmd!(git.sh, "git symbolic-ref -m {reason} HEAD {branch}"),
        None => cmd!(git.sh, "git update-ref --no-deref -m {reason} HEAD {commit}"),
    };
    git.read(command).map(drop)
}

fn reset_index(git: &Repository, commit: &Id) -> Result<()> {
    git.read(cmd!(git.sh, "git read-tree --reset -i {commit}"))?;
    git.attempt(cmd!(git.sh, "git update-index -q --ignore-submodules --refresh")).map(drop)
}

/// Fails if a commit of the user's would be on no branch, once HEAD and our branch have left for `kept`.
pub fn ensure_no_orphan(checkout: &Checkout<'_>, kept: &Id) -> Result<()> {
    let git = &checkout.git;
    if !checkout.is_plain()
        && let Some(lost) = find_orphan(git, &["HEAD", BRANCH], kept)?
    {
        let folder = &git.folder;
        let lost = lost.short();
        bail!(
            "commit {lost} would be left on no branch\nkeep it with `git branch NAME {lost}` in `{folder}`"
        );
    }
    Ok(())
}

/// Fails if the user is only visiting a commit, as in a bisection: its stack would lack the later patches.
pub fn ensure_not_visiting(git: &Repository, head: &Id) -> Result<()> {
    let branches = Branch::list(git)?;
    let is_detached = !branches.iter().any(|branch| branch.is_current);
    let is_left_behind =
        |branch: &Branch| branch.name == BRANCH && !branch.is_elsewhere && branch.commit != *head;
    ensure!(
        !is_detached || !branches.iter().any(is_left_behind),
        "HEAD is detached in `{}`\ngo back with `git bisect reset` or `git switch xtask/patched`; to make this commit the top of the series, run `git switch -C xtask/patched`",
        git.folder
    );
    Ok(())
}

pub fn find_orphan(git: &Repository, left: &[&str], kept: &Id) -> Result<Option<Id>> {
    // The last commit of a shallow clone has no parent, and can be fetched again.
    let options = ["--ignore-missing", "--min-parents=1"];
    let safe = ["--not", &kept.0, "--exclude=xtask/patched", "--branches", "--tags", "--remotes"];
    let commits = git.log(&[&options, left, &safe].concat())?;
    Ok(commits.into_iter().find(|commit| !stack::is_ours(commit)).map(|commit| commit.id))
}

struct Branch {
    name: String,
    commit: Id,
    is_current: bool,
    /// Another work tree has it checked out.
    is_elsewhere: bool,
}

impl Branch {
    fn list(git: &Repository) -> Result<Vec<Self>> {
        let format = "--format=%(refname)%09%(objectname)%09%(HEAD)%09%(worktreepath)";
        let rows = git.read(cmd!(git.sh, "git for-each-ref {format} refs/heads"))?;
        let read = |row: &str| {
            let [name, commit, mark, work_tree] = Vec::from_iter(row.splitn(4, '\t'))[..] else {
                return None;
            };
            let is_current = mark == "*";
            let is_elsewhere = !is_current && !work_tree.is_empty();
            Some(Self { name: name.into(), commit: Id(commit.into()), is_current, is_elsewhere })
        };
        Ok(rows.lines().filter_map(read).collect())
    }
}
