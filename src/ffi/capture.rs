//! `sinter_capture`.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::arguments::{descriptor, descriptors, output, text, write_sized};
use super::boundary::boundary;
use super::handles::{CAPTURES, GRAPHS, PLANS, POOLS};
use super::plan::{SINTER_PLAN_EAGER, SINTER_PLAN_FROZEN, SINTER_PLAN_NO_COMPILE, SINTER_PLAN_NO_FUSION};
use super::types::*;
use crate::error::{Result, error};
use crate::runtime::{Capture, CaptureInfo};

/// A frame from a file: its buffers, images and kernels, and a graph of its steps.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_capture {
    /// Opaque. Zero is null.
    pub id: u64,
}

/// What `sinter_capture_open` reads.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_capture_desc {
    /// `sizeof(sinter_capture_desc)`.
    pub struct_size: u32,
    /// Zero.
    pub reserved: u32,
    /// Zero.
    pub flags: u64,
    /// The file, in UTF-8.
    pub path: *const c_char,
    /// The most bytes that its buffers, images and kernels may take, or 0 for 8 GiB.
    pub limit: u64,
}

/// What a capture says about itself. The strings last until the capture is released.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_capture_info {
    /// Set this to `sizeof(sinter_capture_info)` before the call.
    pub struct_size: u32,
    /// The number of its reads.
    pub slot_count: u32,
    /// The `SINTER_PLAN_*` bits that the plan was made with.
    pub plan_flags: u64,
    /// The plan's label.
    pub label: *const c_char,
    /// For people: sinter's version and the devices, when it was saved.
    pub made_by: *const c_char,
    /// The bytes of the contents that it has.
    pub contents_size: u64,
    /// The number of its buffers and images that hold zeros, since their contents could not be read.
    pub left_out: u64,
}

descriptors! {
    sinter_capture_desc: flags 0, reserved;
}

/// A capture, and the strings that its info points to.
pub(super) struct CaptureEntry {
    capture: Capture,
    strings: [CString; 2],
}

unsafe fn file<'a>(path: *const c_char) -> Result<&'a Path> {
    // SAFETY: passed on from the caller.
    unsafe { text(path, "path") }?.map(Path::new).ok_or_else(|| error!(Argument, "`path` is NULL; name a file"))
}

/// Saves the plan's steps with their kernels, samplers, buffers and images to the file `path`, which is in UTF-8.
/// `sinter-replay` runs such a file on any device.
///
/// The contents are those after all earlier calls, so call it just before the submit that you want to see again, with that
/// one's writes made. It waits for the devices for at most `timeout_ns`. No other thread may change the contents meanwhile.
/// If the call fails, a file at `path` stays as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_plan_capture(plan: sinter_plan, path: *const c_char, timeout_ns: u64) -> sinter_status {
    boundary("sinter_plan_capture", || {
        // SAFETY: the header's rule for pointers.
        Capture::save(&PLANS.get(plan.id)?, unsafe { file(path) }?, Duration::from_nanos(timeout_ns))
    })
}

/// Makes a capture's buffers, images and kernels in `pool`, and records its steps, all with the checks that your own calls
/// get. It compiles, and waits until the devices have the contents. The file stays open until the release.
///
/// Returns `SINTER_ERROR_ARGUMENT` for a damaged file, `SINTER_ERROR_MEMORY` for one over the limit, and
/// `SINTER_ERROR_UNSUPPORTED` for a newer format.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_capture_open(
    pool: sinter_pool,
    desc: *const sinter_capture_desc,
    out: *mut sinter_capture,
) -> sinter_status {
    boundary("sinter_capture_open", || {
        // SAFETY: the header's rule for pointers.
        let (path, limit, out) =
            unsafe { descriptor(desc).and_then(|it| Ok((file(it.path)?, it.limit, output(out, "out")?)))? };
        let capture = POOLS.get(pool.id)?.open_capture(path, Some(limit).filter(|&limit| limit > 0))?;
        let CaptureInfo { label, made_by, .. } = capture.info();
        let strings = [label, made_by].map(|it| CString::new(it.replace('\0', "\u{fffd}")).expect("it has no NUL"));
        out.write(sinter_capture { id: CAPTURES.insert(Arc::new(CaptureEntry { capture, strings }))? });
        Ok(())
    })
}

/// Tells what a capture says about itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_capture_get_info(
    capture: sinter_capture,
    out: *mut sinter_capture_info,
) -> sinter_status {
    boundary("sinter_capture_get_info", || {
        let entry = CAPTURES.get(capture.id)?;
        let &CaptureInfo { options, slots, contents_size, left_out, .. } = entry.capture.info();
        let flags = [
            (options.no_fusion, SINTER_PLAN_NO_FUSION),
            (options.no_compile, SINTER_PLAN_NO_COMPILE),
            (options.eager, SINTER_PLAN_EAGER),
            (options.frozen, SINTER_PLAN_FROZEN),
        ];
        let plan_flags = flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).sum();
        let ([label, made_by], left_out) = (entry.strings.each_ref().map(|it| it.as_ptr()), left_out.into());
        let info = sinter_capture_info {
            struct_size: 0,
            slot_count: slots,
            plan_flags,
            label,
            made_by,
            contents_size,
            left_out,
        };
        // SAFETY: the header's rule for pointers.
        unsafe { write_sized(out, "sinter_capture_info", info) }
    })
}

/// Gives a new handle of the capture's graph, which is yours to release. Its steps have the numbers and the slots that they
/// had.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_capture_get_graph(capture: sinter_capture, out: *mut sinter_graph) -> sinter_status {
    boundary("sinter_capture_get_graph", || {
        // SAFETY: the header's rule for pointers.
        let out = unsafe { output(out, "out") }?;
        out.write(sinter_graph { id: GRAPHS.insert(CAPTURES.get(capture.id)?.capture.graph().clone())? });
        Ok(())
    })
}

/// Gives the capture's buffers and images the contents in its file again, and waits for at most `timeout_ns` until the
/// devices have them. If it fails, only some may have them.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_capture_restore(capture: sinter_capture, timeout_ns: u64) -> sinter_status {
    boundary("sinter_capture_restore", || CAPTURES.get(capture.id)?.capture.restore(Duration::from_nanos(timeout_ns)))
}

/// Gives the CRC-32 of what the capture's buffers and images hold after all earlier calls, to compare runs by. It waits for
/// at most `timeout_ns`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_capture_checksum(
    capture: sinter_capture,
    timeout_ns: u64,
    out: *mut u32,
) -> sinter_status {
    boundary("sinter_capture_checksum", || {
        // SAFETY: the header's rule for pointers.
        let out = unsafe { output(out, "out") }?;
        out.write(CAPTURES.get(capture.id)?.capture.checksum(Duration::from_nanos(timeout_ns))?);
        Ok(())
    })
}

/// Releases the handle. The capture's graph and its plans are not affected.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_capture_release(capture: sinter_capture) -> sinter_status {
    boundary("sinter_capture_release", || CAPTURES.release(capture.id))
}
