//! Sequences of C calls, with stale handles and wild ranges among them. No call may fail for a reason of sinter's own,
//! and those that are accepted must leave the bytes that a model has.
#![no_main]

use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use sinter::ffi::*;

const ADD: &std::ffi::CStr = c"@group(0) @binding(0) var<storage, read> src: array<u32>;
    @group(0) @binding(1) var<storage, read_write> dst: array<u32>;
    @compute @workgroup_size(4) fn main(@builtin(global_invocation_id) id: vec3u) { dst[id.x] += src[id.x]; }";

/// A buffer's number, an offset and a size. Negative numbers become huge ones.
type Place = (u8, i8, i8);

#[derive(arbitrary::Arbitrary, Clone, Copy, Debug)]
enum Step {
    Fill(Place, u32),
    Copy(Place, Place),
    Add(Place, Place, u8),
}

#[derive(arbitrary::Arbitrary, Debug)]
enum Call {
    Buffer(u8),
    Write(Place, u8),
    Record(Step),
    Plan(u8),
    Submit(u8),
    NewGraph,
    ReleaseBuffer(u8),
    ReleasePlan(u8),
}

macro_rules! desc {
    ($name:ident { $($field:ident: $value:expr),* }) => {
        &$name { struct_size: size_of::<$name>() as u32, $($field: $value,)* ..Default::default() }
    };
}

fn accepted(status: sinter_status) -> bool {
    assert!(![SINTER_ERROR_INTERNAL, SINTER_ERROR_DEVICE, SINTER_ERROR_MEMORY].contains(&status), "status {status}");
    status == SINTER_OK
}

static POOL: LazyLock<(sinter_pool, sinter_kernel)> = LazyLock::new(|| {
    let (mut pool, mut kernel) = Default::default();
    // SAFETY: the pointers are to live values.
    unsafe {
        assert!(accepted(sinter_pool_create(null(), &mut pool)));
        assert!(accepted(sinter_kernel_create(pool, desc!(sinter_kernel_desc { wgsl: ADD.as_ptr() }), &mut kernel)));
    }
    (pool, kernel)
});

#[derive(Default)]
struct World {
    buffers: [(sinter_buffer, usize); 4],
    /// The bytes of every buffer that has been made.
    model: Vec<Vec<u8>>,
    graph: (sinter_graph, Vec<Recorded>),
    plans: Vec<(sinter_plan, Vec<Recorded>)>,
}

/// A step, and the models of the buffers that it writes and reads.
type Recorded = (Step, usize, usize);

impl World {
    fn range(&self, (buffer, offset, size): Place) -> sinter_range {
        sinter_range { buffer: self.buffers[usize::from(buffer) % 4].0, offset: offset as u64, size: size as u64 }
    }

    fn bytes(&mut self, model: usize, (_, offset, size): Place) -> &mut [u8] {
        let rest = &mut self.model[model][offset as usize..];
        if size == -1 { rest } else { &mut rest[..size as usize] }
    }

    fn apply(&mut self, (step, written, read): Recorded) {
        match step {
            Step::Fill(to, word) => self.bytes(written, to).as_chunks_mut().0.fill(word.to_le_bytes()),
            Step::Copy(to, from) => {
                let from = self.bytes(read, from).to_vec();
                self.bytes(written, to).copy_from_slice(&from);
            }
            Step::Add(to, from, groups) => {
                let from = self.bytes(read, from).to_vec();
                let words = self.bytes(written, to).as_chunks_mut().0.iter_mut().zip(from.as_chunks().0);
                for (sum, &word) in words.take(4 * usize::from(groups)) {
                    *sum = u32::from_le_bytes(*sum).wrapping_add(u32::from_le_bytes(word)).to_le_bytes();
                }
            }
        }
    }

