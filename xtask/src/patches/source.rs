//! A *source*: a checkout and its series, with the stack that it has and the one that it should have.

use anyhow::{Context, Result, bail, ensure};

use super::checkout::Checkout;
use super::record::{Recalled, Record};
use super::series::{self, LIST_FILE, Patch};
use super::stack::{self, Builder, Misfit, Stack};
use super::{Places, Series, TOP_REF, plain};
use crate::host::files;
use crate::host::git::repository::{Access, Commit, Id, Paths, Repository};
use crate::ui;

pub struct Source<'a> {
    pub checkout: Checkout<'a>,
    pub patches: Vec<Patch>,
    /// The commit that the series is for, where that is known.
    pub base: Option<Id>,
    /// In a plain source it is made up, and is the floor.
    pub head: Commit,
    /// That of HEAD, and commits for what was applied without any.
    pub applied: Option<Stack>,
    /// The last one that we made HEAD.
    pub last: Option<Stack>,
    /// That of the series as it is now.
    pub wanted: Stack,
    pub misfits: Vec<Misfit>,
    /// Files to look at though git does not call them dirty. In a plain source, all that it knows.
    pub watched: Paths,
}

/// The user's changes that are in no commit.
pub struct Edits {
    pub files: Paths,
    /// With those changes, apart from files that git does not track.
    pub tree: Id,
}

impl<'a> Source<'a> {
    /// ZLUDA's and then, if it has a series, LLVM's.
    pub fn open_all(places: &'a Places, access: Access) -> Result<Vec<Self>> {
        let main = Self::open(places, Series::Zluda, places.base.as_deref(), false, access)?;
        if places.llvm_patches.is_none() {
            return Ok(vec![main]);
        }
        let folder = Series::Llvm.prefix().trim_end_matches('/');
        if files::list(&places.repository(Series::Llvm)).unwrap_or_default().is_empty() {
            ensure!(
                series::read(places, Series::Llvm)?.is_empty(),
                "the submodule {folder} is empty, and has patches\nrun `git submodule update --init {folder}` in `{}`",
                places.source
            );
            return Ok(vec![main]);
        }
        let is_moving = main.wanted.floor != *main.floor();
        let link = main.git().submodule_at(&main.wanted.top().tree, folder)?;
        let base = link.as_ref().map(|link| &*link.0);
        let llvm = Self::open(places, Series::Llvm, base, is_moving, access)?;
        Ok(vec![main, llvm])
    }

    /// With `must_follow_base`, it leaves even a commit that has no stack.
    fn open(
        places: &'a Places,
        series: Series,
        base: Option<&str>,
        must_follow_base: bool,
        access: Access,
    ) -> Result<Self> {
        let checkout = Checkout::open(places, series, access)?;
        if checkout.rebase_notes().exists() {
            checkout.ensure_no_rebase()?;
        }
        let git = &checkout.git;
        let patches = series::read(places, series)?;
        let base =
            base.filter(|_| !checkout.is_plain()).map(|base| find_base(git, base)).transpose()?;
        let KnownStacks { head, applied, last, watched } = match &checkout.head {
            Some(head) => KnownStacks::in_repository(&checkout, head, base.as_ref())?,
            None => KnownStacks::in_plain_source(&checkout, &patches)?,
        };

        // A colleague's rebase arrives as a `base` that has moved on from the floor. But a commit that
        // the user has checked out is never left.
        let floor = applied.as_ref().map_or(&head.id, |stack| &stack.floor);
        let is_our_floor =
            applied.is_some() || last.as_ref().is_some_and(|last| last.floor == *floor);
        let goal = match &base {
            Some(base) if must_follow_base => base,
            Some(base) if is_our_floor && !git.is_ancestor(base, floor)? => base,
            _ => floor,
        };
        let (wanted, misfits) =
            Builder::new(git, last.iter().chain(&applied)).build(goal, &patches)?;
        let mut source =
            Self { checkout, patches, base, head, applied, last, wanted, misfits, watched };
        if let Some(adopted) = source.adopt()? {
            source.applied = Some(adopted);
        }
        Ok(source)
    }

