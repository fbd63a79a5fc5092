//! The *tool* that turns source into a module: a C compiler, or the user's own `--builder`.

use anyhow::{Context, Result};
use camino::Utf8PathBuf;

use super::compiler::Compiler;
use super::request::{Language, Options};
use crate::host::programs;

pub enum Tool {
    Compiler(Compiler),
    Builder(Utf8PathBuf),
}

impl Tool {
    pub fn find(options: &Options, language: Language) -> Result<Self> {
        match &options.builder {
            Some(name) => programs::find(name)
                .map(Self::Builder)
                .with_context(|| format!("--builder `{name}` does not exist or cannot be run")),
            None => Compiler::find(language).map(Self::Compiler),
        }
    }
}
