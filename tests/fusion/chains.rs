//! Kernels as people write them must chain.

use sinter::{Binding, Dispatch};

use crate::pair::{LARGE, Pair, line, source};
use crate::support::*;

const LINE: [u32; 4] = [300, 1, 1, LARGE as u32 - 7];
const PLANE: [u32; 4] = [299, 230, 1, 299 * 230];
const BOX: [u32; 4] = [43, 41, 39, 43 * 41 * 39];

/// Three steps of a kernel that mixes the first `params.count` words are one launch, wherever `params` are.
#[track_caller]
fn chains(size: &str, groups: [u32; 3], params: [u32; 4], body: &str) {
    let kernel = kernel(&POOL, &source(size, body));
    let in_buffer = Binding::range("params", buffer(&POOL, &params).whole());
    for (place, binding) in
        [("inline", Binding::inline("params", bytemuck::cast_slice(&params))), ("in a buffer", in_buffer)]
    {
        let (mut pair, graph) = (Pair::new(&POOL, LARGE), POOL.graph("chain"));
        pair.record(&graph, &kernel, groups, 3, Some(&binding).filter(|_| body.contains("params")));
        let plan = graph.plan(EAGER).unwrap();
        finished(plan.submit(&[]).unwrap());
        pair.mix(3, params[3] as usize);
        pair.check();
        assert_eq!(plan.stats().launches, 1, "with params {place}");
    }
}

#[test]
fn a_guard_on_a_count() {
    chains("64", line(LARGE), LINE, "if id.x >= params.count { return; } mix_at(id.x);");
}

#[test]
fn a_guard_on_the_array_length() {
    chains("64", line(LARGE), LINE, "if id.x < arrayLength(&dst) - 7u { mix_at(id.x); }");
}

#[test]
fn an_index_from_the_workgroup_and_the_lane() {
    chains("64", line(LARGE), LINE, "var i = group.x * 64u; i += lane; if i < params.count { mix_at(i); }");
}

#[test]
fn two_dimensions() {
    let body = "if id.x >= params.size.x || id.y >= params.size.y { return; } mix_at(id.y * params.size.x + id.x);";
    chains("8, 8", [38, 29, 1], PLANE, body);
}

#[test]
fn signed_indices_and_any() {
    let body = "let p = vec2i(id.xy); let size = vec2i(params.size.xy);
        if any(p >= size) { return; }
        let i = p.x + p.y * size.x;
        dst[i] = dst[i] * 3u + src[i] + u32(i);";
    chains("16, 4", [19, 58, 1], PLANE, body);
}

#[test]
fn three_dimensions_and_all() {
    let body = "if all(id < params.size) { mix_at((id.z * params.size.y + id.y) * params.size.x + id.x); }";
    chains("4, 4, 4", [11, 11, 10], BOX, body);
}

#[test]
fn a_row_and_a_column_from_one_id() {
    let body = "let w = params.size.x; let x = id.x % w; let y = id.x / w; if y < params.size.y { mix_at(y * w + x); }";
    chains("64", line(LARGE), PLANE, body);
}

#[test]
fn two_words_for_each_invocation() {
    chains("64", line(LARGE), LINE, "if 2u * id.x < params.count { mix_at(2u * id.x); mix_at(2u * id.x + 1u); }");
}

#[test]
fn a_loop_over_a_tile() {
    let body = "for (var k = 0u; k < 4u; k++) { let i = 4u * id.x + k; if i < params.count { mix_at(i); } }";
    chains("64", line(LARGE), LINE, body);
}

#[test]
fn workgroup_memory_that_starts_at_zero() {
    let body = "tile[63u - lane] += src[id.x];
        workgroupBarrier();
        if id.x < params.count { dst[id.x] = dst[id.x] * 3u + tile[63u - lane] + id.x; }";
    chains("64", line(LARGE), LINE, body);
}

