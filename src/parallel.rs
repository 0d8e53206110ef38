//! Spreads work over short-lived threads.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Asking the system reads several files.
pub static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// Calls `work` with each number below `count`, on up to `most` threads, the caller's among them.
pub fn in_parallel(count: usize, most: usize, work: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let drain = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&it| it < count).for_each(&work);
    };
    if count.min(most) < 2 {
        return drain();
    }
    thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        for _ in 1..CORES.min(count).min(most) {
            _ = thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
}
