//! Reading the source's files into a tree, and writing one back: all of it, or nothing.
//!
//! A tree has LF where git checked a file out with CRLF, as it does on Windows.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::record::Rewrite;
use super::step::{File, LARGEST_FILE, Step, Tree};
use crate::formats::line_ends;
use crate::host::{files, os, stage};

/// `None` if there is no such file.
pub fn read_file(top: &Utf8Path, name: &Utf8Path) -> Result<Option<File>> {
    for part in name.ancestors().filter(|part| !part.as_str().is_empty()) {
        ensure!(
            !top.join(part).is_symlink(),
            "a patch would touch `{name}`, but `{part}` is a symbolic link\npatches change plain files only"
        );
    }
    let path = top.join(name);
    let Ok(metadata) = path.metadata() else { return Ok(None) };
    ensure!(metadata.is_file(), "a patch would touch `{name}`, which is not a plain file");
    let is_executable = os::is_executable(&metadata.permissions());
    Ok(Some(File { bytes: Rc::new(files::read(&path, LARGEST_FILE)?), is_executable }))
}

pub fn read_files<'a>(
    top: &Utf8Path,
    names: impl IntoIterator<Item = &'a Utf8PathBuf>,
) -> Result<Tree> {
    let mut tree = Tree::new();
    for name in names {
        tree.extend(read_file(top, name)?.map(|file| (name.clone(), file)));
    }
    Ok(tree)
}

/// Which files have CRLF on disk and LF in a tree.
pub struct LineEnds {
    /// Their CRLF is meant: their patches have it in their lines, or git would store it.
    pub verbatim: BTreeSet<Utf8PathBuf>,
    is_crlf: BTreeMap<Utf8PathBuf, bool>,
    /// Files that come into being follow the others.
    new_is_crlf: bool,
}

impl LineEnds {
    pub fn new<'a>(on_disk: &Tree, steps: impl Iterator<Item = &'a Rc<Step>>) -> Self {
        let with_crlf = steps.filter(|step| line_ends::has_crlf(&step.change.text));
        let texts = on_disk.iter().filter(|(_, file)| line_ends::is_text(&file.bytes));
        let is_crlf: BTreeMap<_, _> =
            texts.map(|(name, file)| (name.clone(), line_ends::is_all_crlf(&file.bytes))).collect();
        // Windows scripts have CRLF in any checkout.
        let telling = is_crlf
            .iter()
            .filter(|(name, _)| !matches!(name.extension(), Some("bat" | "cmd" | "ps1")));
        let new_is_crlf = telling.map(|(_, is_crlf)| *is_crlf).min().unwrap_or(false);
        Self {
            verbatim: with_crlf.flat_map(|step| step.files().cloned()).collect(),
            is_crlf,
            new_is_crlf,
        }
    }

    pub fn to_tree(&self, mut on_disk: Tree) -> Tree {
        for (name, file) in &mut on_disk {
            if !self.verbatim.contains(name) && line_ends::is_all_crlf(&file.bytes) {
                file.bytes = Rc::new(line_ends::to_lf(&file.bytes));
            }
        }
        on_disk
    }

    pub fn to_disk(&self, name: &Utf8Path, file: &File) -> File {
        let wants_crlf = !self.verbatim.contains(name)
            && self.is_crlf.get(name).copied().unwrap_or(self.new_is_crlf);
        if wants_crlf && line_ends::is_text(&file.bytes) && !line_ends::has_crlf(&file.bytes) {
            File { bytes: Rc::new(line_ends::to_crlf(&file.bytes)), ..*file }
        } else {
            file.clone()
        }
    }
}

/// Writes each new version beside its file, then renames them all. After a failure the source is as
/// before. The names of those files are fixed, so that the run after a kill can remove them.
pub fn rewrite(source: &Utf8Path, rewrites: &BTreeMap<Utf8PathBuf, Rewrite>) -> Result<()> {
    let stage_all = || -> Result<()> {
        for (name, Rewrite { old, new }) in rewrites {
            ensure!(read_file(source, name)? == *old, "`{name}` changed just now; run again");
            // The old one too, so that a full disk cannot stop the undoing.
            for (purpose, file) in [("new", new), ("old", old)] {
                file.iter().try_for_each(|file| write_beside(&source.join(name), purpose, file))?;
            }
        }
        Ok(())
    };
    let put = |name: &Utf8Path, purpose: &str, file: &Option<File>| {
        let path = source.join(name);
        if file.is_some() {
            fs_err::rename(stage::beside(&path, purpose), &path)
        } else {
            fs_err::remove_file(&path)
        }
    };
    let rename_all = || -> Result<()> {
        for (done, (name, Rewrite { new, .. })) in rewrites.iter().enumerate() {
            if let Err(error) = put(name, "new", new) {
                for (name, Rewrite { old, .. }) in rewrites.iter().take(done) {
                    put(name, "old", old)
                        .with_context(|| format!("{error}; and `{name}` could not be restored"))?;
                }
                return Err(anyhow::Error::new(error).context("nothing was changed"));
            }
        }
        Ok(())
    };
    let result = stage_all().context("nothing was changed").and_then(|()| rename_all());
    tidy(source, rewrites.keys());
    result
}

fn write_beside(path: &Utf8Path, purpose: &str, file: &File) -> Result<()> {
    fs_err::create_dir_all(path.parent().unwrap_or(path))?;
    let mut staged = fs_err::File::create_new(stage::beside(path, purpose))?;
    staged.write_all(&file.bytes)?;
    let permissions = path.metadata().or_else(|_| staged.metadata())?.permissions();
    Ok(staged.set_permissions(os::with_executable(permissions, file.is_executable))?)
}

/// Removes what was staged for these files and, like git, the folders that are empty without them.
pub fn tidy<'a>(source: &Utf8Path, names: impl Iterator<Item = &'a Utf8PathBuf>) {
    for name in names {
        for purpose in ["new", "old"] {
            let _ = std::fs::remove_file(stage::beside(&source.join(name), purpose));
        }
        let mut folders = name.ancestors().skip(1).filter(|folder| !folder.as_str().is_empty());
        let _ = folders.try_for_each(|folder| std::fs::remove_dir(source.join(folder)));
    }
}
