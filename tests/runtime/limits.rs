//! Work at and beyond a device's limits: on grids, bindings, workgroup memory, and lavapipe's on branches and loops.

use std::time::Duration;

use sinter::{Binding, Dispatch, ErrorKind, KernelDesc, Submit};

use crate::support::*;

/// [`MIX`] with other statements.
fn with_body(body: &str) -> String {
    MIX.replace("dst[id.x] = dst[id.x] * 3u + src[id.x] + id.x;", body)
}

/// Adds up a hash of every workgroup's ids, and notes the counts.
const CENSUS: &str = "
    @group(0) @binding(0) var<storage, read_write> out: array<atomic<u32>, 4>;
    var<workgroup> fresh: u32;
    @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) count: vec3u) {
        fresh += 1u;
        atomicAdd(&out[3], fresh + id.x * 3u + id.y * id.y + id.z * 1000u);
        for (var axis = 0; axis < 3; axis++) { atomicMax(&out[axis], count[axis]); }
    }";

fn census([x, y, z]: [u32; 3]) -> Vec<u32> {
    let ids = (0..z).flat_map(|k| {
        (0..y).flat_map(move |j| (0..x).map(move |i| (1 + i * 3 + k * 1000).wrapping_add(j.wrapping_mul(j))))
    });
    if x * y * z == 0 { vec![0; 4] } else { vec![x, y, z, ids.fold(0, u32::wrapping_add)] }
}

#[test]
fn a_grid_may_exceed_the_devices() {
    for groups in [[70_000, 1, 1], [1, 66_000, 1]] {
        let (out, graph) = (zeros(&POOL, 4), POOL.graph(""));
        graph.run(&kernel(&POOL, CENSUS), groups, &[Binding::range("out", out.whole())]).unwrap();
        run(&graph, DEFAULT);
        assert_eq!(contents(&out), census(groups));
    }
}

#[test]
fn indirect_counts_are_bounded_and_may_be_large() {
    let kernel = kernel(&POOL, CENSUS);
    for (counts, bound, effective) in [
        ([3, 4, 5], [0; 3], [3, 4, 5]),
        ([3, 4, 5], [2, 9, 3], [2, 4, 3]),
        ([70_000, 1, 1], [0; 3], [70_000, 1, 1]),
        ([5, 0, 1], [0; 3], [0; 3]),
        ([65_536, 65_536, 1], [0; 3], [0; 3]),
        ([u32::MAX; 3], [0; 3], [0; 3]),
    ] {
        let (out, graph) = (zeros(&POOL, 4), POOL.graph(""));
        let (bindings, indirect) = (&[Binding::range("out", out.whole())], Some(buffer(&POOL, &counts).whole()));
        graph.dispatch(&Dispatch { indirect, ..direct(&kernel, bound, bindings) }).unwrap();
        run(&graph, DEFAULT);
        assert_eq!(contents(&out), census(effective), "{counts:?} within {bound:?}");
    }
}

#[test]
fn a_dispatch_may_overwrite_its_own_indirect_counts() {
    let (words, graph) = (buffer(&POOL, &[[30, 1, 1].as_slice(), &[0; 2000]].concat()), POOL.graph(""));
    let bindings = &[Binding::inline("src", &[]), Binding::range("dst", words.whole())];
    let (kernel, mut expected) = (&kernel(&POOL, MIX), contents(&words));
    graph.dispatch(&Dispatch { indirect: Some(words.range(0, 12)), ..direct(kernel, [0; 3], bindings) }).unwrap();
    run(&graph, DEFAULT);
    mix(&mut expected[..30 * 64], &[]);
    assert_eq!(contents(&words), expected);
}

