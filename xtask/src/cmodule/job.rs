//! One module from request to path: look it up in the cache, or else build, check and publish it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::cache::{Cache, Entry, KeyParts, Lookup, Record};
use super::compiler::{self, Compilation, Compiled, Compiler};
use super::inputs::Inputs;
use super::python::Python;
use super::recorder::{Recorder, Role};
use super::request::{Language, Options, Source};
use super::search::SearchPaths;
use super::tool::Tool;
use super::tracer::{Headers, Tracer};
use super::{hook, key};
use crate::formats::digest::Sha256;
use crate::formats::library::Library;
use crate::host::stage::Stage;
use crate::host::{files, interrupt, parallel};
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

/// Whether to work out why a module had to be built, which may take a search of the cache.
#[derive(Clone, Copy, PartialEq)]
pub enum Explain {
    Yes,
    No,
}

/// What the modules of one run share.
pub struct Job {
    pub options: Options,
    pub cache: Cache,
    pub python: Python,
    /// The time limit for the trial import of a new module, or `None` to leave that out.
    load_timeout: Option<Duration>,
    /// The compiler is asked for its search paths once for each language and set of flags.
    searches: Mutex<HashMap<(Language, Vec<String>), SharedSearch>>,
}

type SharedSearch = Arc<OnceLock<Result<SearchPaths>>>;

/// One module's tool, and its place in the cache.
struct Plan<'a> {
    source: &'a Source,
    tool: Tool,
    key: KeyParts,
    entry: Entry,
}

/// A module that has been built and checked.
struct Built {
    sha256: Sha256,
    /// What the build depended on, or why that is not known.
    inputs: Result<Inputs>,
}

impl Job {
    pub fn new(
        options: Options,
        cache: Cache,
        python: Option<&str>,
        load_timeout: Option<Duration>,
    ) -> Result<Self> {
        cache.check_executable()?;
        let python = Python::find(python, &cache.interpreters())?;
        Ok(Self { options, cache, python, load_timeout, searches: Mutex::default() })
    }

