//! Running the *jobs*, each one fatbin in one variant for one target, on as many workers as fit.
//!
//! Each has a process and a ZLUDA cache of its own, since ZLUDA loses rows when two write to one. One that
//! runs out of memory is tried again alone.

use std::cmp::Reverse;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;
use camino::Utf8Path;

use super::attempt::Attempt;
use super::compiler::{Compiler, JobResult};
use crate::formats::switches::Switches;
use crate::host::{os, parallel};
use crate::pack::FailedModule;
use crate::pack::dll::HashedFatbin;
use crate::ui::{self, Progress};

/// The most that one job is known to have taken.
const MEMORY_OF_A_JOB: u64 = 2_600_000_000;

pub struct Job<'a> {
    pub compiler: &'a Compiler<'a>,
    pub variant: &'a str,
    pub switches: &'a Switches,
    pub set: &'a Utf8Path,
    pub fatbin: &'a HashedFatbin,
    /// Its attempt, if it was one of the probe's.
    pub tried: Option<&'a Attempt>,
}

enum Ended {
    Compiled,
    Failed(FailedModule),
    /// It may do with all the memory to itself.
    LackedMemory,
}

#[derive(Clone, Copy, PartialEq)]
enum Turn {
    First,
    Alone,
}

pub fn usual_workers() -> usize {
    let cores = parallel::cores();
    let Some(memory) = os::available_memory() else { return cores };
    let fitting = (memory / MEMORY_OF_A_JOB).max(1) as usize;
    if fitting < cores {
        ui::note(format_args!(
            "compiling {} at a time, since one may take 2.6 GB and {:.1} GB are free; --jobs overrides that",
            ui::count(fitting, "module"),
            memory as f64 / 1e9
        ));
    }
    fitting.min(cores)
}

pub fn run_all(mut jobs: Vec<Job<'_>>, workers: usize) -> Result<Vec<FailedModule>> {
    // The big ones first, so that the workers finish together.
    jobs.sort_by_key(|job| (job.tried.is_none(), Reverse(job.fatbin.work()), job.fatbin.offset));
    let tally = Mutex::new(Tally::new(&jobs));
    let endings = parallel::map_on(workers, &jobs, |job| {
        job.run(Turn::First).inspect(|_| parallel::lock(&tally).add(job))
    })?;
    let mut failed = Vec::new();
    for (job, mut ended) in jobs.iter().zip(endings) {
        if let Ended::LackedMemory = ended {
            ui::note(format_args!("{} ran out of memory; trying it again alone", job.describe()));
            ended = job.run(Turn::Alone)?;
        }
        if let Ended::Failed(module) = ended {
            failed.push(module);
        }
    }
    Ok(failed)
}

impl Job<'_> {
    fn describe(&self) -> String {
        format!("{} as {} for {}", self.fatbin.identity.fnv, self.variant, self.compiler.target())
    }

    fn run(&self, turn: Turn) -> Result<Ended> {
        let Self { compiler, variant, switches, set, fatbin, tried } = *self;
        let attempt = match tried {
            Some(attempt) if turn == Turn::First => attempt,
            _ => &compiler.launcher.run(fatbin, switches, compiler.store.new_folder()?)?,
        };
        let JobResult::Failed(reason) = compiler.take(attempt, set, fatbin, switches)? else {
            return Ok(Ended::Compiled);
        };
        if attempt.lacked_memory() && turn == Turn::First {
            return Ok(Ended::LackedMemory);
        }
        let id = fatbin.identity.fnv;
        let arch = compiler.target().clone();
        let log = compiler.store.keep_log(&attempt.log(), &format!("{id}-{variant}-{arch}"))?;
        ui::warn(format!("{id} did not compile as {variant} for {arch}: {reason}\nsee `{log}`"));
        Ok(Ended::Failed(FailedModule { variant: variant.into(), arch, id, reason, log }))
    }
}

/// Tells how much is done, and how long the rest will take.
struct Tally {
    progress: Progress,
    began: Instant,
    told: Option<Instant>,
    jobs: usize,
    jobs_done: usize,
    /// The work of the jobs that are still to be compiled, and of those that have been since `began`.
    work_left: u64,
    work_done: u64,
}

impl Tally {
    fn new(jobs: &[Job<'_>]) -> Self {
        let untried = jobs.iter().filter(|job| job.tried.is_none());
        Self {
            progress: Progress::start("Compiling", jobs.len()),
            began: Instant::now(),
            told: None,
            jobs: jobs.len(),
            jobs_done: 0,
            work_left: untried.map(|job| job.fatbin.work()).sum(),
            work_done: 0,
        }
    }

    fn add(&mut self, job: &Job<'_>) {
        self.jobs_done += 1;
        self.progress.advance();
        if job.tried.is_some() {
            return;
        }
        self.work_done += job.fatbin.work();
        self.work_left -= job.fatbin.work();
        // In a pipe, a line for each of a thousand quick jobs would be too many.
        if self.told.is_none_or(|told| told.elapsed().as_secs() >= 2) {
            let left =
                self.began.elapsed().as_secs_f64() * self.work_left as f64 / self.work_done as f64;
            let done = self.jobs_done;
            let all = self.jobs;
            let left = ui::duration(left);
            self.progress.tell(format_args!("{done} of {all} done, about {left} left"));
            self.told = Some(Instant::now());
        }
    }
}
