//! The text of a patch, as git or `diff -u` wrote it and an editor may have saved it.
//!
//! A patch is *prose*, a *diff* and perhaps a mail's signature. Git reads and applies the diff. We only
//! find where it lies, and refuse what git would get wrong in silence.

pub mod diff;
mod mail;

use anyhow::Result;
use memchr::memmem;

use super::{line_ends, text};
use mail::Mail;

/// `git format-patch` starts each mail with a line that ends in this fixed date.
const MAIL_DATE: &str = " Mon Sep 17 00:00:00 2001\n";

#[derive(Clone, Default, PartialEq)]
pub struct PatchText {
    prose: Vec<u8>,
    pub diff: Vec<u8>,
    signature: Vec<u8>,
}

impl PatchText {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let lines = lines(text);
        let place = diff::locate(&lines)?;
        Ok(Self {
            prose: lines[..place.start].concat(),
            signature: lines[place.end..].concat(),
            diff: lines[place].concat(),
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.prose[..], &self.diff, &self.signature].concat()
    }

    /// The mail that `git format-patch` puts before a series, numbered 0.
    pub fn is_cover_letter(&self) -> bool {
        let prose = String::from_utf8_lossy(&self.prose);
        self.diff.is_empty() && Mail::parse(&prose).is_some_and(|mail| mail.number() == Some(0))
    }

    /// What it says for itself, as a commit would: all of the prose, or a mail's subject and body.
    pub fn words(&self) -> String {
        let prose = String::from_utf8_lossy(&self.prose).replace('\0', "");
        Mail::parse(&prose).map(|mail| mail.words()).unwrap_or(prose).trim().into()
    }

    /// A mail keeps its headers.
    pub fn set_words(&mut self, words: &str) {
        let prose = String::from_utf8_lossy(&self.prose);
        let mail = Mail::parse(&prose).map(|mail| mail.with_words(words));
        self.prose = mail.unwrap_or(format!("{words}\n\n")).into_bytes();
    }

    /// A mail loses its table of the old changes.
    pub fn set_diff(&mut self, diff: Vec<u8>) {
        let table = memmem::rfind(&self.prose, b"\n---\n").map_or(self.prose.len(), |at| at + 5);
        let is_row = |line: &[u8]| {
            let marks = [&b" | "[..], b" changed, ", b" mode ", b" => "];
            line.starts_with(b" ") && marks.iter().any(|mark| memmem::find(line, mark).is_some())
        };
        let end = self.prose.split_off(table);
        self.prose.extend(lines(&end).into_iter().filter(|line| !is_row(line)).flatten());
        self.diff = diff;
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
    let mut bytes = text::utf8_bytes(saved)?;
    let is_header = |line: &&[u8]| line.starts_with(b"diff --git ") || line.starts_with(b"+++ ");
    let telling_line = bytes.split(|byte| *byte == b'\n').find(is_header);
    if telling_line.map_or(line_ends::is_all_crlf(&bytes), |line| line.ends_with(b"\r")) {
        bytes = line_ends::to_lf(&bytes);
    }
    if !bytes.ends_with(b"\n") {
        bytes.push(b'\n');
    }
    Ok(bytes)
}

/// Cuts a mailbox into its commits. A mail with no diff stays with a neighbour. Any other text is one piece.
pub fn commits(text: &[u8]) -> Vec<&[u8]> {
    let has_diff = |piece: &[u8]| memmem::find(piece, b"\ndiff --git ").is_some();
    let last_diff = memmem::rfind(text, b"\ndiff --git ").unwrap_or(0);
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut previous_mail = 0;
    for date in memmem::find_iter(&text[..last_diff], MAIL_DATE) {
        let mail = memchr::memrchr(b'\n', &text[..date]).map_or(0, |end| end + 1);
        if text[mail..].starts_with(b"From ") {
            if has_diff(&text[previous_mail..mail]) {
                pieces.push(&text[start..mail]);
                start = mail;
            }
            previous_mail = mail;
        }
    }
    pieces.push(&text[start..]);
    pieces
}

pub fn looks_like_a_patch(saved: &[u8]) -> bool {
    let text = as_git_wrote_it(saved).unwrap_or_default();
    let lines = lines(&text);
    (0..lines.len()).any(|at| diff::starts_file(&lines[at..]))
}
