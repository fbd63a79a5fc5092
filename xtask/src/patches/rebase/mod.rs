//! Moving the source and its series to another commit.
//!
//! The series is replayed in memory, up to its end or to a conflict. Only then does the source move.
//! The series' own files change last, when every patch has gone through.

mod journal;
mod moves;
mod replay;
mod resolution;

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use camino::Utf8Path;
use serde::Serialize;

use super::disk::{self, Rewrite, Rewrites};
use super::plan::{self, Goal, Plan};
use super::record::PatchRecord;
use super::series::{self, Entry, Patch};
use super::source::{Change, Source};
use super::stack::part_of;
use super::store::Store;
use super::survey::Survey;
use super::{Places, REBASE_FOLDER, clean, edition, step};
use crate::formats::digest::Sha256;
use crate::host::git;
use crate::host::git::blobs::{Names, Tree};
use crate::host::git::compare::Comparer;
use crate::ui;
use journal::{Journal, Phase};
use moves::Moves;
use replay::{Replay, Replayed, Stop};

pub enum Request {
    Onto(String),
    Continue,
    Abort,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rebased {
    /// The source's commit now.
    pub commit: String,
    pub aborted: bool,
    pub rewritten: Vec<String>,
    /// The patches that upstream has, which have left the series.
    pub merged: Vec<String>,
    /// Those that have left it because a resolution left nothing of them.
    pub dropped: Vec<String>,
    /// The submodules that were moved too.
    pub submodules: Vec<String>,
}

pub fn rebase(places: &Places, request: &Request) -> Result<Rebased> {
    let _lock = places.lock()?;
    let source = Source::open(places)?;
    ensure!(
        source.commit.is_some(),
        "the source has no git commit, so it cannot be moved\nuse a clone as the source"
    );
    let store = Store::open(git::own_path(&places.source, REBASE_FOLDER)?);
    let journal = store.exists().then(|| Journal::read(&store)).transpose()?;
    let mut rebase = Rebase { places, source, store };
    let result = match (request, journal) {
        (Request::Onto(commit), None) => rebase.start(commit),
        (_, None) => {
            bail!("no rebase is under way\nstart one with {}", places.command("rebase COMMIT"))
        }
        (Request::Abort, Some(journal)) => rebase.abort(journal),
        (_, Some(Journal { phase: Phase::Aborting, .. })) => bail!(
            "the rebase was being given up\nfinish that with {}",
            places.command("rebase --abort")
        ),
        (Request::Continue, Some(journal)) => rebase.resume(journal),
        // The same command again, after an interrupt.
        (Request::Onto(commit), Some(journal))
            if !matches!(journal.phase, Phase::Stopped)
                && git::commit(&places.source, commit).as_ref() == Some(&journal.onto) =>
        {
            rebase.resume(journal)
        }
        (Request::Onto(_), Some(_)) => bail!(places.rebase_under_way()),
    };
    // Whatever went wrong, the user must learn that there is a way back.
    result.map_err(|error| match format!("{error:#}") {
        said if rebase.store.exists() && !said.contains("rebase --") => {
            anyhow!("{said}\n{}", places.rebase_under_way())
        }
        _ => error,
    })
}

struct Rebase<'a> {
    places: &'a Places,
    source: Source,
    store: Store,
}

/// The series as it was when the rebase began.
struct OldSeries {
    entries: Vec<Entry>,
    patches: Vec<Patch>,
    digest: Sha256,
}

impl OldSeries {
    fn read(places: &Places) -> Result<Self> {
        let entries = series::read_entries(places)?;
        let contents =
            entries.iter().map(|entry| (&entry.name, entry.strip, Sha256::of(&entry.saved)));
        let digest = Sha256::of_value(&Vec::from_iter(contents))?;
        Ok(Self { patches: series::parse(&entries, &places.source)?, entries, digest })
    }

    fn replay<'a>(&'a self, source: &'a Source, origin: &'a str) -> Result<Option<Replay<'a>>> {
        Replay::from(source, &self.entries, &self.patches, origin)
    }
}

