//! What a runtime holds, and how a self-contained copy of it must look.
//!
//! A *place* is a path inside the copy. Links inside the runtime stay links, and what a link to the
//! outside leads to is copied into its place.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Component, Utf8Path, Utf8PathBuf};

use crate::capture::settings::{Settings, Target};
use crate::host::problems::Problems;
use crate::host::stamp::Stamp;
use crate::host::{files, paths};

const MOST_ITEMS: usize = 500_000;
pub const LIBRARY_FOLDER: &str = "zluda";

#[derive(Clone, PartialEq)]
pub enum Item {
    Folder,
    /// `real` has no link in it.
    File {
        real: Utf8PathBuf,
        stamp: Stamp,
    },
    /// The target is relative, and inside the copy.
    Link {
        target: Utf8PathBuf,
        to_folder: bool,
    },
}

#[derive(Default)]
pub struct Layout {
    /// By their places. A folder comes before what it holds.
    pub items: BTreeMap<Utf8PathBuf, Item>,
    pub bytes: u64,
    /// The real file of the delivered library.
    pub delivered_library: Option<Utf8PathBuf>,
    /// The places that get the new library, and that of the folder for its companions.
    pub library_places: Vec<Utf8PathBuf>,
    pub library_folder: Utf8PathBuf,
    /// The place of each entry of `[artifacts]`, by its key.
    pub artifact_places: BTreeMap<String, Utf8PathBuf>,
    /// The real trees and files that are copied, each with its place.
    origins: Vec<(Utf8PathBuf, Utf8PathBuf)>,
    /// Links that are still to be placed: their place and their own path.
    links: VecDeque<(Utf8PathBuf, Utf8PathBuf)>,
}

impl Layout {
    /// Of the delivered runtime or, without one, of a bare copy.
    pub fn read(settings: &Settings, problems: &mut Problems) -> Result<Self> {
        let mut layout = match &settings.runtime {
            Some(runtime) => Self::delivered(settings, runtime, problems)?,
            None => Self::bare(&settings.target),
        };
        for path in settings.artifacts.keys() {
            match layout.place_for_artifact(settings, path) {
                Ok(place) => drop(layout.artifact_places.insert(path.clone(), place)),
                Err(error) => problems.add(format!(
                    "the artifact {path:?} {error}\ngive it another path under [artifacts] in xtask.toml, with `/` between folders"
                )),
            }
        }
        Ok(layout)
    }

    /// An artifact may replace a delivered file, and nothing else.
    fn place_for_artifact(&self, settings: &Settings, path: &str) -> Result<Utf8PathBuf> {
        let parts = Vec::from_iter(path.split(['/', '\\']).filter(|part| *part != "."));
        let is_name = |part: &&str| {
            !["", ".."].contains(part) && !part.contains(|c: char| c == ':' || c.is_control())
        };
        ensure!(!parts.is_empty() && parts.iter().all(is_name), "is no path inside the copy");
        let place = Utf8PathBuf::from_iter(parts);

        // The copy may go to a file system that ignores case.
        let folded = |path: &Utf8Path| Utf8PathBuf::from(path.as_str().to_lowercase());
        let ours = folded(&place);
        let library_names = settings.target.all_library_names();
        let taken = (library_names.map(|name| self.library_folder.join(name)))
            .chain(self.library_places.iter().chain(self.artifact_places.values()).cloned())
            .chain(settings.companions.iter().map(|file| self.place_of_companion(file)));
        for other in taken {
            let meets = ours.starts_with(folded(&other)) || folded(&other).starts_with(&ours);
            ensure!(!meets, "meets `{other}`, which the capture writes too");
        }
        for (other, item) in self.items.iter().filter(|(other, _)| ours.starts_with(folded(other)))
        {
            let is_at_its_place = folded(other) == ours;
            match item {
                Item::Folder if !is_at_its_place => {}
                Item::File { .. } if is_at_its_place => {}
                Item::Folder => bail!("meets the folder `{other}`"),
                Item::File { .. } => bail!("meets the file `{other}`"),
                Item::Link { .. } => bail!("meets the link `{other}`"),
            }
        }
        Ok(place)
    }

    fn delivered(settings: &Settings, runtime: &Utf8Path, problems: &mut Problems) -> Result<Self> {
        let runtime = paths::resolve(runtime)?;
        let build = paths::resolve(&settings.build_folder())?;
        let mut layout = Self::default();
        layout.add_origin(runtime.clone(), Utf8PathBuf::new())?;
        while let Some((place, link)) = layout.links.pop_front() {
            problems.check(layout.add_link(place, &link, &runtime, &build));
        }
        problems.check(layout.find_library(&runtime, &settings.target));
        Ok(layout)
    }

    fn bare(target: &Target) -> Self {
        let folder = Utf8PathBuf::from(LIBRARY_FOLDER);
        let mut items = BTreeMap::from([(folder.clone(), Item::Folder)]);
        if !target.is_windows() {
            // The names by which CUDA programs ask for it.
            let link = Item::Link { target: target.library_file().into(), to_folder: false };
            items.extend(
                ["libcuda.so", "libcuda.so.1"].map(|name| (folder.join(name), link.clone())),
            );
        }
        Self {
            items,
            library_places: vec![folder.join(target.library_file())],
            library_folder: folder,
            ..Self::default()
        }
    }

