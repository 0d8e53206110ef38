//! Records a pool's work as slices.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::fs::File;
use std::io::BufWriter;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;

use super::chrome::write_trace;
use super::device_clock::DeviceClock;
use crate::backend::{Timestamps, Timings};
use crate::error::{ErrorKind, Result, bail};
use crate::guard::catching;
use crate::plan::{Job, NamedSteps, Recording, Size, Span, listed};
use crate::reuse::Counted;
use crate::runtime::device::{Diagnostics, Level, Slice, Track};
use crate::runtime::exec::{Execution, Stamped};
use crate::runtime::residency::Storage;
use crate::runtime::submit::{Change, CompiledPlan, PlanRun, SharedQueue, Tracked};

/// The most labels in the name of a slice.
const MOST_NAMES: usize = 4;

struct TracedRun {
    time: Instant,
    name: String,
    /// Its place among the trace's runs.
    number: u64,
    progress: Counted<Tracked>,
    recording: Arc<Recording>,
}

/// The runs whose slices are still to be made, how many there have been, and the clock of each device.
#[derive(Default)]
struct Traced {
    runs: VecDeque<TracedRun>,
    count: u64,
    clocks: BTreeMap<usize, DeviceClock>,
}

/// The first few different names, joined.
fn first_names<'a>(all: impl Iterator<Item = &'a str>) -> String {
    let mut names = Vec::new();
    for name in all {
        if names.contains(&name) {
            continue;
        } else if names.len() == MOST_NAMES {
            names.push("more");
            break;
        }
        names.push(name);
    }
    names.join(" + ")
}

fn buffer_names<'a>(buffers: impl Iterator<Item = &'a Arc<Storage>>) -> String {
    first_names(buffers.map(|storage| if storage.label.is_empty() { "a buffer" } else { &storage.label }))
}

pub struct Tracer {
    traced: Mutex<Traced>,
    diagnostics: Arc<Diagnostics>,
    queue: SharedQueue,
}

impl Tracer {
    pub fn new(queue: SharedQueue, diagnostics: Arc<Diagnostics>) -> Self {
        Self { traced: Mutex::default(), diagnostics, queue }
    }

    pub fn begin(&self) -> Result<()> {
        let mut traced = self.traced.lock();
        if self.diagnostics.set_tracing(true) {
            bail!(Argument, "the pool is being traced already; end that trace first");
        }
        (*traced, *self.diagnostics.slices()) = Default::default();
        Ok(())
    }

    /// Waits for the traced runs, and writes the trace to a file. If that fails, the trace goes on.
    pub fn end(&self, path: &Path, timeout: Duration) -> Result<()> {
        if !self.diagnostics.is_tracing() {
            bail!(Argument, "the pool is not being traced; begin a trace first");
        }
        // Runs that other threads submit from now on are not waited for.
        let start = Instant::now();
        let mut traced = loop {
            let mut traced = self.traced.lock();
            self.collect_finished(&mut traced);
            let Some(oldest) = traced.runs.front().filter(|run| run.time <= start) else { break traced };
            let run = oldest.progress.clone();
            drop(traced);
            match self.queue.wait(&run, timeout.saturating_sub(start.elapsed())) {
                Err(fault) if fault.kind == ErrorKind::Timeout => return Err(fault),
                _ => {}
            }
        };
        let mut slices = self.diagnostics.slices();
        for (&device, clock) in &mut traced.clocks {
            let (lag, tracks) = (clock.take_lag(), [Track::Device(device), Track::Runs(device)]);
            slices.list.iter_mut().filter(|it| tracks.contains(&it.1.track)).for_each(|it| it.1.start += lag);
        }
        let written =
            File::create(path).and_then(|file| write_trace(BufWriter::new(file), &self.queue.devices, &mut slices));
        if let Err(cause) = written {
            let path = path.display();
            bail!(Argument, "the trace cannot be written to \"{path}\": {cause}; end it again with another path");
        }
        self.diagnostics.set_tracing(false);
        (*traced, *slices) = Default::default();
        Ok(())
    }

