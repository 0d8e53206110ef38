//! The events between the launches of a timed replay.
//!
//! They are nodes of its graph, so the host queues nothing between two of them. Each run in flight has its own set.

use std::sync::Arc;
use std::{mem, ptr};

use cudarc::driver::sys::{CUevent, CUevent_flags};
use parking_lot::Mutex;

use super::driver::{Raw, call};
use super::queue::{Current, Queue, Retired};
use crate::error::Result;
use crate::reserve::{Reserve, try_list_of_ok};

const WHAT: &str = "the launches' times";

/// One replay's sets of events that no ticket holds. They last as long as its graph, which refers to them.
///
/// Only the stream records them, so one can be handed out again while its last run is still going.
pub struct Stopwatches {
    queue: Arc<Queue>,
    events: usize,
    idle: Mutex<Vec<Vec<Raw<CUevent>>>>,
}

impl Stopwatches {
    pub fn new(queue: &Arc<Queue>, launches: usize) -> Arc<Self> {
        Arc::new(Self { queue: queue.clone(), events: launches + 1, idle: Mutex::default() })
    }

    /// The set that was given back last, which the graph may hold already.
    pub fn take(self: &Arc<Self>, current: &Current<'_>) -> Result<Stopwatch> {
        let mut watch = Stopwatch { events: self.idle.lock().pop().unwrap_or_default(), home: self.clone() };
        let lacking = self.events - watch.events.len();
        watch.events.room_for(lacking, WHAT)?;
        while watch.events.len() < self.events {
            let mut event = ptr::null_mut();
            // SAFETY: the context is current, and the pointer is to a live local.
            unsafe { call!(current.driver, cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DEFAULT as u32)) }?;
            watch.events.push(Raw(event));
        }
        Ok(watch)
    }
}

impl Drop for Stopwatches {
    fn drop(&mut self) {
        self.idle.get_mut().drain(..).flatten().for_each(|event| self.queue.retire(Retired::Event(event)));
    }
}

/// The events of one run: one before the first launch, and one after each.
pub struct Stopwatch {
    pub events: Vec<Raw<CUevent>>,
    home: Arc<Stopwatches>,
}

impl Stopwatch {
    /// The nanoseconds between neighbouring events, once the run has finished.
    pub fn read(&self, current: &Current<'_>) -> Result<Vec<f64>> {
        let between = |pair: &[Raw<CUevent>]| {
            let mut milliseconds = 0.0;
            // SAFETY: the events are live, and the pointer is to a live local.
            unsafe { call!(current.driver, cuEventElapsedTime(&mut milliseconds, pair[0].0, pair[1].0)) }?;
            Ok(f64::from(milliseconds).max(0.0) * 1e6)
        };
        try_list_of_ok(self.events.windows(2).map(between), WHAT)
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        self.home.idle.lock().push(mem::take(&mut self.events));
    }
}
