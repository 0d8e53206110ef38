//! Before a large job sinter checks that the host could give an estimate of its peak. Here a counting allocator holds
//! those checks against the true peaks, for frames of many kinds. Each test has a process to itself.

use std::time::Duration;

use sinter::{
    Binding, Buffer, BufferDesc, Dispatch, ErrorKind, Format, Graph, Kernel, PlanOptions, Pool, Repeat, Submit,
};

use crate::allocator::{failing, measuring};
use crate::support::*;

/// Just over a power of two, where a list that doubles has the most spare room.
const STEPS: u64 = 8200;
const LONG: Duration = Duration::from_secs(600);
/// How many times its peak a job's estimate may be.
const EXCESS: usize = 10;

/// `dst[i] += src[index]`, for as many elements as `count` says.
fn adding(pool: &Pool, index: &str) -> Kernel {
    let source = format!(
        "@group(0) @binding(0) var<storage, read> src: array<u32>;
        @group(0) @binding(1) var<storage, read_write> dst: array<u32>;
        @group(0) @binding(2) var<uniform> count: u32;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{
            let i = id.x;
            if i < count {{ dst[i] = src[{index}] + 1u; }}
        }}"
    );
    kernel(pool, &source)
}

fn add(graph: &Graph, kernel: &Kernel, label: Option<&str>, [src, dst]: [sinter::Range; 2], count: u32) {
    let bytes = count.to_ne_bytes();
    let bindings = [Binding::range("src", src), Binding::range("dst", dst), Binding::inline("count", &bytes)];
    graph.dispatch(&Dispatch { label, ..direct(kernel, [count.div_ceil(64), 1, 1], &bindings) }).unwrap();
}

/// Dispatches that each read what the one before wrote.
fn ping_pong(pool: &Pool, steps: u64, index: &str, count: impl Fn(u64) -> u32) -> Graph {
    let (graph, kernel, sides) = (pool.graph(""), adding(pool, index), [zeros(pool, 1 << 17), zeros(pool, 1 << 17)]);
    for step in 0..steps {
        add(&graph, &kernel, None, [step, step + 1].map(|side| sides[side as usize % 2].whole()), count(step));
    }
    graph
}

/// Labelled pairs of dispatches of many sizes. Each passes a part of one buffer through a temporary, and is read back.
fn islands(pool: &Pool, steps: u64, temporary: impl Fn() -> Buffer) -> Graph {
    let (graph, shared) = (pool.graph(""), zeros(pool, 64 * steps as usize));
    let kernels = ["i", "i + 1u"].map(|index| adding(pool, index));
    for island in 0..steps / 3 {
        let (count, label, own) = (1 + island % 64, format!("island {island}"), zeros(pool, 64));
        let ranges = [shared.range(256 * island, 4 * count), temporary().range(0, 4 * count), own.whole()];
        for (stage, kernel) in kernels.iter().enumerate() {
            add(&graph, kernel, Some(&label), [stage, stage + 1].map(|at| ranges[at].clone()), count as u32);
        }
        graph.read(&own.range(0, 4)).unwrap();
    }
    graph
}

fn scratch(pool: &Pool) -> Buffer {
    pool.buffer_with(&BufferDesc { size: 256, scratch: true, ..BufferDesc::default() }).unwrap()
}

/// Fills of many buffers, a repeat that copies out of them all, and many small reads.
fn transfers(pool: &Pool, steps: u64) -> Graph {
    let (graph, body, all) = (pool.graph(""), pool.graph(""), zeros(pool, 64 * steps as usize));
    for index in 0..steps / 3 {
        let own = pool.buffer(&format!("part {index}"), 4, None).unwrap();
        graph.fill(&own.whole(), 1).unwrap();
        body.copy(&all.range(256 * index, 4), &own.whole()).unwrap();
    }
    graph.repeat(&Repeat { label: None, body: &body, most: 1, condition: all.range(4, 4) }).unwrap();
    (0..steps / 3).for_each(|index| _ = graph.read(&all.range(256 * index, 4)).unwrap());
    graph
}

/// Dispatches that each read through twelve bindings what thirty fills wrote, for as many dependencies as can be.
fn dense(pool: &Pool, steps: u64) -> Graph {
    let inputs: String = (1..=12).map(|n| format!("@group(0) @binding({n}) var<storage> s{n}: array<u32>;")).collect();
    let sum: String = (1..=12).map(|n| format!(" + s{n}[dst[1]]")).collect();
    let main = format!("@compute @workgroup_size(1) fn main() {{ dst[0] = 0u{sum}; }}");
    let kernel =
        kernel(pool, &format!("@group(0) @binding(0) var<storage, read_write> dst: array<u32>; {inputs} {main}"));
    let (graph, src, dst) = (pool.graph(""), zeros(pool, 12 * 64), zeros(pool, 64 * steps as usize));
    let names = Vec::from_iter((1..=12).map(|n| format!("s{n}")));
    for part in 0..12 * 30 {
        graph.fill(&src.range(part / 30 * 256 + part % 30 * 4, 4), 1).unwrap();
    }
    for step in 0..steps {
        let inputs = (0..).zip(&names).map(|(n, name)| Binding::range(name, src.range(256 * n, 120)));
        let bindings = Vec::from_iter(inputs.chain([Binding::range("dst", dst.range(256 * step, 8))]));
        graph.run(&kernel, [1; 3], &bindings).unwrap();
    }
    graph
}

/// Does a job and judges its checks. Gives its outcome and its peak. What a question about a plan takes depends on the
/// answer, so its estimate may also be in proportion to the peak of `planning`.
fn judged<T>(name: &str, planning: usize, job: impl FnOnce() -> sinter::Result<T>) -> (T, usize) {
    let (outcome, usage) = measuring(job);
    usage.assert_is_covered(name, EXCESS * usage.peak.max(planning));
    (outcome.unwrap(), usage.peak)
}

