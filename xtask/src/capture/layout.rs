//! What a delivered runtime holds, and how a self-contained copy of it must look.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Component, Utf8Path, Utf8PathBuf};

use super::settings::Target;
use crate::host::problems::Problems;
use crate::host::stamp::Stamp;
use crate::host::{files, paths};

const MOST_ITEMS: usize = 500_000;
const LIBRARY_FOLDER: &str = "zluda";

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

/// Links inside the runtime stay links. What a link outside leads to is copied.
#[derive(Default)]
pub struct Layout {
    /// By their place in the copy. A folder comes before what it holds.
    pub items: BTreeMap<Utf8PathBuf, Item>,
    /// The files whose stamp cannot vouch for their content, by real path.
    pub unsettled: BTreeSet<Utf8PathBuf>,
    pub bytes: u64,
    /// The real trees and files that are copied, each with its place.
    homes: Vec<(Utf8PathBuf, Utf8PathBuf)>,
    /// Links that are still to be placed: their place and their own path.
    links: VecDeque<(Utf8PathBuf, Utf8PathBuf)>,
}

impl Layout {
    /// `runtime` and `build` must be resolved.
    pub fn read(runtime: &Utf8Path, build: &Utf8Path, problems: &mut Problems) -> Result<Self> {
        let mut layout = Self::default();
        layout.add_home(runtime.into(), Utf8PathBuf::new())?;
        while let Some((place, link)) = layout.links.pop_front() {
            problems.check(layout.add_link(place, &link, runtime, build));
        }
        Ok(layout)
    }

    fn add_home(&mut self, real: Utf8PathBuf, place: Utf8PathBuf) -> Result<()> {
        self.homes.push((real.clone(), place.clone()));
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
                let stamp = Stamp::of(&metadata);
                self.unsettled.extend((!stamp.is_conclusive()).then(|| real.clone()));
                self.items.insert(place, Item::File { real, stamp });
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
            Some(home) => paths::relative(&home, folder),
            None => {
                ensure!(
                    !runtime.starts_with(&real) && !build.starts_with(&real),
                    "the link `{link}` loops: `{real}` holds the runtime or its copy\nmend it or remove it"
                );
                return self.add_home(real, place);
            }
        };
        self.items.insert(place, Item::Link { target, to_folder: real.is_dir() });
        Ok(())
    }

    fn place_of(&self, real: &Utf8Path) -> Option<Utf8PathBuf> {
        self.homes.iter().find_map(|(home, place)| {
            Some(place.iter().chain(real.strip_prefix(home).ok()?).collect())
        })
    }

    /// Finds the library under its names. Whatever they lead to is replaced, so no alias keeps the old one.
    pub fn slots(&self, runtime: &Utf8Path, target: &Target) -> Result<Slots> {
        let folder = runtime.join(LIBRARY_FOLDER);
        let names = target.library_names();
        let is_library = |name: &str| {
            names.iter().any(|known| {
                *known == name || target.is_windows() && known.eq_ignore_ascii_case(name)
            })
        };
        let mut entries = files::list(&folder).unwrap_or_default();
        entries.retain(|entry| is_library(&entry.name) && entry.path.is_file());
        // `libnvcuda.so` before `libcuda.so`.
        entries.reverse();
        let delivered: Vec<Utf8PathBuf> =
            entries.iter().map(|entry| paths::canonical(&entry.path)).collect::<Result<_, _>>()?;
        let missing = || {
            format!(
                "the runtime `{runtime}` has no {LIBRARY_FOLDER}/{}\nname the folder that holds {LIBRARY_FOLDER}/; for another system's runtime, pass --target",
                names.join(&format!(" or {LIBRARY_FOLDER}/"))
            )
        };
        let is_delivered =
            |item: &Item| matches!(item, Item::File { real, .. } if delivered.contains(real));
        let slots = Slots {
            library: self
                .items
                .iter()
                .filter(|(_, item)| is_delivered(item))
                .map(|(place, _)| place.clone())
                .collect(),
            delivered: delivered.first().with_context(missing)?.clone(),
            folder: self.place_of(&paths::canonical(&folder)?).with_context(missing)?,
        };
        ensure!(!slots.library.is_empty(), missing());
        Ok(slots)
    }
}

pub struct Slots {
    /// The real file of the delivered library.
    pub delivered: Utf8PathBuf,
    /// The places in the copy that get the new one. Never empty.
    pub library: Vec<Utf8PathBuf>,
    /// The real folder in the copy that `zluda/` leads to.
    pub folder: Utf8PathBuf,
}
