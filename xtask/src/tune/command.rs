//! A command of the user's, given to `--run` or `--check`: a program and its arguments.

use anyhow::{Context, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};

use crate::formats::code_object::GpuArch;
use crate::formats::digest::Sha256;
use crate::host::{os, programs};

pub struct UserCommand {
    /// As it was typed.
    pub text: String,
    words: Vec<String>,
    pub program: Utf8PathBuf,
}

impl UserCommand {
    pub fn parse(option: &str, text: &str) -> Result<Self> {
        let advice = "it is a program and its arguments; put shell syntax in a script, or quote what is meant literally";
        let is_a_file = Utf8Path::new(text).is_file();
        if !is_a_file && let Some(mark) = shell_syntax(text.trim()) {
            bail!("{option} is not run by a shell, so it cannot hold {mark:?}\n{advice}");
        }
        let words = if is_a_file { vec![text.into()] } else { os::split_words(text)? };
        let program = words.first().with_context(|| format!("{option} is empty"))?;
        let program = programs::find(program)
            .with_context(|| format!("{option}: there is no program `{program}`\n{advice}"))?;
        Ok(Self { text: text.into(), words, program })
    }

    pub fn arguments(&self) -> &[String] {
        &self.words[1..]
    }

    /// Names the workload that it is on a GPU target.
    pub fn workload(&self, arch: &GpuArch) -> Result<Sha256> {
        Sha256::of_value(&(&self.words, arch))
    }
}

/// The first character outside quotes that means something to a shell.
fn shell_syntax(text: &str) -> Option<char> {
    let (mut chars, mut quote) = (text.chars(), None);
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None | Some('"'), '\\') if !os::IS_WINDOWS => _ = chars.next(),
            (None, '"' | '\'') => quote = Some(c),
            (None, '|' | '&' | ';' | '<' | '>' | '`' | '$' | '\n') => return Some(c),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
    }
    None
}
