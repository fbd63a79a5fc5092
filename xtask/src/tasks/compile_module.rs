use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use clap::builder::TypedValueParser;
use serde::Serialize;

use super::UsageError;
use crate::cmodule::cache::Cache;
use crate::cmodule::check::Check;
use crate::cmodule::export;
use crate::cmodule::job::{Explain, Module, ModuleJob};
use crate::cmodule::python::Python;
use crate::cmodule::request::{self, Language, Options, Source};
use crate::host::parallel;
use crate::host::problems::Problems;
use crate::ui::{self, Report};

/// Compile C or C++ source into a cached Python extension, and print its path
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cargo xtask compile-module launcher.c -I include -L lib -l cuda --explain"
)]
pub struct CompileModule {
    /// Each is one module, named after its file; `-` reads stdin
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<Utf8PathBuf>,
    /// The module's name, as in its PyInit_NAME
    #[arg(long)]
    name: Option<String>,
    /// The source's language [default: by its file's name, and c for stdin]
    #[arg(long, value_parser = clap::builder::PossibleValuesParser::new(["c", "c++"]).map(|name| if name == "c" { Language::C } else { Language::Cxx }))]
    language: Option<Language>,
    #[command(flatten)]
    flags: ModuleFlags,
    /// Also copy each module into this folder, and print that path
    ///
    /// Only a compiled module is replaced.
    #[arg(long, value_name = "DIR")]
    out_dir: Option<Utf8PathBuf>,
    /// Also file each module in this Triton cache, where the interpreter's Triton will look
    ///
    /// That is under both keys that it has, with and without file(1).
    #[arg(long, value_name = "DIR")]
    triton_cache: Option<Utf8PathBuf>,
    /// Build every time with PROGRAM NAME SOURCE FOLDER [-LDIR]... [-IDIR]... [-lLIB]..., which prints the module's path
    #[arg(long, value_name = "PROGRAM", conflicts_with = "cflag")]
    builder: Option<String>,
    /// Build a plain shared library, which needs no PyInit_NAME and is not imported
    #[arg(long)]
    library: bool,
    /// Do not import a new module before it is cached
    #[arg(long)]
    no_load_check: bool,
    /// The time limit for that import
    #[arg(long, value_name = "SECONDS", default_value_t = LOAD_SECONDS, value_parser = clap::value_parser!(u64).range(1..))]
    load_timeout: u64,
    /// Say why a module is built
    #[arg(long)]
    explain: bool,
    /// For our Python package: the facts of its own process, in place of --python
    #[arg(long, hide = true, conflicts_with = "python")]
    interpreter: Option<String>,
    /// For our Python package: report the project's files that each build read
    #[arg(long, hide = true)]
    list_files: bool,
}

pub const LOAD_SECONDS: u64 = 20;

/// The flags that `doctor` takes too.
#[derive(clap::Args)]
pub struct ModuleFlags {
    /// A folder with headers
    #[arg(short = 'I', value_name = "DIR")]
    include_dirs: Vec<Utf8PathBuf>,
    /// A folder with libraries
    #[arg(short = 'L', value_name = "DIR")]
    library_dirs: Vec<Utf8PathBuf>,
    /// A library to link, by name (cuda) or by file name (libcuda.so.1)
    #[arg(short = 'l', value_name = "LIB", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    libraries: Vec<String>,
    /// One more argument for the compiler
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    cflag: Vec<String>,
    /// The interpreter to build for [default: python3 on PATH]
    #[arg(long, value_name = "EXE")]
    pub python: Option<String>,
    /// The module cache [default: XTASK_MODULE_CACHE, else build/module-cache in a checkout, else the user's cache folder]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<Utf8PathBuf>,
}

impl ModuleFlags {
    pub fn options(&self, builder: Option<String>) -> Options {
        Options {
            include_dirs: self.include_dirs.clone(),
            library_dirs: self.library_dirs.clone(),
            libraries: self.libraries.clone(),
            cflags: self.cflag.clone(),
            builder,
        }
    }
}

#[derive(Serialize)]
pub struct Modules {
    modules: Vec<Module>,
}

impl CompileModule {
    pub fn run(self, root: Option<&Utf8Path>) -> Result<Modules> {
        if self.name.is_some() && self.sources.len() > 1 {
            return Err(UsageError("--name goes with a single source").into());
        }
        if self.name.is_none() && self.sources.iter().any(|source| source == "-") {
            return Err(UsageError("a source from stdin needs --name").into());
        }
        let read = |path: &Utf8PathBuf| {
            let name = self.name.as_deref().or(path.file_stem()).unwrap_or("");
            let name = if self.library { request::identifier(name) } else { name.into() };
            Source::read(path, Some(&name), self.language)
        };
        let sources: Vec<Source> = self.sources.iter().map(read).collect::<Result<_>>()?;
        if self.out_dir.is_some()
            && sources.iter().map(|source| &source.name).collect::<HashSet<_>>().len()
                < sources.len()
        {
            return Err(UsageError(
                "two sources have one name, so their modules cannot share --out-dir",
            )
            .into());
        }
        let cache = Cache::locate(self.flags.cache_dir.as_deref(), root)?;
        let python = match &self.interpreter {
            Some(facts) => Python::from_facts(facts)?,
            None => Python::find(self.flags.python.as_deref(), &cache.interpreters())?,
        };
        let check = if self.library {
            Check::Library
        } else if self.no_load_check {
            Check::Init
        } else {
            Check::Import(Duration::from_secs(self.load_timeout))
        };
        let mut job = ModuleJob::new(self.flags.options(self.builder), cache, python, check)?;
        job.lists_files = self.list_files;
        let in_triton_cache: Vec<Vec<Utf8PathBuf>> = match &self.triton_cache {
            Some(folder) => {
                let keys = export::triton_keys(&job.python, &sources, &job.options)?;
                keys.iter().map(|keys| keys.iter().map(|key| folder.join(key)).collect()).collect()
            }
            None => vec![Vec::new(); sources.len()],
        };

        let explain = if self.explain { Explain::Yes } else { Explain::No };
        let deliver = |(source, triton_folders): &(&Source, Vec<Utf8PathBuf>)| -> Result<Module> {
            let mut module = job.module(source, explain)?;
            if self.explain {
                let reason =
                    module.reason.as_ref().map_or("cached; nothing has changed".into(), |reason| {
                        format!("built because {reason}")
                    });
                ui::note(format_args!("{}: {reason}", module.name));
            }
            for folder in triton_folders {
                export::copy_into(folder, &module.path)?;
            }
            if let Some(folder) = &self.out_dir {
                module.path = export::copy_into(folder, &module.path)?;
            }
            Ok(module)
        };
        // One source that fails does not stop the others.
        let work = Vec::from_iter(sources.iter().zip(in_triton_cache));
        let results = parallel::map_with_progress("Compiling", &work, |work| Ok(deliver(work)))?;
        let mut problems = Problems::default();
        let modules = results.into_iter().filter_map(|result| problems.check(result)).collect();
        problems.into_result()?;
        Ok(Modules { modules })
    }
}

impl Report for Modules {
    fn text(&self) -> String {
        self.modules.iter().map(|module| format!("{}\n", module.path)).collect()
    }
}
