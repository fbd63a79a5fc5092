//! Tracing a finished build's inputs.
//!
//! The compiler lists the files that it read, but not the places where it looked first. A file that
//! appears in one of those would be read instead, so they are inputs too. They are found by
//! searching for each header, library and program as the compiler did.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::flags::Flags;
use super::recorder::{Recorder, Role, is_below, name_below};
use super::request::is_library_file;
use super::search::{SearchPaths, library_file_names};
use super::{inputs, linked};
use crate::formats::c_source::{self, Include};
use crate::formats::digest::Sha256;
use crate::host::stamp::Stamp;
use crate::host::{files, paths, programs};

/// Every method fails with the reason why the build cannot be reused.
pub struct Tracer<'a> {
    pub search: &'a SearchPaths,
    pub flags: &'a Flags,
    pub recorder: Recorder<'a>,
}

impl Tracer<'_> {
    /// `read` are the files that the compiler listed, the source first.
    pub fn headers(&mut self, read: &[Utf8PathBuf]) -> Result<()> {
        let flags = self.flags;
        let mut pending = read.to_vec();
        let stamps: HashSet<Stamp> = read.iter().filter_map(|file| Stamp::read(file)).collect();
        let mut scanned = HashSet::new();
        let mut searched = HashSet::new();
        let mut found = Vec::new();
        let mut possible_names: BTreeSet<String> =
            flags.words.iter().flat_map(|flag| c_source::possible_names(flag.as_bytes())).collect();
        // A header that a macro or a flag names is looked for first in the folder of the file that
        // asks for it, or in the working folder.
        let mut asking_folders = BTreeSet::new();
        if flags.include_a_header {
            asking_folders.insert(paths::absolute(".".into())?);
        }
        while let Some(file) = pending.pop() {
            if !scanned.insert(file.clone().into_string()) {
                continue;
            }
            let bytes = files::read(&file, 1024 * files::MIB)
                .with_context(|| format!("`{file}` changed during the compile"))?;
            self.recorder.add_hashed_file(&file, Some(Sha256::of(&bytes)))?;
            let scan = c_source::scan(&bytes);
            ensure!(
                !scan.has_assembler_input,
                "`{file}` uses .incbin or .include, whose files the compiler does not report"
            );
            let folder = file.parent().unwrap_or(&file);
            if scan.has_computed_name {
                asking_folders.insert(folder.to_path_buf());
            }
            possible_names.extend(scan.possible_names);
            for include in scan.includes {
                let beside = include.quoted.then_some(folder);
                if read.first() == Some(&file) {
                    self.refuse_precompiled(beside, &include.name)?;
                }
                if searched.insert((beside.map(Utf8Path::to_string), include.clone())) {
                    let header = self.find_header(beside, &include)?;
                    found.extend(header.clone());
                    // gcc may list a header by its real path. What that includes is then looked
                    // for beside the path that it was found under, too.
                    let was_read = |path: &Utf8PathBuf| {
                        Stamp::read(path).is_some_and(|stamp| stamps.contains(&stamp))
                    };
                    pending.extend(header.filter(was_read));
                }
            }
        }
        // That a header is not listed is no proof that it was not opened: gcc leaves out one that
        // `#pragma once` makes it take for another.
        found.iter().try_for_each(|header| self.recorder.add_file(header, Role::Content))?;

        // A header that was read although no `#include` spells it out was named by a macro, a flag or
        // the compiler itself. Its name is unknown, so every name that it may have had is searched for.
        let unnamed = read
            .iter()
            .filter(|file| !asking_folders.is_empty() || !self.recorder.has_looked_at(file));
        let folders = || self.search.quoted_headers.iter().chain(&self.search.headers);
        let mut names: BTreeSet<String> = unnamed
            .flat_map(|file| {
                folders()
                    .filter(|folder| is_below(file, folder))
                    .map(|folder| name_below(file, folder))
            })
            .collect();
        if !asking_folders.is_empty() {
            names.extend(possible_names);
        }
        for name in names {
            for folder in &asking_folders {
                self.recorder.look_at(&folder.join(&name))?;
                self.refuse_precompiled(Some(folder), &name)?;
            }
            for quoted in [true, false] {
                self.find_header(None, &Include { name: name.clone(), quoted, next: false })?;
            }
        }
        Ok(())
    }

    /// A compiler takes one from any folder, for a header that the source or a flag names.
    fn refuse_precompiled(&mut self, beside: Option<&Utf8Path>, name: &str) -> Result<()> {
        let SearchPaths { quoted_headers, headers, ignored_headers, .. } = self.search;
        let searched = [quoted_headers, headers, ignored_headers].into_iter().flatten();
        for folder in searched.map(Utf8PathBuf::as_path).chain(beside) {
            for path in ["gch", "pch"].map(|ending| folder.join(format!("{name}.{ending}"))) {
                self.recorder.look_at(&path)?;
                ensure!(
                    !inputs::is_taken(&path),
                    "the compiler does not report the inputs of the precompiled header `{path}`"
                );
            }
        }
        Ok(())
    }

    /// Searches as the compiler does. `beside` is the folder of the file that has the `#include`.
    fn find_header(
        &mut self,
        beside: Option<&Utf8Path>,
        include: &Include,
    ) -> Result<Option<Utf8PathBuf>> {
        let search = self.search;
        for folder in &search.ignored_headers {
            self.recorder.look_at(&folder.join(&include.name))?;
        }
        let quoted = if include.quoted || include.next { &search.quoted_headers[..] } else { &[] };
        let mut first = None;
        for folder in
            beside.into_iter().chain(quoted.iter().chain(&search.headers).map(Utf8PathBuf::as_path))
        {
            let path = folder.join(&include.name);
            if self.recorder.look_at(&path)? {
                first = first.or(Some(path));
                if !include.next {
                    break;
                }
            }
        }
        Ok(first)
    }

    /// `linked` are the files that the linker read, `named` the names given with `-l`.
    pub fn libraries(&mut self, linked: &BTreeSet<Utf8PathBuf>, named: &[String]) -> Result<()> {
        let Self { search, flags, .. } = *self;
        let named = BTreeSet::from_iter(named.iter().chain(&flags.libraries).map(String::as_str));
        let mut names = named.clone();
        for file in linked {
            self.add_library(file, true)?;
            let name = file.file_name().unwrap_or("");
            let stem = [".dll.a", ".a", ".so"]
                .iter()
                .find_map(|ending| name.strip_prefix("lib")?.strip_suffix(ending));
            names.extend(stem.or(is_library_file(name).then_some(name)));
        }
        let others = || flags.library_dirs.iter().chain(&search.system_libraries);
        for name in names {
            let file_names = library_file_names(name);
            for (at, folder) in search.libraries.iter().chain(others()).enumerate() {
                let mut is_found = false;
                for path in file_names.iter().map(|file_name| folder.join(file_name)) {
                    // A linker need not list a script, or an archive of which it used nothing.
                    let is_in_order = at < search.libraries.len();
                    if self.recorder.look_at(&path)? && (is_in_order || named.contains(name)) {
                        let was_traced =
                            linked.iter().any(|library| library.file_name() == path.file_name());
                        self.add_library(&path, was_traced)?;
                        is_found |= is_in_order && linked.contains(&path);
                    }
                }
                if is_found {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The compiler, and the assembler and linker that it starts.
    pub fn programs(&mut self, started_directly: &[Utf8PathBuf]) -> Result<()> {
        let search = self.search;
        let flags = &self.flags.words;
        let linkers =
            flags.iter().filter_map(|flag| Some(format!("ld.{}", flag.strip_prefix("-fuse-ld=")?)));
        let mut programs: Vec<Utf8PathBuf> =
            started_directly.iter().chain(&search.programs).cloned().collect();
        for name in
            ["as", "ld", "collect2", "lto1", "specs"].map(String::from).into_iter().chain(linkers)
        {
            if name.starts_with("ld.") {
                programs.extend(programs::find(&name));
            }
            for path in search
                .program_folders
                .iter()
                .map(|folder| folder.join(format!("{name}{}", std::env::consts::EXE_SUFFIX)))
            {
                if self.recorder.look_at(&path)? {
                    programs.push(path);
                }
            }
        }
        programs.iter().try_for_each(|program| self.recorder.add_file(program, Role::Tool))
    }

    fn add_library(&mut self, file: &Utf8Path, was_traced: bool) -> Result<()> {
        if !self.recorder.has_file(file) {
            linked::check_script(file, was_traced)?;
        }
        self.recorder.add_file(file, library_role(file))
    }

    /// Response files, objects and lists of symbols.
    pub fn named_files(&mut self) -> Result<()> {
        self.flags.files.iter().try_for_each(|file| self.recorder.add_file(file, Role::Content))
    }
}

/// An archive's code goes into the module, and that of a shared library does not.
fn library_role(library: &Utf8Path) -> Role {
    if library.extension() == Some("a") { Role::Content } else { Role::Tool }
}
