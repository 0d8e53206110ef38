//! Times frames without leaving a trace in any buffer.
//!
//! The trials run on the real buffers, since those decide how long a frame takes. Each batch of them is queued in one
//! piece, between a copy of what the frame writes and its restoration, so no other call can see that it happened.
//!
//! That would not hide them from the caller's own GPU code. So a shared buffer is only read, once, and the trials run
//! on a private copy of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::backend::Timestamps;
use crate::error::{Result, bail};
use crate::runtime::api::buffer::{Buffer, BufferDesc};
use crate::runtime::api::interop::private_buffer_like;
use crate::runtime::api::run::Run;
use crate::runtime::context::Context;
use crate::runtime::exec::{Frame, Hints};
use crate::runtime::residency::Storage;
use crate::runtime::submit::{CompiledPlan, HostQueue};

/// For about how long a plan is timed at once, and in how many frames at most.
const BATCH_LENGTH: Duration = Duration::from_millis(4);
const MOST_FRAMES: u32 = 16;

#[derive(Clone, Copy)]
pub struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self { start: Instant::now(), timeout }
    }

    pub fn left(self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }

    fn wait_for(self, run: &Run) -> Result<()> {
        run.wait(self.left())
    }
}

pub struct Bench<'a> {
    context: &'a Arc<Context>,
    save: CompiledPlan,
    restore: CompiledPlan,
    pub deadline: Deadline,
    /// The frames in a batch.
    frames: u32,
    /// What saving and restoring the buffers add to each of them, in nanoseconds.
    overhead_ns: f64,
}

/// A plan of [`Frame::copying`].
fn copying(context: &Arc<Context>, buffers: &[Arc<Storage>], to: u32) -> Result<CompiledPlan> {
    context.place(Frame::copying(buffers, to)?)?.compile(context.queue.allocator(), &Hints::default())
}

fn optimise(context: &Context, plan: &CompiledPlan) {
    plan.executables().for_each(|executable| executable.optimise(&context.devices));
}

fn submit(context: &Arc<Context>, queue: &mut HostQueue, plan: &CompiledPlan, measure: bool) -> Result<Run> {
    let run = context.queue.new_run(plan.clone(), if measure { Timestamps::Serial } else { Timestamps::None }, false);
    queue.advance();
    queue.start(&run, false).map(|()| Run { progress: run.progress, checked: None, context: context.clone() })
}

/// The same frame on private copies of its shared buffers, if it has any.
pub fn without_shared_buffers(context: &Arc<Context>, frame: &Frame, deadline: Deadline) -> Result<Option<Arc<Frame>>> {
    if !frame.buffers.iter().any(|storage| storage.is_shared) {
        return Ok(None);
    }
    let (mut buffers, mut pairs) = (frame.buffers.clone(), Vec::new());
    for storage in buffers.iter_mut().filter(|storage| storage.is_shared) {
        if storage.is_image {
            bail!(
                Unsupported,
                "{storage} is wrapped, and trials would be seen in it; tune the same frame on an image of sinter's own"
            );
        }
        storage.require_reachable("copied for tuning")?;
        let copy =
            private_buffer_like(context, storage).map_err(|fault| fault.at(format_args!("copying {storage}")))?;
        let shared = std::mem::replace(storage, copy.clone());
        pairs.extend([shared, copy].into_iter().filter(|it| it.size > 0));
    }
    let plan = copying(context, &pairs, 1)?;
    let run = submit(context, &mut context.queue.lock(), &plan, false)?;
    deadline.wait_for(&run)?;
    frame.on_buffers(buffers).map(Some)
}

impl<'a> Bench<'a> {
    /// A bench for plans of the same frame as this one.
    pub fn new(context: &'a Arc<Context>, plan: &CompiledPlan, deadline: Deadline) -> Result<Self> {
        // Buffer 2n is one that the frame writes, and 2n + 1 is its copy, on a device that uses it.
        let mut buffers = Vec::new();
        for (buffer, storage) in plan.frame().written().filter(|(_, storage)| storage.size > 0) {
            let (label, device) = ("a copy for tuning", plan.device_holding(buffer).map(|device| device as u32));
            let copy = Buffer::new(context, &BufferDesc { label, size: storage.size, device, ..BufferDesc::default() });
            let copy = copy.map_err(|fault| fault.at(format_args!("saving {storage}")))?;
            buffers.extend([storage.clone(), copy.storage]);
        }
        let (save, restore) = (copying(context, &buffers, 1)?, copying(context, &buffers, 0)?);
        [&save, &restore].into_iter().for_each(|plan| optimise(context, plan));
        let mut bench = Self { context, save, restore, deadline, frames: 1, overhead_ns: 0.0 };
        bench.warm_up(plan)?;
        bench.frames = ((BATCH_LENGTH.as_nanos() as f64 / bench.gross_ns(Some(plan))?) as u32).clamp(1, MOST_FRAMES);
        bench.overhead_ns = bench.gross_ns(None)?.min(bench.gross_ns(None)?).min(bench.gross_ns(None)?);
        Ok(bench)
    }

    /// Runs a plan `frames` times, each from the buffers as they are now, and gives the runs once all have finished.
    pub fn run(&self, plan: Option<&CompiledPlan>, frames: u32, measure: bool) -> Result<Vec<Run>> {
        let submit = |queue: &mut HostQueue, plan: &CompiledPlan, measure| submit(self.context, queue, plan, measure);
        let wait = |run: &Run| self.deadline.wait_for(run);
        let (mut queue, mut runs) = (self.context.queue.lock(), Vec::new());
        let mut last = submit(&mut queue, &self.save, false)?;
        // A copy that is still in the backlog may yet fail, and then there would be nothing to restore from.
        while !last.progress.has_started() {
            drop(queue);
            wait(&last)?;
            queue = self.context.queue.lock();
            last = submit(&mut queue, &self.save, false)?;
        }
        for _ in 0..frames {
            let trial = plan.map(|plan| submit(&mut queue, plan, measure)).transpose();
            last = submit(&mut queue, &self.restore, false)?;
            runs.extend(trial?);
        }
        drop(queue);
        runs.iter().chain([&last]).try_for_each(wait)?;
        Ok(runs)
    }

    /// Gets a plan's first run over with, in which drivers may still compile and upload.
    pub fn warm_up(&self, plan: &CompiledPlan) -> Result<()> {
        optimise(self.context, plan);
        self.run(Some(plan), 1, false).map(drop)
    }

    fn gross_ns(&self, plan: Option<&CompiledPlan>) -> Result<f64> {
        let start = Instant::now();
        self.run(plan, self.frames, false).map(|_| start.elapsed().as_nanos() as f64 / f64::from(self.frames))
    }

    /// The nanoseconds of a frame, from one batch. They are ordinary runs, whose launches overlap as they always do.
    pub fn frame_ns(&self, plan: &CompiledPlan) -> Result<f64> {
        self.gross_ns(Some(plan)).map(|time| (time - self.overhead_ns).max(1.0))
    }

    /// The seconds that a batch of such frames takes.
    pub fn batch_seconds(&self, frame_ns: f64) -> f64 {
        (frame_ns + self.overhead_ns) * f64::from(self.frames) * 1e-9
    }
}
