use std::time::Duration;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::capture_runtime::CaptureFlags;
use super::compile_module::{LOAD_SECONDS, ModuleFlags};
use crate::capture::preflight;
use crate::cmodule::cache::Cache;
use crate::cmodule::job::{Tool, Workshop};
use crate::cmodule::request::{Language, Source};
use crate::host::findings::Findings;
use crate::host::{paths, sqlite};
use crate::ui::{self, Report};

const TRIAL_MODULE: &str = "#include <Python.h>\n\
    static struct PyModuleDef trial = {PyModuleDef_HEAD_INIT, \"xtask_trial\", NULL, 0, NULL, NULL, NULL, NULL, NULL};\n\
    PyMODINIT_FUNC PyInit_xtask_trial(void) { return PyModuleDef_Init(&trial); }\n";

/// Check the tools and inputs of the other tasks, and say how to mend what is wrong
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
    #[serde(flatten)]
    findings: Findings,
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
            let wants_capture = paths::find_root(root)?.is_some()
                || self.capture.runtime.is_some()
                || self.capture.source.is_some();
            wanted.extend(wants_capture.then_some(Area::Capture));
            wanted.extend([Area::Modules, Area::Packs]);
        }
        let mut areas = Vec::new();
        for area in wanted {
            let mut findings = Findings::default();
            let tools = match area {
                Area::Capture => {
                    check_capture(std::mem::take(&mut self.capture), root, &mut findings)
                }
                Area::Modules => self.check_modules(root, &mut findings),
                Area::Packs => {
                    if !sqlite::AVAILABLE {
                        findings.warn("this build has no SQLite; for make-pack, build with `--features make-pack`");
                    }
                    Ok(Vec::new())
                }
            };
            areas.push(Examined {
                area,
                tools: findings.check(tools).unwrap_or_default(),
                findings,
            });
        }
        Ok(Diagnosis { passed: areas.iter().all(|area| area.findings.problems.is_empty()), areas })
    }

    /// Builds a module and imports it, by the very steps of `compile-module`.
    fn check_modules(
        &self,
        root: Option<&Utf8Path>,
        findings: &mut Findings,
    ) -> Result<Vec<String>> {
        let source = findings.check(match &self.module {
            Some(path) => Source::read(path, None, None),
            None => Source::from_text(TRIAL_MODULE.as_bytes(), "xtask_trial", Language::C),
        });
        let options = self.modules.options(None);
        let tool = findings.check(Tool::find(
            &options,
            source.as_ref().map_or(Language::C, |source| source.language),
        ));
        let cache = Cache::locate(self.modules.cache_dir.as_deref(), root)?;
        let workshop = Workshop::open(
            options,
            cache,
            self.modules.python.as_deref(),
            Some(Duration::from_secs(LOAD_SECONDS)),
            false,
        )?;
        let python = &workshop.python;
        let mut tools = vec![
            format!("Python {} ({})", python.version, python.executable),
            format!("cache {}", workshop.cache.folder),
        ];
        if let Some((source, Tool::Compiler(compiler))) = source.zip(tool) {
            tools.push(format!("compiler {}", compiler.words().join(" ")));
            findings.check(workshop.try_building(&source));
        } else if !python.include.join("Python.h").exists() {
            findings.problems.push(python.missing_headers());
        }
        Ok(tools)
    }
}

fn check_capture(
    flags: CaptureFlags,
    root: Option<&Utf8Path>,
    findings: &mut Findings,
) -> Result<Vec<String>> {
    let settings = flags.settings(paths::require_root(root)?)?;
    let checked = preflight::check(&settings)?;
    findings.extend(checked.findings);
    if settings.runtime.is_none() {
        findings.warn("no runtime was checked; pass --runtime DIR, or set `runtime` in xtask.toml");
    }
    Ok(checked
        .toolchain
        .versions
        .iter()
        .map(|(key, version)| format!("{key}: {version}"))
        .collect())
}

impl Report for Diagnosis {
    fn text(&self) -> String {
        let mut text = String::new();
        for Examined { area, tools, findings } in &self.areas {
            let name = match area {
                Area::Capture => "capture",
                Area::Modules => "modules",
                Area::Packs => "packs",
            };
            let verdict = if findings.problems.is_empty() {
                "ok".into()
            } else {
                ui::count(findings.problems.len(), "problem")
            };
            text += &format!("{name}: {verdict}\n");
            for (label, lines) in
                [("", tools), ("problem: ", &findings.problems), ("warning: ", &findings.warnings)]
            {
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
