use anyhow::Result;
use serde::Serialize;

use crate::demo;
use crate::ui::Report;

/// The demo's benchmark and check: prints simulated timings for D4R_MICROCUDA_PACK
#[derive(clap::Args)]
#[command(hide = true)]
pub struct DemoBenchmark {}

#[derive(Serialize)]
pub struct Simulated {
    log: String,
}

impl DemoBenchmark {
    pub fn run(self) -> Result<Simulated> {
        Ok(Simulated { log: demo::benchmark()? })
    }
}

impl Report for Simulated {
    fn text(&self) -> String {
        self.log.clone()
    }
}
