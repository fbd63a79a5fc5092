//! One module from request to path: look it up, or else build, check and publish it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::cache::{Cache, KeyParts, Lookup, Record, Slot};
use super::compiler::{self, Compilation, Compiler};
use super::inputs::Inputs;
use super::python::Python;
use super::request::{Language, Options, Source};
use super::search::SearchPaths;
use super::watch::{self, Watch};
use super::{hook, key};
use crate::formats::digest::Sha256;
use crate::formats::library::Library;
use crate::host::stage::Stage;
use crate::host::{files, parallel, paths};
use crate::ui;

#[derive(Serialize)]
pub struct Module {
    pub name: String,
    pub path: Utf8PathBuf,
    pub cached: bool,
    /// Why it was built, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// What turns source into a module.
pub enum Tool {
    Compiler(Compiler),
    Builder(Utf8PathBuf),
}

impl Tool {
    pub fn find(options: &Options, language: Language) -> Result<Self> {
        match &options.builder {
            Some(name) => paths::find_program(name)
                .map(Self::Builder)
                .with_context(|| format!("--builder `{name}` does not exist or cannot be run")),
            None => Compiler::find(language).map(Self::Compiler),
        }
    }
}

type SharedSearch = Arc<OnceLock<Result<SearchPaths>>>;

/// What the modules of one run share.
pub struct Workshop {
    pub options: Options,
    pub cache: Cache,
    pub python: Python,
    /// `None` to leave out the import.
    load_timeout: Option<Duration>,
    explain: bool,
    /// The compiler is asked once for all sources of one language in one folder.
    searches: Mutex<HashMap<(Language, Vec<String>), SharedSearch>>,
}

impl Workshop {
    pub fn open(
        options: Options,
        cache: Cache,
        python: Option<&str>,
        load_timeout: Option<Duration>,
        explain: bool,
    ) -> Result<Self> {
        cache.check_executable()?;
        let python = Python::find(python, &cache.interpreters())?;
        Ok(Self { options, cache, python, load_timeout, explain, searches: Mutex::default() })
    }

    pub fn module(&self, source: &Source) -> Result<Module> {
        let tool = Tool::find(&self.options, source.language)?;
        let key = key::parts(&tool, &self.options, source, &self.python)?;
        let slot = self.cache.slot(&source.name, &key)?;
        let file_name = self.file_name(source);
        if let Lookup::Hit { build, record } = slot.find(&file_name) {
            return self.hit(source, &build, record);
        }
        let stage = self.begin(&slot)?;
        // Another process may have built it while we waited.
        let (reason, damaged) = match slot.find(&file_name) {
            Lookup::Hit { build, record } => return self.hit(source, &build, record),
            Lookup::Miss { reason, damaged } => (reason, damaged),
        };
        for build in &damaged {
            ui::warn(format_args!(
                "the cached `{}` is damaged; rebuilding it",
                build.join(&file_name)
            ));
            let _ = std::fs::remove_dir_all(build);
        }
        let reason = self.explain.then(|| {
            let damage = (!damaged.is_empty()).then(|| "the cached module was damaged".into());
            damage.or(reason).unwrap_or_else(|| self.cache.explain_new_key(&source.name, &key))
        });
        let record = self.build(&tool, source, key, &stage)?;
        Ok(Module {
            name: source.name.clone(),
            path: slot.publish(&stage, &record)?.join(file_name),
            cached: false,
            reason,
        })
    }

    /// Makes every step of a miss, and keeps nothing.
    pub fn try_building(&self, source: &Source) -> Result<()> {
        let tool = Tool::find(&self.options, source.language)?;
        let key = key::parts(&tool, &self.options, source, &self.python)?;
        let stage = self.begin(&self.cache.slot(&source.name, &key)?)?;
        self.build(&tool, source, key, &stage).map(drop)
    }

    fn file_name(&self, source: &Source) -> String {
        format!("{}{}", source.name, self.python.suffix)
    }

    fn begin(&self, slot: &Slot) -> Result<Stage> {
        slot.begin().map_err(|error| {
            let (name, cache) = (&slot.name, &self.cache.folder);
            anyhow!("`{name}` has to be built, but the cache `{cache}` cannot be written\n{error:#}\npass --cache-dir with a folder that can")
        })
    }

    fn hit(&self, source: &Source, build: &Utf8Path, mut record: Record) -> Result<Module> {
        let path = build.join(self.file_name(source));
        if let Some(limit) = self.load_timeout.filter(|_| !record.load_checked) {
            self.python.check_import(&source.name, &path, limit)?;
            record.load_checked = true;
            let _ = record.write(build);
        }
        Ok(Module { name: source.name.clone(), path, cached: true, reason: None })
    }

