//! A folder to run the binary in, and ways to look at what it did.

pub mod capture;
pub mod modules;
#[cfg(sqlite)]
pub mod on_hip;
pub mod packs;
pub mod patches;

use std::collections::BTreeMap;
use std::env::consts::EXE_SUFFIX;
use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use camino::{Utf8Path, Utf8PathBuf};
use serde_json::Value;
use sha2::Digest;

#[allow(dead_code)]
#[path = "../../../src/random.rs"]
mod random;
pub use random::Random;

/// Under Wine, the paths that Linux's cargo compiled in lack their drive.
fn absolute(path: &str) -> Utf8PathBuf {
    std::path::absolute(path).unwrap().try_into().unwrap()
}

pub fn binary() -> Utf8PathBuf {
    absolute(env!("CARGO_BIN_EXE_xtask"))
}

/// A file that cargo builds from an example. `cargo test` does that, but not with `--test it`.
pub fn example(file: &str) -> Utf8PathBuf {
    static BUILD: std::sync::Once = std::sync::Once::new();
    let built = binary().with_file_name("examples").join(file);
    if !built.exists() {
        BUILD
            .call_once(|| _ = Command::new(env!("CARGO")).args(["build", "--examples"]).run().ok());
    }
    built
}

pub fn sample(name: &str) -> Utf8PathBuf {
    absolute(&format!("{}/samples/{name}", env!("CARGO_MANIFEST_DIR")))
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    sha2::Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A tool that `.ci/run` installs and names in a variable.
pub fn installed(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("set {variable}; see .ci/run"))
}

/// The seeds of a random test: so many from 0 on, unless variables ask for others.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let given = |name: &str| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let first = given("XTASK_TEST_FIRST_SEED").unwrap_or(0);
    first..first + given("XTASK_TEST_SEEDS").unwrap_or(count)
}

/// The same text as Windows tools save it.
pub fn windows_forms(text: &str) -> Vec<Vec<u8>> {
    let crlf = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{crlf}");
    let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
    vec![
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        crlf.into_bytes(),
        marked.clone().into_bytes(),
    ]
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if condition() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("gave up waiting until {what}");
}

/// As `wait_until`, for what a child is to do. If it ends first, the test shows what it said.
#[track_caller]
pub fn running_until(mut child: Child, what: &str, condition: impl Fn() -> bool) -> Child {
    wait_until(what, || condition() || child.try_wait().unwrap().is_some());
    if !condition() {
        panic!("it ended before {what}: {:#?}", Outcome::of(child));
    }
    child
}

/// A time limit must outlast the work that does not hang, and how long that takes depends on the
/// machine. So `attempt` gets more seconds for as long as it finds them too few, and returns nothing.
#[track_caller]
pub fn with_enough_time<T>(attempt: impl FnMut(u32) -> Option<T>) -> T {
    [3, 9, 27, 81].into_iter().find_map(attempt).expect("no time limit was long enough")
}

