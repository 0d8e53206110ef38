//! Records a pool's work, and writes it in Chrome's trace format.
//!
//! A launch's length is measured on its device. Its start is not: a device's launches are laid end to end, from the
//! time of their submit or from the end of the work before, whichever is later.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::journal::{Slice, Track};
use crate::error::{ErrorKind, Result, bail, error};
use crate::plan::{Name, Namesakes, Span, listed};
use crate::reuse::Counted;
use crate::runtime::build::prepare::Prepared;
use crate::runtime::order::queue::Change;
use crate::runtime::pool::Pool;
use crate::runtime::resident::storage::Storage;
use crate::runtime::run::{Progress, Run};

/// The most labels in the name of a slice.
const MOST_NAMES: usize = 4;

/// The runs whose slices are still to be made, and where each device's track ends.
#[derive(Default)]
pub struct Traced {
    runs: VecDeque<(Instant, String, Counted<Progress>, Arc<Prepared>)>,
    ends: BTreeMap<usize, Instant>,
}

fn joined<T: fmt::Display + PartialEq>(all: impl Iterator<Item = T>) -> String {
    let mut names = Vec::new();
    for name in all {
        if names.len() == MOST_NAMES && !names.contains(&name) {
            return format!("{} + more", joined(names.into_iter()));
        } else if !names.contains(&name) {
            names.push(name);
        }
    }
    names.iter().map(ToString::to_string).collect::<Vec<_>>().join(" + ")
}

fn buffer_names<'a>(buffers: impl Iterator<Item = &'a Arc<Storage>>) -> String {
    joined(buffers.map(|storage| if storage.label.is_empty() { "a buffer" } else { &storage.label }))
}

impl Pool {
    /// Starts to record launches, transfers, plans and compiles. Until the trace ends, every run is measured.
    pub fn begin_trace(&self) -> Result<()> {
        let mut traced = self.traced().lock();
        if self.journal().set_tracing(true) {
            bail!(Argument, "the pool is being traced already; end that trace first");
        }
        (*traced, *self.journal().slices().lock()) = Default::default();
        Ok(())
    }

    /// Waits for the traced runs, and writes the trace to a file. If that fails, the trace goes on.
    pub fn end_trace(&self, path: &Path, timeout: Duration) -> Result<()> {
        if !self.journal().is_tracing() {
            bail!(Argument, "the pool is not being traced; begin a trace first");
        }
        let (start, runs) = (Instant::now(), Vec::from_iter(self.traced().lock().runs.iter().map(|it| it.2.clone())));
        for progress in runs {
            match Run::resume(self, progress).wait(timeout.saturating_sub(start.elapsed())) {
                Err(fault) if fault.kind == ErrorKind::Timeout => return Err(fault),
                _ => {}
            }
        }
        let mut traced = self.traced().lock();
        self.harvest(&mut traced);
        let mut slices = self.journal().slices().lock();
        slices.0.sort_by_key(|slice| slice.start);
        File::create(path).and_then(|file| self.write_trace(BufWriter::new(file), &slices.0, slices.1)).map_err(
            |cause| {
                error!(
                    Argument,
                    "the trace cannot be written to \"{}\": {cause}; end it again with another path",
                    path.display()
                )
            },
        )?;
        self.journal().set_tracing(false);
        (*traced, *slices) = Default::default();
        Ok(())
    }

    fn write_trace(&self, mut file: impl Write, slices: &[Slice], left_out: u64) -> io::Result<()> {
        let (micros, origin) = (|time: Duration| time.as_nanos() as f64 / 1e3, slices.first().map(|slice| slice.start));
        write!(file, "{{\"otherData\": {}, \"traceEvents\": [", json!({ "slices_left_out": left_out }))?;
        write!(file, "{}", json!({ "ph": "M", "pid": 1, "name": "process_name", "args": { "name": "sinter" } }))?;
        // Slices of one thread must not overlap, so a track has as many threads as it ever has slices at once.
        let mut threads = Vec::<(Track, Option<Instant>)>::new();
        let mut thread_for = |file: &mut dyn Write, track: Track, slice: Option<&Slice>| {
            let is_free = |(own, end): &(Track, Option<Instant>)| *own == track && *end <= slice.map(|it| it.start);
            let number = threads.iter().position(is_free).unwrap_or(threads.len());
            if number == threads.len() {
                let name = match track {
                    Track::Device(device) => format!("device {device}: {}", self.open_devices()[device].info()),
                    host => format!("host: {host:?}").to_lowercase(),
                };
                write!(
                    file,
                    ",\n{}",
                    json!({ "ph": "M", "pid": 1, "tid": number + 1, "name": "thread_name", "args": { "name": name } })
                )?;
                threads.push((track, None));
            }
            threads[number].1 = slice.map(|it| it.start + it.length);
            io::Result::Ok(number + 1)
        };
        (0..self.open_devices().len())
            .try_for_each(|device| thread_for(&mut file, Track::Device(device), None).map(drop))?;
        for slice @ Slice { track, name, start, length, details } in slices {
            let (tid, ts) = (thread_for(&mut file, *track, Some(slice))?, micros(*start - origin.unwrap_or(*start)));
            let args = if details.is_null() { &json!({}) } else { details };
            write!(
                file,
                ",\n{}",
                json!({ "ph": "X", "pid": 1, "tid": tid, "name": name, "ts": ts, "dur": micros(*length), "args": args })
            )?;
        }
        writeln!(file, "]}}")?;
        file.flush()
    }

