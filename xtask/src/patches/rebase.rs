//! Moving the source and its series to another commit, by `git rebase`.
//!
//! Git works on a detached HEAD, so no branch moves, and the series is written only when git has finished.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use xshell::{Cmd, cmd};

use super::checkout::{Checkout, folders_of};
use super::export::Draft;
use super::selection::IN_LFS;
use super::series::{self, LARGEST_FILE};
use super::source::Source;
use super::stack::{self, Stack};
use super::{Goal, Places, Series, TOP_REF, head, submodules, switch};
use crate::formats::patch::{self, diff};
use crate::host::git::repository::{Access, Id, Paths};
use crate::host::git::trees::nul_separated;
use crate::host::{files, os, paths, project, stage};
use crate::ui;

pub enum Request {
    Onto(String),
    Continue,
    Abort,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rebased {
    /// The source's floor now.
    pub commit: String,
    pub aborted: bool,
    pub rewritten: Vec<String>,
    /// The patches that upstream has, which have left the series.
    pub merged: Vec<String>,
    /// Those that have left it because they were skipped, or a resolution left nothing of them.
    pub dropped: Vec<String>,
    /// The submodules that were moved too.
    pub submodules: Vec<String>,
}

/// What we keep beside git's state while it waits for the user. They are gone while git runs: after a
/// kill, `git rebase --continue` could pass over the commit that it was working on.
#[derive(Default, Serialize, Deserialize)]
struct Notes {
    /// The branch or commit that was checked out.
    from: Option<String>,
    /// The top of the stack that is being moved, if we built that from the series.
    built: Option<String>,
    /// The patches that have had a conflict.
    stops: Vec<String>,
}

pub fn rebase(places: &Places, request: &Request) -> Result<Rebased> {
    let _lock = places.lock()?;
    let mut done = Rebased::default();
    let finished = match request {
        Request::Onto(name) => {
            let sources = Source::open_all(places, Access::Write)?;
            sources.iter().try_for_each(ensure_ready)?;
            start(&sources[0], name, &mut done)?;
            Some(Series::Zluda)
        }
        Request::Continue => Some(resume(&under_way(places)?, &mut done)?),
        Request::Abort => {
            abort(&under_way(places)?)?;
            done.aborted = true;
            None
        }
    };
    let main = Checkout::open(places, Series::Zluda, Access::Read)?;
    let head = main.head.as_ref().context("the source has no commit")?;
    done.commit = Stack::read(&main.git, head, None)?.map_or(head.clone(), |stack| stack.floor).0;
    if finished == Some(Series::Zluda) && places.llvm_patches.is_some() {
        let places = Places { base: Some(done.commit.clone()), ..places.clone() };
        follow_with_llvm(&places, &mut done).with_context(|| {
            format!(
                "ZLUDA is rebased, and LLVM is not yet; {} takes it up again",
                places.command("rebase HEAD")
            )
        })?;
    }
    Ok(done)
}

fn follow_with_llvm(places: &Places, done: &mut Rebased) -> Result<()> {
    let sources = Source::open_all(places, Access::Write)?;
    let Some(llvm) = sources.get(1) else { return Ok(()) };
    // LLVM takes hours to build, so none of its files is touched for nothing.
    let is_on_base = |base: &&Id| *base == llvm.floor() && llvm.misfits.is_empty();
    match llvm.base.as_ref().filter(|base| !is_on_base(base)) {
        Some(base) => start(llvm, &base.0, done)?,
        None => return switch::switch(&sources[1..], Goal::Series),
    }
    done.submodules.push(Series::Llvm.prefix().trim_end_matches('/').into());
    Ok(())
}

fn ensure_ready(source: &Source<'_>) -> Result<()> {
    source.checkout.ensure_idle(None)?;
    let edits = source.edits()?.files;
    ensure!(
        edits.is_empty(),
        "the source has unsaved edits: {}\nkeep them with {}, or run `git stash -u` in `{}`",
        ui::some_of(edits.iter().map(|path| source.checkout.shown(path))),
        source.checkout.places.command("save FILE"),
        source.git().folder
    );
    Ok(())
}

fn start(source: &Source<'_>, name: &str, done: &mut Rebased) -> Result<()> {
    let git = source.git();
    let checkout = &source.checkout;
    let floor = source.floor();
    ensure!(
        !checkout.is_plain(),
        "the source has no git commit, so it cannot be moved\nuse a clone as the source"
    );
    let named = git.find_commit(name)?;
    let named = named.with_context(|| {
        format!("the source has no commit `{name}`\nrun `git fetch` in `{}`", git.folder)
    })?;
    let target = Stack::read(git, &named, source.base.as_ref())?.map_or(named, |stack| stack.floor);
    let old = stack_to_move(source, &target)?;
    head::ensure_no_orphan(checkout, &source.head.id)?;
    if let Some(lost) = head::find_orphan(git, &[&floor.0], &target)? {
        let lost = lost.short();
        bail!(
            "commit {lost} is in no patch, and would be left on no branch\nkeep it with `git branch NAME {lost}` in `{}`",
            git.folder
        );
    }
    if !git.is_ancestor(floor, &target)? {
        ui::warn(format!("the source was on {floor}, which has commits that {name} lacks"));
    }
    ensure_no_ignored_file_is_lost(source, &[&target, &old.top().tree])?;
    // A download that fails would stop git halfway.
    let changed = git.differences(floor, &target)?.into_iter().filter(|entry| !entry.is_removed);
    let large = git.in_lfs(&target, &changed.map(|entry| entry.path).collect())?;
    git.check_out(&target, &large, &git.scratch.path.join("trial"))?;

    checkout.restore_bitcode()?;
    if let Some(by_hand) = source.applied.as_ref().filter(|stack| stack.top().id != source.head.id)
    {
        head::settle(checkout, by_hand)?;
    }
    let new_start = source.builder().start(&target)?.start.id;
    let old_start = &old.start.id;
    let top = &old.top().id;
    let built = (!source.has_users_commits()).then(|| top.0.clone());
    let notes = Notes { from: Some(head::place(git)?), built, stops: Vec::new() };
    let rebase = cmd!(
        git.sh,
        "git rebase --merge --force-rebase --no-autosquash --no-autostash --no-fork-point
            --no-keep-empty --empty=drop --onto {new_start} {old_start} {top}"
    );
    finish(checkout, &run(checkout, rebase, notes)?, done)
}

/// Git overwrites an ignored file without a word, if one of these trees has a file in its place.
fn ensure_no_ignored_file_is_lost(source: &Source<'_>, trees: &[&Id]) -> Result<()> {
    let git = source.git();
    let mut taken = Paths::new();
    for tree in trees {
        let changes = git.differences(&source.here().tree, tree)?;
        for new in changes.iter().filter(|change| change.is_added && !change.is_submodule) {
            let is_file = |folder: &&str| git.folder.join(folder).is_file();
            let places = folders_of(&new.path).filter(is_file).chain([&*new.path]);
            taken.extend(
                places.filter(|path| files::is_present(&git.folder.join(path))).map(String::from),
            );
        }
    }
    taken.retain(|path| !source.checkout.is_built(path));
    if taken.is_empty() {
        return Ok(());
    }
    let lost = git.fields(cmd!(git.sh, "git ls-files -z --others -- {taken...}"))?;
    ensure!(
        lost.is_empty(),
        "the rebase would overwrite files that git does not track: {}\nmove them away from `{}`",
        ui::some_of(lost),
        git.folder
    );
    Ok(())
}

/// The user's commits go along. Without any, the series is built on a commit that it is for.
fn stack_to_move(source: &Source<'_>, target: &Id) -> Result<Stack> {
    let applied = source.last.iter().flat_map(Stack::marks).map(|mark| mark.sha256);
    if source.has_users_commits()
        && applied.eq(source.patches.iter().map(|patch| patch.file.sha256))
    {
        return source.applied_or_empty();
    }
    source.ensure_exported()?;
    let last_floor = source.last.iter().map(|last| &last.floor);
    let mut first_misfits = None;
    for floor in source.base.iter().chain([source.floor()]).chain(last_floor) {
        let (stack, misfits) = source.builder().build(floor, &source.patches)?;
        // A patch that the floor has is taken out as merged, which is true only if the target has that floor.
        if misfits.is_empty()
            && (stack.committed().is_empty() || source.git().is_ancestor(floor, target)?)
        {
            return Ok(stack);
        }
        first_misfits.get_or_insert(misfits);
    }
    source.ensure_fit(&first_misfits.unwrap_or_default())?;
    bail!(
        "the source's commit has patches of the series, and {target} does not have that commit\nset `base` in xtask.toml to one without them"
    )
}

/// The checkout in which git is rebasing, or has finished before the series was written.
fn under_way(places: &Places) -> Result<Checkout<'_>> {
    let mut finished = None;
    for (series, _) in places.folders().filter(|(series, _)| places.repository(*series).is_dir()) {
        let checkout = Checkout::open(places, series, Access::Write)?;
        if checkout.rebase_folder().exists() {
            return Ok(checkout);
        }
        let last = stack_at(&checkout, TOP_REF)?;
        if stack_at(&checkout, "HEAD")?.is_some_and(|work| work.is_half_rebased(last.as_ref())) {
            finished.get_or_insert(checkout);
        }
    }
    finished.with_context(|| {
        format!("no rebase is under way\nstart one with {}", places.command("rebase COMMIT"))
    })
}

