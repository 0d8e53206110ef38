//! Waiting for a submission, and mapping its output.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wgpu::{BufferView, MapMode, PollType, SubmissionIndex};

use super::alarm::Receipt;
use super::block::Block;
use super::health::Watched;
use super::timing::durations;
use crate::backend::Pending;
use crate::backend::staging::Shelf;
use crate::backend::wait::poll_until;
use crate::error::Result;

/// How long one wait in the driver lasts. wgpu holds a lock meanwhile, which other threads' calls may need.
const WAIT_SLICE: Duration = Duration::from_millis(2);

/// wgpu maps it only once somebody has waited for it. So the block of a run that is released early can be used again.
pub struct Output {
    /// Present until the drop.
    block: Option<Block>,
    size: u64,
    view: OnceLock<BufferView>,
    home: Arc<Mutex<Shelf<Block>>>,
}

impl Output {
    pub fn new(block: Block, size: u64, home: &Arc<Mutex<Shelf<Block>>>) -> Self {
        Self { block: Some(block), size, view: OnceLock::new(), home: home.clone() }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        drop(self.view.take());
        if let Some(block) = self.block.take().filter(Block::unmap) {
            self.home.lock().put_back(block.memory.buffer.size(), block);
        }
    }
}

pub struct Submitted {
    pub gpu: Watched,
    pub receipt: Option<Receipt>,
    pub index: SubmissionIndex,
    pub output: Option<Output>,
    /// How many of the mapped bytes are the caller's. The rest are timestamps.
    pub size: usize,
    /// The nanoseconds in one tick of those.
    pub period: f32,
    /// Whether the device needs the CPU that polling would take.
    pub on_cpu: bool,
}

impl Submitted {
    /// Only for a submission that has ended.
    fn mapped(&self) -> &[u8] {
        let Some(Output { block: Some(block), size, view, .. }) = &self.output else { return &[] };
        match &block.lasting {
            // SAFETY: the block has that many bytes, and the device has finished with them until the ticket's drop.
            Some(memory) => unsafe { std::slice::from_raw_parts(memory.start(), *size as usize) },
            None => view.get().map_or(&[], |view| view),
        }
    }

    /// Whether the output can be read, given that the submission has ended.
    fn has_output(&self) -> Result<bool> {
        let Some(output @ Output { block: Some(block @ Block { lasting: None, .. }), .. }) = &self.output else {
            return Ok(true);
        };
        block.map(MapMode::Read, output.size);
        if block.mapping().is_none() {
            self.gpu.poll(PollType::Poll)?;
        }
        // Another thread's poll may have taken the callback, and be about to run it.
        let Some(mapped) = block.mapping() else { return Ok(false) };
        match block.memory.buffer.get_mapped_range(..output.size) {
            Ok(view) if mapped => _ = output.view.set(view),
            _ => self.gpu.fail("the results could not be mapped".to_owned()),
        }
        self.gpu.check().map(|()| true)
    }
}

impl Pending for Submitted {
    fn wait(&self, timeout: Duration) -> Result<bool> {
        let start = Instant::now();
        poll_until(timeout, || {
            let slice =
                if self.on_cpu { timeout.saturating_sub(start.elapsed()).min(WAIT_SLICE) } else { Duration::ZERO };
            let how = PollType::Wait { submission_index: Some(self.index.clone()), timeout: Some(slice) };
            if self.gpu.poll(how)?.is_none() {
                return Ok(false);
            }
            self.receipt.as_ref().map_or(Ok(()), Receipt::check)?;
            self.has_output()
        })
    }

    fn output(&self) -> &[u8] {
        &self.mapped()[..self.size]
    }

    fn timings(&self) -> Result<Vec<f64>> {
        durations(&self.mapped()[self.size..], self.period)
    }
}