#[test]
fn a_kernel_may_have_more_bindings_than_the_device() {
    let names: Vec<String> = (0..40).map(|n| format!("in{n}")).collect();
    let declarations: String =
        (1..).zip(&names).map(|(n, name)| format!("@group(0) @binding({n}) var<storage> {name}: u32;")).collect();
    let wgsl = format!(
        "{declarations} @group(0) @binding(0) var<storage, read_write> sum: u32;
        @compute @workgroup_size(1) fn main() {{ sum = {}; }}",
        names.join(" + ")
    );
    let (sum, graph) = (zeros(&POOL, 1), POOL.graph(""));
    let inputs = (0..).zip(&names).map(|(n, name)| Binding::range(name, buffer(&POOL, &[n * n]).whole()));
    let bindings: Vec<_> = inputs.chain([Binding::range("sum", sum.whole())]).collect();
    graph.run(&kernel(&POOL, &wgsl), [1; 3], &bindings).unwrap();
    run(&graph, DEFAULT);
    assert_eq!(contents(&sum), [(0..40).map(|n| n * n).sum::<u32>()]);
}

#[test]
fn a_buffer_may_be_larger_than_a_binding() {
    // Beyond lavapipe's 128 MiB. The last range straddles that limit.
    let size = 140 << 20;
    let (large, graph) = (POOL.buffer("large", size, None).unwrap(), POOL.graph(""));
    let (early, late, straddling) =
        (large.range(4, 400), large.range(size - 404, 400), large.range((128 << 20) - 200, 400));
    large.write(size - 3, &[1, 2]).unwrap();
    graph.fill(&early, 7).unwrap();
    graph
        .run(&kernel(&POOL, MIX), [2, 1, 1], &[Binding::range("src", early), Binding::range("dst", late.clone())])
        .unwrap();
    graph.copy(&straddling, &late).unwrap();
    let slots = [graph.read(&straddling).unwrap(), graph.read(&large.range(size - 4, 4)).unwrap()];
    let done = run(&graph, DEFAULT);
    assert_eq!(result(&done, slots[0]), (7..107).collect::<Vec<u32>>());
    assert_eq!(done.result(slots[1]).unwrap(), [0, 1, 2, 0]);

    let whole =
        graph.run(&kernel(&POOL, MIX), [1; 3], &[Binding::inline("src", &[]), Binding::range("dst", large.whole())]);
    let fits = POOL.devices().iter().any(|info| info.target.max_binding_size >= size);
    // Several devices may cut the dispatch into pieces that fit.
    if POOL.devices().len() == 1 {
        assert_eq!(whole.map_err(|fault| fault.kind), if fits { Ok(()) } else { Err(ErrorKind::Unsupported) });
    }
}

#[test]
fn many_early_returns_give_the_right_result_or_are_refused() {
    for count in [70, 90] {
        let returns: String = (0..count).map(|n| format!("dst[id.x] = {n}u; if id.x == {n}u {{ return; }}")).collect();
        let wgsl = &with_body(&returns);
        match POOL.kernel(&KernelDesc { wgsl, ..Default::default() }) {
            Err(fault) => assert!(count == 90 && fault.message.contains("lavapipe"), "{fault}"),
            Ok(kernel) => {
                let (dst, graph) = (zeros(&POOL, count), POOL.graph(""));
                graph.run(&kernel, [2, 1, 1], &[Binding::range("dst", dst.whole())]).unwrap();
                run(&graph, DEFAULT);
                assert_eq!(contents(&dst), (0..count as u32).collect::<Vec<_>>());
            }
        }
    }
}

