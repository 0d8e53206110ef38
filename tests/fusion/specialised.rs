//! The shortcuts that lowering takes inside fused kernels.

use sinter::Binding;

use crate::pair::{LARGE, assert_words, line, noise};
use crate::support::*;

const BINDINGS: &str = "
    @group(0) @binding(0) var<storage, read> src: array<u32>;
    @group(0) @binding(1) var<storage, read_write> dst: array<u32>;
    @group(0) @binding(2) var<uniform> n: u32;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u)";

#[test]
fn a_long_chain_is_right_whether_or_not_its_counts_agree() {
    let step =
        kernel(&POOL, &format!("{BINDINGS} {{ if id.x < n {{ dst[id.x] = dst[id.x] * 3u + src[id.x] + id.x; }} }}"));
    for counts in [[LARGE - 70; 5], [LARGE, LARGE, 100, LARGE + 9, 5000]] {
        // The source is shorter than the counts, so some invocations take the copy that checks.
        let (source, mut expected, graph) = (noise(LARGE - 200, 1), noise(LARGE, 2), POOL.graph(""));
        let (src, dst) = (buffer(&POOL, &source), buffer(&POOL, &expected));
        for count in counts {
            let n = (count as u32).to_le_bytes();
            let bindings =
                [Binding::range("src", src.whole()), Binding::range("dst", dst.whole()), Binding::inline("n", &n)];
            graph.run(&step, line(LARGE), &bindings).unwrap();
            mix(&mut expected[..count.min(LARGE)], &source);
        }
        assert_eq!(graph.plan(EAGER).unwrap().stats().launches, 1);
        run(&graph, EAGER);
        assert_words(&contents(&dst), &expected);
    }
}

#[test]
fn branches_that_store_to_one_element_keep_their_meaning() {
    let (border, inner) = ("dst[i] = src[i];", "dst[i] = src[i - 1u] + 2u * src[i + 1u];");
    for body in [
        format!("if i == 0u || i == n {{ {border} }} else {{ {inner} }}"),
        format!("if i == 0u || i == n {{ {border} return; }} {inner}"),
    ] {
        let step = kernel(&POOL, &format!("{BINDINGS} {{ let i = id.x; {body} }}"));
        let (mut expected, n, graph) = (noise(100, 3), 40u32.to_le_bytes(), POOL.graph(""));
        let buffers = [buffer(&POOL, &expected), zeros(&POOL, 100)];
        for turn in 0..6 {
            let [src, dst] = [turn, turn + 1].map(|side| buffers[side % 2].whole());
            graph
                .run(
                    &step,
                    [2, 1, 1],
                    &[Binding::range("src", src), Binding::range("dst", dst), Binding::inline("n", &n)],
                )
                .unwrap();
            let at = |i: usize| expected.get(i).copied().unwrap_or(0);
            expected = (0..100)
                .map(|i| if i % 40 == 0 && i < 80 { at(i) } else { at(i - 1).wrapping_add(at(i + 1).wrapping_mul(2)) })
                .collect();
        }
        assert_eq!(graph.plan(EAGER).unwrap().stats().launches, 1);
        run(&graph, EAGER);
        assert_words(&contents(&buffers[0]), &expected);
    }
}

#[test]
fn checks_come_back_when_the_count_that_made_them_needless_grows() {
    let total = kernel(
        &POOL,
        &format!("{BINDINGS} {{ var sum = 0u; for (var j = 0u; j < n; j++) {{ sum += src[j]; }} dst[id.x] = sum; }}"),
    );
    let (ones, dst, n, graph) = (buffer(&POOL, &[1; 200]), zeros(&POOL, 64), buffer(&POOL, &[50]), POOL.graph(""));
    let bindings =
        [Binding::range("src", ones.range(0, 400)), Binding::range("dst", dst.whole()), Binding::range("n", n.whole())];
    graph.run(&total, [1; 3], &bindings).unwrap();
    let plan = graph.plan(EAGER).unwrap();
    for count in [50u32, 150, 50] {
        n.write(0, &count.to_le_bytes()).unwrap();
        finished(plan.submit(&[]).unwrap());
        assert_eq!(contents(&dst), [count.min(100); 64]);
    }
}
