//! The system calls that differ on Unix. `windows.rs` has the same items.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::{CWD, RenameFlags, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal};

use super::{cgroup, env, interrupt};

pub const IS_WINDOWS: bool = false;
pub const HAS_CHANGE_TIME: bool = true;
/// The variable that tells the loader where libraries are.
pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// From now on an interrupt sets our flag, in place of ending the process.
pub fn catch_interrupts() -> Result<()> {
    extern "C" fn handler(_signal: libc::c_int) {
        interrupt::request();
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic, which a signal handler may do.
        unsafe {
            let earlier = libc::signal(signal, handler as *const () as libc::sighandler_t);
            // Under `nohup`, a run is meant to outlive its terminal.
            if signal == libc::SIGHUP && earlier == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
    // A parent that ignores this signal hands that down, and no child's status could then be had.
    // SAFETY: it only restores the default.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    Ok(())
}

/// The folders below `prefix`, such as `/usr`, in which the usual distributions keep libraries.
pub fn library_folders(prefix: &str) -> Vec<Utf8PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    [&multiarch, "lib64", "lib"].map(|folder| Utf8Path::new(prefix).join(folder)).into()
}

/// Loads a library for good, and binds all its symbols now. Later ones may use them.
pub fn load_library(path: &Utf8Path) -> Result<&'static libloading::Library> {
    use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
    // SAFETY: it runs the library's code, for which the caller has given up this process.
    let library = unsafe { Library::open(Some(path.as_str()), RTLD_NOW | RTLD_GLOBAL) }?;
    Ok(Box::leak(Box::new(library.into())))
}

/// None need be listed here, since the loader reports them.
pub fn loaded_libraries() -> Result<Vec<Utf8PathBuf>> {
    Ok(Vec::new())
}

pub fn available_memory() -> Option<u64> {
    cgroup::available_memory("/".into())
}

/// The kernel ends a process by SIGKILL when memory runs out.
pub fn was_killed_for_memory(status: ExitStatus) -> bool {
    status.signal() == Some(libc::SIGKILL)
}

pub fn change_time_and_inode(metadata: &Metadata) -> Option<(i64, u64)> {
    Some((
        metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec()),
        metadata.ino(),
    ))
}

/// The ctime, where a stamp does not hold it.
pub fn change_time(_file: &Utf8Path) -> Option<i64> {
    None
}

fn is_same_file(a: io::Result<Metadata>, b: io::Result<Metadata>) -> bool {
    matches!((a, b), (Ok(a), Ok(b)) if (a.dev(), a.ino()) == (b.dev(), b.ino()))
}

pub fn has_run_bit(metadata: &Metadata) -> bool {
    metadata.mode() & 0o100 != 0
}

/// Whether two resolved paths name one thing. Comparing inodes also tells that through a bind
/// mount, and on a file system that ignores case.
pub fn is_same_place(a: &Utf8Path, b: &Utf8Path) -> bool {
    a == b || is_same_file(a.metadata(), b.metadata())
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

/// Removes the file before it unlocks it. A waiter that then gets the lock sees, by `is_still_at`,
/// that it must open the file anew.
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
    env::var("XDG_CACHE_HOME")
        .or_else(|| Some(env::var("HOME")? + "/.cache"))
        .map(Utf8PathBuf::from)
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
    /// A shell that leads the process group and waits on a pipe from us. However we end, even by
    /// SIGKILL, that pipe closes, and the shell then kills the group.
    guard: Child,
}

impl ProcessTree {
    pub fn spawn(mut command: Command) -> io::Result<(Self, ChildStdout, ChildStderr)> {
        let mut guard = Command::new("/bin/sh")
            .args(["-c", "trap '' TERM; read _; kill -s KILL 0"])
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

    /// Sends SIGTERM to the group, and waits up to `grace` for the first process to end.
    pub fn ask_to_end(&mut self, grace: Duration) {
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.guard), Signal::TERM);
        let asked = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && asked.elapsed() < grace {
            std::thread::sleep(interrupt::POLL);
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.guard), Signal::KILL);
        // The child may have moved to a group of its own, as `timeout` does.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        let _ = self.child.wait();
        let _ = self.guard.wait();
    }
}
