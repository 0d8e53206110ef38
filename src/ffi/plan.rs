//! `sinter_plan`.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use super::arguments::{bytes, descriptors, label, optional_descriptor, optional_output, output, slice, write_sized};
use super::boundary::{boundary, until_current};
use super::handles::{GRAPHS, KERNELS, PLANS, RUNS};
use super::interop::{rendezvous, sinter_rendezvous};
use super::parameter::{set_arguments, sinter_argument};
use super::resolved::Resolved;
use super::types::*;
use crate::error::Result;
use crate::plan::PlanOptions;
use crate::runtime::{PlanStats, Run, Submit, Write};

/// Plan flag: give every dispatch a launch of its own, drop no step, and rename no temporary.
pub const SINTER_PLAN_NO_FUSION: u64 = 1;
/// Plan flag: use only the fused kernels that the pool has compiled already, so that planning causes no hitch.
pub const SINTER_PLAN_NO_COMPILE: u64 = 2;
/// Plan flag, for tests: fuse and spread over devices wherever that is legal, even where it does not pay.
pub const SINTER_PLAN_EAGER: u64 = 4;
/// Plan flag: no work changes devices once the plan has been made.
pub const SINTER_PLAN_FROZEN: u64 = 8;
/// Plan flag: start as with `SINTER_PLAN_NO_COMPILE`, and compile the rest on a thread of low priority. The plan moves to
/// its full schedule between two submits, and `sinter_plan_wait` tells when.
pub const SINTER_PLAN_BACKGROUND: u64 = 16;

/// Submit flag: run the launches one at a time and measure each, for `sinter_run_get_launch_timing`. The results are
/// the same, but the run is slower, and a plan's first such submit compiles its kernels again.
pub const SINTER_SUBMIT_MEASURE: u64 = 1;

/// Bytes to copy into a buffer when a run starts.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_write {
    /// The buffer.
    pub buffer: sinter_buffer,
    /// The first byte to replace. It needs no alignment.
    pub offset: u64,
    /// `size` bytes. May be NULL when `size` is 0.
    pub data: *const c_void,
    /// The number of bytes.
    pub size: usize,
}

/// Options for `sinter_plan_create`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_plan_desc {
    /// `sizeof(sinter_plan_desc)`.
    pub struct_size: u32,
    /// Zero.
    pub reserved: u32,
    /// `SINTER_PLAN_*` bits.
    pub flags: u64,
    /// A name for messages, or NULL for the graph's.
    pub label: *const c_char,
}

/// Options for `sinter_plan_submit`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_submit_desc {
    /// `sizeof(sinter_submit_desc)`.
    pub struct_size: u32,
    /// Zero.
    pub reserved: u32,
    /// `SINTER_SUBMIT_*` bits.
    pub flags: u64,
    /// A name for messages, or NULL for the plan's.
    pub label: *const c_char,
    /// `write_count` writes, applied in order before the run's first step.
    pub writes: *const sinter_write,
    /// The length of `writes`.
    pub write_count: usize,
    /// `after_count` pieces of your own work. The device of each waits for it before the writes and the run.
    pub after: *const sinter_rendezvous,
    /// The length of `after`.
    pub after_count: usize,
    /// `before_count` semaphores to signal, and streams to hold up, until their device has done its part of the run.
    pub before: *const sinter_rendezvous,
    /// The length of `before`.
    pub before_count: usize,
    /// `argument_count` new values for parameters, set in order. The plan keeps them for later submits.
    pub arguments: *const sinter_argument,
    /// The length of `arguments`.
    pub argument_count: usize,
}

/// What planning made of a graph.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_plan_stats {
    /// Set this to `sizeof(sinter_plan_stats)` before the call.
    pub struct_size: u32,
    /// The number of devices that were given work when the plan was made.
    pub devices_used: u32,
    /// The recorded dispatches, copies, fills, reads and repeats.
    pub steps: u64,
    /// The launches that run your kernels, with those of a repeated body counted once.
    pub launches: u64,
    /// The recorded dispatches, with those of a repeated body counted once.
    pub dispatches: u64,
    /// The launches that sinter adds for copies, fills, reads and indirect counts.
    pub transfer_launches: u64,
}

