//! The compiler's *search paths*: the folders in which it looks for headers, libraries and its own
//! programs. We ask the compiler for them, with the flags of the build.

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Shell, cmd};

use super::compiler::{self, Compilation, Compiler};
use super::request::{Options, all_absolute};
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
    pub fn ask(compilation: &Compilation<'_>, work: &Utf8Path) -> Result<Self> {
        let Compilation { compiler, options, source, python } = *compilation;
        let flags = compiler::preprocessor_flags(options, source, python)?;
        let empty = work.join("empty");
        fs_err::write(&empty, "")?;
        let sh = Shell::new()?;
        sh.set_var("LC_ALL", "C");
        let Compiler { program, arguments, .. } = compiler;
        let (flags, language) = (&flags, source.language.name());
        let verbose =
            cmd!(sh, "{program} {arguments...} {flags...} -w -E -v -x {language} {empty}");
        let search_dirs = cmd!(sh, "{program} {arguments...} {flags...} -w -print-search-dirs");

        let mut search = Self::given(options)?;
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
        search.system_libraries.extend(
            env::folders("LIBRARY_PATH").iter().filter_map(|folder| paths::absolute(folder).ok()),
        );
        let mut flags = compiler.free_flags(options).flat_map(|flag| flag.split(','));
        while let Some(flag) = flags.next() {
            let folder = flag
                .strip_prefix("-L")
                .map(|joined| if joined.is_empty() { flags.next().unwrap_or("") } else { joined });
            search
                .system_libraries
                .extend(folder.and_then(|folder| paths::absolute(folder.into()).ok()));
        }
        // The linker has these built in, and the compiler does not list them.
        search
            .system_libraries
            .extend(["/usr/local", "/usr"].into_iter().flat_map(os::library_folders));
        Ok(search)
    }

    /// What is known without asking a compiler.
    pub fn given(options: &Options) -> Result<Self> {
        Ok(Self { libraries: all_absolute(&options.library_dirs)?, ..Self::default() })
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

    /// For a failed link: a library that is installed only under a versioned name.
    pub fn versioned_library_advice(&self, libraries: &[String]) -> Option<String> {
        let folders = self.libraries.iter().chain(&self.system_libraries);
        let installed: Vec<_> =
            folders.flat_map(|folder| files::list(folder).unwrap_or_default()).collect();
        libraries.iter().find_map(|name| {
            let is_linkable = library_file_names(name).iter().any(|file| installed.iter().any(|entry| entry.name == *file));
            let versioned = installed.iter().find(|entry| !is_linkable && entry.name.starts_with(&format!("lib{name}.so.")))?;
            Some(format!(
                "there is no lib{name}.so, only the versioned `{}`\npass `-l {}`, or install the library's development package",
                versioned.path, versioned.name
            ))
        })
    }
}

/// The files that `-l name` may find.
pub fn library_file_names(name: &str) -> Vec<String> {
    if compiler::is_file_name(name) || name.starts_with(':') {
        return vec![name.trim_start_matches(':').into()];
    }
    let forms: &[&str] = if os::IS_WINDOWS {
        &["lib*.dll.a", "*.dll.a", "lib*.a", "*.lib", "lib*.lib", "lib*.dll", "*.dll"]
    } else {
        &["lib*.so", "lib*.a"]
    };
    forms.iter().map(|form| form.replace('*', name)).collect()
}