    pub(in crate::runtime) fn trace_writes<'a>(
        &self,
        start: Instant,
        writes: impl Iterator<Item = Change<'a>> + Clone,
    ) {
        let (count, bytes) = writes.clone().fold((0, 0), |(count, bytes), write| (count + 1, bytes + write.2.len()));
        if count > 0 {
            let (name, details) = (
                format!("write {}", buffer_names(writes.map(|write| write.0))),
                json!({ "writes": count, "bytes": bytes }),
            );
            self.journal().add(Slice { track: Track::Transfers, name, start, length: start.elapsed(), details });
        }
    }

    pub(in crate::runtime) fn trace_reads<'a>(
        &self,
        start: Instant,
        ranges: impl Iterator<Item = (&'a Arc<Storage>, Span)> + Clone,
    ) {
        let details =
            json!({ "ranges": ranges.clone().count(), "bytes": ranges.clone().map(|it| it.1.size).sum::<u64>() });
        let name = format!("read {}", buffer_names(ranges.map(|it| it.0)));
        self.journal().add(Slice { track: Track::Transfers, name, start, length: start.elapsed(), details });
    }

    pub(in crate::runtime) fn trace_run(
        &self,
        start: Instant,
        name: impl fmt::Display,
        run: &Run,
        plan: &Arc<Prepared>,
    ) {
        self.traced().lock().runs.push_back((start, name.to_string(), run.progress.clone(), plan.clone()));
    }

    /// The time, if there is a trace. That first lets go of the runs that have ended, whose memory the call may need.
    pub(in crate::runtime) fn begin_call(&self) -> Option<Instant> {
        self.journal().is_tracing().then(|| self.harvest(&mut self.traced().lock()))?;
        self.journal().now()
    }

    /// Turns the runs that have ended into slices.
    fn harvest(&self, traced: &mut Traced) {
        while let Some((submitted, name, progress, plan)) = traced.runs.pop_front() {
            let run = Run::resume(self, progress);
            match run.telemetry() {
                Err(fault) if fault.kind == ErrorKind::Timeout => {
                    return traced.runs.push_front((submitted, name, run.progress.clone(), plan));
                }
                Ok(telemetry) => {
                    for launch in &telemetry.launches {
                        let (timing, steps) =
                            (launch.timing, Namesakes::of(&plan.frame.recording, launch.steps.iter().copied()));
                        let (end, length) = (
                            traced.ends.entry(timing.device as usize).or_insert(submitted),
                            timing.gpu_ns + timing.overhead_ns,
                        );
                        let (start, length) = (submitted.max(*end), Duration::from_nanos(length as u64));
                        *end = start + length;
                        let label = |Name { kind, label }: &'_ Name| {
                            if label.is_empty() { (*kind).to_owned() } else { label.to_string() }
                        };
                        let details =
                            json!({ "run": name, "steps": listed(&steps), "readback_bytes": timing.readback_bytes });
                        let (track, name) =
                            (Track::Device(timing.device as usize), joined(steps.iter().map(|it| label(&it.name))));
                        self.journal().add(Slice { track, name, start, length, details });
                    }
                    let bytes = telemetry.steps.iter().map(|step| step.readback_bytes).sum::<u64>();
                    if bytes > 0 {
                        let (name, details) = (format!("reads of {name}"), json!({ "bytes": bytes }));
                        let start = traced.ends.values().fold(submitted, |latest, &end| latest.max(end));
                        self.journal().add(Slice {
                            track: Track::Transfers,
                            name,
                            start,
                            length: Duration::ZERO,
                            details,
                        });
                    }
                }
                Err(fault) => {
                    let details = json!({ "not measured": fault.message });
                    self.journal().add(Slice {
                        track: Track::Device(0),
                        name,
                        start: submitted,
                        length: Duration::ZERO,
                        details,
                    });
                }
            }
        }
    }
}
