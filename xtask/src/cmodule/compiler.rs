//! Choosing the compiler and calling it, as Triton does.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Cmd, Shell};

use super::python::Python;
use super::request::{Language, Options, Source, all_absolute};
use crate::formats::depfile;
use crate::formats::gather::Gather;
use crate::host::{files, os, paths, process};
use crate::ui;

pub const BUILD_LIMIT: Duration = Duration::from_secs(3600);

/// A compiler with its launcher and its own arguments, such as `ccache gcc -m64`.
pub struct Compiler {
    program: Utf8PathBuf,
    arguments: Vec<String>,
    /// Every file that one of those words may start: a launcher picks its compiler from PATH.
    pub programs: Vec<Utf8PathBuf>,
}

impl Compiler {
    pub fn find(language: Language) -> Result<Self> {
        let (variable, usual) = if language == Language::C {
            ("CC", ["gcc", "clang"])
        } else {
            ("CXX", ["g++", "clang++"])
        };
        let words = match paths::env_var(variable) {
            Some(text) if Utf8Path::new(&text).is_file() => vec![text],
            Some(text) => os::split_words(&text).context(variable)?,
            None => usual
                .into_iter()
                .find(|name| paths::find_program(name).is_some())
                .map(String::from)
                .into_iter()
                .collect(),
        };
        let Some((first, arguments)) = words.split_first() else {
            bail!(
                "there is no {} compiler: neither {} nor {} is on PATH\ninstall one, or set {variable}",
                language.name().to_uppercase(),
                usual[0],
                usual[1]
            );
        };
        let names: Vec<&String> = words.iter().take_while(|word| !word.starts_with('-')).collect();
        for name in &names {
            let stem = Utf8Path::new(name).file_stem().unwrap_or("").to_ascii_lowercase();
            ensure!(
                !["cl", "clang-cl"].contains(&&*stem),
                "{variable} names `{name}`, but MSVC-style compilers are not supported\nset {variable} to mingw's gcc or llvm-mingw's clang"
            );
        }
        let missing = |name: &str| {
            format!(
                "{variable} names `{name}`, which does not exist or cannot be run\ncorrect {variable}, or unset it to use {}",
                usual[0]
            )
        };
        let program = paths::find_program(first).with_context(|| missing(first))?;
        if let [launcher, compiler, ..] = names[..] {
            ensure!(
                !launcher.contains("cache") || paths::find_program(compiler).is_some(),
                missing(compiler)
            );
        }
        let tools = names.iter().map(|name| name.as_str()).chain(["as", "ld"]);
        Ok(Self {
            program,
            arguments: arguments.into(),
            programs: tools.flat_map(paths::find_programs).collect(),
        })
    }

    pub fn command<'a>(&self, shell: &'a Shell) -> Cmd<'a> {
        shell.cmd(&self.program).args(&self.arguments)
    }

    pub fn words(&self) -> Vec<&str> {
        [self.program.as_str()]
            .into_iter()
            .chain(self.arguments.iter().map(String::as_str))
            .collect()
    }

    /// Its own arguments, then the user's.
    pub fn free_flags<'a>(&'a self, options: &'a Options) -> impl Iterator<Item = &'a str> {
        self.arguments.iter().chain(&options.cflags).map(String::as_str)
    }
}

/// The caller's folders, the source's, Python's, then those of Triton's variables.
pub fn include_folders(
    options: &Options,
    source: &Source,
    python: &Python,
) -> Result<Vec<Utf8PathBuf>> {
    let mut folders = options.include_dirs.clone();
    folders.extend(source.folder().map(Utf8Path::to_path_buf));
    folders.push(python.include.clone());
    folders.extend(
        ["TRITON_CUDACRT_PATH", "TRITON_CUDART_PATH"]
            .into_iter()
            .filter_map(paths::env_var)
            .map(Utf8PathBuf::from),
    );
    all_absolute(&folders)
}

/// Whether `-l` has a file's name, such as `libcuda.so.1`.
pub fn is_file_name(library: &str) -> bool {
    let unversioned = library.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    unversioned.ends_with(".so")
        || [".a", ".dll", ".lib"].iter().any(|ending| library.ends_with(ending))
}

