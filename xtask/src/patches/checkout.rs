//! A *checkout*: the repository that one series is for, and what git says of its files.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::cmd;

use super::{Goal, Places, Series};
use crate::host::git::repository::{Access, Id, Paths, Repository};
use crate::host::git::trees::nul_separated;
use crate::host::{files, git, numbered};
use crate::ui;

pub struct Checkout<'a> {
    pub places: &'a Places,
    pub series: Series,
    pub git: Repository,
    /// `None` for a *plain* source: one that is no repository or has no commit. `git` is then a throw-away.
    pub head: Option<Id>,
    /// Each file that differs from HEAD, with git's two letters for the index and the disk.
    pub dirty: BTreeMap<String, String>,
    /// The goal of a run that was killed while it wrote the files, or is still going.
    pub unfinished: Option<Goal>,
}

impl<'a> Checkout<'a> {
    pub fn open(places: &'a Places, series: Series, access: Access) -> Result<Self> {
        let folder = places.repository(series);
        let unfinished = [Goal::Series, Goal::NoPatches]
            .into_iter()
            .find(|goal| stage_in(&folder, *goal).exists());
        if folder.join(".git").exists() {
            let git = Repository::open(&folder, access)?;
            if let Some(head) = git.find_commit("HEAD")? {
                let mut dirty = git.status(&["--ignore-submodules=all"])?;
                // A folder is listed only if it is another repository.
                dirty.retain(|path, _| !path.ends_with('/'));
                return Ok(Self { places, series, git, head: Some(head), dirty, unfinished });
            }
        }
        let git = Repository::throw_away(&folder)?;
        Ok(Self { places, series, git, head: None, dirty: BTreeMap::new(), unfinished })
    }

    pub fn is_plain(&self) -> bool {
        self.head.is_none()
    }

    /// How reports spell one of its paths: from the top of the whole source.
    pub fn shown(&self, path: &str) -> String {
        format!("{}{path}", self.series.prefix())
    }

    /// Whether the `bitcode` program makes this file.
    pub fn is_built(&self, path: &str) -> bool {
        self.places.rebuilds_bitcode && super::is_bitcode(&self.shown(path))
    }

    /// Whether this is a new file that patch, quilt, an editor or we have left.
    pub fn is_litter(&self, path: &str) -> bool {
        let has_such_name = [".rej", ".orig"].iter().any(|end| path.ends_with(end))
            || path.contains(".xtask-")
            || path.starts_with(".pc/")
            || path.split('/').any(files::is_litter);
        has_such_name && self.is_untracked(path)
    }

    pub fn is_untracked(&self, path: &str) -> bool {
        self.dirty.get(path).is_some_and(|how| how == "??")
    }

    /// The dirty files that are the user's work.
    pub fn changed_files(&self) -> Paths {
        let is_work = |path: &&String| !self.is_built(path) && !self.is_litter(path);
        self.dirty.keys().filter(is_work).cloned().collect()
    }

    /// Bitcode that was built for the patches would keep git from checking out another commit.
    pub fn restore_bitcode(&self) -> Result<()> {
        let is_tracked = |how: &str| !how.starts_with(['?', 'A']);
        let built = self.dirty.iter().filter(|(path, how)| self.is_built(path) && is_tracked(how));
        let built = Paths::from_iter(built.map(|(path, _)| path.clone()));
        if built.is_empty() {
            return Ok(());
        }
        let restore =
            cmd!(self.git.sh, "git checkout HEAD --pathspec-from-file=- --pathspec-file-nul");
        self.git.feed(restore, &nul_separated(built)).map(drop)
    }

    /// Where the new files for a goal wait. While it exists, the move to that goal has not finished.
    pub fn stage(&self, goal: Goal) -> Utf8PathBuf {
        stage_in(&self.git.folder, goal)
    }

    /// Git keeps this folder while a rebase is under way.
    pub fn rebase_folder(&self) -> Utf8PathBuf {
        self.git.git_folder.join("rebase-merge")
    }

    /// There if that rebase is ours, and is waiting for the user.
    pub fn rebase_notes(&self) -> Utf8PathBuf {
        self.rebase_folder().join("xtask.json")
    }

    pub fn ensure_no_rebase(&self) -> Result<()> {
        let folder = &self.git.folder;
        let [go_on, give_up] =
            ["rebase --continue", "rebase --abort"].map(|action| self.places.command(action));
        ensure!(
            !self.rebase_notes().exists(),
            "a rebase is under way\nfinish it with {go_on}, or give it up with {give_up}"
        );
        ensure!(
            !self.rebase_folder().exists(),
            "git is in the middle of a rebase in `{folder}`\nif you started it with git, finish it with git; if ours was killed, run {give_up}"
        );
        Ok(())
    }

