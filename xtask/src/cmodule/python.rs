//! The Python interpreter that a module is built for, and the *trial import* of a new module in it.
//!
//! The *launcher* is the program that the user named or that PATH gives. It may be a version manager's
//! *shim*, which chooses the real interpreter each time it runs.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use xshell::{Shell, cmd};

use crate::formats::digest::Sha256;
use crate::host::process::{self, Ending};
use crate::host::stamp::Stamp;
use crate::host::{env, files, os, paths, programs, stage};

#[derive(Serialize, Deserialize)]
pub struct Python {
    /// The real program, past any shim.
    pub executable: Utf8PathBuf,
    pub version: String,
    pub suffix: String,
    pub include: Utf8PathBuf,
    /// The DLL to link against, on Windows.
    pub library: Option<Utf8PathBuf>,
    stamp: Option<Stamp>,
}

impl Python {
    /// Asks the interpreter once, and keeps its answer in the folder `answers`.
    pub fn find(given: Option<&str>, answers: &Utf8Path) -> Result<Self> {
        let usual = if os::IS_WINDOWS { ["python", "python3"] } else { ["python3", "python"] };
        let launcher = match given {
            Some(name) => programs::find(name).with_context(|| {
                format!("there is no Python `{name}`\npass --python with an interpreter's path")
            })?,
            None => usual
                .into_iter()
                .find_map(programs::find)
                .context("there is no Python on PATH\ninstall it, or pass --python EXE")?,
        };
        let path = answers.join(format!("{}.json", interpreter_choice(&launcher)?.prefix(32)));
        let known = files::read_json::<Self>(&path, files::MIB);
        if let Some(python) = known.filter(|python| {
            python.has_plain_suffix() && Stamp::read(&python.executable) == python.stamp
        }) {
            return Ok(python);
        }
        let python = Self::ask(&launcher)?;
        // A read-only cache only makes the next run ask again.
        let _ = stage::write_json(&path, &python);
        Ok(python)
    }

    fn ask(launcher: &Utf8Path) -> Result<Self> {
        // The first line keeps the working folder's modules out.
        let script = concat!(
            "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv[1]); ",
            "print(); print(_interpreter())"
        );
        let sh = Shell::new()?;
        let package = include_str!("../../python/xtask_modules.py");
        let output =
            process::output(cmd!(sh, "{launcher} -S -c {script} {package}"), process::SHORT)?;
        Self::from_facts(output.stdout.lines().last().unwrap_or("")).ok().with_context(|| {
            format!(
                "`{launcher}` does not answer as Python 3.8 or later does: it {}\n{}\npass --python EXE",
                output.ending,
                output.stderr.trim()
            )
        })
    }

    /// From the JSON that our Python package makes of its own process.
    pub fn from_facts(facts: &str) -> Result<Self> {
        let python: Self = serde_json::from_str(facts)?;
        ensure!(python.has_plain_suffix(), "`{}` is no ending of a module", python.suffix);
        Ok(Self { stamp: Stamp::read(&python.executable), ..python })
    }

    /// On Windows one `pyconfig.h` serves the free-threaded build and the usual one.
    pub fn needs_gil_define(&self) -> bool {
        self.library.as_ref().is_some_and(|dll| dll.as_str().ends_with("t.dll"))
    }

    fn has_plain_suffix(&self) -> bool {
        self.suffix.starts_with('.') && !self.suffix.contains(['/', '\\', ':'])
    }

    pub fn missing_headers(&self) -> String {
        format!(
            "Python {} has no Python.h in `{}`\ninstall its headers (python3-dev on Debian, python3-devel on Fedora), or pass --python EXE",
            self.version, self.include
        )
    }

    /// Imports the module in a child process, where a crash or a hang does no harm.
    pub fn check_import(&self, name: &str, module: &Utf8Path, limit: Duration) -> Result<()> {
        let sh = Shell::new()?;
        let python = &self.executable;
        let script = include_str!("scripts/load.py");
        let import = |options: &[&str]| {
            process::output(cmd!(sh, "{python} {options...} -c {script} {name} {module}"), limit)
        };
        // Python starts faster without its installed packages. Only a module that fails then, perhaps
        // because it imports one, is tried again with them.
        let mut output = import(&["-S", "-I"])?;
        if matches!(output.ending, Ending::Exited(status) if !status.success()) {
            output = import(&[])?;
        }
        if output.ending.succeeded() && output.stdout.contains("xtask: imported") {
            return Ok(());
        }
        let said =
            output.stderr.trim().lines().last().unwrap_or("").replace(&format!("{module}: "), "");
        let problem = match output.ending {
            Ending::TimedOut(limit) => format!(
                "the import hangs: it timed out after {} s\nif it is only slow, raise --load-timeout",
                limit.as_secs()
            ),
            Ending::Exited(status) if status.success() => {
                "it ends the interpreter while it is imported".into()
            }
            Ending::Exited(status) if status.code() != Some(1) => {
                format!("the import crashed Python, with {status}\n{said}")
            }
            _ if said.contains("cannot open shared object") || said.contains("DLL load failed") => {
                format!(
                    "{said}\n-L serves the linker only: put that library where the loader looks ({}), or link with an rpath",
                    os::LIBRARY_PATH
                )
            }
            _ if said.contains("version `") && said.contains("not found") => format!(
                "{said}\nthe loader finds an older library than the linker did: update that one, or put the newer one first in {}",
                os::LIBRARY_PATH
            ),
            _ if said.contains("undefined symbol") => {
                format!("{said}\nname the library that defines it with -l")
            }
            _ => said,
        };
        bail!(
            "the module `{name}` compiles but does not import\n{}\nif it can load only on another machine, pass --no-load-check",
            problem.trim_end()
        )
    }
}

/// A digest of what decides which interpreter `launcher` starts.
fn interpreter_choice(launcher: &Utf8Path) -> Result<Sha256> {
    let above = launcher.ancestors().nth(2).unwrap_or(launcher);
    let mut deciding = vec![launcher.to_path_buf(), above.join("pyvenv.cfg")];
    let mut prefixes = vec!["PYTHONHOME", "_PYTHON"];
    if programs::is_script(launcher) || launcher.iter().any(|part| part == "shims") {
        // A version manager's shim chooses by variables, and by files from here upward.
        prefixes.extend(["PATH", "PYENV_", "ASDF_", "MISE_", "VIRTUAL_ENV", "CONDA_PREFIX"]);
        deciding.push(above.join("version"));
        let starts = [
            Some(paths::absolute(".".into())?),
            env::var("PYENV_DIR").map(Into::into),
            env::var("HOME").map(Into::into),
        ];
        for folder in starts.iter().flatten().flat_map(|start| start.ancestors()) {
            deciding.extend(
                [".python-version", ".tool-versions", "mise.toml", ".mise.toml"]
                    .map(|name| folder.join(name)),
            );
        }
    }
    let stamps: Vec<_> =
        deciding.iter().filter_map(|file| Some((file, Stamp::read(file)?))).collect();
    let variables = std::env::vars_os().map(|(name, value)| {
        (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
    });
    let variables: std::collections::BTreeMap<_, _> = variables
        .filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)))
        .collect();
    Sha256::of_value(&(stamps, variables))
}