fn stack_at(checkout: &Checkout<'_>, name: &str) -> Result<Option<Stack>> {
    checkout.git.find_commit(name)?.map_or(Ok(None), |top| Stack::read(&checkout.git, &top, None))
}

/// Takes the files as the resolution. Returns the series that is now rebased.
fn resume(checkout: &Checkout<'_>, done: &mut Rebased) -> Result<Series> {
    let git = &checkout.git;
    let head = checkout.head.as_ref().context("the source has no commit")?;
    let Some(notes) = files::read_json::<Notes>(&checkout.rebase_notes(), files::MIB) else {
        checkout.ensure_idle(None)?;
        head::ensure_no_orphan(checkout, head)?;
        return finish(checkout, &Notes::default(), done).map(|()| checkout.series);
    };
    if checkout.rebase_folder().join("stopped-sha").exists() {
        let mut changed = checkout.changed_files();
        changed.retain(|path| !git.folder.join(path).is_dir());
        ensure_resolved(checkout, head, &changed)?;
        let new = Vec::from_iter(changed.iter().filter(|path| checkout.is_untracked(path)));
        if !new.is_empty() {
            ui::note(format_args!("the resolution takes in new files: {}", ui::some_of(new)));
        }
        git.feed(
            cmd!(git.sh, "git update-index --add --remove -z --stdin"),
            &nul_separated(changed),
        )?;
    }
    checkout.restore_bitcode()?;
    fs_err::remove_file(checkout.rebase_notes())?;
    let notes = run(checkout, cmd!(git.sh, "git rebase --continue"), notes)?;
    finish(checkout, &notes, done).map(|()| checkout.series)
}

