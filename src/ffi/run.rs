//! `sinter_run`.

use std::ffi::c_void;
use std::time::Duration;

use super::arguments::{optional_output, output};
use super::boundary::boundary;
use super::handles::RUNS;
use super::types::*;
use crate::runtime::Run;

/// Waits until `run` has finished, for at most `timeout_ns` nanoseconds. 0 polls.
///
/// Returns `SINTER_TIMEOUT` if the run is still going, and `SINTER_ERROR_DEVICE` if a device that it uses has failed.
/// In a pool that checks, it returns `SINTER_ERROR_CHECK` if the run had faults. Its results can still be taken.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_run_wait(run: sinter_run, timeout_ns: u64) -> sinter_status {
    boundary("sinter_run_wait", || RUNS.get(run.id)?.wait(Duration::from_nanos(timeout_ns)))
}

/// Gives the bytes of one of a finished run's reads. They are aligned to 16, and valid until the run is released.
/// `size` may be NULL.
///
/// Returns `SINTER_TIMEOUT`, without waiting, if the run has not finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_run_result(
    run: sinter_run,
    slot: u32,
    data: *mut *const c_void,
    size: *mut usize,
) -> sinter_status {
    boundary("sinter_run_result", || {
        // SAFETY: the header's rule for pointers.
        let (data, size) = unsafe { (output(data, "data")?, optional_output(size, "size")?) };
        let give = |run: &Run| {
            let bytes = run.result(slot)?;
            data.write(bytes.as_ptr().cast());
            if let Some(size) = size {
                size.write(bytes.len());
            }
            Ok(())
        };
        // The loan is cheaper than a clone, but must not last while a device is asked.
        let runs = RUNS.lend();
        match runs.get(run.id)? {
            run if run.has_ended() => give(run),
            run => {
                let run = run.clone();
                drop(runs);
                give(&run)
            }
        }
    })
}

/// Cancels `run`, unless it has finished, and with it every other run of its pool that has not finished. It does
/// not wait. WGSL and SPIR-V kernels on CUDA leave their loops within moments, even endless ones.
///
/// The waits of those runs return `SINTER_ERROR_CANCELLED` once the work has ended, and the bytes that they write are
/// unspecified. Writes, runs that had finished and runs that are submitted afterwards are not affected.
///
/// Returns `SINTER_ERROR_UNSUPPORTED` if the pool has no CUDA device: wgpu cannot end a kernel.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_run_cancel(run: sinter_run) -> sinter_status {
    boundary("sinter_run_cancel", || RUNS.get(run.id)?.cancel())
}

/// Releases the handle and the results. A run that is still going is neither cancelled nor waited for.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_run_release(run: sinter_run) -> sinter_status {
    boundary("sinter_run_release", || RUNS.release(run.id))
}
