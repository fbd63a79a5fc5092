//! Where the compiler looks for headers, libraries and its own programs, in its own words.

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::Shell;

use super::compiler::{self, Compilation};
use super::request::{Options, all_absolute};
use crate::host::{files, os, paths, process};

#[derive(Default)]
pub struct SearchPaths {
    /// Searched for `"name"` only, before `headers`.
    pub quoted_headers: Vec<Utf8PathBuf>,
    pub headers: Vec<Utf8PathBuf>,
    /// Passed over for now, as missing or as a duplicate. Their place in the order is unknown.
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
        let shell = Shell::new()?;
        let ask = |question: &[&str]| {
            process::output(
                compiler
                    .command(&shell)
                    .args(&flags)
                    .args(["-w"])
                    .args(question)
                    .env("LC_ALL", "C"),
                process::SHORT,
            )
        };
        let mut search = Self::given(options)?;
        search.read_header_paths(
            &ask(&["-E", "-v", "-x", source.language.name(), empty.as_str()])?.stderr,
        )?;
        search.place_missing(&compiler::include_folders(options, source, python)?);
        for line in ask(&["-print-search-dirs"])?.stdout.lines() {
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
            paths::env_folders("LIBRARY_PATH")
                .iter()
                .filter_map(|folder| paths::absolute(folder).ok()),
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
        if !os::IS_WINDOWS {
            // The linker has these built in.
            let multiarch = format!("/usr/local/lib/{}-linux-gnu", std::env::consts::ARCH);
            search.system_libraries.extend(
                [&multiarch, "/usr/local/lib64", "/usr/local/lib", "/usr/lib64", "/usr/lib"]
                    .map(Into::into),
            );
        }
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
                self.programs.extend(paths::find_program(driver));
            } else if let Some((program, _)) =
                line.strip_prefix(' ').and_then(|command| command.split_once(" -"))
            {
                self.programs.extend(paths::find_program(program.trim_matches('"')));
            }
        }
        Ok(())
    }

    /// An `-I` folder that does not exist yet will be searched after the one that was given before it.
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
