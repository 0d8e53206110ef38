//! An allocator that counts allocations, and fails the one that it is told to.

#![allow(dead_code, reason = "each suite uses a part")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone, Copy)]
struct Watch {
    /// Only allocations of this many bytes or more count.
    least: usize,
    made: usize,
    doomed: usize,
    /// Whether an allocation counts. It may allocate.
    filter: fn() -> bool,
}

thread_local! {
    static OWN: Cell<Option<Watch>> = const { Cell::new(None) };
    static IS_FILTERING: Cell<bool> = const { Cell::new(false) };
}
/// The watch over all threads, and whether there is one.
static SHARED: Mutex<Option<Watch>> = Mutex::new(None);
static IS_SHARED: AtomicBool = AtomicBool::new(false);

impl Watch {
    fn sees(&self, size: usize) -> bool {
        size >= self.least && !IS_FILTERING.replace(true) && ((self.filter)(), IS_FILTERING.set(false)).0
    }

    /// Counts an allocation, and tells whether it is to fail.
    fn count(&mut self) -> bool {
        self.made += 1;
        self.made - 1 == self.doomed
    }
}

fn is_doomed(size: usize) -> bool {
    if let Some(mut watch) = OWN.get() {
        return watch.sees(size) && (watch.count(), OWN.set(Some(watch))).0;
    }
    let shared = IS_SHARED.load(Ordering::SeqCst).then(|| *SHARED.lock().unwrap()).flatten();
    shared.is_some_and(|watch| watch.sees(size)) && SHARED.lock().unwrap().as_mut().is_some_and(Watch::count)
}

struct Failing;

#[global_allocator]
static ALLOCATOR: Failing = Failing;

// SAFETY: every call fails, or goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Failing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises carry over.
        if is_doomed(layout.size()) { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises carry over.
        unsafe { System.dealloc(block, layout) }
    }
}

fn watching<T>(watch: Watch, work: impl FnOnce() -> T) -> (T, usize) {
    OWN.set(Some(watch));
    (work(), OWN.take().unwrap().made)
}

/// For a test that has its process to itself.
fn watching_all<T>(watch: Watch, work: impl FnOnce() -> T) -> (T, usize) {
    *SHARED.lock().unwrap() = Some(watch);
    IS_SHARED.store(true, Ordering::SeqCst);
    let outcome = work();
    IS_SHARED.store(false, Ordering::SeqCst);
    (outcome, SHARED.lock().unwrap().take().unwrap().made)
}

/// How many of the allocations that any thread makes during `work` pass `filter`.
pub fn allocations_anywhere(filter: fn() -> bool, work: impl FnOnce()) -> usize {
    watching_all(Watch { least: 0, made: 0, doomed: usize::MAX, filter }, work).1
}

/// Runs `work`, and fails its allocation of number `doomed` among those of `least` bytes or more. Tells whether there
/// was one.
pub fn failing<T>(least: usize, doomed: usize, work: impl FnOnce() -> T) -> (T, bool) {
    let (outcome, made) = watching(Watch { least, made: 0, doomed, filter: || true }, work);
    (outcome, made > doomed)
}

/// The same among those of every thread that pass `filter`.
pub fn failing_anywhere<T>(least: usize, doomed: usize, filter: fn() -> bool, work: impl FnOnce() -> T) -> (T, bool) {
    let (outcome, made) = watching_all(Watch { least, made: 0, doomed, filter }, work);
    (outcome, made > doomed)
}
