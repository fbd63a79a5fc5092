//! The *output*: the folder that a pack is written to.
//!
//! Publishing replaces that folder whole. So it must not overlap an input, and must hold nothing but
//! an earlier pack. That is *set aside*, not deleted, if it holds an object that exists nowhere in the
//! run's inputs or cache.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::{MANIFEST, MISSING, MODULES, Pack};
use crate::formats::digest::{FatbinId, Sha256};
use crate::formats::manifest::Manifest;
use crate::host::stage::{self, Stage};
use crate::host::stamp::Stamp;
use crate::host::{files, numbered, paths};
use crate::ui;

/// An object of a pack that is being replaced.
pub struct OldObject {
    pub id: FatbinId,
    pub sha256: Sha256,
    pub bytes: u64,
}

pub type IsAtHand<'a> = &'a dyn Fn(&OldObject) -> bool;

pub struct Output {
    /// The folder as the user wrote it.
    pub name: Utf8PathBuf,
    pub place: Utf8PathBuf,
}

impl Output {
    /// The manifest of the pack that is there now. It makes the checks of `stage`, and leaves nothing.
    pub fn earlier(&self) -> Result<Option<Manifest>> {
        let _lock = stage::hold(&self.place)?;
        self.read_contents()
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

    /// Fails if there is more than a pack.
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

    /// `is_at_hand` says whether the run's inputs or its cache hold an object.
    pub fn publish(self, manifest: &str, is_at_hand: IsAtHand<'_>) -> Result<()> {
        fs_err::write(self.folder().join(MANIFEST), manifest)?;
        // Someone may have saved a file there meanwhile.
        self.output.check_contents(self.before.as_ref())?;
        let mut only_copies = self.replaced_objects()?;
        only_copies.retain(|object| !is_at_hand(object));
        if only_copies.is_empty() {
            return self.stage.publish();
        }
        let name = &self.output.name;
        let aside = match self.equal_pack_aside(&only_copies)? {
            Some(equal) => self.stage.publish().map(|()| equal)?,
            None => {
                let copy = self.copy_aside()?;
                // After a failure the earlier pack is still in its place.
                self.stage.publish().inspect_err(|_| _ = std::fs::remove_dir_all(&copy))?;
                copy
            }
        };
        ui::warn(format!(
            "`{name}` held objects that this run found nowhere else, so that pack is kept as `{aside}`; delete it if you meant to replace it"
        ));
        Ok(())
    }

    /// The folder for the packs that are set aside, and how their names start.
    fn aside(&self) -> (&Utf8Path, String) {
        let place = &self.output.place;
        (place.parent().unwrap_or(place), format!(".{}.old-", place.file_name().unwrap_or("")))
    }

    fn equal_pack_aside(&self, only_copies: &[OldObject]) -> Result<Option<Utf8PathBuf>> {
        let (parent, prefix) = self.aside();
        let kept = files::list(parent)?.into_iter().filter(|entry| entry.name.starts_with(&prefix));
        let is_equal = |pack: &Pack| {
            self.before.as_ref().is_some_and(|old| old.entries == pack.manifest.entries)
                && only_copies.iter().all(|object| pack.holds(object))
        };
        let mut packs = kept.filter_map(|entry| Pack::open(&entry.path).ok());
        Ok(packs.find(is_equal).map(|pack| pack.folder))
    }

    /// The earlier pack is copied, since after a move a kill could leave no pack in its place.
    fn copy_aside(&self) -> Result<Utf8PathBuf> {
        let ((parent, prefix), place) = (self.aside(), &self.output.place);
        let copy = self.folder().join("earlier");
        for part in ["", MODULES] {
            fs_err::create_dir(copy.join(part))?;
            for file in files::list(&place.join(part))?.iter().filter(|file| file.kind.is_file()) {
                files::copy_keeping_mtime(&file.path, &copy.join(part).join(&file.name))?;
            }
        }
        let aside = numbered::first_free(parent, &prefix);
        fs_err::rename(copy, &aside)?;
        Ok(aside)
    }

    /// The objects of the earlier pack that the new one does not have.
    fn replaced_objects(&self) -> Result<Vec<OldObject>> {
        let Some(old) = &self.before else { return Ok(Vec::new()) };
        let new = super::read_manifest(self.folder())?.manifest;
        let staying: HashSet<Sha256> =
            new.iter().flat_map(Manifest::modules).map(|(_, module)| module.sha256).collect();
        // The manifest is written last. A file that has changed since may not be what it says.
        let written = Stamp::read(&self.output.place.join(MANIFEST)).map_or(0, |own| own.changed);
        let mut replaced = Vec::new();
        for (id, module) in old.modules() {
            let file = super::object_path(&self.output.place, module);
            let Some(stamp) = Stamp::read(&file) else { continue };
            let sha256 =
                if stamp.changed < written { module.sha256 } else { files::sha256(&file)? };
            if !staying.contains(&sha256) {
                replaced.push(OldObject { id, sha256, bytes: stamp.size });
            }
        }
        Ok(replaced)
    }
}
