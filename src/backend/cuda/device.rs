//! The device trait on CUDA.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::compiler::Compiler;
use super::driver::{Card, Driver, call};
use super::heaps::Heaps;
use super::images::CudaImages;
use super::interop::Sharing;
use super::pinned::Block;
use super::probe;
use super::queue::Queue;
use super::replay::Prepared;
use super::stream::{Stream, address};
use super::writer;
use crate::backend::{
    self, Code, Device, DeviceInfo, Heap, HeapCopy, Images, Interop, Opaque, Queue as _, Replay, Settings, Timestamps,
    Trim, Work,
};
use crate::error::{Result, bail};
use crate::kernel::{CudaLanguage, Program};

pub struct CudaDevice {
    card: &'static Card,
    compiler: Arc<Compiler>,
    queue: Arc<Queue>,
    heaps: Arc<Heaps>,
    images: CudaImages,
    stream: Stream,
    sharing: Sharing,
}

impl CudaDevice {
    pub fn open(driver: &'static Driver, compiler: Compiler, card: &'static Card, settings: &Settings) -> Result<Self> {
        let queue = Arc::new(Queue::new(driver, card, settings)?);
        let heaps = Heaps::new(&queue, card.info.memory);
        Ok(Self {
            card,
            compiler: Arc::new(compiler),
            sharing: Sharing(queue.clone(), card.info.uuid),
            images: CudaImages(heaps.clone()),
            heaps,
            stream: Stream::new(&queue, settings)?,
            queue,
        })
    }

    fn of(device: &dyn Device) -> Option<&Self> {
        (device as &dyn Any).downcast_ref()
    }
}

impl Device for CudaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.card.info
    }

    fn allocate(&self, size: u64) -> Result<Heap> {
        let heap = self.heaps.allocate(size)?;
        self.stream.clear(&heap, 0, size)?;
        Ok(heap)
    }

    fn allocate_on_host(&self, size: u64) -> Result<Heap> {
        // Few sizes, so that blocks can be used again.
        let block = Block::for_stream(&self.queue, size.next_multiple_of(size.next_power_of_two() / 8), None)?;
        Ok(Heap { address: block.address, raw: Opaque::new(block), size, on_host: true })
    }

    fn compile(&self, program: &Program) -> Result<Opaque> {
        self.compiler.compile(&self.queue, program)
    }

    fn code(&self, program: &Program) -> Result<Code> {
        Ok(match program.native.as_ref().map(|native| &native.code) {
            Some(own) if own.language == CudaLanguage::Ptx => Code::Ptx(own.source.clone()),
            Some(own) => Code::Cuda(own.source.clone()),
            None => Code::Cuda(writer::write(program)?.text),
        })
    }

    fn prepare(&self, mut replay: Replay) -> Result<Opaque> {
        let has_loops = replay.nodes.iter().any(|node| matches!(node.work, Work::Loop(_)));
        if has_loops && (replay.timestamps == Timestamps::Serial || !self.card.info.target.has_loops) {
            bail!(Internal, "a loop is in a serial replay, or reached a device without loops");
        }
        let loop_test = has_loops.then(|| self.compiler.loop_test(&self.queue)).transpose()?;
        self.stream.alarm.give_to(&mut replay.nodes);
        Prepared::new(&self.queue, replay, loop_test.map(|test| (test, self.stream.alarm.address()))).map(Opaque::new)
    }

    fn optimise(&self, replay: &Opaque) {
        _ = replay.get::<Prepared>().instantiate(&self.queue);
    }

    fn queue(&self) -> &dyn backend::Queue {
        &self.stream
    }

    fn interop(&self) -> &dyn Interop {
        &self.sharing
    }

    fn images(&self) -> Option<&dyn Images> {
        Some(&self.images)
    }

    fn probe_peer(&self, from: &dyn Device) -> bool {
        let Some(peer) = Self::of(from) else { return false };
        // Opening a pool to a peer can change what copies into that pool do, so the way back is opened before the
        // test too, and not only by the probe of the opposite direction.
        _ = peer.queue.reach(&self.queue);
        self.queue.reach(&peer.queue).unwrap_or(false) && probe::delivers(self, from).unwrap_or(false)
    }

    fn pull(&self, from: &dyn Device, copies: &[HeapCopy]) -> Result<()> {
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

    fn trim(&self, how: Trim) -> Result<()> {
        if self.queue.has_retired() {
            let patience = if let Trim::All { patience } = how { patience } else { Duration::ZERO };
            self.queue.release_finished(&self.queue.enter()?, patience);
        }
        self.heaps.trim(how)
    }

    fn health(&self) -> Result<()> {
        self.queue.enter()?.has_ended().map(drop)
    }
}
