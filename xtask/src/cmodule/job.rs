//! One module from request to path: look it up in the cache, or else build, check and publish it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Result, anyhow, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::cache::{BuildRecord, Cache, CacheEntry, KeyParts, Lookup};
use super::check::Check;
use super::compiler::{self, Compilation, Compiled, Compiler};
use super::flags::Flags;
use super::inputs::Inputs;
use super::project_files::{self, Digests};
use super::python::Python;
use super::recorder::Recorder;
use super::request::{Language, Options, Source};
use super::search::SearchPaths;
use super::tool::Tool;
use super::tracer::Tracer;
use super::{hook, key};
use crate::formats::digest::Sha256;
use crate::host::stage::Stage;
use crate::host::{files, interrupt, parallel};
use crate::ui;

const SILENT_BUILDER: &str = "a --builder does not report what it reads";

#[derive(Serialize)]
pub struct Module {
    pub name: String,
    pub path: Utf8PathBuf,
    pub cached: bool,
    /// Why it was built, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The project's files that the build read, if those were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Digests>,
}

/// Whether to work out why a module had to be built, which may take a search of the cache.
#[derive(Clone, Copy, PartialEq)]
pub enum Explain {
    Yes,
    No,
}

/// What the modules of one run share.
pub struct ModuleJob {
    pub options: Options,
    pub cache: Cache,
    pub python: Python,
    check: Check,
    pub lists_files: bool,
    /// The compiler is asked for its search paths once for each language and set of flags.
    searches: Mutex<HashMap<(Language, Vec<String>), SharedSearch>>,
}

type SharedSearch = Arc<OnceLock<Result<SearchPaths>>>;

/// One module's tool, and its place in the cache.
struct ModulePlan<'a> {
    source: &'a Source,
    tool: Tool,
    key: KeyParts,
    entry: CacheEntry,
    /// Or why they keep any build from being reused.
    flags: Result<Flags>,
}

/// A module that has been built and checked.
struct Built {
    sha256: Sha256,
    /// What the build depended on, or why that is not known.
    inputs: Result<Inputs>,
}

impl ModuleJob {
    pub fn new(options: Options, cache: Cache, python: Python, check: Check) -> Result<Self> {
        cache.check_executable()?;
        Ok(Self { options, cache, python, check, lists_files: false, searches: Mutex::default() })
    }

