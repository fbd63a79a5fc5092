use std::time::Duration;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::tune_report::Tuned;
use crate::host::files::Scratch;
use crate::host::{numbered, os, paths};
use crate::pack::compatibility::Allowed;
use crate::pack::kernel_index::KernelIndex;
use crate::pack::merge::{self, Mode, Variants};
use crate::pack::output::Output;
use crate::pack::{Pack, choices};
use crate::tune::benchmark::{Bench, UserCommand};
use crate::tune::decision;
use crate::tune::evidence::Measured;
use crate::tune::measurements::Reader;
use crate::tune::validation;
use crate::ui;

/// Choose each module's variant from profiles, or from runs of your benchmark
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("evidence").required(true).args(["measured", "run"]),
    after_help = "Examples:\n  \
    cargo xtask tune-pack packs/default --measured packs/default default.log --measured packs/max-ilp max-ilp.log --output build/tuned\n  \
    cargo xtask tune-pack packs/default --variant packs/max-ilp packs/wave64 --run ./benchmark --check ./compare --output build/tuned"
)]
pub struct TunePack {
    /// The pack to improve on
    base: Utf8PathBuf,
    /// A pack and one profile of it; repeat it for the base, each variant and further runs
    #[arg(long, num_args = 2, value_names = ["PACK", "PROFILE"])]
    measured: Vec<Utf8PathBuf>,
    /// The packs to measure with --run
    #[arg(long, num_args = 1.., value_name = "PACK", requires = "run", conflicts_with = "measured")]
    variant: Vec<Utf8PathBuf>,
    /// Your benchmark: a program and its arguments, which prints its profile
    #[arg(long, value_name = "COMMAND", requires_all = ["variant", "output"])]
    run: Option<String>,
    /// A program that exits 0 only if the output with the pack is right
    #[arg(long, value_name = "COMMAND", requires = "output")]
    check: Option<String>,
    /// How often --run measures each pack
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=1000), conflicts_with = "measured")]
    rounds: u16,
    /// The time limit for one run or check
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// Write the modules that switch, for merge-pack --choose
    #[arg(long, value_name = "FILE")]
    choices: Option<Utf8PathBuf>,
    /// Merge the choices into this pack
    #[arg(long, value_name = "PACK")]
    output: Option<Utf8PathBuf>,
    /// The least gain for which a module switches
    #[arg(long, value_name = "PERCENT", default_value = "2", value_parser = percent)]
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
        let base = Pack::open(&self.base)?;
        let allowed = Allowed::with(&self.allow);
        let (profiled, _) = self.measured.as_chunks::<2>();
        let variants = open_distinct(
            &base,
            profiled.iter().map(|[pack, _]| pack).chain(&self.variant),
            &allowed,
        )?;
        let profiles: Vec<&Utf8Path> = profiled.iter().map(|[_, profile]| &**profile).collect();
        self.check_destinations(&base, &variants, &profiles)?;
        let benchmark =
            self.run.as_ref().map(|text| UserCommand::parse("--run", text)).transpose()?;
        let check =
            self.check.as_ref().map(|text| UserCommand::parse("--check", text)).transpose()?;

        let index = KernelIndex::of(&base)?;
        let mut reader = Reader::new(&index, &self.skip);
        let scratch = Scratch::new()?;
        let bench = Bench {
            base: &base,
            variants: &variants,
            allowed: &allowed,
            timeout: Duration::from_secs(self.timeout),
            logs: self.output.as_deref().map(fresh_log_folder).transpose()?.unwrap_or_default(),
            scratch: &scratch.path,
        };
        // Before the measuring, which takes long.
        if let Some(check) = &check {
            validation::check_base(&bench, check)?;
        }
        let measured = match &benchmark {
            Some(benchmark) => bench.measure(benchmark, self.rounds.into(), &mut reader)?,
            None => Measured::from_profiles(&base, &variants, profiled, &mut reader)?,
        };

        let mut decision =
            decision::decide(&index.kernels, &measured.base, &measured.candidates, self.min_gain);
        let at_fault = check
            .as_ref()
            .map(|check| validation::modules_at_fault(&bench, check, &decision.choices()));
        let at_fault = at_fault.transpose()?.unwrap_or_default();
        decision.return_to_base(&at_fault);
        let choices = decision.choices();
        let plan = merge::plan(&base, &variants, None, &choices, &allowed)?;
        if let Some(output) = &self.output {
            plan.carry_out(output, &profiles, Mode::Copy)?;
        }
        if let Some(path) = &self.choices {
            choices::write(path, &choices)?;
        }

        let left_out = reader.left_out;
        if !left_out.unmatched.is_empty() {
            ui::warn(format_args!(
                "these kernels match no module, and were left out: {}",
                ui::some_of(&left_out.unmatched)
            ));
        }
        for (name, kernels) in &left_out.ambiguous {
            ui::warn(format_args!(
                "`{name}` matches several kernels, and was left out: {}",
                ui::some_of(kernels)
            ));
        }
        if !left_out.native.is_empty() {
            ui::note(format_args!(
                "left out native replacements: {}",
                ui::some_of(&left_out.native)
            ));
        }
        decision.caveats.iter().for_each(ui::warn);
        Ok(Tuned {
            expected_gain_percent: decision.expected_gain_percent(),
            decision,
            choices,
            left_out,
            dropped: measured.dropped,
            validated: check.is_some(),
            failed_check: at_fault,
            logs: (benchmark.is_some() || check.is_some()).then_some(bench.logs),
            choices_file: self.choices,
            output: self.output,
        })
    }

    fn check_destinations(
        &self,
        base: &Pack,
        variants: &Variants,
        profiles: &[&Utf8Path],
    ) -> Result<()> {
        let packs: Vec<&Pack> = variants.values().chain([base]).collect();
        let output =
            self.output.as_ref().map(|out| Output::new(out, &packs, profiles)).transpose()?;
        if let Some(output) = &output {
            output.check()?;
        }
        if let Some(path) = &self.choices {
            choices::check_destination(path)?;
            let place = paths::resolve(path)?;
            ensure!(
                !output.is_some_and(|output| paths::is_within(&place, &output.place)),
                "--choices `{path}` lies inside --output, which holds a pack and nothing else\nput it beside that folder"
            );
        }
        Ok(())
    }
}

/// Each variant once, however it is spelt, and never the base.
fn open_distinct<'a>(
    base: &Pack,
    folders: impl Iterator<Item = &'a Utf8PathBuf>,
    allowed: &Allowed,
) -> Result<Variants> {
    let mut places = vec![base.place.clone()];
    let mut distinct = Vec::new();
    for folder in folders {
        let place = paths::resolve(folder)?;
        if !places.iter().any(|known| os::is_same_place(known, &place)) {
            places.push(place);
            distinct.push(folder);
        }
    }
    ensure!(
        !distinct.is_empty(),
        "there is no variant to compare with the base `{}`\nname one with --measured or --variant",
        base.folder
    );
    merge::open_variants(base, distinct, allowed)
}

/// `OUTPUT.logs/1`, `OUTPUT.logs/2` and so on, so that no earlier log is lost.
fn fresh_log_folder(output: &Utf8Path) -> Result<Utf8PathBuf> {
    let parent = Utf8PathBuf::from(format!("{}.logs", paths::resolve(output)?));
    Ok(numbered::first_free(&parent, ""))
}
