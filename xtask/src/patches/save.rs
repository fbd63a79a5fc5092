//! Saving the user's edits as a patch of the series.
//!
//! The patch must lead from the files as the earlier patches leave them to files on which the later
//! patches give today's. Before it is written, the whole new series is tried on the base.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;
use xshell::cmd;

use super::plan::{self, Goal, Plan};
use super::series::{self, Entry, LIST_FILE};
use super::stack::Stack;
use super::step::{LARGEST_FILE, Step, Tree};
use super::survey::{Group, Scope, Survey, part};
use super::{PatchName, Places, Series, State, disk, infer};
use crate::formats::{line_ends, patch};
use crate::host::{files, git, os, paths, stage, stamp};
use crate::ui;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    pub file: Utf8PathBuf,
    /// The patch was there before.
    pub folded: bool,
    /// The edited files, and those among them that are new.
    pub files: Vec<String>,
    pub new_files: Vec<String>,
    /// The whole patch.
    pub diff: String,
    pub dry_run: bool,
}

pub fn save(places: &Places, named: &Utf8Path, dry_run: bool) -> Result<Saved> {
    places.check_folders()?;
    let _lock = (!dry_run).then(|| places.lock()).transpose()?;
    let mut entries = series::read_entries(places)?;
    let patches = series::parse(&entries, &places.source)?;
    let mut survey = Survey::take(places, &patches, Scope::Everything)?;
    let statuses =
        plan::statuses(&patches, &survey, &Plan::new(places, &survey, Goal::Series)?.conflicts)?;
    let behind: Vec<_> = statuses
        .iter()
        .filter(|patch| patch.state != State::Applied)
        .map(|patch| &patch.name)
        .collect();
    ensure!(
        behind.is_empty(),
        "the source is not up to date with {}\nrun `cargo xtask patches apply` first; it keeps your edits, but patches again a file that you have restored or removed\nto take a file out of a patch, delete its part of the patch",
        ui::some_of(behind)
    );
    add_other_edits(places, &mut survey)?;

    let is_edited = |group: &&Group| group.now != group.stack.patched;
    let in_llvm = |group: &Group| {
        places.llvm_patches.is_some()
            && group.files.iter().all(|file| file.starts_with(Series::Llvm.top()))
    };
    let has_only_llvm_edits = survey.groups.iter().filter(is_edited).all(in_llvm);
    let (name, file) = locate(places, named, &entries, has_only_llvm_edits)?;
    let is_taken = |group: &Group| in_llvm(group) == (name.series == Series::Llvm);
    let edits_of = |group: &Group| -> Vec<Utf8PathBuf> {
        group
            .files
            .iter()
            .filter(|file| group.now.get(*file) != group.stack.patched.get(*file))
            .cloned()
            .collect()
    };
    let edits: Vec<Utf8PathBuf> =
        survey.groups.iter().filter(|group| is_taken(group)).flat_map(edits_of).collect();
    let others: Vec<Utf8PathBuf> =
        survey.groups.iter().filter(|group| !is_taken(group)).flat_map(edits_of).collect();
    if !others.is_empty() {
        ui::warn(format!(
            "these edits belong to the other series, and are left for a patch there: {}",
            ui::some_of(others)
        ));
    }
    ensure!(
        !edits.is_empty(),
        "there is no edit to save: the source is as its commit and the series make it\nwhat you have committed there is no edit; export that with `git format-patch`"
    );
    // From here on, each group has the files that the new series must give.
    for group in survey.groups.iter_mut().filter(|group| !is_taken(group)) {
        group.now = group.stack.patched.clone();
    }

    let folded = file.exists();
    let list = places.folder(name.series)?.join(LIST_FILE);
    let at = place_in_series(&mut entries, &name, &file, list.is_file())?;
    let earlier: BTreeSet<PatchName> = series::parse(&entries[..at], &places.source)?
        .into_iter()
        .map(|patch| patch.name)
        .collect();
    let (before, after) = around(&survey.groups, &name, &earlier)?;
    let changes = diff(&before, &after, name.series.top())?;
    ensure!(
        !changes.is_empty(),
        "your edits undo all of {name}\nremove it from the series, and run `cargo xtask patches apply`"
    );
    let text = patch::parse(&patch::as_git_wrote_it(&entries[at].saved)?)?.with_changes(&changes);
    ensure!(
        entries[at].strip.is_none_or(|strip| strip <= 1),
        "`{list}` gives {name} the option -p2 or more\nsave to a new patch"
    );
    entries[at].saved = if folded { text } else { changes };
    let plan = prove(places, &survey, &entries, &name)?;

    let saved = Saved {
        files: edits.iter().map(|file| paths::with_slashes(file)).collect(),
        new_files: (survey.groups.iter())
            .flat_map(|group| {
                group.now.keys().filter(|file| !group.stack.patched.contains_key(*file))
            })
            .map(|file| paths::with_slashes(file))
            .collect(),
        diff: String::from_utf8_lossy(&entries[at].saved).into(),
        file,
        folded,
        dry_run,
    };
    if !dry_run {
        let listed = (list.is_file() && !folded)
            .then(|| files::read_text(&list, LARGEST_FILE))
            .transpose()?;
        let listed = listed
            .map(|text| {
                stage::StagedFile::new(&list, with_line(&text, &name.name).as_bytes(), None)
            })
            .transpose()?;
        stage::write_file(&saved.file, &entries[at].saved)?;
        listed.map(stage::StagedFile::publish).transpose()?;
        plan.carry_out(places, &survey)?;
    }
    Ok(saved)
}

