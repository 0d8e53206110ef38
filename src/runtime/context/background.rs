//! The threads that plan and compile for a pool while its caller goes on. They are few, have a low priority, and end when
//! there is nothing to do.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex};

use super::core::Core;
use crate::backend::{Task, enter_drivers, is_low_priority};
use crate::error::Result;
use crate::parallel::CORES;

const MOST_THREADS: usize = 2;

/// Work that must hold nothing of the pool but its [`Core`], since the last of the pool's handles waits for it.
pub trait Job: Send + Sync {
    fn run(&self, core: &Core, leave: Leave<'_>);
}

/// A job asks this before each of its steps.
#[derive(Clone, Copy)]
pub struct Leave<'a> {
    cancels: &'a AtomicU64,
    /// Their number when the job was added.
    seen: u64,
}

impl Leave<'_> {
    /// Something to hold during the step, unless the job has been cancelled or the process is ending.
    pub fn ask(self) -> Option<impl Sized> {
        enter_drivers().filter(|_| self.cancels.load(Ordering::Relaxed) == self.seen)
    }
}

/// A job, and how many cancels there had been when it was added.
type Queued = (Weak<dyn Job>, u64);

#[derive(Default)]
struct Shared {
    /// The jobs that wait, and the number of threads.
    queue: Mutex<(VecDeque<Queued>, usize)>,
    has_ended: Condvar,
    cancels: AtomicU64,
}

pub struct Background {
    core: Arc<Core>,
    shared: Arc<Shared>,
}

impl Background {
    pub fn new(core: &Arc<Core>) -> Self {
        Self { core: core.clone(), shared: Arc::default() }
    }

    /// Runs a job in its turn, unless it has been dropped by then.
    pub fn add(&self, job: Weak<dyn Job>) -> Result<()> {
        let (jobs, threads) = &mut *self.shared.queue.lock();
        if *threads < MOST_THREADS.min(CORES.div_ceil(2)) {
            let (core, shared) = (self.core.clone(), self.shared.clone());
            Task::start_at_low_priority(move || work(core, &shared))?;
            *threads += 1;
        }
        jobs.retain(|(job, _)| job.strong_count() > 0);
        jobs.push_back((job, self.shared.cancels.load(Ordering::Relaxed)));
        Ok(())
    }

    /// Ends the jobs that have been added, each after the step that it is in.
    pub fn cancel(&self) {
        self.shared.cancels.fetch_add(1, Ordering::Relaxed);
    }
}

fn work(core: Arc<Core>, shared: &Shared) -> Result<()> {
    let mut queue = shared.queue.lock();
    while let Some((job, seen)) = queue.0.pop_front() {
        drop(queue);
        if let Some(job) = job.upgrade() {
            _ = crate::guard::catching(|| {
                job.run(&core, Leave { cancels: &shared.cancels, seen });
                Ok(())
            });
        }
        queue = shared.queue.lock();
    }
    // The pool still has it, and does not let go before this thread is counted out.
    drop(core);
    queue.1 -= 1;
    shared.has_ended.notify_all();
    Ok(())
}

/// After this no job calls the log or a driver, whose device the caller may be about to destroy.
impl Drop for Background {
    fn drop(&mut self) {
        self.cancel();
        if !is_low_priority() {
            self.shared.has_ended.wait_while(&mut self.shared.queue.lock(), |(_, threads)| *threads > 0);
        }
    }
}
