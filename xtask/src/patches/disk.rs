//! Reading files as they are on disk, and rewriting them: all of them, or none.

use std::collections::BTreeMap;
use std::io::Write;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use crate::host::git::blobs::{File, LARGEST_FILE, Tree};
use crate::host::{files, os, stage};

/// `None` stands for no file.
#[derive(Clone)]
pub struct Rewrite {
    pub old: Option<File>,
    pub new: Option<File>,
}

pub type Rewrites = BTreeMap<Utf8PathBuf, Rewrite>;

/// `None` if there is no such file.
pub fn read_file(top: &Utf8Path, name: &Utf8Path) -> Result<Option<File>> {
    for part in name.ancestors().filter(|part| !part.as_str().is_empty()) {
        ensure!(
            !top.join(part).is_symlink(),
            "a patch would touch `{name}`, but `{part}` is a symbolic link\npatches change plain files only"
        );
    }
    if let Some(file) = name.ancestors().skip(1).find(|part| top.join(part).is_file()) {
        anyhow::bail!(
            "a patch would touch `{name}`, but `{file}` is a file\na patch cannot put a file in a folder's place, or the reverse"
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

pub fn reversed(rewrites: Rewrites) -> Rewrites {
    rewrites
        .into_iter()
        .map(|(name, Rewrite { old, new })| (name, Rewrite { old: new, new: old }))
        .collect()
}

/// The rewrites of a killed run that are still due. A file that has changed since is left alone.
pub fn still_due(top: &Utf8Path, mut rewrites: Rewrites) -> Rewrites {
    tidy(top, rewrites.keys());
    rewrites.retain(|name, rewrite| read_file(top, name).is_ok_and(|file| file == rewrite.old));
    rewrites
}

/// Writes each new version beside its file, then renames them all. After a failure all is as
/// before. The names of those files are fixed, so that the run after a kill can remove them.
pub fn rewrite(top: &Utf8Path, rewrites: &Rewrites) -> Result<()> {
    tidy(top, rewrites.keys());
    let stage_all = || -> Result<()> {
        for (name, Rewrite { old, new }) in rewrites {
            ensure!(read_file(top, name)? == *old, "`{name}` changed just now; run again");
            // The old one too, so that a full disk cannot stop the undoing.
            for (purpose, file) in [("new", new), ("old", old)] {
                file.iter().try_for_each(|file| write_beside(&top.join(name), purpose, file))?;
            }
        }
        Ok(())
    };
    let put = |name: &Utf8Path, purpose: &str, file: &Option<File>| {
        let path = top.join(name);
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
    tidy(top, rewrites.keys());
    result
}

fn write_beside(path: &Utf8Path, purpose: &str, file: &File) -> Result<()> {
    fs_err::create_dir_all(path.parent().unwrap_or(path))?;
    let mut staged = fs_err::File::create_new(stage::beside(path, purpose))?;
    staged.write_all(&file.bytes)?;
    let permissions = path.metadata().or_else(|_| staged.metadata())?.permissions();
    Ok(staged.set_permissions(os::with_executable(permissions, file.is_executable))?)
}

/// Removes what was staged for these files and, like git, the folders below `top` that are empty.
pub fn tidy<'a>(top: &Utf8Path, names: impl Iterator<Item = &'a Utf8PathBuf>) {
    for name in names {
        for purpose in ["new", "old"] {
            let _ = std::fs::remove_file(stage::beside(&top.join(name), purpose));
        }
        let is_below = |folder: &&Utf8Path| folder.is_relative() && !folder.as_str().is_empty();
        let mut folders = name.ancestors().skip(1).filter(is_below);
        let _ = folders.try_for_each(|folder| std::fs::remove_dir(top.join(folder)));
    }
}
