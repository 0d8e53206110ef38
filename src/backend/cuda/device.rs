//! The device trait, on one stream.

use std::any::Any;
use std::slice;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::compiler::Compiler;
use super::driver::{Card, Driver, call};
use super::launch;
use super::pinned::{Block, Outputs, Staging};
use super::probe;
use super::queue::{Current, Queue};
use super::replay::Prepared;
use super::timing::Stopwatch;
use crate::backend::wait::poll_until;
use crate::backend::{Device, DeviceInfo, Heap, Opaque, PeerCopy, Replay, Submission, Ticket, Work};
use crate::error::{ErrorKind, Result, bail};
use crate::kernel::Program;

pub struct CudaDevice {
    card: &'static Card,
    compiler: Compiler,
    queue: Arc<Queue>,
    staging: Mutex<Staging>,
    outputs: Arc<Mutex<Outputs>>,
}

impl CudaDevice {
    pub fn open(driver: &'static Driver, compiler: Compiler, card: &'static Card) -> Result<Self> {
        let queue = Queue::new(driver, card.handle)?;
        Ok(Self { card, compiler, queue: Arc::new(queue), staging: Mutex::default(), outputs: Arc::default() })
    }

    fn of(device: &dyn Device) -> Option<&Self> {
        (device as &dyn Any).downcast_ref()
    }

    fn out_of_memory<T>(current: &Current<'_>, size: u64) -> Result<T> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the context is current, and the pointers are to live locals.
        unsafe { call!(current.driver, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        bail!(
            Memory,
            "there is no room for {size} more bytes: {free} of {total} are free; use fewer or smaller buffers"
        )
    }
}

/// The address of `size` bytes in a heap. A stray one would fault, and end CUDA for the whole process.
fn address(heap: &Heap, offset: u64, size: u64) -> u64 {
    assert!(offset <= heap.size && size <= heap.size - offset, "a transfer lies outside its heap");
    heap.address + offset
}

impl Device for CudaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.card.info
    }

    fn allocate(&self, size: u64) -> Result<Heap> {
        let current = self.queue.enter()?;
        if size > self.card.info.memory {
            return Self::out_of_memory(&current, size);
        }
        let (mut address, pool) = (0, self.queue.memory.0);
        // SAFETY: the context is current, and the pointer is to a live local.
        match unsafe {
            call!(current.driver, cuMemAllocFromPoolAsync(&mut address, size as usize, pool, current.stream))
        } {
            Err(error) if error.kind == ErrorKind::Memory => return Self::out_of_memory(&current, size),
            result => result?,
        }
        let heap = Heap { raw: Opaque::new(Allocation { queue: self.queue.clone(), address }), size, address };
        self.clear(&heap, 0, size)?;
        Ok(heap)
    }

    fn compile(&self, program: &Program) -> Result<Opaque> {
        self.compiler.compile(&self.queue, program)
    }

    fn prepare(&self, replay: Replay) -> Result<Opaque> {
        let has_loops = replay.nodes.iter().any(|node| matches!(node.work, Work::Loop(_)));
        if has_loops && (replay.timed || !self.card.info.target.has_loops) {
            bail!(Internal, "a loop is in a timed replay, or reached a device without loops");
        }
        let loop_test = has_loops.then(|| self.compiler.loop_test(&self.queue)).transpose()?;
        Ok(Opaque::new(Mutex::new(Prepared::new(&self.queue, replay, loop_test)?)))
    }

    fn write(&self, heap: &Heap, offset: u64, data: &[u8]) -> Result<()> {
        let current = self.queue.enter()?;
        self.queue.collect(&current);
        // SAFETY: `address` checks that the bytes lie in the heap.
        unsafe { self.staging.lock().write(&self.queue, &current, address(heap, offset, data.len() as u64), data) }
    }

