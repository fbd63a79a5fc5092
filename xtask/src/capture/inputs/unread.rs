//! The files that are taken to be *unread*, unless a depfile or a build script claims them.

use camino::{Utf8Path, Utf8PathBuf};

use crate::capture::settings::Settings;
use crate::host::paths;

const PROSE: &str = "*.md *.rst readme* license* licence* changelog* doc docs";
const OF_EDITORS: &str = "*~ *# .#* .*.sw* *.bak *.diff *.log *.orig *.patch *.rej *.tmp .ds_store .editorconfig .git* .idea .pc .vs .vscode";
/// rustc lists the Rust files that it reads, and cargo reads its own in every run.
const OF_RUST: &str = "*.rs cargo.toml cargo.lock";
const OF_TESTS: &str = "test tests test_*/ benches examples";
/// What the recipe for ZLUDA's bitcode leaves beside it.
const INTERMEDIATE: &str = "ptx/lib/zluda_ptx_impl*.ll";

/// Each is a name at any depth or, if it has a `/` inside, a path from `top`. `*` stands for any part
/// of a name, a final `/` for a folder, and letter case does not count.
#[derive(Default)]
pub struct Patterns {
    top: Utf8PathBuf,
    patterns: Vec<String>,
}

impl Patterns {
    pub fn of_settings(settings: &Settings) -> Self {
        Self::new(&settings.source, settings.unread.iter().map(String::as_str))
    }

    pub fn usual(top: &Utf8Path) -> Self {
        Self::new(
            top,
            [PROSE, OF_EDITORS, OF_RUST, OF_TESTS, INTERMEDIATE]
                .iter()
                .flat_map(|list| list.split(' ')),
        )
    }

    /// No depfile shows what the `bitcode` program reads, so fewer files are left out there.
    pub fn among_helpers(top: &Utf8Path) -> Self {
        Self::new(top, [PROSE, OF_EDITORS, INTERMEDIATE].iter().flat_map(|list| list.split(' ')))
    }

    fn new<'a>(top: &Utf8Path, patterns: impl Iterator<Item = &'a str>) -> Self {
        let plain = |pattern: &str| pattern.trim().to_lowercase().replace('\\', "/");
        Self { top: top.into(), patterns: patterns.map(plain).collect() }
    }

    pub fn matches(&self, file: &Utf8Path) -> bool {
        if self.patterns.is_empty() {
            return false;
        }
        let path = paths::with_slashes(&paths::relative(file, &self.top)).to_lowercase();
        let names: Vec<&str> = path.split('/').collect();
        self.patterns.iter().any(|pattern| {
            let names = &names[..names.len() - usize::from(pattern.ends_with('/'))];
            let pattern = pattern.trim_end_matches('/');
            if !pattern.contains('/') {
                return names.iter().any(|name| fits(pattern, name));
            }
            let parts =
                Vec::from_iter(pattern.split('/').filter(|part| !matches!(*part, "" | ".")));
            parts.len() <= names.len()
                && parts.iter().zip(names).all(|(part, name)| fits(part, name))
        })
    }
}

pub fn is_of_an_editor(file: &Utf8Path) -> bool {
    let name = file.file_name().unwrap_or("").to_lowercase();
    OF_EDITORS.split(' ').any(|pattern| fits(pattern, &name))
}

fn fits(pattern: &str, name: &str) -> bool {
    let Some((start, more)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = more.rsplit_once('*').unwrap_or(("", more));
    let rest = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    rest.and_then(|rest| {
        middle.split('*').try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))
    })
    .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_names_and_paths() {
        let patterns = Patterns::new(
            "/top".into(),
            ["*.SVG", "test_*/", "ext\\*/a*b*c", "/notes"].into_iter(),
        );
        let matches = |file: &str| patterns.matches(&Utf8Path::new("/top").join(file));
        assert!(
            ["x/y.svg", "x/test_ptx/y", "ext/e/aXbXc/d", "ext/e/abc", "notes/x"]
                .into_iter()
                .all(matches)
        );
        assert!(
            !["svg", "x/test_ptx", "x/ext/e/abc", "ext/e/ac", "x/notes"].into_iter().any(matches)
        );
    }
}
