use anyhow::Result;
use camino::Utf8PathBuf;
use serde::Serialize;

use crate::capture::runtime::verify::{Differences, StoredReport};
use crate::ui::{self, Report};

/// Check a capture runtime against its build.json
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask verify-runtime build/capture-1")]
pub struct VerifyRuntime {
    /// The output of capture-runtime, wherever it has been moved
    output: Utf8PathBuf,
}

#[derive(Serialize)]
pub struct Verified {
    passed: bool,
    #[serde(flatten)]
    differences: Differences,
}

impl VerifyRuntime {
    pub fn run(self) -> Result<Verified> {
        let differences = StoredReport::read(&self.output)?.compare(&self.output)?;
        let passed = differences.all().next().is_none();
        Ok(Verified { passed, differences })
    }
}

impl Report for Verified {
    fn text(&self) -> String {
        let Differences { files, changed, missing, extra } = &self.differences;
        if self.passed {
            return format!("ok: {} as in the report", ui::count(*files, "file"));
        }
        let kinds = [("changed", changed), ("missing", missing), ("extra", extra)];
        let lines: String = kinds
            .iter()
            .flat_map(|(kind, files)| files.iter().map(move |file| format!("{kind}: {file}\n")))
            .collect();
        lines + "the runtime is not as it was built; restore it, or capture again"
    }

    fn succeeded(&self) -> bool {
        self.passed
    }
}
