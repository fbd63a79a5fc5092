//! What `tune-pack` prints.

use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use crate::formats::digest::FatbinId;
use crate::formats::text::excerpt;
use crate::pack::choices::Choices;
use crate::tune::decision::{Decision, ModuleDecision, Reason};
use crate::tune::evidence::Dropped;
use crate::tune::measurements::LeftOut;
use crate::ui::{self, Report};

const FULL_BAR: f64 = 40.0;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tuned {
    #[serde(flatten)]
    pub decision: Decision,
    pub choices: Choices,
    pub expected_gain_percent: f64,
    #[serde(flatten)]
    pub left_out: LeftOut,
    pub dropped: Vec<Dropped>,
    pub validated: bool,
    pub failed_check: Vec<FatbinId>,
    pub logs: Option<Utf8PathBuf>,
    pub choices_file: Option<Utf8PathBuf>,
    pub output: Option<Utf8PathBuf>,
}

impl Tuned {
    /// The folder's own name, unless two variants share it.
    fn label<'a>(&self, pack: &'a Utf8Path) -> &'a str {
        let namesakes = self
            .decision
            .variants
            .iter()
            .filter(|variant| variant.pack.file_name() == pack.file_name());
        pack.file_name().filter(|_| namesakes.count() == 1).unwrap_or(pack.as_str())
    }

    fn row(&self, module: &ModuleDecision, total_ms: f64) -> Vec<String> {
        let time = |ms: Option<f64>| ms.map_or("-".into(), |ms| format!("{ms:.3}"));
        let mut row =
            vec![module.id.to_string(), excerpt(&module.kernels.join(", ")), time(module.base_ms)];
        row.extend(
            module
                .times
                .iter()
                .map(|variant| if variant.identical { "same".into() } else { time(variant.ms) }),
        );
        let choice = match module.reason {
            Reason::Faster => module.choice.as_ref().map_or("", |pack| self.label(pack)),
            Reason::BelowMinGain | Reason::Identical => "base",
            Reason::WithinNoise => "base (noise)",
            Reason::TooFewSamples => "base (too few samples)",
            Reason::Unmeasured => "base (unmeasured)",
            Reason::FailedCheck => "base (failed the check)",
        };
        row.push(choice.into());
        row.push(module.gain.map_or("-".into(), |gain| {
            format!("{:+.1}% [{:+.1}, {:+.1}]", gain.percent, gain.low, gain.high)
        }));
        if let Some(share) = module.base_ms.map(|ms| ms / total_ms) {
            row.push(format!(
                "{:3.0}% {}",
                share * 100.0,
                "#".repeat((share * FULL_BAR).ceil() as usize)
            ));
        }
        row
    }
}

impl Report for Tuned {
    fn text(&self) -> String {
        let mut header = vec!["module", "kernels", "base ms"];
        header.extend(self.decision.variants.iter().map(|variant| self.label(&variant.pack)));
        header.extend(["choice", "gain", "share"]);
        let total_ms = self.decision.total_ms();
        let rows: Vec<_> =
            self.decision.modules.iter().map(|module| self.row(module, total_ms)).collect();
        let mut lines = vec![ui::table(&header, &rows)];

        for variant in &self.decision.variants {
            let controls = match variant.drift_percent {
                Some(drift) => format!(
                    "{}, drift of {drift:+.1}% taken out",
                    ui::count(variant.control_kernels, "control")
                ),
                None => "no controls".into(),
            };
            lines.push(format!(
                "{}: {}, {controls}",
                self.label(&variant.pack),
                ui::count(variant.runs, "run")
            ));
        }
        lines.extend(
            self.dropped
                .iter()
                .map(|Dropped { pack, reason }| format!("dropped {pack}: {}", ui::hanging(reason))),
        );
        if !self.failed_check.is_empty() {
            lines.push(format!(
                "returned to the base for failing the check: {}",
                ui::some_of(&self.failed_check)
            ));
        }
        lines.push(format!(
            "{} of {} modules switch; expected gain {:.1}% of {total_ms:.3} ms per run",
            self.choices.len(),
            self.decision.modules.len(),
            self.expected_gain_percent
        ));
        let written =
            [("choices", &self.choices_file), ("pack", &self.output), ("logs", &self.logs)];
        lines.extend(
            written.iter().filter_map(|(what, path)| Some(format!("{what} -> {}", path.as_ref()?))),
        );
        lines.push(match (&self.output, &self.choices_file) {
            _ if self.validated => "the check passed on this pack".into(),
            (None, None) => "nothing was written: pass --choices FILE or --output PACK".into(),
            _ => "the output was not validated: variants must be bit-exact, so pass --check COMMAND or compare it yourself".into(),
        });
        lines.join("\n")
    }
}
