//! The *output*: the folder that a pack is written to.
//!
//! Publishing replaces that folder whole. So it must not overlap an input, and must hold nothing but
//! an earlier pack. One that may have been named by a slip is *set aside*, not deleted.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::{MANIFEST, MISSING, MODULES, Pack};
use crate::formats::manifest::Manifest;
use crate::host::stage::{self, Stage};
use crate::host::{files, numbered, paths};
use crate::ui;

pub struct Output {
    name: Utf8PathBuf,
    pub place: Utf8PathBuf,
}

impl Output {
    /// For a dry run: the checks of `stage`, with nothing written. A real run must take the lock
    /// instead, since on Windows a file that it has open stops another run from publishing.
    pub fn check(&self) -> Result<()> {
        // Without the lock, another run may swap the folder while we read it. So a refusal counts
        // only if a second look confirms it.
        self.read_contents().or_else(|_| self.read_contents()).map(drop)
    }

    /// Refuses a folder that overlaps an input.
    pub fn new(out: &Utf8Path, packs: &[&Pack], other_inputs: &[&Utf8Path]) -> Result<Self> {
        let output = Self { name: out.into(), place: paths::resolve(out)? };
        ensure!(
            output.place.file_name().is_some(),
            "`{out}` cannot be replaced by a pack\nname a new folder"
        );
        for pack in packs {
            output.check_apart(&pack.place, &pack.folder)?;
            // A pack may be made of links to files that lie elsewhere.
            let mut parts = vec![pack.folder.join(MANIFEST), pack.folder.join(MODULES)];
            let objects = files::list(&pack.folder.join(MODULES)).unwrap_or_default();
            parts.extend(
                objects.into_iter().filter(|entry| entry.kind.is_symlink()).map(|entry| entry.path),
            );
            for part in parts {
                if let Ok(place) = paths::canonical(&part) {
                    output.check_apart(&place, &part)?;
                }
            }
        }
        for input in other_inputs.iter().filter(|input| input.is_file() || input.is_dir()) {
            output.check_apart(&paths::resolve(input)?, input)?;
        }
        Ok(output)
    }

    fn check_apart(&self, place: &Utf8Path, input: &Utf8Path) -> Result<()> {
        let cleared = [
            self.place.clone(),
            stage::beside(&self.place, "new"),
            stage::beside(&self.place, "old"),
        ];
        let relation = match (
            cleared.iter().any(|folder| paths::is_within(place, folder)),
            paths::is_within(&self.place, place),
        ) {
            (true, true) => "is",
            (true, false) => "holds",
            (false, true) => "lies inside",
            (false, false) => return Ok(()),
        };
        anyhow::bail!(
            "the output `{}` {relation} the input `{input}`\nwrite the pack to a folder of its own",
            self.name
        )
    }

    /// The manifest of the pack that is there now. Fails if there is more than a pack.
    fn read_contents(&self) -> Result<Option<Manifest>> {
        let is_pack = self.place.join(MANIFEST).is_file();
        let manifest = if is_pack { super::read_manifest(&self.place)?.manifest } else { None };
        self.check_contents(manifest.as_ref())?;
        Ok(manifest)
    }

    fn check_contents(&self, manifest: Option<&Manifest>) -> Result<()> {
        if !files::is_present(&self.place) {
            return Ok(());
        }
        ensure!(
            self.place.is_dir(),
            "the output `{}` is a file, and will not be replaced\nname a new folder",
            self.name
        );
        let listed: HashSet<&str> = manifest
            .iter()
            .flat_map(|manifest| manifest.modules())
            .map(|(_, module)| module.file.as_str())
            .collect();
        let mut foreign = Vec::new();
        for entry in files::list(&self.place)? {
            match &*entry.name {
                MANIFEST if entry.kind.is_file() => {}
                MISSING if entry.kind.is_file() && self.place.join(MANIFEST).is_file() => {}
                MODULES if entry.kind.is_dir() => {
                    let others = files::list(&entry.path)?
                        .into_iter()
                        .filter(|file| !file.kind.is_file() || !listed.contains(&*file.name));
                    foreign.extend(others.map(|file| format!("{MODULES}/{}", file.name)));
                }
                _ => foreign.push(entry.name),
            }
        }
        ensure!(
            foreign.is_empty(),
            "the output `{}` holds more than a pack: {}\nmove that away, or name a new folder",
            self.name,
            ui::some_of(foreign)
        );
        Ok(())
    }

    /// Refuses a folder that holds anything but a pack.
    pub fn stage(&self) -> Result<StagedPack<'_>> {
        let stage = Stage::begin(&self.place)?;
        fs_err::create_dir(stage.folder().join(MODULES))?;
        Ok(StagedPack { before: self.read_contents()?, output: self, stage })
    }
}

pub struct StagedPack<'a> {
    output: &'a Output,
    before: Option<Manifest>,
    stage: Stage,
}

impl StagedPack<'_> {
    pub fn folder(&self) -> &Utf8Path {
        self.stage.folder()
    }

    /// `is_worth_keeping` says whether the pack that is replaced is to be set aside.
    pub fn publish(
        self,
        manifest: &str,
        is_worth_keeping: impl Fn(&Manifest) -> bool,
    ) -> Result<()> {
        fs_err::write(self.folder().join(MANIFEST), manifest)?;
        // Someone may have saved a file there meanwhile.
        self.output.check_contents(self.before.as_ref())?;
        if !self.before.as_ref().is_some_and(is_worth_keeping) {
            return self.stage.publish();
        }
        let Output { name, place } = self.output;
        let aside = numbered::first_free(
            place.parent().unwrap_or(place),
            &format!(".{}.old-", place.file_name().unwrap_or("")),
        );
        self.stage.publish_keeping_old(&aside)?;
        ui::warn(format!(
            "`{name}` held modules that the new pack lacks, so that pack is kept as `{aside}`; delete it if you meant to replace it"
        ));
        Ok(())
    }
}