    pub fn module(&self, source: &Source, explain: Explain) -> Result<Module> {
        let plan = self.plan(source)?;
        let file_name = self.file_name(source);
        let find = || match &plan.flags {
            Ok(_) => plan.entry.find(&file_name),
            Err(why) => Lookup::Miss { reason: Some(format!("{why:#}")), damaged: Vec::new() },
        };
        if let Lookup::Hit { build, record } = find() {
            return self.hit(&plan, &build, record);
        }
        let stage = self.begin(&plan.entry)?;
        // Another process may have built it while we waited for the lock.
        let (stale, damaged) = match find() {
            Lookup::Hit { build, record } => return self.hit(&plan, &build, record),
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
        let (record, files) = self.build(&plan, &stage)?;
        let path = plan.entry.publish(&stage, &record)?.join(file_name);
        Ok(Module { name: source.name.clone(), path, cached: false, reason, files })
    }

    /// Takes every step of a miss, and keeps nothing.
    pub fn try_building(&self, source: &Source) -> Result<()> {
        let plan = self.plan(source)?;
        self.build(&plan, &self.begin(&plan.entry)?).map(drop)
    }

    fn plan<'a>(&self, source: &'a Source) -> Result<ModulePlan<'a>> {
        let tool = Tool::find(&self.options, source.language)?;
        let key = key::parts(&tool, &self.options, source, &self.python)?;
        let flags = match &tool {
            Tool::Compiler(compiler) => compiler.understood_flags(&self.options),
            Tool::Builder(_) => Err(anyhow!(SILENT_BUILDER)),
        };
        Ok(ModulePlan { source, tool, entry: self.cache.entry(&source.name, &key)?, key, flags })
    }

    fn file_name(&self, source: &Source) -> String {
        format!("{}{}", source.name, self.python.suffix)
    }

    fn begin(&self, entry: &CacheEntry) -> Result<Stage> {
        entry.begin().map_err(|error| {
            // An interrupt, or a file system without locks, has words of its own.
            if !error.is::<std::io::Error>() {
                return error;
            }
            let name = &entry.name;
            let cache = &self.cache.folder;
            anyhow!("`{name}` has to be built, but the cache `{cache}` cannot be written\n{error:#}\nname a folder that you can write to with --cache-dir or XTASK_MODULE_CACHE")
        })
    }

    fn hit(
        &self,
        plan: &ModulePlan<'_>,
        build: &Utf8Path,
        mut record: BuildRecord,
    ) -> Result<Module> {
        let source = plan.source;
        let path = build.join(self.file_name(plan.source));
        // It may have been built with a lesser check.
        if !record.load_checked {
            self.check.apply(source, &path, &self.python)?;
            if let Check::Import(_) = self.check {
                record.load_checked = true;
                let _ = record.write(build);
            }
        }
        let files = self.project_files(plan, &record.inputs.unwrap_or_default())?;
        Ok(Module { name: source.name.clone(), path, cached: true, reason: None, files })
    }

    fn project_files(&self, plan: &ModulePlan<'_>, inputs: &Inputs) -> Result<Option<Digests>> {
        let (Tool::Compiler(compiler), true) = (&plan.tool, self.lists_files) else {
            return Ok(None);
        };
        let options = &self.options;
        let python = &self.python;
        let compilation = Compilation { compiler, options, source: plan.source, python };
        project_files::among(inputs, &compilation).map(Some)
    }

    fn build(
        &self,
        plan: &ModulePlan<'_>,
        stage: &Stage,
    ) -> Result<(BuildRecord, Option<Digests>)> {
        let source = plan.source;
        let work = stage.folder().join("work");
        fs_err::create_dir(&work)?;
        let module = stage.folder().join(self.file_name(source));
        let built = match &plan.tool {
            Tool::Compiler(compiler) => self.compile(compiler, plan, &work, &module)?,
            Tool::Builder(builder) => {
                hook::run(builder, &self.options, source, &work, &module)?;
                let sha256 = self.checked_digest(source, &module)?;
                Built { sha256, inputs: Err(anyhow!(SILENT_BUILDER)) }
            }
        };
        // Tracing that an interrupt cut short is no reason to warn, or to file a build.
        interrupt::check()?;
        let traced = built.inputs.and_then(|inputs| source.check_unchanged().map(|()| inputs));
        let files = match &traced {
            Ok(inputs) => self.project_files(plan, inputs)?,
            Err(why) if self.lists_files => bail!(
                "`{}` cannot be recorded, since a replay could not check it: {why:#}\nbuild it without that",
                source.name
            ),
            Err(_) => None,
        };
        if let Some(why) = traced.as_ref().err().or(plan.flags.as_ref().err()) {
            let name = &source.name;
            ui::warn(format_args!("`{name}` is not cached, and will be built again: {why:#}"));
        }
        let are_flags_understood = plan.flags.is_ok();
        let inputs = if are_flags_understood { traced.ok() } else { None };
        fs_err::remove_dir_all(&work)?;
        let was_imported = matches!(self.check, Check::Import(_));
        Ok((BuildRecord::new(plan.key.clone(), built.sha256, was_imported, inputs), files))
    }

    fn compile(
        &self,
        compiler: &Compiler,
        ModulePlan { source, flags, .. }: &ModulePlan<'_>,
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
            || shared.get_or_init(|| SearchPaths::ask(&compilation, work, &[])),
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
            ensure!(!linked.is_empty(), "the linker did not list the files that it read");
            let search = search.as_ref().map_err(|error| anyhow!("{error:#}"))?;
            // With flags that are not understood, the trace still serves a recording.
            let none = Flags::default();
            let flags = flags.as_ref().unwrap_or(&none);
            let mut tracer = Tracer { search, flags, recorder };
            tracer.headers(&read)?;
            tracer.libraries(&linked, &self.options.libraries)?;
            tracer.programs(&compiler.programs)?;
            tracer.named_files()?;
            tracer.recorder.finish()
        };
        let (inputs, sha256) = parallel::join(trace, || self.checked_digest(source, module));
        Ok(Built { sha256: sha256?, inputs })
    }

    fn checked_digest(&self, source: &Source, module: &Utf8Path) -> Result<Sha256> {
        self.check.apply(source, module, &self.python)?;
        files::sha256(module)
    }

    /// Adds a remedy to what the compiler said, where we know one.
    fn diagnose(&self, source: &Source, said: &str, search: Option<&SearchPaths>) -> anyhow::Error {
        if said.contains("Python.h") && !self.python.include.join("Python.h").exists() {
            return anyhow!(self.python.missing_headers());
        }
        let advice = search.and_then(|search| search.advice(said, &self.options.libraries));
        anyhow!("cannot compile `{}`: {said}\n{}", source.label(), advice.unwrap_or_default())
    }
}
