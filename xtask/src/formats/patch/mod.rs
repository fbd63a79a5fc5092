//! The text of a patch, as git or `diff -u` wrote it and an editor may have saved it.
//!
//! A patch is *prose* and a list of *changes*, one for each file. A change of text is made of
//! *hunks*. Whatever a patch cannot really do, such as change a binary file that it does not hold,
//! is an error here.

mod header;
pub mod hunk;
pub mod merge;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;

use super::{line_ends, text};
use hunk::Hunk;

#[derive(Clone, Default)]
pub struct Change {
    /// The file before and after, as the patch spells it. `None` where there is no such file.
    pub old: Option<String>,
    pub new: Option<String>,
    /// The file with which `diff -u` compared it, if that may be the one to change.
    pub other_name: Option<String>,
    /// The old file stays.
    pub is_copy: bool,
    /// Git's paths start at the top. Those of `diff -u` may start with a folder too many.
    pub is_from_git: bool,
    /// Whether `diff -u` was given two folders, so that the paths start differently.
    pub has_prefixes: bool,
    /// Before and after, where the patch says so.
    pub executable: [Option<bool>; 2],
    pub body: Body,
    /// Its part of the patch.
    pub text: Vec<u8>,
}

#[derive(Clone)]
pub enum Body {
    Text(Vec<Hunk>),
    /// Git's `index` line and its encoded data, which only git applies.
    Binary(Vec<u8>),
    /// Another commit of a submodule.
    Submodule,
}

impl Default for Body {
    fn default() -> Self {
        Self::Text(Vec::new())
    }
}

impl Change {
    pub fn name(&self) -> &str {
        self.new.as_ref().or(self.old.as_ref()).map_or("", String::as_str)
    }

    pub fn hunks(&self) -> &[Hunk] {
        if let Body::Text(hunks) = &self.body { hunks } else { &[] }
    }
}

#[derive(Default)]
pub struct Patch {
    /// What stands before the first change, and after the last.
    pub prose: Vec<u8>,
    pub signature: Vec<u8>,
    pub changes: Vec<Change>,
    /// The `Only in` lines of `diff -r`, for files that the patch does not hold.
    pub left_out: Vec<String>,
}

impl Patch {
    /// The mail that `git format-patch` puts before a series, numbered 0.
    pub fn is_cover_letter(&self) -> bool {
        let prose = String::from_utf8_lossy(&self.prose);
        let subject =
            prose.lines().find_map(|line| line.strip_prefix("Subject: [")?.split_once(']'));
        let number = subject.and_then(|(tag, _)| tag.rsplit(' ').next()?.split_once('/'));
        self.changes.is_empty() && number.is_some_and(|(number, _)| number.parse() == Ok(0))
    }

    /// The same prose around other changes. A mail loses its table of the old ones.
    pub fn with_changes(&self, diff: &[u8]) -> Vec<u8> {
        let table = memmem::rfind(&self.prose, b"\n---\n").map_or(self.prose.len(), |at| at + 5);
        let is_row = |line: &[u8]| {
            let marks = [&b" | "[..], b" changed, ", b" mode ", b" => "];
            line.starts_with(b" ") && marks.iter().any(|mark| memmem::find(line, mark).is_some())
        };
        let rest = lines(&self.prose[table..]).into_iter().filter(|line| !is_row(line));
        [&self.prose[..table]]
            .into_iter()
            .chain(rest)
            .chain([diff, &self.signature])
            .collect::<Vec<_>>()
            .concat()
    }
}

/// With their line ends.
pub fn lines(text: &[u8]) -> Vec<&[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', text).map(|at| at + 1).chain([text.len()]);
    ends.map(|end| &text[std::mem::replace(&mut start, end)..end])
        .filter(|line| !line.is_empty())
        .collect()
}