    /// The one inference: patches that the files have and HEAD has not were applied by hand, and count as
    /// commits.
    fn adopt(&self) -> Result<Option<Stack>> {
        let git = self.git();
        let here = &self.here().tree;
        let marks = Vec::from_iter(self.applied.iter().flat_map(Stack::marks));
        let has_commit =
            |patch: &&Patch| marks.iter().any(|mark| mark.name == patch.name || mark.is_of(patch));
        let lacking = Vec::from_iter(self.patches.iter().filter(|patch| !has_commit(patch)));
        let is_clean = self.checkout.dirty.is_empty() && self.watched.is_empty();
        if lacking.is_empty() || is_clean || self.has_users_commits() {
            return Ok(None);
        }
        let wanted = &self.wanted.top().tree;
        let disk = git.snapshot(here, &git.differing_files(here, wanted)?)?;
        if disk == *here {
            return Ok(None);
        }
        // The files have the whole series if no shorter way leads to them than the one through it.
        let distance = |from, to| git.distances(from, to).map(|files| files.values().sum::<u64>());
        if self.wanted.floor == *self.floor()
            && distance(here, wanted)? + distance(wanted, &disk)? <= distance(here, &disk)?
        {
            return Ok(Some(self.wanted.clone()));
        }
        let mut tree = disk;
        let mut present = Vec::new();
        for patch in lacking.into_iter().rev() {
            if let Some(below) = stack::without_patch(git, &tree, patch)?
                && stack::without_patch(git, here, patch)?.is_none()
            {
                tree = below;
                present.push(patch);
            }
        }
        if present.is_empty() {
            return Ok(None);
        }
        let mut stack = self.applied_or_empty()?;
        self.builder().extend(&mut stack, present.into_iter().rev())?;
        Ok(Some(stack))
    }

    pub fn git(&self) -> &Repository {
        &self.checkout.git
    }

    pub fn builder(&self) -> Builder<'_> {
        Builder::new(self.git(), self.last.iter().chain(&self.applied).chain([&self.wanted]))
    }

    pub fn floor(&self) -> &Id {
        self.applied.as_ref().map_or(&self.head.id, |stack| &stack.floor)
    }

    /// The commit that the files stand for, but for the user's edits.
    pub fn here(&self) -> &Commit {
        self.applied.as_ref().map_or(&self.head, Stack::top)
    }

    pub fn applied_or_empty(&self) -> Result<Stack> {
        self.applied.clone().map_or_else(|| self.builder().start(&self.head.id), Ok)
    }

    pub fn users_commits(&self) -> impl Iterator<Item = &Commit> {
        self.applied.iter().flat_map(Stack::users_commits)
    }

    pub fn has_users_commits(&self) -> bool {
        self.users_commits().next().is_some()
    }

    pub fn edits(&self) -> Result<Edits> {
        let git = self.git();
        let here = &self.here().tree;
        let mut compared = &self.watched | &git.differing_files(&self.head.tree, here)?;
        // A new file is an edit whatever it holds, and it may be large.
        let (new, changed): (Paths, Paths) = (self.checkout.changed_files().into_iter())
            .partition(|path| self.checkout.is_untracked(path) && !compared.contains(path));
        compared.extend(changed);
        compared.retain(|path| !self.checkout.is_built(path));
        let tree = git.snapshot(here, &compared)?;
        Ok(Edits { files: &new | &git.differing_files(here, &tree)?, tree })
    }

    pub fn ensure_exported(&self) -> Result<()> {
        let Some(stack) = self.applied.as_ref().filter(|_| self.has_users_commits()) else {
            return Ok(());
        };
        let export = if self.is_half_rebased() { "rebase --continue" } else { "export" };
        bail!(
            "`{}` has {} of yours that the series lacks\nrun {}, or {}",
            self.git().folder,
            ui::count(stack.users_commits().count(), "commit"),
            self.checkout.places.command(export),
            way_back(stack, self.last.as_ref())
        )
    }

    fn is_half_rebased(&self) -> bool {
        self.applied.as_ref().is_some_and(|stack| stack.is_half_rebased(self.last.as_ref()))
    }

    pub fn ensure_on_base(&self) -> Result<()> {
        let Some(base) = self.base.as_ref().filter(|base| *base != self.floor()) else {
            return Ok(());
        };
        ensure!(
            !self.is_half_rebased(),
            "git has rebased the source\nwrite the series and `base` with {}",
            self.checkout.places.command("rebase --continue")
        );
        bail!(
            "the series is for commit {base}, and `{}` is on {}\nrun {} with the one that you mean, and with any edits in `git stash -u`\n\
             if you have committed before `apply`, `git reset {}` there makes that an edit",
            self.git().folder,
            self.floor(),
            self.checkout.places.command("rebase COMMIT"),
            base.short()
        )
    }

    pub fn ensure_fit(&self, misfits: &[Misfit]) -> Result<()> {
        let lines = misfits.iter().map(|Misfit { name, reason }| {
            format!("{}: {}\n", self.checkout.series.named(name), ui::hanging(reason))
        });
        ensure!(
            misfits.is_empty(),
            "the series does not fit the source, so nothing was changed\n{}{}",
            String::from_iter(lines),
            self.ways_to_fit()
        );
        Ok(())
    }

    pub fn ways_to_fit(&self) -> String {
        let places = self.checkout.places;
        if self.checkout.series == Series::Zluda
            && let Some(base) = self.base.as_ref().filter(|base| **base != self.wanted.floor)
        {
            return format!(
                "the series is for commit {base}, and the source is on {}\nmove the source there with {}, or the series here with {}",
                self.floor(),
                places.command(&format!("rebase {}", base.short())),
                places.command("rebase HEAD")
            );
        }
        let [rebase, apply] = ["rebase COMMIT", "apply"].map(|action| places.command(action));
        format!(
            "if the order is wrong, list the patches in a file `{LIST_FILE}`\n\
             if upstream has moved, set `base` to a commit that the series fits, and run {rebase}\n\
             or move the patch out, run {apply}, make its change with `git apply --reject` and by hand, and save it"
        )
    }
}

