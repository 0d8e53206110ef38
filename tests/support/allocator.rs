//! An allocator that counts a thread's allocations, and fails the one that it is told to.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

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
    static WATCH: Cell<Option<Watch>> = const { Cell::new(None) };
}

struct Failing;

#[global_allocator]
static ALLOCATOR: Failing = Failing;

// SAFETY: every call fails, or goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Failing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if let Some(watch) = WATCH.take() {
            let counts = layout.size() >= watch.least && (watch.filter)();
            WATCH.set(Some(Watch { made: watch.made + usize::from(counts), ..watch }));
            if counts && watch.made == watch.doomed {
                return std::ptr::null_mut();
            }
        }
        // SAFETY: the caller's promises carry over.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises carry over.
        unsafe { System.dealloc(block, layout) }
    }
}

fn watching<T>(watch: Watch, work: impl FnOnce() -> T) -> (T, usize) {
    WATCH.set(Some(watch));
    (work(), WATCH.take().unwrap().made)
}

/// How many of the allocations that `work` makes on this thread pass `filter`.
pub fn allocations_where(filter: fn() -> bool, work: impl FnOnce()) -> usize {
    watching(Watch { least: 0, made: 0, doomed: usize::MAX, filter }, work).1
}

/// Runs `work`, and fails its allocation of number `doomed` among those of `least` bytes or more. Tells whether there
/// was one.
pub fn failing<T>(least: usize, doomed: usize, work: impl FnOnce() -> T) -> (T, bool) {
    let (outcome, made) = watching(Watch { least, made: 0, doomed, filter: || true }, work);
    (outcome, made > doomed)
}
