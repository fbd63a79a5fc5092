//! The system calls that differ on Windows. `unix.rs` has the same items.

use std::fs::{File, Metadata};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::process::{ChildStderr, ChildStdout, Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use process_wrap::std::{ChildWrapper, CommandWrap, JobObject, KillOnDrop};

use super::{env, files, interrupt};

pub const IS_WINDOWS: bool = true;
pub const HAS_CHANGE_TIME: bool = false;
/// The variable that tells the loader where libraries are.
pub const LIBRARY_PATH: &str = "PATH";

const SHARE_READ_AND_WRITE: u32 = 3;
const SHARING_VIOLATION: i32 = 32;

/// From now on an interrupt sets our flag, in place of ending the process.
pub fn catch_interrupts() -> Result<()> {
    ctrlc::set_handler(interrupt::request).context("cannot catch Ctrl-C")
}

/// Windows has no folders that every linker searches.
pub fn library_folders(_prefix: &str) -> Vec<Utf8PathBuf> {
    Vec::new()
}

/// Loads a library for good. What it needs is looked for beside it first.
pub fn load_library(path: &Utf8Path) -> Result<&'static libloading::Library> {
    use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library};
    // That flag wants backslashes.
    let path = path.as_str().replace('/', "\\");
    // SAFETY: it runs the library's code, for which the caller has given up this process.
    let library = unsafe { Library::load_with_flags(&path, LOAD_WITH_ALTERED_SEARCH_PATH) }?;
    Ok(Box::leak(Box::new(library.into())))
}

/// The DLLs that this process has loaded.
pub fn loaded_libraries() -> Result<Vec<Utf8PathBuf>> {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn K32EnumProcessModules(
            process: isize,
            list: *mut isize,
            size: u32,
            used: *mut u32,
        ) -> i32;
        fn GetModuleFileNameW(module: isize, name: *mut u16, size: u32) -> u32;
    }
    const THIS_PROCESS: isize = -1;
    let mut modules = [0_isize; 4096];
    let mut bytes = 0;
    // SAFETY: `modules` has the size that is given, and `bytes` outlives the call.
    let done = unsafe {
        let size = size_of_val(&modules) as u32;
        K32EnumProcessModules(THIS_PROCESS, modules.as_mut_ptr(), size, &mut bytes)
    };
    ensure!(done != 0, "cannot list the loaded DLLs: {}", io::Error::last_os_error());
    let path_of = |module: &isize| {
        let mut name = vec![0; 1 << 15];
        // SAFETY: `name` has the length that is given.
        let length = unsafe { GetModuleFileNameW(*module, name.as_mut_ptr(), name.len() as u32) };
        String::from_utf16_lossy(&name[..length as usize]).into()
    };
    // The first is the program itself.
    Ok(modules.iter().take(bytes as usize / size_of::<isize>()).skip(1).map(path_of).collect())
}

pub fn available_memory() -> Option<u64> {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GlobalMemoryStatusEx(status: *mut u64) -> i32;
    }
    // Its own size, then the total and the available bytes of memory, of the commit limit, and others.
    let mut status = [64_u64, 0, 0, 0, 0, 0, 0, 0];
    // SAFETY: `status` has the size that it states.
    let done = unsafe { GlobalMemoryStatusEx(status.as_mut_ptr()) };
    (done != 0).then_some(status[2].min(status[4]))
}

pub fn was_killed_for_memory(status: ExitStatus) -> bool {
    const NO_MEMORY: u32 = 0xc000_0017;
    status.code() == Some(NO_MEMORY as i32)
}

pub fn change_time_and_inode(_metadata: &Metadata) -> Option<(i64, u64)> {
    None
}

/// The ctime in nanoseconds since 1970. NTFS keeps one, but only an open file tells it.
pub fn change_time(file: &Utf8Path) -> Option<i64> {
    use std::os::windows::io::{AsRawHandle, RawHandle};
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetFileInformationByHandleEx(
            file: RawHandle,
            class: i32,
            info: *mut i64,
            size: u32,
        ) -> i32;
    }
    const FILE_BASIC_INFO: i32 = 0;
    const TICKS_UNTIL_1970: i64 = 116_444_736_000_000_000;
    let file = File::open(file).ok()?;
    // The times of creation, access, writing and change, in ticks of 100 ns, and the attributes.
    let mut info = [0_i64; 5];
    // SAFETY: the handle is open, and `info` has the size that is given.
    let done = unsafe {
        GetFileInformationByHandleEx(file.as_raw_handle(), FILE_BASIC_INFO, info.as_mut_ptr(), 40)
    };
    (done != 0 && info[3] > TICKS_UNTIL_1970)
        .then(|| (info[3] - TICKS_UNTIL_1970).saturating_mul(100))
}

