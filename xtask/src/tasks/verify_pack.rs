use anyhow::Result;
use camino::Utf8PathBuf;
use serde::Serialize;

use crate::pack::verify::{self, Verdict};
use crate::ui::{self, Report};

/// List everything in a pack that the runtime would refuse or silently skip
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask verify-pack build/tuned")]
pub struct VerifyPack {
    /// A pack, or a folder of packs named after their targets
    pack: Utf8PathBuf,
}

#[derive(Serialize)]
pub struct Verified {
    passed: bool,
    packs: Vec<Verdict>,
}

impl VerifyPack {
    pub fn run(self) -> Result<Verified> {
        let packs = verify::verify(&self.pack)?;
        Ok(Verified { passed: packs.iter().all(|pack| pack.findings.is_empty()), packs })
    }
}

impl Report for Verified {
    fn text(&self) -> String {
        let mut lines = Vec::new();
        for Verdict { pack, modules, findings } in &self.packs {
            lines.extend(findings.iter().map(|finding| ui::hanging(finding)));
            let result = if findings.is_empty() {
                "ok".into()
            } else {
                ui::count(findings.len(), "finding")
            };
            lines.push(format!("{pack}: {}, {result}", ui::count(*modules, "module")));
        }
        lines.join("\n")
    }

    fn succeeded(&self) -> bool {
        self.passed
    }
}
