//! Every atomic operation, on every type, in buffers and in workgroup memory.

use naga::valid::Capabilities;

use crate::device::run;
use crate::integers;
use crate::number::{Expect, F32, I32, I64, Number, Type, U32, U64, decode, encode};
use crate::support::has;

const INVOCATIONS: usize = 64;

/// A call on the atomic `p` with the operand `x`, and the value that it leaves, from the old one and `x`.
type Operation<N> = (&'static str, fn(N, N) -> N);

/// Applies each operation twice: to an atomic of the invocation's own, which shows the value returned, and to one
/// that all invocations share, which shows that no update is lost. `operands` has two numbers for each invocation.
fn check<N: Number + Into<Expect>>(ty: Type, space: &str, operations: &[Operation<N>], operands: &[N]) {
    let (name, count) = (ty.name, operations.len());
    let cells = if space == "storage" { "dst.cells" } else { "cells" };
    let mut code = String::new();
    for (k, (call, _)) in operations.iter().enumerate() {
        code += &format!(
            "{{ let p = &{cells}[i + 1u]; let everyone = &{cells}[0];
                atomicStore(p, first);
                dst.results[{k}][3u * i] = {call};
                dst.results[{k}][3u * i + 1u] = atomicLoad(p);
                if i == 0u {{ atomicStore(everyone, first); }}
                storageBarrier(); workgroupBarrier();
                {{ let p = everyone; _ = {call}; }}
                storageBarrier(); workgroupBarrier();
                dst.results[{k}][3u * i + 2u] = atomicLoad(everyone);
                storageBarrier(); workgroupBarrier(); }}\n"
        );
    }
    let wgsl = format!(
        "alias Cells = array<atomic<{name}>, {INVOCATIONS} + 1>;
        struct Output {{ results: array<array<{name}, 3 * {INVOCATIONS}>, {count}>, cells: Cells }}
        @group(0) @binding(0) var<storage, read> src: array<{name}>;
        @group(0) @binding(1) var<storage, read_write> dst: Output;
        {}
        @compute @workgroup_size({INVOCATIONS}) fn main(@builtin(local_invocation_index) i: u32) {{
            let first = src[2u * i]; let x = src[2u * i + 1u];
            {code}
        }}",
        if space == "storage" { "" } else { "var<workgroup> cells: Cells;" }
    );
    let size = (3 * INVOCATIONS * count + INVOCATIONS + 1) * ty.bytes();
    let results = decode(ty, &run(&wgsl, 1, &encode(ty, operands.iter().copied()), size));
    for ((call, model), results) in operations.iter().zip(results.chunks(3 * INVOCATIONS)) {
        let total = operands.iter().skip(1).step_by(2).fold(operands[0], |total, &x| model(total, x));
        // Which exchange comes last is open.
        let total = (!call.contains("Exchange")).then_some(total);
        for (pair, found) in operands.chunks(2).zip(results.chunks(3)) {
            let expected: [Expect; 3] = [pair[0].into(), model(pair[0], pair[1]).into(), total.into()];
            let right = expected.iter().zip(found).all(|(expect, &bits)| expect.accepts(ty, bits) != Some(false));
            assert!(right, "{call} on {name} in {space}, with {pair:?}: {found:x?} is not {expected:?}");
        }
    }
}

fn integer_atomics(ty: Type) {
    let operations: [Operation<i128>; 9] = [
        ("atomicAdd(p, x)", |old, x| old + x),
        ("atomicSub(p, x)", |old, x| old - x),
        ("atomicMin(p, x)", i128::min),
        ("atomicMax(p, x)", i128::max),
        ("atomicAnd(p, x)", |old, x| old & x),
        ("atomicOr(p, x)", |old, x| old | x),
        ("atomicXor(p, x)", |old, x| old ^ x),
        ("atomicExchange(p, x)", |_, x| x),
        ("atomicCompareExchangeWeak(p, ~first, x).old_value", |old, _| old),
    ];
    let operands = integers::operands(ty);
    let operands: Vec<_> = operands.iter().take(INVOCATIONS).flat_map(|row| [row[0][0], row[1][0]]).collect();
    for space in ["storage", "workgroup"] {
        check(ty, space, &operations, &operands);
    }

    // A weak exchange may fail for no reason, so only a loop has a definite result.
    let wgsl = format!(
        "@group(0) @binding(0) var<storage, read> src: array<{0}>;
        @group(0) @binding(1) var<storage, read_write> dst: atomic<{0}>;
        @compute @workgroup_size(16) fn main(@builtin(global_invocation_id) id: vec3u) {{
            var seen = {0}(0);
            loop {{
                let attempt = atomicCompareExchangeWeak(&dst, seen, seen + src[id.x]);
                if attempt.exchanged {{ break; }}
                seen = attempt.old_value;
            }}
        }}",
        ty.name
    );
    let total = run(&wgsl, operands.len() as u32 / 16, &encode(ty, operands.iter().copied()), ty.bytes());
    assert_eq!(total, encode(ty, [operands.iter().sum::<i128>()]), "a sum of {} by exchanges", ty.name);
}

#[test]
fn integers_32() {
    [I32, U32].into_iter().for_each(integer_atomics);
}

#[test]
fn integers_64() {
    if has(Capabilities::SHADER_INT64 | Capabilities::SHADER_INT64_ATOMIC_ALL_OPS) {
        [I64, U64].into_iter().for_each(integer_atomics);
    }
}

#[test]
fn floats() {
    if has(Capabilities::SHADER_FLOAT32_ATOMIC) {
        let operations: [Operation<f64>; 3] = [
            ("atomicAdd(p, x)", |old, x| old + x),
            ("atomicSub(p, x)", |old, x| old - x),
            ("atomicExchange(p, x)", |_, x| x),
        ];
        // Quarters add exactly in any order.
        let operands: Vec<_> = (0..2 * INVOCATIONS).map(|i| (i * 37 % 101) as f64 / 4.0 - 9.0).collect();
        check(F32, "storage", &operations, &operands);
    }
}
