//! A command of the user's, given to `--run` or `--check`: variables, a program and its arguments.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use camino::{Utf8Path, Utf8PathBuf};

use crate::formats::code_object::GpuArch;
use crate::formats::digest::Sha256;
use crate::host::secrets::{Secrets, looks_secret, passwords_in_urls};
use crate::host::stamp::Stamp;
use crate::host::{env, files, os, programs};

const ADVICE: &str = "it is VAR=value words, a program and its arguments; put shell syntax in a script, or quote what is meant literally";

pub struct UserCommand {
    /// As it was typed, with `$NAME` in place of each secret.
    pub text: String,
    words: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub program: Utf8PathBuf,
    pub arguments: Vec<String>,
}

/// A file that a command names, as it was before the command ran.
pub struct NamedFile {
    pub path: Utf8PathBuf,
    pub sha256: Sha256,
    stamp: Option<Stamp>,
}

impl NamedFile {
    /// Not so for an output, even one that is written with the same bytes again.
    pub fn is_untouched(&self) -> bool {
        Stamp::read(&self.path) == self.stamp
    }
}

impl UserCommand {
    pub fn parse(option: &str, text: &str) -> Result<Self> {
        let hidden = |error| anyhow!(secrets(&[text.into()]).hide(&format!("{error:#}")));
        let words = split(option, text).map_err(hidden)?;
        let assignments = words.iter().map_while(|word| assignment(word)).collect::<Vec<_>>();
        let Some((name, arguments)) = words[assignments.len()..].split_first() else {
            bail!("{option} names no program\n{ADVICE}");
        };
        let variables = BTreeMap::from_iter(assignments);
        let program = match variables.get("PATH") {
            Some(path) => programs::find_on(path, name),
            None => programs::find(name),
        };
        let program =
            program.with_context(|| format!("{option}: there is no program `{name}`\n{ADVICE}"));
        Ok(Self {
            text: secrets(&words).hide(text),
            variables,
            program: program.map_err(hidden)?,
            arguments: arguments.into(),
            words,
        })
    }

    /// Names the workload that it is on a GPU target.
    pub fn workload(&self, arch: &GpuArch) -> Result<Sha256> {
        Sha256::of_value(&(&self.words, arch))
    }

    /// The program, and each file that is an argument or follows the `=` of a word.
    pub fn named_files(&self) -> Vec<NamedFile> {
        let values = self.words.iter().filter_map(|word| Some(word.split_once('=')?.1));
        let names = self.arguments.iter().map(String::as_str).chain(values);
        let paths = names.map(Utf8Path::new).chain([&*self.program]);
        let read = |path: &Utf8Path| {
            let stamp = Stamp::read(path);
            Some(NamedFile { path: path.into(), sha256: files::sha256(path).ok()?, stamp })
        };
        paths.filter_map(read).collect()
    }
}

fn split(option: &str, text: &str) -> Result<Vec<String>> {
    if Utf8Path::new(text).is_file() {
        return Ok(vec![text.into()]);
    }
    if let Some(mark) = shell_syntax(text.trim()) {
        bail!("{option} is not run by a shell, so it cannot hold {mark:?}\n{ADVICE}");
    }
    os::split_words(text)
}

fn assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=')?;
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| (name.into(), value.into()))
}

/// Of our environment, and those of the command's own that look it. d4r's settings belong in a report.
fn secrets(words: &[String]) -> Secrets {
    let assigned = words.iter().filter_map(|word| assignment(word));
    let variables = env::all().chain(assigned.filter(|(name, value)| looks_secret(name, value)));
    // A shell keeps the last command in `_`.
    let variables = variables.filter(|(name, _)| !name.starts_with("D4R_") && name != "_");
    let passwords = words.iter().flat_map(|word| passwords_in_urls(word));
    Secrets::among(variables.chain(passwords.map(|password| ("PASSWORD".into(), password.into()))))
}

/// The first character outside quotes that means something to a shell.
fn shell_syntax(text: &str) -> Option<char> {
    let mut chars = text.chars();
    let mut quote = None;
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