#[test]
fn long_loops_give_the_right_result_or_fail_their_run() {
    // Neighbours take different loops, and on lavapipe a subgroup's turns add up.
    let body = "var x = 1u;
        for (var i = 0u; i < src[0] * (id.x % 2u); i++) { x = x * 3u + i; }
        for (var i = 0u; i < src[1] * (1u - id.x % 2u); i++) { x = x * 3u + i; }
        dst[id.x] = x;";
    let wgsl = with_body(body);
    let model = |turns: u32| (0..turns).fold(1u32, |x, i| x.wrapping_mul(3).wrapping_add(i));
    let pool = logical_devices(1);
    let (src, dst, graph) = (zeros(&pool, 2), zeros(&pool, 2), pool.graph(""));
    let bindings = [Binding::range("src", src.whole()), Binding::range("dst", dst.whole())];
    graph.run(&kernel(&pool, &wgsl), [1; 3], &bindings).unwrap();
    let (plan, mut verdicts) = (graph.plan(DEFAULT).unwrap(), Vec::new());
    for turns in [[60_000u32, 4000], [70_000, 0], [7, 9], [40_000, 40_000], [0, 80_000], [5, 60_000]] {
        src.write(0, bytemuck::bytes_of(&turns)).unwrap();
        // The read is waited for first, and so has to answer for the runs before it.
        let runs = [plan.submit(&[]).unwrap(), plan.submit(&[]).unwrap(), dst.whole().read().unwrap()];
        let outcome = runs[2].wait(Duration::MAX);
        match &outcome {
            Ok(()) => assert_eq!(result(&runs[2], 0), [model(turns[1]), model(turns[0])]),
            Err(fault) => {
                assert!(turns[0] + turns[1] > 65_535 && fault.message.contains("lavapipe ends loops"), "{fault}")
            }
        }
        verdicts.push((runs, outcome.is_ok()));
    }
    for (runs, is_good) in verdicts {
        assert_eq!(runs.map(|run| run.wait(Duration::MAX).is_ok()), [is_good; 3]);
    }
}

#[test]
fn a_long_loop_is_noticed_in_each_measured_run_of_many_launches() {
    let body = "var x = 1u; for (var i = 0u; i < src[0]; i++) { x = x * 3u + i; } dst[id.x] = x;";
    let wgsl = with_body(body);
    let pool = logical_devices(1);
    let (src, dst, other, graph) = (buffer(&pool, &[70_000]), zeros(&pool, 1), zeros(&pool, 1), pool.graph(""));
    let later = kernel(&pool, MIX);
    let bindings = [Binding::range("src", src.whole()), Binding::range("dst", dst.whole())];
    graph.run(&kernel(&pool, &wgsl), [1; 3], &bindings).unwrap();
    for _ in 0..300 {
        graph.run(&later, [1; 3], &[Binding::range("src", dst.whole()), Binding::range("dst", other.whole())]).unwrap();
    }
    let slot = graph.read(&dst.whole()).unwrap();
    let plan = graph.plan(UNFUSED).unwrap();
    for _ in 0..3 {
        let run = plan.submit_with(&Submit { measure: true, ..Submit::default() }).unwrap();
        match run.wait(Duration::MAX) {
            Ok(()) => {
                assert_eq!(result(&run, slot), [(0..70_000).fold(1u32, |x, i| x.wrapping_mul(3).wrapping_add(i))])
            }
            Err(fault) => assert!(fault.message.contains("lavapipe ends loops"), "{fault}"),
        }
    }
}

#[test]
fn a_bool_takes_four_bytes_of_workgroup_memory() {
    let load = |ty: &str, flag: &str| {
        let body = format!("if id.x == 0u {{ {flag} = src[0] == 1u; }} workgroupBarrier(); dst[id.x] = u32({flag});");
        let body = with_body(&body);
        let wgsl = &format!("struct Pair {{ on: bool, all: vec3<bool> }} var<workgroup> flags: {ty}; {body}");
        POOL.kernel(&KernelDesc { wgsl, ..Default::default() })
    };
    assert_eq!(load("array<Pair, 10>", "flags[9].on").unwrap().workgroup_memory(), 320);
    let most = POOL.devices().iter().map(|info| info.target.max_workgroup_memory).max().unwrap() / 4;
    let fault = load(&format!("array<bool, {}>", most + 1), "flags[0]").err().unwrap();
    assert!(fault.kind == ErrorKind::Unsupported && fault.message.contains("workgroup memory"), "{fault}");

    let full = load(&format!("array<bool, {most}>"), &format!("flags[{most} - src[0]]")).unwrap();
    let (src, dst, graph) = (buffer(&POOL, &[1]), zeros(&POOL, 64), POOL.graph(""));
    graph.run(&full, [1; 3], &[Binding::range("src", src.whole()), Binding::range("dst", dst.whole())]).unwrap();
    run(&graph, DEFAULT);
    assert_eq!(contents(&dst), [1; 64]);
}
