//! The events after the launches of a timed replay.
//!
//! They are nodes of its graph, so the host queues nothing between two of them. Each run in flight has its own set. An event
//! tells only when a launch has ended, so its start is taken to be the end of the last one that it waits for.

use std::mem;
use std::sync::Arc;

use cudarc::driver::sys::CUevent;
use parking_lot::Mutex;

use super::clock::{Epoch, between, timed_event};
use super::driver::Raw;
use super::queue::{Current, Queue, Retired};
use crate::backend::{Node, Replay, Timestamps, Timings, Work};
use crate::error::Result;
use crate::reserve::{Reserve, try_list_of, try_list_of_ok};

const WHAT: &str = "the launches' times";

/// One replay's sets of events that no ticket holds. They last as long as its graph, which refers to them.
///
/// Only the stream records them, so one can be handed out again while its last run is still going.
pub struct Stopwatches {
    queue: Arc<Queue>,
    /// For each node: whether it has an event, and the nodes that it waits for.
    nodes: Vec<(bool, Vec<u32>)>,
    events: usize,
    idle: Mutex<Vec<Vec<Raw<CUevent>>>>,
}

impl Stopwatches {
    pub fn new(queue: &Arc<Queue>, replay: &Replay) -> Result<Arc<Self>> {
        let node = |(index, node): (usize, &Node)| {
            let after = match replay.timestamps {
                Timestamps::Serial => Vec::from_iter((index as u32).checked_sub(1)),
                _ => try_list_of(node.after.iter().copied(), WHAT)?,
            };
            Ok((!matches!(node.work, Work::Join), after))
        };
        let nodes = try_list_of_ok(replay.nodes.iter().enumerate().map(node), WHAT)?;
        let events = 1 + nodes.iter().filter(|node| node.0).count();
        Ok(Arc::new(Self { queue: queue.clone(), nodes, events, idle: Mutex::default() }))
    }

    /// The set that was given back last, which the graph may hold already.
    pub fn take(self: &Arc<Self>, current: &Current<'_>) -> Result<Stopwatch> {
        let mut watch = Stopwatch { events: self.idle.lock().pop().unwrap_or_default(), home: self.clone() };
        let lacking = self.events - watch.events.len();
        watch.events.room_for(lacking, WHAT)?;
        while watch.events.len() < self.events {
            watch.events.push(timed_event(current)?);
        }
        Ok(watch)
    }
}

impl Drop for Stopwatches {
    fn drop(&mut self) {
        self.idle.get_mut().drain(..).flatten().for_each(|event| self.queue.retire(Retired::Event(event)));
    }
}

/// The events of one run: one before the first launch, and one after each launch or loop.
pub struct Stopwatch {
    pub events: Vec<Raw<CUevent>>,
    home: Arc<Stopwatches>,
}

impl Stopwatch {
    /// What they say, once the run has finished. It was queued in an `epoch`.
    pub fn read(&self, current: &Current<'_>, epoch: &Epoch) -> Result<Timings> {
        let (first, mut ends, mut spans) = (self.events[0], Vec::<f64>::new(), Vec::new());
        ends.room_for(self.home.nodes.len(), WHAT)?;
        spans.room_for(self.events.len(), WHAT)?;
        for (has_event, after) in &self.home.nodes {
            let start = after.iter().map(|&earlier| ends[earlier as usize]).fold(0.0, f64::max);
            let end =
                if *has_event { between(current, first, self.events[1 + spans.len()])?.max(start) } else { start };
            spans.extend(has_event.then_some([start, end]));
            ends.push(end);
        }
        Ok(Timings { origin: epoch.time_of(current, first)?, spans })
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        self.home.idle.lock().push(mem::take(&mut self.events));
    }
}
