//! The little that we read of a diff ourselves.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::lines;

const WRONG_COUNTS: &str = "its line counts are wrong, as after an edit by hand\nmake the patch again, or mend it with `recountdiff`";
const DIRTY_SUBMODULE: &str = "it only marks a submodule as dirty, and does not hold the edits there\ntake that part out, and give the submodule a series of its own";

/// Whether these lines start the changes of a file.
pub fn starts_file(lines: &[&[u8]]) -> bool {
    match lines {
        [first, ..] if first.starts_with(b"diff --git ") => true,
        [old, new, hunk, ..] => {
            old.starts_with(b"--- ") && new.starts_with(b"+++ ") && hunk.starts_with(b"@@ -")
        }
        _ => false,
    }
}

/// Which of a patch's lines are its diff. Fails if git would do something else than that says.
pub fn locate(lines: &[&[u8]]) -> Result<Range<usize>> {
    let mut start = None;
    let mut signature = None;
    let mut at = 0;
    while let Some(line) = lines.get(at) {
        if starts_file(&lines[at..]) {
            start.get_or_insert(at);
            signature = None;
        } else if line.trim_ascii_end() == b"--" && start.is_some() {
            signature.get_or_insert(at);
        }
        let length = match line.starts_with(b"@@ -") && start.is_some() {
            true => check_hunk(&lines[at..]),
            false => check_outside_hunks(line).map(|()| 1),
        };
        at += length.with_context(|| format!("line {}", at + 1))?;
    }
    let Some(start) = start else { return Ok(lines.len()..lines.len()) };
    // `diff -r` and quilt announce each file on a line or two of its own.
    let is_announcement = |line: &&&[u8]| {
        [&b"diff -"[..], b"Index: ", b"====="].iter().any(|first| line.starts_with(first))
    };
    let announcements = lines[..start].iter().rev().take_while(is_announcement).count();
    Ok(start - announcements..signature.unwrap_or(lines.len()))
}

fn check_outside_hunks(line: &[u8]) -> Result<()> {
    let line = String::from_utf8_lossy(line.trim_ascii_end());
    let is_like = |start: &str, end: &str| line.starts_with(start) && line.ends_with(end);
    ensure!(
        !is_like("Binary files ", " differ"),
        "it says \"{line}\", but does not hold their content\nmake it with `git diff --binary`"
    );
    ensure!(!is_like("Submodule ", " content"), DIRTY_SUBMODULE);
    ensure!(
        !is_like("new ", " mode 120000") && !is_like("index ", " 120000"),
        "it makes a symbolic link\npatches hold plain files only"
    );
    ensure!(
        !line.starts_with("diff --cc ") && line != "***************",
        "this is not a unified diff\nmake it with `git diff` or `diff -u`"
    );
    Ok(())
}

/// Returns the number of lines of the hunk that `lines` start with.
fn check_hunk(lines: &[&[u8]]) -> Result<usize> {
    let header = String::from_utf8_lossy(lines[0]);
    let range = |word: &str| -> Option<(u64, u64)> {
        let numbers = word.get(1..)?;
        let (start, count) = numbers.split_once(',').unwrap_or((numbers, "1"));
        start.parse().ok().zip(count.parse().ok())
    };
    let mut ranges = header.split(' ').skip(1).map_while(range);
    let ((old_start, mut old_left), (_, mut new_left)) =
        ranges.next().zip(ranges.next()).context("this `@@` line is damaged")?;
    ensure!(
        old_left > 0 || old_start == 0,
        "it adds lines with no context, and git would put them at the file's end\nmake it with context lines: leave out -U0"
    );
    let mut length = 1;
    while old_left > 0 || new_left > 0 {
        let line = lines.get(length).context(WRONG_COUNTS)?;
        let (in_old, in_new) = match line[0] {
            _ if starts_file(&lines[length..]) => bail!(WRONG_COUNTS),
            // Editors strip the blank that marks an empty line of context.
            b' ' | b'\n' => (1, 1),
            b'-' => (1, 0),
            b'+' => (0, 1),
            b'\\' => (0, 0),
            _ => bail!(WRONG_COUNTS),
        };
        old_left = old_left.checked_sub(in_old).context(WRONG_COUNTS)?;
        new_left = new_left.checked_sub(in_new).context(WRONG_COUNTS)?;
        ensure!(
            length > 3 || !line[1..].starts_with(b"version https://git-lfs"),
            "it changes a Git LFS pointer, and does not hold the file\nleave that file out; the `bitcode` setting rebuilds bitcode"
        );
        ensure!(
            !(line.starts_with(b"+Subproject commit ") && line.ends_with(b"-dirty\n")),
            DIRTY_SUBMODULE
        );
        length += 1;
    }
    ensure!(!goes_on(&lines[length..]), WRONG_COUNTS);
    Ok(length)
}

