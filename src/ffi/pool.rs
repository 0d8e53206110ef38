//! `sinter_pool`.

use std::ffi::{c_char, c_void};
use std::path::Path;
use std::sync::Arc;

use super::arguments::{descriptors, label, optional_descriptor, output, text};
use super::boundary::{boundary, c_string};
use super::check::{SINTER_POOL_CHECK_ALL, checks};
use super::device::{sinter_device_info, write_device_info};
use super::handles::POOLS;
use super::types::*;
use crate::error::Result;
use crate::runtime::{Level, Log, Pool, PoolOptions};

/// Log level: something that takes time, such as opening a device or a compile, or a line that a kernel has printed.
pub const SINTER_LOG_INFO: u32 = 1;
/// Log level: something that makes frames slower than they could be, the failure of a device, or a fault that the
/// checks have found.
pub const SINTER_LOG_WARNING: u32 = 2;

/// Receives one line of a pool's log, in UTF-8 and valid during the call, with its `SINTER_LOG_*`. It is called on any
/// thread, sinter's own included, until the pool and all that was made from it have been released. It must neither
/// call sinter nor throw.
pub type sinter_log_callback = Option<unsafe extern "C" fn(user: *mut c_void, level: u32, line: *const c_char)>;

/// Options for `sinter_pool_create`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_pool_desc {
    /// `sizeof(sinter_pool_desc)`.
    pub struct_size: u32,
    /// Zero.
    pub reserved: u32,
    /// `SINTER_POOL_*` bits.
    pub flags: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// `"all"` for every hardware GPU once, or a list such as `"cuda:0,wgpu:1"`. Naming a device twice opens it
    /// twice. NULL takes the environment's `SINTER_DEVICES`, else the best GPU, else a software adapter.
    pub devices: *const c_char,
    /// A folder in which kernels that are compiled for CUDA or Vulkan, and the choices of `sinter_plan_tune`, are kept for
    /// later processes, in UTF-8. NULL keeps none. Processes may share it, and it may be read-only. The log is warned of
    /// the first entry that cannot be written.
    pub cache_folder: *const c_char,
    /// The most bytes to allocate on each device, as for `sinter_pool_set_memory_budget`. 0 sets no limit.
    pub memory_budget: u64,
    /// The most bytes of host memory for each device's transfers, at least 65,536. A call that would need more returns
    /// `SINTER_ERROR_STAGING_FULL`. With 0, a call of any size is let through until 4 GiB are held.
    pub staging_budget: u64,
    /// NULL, or a function that is told of devices, compiles, fallbacks and evictions.
    pub log: sinter_log_callback,
    /// The first argument of `log`.
    pub log_user: *mut c_void,
    /// The most bytes that sinter's files in `cache_folder` may take. Beyond it, those that were used longest ago are
    /// removed, and the log is warned once. 0 means 256 MiB. Fill a cache that you will ship with `UINT64_MAX`.
    pub cache_limit: u64,
}

descriptors! {
    sinter_pool_desc: flags SINTER_POOL_CHECK_ALL, reserved => grew at cache_limit;
}

fn log(desc: &sinter_pool_desc) -> Option<Log> {
    let (callback, user) = (desc.log?, desc.log_user.expose_provenance());
    Some(Arc::new(move |level, line| {
        let level = if level == Level::Info { SINTER_LOG_INFO } else { SINTER_LOG_WARNING };
        // SAFETY: the header says when and where the callback is called.
        unsafe { callback(std::ptr::with_exposed_provenance_mut(user), level, c_string(line).as_ptr()) }
    }))
}

/// Opens the devices that `desc` names. `desc` may be NULL for the defaults.
///
/// Returns `SINTER_ERROR_NO_DEVICE`, with the reason, if one of them is not there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_pool_create(desc: *const sinter_pool_desc, out: *mut sinter_pool) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_pool_create", || unsafe { create_pool(desc, out, Pool::with_options) })
}

/// Has `open` make a pool with the options in `desc`, and gives it a handle.
pub(super) unsafe fn create_pool(
    desc: *const sinter_pool_desc,
    out: *mut sinter_pool,
    open: impl FnOnce(&PoolOptions<'_>) -> Result<Pool>,
) -> Result<()> {
    // SAFETY: passed on from the caller.
    let (out, label, options) = unsafe {
        let desc = optional_descriptor(desc)?;
        let options = PoolOptions {
            devices: text(desc.devices, "devices")?,
            cache_folder: text(desc.cache_folder, "cache_folder")?.map(Path::new),
            cache_limit: Some(desc.cache_limit).filter(|&bytes| bytes > 0),
            memory_budget: Some(desc.memory_budget).filter(|&bytes| bytes > 0),
            log: log(&desc),
            checks: checks(desc.flags),
            staging_budget: Some(desc.staging_budget).filter(|&bytes| bytes > 0),
        };
        (output(out, "out")?, label(desc.label), options)
    };
    let pool = open(&options)
        .map_err(|fault| if label.is_empty() { fault } else { fault.at(format_args!("pool \"{label}\"")) })?;
    out.write(sinter_pool { id: POOLS.insert(pool)? });
    Ok(())
}

/// Gives the number of devices in `pool`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_pool_get_device_count(pool: sinter_pool, count: *mut u32) -> sinter_status {
    boundary("sinter_pool_get_device_count", || {
        // SAFETY: the header's rule for pointers.
        unsafe { output(count, "count")? }.write(POOLS.get(pool.id)?.devices().len() as u32);
        Ok(())
    })
}

/// Describes one of the devices of `pool`. They are numbered from 0, in the order in which they were named.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_pool_get_device_info(
    pool: sinter_pool,
    index: u32,
    info: *mut sinter_device_info,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_pool_get_device_info", || unsafe {
        write_device_info(&POOLS.get(pool.id)?.devices(), index, info)
    })
}

/// Releases the handle. The devices close once everything made from the pool has been released too.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_pool_release(pool: sinter_pool) -> sinter_status {
    boundary("sinter_pool_release", || POOLS.release(pool.id))
}
