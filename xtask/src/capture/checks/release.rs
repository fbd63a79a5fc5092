//! What a release must be besides: made from upstream and the series alone, without the capture patch.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::cmd;

use super::source::{self, REPLAY_FILE};
use crate::capture::inputs::upstream::Upstream;
use crate::capture::inputs::{Inputs, name_from, unread};
use crate::capture::settings::Settings;
use crate::formats::rust_source::Verdict;
use crate::host::git::repository::{Access, Id, Repository};
use crate::host::problems::Problems;
use crate::host::{files, git, paths};
use crate::patches::{self, Status};
use crate::ui;

pub fn check(settings: &Settings, inputs: &Inputs, status: &Status, problems: &mut Problems) {
    let Settings { source, patches: places, .. } = settings;
    let marker = problems.check(source::judge_marker(settings)).flatten();
    if marker.is_some_and(|verdict| !matches!(verdict, Verdict::Missing)) {
        problems.add(format!(
            "a release must not have the capture marker, and `{}` has it\n\
             leave the capture patch out of the series: run `cargo xtask patches revert`, move it out of `{}`, and apply any others",
            source.join(REPLAY_FILE),
            places.patches
        ));
    }
    let Some(floor) = inputs.floors.get(source) else {
        return problems.add(format!(
            "`{source}` is no git repository with a commit, so nothing shows that it has only the series\n\
             run `cargo xtask patches revert`, `git init` there and commit the source without your edits, and apply again"
        ));
    };
    if places.base.is_none() {
        problems.check(check_is_upstreams(source, floor));
    }
    let checked = patches::check_all_is_saved(places, problems);
    problems.check(checked);
    problems.check(check_other_repositories(settings, inputs, status));
}

/// Without `base`, a commit of the user's below the series would pass for upstream's.
fn check_is_upstreams(source: &Utf8Path, floor: &Id) -> Result<()> {
    let git = Repository::open(source, Access::Read)?;
    let fetched = |options: &[&str]| {
        git.read(cmd!(git.sh, "git for-each-ref --count=1 {options...} refs/remotes"))
    };
    // A first commit has none of the user's below it.
    if fetched(&[])?.is_empty() && git.commit_at(floor)?.parents.is_empty() {
        ui::warn(format!(
            "`base` is not set, and the source has no remote, so all up to commit {floor} counts as upstream's"
        ));
        return Ok(());
    }
    ensure!(
        !fetched(&["--contains", &floor.0])?.is_empty(),
        "the series lies on commit {floor}, which no branch of a remote has\nset `base` in xtask.toml to upstream's commit"
    );
    Ok(())
}

/// Those that have no series must be as upstream records them, whatever `unread` says.
fn check_other_repositories(settings: &Settings, inputs: &Inputs, status: &Status) -> Result<()> {
    let Settings { source, patches: places, .. } = settings;
    let repositories = repositories(source, inputs)?;
    let has_series = |folder: &Utf8PathBuf| places.repositories().any(|with| with == *folder);
    let Upstream { floors, changes } =
        Upstream::compare(&Vec::from_iter(repositories.clone()), places.base.as_deref())?;
    let is_moved_by_patch = |folder: &Utf8PathBuf| {
        status
            .moved
            .get(&name_from(source, folder))
            .is_some_and(|commit| floors.get(folder) == Some(commit))
    };
    let is_unsaved =
        |file: &Utf8PathBuf| match repositories.iter().rfind(|folder| file.starts_with(folder)) {
            Some(folder) if folder == file => !is_moved_by_patch(folder),
            Some(folder) => !has_series(folder) && !unread::is_of_an_editor(file),
            None => false,
        };
    let mut unsaved = Vec::from_iter(changes.into_keys().filter(is_unsaved));
    for folder in repositories.iter().filter(|folder| !has_series(folder)) {
        let unwatched = Repository::open(folder, Access::Read)?.unwatched_files()?;
        unsaved.extend(unwatched.iter().map(|file| folder.join(file)));
    }
    ensure!(
        unsaved.is_empty(),
        "the series lacks these changes of other repositories in the source: {}\n\
         undo them: `git stash -u` there, with no file marked assume-unchanged, then `git reset` and `git submodule update` in the source\n\
         move away a repository that is no submodule, or is none any more\n\
         to keep those of LLVM, set `llvm-patches` and save them",
        ui::some_of(unsaved.iter().map(|file| name_from(source, file)))
    );
    Ok(())
}

/// The source and each repository in it. It fails for a submodule that is filled, and is none.
fn repositories(source: &Utf8Path, inputs: &Inputs) -> Result<BTreeSet<Utf8PathBuf>> {
    let mut pending =
        Vec::from_iter(inputs.floors.keys().filter(|folder| folder.starts_with(source)).cloned());
    let mut found = BTreeSet::new();
    while let Some(outer) = pending.pop() {
        if !found.insert(outer.clone()) {
            continue;
        }
        for name in git::submodules(&outer) {
            let folder = outer.join(&name);
            if folder.join(".git").exists() {
                pending.push(folder);
            } else if !files::list(&folder).unwrap_or_default().is_empty() {
                ensure!(
                    Repository::open(&outer, Access::Read)?
                        .submodule_at(&Id("HEAD".into()), name.as_str())?
                        .is_none(),
                    "`{folder}` is a submodule that git has not filled, so nothing shows what it holds\nmove its files away, and run `git submodule update --init {name}` in `{outer}`"
                );
            }
        }
    }
    Ok(found)
}

/// After the build: a file that git ignores is no edit, but a release cannot be made from it.
pub fn check_tracked(
    settings: &Settings,
    inputs: &Inputs,
    status: Option<&Status>,
    readable: &BTreeSet<Utf8PathBuf>,
) -> Result<()> {
    let source = &settings.source;
    let repositories = repositories(source, inputs)?;
    let mut by_repository = BTreeMap::<_, BTreeSet<String>>::new();
    for file in readable.iter().filter(|file| file.is_file()) {
        let name = name_from(source, file);
        let is_made = settings.bitcode.is_some() && patches::is_bitcode(&name);
        let is_patched = status.is_some_and(|status| status.patched.contains(&name));
        if let Some(folder) = repositories.iter().rfind(|folder| file.starts_with(folder))
            && !(is_made || is_patched)
        {
            // A link leads to a file that is claimed too.
            let is_real = paths::canonical(file).is_ok_and(|real| real == *file);
            by_repository
                .entry(folder)
                .or_default()
                .extend(is_real.then(|| name_from(folder, file)));
        }
    }
    for (folder, mut unknown) in by_repository {
        let git = Repository::open(folder, Access::Read)?;
        git.fields(cmd!(git.sh, "git ls-files -z"))?
            .iter()
            .for_each(|tracked| _ = unknown.remove(tracked));
        ensure!(
            unknown.is_empty(),
            "the build may have read these files of `{folder}`, which are neither upstream's nor a patch's: {}\n\
             save them by name, with `cargo xtask patches save NAME.patch -- PATH`, or move them away; if no build reads them, name them under `unread` in xtask.toml",
            ui::some_of(unknown)
        );
    }
    Ok(())
}
