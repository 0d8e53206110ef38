//! A warm submit allocates nothing, and a transfer whose host memory runs out is refused whole. Spare allocations are
//! shared by all threads, so each test has a process to itself.

use std::backtrace::Backtrace;

use sinter::ffi::*;
use sinter::{Backend, ErrorKind, Pool, Write};

use crate::allocator::{allocations_where, failing};
use crate::calls::{call, sized};
use crate::support::*;

/// Whether the allocation in hand is made by sinter's code, and not inside wgpu.
fn is_sinters() -> bool {
    let trace = Backtrace::force_capture().to_string();
    ["wgpu_core::", " wgpu::", "<wgpu::", "/wgpu-"].iter().all(|name| !trace.contains(name))
}

#[test]
fn a_warm_frame_allocates_nothing() {
    if !is_alone() {
        return;
    }
    let on_wgpu = POOL.devices().iter().any(|device| device.backend == Backend::Wgpu);
    if on_wgpu && !Backtrace::force_capture().to_string().contains("allocations.rs") {
        return eprintln!("skipped: without symbols, wgpu's allocations cannot be told from sinter's");
    }
    let (mut pool, mut graph, mut kernel, mut plan, mut buffers) = <(_, _, _, _, [sinter_buffer; 2])>::default();
    call!(sinter_pool_create(std::ptr::null(), &mut pool));
    call!(sinter_graph_create(pool, std::ptr::null(), &mut graph));
    call!(sinter_kernel_create(
        pool,
        &sized!(sinter_kernel_desc { wgsl: MIX.as_ptr().cast(), wgsl_size: MIX.len() }),
        &mut kernel
    ));
    buffers
        .iter_mut()
        .for_each(|it| call!(sinter_buffer_create(pool, &sized!(sinter_buffer_desc { size: 1 << 20 }), it)));
    let range = |side: usize, offset: u64, size| sinter_range { buffer: buffers[side], offset, size };
    for step in 0..6 {
        let bindings = [0, 1].map(|binding| sinter_binding {
            binding,
            range: range((step + binding as usize) % 2, 4 * step as u64, 4096),
            ..Default::default()
        });
        let desc = sized!(sinter_dispatch_desc {
            kernel: kernel,
            groups: [16, 1, 1],
            bindings: bindings.as_ptr(),
            binding_count: 2
        });
        call!(sinter_graph_dispatch(graph, &desc));
        call!(sinter_graph_read(graph, range(step % 2, 64, 64), &mut 0));
    }
    call!(sinter_plan_create(graph, std::ptr::null(), &mut plan));

    let data = [7u8; 20_000];
    let write = |n: usize| sinter_write {
        buffer: buffers[n % 2],
        offset: 1001 * n as u64,
        data: data.as_ptr().cast(),
        size: if n == 0 { data.len() } else { 64 },
    };
    let (writes, reads) =
        (Vec::from_iter((0..200).map(write)), Vec::from_iter((0..200).map(|n| range(n % 2, 4096 * n as u64, 64))));
    let frame = || {
        let mut runs = [sinter_run::default(); 3];
        let desc = sized!(sinter_submit_desc { writes: writes.as_ptr(), write_count: writes.len() });
        call!(sinter_plan_submit(plan, &desc, &mut runs[0]));
        call!(sinter_buffer_write(buffers[0], 12, data.as_ptr().cast(), 100));
        call!(sinter_plan_submit(plan, std::ptr::null(), &mut runs[1]));
        call!(sinter_pool_read(pool, reads.as_ptr(), reads.len(), &mut runs[2]));
        for run in runs {
            call!(sinter_run_wait(run, SINTER_FOREVER));
            call!(sinter_run_result(run, 5, &mut std::ptr::null(), std::ptr::null_mut()));
        }
        runs.into_iter().for_each(|run| call!(sinter_run_release(run)));
    };
    let filter = if on_wgpu { is_sinters } else { || true };
    assert!(allocations_where(filter, frame) > 0, "a cold frame allocates");
    (0..4).for_each(|_| frame());
    assert_eq!(allocations_where(filter, || (0..if on_wgpu { 1 } else { 20 }).for_each(|_| frame())), 0);
}

#[test]
fn each_large_allocation_of_a_transfer_may_fail() {
    const COUNT: u64 = 12_000;
    if !is_alone() {
        return;
    }
    let pool = Pool::new(None).unwrap();
    let (words, plan) = (zeros(&pool, 1 << 22), pool.graph("").plan(DEFAULT).unwrap());
    let writes = Vec::from_iter((0..COUNT).map(|n| Write { buffer: &words, offset: 1024 * n, data: &[9; 4] }));
    let ranges =
        Vec::from_iter((0..COUNT).rev().map(|n| words.range(1024 * n + n % 2, if n == 1 { 1 << 20 } else { 3 })));
    // What a call has reserved stays, so the first allocation of each attempt is one further on.
    fn until_it_works<T>(call: impl Fn() -> sinter::Result<T>, after_refusal: impl Fn()) -> (T, usize) {
        let mut refusals = 0;
        for doomed in [0, 1].into_iter().chain((1..).map(|attempt| 1 + attempt / 8)) {
            match failing(64 << 10, doomed, &call) {
                (Err(fault), true) => {
                    assert!(
                        fault.kind == ErrorKind::Memory && fault.message.contains(" bytes of host memory for "),
                        "{fault}"
                    );
                    refusals += 1;
                    after_refusal();
                }
                (outcome, _) => return (outcome.unwrap(), refusals),
            }
        }
        unreachable!()
    }
    let untouched = || assert!(result(&finished(words.range(0, 4096).read().unwrap()), 0) == [0; 1024]);
    assert!(until_it_works(|| plan.submit(&writes), untouched).1 >= 2);
    let (run, refusals) = until_it_works(|| pool.read(&ranges), || ());
    assert!(refusals >= 5);
    let run = finished(run);
    assert!(until_it_works(|| run.result(COUNT as u32 - 2).map(<[u8]>::len), || ()).1 >= 2);
    assert!((0..COUNT as u32).all(|slot| run.result(slot).unwrap()[..3] == [9; 3]));
}
