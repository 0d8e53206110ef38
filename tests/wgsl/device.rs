//! Runs one kernel on the default device.

use std::time::Duration;

use sinter::{Binding, Buffer, DeviceInfo, Graph, KernelDesc, PlanOptions, Result};

use crate::support::{DEFAULT, EAGER, POOL, UNFUSED};

const WORD_BINDINGS: &str = "@group(0) @binding(0) var<storage, read> src: array<u32>;
    @group(0) @binding(1) var<storage, read_write> dst: array<u32>;";

pub fn info() -> DeviceInfo {
    POOL.devices()[0].clone()
}

/// Whether the device is Mesa's software driver, which has a few faults that the tests have to allow for.
pub fn is_lavapipe() -> bool {
    info().name.contains("llvmpipe")
}

/// Runs a graph, and gives what it leaves in `buffer`.
pub fn bytes_after(graph: &Graph, options: PlanOptions, buffer: &Buffer) -> Result<Vec<u8>> {
    let slot = graph.read(&buffer.whole())?;
    let run = graph.plan(options)?.submit(&[])?;
    run.wait(Duration::from_secs(120))?;
    run.result(slot).map(<[u8]>::to_vec)
}

/// Runs `groups` workgroups with `input` bound to `src` and `size` zero bytes to `dst`, and returns `dst`.
pub fn run(wgsl: &str, groups: u32, input: &[u8], size: usize) -> Vec<u8> {
    let attempt = || {
        let kernel = POOL.kernel(&KernelDesc { label: "test", wgsl, ..Default::default() })?;
        let src = POOL.buffer("src", input.len() as u64, Some(input))?;
        let dst = POOL.buffer("dst", size as u64, None)?;
        let graph = POOL.graph("test");
        graph.run(
            &kernel,
            [groups, 1, 1],
            &[Binding::range("src", src.whole()), Binding::range("dst", dst.whole())],
        )?;
        bytes_after(&graph, DEFAULT, &dst)
    };
    attempt().unwrap_or_else(|error| panic!("{error}\n{wgsl}"))
}

/// [`run`] for a kernel whose `src` and `dst` are arrays of words, which this declares.
pub fn run_words(enables: &str, code: &str, groups: u32, input: &[u32], count: usize) -> Vec<u32> {
    let wgsl = format!("{enables}\n{WORD_BINDINGS}\n{code}");
    bytemuck::pod_collect_to_vec(&run(&wgsl, groups, bytemuck::cast_slice(input), 4 * count))
}

/// Checks that one workgroup of `code` leaves `expected` in `dst`, with `src` counting up from 0. It runs twice over
/// each of two ranges with guard words around them, under every kind of plan.
pub fn run_every_way(code: &str, expected: &[u32]) {
    const GUARD: u32 = 0xdead_beef;
    let wgsl = format!("{code}\n{WORD_BINDINGS}");
    let guarded = |words: &[u32]| [&[GUARD], words, &[GUARD], words, &[GUARD]].concat();
    let (input, size): (Vec<u32>, _) = ((0..64).collect(), size_of_val(expected) as u64);
    let attempt = |options| {
        let kernel = POOL.kernel(&KernelDesc { label: "test", wgsl: &wgsl, ..Default::default() })?;
        let src = POOL.buffer("src", 256, Some(bytemuck::cast_slice(&input)))?;
        let dst = POOL.buffer("dst", 2 * size + 12, Some(bytemuck::cast_slice(&guarded(&vec![0; expected.len()]))))?;
        let graph = POOL.graph("test");
        for offset in [4, size + 8, 4, size + 8] {
            let bindings = [Binding::range("src", src.whole()), Binding::range("dst", dst.range(offset, size))];
            graph.run(&kernel, [1; 3], &bindings)?;
        }
        bytes_after(&graph, options, &dst)
    };
    for options in [UNFUSED, DEFAULT, EAGER] {
        let found = attempt(options).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(bytemuck::pod_collect_to_vec::<u8, u32>(&found), guarded(expected), "{options:?}");
    }
}
