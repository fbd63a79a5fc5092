//! One patch, and what git says when it is tried.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Component, Utf8Path, Utf8PathBuf};
use memchr::memmem;
use xshell::cmd;

use crate::formats::digest::Sha256;
use crate::formats::line_ends;
use crate::formats::patch::{as_git_wrote_it, commits, lacks_prefixes};
use crate::host::files::{self, DirEntry};
use crate::host::process::Output;
use crate::host::{git, os};

pub struct Patch {
    pub name: String,
    /// Of the file as the user has it.
    pub sha256: Sha256,
    /// Every file that it reads, writes or removes, from the source's top.
    pub files: BTreeSet<Utf8PathBuf>,
    /// It changes lines that end in CRLF, and means to.
    pub has_crlf_content: bool,
    pub added_lines: u64,
    pub removed_lines: u64,
    /// A copy as git can read it.
    clean: Utf8PathBuf,
    /// The number of leading folders that its paths have too many.
    strip: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Reverse,
}

pub enum Attempt {
    /// `offset` is how many lines below their stated places the hunks were found, in all.
    Fits {
        offset: i64,
    },
    Conflict(String),
}

impl Attempt {
    pub fn fits(&self) -> bool {
        matches!(self, Self::Fits { .. })
    }
}

pub fn load_series(
    entries: &[DirEntry],
    source: &Utf8Path,
    scratch: &Utf8Path,
) -> Result<Vec<Patch>> {
    let mut series: Vec<Patch> = Vec::new();
    for entry in entries {
        let saved = files::read_regular(&entry.path, 256 * files::MIB)?;
        let bytes = as_git_wrote_it(&saved)?;
        let commits = commits(&bytes);
        for (number, text) in commits.iter().enumerate() {
            let name = if commits.len() == 1 {
                entry.name.clone()
            } else {
                format!("{} ({})", entry.name, number + 1)
            };
            let is_known = |file: &Utf8PathBuf| {
                source.join(file).exists()
                    || series.iter().any(|earlier| earlier.files.contains(file))
            };
            let patch = Patch::load(
                name,
                Sha256::of(&saved),
                text,
                scratch.join(format!("{}.patch", series.len())),
                &is_known,
            );
            series.push(patch.with_context(|| format!("cannot use the patch `{}`", entry.path))?);
        }
    }
    Ok(series)
}

