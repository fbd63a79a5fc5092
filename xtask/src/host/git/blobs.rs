//! Files in the form in which git *stores* them, to which patches apply.
//!
//! On disk a file may have other line ends or another encoding, by the user's settings and the
//! attributes. Git does both conversions here, with an index and a folder of objects of our own, so
//! the repository is only read. A file in LFS counts by its content, not by its pointer.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Shell, cmd};

use crate::host::files::{self, Scratch};
use crate::host::{paths, process};

pub const LARGEST_FILE: u64 = 256 * files::MIB;
/// Windows allows a command line of 32,767 characters.
const LONGEST_ARGUMENTS: usize = 24_000;
const SETTINGS: [&str; 10] = [
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.looseCompression=0",
    "core.safecrlf=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "filter.lfs.clean=",
    "filter.lfs.process=",
    "filter.lfs.required=false",
    "filter.lfs.smudge=",
];

#[derive(Clone, Default, PartialEq)]
pub struct File {
    pub bytes: Rc<Vec<u8>>,
    pub is_executable: bool,
}

/// Some files, by their paths from the top.
pub type Tree = BTreeMap<Utf8PathBuf, File>;
pub type Names = BTreeSet<Utf8PathBuf>;

pub struct Blobs {
    repository: Utf8PathBuf,
    sh: Shell,
    scratch: Scratch,
    /// The repository's own objects, as a quoted path.
    objects: String,
}

/// A plain file's line in git's list of a commit or an index.
pub(super) struct Listed {
    pub mode: String,
    pub id: String,
    pub name: String,
}

impl Blobs {
    pub fn open(repository: &Utf8Path) -> Result<Self> {
        let scratch = Scratch::new()?;
        fs_err::create_dir(scratch.path.join("objects"))?;
        let objects = super::own_path(repository, "objects")?.into_string();
        let objects = format!("\"{}\"", objects.replace('\\', "\\\\").replace('"', "\\\""));
        Ok(Self { repository: repository.into(), sh: super::shell(repository)?, scratch, objects })
    }

    /// Those of the files that the commit has.
    pub fn in_commit(&self, commit: &str, names: &Names) -> Result<Tree> {
        let listed = self.list(commit, names)?;
        let contents = self.contents(listed.iter().map(|file| file.id.clone()))?;
        let mut tree = Tree::new();
        for (Listed { mode, name, .. }, mut bytes) in listed.into_iter().zip(contents) {
            let is_pulled = || {
                files::read_start(&self.repository.join(&name), 1024)
                    .is_ok_and(|start| start != bytes)
            };
            if bytes.starts_with(b"version https://git-lfs") && is_pulled() {
                let smudge = cmd!(self.sh, "git cat-file --filters {commit}:{name}");
                bytes = process::pipe(super::without_leaks(smudge), b"", process::SHORT)?;
            }
            tree.insert(
                name.into(),
                File { bytes: Rc::new(bytes), is_executable: mode == "100755" },
            );
        }
        Ok(tree)
    }

    /// What `git add` would store for these files, in the order of their names.
    pub fn check_in(&self, names: &Names) -> Result<Vec<Vec<u8>>> {
        // Git leaves CRLF in a file that has been committed with it.
        self.fill_index(&self.list("HEAD", names)?)?;
        self.run(&["update-index", "-z", "--add", "--replace", "--stdin"], &nul_separated(names))?;
        self.contents(names.iter().map(|name| format!(":0:{}", paths::with_slashes(name))))
    }

    /// What `git checkout` would write for these files, in the order of their names.
    pub fn check_out(&self, tree: &Tree) -> Result<Vec<Vec<u8>>> {
        self.stage(tree)?;
        let folder = self.scratch.path.join("out");
        self.run(&["checkout-index", "--all", "--force", &format!("--prefix={folder}/")], "")?;
        tree.keys().map(|name| files::read(&folder.join(name), LARGEST_FILE)).collect()
    }

    pub fn in_lfs(&self, names: &Names) -> Result<Names> {
        let said = self.text(&["check-attr", "-z", "--stdin", "filter"], &nul_separated(names))?;
        let fields: Vec<&str> = said.split('\0').collect();
        // Each answer is the name, the attribute and its value.
        Ok(fields
            .chunks_exact(3)
            .filter(|answer| answer[2] == "lfs")
            .map(|answer| answer[0].into())
            .collect())
    }

