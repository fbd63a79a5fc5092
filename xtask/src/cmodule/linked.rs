//! The files that a link read, from the linker's own trace.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use crate::host::{files, paths};

/// All that a script such as glibc's `libc.so` says. What these name is traced in turn.
const PLAIN_COMMANDS: [&str; 4] = ["AS_NEEDED", "GROUP", "INPUT", "OUTPUT_FORMAT"];
const LARGEST_SCRIPT: u64 = 1 << 16;

/// Linkers print `FILE`, `ARCHIVE(MEMBER)`, `(ARCHIVE)MEMBER` or `-lNAME (FILE)`, mold after `trace: `.
pub fn files_in(trace: &str) -> Result<BTreeSet<Utf8PathBuf>> {
    let mut linked = BTreeSet::new();
    for line in BTreeSet::from_iter(trace.lines()) {
        let line = line.strip_prefix("trace: ").unwrap_or(line);
        let parts = line.split(['(', ')']).filter(|part| !part.is_empty()).map(Utf8Path::new);
        let named = match Vec::from_iter(parts)[..] {
            // The members of a thin archive are files of their own, named from its folder or ours.
            [archive, member] if is_thin(archive) => {
                vec![archive.into(), archive.with_file_name(member), member.into()]
            }
            [archive, _] if archive.is_file() => vec![archive.into()],
            [_, file] => vec![file.into()],
            _ => Vec::<Utf8PathBuf>::new(),
        };
        for file in named.into_iter().chain([line.into()]).filter(|file| file.is_file()) {
            linked.insert(paths::absolute(&file)?);
        }
    }
    Ok(linked)
}

fn is_thin(archive: &Utf8Path) -> bool {
    files::read_start(archive, 7).is_ok_and(|start| start == b"!<thin>")
}

/// Fails if a file is a linker script that may read more than the linker reports.
pub fn check_script(file: &Utf8Path, was_traced: bool) -> Result<()> {
    let start = files::read_start(file, 8)?;
    if start.starts_with(b"!<") || start.contains(&0) || start.starts_with(b"\x7fELF") {
        return Ok(());
    }
    let unknown = || format!("it is not known what the linker script `{file}` reads");
    let text = files::read_text(file, LARGEST_SCRIPT).with_context(unknown)?;
    let code = text.split("/*").enumerate().map(|(at, part)| match at {
        0 => part,
        _ => part.split_once("*/").map_or("", |(_, code)| code),
    });
    let words = code.flat_map(|code| code.split(|c: char| c.is_whitespace() || "(),;".contains(c)));
    for word in words.filter(|word| !word.is_empty()) {
        let is_command = word.chars().all(|c| c.is_ascii_uppercase() || c == '_');
        // A linker that keeps quiet about scripts would do so about one that this finds.
        let is_hidden = word.starts_with("-l") && !was_traced;
        // Each linker has its own places in which to look for these.
        let path = Utf8Path::new(word);
        let is_sought = matches!(path.extension(), Some("a" | "o")) && path.is_relative();
        ensure!(
            !is_hidden && !is_sought && (!is_command || PLAIN_COMMANDS.contains(&word)),
            unknown()
        );
    }
    Ok(())
}
