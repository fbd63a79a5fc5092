use std::time::Duration;

use anyhow::{Context, Result};
use camino::Utf8PathBuf;

use super::tune_report::Tuned;
use crate::tune::job::TuningJob;
use crate::tune::measuring::command::UserCommand;
use crate::tune::outputs::report_file::ReportFile;

/// Choose each module's variant from profiles, or from runs of your benchmark
///
/// Every destination is tried before the first run. If nothing could be compared, it exits 1 and changes
/// nothing. The table shows 20 modules at most, and --json all.
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("evidence").required(true).args(["measured", "run"]),
    after_help = "Examples:\n  \
    cargo xtask tune-pack packs/default --measured packs/default default.log --measured packs/max-ilp max-ilp.log --output build/tuned\n  \
    cargo xtask tune-pack packs/default --variant packs/max-ilp packs/wave64 --run ./benchmark --check ./compare --output build/tuned"
)]
pub struct TunePack {
    /// The pack or kernel set to improve on
    base: Utf8PathBuf,
    /// A pack and one profile of it; repeat it for the base, each variant and further runs
    #[arg(long, num_args = 2, value_names = ["PACK", "PROFILE"])]
    measured: Vec<Utf8PathBuf>,
    /// The variants to measure with --run
    #[arg(long, num_args = 1.., value_name = "PACK", requires = "run", conflicts_with = "measured")]
    variant: Vec<Utf8PathBuf>,
    /// Your benchmark: VAR=value words, a program and its arguments, which prints its profile; repeat it for each preset
    ///
    /// It is split at blanks outside quotes. No shell reads it, and shell syntax is refused.
    #[arg(long, value_name = "COMMAND", requires_all = ["variant", "output"])]
    run: Vec<String>,
    /// A program that exits 0 only if the output with the pack is right; repeat it for each preset
    #[arg(long, value_name = "COMMAND", requires = "output")]
    check: Vec<String>,
    /// The most runs of each --run, in multiples of the number of packs
    ///
    /// The final timing counts too. Each object always gets one run, and the base two before it loses.
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=1000), conflicts_with = "measured")]
    rounds: u16,
    /// Forget the times and crashes that earlier tunings of --output recorded; failed checks stay
    #[arg(long, requires = "output")]
    fresh: bool,
    /// The time limit for one run or check
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// Write the modules that switch, for merge-pack --choose
    #[arg(long, value_name = "FILE")]
    choices: Option<Utf8PathBuf>,
    /// Merge the choices into this pack
    #[arg(long, value_name = "PACK")]
    output: Option<Utf8PathBuf>,
    /// Write the result as Markdown, for a pull request
    ///
    /// Only an earlier report is replaced, and your notes above and below it stay.
    #[arg(long, value_name = "FILE")]
    report: Option<Utf8PathBuf>,
    /// The least gain for which a module switches
    #[arg(long, value_name = "PERCENT", default_value = "0.5", value_parser = percent)]
    min_gain: f64,
    /// Leave out a kernel, such as one that native code replaces
    #[arg(long, value_name = "KERNEL")]
    skip: Vec<String>,
    /// Let one more switch or attribute differ from the base's
    #[arg(long, value_name = "KEY")]
    allow: Vec<String>,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|value| (0.0..=100.0).contains(value))
        .ok_or("give a number from 0 to 100")
}

impl TunePack {
    pub fn run(self) -> Result<Tuned> {
        self.report.as_deref().map(ReportFile::read).transpose()?;
        let parse = |option, texts: &[String]| -> Result<Vec<_>> {
            texts.iter().map(|text| UserCommand::parse(option, text)).collect()
        };
        let job = TuningJob {
            base: self.base,
            measured: self.measured.as_chunks().0.into(),
            variants: self.variant,
            benchmarks: parse("--run", &self.run)?,
            checks: parse("--check", &self.check)?,
            rounds: self.rounds.into(),
            timeout: Duration::from_secs(self.timeout),
            min_gain_percent: self.min_gain,
            skip: self.skip,
            allowed: self.allow,
            fresh: self.fresh,
            output: self.output,
            choices: self.choices,
            report: self.report,
        };
        let tuned = Tuned::new(job.run()?, job);
        if let Some(path) = &tuned.report {
            // Hours may have passed.
            ReportFile::read(path)
                .and_then(|file| file.write(path, &tuned.markdown()))
                .context("the tuning is done, but its report was not written")?;
        }
        Ok(tuned)
    }
}
