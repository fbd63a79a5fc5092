//! The *output*: the folder that a pack or a kernel set is written to.
//!
//! Publishing replaces that folder whole. So it must not overlap an input, and must hold nothing but
//! an earlier one. That is *set aside*, not deleted, if it holds an object that exists nowhere in the
//! run's inputs or cache.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::collection::{Collection, Layout, ModuleId};
use super::kernel_set::{self, RGBA8};
use super::{MANIFEST, MISSING, MODULES};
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

impl OldObject {
    /// Whether a pack has a sound copy of it.
    pub fn is_in(&self, pack: &Collection) -> bool {
        pack.objects.get(&ModuleId::Fatbin(self.id)).is_some_and(|object| {
            object.sha256 == self.sha256
                && files::sha256(&object.path).is_ok_and(|digest| digest == self.sha256)
        })
    }
}

pub type IsAtHand<'a> = &'a dyn Fn(&OldObject) -> bool;

pub struct Output {
    /// The folder as the user wrote it.
    pub name: Utf8PathBuf,
    pub place: Utf8PathBuf,
    kind: Kind,
}

enum Kind {
    Pack,
    /// With the names of the other files that the inputs have.
    Set(HashSet<Utf8PathBuf>),
}

impl Output {
    /// The manifest of the pack that is there now. It makes the checks of `stage`, and leaves nothing.
    pub fn earlier(&self) -> Result<Option<Manifest>> {
        let _lock = stage::hold(&self.place)?;
        self.read_contents()
    }

    /// Refuses a folder that overlaps an input. It is for a kernel set if those are, or else for a pack.
    pub fn new(out: &Utf8Path, inputs: &[&Collection], other_inputs: &[&Utf8Path]) -> Result<Self> {
        let other_files = inputs.iter().flat_map(|input| match &input.layout {
            Layout::Set(set) => set.other_files.clone(),
            Layout::Pack(_) => Vec::new(),
        });
        let is_set = inputs.iter().any(|input| input.is_set());
        let kind = if is_set { Kind::Set(other_files.collect()) } else { Kind::Pack };
        let output = Self { name: out.into(), place: paths::resolve(out)?, kind };
        ensure!(
            output.place.file_name().is_some(),
            "`{out}` cannot be replaced\nname a new folder"
        );
        for input in inputs {
            output.check_apart(&input.place, &input.folder)?;
            // It may be made of links to files that lie elsewhere.
            let folders = [input.folder.clone(), input.folder.join(MODULES)];
            let entries = folders.iter().flat_map(|folder| files::list(folder).unwrap_or_default());
            for part in entries.filter(|entry| entry.kind.is_symlink()).map(|entry| entry.path) {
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
            "the output `{}` {relation} the input `{input}`\nwrite it to a folder of its own",
            self.name
        )
    }

    /// Fails if there is more than an earlier result.
    fn read_contents(&self) -> Result<Option<Manifest>> {
        let is_pack = matches!(self.kind, Kind::Pack) && self.place.join(MANIFEST).is_file();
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
        let (kind, foreign) = match &self.kind {
            Kind::Pack => ("pack", self.foreign_to_pack(manifest)?),
            Kind::Set(other_files) => ("kernel set", self.foreign_to_set(other_files)?),
        };
        ensure!(
            foreign.is_empty(),
            "the output `{}` holds more than a {kind}: {}\nmove that away, or name a new folder",
            self.name,
            ui::some_of(foreign)
        );
        Ok(())
    }

    fn foreign_to_set(&self, other_files: &HashSet<Utf8PathBuf>) -> Result<Vec<String>> {
        let is_set = kernel_set::is_set(&self.place);
        let belongs = |file: &Utf8Path| {
            let name = file.as_str();
            let is_known = kernel_set::kernel_of(name).is_some()
                || (name.starts_with("d4r-") && file.extension() == Some("txt"))
                || other_files.contains(file);
            is_set && is_known && !self.place.join(file).is_symlink()
        };
        let all = files::list_below(&self.place)?.into_iter();
        Ok(all.filter(|file| !belongs(file)).map(String::from).collect())
    }

    fn foreign_to_pack(&self, manifest: Option<&Manifest>) -> Result<Vec<String>> {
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
        Ok(foreign)
    }

    /// Refuses a folder that holds anything but an earlier result.
    pub fn stage(&self) -> Result<StagedPack<'_>> {
        let stage = Stage::begin(&self.place)?;
        if let Kind::Pack = self.kind {
            fs_err::create_dir(stage.folder().join(MODULES))?;
        }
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
        let has_only_copies = !self.replaced_objects()?.iter().all(is_at_hand);
        self.replace(has_only_copies)
    }

