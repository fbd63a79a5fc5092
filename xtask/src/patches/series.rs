//! Reading a *series*: the patches of a folder, in their order.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Component, Utf8Path};

use super::{Places, Series};
use crate::formats::digest::Sha256;
use crate::formats::patch::{self, PatchText, diff};
use crate::host::files;
use crate::ui;

pub const MOST_PATCHES: usize = 5000;
pub const LARGEST_FILE: u64 = 256 * files::MIB;
/// Quilt's list of the patches.
pub const LIST_FILE: &str = "series";

#[derive(Clone)]
pub struct Patch {
    /// That of its file. In a mailbox a number follows, as in `all.patch (2)`.
    pub name: String,
    pub file: PatchFile,
    pub text: PatchText,
    /// For `git apply`: how many leading folders to drop, if that is not its default.
    pub strip_option: Option<String>,
    /// Of the diff alone, so that other prose or another name is no revision.
    pub diff_digest: String,
}

#[derive(Clone)]
pub struct PatchFile {
    /// From the series' folder.
    pub name: String,
    pub sha256: Sha256,
    /// The `-pN` of its line in the list.
    pub strip: Option<usize>,
}

pub fn has_patch_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    !name.starts_with('.') && (name.ends_with(".patch") || name.ends_with(".diff"))
}

/// Whether a name from a file stays in the folder that it is joined to.
pub fn is_inside(name: &str) -> bool {
    let is_plain =
        |part| matches!(part, Utf8Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    !name.is_empty()
        && !name.contains(char::is_control)
        && Utf8Path::new(name).components().all(is_plain)
}

/// A folder that does not exist has no patches.
pub fn read(places: &Places, series: Series) -> Result<Vec<Patch>> {
    let folder = places.folder(series)?;
    let names = match read_list(folder)? {
        Some(list) => {
            names_in(folder, &list).with_context(|| format!("`{}`", folder.join(LIST_FILE)))?
        }
        None if folder.exists() => list_folder(places, folder)?,
        None => Vec::new(),
    };
    let mut patches = Vec::new();
    for (name, strip) in names {
        ensure!(is_inside(&name), "{name:?} in `{folder}` cannot name a patch\nrename it");
        let saved = files::read_regular(&folder.join(&name), LARGEST_FILE)?;
        patches.extend(parse(&places.repository(series), &name, strip, &saved)?);
        ensure!(
            patches.len() <= MOST_PATCHES,
            "`{folder}` holds more than the limit of {MOST_PATCHES} patches"
        );
    }
    Ok(patches)
}

/// The patches of one file, whose paths start at `top`.
pub fn parse(top: &Utf8Path, name: &str, strip: Option<usize>, saved: &[u8]) -> Result<Vec<Patch>> {
    let file = PatchFile { name: name.into(), sha256: Sha256::of(saved), strip };
    let whole = patch::as_git_wrote_it(saved)?;
    let commits = patch::commits(&whole);
    let mut patches = Vec::new();
    for (number, commit) in (1..).zip(&commits) {
        let name = if commits.len() == 1 { name.into() } else { format!("{name} ({number})") };
        let text =
            PatchText::parse(commit).with_context(|| format!("cannot use the patch {name}"))?;
        if text.is_cover_letter() {
            continue;
        }
        ensure!(
            !text.diff.is_empty(),
            "{name} holds no change, or its lines do not end in LF or CRLF\nsave it again from `git diff`, or move it out of the series"
        );
        if patch::lines(commit).iter().any(|line| line.starts_with(b"Only in ")) {
            ui::warn(format!("{name} names files that it does not hold; `diff -N` takes them in"));
        }
        let strip =
            strip.or(diff::bare_path(&text.diff).filter(|path| starts_at(top, path)).map(|_| 0));
        let strip_option = strip.map(|strip| format!("-p{strip}"));
        let digested = [strip_option.as_deref().unwrap_or("").as_bytes(), &text.diff].concat();
        let diff_digest = Sha256::of(digested).prefix(16);
        patches.push(Patch { name, file: file.clone(), text, strip_option, diff_digest });
    }
    Ok(patches)
}

/// `diff -u` may also have been run above the source, and then the first folder is one too many.
fn starts_at(top: &Utf8Path, path: &str) -> bool {
    let mut exist = path.split('/').map(|part| top.join(part).exists());
    (exist.next(), exist.next()) != (Some(false), Some(true))
}

pub fn read_list(folder: &Utf8Path) -> Result<Option<String>> {
    let list = folder.join(LIST_FILE);
    list.is_file().then(|| files::read_text(&list, 16 * files::MIB)).transpose()
}

fn names_in(folder: &Utf8Path, list: &str) -> Result<Vec<(String, Option<usize>)>> {
    let mut names = Vec::new();
    let mut seen = HashSet::new();
    for (name, option) in list.split(['\n', '\r']).filter_map(|line| listed_in(folder, line)) {
        let strip = option.strip_prefix('p').and_then(|number| number.trim().parse::<u8>().ok());
        ensure!(option.is_empty() || strip.is_some(), "`{name}` has an option other than -pN");
        ensure!(is_inside(&name), "`{name}` lies outside the folder");
        ensure!(
            folder.join(&name).is_file(),
            "it lists `{name}`, which does not exist\nmend the name, or remove that line"
        );
        ensure!(seen.insert(name.clone()), "it lists `{name}` twice");
        names.push((name, strip.map(usize::from)));
    }
    Ok(names)
}

/// The name on a line of the folder's list, and its option without the dash.
fn listed_in(folder: &Utf8Path, line: &str) -> Option<(String, String)> {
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

/// The list for the files `new` in place of `old`. Comments and cover letters move with the line below them.
pub fn relisted(folder: &Utf8Path, list: &str, old: &[&str], new: &[&str]) -> String {
    let line_end = if list.contains("\r\n") { "\r\n" } else { "\n" };
    let mut blocks = HashMap::new();
    let mut above = String::new();
    for line in list.lines() {
        let name = listed_in(folder, line).map(|(name, _)| name).unwrap_or_default();
        if new.contains(&&*name) {
            blocks.insert(name, std::mem::take(&mut above) + line + line_end);
        } else if !old.contains(&&*name) {
            above.extend([line, line_end]);
        }
    }
    let lines = new.iter().map(|name| blocks.remove(*name).unwrap_or(format!("{name}{line_end}")));
    lines.chain([above]).collect()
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
