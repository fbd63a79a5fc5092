//! One patch, and what git says when it is tried.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Component, Utf8Path, Utf8PathBuf};
use xshell::Shell;

use crate::formats::digest::Sha256;
use crate::formats::{line_ends, text};
use crate::host::files::{self, DirEntry};
use crate::host::process::{self, Output};
use crate::host::{git, os};

pub struct Patch {
    pub name: String,
    /// Of the file as the user has it.
    pub sha256: Sha256,
    /// Every file that it reads, writes or removes, from the source's top.
    pub files: BTreeSet<Utf8PathBuf>,
    /// It changes lines that end in CRLF, and means to.
    pub has_crlf_content: bool,
    pub adds_lines: bool,
    pub removes_lines: bool,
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
    /// `distance` is how many lines from their stated places the hunks were found.
    Fits {
        distance: u64,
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
    for (number, entry) in entries.iter().enumerate() {
        let is_known = |file: &Utf8PathBuf| {
            source.join(file).exists() || series.iter().any(|earlier| earlier.files.contains(file))
        };
        let patch = Patch::load(entry, scratch.join(format!("{number}.patch")), &is_known);
        series.push(patch.with_context(|| format!("cannot use the patch `{}`", entry.path))?);
    }
    Ok(series)
}

/// Undoes what an editor did in saving: the encoding, CRLF throughout, and a lost final line end.
fn as_git_wrote_it(saved: &[u8]) -> Result<Vec<u8>> {
    let bytes = text::utf8_bytes(saved)?;
    let is_header = |line: &&[u8]| line.starts_with(b"diff --git ") || line.starts_with(b"+++ ");
    let header = bytes.split(|byte| *byte == b'\n').find(is_header);
    let mut bytes = if header.is_some_and(|line| line.ends_with(b"\r")) {
        line_ends::to_lf(&bytes)
    } else {
        bytes
    };
    if !bytes.ends_with(b"\n") {
        bytes.push(b'\n');
    }
    Ok(bytes)
}

impl Patch {
    fn load(
        entry: &DirEntry,
        clean: Utf8PathBuf,
        is_known: &dyn Fn(&Utf8PathBuf) -> bool,
    ) -> Result<Self> {
        let saved = files::read_to_limit(files::open(&entry.path)?, &entry.name, 256 * files::MIB)?;
        let bytes = as_git_wrote_it(&saved)?;
        fs_err::write(&clean, &bytes)?;
        let mut patch = Self {
            name: entry.name.clone(),
            sha256: Sha256::of(&saved),
            files: BTreeSet::new(),
            has_crlf_content: line_ends::has_crlf(&bytes),
            adds_lines: false,
            removes_lines: false,
            clean,
            strip: 1,
        };
        let with_prefix = patch.read_summary();
        if with_prefix.is_err() || !patch.files.iter().any(is_known) {
            // `diff -u old new`, run in the source, writes no `a/` and `b/`.
            patch.strip = 0;
            if patch.read_summary().is_err() || !patch.files.iter().any(is_known) {
                patch.strip = 1;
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
            for record in output.stdout.split_terminator('\0') {
                let mut fields = record.splitn(3, '\t');
                let adds = fields.next() != Some("0");
                *(if direction == Direction::Forward {
                    &mut self.adds_lines
                } else {
                    &mut self.removes_lines
                }) |= adds;
                self.files.extend(fields.nth(1).map(Utf8PathBuf::from));
            }
        }
        Ok(())
    }

    pub fn check(&self, tree: &Utf8Path, direction: Direction) -> Result<Attempt> {
        Ok(attempt(&self.git(tree, direction, &["--verbose", "--check"])?))
    }

    pub fn apply(&self, tree: &Utf8Path, direction: Direction) -> Result<Attempt> {
        Ok(attempt(&self.git(tree, direction, &["--verbose"])?))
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
        let shell = Shell::new()?;
        // The user's settings must not change what is written.
        let settings = [
            "core.autocrlf=false",
            "core.attributesFile=",
            "apply.ignoreWhitespace=no",
            "apply.whitespace=nowarn",
        ];
        let git =
            git::command(&shell, tree)?.args(settings.iter().flat_map(|setting| ["-c", setting]));
        let reverse = (direction == Direction::Reverse).then_some("--reverse");
        process::output(
            git.arg("apply")
                .arg(format!("-p{}", self.strip))
                .args(reverse)
                .args(options)
                .arg(&self.clean),
            process::SHORT,
        )
    }
}

fn attempt(output: &Output) -> Attempt {
    if !output.ending.succeeded() {
        return Attempt::Conflict(complaints(output));
    }
    let offsets = output
        .stderr
        .lines()
        .filter_map(|line| line.split_once("(offset ")?.1.split(' ').next()?.parse::<i64>().ok());
    Attempt::Fits { distance: offsets.map(i64::unsigned_abs).sum() }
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