    pub fn add_writes<'a>(&self, start: Instant, writes: impl Iterator<Item = Change<'a>> + Clone) {
        let (count, bytes) = writes.clone().fold((0, 0), |(count, bytes), write| (count + 1, bytes + write.2.len()));
        if count > 0 {
            let (name, details) = (
                format!("write {}", buffer_names(writes.map(|write| write.0))),
                json!({ "writes": count, "bytes": bytes }),
            );
            self.diagnostics.add(Slice { track: Track::Transfers, name, start, length: start.elapsed(), details });
        }
    }

    pub fn add_reads<'a>(&self, start: Instant, ranges: impl Iterator<Item = (&'a Arc<Storage>, Span)> + Clone) {
        let details =
            json!({ "ranges": ranges.clone().count(), "bytes": ranges.clone().map(|it| it.1.size).sum::<u64>() });
        let name = format!("read {}", buffer_names(ranges.map(|it| it.0)));
        self.diagnostics.add(Slice { track: Track::Transfers, name, start, length: start.elapsed(), details });
    }

    /// The timestamps of a run that is about to be submitted, for which this links its plan. If a trace cannot have them,
    /// the run goes without.
    #[inline]
    pub fn link_timestamps(&self, plan: &CompiledPlan, measure: bool) -> Result<Timestamps> {
        let link = |timestamps| plan.link_with(self.queue.allocator(), timestamps).map(|()| timestamps);
        if measure {
            link(Timestamps::Serial)
        } else if self.diagnostics.is_tracing() {
            link(Timestamps::Overlapped).or_else(|fault| {
                let name = plan.frame().name();
                self.diagnostics.log(Level::Warning, format_args!("{name} is traced without its launches: {fault}"));
                Ok(Timestamps::None)
            })
        } else {
            Ok(Timestamps::None)
        }
    }

    pub fn add_run(&self, start: Instant, name: impl fmt::Display, run: &PlanRun) {
        let traced = &mut *self.traced.lock();
        // If another thread has ended the trace meanwhile, nothing would let go of the run.
        if !self.diagnostics.is_tracing() {
            return;
        }
        let (name, number, length) = (name.to_string(), traced.count, start.elapsed());
        let details = json!({ "number": number });
        self.diagnostics.add(Slice { track: Track::Submits, name: name.clone(), start, length, details });
        let (progress, recording) = (run.progress.clone(), run.plan.frame().recording.clone());
        traced.runs.push_back(TracedRun { time: start, name, number, progress, recording });
        traced.count += 1;
    }

    /// The time, if there is a trace. That first lets go of the runs that have ended, whose memory the call may need.
    pub fn begin_call(&self) -> Option<Instant> {
        self.diagnostics.is_tracing().then(|| self.collect_finished(&mut self.traced.lock()))?;
        self.diagnostics.now()
    }

    /// Turns the runs that have ended into slices.
    fn collect_finished(&self, traced: &mut Traced) {
        while let Some(run) = traced.runs.pop_front() {
            let add = |()| {
                let mut executions = run.progress.started.get().into_iter().flatten().flat_map(|all| all.iter());
                executions.try_for_each(|execution| self.add_slices(&run, execution, &mut traced.clocks))
            };
            match catching(|| self.queue.wait(&run.progress, Duration::ZERO).and_then(add)) {
                Ok(()) => {}
                Err(fault) if fault.kind == ErrorKind::Timeout => return traced.runs.push_front(run),
                Err(fault) => {
                    let (name, details) = (run.name, json!({ "number": run.number, "failed": fault.message }));
                    self.diagnostics.add(Slice {
                        track: Track::Submits,
                        name,
                        start: run.time,
                        length: Duration::ZERO,
                        details,
                    });
                }
            }
        }
    }

    /// Adds a slice for one of a run's submissions, and one for each of that one's launches.
    fn add_slices(
        &self,
        run: &TracedRun,
        execution: &Execution,
        clocks: &mut BTreeMap<usize, DeviceClock>,
    ) -> Result<()> {
        let Some(stamped) = Stamped::of(execution)?.filter(|it| !it.timings.spans.is_empty()) else { return Ok(()) };
        let (submitted, schedule, Timings { origin, spans }) =
            (&execution.submitted, stamped.schedule(), &stamped.timings);
        Job::Tracing.require_memory(Size { launches: spans.len(), ..Size::default() })?;
        let clock = clocks.entry(submitted.device).or_insert_with(|| DeviceClock::new(*origin, run.time));
        clock.add_run(*origin, run.time);
        let add = |track, name, span: [f64; 2], details| {
            let [start, end] = span.map(|time| clock.instant(origin.saturating_add(time as u64)));
            self.diagnostics.add(Slice { track, name, start, length: end - start, details });
        };
        let bytes: usize = submitted.slots.iter().map(|slot| slot.bytes(submitted.fence.output()).len()).sum();
        let details = json!({ "number": run.number, "readback_bytes": bytes, "fallback": execution.is_fallback });
        add(
            Track::Runs(submitted.device),
            run.name.clone(),
            [0.0, spans.iter().map(|it| it[1]).fold(0.0, f64::max)],
            details,
        );
        for (launch, span) in stamped.spans() {
            let steps = schedule.steps_of(schedule.launch(launch))?;
            Job::Tracing.require_memory(Size { steps: steps.len(), ..Size::default() })?;
            let steps = NamedSteps::of(&run.recording, steps);
            let name =
                first_names(steps.iter().map(|it| if it.name.label.is_empty() { it.name.kind } else { it.name.label }));
            let details = json!({ "run": run.name, "number": run.number, "steps": listed(&steps) });
            add(Track::Device(submitted.device), name, span, details);
        }
        Ok(())
    }
}
