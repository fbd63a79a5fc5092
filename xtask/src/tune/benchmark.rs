//! Measuring: running the user's benchmark on the base and on each variant.

use std::io::{BufWriter, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Shell, cmd};

use super::decision::Candidate;
use super::evidence::{Dropped, Measured};
use super::measurements::Reader;
use crate::formats::switches::Switches;
use crate::host::process::{self, Ending};
use crate::host::{env, interrupt, os, paths, programs};
use crate::pack::Pack;
use crate::pack::choices::Choices;
use crate::pack::compatibility::Allowed;
use crate::pack::merge::{self, Mode, Variants};
use crate::ui;

/// A program and its arguments. No shell reads them.
pub struct UserCommand {
    program: Utf8PathBuf,
    arguments: Vec<String>,
}

impl UserCommand {
    pub fn parse(option: &str, text: &str) -> Result<Self> {
        let words =
            if Utf8Path::new(text).is_file() { vec![text.into()] } else { os::split_words(text)? };
        let (program, arguments) =
            words.split_first().with_context(|| format!("{option} is empty"))?;
        let advice = "it is a program and its arguments; put shell syntax in a script";
        let operator = arguments
            .iter()
            .find(|word| ["|", "||", "&&", ";", ">", ">>", "<", "2>&1"].contains(&word.as_str()));
        ensure!(operator.is_none(), "{option} is not run by a shell\n{advice}");
        let program = programs::find(program)
            .with_context(|| format!("{option}: there is no program `{program}`\n{advice}"))?;
        Ok(Self { program, arguments: arguments.into() })
    }
}

/// Where packs are staged and run.
pub struct Bench<'a> {
    pub base: &'a Pack,
    pub variants: &'a Variants,
    pub allowed: &'a Allowed,
    pub timeout: Duration,
    pub logs: Utf8PathBuf,
    /// A folder for staged packs.
    pub scratch: &'a Utf8Path,
}

impl Bench<'_> {
    /// Runs `command` on a pack, with both its streams in the log of that name.
    pub fn run(
        &self,
        command: &UserCommand,
        pack: &Utf8Path,
        profiled: bool,
        log: &str,
    ) -> Result<(Ending, Utf8PathBuf)> {
        let sh = Shell::new()?;
        let UserCommand { program, arguments } = command;
        let mut line =
            cmd!(sh, "{program} {arguments...}").env("D4R_MICROCUDA_PACK", paths::absolute(pack)?);
        // The runtime refuses a pack unless the process has exactly its switches.

        for name in env::names().filter(|name| Switches::is_compared(name)) {
            line = line.env_remove(name);
        }
        let header = &self.base.manifest.header;
        line = line.envs(&header.switches.0);
        if header.fp8native {
            line = line.env("D4R_ZLUDA_WMMA_FP8_NATIVE", "1");
        }
        if profiled {
            line = line.env("D4R_CUDA_KERNEL_PROFILE", "1");
            // On Linux this one would count as a compile switch.
            if os::IS_WINDOWS {
                line = line.env("D4R_ZLUDA_PROFILE", "1");
            }
        }
        fs_err::create_dir_all(&self.logs)?;
        let path = self.logs.join(format!("{log}.log"));
        let mut file = BufWriter::new(fs_err::File::create_new(&path)?);
        let ending = process::stream(line, self.timeout, &mut |_, line| Ok(file.write_all(line)?))?;
        file.flush()?;
        Ok((ending, path))
    }

    /// Merges into the scratch folder, which makes every check of `merge-pack`.
    pub fn stage(&self, name: &str, all: Option<&Utf8Path>, choices: &Choices) -> Result<Pack> {
        let folder = self.scratch.join(name);
        merge::plan(self.base, self.variants, all, choices, self.allowed)?.carry_out(
            &folder,
            &[],
            Mode::Copy,
        )?;
        Pack::open(&folder)
    }

    /// Each round runs every pack once, starting one further on, so that none is always first.
    pub fn measure(
        &self,
        command: &UserCommand,
        rounds: usize,
        reader: &mut Reader<'_>,
    ) -> Result<Measured> {
        struct Entrant {
            name: String,
            pack: Utf8PathBuf,
            candidate: Candidate,
            failure: Option<String>,
        }
        let base = &self.base.manifest;
        let mut entrants = Vec::new();
        for (number, folder) in [None].into_iter().chain(self.variants.keys().map(Some)).enumerate()
        {
            let name = folder.map_or("base".into(), |folder| {
                format!("{number}-{}", self.variants[folder].place.file_name().unwrap_or(""))
            });
            let staged = self.stage(&name, folder.map(Utf8PathBuf::as_path), &Choices::new())?;
            let candidate =
                Candidate::new(folder.unwrap_or(&self.base.folder).clone(), base, &staged.manifest);
            entrants.push(Entrant { name, pack: staged.folder, candidate, failure: None });
        }
        let progress = ui::Progress::start("Measuring", rounds * entrants.len());
        for round in 1..=rounds {
            for turn in 0..entrants.len() {
                let at = (turn + round - 1) % entrants.len();
                let entrant = &mut entrants[at];
                if entrant.failure.is_some() {
                    continue;
                }
                progress
                    .tell(format_args!("round {round} of {rounds}: {}", entrant.candidate.folder));
                let (ending, log) = self.run(
                    command,
                    &entrant.pack,
                    true,
                    &format!("round-{round}-{}", entrant.name),
                )?;
                let run = if ending.succeeded() {
                    reader.read(&log)
                } else {
                    Err(anyhow::anyhow!("the benchmark {ending}; see `{log}`"))
                };
                interrupt::check()?;
                progress.advance();
                match run {
                    Ok(run) => entrant.candidate.runs.push(run),
                    Err(error) if at == 0 => {
                        return Err(error.context("the base cannot be measured"));
                    }
                    Err(error) => {
                        ui::warn(format_args!("dropped `{}`: {error:#}", entrant.candidate.folder));
                        entrant.failure = Some(format!("{error:#}"));
                    }
                }
            }
        }
        let mut measured = Measured {
            base: entrants.remove(0).candidate.runs,
            candidates: Vec::new(),
            dropped: Vec::new(),
        };
        for Entrant { candidate, failure, .. } in entrants {
            match failure {
                Some(reason) => measured.dropped.push(Dropped { pack: candidate.folder, reason }),
                None => measured.candidates.push(candidate),
            }
        }
        Ok(measured)
    }
}