/// Gives a group to each edited file that no patch touches, and to each group its true base.
fn add_other_edits(places: &Places, survey: &mut Survey) -> Result<()> {
    let touched: BTreeSet<Utf8PathBuf> =
        survey.groups.iter().flat_map(|group| group.files.clone()).collect();
    let Some(repository) = &survey.repository else {
        let mut newer = Vec::new();
        find_newer(&places.source, &places.source, survey.record.since, &mut newer)?;
        newer.retain(|file| !touched.contains(file));
        ensure!(
            newer.is_empty() && !survey.record.stack.steps.is_empty(),
            "the source has no git commit, so only edits of files that `apply` has patched can be saved, and not {}\n\
             make the unedited source a repository (git init, git add -A, git commit), and make the edits there",
            ui::some_of(newer)
        );
        return Ok(());
    };
    let (built, others): (Vec<_>, Vec<_>) =
        (repository.changed.keys()).filter(|file| !touched.contains(*file)).partition(|file| {
            places.rebuilds_bitcode && file.starts_with("ptx/lib") && file.extension() == Some("bc")
        });
    if !built.is_empty() {
        ui::warn(format!("left out what the `bitcode` program makes: {}", ui::some_of(built)));
    }
    survey.on_disk.extend(disk::read_files(&places.source, others.iter().copied())?);
    for file in others {
        let has_crlf =
            survey.on_disk.get(file).is_some_and(|file| line_ends::has_crlf(&file.bytes));
        if has_crlf && repository.stores_as_it_is(file)? {
            survey.line_ends.verbatim.insert(file.clone());
        }
        let files = BTreeSet::from([file.clone()]);
        let now = survey.line_ends.to_tree(part(&survey.on_disk, &files));
        survey.groups.push(Group { files, now, ..Group::default() });
    }
    let names = survey.groups.iter().flat_map(|group| &group.files).collect();
    let committed = survey.line_ends.to_tree(repository.committed(&names, &survey.on_disk)?);
    for group in &mut survey.groups {
        let committed = part(&committed, &group.files);
        // Some version of the series has been committed, so the commit is not its base.
        if group.stack.shows_in(&committed) {
            continue;
        }
        let base = infer::without_steps(&group.wanted, &committed)?;
        let (stack, conflicts) = Stack::build(base, &group.wanted)?;
        if let Some(conflict) = conflicts.first() {
            bail!(
                "{} does not fit the source's commit: {}\nit needs a change that is in no patch; commit that change first",
                conflict.step.patch,
                conflict.reason
            );
        }
        group.stack = stack;
    }
    Ok(())
}