    /// Makes our index hold these files, as they are, and no others.
    pub(super) fn stage(&self, tree: &Tree) -> Result<()> {
        let mut numbers = String::new();
        for (number, file) in tree.values().enumerate() {
            fs_err::write(self.scratch.path.join(number.to_string()), &*file.bytes)?;
            numbers += &format!("{number}\n");
        }
        let place = ["-C", self.scratch.path.as_str(), "--work-tree=."];
        let hash = ["hash-object", "-w", "--no-filters", "--stdin-paths"];
        let ids = self.text(&[&place[..], &hash].concat(), &numbers)?;
        let listed = tree.iter().zip(ids.lines()).map(|((name, file), id)| Listed {
            mode: if file.is_executable { "100755" } else { "100644" }.into(),
            id: id.into(),
            name: paths::with_slashes(name),
        });
        self.fill_index(&Vec::from_iter(listed))
    }

    fn fill_index(&self, files: &[Listed]) -> Result<()> {
        let _ = std::fs::remove_file(self.scratch.path.join("index"));
        let line = |Listed { mode, id, name }: &Listed| format!("{mode} {id}\t{name}\0");
        self.run(
            &["update-index", "-z", "--index-info"],
            &String::from_iter(files.iter().map(line)),
        )
        .map(drop)
    }

    fn list(&self, commit: &str, names: &Names) -> Result<Vec<Listed>> {
        let spelled: Vec<String> = names.iter().map(|name| paths::with_slashes(name)).collect();
        let mut arguments = vec!["ls-tree", "-r", "-z", commit, "--"];
        if spelled.iter().map(|name| name.len() + 3).sum::<usize>() < LONGEST_ARGUMENTS {
            arguments.extend(spelled.iter().map(String::as_str));
        }
        let read = |line: &str| {
            let (about, name) = line.split_once('\t')?;
            let (mode, id) = about.split_once(" blob ")?;
            let is_wanted = mode.starts_with("100") && names.contains(Utf8Path::new(name));
            is_wanted.then(|| Listed { mode: mode.into(), id: id.into(), name: name.into() })
        };
        Ok(self.text(&arguments, "")?.split('\0').filter_map(read).collect())
    }

    fn contents(&self, objects: impl Iterator<Item = String>) -> Result<Vec<Vec<u8>>> {
        let input: String = objects.map(|object| object + "\n").collect();
        if input.is_empty() {
            return Ok(Vec::new());
        }
        let output = self.run(&["cat-file", "--batch"], &input)?;
        let (mut contents, mut rest) = (Vec::new(), &output[..]);
        // Each is `ID blob SIZE`, the content and a line end.
        while let Some(end) = memchr::memchr(b'\n', rest) {
            let header = String::from_utf8_lossy(&rest[..end]);
            let size = header.split_once(" blob ").and_then(|(_, size)| size.parse::<usize>().ok());
            let content = size.and_then(|size| rest[end + 1..].get(..size));
            let content = content.with_context(|| {
                format!("git cannot read a file of `{}`: {header}", self.repository)
            })?;
            ensure!(
                content.len() as u64 <= LARGEST_FILE,
                "a file of `{}` is larger than the limit of 256 MiB",
                self.repository
            );
            contents.push(content.to_vec());
            rest = rest.get(end + content.len() + 2..).unwrap_or_default();
        }
        Ok(contents)
    }

    pub(super) fn text(&self, arguments: &[&str], input: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments, input)?).trim_end_matches('\n').into())
    }

    pub(super) fn run(&self, arguments: &[&str], input: &str) -> Result<Vec<u8>> {
        process::pipe(self.command(arguments), input.as_bytes(), process::SHORT)
    }

    pub(super) fn command(&self, arguments: &[&str]) -> xshell::Cmd<'_> {
        let settings = SETTINGS.iter().flat_map(|setting| ["-c", setting]);
        super::without_leaks(cmd!(self.sh, "git {settings...} {arguments...}"))
            .env("GIT_INDEX_FILE", self.scratch.path.join("index"))
            .env("GIT_OBJECT_DIRECTORY", self.scratch.path.join("objects"))
            .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", &self.objects)
    }

    /// From now on, git reads none of the user's settings.
    pub(super) fn ignore_settings(&self) {
        self.sh.set_var("GIT_CONFIG_GLOBAL", self.scratch.path.join("none"));
        self.sh.set_var("GIT_CONFIG_NOSYSTEM", "1");
    }
}

fn nul_separated(names: &Names) -> String {
    names.iter().map(|name| paths::with_slashes(name) + "\0").collect()
}
