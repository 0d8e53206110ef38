//! The checking mode: a pool's flags, and a run's reports.

use std::ffi::c_char;

use super::arguments::{output, write_sized};
use super::boundary::boundary;
use super::handles::RUNS;
use super::types::*;
use crate::error::error;
use crate::kernel::Checks;
use crate::runtime::ReportKind;

/// Pool flag: report indices outside buffers, images and arrays.
///
/// With any of these flags, plans run unfused and far more slowly. Each fault is a warning in the log, and makes the
/// wait for its run return `SINTER_ERROR_CHECK`. Kernels in CUDA C++ and PTX are not checked, nor is a run with
/// `SINTER_SUBMIT_MEASURE`.
///
/// The environment's `SINTER_CHECK` adds to the flags of every pool. It is `all`, or a list such as `bounds,races` of
/// `bounds`, `races`, `floats`, `fusion` and `print`. If it ends with `file=PATH`, the reports are appended to that file,
/// and neither the log nor the waits tell of them.
pub const SINTER_POOL_CHECK_BOUNDS: u64 = 1;
/// Pool flag: report data races between invocations, and barriers that only some invocations reach.
pub const SINTER_POOL_CHECK_RACES: u64 = 2;
/// Pool flag: report each run's first store of a NaN or an infinity.
pub const SINTER_POOL_CHECK_FLOATS: u64 = 4;
/// Pool flag: also run each submit fused and unfused on copies of its buffers, and report results that differ.
pub const SINTER_POOL_CHECK_FUSION: u64 = 8;
/// Pool flag: send what kernels print to the log, as `SINTER_LOG_INFO`. SPIR-V prints with `debugPrintf`, and WGSL with
/// a comment such as `// #printf("x is %f", x)`. A plan that prints runs unfused.
pub const SINTER_POOL_PRINT: u64 = 16;
/// Pool flags: all the checks, and printing.
pub const SINTER_POOL_CHECK_ALL: u64 = 31;

/// Report kind: an index outside a buffer, an image or an array.
pub const SINTER_REPORT_BOUNDS: u32 = 1;
/// Report kind: two invocations access one place, at least one writes it, and nothing orders them.
pub const SINTER_REPORT_RACE: u32 = 2;
/// Report kind: a barrier that only some invocations of a workgroup reach.
pub const SINTER_REPORT_BARRIER: u32 = 3;
/// Report kind: the run's first store of a NaN or an infinity.
pub const SINTER_REPORT_NOT_FINITE: u32 = 4;
/// Report kind: a result that differs between the fused plan and the unfused one.
pub const SINTER_REPORT_FUSION: u32 = 5;
/// Report kind: what a kernel has printed. It is no fault.
pub const SINTER_REPORT_PRINT: u32 = 6;

/// A fault that the checks have found in a run, with all its repeats, or a line that a kernel has printed. Its texts
/// are in UTF-8, never NULL, and valid until the run is released.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_report {
    /// Set this to `sizeof(sinter_report)` before the call.
    pub struct_size: u32,
    /// A `SINTER_REPORT_*`.
    pub kind: u32,
    /// The number of the step in which it first happened. Inside a repeat it is that of the repeat.
    pub step: u32,
    /// The line in `file`, or 0 if it is not known.
    pub line: u32,
    /// How often it happened in the run. For a fused result, the number of words that differ.
    pub count: u64,
    /// The source's file, or else the kernel's label. It is empty for a fused result.
    pub file: *const c_char,
    /// The variable, the buffer of a fused result, or empty.
    pub variable: *const c_char,
    /// All of this on one line, with the step's label, the indices, the bound and the invocations.
    pub message: *const c_char,
}

pub(super) fn checks(flags: u64) -> Checks {
    Checks {
        bounds: flags & SINTER_POOL_CHECK_BOUNDS != 0,
        races: flags & SINTER_POOL_CHECK_RACES != 0,
        floats: flags & SINTER_POOL_CHECK_FLOATS != 0,
        fusion: flags & SINTER_POOL_CHECK_FUSION != 0,
        print: flags & SINTER_POOL_PRINT != 0,
    }
}

/// Gives the number of reports of a finished run. It is 0 for a run that was not checked.
///
/// This and the next return `SINTER_TIMEOUT`, without waiting, if the run has not finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_run_get_report_count(run: sinter_run, count: *mut u32) -> sinter_status {
    boundary("sinter_run_get_report_count", || {
        // SAFETY: the header's rule for pointers.
        unsafe { output(count, "count")? }.write(RUNS.get(run.id)?.reports()?.len() as u32);
        Ok(())
    })
}

/// Gives one of them. They are numbered from 0: the faults in kernels as they first happened, then the prints, and then
/// the fused results.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_run_get_report(
    run: sinter_run,
    index: u32,
    report: *mut sinter_report,
) -> sinter_status {
    boundary("sinter_run_get_report", || {
        let run = RUNS.get(run.id)?;
        let all = run.reports()?;
        let found = all
            .get(index as usize)
            .ok_or_else(|| error!(Argument, "there is no report {index} among {}; use a lower index", all.len()))?;
        let kind = match found.kind {
            ReportKind::Bounds => SINTER_REPORT_BOUNDS,
            ReportKind::Race => SINTER_REPORT_RACE,
            ReportKind::Barrier => SINTER_REPORT_BARRIER,
            ReportKind::NotFinite => SINTER_REPORT_NOT_FINITE,
            ReportKind::Fusion => SINTER_REPORT_FUSION,
            ReportKind::Print => SINTER_REPORT_PRINT,
        };
        let [file, variable, message] =
            [&found.file, &found.variable, &found.message].map(|text| text.as_c_str().as_ptr());
        let (step, line, count) = (found.step, found.line, found.count);
        let value = sinter_report { struct_size: 0, kind, step, line, count, file, variable, message };
        // SAFETY: the header's rule for pointers.
        unsafe { write_sized(report, "sinter_report", value) }
    })
}
