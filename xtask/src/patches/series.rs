//! Reading a *series*: the patches of a folder, in their order.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::step::{self, Part};
use super::{PatchName, Places, Series};
use crate::formats::digest::Sha256;
use crate::formats::patch::{self, Body, Change};
use crate::host::git::blobs::LARGEST_FILE;
use crate::host::{files, paths};
use crate::ui;

const MOST_PATCHES: usize = 5000;
/// Quilt's list of the patches.
pub const LIST_FILE: &str = "series";

pub struct Patch {
    pub name: PatchName,
    pub sha256: Sha256,
    pub parts: Vec<Rc<Part>>,
    /// The index of its entry.
    pub entry: usize,
    /// All of the entry's text or, in a mailbox, one mail.
    pub text: Vec<u8>,
}

/// A patch's file, which as a mailbox may hold several patches.
#[derive(Clone)]
pub struct Entry {
    pub series: Series,
    pub name: String,
    pub saved: Vec<u8>,
    /// The number of leading folders to drop, if the list gives it.
    pub strip: Option<usize>,
}

pub fn has_patch_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    !name.starts_with('.') && (name.ends_with(".patch") || name.ends_with(".diff"))
}

/// The files of both series. A folder that does not exist has none.
pub fn read_entries(places: &Places) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (series, folder) in places.folders().filter(|(_, folder)| folder.exists()) {
        let list = folder.join(LIST_FILE);
        let names = if list.is_file() {
            read_list(folder).with_context(|| format!("`{list}`"))?
        } else {
            list_folder(places, folder)?
        };
        ensure!(
            names.len() <= MOST_PATCHES,
            "`{folder}` holds more than the limit of {MOST_PATCHES} patches"
        );
        for (name, strip) in names {
            let saved = files::read_regular(&folder.join(&name), LARGEST_FILE)?;
            entries.push(Entry { series, name, saved, strip });
        }
    }
    Ok(entries)
}

fn read_list(folder: &Utf8Path) -> Result<Vec<(String, Option<usize>)>> {
    let text = files::read_text(&folder.join(LIST_FILE), 16 * files::MIB)?;
    let (mut names, mut seen) = (Vec::new(), HashSet::new());
    for (name, option) in text.split(['\n', '\r']).filter_map(|line| listed_in(folder, line)) {
        let strip = option.strip_prefix('p').and_then(|number| number.trim().parse().ok());
        ensure!(option.is_empty() || strip.is_some(), "`{name}` has an option other than -pN");
        ensure!(step::check_inside(name.as_ref()).is_ok(), "`{name}` lies outside the folder");
        ensure!(
            folder.join(&name).is_file(),
            "it lists `{name}`, which does not exist\nmend the name, or remove that line"
        );
        ensure!(seen.insert(name.clone()), "it lists `{name}` twice");
        names.push((name, strip));
    }
    Ok(names)
}

/// The name on a line of the folder's list, and its option without the dash.
pub fn listed_in(folder: &Utf8Path, line: &str) -> Option<(String, String)> {
    let line = line.replace('\t', " ");
    let line = line.split(" #").next().unwrap_or("").trim();
    if line.is_empty() || line.starts_with('#') {
        return None;
    }
    let (name, option) = match line.split_once(" -") {
        Some(both) if !folder.join(line).is_file() => both,
        _ => (line, ""),
    };
    Some((name.trim().trim_start_matches("./").replace('\\', "/"), option.into()))
}

fn list_folder(places: &Places, folder: &Utf8Path) -> Result<Vec<(String, Option<usize>)>> {
    let (mut names, mut passed_over) = (Vec::new(), Vec::new());
    for entry in files::list(folder)? {
        if entry.path.is_dir() {
            let is_a_series = places.folders().any(|(_, other)| other == entry.path);
            if !is_a_series
                && files::list(&entry.path)?.iter().any(|inner| has_patch_name(&inner.name))
            {
                passed_over.push(entry.name + "/");
            }
        } else if has_patch_name(&entry.name) {
            names.push((entry.name, None));
        } else if files::read_start(&entry.path, files::MIB)
            .is_ok_and(|start| patch::looks_like_a_patch(&start))
        {
            passed_over.push(entry.name);
        }
    }
    if !passed_over.is_empty() {
        ui::warn(format!(
            "in `{folder}`, these look like patches and are not in the series: {}\nname them *.patch and put them at its top, or list the series in a file `{LIST_FILE}`",
            ui::some_of(passed_over)
        ));
    }
    Ok(names)
}

