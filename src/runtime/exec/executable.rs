//! A workload that is ready to be submitted to one device.
//!
//! Its *usual* variant may take for granted that words which the host writes have certain values. While one of those
//! assumptions is broken, runs take a *fallback* variant that was planned without them.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::assumptions::Assumptions;
use super::builder::{Builder, Hints, Variant};
use super::frame::{Frame, Workload};
use super::patches::Arguments;
use crate::backend::{CommandBuffer, Heap, Opaque, Submission, Timestamps};
use crate::error::{Result, error};
use crate::kernel::Addressing;
use crate::plan::{DeviceView, LaunchTime, Schedule};
use crate::reuse::{Reused, Spares};
use crate::runtime::device::{DeviceQueue, List, OpenDevice, Submitted};
use crate::runtime::residency::{Allocator, ResidencySet, Storage};

/// How many runs an executable has before it is optimised. Instantiating a CUDA graph costs about as much as they do.
const RUNS_BEFORE_OPTIMISING: u32 = 2;

/// It owns all the memory and programs that its launches use, and refers to its device only by number.
pub struct Executable {
    pub workload: Arc<Workload>,
    buffers: Arc<ResidencySet>,
    /// The heaps of its buffers that other code uses too.
    shared: Vec<Heap>,
    wrapped_images: Vec<Opaque>,
    usual: Box<Variant>,
    /// What the usual variant takes for granted. There is a fallback unless that is nothing.
    pub assumptions: Assumptions,
    fallback: Option<Box<Variant>>,
    runs: AtomicU32,
    /// Those of its latest run if it has parameters, and a stamp for each. They are here so that eviction lets go of them.
    pub arguments: Mutex<(Arc<Arguments>, Vec<u64>)>,
}

impl Executable {
    /// Schedules, compiles and links a workload for the device on which its `buffers` are resident.
    pub fn new(
        allocator: Allocator<'_>,
        workload: &Arc<Workload>,
        buffers: Arc<ResidencySet>,
        hints: &Hints,
    ) -> Result<Arc<Self>> {
        let builder = Builder { allocator, workload, buffers: &buffers, hints };
        let (usual, assumptions, fallback) = builder.with_view(|view| -> Result<_> {
            let host_word = |buffer, offset| {
                let (word, storage) =
                    (workload.frame.host_word(buffer, offset)?, &workload.frame.buffers[buffer as usize]);
                let word = hints.pending.as_ref().map_or(word, |pending| pending.over(storage, offset, word));
                (!workload.frame.is_restless(buffer, offset)).then_some(word)
            };
            let usual = builder.variant(&DeviceView { host_word: &host_word, ..view })?;
            let assumptions = Assumptions::new(usual.schedule.assumptions());
            let fallback = (!assumptions.is_empty()).then(|| builder.fallback(view, &usual.schedule)).transpose()?;
            Ok((usual, assumptions, fallback))
        })?;
        // Another queue family hands over each of its buffers that the graph names, even if no step that is left uses it.
        let is_used = |number, storage: &Storage| buffers.contains(number) || storage.in_vulkan.get().is_some();
        let shared = (0..).zip(&workload.frame.buffers).filter(|&(number, it)| it.is_shared && is_used(number, it));
        let heap = |(_, it): (u32, &Arc<Storage>)| Some(it.replicas.lock().all().next()?.block.heap.clone());
        let wrapped_images = shared.clone().filter(|it| it.1.is_image).filter_map(heap).map(|it| it.raw).collect();
        let shared = shared.filter(|it| !it.1.is_image).filter_map(heap).collect();
        let executable = Self {
            workload: workload.clone(),
            buffers,
            shared,
            wrapped_images,
            usual,
            assumptions,
            fallback,
            runs: 0.into(),
            arguments: Mutex::default(),
        };
        if workload.frame.options.eager {
            executable.optimise(allocator.devices);
        }
        Ok(Arc::new(executable))
    }

    /// The same in a pool of one device, on which it first makes the buffers resident, whole.
    pub fn on_only_device(allocator: Allocator<'_>, workload: &Arc<Workload>, hints: &Hints) -> Result<Arc<Self>> {
        let (frame, spans) = (&workload.frame, workload.resident.clone());
        let mut buffers = ResidencySet::new(allocator, 0, &frame.buffers, spans, |residency, storage, _| {
            residency.make_resident(storage, 0, storage.words())
        })?;
        let has_windows = allocator.devices[0].target().addressing == Addressing::Windows;
        for (buffer, home) in &frame.homes {
            let heap = || {
                let home = home
                    .upgrade()
                    .ok_or_else(|| error!(Internal, "a parameter's buffer went while it was planned for"))?;
                allocator.lock().make_resident(&home, 0, home.words()).map(|replica| replica.block.heap.clone())
            };
            buffers.insert_parameter(
                *buffer,
                frame.buffers[*buffer as usize].size,
                has_windows.then(heap).transpose()?,
            );
        }
        Self::new(allocator, workload, Arc::new(buffers), hints).inspect(|_| frame.forget_host_copies())
    }

    pub fn frame(&self) -> &Arc<Frame> {
        &self.workload.frame
    }

    /// The number of its device in the pool.
    pub fn device(&self) -> usize {
        self.buffers.device
    }

