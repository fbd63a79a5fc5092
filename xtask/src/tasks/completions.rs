use anyhow::Result;
use clap::CommandFactory;
use serde::Serialize;

use crate::ui::Report;

/// Print a shell's completion script for the installed `xtask` binary
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  xtask completions bash > ~/.local/share/bash-completion/completions/xtask"
)]
pub struct Completions {
    shell: clap_complete::Shell,
}

#[derive(Serialize)]
pub struct Script {
    script: String,
}

impl Completions {
    pub fn run(self) -> Result<Script> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut super::Cli::command(), "xtask", &mut script);
        Ok(Script { script: String::from_utf8(script)? })
    }
}

impl Report for Script {
    fn text(&self) -> String {
        self.script.clone()
    }
}
