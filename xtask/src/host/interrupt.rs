//! Stopping on an *interrupt*: Ctrl-C, SIGTERM, or the loss of the terminal.
//!
//! An interrupt only sets a flag. Whatever waits or loops for long calls [`check`], which then
//! fails, so the task unwinds as after any other error: child processes are ended, scratch and
//! staged files are removed as they are dropped, and what has been published stays.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

/// How long a wait goes on before it looks at the flag again.
pub const POLL: Duration = Duration::from_millis(20);

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// Sets the flag. It does nothing else, so a signal handler may call it.
pub fn request() {
    REQUESTED.store(true, Ordering::Relaxed);
}

pub fn check() -> Result<()> {
    ensure!(
        !REQUESTED.load(Ordering::Relaxed),
        "interrupted by Ctrl-C or a signal\nfinished work is kept; run the same command again"
    );
    Ok(())
}

/// Runs `work` on a thread that an interrupt abandons. This is for reading that cannot call
/// [`check`], such as waiting on a pipe, and it must leave nothing to clean up.
pub fn abandoning<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || _ = sender.send(work()))?;
    loop {
        match receiver.recv_timeout(POLL) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) => check()?,
            Err(RecvTimeoutError::Disconnected) => bail!("a thread ended without a result"),
        }
    }
}
