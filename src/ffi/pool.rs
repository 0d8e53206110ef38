//! `sinter_pool`.

use std::ffi::c_char;
use std::path::Path;

use super::arguments::{descriptors, label, optional_descriptor, output, text};
use super::boundary::boundary;
use super::device::{sinter_device_info, write_device_info};
use super::handles::POOLS;
use super::types::*;
use crate::runtime::{Pool, PoolOptions, on_large_stack};

/// Options for `sinter_pool_create`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_pool_desc {
    /// `sizeof(sinter_pool_desc)`.
    pub struct_size: u32,
    /// Zero.
    pub reserved: u32,
    /// Zero.
    pub flags: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// `"all"` for every hardware GPU once, or a list such as `"cuda:0,wgpu:1"`. Naming a device twice opens it
    /// twice. NULL takes the environment's `SINTER_DEVICES`, else the best GPU, else a software adapter.
    pub devices: *const c_char,
    /// A folder in which compiled kernels are kept for later processes, in UTF-8. NULL keeps none.
    pub cache_folder: *const c_char,
    /// The most bytes to allocate on each device, as for `sinter_pool_set_memory_budget`. 0 sets no limit.
    pub memory_budget: u64,
    /// The most bytes of host memory for each device's transfers, at least 65,536. A call that would need more returns
    /// `SINTER_ERROR_STAGING_FULL`. With 0, a call of any size is let through until 4 GiB are held.
    pub staging_budget: u64,
}

descriptors! {
    sinter_pool_desc: flags 0, reserved;
}

/// Opens the devices that `desc` names. `desc` may be NULL for the defaults.
///
/// Returns `SINTER_ERROR_NO_DEVICE`, with the reason, if one of them is not there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_pool_create(desc: *const sinter_pool_desc, out: *mut sinter_pool) -> sinter_status {
    boundary("sinter_pool_create", || {
        // SAFETY: the header's rule for pointers.
        let (out, label, options) = unsafe {
            let desc = optional_descriptor(desc)?;
            let options = PoolOptions {
                devices: text(desc.devices, "devices")?,
                cache_folder: text(desc.cache_folder, "cache_folder")?.map(Path::new),
                memory_budget: Some(desc.memory_budget).filter(|&bytes| bytes > 0),
                staging_budget: Some(desc.staging_budget).filter(|&bytes| bytes > 0),
            };
            (output(out, "out")?, label(desc.label), options)
        };
        let pool = on_large_stack(|| Pool::with_options(&options))
            .map_err(|fault| if label.is_empty() { fault } else { fault.at(format_args!("pool \"{label}\"")) })?;
        out.write(sinter_pool { id: POOLS.insert(pool) });
        Ok(())
    })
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
