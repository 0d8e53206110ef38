//! The device and queue traits, on any of the graphics APIs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::alarm::{Alarm, Receipt};
use super::api::{Api, Location};
use super::bind::Context;
use super::command::{Action, Dispatch};
use super::queue::Queue;
use super::recorded::Recordings;
use super::replay::Prepared;
use super::staging::Staging;
use super::submit::Submitted;
use crate::backend::cache::CacheFolder;
use crate::backend::wait::poll_until;
use crate::backend::{
    self, Built, Code, Device, DeviceInfo, DeviceKind, Engine, Heap, HeapCopy, Images, Interop, Launch, Ledger, Need,
    Opaque, Replay, Settings, Submission, Ticket, Timestamps, Trim, ticket,
};
use crate::error::{ErrorKind, Result, bail};
use crate::kernel::{Program, Recipe};

/// What differs between the APIs, beside [`Api`].
pub trait Platform: Api {
    fn interop(gpu: &Gpu<Self>) -> &dyn Interop;

    /// [`Device::build`] in a pool that has a cache folder.
    fn build_cached(gpu: &Gpu<Self>, _folder: &Arc<CacheFolder>, recipe: &Recipe) -> Result<Built> {
        Built::afresh(gpu, recipe)
    }

    /// As [`Device::code`].
    fn code(gpu: &Gpu<Self>, _program: &Program) -> Result<Code> {
        bail!(Unsupported, "wgpu keeps the code for {} to itself; use a CUDA or Vulkan device", gpu.info)
    }

    /// Only for a device that has any.
    fn images(_gpu: &Gpu<Self>) -> Option<&dyn Images> {
        None
    }

    /// Only for a device that is adopted.
    fn engine(_gpu: &Gpu<Self>) -> Option<&dyn Engine> {
        None
    }

    /// Only for a device that is adopted: waits for every submission that the driver has taken.
    fn drain(&self) {}

    /// Takes back the device of a pool that has closed.
    fn keep(self: Arc<Self>, _info: &DeviceInfo) {}
}

pub struct Gpu<A: Platform> {
    pub info: DeviceInfo,
    pub context: Arc<Context<A>>,
    pub queue: Arc<Queue<A>>,
    /// Present on the host program's device.
    pub recordings: Option<Arc<Recordings<A>>>,
    cache_folder: Option<Arc<CacheFolder>>,
    /// Whether opening it made a device in the driver.
    is_new: bool,
}

impl<A: Platform> Gpu<A> {
    pub fn new(api: Arc<A>, info: DeviceInfo, settings: &Settings, is_new: bool) -> Result<Self> {
        let context = Context::new(api, info.target.max_binding_size);
        let staging = Staging::new(context.clone(), Ledger::new(settings.staging_budget), info.target.max_buffer_size);
        let alarm = info.target.loop_limit.map(|_| Alarm::new(&context)).transpose()?;
        let queue = Arc::new(Queue::new(context.clone(), staging, alarm));
        let recordings = context.traits.is_adopted.then(|| Recordings::new(queue.clone())).transpose()?;
        if info.kind == DeviceKind::Software && !context.traits.is_adopted {
            super::jit::start_compiler(&queue);
        }
        Ok(Self { info, context, queue, recordings, cache_folder: settings.cache_folder.clone(), is_new })
    }

    /// The heap of the alarm, on a device that has one.
    pub fn alarm(&self) -> Option<&Heap> {
        self.queue.alarm.as_ref().map(|alarm| &alarm.heap)
    }

    /// To be called before each run.
    pub fn receipt(&self) -> Result<Option<Receipt>> {
        let enrol = |alarm: &Arc<Alarm>| {
            alarm.enrol(backend::Queue::is_idle(self), |bytes| self.queue.write(&alarm.heap, 0, bytes))
        };
        self.queue.alarm.as_ref().map(enrol).transpose()
    }

    /// Lets go of what the device has finished with, and tells whether that is everything.
    fn retire(&self) -> Result<bool> {
        let recordings = self.recordings.as_ref().map_or(Ok(true), |all| all.retire().map(|()| all.is_empty()))?;
        Ok(self.queue.retire(&mut self.queue.state())? && recordings)
    }
}

impl<A: Platform> Drop for Gpu<A> {
    fn drop(&mut self) {
        if let Some(recordings) = &self.recordings {
            recordings.close();
            self.context.api.drain();
        } else if self.retire().unwrap_or(false) {
            self.context.api.clone().keep(&self.info);
        } else {
            // The device may still be using what the queue holds.
            std::mem::forget(self.queue.clone());
        }
    }
}