#[test]
fn a_grid_stride_loop_whose_count_changes() {
    let body = "for (var i = id.x; i < params.count; i += 64u * groups.x) { mix_at(i); }";
    let (mut pair, graph, params) = (Pair::new(&POOL, 150_000), POOL.graph("strides"), buffer(&POOL, &LINE));
    let binding = Binding::range("params", params.whole());
    pair.record(&graph, &kernel(&POOL, &source("64", body)), line(LARGE), 3, Some(&binding));
    let plan = graph.plan(EAGER).unwrap();
    assert_eq!(plan.stats().launches, 1);
    for count in [LINE[3], 150_000, 0, 77] {
        params.write(12, &count.to_le_bytes()).unwrap();
        plan.submit(&[]).unwrap();
        pair.mix(3, count as usize);
    }
    pair.check();
}

#[test]
fn arrays_of_structs() {
    let stage = |body: &str| {
        let wgsl = format!(
            "struct Body {{ place: vec3u, mass: u32, speed: vec3u }}
            @group(0) @binding(0) var<storage, read_write> bodies: array<Body>;
            var<private> calls: u32;
            fn faster(body: Body) -> vec3u {{ calls++; return body.speed + body.mass * calls; }}
            @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{ let i = id.x; {body} }}"
        );
        kernel(&POOL, &wgsl)
    };
    let push = stage("bodies[i].speed = faster(bodies[i]);");
    let drift = stage("var body = bodies[i]; body.place += body.speed; if body.mass % 2u == 0u { bodies[i] = body; }");
    let mut model = crate::pair::noise(8 * LARGE, 1);
    let (bodies, graph) = (buffer(&POOL, &model), POOL.graph("bodies"));
    for kernel in [&push, &drift, &push] {
        graph.run(kernel, line(LARGE), &[Binding::range("bodies", bodies.whole())]).unwrap();
    }
    for (body, axis) in (0..LARGE).flat_map(|body| (0..3).map(move |axis| (8 * body, axis))) {
        let (mass, speed) = (model[body + 3], model[body + 4 + axis]);
        if mass % 2 == 0 {
            model[body + axis] = model[body + axis].wrapping_add(speed).wrapping_add(mass);
        }
        model[body + 4 + axis] = speed.wrapping_add(mass).wrapping_add(mass);
    }
    assert_eq!(graph.plan(EAGER).unwrap().stats().launches, 1);
    run(&graph, EAGER);
    crate::pair::assert_words(&contents(&bodies), &model);
}

#[test]
fn indirect_dispatches_with_a_bound() {
    let (mut pair, graph, counts) = (Pair::new(&POOL, 1000), POOL.graph("indirect"), zeros(&POOL, 3));
    let kernel = &kernel(&POOL, MIX);
    for step in 0..3 {
        let (bindings, indirect) = (&pair.bindings(step, None), Some(counts.whole()));
        graph.dispatch(&Dispatch { indirect, ..direct(kernel, [9, 1, 1], bindings) }).unwrap();
    }
    let plan = graph.plan(EAGER).unwrap();
    for groups in [4, 0, 12] {
        counts.write(0, bytemuck::cast_slice(&[groups, 1, 1u32])).unwrap();
        plan.submit(&[]).unwrap();
        pair.mix(3, 64 * groups.min(9) as usize);
    }
    pair.check();
    assert_eq!(plan.stats().launches, 1);
}

#[test]
fn chains_share_a_launch() {
    let (kernel, graph) = (kernel(&POOL, MIX), POOL.graph("chains"));
    let mut pairs = [LARGE, LARGE + 500, LARGE + 3000].map(|length| Pair::new(&POOL, length));
    pairs.iter().for_each(|pair| pair.record(&graph, &kernel, line(pair.model[0].len()), 3, None));
    assert_eq!(graph.plan(EAGER).unwrap().stats().launches, 1);
    run(&graph, EAGER);
    for pair in &mut pairs {
        pair.advance(3, mix);
        pair.check();
    }
}