    fn build(&self, tool: &Tool, source: &Source, key: KeyParts, stage: &Stage) -> Result<Record> {
        let work = stage.folder().join("work");
        fs_err::create_dir(&work)?;
        let module = stage.folder().join(self.file_name(source));
        let check = || self.check(source, &module);
        let started = watch::start_time(&work)?;
        let (inputs, sha256) = match tool {
            Tool::Compiler(compiler) => {
                self.compile(compiler, source, &work, &module, started, &check)?
            }
            Tool::Builder(builder) => {
                let file = hook::run(builder, &self.options, source, &work, &module)?;
                (self.watch_builder(builder, source, file, &work, started), check())
            }
        };
        let sha256 = sha256?;
        // The key holds the text as it was read before the build began.
        let inputs = inputs.and_then(|inputs| {
            let file = source.file.as_deref().zip(source.in_place);
            ensure!(
                file.is_none_or(|(file, digest)| files::sha256(file).ok() == Some(digest)),
                "`{}` changed during the compile",
                source.label()
            );
            Ok(inputs)
        });
        let inputs = inputs.inspect_err(|why| {
            ui::warn(format_args!(
                "`{}` is not cached, and will be built again: {why:#}",
                source.name
            ))
        });
        fs_err::remove_dir_all(&work)?;
        Ok(Record::new(key, sha256, self.load_timeout.is_some(), inputs.ok()))
    }

    /// Returns the inputs, or why they are unknown, and the outcome of `check`.
    fn compile(
        &self,
        compiler: &Compiler,
        source: &Source,
        work: &Utf8Path,
        module: &Utf8Path,
        started: i64,
        check: &(dyn Fn() -> Result<Sha256> + Sync),
    ) -> Result<(Result<Inputs>, Result<Sha256>)> {
        let compilation =
            Compilation { compiler, options: &self.options, source, python: &self.python };
        let question =
            (source.language, compiler::preprocessor_flags(&self.options, source, &self.python)?);
        let shared = parallel::lock(&self.searches).entry(question).or_default().clone();
        let (compiled, search) = parallel::join(
            || compilation.run(work, module),
            || shared.get_or_init(|| SearchPaths::ask(&compilation, work)),
        );
        let compiled =
            compiled?.map_err(|said| self.diagnose(source, &said, search.as_ref().ok()))?;

        let watch = || -> Result<Inputs> {
            ensure!(!compiled.read.is_empty(), "the compiler did not list the files that it read");
            let flags = key::expanded_flags(compiler, &self.options)?;
            let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
            let mut watch =
                Watch::new(search.as_ref().map_err(|error| anyhow!("{error:#}"))?, work, started);
            watch.headers(&compiled.read, &flags, false)?;
            watch.libraries(&compiled.linked, &self.options.libraries)?;
            watch.programs(&compiler.programs, &flags)?;
            watch.named_files(&flags)?;
            watch.finish()
        };
        Ok(parallel::join(watch, check))
    }

    fn watch_builder(
        &self,
        builder: &Utf8Path,
        source: &Source,
        file: Utf8PathBuf,
        work: &Utf8Path,
        started: i64,
    ) -> Result<Inputs> {
        let headers = compiler::include_folders(&self.options, source, &self.python)?;
        let search = SearchPaths { headers, ..SearchPaths::given(&self.options)? };
        let mut watch = Watch::new(&search, work, started);
        watch.file(builder, true)?;
        watch.headers(&[file], &[], true)?;
        watch.libraries(&Default::default(), &self.options.libraries)?;
        watch.finish()
    }

    fn diagnose(&self, source: &Source, said: &str, search: Option<&SearchPaths>) -> anyhow::Error {
        if said.contains("Python.h") && !self.python.include.join("Python.h").exists() {
            return anyhow!(self.python.missing_headers());
        }
        let advice =
            search.and_then(|search| search.versioned_library_advice(&self.options.libraries));
        anyhow!("cannot compile `{}`: {said}\n{}", source.label(), advice.unwrap_or_default())
    }

    /// Returns the digest of a module that is fit to be cached.
    fn check(&self, source: &Source, module: &Utf8Path) -> Result<Sha256> {
        let name = &source.name;
        let file = files::open(module)
            .with_context(|| format!("the build of `{name}` succeeded, but made no module"))?;
        let library = Library::parse(&object::ReadCache::new(file))
            .with_context(|| format!("what was built for `{name}` is no module"))?;
        let exports = library.export_names();
        let defined: Vec<&str> = exports
            .iter()
            .filter_map(|export| {
                export.strip_prefix("PyInit_").or(export.strip_prefix("PyModExport_"))
            })
            .collect();
        match defined[..] {
            _ if defined.contains(&name.as_str()) => {}
            [] => bail!(
                "`{}` exports no PyInit_{name}\ndefine it with PyMODINIT_FUNC",
                source.label()
            ),
            [other, ..] => bail!(
                "`{}` exports no PyInit_{name}, but has PyInit_{other}\npass --name {other}, or rename the function",
                source.label()
            ),
        }
        if let Some(limit) = self.load_timeout {
            self.python.check_import(name, module, limit)?;
        }
        files::sha256(module)
    }
}