    fn clear(&self, heap: &Heap, offset: u64, size: u64) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        let (current, start) = (self.queue.enter()?, address(heap, offset, size));
        // SAFETY: the words lie in the heap, which is freed in stream order.
        unsafe { call!(current.driver, cuMemsetD32Async(start, 0, size as usize / 4, current.stream)) }
    }

    fn submit(&self, submission: &Submission<'_>) -> Result<Box<dyn Ticket>> {
        let current = self.queue.enter()?;
        self.staging.lock().trim(&current)?;
        self.queue.collect(&current);
        let size = submission.output_size as usize;
        let block = self.outputs.lock().take(&self.queue, &current, size)?;

        for launch in submission.prologue {
            launch::run(&current, launch)?;
        }
        let stopwatch = match submission.replay {
            Some(replay) => replay.get::<Mutex<Prepared>>().lock().run(&current, block.address)?,
            None => None,
        };
        for download in submission.downloads {
            assert!(download.output_offset + download.size <= submission.output_size, "a download exceeds the output");
            let from = address(&download.heap, download.offset, download.size);
            let to = block.host.0.wrapping_byte_add(download.output_offset as usize);
            // SAFETY: both ranges were just checked, and neither is freed before the stream has done with it.
            unsafe { call!(current.driver, cuMemcpyDtoHAsync_v2(to, from, download.size as usize, current.stream)) }?;
        }
        block.record(&current)?;
        let outputs = self.outputs.clone();
        Ok(Box::new(CudaTicket { block: Some(block), size, stopwatch, finished: OnceLock::new(), outputs }))
    }

    fn probe_peer(&self, from: &dyn Device) -> bool {
        let Some(peer) = Self::of(from) else { return false };
        // Opening a pool to a peer can change what copies into that pool do, so the way back is opened before the
        // test too, and not only by the probe of the opposite direction.
        _ = peer.queue.reach(&self.queue);
        self.queue.reach(&peer.queue).unwrap_or(false) && probe::delivers(self, from).unwrap_or(false)
    }

    fn pull(&self, from: &dyn Device, copies: &[PeerCopy]) -> Result<()> {
        let Some(peer) = Self::of(from) else {
            bail!(Internal, "{} was asked for a direct copy from {}, which is not on CUDA", self.info(), from.info());
        };
        let current = self.queue.enter()?;
        self.queue.follow(&peer.queue)?;
        let queued = copies.iter().filter(|copy| copy.size > 0).try_for_each(|copy| {
            let to = address(&copy.to, copy.to_offset, copy.size);
            let from = address(&copy.from, copy.from_offset, copy.size);
            // SAFETY: both ranges lie in their heaps, which are freed in stream order, and so after the copy.
            unsafe { call!(current.driver, cuMemcpyDtoDAsync_v2(to, from, copy.size as usize, current.stream)) }
        });
        // Even after a failure, the peer must not free what the copies before it read.
        queued.and(peer.queue.follow(&self.queue))
    }

    fn is_idle(&self) -> bool {
        self.queue.enter().map_or(true, |current| current.is_idle())
    }
}

/// The memory of a heap.
struct Allocation {
    queue: Arc<Queue>,
    address: u64,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Ok(current) = self.queue.enter() {
            // SAFETY: all work that uses the memory is ahead of this in the stream.
            unsafe { (current.driver.api.cuMemFreeAsync)(self.address, current.stream) };
        }
    }
}

struct CudaTicket {
    /// Present until the drop.
    block: Option<Block>,
    size: usize,
    stopwatch: Option<Stopwatch>,
    /// The timings, if any, once the submission is known to have finished.
    finished: OnceLock<Vec<f64>>,
    outputs: Arc<Mutex<Outputs>>,
}

impl CudaTicket {
    fn block(&self) -> &Block {
        self.block.as_ref().expect("a live ticket has its block")
    }
}

impl Ticket for CudaTicket {
    fn wait(&self, timeout: Duration) -> Result<bool> {
        if self.finished.get().is_some() {
            return Ok(true);
        }
        let current = self.block().queue.enter()?;
        let ready = poll_until(timeout, || self.block().is_ready(&current))?;
        if ready {
            _ = self.finished.set(self.stopwatch.as_ref().map_or(Ok(Vec::new()), |watch| watch.read(&current))?);
        }
        Ok(ready)
    }

    fn output(&self) -> &[u8] {
        assert!(self.finished.get().is_some(), "the output of an unfinished submission was asked for");
        if self.size == 0 {
            return &[];
        }
        // SAFETY: the block has at least `size` bytes, and the device has finished with it until the ticket's drop.
        unsafe { slice::from_raw_parts(self.block().host.0.cast(), self.size) }
    }

    fn timings(&self) -> Vec<f64> {
        self.finished.get().expect("the timings of an unfinished submission were asked for").clone()
    }
}

impl Drop for CudaTicket {
    fn drop(&mut self) {
        if let Some(block) = self.block.take() {
            self.outputs.lock().put(block);
        }
    }
}
