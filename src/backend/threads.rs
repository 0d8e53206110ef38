//! The threads on which sinter calls drivers.
//!
//! NVIDIA's drivers for Linux hold a record for every thread that has ever compiled or submitted, and Vulkan's searches
//! the list once for each record as the process exits. For 80,000 threads that takes minutes. So a process that has opened
//! such a driver *keeps* these threads for later work. In any other they end with their work.

use std::cell::Cell;
use std::process;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{Result, error};
use crate::guard::catching;

/// Enough to lower and compile the deepest kernel. Only the pages that get used cost memory.
const STACK: usize = 256 << 20;

type Job = Box<dyn FnOnce() + Send>;
type Idle = Mutex<Vec<(u32, Sender<Job>)>>;

static ARE_KEPT: AtomicBool = AtomicBool::new(false);
/// Each with the process that it is in, since a fork copies the list and not the threads. A thread ends when nothing can
/// send it a job.
static IDLE: Idle = Mutex::new(Vec::new());
/// Those of low priority, which takes a privilege to raise again.
static IDLE_AT_LOW_PRIORITY: Idle = Mutex::new(Vec::new());

thread_local! {
    static IS_LOW: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is one that [`Task::start_at_low_priority`] has started.
pub fn is_low_priority() -> bool {
    IS_LOW.get()
}

/// Makes this thread give way to the host program's. If the system refuses, it runs as before.
fn lower_priority() {
    IS_LOW.set(true);
    #[cfg(target_os = "linux")]
    // SAFETY: it takes only numbers. On Linux the calling thread alone is changed.
    unsafe {
        libc::nice(10);
    }
    #[cfg(target_vendor = "apple")]
    // SAFETY: it takes only numbers.
    unsafe {
        libc::pthread_set_qos_class_self_np(libc::qos_class_t::QOS_CLASS_UTILITY, 0);
    }
    #[cfg(windows)]
    {
        // SAFETY: these are the signatures in the Windows headers, and both are safe with any numbers.
        #[link(name = "kernel32")]
        unsafe extern "system" {
            safe fn GetCurrentThread() -> isize;
            safe fn SetThreadPriority(thread: isize, priority: i32) -> i32;
        }
        const LOWEST: i32 = -2;
        SetThreadPriority(GetCurrentThread(), LOWEST);
    }
}

/// Is called when one of NVIDIA's drivers opens a device.
pub fn keep_threads() {
    // Elsewhere the library can be unloaded from under a thread.
    ARE_KEPT.store(cfg!(target_os = "linux"), Ordering::Relaxed);
}

/// Work that has a thread to itself. It goes on if this is dropped.
pub struct Task<T> {
    /// The result, and whether the thread is kept.
    outcome: Receiver<(Result<T>, bool)>,
    /// Present if the thread was started for it.
    thread: Option<JoinHandle<()>>,
}

impl<T: Send + 'static> Task<T> {
    /// Never waits for other work. A panic becomes an error.
    pub fn start(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Self> {
        Self::start_among(&IDLE, work)
    }

    /// The same on a thread of low priority, which also makes its calls of drivers itself.
    pub fn start_at_low_priority(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Self> {
        Self::start_among(&IDLE_AT_LOW_PRIORITY, || {
            (!is_low_priority()).then(lower_priority);
            work()
        })
    }

    fn start_among(threads: &'static Idle, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Self> {
        let idle = threads.lock().pop().filter(|(owner, _)| *owner == process::id());
        let (jobs, thread) = idle.map_or_else(new_thread, |(_, jobs)| Ok((jobs, None)))?;
        let ((report, outcome), later_jobs) = (channel(), jobs.clone());
        _ = jobs.send(Box::new(move || {
            let (result, is_kept) = (catching(work), ARE_KEPT.load(Ordering::Relaxed));
            // Before the report, so that the caller's next task finds it.
            threads.lock().extend(is_kept.then(|| (process::id(), later_jobs)));
            _ = report.send((result, is_kept));
        }));
        Ok(Self { outcome, thread })
    }

    pub fn join(self) -> Result<T> {
        self.join_within(Duration::MAX)
    }

    /// If `timeout` passes first, the work goes on.
    pub fn join_within(self, timeout: Duration) -> Result<T> {
        let (result, is_kept) = self.outcome.recv_timeout(timeout).map_err(|cause| match cause {
            RecvTimeoutError::Timeout => error!(Timeout, "a thread has not ended after {timeout:?}"),
            RecvTimeoutError::Disconnected => error!(Internal, "internal error: a thread died"),
        })?;
        if let Some(thread) = self.thread.filter(|_| !is_kept) {
            _ = thread.join();
        }
        result
    }
}

fn new_thread() -> Result<(Sender<Job>, Option<JoinHandle<()>>)> {
    let (jobs, inbox) = channel::<Job>();
    let builder = thread::Builder::new().name("sinter driver".to_owned()).stack_size(STACK);
    let thread = builder.spawn(|| inbox.into_iter().for_each(|job| job()));
    Ok((jobs, Some(thread.map_err(|fault| error!(Memory, "starting a thread with a {STACK}-byte stack: {fault}"))?)))
}

/// Runs `work` on one of these threads, and waits for it.
pub fn on_driver_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    if is_low_priority() { catching(work) } else { Task::start(work)?.join() }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::collections::HashSet;
    use std::sync::{Arc, Barrier};

    use super::*;

    #[test]
    fn kept_threads_are_used_again_even_after_a_panic() {
        keep_threads();
        let mut threads = HashSet::new();
        for _ in 0..5000 {
            threads.insert(on_driver_thread(|| Ok(thread::current().id())).unwrap());
            assert!(on_driver_thread(|| -> Result<()> { panic!("lost") }).unwrap_err().message.contains("lost"));
        }
        // Other tests share the threads.
        assert!(threads.len() < 1000, "{}", threads.len());
    }

    #[test]
    fn no_task_waits_for_another() {
        keep_threads();
        let all = Arc::new(Barrier::new(8));
        let tasks = [(); 8].map(|()| all.clone()).map(|all| Task::start(move || Ok(all.wait().is_leader())).unwrap());
        assert_eq!(tasks.into_iter().map(|task| u32::from(task.join().unwrap())).sum::<u32>(), 1);
    }

    #[test]
    fn a_thread_from_before_a_fork_gets_no_work() {
        let (jobs, inbox) = channel();
        IDLE.lock().push((process::id() + 1, jobs));
        let task = Task::start(|| Ok(7)).unwrap();
        assert!(inbox.try_recv().is_err());
        assert_eq!(task.join().unwrap(), 7);
    }
}