descriptors! {
    sinter_plan_desc: flags SINTER_PLAN_NO_FUSION | SINTER_PLAN_NO_COMPILE | SINTER_PLAN_EAGER | SINTER_PLAN_FROZEN | SINTER_PLAN_BACKGROUND, reserved;
    sinter_submit_desc: flags SINTER_SUBMIT_MEASURE, reserved => grew at arguments;
}

/// Plans the steps recorded in `graph` so far; later ones do not change the plan. `desc` may be NULL for the defaults.
///
/// It compiles the fused kernels that the pool does not have, unless `SINTER_PLAN_NO_COMPILE` is set. Even then a kernel
/// is compiled once more when it is first dispatched indirectly, repeated on a device without loops, bound at wgpu's
/// limit on bindings, or cut into pieces of a range that a device cannot bind whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_plan_create(
    graph: sinter_graph,
    desc: *const sinter_plan_desc,
    out: *mut sinter_plan,
) -> sinter_status {
    boundary("sinter_plan_create", || {
        // SAFETY: the header's rule for pointers.
        let (flags, label, out) = unsafe {
            let desc = optional_descriptor(desc)?;
            (desc.flags, label(desc.label), output(out, "out")?)
        };
        let options = PlanOptions {
            no_fusion: flags & SINTER_PLAN_NO_FUSION != 0,
            no_compile: flags & SINTER_PLAN_NO_COMPILE != 0,
            eager: flags & SINTER_PLAN_EAGER != 0,
            frozen: flags & SINTER_PLAN_FROZEN != 0,
            in_background: flags & SINTER_PLAN_BACKGROUND != 0,
        };
        out.write(sinter_plan { id: PLANS.insert(GRAPHS.get(graph.id)?.plan_as(&label, options)?)? });
        Ok(())
    })
}

/// Tells what planning made of the graph. Here and in the launches and the explanation, that is the schedule which a run
/// would take now: the fallback, while a word that the usual one relies on has changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_plan_get_stats(plan: sinter_plan, out: *mut sinter_plan_stats) -> sinter_status {
    boundary("sinter_plan_get_stats", || {
        let PlanStats { steps, dispatches, launches, transfer_launches, devices_used } = PLANS.get(plan.id)?.stats();
        let stats = sinter_plan_stats { struct_size: 0, devices_used, steps, launches, dispatches, transfer_launches };
        // SAFETY: the header's rule for pointers.
        unsafe { write_sized(out, "sinter_plan_stats", stats) }
    })
}

/// Applies the writes in `desc` and starts a run of `plan`, without waiting. Runs may be in flight together.
///
/// If a write or an argument is refused, none is applied and nothing runs. `desc` may be NULL for no writes, and `out` may be NULL if
/// the run will not be waited for.
///
/// It does wait in three cases. Over a memory budget it plans again, and may wait for other threads' planning. In a pool of
/// several devices, a stream in `before` makes it, and the pool's other calls, wait until all have been given the run. And
/// while CUDA loads a kernel, it waits for that if it has `after` or `before`, writes a shared buffer or needs new staging.
///
/// With a stream in `before` it also waits until the semaphores in its own `after`, and in that of earlier submits, have
/// their values. If that takes over five seconds it returns `SINTER_TIMEOUT`, and nothing is done.
///
/// Returns `SINTER_ERROR_STAGING_FULL` if the staging has no room for the writes and the results.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_plan_submit(
    plan: sinter_plan,
    desc: *const sinter_submit_desc,
    out: *mut sinter_run,
) -> sinter_status {
    boundary("sinter_plan_submit", || {
        let plan = PLANS.get(plan.id)?;
        // SAFETY: the header's rule for pointers.
        unsafe {
            let desc = optional_descriptor(desc)?;
            let (label, measure) = (&label(desc.label), desc.flags & SINTER_SUBMIT_MEASURE != 0);
            let (after, before) = (
                &rendezvous(desc.after, desc.after_count, "after")?,
                &rendezvous(desc.before, desc.before_count, "before")?,
            );
            // A list that cannot be read is refused before anything is queued on the caller's streams.
            slice(desc.arguments, desc.argument_count, "arguments")?;
            let submit = &Submit { label, measure, after, before, ..Submit::default() };
            until_current(|| {
                let writes = Writes::new(desc.writes, desc.write_count)?;
                start_run(out, || {
                    plan.submit_each(
                        submit,
                        |all| set_arguments(all, desc.arguments, desc.argument_count),
                        writes.iter(),
                    )
                })
            })
        }
    })
}

