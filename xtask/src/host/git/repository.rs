//! Git's plumbing on one repository: its commits, and what differs between them.
//!
//! Whatever the user's settings say, it needs no identity, and runs no hook, editor or signing.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Cmd, Shell, cmd};

use crate::host::files::Scratch;
use crate::host::process::{self, Answer};

/// A checkout may download files from LFS.
const TIME_LIMIT: Duration = Duration::from_secs(3600);
/// The address in commits that are only steps on the way.
pub const DRAFT_COMMITTER: &str = "draft@xtask.invalid";
const SETTINGS: [(&str, &str); 13] = [
    ("apply.ignoreWhitespace", "no"),
    ("commit.gpgSign", "false"),
    ("core.fsmonitor", "false"),
    ("core.ignoreStat", "false"),
    ("core.safecrlf", "false"),
    ("core.splitIndex", "false"),
    ("diff.suppressBlankEmpty", "false"),
    ("i18n.commitEncoding", "UTF-8"),
    ("i18n.logOutputEncoding", "UTF-8"),
    ("maintenance.auto", "false"),
    ("rebase.rebaseMerges", "false"),
    // It would move the user's branches.
    ("rebase.updateRefs", "false"),
    ("submodule.recurse", "false"),
];

/// The id of a commit, a tree or a file's content.
#[derive(Clone, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Id(pub String);

impl Id {
    pub fn short(&self) -> &str {
        self.0.get(..12).unwrap_or(&self.0)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl AsRef<OsStr> for Id {
    fn as_ref(&self) -> &OsStr {
        self.0.as_ref()
    }
}

/// From the repository's top, with `/`.
pub type Paths = BTreeSet<String>;

#[derive(Clone)]
pub struct Commit {
    pub id: Id,
    pub parents: Vec<Id>,
    pub tree: Id,
    /// In seconds since 1970.
    pub date: String,
    /// The address.
    pub committer: String,
    pub message: String,
}

/// How one path differs between two trees.
pub struct Difference {
    pub path: String,
    pub is_submodule: bool,
    /// An id of zeros stands for no file.
    pub old: Id,
    pub new: Id,
    pub is_added: bool,
    pub is_removed: bool,
}

pub struct Merged {
    pub tree: Id,
    pub conflicts: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// New objects go to a temporary folder.
    Read,
    Write,
}

pub struct Repository {
    pub folder: Utf8PathBuf,
    /// For `cmd!`. The commands are then run with `read`, `feed` or `attempt`.
    pub sh: Shell,
    /// Git's own folder.
    pub git_folder: Utf8PathBuf,
    pub scratch: Scratch,
    variables: Vec<(String, String)>,
    /// The tree that the temporary index holds.
    pub(super) loaded: RefCell<Option<Id>>,
}

impl Repository {
    pub fn open(folder: &Utf8Path, access: Access) -> Result<Self> {
        let git_folder = super::own_path(folder, "HEAD")?.with_file_name("");
        let mut repository = Self::new(folder, Scratch::new()?, git_folder)?;
        if access == Access::Read {
            let objects = super::own_path(folder, "objects")?.into_string();
            let quoted = format!("\"{}\"", objects.replace('\\', "\\\\").replace('"', "\\\""));
            repository.variables.extend([
                ("GIT_OBJECT_DIRECTORY".into(), repository.scratch.path.to_string()),
                ("GIT_ALTERNATE_OBJECT_DIRECTORIES".into(), quoted),
            ]);
        }
        Ok(repository)
    }

    /// An empty repository for the files of a folder that is none. It is gone when this is dropped.
    pub fn throw_away(folder: &Utf8Path) -> Result<Self> {
        let scratch = Scratch::new()?;
        let git_folder = scratch.path.join("git");
        let repository = Self::new(folder, scratch, git_folder)?;
        repository.sh.set_var("GIT_DIR", &repository.git_folder);
        repository.read(cmd!(repository.sh, "git init --quiet --template="))?;
        Ok(repository)
    }

    fn new(folder: &Utf8Path, scratch: Scratch, git_folder: Utf8PathBuf) -> Result<Self> {
        let sh = super::shell(folder)?;
        for role in ["AUTHOR", "COMMITTER"] {
            sh.set_var(format!("GIT_{role}_NAME"), "xtask");
            sh.set_var(format!("GIT_{role}_EMAIL"), DRAFT_COMMITTER);
        }
        sh.set_var("GIT_EDITOR", ":");
        let no_hooks = scratch.path.join("hooks");
        let settings = SETTINGS.into_iter().chain([("core.hooksPath", no_hooks.as_str())]);
        let mut variables = vec![("GIT_CONFIG_COUNT".into(), (SETTINGS.len() + 1).to_string())];
        for (number, (key, value)) in settings.enumerate() {
            variables.push((format!("GIT_CONFIG_KEY_{number}"), key.into()));
            variables.push((format!("GIT_CONFIG_VALUE_{number}"), value.into()));
        }
        let loaded = RefCell::default();
        Ok(Self { folder: folder.into(), sh, git_folder, scratch, variables, loaded })
    }

    pub(super) fn prepared<'a>(&self, command: Cmd<'a>) -> Cmd<'a> {
        super::without_leaks(command).envs(self.variables.iter().cloned())
    }

