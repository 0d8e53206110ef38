//! Several variables of different types at one slot, against models in Rust.

use half::f16;
use naga::valid::Capabilities;
use sinter::{Binding, ErrorKind, Kernel, Range, Resource, Variable};

use crate::glslang::*;
use crate::support::*;

fn at_slot(binding: u32, range: Range) -> Binding<'static> {
    Binding { variable: Variable::Slot { group: 0, binding }, resource: Resource::Range(range) }
}

/// Checks what `times` dispatches leave in the buffer at slot 0, and that the words round it stay. It is bound by slot,
/// and by the name of each variable.
fn check_kernel(kernel: &Kernel, (groups, times): (u32, usize), before: &[u32], expected: &[u32]) {
    let guarded = |words: &[u32]| [&[0xdead_beef; 4], words, &[0xdead_beef; 4]].concat();
    for (by_name, options) in [(false, UNFUSED), (true, DEFAULT), (false, EAGER)] {
        let (all, graph) = (buffer(&POOL, &guarded(before)), POOL.graph(""));
        let range = all.range(16, size_of_val(before) as u64);
        let named = kernel.bindings().iter().map(|info| Binding::range(&info.name, range.clone())).collect();
        let bindings = if by_name { named } else { vec![at_slot(0, range)] };
        (0..times).for_each(|_| graph.run(kernel, [groups, 1, 1], &bindings).unwrap());
        let plan = graph.plan(options).unwrap();
        if by_name {
            let (capture, mut wanted) = (captured(&POOL, &plan), flate2::Crc::new());
            run(capture.graph(), options);
            wanted.update(bytemuck::cast_slice(&guarded(expected)));
            assert_eq!(capture.checksum(std::time::Duration::MAX).unwrap(), wanted.sum(), "in a replay");
        }
        finished(plan.submit(&[]).unwrap());
        assert_eq!(contents(&all), guarded(expected), "{options:?}");
    }
}

/// The same for GLSL: as it is, optimised, and without names.
fn check_glsl(source: &str, dispatches: (u32, usize), before: &[u32], expected: &[u32]) {
    for options in GLSL.into_iter().chain([&["-g0"][..]]) {
        check_kernel(&shader(source, options), dispatches, before, expected);
    }
}

#[test]
fn slang_stores_two_types_to_a_raw_buffer() {
    let kernel = load(include_bytes!("shaders/slang_raw_store_float.spv"), &[]).unwrap();
    assert_eq!(kernel.bindings().iter().map(|info| info.name.as_str()).collect::<Vec<_>>(), ["Out"]);
    let expected: Vec<u32> = (0..100).flat_map(|i| [1.5f32.to_bits(), i]).collect();
    check_kernel(&kernel, (2, 1), &[0; 200], &expected);
}

#[test]
fn slang_mixes_structs_vectors_and_atomics_in_a_raw_buffer() {
    let kernel = load(include_bytes!("shaders/slang_raw_mixed.spv"), &[]).unwrap();
    let before: Vec<u32> = (0..4 * 65).collect();
    let mut expected = before.clone();
    let (head, items) = expected.split_at_mut(4);
    for item in items.chunks_mut(4) {
        let weight = (item[1] as f32 + 0.5).to_bits();
        head[0] += item[3];
        item.copy_from_slice(&[weight, item[1], weight, item[3] + item[1]]);
    }
    head[1] = size_of_val(&before[..]) as u32;
    check_kernel(&kernel, (2, 1), &before, &expected);
}

#[test]
fn a_load_sees_stores_through_the_other_variables() {
    let source = "layout(local_size_x = 8) in;
        layout(binding = 0) buffer F { float f[]; };
        layout(binding = 0) buffer I { int n[]; };
        layout(binding = 0) buffer V { uvec4 v[]; };
        void main() {
            uint i = gl_GlobalInvocationID.x;
            uvec4 old = v[i];
            f[4 * i] = float(n[4 * i + 1]);
            n[4 * i + 1] = n[4 * i] >> 20;
            v[i].zw = v[i].xy + old.wx;
            f[4 * i + 2] = -f[4 * i + 2];
            v[i][i % 4] += 1;
        }";
    let before: Vec<u32> = (0..64).map(|i| i * 3 + 1).collect();
    let mut expected = before.clone();
    for (i, v) in expected.chunks_mut(4).enumerate() {
        for _ in 0..3 {
            let (old, x) = (v[0], (v[1] as i32 as f32).to_bits());
            let y = (x as i32 >> 20) as u32;
            v.copy_from_slice(&[x, y, x.wrapping_add(v[3]) ^ 1 << 31, y.wrapping_add(old)]);
            v[i % 4] = v[i % 4].wrapping_add(1);
        }
    }
    check_glsl(source, (2, 3), &before, &expected);
}

#[test]
fn each_variable_keeps_its_layout_and_its_bounds() {
    let source = "layout(local_size_x = 1) in;
        struct Item { vec3 place; uint pair[2]; };
        layout(binding = 0) buffer W { uint w[]; };
        layout(binding = 0) buffer S { uint index, huge; layout(row_major) mat2 rows; mat2 columns; Item items[]; };
        void main() {
            columns = rows;
            items[1] = items[0];
            rows[index].x = 9;
            items[0].pair[index + 1] = 1;
            items[huge].pair[0] = 2;
            items[index + 1].place.x = 3;
            w[10] = items.length() + 10 * w.length();
            w[11] = items[huge].pair[1];
        }";
    // Items start at word 12 and take 8. The third is cut short, and `huge` times their size wraps round to 0.
    let before: Vec<u32> = [1, 1 << 29].into_iter().chain(bits((2..32).map(|i| i as f32))).collect();
    let mut expected = before.clone();
    expected[6..10].copy_from_slice(&[before[2], before[4], before[3], before[5]]);
    expected.copy_within(12..17, 20);
    (expected[3], expected[10], expected[11]) = (9f32.to_bits(), 2 + 10 * 32, 0);
    check_glsl(source, (1, 1), &before, &expected);
}

