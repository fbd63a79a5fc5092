use std::time::Duration;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;
use xshell::{Shell, cmd};

use crate::demo::{self, LIBRARY, SWITCHES, VARIANTS};
use crate::host::process::{self, Stream};
use crate::host::{env, numbered, os, paths, project};
use crate::ui::{self, Format, Report};

/// Run the real tasks on small samples, in build/demo-N or, outside a project, xtask-demo/demo-N
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask demo")]
pub struct Demo {
    /// Which parts to run [default: all]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Packs,
    Capture,
    Modules,
}

#[derive(Serialize)]
pub struct Tour {
    folder: Utf8PathBuf,
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    command: String,
    output: String,
}

/// A heading, and the commands under it. No argument holds a blank, but for that which
/// `BENCHMARK` stands for.
fn script(part: Part) -> (&'static str, Vec<String>) {
    match part {
        Part::Packs => {
            let packs = if cfg!(sqlite) { "made" } else { "packs" };
            let measured: String = VARIANTS
                .iter()
                .map(|variant| format!(" --measured {packs}/{variant} profiles/{variant}.log"))
                .collect();
            let variants: String =
                VARIANTS[1..].iter().map(|variant| format!(" {packs}/{variant}")).collect();
            let make = cfg!(sqlite).then(|| match demo::can_compile_packs() {
                true => format!("compile-pack packs/standin.dll {LIBRARY} made --switches {SWITCHES} --variant {}", VARIANTS[1..].join(" ")),
                false => format!("make-pack packs/standin.dll zluda2.db {LIBRARY} made --all-variants"),
            });
            let rest = [
                format!("tune-pack {packs}/default{measured} --choices choices.json"),
                format!("merge-pack {packs}/default tuned --choose choices.json"),
                "verify-pack tuned".into(),
                format!("diff-pack {packs}/default tuned"),
                format!(
                    "tune-pack {packs}/default --variant{variants} --run BENCHMARK --check BENCHMARK --output looped --report looped.md"
                ),
                "tune-pack sets/default --variant sets/max-memory-clause sets/wave64 --run BENCHMARK --check BENCHMARK --output tuned-set".into(),
                "verify-pack tuned-set --dll packs/standin.dll".into(),
            ];
            let for_targets = demo::can_name_targets().then(|| [
                format!("compile-pack packs/standin.dll {LIBRARY} release --switches {SWITCHES} --arch gfx1030 gfx1201"),
                "verify-pack release".into(),
            ]);
            (
                "Packs and kernel sets. The code objects are real for gfx1101, and relabelled for other GPUs; the timings are simulated.",
                make.into_iter().chain(rest).chain(for_targets.into_iter().flatten()).collect(),
            )
        }
        Part::Capture => {
            let commands = [
                "patches apply",
                "capture-runtime --output build/capture",
                "verify-runtime build/capture",
            ];
            (
                "A capture runtime, built from a stand-in for ZLUDA's source.",
                commands.map(String::from).to_vec(),
            )
        }
        Part::Modules => (
            "A Python extension: a miss, then a hit.",
            vec!["compile-module modules/answer.c --explain".into(); 2],
        ),
    }
}

impl Demo {
    pub fn run(self, root: Option<&Utf8Path>, format: Format) -> Result<Tour> {
        let root = project::find_root(root)?;
        let parent = match &root {
            Some(root) => root.join("build"),
            None => paths::absolute("xtask-demo".into())?,
        };
        let mut tour = Tour { folder: numbered::create(&parent, "demo-")?, steps: Vec::new() };
        demo::prepare(&tour.folder)?;
        let tell = |line: &str| if format == Format::Json { Ok(()) } else { ui::print(line) };
        tell(&format!("$ cd {}", os::quote(tour.folder.as_str())))?;
        let typed =
            if root.is_some() && env::var("CARGO").is_some() { "cargo xtask" } else { "xtask" };

        let sh = Shell::new()?;
        sh.change_dir(&tour.folder);
        let xtask = Utf8PathBuf::try_from(std::env::current_exe()?)?;
        let benchmark = format!("{} demo-benchmark", os::quote(xtask.as_str()));
        let parts = [Part::Packs, Part::Capture, Part::Modules].into_iter();
        for part in parts.filter(|part| self.parts.is_empty() || self.parts.contains(part)) {
            let (heading, commands) = script(part);
            if part == Part::Modules
                && self.parts.is_empty()
                && process::read(cmd!(sh, "{xtask} doctor modules")).is_err()
            {
                ui::warn(format_args!(
                    "left out compile-module, for which this machine is not set up; see `{typed} doctor modules`"
                ));
                continue;
            }
            if part == Part::Capture {
                demo::deliver_runtime(&tour.folder)?;
            }
            tell(&format!("\n# {heading}"))?;
            for arguments in commands {
                let words = arguments
                    .split(' ')
                    .map(|word| if word == "BENCHMARK" { &benchmark } else { word });
                let quoted: Vec<String> = words.clone().map(os::quote).collect();
                let mut step = Step {
                    command: format!("{typed} {}", quoted.join(" ")),
                    output: String::new(),
                };
                tell(&format!("\n$ {}", step.command))?;
                let ending = process::stream(
                    cmd!(sh, "{xtask}").args(words),
                    Duration::from_secs(1800),
                    &mut |stream, line| {
                        let line = String::from_utf8_lossy(line);
                        if stream == Stream::Stderr {
                            match line.strip_prefix("warning: ") {
                                Some(warning) => ui::warn(warning.trim_end()),
                                None => ui::note(line.trim_end()),
                            }
                            return Ok(());
                        }
                        step.output += &line;
                        tell(line.trim_end())
                    },
                )?;
                ensure!(ending.succeeded(), "`{}` {ending} in `{}`", step.command, tour.folder);
                tour.steps.push(step);
            }
        }
        Ok(tour)
    }
}

impl Report for Tour {
    fn text(&self) -> String {
        format!(
            "\n{} passed. Their inputs and results are in {}",
            ui::count(self.steps.len(), "command"),
            self.folder
        )
    }
}
