//! What a plan runs in a pool that checks.
//!
//! The caller's plan is made as ever, and is what its figures and its explanation describe. A submit runs the
//! [instrumented] frame in its place, after the *trials* of the [fusion] check. All of those are ordinary plans.

mod decode;
mod draft;
mod fusion;
mod instrumented;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::backend::{Signal, Timestamps};
use crate::error::Result;
use crate::guard::catching;
use crate::reuse::Counted;
use crate::runtime::context::{CheckedRun, Context, Reporter, ResidentPlan};
use crate::runtime::exec::Frame;
use crate::runtime::named::Named;
use crate::runtime::submit::{Change, CompiledPlan, HostQueue, PlanRun, Tracked};
use decode::Sites;
use fusion::Comparison;

pub(super) struct Checker {
    instrumented: Option<(Arc<ResidentPlan>, Arc<Sites>)>,
    comparison: Option<Comparison>,
    slots: u32,
}

fn reporter(context: &Context) -> &Reporter {
    context.reporter.as_ref().expect("only a pool that checks has checkers")
}

/// Those of a plan's last two frames, so that swapping buffers makes no new ones.
#[derive(Default)]
pub(super) struct Checkers(Mutex<Vec<(Weak<Frame>, Arc<Checker>)>>);

impl Checkers {
    /// `None` unless the pool checks, and the frame has kernels of the caller's in WGSL or SPIR-V.
    #[inline]
    pub fn of(&self, context: &Arc<Context>, frame: &Arc<Frame>) -> Result<Option<Arc<Checker>>> {
        if context.reporter.is_none() || frame.kernels.iter().all(|kernel| kernel.checked.get().is_none()) {
            return Ok(None);
        }
        let mut known = self.0.lock();
        let place = known.iter().position(|it| it.0.as_ptr() == Arc::as_ptr(frame));
        let found = place.map(|place| known.remove(place).1);
        known.truncate(1);
        let checker = found.map_or_else(|| Checker::new(context, frame), Ok)?;
        known.insert(0, (Arc::downgrade(frame), checker.clone()));
        Ok(Some(checker))
    }
}

impl Checker {
    fn new(context: &Arc<Context>, frame: &Frame) -> Result<Arc<Self>> {
        let reporter = reporter(context);
        let make = || {
            let compares = reporter.checks.fusion && !frame.options.no_fusion;
            let comparison = compares.then(|| Comparison::new(context, reporter, frame)).transpose()?.flatten();
            let instrumented = instrumented::plan(context, reporter, frame)?;
            Ok(Arc::new(Self { instrumented, comparison, slots: frame.recording.slots }))
        };
        catching(make).map_err(|fault| fault.at("preparing its checks"))
    }

    /// What runs in place of the caller's plan. It first frees the staging of earlier runs that have ended.
    pub fn prepare(&self, context: &Context) -> Option<Result<CompiledPlan>> {
        reporter(context).collect(&context.queue, Duration::ZERO);
        self.instrumented.as_ref().map(|it| it.0.compiled(context))
    }

    /// The runs that are to go before a submit's own.
    pub fn trials(&self, context: &Context) -> Result<Vec<PlanRun>> {
        let plans = self.comparison.iter().flat_map(|it| &it.plans);
        plans.map(|plan| Ok(context.queue.new_run(plan.compiled(context)?, Timestamps::None, true))).collect()
    }

    /// Has the reports of a run passed on once it has ended, with those of its trials if it had any.
    pub fn follow(&self, context: &Context, name: Named<'_>, run: &PlanRun, trials: &[PlanRun]) -> Arc<CheckedRun> {
        let name = if name.1.is_empty() { String::new() } else { format!("{name}, ") };
        let sites = self.instrumented.as_ref().map(|it| it.1.clone());
        let compared = self.comparison.as_ref().filter(|_| !trials.is_empty()).map(|it| it.compared.clone());
        let runs = [run].into_iter().chain(trials).map(|run| run.progress.clone()).collect();
        let decode = move |runs: &[Counted<Tracked>]| {
            let mut reports = sites.as_ref().map_or(Ok(Vec::new()), |sites| sites.reports(&name, &runs[0]))?;
            reports.extend(compared.as_ref().map_or(Ok(Vec::new()), |it| it.reports(&name, &runs[1..]))?);
            Ok(reports)
        };
        reporter(context).follow(runs, self.slots, Box::new(move |runs| catching(|| decode(runs))))
    }
}

/// As [`HostQueue::submit`], with the trials between the writes and the run. Those change none of the caller's buffers.
#[inline]
pub(super) fn submit_after<'a>(
    trials: &[PlanRun],
    queue: &mut HostQueue,
    writes: impl Iterator<Item = Change<'a>> + Clone,
    run: &PlanRun,
    [after, before]: [&[(usize, Signal)]; 2],
) -> Result<()> {
    let Some((first, rest)) = trials.split_first() else { return queue.submit(writes, Some(run), [after, before]) };
    queue.submit(writes, Some(first), [after, &[]])?;
    rest.iter().try_for_each(|trial| queue.submit([].into_iter(), Some(trial), [&[]; 2]))?;
    queue.submit([].into_iter(), Some(run), [&[], before])
}
