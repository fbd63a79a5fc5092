//! From commits to patches. One is rewritten only if it no longer leads to its commit, or that has other words.

use anyhow::{Result, anyhow, bail, ensure};
use xshell::cmd;

use super::checkout::Checkout;
use super::series::{self, Patch};
use super::stack::{self, Stack};
use super::submodules;
use crate::formats::patch::{self, PatchText, diff};
use crate::host::git::repository::{Commit, DRAFT_COMMITTER};

/// The patch for one commit.
pub struct PatchEntry<'a> {
    pub name: String,
    pub old: Option<&'a Patch>,
    pub text: PatchText,
}

impl PatchEntry<'_> {
    pub fn file(&self) -> &str {
        self.old.map_or(&self.name, |old| &old.file.name)
    }

    pub fn is_as_before(&self) -> bool {
        self.old.is_some_and(|old| old.text == self.text)
    }
}

/// An empty commit has no entry, unless the floor has its patch. `way_back` ends the refusal of a user's commit.
pub fn entries<'p>(
    checkout: &Checkout<'_>,
    old: &'p [Patch],
    work: &Stack,
    way_back: &str,
) -> Result<Vec<PatchEntry<'p>>> {
    let mut entries = Vec::<PatchEntry<'_>>::new();
    let mut number = 0;
    for (below, commit) in work.steps() {
        let words = stack::words(&commit.message);
        ensure!(
            words != stack::RECALLED,
            "the patches have no commits yet\nrun {}",
            checkout.places.command("apply")
        );
        let find_old = |name: &str| old.iter().find(|patch| patch.name == name);
        let is_free = |name: &str| entries.iter().all(|entry| entry.name != name);
        let can_name = |name: &str| {
            find_old(name).is_some() || series::is_inside(name) && series::has_patch_name(name)
        };
        let mut marked = stack::marks(commit).into_iter().map(|mark| mark.name);
        let name = marked.find(|name| is_free(name) && can_name(name));
        let name = name.unwrap_or_else(|| name_for(number + 1, &words));
        let id = commit.id.short();
        ensure!(is_free(&name), "two commits would be {name}\nreword commit {id}");
        number = number_of(&name).unwrap_or(number);

        let old = find_old(&name);
        let mut text =
            text_for(checkout, old, below, commit).map_err(|error| match &*commit.committer {
                DRAFT_COMMITTER => anyhow!("{name} cannot be written: {error:#}"),
                _ => anyhow!(
                    "commit {id} cannot be a patch: {error:#}\nmend it with git, or {way_back}"
                ),
            })?;
        let old_words = stack::words(&text.words());
        // The name stands in for words that a patch does not have.
        let has_no_words = old_words.is_empty() && words == name;
        if !has_no_words && gist(&words) != gist(&old_words) {
            text.set_words(&words);
        }
        if !text.diff.is_empty() {
            entries.push(PatchEntry { name, old, text });
        }
    }
    Ok(entries)
}

fn text_for(
    checkout: &Checkout<'_>,
    old: Option<&Patch>,
    below: &Commit,
    commit: &Commit,
) -> Result<PatchText> {
    ensure!(commit.parents.len() == 1, "it is a merge");
    let mut text = old.map(|old| old.text.clone()).unwrap_or_default();
    if !old.map_or(Ok(false), |old| leads_to(checkout, old, below, commit))? {
        text.set_diff(diff_between(checkout, old, below, commit)?);
    }
    Ok(text)
}

fn number_of(name: &str) -> Option<u64> {
    let digits = name.rsplit('/').next()?.split(|c: char| !c.is_ascii_digit()).next()?;
    digits.parse::<u32>().ok().map(u64::from)
}

/// Commit "Add x" after `0003-y.patch` is `0004-add-x.patch`.
fn name_for(number: u64, words: &str) -> String {
    let subject = words.lines().next().unwrap_or("").to_ascii_lowercase();
    let parts = subject.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
    let mut stem = parts.fold(format!("{number:04}"), |stem, part| stem + "-" + part);
    stem.truncate(57);
    format!("{}.patch", stem.trim_end_matches('-'))
}

/// What is left of a message when git has taken out its comments and tidied its blanks.
fn gist(words: &str) -> Vec<&str> {
    words.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace).collect()
}

fn leads_to(
    checkout: &Checkout<'_>,
    patch: &Patch,
    below: &Commit,
    commit: &Commit,
) -> Result<bool> {
    if stack::is_ours(commit) && commit.message == stack::message_of(patch) {
        return Ok(true);
    }
    Ok(stack::with_patch(&checkout.git, &below.tree, patch)?.tree().as_ref() == Some(&commit.tree))
}

fn diff_between(
    checkout: &Checkout<'_>,
    old: Option<&Patch>,
    below: &Commit,
    commit: &Commit,
) -> Result<Vec<u8>> {
    let git = &checkout.git;
    let before = &below.tree;
    let after = &commit.tree;
    let changes = git.differences(before, after)?;
    for link in changes.iter().filter(|entry| entry.is_submodule && !entry.is_removed) {
        ensure!(
            submodules::stack_at(&git.folder.join(&link.path), &link.new)?.is_none(),
            "it would record a patched commit of the submodule {}, as `git commit -a` does",
            link.path
        );
    }
    let strip = old.and_then(|old| old.file.strip).unwrap_or(1);
    let [old_prefix, new_prefix] = ["a/", "b/"].map(|prefix| prefix.repeat(strip));
    // The lines that name a rename have no prefix.
    let renames = if strip == 1 { "--find-renames" } else { "--no-renames" };
    let diff = git.feed(
        cmd!(git.sh, "git diff-tree --binary --ignore-submodules=none {renames} --src-prefix={old_prefix} --dst-prefix={new_prefix} {before} {after}"),
        b"",
    )?;
    let had = old.map(|old| diff::changed_lines(&old.text.diff)).unwrap_or_default();
    let is_marker = |line: &[u8]| line.starts_with(b"+") && diff::is_conflict_marker(&line[1..]);
    if let Some((file, _)) =
        diff::changed_lines(&diff).difference(&had).find(|(_, line)| is_marker(line))
    {
        bail!("{} has conflict markers\nresolve them", String::from_utf8_lossy(file));
    }
    diff::locate(&patch::lines(&diff)).map_err(|fault| anyhow!("{}", fault.root_cause()))?;
    Ok(diff)
}
