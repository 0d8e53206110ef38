//! What the timestamps of an execution say about the launches of its schedule.

use super::builder::Variant;
use super::executable::Execution;
use crate::backend::{Timestamps, Timings};
use crate::error::Result;
use crate::plan::{Job, LaunchTime, Schedule, Size};

/// An execution that had timestamps, and has ended.
pub struct Stamped<'a> {
    variant: &'a Variant,
    /// The schedule's launch that each of the last spans belongs to.
    owners: &'a [Option<u32>],
    pub timings: Timings,
}

impl<'a> Stamped<'a> {
    /// `None` if it had none.
    pub fn of(execution: &'a Execution) -> Result<Option<Self>> {
        let Some((executable, timestamps)) = &execution.timed else { return Ok(None) };
        let variant = executable.variant(execution.is_fallback);
        let owners = &variant.linked_with(*timestamps).timeline;
        Job::Telemetry.require_memory(Size { launches: owners.len(), ..Size::default() })?;
        Ok(Some(Self { variant, owners, timings: execution.submitted.fence.timings()? }))
    }

    pub fn schedule(&self) -> &'a Schedule {
        &self.variant.schedule
    }

    /// The number of a launch, its start and its end, for each time that one ran. A loop on the device counts as the first
    /// launch of its body.
    pub fn spans(&self) -> impl Iterator<Item = (u32, [f64; 2])> {
        let spans = &self.timings.spans[self.timings.spans.len() - self.owners.len()..];
        self.owners.iter().zip(spans).filter_map(|(owner, span)| Some(((*owner)?, *span)))
    }

    /// In a measured run, what a launch takes that does next to nothing.
    pub fn overhead(&self) -> f64 {
        let [start, end] = self.timings.spans[1];
        end - start
    }

    /// What each launch of a measured run took.
    pub fn launch_times(&self) -> Vec<LaunchTime> {
        let (overhead, mut all) = (self.overhead(), vec![LaunchTime::default(); self.schedule().launch_count as usize]);
        for (launch, [start, end]) in self.spans() {
            all[launch as usize] =
                all[launch as usize] + LaunchTime { overhead, work: (end - start - overhead).max(0.0) };
        }
        all
    }
}

/// Leaves the times of a measured run that has ended with its executables, for their explanations.
pub fn keep_times(executions: &[Execution]) {
    let measured = executions.iter().filter(|it| matches!(it.timed, Some((_, Timestamps::Serial))));
    // If they cannot be read, explanations go on with the times that they had.
    for stamped in measured.filter_map(|it| Stamped::of(it).ok()?) {
        *stamped.variant.times.lock() = Some(stamped.launch_times().into());
    }
}