    pub fn publish_set(self, inputs: &[&Collection]) -> Result<()> {
        self.output.check_contents(None)?;
        let place = &self.output.place;
        let has_only_copies = place.is_dir() && {
            let folders = inputs.iter().map(|input| &*input.folder).chain([self.folder()]);
            let folders: Vec<&Utf8Path> = folders.collect();
            !digests(place)?.iter().all(|(file, sha256)| {
                folders.iter().any(|folder| files::sha256(&folder.join(file)).ok() == Some(*sha256))
                    || (file == RGBA8 && is_merged_from(place, inputs))
            })
        };
        self.replace(has_only_copies)
    }

    fn replace(self, has_only_copies: bool) -> Result<()> {
        if !has_only_copies {
            return self.stage.publish();
        }
        let name = &self.output.name;
        let aside = match self.equal_one_aside()? {
            Some(equal) => self.stage.publish().map(|()| equal)?,
            None => {
                let copy = self.copy_aside()?;
                // After a failure the earlier one is still in its place.
                self.stage.publish().inspect_err(|_| _ = std::fs::remove_dir_all(&copy))?;
                copy
            }
        };
        ui::warn(format!(
            "`{name}` held files that this run found nowhere else, so it is kept as `{aside}`; delete that if you meant to replace it"
        ));
        Ok(())
    }

    /// The folder for what is set aside, and how the names there start.
    fn aside(&self) -> (&Utf8Path, String) {
        let place = &self.output.place;
        (place.parent().unwrap_or(place), format!(".{}.old-", place.file_name().unwrap_or("")))
    }

    fn equal_one_aside(&self) -> Result<Option<Utf8PathBuf>> {
        let (parent, prefix) = self.aside();
        let earlier = digests(&self.output.place)?;
        let kept = files::list(parent)?.into_iter().filter(|entry| entry.name.starts_with(&prefix));
        let is_equal = |aside: &Utf8PathBuf| digests(aside).is_ok_and(|found| found == earlier);
        Ok(kept.map(|entry| entry.path).find(is_equal))
    }

    /// It is copied, since after a move a kill could leave nothing in its place.
    fn copy_aside(&self) -> Result<Utf8PathBuf> {
        let (parent, prefix) = self.aside();
        let place = &self.output.place;
        let copy = self.folder().join(".earlier");
        for file in files::list_below(place)? {
            let to = copy.join(&file);
            fs_err::create_dir_all(to.parent().unwrap_or(&copy))?;
            files::copy_keeping_mtime(&place.join(file), &to)?;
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
        let written =
            Stamp::read(&self.output.place.join(MANIFEST)).map_or(0, |stamp| stamp.changed);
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

fn digests(folder: &Utf8Path) -> Result<BTreeMap<Utf8PathBuf, Sha256>> {
    let with_digest = |file: Utf8PathBuf| Ok((file.clone(), files::sha256(&folder.join(file))?));
    files::list_below(folder)?.into_iter().map(with_digest).collect()
}

/// Whether each row of a set's `d4r-rgba8.txt` is in that of an input, as after a merge.
fn is_merged_from(set: &Utf8Path, inputs: &[&Collection]) -> bool {
    let read = |folder| kernel_set::read_text(folder, RGBA8).ok().flatten();
    let texts: Vec<String> = inputs.iter().filter_map(|input| read(&input.folder)).collect();
    let rows: HashSet<&str> = texts.iter().flat_map(|text| text.lines()).collect();
    read(set).is_some_and(|text| text.lines().all(|row| rows.contains(row)))
}
