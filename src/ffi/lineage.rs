//! What a plan can tell about itself.

use std::ffi::c_char;

use super::arguments::{optional_output, write_list};
use super::boundary::boundary;
use super::handles::{self, PLANS};
use super::image::sinter_image_view;
use super::types::*;
use crate::backend::Code;
use crate::error::{Result, bail};
use crate::plan::Format;

/// Format of an explanation: text for people. Repetition is folded, and long lists are cut short.
pub const SINTER_EXPLAIN_TEXT: u32 = 0;
/// Format of an explanation: JSON.
pub const SINTER_EXPLAIN_JSON: u32 = 1;
/// Format of an explanation: Graphviz's DOT language, folded as the text is.
pub const SINTER_EXPLAIN_DOT: u32 = 2;
/// Format of an explanation: one web page that needs no other file, with a time line and the graph.
pub const SINTER_EXPLAIN_HTML: u32 = 3;

/// Language of a launch's code: CUDA C++, in UTF-8 and without a NUL.
pub const SINTER_CODE_CUDA: u32 = 0;
/// Language of a launch's code: PTX, likewise.
pub const SINTER_CODE_PTX: u32 = 1;
/// Language of a launch's code: a SPIR-V module.
pub const SINTER_CODE_SPIRV: u32 = 2;

unsafe fn write_steps(found: &[u32], steps: *mut u32, capacity: usize, count: *mut usize) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe { write_list(found.iter().copied(), ("the answer", "steps"), (steps, "steps"), capacity, (count, "count")) }
}

/// Writes the recorded steps that a launch runs to `steps`, rising, their number to `count`, and the number in the pool
/// of its device to `device`, which may be NULL.
///
/// Steps are numbered from 0 in the order of their recording, and a repeat is one step. Launches are numbered from 0,
/// device by device, in running order; there are `launches + transfer_launches` of `sinter_plan_stats`.
///
/// Here and in the queries of lineage, `steps` has room for `capacity` numbers. With a `capacity` of 0 it may be NULL, and is
/// not written. They return `SINTER_ERROR_RANGE` if any other `capacity` is too small.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_plan_get_launch(
    plan: sinter_plan,
    launch: u32,
    device: *mut u32,
    steps: *mut u32,
    capacity: usize,
    count: *mut usize,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_plan_get_launch", || unsafe {
        let found = PLANS.get(plan.id)?.launch(launch)?;
        let device = optional_output(device, "device")?;
        write_steps(&found.steps, steps, capacity, count)?;
        device.into_iter().for_each(|device| _ = device.write(found.device));
        Ok(())
    })
}

/// Gives the code that the driver compiles for a launch, and its `SINTER_CODE_*` in `language`, which may be NULL. Each call
/// generates it again. Returns `SINTER_ERROR_UNSUPPORTED` on Metal and Direct3D 12.
///
/// `code`, `capacity` and `size` count in bytes, and are as `steps`, `capacity` and `count` above.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_plan_get_launch_code(
    plan: sinter_plan,
    launch: u32,
    language: *mut u32,
    code: *mut c_char,
    capacity: usize,
    size: *mut usize,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_plan_get_launch_code", || unsafe {
        let (found, language) = (PLANS.get(plan.id)?.launch_code(launch)?, optional_output(language, "language")?);
        let (own, bytes) = match &found {
            Code::Cuda(text) => (SINTER_CODE_CUDA, text.as_bytes()),
            Code::Ptx(text) => (SINTER_CODE_PTX, text.as_bytes()),
            Code::Spirv(words) => (SINTER_CODE_SPIRV, bytemuck::cast_slice(words)),
        };
        write_list(bytes.iter().copied(), ("the code", "bytes"), (code.cast(), "code"), capacity, (size, "size"))?;
        language.into_iter().for_each(|language| _ = language.write(own));
        Ok(())
    })
}

/// Gives a launch's own steps, and those whose data can reach one of them within a run, rising.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_plan_get_launch_lineage(
    plan: sinter_plan,
    launch: u32,
    steps: *mut u32,
    capacity: usize,
    count: *mut usize,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_plan_get_launch_lineage", || unsafe {
        write_steps(&PLANS.get(plan.id)?.launch_lineage(launch)?, steps, capacity, count)
    })
}

/// Gives the read that has `slot`, and the steps whose data can reach it within a run, rising.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_plan_get_slot_lineage(
    plan: sinter_plan,
    slot: u32,
    steps: *mut u32,
    capacity: usize,
    count: *mut usize,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_plan_get_slot_lineage", || unsafe {
        write_steps(&PLANS.get(plan.id)?.slot_lineage(slot)?, steps, capacity, count)
    })
}

/// Gives the steps whose data can be in `range` at the end of a run, rising.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_plan_get_range_lineage(
    plan: sinter_plan,
    range: sinter_range,
    steps: *mut u32,
    capacity: usize,
    count: *mut usize,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_plan_get_range_lineage", || unsafe {
        write_steps(&PLANS.get(plan.id)?.range_lineage(&handles::range(range)?)?, steps, capacity, count)
    })
}

/// The same for some levels and layers of an image.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_plan_get_image_lineage(
    plan: sinter_plan,
    view: sinter_image_view,
    steps: *mut u32,
    capacity: usize,
    count: *mut usize,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_plan_get_image_lineage", || unsafe {
        write_steps(&PLANS.get(plan.id)?.image_lineage(&view.resolve()?)?, steps, capacity, count)
    })
}

/// Says where the plan's time goes and which changes would gain most. It then describes the devices, launches, transfers
/// and dropped steps, and says why dependent steps are left unfused. `format` is a `SINTER_EXPLAIN_*`.
///
/// The times are those of the last run with `SINTER_SUBMIT_MEASURE` that you have waited for, or else predictions.
///
/// Writes UTF-8 and a NUL to `text`, which has room for `capacity` bytes, and their number, with the NUL, to `size`.
/// With a `capacity` of 0 `text` may be NULL, and only `size` is written.
/// Returns `SINTER_ERROR_RANGE` if any other `capacity` is too small.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_plan_explain(
    plan: sinter_plan,
    format: u32,
    text: *mut c_char,
    capacity: usize,
    size: *mut usize,
) -> sinter_status {
    boundary("sinter_plan_explain", || {
        let format = match format {
            SINTER_EXPLAIN_TEXT => Format::Text,
            SINTER_EXPLAIN_JSON => Format::Json,
            SINTER_EXPLAIN_DOT => Format::Dot,
            SINTER_EXPLAIN_HTML => Format::Html,
            _ => bail!(Argument, "`format` is {format}; pass a SINTER_EXPLAIN_* constant"),
        };
        let found = PLANS.get(plan.id)?.explain(format)?;
        let bytes = found.bytes().chain([0]);
        // SAFETY: the header's rule for pointers.
        unsafe { write_list(bytes, ("the explanation", "bytes"), (text.cast(), "text"), capacity, (size, "size")) }
    })
}
