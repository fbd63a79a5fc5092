//! Spreading work over the processor's cores.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::Result;

use super::interrupt;
use crate::ui::Progress;

/// Runs `work` on each item, and returns the results in the order of `items`.
/// A failure or an interrupt starts nothing more. The error is that of the first item to have one.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    map_on(cores(), items, work)
}

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Like [`map`], on so many threads.
pub fn map_on<T: Sync, R: Send>(
    threads: usize,
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let results = Mutex::new(Vec::from_iter(items.iter().map(|_| None)));
    let worker = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return };
            let result = interrupt::check().and_then(|()| work(item));
            if result.is_err() {
                next.store(items.len(), Ordering::Relaxed);
            }
            lock(&results)[index] = Some(result);
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads.min(items.len()) {
            // If the system refuses a further thread, the work is only slower.
            let _ = thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    lock(&results).drain(..).flatten().collect()
}

/// Like [`map`], with a progress bar that is headed `verb`.
pub fn map_with_progress<T: Sync, R: Send>(
    verb: &'static str,
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let progress = Progress::start(verb, items.len());
    map(items, |item| work(item).inspect(|_| progress.advance()))
}

/// Runs two things at once, the first on this thread.
pub fn join<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    thread::scope(|scope| {
        let second = scope.spawn(second);
        (first(), second.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

/// Locks a mutex even if it is poisoned, since the panic that poisoned it is already being raised.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
