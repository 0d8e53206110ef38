//! What a pool tells of its work: lines for the caller's log, and the slices of a trace.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard, RwLock};
use serde_json::Value;

/// The most slices in a trace. Later ones are counted and left out.
const MOST_SLICES: usize = 1 << 20;

/// How much a line of the log matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Something that takes time, such as a compile.
    Info,
    /// Something that makes frames slower than they could be, or a failure of a device.
    Warning,
}

/// Receives the lines of a pool's log, on any thread. It must not call sinter.
pub type Log = Arc<dyn Fn(Level, &str) + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Track {
    /// A device's launches, and its runs. Both have the times of its own clock.
    Device(usize),
    Runs(usize),
    Submits,
    Transfers,
    Planning,
    Compiling,
}

pub struct Slice {
    pub track: Track,
    pub name: String,
    pub start: Instant,
    pub length: Duration,
    pub details: Value,
}

#[derive(Default)]
pub struct Slices {
    /// Each with the number that it had when it was added.
    pub list: Vec<(usize, Slice)>,
    /// How many did not fit in the trace, or in memory.
    pub left_out: u64,
}

#[derive(Default)]
pub struct Diagnostics {
    log: RwLock<Option<Log>>,
    is_tracing: AtomicBool,
    slices: Mutex<Slices>,
}

impl Diagnostics {
    pub fn new(log: Option<Log>) -> Self {
        Self { log: log.into(), ..Self::default() }
    }

    /// Ends the log. A backlog may outlast its pool, and the caller's function need not.
    pub fn close(&self) {
        *self.log.write() = None;
    }

    pub fn log(&self, level: Level, line: fmt::Arguments<'_>) {
        self.log.read().iter().for_each(|log| log(level, &line.to_string()));
    }

    pub fn is_tracing(&self) -> bool {
        self.is_tracing.load(Ordering::Relaxed)
    }

    /// Tells whether it was tracing before.
    pub fn set_tracing(&self, is_tracing: bool) -> bool {
        self.is_tracing.swap(is_tracing, Ordering::Relaxed)
    }

    /// The time, if a trace wants it.
    pub fn now(&self) -> Option<Instant> {
        self.is_tracing().then(Instant::now)
    }

    /// Adds a slice from a time that [`Self::now`] gave until now.
    pub fn span(&self, start: Option<Instant>, track: Track, name: impl FnOnce() -> String) {
        if let Some(start) = start {
            self.add(Slice { track, name: name(), start, length: start.elapsed(), details: Value::Null });
        }
    }

    pub fn add(&self, slice: Slice) {
        let Slices { list, left_out } = &mut *self.slices();
        if list.len() < MOST_SLICES && list.try_reserve(1).is_ok() {
            list.push((list.len(), slice))
        } else {
            *left_out += 1
        }
    }

    pub fn slices(&self) -> MutexGuard<'_, Slices> {
        self.slices.lock()
    }
}
