//! What `tune-pack` prints, and its Markdown report.

use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use crate::formats::code_object::GpuArch;
use crate::pack::collection::ModuleId;
use crate::tune::deciding::decision::{ModuleDecision, Reason};
use crate::tune::job::{Tuning, TuningJob};
use crate::tune::measuring::measurements::LeftOut;
use crate::tune::outputs::record::FaultKind;
use crate::tune::outputs::trials::WorkloadResult;
use crate::ui::{self, Report, WIDTH};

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
    job: TuningJob,
}

impl Tuned {
    pub fn new(tuning: Tuning, job: TuningJob) -> Self {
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
        match name(pack) {
            Some(name) if namesakes.count() <= 1 => name,
            _ => pack.as_str(),
        }
    }

    /// Its id, kernels, share of the time, choice and gain.
    fn row(&self, module: &ModuleDecision) -> [String; 5] {
        let chosen = module.choice.as_ref().map_or("", |pack| self.label(pack));
        let choice = match module.reason {
            Reason::Faster => chosen.into(),
            Reason::Pinned => format!("{chosen} (kept)"),
            Reason::BelowMinGain | Reason::Identical => "base".into(),
            Reason::WithinNoise => "base (noise)".into(),
            Reason::TooFewSamples => "base (few samples)".into(),
            Reason::SlowsAWorkload => "base (slows a run)".into(),
            Reason::Unmeasured => "base (unmeasured)".into(),
            Reason::FailedCheck => "base (check)".into(),
            Reason::Crashed => "base (crash)".into(),
        };
        let share = module.base_ms.map_or("-".into(), |ms| {
            format!("{:3.0}%", ms / self.tuning.decision.total_ms() * 100.0)
        });
        [
            module.id.to_string(),
            module.kernels.join(", "),
            share,
            choice,
            module.gain.map_or("-".into(), |gain| gain.to_string()),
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
            listed.iter().partition(|module| shown.iter().any(|row| row.id == module.id));
        let mut rows: Vec<_> = shown.iter().map(|module| self.row(module).to_vec()).collect();
        rows.iter_mut().for_each(|row| row[3] = ui::ending(&row[3], 20));
        let mut header = vec!["module", "kernels", "share", "choice", "gain"];
        // A set's modules are named after their kernels.
        if shown.iter().any(|module| matches!(module.id, ModuleId::Kernel(_))) {
            header.remove(0);
            rows.iter_mut().for_each(|row| _ = row.remove(0));
        }
        let kernels = header.len() - 4;
        rows.iter_mut().for_each(|row| row[kernels] = ui::ending(&row[kernels], WIDTH - 20));
        let mut table = ui::fitted_table(&header, &rows, &[kernels]);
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
            let name = ui::quoted(self.label(&variant.pack));
            format!("{name}: {}, {controls}", ui::count(variant.runs, "run"))
        });
        lines.collect()
    }

    fn gaps(&self) -> Vec<String> {
        let Tuning { never_ran, trials, .. } = &self.tuning;
        let mut lines = Vec::new();
        if *never_ran > 0 {
            lines.push(format!(
                "{} never ran{}, and so {} neither tuned nor checked",
                ui::count(*never_ran, "module"),
                if self.job.skip.is_empty() { "" } else { " or had only skipped kernels" },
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
                ui::quoted(&faulty.id),
                ui::quoted(self.label(&faulty.pack))
            ));
        }
        lines.extend(
            trials.dropped.iter().map(|dropped| {
                format!("dropped {}: {}", ui::quoted(&dropped.pack), dropped.reason)
            }),
        );
        lines
    }

    fn validation(&self) -> String {
        let validation = &self.tuning.trials.validation;
        let why = match (&self.output, &self.choices_file) {
            _ if validation.validated => return "validated: the check passed on this pack".into(),
            (None, None) => {
                return "no pack was written: pass --choices FILE or --output PACK".into();
            }
            _ if !validation.unchecked.is_empty() => format!(
                "no check launched {}; give a --check for each preset",
                ui::some_of(validation.unchecked.iter().map(ui::quoted))
            ),
            _ if self.job.checks.is_empty() => {
                "variants must be bit-exact, so pass --check COMMAND".into()
            }
            _ => "a check was not seen to use the pack".into(),
        };
        format!("the output was not validated: {why}")
    }

    /// Every name from outside is quoted, so that it stays text.
    pub fn markdown(&self) -> String {
        let job = &self.job;
        let tuning = &self.tuning;
        let list = |lines: Vec<String>| -> String {
            lines.iter().map(|line| format!("- {}\n", line.replace('\n', "; "))).collect()
        };
        let mut rows = String::new();
        for module in tuning.decision.modules.iter().filter(|module| module.choice.is_some()) {
            let [id, kernels, share, choice, gain] = self.row(module);
            let cells = [ui::quoted(id), ui::quoted(kernels), share, ui::quoted(choice), gain];
            rows +=
                &format!("| {} |\n", cells.map(|cell| cell.trim().replace('|', "\\|")).join(" | "));
        }
        let mut gaps = self.gaps();
        let LeftOut { native, unmatched, .. } = &tuning.left_out;
        for (what, names) in [("replaced by native code", native), ("in no module", unmatched)] {
            if !names.is_empty() {
                gaps.push(format!("kernels {what}: {}", ui::some_of(names.iter().map(ui::quoted))));
            }
        }
        gaps.extend(tuning.decision.caveats.clone());
        if tuning.trials.workloads.is_empty() {
            gaps.push("the result itself was not timed: the gain is expected from profiles".into());
        }
        let variants = tuning.decision.variants.iter().map(|variant| ui::quoted(&variant.pack));
        let mut method =
            vec![format!("base {}; variants {}", ui::quoted(&job.base), ui::some_of(variants))];
        for [pack, profile] in &job.measured {
            method.push(format!("profile {} of {}", ui::quoted(profile), ui::quoted(pack)));
        }
        method.extend(job.checks.iter().map(|check| format!("check {}", ui::quoted(&check.text))));
        format!(
            "# Tuned pack\n\n{}\n## Choices\n\n\
             | Module | Kernels | Share of the time | Variant | Gain |\n| --- | --- | --- | --- | --- |\n{rows}\n\
             ## Not covered\n\n{}\n## How it was measured\n\n{}\n\
             Kernel times were fitted with an effect for each object and a drift for each run. A module switches if it \
             gains more than {}% and its 99.7% interval, in brackets, lies above zero. A measured gain is from runs \
             that had no part in the choosing.\n",
            list([vec![self.headline()], self.measurements(), vec![self.validation()]].concat()),
            if gaps.is_empty() { "Every module ran.\n".into() } else { list(gaps) },
            list(method),
            job.min_gain_percent
        )
    }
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
            "{confirmation}: {}",
            if confirmation.confirmed { "confirmed" } else { "the gain is not confirmed" }
        ),
    };
    let doubt = if workload.used_pack { "" } else { "\nit was not seen to use the pack" };
    format!(
        "{}: {}{reused}\n{result}{doubt}",
        ui::quoted(&workload.command),
        ui::count(workload.runs, "run")
    )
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
            vec![self.validation()],
        ];
        let lines: Vec<String> =
            lines.concat().iter().map(|line| ui::hanging(&ui::wrapped(line, WIDTH - 2))).collect();
        format!("{}\n{}", self.table(), lines.join("\n"))
    }
}
