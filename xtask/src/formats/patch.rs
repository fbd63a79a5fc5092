//! The text of a patch, as git or `diff -u` wrote it and an editor may have saved it.

use anyhow::Result;
use memchr::memmem;

use super::{line_ends, text};

/// A mailbox holds several commits, each of which may build on the last. Any other patch is one.
pub fn commits(patch: &[u8]) -> Vec<&[u8]> {
    // git marks each mail with this fixed date.
    let dates = memmem::find_iter(patch, b" Mon Sep 17 00:00:00 2001\n");
    let lines = dates.map(|at| memchr::memrchr(b'\n', &patch[..at]).map_or(0, |end| end + 1));
    let mut bounds: Vec<usize> =
        lines.filter(|start| patch[*start..].starts_with(b"From ")).collect();
    bounds.push(patch.len());
    let mails = bounds.windows(2).map(|pair| &patch[pair[0]..pair[1]]);
    let commits: Vec<&[u8]> =
        mails.filter(|mail| memmem::find(mail, b"\ndiff --git ").is_some()).collect();
    if commits.len() > 1 { commits } else { vec![patch] }
}

/// Whether the old and the new path start alike, as they do without `a/` and `b/`.
pub fn lacks_prefixes(patch: &[u8]) -> bool {
    let text = String::from_utf8_lossy(patch);
    let lines: Vec<&str> = text.lines().collect();
    let from_git = lines.iter().find_map(|line| line.strip_prefix("diff --git ")?.split_once(' '));
    let from_diff = || {
        lines
            .windows(2)
            .find_map(|pair| pair[0].strip_prefix("--- ").zip(pair[1].strip_prefix("+++ ")))
    };
    from_git
        .or_else(from_diff)
        .is_some_and(|(old, new)| old.split('/').next() == new.split('/').next())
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
