use anyhow::Result;
use camino::Utf8Path;
use serde::Serialize;

use super::capture_runtime::CaptureFlags;
use crate::capture::plain_cargo;
use crate::host::process::Stream;
use crate::host::project;
use crate::ui::{self, Format, Report};

/// Run cargo in ZLUDA's source with the capture's toolchain, variables and target folder
///
/// It takes turns with captures, and gets no input. It makes none of their checks, and rebuilds no bitcode.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask cargo test --release -p zluda_cache")]
pub struct Cargo {
    /// Cargo's command and its arguments. Our own options go before them
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CargoRun {
    passed: bool,
    command: Vec<String>,
    exit_code: Option<i32>,
}

impl Cargo {
    pub fn run(self, root: Option<&Utf8Path>, format: Format) -> Result<CargoRun> {
        let settings = CaptureFlags::default().settings(project::require_root(root)?)?;
        let pass_on = |stream, line: &[u8]| match (stream, format) {
            (Stream::Stdout, Format::Text) => ui::pass_to_stdout(line),
            _ => ui::pass_to_stderr(line),
        };
        let (command, ending) = plain_cargo::run(&settings, &self.args, &pass_on)?;
        if !ending.succeeded() {
            ui::error(&format!("cargo {ending}"));
        }
        Ok(CargoRun { passed: ending.succeeded(), command, exit_code: ending.code() })
    }
}

impl Report for CargoRun {
    fn text(&self) -> String {
        String::new()
    }

    fn succeeded(&self) -> bool {
        self.passed
    }
}