impl<A: Platform> Device for Gpu<A> {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, size: u64) -> Result<Heap> {
        let heap = self.context.allocate(size, Location::Device, || None)?;
        self.queue.clear(&heap, 0, size).map(|()| heap)
    }

    fn allocate_on_host(&self, size: u64) -> Result<Heap> {
        self.context.allocate(size, Location::Host, || None)
    }

    fn compile(&self, program: &Program) -> Result<Opaque> {
        // Metal and Direct3D get no programs with images.
        #[cfg(debug_assertions)]
        if program.module.global_variables.iter().all(|(_, it)| it.space != naga::AddressSpace::Handle) {
            crate::kernel::check_writers(program)?;
        }
        self.context.compile(program, self.alarm())
    }

    fn code(&self, program: &Program) -> Result<Code> {
        A::code(self, program)
    }

    fn build(&self, recipe: &Recipe) -> Result<Built> {
        match &self.cache_folder {
            Some(folder) => A::build_cached(self, folder, recipe),
            None => Built::afresh(self, recipe),
        }
    }

    fn prepare(&self, replay: Replay) -> Result<Opaque> {
        if replay.timestamps != Timestamps::None && self.context.traits.timestamp_period.is_none() {
            bail!(Unsupported, "{} has no timestamps, so launches cannot be timed; use another device", self.info);
        }
        let upload = |bytes: &[u8]| {
            let heap = self.context.allocate(bytes.len() as u64, Location::Device, || None)?;
            self.queue.write(&heap, 0, bytes).map(|()| heap)
        };
        Prepared::new(&self.context, replay, upload).map(Opaque::new)
    }

    fn optimise(&self, replay: &Opaque) {
        let replay = replay.get::<Prepared<A>>();
        replay.is_hot.store(self.context.traits.can_reuse_commands && replay.timing.is_none(), Ordering::Relaxed);
    }

    fn queue(&self) -> &dyn backend::Queue {
        self
    }

    fn interop(&self) -> &dyn Interop {
        A::interop(self)
    }

    fn images(&self) -> Option<&dyn Images> {
        A::images(self).filter(|_| self.info.target.max_images > 0)
    }

    fn engine(&self) -> Option<&dyn Engine> {
        self.recordings.as_ref().and_then(|_| A::engine(self))
    }

    fn trim(&self, how: Trim) -> Result<()> {
        match how {
            // The host program's command buffers may not even have been submitted.
            Trim::All { patience } => poll_until(patience, || self.queue.retire(&mut self.queue.state())).map(drop),
            Trim::Unused => Ok(()),
        }
    }

    fn is_new(&self) -> bool {
        self.is_new
    }

    fn health(&self) -> Result<()> {
        self.context.check()
    }
}

impl<A: Platform> backend::Queue for Gpu<A> {
    fn staging(&self) -> &Ledger {
        &self.queue.staging.ledger
    }

    fn reserve(&self, need: Need) -> Result<()> {
        // A recorded run takes a flag, and each of its writes the counts of a dispatch.
        let more = if self.recordings.is_some() { 2 * Need::PADDING + need.uploads.min(1 << 20) / 4 } else { 0 };
        let outcome = self.queue.staging.reserve(Need { uploads: need.uploads + more, ..need }, |is_full| {
            self.retire()?;
            let overtakes = self.recordings.as_ref().is_some_and(|recordings| !recordings.is_empty());
            let starts = is_full && self.context.traits.has_queue && !overtakes;
            if starts { self.queue.start_waiting(&mut self.queue.state()) } else { Ok(()) }
        });
        outcome.map_err(|mut fault| {
            if fault.kind == ErrorKind::StagingFull && self.recordings.is_some() && !self.queue.state().is_empty() {
                fault.message +=
                    ". Some is held by writes until a run reaches the device; one with no writes and no reads will do";
            }
            fault
        })
    }

    fn write(&self, heap: &Heap, offset: u64, data: &[u8]) -> Result<()> {
        self.queue.write(heap, offset, data)
    }

    fn clear(&self, heap: &Heap, offset: u64, size: u64) -> Result<()> {
        self.queue.clear(heap, offset, size)
    }

    fn copy(&self, copy: &HeapCopy) -> Result<()> {
        self.context.check()?;
        if copy.size > 0 {
            self.queue.state().waiting.add(Action::Copy(copy.clone()), false);
        }
        Ok(())
    }

    fn launch(&self, launches: &[Launch]) -> Result<()> {
        let state = &mut *self.queue.state();
        for (index, launch) in launches.iter().enumerate() {
            let dispatch = Dispatch::new(&self.context, launch.clone(), None)?;
            state.waiting.add(Action::Dispatch(dispatch), index > 0 && !self.context.traits.is_validated);
        }
        Ok(())
    }

    fn submit(&self, submission: &Submission<'_>) -> Result<Ticket> {
        let receipt = self.receipt()?;
        let (value, results) = self.queue.start(&mut self.queue.state(), submission, None, receipt)?;
        Ok(ticket(Submitted {
            queue: self.queue.clone(),
            value,
            results,
            on_cpu: self.info.kind == DeviceKind::Software,
        }))
    }

    fn flush(&self) -> Result<()> {
        if self.queue.starts_transfers() {
            self.queue.start_waiting(&mut self.queue.state())?;
        }
        self.retire().map(drop)
    }

    fn tidy(&self) -> Result<()> {
        self.flush().map(|()| self.queue.staging.tidy())
    }

    fn is_idle(&self) -> bool {
        // A device that has failed is never idle, and so is never touched again.
        self.retire().unwrap_or(false)
    }
}
