//! The host memory that writes and outputs pass through.
//!
//! wgpu stages small writes itself, in a new buffer each. Large ones go through a belt of buffers that are kept.

use std::mem;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;
use wgpu::{Buffer, BufferUsages, CommandBuffer, MapMode, PollType, Queue, SubmissionIndex};

use super::bind::{Binder, Memory};
use super::vulkan;
use crate::backend::bulk::{self, MOST_BLOCKS, Stretch, Target, UPLOAD_BLOCK};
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
    /// Where it is, if it stays mapped without wgpu's knowing. It then counts as mapped while the device is not reading it.
    lasting: Option<Target>,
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
        Ok(Block {
            memory: self.binder.allocate(label, size, usage)?,
            state,
            lasting: None,
            _charge: self.ledger.charge(size),
        })
    }

    /// A block for writes that the device is not reading. wgpu would put a new one in the card's memory if it could, and
    /// the host writes that at about half the speed of the bus. Small ones gain too little to go round wgpu.
    fn upload_block(&self, size: u64) -> Result<Block> {
        const LABEL: &str = "an upload";
        if let Some(block) = self.belt.lock().take(Block::is_mapped) {
            return Ok(block);
        }
        let on_host = |device: &_| (size >= UPLOAD_BLOCK).then(|| vulkan::host_buffer(device, LABEL, size)).flatten();
        let Some((buffer, start)) = self.binder.gpu.attempt(on_host)? else {
            return self.block(LABEL, size, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC);
        };
        let (memory, state) = (self.binder.adopt(buffer), Arc::new(AtomicU8::new(MAPPED)));
        Ok(Block { memory, state, lasting: Some(Target(start.as_ptr())), _charge: self.ledger.charge(size) })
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

    /// Sends some blocks' worth from the start of `data`, with `part` bytes in each, and gives their bytes.
    fn send_blocks(&self, to: &Buffer, start: u64, data: &[u8], part: usize) -> Result<usize> {
        let (gpu, size) = (&self.binder.gpu, self.belt.lock().block_size);
        // It also learns which blocks are free.
        let is_idle = || Ok(gpu.poll(PollType::Poll)?.is_some_and(|status| status.is_queue_empty()));
        is_idle()?;
        let mut blocks = SmallVec::<[_; MOST_BLOCKS]>::from_iter([self.upload_block(size)?]);
        let (count, most) = bulk::portion(data.len(), part, blocks[0].lasting.map(|_| is_idle))?;
        for _ in 1..count {
            blocks.push(self.upload_block(size)?);
        }
        let are_lasting = blocks.iter().all(|block| block.lasting.is_some());
        let data = &data[..if are_lasting { most } else { count * part }];

        let (mut views, mut targets) = (SmallVec::<[_; MOST_BLOCKS]>::new(), SmallVec::<[_; MOST_BLOCKS]>::new());
        for block in &blocks {
            let view = block.lasting.is_none().then(|| block.memory.buffer.get_mapped_range_mut(..));
            let mut view = view.transpose().map_err(|fault| error!(Device, "{fault}"))?;
            targets
                .extend(view.as_mut().map(|it| Target(it.slice(..).as_raw_element_ptr().as_ptr())).or(block.lasting));
            views.push(view);
        }
        let send = |Stretch { block, bytes, offset }| {
            drop(views[block].take());
            self.send(&blocks[block], bytes.start as u64..bytes.end as u64, bytes.end == part, (to, start + offset))
        };
        let is_free = |block: usize| is_idle().map(|_| blocks[block].is_mapped());
        // SAFETY: each block is mapped until it is sent. Only lasting ones are sent in stretches, or filled again.
        unsafe { bulk::fill((&targets, part), data, are_lasting, send, is_free) }?;
        self.belt.lock().put_back(blocks, data.len() / part);
        Ok(data.len())
    }

    /// Copies some bytes of an upload block in a submission of their own. After the last, it is to be mapped again.
    fn send(&self, block: &Block, bytes: Range<u64>, is_last: bool, (to, offset): (&Buffer, u64)) -> Result<()> {
        if block.lasting.is_none() {
            block.unmap();
        }
        let mut encoder = self.binder.gpu.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(&block.memory.buffer, bytes.start, to, offset, bytes.end - bytes.start);
        self.submit(Some(encoder.finish()))?;
        if block.lasting.is_none() {
            block.map(MapMode::Write, block.memory.buffer.size());
        } else if is_last {
            let state = block.state.clone();
            state.store(WAITING, Ordering::Release);
            self.queue.on_submitted_work_done(move || state.store(MAPPED, Ordering::Release));
        }
        Ok(())
    }

    pub fn write(&self, to: &Buffer, mut offset: u64, data: &[u8]) -> Result<()> {
        let (mut whole_blocks, rest) = self.belt.lock().divide(data);
        let size = self.belt.lock().block_size;
        while !whole_blocks.is_empty() {
            let sent = self.send_blocks(to, offset, whole_blocks, size as usize)?;
            (offset, whole_blocks) = (offset + sent as u64, &whole_blocks[sent..]);
        }
        if rest.is_empty() {
            return Ok(());
        } else if rest.len() as u64 >= size / 4 && !self.ledger.has_budget() {
            // A budget has counted only the bytes, and not the rest of the block.
            return self.send_blocks(to, offset, rest, rest.len()).map(drop);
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
