//! A warm submit allocates nothing, and a transfer whose host memory runs out is refused whole. Spare allocations are
//! shared by all threads, so each test has a process to itself.

use std::backtrace::Backtrace;
use std::cell::Cell;

use sinter::ffi::*;
use sinter::{Backend, Buffer, BufferDesc, ErrorKind, PlanOptions, Pool, Write};

use crate::allocator::{allocations_anywhere, failing, failing_anywhere};
use crate::calls::{call, outcome, sized};
use crate::support::*;

/// Whether the allocation in hand is made by sinter's code, and not inside wgpu.
fn is_sinters() -> bool {
    let trace = Backtrace::force_capture().to_string();
    ["wgpu_core::", " wgpu::", "<wgpu::", "/wgpu-"].iter().all(|name| !trace.contains(name))
}

fn has_symbols() -> bool {
    Backtrace::force_capture().to_string().contains("allocations.rs")
}

/// What tells sinter's allocations from others.
fn filter() -> Option<fn() -> bool> {
    if POOL.devices().iter().all(|device| device.backend != Backend::Wgpu) {
        return Some(|| true);
    } else if !has_symbols() {
        skip("without symbols, wgpu's allocations cannot be told from sinter's");
        return None;
    }
    Some(is_sinters)
}

#[test]
fn a_warm_frame_allocates_nothing() {
    let Some(filter) = is_alone().then(filter).flatten() else { return };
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
    assert_settles(filter, frame);
}

/// How many runs and calls wait at once depends on timing, so a frame may take a few more to be warm.
fn assert_settles(filter: fn() -> bool, frame: impl Fn()) {
    assert!(allocations_anywhere(|| true, &frame) > 0, "a cold frame allocates");
    (0..8).for_each(|_| frame());
    let counts = (0..8).map(|_| allocations_anywhere(filter, || (0..2).for_each(|_| frame())));
    let counts = Vec::from_iter(counts.take_while(|&count| count > 0));
    assert!(counts.len() < 8, "pairs of frames made {counts:?} allocations");
}

#[test]
fn a_warm_frame_that_moves_bytes_between_devices_allocates_nothing() {
    const ROWS: u64 = 300;
    let Some(filter) = is_alone().then(filter).flatten() else { return };
    let devices = POOL.devices();
    let pool = Pool::new(Some(&format!("{},{}", devices[0].id(), devices[devices.len() - 1].id()))).unwrap();
    let pinned = |device| pool.buffer_with(&BufferDesc { size: 256 * ROWS, device, ..BufferDesc::default() }).unwrap();
    let ([left, right, between], graph) = ([Some(0), Some(1), None].map(pinned), pool.graph("relay"));
    // The first word of each row goes from the first device to the second, so the rows are stale in many places.
    let word = |buffer: &Buffer, row| buffer.range(256 * row, 4);
    (0..ROWS).for_each(|row| graph.copy(&word(&between, row), &word(&left, row)).unwrap());
    (0..ROWS).for_each(|row| graph.copy(&word(&right, row), &word(&between, row)).unwrap());
    graph.read(&word(&right, 7)).unwrap();
    let (plan, turn) = (graph.plan(PlanOptions { frozen: true, ..DEFAULT }).unwrap(), Cell::new(0u32));
    assert_eq!(plan.stats().devices_used, 2);
    assert_settles(filter, || {
        let values = [1, 2].map(|more| turn.get() + more);
        let submit = |it| plan.submit(&[Write { buffer: &left, offset: 256 * 7, data: bytemuck::bytes_of(it) }]);
        let runs = values.each_ref().map(|value| submit(value).unwrap());
        let read = between.range(256 * 7, 512).read().unwrap();
        assert_eq!(runs.map(|run| result(&finished(run), 0)[0]), values);
        assert_eq!(result(&finished(read), 0)[0], values[1]);
        turn.set(values[1]);
    });
}

#[test]
fn a_submit_that_has_no_room_for_its_handle_writes_nothing() {
    if !is_alone() {
        return;
    }
    let (mut pool, mut graph, mut plan, mut buffer, mut run) = Default::default();
    call!(sinter_pool_create(std::ptr::null(), &mut pool));
    call!(sinter_graph_create(pool, std::ptr::null(), &mut graph));
    call!(sinter_plan_create(graph, std::ptr::null(), &mut plan));
    call!(sinter_buffer_create(pool, &sized!(sinter_buffer_desc { size: 4 }), &mut buffer));
    let refused = (0..1000u32).find(|number| {
        let write = sinter_write { buffer, offset: 0, data: std::ptr::from_ref(number).cast(), size: 4 };
        let desc = sized!(sinter_submit_desc { writes: &write, write_count: 1 });
        let is_table = || Backtrace::force_capture().to_string().contains("handles");
        let (status, message) =
            failing_anywhere(2000, 0, is_table, || outcome!(sinter_plan_submit(plan, &desc, &mut run))).0;
        assert!(status == SINTER_OK || status == SINTER_ERROR_MEMORY && message().contains("table of handles"));
        status != SINTER_OK
    });
    let Some(refused) = refused else {
        assert!(!has_symbols(), "no submit was refused");
        return skip("without symbols, the table's allocations cannot be told from others");
    };
    let mut data = std::ptr::null();
    call!(sinter_buffer_read(sinter_range { buffer, offset: 0, size: 4 }, &mut run));
    call!(sinter_run_wait(run, SINTER_FOREVER));
    call!(sinter_run_result(run, 0, &mut data, std::ptr::null_mut()));
    // SAFETY: the run holds four aligned bytes there.
    assert_eq!(unsafe { *data.cast::<u32>() }, refused - 1);
}

#[test]
fn a_huge_label_or_name_is_not_copied() {
    let huge = std::ffi::CString::new("é".repeat(1 << 20)).unwrap();
    let (mut pool, mut buffer) = Default::default();
    call!(sinter_pool_create(std::ptr::null(), &mut pool));
    let ((), was_copied) = failing(1 << 18, 0, || {
        call!(sinter_buffer_create(pool, &sized!(sinter_buffer_desc { size: 4, label: huge.as_ptr() }), &mut buffer));
        let (_, message) = outcome!(sinter_buffer_write(buffer, 4, huge.as_ptr().cast(), 4));
        assert!(message().contains(&format!("\"{}…\", which has 4", "é".repeat(2048))));
        let desc = sized!(sinter_pool_desc { devices: huge.as_ptr() });
        let (_, message) = outcome!(sinter_pool_create(&desc, &mut Default::default()));
        assert!(message().contains("`devices` has 2097152 bytes, and the limit is 4096"));
    });
    assert!(!was_copied);
    call!(sinter_buffer_release(buffer));
    call!(sinter_pool_release(pool));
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
