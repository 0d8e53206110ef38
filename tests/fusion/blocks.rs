//! Large steps whose partners stay inside blocks, and some that only look as if theirs did.

use std::collections::BTreeSet;

use sinter::{Binding, Buffer, Format, Graph, Kernel};

use crate::pair::{Pair, assert_words, line, noise, source};
use crate::repeats::{count_down, repeat};
use crate::support::*;

/// Even half of it is more than one workgroup takes.
const BITS: u32 = 18;
const LENGTH: usize = 1 << BITS;

/// A way to pair elements that lie `d` apart: in WGSL, and on the CPU for an invocation's id.
struct Pairing {
    code: &'static str,
    pair: fn(u32, u32) -> Option<[u32; 2]>,
    /// The invocations for some elements and a distance.
    invocations: fn(usize, usize) -> usize,
}

const XOR: Pairing = Pairing {
    code: "let i = id.x; let j = i ^ d; if j <= i { return; }",
    pair: |i, d| (i ^ d > i).then_some([i, i ^ d]),
    invocations: |length, _| length,
};
const DIVIDED: Pairing = Pairing {
    code: "let t = i32(id.x); let i = t / i32(d) * 2 * i32(d) + t % i32(d); let j = i + i32(d);",
    pair: |t, d| Some([0, d].map(|it| t / d * 2 * d + t % d + it)),
    invocations: |length, _| length / 2,
};
const MIRRORED: Pairing = Pairing {
    code: "let first = (id.x & ~(d - 1u)) << 1u; let i = first + id.x % d; let j = first + 2u * d - id.x % d - 1u;",
    pair: |t, d| Some([t / d * 2 * d + t % d, (t / d + 1) * 2 * d - t % d - 1]),
    invocations: |length, _| length / 2,
};
const SWEEP: Pairing = Pairing {
    code: "let j = (id.x + 1u) * 2u * d - 1u; let i = j - d;",
    pair: |t, d| Some([d, 0].map(|it| (t + 1) * 2 * d - 1 - it)),
    invocations: |length, d| length / 2 / d,
};
const GUARDED_SWEEP: Pairing = Pairing {
    code: "let j = id.x; if (j + 1u) % (2u * d) != 0u { return; } let i = j - d;",
    pair: |j, d| ((j + 1) % (2 * d) == 0).then(|| [j - d, j]),
    invocations: |length, _| length,
};
const HALVING: Pairing = Pairing {
    code: "let i = id.x; if i >= d { return; } let j = i + d;",
    pair: |i, d| (i < d).then_some([i, i + d]),
    invocations: |length, _| length / 2,
};

/// Steps that mix pairs of words in place, so that any change of their order shows.
struct Network {
    pairing: Pairing,
    kernel: Kernel,
    words: Buffer,
    model: Vec<u32>,
}

impl Network {
    fn new(pairing: Pairing, length: usize) -> Self {
        let body = format!(
            "let d = params.count; {}
            let a = dst[i]; let b = dst[j];
            dst[i] = 3u * a + b + params.size.x; dst[j] = (a ^ (b >> 1u)) + group.x + groups.x + arrayLength(&dst);",
            pairing.code
        );
        let model = noise(length, 1);
        Self { pairing, kernel: kernel(&POOL, &source("64", &body)), words: buffer(&POOL, &model), model }
    }

    fn groups(&self, distance: u32) -> [u32; 3] {
        line((self.pairing.invocations)(self.model.len(), distance as usize))
    }

    fn record_step(&self, graph: &Graph, distance: u32, params: Binding<'_>) {
        graph.run(&self.kernel, self.groups(distance), &[Binding::range("dst", self.words.whole()), params]).unwrap();
    }

    fn record(&self, graph: &Graph, distances: &[u32]) {
        for (step, &distance) in (0..).zip(distances) {
            self.record_step(graph, distance, Binding::inline("params", bytemuck::bytes_of(&[step, 0, 0, distance])));
        }
    }