    /// What a command answers, whether it succeeds or not.
    pub fn attempt(&self, command: Cmd<'_>) -> Result<Answer> {
        ask(self.prepared(command), b"")
    }

    /// What a command prints when it is given `input`. It is an error if it fails.
    pub fn feed(&self, command: Cmd<'_>, input: &[u8]) -> Result<Vec<u8>> {
        ask(self.prepared(command), input)?.success()
    }

    pub fn read(&self, command: Cmd<'_>) -> Result<String> {
        Ok(text_of(&self.feed(command, b"")?))
    }

    /// What a command with `-z` prints.
    pub fn fields(&self, command: Cmd<'_>) -> Result<Vec<String>> {
        Ok(self.read(command)?.split_terminator('\0').map(String::from).collect())
    }

    /// The object that `name` stands for, if there is one.
    pub fn find(&self, name: &str) -> Result<Option<Id>> {
        let answer =
            self.attempt(cmd!(self.sh, "git rev-parse --quiet --verify --end-of-options {name}"))?;
        // With 128 it says that the repository is at fault.
        if answer.ending.code() == Some(1) {
            return Ok(None);
        }
        Ok(Some(Id(text_of(&answer.success()?))))
    }

    pub fn find_commit(&self, name: &str) -> Result<Option<Id>> {
        self.find(&format!("{name}^{{commit}}"))
    }

    /// The commit that a tree records for a submodule.
    pub fn submodule_at(&self, tree: &Id, folder: &str) -> Result<Option<Id>> {
        let row = self.read(cmd!(self.sh, "git ls-tree {tree} -- {folder}"))?;
        let id = row.strip_prefix("160000 commit ").and_then(|rest| rest.split('\t').next());
        Ok(id.map(|id| Id(id.into())))
    }

    pub fn is_ancestor(&self, old: &Id, new: &Id) -> Result<bool> {
        let ask = cmd!(self.sh, "git merge-base --is-ancestor {old} {new}");
        Ok(old == new || self.attempt(ask)?.ending.succeeded())
    }

    /// The commits that `git rev-list` gives for these arguments.
    pub fn log(&self, arguments: &[&str]) -> Result<Vec<Commit>> {
        let format = "--format=%H%x00%P%x00%T%x00%ct%x00%ce%x00%B%x00";
        let fields = self
            .fields(cmd!(self.sh, "git rev-list --no-commit-header {format} {arguments...} --"))?;
        let commits =
            fields.as_chunks().0.iter().map(|[id, parents, tree, date, committer, message]| {
                Commit {
                    id: Id(id.trim().into()),
                    parents: parents.split_whitespace().map(|id| Id(id.into())).collect(),
                    tree: Id(tree.clone()),
                    date: date.clone(),
                    committer: committer.clone(),
                    message: message.clone(),
                }
            });
        Ok(commits.collect())
    }

    pub fn commit_at(&self, id: &Id) -> Result<Commit> {
        self.log(&["-1", &id.0])?.pop().with_context(|| format!("git cannot read commit {id}"))
    }

    /// It gets its parent's date, so the same arguments always give the same commit.
    pub fn commit(
        &self,
        parent: Option<&Commit>,
        tree: &Id,
        committer: &str,
        message: &str,
    ) -> Result<Commit> {
        let date = parent.map_or("0".into(), |parent| parent.date.clone());
        let parents = Vec::from_iter(parent.map(|parent| parent.id.clone()));
        let flags = parents.iter().flat_map(|id| ["-p", &id.0]);
        let command = cmd!(self.sh, "git commit-tree {tree} {flags...}")
            .envs(
                ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"]
                    .map(|name| (name, format!("@{date} +0000"))),
            )
            .envs(["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"].map(|name| (name, committer)));
        let id = Id(text_of(&self.feed(command, message.as_bytes())?));
        let committer = committer.into();
        let message = message.into();
        Ok(Commit { id, parents, tree: tree.clone(), date, committer, message })
    }