/// Whether two resolved paths name one thing. `\\?\` is ignored, since a long path has it and the
/// short ancestors of that path do not.
pub fn is_same_place(a: &Utf8Path, b: &Utf8Path) -> bool {
    let name = |path: &Utf8Path| path.as_str().trim_start_matches(r"\\?\").to_lowercase();
    name(a) == name(b)
}

pub fn symlink(target: &Utf8Path, link: &Utf8Path, is_folder: bool) -> io::Result<()> {
    use fs_err::os::windows::fs::{symlink_dir, symlink_file};
    if is_folder { symlink_dir(target, link) } else { symlink_file(target, link) }
}

/// Windows cannot swap two folders in one step.
pub fn exchange(_a: &Utf8Path, _b: &Utf8Path) -> io::Result<bool> {
    Ok(false)
}

/// Windows refuses to rename a folder that holds an open file, without saying which.
pub fn check_not_in_use(folder: &Utf8Path) -> Result<()> {
    for entry in files::list(folder)? {
        if entry.kind.is_dir() {
            check_not_in_use(&entry.path)?;
        } else if let Err(error) = File::options().read(true).share_mode(0).open(&entry.path)
            && error.raw_os_error() == Some(SHARING_VIOLATION)
        {
            bail!("another program has `{}` open", entry.path);
        }
    }
    Ok(())
}

/// Opens the file so that nobody can delete it while we have it open.
pub fn open_lock_file(path: &Utf8Path) -> io::Result<File> {
    let open = || {
        File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .share_mode(SHARE_READ_AND_WRITE)
            .open(path)
    };
    // It cannot be opened in the moment in which its last holder deletes it.
    for _ in 0..50 {
        match open() {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                std::thread::sleep(Duration::from_millis(10))
            }
            result => return result,
        }
    }
    open()
}

pub fn is_still_at(_file: &File, _path: &Utf8Path) -> bool {
    true
}

/// The removal fails while a waiter has the file open, as it should.
pub fn release_lock_file(file: File, path: &Utf8Path) {
    drop(file);
    let _ = std::fs::remove_file(path);
}

pub fn free_bytes(folder: &Utf8Path) -> Option<u64> {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetDiskFreeSpaceExW(
            folder: *const u16,
            available: *mut u64,
            total: *mut u64,
            free: *mut u64,
        ) -> i32;
    }
    let wide: Vec<u16> = folder.as_str().encode_utf16().chain([0]).collect();
    let mut available = 0;
    // SAFETY: the name ends in a NUL, `available` outlives the call, and the others may be null.
    let done = unsafe {
        GetDiskFreeSpaceExW(
            wide.as_ptr(),
            &mut available,
            std::ptr::null_mut(),
            std::ptr::null_mut(),
        )
    };
    (done != 0).then_some(available)
}

pub fn has_run_bit(_metadata: &Metadata) -> bool {
    false
}

pub fn is_noexec(_folder: &Utf8Path) -> bool {
    false
}

pub fn user_cache_folder() -> Option<Utf8PathBuf> {
    env::var("LOCALAPPDATA").map(Utf8PathBuf::from)
}

/// Splits a command at blanks outside double quotes. Backslashes belong to paths.
pub fn split_words(command: &str) -> Result<Vec<String>> {
    let mut quoted = false;
    let pieces = command.split(|c: char| {
        quoted ^= c == '"';
        c.is_whitespace() && !quoted
    });
    let words =
        pieces.filter(|piece| !piece.is_empty()).map(|piece| piece.replace('"', "")).collect();
    ensure!(!quoted, "`{command}` has a quote that is never closed");
    Ok(words)
}

pub fn quote(word: &str) -> String {
    if word.is_empty() || word.contains(' ') { format!("\"{word}\"") } else { word.into() }
}

/// A process and all that it starts. They are killed on drop, and when we are killed.
pub struct ProcessTree(Box<dyn ChildWrapper>);

impl ProcessTree {
    pub fn spawn(command: Command) -> io::Result<(Self, ChildStdout, ChildStderr)> {
        let mut child = CommandWrap::from(command).wrap(JobObject).wrap(KillOnDrop).spawn()?;
        let stdout = child.stdout().take();
        let (stdout, stderr) =
            stdout.zip(child.stderr().take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((Self(child), stdout, stderr))
    }

    /// Asks the first process alone: the job would wait for its stragglers too.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        let mut child = self.0.as_mut();
        for _wrapper in ["KillOnDrop", "JobObject"] {
            child = child.inner_mut();
        }
        child.try_wait()
    }

    /// Windows has no such request, but Ctrl-C has reached every process of the console already.
    pub fn ask_to_end(&mut self, _grace: Duration) {}
}
