//! The host memory that writes and outputs pass through.
//!
//! wgpu stages small writes itself, in a new buffer each. Large ones go through a belt of buffers that are kept.

use std::mem;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;
use wgpu::{Buffer, BufferUsages, CommandBuffer, MapMode, PollType, Queue, SubmissionIndex};

use super::bind::{Binder, Memory};
use crate::backend::bulk::{self, MOST_BLOCKS, Target, UPLOAD_BLOCK};
use crate::backend::staging::{Belt, Charge, Ledger, Need, Shelf};
use crate::error::{Result, error};

/// The most bytes of small writes that wgpu is left to hold before they are submitted. Each counts for a page more.
const MOST_UNSUBMITTED: u64 = 32 << 20;

const UNMAPPED: u8 = 0;
const WAITING: u8 = 1;
const MAPPED: u8 = 2;
const FAILED: u8 = 3;

/// A buffer that the host can map.
pub struct Block {
    pub memory: Memory,
    state: Arc<AtomicU8>,
    _charge: Charge,
}

impl Block {
    /// Asks for its first `size` bytes to be mapped, unless that has been done. A later poll does it.
    pub fn map(&self, mode: MapMode, size: u64) {
        if self.state.compare_exchange(UNMAPPED, WAITING, Ordering::AcqRel, Ordering::Acquire).is_ok() {
            let state = self.state.clone();
            let done = move |outcome: std::result::Result<(), _>| {
                state.store(if outcome.is_ok() { MAPPED } else { FAILED }, Ordering::Release);
            };
            self.memory.buffer.map_async(mode, ..size, done);
        }
    }

    /// Whether mapping it succeeded, once that is known.
    pub fn mapping(&self) -> Option<bool> {
        Some(self.state.load(Ordering::Acquire)).filter(|&state| state >= MAPPED).map(|state| state == MAPPED)
    }

    fn is_mapped(&self) -> bool {
        self.mapping() == Some(true)
    }

    /// Tells whether the device can use it now.
    pub fn unmap(&self) -> bool {
        if self.is_mapped() {
            self.memory.buffer.unmap();
            self.state.store(UNMAPPED, Ordering::Release);
        }
        self.state.load(Ordering::Acquire) == UNMAPPED
    }
}

pub struct Staging {
    binder: Arc<Binder>,
    queue: Queue,
    pub ledger: Arc<Ledger>,
    /// The small writes since the last submission, and their number.
    unsubmitted: Mutex<(Charge, u64)>,
    belt: Mutex<Belt<Block>>,
    pub outputs: Arc<Mutex<Shelf<Block>>>,
}

impl Staging {
    /// A device that is `on_cpu` blocks a submission until the one before it has ended, so it gets few.
    pub fn new(binder: Arc<Binder>, queue: Queue, ledger: Arc<Ledger>, on_cpu: bool) -> Self {
        let belt = Mutex::new(Belt::new(ledger.block_size(if on_cpu { MOST_UNSUBMITTED } else { UPLOAD_BLOCK })));
        Self { binder, queue, unsubmitted: Mutex::new((ledger.charge(0), 0)), ledger, belt, outputs: Arc::default() }
    }

    fn block(&self, label: &str, size: u64, usage: BufferUsages) -> Result<Block> {
        let state = Arc::new(AtomicU8::new(if usage.contains(BufferUsages::MAP_WRITE) { MAPPED } else { UNMAPPED }));
        Ok(Block { memory: self.binder.allocate(label, size, usage)?, state, _charge: self.ledger.charge(size) })
    }

    /// A block for a submission's output, which kernels can write too.
    pub fn output(&self, size: u64) -> Result<Block> {
        let (idle, most) = (self.outputs.lock().take(size), self.binder.gpu.device.limits().max_buffer_size);
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST | BufferUsages::STORAGE;
        idle.map_or_else(|| self.block("results", self.ledger.output_size(size).min(most.max(size)), usage), Ok)
    }

    pub fn reserve(&self, need: Need) -> Result<()> {
        let lacks_output = || need.output > 0 && !self.outputs.lock().has(need.output);
        let output = self.ledger.output_size(need.output);
        let admitted = || self.ledger.admits(need.uploads + if lacks_output() { output } else { 0 }, need);
        if !admitted() {
            self.flush()?;
        }
        if !admitted() {
            self.belt.lock().blocks.retain(|block| block.mapping().is_none());
        }
        if !admitted() {
            *self.outputs.lock() = Shelf::default();
        }
        if !admitted() {
            return self.ledger.refuse(need.uploads + output + need.later);
        }
        if lacks_output() {
            let block = self.output(need.output)?;
            self.outputs.lock().put(block.memory.buffer.size(), block);
        }
        Ok(())
    }

