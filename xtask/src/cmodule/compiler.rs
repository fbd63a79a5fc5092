//! Choosing the C compiler and calling it, as Triton does.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Shell, cmd};

use super::flags::Flags;
use super::linked;
use super::python::Python;
use super::request::{Language, Options, Source, all_absolute, is_library_file};
use crate::formats::depfile;
use crate::host::{env, files, paths, process, programs};
use crate::ui;

pub const BUILD_LIMIT: Duration = Duration::from_secs(3600);

/// A compiler with its launcher and its own arguments, such as `ccache gcc -m64`.
pub struct Compiler {
    pub program: Utf8PathBuf,
    pub arguments: Vec<String>,
    /// Every program on PATH that has the name of the launcher, the compiler, `as` or `ld`.
    /// The first is not enough, since a launcher may pass over itself to find the real one.
    pub programs: Vec<Utf8PathBuf>,
}

impl Compiler {
    pub fn find(language: Language) -> Result<Self> {
        let (variable, usual) = if language == Language::C {
            ("CC", ["gcc", "clang"])
        } else {
            ("CXX", ["g++", "clang++"])
        };
        let words = match programs::words_in(variable)? {
            Some(words) => words,
            None => usual
                .into_iter()
                .find(|name| programs::find(name).is_some())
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
        let program = programs::find(first).with_context(|| missing(first))?;
        if let [launcher, compiler, ..] = names[..] {
            ensure!(
                !launcher.contains("cache") || programs::find(compiler).is_some(),
                missing(compiler)
            );
        }
        let tools = names.iter().map(|name| name.as_str()).chain(["as", "ld"]);
        Ok(Self {
            program,
            arguments: arguments.into(),
            programs: tools.flat_map(programs::find_all).collect(),
        })
    }

    pub fn words(&self) -> Vec<&str> {
        [self.program.as_str()]
            .into_iter()
            .chain(self.arguments.iter().map(String::as_str))
            .collect()
    }

    /// The arguments in `$CC`, then the user's flags.
    pub fn free_flags<'a>(&'a self, options: &'a Options) -> impl Iterator<Item = &'a str> {
        self.arguments.iter().chain(&options.cflags).map(String::as_str)
    }

    /// The free flags, less the name of a launcher's compiler. Fails unless they are understood.
    pub fn understood_flags(&self, options: &Options) -> Result<Flags> {
        let is_program = |word: &&String| !word.starts_with('-') && programs::find(word).is_some();
        let in_command = self.arguments.iter().skip_while(is_program);
        Flags::read(&Vec::from_iter(in_command.chain(&options.cflags).map(String::as_str)))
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
            .filter_map(env::var)
            .map(Utf8PathBuf::from),
    );
    all_absolute(&folders)
}

/// The arguments that decide how the source is read, without those of the link.
pub fn preprocessor_flags(
    options: &Options,
    source: &Source,
    python: &Python,
) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    if let Some(folder) = source.folder()
        && source.in_place.is_none()
    {
        // We compile a copy, so `#include "x"` must be told to look beside the original first.
        flags.extend(["-iquote".into(), folder.to_string()]);
    }
    flags.extend(
        include_folders(options, source, python)?.iter().map(|folder| format!("-I{folder}")),
    );
    flags.extend(python.needs_gil_define().then(|| "-DPy_GIL_DISABLED".into()));
    flags.extend(options.cflags.iter().cloned());
    Ok(flags)
}

fn link_flags(options: &Options, python: &Python) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    for name in &options.libraries {
        // `-l:` makes the linker take the name as that of a file.
        let colon = if is_library_file(name) && !name.starts_with(':') { ":" } else { "" };
        flags.push(format!("-l{colon}{name}"));
    }
    flags.extend(all_absolute(&options.library_dirs)?.iter().map(|folder| format!("-L{folder}")));
    if let Some(dll) = &python.library {
        // Otherwise the linker writes the time, and a hash of the output's path, into the file.
        let reproducible = "-Wl,--no-insert-timestamp,--disable-auto-image-base";
        flags.extend(["-DMS_WIN64", dll.as_str(), reproducible].map(String::from));
    }
    Ok(flags)
}

pub enum Compiled {
    Module {
        /// The source and its headers.
        read: Vec<Utf8PathBuf>,
        linked: BTreeSet<Utf8PathBuf>,
    },
    Failed {
        said: String,
    },
}

pub struct Compilation<'a> {
    pub compiler: &'a Compiler,
    pub options: &'a Options,
    pub source: &'a Source,
    pub python: &'a Python,
}

impl Compilation<'_> {
    pub fn run(&self, work: &Utf8Path, module: &Utf8Path) -> Result<Compiled> {
        let Self { compiler, options, source, python } = *self;
        let Compiler { program, arguments, .. } = compiler;
        let file = source.place(work)?;
        let depfile = work.join("module.d");
        let standard = (source.language == Language::Cxx).then_some("-std=c++17");
        let pic = python.library.is_none().then_some("-fPIC");
        let link_flags = link_flags(options, python)?;
        let preprocessor_flags = preprocessor_flags(options, source, python)?;
        // A copy's path in the staging folder must not end up in the module.
        let hide_copy = source.in_place.is_none().then(|| format!("-ffile-prefix-map={work}=."));
        let sh = Shell::new()?;
        // This fixes `__DATE__` and `__TIME__`, so that the same inputs give the same bytes.
        sh.set_var("SOURCE_DATE_EPOCH", env::var("SOURCE_DATE_EPOCH").unwrap_or("0".into()));
        let as_triton = || {
            let link_flags = &link_flags;
            let preprocessor_flags = &preprocessor_flags;
            cmd!(
                sh,
                "{program} {arguments...} {file} -O3 {standard...} -shared {pic...} -Wno-psabi -o {module}
                    {link_flags...} {preprocessor_flags...}"
            )
        };
        // These have the compiler and the linker list what they read.
        let listing = ["-MD", "-MT", "module", "-MF", depfile.as_str(), "-Wl,--trace,--trace"];
        let mut output = process::output(as_triton().args(listing).args(hide_copy), BUILD_LIMIT)?;
        let is_ours =
            |word: &str| ["-MD", "-MT", "-MF", "--trace", "-ffile-prefix-map"].contains(&word);
        let names_our_flags =
            output.stderr.split(|c: char| !c.is_alphanumeric() && c != '-').any(is_ours);
        if !output.ending.succeeded() && names_our_flags {
            // A small compiler such as tcc refuses them. It still builds, but nothing is cached.
            output = process::output(as_triton(), BUILD_LIMIT)?;
            let _ = std::fs::remove_file(&depfile);
        }
        // On Windows a compiler may turn the separators around.
        let said = output
            .stderr
            .replace(file.as_str(), source.label())
            .replace(&file.as_str().replace('\\', "/"), source.label())
            .trim_end()
            .to_string();
        if !output.ending.succeeded() {
            let said = format!("`{}` {}\n{said}", compiler.words().join(" "), output.ending);
            return Ok(Compiled::Failed { said: said.trim_end().into() });
        }
        if !said.is_empty() {
            ui::warn(format_args!("from the compiler:\n{said}"));
        }
        let listed = depfile::prerequisites(
            &files::read_text(&depfile, 64 * files::MIB).unwrap_or_default(),
        );
        let read =
            listed.iter().map(|file| paths::absolute(file.as_ref())).collect::<Result<_>>()?;
        Ok(Compiled::Module { read, linked: linked::files_in(&output.stdout)? })
    }
}
