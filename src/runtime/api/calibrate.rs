//! Measures the devices of a pool that has several, when it opens.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::buffer::{Buffer, BufferDesc};
use super::plan::Plan;
use super::record::{Binding, Graph, Kernel};
use crate::backend::Task;
use crate::error::Result;
use crate::kernel::KernelDesc;
use crate::plan::{PlanOptions, Rates};
use crate::runtime::context::{Context, memory_stats};
use crate::runtime::submit::PlacedFrame;

const SOURCE: &str = "
    @group(0) @binding(0) var<storage, read_write> sink: f32;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
        var x = f32(id.x);
        for (var turn = 0u; turn < 512u; turn++) { x = abs(x * 0.75 - 1.0) + 1.0; }
        if x < 0.0 { sink = x; }
    }";
/// The least nanoseconds that the timed dispatch is made to last, within its most workgroups.
const LENGTH: f64 = 3e6;
const MOST_GROUPS: u32 = 1 << 22;
const COPIED_BYTES: u64 = 4 << 20;
/// A device that takes longer than this over so little has hung.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The least nanoseconds that `work` takes in a few tries.
fn best_time(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..3).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        work().map(|()| best.min(start.elapsed().as_nanos() as f64).max(1.0))
    })
}

/// A plan that only computes, and its cost.
fn busy_plan(context: &Arc<Context>, kernel: &Kernel, sink: &Buffer, groups: u32) -> Result<(Plan, f64)> {
    let graph = Graph::new(context, "calibration");
    graph.run(kernel, [groups, 1, 1], &[Binding::range("sink", sink.whole())])?;
    let plan = graph.plan(PlanOptions { no_fusion: true, ..PlanOptions::default() })?;
    let resident = plan.resident()?;
    let PlacedFrame::SeveralDevices(spread) = &resident.source else {
        unreachable!("only a pool of several devices is calibrated")
    };
    let cost = spread.cost();
    Ok((plan, cost))
}

fn run(plan: &Plan) -> Result<()> {
    plan.submit(&[])?.wait(TIMEOUT)
}

pub fn calibrate(context: &Arc<Context>) -> Result<Vec<Rates>> {
    let kernel = Kernel::new(context, &KernelDesc { label: "calibration", wgsl: SOURCE, ..KernelDesc::default() })?;
    let mut all = Vec::new();
    for device in 0..context.devices.len() as u32 {
        let copied = COPIED_BYTES.min(memory_stats(context, device)?.staging_budget / 8 * 4);
        let desc = BufferDesc { label: "calibration", size: copied, device: Some(device), ..BufferDesc::default() };
        let buffer = Buffer::new(context, &desc)?;
        let [latency, copying] = [4, copied].map(|size| best_time(|| buffer.range(0, size).read()?.wait(TIMEOUT)));
        let (latency, mut groups) = (latency?, 16);
        let (plan, cost, time) = loop {
            let (plan, cost) = busy_plan(context, &kernel, &buffer, groups)?;
            let time = best_time(|| run(&plan))?;
            if time >= LENGTH || groups == MOST_GROUPS {
                break (plan, cost, time);
            }
            groups = (f64::from(groups) * (1.2 * LENGTH / time).max(2.0)).min(MOST_GROUPS.into()) as u32;
        };
        let beyond_latency = |time: f64| (time - latency).max(time / 2.0);
        let (alone, bytes_per_ns) = (cost / beyond_latency(time), copied as f64 / beyond_latency(copying?));
        all.push((plan, time, Rates { alone, together: alone, latency, bytes_per_ns }));
    }

    // Devices may be one piece of hardware, so all then work at once. Each keeps going until the time is up.
    let window = Duration::from_nanos(3 * all.iter().map(|(_, time, _)| *time as u64).max().unwrap_or(0));
    let work_together = |(plan, time, rates): (Plan, f64, Rates)| {
        Task::start(move || {
            let (began, mut runs) = (Instant::now(), 0.0);
            while runs == 0.0 || began.elapsed() < window {
                run(&plan)?;
                runs += 1.0;
            }
            let shared = began.elapsed().as_nanos() as f64 / runs;
            Ok(Rates { together: rates.alone * (time / shared).min(1.0), ..rates })
        })
    };
    let tasks: Vec<_> = all.into_iter().map(work_together).collect();
    // None is left at work if another fails.
    let rates: Vec<_> = tasks.into_iter().map(|task| task?.join()).collect();
    rates.into_iter().collect()
}
