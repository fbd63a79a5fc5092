//! What a release must be besides: made from upstream and the series alone, without the capture patch.

use camino::Utf8PathBuf;

use super::source::{self, REPLAY_FILE};
use crate::capture::inputs::{Inputs, name_from, unread};
use crate::capture::settings::Settings;
use crate::formats::rust_source::Verdict;
use crate::host::problems::Problems;
use crate::patches::{self, Status};
use crate::ui;

pub fn check(settings: &Settings, inputs: &Inputs, status: &Status, problems: &mut Problems) {
    let Settings { source, patches: places, .. } = settings;
    let marker = problems.check(source::judge_marker(settings)).flatten();
    if marker.is_some_and(|verdict| !matches!(verdict, Verdict::Missing)) {
        problems.add(format!(
            "a release must not have the capture marker, and `{}` has it\n\
             leave the capture patch out of the series: run `cargo xtask patches revert`, move it out of `{}`, and apply the rest",
            source.join(REPLAY_FILE),
            places.patches
        ));
    }
    if !inputs.floors.contains_key(source) {
        return problems.add(format!(
            "`{source}` is no git repository with a commit, so nothing shows that it has only the series\n\
             run `cargo xtask patches revert`, `git init` and commit there, and apply again"
        ));
    }
    let checked = patches::check_all_is_saved(places, problems);
    problems.check(checked);

    // Git lists the changes of each repository by itself, and only one with a series has been asked.
    let has_series = |folder: &Utf8PathBuf| places.repositories().any(|with| with == *folder);
    let is_unsaved = |file: &&Utf8PathBuf| {
        let innermost = inputs.floors.keys().rfind(|folder| file.starts_with(folder));
        let has_moved =
            innermost == Some(*file) && !status.patched.contains(&name_from(source, file));
        let is_edited = innermost.is_some_and(|folder| folder != *file && !has_series(folder));
        file.starts_with(source) && (has_moved || is_edited && !unread::is_of_an_editor(file))
    };
    let unsaved = Vec::from_iter(inputs.changes.keys().filter(is_unsaved));
    if !unsaved.is_empty() {
        problems.add(format!(
            "the series lacks these changes of other repositories in the source: {}\n\
             undo them, as with `git stash -u` there and `git submodule update`; to keep those of LLVM, set `llvm-patches` and save them",
            ui::some_of(unsaved.iter().map(|file| name_from(source, file)))
        ));
    }
}