#[test]
fn atomics_of_each_type_work_beside_plain_accesses() {
    let source = "#extension GL_EXT_shader_atomic_float : require
        layout(local_size_x = 32) in;
        layout(binding = 0) buffer U { uint u[]; };
        layout(binding = 0) buffer I { int n[]; };
        layout(binding = 0) buffer F { float f[]; };
        void main() {
            uint i = gl_GlobalInvocationID.x;
            atomicAdd(u[0], i);
            atomicMin(n[1], 40 - int(i));
            atomicMax(u[2], 40 - i);
            atomicAdd(f[3], 0.5);
            f[4 + i] = float(i);
            int old = atomicCompSwap(n[4 + i], floatBitsToInt(float(i)), -3);
            f[4 + i] = intBitsToFloat(old) + float(int(atomicExchange(u[4 + i], 0)));
        }";
    let totals = [(0..128).sum(), (40 - 127) as u32, u32::MAX, 64f32.to_bits()];
    check_glsl(source, (4, 1), &[0; 132], &[&totals[..], &bits((0..128).map(|i| i as f32 - 3.0))].concat());
}

const SIZED: &str = "#extension GL_EXT_shader_explicit_arithmetic_types : require
    #extension GL_EXT_shader_atomic_int64 : require
    layout(local_size_x = 16) in;
    layout(binding = 0) buffer H { float16_t h[]; };
    layout(binding = 0) buffer U { uint u[]; };
    layout(binding = 0) buffer L { int64_t l[]; };";

#[test]
fn scalars_of_every_width_share_a_buffer() {
    if !has(Capabilities::SHADER_FLOAT16 | Capabilities::SHADER_INT16 | Capabilities::SHADER_INT64) {
        return;
    }
    // Neighbours write the halves of a word. An atomic makes the array's elements as wide as its own.
    let wide = has(Capabilities::SHADER_INT64_ATOMIC_ALL_OPS).then_some("atomicAdd(l[0], 1); atomicAdd(u[2], 1);");
    for count in
        ["if (i == 0) { l[0] += 16; u[2] += 16; }", "atomicAdd(u[0], 1); atomicAdd(u[2], 1);"].into_iter().chain(wide)
    {
        let main = "uint i = gl_GlobalInvocationID.x; h[8 + i] = float16_t(i);
            l[6 + i] = -int64_t(u[13 + 2 * i]); u[12 + 2 * i] += uint(h[8 + i]);";
        let before: Vec<u32> = (0..44).collect();
        let mut expected = before.clone();
        (expected[0], expected[2]) = (16, 18);
        for i in 0..16 {
            bytemuck::cast_slice_mut::<u32, u16>(&mut expected)[8 + i] = f16::from_f32(i as f32).to_bits();
            let long = -i64::from(before[13 + 2 * i]);
            expected[12 + 2 * i..][..2].copy_from_slice(&[(long as u32).wrapping_add(i as u32), (long >> 32) as u32]);
        }
        check_kernel(&shader(&format!("{SIZED} void main() {{ {main} {count} }}"), &[]), (1, 1), &before, &expected);
    }
    let kernel = shader(&format!("{SIZED} void main() {{ h[2] = 1.0hf; atomicAdd(u[0], 1); }}"), &[]);
    let fault = POOL.graph("").run(&kernel, [1; 3], &[at_slot(0, zeros(&POOL, 2).range(0, 6))]).unwrap_err();
    assert!(fault.kind == ErrorKind::Range && fault.message.contains("a multiple of 4 bytes"), "{fault}");
}

#[test]
fn the_bindings_tell_whether_variables_with_one_slot_are_one_buffer() {
    let source = "cbuffer Params : register(b0) { uint step; };
        StructuredBuffer<uint> before : register(t0);
        RWStructuredBuffer<uint> after : register(u0);
        [numthreads(1, 1, 1)] void main() { after[1] = before[0] + step; after[2] = before[1] + step; }";
    let (kernel, graph) = (shader(source, HLSL[0]), POOL.graph(""));
    let (first, second) = (buffer(&POOL, &[1, 2, 3]), buffer(&POOL, &[10, 20, 30]));
    let record = |before: Range, after: Range| {
        let step = Binding::inline("Params", &[100, 0, 0, 0]);
        graph.run(&kernel, [1; 3], &[step, Binding::range("before", before), Binding::range("after", after)])
    };
    record(first.whole(), second.whole()).unwrap();
    record(first.whole(), first.whole()).unwrap();
    run(&graph, DEFAULT);
    assert_eq!([contents(&first), contents(&second)], [[1, 101, 201], [10, 101, 102]]);

    assert!(record(first.range(0, 8), first.range(4, 8)).unwrap_err().message.contains("overlap"));
    let fault = graph.run(&kernel, [1; 3], &[at_slot(0, first.whole())]).unwrap_err();
    assert!(fault.kind == ErrorKind::Binding && fault.message.contains("uniform buffer `Params`"), "{fault}");
}