fn ensure_resolved(checkout: &Checkout<'_>, head: &Id, changed: &Paths) -> Result<()> {
    let folder = &checkout.git.folder;
    let has_markers = |path: &&String| {
        let bytes = files::read_regular(&folder.join(path), LARGEST_FILE).unwrap_or_default();
        patch::lines(&bytes).into_iter().any(diff::is_conflict_marker)
    };
    // A file that the user has added is taken at their word.
    let unresolved = changed.iter().filter(|path| !checkout.dirty[*path].ends_with(' '));
    let marked = Vec::from_iter(unresolved.filter(has_markers));
    ensure!(
        marked.is_empty(),
        "conflict markers are left in {}\nresolve them, or run {}",
        ui::some_of(marked),
        checkout.places.command("rebase --abort")
    );
    if let Some(large) = checkout.git.in_lfs(head, changed)?.first() {
        bail!(
            "{large} has changed, but {IN_LFS}\nrun `git checkout HEAD -- {}` in `{folder}`",
            os::quote(large)
        );
    }
    Ok(())
}

/// Runs git's rebase to its end, or fails with the way on.
fn run(checkout: &Checkout<'_>, rebase: Cmd<'_>, mut notes: Notes) -> Result<Notes> {
    let git = &checkout.git;
    let places = checkout.places;
    let answer = git.attempt(rebase)?;
    if answer.ending.succeeded() {
        return Ok(notes);
    }
    let said = String::from_utf8_lossy(&answer.stdout) + "\n" + &*answer.stderr;
    let conflicts = Vec::from_iter(said.lines().filter(|line| line.starts_with("CONFLICT")));
    let stopped = git.find_commit("REBASE_HEAD")?.filter(|_| !conflicts.is_empty());
    let problem = match stopped.map(|id| git.commit_at(&id)).transpose()? {
        Some(commit) => {
            let name = stack::marks(&commit).into_iter().next().map(|mark| mark.name);
            let name = name.unwrap_or(format!("your commit {}", commit.id.short()));
            let shown = checkout.series.named(&name);
            notes.stops.push(name);
            format!(
                "{shown} conflicts with the new commit\n{}\nresolve that in `{}`; a binary or removed file has no markers, so make it as you want it",
                conflicts.join("\n"),
                git.folder
            )
        }
        None => format!("git could not rebase: it {}\n{}", answer.ending, said.trim()),
    };
    ensure!(checkout.rebase_folder().exists(), "{problem}");
    let [go_on, give_up] =
        ["rebase --continue", "rebase --abort"].map(|action| places.command(action));
    // With any other status, it has died in the middle of a step.
    ensure!(answer.ending.code() == Some(1), "{problem}\nrun {give_up}");
    stage::write_json(&checkout.rebase_notes(), &notes)?;
    bail!(
        "{problem}\nthen run {go_on}; until then the series is unchanged, and {give_up} restores the source"
    )
}

