//! A scratch copy of the files that a series touches, and the way back into the source.

use std::collections::BTreeMap;
use std::fs::Permissions;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::patch::Patch;
use crate::formats::line_ends;
use crate::host::stage::StagedFile;
use crate::host::{files, os};

pub struct Workspace<'a> {
    source: &'a Utf8Path,
    folder: Utf8PathBuf,
    files: BTreeMap<&'a Utf8Path, Original>,
}

struct Original {
    contents: Option<Contents>,
    /// The source has it with CRLF, as git checks it out on Windows, and the scratch copy with LF.
    converted: bool,
}

#[derive(Clone, PartialEq)]
struct Contents {
    bytes: Vec<u8>,
    permissions: Permissions,
}

/// `None` if there is no such file.
fn read(tree: &Utf8Path, file: &Utf8Path) -> Result<Option<Contents>> {
    for part in file.ancestors().filter(|part| !part.as_str().is_empty()) {
        ensure!(
            !tree.join(part).is_symlink(),
            "a patch touches `{file}`, but `{part}` is a symbolic link\npatches change plain files only"
        );
    }
    let path = tree.join(file);
    if !path.is_file() {
        // A folder is a submodule, whose commit git leaves alone outside a repository.
        ensure!(
            !path.exists() || path.is_dir(),
            "a patch touches `{file}`, which is not a plain file"
        );
        return Ok(None);
    }
    Ok(Some(Contents {
        bytes: files::read(&path, 256 * files::MIB)?,
        permissions: fs_err::metadata(&path)?.permissions(),
    }))
}

impl<'a> Workspace<'a> {
    pub fn new(source: &'a Utf8Path, series: &'a [Patch], scratch: &Utf8Path) -> Result<Self> {
        let mut files = BTreeMap::new();
        for file in series.iter().flat_map(|patch| &patch.files) {
            if !files.contains_key(file.as_path()) {
                files.insert(
                    file.as_path(),
                    Original { contents: read(source, file)?, converted: false },
                );
            }
        }
        // Files that come into being follow the others.
        // Windows scripts have CRLF in any checkout.
        let is_windows_script =
            |name: &Utf8Path| matches!(name.extension(), Some("bat" | "cmd" | "ps1"));
        let texts = files
            .iter()
            .filter(|(name, _)| !is_windows_script(name))
            .filter_map(|(_, file)| file.contents.as_ref())
            .filter(|contents| line_ends::is_text(&contents.bytes));
        let styles: Vec<bool> =
            texts.map(|contents| line_ends::is_all_crlf(&contents.bytes)).collect();
        let tree_is_crlf = !styles.is_empty() && !styles.contains(&false);
        for (name, file) in &mut files {
            let patched_as_crlf =
                series.iter().any(|patch| patch.has_crlf_content && patch.files.contains(*name));
            file.converted = !patched_as_crlf
                && file
                    .contents
                    .as_ref()
                    .map_or(tree_is_crlf, |contents| line_ends::is_all_crlf(&contents.bytes));
        }
        Ok(Self { source, folder: scratch.join("tree"), files })
    }

    pub fn folder(&self) -> &Utf8Path {
        &self.folder
    }

    /// Makes the scratch copy equal to the source.
    pub fn reset(&self) -> Result<()> {
        if self.folder.exists() {
            fs_err::remove_dir_all(&self.folder)?;
        }
        fs_err::create_dir(&self.folder)?;
        for (name, file) in &self.files {
            if self.source.join(name).is_dir() {
                fs_err::create_dir_all(self.folder.join(name))?;
            }
            if let Some(Contents { bytes, permissions }) = &file.contents {
                let bytes = if file.converted { &line_ends::to_lf(bytes) } else { bytes };
                StagedFile::new(&self.folder.join(name), bytes, Some(permissions.clone()))?
                    .publish()?;
            }
        }
        Ok(())
    }

    /// Makes the source equal to the scratch copy. After a failure it is as before.
    pub fn publish(&self) -> Result<()> {
        let mut changes = Vec::new();
        for (&name, file) in &self.files {
            let mut new = read(&self.folder, name)?;
            if let Some(new) = &mut new {
                if file.converted && line_ends::is_text(&new.bytes) {
                    new.bytes = line_ends::to_crlf(&new.bytes);
                }
                // git knows only whether a file is executable.
                if let Some(old) = file.contents.as_ref().filter(|old| {
                    os::is_executable(&old.permissions) == os::is_executable(&new.permissions)
                }) {
                    new.permissions = old.permissions.clone();
                }
            }
            if new != file.contents {
                ensure!(
                    read(self.source, name)? == file.contents,
                    "`{name}` changed just now; nothing was written, so run again"
                );
                // Both are written first, so that a full disk can stop neither the change nor its undoing.
                changes.push((
                    name,
                    self.stage(name, new.as_ref())?,
                    self.stage(name, file.contents.as_ref())?,
                ));
            }
        }
        let mut done = Vec::new();
        for (name, change, undo) in changes {
            if let Err(error) = self.put(name, change) {
                for (name, undo) in done.into_iter().rev() {
                    self.put(name, undo).with_context(|| {
                        format!("{error:#}; and `{name}` could not be restored")
                    })?;
                }
                return Err(error.context("nothing was changed"));
            }
            done.push((name, undo));
        }
        drop(done);
        // Like git, leave no folder that the removal of its files has emptied.
        for name in
            self.files.iter().filter(|(_, file)| file.contents.is_some()).map(|(name, _)| name)
        {
            let mut folders = name.ancestors().skip(1).filter(|folder| !folder.as_str().is_empty());
            let _ = folders.try_for_each(|folder| std::fs::remove_dir(self.source.join(folder)));
        }
        Ok(())
    }

    fn stage(&self, name: &Utf8Path, contents: Option<&Contents>) -> Result<Option<StagedFile>> {
        contents
            .map(|contents| {
                StagedFile::new(
                    &self.source.join(name),
                    &contents.bytes,
                    Some(contents.permissions.clone()),
                )
            })
            .transpose()
    }

    fn put(&self, name: &Utf8Path, file: Option<StagedFile>) -> Result<()> {
        match file {
            Some(file) => file.publish(),
            None => Ok(fs_err::remove_file(self.source.join(name))?),
        }
    }
}
