//! Git's diff and merge of trees that we hold in memory. They run in a scratch repository, where
//! neither the user's settings nor a `.gitattributes` among the files can change the result.

use std::rc::Rc;

use anyhow::{Result, ensure};
use camino::Utf8PathBuf;

use super::blobs::{Blobs, File, LARGEST_FILE, Names, Tree};
use crate::host::files::{self, Scratch};
use crate::host::process;

pub struct Comparer {
    blobs: Blobs,
    folder: Scratch,
}

pub struct Merged {
    /// With markers where lines conflict.
    pub tree: Tree,
    pub conflicts: Names,
    /// Git's own line for each conflict.
    pub causes: Vec<String>,
}

impl Comparer {
    pub fn new() -> Result<Self> {
        let folder = Scratch::new()?;
        fs_err::create_dir_all(folder.path.join(".git/info"))?;
        let attributes = "* -text -filter -ident !diff !merge !working-tree-encoding\n";
        fs_err::write(folder.path.join(".git/info/attributes"), attributes)?;
        let blobs = Blobs::open(&folder.path)?;
        blobs.ignore_settings();
        fs_err::create_dir(folder.path.join(".git/objects"))?;
        blobs.run(&["init", "--quiet", "--template="], "")?;
        Ok(Self { blobs, folder })
    }

    /// A patch for `git apply -pSTRIP`.
    pub fn diff(&self, before: &Tree, after: &Tree, strip: usize) -> Result<Vec<u8>> {
        let prefix = |first: &str| {
            String::from_iter(std::iter::once(first).chain(std::iter::repeat("x/")).take(strip))
        };
        let (old, new) =
            (format!("--src-prefix={}", prefix("a/")), format!("--dst-prefix={}", prefix("b/")));
        // The lines that name a rename have no prefix.
        let renames = if strip == 1 { "--find-renames" } else { "--no-renames" };
        let trees = [self.store(before)?, self.store(after)?];
        self.blobs.run(&["diff-tree", "--binary", renames, &old, &new, &trees[0], &trees[1]], "")
    }

    /// The change from `before` to `after`, made on `upstream`. It follows renamed files.
    pub fn merge(&self, before: &Tree, after: &Tree, upstream: &Tree) -> Result<Merged> {
        // The markers get the names of these tags.
        for (tag, tree) in [("before", before), ("patch", after), ("upstream", upstream)] {
            self.blobs.run(&["tag", "--force", tag, &self.store(tree)?], "")?;
        }
        self.blobs.run(&["checkout-index", "--all", "--force", "--index"], "")?;
        // These trees are a few files of each folder, so they cannot show that a folder has moved.
        let merge = [
            "-c",
            "merge.directoryRenames=false",
            "merge-recursive",
            "before",
            "--",
            "upstream",
            "patch",
        ];
        let output = process::output(self.blobs.command(&merge), process::SHORT)?;
        let causes = output.stdout.lines().filter(|line| line.starts_with("CONFLICT"));
        let mut merged = Merged {
            tree: Tree::new(),
            conflicts: Names::new(),
            causes: causes.map(String::from).collect(),
        };
        // Each line is `MODE ID STAGE`, a tab and the name. A stage other than 0 is a side of a conflict.
        for line in self.blobs.text(&["ls-files", "-z", "--stage"], "")?.split_terminator('\0') {
            let (about, name) = line.split_once('\t').unwrap_or_default();
            if !about.ends_with(" 0") {
                merged.conflicts.insert(name.into());
            }
            let path = self.folder.path.join(name);
            if path.is_file() {
                let bytes = Rc::new(files::read(&path, LARGEST_FILE)?);
                merged.tree.insert(
                    Utf8PathBuf::from(name),
                    File { bytes, is_executable: about.starts_with("100755") },
                );
                fs_err::remove_file(&path)?;
            }
        }
        ensure!(
            output.ending.succeeded() || !merged.conflicts.is_empty(),
            "git could not merge: it {}\n{}",
            output.ending,
            output.stderr.trim()
        );
        Ok(merged)
    }

    /// Returns the id of git's tree.
    fn store(&self, tree: &Tree) -> Result<String> {
        self.blobs.stage(tree)?;
        self.blobs.text(&["write-tree"], "")
    }
}