/// How to get from the user's commits to a stack of ours, with the files as they are.
pub fn way_back(stack: &Stack, last: Option<&Stack>) -> String {
    let has_rewritten_ours = stack.users_commits().any(|commit| !stack::marks(commit).is_empty());
    let ours = match last.filter(|last| last.floor == stack.floor) {
        Some(last) if has_rewritten_ours => last.top(),
        _ => stack.our_top(),
    };
    format!("make your commits edits with `git reset {}` in the source", ours.id.short())
}

fn find_base(git: &Repository, base: &str) -> Result<Id> {
    git.find_commit(base)?.with_context(|| {
        let folder = &git.folder;
        format!("the series is for commit {base}, which `{folder}` does not have\nrun `git fetch origin {base}` there, or mend `base` in xtask.toml")
    })
}

/// What a checkout says of itself, before the files are asked.
struct KnownStacks {
    head: Commit,
    applied: Option<Stack>,
    last: Option<Stack>,
    watched: Paths,
}

impl KnownStacks {
    fn in_repository(checkout: &Checkout<'_>, head: &Id, base: Option<&Id>) -> Result<Self> {
        let git = &checkout.git;
        let mut applied = Stack::read(git, head, base)?;
        let last = match git.find_commit(TOP_REF)? {
            Some(top) if top == *head => applied.clone(),
            Some(top) => Stack::read(git, &top, base)?,
            None => None,
        };
        let head = applied
            .as_ref()
            .map_or_else(|| git.commit_at(head), |stack| Ok(stack.top().clone()))?;
        if applied.is_none()
            && last.is_none()
            && let Some(record) = Record::read(checkout)?
        {
            let disk = git.snapshot(&head.tree, &record.paths())?;
            applied = recalled_stack(git, &head, &record.recall(checkout, &disk)?)?;
        }
        Ok(Self { head, applied, last, watched: Paths::new() })
    }

    /// The floor comes from the record, or else from peeling.
    fn in_plain_source(checkout: &Checkout<'_>, patches: &[Patch]) -> Result<Self> {
        let git = &checkout.git;
        let record = Record::read(checkout)?;
        let mut watched = plain::touched_files(checkout, patches)?;
        watched.extend(record.iter().flat_map(Record::paths));
        let disk = plain::snapshot(checkout, &watched, patches)?;
        let recalled = record.map(|record| record.recall(checkout, &disk)).transpose()?;
        let mut floor = recalled.as_ref().map_or(disk, |recalled| recalled.before.clone());
        let recalled = recalled.filter(|recalled| recalled.before != recalled.after);
        if recalled.is_none() {
            for patch in patches.iter().rev() {
                floor = stack::without_patch(git, &floor, patch)?.unwrap_or(floor);
            }
        }
        let head = git.root_commit(&floor)?;
        let applied = recalled.map(|recalled| recalled_stack(git, &head, &recalled)).transpose()?;
        Ok(Self { head, applied: applied.flatten(), last: None, watched })
    }
}

/// All that a record says as one commit on `head`, if it says anything and that fits.
fn recalled_stack(git: &Repository, head: &Commit, recalled: &Recalled) -> Result<Option<Stack>> {
    let merged = git.merge(&git.root_commit(&recalled.before)?, &head.tree, &recalled.after)?;
    if merged.tree == head.tree || !merged.conflicts.is_empty() {
        return Ok(None);
    }
    let builder = Builder::new(git, None);
    let mut stack = builder.start(&head.id)?;
    let message = stack::message(stack::RECALLED, &recalled.marks);
    stack.commits.push(builder.commit(&stack.start, &merged.tree, &message)?);
    Ok(Some(stack))
}
