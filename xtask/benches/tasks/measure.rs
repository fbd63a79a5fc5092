//! Timing whole processes, and printing the results.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Shell, cmd};

pub struct Bench {
    /// In the folder for inputs and outputs.
    pub shell: Shell,
    pub folder: Utf8PathBuf,
    pub checkout: Utf8PathBuf,
    /// As `cargo install` and the wheel build it.
    pub binary: Utf8PathBuf,
    /// As `cargo xtask` builds it.
    dev_binary: Utf8PathBuf,
    /// The real interpreter: a version manager's shim would slow the peers down.
    pub python: String,
    _guard: tempfile::TempDir,
}

#[derive(Clone, Copy)]
pub struct Figures {
    pub seconds: f64,
    /// The peak resident memory of the largest process.
    pub megabytes: f64,
}

/// Prepares one run, untimed, and gives its command.
pub type Contender<'a> = &'a dyn Fn(usize) -> Result<Command>;

impl Bench {
    pub fn new() -> Result<Self> {
        // What `cargo bench` adds would slow every process down and rebuild the crate.
        let added = ["CARGO_PKG_", "CARGO_MANIFEST_", "LD_LIBRARY_PATH", "OUT_DIR"];
        for (name, _) in
            std::env::vars().filter(|(name, _)| added.iter().any(|start| name.starts_with(start)))
        {
            // SAFETY: there is no other thread.
            unsafe { std::env::remove_var(name) };
        }
        let checkout = Utf8Path::new(env!("CARGO_MANIFEST_DIR"))
            .parent()
            .context("no checkout")?
            .to_path_buf();
        let shell = Shell::new()?;
        shell.change_dir(&checkout);
        let build = |profile: &str| -> Result<Utf8PathBuf> {
            let build = cmd!(
                shell,
                "cargo build --quiet --package xtask --profile {profile} --message-format=json"
            );
            let messages = build.read()?;
            let mut messages = messages.lines().flat_map(serde_json::from_str::<serde_json::Value>);
            let binary =
                messages.find_map(|message| message["executable"].as_str().map(Into::into));
            binary.context("cargo built no binary")
        };
        let (binary, dev_binary) = (build("release")?, build("dev")?);
        let python = cmd!(shell, "python3 -c 'import sys; print(sys.executable)'").read()?;
        let guard = tempfile::Builder::new().prefix("bench-").tempdir_in(checkout.join("build"))?;
        let folder = Utf8PathBuf::try_from(guard.path().join("work"))?;
        shell.change_dir(&folder);
        println!("{:52}{:>10}{:>9}  result", "work", "time", "memory");
        Ok(Self { shell, folder, checkout, binary, dev_binary, python, _guard: guard })
    }

    pub fn clear(&self) -> Result<()> {
        self.shell.remove_path(&self.folder)?;
        Ok(self.shell.create_dir(&self.folder).map(drop)?)
    }

    /// Arguments are split at blanks.
    pub fn command(&self, program: impl AsRef<std::path::Path>, arguments: &str) -> Command {
        self.shell.cmd(program).args(arguments.split_whitespace()).into()
    }

    pub fn xtask(&self, arguments: &str) -> Command {
        self.command(&self.binary, arguments)
    }

    pub fn dev(&self, arguments: &str) -> Command {
        self.command(&self.dev_binary, arguments)
    }

    pub fn alias(&self, arguments: &str) -> Command {
        self.command("cargo", &format!("xtask {arguments}"))
    }

    /// Runs the demo, for its samples. Returns its folder.
    pub fn demo(&self, parts: &str) -> Result<Utf8PathBuf> {
        self.time(self.xtask(&format!("demo {parts} --root .")))?;
        Ok(self.folder.join("build/demo-1"))
    }

    pub fn time(&self, mut command: Command) -> Result<Figures> {
        let log = self.folder.join("stderr.log");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let started = Instant::now();
        let id = command.spawn().with_context(|| format!("{command:?}"))?.id();
        let mut status = -1;
        // SAFETY: `rusage` is plain numbers, and both pointers outlive the call.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::wait4(id as i32, &mut status, 0, &mut usage);
            usage
        };
        let seconds = started.elapsed().as_secs_f64();
        ensure!(status == 0, "{command:?} failed:\n{}", self.shell.read_file(&log)?);
        Ok(Figures { seconds, megabytes: usage.ru_maxrss as f64 * 1024.0 / 1e6 })
    }

    /// Runs the contenders in turn, after one round to warm up. Gives each one's median time and highest peak.
    pub fn compare(&self, rounds: usize, contenders: &[Contender<'_>]) -> Result<Vec<Figures>> {
        cmd!(self.shell, "sync").quiet().run()?;
        let mut runs = vec![Vec::new(); contenders.len()];
        for round in 0..=rounds {
            for turn in 0..contenders.len() {
                let at = (round + turn) % contenders.len();
                let figures = self.time(contenders[at](round)?)?;
                runs[at].extend((round > 0).then_some(figures));
            }
        }
        let summary = |mut runs: Vec<Figures>| {
            runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
            Figures {
                seconds: runs[runs.len() / 2].seconds,
                megabytes: runs.iter().map(|run| run.megabytes).fold(0.0, f64::max),
            }
        };
        Ok(runs.into_iter().map(summary).collect())
    }
}

pub fn row(work: &str, figures: Figures, results: &[String]) {
    let line = format!(
        "{work:52}{:7.1} ms{:6.0} MB  {}",
        figures.seconds * 1000.0,
        figures.megabytes,
        results.join("; ")
    );
    println!("{}", line.trim_end());
}

fn judged(value: String, limit: String, met: bool) -> String {
    format!("{value} ({limit}: {})", if met { "met" } else { "MISSED" })
}

pub fn ratio(ours: Figures, theirs: Figures, peer: &str, limit: f64) -> String {
    let ratio = ours.seconds / theirs.seconds;
    judged(format!("{ratio:.3} x {peer}"), format!("at most {limit}"), ratio <= limit)
}

/// For a peer that sets no target.
pub fn beside(ours: Figures, theirs: Figures, peer: &str) -> String {
    format!("{:.3} x {peer} ({:.1} ms)", ours.seconds / theirs.seconds, theirs.seconds * 1000.0)
}

pub fn at_most(value: f64, unit: &str, limit: f64) -> String {
    judged(format!("{value:.1} {unit}"), format!("at most {limit}"), value <= limit)
}

pub fn speed(bytes: u64, figures: Figures, least: f64) -> String {
    let speed = bytes as f64 / 1e6 / figures.seconds;
    judged(format!("{speed:.0} MB/s"), format!("at least {least}"), speed >= least)
}

pub fn left_out(peer: &str, option: &str) {
    println!("  ({peer} is left out; give it with {option})");
}

pub fn first_build(bench: &Bench) -> Result<()> {
    let mut command = bench.alias("--help");
    command.env("CARGO_TARGET_DIR", bench.folder.join("target"));
    let figures = bench.time(command)?;
    row("first `cargo xtask --help`, crates fetched", figures, &[]);
    let warm =
        bench.compare(15, &[&|_| Ok(bench.dev("--help")), &|_| Ok(bench.alias("--help"))])?;
    row("later `xtask --help`", warm[0], &[]);
    row("  through `cargo xtask`", warm[1], &[]);
    Ok(())
}