    fn add_origin(&mut self, real: Utf8PathBuf, place: Utf8PathBuf) -> Result<()> {
        self.origins.push((real.clone(), place.clone()));
        let mut pending = vec![(place, real)];
        while let Some((place, real)) = pending.pop() {
            ensure!(
                self.items.len() < MOST_ITEMS,
                "the runtime has more than the limit of {MOST_ITEMS} files"
            );
            let metadata = fs_err::symlink_metadata(&real)?;
            if metadata.is_symlink() {
                self.links.push_back((place, real));
            } else if metadata.is_dir() {
                pending.extend(
                    files::list(&real)?
                        .into_iter()
                        .rev()
                        .map(|entry| (place.join(entry.name), entry.path)),
                );
                self.items.insert(place, Item::Folder);
            } else {
                ensure!(
                    metadata.is_file(),
                    "`{real}` is not a file, a folder or a link\nremove it from the runtime"
                );
                self.bytes += metadata.len();
                self.items.insert(place, Item::File { real, stamp: Stamp::of(&metadata) });
            }
        }
        Ok(())
    }

    fn add_link(
        &mut self,
        place: Utf8PathBuf,
        link: &Utf8Path,
        runtime: &Utf8Path,
        build: &Utf8Path,
    ) -> Result<()> {
        let text = link.read_link_utf8()?;
        let real = paths::canonical(link).ok().with_context(|| {
            format!("the link `{link}` -> `{text}` dangles or loops\nmend it or remove it")
        })?;
        let folder = place.parent().unwrap_or(&place);
        let climbs = text.components().take_while(|part| *part == Utf8Component::ParentDir).count();
        let stays_inside = link.starts_with(runtime)
            && climbs <= folder.components().count()
            && text
                .components()
                .skip(climbs)
                .all(|part| matches!(part, Utf8Component::Normal(_) | Utf8Component::CurDir));
        // A link to a link stays one, so that the file keeps the name that it had at the chain's end.
        let next = link.with_file_name(&text);
        let next = next
            .parent()
            .zip(next.file_name())
            .and_then(|(parent, name)| Some(paths::canonical(parent).ok()?.join(name)));
        let target = match next
            .and_then(|next| self.place_of(&next))
            .or_else(|| self.place_of(&real))
        {
            _ if stays_inside => text,
            Some(copied) => paths::relative(&copied, folder),
            None => {
                ensure!(
                    !runtime.starts_with(&real) && !build.starts_with(&real),
                    "the link `{link}` loops: `{real}` holds the runtime or its copy\nmend it or remove it"
                );
                return self.add_origin(real, place);
            }
        };
        self.items.insert(place, Item::Link { target, to_folder: real.is_dir() });
        Ok(())
    }

    fn place_of(&self, real: &Utf8Path) -> Option<Utf8PathBuf> {
        self.origins.iter().find_map(|(origin, place)| {
            Some(place.iter().chain(real.strip_prefix(origin).ok()?).collect())
        })
    }

    /// Whatever the library's names lead to is replaced, and every copy of that, so no alias keeps the old one.
    fn find_library(&mut self, runtime: &Utf8Path, target: &Target) -> Result<()> {
        let names = target.library_names();
        let libraries_in = |folder: &Utf8Path| -> Vec<Utf8PathBuf> {
            let paths = names.iter().filter_map(|name| {
                let is_it = |file_name: &str| {
                    file_name == *name
                        || target.is_windows() && file_name.eq_ignore_ascii_case(name)
                };
                files::list(folder).ok()?.into_iter().find(|entry| is_it(&entry.name))
            });
            paths
                .filter_map(|entry| paths::canonical(&entry.path).ok())
                .filter(|real| real.is_file())
                .collect()
        };
        let missing = || {
            format!(
                "the runtime `{runtime}` has no {LIBRARY_FOLDER}/{}, nor that file at its top\nname the folder that holds it; for another system's runtime, pass --target; to do without one, pass --bare",
                names.join(" or ")
            )
        };
        let mut folders = [runtime.join(LIBRARY_FOLDER), runtime.into()].into_iter();
        let folder =
            folders.find(|folder| !libraries_in(folder).is_empty()).with_context(missing)?;
        let delivered = libraries_in(&folder);
        let is_same = |a: &Utf8Path, b: &Utf8Path| {
            let size = |file| Stamp::read(file).map(|stamp| stamp.size);
            a == b || size(a) == size(b) && files::sha256(a).ok() == files::sha256(b).ok()
        };
        let is_delivered = |item: &Item| matches!(item, Item::File { real, .. } if delivered.iter().any(|library| is_same(library, real)));
        let places = self.items.iter().filter(|(_, item)| is_delivered(item));
        self.library_places = places.map(|(place, _)| place.clone()).collect();
        ensure!(!self.library_places.is_empty(), missing());
        self.library_folder = self.place_of(&paths::canonical(&folder)?).with_context(missing)?;
        self.delivered_library = delivered.into_iter().next();
        Ok(())
    }

    pub fn place_of_companion(&self, file: &Utf8Path) -> Utf8PathBuf {
        self.library_folder.join(file.file_name().unwrap_or(""))
    }
}
