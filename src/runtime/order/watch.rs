//! The threads that keep a pool of several devices going while its caller does other things.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::queue::Queue;
use crate::backend::{Task, enter_drivers};
use crate::error::Result;
use crate::guard::catching;

/// The longest that a watcher holds up the release of its pool.
const PATIENCE: Duration = Duration::from_millis(20);

/// One thread for each device. Dropping this ends them, once the backlog has gone to the devices.
pub struct Watchers {
    queue: Arc<Mutex<Queue>>,
    stop: Arc<AtomicBool>,
    tasks: Mutex<Vec<Task<()>>>,
}

impl Watchers {
    pub fn start(queue: &Arc<Mutex<Queue>>, devices: usize) -> Result<Self> {
        let mut watchers = Self { queue: queue.clone(), stop: Arc::default(), tasks: Mutex::default() };
        for device in 0..devices {
            let (queue, stop) = (queue.clone(), watchers.stop.clone());
            let task = Task::start(move || watch(&queue, device, &stop));
            watchers.tasks.get_mut().push(task.map_err(|fault| fault.at(format_args!("device {device}")))?);
        }
        Ok(watchers)
    }
}

fn watch(queue: &Mutex<Queue>, device: usize, stop: &AtomicBool) -> Result<()> {
    let mut queue = queue.lock();
    let changed = queue.lines.changed.clone();
    while !stop.load(Ordering::Relaxed) || !queue.is_clear() {
        let Some(ticket) = queue.lines.oldest_watched(device) else {
            changed.wait(&mut queue);
            continue;
        };
        let Some(_leave) = enter_drivers() else { break };
        // A submission that failed has ended too, and whoever waits for it is told why.
        let wait = || catching(|| ticket.wait(PATIENCE)).unwrap_or(true).then(Instant::now);
        if let Some(end) = MutexGuard::unlocked(&mut queue, wait) {
            if queue.lines.oldest_watched(device).is_some_and(|oldest| oldest.is(&ticket)) {
                queue.lines.ended(device, end);
            }
            queue.advance();
        }
    }
    Ok(())
}

impl Drop for Watchers {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let queue = self.queue.lock();
        let is_clear = queue.is_clear();
        queue.lines.changed.notify_all();
        drop(queue);
        self.tasks.get_mut().drain(..).filter(|_| is_clear).for_each(|task| _ = task.join());
    }
}
