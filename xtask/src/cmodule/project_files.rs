//! The *project's files* among a build's inputs: all but the compiler's and Python's own, programs,
//! and shared libraries, whose code is not in the module. A recording is checked by them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::compiler::Compilation;
use super::inputs::Inputs;
use super::key::SEARCH_VARIABLES;
use super::request::{Options, Source, is_library_file};
use super::search::SearchPaths;
use crate::formats::digest::Sha256;
use crate::host::files::{self, Scratch};
use crate::host::stamp::Stamp;
use crate::host::{paths, programs};

/// `None` for a place where the build looked for a file in vain.
pub type Digests = BTreeMap<Utf8PathBuf, Option<Sha256>>;

pub fn among(inputs: &Inputs, compilation: &Compilation<'_>) -> Result<Digests> {
    let Compilation { compiler, options, source, .. } = *compilation;
    // Without any folder of the user's, the compiler lists its own.
    let none = Options::default();
    let empty = Source::from_text(b"", "bare", source.language)?;
    let bare = Compilation { options: &none, source: &empty, ..*compilation };
    let built_in = SearchPaths::ask(&bare, &Scratch::new()?.path, &SEARCH_VARIABLES)?;
    let mut trees = [built_in.headers, built_in.ignored_headers, built_in.program_folders].concat();
    // A header there may be a link, and gcc then lists the file that it leads to.
    let lies_in =
        |trees: &[Utf8PathBuf], file: &Utf8Path| trees.iter().any(|tree| file.starts_with(tree));
    let of_system = inputs.files.iter().filter(|file| lies_in(&trees, &file.path));
    let stamps = HashSet::<Stamp>::from_iter(of_system.map(|file| file.stamp));
    let linked = inputs.files.iter().filter(|file| stamps.contains(&file.stamp));
    trees.extend(BTreeSet::from_iter(linked.filter_map(|file| Some(file.path.parent()?.into()))));
    let libraries =
        built_in.system_libraries.iter().filter_map(|folder| paths::canonical(folder).ok());
    let libraries = Vec::from_iter(libraries);
    let is_among_libraries = |file: &Utf8Path| {
        let folder = file.parent().and_then(|folder| paths::canonical(folder).ok());
        folder.is_some_and(|folder| libraries.contains(&folder))
    };

    let read = inputs.files.iter().filter(|file| {
        source.file.as_ref() != Some(&file.path)
            && file.sha256.is_some()
            && !programs::is_script(&file.path)
            && !compiler.programs.contains(&file.path)
            && files::read_library(&file.path).is_err()
    });
    // Where production keeps its driver, it has many a library that the linker looked for.
    let absent = inputs.absent().filter(|place| {
        let name = place.file_name().unwrap_or("");
        !is_library_file(name)
            || options.libraries.iter().any(|library| name == format!("lib{library}.a"))
    });
    let all = read.map(|file| (file.path.clone(), file.sha256));
    let all = all.chain(absent.map(|place| (place, None)));
    Ok(all.filter(|(file, _)| !lies_in(&trees, file) && !is_among_libraries(file)).collect())
}
