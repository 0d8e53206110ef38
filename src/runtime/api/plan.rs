//! The plan handle, and its submission.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::buffer::{Buffer, Range};
use super::check::{Checker, submit_after};
use super::image::ImageView;
use super::interop::{Rendezvous, Semaphore};
use super::lineage::{LaunchInfo, explain, launch_info, read_step, steps_reaching};
use super::run::Run;
use super::tune::{TuneStats, tune};
use crate::backend::{CommandBuffer, Opaque};
use crate::error::Result;
use crate::guard::catching;
use crate::plan::{Format, Span};
use crate::runtime::context::{Context, ResidentPlan};
use crate::runtime::device::{Track, any_is_loading, detect_loss};
use crate::runtime::exec::Frame;
use crate::runtime::named::Named;
use crate::runtime::residency::Evictable;
use crate::runtime::submit::{CompiledPlan, PlanStats};

/// Bytes to copy into a buffer when a run starts.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    /// The buffer.
    pub buffer: &'a Buffer,
    /// The first byte to replace.
    pub offset: u64,
    /// The new bytes.
    pub data: &'a [u8],
}

/// How a plan is submitted.
#[derive(Clone, Copy, Default)]
pub struct Submit<'a> {
    /// A name for messages, or `""` for the plan's.
    pub label: &'a str,
    /// Applied in order before the run's first step.
    pub writes: &'a [Write<'a>],
    /// Run the launches one at a time and measure each, for [`Run::telemetry`].
    pub measure: bool,
    /// What the writes and the run wait for.
    pub after: &'a [Rendezvous],
    /// What waits for the run.
    pub before: &'a [Rendezvous],
}

/// Where and how a plan is recorded.
pub struct Record<'a> {
    /// A name for messages, or `""` for the plan's.
    pub label: &'a str,
    /// The rest is as in [`CommandBuffer`].
    pub command_buffer: usize,
    pub semaphore: Option<Semaphore>,
    pub value: u64,
    pub has_own_barriers: bool,
    pub is_inline: bool,
}

/// A graph that has been fused, placed and compiled, ready to be submitted any number of times.
#[derive(Clone)]
pub struct Plan(Arc<Shared>);

struct Shared {
    resident: Arc<ResidentPlan>,
    checker: Option<Box<Checker>>,
    context: Arc<Context>,
}

impl Plan {
    /// Plans the frame that `frame` gives, which has this `label`.
    pub(super) fn new(context: &Arc<Context>, label: &str, frame: impl FnOnce() -> Result<Arc<Frame>>) -> Result<Self> {
        let (name, began) = (Named("plan", label), context.tracer.begin_call());
        let resident = catching(|| context.place(frame()?)).and_then(|placed| ResidentPlan::new(context, placed));
        let resident = detect_loss(&context.devices, resident).map_err(|fault| fault.at(name))?;
        let checker = Checker::new(context, resident.source.frame()).map_err(|fault| fault.at(name))?;
        context.diagnostics.span(began, Track::Planning, || name.to_string());
        Ok(Self(Arc::new(Shared { resident, checker, context: context.clone() })))
    }

    pub(in crate::runtime) fn resident(&self) -> &ResidentPlan {
        &self.0.resident
    }

    fn frame(&self) -> &Frame {
        self.resident().source.frame()
    }