    /// Submits the small writes so far, and has wgpu let go of what it has finished with.
    pub fn flush(&self) -> Result<()> {
        if self.unsubmitted.lock().1 > 0 {
            self.submit(None)?;
        }
        self.binder.gpu.poll(PollType::Poll).map(drop)
    }

    /// Submits the small writes so far, and then `commands`.
    pub fn submit(&self, commands: Option<CommandBuffer>) -> Result<SubmissionIndex> {
        let mut unsubmitted = self.unsubmitted.lock();
        let writes = (unsubmitted.1 > 0).then(|| mem::replace(&mut *unsubmitted, (self.ledger.charge(0), 0)));
        drop(unsubmitted);
        let index = self.queue.submit(commands);
        writes.into_iter().for_each(|writes| self.queue.on_submitted_work_done(move || drop(writes)));
        self.belt.lock().age(Block::is_mapped);
        self.binder.gpu.check()?;
        index.ok_or_else(|| error!(Device, "the device refused the submission; create a new pool"))
    }

    fn count(&self, bytes: u64) -> Result<()> {
        let mut unsubmitted = self.unsubmitted.lock();
        unsubmitted.0.add(bytes);
        unsubmitted.1 += 1;
        let is_much = unsubmitted.0.bytes() + 4096 * unsubmitted.1 >= MOST_UNSUBMITTED;
        drop(unsubmitted);
        if is_much { self.submit(None).map(drop) } else { self.binder.gpu.check() }
    }

    /// Divides data evenly among as few blocks of a `size` as hold them, and sends each in a submission of its own.
    fn send_blocks(&self, to: &Buffer, offset: u64, data: &[u8], size: u64) -> Result<()> {
        let (gpu, usage) = (&self.binder.gpu, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC);
        let (mut blocks, mut targets) = (SmallVec::<[_; MOST_BLOCKS]>::new(), SmallVec::<[_; MOST_BLOCKS]>::new());
        gpu.poll(PollType::Poll)?;
        let count = (data.len() as u64).div_ceil(size);
        let part = data.len() as u64 / count;
        for _ in 0..count {
            let ready = self.belt.lock().take(Block::is_mapped);
            let block = ready.map_or_else(|| self.block("an upload", size, usage), Ok)?;
            let mut view = block.memory.buffer.get_mapped_range_mut(..).map_err(|fault| error!(Device, "{fault}"))?;
            targets.push(Target(view.slice(..).as_raw_element_ptr().as_ptr()));
            blocks.push(Some((view, block)));
        }
        let send = |index: usize, _| {
            let (view, block) = blocks[index].take().expect("a block is sent once");
            drop(view);
            block.unmap();
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(&block.memory.buffer, 0, to, offset + index as u64 * part, part);
            self.submit(Some(encoder.finish()))?;
            block.map(MapMode::Write, size);
            self.belt.lock().blocks.push_back(block);
            Ok(())
        };
        // SAFETY: each view has `size` bytes, and lives until its block is sent.
        unsafe { bulk::fill(&targets, data, false, send) }
    }

    pub fn write(&self, to: &Buffer, offset: u64, data: &[u8]) -> Result<()> {
        let (whole_blocks, rest) = self.belt.lock().divide(data);
        let size = self.belt.lock().block_size;
        let most = bulk::most_bytes(size as usize);
        for (start, part) in (offset..).step_by(most).zip(whole_blocks.chunks(most)) {
            self.send_blocks(to, start, part, size)?;
        }
        let offset = offset + whole_blocks.len() as u64;
        if rest.is_empty() {
            return Ok(());
        } else if rest.len() as u64 >= size / 4 && !self.ledger.has_budget() {
            // A budget has counted only the bytes, and not the rest of the block.
            return self.send_blocks(to, offset, rest, size);
        }
        self.queue.write_buffer(to, offset, rest);
        self.count(rest.len() as u64)
    }

    pub fn clear_by_command(&self, buffer: &Buffer, offset: u64, size: u64) -> Result<()> {
        let mut encoder = self.binder.gpu.device.create_command_encoder(&Default::default());
        encoder.clear_buffer(buffer, offset, Some(size));
        self.submit(Some(encoder.finish())).map(drop)
    }

    /// A clear command runs after the small writes of its submission, so it gets one to itself if zeros cannot be staged.
    pub fn clear(&self, buffer: &Buffer, offset: u64, size: u64) -> Result<()> {
        if !self.ledger.admits(size, Need::default()) {
            return self.clear_by_command(buffer, offset, size);
        }
        if let Some(mut zeros) =
            NonZeroU64::new(size).and_then(|size| self.queue.write_buffer_with(buffer, offset, size))
        {
            zeros.slice(..).fill(0);
        }
        self.count(size)
    }
}