/// The files below `folder` that were written after `time`.
fn find_newer(
    source: &Utf8Path,
    folder: &Utf8Path,
    time: i64,
    found: &mut Vec<Utf8PathBuf>,
) -> Result<()> {
    for entry in files::list(folder)?
        .into_iter()
        .filter(|entry| !entry.name.starts_with('.') && !files::is_litter(&entry.name))
    {
        if entry.kind.is_dir() && !entry.path.join("CACHEDIR.TAG").exists() {
            find_newer(source, &entry.path, time, found)?;
        } else if entry.kind.is_file() && stamp::modified(&entry.path) > time {
            found.push(entry.path.strip_prefix(source)?.into());
        }
    }
    Ok(())
}

/// `named` is a patch's name, or its path in the folder of a series.
fn locate(
    places: &Places,
    named: &Utf8Path,
    entries: &[Entry],
    prefers_llvm: bool,
) -> Result<(PatchName, Utf8PathBuf)> {
    let typed = paths::resolve(named)?;
    let mut inside = Vec::new();
    for (series, folder) in places.folders() {
        inside.extend(
            typed
                .strip_prefix(paths::resolve(folder)?)
                .ok()
                .map(|name| (series, paths::with_slashes(name))),
        );
    }
    let by_path = inside.into_iter().min_by_key(|(_, name)| name.len());
    let preferred =
        if prefers_llvm && places.llvm_patches.is_some() { Series::Llvm } else { Series::Zluda };
    let (series, name) = match by_path {
        Some(found) => found,
        None => {
            ensure!(
                named.file_name() == Some(named.as_str()),
                "`{named}` lies outside `{}`\ngive the patch's name alone",
                places.patches
            );
            let holders: Vec<Series> = entries
                .iter()
                .filter(|entry| entry.name == *named)
                .map(|entry| entry.series)
                .collect();
            (if let [only] = holders[..] { only } else { preferred }, named.to_string())
        }
    };
    let is_listed = entries.iter().any(|entry| entry.series == series && entry.name == name);
    ensure!(
        is_listed || series::has_patch_name(&name),
        "`{name}` is no name for a patch\nend it in .patch"
    );
    let file = places.folder(series)?.join(&name);
    Ok((PatchName { series, name }, file))
}

/// The index of the patch's entry, which is added if it is new: by its name, or last in a list.
fn place_in_series(
    entries: &mut Vec<Entry>,
    name: &PatchName,
    file: &Utf8Path,
    has_list: bool,
) -> Result<usize> {
    if let Some(at) =
        entries.iter().position(|entry| entry.series == name.series && entry.name == name.name)
    {
        let is_one = patch::commits(&patch::as_git_wrote_it(&entries[at].saved)?).len() == 1;
        ensure!(is_one, "{name} holds several commits\nsave to a new patch");
        ensure!(!file.is_symlink(), "`{file}` is a link\nsave to a new patch");
        return Ok(at);
    }
    ensure!(
        !files::is_present(file),
        "`{file}` exists, but is not in the series\nchoose another name"
    );
    ensure!(
        has_list || !name.name.contains('/'),
        "`{file}` would not be in the series\nleave out the folder"
    );
    let is_earlier = |entry: &Entry| {
        entry.series < name.series
            || entry.series == name.series && (has_list || entry.name < name.name)
    };
    let at = entries.partition_point(is_earlier);
    entries.insert(
        at,
        Entry { series: name.series, name: name.name.clone(), saved: Vec::new(), strip: None },
    );
    Ok(at)
}