    fn advance(&mut self, distances: &[u32]) {
        for (step, &distance) in (0..).zip(distances) {
            let (groups, length) = (self.groups(distance)[0], self.model.len() as u32);
            for (id, pair) in (0..64 * groups).filter_map(|id| Some((id, (self.pairing.pair)(id, distance)?))) {
                let [a, b] = pair.map(|at| self.model.get(at as usize).copied().unwrap_or(0));
                let new = [
                    a.wrapping_mul(3).wrapping_add(b).wrapping_add(step),
                    (a ^ b >> 1).wrapping_add(id / 64 + groups + length),
                ];
                pair.into_iter()
                    .zip(new)
                    .filter(|it| it.0 < length)
                    .for_each(|(at, word)| self.model[at as usize] = word);
            }
        }
    }

    #[track_caller]
    fn check(&self) {
        assert_words(&contents(&self.words), &self.model);
    }

    /// Runs and checks some steps, and gives the launches that they took and the plan's explanation.
    #[track_caller]
    fn run(&mut self, distances: &[u32]) -> (u64, String) {
        let graph = POOL.graph("network");
        self.record(&graph, distances);
        let plan = graph.plan(EAGER).unwrap();
        plan.submit(&[]).unwrap();
        self.advance(distances);
        self.check();
        (plan.stats().launches, plan.explain(Format::Json).unwrap())
    }
}

fn powers(exponents: impl IntoIterator<Item = u32>) -> Vec<u32> {
    exponents.into_iter().map(|exponent| 1 << exponent).collect()
}

#[test]
fn the_last_merges_of_a_bitonic_sort_take_a_few_launches_and_programs() {
    let distances = powers((BITS - 1..=BITS).flat_map(|merge| (0..merge).rev()));
    for (pairing, programs) in [(XOR, 1), (DIVIDED, 2)] {
        let (launches, text) = Network::new(pairing, LENGTH).run(&distances);
        let plan: serde_json::Value = serde_json::from_str(&text).unwrap();
        let trees = Vec::from_iter(
            plan["devices"][0]["launches"].as_array().unwrap().iter().map(|it| it["schedule"].as_str().unwrap()),
        );
        let fused = Vec::from_iter(trees.into_iter().filter(|tree| tree.contains("a block at a time")));
        assert!(launches <= 6 && fused.len() >= 3 && BTreeSet::from_iter(fused).len() <= programs, "{text}");
    }
}

#[test]
fn scans_and_reductions_in_their_usual_forms() {
    let cases = [
        (MIRRORED, LENGTH, powers(0..6)),
        (SWEEP, 8 * LENGTH, powers([0, 1, 2, 2, 1, 0])),
        (GUARDED_SWEEP, LENGTH, powers((0..6).chain((0..6).rev()))),
        (HALVING, LENGTH, powers((BITS - 4..BITS).rev())),
    ];
    for (pairing, length, distances) in cases {
        let (launches, text) = Network::new(pairing, length).run(&distances);
        assert!(launches == 1 && text.contains("block of the grid"), "{text}");
    }
}

#[test]
fn random_distances_on_odd_lengths() {
    let mut rng = fastrand::Rng::with_seed(2);
    for pairing in [XOR, DIVIDED, XOR, MIRRORED] {
        let (length, mut exponent) = (rng.usize(LENGTH / 2 + 200..LENGTH), rng.u32(..BITS));
        let distances = powers((0..14).map(|_| {
            exponent = (exponent + BITS + rng.u32(..4) - 2) % BITS;
            exponent
        }));
        Network::new(pairing, length).run(&distances);
    }
}

#[test]
fn partners_that_cross_the_edges_of_blocks_are_not_fused() {
    let shifted = Pairing {
        code: "let i = id.x / d * 2u * d + id.x % d + params.size.x % 2u; let j = i + d;",
        pair: |t, d| Some([0, d].map(|it| t / d * 2 * d + t % d + it + d.ilog2() % 2)),
        ..DIVIDED
    };
    let scattered = Pairing {
        code: "let i = (2u * id.x * 40503u) % 262144u; let j = i + 1u + 0u * d;",
        pair: |t, _| Some([0, 1].map(|it| (2 * t).wrapping_mul(40503) % 262_144 + it)),
        ..DIVIDED
    };
    let cases = [
        (shifted, powers(0..4)),
        (scattered, powers(0..3)),
        (DIVIDED, vec![3, 5, 6]),
        (XOR, vec![LENGTH as u32 - 1, LENGTH as u32 - 2]),
    ];
    for (pairing, distances) in cases {
        let (launches, text) = Network::new(pairing, LENGTH).run(&distances);
        assert!(launches == distances.len() as u64, "{text}");
        assert!(text.contains("reads `dst` at test.wgsl:11, perhaps in another block"), "{text}");
    }
}