impl Rebase<'_> {
    fn start(&mut self, commit: &str) -> Result<Rebased> {
        let (places, source) = (self.places, &self.source);
        let folder = &source.folder;
        let onto = git::commit(folder, commit).with_context(|| {
            format!("the source has no commit `{commit}`\nrun `git fetch` in `{folder}`")
        })?;
        plan::finish_killed_run(places)?;
        let old = OldSeries::read(places)?;
        let changes = source.all_changes(places)?;
        let survey = Survey::with_changes(
            places,
            source,
            &old.patches,
            PatchRecord::read(places)?,
            changes,
            &Names::new(),
        )?;
        let edits = survey.edits();
        ensure!(
            edits.is_empty(),
            "the source has unsaved edits: {}\nkeep them with {}, or undo them",
            ui::some_of(edits),
            places.command("save FILE")
        );
        if let Some(why) = survey.moved_submodule() {
            bail!(why);
        }
        let (origin, replayed) = replay_from_origin(&survey, &old, &onto)?;

        let ours = &survey.names() | &replayed.names;
        let mut moves = Moves::plan(
            places,
            source.commit.as_deref().unwrap_or("HEAD"),
            &onto,
            &survey.names(),
        )?;
        moves.keep_indexes(folder, &mut self.store)?;
        let built = survey.changes.iter().filter(|(_, change)| **change == Change::Built);
        let mut original = BTreeMap::new();
        for name in ours.iter().chain(built.map(|(name, _)| name)) {
            original.insert(
                name.clone(),
                self.store.put_file(disk::read_file(folder, name)?.as_ref())?,
            );
        }
        moves.note_departure();
        let version = journal::FORMAT_VERSION;
        let mut journal = Journal {
            version,
            series: old.digest,
            origin,
            onto,
            moves,
            original,
            ignored: source.ignored()?,
            diffs: Vec::new(),
            resolved: Vec::new(),
            phase: Phase::Writing,
        };
        journal.enter(Phase::Writing, &self.store)?;
        journal.moves.make(folder)?;
        self.write(journal, &old, replayed)
    }

    fn resume(&mut self, mut journal: Journal) -> Result<Rebased> {
        if matches!(journal.phase, Phase::Publishing(_)) {
            return self.publish(&journal);
        }
        let (places, abort) = (self.places, self.places.command("rebase --abort"));
        let old = OldSeries::read(places)?;
        ensure!(
            old.digest == journal.series,
            "the series in `{}` is not as it was when the rebase began\nundo that change, or give the rebase up with {abort}",
            places.patches
        );
        if matches!(journal.phase, Phase::Writing) {
            self.set_aside_changes(&journal)?;
            journal.moves.make(&places.source)?;
        }
        let onto = journal.onto.clone();
        ensure!(
            git::commit(&places.source, "HEAD").as_ref() == Some(&onto),
            "the source has left commit {onto}\nrun `git reset {onto}` there, which keeps your files, or give the rebase up with {abort}"
        );
        let origin = journal.origin.clone();
        let replay = old.replay(&self.source, &origin)?.with_context(|| {
            format!("the series no longer fits {origin}\ngive the rebase up with {abort}")
        })?;
        let mut replayed = replay.onto(&onto, journal.diffs(&self.store)?)?;
        if let (Phase::Stopped, Some(stop)) = (&journal.phase, &replayed.stop) {
            let patch = &old.patches[stop.position];
            let [before, after] =
                resolution::read(places, &self.source, &self.edited(&journal)?, &replayed, stop)?;
            let diff =
                edition::diff(&Comparer::new()?, &old.entries[patch.entry], &before, &after)?;
            journal.resolved.push(patch.name.clone());
            replayed.diffs.insert(patch.name.clone(), diff);
            replayed = replay.onto(&onto, replayed.diffs)?;
        }
        journal.phase = Phase::Writing;
        self.write(journal, &old, replayed)
    }

    /// Writes what has been replayed into the source, which is at the new commit. Then stops or publishes.
    fn write(
        &mut self,
        mut journal: Journal,
        old: &OldSeries,
        mut replayed: Replayed,
    ) -> Result<Rebased> {
        let places = self.places;
        journal.set_diffs(&replayed.diffs, &mut self.store)?;
        journal.enter(Phase::Writing, &self.store)?;
        let stop = replayed.stop.take();
        if let Some(stop) = &stop {
            replayed.replace(&stop.names, stop.merged.tree.clone());
        }
        // A patch that has left the series may have made a file, which no checkout removes.
        let former =
            journal.original.keys().filter(|name| !places.is_built(name)).cloned().collect();
        let former = &former - &replayed.names;
        let files = self.source.read(&(&former | &replayed.names), &replayed.tree)?;
        replayed.tree.extend(part_of(&files.committed, &former));
        disk::rewrite(&places.source, &self.source.rewrites(&files, &replayed.tree)?)?;

        if let Some(Stop { position, merged, .. }) = stop {
            journal.enter(Phase::Stopped, &self.store)?;
            bail!(
                "{} conflicts with commit {}\n{}\nresolve that in {}, and run {}\na binary or removed file has no markers: make it as you want it\nthe series is unchanged; {} restores the source",
                old.patches[position].name,
                journal.onto,
                merged.causes.join("\n"),
                ui::some_of(
                    merged.conflicts.iter().map(|name| format!("`{}`", places.source.join(name)))
                ),
                places.command("rebase --continue"),
                places.command("rebase --abort")
            );
        }
        let entries = edition::with_diffs(&old.entries, &old.patches, &replayed.diffs)?;
        let mut publication = edition::rewrites(places, &old.entries, &entries)?;
        edition::set_aside(places, &publication)?;
        publication.extend(edition::new_base(places, &journal.onto)?);
        journal.enter(Phase::Publishing(self.store.put_rewrites(&publication)?), &self.store)?;
        self.publish(&journal)
    }

    fn publish(&self, journal: &Journal) -> Result<Rebased> {
        let places = self.places;
        let due = disk::still_due("".into(), journal.publication(&self.store)?);
        disk::rewrite("".into(), &due)?;
        let mut done = Rebased {
            commit: journal.onto.clone(),
            submodules: journal.moves.submodules(),
            ..Rebased::default()
        };
        for (patch, diff) in journal.diffs(&self.store)? {
            let list = match diff.is_empty() {
                false => &mut done.rewritten,
                true if journal.resolved.contains(&patch) => &mut done.dropped,
                true => &mut done.merged,
            };
            list.push(patch.to_string());
        }
        self.store.remove()?;

        let (source, patches) = (Source::open(places)?, series::read(places)?);
        let survey = Survey::take(places, &source, &patches)?;
        Plan::unchanged(&survey).carry_out(&survey, Rewrites::new())?;
        for submodule in &journal.moves.left_behind {
            ui::warn(format!(
                "the submodule {submodule} has moved upstream, and is not at its new commit\nrun `git submodule update --init {submodule}` in the source"
            ));
        }
        Ok(done)
    }

    fn abort(&self, mut journal: Journal) -> Result<Rebased> {
        let folder = &self.places.source;
        let set_aside = self.set_aside_changes(&journal)?;
        let published = disk::reversed(journal.publication(&self.store)?);
        disk::rewrite("".into(), &disk::still_due("".into(), published))?;
        journal.enter(Phase::Aborting, &self.store)?;
        journal.moves.undo(folder, &self.store)?;

        // No checkout removes a file that was made for a resolution.
        let mut original = BTreeMap::from_iter(
            (&self.edited(&journal)? & &set_aside).into_iter().map(|name| (name, None)),
        );
        original.extend(journal.original);
        let mut rewrites = Rewrites::new();
        for (name, stored) in original {
            step::check_inside(&name)?;
            let rewrite =
                Rewrite { old: disk::read_file(folder, &name)?, new: self.store.get_file(stored)? };
            rewrites.insert(name, rewrite);
        }
        disk::tidy(folder, rewrites.keys());
        rewrites.retain(|_, rewrite| rewrite.old != rewrite.new);
        disk::rewrite(folder, &rewrites)?;
        self.store.remove()?;
        let commit = git::commit(folder, "HEAD").unwrap_or_default();
        Ok(Rebased { commit, aborted: true, ..Rebased::default() })
    }

    /// The files that differ from the commit. One that git ignored before the move is no edit now.
    fn edited(&self, journal: &Journal) -> Result<Names> {
        let mut changes = self.source.all_changes(self.places)?;
        let was_ignored =
            |name: &Utf8Path| name.ancestors().any(|path| journal.ignored.contains(path));
        changes.retain(|name, change| {
            change.is_edit() && !(*change == Change::New && was_ignored(name))
        });
        Ok(changes.into_keys().collect())
    }

    /// A forced checkout is about to overwrite whatever the user has done since the rebase began.
    /// Returns the files that are kept.
    fn set_aside_changes(&self, journal: &Journal) -> Result<Names> {
        let mut changed = Tree::new();
        for name in self.edited(journal)? {
            let original = self.store.get_file(journal.original.get(&name).copied().flatten())?;
            let file = disk::read_file(&self.source.folder, &name).unwrap_or(None);
            if file != original {
                changed.extend(file.map(|file| (name, file)));
            }
        }
        self.places.set_aside("the changed files", &changed)?;
        Ok(changed.into_keys().collect())
    }
}

/// The series is for `base`. Without that it fits the source's commit, or the one that it was last applied on.
fn replay_from_origin(
    survey: &Survey<'_>,
    old: &OldSeries,
    onto: &str,
) -> Result<(String, Replayed)> {
    let (places, source) = (survey.places, survey.source);
    let named = [&places.base, &survey.record.commit, &source.commit];
    for origin in named.into_iter().flatten().filter_map(|name| git::commit(&source.folder, name)) {
        if let Some(replay) = old.replay(source, &origin)? {
            let replayed = replay.onto(onto, edition::Diffs::new())?;
            return Ok((origin, replayed));
        }
    }
    clean::other_base(survey)?;
    let conflicts = Plan::new(survey, Goal::Series)?.conflicts;
    bail!(
        "the series must fit some commit to be moved from it, and these patches do not fit the source's: {}\nset `base` in xtask.toml to the commit that they are for, or check that out",
        ui::some_of(conflicts.keys())
    )
}