/// Plans a frame, and asks the plan about itself.
fn examine(name: &str, graph: &Graph, options: PlanOptions) {
    let (plan, planning) = judged(&format!("planning {name}"), 0, || graph.plan(options));
    let last = plan.stats().launches + plan.stats().transfer_launches - 1;
    judged(&format!("the lineage of {name}"), planning, || plan.launch_lineage(last as u32));
    // The text may fail to grow, so it needs no check. It doubles, and is in memory twice while it moves.
    let (text, mut usage) = measuring(|| plan.explain(Format::Json).unwrap());
    usage.unchecked = usage.unchecked.saturating_sub(3 * text.len());
    usage.assert_is_covered(&format!("explaining {name}"), EXCESS * usage.peak.max(planning));
}

#[test]
fn the_text_of_an_explanation_may_fail_to_grow() {
    let plan = ping_pong(&logical_devices(1), 200, "i", |_| 64).plan(UNFUSED).unwrap();
    let text = plan.explain(Format::Json).unwrap();
    // The allocations that are as large as the text are its own last one, and perhaps checks before it.
    let faults = (0..).map_while(|doomed| failing(text.len(), doomed, || plan.explain(Format::Json)).0.err());
    let fault = faults.last().unwrap();
    assert!(fault.kind == ErrorKind::Memory && fault.message.contains("the explanation's text"), "{fault}");
    assert!(plan.explain(Format::Json).unwrap() == text);
}

#[test]
fn chains_and_megakernels() {
    if is_alone() {
        let pool = &logical_devices(1);
        examine("a chain", &ping_pong(pool, STEPS, "i", |_| 100_000), DEFAULT);
        examine("a solver", &ping_pong(pool, STEPS, "i + 1u", |_| 64), DEFAULT);
        examine("changing sizes", &ping_pong(pool, STEPS, "i + count", |step| 1 + step as u32), DEFAULT);
        examine("single launches", &ping_pong(pool, STEPS, "i", |_| 64), UNFUSED);
    }
}

#[test]
fn tiles() {
    if is_alone() {
        let pool = &logical_devices(1);
        let (graph, kernel) = (pool.graph(""), adding(pool, "i + 1u"));
        for _ in 0..STEPS / 8 {
            let sides = [(); 2].map(|()| zeros(pool, 2112));
            (0..2).for_each(|side| add(&graph, &kernel, None, [side, 1 - side].map(|it| sides[it].whole()), 2112));
        }
        examine("many short simulations", &graph, EAGER);
        assert!(graph.plan(EAGER).unwrap().explain(Format::Text).unwrap().contains("with their halo"));
        examine("stencils of changing sizes", &ping_pong(pool, STEPS / 32, "i + 1u", |step| 3000 + step as u32), EAGER);
    }
}

#[test]
fn batches_and_temporaries() {
    if is_alone() {
        let pool = &logical_devices(1);
        let reused = zeros(pool, 64);
        examine("islands", &islands(pool, STEPS, || scratch(pool)), DEFAULT);
        examine("a reused temporary", &islands(pool, STEPS, || reused.clone()), DEFAULT);
        examine("transfers", &transfers(pool, STEPS), DEFAULT);
        examine("dense dependencies", &dense(pool, STEPS / 8), DEFAULT);
    }
}

#[test]
fn several_devices() {
    if is_alone() {
        let pool = &logical_devices(2);
        examine("islands", &islands(pool, STEPS, || scratch(pool)), EAGER);
        examine("a split stencil", &ping_pong(pool, STEPS / 16, "i + 1u", |_| 100_000), EAGER);
    }
}

#[test]
fn few_steps_that_come_to_much() {
    if !is_alone() {
        return;
    }
    let pool = &logical_devices(1);
    let (graph, body, flag) = (pool.graph(""), ping_pong(pool, 2, "i + 1u", |_| 100_000), zeros(pool, 1));
    graph.repeat(&Repeat { label: None, body: &body, most: STEPS as u32, condition: flag.whole() }).unwrap();
    // A device with loops of its own needs next to nothing for it, and less than the estimate for compiling does.
    judged("a long repeat", 256 << 10, || graph.plan(DEFAULT));

    let (graph, kernel, dst, bytes) = (pool.graph(""), kernel(pool, MIX), zeros(pool, 64), vec![1; 4096]);
    for _ in 0..STEPS / 4 {
        graph.run(&kernel, [1; 3], &[Binding::inline("src", &bytes), Binding::range("dst", dst.whole())]).unwrap();
    }
    judged("inline bytes", 0, || graph.plan(DEFAULT));
}

#[test]
fn telemetry_traces_and_tuning() {
    if !is_alone() {
        return;
    }
    let (pool, folder) = (&logical_devices(1), tempfile::tempdir().unwrap());
    let many_launches = ping_pong(pool, STEPS / 2, "i", |_| 64).plan(UNFUSED).unwrap();
    let large_launches = transfers(pool, STEPS).plan(DEFAULT).unwrap();
    for (name, plan) in [("many launches", &many_launches), ("large launches", &large_launches)] {
        let run = finished(plan.submit_with(&Submit { measure: true, ..Submit::default() }).unwrap());
        let (_, telemetry) = judged(&format!("the telemetry of {name}"), 0, || run.telemetry());

        pool.begin_trace().unwrap();
        finished(plan.submit(&[]).unwrap());
        // Its estimate allows for a label on each step, and these steps have few.
        judged(&format!("the trace of {name}"), telemetry, || pool.end_trace(&folder.path().join("trace.json"), LONG));
    }
    judged("tuning", 0, || large_launches.tune(LONG));
}