impl Patch {
    fn load(
        name: String,
        sha256: Sha256,
        text: &[u8],
        clean: Utf8PathBuf,
        is_known: &dyn Fn(&Utf8PathBuf) -> bool,
    ) -> Result<Self> {
        fs_err::write(&clean, text)?;
        let likely = u8::from(!lacks_prefixes(text));
        let mut patch = Self {
            name,
            sha256,
            files: BTreeSet::new(),
            has_crlf_content: line_ends::has_crlf(text),
            added_lines: 0,
            removed_lines: 0,
            clean,
            strip: likely,
        };
        if patch.read_summary().is_err() || !patch.files.iter().any(is_known) {
            // `diff -u` may have been run in the source or above it. git's headers leave no doubt.
            patch.strip = 1 - likely;
            let is_from_git = memmem::find(text, b"diff --git ").is_some();
            if is_from_git || patch.read_summary().is_err() || !patch.files.iter().any(is_known) {
                patch.strip = likely;
                patch.read_summary()?;
            }
        }
        for file in &patch.files {
            let is_plain = |part| matches!(part, Utf8Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
            ensure!(
                file.components().all(is_plain),
                "it names `{file}`, which is not a file of the source"
            );
        }
        Ok(patch)
    }

    fn read_summary(&mut self) -> Result<()> {
        self.files.clear();
        let folder = self.clean.parent().unwrap_or(&self.clean);
        // Each direction gives one of a renamed file's two names.
        for direction in [Direction::Forward, Direction::Reverse] {
            let output = self.git(folder, direction, &["--numstat", "-z"])?;
            ensure!(
                output.ending.succeeded(),
                "{}\nexport it again with `git diff`",
                complaints(&output)
            );
            let mut lines = 0;
            for record in output.stdout.split_terminator('\0') {
                let mut fields = record.splitn(3, '\t');
                // A binary file has `-`.
                lines += fields.next().and_then(|count| count.parse().ok()).unwrap_or(1);
                self.files.extend(fields.nth(1).map(Utf8PathBuf::from));
            }
            match direction {
                Direction::Forward => self.added_lines = lines,
                Direction::Reverse => self.removed_lines = lines,
            }
        }
        Ok(())
    }

    pub fn check(&self, tree: &Utf8Path, direction: Direction) -> Result<Attempt> {
        Ok(attempt(&self.git(tree, direction, &["--verbose", "--check"])?, direction))
    }

    /// Applies all of it but what concerns the files in `except`.
    pub fn apply(
        &self,
        tree: &Utf8Path,
        direction: Direction,
        except: &[Utf8PathBuf],
    ) -> Result<Attempt> {
        let literal = |file: &Utf8PathBuf| {
            file.as_str().replace('[', "[[]").replace('*', "[*]").replace('?', "[?]")
        };
        let excluded: Vec<String> =
            except.iter().map(|file| format!("--exclude={}", literal(file))).collect();
        let options: Vec<&str> = excluded.iter().map(String::as_str).chain(["--verbose"]).collect();
        Ok(attempt(&self.git(tree, direction, &options)?, direction))
    }

    /// The files that it creates which are there already, with most of their lines as it wrote them.
    pub fn created_files(&self, tree: &Utf8Path) -> Result<Vec<Utf8PathBuf>> {
        let said = self.git(tree, Direction::Forward, &["--check"])?.stderr;
        let existing = said.lines().filter_map(|line| {
            line.strip_prefix("error: ")?.strip_suffix(": already exists in working directory")
        });
        let text = files::read_text(&self.clean, 256 * files::MIB)?;
        let written: HashSet<&str> =
            text.lines().filter_map(|line| line.strip_prefix('+')).collect();
        let is_ours = |file: &&str| {
            let lines = files::read_text(&tree.join(file), 256 * files::MIB).unwrap_or_default();
            2 * lines.lines().filter(|line| written.contains(line)).count()
                >= lines.lines().count().max(1)
        };
        Ok(existing.filter(is_ours).map(Utf8PathBuf::from).collect())
    }

    /// For a patch that changes modes alone, which git applies whatever they were.
    pub fn has_its_modes(&self, tree: &Utf8Path) -> bool {
        let options = ["--verbose", "--check"];
        os::IS_WINDOWS
            || self
                .git(tree, Direction::Reverse, &options)
                .is_ok_and(|output| !output.stderr.contains("has type"))
    }

    fn git(&self, tree: &Utf8Path, direction: Direction, options: &[&str]) -> Result<Output> {
        let sh = git::shell(tree)?;
        let (strip, patch) = (self.strip.to_string(), &self.clean);
        let reverse = (direction == Direction::Reverse).then_some("--reverse");
        // The user's settings must not change what is written.
        git::output(cmd!(
            sh,
            "git -c core.autocrlf=false -c core.attributesFile= -c apply.ignoreWhitespace=no
                apply --whitespace=nowarn -p{strip} {reverse...} {options...} {patch}"
        ))
    }
}

fn attempt(output: &Output, direction: Direction) -> Attempt {
    if !output.ending.succeeded() {
        return Attempt::Conflict(complaints(output));
    }
    let offsets = output
        .stderr
        .lines()
        .filter_map(|line| line.split_once("(offset ")?.1.split(' ').next()?.parse::<i64>().ok());
    // git turns the sign around when it reverses.
    Attempt::Fits {
        offset: offsets.sum::<i64>() * if direction == Direction::Reverse { -1 } else { 1 },
    }
}

/// git's errors, such as `patch failed: FILE:LINE`, without the lines that it searched for.
fn complaints(output: &Output) -> String {
    let errors = output
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("error: ").or(line.strip_prefix("fatal: ")));
    let errors = errors.filter(|error| {
        *error != "while searching for:" && !error.ends_with(": patch does not apply")
    });
    let errors: Vec<String> = errors
        .take(10)
        .map(|error| error.replace("patch failed: ", "the lines differ at "))
        .collect();
    if errors.is_empty() {
        format!("git {}: {}", output.ending, output.stderr.trim())
    } else {
        errors.join("; ")
    }
}
