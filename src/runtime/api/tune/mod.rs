//! Tuning: the model proposes a schedule, and measurement decides.
//!
//! The `search` turns the planner's knobs. Its `candidates` are whole plans, which run on the `bench` against the best so
//! far. The winner has been picked from many noisy trials, so it must then beat the plan's own schedule afresh.

mod bench;
mod candidates;
mod compare;
mod search;

use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::plan::{Job, Size};
use crate::runtime::context::{Context, ResidentPlan};
use crate::runtime::exec::Hints;
use bench::{Bench, Deadline, without_shared_buffers};
use candidates::Candidates;
use compare::{Gain, Rule};

/// What tuning found.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TuneStats {
    /// Whether the plan has a new schedule.
    pub changed: bool,
    /// The time of a frame with the old schedule, in nanoseconds.
    pub before_ns: f64,
    /// The same with the schedule that the plan has now.
    pub after_ns: f64,
}

/// Gives a plan the fastest schedule that can be found in time.
pub fn tune(context: &Arc<Context>, plan: &ResidentPlan, timeout: Duration) -> Result<TuneStats> {
    let (deadline, allocator) = (Deadline::after(timeout), context.queue.allocator());
    let (real, hints) = (plan.compiled(context)?, plan.hints());
    Job::Tuning.require_memory(Size::of_recording(&real.frame().recording))?;
    let private = without_shared_buffers(context, real.frame(), deadline)?.map(|frame| plan.source.in_frame(frame));
    let current = private.as_ref().map_or(Ok(real.clone()), |private| private.compile(allocator, &hints))?;
    let bench = Bench::new(context, &current, deadline)?;
    let frame_ns = bench.frame_ns(&current)?.min(bench.frame_ns(&current)?);

    let source = private.as_ref().unwrap_or(&plan.source);
    let mut candidates = Candidates::new(context, source, &bench, (current.clone(), hints.tuning), frame_ns);
    search::search(&mut candidates)?;
    let Candidates { best: (winner, tuning), has_changed, .. } = candidates;
    let time = |which: usize| bench.frame_ns([&current, &winner][which]);
    let gain = if has_changed { Rule::STRICT.compare(time)? } else { None };

    if gain.is_some() {
        let hints = Hints { tuning, may_compile: true, ..Hints::default() };
        let winner = if private.is_some() { plan.source.compile(allocator, &hints)? } else { winner };
        plan.replace(winner, hints);
    }
    context.tuning_cache.iter().for_each(|cache| cache.put(real.frame(), &plan.hints().tuning));
    let Gain { before_ns, after_ns } = gain.unwrap_or(Gain { before_ns: frame_ns, after_ns: frame_ns });
    Ok(TuneStats { changed: gain.is_some(), before_ns, after_ns })
}
