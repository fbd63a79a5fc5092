//! Making trees from other trees, from patches and from the disk, and files from trees.
//!
//! All this goes through a temporary index. The user's own is left alone, and its flags, such as
//! assume-unchanged, hide nothing.

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Cmd, cmd};

use super::repository::{Id, Paths, Repository, ask, text_of};
use crate::host::process::Answer;

/// What `git apply` makes of a tree.
pub enum Applied {
    Tree(Id),
    /// With git's reason.
    Refused(String),
}

impl Applied {
    pub fn tree(self) -> Option<Id> {
        if let Self::Tree(tree) = self { Some(tree) } else { None }
    }
}

/// A file as git stores it. `content` is its bytes, or where they lie.
pub struct Stored<T> {
    pub content: T,
    pub is_executable: bool,
}

impl Repository {
    pub fn empty_tree(&self) -> Result<Id> {
        Ok(Id(self.read(cmd!(self.sh, "git mktree"))?))
    }

    pub fn apply(&self, tree: &Id, diff: &[u8], options: &[&str]) -> Result<Applied> {
        let apply = cmd!(self.sh, "git apply --cached --whitespace=nowarn {options...}");
        let answer = self.on_tree(tree, apply, diff)?;
        if matches!(answer.ending.code(), Some(1 | 128)) {
            return Ok(Applied::Refused(answer.stderr));
        }
        answer.success()?;
        self.write_tree().map(Applied::Tree)
    }

    /// The tree with these paths as they are on disk.
    pub fn snapshot(&self, tree: &Id, paths: &Paths) -> Result<Id> {
        if paths.is_empty() {
            return Ok(tree.clone());
        }
        let is_folder = |path: &&String| {
            self.folder.join(path).symlink_metadata().is_ok_and(|found| found.is_dir())
        };
        let (folders, files): (Vec<_>, Vec<_>) = paths.iter().partition(is_folder);
        let remove = cmd!(self.sh, "git update-index --force-remove -z --stdin");
        let tree = match folders.is_empty() {
            true => tree.clone(),
            false => self.change(tree, remove, &nul_separated(folders))?,
        };
        let add = cmd!(self.sh, "git update-index --add --remove --replace -z --stdin");
        self.change(&tree, add, &nul_separated(files))
    }

    /// The tree with these contents, taken as they are. `None` removes a path.
    pub fn with_files(
        &self,
        tree: &Id,
        files: &[(&str, Option<Stored<Utf8PathBuf>>)],
    ) -> Result<Id> {
        let contents = files.iter().flat_map(|(_, file)| file);
        let mut names = String::new();
        // Git gets plain names, since it would take quotes and line ends in a path for syntax.
        for (number, file) in contents.enumerate() {
            fs_err::copy(&file.content, self.scratch.path.join(format!("file-{number}")))?;
            names += &format!("file-{number}\n");
        }
        let scratch = &self.scratch.path;
        let hash = cmd!(
            self.sh,
            "git -C {scratch} --work-tree=. hash-object -w --no-filters --stdin-paths"
        );
        let ids = text_of(&self.feed(hash, names.as_bytes())?);
        let mut ids = ids.lines();
        let rows = files.iter().map(|(path, file)| match file {
            Some(file) => {
                let mode = if file.is_executable { "100755" } else { "100644" };
                format!("{mode} {}\t{path}", ids.next().unwrap_or_default())
            }
            None => format!("0 {tree}\t{path}"),
        });
        self.change(tree, cmd!(self.sh, "git update-index -z --index-info"), &nul_separated(rows))
    }

    /// All files of a tree, which must be a small one.
    pub fn files(&self, tree: &Id) -> Result<Vec<(String, Stored<Vec<u8>>)>> {
        let rows = self.fields(cmd!(self.sh, "git ls-tree -r -z {tree}"))?;
        // Each row is `MODE blob ID`, a tab and the path.
        let rows = Vec::from_iter(rows.iter().filter_map(|row| {
            let (about, path) = row.split_once('\t')?;
            let (mode, id) = about.split_once(" blob ")?;
            Some((mode, id, path))
        }));
        let ids = String::from_iter(rows.iter().map(|(_, id, _)| format!("{id}\n")));
        let batch = cmd!(self.sh, "git cat-file --batch=%(objectsize)");
        let output = self.feed(batch, ids.as_bytes())?;
        let mut rest = &output[..];
        let mut next_content = || {
            let (size, after) = rest.split_at(memchr::memchr(b'\n', rest)?);
            let (content, after) = after[1..].split_at_checked(text_of(size).parse().ok()?)?;
            rest = after.get(1..)?;
            Some(content.to_vec())
        };
        let files = rows.into_iter().map(|(mode, _, path)| {
            let content = next_content().with_context(|| format!("git cannot read `{path}`"))?;
            Ok((path.into(), Stored { content, is_executable: mode == "100755" }))
        });
        files.collect()
    }

    /// Writes these files of the tree into another folder, as `git checkout` would write them.
    pub fn check_out(&self, tree: &Id, paths: &Paths, folder: &Utf8Path) -> Result<()> {
        let write = cmd!(self.sh, "git checkout-index --prefix={folder}/ -z --stdin");
        self.on_tree(tree, write, &nul_separated(paths))?.success().map(drop)
    }

    /// Those of the paths that the tree's attributes, or those on disk, put into Git LFS.
    pub fn in_lfs(&self, tree: &Id, paths: &Paths) -> Result<Paths> {
        let ask = cmd!(self.sh, "git check-attr -z --stdin filter");
        let said = text_of(&self.on_tree(tree, ask, &nul_separated(paths))?.success()?);
        let fields = Vec::from_iter(said.split('\0'));
        let in_lfs = fields.as_chunks().0.iter().filter(|[_, _, value]| *value == "lfs");
        Ok(in_lfs.map(|[path, _, _]| path.to_string()).collect())
    }

    fn change(&self, tree: &Id, command: Cmd<'_>, input: &[u8]) -> Result<Id> {
        self.on_tree(tree, command, input)?.success()?;
        self.write_tree()
    }

    fn on_tree(&self, tree: &Id, command: Cmd<'_>, input: &[u8]) -> Result<Answer> {
        if self.loaded.replace(Some(tree.clone())).as_ref() != Some(tree) {
            let load = cmd!(self.sh, "git read-tree --no-sparse-checkout {tree}");
            self.on_index(load, b"")?.success()?;
        }
        self.on_index(command, input)
    }

    fn write_tree(&self) -> Result<Id> {
        let tree = Id(text_of(&self.on_index(cmd!(self.sh, "git write-tree"), b"")?.success()?));
        self.loaded.replace(Some(tree.clone()));
        Ok(tree)
    }

    fn on_index(&self, command: Cmd<'_>, input: &[u8]) -> Result<Answer> {
        ask(self.prepared(command).env("GIT_INDEX_FILE", self.scratch.path.join("index")), input)
    }
}

pub fn nul_separated(paths: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u8> {
    String::from_iter(paths.into_iter().map(|path| format!("{}\0", path.as_ref()))).into_bytes()
}
