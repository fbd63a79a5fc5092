//! Work on all cores.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, ScopedJoinHandle};

use anyhow::Result;

/// The results, in the order of `items`.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    spread(items.len(), &next, |index| work(&items[index]))
}

/// Like `map`, but starts nothing more after a failure. The error is that of the first item to have one.
pub fn try_map<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let results = spread(items.len(), &next, |index| {
        work(&items[index]).inspect_err(|_| next.store(items.len(), Ordering::Relaxed))
    });
    results.into_iter().collect()
}

fn spread<R: Send>(count: usize, next: &AtomicUsize, work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    let mut results: Vec<Option<R>> = (0..count).map(|_| None).collect();
    let slots = std::sync::Mutex::new(&mut results);
    on_all_cores(count, &|| {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            if index >= count {
                return;
            }
            let result = work(index);
            lock(&slots)[index] = Some(result);
        }
    });
    results.into_iter().flatten().collect()
}

// Not generic, so that the thread code is compiled once.
fn on_all_cores(most: usize, worker: &(dyn Fn() + Sync)) {
    let cores = if most > 1 { thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    thread::scope(|scope| {
        for _ in 1..cores.min(most) {
            // Without a further thread the work is only slower.
            let _ = thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
}

/// Runs two things at once.
pub fn join<A, B: Send>(here: impl FnOnce() -> A, beside: impl FnOnce() -> B + Send) -> (A, B) {
    thread::scope(|scope| {
        let other: ScopedJoinHandle<'_, B> = scope.spawn(beside);
        (here(), other.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

/// A poisoned lock means that a panic is already on its way up.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
