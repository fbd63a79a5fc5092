//! Running cargo in the source, and reading what it says.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;
use xshell::cmd;

use super::advice::Errors;
use super::metadata::{ArtifactCrate, Crate, TOP_PACKAGE, Workspace};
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

/// The runs of `cargo build` for the artifacts and the library, up to the first that fails.
pub struct Build {
    pub started: i64,
    pub ending: Ending,
    pub errors: Errors,
    /// The packages that cargo said it was compiling.
    pub compiled: BTreeSet<String>,
    pub crates: Vec<Compiled>,
    pub scripts: Vec<ScriptRun>,
    /// By their keys in `[artifacts]`: the file, and its mtime when its own run had ended.
    artifacts: BTreeMap<String, (Utf8PathBuf, i64)>,
}

impl Build {
    /// A crate that one run has compiled is not fresh, though the next calls it so.
    fn followed_by(mut self, later: Self) -> Self {
        for compiled in later.crates {
            match self.crates.iter_mut().find(|known| known.filenames == compiled.filenames) {
                Some(known) => known.fresh &= compiled.fresh,
                None => self.crates.push(compiled),
            }
        }
        for run in later.scripts {
            self.scripts.retain(|known| known.out_dir != run.out_dir);
            self.scripts.push(run);
        }
        self.compiled.extend(later.compiled);
        self.artifacts.extend(later.artifacts);
        Self { ending: later.ending, errors: later.errors, ..self }
    }

    fn note_artifact(&mut self, artifact: &ArtifactCrate) {
        let is_it = |compiled: &&Compiled| {
            compiled.package_id == artifact.package_id && compiled.target == artifact.target
        };
        let Some(compiled) = self.crates.iter().find(is_it) else { return };
        let is_shared = |file: &&Utf8PathBuf| matches!(file.extension(), Some("so" | "dll"));
        if let Some(file) =
            compiled.executable.as_ref().or(compiled.filenames.iter().find(is_shared))
        {
            self.artifacts.insert(artifact.path.clone(), (file.clone(), stamp::modified(file)));
        }
    }

    /// The file that a build which has succeeded made for an entry of `[artifacts]`.
    pub fn artifact(&self, path: &str) -> Result<&Utf8Path> {
        let (file, built) = self.artifacts.get(path).with_context(|| {
            format!("cargo succeeded but built nothing for the artifact `{path}`\nsee that it can be built for this target")
        })?;
        ensure!(
            stamp::modified(file) == *built,
            "the artifact `{path}` was replaced by a later build, which writes `{file}` too\ngive the two other names, or the same features"
        );
        Ok(file)
    }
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
    pub target: Crate,
    pub filenames: Vec<Utf8PathBuf>,
    executable: Option<Utf8PathBuf>,
    pub fresh: bool,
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

/// The original's command, for the library or an artifact. The last two options let us read what cargo says.
pub fn build_command(
    settings: &Settings,
    environment: &Environment,
    artifact: Option<&ArtifactCrate>,
) -> Result<Command> {
    let sh = environment.shell()?;
    let cargo = environment.program(&settings.cargo)?;
    let triple = settings.target.triple();
    let what = artifact.map_or(vec!["-p".into(), TOP_PACKAGE.into()], |it| it.arguments.clone());
    Ok(environment.for_build(cmd!(
        sh,
        "{cargo} build --offline --locked --release --target {triple} {what...}
            --color=never --message-format=json-render-diagnostics"
    )))
}

impl Cargo<'_> {
    /// Each has a run of its own, since cargo would join their features. The library's is the last, so
    /// that no other can replace it.
    pub fn build(&self) -> Result<Build> {
        let mut goals = self.workspace.artifacts.iter().map(Some).chain([None]);
        let mut build = self.run(goals.next().flatten())?;
        while build.ending.succeeded()
            && let Some(goal) = goals.next()
        {
            build = build.followed_by(self.run(goal)?);
        }
        Ok(build)
    }

    fn run(&self, artifact: Option<&ArtifactCrate>) -> Result<Build> {
        let mut log = fs_err::OpenOptions::new().create(true).append(true).open(&self.log)?;
        let progress = Progress::start("Building", self.workspace.packages.len());
        let mut errors = Errors::default();
        let mut compiled = BTreeSet::new();
        let (mut crates, mut scripts) = (Vec::new(), Vec::new());
        let command = build_command(self.settings, self.environment, artifact)?;
        let started = stamp::now();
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
                    if !compiled.target.is("custom-build") {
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
        let artifacts = BTreeMap::new();
        let mut build = Build { started, ending, errors, compiled, crates, scripts, artifacts };
        if let Some(artifact) = artifact {
            build.note_artifact(artifact);
        }
        Ok(build)
    }

    /// The library that the build made, or why there is none.
    pub fn library<'a>(&self, build: &'a Build) -> Result<&'a Utf8Path> {
        let ending = build.ending;
        let log = &self.log;
        let name = self.settings.target.library_file();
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
        let sh = self.environment.shell()?;
        let cargo = self.environment.program(&self.settings.cargo)?;
        let triple = self.settings.target.triple();
        let packages = packages.iter().map(|name| format!("--package={name}"));
        let clean =
            cmd!(sh, "{cargo} clean --offline --locked --release --target {triple} {packages...}");
        process::read(self.environment.for_build(clean)).map(drop).map_err(|error| {
            let said = self.environment.secrets.hide(&format!("{error:#}"));
            let folder = &self.workspace.build_folder;
            anyhow::anyhow!("cannot discard old results: {said}\nremove `{folder}`, and run again")
        })
    }
}