/// The caller's writes, with their buffers looked up.
pub(super) struct Writes<'a> {
    given: &'a [sinter_write],
    buffers: Resolved,
}

impl Writes<'_> {
    /// The pointers follow the header's rule for as long as the result lasts.
    #[inline]
    pub unsafe fn new(writes: *const sinter_write, count: usize) -> Result<Self> {
        // SAFETY: passed on from the caller.
        unsafe {
            let given = slice(writes, count, "writes")?;
            for (index, write) in given.iter().enumerate() {
                bytes(write.data, write.size, "data").map_err(|fault| fault.at(format_args!("write {index}")))?;
            }
            Ok(Self { given, buffers: Resolved::new("write", given.iter().map(|write| write.buffer))? })
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Write<'_>> + Clone {
        self.buffers.iter().zip(self.given).map(|(buffer, &sinter_write { offset, data, size, .. })| {
            // SAFETY: each pointer has been checked.
            let data = if size == 0 { &[] } else { unsafe { std::slice::from_raw_parts(data.cast(), size) } };
            Write { buffer, offset, data }
        })
    }
}

/// Starts a run, unless there is no room for its handle. `out` is NULL if it needs none.
#[inline]
pub(super) unsafe fn start_run(out: *mut sinter_run, start: impl FnOnce() -> Result<Run>) -> Result<()> {
    // SAFETY: passed on from the caller.
    let out = unsafe { optional_output(out, "out") }?;
    let out = out.map(|out| RUNS.vacancy().map(|vacancy| (out, vacancy))).transpose()?;
    let run = start()?;
    if let Some((out, vacancy)) = out {
        out.write(sinter_run { id: vacancy.fill(run) });
    }
    Ok(())
}

/// Waits until nothing is left to be planned or compiled for `plan` in the background, for at most `timeout_ns`
/// nanoseconds. Zero asks without waiting. The plan can be submitted all the while.
///
/// Returns `SINTER_TIMEOUT` if work is left. If some has failed, the next call returns its error, and the plan stays as it
/// was. That is `SINTER_ERROR_CANCELLED` if releasing the pool has ended the work.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_plan_wait(plan: sinter_plan, timeout_ns: u64) -> sinter_status {
    boundary("sinter_plan_wait", || PLANS.get(plan.id)?.wait(Duration::from_nanos(timeout_ns)))
}

/// Has `to` take the place of `from` in `plan`, to reload a kernel. It returns at once. The plan is compiled again in the
/// background, runs `from` until then, and moves between two submits. `sinter_plan_wait` tells when.
///
/// The two have the same workgroup size, images and samplers. Each buffer that `to` uses gets what was recorded for the
/// variable of that name, which must fit. Create `to` with `SINTER_KERNEL_DEFERRED`, and this thread compiles nothing.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_plan_replace_kernel(
    plan: sinter_plan,
    from: sinter_kernel,
    to: sinter_kernel,
) -> sinter_status {
    boundary("sinter_plan_replace_kernel", || {
        let [from, to] =
            [(from, "`from`"), (to, "`to`")].map(|(it, name)| KERNELS.get(it.id).map_err(|fault| fault.at(name)));
        to?.kernel.replace(&from?.kernel, &PLANS.get(plan.id)?)
    })
}

/// Releases the handle. Runs of the plan go on, and its work in the background ends.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_plan_release(plan: sinter_plan) -> sinter_status {
    boundary("sinter_plan_release", || PLANS.release(plan.id))
}