#[test]
fn ranges_that_overlap_out_of_step_are_not_fused() {
    let (mut network, graph) = (Network::new(XOR, LENGTH), POOL.graph("overlapping"));
    let mut all = noise(LENGTH + 64, 3);
    let words = buffer(&POOL, &all);
    for start in [0, 64, 0] {
        let (range, params) = (words.range(4 * start as u64, 4 * LENGTH as u64), [0u32, 0, 0, 128]);
        let bindings = [Binding::range("dst", range), Binding::inline("params", bytemuck::bytes_of(&params))];
        graph.run(&network.kernel, line(LENGTH), &bindings).unwrap();
        network.model.copy_from_slice(&all[start..][..LENGTH]);
        network.advance(&[128]);
        all[start..][..LENGTH].copy_from_slice(&network.model);
    }
    assert_eq!(graph.plan(EAGER).unwrap().stats().launches, 3);
    run(&graph, EAGER);
    assert_words(&contents(&words), &all);
}

#[test]
fn distances_in_buffers_may_change() {
    let (mut network, graph, mut distances) = (Network::new(XOR, LENGTH), POOL.graph("uniforms"), powers(0..7));
    // The first steps have ranges of one buffer, and the others a buffer each.
    let (shared, own) = (zeros(&POOL, 4 * 64), [(); 3].map(|()| zeros(&POOL, 4)));
    let place = |step: usize| if step < 4 { (&shared, 256 * step as u64) } else { (&own[step - 4], 0) };
    let set = |step: usize, distance: u32| {
        place(step).0.write(place(step).1, bytemuck::bytes_of(&[step as u32, 0, 0, distance])).unwrap();
    };
    for (step, &distance) in distances.iter().enumerate() {
        set(step, distance);
        network.record_step(&graph, distance, Binding::range("params", place(step).0.range(place(step).1, 16)));
    }
    let plan = graph.plan(EAGER).unwrap();
    for (distance, is_fused) in [(4, true), (LENGTH as u32 / 2, false), (4, true)] {
        distances[2] = distance;
        set(2, distance);
        // The write may wait in the backlog while another test loads a kernel.
        plan.submit(&[]).unwrap().wait(std::time::Duration::MAX).unwrap();
        assert_eq!(plan.stats().launches == 1, is_fused);
        assert_eq!(plan.explain(Format::Json).unwrap().matches("from a table").count(), usize::from(is_fused));
        network.advance(&distances);
        network.check();
    }
}

#[test]
fn inside_a_repeat() {
    let (mut network, distances, left) = (Network::new(XOR, LENGTH), powers(3..8), buffer(&POOL, &[2]));
    let [body, graph] = ["body", "outer"].map(|label| POOL.graph(label));
    network.record(&body, &distances);
    count_down(&body, &left);
    repeat(&graph, &body, 4, left.whole()).unwrap();
    assert!(graph.plan(EAGER).unwrap().explain(Format::Json).unwrap().contains("a block at a time"));
    run(&graph, EAGER);
    (0..2).for_each(|_| network.advance(&distances));
    network.check();
}

