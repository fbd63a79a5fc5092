//! The *bench*: where a pack is staged, and a user's command is run on it as d4r's bridge needs.

use std::io::{BufWriter, Write};
use std::time::Duration;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use memchr::memmem::Finder;
use xshell::{Shell, cmd};

use super::command::UserCommand;
use crate::formats::switches::{FP8_NATIVE, Switches};
use crate::host::files::Scratch;
use crate::host::process::{self, Ending};
use crate::host::{env, os, paths};
use crate::pack::Pack;
use crate::pack::choices::Choices;
use crate::pack::compatibility::Allowed;
use crate::pack::merge::{self, Mode, Variants};
use crate::ui;

/// What the bridge logs when it takes its modules from a pack.
const PACK_SELECTED: &str = "MicroCUDA backend selected";

pub struct Bench<'a> {
    pub base: &'a Pack,
    pub variants: &'a Variants,
    pub allowed: &'a Allowed,
    pub timeout: Duration,
    pub logs: Utf8PathBuf,
    pub scratch: Scratch,
    /// The commands that have been started, which number the logs.
    pub started: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Benchmark,
    Check,
}

pub struct Outcome {
    pub ending: Ending,
    pub log: Utf8PathBuf,
    pub says_pack_was_used: bool,
}

impl Bench<'_> {
    /// Merges into the scratch folder, which makes every check of `merge-pack`.
    pub fn stage(&self, choices: &Choices) -> Result<Pack> {
        let folder = self.scratch.path.join("pack");
        merge::plan(self.base, self.variants, None, choices, self.allowed)?.carry_out(
            &folder,
            &[],
            Mode::Copy,
        )?;
        Pack::open(&folder)
    }

    /// Runs `command` on a pack, with both its streams in a new log.
    pub fn run(&mut self, command: &UserCommand, role: Role, pack: &Utf8Path) -> Result<Outcome> {
        let (sh, header) = (Shell::new()?, &self.base.manifest.header);
        let (program, arguments) = (&command.program, command.arguments());
        // The runtime refuses a pack unless the process has exactly its switches.
        let other_switches = env::names().filter(|name| Switches::is_compared(name));
        let mut line = other_switches
            .fold(cmd!(sh, "{program} {arguments...}"), |line, name| line.env_remove(name))
            .envs(&header.switches.0)
            // d4r's launcher turns this on unless it is set.
            .env(FP8_NATIVE, if header.fp8native { "1" } else { "0" })
            .env("D4R_CUDA_BACKEND", "microcuda")
            .env("D4R_MICROCUDA_PACK", paths::absolute(pack)?)
            // By itself the bridge times only the first 3,000 launches.
            .env("D4R_CUDA_KERNEL_PROFILE_LIMIT", "1000000000");
        if role == Role::Benchmark {
            line = line.env("D4R_CUDA_KERNEL_PROFILE", "1");
            // On Linux this one would count as a compile switch.
            line = line.envs(os::IS_WINDOWS.then_some(("D4R_ZLUDA_PROFILE", "1")));
        }
        self.started += 1;
        let log = self.logs.join(format!(
            "{}-{}.log",
            self.started,
            if role == Role::Check { "check" } else { "run" }
        ));
        let mut file = BufWriter::new(fs_err::File::create_new(&log)?);
        let (sign, mut says_pack_was_used) = (Finder::new(PACK_SELECTED), false);
        let ending = process::stream(line, self.timeout, &mut |_, line| {
            says_pack_was_used = says_pack_was_used || sign.find(line).is_some();
            Ok(file.write_all(line)?)
        })?;
        file.flush()?;
        Ok(Outcome { ending, log, says_pack_was_used })
    }

    /// For a command whose log does not say: if it uses the pack, it must fail without one.
    pub fn fails_without_a_pack(&mut self, command: &UserCommand, role: Role) -> Result<bool> {
        ui::note(format_args!(
            "`{}` does not say that it uses the pack; trying it on one that cannot load",
            command.text
        ));
        let empty = self.scratch.path.join("empty");
        fs_err::create_dir_all(&empty)?;
        Ok(
            matches!(self.run(command, role, &empty)?.ending, Ending::Exited(status) if !status.success()),
        )
    }
}

/// What may keep a command from running a pack.
pub fn what_the_bridge_needs() -> &'static str {
    if os::IS_WINDOWS {
        "we know of no pack runtime for Windows"
    } else if env::var("D4R_MICROCUDA_LIBCUDA").is_none() {
        "d4r's Linux bridge needs D4R_MICROCUDA_LIBCUDA, which is not set here; for Windows we know of no pack runtime"
    } else {
        "see that it passes D4R_CUDA_BACKEND and D4R_MICROCUDA_PACK on to d4r's Linux bridge; for Windows we know of no pack runtime"
    }
}
