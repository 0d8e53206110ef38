//! A whole frame, from opening a pool to its results, and kernels that are hard to analyse, on a small stack.

use std::thread;

use sinter::{Backend, Binding, Format, PlanOptions, Pool, Repeat, Submit};

use crate::pair::{Pair, line, source};
use crate::support::*;

const STACK: usize = 64 << 10;
/// Without optimisation, tiles and the deepest terms take more than a plain frame does.
const STACK_FOR_THIS_BUILD: usize = if cfg!(debug_assertions) { 2 * STACK } else { STACK };
/// Without optimisation, wgpu's own functions take 51 KiB to encode a pass.
const STACK_FOR_UNOPTIMISED_WGPU: usize = 96 << 10;

fn on_stack<T: Send>(size: usize, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| thread::Builder::new().stack_size(size).spawn_scoped(scope, work).unwrap().join().unwrap())
}

fn frame(devices: &str) {
    let pool = Pool::new(Some(devices)).unwrap();
    let (graph, body, mixer) = (pool.graph(""), pool.graph(""), kernel(&pool, MIX));
    let (src, dst, one) = (zeros(&pool, 1 << 12), zeros(&pool, 1 << 12), buffer(&pool, &[1]));
    let bindings = [Binding::range("src", src.whole()), Binding::range("dst", dst.whole())];
    (0..2).for_each(|_| body.run(&mixer, [64, 1, 1], &bindings).unwrap());
    graph.repeat(&Repeat { label: None, body: &body, most: 1, condition: one.whole() }).unwrap();
    // Enough reads, and out of order, to be sorted by their digits.
    (0..1 << 12).rev().for_each(|word| _ = graph.read(&dst.range(4 * word, 4)).unwrap());
    let counted = graph.read_counted("", &dst.range(4, 64), &one.whole(), 4).unwrap();
    let plan = graph.plan(EAGER).unwrap();
    assert!(plan.explain(Format::Json).unwrap().contains("chain"));
    assert!(plan.explain(Format::Html).unwrap().contains("chain"));
    assert_eq!(captured(&pool, &plan).info().slots, counted + 1);

    let submit = || plan.submit_with(&Submit { measure: true, ..Submit::default() }).unwrap();
    let is_unoptimised = cfg!(debug_assertions) && pool.devices()[0].backend == Backend::Wgpu;
    let run = finished(if is_unoptimised { on_stack(STACK_FOR_UNOPTIMISED_WGPU, submit) } else { submit() });
    assert_eq!([result(&run, 0), result(&run, counted)], [[4 * 4095], [4]]);
    assert_eq!(run.telemetry().unwrap().steps[1].readback_bytes, 4);
}

#[test]
fn a_frame_needs_no_more_than_64_kib() {
    // What a process does only once must happen here.
    if is_alone() {
        let device = on_stack(STACK, || POOL.devices()[0].id());
        on_stack(STACK, || [device.clone(), format!("{device},{device}")].iter().for_each(|devices| frame(devices)));
    }
}

#[test]
fn planning_tiles_takes_little_stack() {
    let stencil = kernel(&POOL, &source("64", "dst[id.x] = 3u * src[id.x] + src[id.x + 1u];"));
    let (pair, one, [graph, body]) = (Pair::new(&POOL, 1 << 12), buffer(&POOL, &[1]), [(); 2].map(|()| POOL.graph("")));
    pair.record(&body, &stencil, line(1 << 12), 6, None);
    graph.repeat(&Repeat { label: None, body: &body, most: 1, condition: one.whole() }).unwrap();
    let explanation = on_stack(STACK_FOR_THIS_BUILD, || graph.plan(EAGER).unwrap().explain(Format::Text).unwrap());
    assert!(explanation.contains("with their halo"), "{explanation}");
}

/// Plans a nest of loops, of which `head` gives the start and the test. `i0` and `zero` are 0.
fn plan_loops(depth: usize, head: impl Fn(usize) -> String) {
    let heads: String = (1..=depth).map(|n| format!("for (var i{n} = {}; i{n}++) {{", head(n))).collect();
    let source = format!(
        "@group(0) @binding(0) var<storage, read_write> dst: array<u32>;
        @compute @workgroup_size(1) fn main() {{
            let i0 = 0u; let zero = arrayLength(&dst) - 1u; {heads} dst[i{depth}] += 7u; {}
        }}",
        "}".repeat(depth)
    );
    let (nest, dst, graph) = (kernel(&POOL, &source), zeros(&POOL, 1), POOL.graph(""));
    // The first plan looks for an interior, and the second for a fusion.
    let [_, plan] = [PlanOptions { no_compile: true, ..EAGER }, DEFAULT].map(|options| {
        graph.run(&nest, [1; 3], &[Binding::range("dst", dst.whole())]).unwrap();
        on_stack(STACK_FOR_THIS_BUILD, || graph.plan(options).unwrap())
    });
    plan.submit(&[]).unwrap();
    assert_eq!(contents(&dst), [14]);
}

#[test]
fn loops_that_depend_on_outer_ones_take_little_stack() {
    let long = " + zero".repeat(36);
    plan_loops(12, |n| format!("i{}{long}; i{n} < 1u", n - 1));
    plan_loops(32, |n| format!("0u; i{n} + i{}{long} < 1u", n - 1));
    plan_loops(32, |n| {
        format!("0u; i{n}{} < 1u", (n.saturating_sub(5)..n).map(|m| format!(" + i{m}")).collect::<String>())
    });
}
