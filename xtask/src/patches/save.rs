//! Saving the user's edits: git merges them into one patch's commit, and each later commit onto that.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::export::Draft;
use super::selection::{self, Selection};
use super::source::Source;
use super::stack::{self, Mark, Stack};
use super::status::{self, State};
use super::{Places, Series, head, series};
use crate::formats::digest::Sha256;
use crate::host::git::repository::{Access, DRAFT_COMMITTER, Id};
use crate::host::{files, paths};
use crate::ui;

pub struct Request {
    pub patch: Utf8PathBuf,
    /// The files and folders to take. With none, all are.
    pub paths: Vec<Utf8PathBuf>,
    pub message: Option<String>,
    pub dry_run: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    pub file: Utf8PathBuf,
    /// The patch was there before.
    pub folded: bool,
    /// The edited files, and those among them that are new.
    pub files: Vec<String>,
    pub new_files: Vec<String>,
    /// Each with the reason.
    pub left_out: BTreeMap<String, &'static str>,
    /// The other patches whose context was brought up to date.
    pub refreshed: Vec<String>,
    /// The whole patch. It is empty if the edits have undone it, and it has left the series.
    pub diff: String,
    pub dry_run: bool,
}

/// The patch that gets the edits.
struct Target {
    name: String,
    /// From the series' folder.
    file: String,
    /// How many patches come before it.
    position: usize,
    is_new: bool,
}

pub fn save(places: &Places, request: &Request) -> Result<Saved> {
    let _lock = (!request.dry_run).then(|| places.lock()).transpose()?;
    let sources =
        Source::open_all(places, if request.dry_run { Access::Read } else { Access::Write })?;
    let named = request.paths.iter().map(|path| selection::in_source(&places.source, path));
    let named = named.collect::<Result<Vec<_>>>()?;
    let selections = sources.iter().map(|source| Selection::new(source, &named));
    let selections = selections.collect::<Result<Vec<_>>>()?;

    // A new name goes to the first series that has edits.
    let (series, name) = resolve(places, &sources, &request.patch)?;
    let mut both = sources.iter().zip(&selections);
    let (source, Selection { taken, .. }) = match series {
        Some(series) => both.find(|(source, _)| source.checkout.series == series),
        None => both.clone().find(|(_, selection)| !selection.taken.is_empty()).or(both.next()),
    }
    .context(
        "the submodule of that series is empty\nrun `git submodule update --init` in the source",
    )?;
    let git = source.git();
    let checkout = &source.checkout;
    let target = Target::find(source, name)?;
    check(source, &target, request)?;

    let mut left_out = BTreeMap::new();
    for (other, selection) in sources.iter().zip(&selections) {
        left_out.extend(selection.left_out.clone());
        let of_other = selection.taken.iter().filter(|_| other.checkout.series != checkout.series);
        left_out.extend(
            of_other.map(|path| (other.checkout.shown(path), "it is for the other series")),
        );
    }
    let top = &source.wanted.top().tree;
    let edited = git.snapshot(top, taken)?;
    let changes = git.differences(top, &edited)?;
    let files = Vec::from_iter(changes.iter().map(|change| checkout.shown(&change.path)));
    ensure_edits(&files, &named, &left_out)?;

    let work = fold(source, &target, &edited, request.message.as_deref().unwrap_or(""))?;
    let draft = Draft::new(checkout, &source.patches, Some(&source.wanted), &work)?;
    if !request.dry_run {
        draft.publish(|| Ok(()))?;
    }
    let text = draft.files.get(&target.file).cloned().flatten().unwrap_or_default();
    let new_files = changes.iter().filter(|change| change.is_added);
    let refreshed = draft.rewritten.iter().filter(|name| **name != target.name);
    Ok(Saved {
        file: places.folder(checkout.series)?.join(&target.file),
        folded: !target.is_new,
        files,
        new_files: new_files.map(|change| checkout.shown(&change.path)).collect(),
        left_out,
        refreshed: refreshed.map(|name| checkout.series.named(name).to_string()).collect(),
        diff: String::from_utf8_lossy(&text).into(),
        dry_run: request.dry_run,
    })
}

fn check(
    source: &Source<'_>,
    Target { name, is_new, .. }: &Target,
    request: &Request,
) -> Result<()> {
    source.checkout.ensure_idle(None)?;
    source.ensure_exported()?;
    let states = status::states(source, &source.misfits);
    let stale = states.iter().filter(|patch| patch.state != State::Applied);
    let stale = Vec::from_iter(stale.map(|patch| &patch.name));
    source.ensure_fit(&source.misfits)?;
    ensure!(
        stale.is_empty(),
        "the source is not up to date with {}\nrun {} first; it keeps your edits",
        ui::some_of(stale),
        source.checkout.places.command("apply")
    );
    source.ensure_on_base()?;
    ensure!(
        *is_new || request.message.is_none(),
        "{name} has its prose already\nedit that in its file"
    );
    ensure!(
        !source.wanted.committed().contains(name),
        "the source's commit already has {name}\nsave to a new patch"
    );
    head::ensure_no_orphan(&source.checkout, &source.head.id)
}