/// Whether changed lines follow a hunk's stated end. Git would drop them without a word.
fn goes_on(rest: &[&[u8]]) -> bool {
    let mut has_met_blank = false;
    for (at, line) in rest.iter().enumerate() {
        match line.trim_ascii_end() {
            b"--" | b"---" => return false,
            _ if starts_file(&rest[at..]) => return false,
            b"" => has_met_blank |= !line.starts_with(b" "),
            [b' ', ..] => {}
            // After a blank line, a dash may start a list in prose.
            [mark, ..] => return *mark == b'+' || *mark == b'-' && !has_met_blank,
        }
    }
    false
}

/// Its first path, if both sides start with the same folder, as they do without `a/` and `b/`.
pub fn bare_path(diff: &[u8]) -> Option<&str> {
    let lines = lines(diff);
    let of_git = lines.iter().find_map(|line| line.strip_prefix(b"diff --git "));
    if let Some(both) = of_git.map(<[u8]>::trim_ascii_end) {
        let (old, new) = both.split_at(both.len() / 2);
        return (new.strip_prefix(b" ") == Some(old)).then(|| str::from_utf8(old).ok())?;
    }
    let mut pairs = lines.windows(2).filter_map(|pair| {
        let old = str::from_utf8(name_after(b"--- ", pair[0])?).ok()?;
        Some((old, str::from_utf8(name_after(b"+++ ", pair[1])?).ok()?))
    });
    let (old, new) = pairs.find(|(old, new)| ![old, new].contains(&&"/dev/null"))?;
    (old.split('/').next() == new.split('/').next()).then_some(new)
}

fn name_after<'a>(mark: &[u8], line: &'a [u8]) -> Option<&'a [u8]> {
    let name = line.strip_prefix(mark)?.split(|byte| b"\t\r\n".contains(byte)).next()?;
    Some(name.strip_prefix(b"\"").and_then(|name| name.strip_suffix(b"\"")).unwrap_or(name))
}

/// Each line that is added or removed, with its sign, after the name of its file without the folders.
pub fn changed_lines(diff: &[u8]) -> HashSet<(&[u8], &[u8])> {
    let mut changed = HashSet::new();
    let mut file = &b""[..];
    for line in lines(diff) {
        match name_after(b"--- ", line).or_else(|| name_after(b"+++ ", line)) {
            Some(b"/dev/null") => {}
            Some(path) => file = path.rsplit(|byte| *byte == b'/').next().unwrap_or(path),
            None if line.starts_with(b"+") || line.starts_with(b"-") => {
                changed.insert((file, line.trim_ascii_end()));
            }
            None => {}
        }
    }
    changed
}

/// The abbreviated ids of the files that git made this diff from.
pub fn old_ids(diff: &[u8]) -> Vec<&str> {
    let ids = lines(diff).into_iter().filter_map(|line| {
        Some(str::from_utf8(line.strip_prefix(b"index ")?).ok()?.split_once("..")?.0)
    });
    ids.collect()
}

pub fn is_conflict_marker(line: &[u8]) -> bool {
    line.starts_with(b"<<<<<<< ") || line.starts_with(b">>>>>>> ")
}