#[test]
fn rows_and_columns_of_a_stockham_transform() {
    const SIDE: usize = 256;
    // The lines that are transformed, the workgroup, and the index of element `at` of line `id.LINE`.
    let layouts = [(600, "64", "id.x", "id.y * 256u + at", false), (1024, "8, 8", "id.y", "at * 1024u + id.x", true)];
    for (lines, size, along, index, are_columns) in layouts {
        let body = format!(
            "let span = params.count; let k = {along} & (span - 1u); let to = (({along} - k) << 1u) + k;
            let a = src[index(id, {along})]; let b = src[index(id, {along} + 128u)];
            dst[index(id, to)] = a + 3u * b + k; dst[index(id, to + span)] = a ^ (b >> 1u);
            }} fn index(id: vec3u, at: u32) -> u32 {{ return {index};"
        );
        let (kernel, mut pair, graph) =
            (kernel(&POOL, &source(size, &body)), Pair::new(&POOL, SIDE * lines), POOL.graph("fft"));
        let groups = if are_columns { [lines as u32 / 8, 16, 1] } else { [2, lines as u32, 1] };
        for step in 0..8 {
            let (span, params) = (1 << step, [0, 0, 0, 1u32 << step]);
            graph
                .run(
                    &kernel,
                    groups,
                    &pair.bindings(step, Some(&Binding::inline("params", bytemuck::bytes_of(&params)))),
                )
                .unwrap();
            for (line, t) in (0..lines).flat_map(|line| (0..SIDE / 2).map(move |t| (line, t))) {
                let index = |at: usize| if are_columns { at * lines + line } else { line * SIDE + at };
                let ([a, b], to) =
                    ([t, t + SIDE / 2].map(|at| pair.model[step % 2][index(at)]), t / span * 2 * span + t % span);
                pair.model[1 - step % 2][index(to)] = a.wrapping_add(b.wrapping_mul(3)).wrapping_add((t % span) as u32);
                pair.model[1 - step % 2][index(to + span)] = a ^ b >> 1;
            }
        }
        let plan = graph.plan(EAGER).unwrap();
        assert!(plan.stats().launches <= 2, "{}", plan.explain(Format::Text).unwrap());
        plan.submit(&[]).unwrap();
        pair.check();
    }
}

#[test]
fn arrays_of_every_kind_in_batches_of_two_lengths() {
    // The variable's type, the words before its array and in an element, and the last word of element `I`.
    let kinds = [
        ("array<Three>", 0, 3, "a[I].last", true),
        ("array<vec4u>", 0, 4, "a[I].w", true),
        ("array<array<u32, 5>>", 0, 5, "a[I][4]", true),
        ("array<u32, 70000>", 0, 1, "a[I]", false),
        ("Headed", 2, 1, "a.words[I]", false),
    ];
    for (ty, head, stride, word, is_kept) in kinds {
        let [ours, theirs] = ["id.x", "id.x ^ d"].map(|index| word.replace('I', index));
        let wgsl = format!(
            "struct Three {{ first: u32, second: f32, last: u32 }}
            struct Headed {{ head: vec2u, words: array<u32> }}
            @group(0) @binding(0) var<storage, read_write> a: {ty};
            @group(0) @binding(1) var<uniform> d: u32;
            @compute @workgroup_size(128) fn main(@builtin(global_invocation_id) id: vec3u) {{
                if (id.x & d) != 0u {{ return; }}
                let old = {ours};
                {ours} = 5u * old + {theirs};
                {theirs} ^= old >> 1u;
            }}"
        );
        let (kernel, graph) = (kernel(&POOL, &wgsl), POOL.graph("kinds"));
        let solvers =
            [(70_000, 560), (if ty.contains("70000") { 70_000 } else { 66_002 }, 700)].map(|(length, groups)| {
                let mut model = noise(head + stride * length, groups.into());
                let (words, at) = (buffer(&POOL, &model), |element: usize| head + stride * element + stride - 1);
                for d in [32usize, 16, 1, 2] {
                    let distance = (d as u32).to_le_bytes();
                    let bindings = [Binding::range("a", words.whole()), Binding::inline("d", &distance)];
                    graph.run(&kernel, [groups, 1, 1], &bindings).unwrap();
                    for i in (0..length).filter(|i| i & d == 0) {
                        let (old, other) = (model[at(i)], model.get(at(i ^ d)).copied());
                        model[at(i)] = old.wrapping_mul(5).wrapping_add(other.unwrap_or(0));
                        other.into_iter().for_each(|other| model[at(i ^ d)] = other ^ old >> 1);
                    }
                }
                (words, model)
            });
        let plan = graph.plan(EAGER).unwrap();
        let text = plan.explain(Format::Json).unwrap();
        assert!(plan.stats().launches == 1 && text.contains("a block at a time") == is_kept, "{ty}: {text}");
        plan.submit(&[]).unwrap();
        solvers.iter().for_each(|(words, model)| assert_words(&contents(words), model));
    }
}
