//! An *attempt*: one process in which ZLUDA compiles one fatbin.
//!
//! Each fatbin has a process of its own, since ZLUDA may abort or hang, and an object depends on what
//! its process compiled before. It has a cache of its own, since writers that share one lose rows.

use std::collections::{BTreeSet, VecDeque};
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Cmd, Shell, cmd};

use crate::formats::switches::{self, Switches};
use crate::host::process::{self, Ending};
use crate::host::{env, loads, os};
use crate::pack::dll::HashedFatbin;

/// With the first, ZLUDA skips the modules that hand-written kernels replace. The second moves its cache.
const NEVER_PASSED: [&str; 2] = ["D4R_ZLUDA_NATIVE_DIR", "D4R_ZLUDA_CACHE_HOME"];
/// What LLVM, C++ and Rust say before they abort for want of memory.
const OUT_OF_MEMORY: [&str; 3] = ["out of memory", "bad_alloc", "memory allocation of"];

/// Starts the attempts for one target. Its paths are absolute.
pub struct Launcher {
    pub dll: Utf8PathBuf,
    pub library: Utf8PathBuf,
    /// The libraries that stand in for ROCm, if any.
    pub stand_in: Vec<Utf8PathBuf>,
    pub timeout: Duration,
}

pub struct Attempt {
    /// Holds ZLUDA's cache and the log.
    pub folder: Utf8PathBuf,
    pub ending: Ending,
    pub last_words: Vec<String>,
    /// The libraries that it loaded, but for the stand-in. `None` if ZLUDA did not load, or found no GPU.
    pub loaded: Option<BTreeSet<Utf8PathBuf>>,
}

impl Launcher {
    /// `folder` must be empty.
    pub fn run(
        &self,
        fatbin: &HashedFatbin,
        switches: &Switches,
        folder: Utf8PathBuf,
    ) -> Result<Attempt> {
        let Self { dll, library, stand_in, timeout } = self;
        let sh = Shell::new()?;
        let xtask = std::env::current_exe()?;
        let trace = folder.join("loads");
        fs_err::create_dir(&trace)?;
        let offset = fatbin.offset.to_string();
        let bytes = fatbin.identity.bytes.to_string();
        let command =
            cmd!(sh, "{xtask} load-module {library} {dll} {offset} {bytes} {trace} {stand_in...}");
        let of_the_shell =
            env::names().filter(|name| name.to_uppercase().starts_with(switches::PREFIX));
        let passed = switches.0.iter().filter(|(key, _)| !NEVER_PASSED.contains(&key.as_str()));
        let command = of_the_shell
            .fold(loads::traced(command, &trace), Cmd::env_remove)
            .envs(passed)
            // The first is for Linux, the second for d4r's ZLUDA on Windows.
            .env("XDG_CACHE_HOME", &folder)
            .env("ZLUDA_CACHE_DIR", &folder);

        let mut log = fs_err::File::create_new(log_in(&folder))?;
        let mut last_words = VecDeque::new();
        let ending = process::stream(command, *timeout, &mut |_, line| {
            let text = String::from_utf8_lossy(line);
            let words: String =
                text.trim().trim_start_matches("error: ").chars().take(300).collect();
            last_words.extend((!words.is_empty()).then_some(words));
            last_words.drain(..last_words.len().saturating_sub(6));
            Ok(log.write_all(line)?)
        })?;
        let mut loaded = loads::read(&trace)?;
        if let Some(loaded) = &mut loaded {
            loaded.retain(|file| !stand_in.iter().any(|stub| os::is_same_place(stub, file)));
        }
        fs_err::remove_dir_all(trace)?;
        Ok(Attempt { folder, ending, last_words: last_words.into(), loaded })
    }
}

fn log_in(folder: &Utf8Path) -> Utf8PathBuf {
    folder.join("compile.log")
}

impl Attempt {
    pub fn log(&self) -> Utf8PathBuf {
        log_in(&self.folder)
    }

    pub fn lacked_memory(&self) -> bool {
        let says_so = |line: &String| OUT_OF_MEMORY.iter().any(|words| line.contains(words));
        matches!(self.ending, Ending::Exited(status) if os::was_killed_for_memory(status))
            || self.last_words.iter().any(says_so)
    }

    /// Why it left no object, and ZLUDA's last words.
    pub fn excuse(&self) -> String {
        let ending = self.ending;
        let how = match ending {
            Ending::TimedOut(_) => format!("it {ending}; raise --timeout if it is only slow"),
            _ if ending.succeeded() => "ZLUDA loaded it, but cached no object".into(),
            _ if self.lacked_memory() => {
                format!("its process {ending}, as it does when memory runs out")
            }
            Ending::Exited(status) if status.code() == Some(1) => "ZLUDA refused it".into(),
            _ => format!("its process {ending}"),
        };
        [&[how], &self.last_words[..]].concat().join("\n")
    }
}
