//! Running cargo in the source, and reading what it says.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;
use xshell::cmd;

use super::advice::Errors;
use super::metadata::Workspace;
use crate::capture::environment::Environment;
use crate::capture::settings::Settings;
use crate::host::process::{self, Ending, Stream};
use crate::host::{files, stamp};
use crate::ui::Progress;

pub struct Cargo<'a> {
    pub settings: &'a Settings,
    pub environment: &'a Environment,
    pub workspace: &'a Workspace,
    pub log: Utf8PathBuf,
}

/// One run of `cargo build`, however it ended.
pub struct Build {
    pub started: i64,
    pub ending: Ending,
    pub errors: Errors,
    /// The packages that cargo said it was compiling.
    pub compiled: BTreeSet<String>,
    pub crates: Vec<Compiled>,
    pub scripts: Vec<ScriptRun>,
}

#[derive(Deserialize)]
#[serde(tag = "reason", rename_all = "kebab-case")]
enum Message {
    CompilerArtifact(Compiled),
    BuildScriptExecuted(ScriptRun),
}

/// A crate that was compiled now or, if it is `fresh`, earlier.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Compiled {
    pub package_id: String,
    pub target: CrateName,
    pub filenames: Vec<Utf8PathBuf>,
    pub fresh: bool,
}

#[derive(Default, Deserialize)]
pub struct CrateName {
    pub name: String,
    pub kind: Vec<String>,
}

/// A build script that was run, now or earlier.
#[derive(Deserialize)]
pub struct ScriptRun {
    pub package_id: String,
    pub out_dir: Utf8PathBuf,
    #[serde(skip)]
    printed: String,
}

impl ScriptRun {
    /// Where cargo keeps what the script printed, in its older or its newer layout.
    pub fn output_file(&self) -> Utf8PathBuf {
        let newer = self.out_dir.with_file_name("run").join("stdout");
        if newer.exists() { newer } else { self.out_dir.with_file_name("output") }
    }

    /// The values of its `cargo::KEY=VALUE` lines.
    pub fn instructions<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let lines = self.printed.lines().filter_map(|line| line.trim().strip_prefix("cargo:"));
        lines.filter_map(move |line| {
            line.trim_start_matches(':').strip_prefix(key)?.strip_prefix('=')
        })
    }
}

/// The original's command. The last two options let us read what cargo says.
pub fn build_command(settings: &Settings, environment: &Environment) -> Result<Command> {
    let sh = environment.shell()?;
    let (cargo, triple) = (environment.program(&settings.cargo)?, settings.target.triple());
    Ok(environment.for_build(cmd!(
        sh,
        "{cargo} build --offline --locked --release --target {triple} -p zluda
            --color=never --message-format=json-render-diagnostics"
    )))
}

impl Cargo<'_> {
    pub fn build(&self) -> Result<Build> {
        let mut log = fs_err::OpenOptions::new().create(true).append(true).open(&self.log)?;
        let progress = Progress::start("Building", self.workspace.packages.len());
        let (mut errors, mut compiled) = (Errors::default(), BTreeSet::new());
        let (mut crates, mut scripts) = (Vec::new(), Vec::new());
        let (command, started) = (build_command(self.settings, self.environment)?, stamp::now());
        let ending = process::stream(command, self.settings.timeout, &mut |stream, line| {
            let line = String::from_utf8_lossy(line);
            let shown = self.environment.secrets.hide(&line);
            log.write_all(shown.as_bytes())?;
            if stream == Stream::Stderr {
                errors.read(line.trim_end(), shown.trim_end());
                // Cargo right-aligns its verbs. What a build script prints is indented otherwise.
                compiled.extend(line.strip_prefix("   Compiling ").map(String::from));
                if ["   Compiling ", "    Finished ", "    Blocking "]
                    .iter()
                    .any(|verb| line.starts_with(verb))
                {
                    progress.tell(shown.trim_end());
                }
                return Ok(());
            }
            match serde_json::from_str(&line) {
                Ok(Message::CompilerArtifact(compiled)) => {
                    if compiled.target.kind != ["custom-build"] {
                        progress.advance();
                    }
                    crates.push(compiled);
                }
                Ok(Message::BuildScriptExecuted(mut run)) => {
                    let printed = files::read(&run.output_file(), 256 * files::MIB)?;
                    run.printed = String::from_utf8_lossy(&printed).into();
                    scripts.push(run);
                }
                Err(_) => {}
            }
            Ok(())
        })?;
        Ok(Build { started, ending, errors, compiled, crates, scripts })
    }

    /// The library that the build made, or why there is none.
    pub fn library<'a>(&self, build: &'a Build) -> Result<&'a Utf8Path> {
        let (ending, log, name) = (build.ending, &self.log, self.settings.target.artifact());
        if let Ending::TimedOut(_) = ending {
            bail!(
                "the build {ending}\n\
                 what was compiled is kept, so a rerun continues from there\n\
                 to allow more time, pass --timeout SECONDS or set `timeout` in xtask.toml; the log is `{log}`"
            );
        }
        ensure!(
            ending.succeeded(),
            "the build failed: cargo {ending}\n{}the log is `{log}`",
            build.errors.explain()
        );
        let mut files =
            build.crates.iter().flat_map(|compiled| &compiled.filenames).map(|file| &**file);
        files.rfind(|file| file.file_name() == Some(name)).with_context(|| {
            format!("cargo succeeded but built no {name}\nthe `zluda` package must build a cdylib named nvcuda")
        })
    }

    pub fn clean(&self, packages: &BTreeSet<&str>) -> Result<()> {
        let (sh, cargo) =
            (self.environment.shell()?, self.environment.program(&self.settings.cargo)?);
        let triple = self.settings.target.triple();
        let packages = packages.iter().map(|name| format!("--package={name}"));
        let clean =
            cmd!(sh, "{cargo} clean --offline --locked --release --target {triple} {packages...}");
        process::read(self.environment.for_build(clean)).map(drop).map_err(|error| {
            let (said, folder) = (
                self.environment.secrets.hide(&format!("{error:#}")),
                &self.workspace.build_folder,
            );
            anyhow::anyhow!("cannot discard old results: {said}\nremove `{folder}`, and run again")
        })
    }
}