    /// The bytes of staging that a run's results take.
    pub fn output_size(&self) -> u64 {
        self.usual.linked.output_size
    }

    /// The most bytes of its tables that a run with new arguments uploads.
    pub fn patched_bytes(&self) -> usize {
        let all = self.variants().flat_map(Variant::links);
        all.filter_map(|it| Some(it.patches.as_ref()?.bytes)).max().unwrap_or(0)
    }

    /// The buffers that stand for parameters which it has no way to change.
    pub fn unpatchable(&self) -> impl Iterator<Item = u32> {
        self.variants().flat_map(|variant| variant.linked.unpatchable.iter().copied())
    }

    /// Whether its launches can reach a parameter's range in a heap.
    #[inline]
    pub fn may_be_in(&self, parameter: u32, heap: &Heap) -> bool {
        self.buffers.homes[parameter as usize].as_ref().is_none_or(|home| home.raw.id() == heap.raw.id())
    }

    /// Whether a run that starts now takes the fallback.
    fn must_fall_back(&self) -> bool {
        !self.assumptions.hold(&self.frame().buffers)
    }

    pub(super) fn variant(&self, is_fallback: bool) -> &Variant {
        self.fallback.as_ref().filter(|_| is_fallback).unwrap_or(&self.usual)
    }

    fn variants(&self) -> impl Iterator<Item = &Variant> {
        self.fallback.as_deref().into_iter().chain([&*self.usual])
    }

    /// The schedule of a run that starts now.
    pub fn next_schedule(&self) -> &Schedule {
        &self.variant(self.must_fall_back()).schedule
    }

    /// The same, with what its launches took if it has been measured.
    pub fn next_schedule_with_times(&self) -> (&Schedule, Option<Arc<[LaunchTime]>>) {
        let variant = self.variant(self.must_fall_back());
        (&variant.schedule, variant.times.lock().clone())
    }

    /// Counts a run that is about to be submitted, and optimises once there have been enough.
    pub fn count_run(&self, devices: &[Arc<OpenDevice>]) {
        let is_early = self.runs.load(Ordering::Relaxed) <= RUNS_BEFORE_OPTIMISING;
        if is_early && self.runs.fetch_add(1, Ordering::Relaxed) == RUNS_BEFORE_OPTIMISING {
            self.optimise(devices);
        }
    }

    /// Has the back end do the work that pays only if it is submitted often.
    pub fn optimise(&self, devices: &[Arc<OpenDevice>]) {
        self.variants().for_each(|variant| devices[self.device()].driver.optimise(&variant.linked.replay));
    }

    /// Links what a run with timestamps needs, unless that has been done.
    pub fn link_with(&self, allocator: Allocator<'_>, timestamps: Timestamps) -> Result<()> {
        let builder = Builder { allocator, workload: &self.workload, buffers: &self.buffers, hints: &Hints::default() };
        for variant in self.variants().filter(|variant| variant.timed(timestamps).get().is_none()) {
            _ = variant.timed(timestamps).set(builder.link(&variant.schedule, timestamps)?);
        }
        Ok(())
    }

    /// Submits one run to its device's queue, or else records it `into` a command buffer of the caller's.
    pub fn submit(
        self: &Arc<Self>,
        queue: &mut DeviceQueue,
        timestamps: Timestamps,
        arguments: Option<&Arguments>,
        into: Option<&CommandBuffer>,
    ) -> Result<Execution> {
        let is_fallback = self.must_fall_back();
        let variant = self.variant(is_fallback);
        let linked = variant.linked_with(timestamps);
        arguments.map(|arguments| linked.upload(arguments, queue)).transpose()?;
        let submission = Submission {
            label: &self.frame().label,
            replay: Some(&linked.replay),
            shared: &self.shared,
            wrapped_images: &self.wrapped_images,
            downloads: &linked.downloads(arguments),
            output_size: linked.output_size,
            ..Submission::default()
        };
        let slots = List::Shared(variant.slots.clone());
        let submitted = match into {
            Some(into) => queue.record(&submission, slots, into),
            None => queue.submit(submission, slots),
        };
        Ok(Execution {
            submitted: submitted.map_err(|fault| self.workload.blame(fault))?,
            workload: Arc::downgrade(&self.workload),
            is_fallback,
            timed: (timestamps != Timestamps::None).then(|| (self.clone(), timestamps)),
        })
    }
}

/// One of a run's submissions, and what it runs.
pub struct Execution {
    pub submitted: Submitted,
    /// The steps to name if it fails, for as long as their plan lasts.
    pub workload: Weak<Workload>,
    pub is_fallback: bool,
    /// Only a run with timestamps keeps its executable, and so that one's memory.
    pub timed: Option<(Arc<Executable>, Timestamps)>,
}

/// A submission that runs no steps: a read, or a fence.
impl From<Submitted> for Execution {
    fn from(submitted: Submitted) -> Self {
        Self { submitted, workload: Weak::new(), is_fallback: false, timed: None }
    }
}

/// All of a run's submissions.
pub type Executions = Reused<Execution>;

pub fn no_executions() -> Executions {
    static SPARE: Spares<Vec<Execution>> = Spares::new();
    Reused::new(&SPARE)
}
