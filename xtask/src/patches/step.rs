//! A *step* is what one patch does to one file. It is tried on a *tree*: some files, in memory.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use camino::{Utf8Component, Utf8Path, Utf8PathBuf};
use xshell::cmd;

use super::PatchName;
use crate::formats::digest::Sha256;
use crate::formats::patch::hunk::{self, Direction};
use crate::formats::patch::{Body, Change};
use crate::host::{files, git, os};

pub const LARGEST_FILE: u64 = 256 * files::MIB;

#[derive(Clone, Default, PartialEq)]
pub struct File {
    pub bytes: Rc<Vec<u8>>,
    pub is_executable: bool,
}

/// By their paths from the source's top.
pub type Tree = BTreeMap<Utf8PathBuf, File>;

pub struct Step {
    pub patch: PatchName,
    /// Of the patch's file.
    pub patch_sha256: Sha256,
    /// The file before and after, from the source's top.
    pub old: Option<Utf8PathBuf>,
    pub new: Option<Utf8PathBuf>,
    pub change: Change,
    /// Two steps with one id do the same, whatever their patches are called.
    pub id: Sha256,
}

pub enum Attempt {
    /// `offset` is how many lines below their stated places the hunks were found, in all.
    Fits {
        tree: Tree,
        offset: i64,
    },
    Misfit(String),
}

impl Attempt {
    pub fn tree(self) -> Option<Tree> {
        if let Self::Fits { tree, .. } = self { Some(tree) } else { None }
    }
}

/// Fails for a name that could lead out of the source.
pub fn check_inside(file: &Utf8Path) -> Result<()> {
    let is_plain =
        |part| matches!(part, Utf8Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    ensure!(
        file.file_name().is_some() && file.components().all(is_plain),
        "it names `{file}`, which is not a file of the source"
    );
    Ok(())
}

impl Step {
    pub fn new(
        patch: PatchName,
        patch_sha256: Sha256,
        [old, new]: [Option<Utf8PathBuf>; 2],
        change: Change,
    ) -> Result<Self> {
        old.iter().chain(&new).try_for_each(|file| check_inside(file))?;
        let id = Sha256::of_value(&(&old, &new, Sha256::of(&change.text)))?;
        Ok(Self { patch, patch_sha256, old, new, change, id })
    }

    pub fn files(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.old.iter().chain(self.new.iter().filter(|new| self.old.as_ref() != Some(new)))
    }

    pub fn attempt(&self, tree: &Tree, direction: Direction) -> Result<Attempt> {
        let is_forward = direction == Direction::Forward;
        let (from, to) = if is_forward { (&self.old, &self.new) } else { (&self.new, &self.old) };
        let name =
            from.as_ref().or(to.as_ref()).map_or("", |file| file.as_str()).replace('\\', "/");
        let Some(input) =
            from.as_ref().map_or(Some(File::default()), |from| tree.get(from).cloned())
        else {
            return Ok(Attempt::Misfit(format!("there is no file {name}")));
        };
        let (bytes, offset) = match &self.change.body {
            Body::Binary(data) => match self.apply_binary(data, &input.bytes, direction)? {
                Some(bytes) => (bytes, 0),
                None => {
                    return Ok(Attempt::Misfit(format!(
                        "{name} is not the binary file that it was made for"
                    )));
                }
            },
            _ => match hunk::apply(self.change.hunks(), &input.bytes, direction) {
                Ok(placed) => (placed.text, placed.offset),
                Err((hunk, line)) => {
                    let note = if hunk.has_no_context() && from == to {
                        ", and it has no context to look for them elsewhere"
                    } else {
                        ""
                    };
                    return Ok(Attempt::Misfit(format!("the lines differ at {name}:{line}{note}")));
                }
            },
        };
        let mode = self.change.executable[usize::from(is_forward)].filter(|_| !os::IS_WINDOWS);
        let output =
            File { bytes: Rc::new(bytes), is_executable: mode.unwrap_or(input.is_executable) };

        let mut tree = tree.clone();
        if let Some(from) = from
            && !(self.change.is_copy && is_forward)
        {
            tree.remove(from);
        }
        match to {
            None if !output.bytes.is_empty() => {
                return Ok(Attempt::Misfit(format!(
                    "{name} has more lines than it removes with the file"
                )));
            }
            None => {}
            Some(original) if self.change.is_copy && !is_forward => {
                let is_same = tree.get(original).is_some_and(|file| file.bytes == output.bytes);
                if !is_same {
                    return Ok(Attempt::Misfit(format!("{name} is no copy of {original}")));
                }
            }
            // `diff -u` does not tell a new file from an empty one.
            Some(to)
                if tree
                    .get(to)
                    .is_some_and(|file| self.change.is_from_git || !file.bytes.is_empty()) =>
            {
                return Ok(Attempt::Misfit(format!("{to} exists already")));
            }
            Some(to) => _ = tree.insert(to.clone(), output),
        }
        Ok(Attempt::Fits { tree, offset })
    }

    /// Git decodes it, and checks the file against the digests in the patch.
    fn apply_binary(
        &self,
        data: &[u8],
        input: &[u8],
        direction: Direction,
    ) -> Result<Option<Vec<u8>>> {
        let scratch = files::Scratch::new()?;
        let sh = git::shell(&scratch.path)?;
        let (event, has_input) = match (&self.old, &self.new) {
            (None, _) => ("new file mode 100644\n", direction == Direction::Reverse),
            (_, None) => ("deleted file mode 100644\n", direction == Direction::Forward),
            _ => ("", true),
        };
        sh.write_file(
            "patch",
            [format!("diff --git a/file b/file\n{event}").as_bytes(), data].concat(),
        )?;
        if has_input {
            sh.write_file("file", input)?;
        }
        let reverse = (direction == Direction::Reverse).then_some("--reverse");
        let output = git::output(cmd!(
            sh,
            "git -c core.autocrlf=false -c core.attributesFile= apply {reverse...} patch"
        ))?;
        ensure!(
            !output.stderr.contains("corrupt"),
            "the binary data in {} is damaged\nexport it again with `git diff --binary`",
            self.patch
        );
        Ok(output.ending.succeeded().then(|| sh.read_binary_file("file").unwrap_or_default()))
    }
}
