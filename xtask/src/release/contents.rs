//! What the stage holds, as it was before any check read it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use rawzip::path::ZipFilePath;

use crate::capture::checks::source::check_not_lfs_pointers;
use crate::capture::inputs::differing;
use crate::formats::digest::Sha256;
use crate::host::problems::Problems;
use crate::host::stamp::Stamp;
use crate::host::{files, os, parallel, paths};
use crate::ui;

const MOST_MEMBERS: usize = 500_000;

#[derive(PartialEq)]
pub enum Member {
    Folder,
    File {
        stamp: Stamp,
        is_program: bool,
    },
    Link {
        target: Utf8PathBuf,
    },
    /// A pipe, a socket or a device.
    Special,
}

pub struct Contents {
    pub stage: Utf8PathBuf,
    /// By their names in the archive.
    pub members: BTreeMap<String, Member>,
    /// Of the files.
    pub digests: BTreeMap<String, Sha256>,
}

impl Contents {
    /// Notes what no archive should hold.
    pub fn read(stage: &Utf8Path, problems: &mut Problems) -> Result<Self> {
        let mut contents =
            Self { stage: stage.into(), members: list(stage)?, digests: BTreeMap::new() };
        let real_stage = paths::canonical(stage)?;
        for (name, member) in &contents.members {
            let path = contents.path(name);
            if ZipFilePath::from_str(name).as_str() != name {
                problems.add(format!("a zip cannot hold the name of `{path}`\nrename it"));
            }
            match member {
                Member::Special => {
                    problems.add(format!("`{path}` is not a file, a folder or a link\nremove it"))
                }
                Member::Link { target } => {
                    problems.check(check_link(&path, target, &real_stage));
                }
                Member::Folder | Member::File { .. } => {}
            }
        }
        let paths = Vec::from_iter(contents.files().map(|(_, path)| path));
        problems.check(check_not_lfs_pointers(&paths, stage));
        let digests = parallel::map_with_progress("Reading", &paths, |path| files::sha256(path))?;
        contents.digests = contents.files().map(|(name, _)| name.into()).zip(digests).collect();
        Ok(contents)
    }

    pub fn path(&self, name: &str) -> Utf8PathBuf {
        self.stage.iter().chain(name.split('/')).collect()
    }

    /// Each one's name and path.
    pub fn files(&self) -> impl Iterator<Item = (&str, Utf8PathBuf)> {
        let files = self.members.iter().filter(|(_, member)| matches!(member, Member::File { .. }));
        files.map(|(name, _)| (&**name, self.path(name)))
    }

    /// The stage, and each folder in it or link to one.
    pub fn folders(&self) -> impl Iterator<Item = Utf8PathBuf> {
        let others =
            self.members.iter().filter(|(_, member)| !matches!(member, Member::File { .. }));
        let folders = others.map(|(name, _)| self.path(name)).filter(|path| path.is_dir());
        [self.stage.clone()].into_iter().chain(folders)
    }

    pub fn bytes(&self) -> u64 {
        let size =
            |member: &Member| if let Member::File { stamp, .. } = member { stamp.size } else { 0 };
        self.members.values().map(size).sum()
    }

    /// Of the file that a path in the stage leads to.
    pub fn digest_at(&self, path: &Utf8Path) -> Option<Sha256> {
        let real = paths::canonical(path).ok()?;
        let name = real.strip_prefix(paths::canonical(&self.stage).ok()?).ok()?;
        self.digests.get(&paths::with_slashes(name)).copied()
    }

    pub fn ensure_unchanged(&self) -> Result<()> {
        let changed = differing(&self.members, &list(&self.stage)?);
        ensure!(changed.is_empty(), self.complaint_of_change(&ui::some_of(changed)));
        Ok(())
    }

    pub fn complaint_of_change(&self, names: &str) -> String {
        format!(
            "`{}` changed after it was checked: {names}\nsee that nothing writes there, and run again",
            self.stage
        )
    }
}

fn list(stage: &Utf8Path) -> Result<BTreeMap<String, Member>> {
    let mut members = BTreeMap::new();
    let mut folders = vec![(stage.to_path_buf(), String::new())];
    while let Some((folder, prefix)) = folders.pop() {
        for entry in files::list(&folder)? {
            let name = format!("{prefix}{}", entry.name);
            let member = if entry.kind.is_symlink() {
                Member::Link { target: entry.path.read_link_utf8()? }
            } else if entry.kind.is_dir() {
                folders.push((entry.path, format!("{name}/")));
                Member::Folder
            } else if entry.kind.is_file() {
                let metadata = fs_err::metadata(&entry.path)?;
                Member::File { stamp: Stamp::of(&metadata), is_program: os::has_run_bit(&metadata) }
            } else {
                Member::Special
            };
            members.insert(name, member);
        }
        ensure!(
            members.len() <= MOST_MEMBERS,
            "`{stage}` has more than the limit of {MOST_MEMBERS} files"
        );
    }
    Ok(members)
}

/// Unpacked elsewhere, a link works only if each step of its way stays inside.
fn check_link(link: &Utf8Path, target: &Utf8Path, real_stage: &Utf8Path) -> Result<()> {
    ensure!(
        link.exists(),
        "the link `{link}` -> `{target}` dangles or loops\nmend it or remove it"
    );
    let is_inside = |step: &Utf8Path| {
        paths::canonical(&link.with_file_name(step)).is_ok_and(|real| real.starts_with(real_stage))
    };
    let mut steps = target.ancestors().filter(|step| !step.as_str().is_empty());
    ensure!(
        target.is_relative() && steps.all(is_inside),
        "the link `{link}` -> `{target}` leaves the stage\nmake it relative and keep it inside, or put a copy in its place"
    );
    Ok(())
}
