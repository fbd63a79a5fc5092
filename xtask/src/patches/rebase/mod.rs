//! Moving the source and its series to another commit.
//!
//! The series is replayed in memory, up to its end or to a conflict. Only then does the source move.
//! The series' own files change last, when every patch has gone through.

mod journal;
mod moves;
mod replay;

use anyhow::{Context, Result, bail, ensure};
use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::disk::{self, Rewrite, Rewrites};
use super::plan::{self, Goal, Plan};
use super::record::Record;
use super::series::{self, Entry, Patch};
use super::source::{Change, Source};
use super::stack::differing;
use super::store::Store;
use super::survey::Survey;
use super::{Places, REBASE_FOLDER, edition};
use crate::formats::digest::Sha256;
use crate::formats::patch::merge;
use crate::formats::text;
use crate::host::git::blobs::{Names, Tree};
use crate::host::git::compare::Comparer;
use crate::host::{git, paths, project};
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
    match (request, journal) {
        (Request::Onto(commit), None) => rebase.start(commit),
        (_, None) => {
            bail!("no rebase is under way\nstart one with {}", places.command("rebase COMMIT"))
        }
        (Request::Continue, Some(journal)) => rebase.resume(journal),
        (Request::Abort, Some(journal)) => rebase.abort(&journal),
        // The same command again, after an interrupt.
        (Request::Onto(commit), Some(journal))
            if !matches!(journal.phase, Phase::Stopped)
                && git::commit(&places.source, commit).as_ref() == Some(&journal.onto) =>
        {
            rebase.resume(journal)
        }
        (Request::Onto(_), Some(_)) => bail!(places.rebase_under_way()),
    }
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
            Record::read(places)?,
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
        let mut original = std::collections::BTreeMap::new();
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
            diffs: Vec::new(),
            phase: Phase::Writing,
        };
        journal.enter(Phase::Writing, &self.store)?;
        journal.moves.make(folder).with_context(|| places.rebase_under_way())?;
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
            journal.moves.make(&places.source).with_context(|| places.rebase_under_way())?;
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
            let diff = self.resolution(&old.entries[patch.entry], &replayed, stop)?;
            replayed.diffs.insert(patch.name.clone(), diff);
            replayed = replay.onto(&onto, replayed.diffs)?;
        }
        journal.phase = Phase::Writing;
        self.write(journal, &old, replayed)
    }

    /// The changes of the patch that we stopped at: all that the user's files have over the earlier patches.
    fn resolution(&self, entry: &Entry, replayed: &Replayed, stop: &Stop) -> Result<Vec<u8>> {
        let changes = self.source.all_changes(self.places)?;
        let edited =
            changes.into_iter().filter(|(_, change)| change.is_edit()).map(|(name, _)| name);
        let further =
            &Names::from_iter(edited.chain(stop.merged.tree.keys().cloned())) - &replayed.names;
        let mut written = replayed.tree.clone();
        written.extend(stop.merged.tree.clone());
        let files = self.source.read(&(&further | &replayed.names), &written)?;
        let mut before = replayed.tree.clone();
        before.extend(super::stack::part_of(&files.committed, &further));
        let changed = differing(&before, &files.now);
        for (name, file) in files.now.iter().filter(|(name, _)| changed.contains(*name)) {
            ensure!(
                !merge::adds_conflict_markers(
                    before.get(name).map_or(&[][..], |file| &file.bytes),
                    &file.bytes
                ),
                "`{}` still has conflict markers\nresolve them, and run {}",
                self.source.folder.join(name),
                self.places.command("rebase --continue")
            );
        }
        let [before, after] =
            [&before, &files.now].map(|tree| super::stack::part_of(tree, &changed));
        edition::diff(&Comparer::new()?, entry, &before, &after)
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
        replayed.tree.extend(super::stack::part_of(&files.committed, &former));
        disk::rewrite(&places.source, &self.source.rewrites(&files, &replayed.tree)?)
            .with_context(|| places.rebase_under_way())?;

        if let Some(Stop { position, merged, .. }) = stop {
            journal.enter(Phase::Stopped, &self.store)?;
            bail!(
                "{} conflicts with commit {}\n{}\nresolve that in {}, and run {}\nthe series is unchanged; {} restores the source",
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
        let mut publication = edition::rewrites(places, &old.entries, &entries)
            .with_context(|| places.rebase_under_way())?;
        edition::set_aside(places, &publication)?;
        publication.extend(new_base(places, &journal.onto)?);
        journal.enter(Phase::Publishing(self.store.put_rewrites(&publication)?), &self.store)?;
        self.publish(&journal)
    }

    fn publish(&self, journal: &Journal) -> Result<Rebased> {
        let places = self.places;
        let due = disk::still_due("".into(), journal.publication(&self.store)?);
        disk::rewrite("".into(), &due).with_context(|| places.rebase_under_way())?;
        let (merged, rewritten): (Vec<_>, Vec<_>) =
            journal.diffs(&self.store)?.into_iter().partition(|(_, diff)| diff.is_empty());
        self.store.remove()?;

        let (source, patches) = (Source::open(places)?, series::read(places)?);
        let survey = Survey::take(places, &source, &patches)?;
        Plan::unchanged(&survey).carry_out(&survey, Rewrites::new())?;
        for submodule in &journal.moves.left_behind {
            ui::warn(format!(
                "the submodule {submodule} has moved upstream, and is not at its new commit\nrun `git submodule update --init {submodule}` in the source"
            ));
        }
        let [merged, rewritten] = [merged, rewritten]
            .map(|diffs| diffs.iter().map(|(patch, _)| patch.to_string()).collect());
        Ok(Rebased {
            commit: journal.onto.clone(),
            aborted: false,
            rewritten,
            merged,
            submodules: journal.moves.submodules(),
        })
    }

    fn abort(&self, journal: &Journal) -> Result<Rebased> {
        let folder = &self.places.source;
        self.set_aside_changes(journal)?;
        disk::rewrite(
            "".into(),
            &disk::still_due("".into(), disk::reversed(journal.publication(&self.store)?)),
        )?;
        journal.moves.undo(folder, &self.store)?;
        let mut rewrites = Rewrites::new();
        for (name, original) in &journal.original {
            super::step::check_inside(name)?;
            rewrites.insert(
                name.clone(),
                Rewrite {
                    old: disk::read_file(folder, name)?,
                    new: self.store.get_file(*original)?,
                },
            );
        }
        disk::tidy(folder, rewrites.keys());
        rewrites.retain(|_, rewrite| rewrite.old != rewrite.new);
        disk::rewrite(folder, &rewrites)?;
        self.store.remove()?;
        Ok(Rebased {
            commit: git::commit(folder, "HEAD").unwrap_or_default(),
            aborted: true,
            ..Rebased::default()
        })
    }

    /// A forced checkout is about to overwrite whatever the user has done since the rebase began.
    fn set_aside_changes(&self, journal: &Journal) -> Result<()> {
        let changes = self.source.all_changes(self.places)?;
        let mut changed = Tree::new();
        for name in changes.iter().filter(|(_, change)| change.is_edit()).map(|(name, _)| name) {
            let original = journal
                .original
                .get(name)
                .map(|stored| self.store.get_file(*stored))
                .transpose()?;
            let file = disk::read_file(&self.source.folder, name).unwrap_or(None);
            if file != original.flatten() {
                changed.extend(file.map(|file| (name.clone(), file)));
            }
        }
        self.places.set_aside("the changed files", &changed)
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
    bail!(
        "the series must fit some commit to be moved from it, and does not fit the source's\n{}set `base` in xtask.toml to the commit that it is for, or check that out",
        super::listed(&Plan::new(survey, Goal::Series)?.conflicts)
    )
}

/// The settings with `commit` as their `base`, if they have one. All else in the file stays.
fn new_base(places: &Places, commit: &str) -> Result<Option<(Utf8PathBuf, Rewrite)>> {
    #[derive(Deserialize)]
    struct Settings {
        base: toml::Spanned<String>,
    }
    if places.base.is_none() {
        return Ok(None);
    }
    let path = paths::resolve(&places.root.join(project::SETTINGS_FILE))?;
    let rewrite = edition::rewrite_of(&path, |saved| {
        let mut text = text::decode(saved.unwrap_or_default())?;
        let value = toml::from_str::<Settings>(&text)?.base.span();
        let quote = if text[value.clone()].starts_with('\'') { '\'' } else { '"' };
        text.replace_range(value, &format!("{quote}{commit}{quote}"));
        Ok(Some(text.into_bytes()))
    })?;
    Ok(Some((path, rewrite)))
}