/// The files just before the patch, and as they must be just after it.
fn around(
    groups: &[Group],
    name: &PatchName,
    earlier: &BTreeSet<PatchName>,
) -> Result<(Tree, Tree)> {
    let (mut before, mut after) = (Tree::new(), Tree::new());
    for Group { stack, now, .. } in groups {
        let count = stack.steps.iter().filter(|step| earlier.contains(&step.patch)).count();
        let own = stack.steps.iter().filter(|step| step.patch == *name).count();
        if own > 0 || *now != stack.patched {
            before.extend(stack.stages()?.swap_remove(count));
            match stack.take_off(count + own, now)? {
                Ok(tree) => after.extend(tree),
                Err(conflict) => bail!(in_the_way(name, &conflict.step)),
            }
        }
    }
    Ok((before, after))
}

fn in_the_way(name: &PatchName, later: &Step) -> String {
    format!(
        "your edit of {} cannot go into {name}: the later patch {} depends on those lines\nnothing was written; save it to that patch, or to a new one that comes after it",
        ui::some_of(later.files()),
        later.patch
    )
}

/// Applies the new series to the base, and fails unless that gives the files as they are.
fn prove(places: &Places, survey: &Survey, entries: &[Entry], name: &PatchName) -> Result<Plan> {
    let steps: Vec<Rc<Step>> =
        series::parse(entries, &places.source)?.into_iter().flat_map(|patch| patch.steps).collect();
    let base: Tree = survey.groups.iter().flat_map(|group| group.stack.base.clone()).collect();
    let tree: Tree = survey.groups.iter().flat_map(|group| group.now.clone()).collect();
    let (stack, conflicts) = Stack::build(base, &steps)?;
    if let Some(conflict) = conflicts.first() {
        bail!(in_the_way(name, &conflict.step));
    }
    if let Some(file) = tree
        .keys()
        .chain(stack.patched.keys())
        .find(|file| tree.get(*file) != stack.patched.get(*file))
    {
        let last = steps.iter().rfind(|step| step.files().any(|own| own == file));
        bail!(in_the_way(
            name,
            last.with_context(|| format!("a patch cannot hold your edit of `{file}`"))?
        ));
    }
    Ok(Plan { stack, tree, ..Plan::default() })
}

/// What `git diff` prints for the two trees, with paths that start at `top`.
fn diff(before: &Tree, after: &Tree, top: &Utf8Path) -> Result<Vec<u8>> {
    let scratch = files::Scratch::new()?;
    let (folder, output) = (scratch.path.join("files"), scratch.path.join("diff"));
    fs_err::create_dir(&folder)?;
    let sh = git::shell(&folder)?;
    // Neither the user's settings nor a .gitattributes among the files may change what is written.
    sh.set_var("GIT_CONFIG_GLOBAL", scratch.path.join("none"));
    sh.set_var("GIT_CONFIG_NOSYSTEM", "1");
    git::read(cmd!(sh, "git init --quiet"))?;
    sh.write_file(".git/info/attributes", "* -text -filter -ident !diff !working-tree-encoding\n")?;
    let mut ids = Vec::new();
    for tree in [before, after] {
        for (name, file) in tree {
            let path = folder.join(name.strip_prefix(top)?);
            sh.write_file(&path, &*file.bytes)?;
            fs_err::set_permissions(
                &path,
                os::with_executable(path.metadata()?.permissions(), file.is_executable),
            )?;
        }
        git::read(cmd!(sh, "git add --all --force"))?;
        ids.push(git::read(cmd!(sh, "git write-tree"))?);
        git::read(cmd!(sh, "git rm -r --quiet --force --ignore-unmatch ."))?;
    }
    git::read(cmd!(
        sh,
        "git diff --no-ext-diff --binary --find-renames --unified=3 --output={output} {ids...}"
    ))?;
    files::read(&output, LARGEST_FILE)
}

/// Adds a line to a text, with the line ends that it has.
fn with_line(text: &str, line: &str) -> String {
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { end };
    format!("{text}{gap}{line}{end}")
}
