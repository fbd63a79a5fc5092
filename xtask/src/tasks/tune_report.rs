//! What `tune-pack` prints, and its Markdown report.

use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use crate::formats::code_object::GpuArch;
use crate::tune::decision::{ModuleDecision, Reason};
use crate::tune::evidence::Gain;
use crate::tune::job::{Job, Tuning};
use crate::tune::record::FaultKind;
use crate::tune::trials::WorkloadResult;
use crate::ui::{self, Report};

/// Starts a report, so that the next tuning knows that it may replace the file.
pub const REPORT_MARK: &str = "<!-- xtask tune-pack -->";
const WIDTH: usize = 100;
const MOST_ROWS: usize = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tuned {
    #[serde(flatten)]
    tuning: Tuning,
    choices_file: Option<Utf8PathBuf>,
    output: Option<Utf8PathBuf>,
    pub report: Option<Utf8PathBuf>,
    #[serde(skip)]
    job: Job,
}

impl Tuned {
    pub fn new(tuning: Tuning, job: Job) -> Self {
        Self {
            tuning,
            choices_file: job.choices.clone(),
            output: job.output.clone(),
            report: job.report.clone(),
            job,
        }
    }

    /// The variant's own name, unless two share it. In `OUT/VARIANT/GFX` that is not the last.
    fn label<'a>(&self, pack: &'a Utf8Path) -> &'a str {
        fn name(pack: &Utf8Path) -> Option<&str> {
            pack.iter().rfind(|part| part.parse::<GpuArch>().is_err())
        }
        let variants = self.tuning.decision.variants.iter();
        let namesakes = variants.filter(|variant| name(&variant.pack) == name(pack));
        name(pack).filter(|_| namesakes.count() <= 1).unwrap_or(pack.as_str())
    }

    /// Its id, kernels, share of the time, choice and gain.
    fn row(&self, module: &ModuleDecision) -> Vec<String> {
        let chosen = module.choice.as_ref().map_or("", |pack| self.label(pack));
        let choice = match module.reason {
            Reason::Faster => chosen.into(),
            Reason::Pinned => format!("{chosen} (kept)"),
            Reason::BelowMinGain | Reason::Identical => "base".into(),
            Reason::WithinNoise => "base (noise)".into(),
            Reason::TooFewSamples => "base (few samples)".into(),
            Reason::Unmeasured => "base (unmeasured)".into(),
            Reason::FailedCheck => "base (check)".into(),
            Reason::Crashed => "base (crash)".into(),
        };
        let share = module.base_ms.map_or("-".into(), |ms| {
            format!("{:3.0}%", ms / self.tuning.decision.total_ms() * 100.0)
        });
        vec![
            module.id.to_string(),
            module.kernels.join(", "),
            share,
            choice,
            module.gain.map_or("-".into(), interval),
        ]
    }

    /// The modules that switch and, as room allows, the costliest others.
    fn table(&self) -> String {
        let listed: Vec<_> = self
            .tuning
            .decision
            .modules
            .iter()
            .filter(|module| module.base_ms.is_some() || module.choice.is_some())
            .collect();
        let mut shown = listed.clone();
        shown.sort_by_key(|module| module.choice.is_none());
        shown.truncate(MOST_ROWS);
        let (shown, folded): (Vec<&ModuleDecision>, Vec<_>) =
            listed.iter().partition(|module| shown.iter().any(|own| own.id == module.id));
        let mut rows: Vec<_> = shown.iter().map(|module| self.row(module)).collect();
        rows.iter_mut().for_each(|row| row[3] = ui::ending(&row[3], 20));
        let header = ["module", "kernels", "share", "choice", "gain"];
        let width = |column: usize| {
            rows.iter()
                .map(|row| row[column].chars().count())
                .fold(header[column].len(), usize::max)
        };
        let room = WIDTH.saturating_sub([0, 2, 3, 4].map(|column| width(column) + 2).iter().sum());
        rows.iter_mut().for_each(|row| row[1] = ui::ending(&row[1], room));
        let mut table = ui::table(&header, &rows);
        if !folded.is_empty() {
            let switched = folded.iter().filter(|module| module.choice.is_some()).count();
            table += &format!(
                "and {} more, of which {switched} switch; --json and --report list them\n",
                folded.len()
            );
        }
        table
    }

    fn headline(&self) -> String {
        let Tuning { decision, choices, expected_gain_percent, .. } = &self.tuning;
        format!(
            "{} of {} modules switch; expected gain {expected_gain_percent:.1}% of {:.3} ms per run",
            choices.values().filter(|pack| **pack != self.job.base).count(),
            decision.modules.len(),
            decision.total_ms()
        )
    }

    /// Each benchmark's runs and gains or, for profiles, each variant's.
    fn measurements(&self) -> Vec<String> {
        if !self.tuning.trials.workloads.is_empty() {
            return self.tuning.trials.workloads.iter().map(workload_line).collect();
        }
        let lines = self.tuning.decision.variants.iter().map(|variant| {
            let controls = match variant.drift_percent {
                Some(drift) => format!(
                    "{}, drift of {drift:+.1}% taken out",
                    ui::count(variant.control_kernels, "control")
                ),
                None => "no controls".into(),
            };
            format!("{}: {}, {controls}", self.label(&variant.pack), ui::count(variant.runs, "run"))
        });
        lines.collect()
    }

    fn gaps(&self) -> Vec<String> {
        let Tuning { never_ran, trials, .. } = &self.tuning;
        let mut lines = Vec::new();
        if *never_ran > 0 {
            lines.push(format!(
                "{} never ran, and so {} neither tuned nor checked",
                ui::count(*never_ran, "module"),
                if *never_ran == 1 { "was" } else { "were" }
            ));
        }
        for faulty in &trials.faults {
            let what = if faulty.fault.kind == FaultKind::Crashed {
                "crashed or hung"
            } else {
                "failed the check"
            };
            lines.push(format!(
                "not used: module {} of {}, which {what}",
                faulty.id,
                self.label(&faulty.pack)
            ));
        }
        lines.extend(
            trials
                .dropped
                .iter()
                .map(|dropped| format!("dropped {}: {}", dropped.pack, dropped.reason)),
        );
        lines
    }

    fn validation(&self) -> &'static str {
        match (&self.output, &self.choices_file) {
            _ if self.tuning.trials.validated => "validated: the check passed on this pack",
            _ if !self.job.checks.is_empty() => {
                "the output was not validated: a check was not seen to use the pack"
            }
            (None, None) => "no pack was written: pass --choices FILE or --output PACK",
            _ => {
                "the output was not validated: variants must be bit-exact, so pass --check COMMAND"
            }
        }
    }

    pub fn markdown(&self) -> String {
        let (job, tuning) = (&self.job, &self.tuning);
        let list = |lines: Vec<String>| -> String {
            lines.iter().map(|line| format!("- {}\n", line.replace('\n', "; "))).collect()
        };
        let rows =
            tuning.decision.modules.iter().filter(|module| module.choice.is_some()).map(|module| {
                let [id, kernels, rest @ ..] = &self.row(module)[..] else { return String::new() };
                let cells = [format!("`{id}`"), format!("`{}`", kernels.replace('`', "'"))]
                    .into_iter()
                    .chain(rest.iter().cloned());
                format!(
                    "| {} |\n",
                    cells
                        .map(|cell| cell.trim().replace('|', "\\|").replace('\n', " "))
                        .collect::<Vec<_>>()
                        .join(" | ")
                )
            });
        let mut gaps = self.gaps();
        for (what, names) in [
            ("replaced by native code", &tuning.left_out.native),
            ("in no module", &tuning.left_out.unmatched),
        ] {
            gaps.extend((!names.is_empty()).then(|| {
                format!(
                    "kernels {what}: {}",
                    ui::some_of(names.iter().map(|name| format!("`{name}`")))
                )
            }));
        }
        gaps.extend(tuning.decision.caveats.clone());
        gaps.extend(
            tuning.trials.workloads.is_empty().then(|| {
                "the result itself was not timed: the gain is expected from profiles".into()
            }),
        );
        let mut method = vec![format!(
            "base `{}`; variants {}",
            job.base,
            ui::some_of(
                tuning.decision.variants.iter().map(|variant| format!("`{}`", variant.pack))
            )
        )];
        method.extend(
            job.measured.iter().map(|[pack, profile]| format!("profile `{profile}` of `{pack}`")),
        );
        method.extend(job.checks.iter().map(|check| format!("check `{check}`")));
        format!(
            "{REPORT_MARK}\n# Tuned pack\n\n{}\n## Choices\n\n\
             | Module | Kernels | Share of the time | Variant | Gain |\n| --- | --- | --- | --- | --- |\n{}\n\
             ## Not covered\n\n{}\n## How it was measured\n\n{}\n\
             Kernel times were fitted with an effect for each object and a drift for each run. A module switches if it \
             gains more than {}% and its 99.7% interval, in brackets, lies above zero. A measured gain is from runs \
             that had no part in the choosing.\n",
            list(
                [vec![self.headline()], self.measurements(), vec![self.validation().into()]]
                    .concat()
            ),
            rows.collect::<String>(),
            if gaps.is_empty() { "Every module ran.\n".into() } else { list(gaps) },
            list(method),
            job.min_gain_percent
        )
    }
}

