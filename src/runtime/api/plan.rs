//! The plan handle, and its submission.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use smallvec::SmallVec;

use super::buffer::{Buffer, BufferDesc, Range};
use super::check::{Checker, Checkers, submit_after};
use super::image::ImageView;
use super::interop::{Rendezvous, Semaphore};
use super::lineage::{LaunchInfo, explain, launch_code, launch_info, read_step, steps_reaching};
use super::parameter::{Argument, Arguments};
use super::run::Run;
use super::tune::{TuneStats, tune};
use crate::backend::{Code, CommandBuffer, Opaque};
use crate::error::{Result, bail};
use crate::guard::catching;
use crate::plan::{Format, Span};
use crate::runtime::context::{Context, ResidentPlan};
use crate::runtime::device::{Loaded, Track, any_is_loading, detect_loss};
use crate::runtime::exec::Frame;
use crate::runtime::live::{LivePlan, Prepared, Template};
use crate::runtime::named::Named;
use crate::runtime::residency::Evictable;
use crate::runtime::submit::{Change, CompiledPlan, HostQueue, PlanRun, PlanStats};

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
    /// New values for parameters, which they keep for later submits.
    pub arguments: &'a [Argument<'a>],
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
    label: String,
    live: Arc<LivePlan>,
    checkers: Checkers,
    context: Arc<Context>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.live.release();
    }
}

