//! The compiler's *search paths*: the folders in which it looks for headers, libraries and its own
//! programs. We ask the compiler for them, with the flags of the build.

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Shell, cmd};

use super::compiler::{self, Compilation, Compiler};
use super::request::{all_absolute, is_library_file};
use crate::host::{env, files, os, paths, process, programs};

#[derive(Default)]
pub struct SearchPaths {
    /// Searched for `"name"` only, before `headers`.
    pub quoted_headers: Vec<Utf8PathBuf>,
    pub headers: Vec<Utf8PathBuf>,
    /// Folders that the compiler ignores for now, because they are missing or are duplicates.
    /// It does not say where in the order they would come.
    pub ignored_headers: Vec<Utf8PathBuf>,
    /// The `-L` folders, in order.
    pub libraries: Vec<Utf8PathBuf>,
    /// Searched after those, in an order that only the linker knows.
    pub system_libraries: Vec<Utf8PathBuf>,
    pub program_folders: Vec<Utf8PathBuf>,
    /// The real driver and the compiler proper.
    pub programs: Vec<Utf8PathBuf>,
}

impl SearchPaths {
    /// `unset` are variables that the compiler is not to see.
    pub fn ask(compilation: &Compilation<'_>, work: &Utf8Path, unset: &[&str]) -> Result<Self> {
        let Compilation { compiler, options, source, python } = *compilation;
        let flags = compiler::preprocessor_flags(options, source, python)?;
        let empty = work.join("empty");
        fs_err::write(&empty, "")?;
        let sh = Shell::new()?;
        sh.set_var("LC_ALL", "C");
        let Compiler { program, arguments, .. } = compiler;
        let flags = &flags;
        let language = source.language.name();
        let verbose =
            cmd!(sh, "{program} {arguments...} {flags...} -w -E -v -x {language} {empty}");
        let search_dirs = cmd!(sh, "{program} {arguments...} {flags...} -w -print-search-dirs");
        let [verbose, search_dirs] = [verbose, search_dirs]
            .map(|command| unset.iter().fold(command, |command, name| command.env_remove(name)));

        let mut search =
            Self { libraries: all_absolute(&options.library_dirs)?, ..Self::default() };
        search.read_header_paths(&process::output(verbose, process::SHORT)?.stderr)?;
        search.place_missing(&compiler::include_folders(options, source, python)?);
        for line in process::output(search_dirs, process::SHORT)?.stdout.lines() {
            let Some((kind, list)) = line.split_once(": ") else { continue };
            let folders = std::env::split_paths(list.trim_start_matches('='))
                .filter_map(|folder| paths::absolute(&Utf8PathBuf::try_from(folder).ok()?).ok());
            match kind {
                "programs" => search.program_folders.extend(folders),
                "libraries" => search.system_libraries.extend(folders),
                _ => {}
            }
        }
        if !unset.contains(&"LIBRARY_PATH") {
            search.system_libraries.extend(all_absolute(&env::folders("LIBRARY_PATH"))?);
        }
        // The linker has these built in, and the compiler does not list them.
        search
            .system_libraries
            .extend(["/usr/local", "/usr"].into_iter().flat_map(os::library_folders));
        Ok(search)
    }

    fn read_header_paths(&mut self, verbose: &str) -> Result<()> {
        ensure!(
            verbose.contains("End of search list."),
            "the compiler does not list its search path as gcc and clang do"
        );
        let mut list = None;
        for line in verbose.lines() {
            if line.starts_with("#include \"") {
                list = Some(&mut self.quoted_headers);
            } else if line.starts_with("#include <") {
                list = Some(&mut self.headers);
            } else if line.starts_with("End of search list") {
                break;
            } else if let Some(list) = &mut list {
                list.push(paths::absolute(line.strip_prefix(' ').unwrap_or(line).into())?);
            } else if let Some((_, folder)) = line
                .strip_prefix("ignoring ")
                .and_then(|rest| rest.strip_suffix('"')?.split_once('"'))
            {
                self.ignored_headers.push(paths::absolute(folder.into())?);
            } else if let Some(driver) = line.strip_prefix("COLLECT_GCC=") {
                self.programs.extend(programs::find(driver));
            } else if let Some((program, _)) =
                line.strip_prefix(' ').and_then(|command| command.split_once(" -"))
            {
                self.programs.extend(programs::find(program.trim_matches('"')));
            }
        }
        Ok(())
    }

    /// Puts each `-I` folder that does not exist yet into its place in the order, which is right after
    /// the folder that was given before it.
    fn place_missing(&mut self, given: &[Utf8PathBuf]) {
        let mut place = 0;
        for folder in given {
            if !self.ignored_headers.contains(folder) {
                place = self
                    .headers
                    .iter()
                    .position(|known| known == folder)
                    .map_or(place, |at| at + 1);
            } else if !folder.exists() {
                self.ignored_headers.retain(|ignored| ignored != folder);
                self.headers.insert(place, folder.clone());
                place += 1;
            }
        }
    }

    /// A remedy for a failed build, if these folders show what the machine lacks.
    pub fn advice(&self, said: &str, libraries: &[String]) -> Option<String> {
        if !self.headers.iter().any(|folder| folder.join("stdio.h").exists()) {
            return Some("the C library's headers are missing; install them (libc6-dev on Debian, glibc-devel on Fedora)".into());
        }
        let folders = self.libraries.iter().chain(&self.system_libraries);
        let mut installed = folders.flat_map(|folder| files::list(folder).unwrap_or_default());
        let name = libraries.iter().find(|name| said.contains(&format!(" -l{name}")))?;
        let versioned =
            installed.find(|entry| entry.name.starts_with(&format!("lib{name}.so.")))?;
        Some(format!(
            "there is no lib{name}.so that the linker can use, only the versioned `{}`\npass `-l {}`, or install the library's development package",
            versioned.path, versioned.name
        ))
    }
}

/// The files that `-l name` may find.
pub fn library_file_names(name: &str) -> Vec<String> {
    if is_library_file(name) || name.starts_with(':') {
        return vec![name.trim_start_matches(':').into()];
    }
    let forms: &[&str] = if os::IS_WINDOWS {
        &["lib*.dll.a", "*.dll.a", "lib*.a", "*.lib", "lib*.lib", "lib*.dll", "*.dll"]
    } else {
        &["lib*.so", "lib*.a"]
    };
    forms.iter().map(|form| form.replace('*', name)).collect()
}
