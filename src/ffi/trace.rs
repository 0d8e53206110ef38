//! Traces.

use std::ffi::c_char;
use std::path::Path;
use std::time::Duration;

use super::arguments::text;
use super::boundary::boundary;
use super::handles::POOLS;
use super::types::*;
use crate::error::error;

/// Starts to record the launches, transfers, plans and compiles of `pool`. Until the trace ends, the device takes
/// timestamps round every launch. Runs keep their programs, and their launches overlap as usual.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_pool_begin_trace(pool: sinter_pool) -> sinter_status {
    boundary("sinter_pool_begin_trace", || POOLS.get(pool.id)?.begin_trace())
}

/// Waits for the traced runs, for at most `timeout_ns`, and writes the trace to the file `path`, which is in UTF-8. It
/// has Chrome's JSON format, which Perfetto opens. If the call fails, the trace goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_pool_end_trace(
    pool: sinter_pool,
    path: *const c_char,
    timeout_ns: u64,
) -> sinter_status {
    boundary("sinter_pool_end_trace", || {
        // SAFETY: the header's rule for pointers.
        let path = unsafe { text(path, "path") }?.ok_or_else(|| error!(Argument, "`path` is NULL; name a file"))?;
        POOLS.get(pool.id)?.end_trace(Path::new(path), Duration::from_nanos(timeout_ns))
    })
}