    fn name(&self) -> Named<'_> {
        self.frame().name()
    }

    fn compiled(&self) -> Result<CompiledPlan> {
        self.resident().compiled(&self.0.context).map_err(|fault| fault.at(self.name()))
    }

    /// What a run takes, which a checker may replace.
    #[inline]
    fn to_run(&self, checker: Option<&Checker>) -> Result<CompiledPlan> {
        let checked = checker.and_then(|it| it.prepare(&self.0.context));
        checked.map_or_else(|| self.compiled(), |plan| plan.map_err(|fault| fault.at(self.name())))
    }

    /// What planning made of the graph, in the schedule that a run would take now.
    pub fn stats(&self) -> PlanStats {
        self.resident().stats()
    }

    /// Applies `writes` in order and starts a run, without waiting. If a write is refused, nothing happens.
    pub fn submit(&self, writes: &[Write<'_>]) -> Result<Run> {
        self.submit_with(&Submit { writes, ..Submit::default() })
    }

    /// Submits, with options.
    pub fn submit_with(&self, submit: &Submit<'_>) -> Result<Run> {
        self.submit_each(submit, submit.writes.iter().copied())
    }

    /// Refuses writes that do not fit, and gives the name of a run that has this label.
    #[inline]
    fn check_writes<'s, 'a>(&'s self, label: &'s str, writes: impl Iterator<Item = Write<'a>>) -> Result<Named<'s>> {
        let (name, context) = (if label.is_empty() { self.name() } else { Named("run", label) }, &self.0.context);
        for (index, Write { buffer, offset, data }) in writes.enumerate() {
            let checked =
                context.require_own(&buffer.context, &buffer.storage).and_then(|()| buffer.check_write(offset, data));
            checked.map_err(|fault| fault.at(format_args!("{name}, write {index}")))?;
        }
        Ok(name)
    }

    /// Applies `writes` in order, and records a run into a command buffer of the caller's.
    pub(crate) fn record<'a>(
        &self,
        record: &Record<'_>,
        writes: impl Iterator<Item = Write<'a>> + Clone,
    ) -> Result<Run> {
        let (name, context) = (self.check_writes(record.label, writes.clone())?, &self.0.context);
        let (engine, began) = (context.engine().map_err(|fault| fault.at(name))?, context.tracer.begin_call());
        let plan = self.to_run(self.0.checker.as_deref())?;
        let CompiledPlan::OneDevice(executable) = &plan else {
            unreachable!("the caller's device is its pool's only one")
        };
        let semaphore =
            record.semaphore.as_ref().map(|it| it.timeline(context)).transpose().map_err(|fault| fault.at(name))?;
        let &Record { command_buffer: raw, value, has_own_barriers, is_inline, .. } = record;
        // Its memory must not go to another buffer before the command buffer has run.
        let into =
            CommandBuffer { raw, semaphore, value, has_own_barriers, is_inline, kept: Opaque::of(executable.clone()) };
        detect_loss(&context.devices, engine.check(&into)).map_err(|fault| fault.at(name))?;
        executable.count_run(&context.devices);
        let (run, mut queue) = (context.queue.new_run(plan, false, true), context.queue.lock());
        queue.residency().lru.touch(self.resident().used());
        let writes = writes.map(|Write { buffer, offset, data }| (&buffer.storage, offset, data));
        queue.record(writes.clone(), &run, &into).map_err(|fault| fault.at(name))?;
        drop(queue);
        if let Some(began) = began {
            context.tracer.add_writes(began, writes);
            context.tracer.add_run(began, name, &run);
        }
        let checked = self.0.checker.as_ref().map(|it| it.follow(context, name, &run, &[]));
        Ok(Run { progress: run.progress, checked, context: context.clone() })
    }

    /// The same as [`Self::submit_with`], with other `writes` than those in the options.
    pub(crate) fn submit_each<'a>(
        &self,
        &Submit { label, measure, after, before, .. }: &Submit<'_>,
        writes: impl Iterator<Item = Write<'a>> + Clone,
    ) -> Result<Run> {
        let (name, context) = (self.check_writes(label, writes.clone())?, &self.0.context);
        context.require_queue("submit").map_err(|fault| fault.at(name))?;
        let began = context.tracer.begin_call();
        let checker = self.0.checker.as_deref().filter(|_| !measure);
        let plan = self.to_run(checker)?;
        let trials = checker.map_or(Ok(Vec::new()), |it| it.trials(context)).map_err(|fault| fault.at(name))?;
        let measuring = || plan.link_for_measuring(context.queue.allocator()).map_err(|fault| fault.at(name));
        // A trace has times for launches wherever they can be had.
        let measure =
            if measure { measuring().map(|()| true)? } else { context.diagnostics.is_tracing() && measuring().is_ok() };
        let signals = |all: &[Rendezvous], field: &str| {
            let signal = |(index, it): (usize, &Rendezvous)| {
                it.signal(context, field == "after")
                    .map_err(|fault| fault.at(format_args!("{name}, entry {index} of `{field}`")))
            };
            all.iter().enumerate().map(signal).collect::<Result<SmallVec<[_; 4]>>>()
        };
        let (after, before, began) =
            (signals(after, "after")?, signals(before, "before")?, began.and(context.diagnostics.now()));
        if !any_is_loading(&context.devices) {
            plan.executables().for_each(|executable| executable.count_run(&context.devices));
        }
        let run = context.queue.new_run(plan, measure, true);
        let mut queue = context.queue.lock_between([&after, &before]).map_err(|fault| fault.at(name))?;
        queue.residency().lru.touch(self.resident().used());
        let writes = writes.map(|Write { buffer, offset, data }| (&buffer.storage, offset, data));
        submit_after(&trials, &mut queue, writes.clone(), &run, [&after, &before]).map_err(|fault| fault.at(name))?;
        drop(queue);
        if let Some(began) = began {
            context.tracer.add_writes(began, writes);
            context.tracer.add_run(began, name, &run);
        }
        let checked = checker.map(|it| it.follow(context, name, &run, &trials));
        Ok(Run { progress: run.progress, checked, context: context.clone() })
    }

    /// Times the frame under other schedules for up to `timeout`, leaves every buffer as it was, and keeps the fastest.
    /// The pool's cache folder keeps the choices for later plans of the same structure.
    ///
    /// It waits for the device and compiles, and needs room for a copy of the buffers that the frame writes. Shared
    /// buffers are never written: the trials run on copies of them.
    pub fn tune(&self, timeout: Duration) -> Result<TuneStats> {
        self.0
            .context
            .require_queue("run trials")
            .and_then(|()| catching(|| tune(&self.0.context, self.resident(), timeout)))
            .map_err(|fault| fault.at(format_args!("tuning {}", self.name())))
    }

    /// One of the launches, those for transfers included. They are numbered device by device, in running order.
    pub fn launch(&self, launch: u32) -> Result<LaunchInfo> {
        launch_info(&self.compiled()?, launch)
    }

    /// A launch's own steps, and those whose data can reach one of them within a run, in rising order.
    pub fn launch_lineage(&self, launch: u32) -> Result<Vec<u32>> {
        steps_reaching(self.frame(), &self.launch(launch)?.steps, None)
    }

    /// The read that has a slot, and the steps whose data can reach it within a run, in rising order.
    pub fn slot_lineage(&self, slot: u32) -> Result<Vec<u32>> {
        steps_reaching(self.frame(), &[read_step(self.frame(), slot)?], None)
    }

    /// The steps whose data can be in a range at the end of a run, in rising order.
    pub fn range_lineage(&self, &Range { ref buffer, offset, size }: &Range) -> Result<Vec<u32>> {
        let checked = self.0.context.require_own(&buffer.context, &buffer.storage);
        let checked = checked.and_then(|()| buffer.check(offset, size));
        let checked =
            checked.and_then(|size| buffer.storage.require_kept("traced past the end of a run").map(|()| size));
        let (size, frame) = (checked.map_err(|fault| fault.at(self.name()))?, self.frame());
        let number = frame.buffers.iter().position(|storage| Arc::ptr_eq(storage, &buffer.storage));
        steps_reaching(frame, &[], number.map(|number| Span { buffer: number as u32, offset, size }))
    }

    /// The same for some levels and layers of an image.
    pub fn image_lineage(&self, view: &ImageView) -> Result<Vec<u32>> {
        let ranges = view.ranges().map_err(|fault| fault.at(self.name()))?;
        let mut steps = ranges.iter().map(|range| self.range_lineage(range)).collect::<Result<Vec<_>>>()?.concat();
        steps.sort_unstable();
        steps.dedup();
        Ok(steps)
    }

    /// Describes the launches, the transfers, the dropped steps, and why dependent steps are left unfused.
    pub fn explain(&self, format: Format) -> Result<String> {
        explain(&self.compiled()?, &self.resident().hints().tuning, &self.0.context.devices, format)
    }
}