fn ensure_edits(
    files: &[String],
    named: &[String],
    left_out: &BTreeMap<String, &str>,
) -> Result<()> {
    let has_edit = |path: &&String| files.iter().any(|file| Utf8Path::new(file).starts_with(path));
    let problem = match named.iter().find(|path| !has_edit(path)) {
        Some(path) => format!("`{path}` has no edit to save"),
        None if files.is_empty() => "there is no edit to save".into(),
        None => return Ok(()),
    };
    let reasons = left_out.iter().take(10).map(|(path, why)| format!("\nleft out {path} ({why})"));
    bail!("{problem}{}", String::from_iter(reasons))
}

/// The stack that ends in the `edited` tree, with the edits in the target's commit. The new commits do not
/// count as ours, so `export` takes them after a kill.
fn fold(source: &Source<'_>, target: &Target, edited: &Id, prose: &str) -> Result<Stack> {
    let git = source.git();
    let old = &source.wanted;
    let mut work = Stack { commits: old.commits[..target.position].to_vec(), ..old.clone() };
    let (unedited, message) = if target.is_new {
        let name = target.name.clone();
        let diff_digest = Mark::UNKNOWN.into();
        let mark = Mark { name, sha256: Sha256::of(""), diff_digest };
        (work.top().tree.clone(), stack::message(prose, &[mark]))
    } else {
        let commit = &old.commits[target.position];
        (commit.tree.clone(), commit.message.clone())
    };
    let later = old.steps().skip(target.position + usize::from(!target.is_new));

    let mut push = |base, side: Option<&Id>, change: &Id, message: &str| -> Result<Vec<String>> {
        let merged = git.merge(base, side.unwrap_or(&work.top().tree), change)?;
        work.commits.push(git.commit(Some(work.top()), &merged.tree, DRAFT_COMMITTER, message)?);
        Ok(merged.conflicts)
    };
    let mut conflicts = push(old.top(), Some(&unedited), edited, &message)?;
    for (below, commit) in later {
        if conflicts.is_empty() {
            conflicts = push(below, None, &commit.tree, &commit.message)?;
        }
    }
    if conflicts.is_empty() {
        conflicts.extend(git.differing_files(&work.top().tree, edited)?);
    }
    let by_git = format!(
        "; or use `git commit --fixup COMMIT` and `git rebase -i --autosquash {}`, and then {}",
        old.start.id.short(),
        source.checkout.places.command("export")
    );
    ensure!(
        conflicts.is_empty(),
        "a patch after {} changes the same lines, or those next to them, in {}\nsave to that patch or to a later one{}",
        target.name,
        ui::some_of(conflicts),
        if source.checkout.is_plain() { "" } else { &by_git }
    );
    Ok(work)
}

/// `typed` is a patch's path or its name. A name that no patch has is of no series yet.
fn resolve(
    places: &Places,
    sources: &[Source<'_>],
    typed: &Utf8Path,
) -> Result<(Option<Series>, String)> {
    let resolved = paths::resolve(typed)?;
    let mut by_path = Vec::new();
    for (series, folder) in places.folders() {
        if let Ok(inside) = resolved.strip_prefix(paths::resolve(folder)?) {
            by_path.push((Some(series), paths::with_slashes(inside)));
        }
    }
    // One series' folder may lie in the other's.
    if let Some(found) = by_path.into_iter().min_by_key(|(_, name)| name.len()) {
        return Ok(found);
    }
    let name = paths::with_slashes(&paths::tidy(typed));
    let has_it = |source: &&Source<'_>| source.patches.iter().any(|patch| patch.name == name);
    if let [only] = Vec::from_iter(sources.iter().filter(has_it))[..] {
        return Ok((Some(only.checkout.series), name));
    }
    let is_in_subfolder = typed.parent().is_some_and(|parent| places.patches.join(parent).is_dir());
    ensure!(
        typed.is_relative() && series::is_inside(&name) && is_in_subfolder,
        "`{typed}` lies outside `{}`\ngive the patch's name alone",
        places.patches
    );
    Ok((None, name))
}

impl Target {
    fn find(source: &Source<'_>, name: String) -> Result<Self> {
        let patches = &source.patches;
        let folder = source.checkout.places.folder(source.checkout.series)?;
        if let Some(position) = patches.iter().position(|patch| patch.name == name) {
            return Ok(Self {
                name,
                file: patches[position].file.name.clone(),
                position,
                is_new: false,
            });
        }
        if let Some(mail) = patches.iter().find(|patch| patch.file.name == name) {
            bail!(
                "{name} holds several commits\nname one of them, as in \"{}\", or save to a new patch",
                mail.name
            );
        }
        let path = folder.join(&name);
        let has_list = series::read_list(folder)?.is_some();
        ensure!(
            series::has_patch_name(&name) && series::is_inside(&name),
            "`{name}` is no name for a patch\nend it in .patch"
        );
        ensure!(
            !files::is_present(&path),
            "`{path}` exists, but is not in the series\nchoose another name"
        );
        ensure!(
            has_list || !name.contains('/'),
            "`{path}` would not be in the series\nleave out the folder"
        );
        // By its name, or last in a list.
        let position = patches.partition_point(|patch| has_list || patch.file.name < name);
        Ok(Self { file: name.clone(), name, position, is_new: true })
    }
}
