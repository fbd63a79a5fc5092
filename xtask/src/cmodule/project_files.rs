//! The *project's files* among those that a build read: all but the compiler's and Python's own,
//! programs, and shared libraries, whose code is not in the module. A recording is checked by them.

use std::collections::BTreeMap;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::compiler::{Compilation, Compiler};
use super::key::SEARCH_VARIABLES;
use super::python::Python;
use super::request::{Options, Source};
use super::search::SearchPaths;
use crate::formats::digest::Sha256;
use crate::host::files::{self, Scratch};
use crate::host::{paths, programs};

pub type Digests = BTreeMap<Utf8PathBuf, Sha256>;

pub fn among(
    read: Digests,
    compiler: &Compiler,
    source: &Source,
    python: &Python,
) -> Result<Digests> {
    // Without any folder of the user's, the compiler lists its own.
    let (options, bare) = (Options::default(), Source::from_text(b"", "bare", source.language)?);
    let compilation = Compilation { compiler, options: &options, source: &bare, python };
    let own = SearchPaths::ask(&compilation, &Scratch::new()?.path, &SEARCH_VARIABLES)?;
    let real = |folders: &[Utf8PathBuf]| {
        Vec::from_iter(folders.iter().filter_map(|folder| paths::canonical(folder).ok()))
    };
    let (headers, libraries) = (real(&own.headers), real(&own.system_libraries));
    let is_systems = |file: &Utf8Path| {
        headers.iter().any(|folder| file.starts_with(folder))
            || libraries.iter().any(|folder| file.parent() == Some(folder))
    };
    let is_projects = |file: &Utf8PathBuf| {
        source.file.as_ref() != Some(file)
            && !paths::canonical(file).is_ok_and(|file| is_systems(&file))
            && !programs::is_script(file)
            && !compiler.programs.contains(file)
            && files::read_library(file).is_err()
    };
    Ok(read.into_iter().filter(|(file, _)| is_projects(file)).collect())
}