fn change(Write { buffer, offset, data }: Write<'_>) -> Change<'_> {
    (&buffer.storage, offset, data)
}

impl Plan {
    /// Plans the frame that `frame` gives, which has this `label`.
    pub(super) fn new(context: &Arc<Context>, label: &str, frame: impl FnOnce() -> Result<Frame>) -> Result<Self> {
        let (name, began) = (Named("plan", label), context.tracer.begin_call());
        let make_bytes = |size| {
            let desc = BufferDesc { label: "the bytes of parameters", size, ..BufferDesc::default() };
            Buffer::new(context, &desc).map(|buffer| buffer.storage)
        };
        let live = catching(|| LivePlan::new(context, Template::new(frame()?, make_bytes)?));
        let live = detect_loss(&context.devices, live).map_err(|fault| fault.at(name))?;
        let checkers = Checkers::default();
        if context.reporter.is_some() {
            let prepared = live.current(context, true).and_then(|it| checkers.of(context, it.source.frame()));
            prepared.map_err(|fault| fault.at(name))?;
        }
        context.diagnostics.span(began, Track::Planning, || name.to_string());
        Ok(Self(Arc::new(Shared { label: label.to_owned(), live, checkers, context: context.clone() })))
    }

    /// What a run would take now.
    pub(in crate::runtime) fn resident(&self) -> Result<Arc<ResidentPlan>> {
        self.0.live.current(&self.0.context, false).map_err(|fault| fault.at(self.name()))
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    /// The frame as it would be recorded with the values that its parameters have now.
    pub(super) fn frame(&self) -> Result<Arc<Frame>> {
        self.0.live.exact_frame(&self.0.context).map_err(|fault| fault.at(self.name()))
    }

    fn name(&self) -> Named<'_> {
        Named("plan", &self.0.label)
    }

    fn compiled(&self) -> Result<CompiledPlan> {
        self.resident()?.compiled(&self.0.context).map_err(|fault| fault.at(self.name()))
    }

    /// What planning made of the graph, in the schedule that a run would take now. It is all zeros if no run can start,
    /// because a buffer has become too small.
    pub fn stats(&self) -> PlanStats {
        self.resident().map(|it| it.stats()).unwrap_or_default()
    }

    /// Waits until nothing is left to be planned or compiled for it in the background. If some of that has failed, it
    /// says so once.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        self.0.live.wait(timeout).map_err(|fault| fault.at(self.name()))
    }

    /// As [`LivePlan::replace_kernels`].
    pub(super) fn replace_kernels(
        &self,
        replace: impl FnOnce(&[Arc<Loaded>]) -> Result<Vec<Arc<Loaded>>>,
    ) -> Result<()> {
        self.0.live.replace_kernels(&self.0.context, replace).map_err(|fault| fault.at(self.name()))
    }

    /// Applies `writes` in order and starts a run, without waiting. If a write is refused, nothing happens.
    pub fn submit(&self, writes: &[Write<'_>]) -> Result<Run> {
        self.submit_with(&Submit { writes, ..Submit::default() })
    }

    /// Submits, with options.
    pub fn submit_with(&self, submit: &Submit<'_>) -> Result<Run> {
        let set = |all: &mut Arguments<'_>| {
            submit.arguments.iter().enumerate().try_for_each(|(index, it)| all.set(index, it))
        };
        self.submit_each(submit, set, submit.writes.iter().copied())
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

    /// Has `set` give parameters their values, and `start` hand a run to the device after some writes.
    #[inline]
    fn start<'a>(
        &self,
        name: Named<'_>,
        set: impl FnOnce(&mut Arguments<'_>) -> Result<()>,
        writes: impl Iterator<Item = Write<'a>> + Clone,
        start: impl Fn(Prepared<'_>) -> Result<Run>,
    ) -> Result<Run> {
        let context = &self.0.context;
        let start = |prepared: Prepared<'_>| {
            if let Some(watcher) = context.watcher.get() {
                let writes = Vec::from_iter(writes.clone().map(|it| change(it)).chain(prepared.write));
                let exact = &|| prepared.exact_frame(context);
                watcher.before_submit(context, prepared.choice.compiled.frame(), exact, &writes);
            }
            start(prepared)
        };
        let outcome = self.0.live.submit(
            context,
            |values| set(&mut Arguments::new(context, values)),
            writes.clone().map(change),
            start,
        );
        detect_loss(&context.devices, outcome).map_err(|fault| fault.at(name))
    }

    /// A run, which a checker may replace unless it is measured.
    #[inline]
    fn new_run(
        &self,
        Prepared { choice, .. }: &Prepared<'_>,
        measure: bool,
    ) -> Result<(PlanRun, Option<Arc<Checker>>)> {
        let context = &self.0.context;
        let checker = if measure { None } else { self.0.checkers.of(context, choice.plan.source.frame())? };
        let checked = checker.as_ref().and_then(|it| it.prepare(context)).transpose()?;
        let plan = checked.unwrap_or_else(|| choice.compiled.clone());
        let timestamps = context.tracer.link_timestamps(&plan, measure)?;
        Ok((PlanRun { arguments: choice.arguments.clone(), ..context.queue.new_run(plan, timestamps, true) }, checker))
    }

    /// To be called under the pool's lock, just before a run is handed over.
    #[inline]
    fn require_current(&self, queue: &mut HostQueue, prepared: &Prepared<'_>) -> Result<()> {
        if self.0.context.resizes.load(Ordering::Relaxed) != prepared.resizes {
            bail!(Stale, "a buffer has just been resized; submit again");
        }
        queue.residency().lru.touch(prepared.choice.plan.used());
        Ok(())
    }

    /// Has `set` give parameters their values, applies `writes` in order, and records a run into a command buffer of the
    /// caller's.
    pub(crate) fn record<'a>(
        &self,
        record: &Record<'_>,
        set: impl FnOnce(&mut Arguments<'_>) -> Result<()>,
        writes: impl Iterator<Item = Write<'a>> + Clone,
    ) -> Result<Run> {
        let (name, context) = (self.check_writes(record.label, writes.clone())?, &self.0.context);
        let (engine, began) = (context.engine().map_err(|fault| fault.at(name))?, context.tracer.begin_call());
        let semaphore =
            record.semaphore.as_ref().map(|it| it.timeline(context)).transpose().map_err(|fault| fault.at(name))?;
        let &Record { command_buffer: raw, value, has_own_barriers, is_inline, .. } = record;
        self.start(name, set, writes.clone(), |prepared| {
            let (run, checker) = self.new_run(&prepared, false)?;
            let CompiledPlan::OneDevice(executable) = &run.plan else {
                unreachable!("the caller's device is its pool's only one")
            };
            // Its memory must not go to another buffer before the command buffer has run.
            let kept = match &prepared.choice.arguments {
                None => Opaque::of(executable.clone()),
                Some(arguments) => Opaque::new((executable.clone(), arguments.clone())),
            };
            let into = CommandBuffer { raw, semaphore: semaphore.clone(), value, has_own_barriers, is_inline, kept };
            engine.check(&into)?;
            executable.count_run(&context.devices);
            let mut queue = context.queue.lock();
            self.require_current(&mut queue, &prepared)?;
            let writes = writes.clone().map(|it| change(it)).chain(prepared.write);
            queue.record(writes.clone(), &run, &into)?;
            drop(queue);
            if let Some(began) = began {
                context.tracer.add_writes(began, writes);
                context.tracer.add_run(began, name, &run);
            }
            let checked = checker.map(|it| it.follow(context, name, &run, &[]));
            Ok(Run { progress: run.progress, checked, context: context.clone() })
        })
    }

    /// The same as [`Self::submit_with`], with other arguments and `writes` than those in the options.
    pub(crate) fn submit_each<'a>(
        &self,
        &Submit { label, measure, after, before, .. }: &Submit<'_>,
        set: impl FnOnce(&mut Arguments<'_>) -> Result<()>,
        writes: impl Iterator<Item = Write<'a>> + Clone,
    ) -> Result<Run> {
        let (name, context) = (self.check_writes(label, writes.clone())?, &self.0.context);
        context.require_queue("submit").map_err(|fault| fault.at(name))?;
        let began = context.tracer.begin_call();
        let signals = |all: &[Rendezvous], field: &str| {
            let signal = |(index, it): (usize, &Rendezvous)| {
                it.signal(context, field == "after")
                    .map_err(|fault| fault.at(format_args!("{name}, entry {index} of `{field}`")))
            };
            all.iter().enumerate().map(signal).collect::<Result<SmallVec<[_; 4]>>>()
        };
        let (after, before) = (signals(after, "after")?, signals(before, "before")?);
        self.start(name, set, writes.clone(), |prepared| {
            let (run, checker) = self.new_run(&prepared, measure)?;
            let trials = checker.as_ref().map_or(Ok(Vec::new()), |it| it.trials(context))?;
            let began = began.and(context.diagnostics.now());
            if !any_is_loading(&context.devices) {
                run.plan.executables().for_each(|executable| executable.count_run(&context.devices));
            }
            let mut queue = context.queue.lock_between([&after, &before])?;
            self.require_current(&mut queue, &prepared)?;
            let writes = writes.clone().map(|it| change(it)).chain(prepared.write);
            submit_after(&trials, &mut queue, writes.clone(), &run, [&after, &before])?;
            drop(queue);
            if let Some(began) = began {
                context.tracer.add_writes(began, writes);
                context.tracer.add_run(began, name, &run);
            }
            let checked = checker.map(|it| it.follow(context, name, &run, &trials));
            Ok(Run { progress: run.progress, checked, context: context.clone() })
        })
    }

    /// Times the frame under other schedules for up to `timeout`, leaves every buffer as it was, and keeps the fastest.
    /// The pool's cache folder keeps the choices for later plans of the same structure.
    ///
    /// It waits for the device and compiles, and needs room for a copy of the buffers that the frame writes. Shared
    /// buffers are never written: the trials run on copies of them.
    pub fn tune(&self, timeout: Duration) -> Result<TuneStats> {
        let (live, context) = (&self.0.live, &self.0.context);
        let attempt = || {
            context.require_queue("run trials")?;
            // What the background makes would replace the winner.
            _ = live.wait(timeout);
            let resident = live.current(context, true)?;
            tune(context, &resident, timeout).inspect(|_| live.set_tuning(resident.hints().tuning))
        };
        catching(attempt).map_err(|fault| fault.at(format_args!("tuning {}", self.name())))
    }

    /// One of the launches, those for transfers included. They are numbered device by device, in running order.
    pub fn launch(&self, launch: u32) -> Result<LaunchInfo> {
        launch_info(&self.compiled()?, launch)
    }

    /// The code that the driver compiles for a launch, on CUDA and Vulkan.
    pub fn launch_code(&self, launch: u32) -> Result<Code> {
        launch_code(&self.compiled()?, &self.0.context.devices, launch)
    }

    /// A launch's own steps, and those whose data can reach one of them within a run, in rising order.
    pub fn launch_lineage(&self, launch: u32) -> Result<Vec<u32>> {
        steps_reaching(&*self.frame()?, &self.launch(launch)?.steps, None)
    }

    /// The read that has a slot, and the steps whose data can reach it within a run, in rising order.
    pub fn slot_lineage(&self, slot: u32) -> Result<Vec<u32>> {
        let frame = &self.frame()?;
        steps_reaching(frame, &[read_step(frame, slot)?], None)
    }

    /// The steps whose data can be in a range at the end of a run, in rising order.
    pub fn range_lineage(&self, &Range { ref buffer, offset, size }: &Range) -> Result<Vec<u32>> {
        let checked = self.0.context.require_own(&buffer.context, &buffer.storage);
        let checked = checked.and_then(|()| buffer.check(offset, size));
        let checked =
            checked.and_then(|size| buffer.storage.require_kept("traced past the end of a run").map(|()| size));
        let (size, frame) = (checked.map_err(|fault| fault.at(self.name()))?, &self.frame()?);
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

    /// Says where the time goes, which changes would gain most, what runs where, and why dependent steps are left unfused.
    /// The times are those of the last measured run that was waited for, or else predictions.
    pub fn explain(&self, format: Format) -> Result<String> {
        explain(&self.compiled()?, &self.resident()?.hints().tuning, &self.0.context.devices, format)
    }
}
