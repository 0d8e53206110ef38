//! The plan handle, and its submission.

use std::sync::Arc;

use parking_lot::RwLock;

use super::blame::Origin;
use super::buffer::Buffer;
use super::pool::{Named, Pool};
use super::prepare::{Frame, Hints, Prepared};
use super::queue::Work;
use super::run::Run;
use crate::error::Result;

/// What planning made of a graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PlanStats {
    /// The recorded dispatches, copies, fills, reads and repeats.
    pub steps: u64,
    /// The recorded dispatches, with those of a repeated body counted once.
    pub dispatches: u64,
    /// The launches that run the user's kernels, with those of a repeated body counted once.
    pub launches: u64,
    /// The launches that sinter adds for copies, fills, reads and indirect counts.
    pub transfer_launches: u64,
    /// The number of devices that the plan has work for.
    pub devices_used: u32,
}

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
}

/// A graph that has been fused, placed and prepared, ready to be submitted any number of times.
#[derive(Clone)]
pub struct Plan(Arc<Shared>);

struct Shared {
    label: Arc<str>,
    /// Only tuning replaces it.
    prepared: RwLock<Arc<Prepared>>,
    pool: Pool,
}

impl Plan {
    pub(super) fn new(pool: &Pool, label: &str, frame: impl FnOnce() -> Result<Frame>) -> Result<Self> {
        let prepared = frame().and_then(|frame| Prepared::new(pool, &Arc::new(frame), Hints::NONE));
        let prepared = RwLock::new(Arc::new(prepared.map_err(|fault| fault.at(Named("plan", label)))?));
        Ok(Self(Arc::new(Shared { label: label.into(), prepared, pool: pool.clone() })))
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    pub(super) fn name(&self) -> Named<'_> {
        Named("plan", &self.0.label)
    }

    pub(super) fn prepared(&self) -> Arc<Prepared> {
        self.0.prepared.read().clone()
    }

    pub(super) fn replace(&self, prepared: Arc<Prepared>) {
        let old = std::mem::replace(&mut *self.0.prepared.write(), prepared);
        drop(old);
    }

    /// What planning made of the graph.
    pub fn stats(&self) -> PlanStats {
        let prepared = self.prepared();
        let steps = &prepared.frame.recording.steps;
        let parts = prepared.layout(0).planned();
        let devices_used = parts.chunk_by(|a, b| a.1.device == b.1.device).count() as u32;
        let mut stats = PlanStats { steps: steps.len() as u64, devices_used, ..PlanStats::default() };
        steps.iter().for_each(|step| step.visit_dispatches(1.0, &mut |_, _| stats.dispatches += 1));
        for schedule in parts.iter().map(|(_, part)| &part.usual.schedule) {
            for launch in schedule.launches() {
                *if launch.tasks[0].is_builtin(&schedule.operations) {
                    &mut stats.transfer_launches
                } else {
                    &mut stats.launches
                } += 1;
            }
        }
        stats
    }

    /// Applies `writes` in order and starts a run, without waiting. If a write is refused, nothing happens.
    pub fn submit(&self, writes: &[Write<'_>]) -> Result<Run> {
        self.submit_with(&Submit { writes, ..Submit::default() })
    }

    /// Submits, with options.
    pub fn submit_with(&self, &Submit { label, writes, measure }: &Submit<'_>) -> Result<Run> {
        let (name, pool) = (if label.is_empty() { self.name() } else { Named("run", label) }, self.pool());
        for (index, Write { buffer, offset, data }) in writes.iter().enumerate() {
            let checked =
                pool.require_own(&buffer.pool, &buffer.storage).and_then(|()| buffer.check_write(*offset, data));
            checked.map_err(|fault| fault.at(format_args!("{name}, write {index}")))?;
        }
        let plan = self.prepared();
        if measure {
            plan.prepare_measuring(pool).map_err(|fault| fault.at(name))?;
        }
        let origin = Origin { label: self.0.label.clone(), frame: Arc::downgrade(&plan.frame) };
        let work = Work::Plan { plan, measure };
        let run = Run::with_origin(pool, &work, Some(origin));
        let mut queue = pool.queue();
        let written = writes.iter().try_for_each(|write| queue.write(&write.buffer.storage, write.offset, write.data));
        written.and_then(|()| queue.submit(work, &run)).map_err(|fault| fault.at(name))?;
        Ok(run)
    }
}
