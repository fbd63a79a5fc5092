//! Which of a source's changes `save` takes. Each of the others is named, with the reason.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use camino::Utf8Path;

use super::source::Source;
use super::{plain, record, series};
use crate::host::git::repository::Paths;
use crate::host::paths;

pub const IN_LFS: &str = "it is in Git LFS, where `git apply` cannot change it";
const NOT_UTF8: &str = "its name is not UTF-8";
const NOT_IN_PLAIN_SOURCE: &str = "without git, only patched files can be saved: revert, `git init` and commit the unedited source, and apply";

pub struct Selection {
    /// From the top of the source's repository.
    pub taken: Paths,
    /// From the top of the whole source.
    pub left_out: BTreeMap<String, &'static str>,
}

impl Selection {
    /// With no `named` paths it takes all edits. A file that is named is taken, though git may ignore it.
    pub fn new(source: &Source<'_>, named: &[String]) -> Result<Self> {
        let git = source.git();
        let checkout = &source.checkout;
        let here = &source.here().tree;
        let mut left_out = others(source)?;
        let own_names = named.iter().filter_map(|path| path.strip_prefix(checkout.series.prefix()));
        let mut unlisted = Paths::from_iter(own_names.map(String::from));
        unlisted.retain(|path| left_out.get(path) != Some(&NOT_IN_PLAIN_SOURCE));
        unlisted.retain(|path| git.folder.join(path).is_file() && !checkout.is_foreign(path));
        unlisted.extend(git.unwatched_files()?.into_iter().filter(|path| !checkout.is_built(path)));
        let mut taken =
            &source.edits()?.files | &git.differing_files(here, &git.snapshot(here, &unlisted)?)?;

        left_out.retain(|path, _| !taken.contains(path));
        let in_lfs = git.in_lfs(here, &taken)?;
        let is_named = |path: &str| {
            named.is_empty()
                || named.iter().any(|name| Utf8Path::new(&checkout.shown(path)).starts_with(name))
        };
        taken.retain(|path| {
            let why = match path {
                _ if in_lfs.contains(path) => IN_LFS,
                _ if path.contains(char::REPLACEMENT_CHARACTER) => NOT_UTF8,
                _ if !is_named(path) => "not among the paths",
                _ => return true,
            };
            left_out.insert(path.clone(), why);
            false
        });
        let left_out =
            left_out.into_iter().map(|(path, why)| (checkout.shown(&path), why)).collect();
        Ok(Self { taken, left_out })
    }

    /// Those that are taken and those that no patch can hold, from the top of the whole source.
    pub fn all_edits(self, source: &Source<'_>) -> Paths {
        let unfit = self.left_out.into_iter().filter(|(_, why)| [IN_LFS, NOT_UTF8].contains(why));
        let taken = self.taken.iter().map(|path| source.checkout.shown(path));
        taken.chain(unfit.map(|(path, _)| path)).collect()
    }
}

/// What has changed and is no edit.
fn others(source: &Source<'_>) -> Result<BTreeMap<String, &'static str>> {
    let git = source.git();
    let checkout = &source.checkout;
    if checkout.is_plain() {
        let newer = &plain::written_since(checkout, record::since(checkout))? - &source.watched;
        let newer = newer.into_iter().filter(|path| !checkout.is_foreign(path));
        return Ok(newer.map(|path| (path, NOT_IN_PLAIN_SOURCE)).collect());
    }
    let patched_by_hand = git.differing_files(&source.head.tree, &source.here().tree)?;
    let changes = git.status(&["--ignored=matching", "--ignore-submodules=none"])?.into_iter();
    let explained = changes.filter_map(|(path, how)| {
        let path = path.trim_end_matches('/');
        let why = match &*how {
            _ if path.contains(".xtask-") || patched_by_hand.contains(path) => return None,
            _ if checkout.is_other_series(path) => return None,
            "!!" => "git ignores it",
            _ if git.folder.join(path).join(".git").exists() => "it is another repository",
            _ if checkout.is_built(path) => "the `bitcode` program makes it",
            _ if checkout.is_litter(path) => "a leftover of patch or an editor",
            _ => return None,
        };
        Some((path.into(), why))
    });
    Ok(explained.collect())
}

/// A path may lead into the source from the working folder, or start at its top, as `status` gives it.
pub fn in_source(source: &Utf8Path, typed: &Utf8Path) -> Result<String> {
    let absolute = paths::absolute(typed)?;
    let resolved = match (absolute.parent(), absolute.file_name()) {
        (Some(folder), Some(name)) if !absolute.is_dir() => paths::resolve(folder)?.join(name),
        _ => paths::resolve(typed)?,
    };
    let inside = resolved.strip_prefix(source).map_or_else(|_| paths::tidy(typed), Into::into);
    let spelt = paths::with_slashes(&inside);
    let is_inside = spelt.is_empty() || inside.is_relative() && series::is_inside(&spelt);
    ensure!(is_inside, "`{typed}` lies outside the source, `{source}`");
    Ok(spelt)
}