    /// A commit with no history, to merge from or to build on.
    pub fn root_commit(&self, tree: &Id) -> Result<Commit> {
        self.commit(None, tree, DRAFT_COMMITTER, "")
    }

    /// Each path that differs from HEAD, with git's two letters for the index and the disk.
    pub fn status(&self, options: &[&str]) -> Result<BTreeMap<String, String>> {
        let rows = self.fields(cmd!(
            self.sh,
            "git status --porcelain -z --no-renames --untracked-files=all {options...}"
        ))?;
        let rows = rows.iter().filter_map(|row| Some((row.get(3..)?.into(), row.get(..2)?.into())));
        Ok(rows.collect())
    }

    /// The files that `status` has been told not to look at, by assume-unchanged or skip-worktree.
    pub fn unwatched_files(&self) -> Result<Paths> {
        let rows = self.fields(cmd!(self.sh, "git ls-files -z -v"))?;
        let paths = rows.iter().filter_map(|row| row.strip_prefix(['h', 's', 'S'])?.get(1..));
        Ok(paths.filter(|path| self.folder.join(path).is_file()).map(String::from).collect())
    }

    pub fn differences(&self, old: &Id, new: &Id) -> Result<Vec<Difference>> {
        if old == new {
            return Ok(Vec::new());
        }
        let fields =
            self.fields(cmd!(self.sh, "git diff-tree -r -z --ignore-submodules=none {old} {new}"))?;
        let read = |[about, path]: &[String; 2]| {
            let [old_mode, new_mode, old, new, letter] = Vec::from_iter(about.split(' '))[..]
            else {
                return None;
            };
            Some(Difference {
                path: path.clone(),
                is_submodule: old_mode == ":160000" || new_mode == "160000",
                old: Id(old.into()),
                new: Id(new.into()),
                is_added: letter == "A",
                is_removed: letter == "D",
            })
        };
        Ok(fields.as_chunks().0.iter().filter_map(read).collect())
    }

    /// The paths of `differences`, without submodules.
    pub fn differing_files(&self, old: &Id, new: &Id) -> Result<Paths> {
        let differences = self.differences(old, new)?.into_iter();
        Ok(differences.filter(|found| !found.is_submodule).map(|found| found.path).collect())
    }

    /// For each path that differs, the number of lines to add and to remove, and at least 1.
    pub fn distances(&self, old: &Id, new: &Id) -> Result<BTreeMap<String, u64>> {
        let rows =
            self.fields(cmd!(self.sh, "git diff-tree -r -z --numstat --minimal {old} {new}"))?;
        let read = |row: &String| {
            let mut cells = row.splitn(3, '\t');
            let lines = cells.by_ref().take(2).flat_map(str::parse::<u64>).sum::<u64>();
            Some((cells.next()?.into(), lines.max(1)))
        };
        Ok(rows.iter().filter_map(read).collect())
    }

    /// The changes from `base` to each of two trees, together.
    pub fn merge(&self, base: &Commit, ours: &Id, theirs: &Id) -> Result<Merged> {
        if *ours == base.tree || *theirs == base.tree {
            let tree = if *ours == base.tree { theirs } else { ours };
            return Ok(Merged { tree: tree.clone(), conflicts: Vec::new() });
        }
        // Git 2.39 has no --merge-base, so both sides get that parent.
        let ours = self.commit(Some(base), ours, DRAFT_COMMITTER, "")?.id;
        let theirs = self.commit(Some(base), theirs, DRAFT_COMMITTER, "")?.id;
        // The trees may hold only some files of a folder, which does not show that the folder has moved.
        let answer = self.attempt(cmd!(
            self.sh,
            "git -c merge.directoryRenames=false merge-tree --write-tree --name-only --no-messages -z {ours} {theirs}"
        ))?;
        let said = text_of(&answer.stdout);
        let mut fields = said.split_terminator('\0').map(String::from);
        let tree = fields.next().with_context(|| {
            format!("git cannot merge: {}\nthis needs git 2.38 or later", answer.stderr.trim())
        })?;
        let conflicts = Vec::from_iter(fields);
        ensure!(
            answer.ending.succeeded() || !conflicts.is_empty(),
            "git cannot merge these changes"
        );
        Ok(Merged { tree: Id(tree), conflicts })
    }
}

pub(super) fn ask(command: Cmd<'_>, input: &[u8]) -> Result<Answer> {
    process::ask(command, input, TIME_LIMIT)
}

pub(super) fn text_of(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end_matches('\n').into()
}
