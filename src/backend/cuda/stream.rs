//! The queue trait, on one CUDA stream.

use std::sync::Arc;

use super::alarm::Alarm;
use super::clock::Clock;
use super::driver::call;
use super::pinned::{Block, Staging};
use super::queue::Queue;
use super::replay::{Prepared, run_directly};
use super::ticket::Submitted;
use crate::backend::{self, Heap, HeapCopy, Launch, Ledger, Need, Opaque, Settings, Submission, Ticket};
use crate::error::Result;

pub struct Stream {
    queue: Arc<Queue>,
    staging: Staging,
    clock: Clock,
    pub alarm: Alarm,
}

impl Stream {
    pub fn new(queue: &Arc<Queue>, settings: &Settings) -> Result<Self> {
        let staging = Staging::new(queue.clone(), Ledger::new(settings.staging_budget));
        Ok(Self { queue: queue.clone(), staging, clock: Clock::default(), alarm: Alarm::new(queue)? })
    }
}

/// The address of `size` bytes in a heap. A stray one would fault, and end CUDA for the whole process.
pub fn address(heap: &Heap, offset: u64, size: u64) -> u64 {
    assert!(offset <= heap.size && size <= heap.size - offset, "a transfer lies outside its heap");
    heap.address + offset
}

impl backend::Queue for Stream {
    fn staging(&self) -> &Ledger {
        &self.staging.ledger
    }

    fn reserve(&self, need: Need) -> Result<()> {
        self.staging.reserve(need)
    }

    fn write(&self, heap: &Heap, offset: u64, data: &[u8]) -> Result<()> {
        let current = self.queue.enter_to_queue()?;
        self.queue.collect(&current);
        // SAFETY: `address` checks that the bytes lie in the heap.
        unsafe { self.staging.write(&current, address(heap, offset, data.len() as u64), data) }
    }

    fn clear(&self, heap: &Heap, offset: u64, size: u64) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        let (current, start) = (self.queue.enter()?, address(heap, offset, size));
        // SAFETY: the words lie in the heap, which is freed in stream order.
        unsafe { call!(current.driver, cuMemsetD32Async(start, 0, size as usize / 4, current.stream)) }
    }

    fn copy(&self, copy: &HeapCopy) -> Result<()> {
        let (current, size) = (self.queue.enter_to_queue()?, copy.size as usize);
        let (to, from) =
            (address(&copy.to, copy.to_offset, copy.size), address(&copy.from, copy.from_offset, copy.size));
        let host = |heap: &Heap, offset: u64| heap.raw.get::<Block>().host.0.wrapping_byte_add(offset as usize);
        // SAFETY: both ranges lie in their heaps, which are not freed before the stream has done with them.
        unsafe {
            if copy.to.on_host {
                call!(current.driver, cuMemcpyDtoHAsync_v2(host(&copy.to, copy.to_offset), from, size, current.stream))
            } else {
                call!(
                    current.driver,
                    cuMemcpyHtoDAsync_v2(to, host(&copy.from, copy.from_offset), size, current.stream)
                )
            }
        }
    }

    fn launch(&self, launches: &[Launch]) -> Result<()> {
        run_directly(&self.queue.enter_to_queue()?, launches, 0)
    }

    fn submit(&self, submission: &Submission<'_>) -> Result<Ticket> {
        let current = self.queue.enter_to_queue()?;
        self.queue.collect(&current);
        let block = self.staging.output(&current, submission.output_size)?;

        let replay = submission.replay.map(Opaque::get::<Prepared>);
        let stopwatch = replay.map(|replay| replay.run(&current, &self.clock, block.address)).transpose()?.flatten();
        run_directly(&current, submission.epilogue, block.address)?;
        for download in submission.downloads {
            assert!(download.output_offset + download.size <= submission.output_size, "a download exceeds the output");
            let from = address(&download.heap, download.offset, download.size);
            let to = block.host.0.wrapping_byte_add(download.output_offset as usize);
            // SAFETY: both ranges were just checked, and neither is freed before the stream has done with it.
            unsafe { call!(current.driver, cuMemcpyDtoHAsync_v2(to, from, download.size as usize, current.stream)) }?;
        }
        Ok(Submitted::ticket(block, submission.output_size, stopwatch, &self.staging.outputs))
    }

    fn tidy(&self) -> Result<()> {
        self.staging.tidy()?;
        if self.queue.has_retired() {
            self.queue.collect(&self.queue.enter()?);
        }
        Ok(())
    }

    fn start_cancelling(&self) {
        self.alarm.raise();
    }

    fn stop_cancelling(&self) -> Result<()> {
        self.alarm.lower()
    }

    fn is_idle(&self) -> bool {
        self.queue.enter().map_or(true, |current| current.is_idle())
    }
}