/// Writes the series and `base` from the stack that git has made.
fn finish(before: &Checkout<'_>, notes: &Notes, done: &mut Rebased) -> Result<()> {
    let Checkout { places, series, .. } = *before;
    let checkout = Checkout::open(places, series, Access::Write)?;
    let work = stack_at(&checkout, "HEAD")?
        .context("HEAD has lost the series' start commit\n`git reflog` has it")?;
    let old = series::read(places, series)?;
    let last = stack_at(&checkout, notes.built.as_deref().unwrap_or(TOP_REF))?;
    let draft = Draft::new(&checkout, &old, last.as_ref(), &work).with_context(|| {
        format!(
            "git has rebased, but the series is not written; {} tries that again",
            places.command("rebase --continue")
        )
    })?;
    draft
        .publish(|| if series == Series::Zluda { set_base(places, &work.floor) } else { Ok(()) })?;

    let shown = |name: &String| series.named(name).to_string();
    done.rewritten.extend(draft.rewritten.iter().map(shown));
    for patch in old.iter().filter(|patch| draft.dropped.contains(&patch.name)) {
        // If the user has finished the rebase with git, they may have skipped it, and only the files tell.
        let is_merged = match notes.from {
            Some(_) => !notes.stops.contains(&patch.name),
            None => stack::without_patch(&checkout.git, &work.start.tree, patch)?.is_some(),
        };
        if is_merged { &mut done.merged } else { &mut done.dropped }.push(shown(&patch.name));
    }
    done.submodules.extend(submodules::follow(
        &checkout,
        &work.top().tree,
        &checkout.submodules(),
    )?);
    Ok(())
}

/// Changes that one value of the settings, if they have it.
fn set_base(places: &Places, commit: &Id) -> Result<()> {
    #[derive(Deserialize)]
    struct Settings {
        base: toml::Spanned<String>,
    }
    if places.base.is_none() {
        return Ok(());
    }
    let path = paths::resolve(&places.root.join(project::SETTINGS_FILE))?;
    let mut text = files::read_text(&path, files::MIB)?;
    let value = toml::from_str::<Settings>(&text)?.base.span();
    let quote = if text[value.clone()].starts_with('\'') { '\'' } else { '"' };
    text.replace_range(value, &format!("{quote}{commit}{quote}"));
    stage::write_file_synced(&path, text.as_bytes())
}

fn abort(checkout: &Checkout<'_>) -> Result<()> {
    let git = &checkout.git;
    ensure!(
        checkout.rebase_folder().exists(),
        "git has finished the rebase\nwrite the series with {}",
        checkout.places.command("rebase --continue")
    );
    let notes = files::read_json::<Notes>(&checkout.rebase_notes(), files::MIB).unwrap_or_default();
    let changed = checkout.changed_files();
    let kept = changed.iter().filter(|path| git.folder.join(path).is_file());
    checkout.set_aside("the changed files", &git.folder, kept)?;
    git.read(cmd!(git.sh, "git rebase --abort")).map_err(|error| {
        anyhow::anyhow!("{error:#}\nif that does not mend it, run `git rebase --quit` and `git reset --hard` in `{}`", git.folder)
    })?;
    if let Some(from) = notes.from {
        git.read(cmd!(git.sh, "git checkout --quiet {from} --"))?;
    }
    Ok(())
}
