use std::time::Duration;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::capture_runtime::CaptureFlags;
use super::compile_module::{LOAD_SECONDS, ModuleFlags};
use crate::capture::checks;
use crate::cmodule::cache::Cache;
use crate::cmodule::check::Check;
use crate::cmodule::job::ModuleJob;
use crate::cmodule::python::Python;
use crate::cmodule::request::{Language, Source};
use crate::cmodule::tool::Tool;
use crate::host::problems::Problems;
use crate::host::{interrupt, paths, project};
use crate::pack;
use crate::ui::{self, Report};

const TRIAL_MODULE: &str = "#include <Python.h>\n\
    static struct PyModuleDef trial = {PyModuleDef_HEAD_INIT, \"xtask_trial\", NULL, 0, NULL, NULL, NULL, NULL, NULL};\n\
    PyMODINIT_FUNC PyInit_xtask_trial(void) { return PyModuleDef_Init(&trial); }\n";

/// Check the tools and inputs of the other tasks, and say how to mend what is wrong
///
/// It makes the checks before a capture, builds and imports a trivial module, and writes and replaces an
/// empty pack. It keeps nothing.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cargo xtask doctor --runtime path/to/delivered\n  cargo xtask doctor modules -l cuda --module launcher.c"
)]
pub struct Doctor {
    /// What to check [default: all that applies here]
    areas: Vec<Area>,
    #[command(flatten, next_help_heading = "Capture")]
    capture: CaptureFlags,
    #[command(flatten, next_help_heading = "Modules")]
    modules: ModuleFlags,
    /// Try this source, in place of a trivial one
    #[arg(long, value_name = "SOURCE")]
    module: Option<Utf8PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
enum Area {
    Capture,
    Modules,
    Packs,
}

#[derive(Serialize)]
struct Examined {
    area: Area,
    /// The tools that were found.
    tools: Vec<String>,
    problems: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Diagnosis {
    passed: bool,
    areas: Vec<Examined>,
}

impl Doctor {
    pub fn run(mut self, root: Option<&Utf8Path>) -> Result<Diagnosis> {
        let mut wanted = std::mem::take(&mut self.areas);
        if wanted.is_empty() {
            let wants_capture = project::find_root(root)?.is_some()
                || self.capture.runtime.is_some()
                || self.capture.source.is_some();
            wanted.extend(wants_capture.then_some(Area::Capture));
            wanted.extend([Area::Modules, Area::Packs]);
        }
        let mut areas = Vec::new();
        for area in wanted {
            let mut problems = Problems::default();
            let (tools, warnings) = ui::holding_back_warnings(|| match area {
                Area::Capture => {
                    check_capture(std::mem::take(&mut self.capture), root, &mut problems)
                }
                Area::Modules => self.check_modules(root, &mut problems),
                Area::Packs => check_packs(root, &mut problems),
            });
            interrupt::check()?;
            let tools = problems.check(tools).unwrap_or_default();
            areas.push(Examined { area, tools, problems: problems.into_list(), warnings });
        }
        Ok(Diagnosis { passed: areas.iter().all(|area| area.problems.is_empty()), areas })
    }

    /// Builds a module and imports it, by the very steps of `compile-module`.
    fn check_modules(
        &self,
        root: Option<&Utf8Path>,
        problems: &mut Problems,
    ) -> Result<Vec<String>> {
        let source = problems.check(match &self.module {
            Some(path) => Source::read(path, None, None),
            None => Source::from_text(TRIAL_MODULE.as_bytes(), "xtask_trial", Language::C),
        });
        let options = self.modules.options(None);
        let tool = problems.check(Tool::find(
            &options,
            source.as_ref().map_or(Language::C, |source| source.language),
        ));
        let cache = Cache::locate(self.modules.cache_dir.as_deref(), root)?;
        let python = Python::find(self.modules.python.as_deref(), &cache.interpreters())?;
        let job = ModuleJob::new(
            options,
            cache,
            python,
            Check::Import(Duration::from_secs(LOAD_SECONDS)),
        )?;
        let python = &job.python;
        let mut tools = vec![
            format!("Python {} ({})", python.version, python.executable),
            format!("cache {}", job.cache.folder),
        ];
        if let Some((source, Tool::Compiler(compiler))) = source.zip(tool) {
            tools.push(format!("compiler {}", compiler.words().join(" ")));
            problems.check(job.try_building(&source));
        } else if !python.include.join("Python.h").exists() {
            problems.add(python.missing_headers());
        }
        Ok(tools)
    }
}

fn check_capture(
    flags: CaptureFlags,
    root: Option<&Utf8Path>,
    problems: &mut Problems,
) -> Result<Vec<String>> {
    let settings = flags.settings(project::require_root(root)?)?;
    let checked = checks::check(&settings, problems)?;
    if settings.as_is {
        checked.lacks.iter().for_each(ui::warn);
    }
    if settings.runtime.is_none() {
        ui::warn("no runtime was checked; pass --runtime DIR, or set `runtime` in xtask.toml");
    }
    Ok(checked.versions.iter().map(|(key, version)| format!("{key}: {version}")).collect())
}

fn check_packs(root: Option<&Utf8Path>, problems: &mut Problems) -> Result<Vec<String>> {
    let folder = match project::find_root(root)? {
        Some(root) => root.join("build"),
        None => paths::absolute(".".into())?,
    };
    let mut found = Vec::new();
    if problems.check(pack::trial::try_writing(&folder)).is_some() {
        found.push(format!("a pack can be written and replaced in {folder}"));
    }
    #[cfg(sqlite)]
    found.push(format!("SQLite {}", pack::compile::zluda_cache::sqlite_version()?));
    #[cfg(not(sqlite))]
    ui::warn(
        "this build has no SQLite; for make-pack and compile-pack, build with `--features make-pack`",
    );
    Ok(found)
}

impl Report for Diagnosis {
    fn text(&self) -> String {
        let mut text = String::new();
        for Examined { area, tools, problems, warnings } in &self.areas {
            let name = match area {
                Area::Capture => "capture",
                Area::Modules => "modules",
                Area::Packs => "packs",
            };
            let verdict = if problems.is_empty() {
                "ok".into()
            } else {
                ui::count(problems.len(), "problem")
            };
            text += &format!("{name}: {verdict}\n");
            for (label, lines) in [("", tools), ("problem: ", problems), ("warning: ", warnings)] {
                text.extend(
                    lines
                        .iter()
                        .map(|line| format!("  {label}{}\n", ui::hanging(&ui::hanging(line)))),
                );
            }
        }
        text
    }

    fn succeeded(&self) -> bool {
        self.passed
    }
}
