//! Telling when a submission has ended.
//!
//! Recording an event costs half as much as a launch. The last submission needs none, since it has ended when the
//! stream is idle. So its event is recorded only if more is queued while somebody may still want to wait for it.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cudarc::driver::sys::CUevent;
use parking_lot::Mutex;

use super::clock::Epoch;
use super::driver::Raw;
use super::pinned::Block;
use super::queue::Current;
use super::timing::Stopwatch;
use crate::backend::staging::Shelf;
use crate::backend::wait::poll_until;
use crate::backend::{Pending, Ticket, Timings, ticket};
use crate::error::Result;

/// How far a stream's submissions have got. They are numbered from 1.
#[derive(Default)]
pub struct Marks {
    /// The last one's number, and its event while that may yet be needed.
    last: Mutex<(u64, Option<Raw<CUevent>>)>,
    /// The latest whose event has been recorded, and the latest that is known to have ended.
    recorded: AtomicU64,
    ended: AtomicU64,
}

impl Marks {
    /// The number of the next submission, which ends after all that has been queued so far.
    pub fn next(&self) -> u64 {
        self.last.lock().0 + 1
    }

    /// Whether a wait has seen that submission end, or a later one.
    pub fn has_ended(&self, number: u64) -> bool {
        self.ended.load(Ordering::Acquire) >= number
    }

    /// To be called before anything that may take long is queued.
    pub fn close(&self, current: &Current<'_>) -> Result<()> {
        let (number, event) = &mut *self.last.lock();
        if let Some(event) = event.take().filter(|_| !self.has_ended(*number)) {
            current.record(event)?;
            self.recorded.store(*number, Ordering::Release);
        }
        Ok(())
    }
}

pub struct Submitted {
    /// Present until the drop.
    block: Option<Block>,
    number: u64,
    size: usize,
    stopwatch: Option<(Stopwatch, Epoch)>,
    outputs: Arc<Mutex<Shelf<Block>>>,
}

impl Submitted {
    /// The ticket for what has just been queued, which puts `size` bytes in `block`.
    pub fn ticket(
        block: Block,
        size: u64,
        stopwatch: Option<(Stopwatch, Epoch)>,
        outputs: &Arc<Mutex<Shelf<Block>>>,
    ) -> Ticket {
        let mut last = block.queue.marks.last.lock();
        *last = (last.0 + 1, Some(block.event));
        let (number, size, outputs) = (last.0, size as usize, outputs.clone());
        drop(last);
        ticket(Self { block: Some(block), number, size, stopwatch, outputs })
    }

    fn block(&self) -> &Block {
        self.block.as_ref().expect("a live ticket has its block")
    }

    fn has_ended(&self) -> bool {
        self.block().queue.marks.has_ended(self.number)
    }
}

impl Pending for Submitted {
    fn wait(&self, timeout: Duration) -> Result<bool> {
        if self.has_ended() {
            return Ok(true);
        }
        let (current, marks) = (self.block().queue.enter()?, &self.block().queue.marks);
        let ready = poll_until(timeout, || {
            // In this order: a submission that had ended is passed over when a later one's event is recorded.
            let is_recorded = marks.recorded.load(Ordering::Acquire) >= self.number;
            match (self.has_ended(), is_recorded) {
                (true, _) => Ok(true),
                (false, true) => current.has_passed(self.block().event),
                (false, false) => current.has_ended(),
            }
        })?;
        if ready {
            marks.ended.fetch_max(self.number, Ordering::AcqRel);
        }
        Ok(ready)
    }

    fn output(&self) -> &[u8] {
        assert!(self.has_ended(), "the output of an unfinished submission was asked for");
        if self.size == 0 {
            return &[];
        }
        // SAFETY: the block has at least `size` bytes, and the device has finished with it until the ticket's drop.
        unsafe { slice::from_raw_parts(self.block().host.0.cast(), self.size) }
    }

    fn timings(&self) -> Result<Timings> {
        assert!(self.has_ended(), "the timings of an unfinished submission were asked for");
        self.stopwatch
            .as_ref()
            .map_or(Ok(Timings::default()), |(watch, epoch)| watch.read(&self.block().queue.enter()?, epoch))
    }
}

impl Drop for Submitted {
    fn drop(&mut self) {
        let Some(block) = self.block.take() else { return };
        let mut last = block.queue.marks.last.lock();
        if last.0 == self.number {
            last.1 = None;
        }
        drop(last);
        self.outputs.lock().put_back(block.size, block);
    }
}
