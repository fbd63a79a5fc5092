//! What differs on Unix. `windows.rs` has the same items.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::{CWD, RenameFlags, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal};

use super::paths::env_var;

pub const IS_WINDOWS: bool = false;
pub const HAS_CHANGE_TIME: bool = true;
/// The variable that tells the loader where libraries are.
pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

pub fn change_time_and_inode(metadata: &Metadata) -> Option<(i64, u64)> {
    Some((
        metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec()),
        metadata.ino(),
    ))
}

fn is_same_file(a: io::Result<Metadata>, b: io::Result<Metadata>) -> bool {
    matches!((a, b), (Ok(a), Ok(b)) if (a.dev(), a.ino()) == (b.dev(), b.ino()))
}

/// For resolved paths. Inodes see through bind mounts and case-blind file systems.
pub fn is_same_place(a: &Utf8Path, b: &Utf8Path) -> bool {
    a == b || is_same_file(a.metadata(), b.metadata())
}

/// Whether the file is known to have no other hard link.
pub fn has_one_name(metadata: &Metadata) -> bool {
    metadata.nlink() == 1
}

pub fn is_executable(permissions: &Permissions) -> bool {
    permissions.mode() & 0o100 != 0
}

pub fn symlink(target: &Utf8Path, link: &Utf8Path, _is_folder: bool) -> io::Result<()> {
    fs_err::os::unix::fs::symlink(target, link)
}

/// Swaps two folders in one step. False where the file system cannot.
pub fn exchange(a: &Utf8Path, b: &Utf8Path) -> io::Result<bool> {
    match rustix::fs::renameat_with(
        CWD,
        a.as_std_path(),
        CWD,
        b.as_std_path(),
        RenameFlags::EXCHANGE,
    ) {
        Ok(()) => Ok(true),
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Open files do not hinder a rename here.
pub fn check_not_in_use(_folder: &Utf8Path) -> Result<()> {
    Ok(())
}

pub fn open_lock_file(path: &Utf8Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}

pub fn is_still_at(file: &File, path: &Utf8Path) -> bool {
    is_same_file(file.metadata(), path.metadata())
}

/// Removed while it is locked, so that a waiter can tell that it has the wrong file.
pub fn release_lock_file(file: File, path: &Utf8Path) {
    let _ = std::fs::remove_file(path);
    drop(file);
}

pub fn free_bytes(folder: &Utf8Path) -> Option<u64> {
    let volume = rustix::fs::statvfs(folder.as_std_path()).ok()?;
    Some(volume.f_bavail.saturating_mul(volume.f_frsize))
}

pub fn is_noexec(folder: &Utf8Path) -> bool {
    rustix::fs::statvfs(folder.as_std_path())
        .is_ok_and(|volume| volume.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

pub fn user_cache_folder() -> Option<Utf8PathBuf> {
    env_var("XDG_CACHE_HOME").or_else(|| Some(env_var("HOME")? + "/.cache")).map(Utf8PathBuf::from)
}

/// Splits a command at blanks, with a shell's quotes and none of its expansions.
pub fn split_words(command: &str) -> Result<Vec<String>> {
    shlex::split(command).with_context(|| format!("`{command}` has a quote that is never closed"))
}

pub fn quote(word: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || "-_=+/.,:@%".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// A process and all that it starts. They are killed on drop, and when we are killed.
pub struct ProcessTree {
    child: Child,
    /// Leads the process group, and kills it when its input ends, which our death brings about.
    guard: Child,
}

impl ProcessTree {
    pub fn spawn(mut command: Command) -> io::Result<(Self, ChildStdout, ChildStderr)> {
        let mut guard = Command::new("/bin/sh")
            .args(["-c", "read _; kill -s KILL 0"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let mut child =
            command.process_group(guard.id() as i32).spawn().inspect_err(|_| drop(guard.wait()))?;
        let pipes = child.stdout.take().zip(child.stderr.take());
        let tree = Self { child, guard };
        let (stdout, stderr) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((tree, stdout, stderr))
    }

    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.guard), Signal::KILL);
        // It may have moved to a group of its own, as `timeout` does.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        let _ = self.child.wait();
        let _ = self.guard.wait();
    }
}