pub struct Sandbox {
    pub root: Utf8PathBuf,
    _guard: tempfile::TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let guard = tempfile::Builder::new().prefix("it-").tempdir().unwrap();
        Self { root: dunce::canonicalize(guard.path()).unwrap().try_into().unwrap(), _guard: guard }
    }

    pub fn path(&self, name: &str) -> Utf8PathBuf {
        self.root.join(name).components().collect()
    }

    pub fn exists(&self, name: &str) -> bool {
        self.path(name).symlink_metadata().is_ok()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    #[track_caller]
    pub fn bytes(&self, name: impl AsRef<str>) -> Vec<u8> {
        fs_err::read(self.path(name.as_ref())).unwrap()
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert!(text.contains(old), "{name} lacks {old}");
        self.write(name, text.replace(old, new));
    }

    pub fn append(&self, name: &str, text: &str) {
        self.write(name, self.read(name) + text);
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).or_else(|_| fs::remove_dir_all(self.path(name))).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn mtime(&self, name: &str) -> SystemTime {
        self.path(name).metadata().unwrap().modified().unwrap()
    }

    pub fn set_mtime(&self, name: &str, time: SystemTime) {
        File::options().write(true).open(self.path(name)).unwrap().set_modified(time).unwrap();
    }

    pub fn link(&self, name: &str, target: impl AsRef<std::path::Path>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        #[cfg(unix)]
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
        #[cfg(windows)]
        std::os::windows::fs::symlink_file(target, self.path(name)).unwrap();
    }

    /// Copies a file or a folder. `NAME.in` becomes `NAME`.
    pub fn copy(&self, from: impl AsRef<Utf8Path>, to: &str) {
        let from = self.root.join(from);
        if from.is_file() {
            return self.write(to.strip_suffix(".in").unwrap_or(to), fs::read(from).unwrap());
        }
        for entry in from.read_dir_utf8().unwrap().map(Result::unwrap) {
            self.copy(entry.path(), &format!("{to}/{}", entry.file_name()));
        }
    }

    /// Every entry below a folder, with its digest or its link's target.
    pub fn tree(&self, folder: &str) -> BTreeMap<String, String> {
        let mut tree = BTreeMap::new();
        for entry in self.path(folder).read_dir_utf8().unwrap().map(Result::unwrap) {
            let (name, kind) = (entry.file_name(), entry.file_type().unwrap());
            let content = if kind.is_dir() {
                tree.extend(
                    self.tree(entry.path().as_str())
                        .into_iter()
                        .map(|(inner, content)| (format!("{name}/{inner}"), content)),
                );
                "folder".into()
            } else if kind.is_symlink() {
                entry.path().read_link_utf8().unwrap().into()
            } else {
                sha256(fs::read(entry.path()).unwrap())
            };
            tree.insert(name.into(), content);
        }
        tree
    }

    /// Installs `tests/fake` under the name of the program that it is to stand in for.
    pub fn fake(&self, name: &str) -> Utf8PathBuf {
        let built = example(&format!("fake{EXE_SUFFIX}"));
        let path = self.path(&format!("{name}{EXE_SUFFIX}"));
        if !path.exists() {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            // Linux will not run a file while a thread that is forking has it open for writing.
            match cfg!(unix) {
                true => _ = Command::new("cp").arg(built).arg(&path).run().ok(),
                false => _ = fs::copy(built, &path).unwrap(),
            }
        }
        path
    }

    /// A shell script. It is copied into place, for the reason given in `fake`.
    pub fn script(&self, name: &str, body: &str) -> Utf8PathBuf {
        self.write("script.txt", format!("#!/bin/sh\n{body}\n"));
        self.command("install", &format!("-D script.txt {name}")).run().ok();
        self.path(name)
    }

    /// Any program, in this folder. Arguments are split at blanks.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(&self.root).stdin(Stdio::null());
        command
            .env_remove("CC")
            .env_remove("CXX")
            .env_remove("XTASK_MODULE_CACHE")
            .env("FAKE_LOG", self.path("fake.log"));
        command
            .env("XDG_CACHE_HOME", self.path("user-cache"))
            .env("LOCALAPPDATA", self.path("user-cache"));
        command
    }

    pub fn xtask(&self, arguments: &str) -> Command {
        self.command(binary(), arguments)
    }

    #[must_use = "a crash would pass"]
    pub fn run(&self, arguments: &str) -> Outcome {
        self.xtask(arguments).run()
    }

    pub fn git(&self, arguments: &str) -> String {
        let mut git = self.command("git", "-c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false -c core.autocrlf=false");
        git.args(arguments.split_whitespace()).run().ok().stdout
    }

    /// What the stand-ins have logged.
    pub fn logged(&self) -> Vec<String> {
        fs::read_to_string(self.path("fake.log"))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    /// Runs a command that must fail, say all of `words`, and change nothing.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, words: &[&str]) {
        let before = self.tree(".");
        self.run(arguments).fails(words);
        assert_eq!(self.tree("."), before, "`{arguments}` changed something");
    }
}

pub trait Runs {
    fn start(&mut self) -> Child;

    #[must_use = "a crash would pass"]
    fn run(&mut self) -> Outcome {
        Outcome::of(self.start())
    }
}

impl Runs for Command {
    fn start(&mut self) -> Child {
        self.stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("{self:?}: {error}"))
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace("\r\n", "\n");
        let outcome = Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        };
        assert!(
            !outcome.stdout.contains(r"\\?\") && !outcome.stderr.contains(r"\\?\"),
            "a verbatim path: {outcome:?}"
        );
        assert!(!outcome.stderr.contains("panicked at xtask/src"), "{outcome:?}");
        outcome
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn fails(self, words: &[&str]) -> Self {
        self.exits(1).says(words)
    }

    /// On either stream. `/` stands for either separator.
    #[track_caller]
    pub fn says(self, words: &[&str]) -> Self {
        let said = format!("{}\n{}", self.stdout, self.stderr);
        for word in words {
            assert!(said.replace('\\', "/").contains(word), "expected `{word}` in:\n{said}");
        }
        self
    }

    #[track_caller]
    pub fn number(&self) -> i64 {
        self.stdout.trim().parse().unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