/// Undoes what an editor did in saving: the encoding, CRLF throughout, and a lost final line end.
pub fn as_git_wrote_it(saved: &[u8]) -> Result<Vec<u8>> {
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

/// A mailbox holds several commits, each of which may build on the last. Any other patch is one.
pub fn commits(patch: &[u8]) -> Vec<&[u8]> {
    // git marks each mail with this fixed date.
    let dates = memmem::find_iter(patch, b" Mon Sep 17 00:00:00 2001\n");
    let lines = dates.map(|at| memchr::memrchr(b'\n', &patch[..at]).map_or(0, |end| end + 1));
    let mut bounds: Vec<usize> =
        lines.filter(|start| patch[*start..].starts_with(b"From ")).collect();
    bounds.dedup();
    bounds.push(patch.len());
    let mails = bounds.windows(2).map(|pair| &patch[pair[0]..pair[1]]);
    let commits: Vec<&[u8]> =
        mails.filter(|mail| memmem::find(mail, b"\ndiff --git ").is_some()).collect();
    if commits.len() > 1 { commits } else { vec![patch] }
}

pub fn looks_like_a_patch(saved: &[u8]) -> bool {
    let text = as_git_wrote_it(saved).unwrap_or_default();
    let lines = lines(&text);
    (0..lines.len()).any(|at| header::starts_change(&lines[at..]))
}

pub fn parse(text: &[u8]) -> Result<Patch> {
    let lines = lines(text);
    let (mut patch, mut rest) = (Patch::default(), &lines[..]);
    let mut between = Vec::new();
    while let [line, after @ ..] = rest {
        let place = format!("line {}", lines.len() - rest.len() + 1);
        if header::starts_change(rest) {
            // `diff -r` and quilt announce each file on a line or two of its own.
            let is_announcement = |line: &mut &[u8]| {
                [&b"diff "[..], b"Index: ", b"====="].iter().any(|start| line.starts_with(start))
            };
            while between.pop_if(is_announcement).is_some() {}
            patch.prose.extend(std::mem::take(&mut between).concat());
            patch.changes.push(read_change(&mut rest).context(place)?);
            continue;
        }
        check_prose(line).context(place)?;
        match line.strip_prefix(b"Only in ") {
            Some(name) => {
                patch.left_out.push(String::from_utf8_lossy(name).trim().replacen(": ", "/", 1))
            }
            None => between.push(*line),
        }
        rest = after;
    }
    *(if patch.changes.is_empty() { &mut patch.prose } else { &mut patch.signature }) =
        between.concat();
    Ok(patch)
}

fn check_prose(line: &[u8]) -> Result<()> {
    let line = String::from_utf8_lossy(line);
    let line = line.trim_end();
    if line.starts_with("Binary files ") && line.ends_with(" differ") {
        bail!(
            "it says \"{line}\", but does not hold their content\nexport it with `git diff --binary`"
        );
    }
    if line.starts_with("Submodule ") && line.ends_with(" content") {
        bail!("it says \"{line}\", but does not hold the edits of that submodule\n{IN_SUBMODULE}");
    }
    ensure!(
        !line.starts_with("@@ -"),
        "this hunk follows no file's header, or the hunk before it has wrong line counts\nexport the patch again"
    );
    ensure!(
        !line.starts_with("diff --cc ") && line != "***************",
        "this is not a unified diff\nexport it with `git diff` or `diff -u`"
    );
    Ok(())
}

const IN_SUBMODULE: &str = "save those with `cargo xtask patches save`, or export with `git diff --submodule=diff` and remove that line";

fn read_change(rest: &mut &[&[u8]]) -> Result<Change> {
    let all = *rest;
    let mut change = header::read(rest)?;
    let name = change.name().to_string();
    let mut hunks = Vec::new();
    while rest.first().is_some_and(|line| line.starts_with(b"@@ -")) {
        hunks.push(
            Hunk::read(rest).with_context(|| format!("hunk {} of `{name}`", hunks.len() + 1))?,
        );
    }
    change.text = all[..all.len() - rest.len()].concat();
    let has_line =
        |wanted: &dyn Fn(&[u8]) -> bool| hunks.iter().flat_map(Hunk::all_lines).any(wanted);

    if has_line(&|line| line.starts_with(b"Subproject commit "))
        && hunks.len() == 1
        && hunks[0].has_no_context()
    {
        ensure!(
            !has_line(&|line| line.ends_with(b"-dirty\n")),
            "it only marks the submodule `{name}` as dirty, and does not hold the edits there\n{IN_SUBMODULE}"
        );
        change.body = Body::Submodule;
    } else if !hunks.is_empty() {
        ensure!(
            !(has_line(&|line| line.starts_with(b"version https://git-lfs"))
                && has_line(&|line| line.starts_with(b"oid sha256:"))),
            "it changes the Git LFS pointer of `{name}`, and does not hold the file\n\
             take that part out; rebuild bitcode with the `bitcode` setting, or keep the file's content with `cargo xtask patches save`"
        );
        ensure!(
            !hunks.iter().any(Hunk::is_blind_insertion),
            "it adds lines to `{name}` with no context, so their place cannot be checked\nexport it with context lines: leave out -U0"
        );
        // `diff -N` does not name /dev/null.
        if !change.is_from_git && hunks[0].starts_from_nothing() {
            change.old = None;
        }
        change.body = Body::Text(hunks);
    }
    ensure!(change.old.is_some() || change.new.is_some(), "it names no file");
    Ok(change)
}