/// The arguments that decide how the source is read, without those of the link.
pub fn preprocessor_flags(
    options: &Options,
    source: &Source,
    python: &Python,
) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    if let Some(folder) = source.folder().filter(|_| source.in_place.is_none()) {
        // A copy is compiled, but the original's neighbours still come first.
        flags.extend(["-iquote".into(), folder.to_string()]);
    }
    flags.extend(
        include_folders(options, source, python)?.iter().map(|folder| format!("-I{folder}")),
    );
    flags.extend(options.cflags.iter().cloned());
    Ok(flags)
}

pub struct Compiled {
    /// The source and its headers.
    pub read: Vec<Utf8PathBuf>,
    pub linked: BTreeSet<Utf8PathBuf>,
}

pub struct Compilation<'a> {
    pub compiler: &'a Compiler,
    pub options: &'a Options,
    pub source: &'a Source,
    pub python: &'a Python,
}

impl Compilation<'_> {
    /// The inner error is what the compiler said.
    pub fn run(&self, work: &Utf8Path, module: &Utf8Path) -> Result<Result<Compiled, String>> {
        let Self { compiler, options, source, python } = *self;
        let (file, depfile) = (source.place(work)?, work.join("module.d"));
        let shell = Shell::new()?;
        let mut command = compiler.command(&shell).arg(&file).arg("-O3");
        command = command.args((source.language == Language::Cxx).then_some("-std=c++17"));
        command = command.arg("-shared").args(python.library.is_none().then_some("-fPIC")).args([
            "-Wno-psabi",
            "-o",
            module.as_str(),
        ]);
        command = command.args(options.libraries.iter().map(|name| {
            format!(
                "-l{}{name}",
                if is_file_name(name) && !name.starts_with(':') { ":" } else { "" }
            )
        }));
        command = command
            .args(all_absolute(&options.library_dirs)?.iter().map(|folder| format!("-L{folder}")));
        if let Some(dll) = &python.library {
            // Otherwise the linker writes the time, and a hash of the output's path, into the file.
            command = command.args([
                "-DMS_WIN64",
                dll.as_str(),
                "-Wl,--no-insert-timestamp,--disable-auto-image-base",
            ]);
        }
        command = command.args(preprocessor_flags(options, source, python)?);
        // Ours: list what was read, and keep the staging path and the clock out of the module.
        command = command.args(["-MD", "-MT", "module", "-MF", depfile.as_str(), "-Wl,-t,-t"]);
        command =
            command.args(source.in_place.is_none().then(|| format!("-ffile-prefix-map={work}=.")));
        command = command
            .env("SOURCE_DATE_EPOCH", paths::env_var("SOURCE_DATE_EPOCH").unwrap_or("0".into()));

        let output = process::output(command, BUILD_LIMIT)?;
        // On Windows a compiler may turn the separators around.
        let said = output
            .stderr
            .replace(file.as_str(), source.label())
            .replace(&file.as_str().replace('\\', "/"), source.label())
            .trim_end()
            .to_string();
        if !output.ending.succeeded() {
            return Ok(Err(format!("`{}` {}\n{said}", compiler.words().join(" "), output.ending)
                .trim_end()
                .into()));
        }
        if !said.is_empty() {
            ui::progress(said);
        }
        let listed = depfile::prerequisites(
            &files::read_text(&depfile, 64 * files::MIB).unwrap_or_default(),
        );
        let read =
            listed.iter().map(|file| paths::absolute(file.as_ref())).collect::<Result<_>>()?;
        // Linkers print `FILE`, `ARCHIVE(MEMBER)`, `(ARCHIVE)MEMBER` or `-lNAME (FILE)`.
        let traced: BTreeSet<&str> =
            output.stdout.lines().flat_map(|line| line.split(['(', ')']).chain([line])).gather();
        let traced = traced.into_iter().map(Utf8Path::new).filter(|file| file.is_file());
        Ok(Ok(Compiled { read, linked: traced.map(paths::absolute).collect::<Result<_>>()? }))
    }
}
