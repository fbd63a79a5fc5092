//! A *plain* source is no repository. Each run makes a throw-away one of the files that the series touches.

use anyhow::Result;
use xshell::cmd;

use super::checkout::Checkout;
use super::series::{self, LARGEST_FILE, Patch};
use crate::formats::line_ends;
use crate::host::git::repository::{Id, Paths};
use crate::host::{files, paths, stage, stamp};

pub fn touched_files(checkout: &Checkout<'_>, patches: &[Patch]) -> Result<Paths> {
    let git = &checkout.git;
    let mut touched = Paths::new();
    for Patch { text, strip_option, .. } in patches {
        // Git lists the new name of a renamed file, and in reverse its old one.
        for direction in [None, Some("--reverse")] {
            let list = cmd!(git.sh, "git apply --numstat -z {strip_option...} {direction...}");
            // Building the stack will say what is wrong with a patch.
            let rows = git.feed(list, &text.diff).unwrap_or_default();
            let rows = String::from_utf8_lossy(&rows);
            let paths = rows.split('\0').filter_map(|row| row.splitn(3, '\t').nth(2));
            touched.extend(paths.filter(|path| series::is_inside(path)).map(String::from));
        }
    }
    Ok(touched)
}

/// The tree of these files alone. Git converts nothing, but a file with CRLF throughout keeps that
/// under patches that have LF.
pub fn snapshot(checkout: &Checkout<'_>, touched: &Paths, patches: &[Patch]) -> Result<Id> {
    let git = &checkout.git;
    let mut attributes = "* -text -filter -ident -working-tree-encoding\n".to_string();
    if !patches.iter().any(|patch| line_ends::has_crlf(&patch.text.diff)) {
        for path in touched {
            let bytes = files::read_regular(&git.folder.join(path), LARGEST_FILE);
            if bytes.is_ok_and(|bytes| line_ends::is_all_crlf(&bytes)) {
                let is_literal = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
                let pattern =
                    path.bytes().map(|byte| if is_literal(byte) { byte.into() } else { '?' });
                attributes += &format!("/{} text eol=crlf\n", String::from_iter(pattern));
            }
        }
    }
    stage::write_file(&git.git_folder.join("info/attributes"), attributes.as_bytes())?;
    git.snapshot(&git.empty_tree()?, touched)
}

/// The files that were written after `time`, without those in hidden folders and caches.
pub fn written_since(checkout: &Checkout<'_>, time: i64) -> Result<Paths> {
    let top = &checkout.git.folder;
    let mut found = Paths::new();
    let mut folders = vec![top.clone()];
    while let Some(folder) = folders.pop() {
        for entry in files::list(&folder)? {
            if entry.name.starts_with('.') || files::is_litter(&entry.name) {
                continue;
            }
            if entry.kind.is_dir() && !entry.path.join("CACHEDIR.TAG").exists() {
                folders.push(entry.path);
            } else if entry.kind.is_file() && stamp::modified(&entry.path) > time {
                found.insert(paths::with_slashes(entry.path.strip_prefix(top)?));
            }
        }
    }
    Ok(found)
}