    /// Fails unless HEAD and the index may be moved. `goal` is that of this run, if it has one.
    pub fn ensure_idle(&self, goal: Option<Goal>) -> Result<()> {
        let Repository { folder, git_folder, .. } = &self.git;
        self.ensure_no_rebase()?;
        if let Some(begun) = self.unfinished.filter(|begun| Some(*begun) != goal) {
            bail!(
                "an earlier run was killed while it wrote `{folder}`\nfinish it with {}",
                self.places.command(begun.action())
            );
        }
        let journal = git_folder.join("xtask-rebase");
        ensure!(
            !journal.exists(),
            "an earlier xtask has begun a rebase\nfinish it with that version; or put the source right with git, and delete `{journal}`"
        );
        // Git would change the files first, and then stop at one of these.
        for locked in ["index", "HEAD", "ORIG_HEAD", "refs/heads/xtask/patched"] {
            let lock = git_folder.join(format!("{locked}.lock"));
            ensure!(
                !lock.exists(),
                "git is at work in `{folder}`, or was killed\nif none runs, delete `{lock}`"
            );
        }
        let begun = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-apply"];
        ensure!(
            !begun.iter().any(|name| git_folder.join(name).exists()),
            "git is in the middle of a merge or the like in `{folder}`\n`git status` there says how to end it"
        );
        let with = |is_wanted: fn(&str) -> bool| {
            let found = self.dirty.iter().filter(|(_, how)| is_wanted(how));
            Vec::from_iter(found.map(|(path, _)| path))
        };
        let unmerged = with(|how| how.contains('U') || ["AA", "DD"].contains(&how));
        ensure!(
            unmerged.is_empty(),
            "git has left {} unmerged in `{folder}`\nresolve the conflict, and `git add` the file",
            ui::some_of(unmerged)
        );
        // A move resets the index, which has the only copy of that version.
        let restaged = with(|how| !how.contains([' ', '?']));
        ensure!(
            restaged.is_empty(),
            "in `{folder}`, these are staged and then changed again: {}\nrun `git add -u` there, or `git reset`; both keep the files as they are",
            ui::some_of(restaged)
        );
        let run_bits = self.run_bits_only_in_index()?;
        ensure!(
            run_bits.is_empty(),
            "in `{folder}`, only git's index has the changed run bit of {}\ncommit that on the applied series, and run {}; or give it up with `git reset`",
            ui::some_of(run_bits),
            self.places.command("export")
        );
        Ok(())
    }

    /// As `git add --chmod` leaves them where git takes no run bit from the disk, as on Windows.
    fn run_bits_only_in_index(&self) -> Result<Vec<String>> {
        let is_any_staged = self.dirty.values().any(|how| !how.starts_with([' ', '?']));
        if !is_any_staged || self.setting("core.fileMode") != Some(false) {
            return Ok(Vec::new());
        }
        let staged = self
            .git
            .fields(cmd!(self.git.sh, "git diff-index --cached -z --diff-filter=AM HEAD"))?;
        // Each has `:OLD-MODE NEW-MODE ...`, and then the path.
        let changed = staged
            .as_chunks()
            .0
            .iter()
            .filter(|[about, _]| about.starts_with(":100755") != about.contains(" 100755 "));
        Ok(changed.map(|[_, path]| path.clone()).collect())
    }

    pub fn is_sparse(&self) -> bool {
        self.setting("core.sparseCheckout") == Some(true)
    }

    fn setting(&self, name: &str) -> Option<bool> {
        self.git.read(cmd!(self.git.sh, "git config --type=bool {name}")).ok()?.parse().ok()
    }

    /// The folders of the submodules that it names, with `/`.
    pub fn submodules(&self) -> Vec<String> {
        git::submodules(&self.git.folder).into_iter().map(Utf8PathBuf::into_string).collect()
    }

    /// Whether a file lies in another repository, or is one for the other series.
    pub fn is_foreign(&self, path: &str) -> bool {
        let is_repository = |folder| self.git.folder.join(folder).join(".git").exists();
        folders_of(path)
            .any(|folder| self.is_other_series(folder) || !self.is_plain() && is_repository(folder))
    }

    /// Keeps files of `folder` that are about to be overwritten, and says where.
    pub fn set_aside<'n>(
        &self,
        what: &str,
        folder: &Utf8Path,
        names: impl Iterator<Item = &'n String>,
    ) -> Result<()> {
        let names = Vec::from_iter(names);
        if names.is_empty() {
            return Ok(());
        }
        let parent =
            if self.is_plain() { &self.places.root.join("build") } else { &self.git.git_folder };
        let kept = numbered::create(&parent.join("xtask-set-aside"), "")?;
        for name in names {
            let copy = kept.join(name);
            fs_err::create_dir_all(copy.parent().unwrap_or(&kept))?;
            files::copy_keeping_mtime(&folder.join(name), &copy)?;
        }
        ui::note(format_args!("{what} are kept in `{kept}`"));
        Ok(())
    }

    /// Whether this folder of it is the repository of the other series.
    pub fn is_other_series(&self, folder: &str) -> bool {
        self.places.llvm_patches.is_some()
            && Utf8Path::new(&self.shown(folder)) == Series::Llvm.prefix()
    }
}

fn stage_in(folder: &Utf8Path, goal: Goal) -> Utf8PathBuf {
    folder.join(format!(".xtask-{}", goal.action()))
}

/// `a` and `a/b`, for `a/b/c`.
pub fn folders_of(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at])
}
