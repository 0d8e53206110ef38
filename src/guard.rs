//! Keeps panics and deep recursion away from the caller's thread.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, set_hook, take_hook};
use std::sync::Once;
use std::thread;

use crate::error::{Result, error};

/// Enough for the deepest source that parsing lets through. Only the pages that get used cost memory.
const PARSER_STACK: usize = 256 << 20;

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, turning a panic into an error without printing it.
pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    if !thread::panicking() {
        HOOK.call_once(|| {
            // A Rust program that links sinter shares this hook, and its own panics are still its to report.
            let previous = take_hook();
            set_hook(Box::new(move |info| {
                if !CATCHING.get() {
                    previous(info);
                }
            }));
        });
    }
    let outer = CATCHING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    outcome.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        Err(error!(Internal, "internal error: {}; please report this", text.unwrap_or("a panic")))
    })
}

/// Runs `work` on a new thread with a stack for naga's parsers. It must not call a driver on that thread.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let (mut work, mut outcome) = (Some(work), None);
    run_on_large_stack(&mut || outcome = work.take().map(catching))?;
    outcome.expect("the thread has done the work")
}

/// It is not generic, since each kind of thread takes 5 KB of the library.
fn run_on_large_stack(work: &mut (dyn FnMut() + Send)) -> Result<()> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("sinter parser".to_owned()).stack_size(PARSER_STACK);
        let worker = builder.spawn_scoped(scope, work);
        let worker =
            worker.map_err(|fault| error!(Memory, "starting a thread with a {PARSER_STACK}-byte stack: {fault}"))?;
        worker.join().map_err(|_| error!(Internal, "internal error: a thread died"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn a_panic_becomes_an_error() {
        let fault = on_large_stack(|| -> Result<()> { panic!("lost {}", 42) }).unwrap_err();
        assert_eq!(fault.kind, ErrorKind::Internal);
        assert!(fault.message.contains("lost 42"), "{fault}");
    }
}