    fn record(&mut self, step: Step) {
        let (graph, model) = (self.graph.0, |place: Place| self.buffers[usize::from(place.0) % 4].1);
        let bind = |binding, place| sinter_binding { binding, range: self.range(place), ..Default::default() };
        let (status, to, from) = match step {
            Step::Fill(to, word) => (sinter_graph_fill(graph, self.range(to), word), to, to),
            Step::Copy(to, from) => (sinter_graph_copy(graph, self.range(to), self.range(from)), to, from),
            Step::Add(to, from, groups) => {
                let (both, groups) = ([bind(0, from), bind(1, to)], [groups.into(), 1, 1]);
                let desc = desc!(sinter_dispatch_desc {
                    kernel: POOL.1,
                    groups: groups,
                    bindings: both.as_ptr(),
                    binding_count: 2
                });
                // SAFETY: the pointers are to live values.
                (unsafe { sinter_graph_dispatch(graph, desc) }, to, from)
            }
        };
        let recorded = accepted(status).then(|| (step, model(to), model(from)));
        self.graph.1.extend(recorded);
    }

    fn call(&mut self, call: Call) {
        // SAFETY: each pointer is NULL, or to as many live bytes as its size says.
        unsafe {
            match call {
                Call::Buffer(size) => {
                    let slot = &mut self.buffers[usize::from(size) % 4];
                    sinter_buffer_release(slot.0);
                    assert!(accepted(sinter_buffer_create(
                        POOL.0,
                        desc!(sinter_buffer_desc { size: size.into() }),
                        &mut slot.0
                    )));
                    slot.1 = self.model.len();
                    self.model.push(vec![0; size.into()]);
                }
                Call::Write(place @ (buffer, _, 0..), byte) => {
                    let (to, data) = (self.range(place), vec![byte; place.2 as usize]);
                    if accepted(sinter_buffer_write(to.buffer, to.offset, data.as_ptr().cast(), data.len())) {
                        self.bytes(self.buffers[usize::from(buffer) % 4].1, place).fill(byte);
                    }
                }
                Call::Write(..) => {}
                Call::Record(step) => self.record(step),
                Call::Plan(flags) => {
                    let mut plan = sinter_plan::default();
                    if accepted(sinter_plan_create(
                        self.graph.0,
                        desc!(sinter_plan_desc { flags: (flags % 32).into() }),
                        &mut plan,
                    )) {
                        self.plans.push((plan, self.graph.1.clone()));
                    }
                }
                Call::Submit(number) => {
                    let (plan, steps) = self.plans.get(usize::from(number % 4)).cloned().unwrap_or_default();
                    if accepted(sinter_plan_submit(plan, null(), null_mut())) {
                        steps.into_iter().for_each(|step| self.apply(step));
                    }
                }
                Call::NewGraph => {
                    sinter_graph_release(std::mem::take(&mut self.graph).0);
                    assert!(accepted(sinter_graph_create(POOL.0, null(), &mut self.graph.0)));
                }
                Call::ReleaseBuffer(number) => _ = accepted(sinter_buffer_release(self.range((number, 0, 0)).buffer)),
                Call::ReleasePlan(number) => {
                    _ = self.plans.get(usize::from(number % 4)).map(|plan| accepted(sinter_plan_release(plan.0)));
                }
            }
        }
    }

    fn compare_and_release(self) {
        for (buffer, model) in self.buffers {
            let (whole, mut run, mut data, mut size) =
                (sinter_range { buffer, offset: 0, size: !0 }, Default::default(), null(), 0);
            // SAFETY: the pointers are to live locals, and the result lasts until the run is released.
            unsafe {
                if accepted(sinter_buffer_read(whole, &mut run)) {
                    assert!(
                        accepted(sinter_run_wait(run, !0)) && accepted(sinter_run_result(run, 0, &mut data, &mut size))
                    );
                    let found: &[u8] = if size == 0 { &[] } else { std::slice::from_raw_parts(data.cast(), size) };
                    assert_eq!(found, self.model[model]);
                }
            }
            _ = (sinter_run_release(run), sinter_buffer_release(buffer));
        }
        self.plans.iter().for_each(|plan| _ = sinter_plan_release(plan.0));
        sinter_graph_release(self.graph.0);
    }
}

libfuzzer_sys::fuzz_target!(|calls: Vec<Call>| {
    let (mut world, start) = (World::default(), [Call::Buffer(128), Call::Buffer(129), Call::NewGraph]);
    let end = [Call::Plan(0), Call::Submit(0)];
    start.into_iter().chain(calls).chain(end).for_each(|call| world.call(call));
    world.compare_and_release();
});
