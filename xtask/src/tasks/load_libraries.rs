use anyhow::{Context, Result};
use camino::Utf8PathBuf;
use serde::Serialize;

use crate::host::os;
use crate::ui::Report;

/// The child process in which capture-runtime tries its copy
#[derive(clap::Args)]
#[command(hide = true)]
pub struct LoadLibraries {
    files: Vec<Utf8PathBuf>,
}

#[derive(Serialize)]
pub struct Loaded {}

impl LoadLibraries {
    pub fn run(self) -> Result<Loaded> {
        for file in &self.files {
            os::load_library(file).with_context(|| file.file_name().unwrap_or("").to_string())?;
        }
        Ok(Loaded {})
    }
}

impl Report for Loaded {
    fn text(&self) -> String {
        String::new()
    }
}
