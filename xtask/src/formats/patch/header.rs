//! The lines that start a change: which file it is about, and what happens to its name and mode.

use anyhow::{Context, Result, bail, ensure};

use super::{Body, Change};

pub fn starts_change(lines: &[&[u8]]) -> bool {
    match lines {
        [first, ..] if first.starts_with(b"diff --git ") => true,
        [old, new, hunk, ..] => {
            old.starts_with(b"--- ") && new.starts_with(b"+++ ") && hunk.starts_with(b"@@ -")
        }
        _ => false,
    }
}

/// Reads up to the first hunk.
pub fn read(rest: &mut &[&[u8]]) -> Result<Change> {
    match *rest {
        [old, new, after @ ..] if old.starts_with(b"--- ") => {
            *rest = after;
            read_plain(&text(&old[4..])?, &text(new.get(4..).unwrap_or_default())?)
        }
        _ => read_git(rest),
    }
}

fn read_plain(old: &str, new: &str) -> Result<Change> {
    let read = |line: &str| -> Result<(String, bool)> {
        // A time follows the name, after a tab or after the blanks that an editor made of it.
        let (name, time) = line.split_once('\t').or(line.split_once("  ")).unwrap_or((line, ""));
        let is_absent = name == "/dev/null"
            || ["1970-01-01 ", "1969-12-31 "].iter().any(|day| time.starts_with(day));
        Ok((unquote(name.trim_end())?, is_absent))
    };
    let ((old, is_new), (new, is_deleted)) = (read(old)?, read(new)?);
    let has_prefixes = old.split('/').next() != new.split('/').next();
    // One of the two may be a backup, such as `a.c.orig`.
    let (name, other) =
        if new == "/dev/null" || new.starts_with(&old) { (old, new) } else { (new, old) };
    Ok(Change {
        other_name: (!is_new && !is_deleted).then_some(other),
        old: (!is_new || is_deleted).then(|| name.clone()),
        new: (!is_deleted || is_new).then_some(name),
        has_prefixes,
        ..Change::default()
    })
}

fn read_git(rest: &mut &[&[u8]]) -> Result<Change> {
    let first = text(rest.split_off_first().context("it is cut short")?)?;
    let name = name_in_both(first.trim_start_matches("diff --git "));
    let mut change =
        Change { old: name.clone(), new: name, is_from_git: true, ..Change::default() };
    let mut index = String::new();
    while let Some(Ok(line)) = rest.first().map(|line| text(line)) {
        let after = |start: &str| line.strip_prefix(start);
        if let Some(mode) = after("old mode ") {
            change.executable[0] = is_executable(mode)?;
        } else if let Some(mode) = after("new mode ") {
            change.executable[1] = is_executable(mode)?;
        } else if let Some(mode) = after("new file mode ") {
            (change.old, change.executable[1]) = (None, is_executable(mode)?);
        } else if let Some(mode) = after("deleted file mode ") {
            (change.new, change.executable[0]) = (None, is_executable(mode)?);
        } else if let Some(name) = after("rename from ").or(after("copy from ")) {
            (change.old, change.is_copy) = (Some(unquote(name)?), line.starts_with("copy"));
        } else if let Some(name) = after("rename to ").or(after("copy to ")) {
            change.new = Some(unquote(name)?);
        } else if let Some(ids) = after("index ") {
            ids.split(' ').nth(1).map(is_executable).transpose()?;
            index = format!("{line}\n");
        } else if line == "--- /dev/null" {
            change.old = None;
        } else if line == "+++ /dev/null" {
            change.new = None;
        } else if line == "GIT binary patch" {
            // It ends with the blank line after its second block, or its only one.
            let starts_block =
                |line: &&[u8]| line.starts_with(b"literal ") || line.starts_with(b"delta ");
            let is_end =
                |at: &usize| rest[*at] == b"\n" && !rest.get(at + 1).is_some_and(starts_block);
            let (data, after) =
                rest.split_at((0..rest.len()).find(is_end).map_or(rest.len(), |at| at + 1));
            (change.body, *rest) =
                (Body::Binary([index.as_bytes(), &data.concat(), b"\n"].concat()), after);
            break;
        } else if !["--- ", "+++ ", "similarity index ", "dissimilarity index "]
            .iter()
            .any(|start| line.starts_with(start))
        {
            break;
        }
        rest.split_off_first();
    }
    let has_body = rest
        .first()
        .is_some_and(|line| line.starts_with(b"@@ -") || line.starts_with(b"Binary files "));
    let is_empty = change.old == change.new
        && change.executable == [None; 2]
        && !matches!(change.body, Body::Binary(_));
    ensure!(
        change.old.is_some() || change.new.is_some(),
        "cannot tell which file `{first}` is about"
    );
    ensure!(
        has_body || !is_empty,
        "no change follows `{first}`\nthe patch is damaged or cut short; export it again"
    );
    Ok(change)
}

/// The one path in `a/PATH b/PATH`, which may hold blanks, and may have other prefixes or none.
fn name_in_both(both: &str) -> Option<String> {
    // Each blank is tried, so the line must be of a sane length.
    both.match_indices(' ').take(1000).find_map(|(at, _)| {
        let (old, new) = (unquote(&both[..at]).ok()?, unquote(&both[at + 1..]).ok()?);
        if old == new {
            return Some(old);
        }
        let (old, new) = (old.split_once('/')?.1, new.split_once('/')?.1);
        (old == new).then(|| old.into())
    })
}

fn is_executable(mode: &str) -> Result<Option<bool>> {
    match mode.trim() {
        "120000" => bail!("it changes a symbolic link\npatches change plain files only"),
        "160000" => Ok(None),
        mode => Ok(Some(mode.ends_with("755"))),
    }
}

fn text(line: &[u8]) -> Result<String> {
    Ok(str::from_utf8(line)
        .context("a file's name is not UTF-8")?
        .trim_end_matches(['\r', '\n'])
        .into())
}

/// Git writes a name with unusual characters as a C string.
fn unquote(name: &str) -> Result<String> {
    let Some(quoted) = name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) else {
        return Ok(name.into());
    };
    let (mut rest, mut bytes) = (quoted.as_bytes(), Vec::new());
    loop {
        let (byte, length) = match *rest {
            [] => return String::from_utf8(bytes).context("a file's name is not UTF-8"),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), 4)
            }
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', escaped, ..] => (escaped, 2),
            [plain, ..] => (plain, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