    pub fn module(&self, source: &Source, explain: Explain) -> Result<Module> {
        let plan = self.plan(source)?;
        let file_name = self.file_name(source);
        if let Lookup::Hit { build, record } = plan.entry.find(&file_name) {
            return self.hit(source, &build, record);
        }
        let stage = self.begin(&plan.entry)?;
        // Another process may have built it while we waited for the lock.
        let (stale, damaged) = match plan.entry.find(&file_name) {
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
        let reason = match explain {
            Explain::No => None,
            Explain::Yes if !damaged.is_empty() => Some("the cached module was damaged".into()),
            Explain::Yes => {
                stale.or_else(|| Some(self.cache.explain_new_key(&source.name, &plan.key)))
            }
        };
        let record = self.build(&plan, &stage)?;
        let path = plan.entry.publish(&stage, &record)?.join(file_name);
        Ok(Module { name: source.name.clone(), path, cached: false, reason })
    }

    /// Takes every step of a miss, and keeps nothing.
    pub fn try_building(&self, source: &Source) -> Result<()> {
        let plan = self.plan(source)?;
        self.build(&plan, &self.begin(&plan.entry)?).map(drop)
    }

    fn plan<'a>(&self, source: &'a Source) -> Result<Plan<'a>> {
        let tool = Tool::find(&self.options, source.language)?;
        let key = key::parts(&tool, &self.options, source, &self.python)?;
        Ok(Plan { source, tool, entry: self.cache.entry(&source.name, &key)?, key })
    }

    fn file_name(&self, source: &Source) -> String {
        format!("{}{}", source.name, self.python.suffix)
    }

    fn begin(&self, entry: &Entry) -> Result<Stage> {
        entry.begin().map_err(|error| {
            // An interrupt, or a file system without locks, has words of its own.
            if !error.is::<std::io::Error>() {
                return error;
            }
            let (name, cache) = (&entry.name, &self.cache.folder);
            anyhow!("`{name}` has to be built, but the cache `{cache}` cannot be written\n{error:#}\nname a folder that you can write to with --cache-dir or, from Python, XTASK_MODULE_CACHE")
        })
    }

    fn hit(&self, source: &Source, build: &Utf8Path, mut record: Record) -> Result<Module> {
        let path = build.join(self.file_name(source));
        if let Some(limit) = self.load_timeout
            && !record.load_checked
        {
            self.python.check_import(&source.name, &path, limit)?;
            record.load_checked = true;
            let _ = record.write(build);
        }
        Ok(Module { name: source.name.clone(), path, cached: true, reason: None })
    }

    fn build(&self, plan: &Plan<'_>, stage: &Stage) -> Result<Record> {
        let source = plan.source;
        let work = stage.folder().join("work");
        fs_err::create_dir(&work)?;
        let module = stage.folder().join(self.file_name(source));
        let built = match &plan.tool {
            Tool::Compiler(compiler) => self.compile(compiler, source, &work, &module)?,
            Tool::Builder(builder) => self.run_builder(builder, source, &work, &module)?,
        };
        // Tracing that an interrupt cut short is no reason to warn, or to file a build.
        interrupt::check()?;
        let inputs = match built.inputs.and_then(|inputs| source.check_unchanged().map(|()| inputs))
        {
            Ok(inputs) => Some(inputs),
            Err(why) => {
                ui::warn(format_args!(
                    "`{}` is not cached, and will be built again: {why:#}",
                    source.name
                ));
                None
            }
        };
        fs_err::remove_dir_all(&work)?;
        Ok(Record::new(plan.key.clone(), built.sha256, self.load_timeout.is_some(), inputs))
    }

    fn compile(
        &self,
        compiler: &Compiler,
        source: &Source,
        work: &Utf8Path,
        module: &Utf8Path,
    ) -> Result<Built> {
        let recorder = Recorder::start(work)?;
        let compilation =
            Compilation { compiler, options: &self.options, source, python: &self.python };
        let question =
            (source.language, compiler::preprocessor_flags(&self.options, source, &self.python)?);
        let shared = parallel::lock(&self.searches).entry(question).or_default().clone();
        let (compiled, search) = parallel::join(
            || compilation.run(work, module),
            || shared.get_or_init(|| SearchPaths::ask(&compilation, work)),
        );
        let (read, linked) = match compiled? {
            Compiled::Module { read, linked } => (read, linked),
            Compiled::Failed { said } => {
                return Err(self.diagnose(source, &said, search.as_ref().ok()));
            }
        };

        let trace = || -> Result<Inputs> {
            ensure!(
                !read.is_empty(),
                "the compiler did not list the files that it read; gcc and clang do"
            );
            let search = search.as_ref().map_err(|error| anyhow!("{error:#}"))?;
            let flags = compiler.expanded_flags(&self.options)?;
            let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
            let mut tracer = Tracer { search, recorder };
            tracer.headers(Headers::Listed(&read), &flags)?;
            tracer.libraries(&linked, &self.options.libraries)?;
            tracer.programs(&compiler.programs, &flags)?;
            tracer.named_files(&flags)?;
            tracer.recorder.finish()
        };
        let (inputs, sha256) = parallel::join(trace, || self.check(source, module));
        Ok(Built { sha256: sha256?, inputs })
    }

    fn run_builder(
        &self,
        builder: &Utf8Path,
        source: &Source,
        work: &Utf8Path,
        module: &Utf8Path,
    ) -> Result<Built> {
        let recorder = Recorder::start(work)?;
        let file = hook::run(builder, &self.options, source, work, module)?;
        let trace = || -> Result<Inputs> {
            let headers = compiler::include_folders(&self.options, source, &self.python)?;
            let search = SearchPaths { headers, ..SearchPaths::given(&self.options)? };
            let mut tracer = Tracer { search: &search, recorder };
            tracer.recorder.add_file(builder, Role::Tool)?;
            tracer.headers(Headers::ReachableFrom(&file), &[])?;
            tracer.libraries(&BTreeSet::new(), &self.options.libraries)?;
            tracer.recorder.finish()
        };
        Ok(Built { inputs: trace(), sha256: self.check(source, module)? })
    }

    /// Adds a remedy to what the compiler said, where we know one.
    fn diagnose(&self, source: &Source, said: &str, search: Option<&SearchPaths>) -> anyhow::Error {
        if said.contains("Python.h") && !self.python.include.join("Python.h").exists() {
            return anyhow!(self.python.missing_headers());
        }
        let advice =
            search.and_then(|search| search.versioned_library_advice(&self.options.libraries));
        anyhow!("cannot compile `{}`: {said}\n{}", source.label(), advice.unwrap_or_default())
    }

    /// Checks that the module has its init function and imports. Returns its digest.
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
