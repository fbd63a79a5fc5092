//! A *part* is what one patch does to one file. A *step* is what it does to one group of files: one
//! part, unless renames or copies link several. Steps are tried on trees, in memory.

use std::rc::Rc;

use anyhow::{Result, ensure};
use camino::{Utf8Component, Utf8Path, Utf8PathBuf};
use xshell::cmd;

use super::PatchName;
use crate::formats::digest::Sha256;
use crate::formats::line_ends;
use crate::formats::patch::hunk::{self, Direction, Hunk, Placed};
use crate::formats::patch::{Body, Change};
use crate::host::git::blobs::{File, Tree};
use crate::host::{files, git, paths};

pub struct Part {
    pub patch: PatchName,
    /// Of the patch's file.
    pub patch_sha256: Sha256,
    /// The file before and after, from the source's top.
    pub old: Option<Utf8PathBuf>,
    pub new: Option<Utf8PathBuf>,
    pub change: Change,
}

pub struct Step {
    pub patch: PatchName,
    pub patch_sha256: Sha256,
    pub parts: Vec<Rc<Part>>,
    /// Two steps with one id do the same, whatever their patches are called.
    pub id: Sha256,
}

#[derive(Default)]
pub struct Fit {
    pub tree: Tree,
    /// These two are as in [`Placed`].
    pub offset: usize,
    pub has_passed_a_twin: bool,
}

/// Why a step does not fit.
pub type Misfit = String;

