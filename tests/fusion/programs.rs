//! The flags that keep a dispatch out of fusion, and a plan from compiling.

use sinter::{Binding, Dispatch, PlanOptions};

use crate::pair::{LARGE, Pair, line, source};
use crate::support::*;

#[test]
fn a_flag_keeps_one_dispatch_out() {
    for length in [100, LARGE] {
        let (mut pair, graph, kernel) = (Pair::new(&POOL, length), POOL.graph("flag"), &kernel(&POOL, MIX));
        for step in 0..5 {
            let (bindings, groups, no_fusion) = (&pair.bindings(step, None), line(length), step == 2);
            graph.dispatch(&Dispatch { no_fusion, ..direct(kernel, groups, bindings) }).unwrap();
        }
        assert_eq!(graph.plan(EAGER).unwrap().stats().launches, 3);
        run(&graph, EAGER);
        pair.advance(5, mix);
        pair.check();
    }
}

#[test]
fn other_counts_offsets_buffers_and_inline_bytes_need_no_new_program() {
    let pool = logical_devices(1);
    let kernel = kernel(&pool, &source("64", "if id.x < params.count { mix_at(id.x); }"));
    let launches = |length: usize, skip: usize, no_compile| {
        let (mut pair, graph, count) = (Pair::new(&pool, length), pool.graph("cached"), length - skip - 9);
        let params = [0, 0, 0, count as u32];
        for step in 0..3 {
            let part = |side: usize| pair.buffers[side % 2].range(4 * skip as u64, 4 * (length - skip) as u64);
            let params = Binding::inline("params", bytemuck::cast_slice(&params));
            let bindings = [Binding::range("src", part(step)), Binding::range("dst", part(step + 1)), params];
            graph.run(&kernel, line(count), &bindings).unwrap();
        }
        let plan = graph.plan(PlanOptions { no_compile, ..EAGER }).unwrap();
        plan.submit(&[]).unwrap();
        pair.advance(3, |dst, src| mix(&mut dst[skip..][..count], &src[skip..]));
        pair.check();
        plan.stats().launches
    };
    assert_eq!(launches(LARGE, 0, true), 3);
    assert_eq!(launches(LARGE, 0, false), 1);
    assert_eq!(launches(LARGE + 4321, 3, true), 1);
}
