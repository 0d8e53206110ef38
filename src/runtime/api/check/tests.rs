//! No fault in fusion is known, so the fused trial is given a frame whose kernel differs.

use super::*;
use crate::backend::Timestamps;
use crate::kernel::{Checks, KernelDesc};
use crate::plan::PlanOptions;
use crate::runtime::api::{Binding, Pool, PoolOptions};
use crate::runtime::context::ReportKind;

/// From the element `wrong.x` on, it adds `wrong.y`.
const SCALE: &str = "
    @group(0) @binding(0) var<storage, read_write> x: array<f32>;
    @group(0) @binding(1) var<uniform> wrong: vec2f;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
        x[id.x] = 2.0 * x[id.x] + select(0.0, wrong.y, f32(id.x) >= wrong.x);
    }";

#[test]
fn a_fused_result_that_differs_is_reported_with_its_place_and_values() {
    let checks = Checks { fusion: true, ..Checks::default() };
    let pool = Pool::with_options(&PoolOptions { checks, ..PoolOptions::default() }).unwrap();
    let kernel = pool.kernel(&KernelDesc { label: "scale", wgsl: SCALE, ..KernelDesc::default() }).unwrap();
    let (context, ones) = (&pool.context, bytemuck::cast_slice(&[1f32; 640]));
    let x = pool.buffer("heights", 2560, Some(ones)).unwrap();
    let plan = |wrong: [f32; 2]| {
        let (graph, wrong) = (pool.graph(""), Binding::inline("wrong", bytemuck::bytes_of(&wrong)));
        graph.run(&kernel, [10, 1, 1], &[Binding::range("x", x.whole()), wrong]).unwrap();
        graph.read(&x.range(2400, 160)).unwrap();
        graph.plan(PlanOptions::default()).unwrap()
    };
    let reports = |wrong| {
        let plans = [[0.0; 2], wrong].map(plan);
        let [unfused, fused] = &plans.each_ref().map(|it| it.frame().unwrap());
        let comparison = Comparison::between(context, reporter(context), unfused, fused).unwrap().unwrap();
        let runs = comparison.plans.map(|plan| {
            let run = context.queue.new_run(plan.compiled(context).unwrap(), Timestamps::None, true);
            context.queue.lock().submit([].into_iter(), Some(&run), [&[]; 2]).unwrap();
            context.queue.wait(&run.progress, Duration::from_secs(600)).unwrap();
            run.progress
        });
        comparison.compared.reports("", &runs).unwrap()
    };
    assert!(reports([640.0, 0.5]).is_empty());
    let found = reports([630.0, 0.5]);
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (it.kind, it.step, it.count, &*it.variable))),
        [0, 1].map(|step| (ReportKind::Fusion, step, 10, "heights"))
    );
    let text = "at offset 2520, is 0x40200000 (2.5) fused and 0x40000000 (2.0) unfused";
    assert!(found.iter().all(|it| it.message.contains(text)), "{found:#?}");

    let read = x.whole().read().unwrap();
    read.wait(Duration::from_secs(600)).unwrap();
    assert_eq!(read.result(0).unwrap(), ones);
}

#[test]
fn a_sum_that_should_be_zero_may_differ_by_its_rounding_on_wgpu_only() {
    let allows = |ulps, a: f32, b: f32| super::fusion::Rule { has_floats: true, ulps }.allows(a.to_bits(), b.to_bits());
    assert!(allows(1024, 0.0, -7.5e-9) && !allows(0, 0.0, -7.5e-9));
    assert!(!allows(1024, 0.0, 1e-5) && !allows(1024, f32::from_bits(3), f32::from_bits(4)));
}
