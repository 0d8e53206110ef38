//! HLSL's buffers, packing rules and matrices, against models in Rust.

use sinter::Binding;

use crate::glslang::*;
use crate::support::*;

#[test]
fn constant_buffers_are_packed_and_matrices_are_column_major() {
    let source = "struct Particle { float3 position; float mass; float2x2 spin; };
        cbuffer Params : register(b0) { float dt; float3 wind; float3x2 turn; row_major float2x3 flat; };
        StructuredBuffer<Particle> before : register(t0);
        RWStructuredBuffer<Particle> after : register(u0);
        [numthreads(2, 1, 1)] void main(uint3 id : SV_DispatchThreadID) {
            Particle p = before[id.x];
            p.position += wind * dt + mul(turn, float2(1, 10));
            p.mass = mul(flat, float3(1, 10, 100)).y;
            p.spin[0][1] += 0.5;
            after[id.x] = p;
        }";
    let params = bits([2., 1., 2., 3., 1., 2., 3., 0., 4., 5., 6., 0., 1., 2., 3., 0., 4., 5., 6., 0.]);
    for options in HLSL {
        let (before, after) = (buffer(&POOL, &bits((0..16).map(|i| i as f32))), zeros(&POOL, 16));
        let (graph, params) = (POOL.graph(""), Binding::inline("Params", bytemuck::cast_slice(&params)));
        let bindings = [params, Binding::range("before", before.whole()), Binding::range("after", after.whole())];
        graph.run(&shader(source, options), [1; 3], &bindings).unwrap();
        run(&graph, DEFAULT);
        let particle = |at: f32| [at + 43., at + 57., at + 71., 654., at + 4., at + 5., at + 6.5, at + 7.];
        assert_eq!(contents(&after), bits([particle(0.), particle(8.)].concat()), "{options:?}");
    }
}

#[test]
fn byte_address_buffers_group_memory_and_interlocked_operations() {
    let source = "ByteAddressBuffer src : register(t0);
        RWByteAddressBuffer dst : register(u1);
        groupshared uint sums[32];
        [numthreads(32, 1, 1)] void main(uint i : SV_GroupIndex) {
            uint2 pair = src.Load2(8 * i);
            sums[i] = pair.x * pair.y;
            for (uint step = 16; step > 0; step /= 2) {
                GroupMemoryBarrierWithGroupSync();
                if (i < step) sums[i] += sums[i + step];
            }
            uint before;
            dst.InterlockedMax(4, pair.y, before);
            if (i == 0) { dst.Store(0, sums[0]); dst.Store2(8, uint2(pair.y, countbits(pair.y - 2))); }
        }";
    let sum = (0..32).map(|i| 2 * i * (2 * i + 1)).sum();
    check(source, HLSL, &(0..64).collect::<Vec<_>>(), &[sum, 63, 1, 32]);
}

#[test]
fn early_returns_and_values_that_leave_loops() {
    let source = "StructuredBuffer<uint> src : register(t0);
        RWStructuredBuffer<uint> dst : register(u1);
        uint steps(uint x, out uint highest) {
            highest = x;
            for (uint n = 0; n < 100; n++) {
                if (x == 1) return n;
                switch (x % 2) { case 0: x /= 2; continue; default: x = 3 * x + 1; break; }
                highest = max(highest, x);
            }
            return 999;
        }
        [numthreads(32, 1, 1)] void main(uint i : SV_GroupIndex) {
            uint highest, a = 0, b = 1;
            dst[3 * i] = steps(src[i], highest);
            dst[3 * i + 1] = highest;
            for (uint n = 0; n < src[i]; n++) { uint old = a; a = b; b += old; }
            dst[3 * i + 2] = a;
        }";
    let model = |x: u32| {
        let path = std::iter::successors(Some(x), |&x| (x != 1).then_some(if x % 2 == 0 { x / 2 } else { 3 * x + 1 }));
        let path: Vec<u32> = path.take(101).collect();
        let steps = if path.len() > 100 { 999 } else { path.len() as u32 - 1 };
        [steps, *path.iter().max().unwrap(), (0..x).fold((0, 1), |(a, b), _| (b, a + b)).0]
    };
    check(source, HLSL, &(1..33).collect::<Vec<_>>(), &(1..33).flat_map(model).collect::<Vec<_>>());
}

#[test]
fn append_buffers_have_a_counter_to_bind() {
    let source = "static const uint TABLE[4] = { 5, 6, 7, 8 };
        cbuffer Params { bool odd; };
        AppendStructuredBuffer<uint> kept;
        [numthreads(4, 1, 1)] void main(uint3 id : SV_GroupThreadID) { if ((id.x % 2 == 1) == odd) kept.Append(TABLE[id.x]); }";
    for options in HLSL {
        let (kept, count, graph) = (zeros(&POOL, 2), zeros(&POOL, 1), POOL.graph(""));
        let (odd, kept_range) = (Binding::inline("Params", &[1, 0, 0, 0]), Binding::range("kept", kept.whole()));
        graph
            .run(&shader(source, options), [1; 3], &[odd, kept_range, Binding::range("kept@count", count.whole())])
            .unwrap();
        run(&graph, DEFAULT);
        assert!(contents(&count) == [2] && [[6, 8], [8, 6]].iter().any(|order| contents(&kept) == order));
    }
}
