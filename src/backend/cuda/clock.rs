//! A stream's time in nanoseconds, which puts the timed runs on one axis.
//!
//! The driver only gives the time between two events, as an `f32` of milliseconds, which loses microseconds after some
//! seconds. So a run is compared with a recent *epoch*, and each epoch with the one before it.

use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUevent, CUevent_flags};
use parking_lot::Mutex;

use super::driver::{Raw, call};
use super::queue::{Current, Queue, Retired};
use crate::error::Result;

/// For how long runs share an epoch.
const EPOCH: Duration = Duration::from_secs(1);

/// An event that can be timed. It is the caller's to retire.
pub fn timed_event(current: &Current<'_>) -> Result<Raw<CUevent>> {
    let mut event = ptr::null_mut();
    // SAFETY: the context is current, and the pointer is to a live local.
    unsafe { call!(current.driver, cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DEFAULT as u32)) }?;
    Ok(Raw(event))
}

/// The nanoseconds from one live event to a later one. The stream has passed both.
pub fn between(current: &Current<'_>, earlier: Raw<CUevent>, later: Raw<CUevent>) -> Result<f64> {
    let mut milliseconds = 0.0;
    // SAFETY: the events are live, and the pointer is to a live local.
    unsafe { call!(current.driver, cuEventElapsedTime(&mut milliseconds, earlier.0, later.0)) }?;
    Ok(f64::from(milliseconds).max(0.0) * 1e6)
}

struct Recorded(Arc<Queue>, Raw<CUevent>);

impl Drop for Recorded {
    fn drop(&mut self) {
        self.0.retire(Retired::Event(self.1));
    }
}

#[derive(Clone)]
pub struct Epoch {
    event: Arc<Recorded>,
    made: Instant,
    /// The event of the epoch before it, and that one's time. The first is at time 0.
    before: Option<(Arc<Recorded>, u64)>,
}

impl Epoch {
    /// The time of a live event that the stream has passed, and that is not before its own.
    pub fn time_of(&self, current: &Current<'_>, event: Raw<CUevent>) -> Result<u64> {
        let since = |(earlier, time): &(Arc<Recorded>, u64)| {
            between(current, earlier.1, self.event.1).map(|gap| time + gap.round() as u64)
        };
        Ok(self.before.as_ref().map_or(Ok(0), since)? + between(current, self.event.1, event)?.round() as u64)
    }
}

#[derive(Default)]
pub struct Clock(Mutex<Option<Epoch>>);

impl Clock {
    /// The epoch for a run that is about to be queued.
    pub fn epoch(&self, queue: &Arc<Queue>, current: &Current<'_>) -> Result<Epoch> {
        let mut latest = self.0.lock();
        let before = match &*latest {
            Some(epoch) if epoch.made.elapsed() < EPOCH || !current.has_passed(epoch.event.1)? => {
                return Ok(epoch.clone());
            }
            Some(epoch) => Some((epoch.event.clone(), epoch.time_of(current, epoch.event.1)?)),
            None => None,
        };
        let event = Arc::new(Recorded(queue.clone(), timed_event(current)?));
        current.record(event.1)?;
        Ok(latest.insert(Epoch { event, made: Instant::now(), before }).clone())
    }
}
