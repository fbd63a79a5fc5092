//! The *bench*: where a pack is staged, and a user's command is run on it as d4r's bridge needs.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Shell, cmd};

use super::command::UserCommand;
use super::logs::Logs;
use crate::formats::manifest::Header;
use crate::formats::switches::{FP8_NATIVE, Switches};
use crate::host::files::Scratch;
use crate::host::process::{self, Ending};
use crate::host::{env, os, paths};
use crate::pack::choices::Choices;
use crate::pack::collection::Collection;
use crate::pack::merge::Mode;
use crate::tune::field::Field;
use crate::ui;

pub struct Bench<'a> {
    pub field: &'a Field,
    pub timeout: Duration,
    pub logs: Logs,
    pub scratch: Scratch,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Benchmark,
    Check,
}

pub struct FinishedRun {
    pub ending: Ending,
    pub log: Utf8PathBuf,
}

impl Bench<'_> {
    /// Merges into the scratch folder, which makes every check of `merge-pack`.
    pub fn stage(&self, choices: &Choices) -> Result<Collection> {
        let folder = self.scratch.path.join("pack");
        self.field.plan(choices)?.carry_out(&folder, &[], Mode::Copy)?;
        Collection::open(&folder)
    }

    /// Runs `command` on a pack, with both its streams in a new log.
    pub fn run(
        &mut self,
        command: &UserCommand,
        role: Role,
        pack: &Utf8Path,
    ) -> Result<FinishedRun> {
        let sh = Shell::new()?;
        let UserCommand { program, arguments, variables, .. } = command;
        // By itself the bridge times only the first 3,000 launches.
        let mut line =
            cmd!(sh, "{program} {arguments...}").env("D4R_CUDA_KERNEL_PROFILE_LIMIT", "1000000000");
        if role == Role::Benchmark {
            line = line.env("D4R_CUDA_KERNEL_PROFILE", "1");
        }
        // On Windows only the profile shows a set in use. On Linux this would be a compile switch.
        if os::IS_WINDOWS && (role == Role::Benchmark || self.field.base.is_set()) {
            line = line.env("D4R_ZLUDA_PROFILE", "1");
        }
        for (name, value) in pointing_at(&self.field.base, &paths::absolute(pack)?, command)? {
            line = match value {
                Some(value) => line.env(name, value),
                None => line.env_remove(name),
            };
        }
        let log = self.logs.next(if role == Role::Check { "check" } else { "run" })?;
        let mut file = BufWriter::new(fs_err::File::create_new(&log)?);
        let mut write = |_, line: &[u8]| Ok(file.write_all(line)?);
        let ending = process::stream(line.envs(variables), self.timeout, &mut write)?;
        file.flush()?;
        Ok(FinishedRun { ending, log })
    }

    /// If a command uses the pack, it must fail without one.
    pub fn fails_without_a_pack(&mut self, command: &UserCommand, role: Role) -> Result<bool> {
        ui::note(format_args!("seeing that `{}` fails on a pack that cannot load", command.text));
        let empty = self.scratch.path.join("empty");
        fs_err::create_dir_all(&empty)?;
        let FinishedRun { ending, .. } = self.run(command, role, &empty)?;
        Ok(matches!(ending, Ending::Exited(status) if !status.success()))
    }
}

const NATIVE_DIR: &str = "D4R_ZLUDA_NATIVE_DIR";

/// Each with its value, or with `None` if it must not be set.
type Variables = BTreeMap<String, Option<String>>;

/// The variables that make a program run on `folder`. It refuses a command whose own would undo that.
pub fn pointing_at(
    base: &Collection,
    folder: &Utf8Path,
    command: &UserCommand,
) -> Result<Variables> {
    let variables = match base.manifest() {
        Some(manifest) => pack_variables(&manifest.header, folder, command),
        None => [(NATIVE_DIR.into(), Some(folder.to_string()))].into(),
    };
    for (name, value) in &command.variables {
        if variables.get(name).is_some_and(|needed| needed.as_ref() != Some(value)) {
            bail!(
                "`{}` sets {name}, and so would not run on what it is given\nleave that out: tune-pack sets it as `{}` needs",
                command.text,
                base.folder
            );
        }
    }
    Ok(variables)
}

fn pack_variables(header: &Header, folder: &Utf8Path, command: &UserCommand) -> Variables {
    // The runtime refuses a pack unless the process has exactly its switches.
    let is_switch = |name: &String| {
        Switches::is_compared(name) && !(os::IS_WINDOWS && name == "D4R_ZLUDA_PROFILE")
    };
    let switches = env::names().chain(command.variables.keys().cloned()).filter(is_switch);
    let mut variables: Variables = switches.map(|name| (name, None)).collect();
    let of_pack = header.switches.0.iter().map(|(name, value)| (&**name, &**value));
    let others = [
        // d4r's launcher turns this on unless it is set.
        (FP8_NATIVE, if header.fp8native { "1" } else { "0" }),
        ("D4R_CUDA_BACKEND", "microcuda"),
        ("D4R_MICROCUDA_PACK", folder.as_str()),
    ];
    variables.extend(of_pack.chain(others).map(|(name, value)| (name.into(), Some(value.into()))));
    variables
}

/// What may keep a command from running on what it is given.
pub fn what_the_bridge_needs(base: &Collection, command: &UserCommand) -> &'static str {
    const RUNTIME: &str = "D4R_MICROCUDA_LIBCUDA";
    if base.is_set() {
        "see that it passes D4R_ZLUDA_NATIVE_DIR on to d4r, and prints d4r's log"
    } else if os::IS_WINDOWS {
        "note that we know of no pack runtime for Windows"
    } else if env::var(RUNTIME).is_none() && !command.variables.contains_key(RUNTIME) {
        "set D4R_MICROCUDA_LIBCUDA, which d4r's Linux bridge needs"
    } else {
        "see that it passes D4R_CUDA_BACKEND and D4R_MICROCUDA_PACK on to d4r's Linux bridge"
    }
}
