//! Making the archive of a *release*, which users download.
//!
//! The *stage* is the folder that the user's own script has filled. Its `contents` are read once. Then they are
//! held to the `capture`, to the oldest `glibc` that is served and to `verify-pack`, and written as the `archive`.

mod archive;
mod capture;
mod contents;
pub mod glibc;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use crate::capture::report::RUNTIME_FOLDER;
use crate::formats::digest::Sha256;
use crate::host::problems::Problems;
use crate::host::{interrupt, paths};
use crate::pack::dll::Dll;
use crate::pack::gaps::Accepted;
use crate::pack::verify::{self, Verdict};
use contents::Contents;
use glibc::{Glibc, Need};

pub struct ReleaseJob {
    pub stage: Utf8PathBuf,
    pub archive: Utf8PathBuf,
    /// The output of `capture-runtime --release`.
    pub capture: Utf8PathBuf,
    pub glibc: Option<Glibc>,
    pub accepted: Accepted,
    pub dlls: Vec<Dll>,
    pub is_dry_run: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub passed: bool,
    pub faults: Vec<String>,
    pub files: usize,
    pub bytes: u64,
    pub needs: Vec<Need>,
    pub packs: Vec<Verdict>,
    pub archive: Utf8PathBuf,
    /// Of the archive, if it was written.
    pub sha256: Option<Sha256>,
    pub dry_run: bool,
}

impl ReleaseJob {
    pub fn run(&self) -> Result<Release> {
        let stage = &self.stage;
        ensure!(
            stage.is_dir(),
            "`{stage}` is not a folder\nname the one that holds all that you ship"
        );
        let mut problems = Problems::default();
        let destination = self.check_archive()?;
        problems.check(archive::check_replaceable(&destination));
        let contents = Contents::read(stage, &mut problems)?;
        let checked = capture::check(&self.capture, &contents, &mut problems);
        let library = problems.check(checked);
        let needs = glibc::check(&contents, self.glibc.as_ref(), &mut problems);
        let packs = verify::verify_among(contents.folders(), &self.accepted, &self.dlls);
        let packs = problems.check(packs).unwrap_or_default();
        packs.iter().flat_map(|pack| &pack.findings).for_each(|finding| problems.add(finding));
        interrupt::check()?;

        let faults = problems.into_list();
        let sha256 = match library {
            Some(library) if faults.is_empty() && !self.is_dry_run => {
                Some(archive::write(&contents, library, &destination)?)
            }
            _ => None,
        };
        Ok(Release {
            passed: faults.is_empty(),
            faults,
            files: contents.files().count(),
            bytes: contents.bytes(),
            needs,
            packs,
            archive: self.archive.clone(),
            sha256,
            dry_run: self.is_dry_run,
        })
    }

    /// Returns its resolved path.
    fn check_archive(&self) -> Result<Utf8PathBuf> {
        let names_a_folder = self.archive.as_str().ends_with(std::path::is_separator);
        ensure!(!names_a_folder, "`{}` is a folder\nname the zip in it", self.archive);
        let destination = paths::resolve(&self.archive)?;
        let inputs: [&Utf8Path; 2] = [&self.stage, &self.capture.join(RUNTIME_FOLDER)];
        for input in inputs {
            ensure!(
                !paths::is_within(&destination, &paths::resolve(input)?),
                "the archive `{}` lies inside `{input}`\nwrite it somewhere else",
                self.archive
            );
        }
        Ok(destination)
    }
}
