//! What a measured run found, for each launch and for each recorded step.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::executable::Execution;
use super::timestamps::Stamped;
use crate::error::Result;
use crate::order::Order;
use crate::plan::{
    Extent, Job, LEAST_SLOWDOWN, LaunchTime, MOST_SLOWDOWN, Measurement, Model, OperationId, Recording, Region, Size,
    Slot, Step, TaskView,
};
use crate::runtime::device::{OpenDevice, Submitted};

/// What a launch took, or a step's share of the launches that it is in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    /// The number in the pool of the device that ran it.
    pub device: u32,
    /// Nanoseconds on the device, beyond the overhead.
    pub gpu_ns: f64,
    /// What an empty launch took in the same run, for each time that it was launched.
    pub overhead_ns: f64,
    /// The bytes that it hands to the host.
    pub readback_bytes: u64,
    /// The share of the launched invocations that wrote to a buffer, from a sample of the workgroups. 1 for sinter's
    /// own kernels.
    pub frontier_density: f64,
}

/// One launch of a measured run.
#[derive(Clone, Debug, PartialEq)]
pub struct LaunchTiming {
    /// The recorded steps that it runs, in rising order.
    pub steps: Vec<u32>,
    /// What it took.
    pub timing: Timing,
}

/// The measurements of one run.
#[derive(Clone, Debug, Default)]
pub struct Telemetry {
    /// Device by device, in the order in which they ran. A repeated launch has the sum of its turns.
    pub launches: Vec<LaunchTiming>,
    /// One for each recorded step. A fused launch's time is divided by what the cost model expects of each.
    pub steps: Vec<Timing>,
    /// By the kernels' ids.
    kernels: FxHashMap<u64, KernelSums>,
}

/// Sums over one kernel's operations.
#[derive(Clone, Copy, Debug, Default)]
struct KernelSums {
    predicted_ns: f64,
    /// Each operation counts by its predicted time.
    slowdown: f64,
    density: f64,
    launch_overhead: f64,
}

/// The position of a counted read's result in a submission's output, cut down to the bytes that were moved.
fn counted_result(step: &Step, submitted: &Submitted) -> Option<Slot> {
    let &Step::Read { slot, count: Some(_), .. } = step else { return None };
    let slot = *submitted.pieces(slot).next()?;
    Some(Slot { size: slot.bytes(submitted.fence.output()).len() as u64, ..slot })
}

impl Telemetry {
    /// Reads the submissions of a measured run that has ended.
    pub(in crate::runtime) fn of(
        devices: &[Arc<OpenDevice>],
        recording: &Recording,
        run: &[Execution],
    ) -> Result<Self> {
        Job::Telemetry.require_memory(Size { steps: recording.steps.len(), ..Size::default() })?;
        let blank = |step: &Step| {
            let readback_bytes = if let Step::Read { from, .. } = step { from.size } else { 0 };
            Timing { readback_bytes, ..Timing::default() }
        };
        let mut all = Self { steps: recording.steps.iter().map(blank).collect(), ..Self::default() };
        let mut executions = Vec::from_iter(run.iter().filter_map(|it| Some((it, &it.timed.as_ref()?.0))));
        executions.order_by_key(|(_, executable)| (executable.device(), executable.workload.number));
        for (execution @ Execution { submitted, .. }, executable) in executions {
            for step in executable.workload.steps() {
                let own = &mut all.steps[step as usize];
                let counted = counted_result(&recording.steps[step as usize], submitted);
                (own.device, own.readback_bytes) =
                    (submitted.device as u32, counted.map_or(own.readback_bytes, |it| it.size));
            }
            let stamped = Stamped::of(execution)?.expect("a measured run has timestamps");
            all.add(devices[submitted.device].model(), recording, &stamped, submitted)?;
        }
        Ok(all)
    }

    /// How the kernel with this id did, on average, if it ran.
    pub(in crate::runtime) fn of_kernel(&self, kernel: u64) -> Option<Measurement> {
        let sums = self.kernels.get(&kernel)?;
        Some(Measurement {
            // A launch that is lost in the overhead was quick, but is not taken to be free.
            slowdown: (sums.slowdown / sums.predicted_ns).clamp(LEAST_SLOWDOWN, MOST_SLOWDOWN),
            density: (sums.density / sums.predicted_ns).min(1.0),
            launch_overhead: (sums.launch_overhead / sums.predicted_ns).max(0.0),
        })
    }

    /// Adds the launches of one submission.
    fn add(&mut self, model: Model, recording: &Recording, stamped: &Stamped<'_>, submitted: &Submitted) -> Result<()> {
        let (schedule, overhead, device) = (stamped.schedule(), stamped.overhead(), submitted.device as u32);
        Job::Telemetry.require_memory(Size::of_schedule(schedule))?;
        let timing = |it: LaunchTime| Timing { device, gpu_ns: it.work, overhead_ns: it.overhead, ..Timing::default() };
        let (operations, totals) = (&schedule.operations, stamped.launch_times().into_iter().map(timing));
        let counters = submitted.fence.output()[operations.output_size as usize..].chunks_exact(8);
        let step_of = |operation: OperationId| operations.list[operation].step as usize;
        let handed_back = |task: TaskView<'_>| {
            let counted = counted_result(&recording.steps[step_of(task.operations()[0])], submitted);
            let end = counted.map_or(u64::MAX, |slot| slot.offset + slot.size);
            let outputs = task.memrefs().filter(|extent| extent.region == Region::Output);
            outputs.map(|Extent { offset, size, .. }| size.min(end.saturating_sub(offset))).sum::<u64>()
        };

        for ((launch, mut timing), counters) in schedule.launches().zip(totals).zip(counters) {
            let (builtin, [launched, worked]) =
                (launch.is_builtin(), bytemuck::pod_read_unaligned::<[u32; 2]>(counters));
            let is_counted = !builtin && !launch.recipe.body.stages[0].kernel.is_native();
            timing.frontier_density = if is_counted { f64::from(worked) / f64::from(launched.max(1)) } else { 1.0 };
            timing.readback_bytes = schedule.tasks(launch).map(handed_back).sum();
            let (predicted, shares) = schedule.predict(launch, model);
            let turns = if overhead > 0.0 { timing.overhead_ns / overhead } else { 1.0 };
            let predicted = predicted.max(1.0);
            let slowdown = timing.gpu_ns / turns.max(1.0) / predicted;
            for (operation, share) in shares {
                let (own, step) = (&mut self.steps[step_of(operation)], &recording.steps[step_of(operation)]);
                own.gpu_ns += share * timing.gpu_ns;
                own.overhead_ns += share * timing.overhead_ns;
                if !builtin || !matches!(step, Step::Dispatch(_) | Step::Repeat { .. }) {
                    own.frontier_density = own.frontier_density.max(timing.frontier_density);
                }
                let (sums, weight) =
                    (self.kernels.entry(operations.list[operation].kernel.id).or_default(), share * predicted);
                sums.predicted_ns += weight;
                sums.slowdown += weight * slowdown;
                sums.density += weight * timing.frontier_density;
                sums.launch_overhead += weight * overhead;
            }
            self.launches.push(LaunchTiming { steps: schedule.steps_of([launch])?, timing });
        }
        Ok(())
    }
}