fn interval(gain: Gain) -> String {
    format!("{:+.1}% [{:+.1}, {:+.1}]", gain.percent, gain.low, gain.high)
}

fn workload_line(workload: &WorkloadResult) -> String {
    let reused = if workload.reused_runs > 0 {
        format!(", {} reused", workload.reused_runs)
    } else {
        String::new()
    };
    let result = match &workload.confirmation {
        None => "none of its modules switches".into(),
        Some(confirmation) => format!(
            "expected {:+.1}%, measured {}: {}",
            confirmation.expected_gain_percent,
            confirmation.measured_gain.map_or("with too few samples".into(), interval),
            if confirmation.confirmed { "confirmed" } else { "the gain is not confirmed" }
        ),
    };
    let doubt = if workload.used_pack { "" } else { "\nit was not seen to use the pack" };
    format!("`{}`: {}{reused}\n{result}{doubt}", workload.command, ui::count(workload.runs, "run"))
}

impl Report for Tuned {
    fn text(&self) -> String {
        let written = [
            ("choices", &self.choices_file),
            ("pack", &self.output),
            ("report", &self.report),
            ("logs", &self.tuning.trials.logs),
        ];
        let written =
            written.iter().filter_map(|(what, path)| Some(format!("{what} -> {}", path.as_ref()?)));
        let lines = [
            self.gaps(),
            self.measurements(),
            vec![self.headline()],
            written.collect(),
            vec![self.validation().into()],
        ];
        let lines: Vec<String> =
            lines.concat().iter().map(|line| ui::hanging(&ui::wrapped(line, WIDTH - 2))).collect();
        format!("{}\n{}", self.table(), lines.join("\n"))
    }
}
