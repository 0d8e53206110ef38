//! What a measured run found, for each launch and for each recorded step.

use crate::plan::{Measurement, Region, Step, TaskView};
use crate::runtime::build::prepare::{Hints, Measured, Prepared};
use crate::runtime::pool::Pool;
use crate::runtime::run::Started;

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
    pub(in crate::runtime) operations: Measured,
}

impl Telemetry {
    pub(in crate::runtime) fn of(pool: &Pool, plan: &Prepared, started: &Started) -> Self {
        let (frame, layout) = (&plan.frame, plan.layout(started.layout));
        let mut all = Self { steps: vec![Timing::default(); frame.recording.steps.len()], ..Self::default() };
        let mut parts: Vec<_> = started.parts.iter().collect();
        parts.sort_by_key(|ran| (ran.device, ran.share));
        for ran in parts {
            let (seat, ticket) = (plan.seat(pool, (started.layout, ran.share, ran.device)), &ran.ticket);
            let variant = layout.part(ran.share, ran.device).variant(ran.cautious);
            let (schedule, linked) =
                (&variant.schedule, variant.measured.get().expect("a measured run has been linked so"));
            let (launches, operations, timings) = (schedule.launches(), &schedule.operations, ticket.timings());
            let overhead = timings[1];
            let device = ran.device as u32;
            seat.share.portions.iter().for_each(|portion| all.steps[portion.step as usize].device = device);
            let mut totals = vec![Timing { device, ..Timing::default() }; launches.len()];
            for (owner, time) in
                linked.timeline.iter().zip(&timings[2..]).filter_map(|(owner, time)| Some(((*owner)?, time)))
            {
                totals[owner as usize].gpu_ns += (time - overhead).max(0.0);
                totals[owner as usize].overhead_ns += overhead;
            }
            let counters: Vec<[u32; 2]> =
                bytemuck::pod_collect_to_vec(&ticket.output()[operations.output_size as usize..]);
            let predictions = seat.with_view(Hints::NONE, |view| schedule.predictions(&view));
            let measured = all.operations.entry(seat.key).or_default();
            measured
                .resize(operations.list.len(), Measurement { slowdown: 1.0, density: 1.0, launch_overhead: overhead });

            for (((launch, mut timing), [launched, worked]), (predicted, shares)) in
                launches.iter().zip(totals).zip(counters).zip(predictions)
            {
                let builtin = launch.is_builtin();
                timing.frontier_density = if builtin || launch.recipe.body.stages[0].kernel.is_native() {
                    1.0
                } else {
                    f64::from(worked) / f64::from(launched.max(1))
                };
                let outputs =
                    schedule.tasks(launch).flat_map(TaskView::ports).filter(|extent| extent.region == Region::Output);
                timing.readback_bytes = outputs.map(|extent| extent.size).sum();
                let turns = if overhead > 0.0 { timing.overhead_ns / overhead } else { 1.0 };
                for (operation, share) in shares {
                    let step = operations.list[operation as usize].step;
                    let own = &mut all.steps[step as usize];
                    own.gpu_ns += share * timing.gpu_ns;
                    own.overhead_ns += share * timing.overhead_ns;
                    if !builtin
                        || !matches!(frame.recording.steps[step as usize], Step::Dispatch(_) | Step::Repeat { .. })
                    {
                        own.frontier_density = own.frontier_density.max(timing.frontier_density);
                    }
                    // A launch that is lost in the overhead was quick, but is not taken to be free.
                    let slowdown = (timing.gpu_ns / turns / predicted.max(1.0)).clamp(0.25, 1e6);
                    measured[operation as usize] =
                        Measurement { slowdown, density: timing.frontier_density, launch_overhead: overhead };
                }
                all.launches.push(LaunchTiming { steps: schedule.steps_of([*launch]), timing });
            }
        }
        for (timing, step) in all.steps.iter_mut().zip(&frame.recording.steps) {
            if let Step::Read { from, .. } = step {
                timing.readback_bytes = from.size;
            }
        }
        all
    }
}
