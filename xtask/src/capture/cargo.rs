//! Running the build, and reading what cargo says.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use serde_json::Value;
use xshell::cmd;

use super::environment::Environment;
use super::settings::Settings;
use crate::host::process::{self, Ending, Stream};
use crate::ui;

const ERROR_LINES: usize = 60;

/// The original's command. The last option makes cargo name the artifact.
pub fn build_command(settings: &Settings, environment: &Environment) -> Result<Command> {
    let sh = environment.shell()?;
    let (cargo, triple) = (environment.program(&settings.cargo)?, settings.target.triple());
    Ok(environment.for_build(cmd!(
        sh,
        "{cargo} build --offline --locked --release --target {triple} -p zluda
            --message-format=json-render-diagnostics"
    )))
}

/// sccache's first client starts its server. Started from here, it is outside the build's
/// process tree: neither waited for nor killed with it.
pub fn start_wrapper_server(settings: &Settings, environment: &Environment) -> Result<()> {
    let Some(wrapper) =
        settings.wrapper.as_ref().filter(|wrapper| wrapper.file_stem() == Some("sccache"))
    else {
        return Ok(());
    };
    let (sh, wrapper) = (environment.shell()?, environment.program(wrapper)?);
    let mut command = environment.for_build(cmd!(sh, "{wrapper} --start-server"));
    // It fails if the server runs already. If it fails otherwise, the build says why.
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    Ok(())
}

pub struct Artifact {
    pub path: Utf8PathBuf,
    /// The crates that were compiled, not found fresh.
    pub compiled: usize,
}

pub fn build(
    settings: &Settings,
    environment: &Environment,
    log_path: &Utf8Path,
) -> Result<Artifact> {
    let mut log = fs_err::File::create_new(log_path)?;
    let (mut artifact, mut compiled) = (None, 0);
    let mut errors = Vec::new();
    let ending = process::stream(
        build_command(settings, environment)?,
        settings.timeout,
        &mut |stream, line| {
            log.write_all(line)?;
            if stream == Stream::Stderr {
                let line = String::from_utf8_lossy(line).trim_end().to_string();
                if errors.len() < ERROR_LINES && (!errors.is_empty() || line.starts_with("error")) {
                    errors.push(line);
                } else if is_status(&line) {
                    ui::note(line);
                }
            } else if let Ok(message) = serde_json::from_slice::<Value>(line)
                && message["reason"] == "compiler-artifact"
            {
                compiled += usize::from(message["fresh"] == false);
                let files = message["filenames"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_str)
                    .map(Utf8Path::new);
                let mut libraries =
                    files.filter(|file| file.file_name() == Some(settings.target.artifact()));
                artifact = libraries.next().map(Utf8Path::to_path_buf).or(artifact.take());
            }
            Ok(())
        },
    )?;
    let said = errors.join("\n");
    match ending {
        Ending::TimedOut(_) => bail!(
            "the build {ending}\nraise --timeout; what was compiled is kept; the log is `{log_path}`"
        ),
        _ if !ending.succeeded() => bail!(
            "the build failed: cargo {ending}\n{said}\n{}the log is `{log_path}`",
            advice(&said)
        ),
        _ => {}
    }
    let name = settings.target.artifact();
    let path = artifact.with_context(|| format!("cargo succeeded but built no {name}\nthe `zluda` package must build a cdylib named nvcuda"))?;
    Ok(Artifact { path, compiled })
}

/// Such as `   Compiling zluda`. Warnings go to the log alone.
fn is_status(line: &str) -> bool {
    ["Compiling ", "Finished ", "Blocking "].iter().any(|verb| line.trim_start().starts_with(verb))
}

fn advice(errors: &str) -> &'static str {
    if ["SIGKILL", "signal 9", "out of memory"].iter().any(|sign| errors.contains(sign)) {
        "a tool was killed, probably for lack of memory: pass --jobs 1\n"
    } else if ["No space left", "not enough space"].iter().any(|sign| errors.contains(sign)) {
        "the disk is full: free some space\n"
    } else {
        ""
    }
}