pub fn read(places: &Places) -> Result<Vec<Patch>> {
    parse(&read_entries(places)?, &places.source)
}

pub fn parse(entries: &[Entry], source: &Utf8Path) -> Result<Vec<Patch>> {
    let mut patches = Vec::new();
    let mut touched = HashSet::new();
    for (index, entry) in entries.iter().enumerate() {
        let (text, sha256) = (patch::as_git_wrote_it(&entry.saved)?, Sha256::of(&entry.saved));
        let commits = patch::commits(&text);
        for (number, text) in (1..).zip(&commits) {
            let name = if commits.len() == 1 {
                entry.name.clone()
            } else {
                format!("{} ({number})", entry.name)
            };
            let name = PatchName { series: entry.series, name };
            let is_known =
                |file: &Utf8PathBuf| touched.contains(file) || source.join(file).exists();
            let parts = read_parts(entry, &name, sha256, text, &is_known)
                .with_context(|| format!("cannot use the patch {name}"))?;
            touched.extend(parts.iter().flat_map(|part| part.files().cloned()));
            if !parts.is_empty() {
                patches.push(Patch { name, sha256, parts, entry: index, text: text.to_vec() });
            }
        }
    }
    Ok(patches)
}

fn read_parts(
    entry: &Entry,
    name: &PatchName,
    sha256: Sha256,
    text: &[u8],
    is_known: &dyn Fn(&Utf8PathBuf) -> bool,
) -> Result<Vec<Rc<Part>>> {
    let patch = patch::parse(text)?;
    if patch.is_cover_letter() {
        ui::note(format_args!("{name} is a cover letter, with no change in it"));
        return Ok(Vec::new());
    }
    if !patch.left_out.is_empty() {
        ui::warn(format!(
            "{name} names files that it does not hold: {}; `diff -N` takes them in",
            ui::some_of(&patch.left_out)
        ));
    }
    let (submodules, mut changes): (Vec<_>, Vec<_>) =
        patch.changes.into_iter().partition(|change| matches!(change.body, Body::Submodule));
    for submodule in submodules.iter().map(Change::name) {
        let message = format!(
            "moves the submodule {submodule} to another commit, which only git can do\ncheck out that commit there yourself"
        );
        ensure!(!changes.is_empty(), "it only {message}");
        ui::warn(format!("{name} also {message}"));
    }
    if changes.is_empty() {
        bail!(
            "it holds no change, or its lines do not end in LF or CRLF\nsave it again from `git diff`, or move it out of the series"
        );
    }
    // Git's copies and renames start from the files as they were before the whole patch.
    changes.sort_by_key(|change| {
        (!change.is_copy, change.old.is_none() || change.new.is_none() || change.old == change.new)
    });

    let in_source = |change: &Change, path: &str, strip: usize| {
        // Git's own prefix is gone already.
        let strip =
            if change.is_from_git { entry.strip.unwrap_or(1).saturating_sub(1) } else { strip };
        let parts: Vec<&str> = path.split('/').collect();
        paths::tidy(&entry.series.top().join(parts[strip.min(parts.len() - 1)..].join("/")))
    };
    let files_of = |change: &Change, strip: usize| {
        let files =
            [&change.old, &change.new].map(|path| Some(in_source(change, path.as_ref()?, strip)));
        // Of two files that `diff -u` compared, one may be a copy that the source never had.
        match change.other_name.as_ref().map(|other| in_source(change, other, strip)) {
            Some(other) if is_known(&other) && !files.iter().flatten().any(is_known) => {
                [Some(other.clone()), Some(other)]
            }
            _ => files,
        }
    };
    // `diff -u` may have been run in the source or above it.
    let likely = usize::from(changes.iter().any(|change| change.has_prefixes));
    let finds_files = |strip: &usize| {
        changes
            .iter()
            .flat_map(|change| files_of(change, *strip))
            .flatten()
            .any(|file| is_known(&file))
    };
    let strip =
        entry.strip.or([likely, 1 - likely].into_iter().find(finds_files)).unwrap_or(likely);
    let parts = changes
        .into_iter()
        .map(|change| Part::new(name.clone(), sha256, files_of(&change, strip), change));
    parts.map(|part| part.map(Rc::new)).collect()
}