/// Fails for a name that could lead out of the source, or that git cannot be asked about.
pub fn check_inside(file: &Utf8Path) -> Result<()> {
    let is_plain =
        |part| matches!(part, Utf8Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    ensure!(
        file.file_name().is_some() && file.components().all(is_plain),
        "it names `{file}`, which is not a file of the source"
    );
    ensure!(!file.as_str().contains(['\n', '\r', '\0']), "the name {file:?} has a line end in it");
    Ok(())
}

impl Step {
    /// The parts must be of one patch.
    pub fn new(parts: &[Rc<Part>]) -> Result<Self> {
        let content =
            |part: &Rc<Part>| (part.old.clone(), part.new.clone(), Sha256::of(&part.change.text));
        Ok(Self {
            patch: parts[0].patch.clone(),
            patch_sha256: parts[0].patch_sha256,
            id: Sha256::of_value(&Vec::from_iter(parts.iter().map(content)))?,
            parts: parts.into(),
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.parts.iter().flat_map(|part| part.files())
    }

    pub fn hunks(&self) -> impl Iterator<Item = &Hunk> {
        self.parts.iter().flat_map(|part| part.change.hunks())
    }

    pub fn apply(&self, tree: &Tree) -> Result<Fit, Misfit> {
        self.attempt(tree, Direction::Forward)
    }

    pub fn attempt(&self, before: &Tree, direction: Direction) -> Result<Fit, Misfit> {
        let mut parts: Vec<&Part> = self.parts.iter().map(Rc::as_ref).collect();
        if direction == Direction::Reverse {
            parts.reverse();
        }
        let mut fit = Fit { tree: before.clone(), ..Fit::default() };
        // Renames happen all at once, so two files can swap their names.
        for part in parts.iter().filter(|part| part.renames().is_some()) {
            fit.tree.retain(|name, _| Some(name) != part.ends(direction).0);
        }
        for part in parts {
            part.attempt(before, &mut fit, direction)?;
        }
        Ok(fit)
    }

    /// The files with each of its hunks that fits, as `git apply --reject` leaves them.
    pub fn apply_what_fits(&self, before: &Tree) -> Tree {
        let mut fit = Fit { tree: before.clone(), ..Fit::default() };
        for part in &self.parts {
            let input =
                part.old.as_ref().and_then(|name| before.get(name)).cloned().unwrap_or_default();
            let mut change = part.change.clone();
            if let Body::Text(hunks) = &mut change.body {
                hunks.retain(|hunk| {
                    place(std::slice::from_ref(hunk), &input.bytes, Direction::Forward).is_ok()
                });
            }
            let fitting = Part {
                patch: part.patch.clone(),
                old: part.old.clone(),
                new: part.new.clone(),
                change,
                ..**part
            };
            let step = Self { patch: self.patch.clone(), parts: vec![Rc::new(fitting)], ..*self };
            fit = step.apply(&fit.tree).unwrap_or(fit);
        }
        fit.tree
    }
}

impl Part {
    pub fn new(
        patch: PatchName,
        patch_sha256: Sha256,
        [old, new]: [Option<Utf8PathBuf>; 2],
        change: Change,
    ) -> Result<Self> {
        old.iter().chain(&new).try_for_each(|file| check_inside(file))?;
        Ok(Self { patch, patch_sha256, old, new, change })
    }

    pub fn files(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.old.iter().chain(self.new.iter().filter(|new| self.old.as_ref() != Some(new)))
    }

    /// The old name and the new one, if it renames its file.
    pub fn renames(&self) -> Option<(&Utf8PathBuf, &Utf8PathBuf)> {
        self.old
            .as_ref()
            .zip(self.new.as_ref())
            .filter(|(old, new)| old != new && !self.change.is_copy)
    }

    /// The file that it reads, and the one that it writes.
    fn ends(&self, direction: Direction) -> (Option<&Utf8PathBuf>, Option<&Utf8PathBuf>) {
        match direction {
            Direction::Forward => (self.old.as_ref(), self.new.as_ref()),
            Direction::Reverse => (self.new.as_ref(), self.old.as_ref()),
        }
    }

    /// Renames and copies start from `before`: the files as they were before the whole patch.
    fn attempt(&self, before: &Tree, fit: &mut Fit, direction: Direction) -> Result<(), Misfit> {
        let is_forward = direction == Direction::Forward;
        let (from, to) = self.ends(direction);
        let name = from.or(to).map(|file| paths::with_slashes(file)).unwrap_or_default();
        let input = match from {
            None => Some(File::default()),
            Some(from) if self.renames().is_some() || self.change.is_copy && is_forward => {
                before.get(from).cloned()
            }
            Some(from) => fit.tree.remove(from),
        };
        let input = input.ok_or_else(|| format!("there is no file {name}"))?;
        let bytes = match &self.change.body {
            Body::Binary(data) => self
                .apply_binary(data, &input.bytes, direction)
                .map_err(|error| format!("{error:#}"))?
                .ok_or_else(|| format!("{name} is not the binary file that it was made for"))?,
            _ => {
                let placed = place(self.change.hunks(), &input.bytes, direction).map_err(
                    |(hunk, line)| {
                        let is_blind = hunk.has_no_context() && from == to;
                        let note = if is_blind {
                            ", and it has no context to look for them elsewhere"
                        } else {
                            ""
                        };
                        format!("the lines differ at {name}:{line}{note}")
                    },
                )?;
                fit.offset += placed.offset;
                fit.has_passed_a_twin |= placed.has_passed_a_twin;
                placed.text
            }
        };
        let mode = self.change.executable[usize::from(is_forward)];
        let output =
            File { bytes: Rc::new(bytes), is_executable: mode.unwrap_or(input.is_executable) };
        match (to, to.and_then(|to| fit.tree.get(to))) {
            (None, _) if output.bytes.is_empty() => {}
            (None, _) => {
                return Err(format!("{name} has more lines than it removes with the file"));
            }
            (Some(original), there) if self.change.is_copy && !is_forward => {
                if there.is_none_or(|file| file.bytes != output.bytes) {
                    return Err(format!("{name} is no copy of {original}"));
                }
            }
            // `diff -u` does not tell a new file from an empty one.
            (Some(to), Some(there)) if self.change.is_from_git || !there.bytes.is_empty() => {
                return Err(format!("{to} exists already"));
            }
            (Some(to), _) => _ = fit.tree.insert(to.clone(), output),
        }
        Ok(())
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
        let event = match (&self.old, &self.new) {
            (None, _) => "new file mode 100644\n",
            (_, None) => "deleted file mode 100644\n",
            _ => "",
        };
        sh.write_file(
            "patch",
            [format!("diff --git a/file b/file\n{event}").as_bytes(), data].concat(),
        )?;
        if self.ends(direction).0.is_some() {
            sh.write_file("file", input)?;
        }
        let reverse = (direction == Direction::Reverse).then_some("--reverse");
        let output = git::output(cmd!(
            sh,
            "git -c core.autocrlf=false -c core.attributesFile= apply {reverse...} patch"
        ))?;
        ensure!(
            !output.stderr.contains("corrupt"),
            "its binary data is damaged: export it again with `git diff --binary`"
        );
        Ok(output.ending.succeeded().then(|| sh.read_binary_file("file").unwrap_or_default()))
    }
}

/// A patch may have other line ends than the file, as after an editor saved it. The file keeps its own.
fn place<'a>(
    hunks: &'a [Hunk],
    text: &[u8],
    direction: Direction,
) -> Result<Placed, (&'a Hunk, usize)> {
    type Convert = fn(&[u8]) -> Vec<u8>;
    hunk::apply(hunks, text, direction).or_else(|misfit| {
        let is_crlf_patch = hunks.iter().flat_map(Hunk::all_lines).any(line_ends::has_crlf);
        let (there, back): (Convert, Convert) = match is_crlf_patch {
            true if !line_ends::has_crlf(text) => (line_ends::to_crlf, line_ends::to_lf),
            false if line_ends::is_all_crlf(text) => (line_ends::to_lf, line_ends::to_crlf),
            _ => return Err(misfit),
        };
        let placed = hunk::apply(hunks, &there(text), direction)?;
        Ok(Placed { text: back(&placed.text), ..placed })
    })
}
