//! `sinter_buffer`.

use std::ffi::{c_char, c_void};

use super::arguments::{bytes, descriptor, descriptors, label, optional_slice, output, slice};
use super::boundary::{boundary, until_current};
use super::handles::{BUFFERS, POOLS, RUNS, range};
use super::resolved::Resolved;
use super::types::*;
use crate::error::bail;
use crate::runtime::{BufferDesc, CudaPointer, Sharing};

/// Buffer flag: it reads as zero at the start of each run, and nothing in it is kept afterwards. So it can share memory
/// with others, or need none. It takes no `data`, and only a graph's steps can read or write it.
pub const SINTER_BUFFER_SCRATCH: u64 = 1;
/// Buffer flag: your own CUDA code uses it too, through `sinter_buffer_get_cuda_pointer`. It stays on the device that it
/// is pinned to, or else on the pool's first, and is never moved to the host.
pub const SINTER_BUFFER_CUDA_POINTER: u64 = 2;
/// Buffer flag: your own Vulkan device uses it too, through `sinter_buffer_export`. It stays put in the same way.
pub const SINTER_BUFFER_EXPORTED: u64 = 4;
/// Buffer flag, in a pool on your Vulkan device: your own commands use it too, through `sinter_vulkan_buffer_get`. It is
/// never moved to the host.
pub const SINTER_BUFFER_VULKAN: u64 = 8;

/// Options for `sinter_buffer_create`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_buffer_desc {
    /// `sizeof(sinter_buffer_desc)`.
    pub struct_size: u32,
    /// Zero, or 1 plus the number of the pool's device on which the buffer and every step that uses it must stay.
    pub pin: u32,
    /// `SINTER_BUFFER_*` bits.
    pub flags: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// The size in bytes. Any number, zero included.
    pub size: u64,
    /// `size` bytes to start with, or NULL for zeros.
    pub data: *const c_void,
    /// NULL, or device memory of your own to use in place of new: `size` bytes, a multiple of 4, at a multiple of 16, in
    /// the primary context of the card that the buffer is pinned to. It is not cleared. Keep it until the runs that
    /// use the buffer have ended.
    pub cuda_pointer: *mut c_void,
}

descriptors! {
    sinter_buffer_desc: flags SINTER_BUFFER_SCRATCH | SINTER_BUFFER_CUDA_POINTER | SINTER_BUFFER_EXPORTED | SINTER_BUFFER_VULKAN;
}

/// Makes a buffer. It holds `desc->data`, or else zeros.
///
/// Returns `SINTER_ERROR_MEMORY` if no device of the pool has room for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_buffer_create(
    pool: sinter_pool,
    desc: *const sinter_buffer_desc,
    out: *mut sinter_buffer,
) -> sinter_status {
    boundary("sinter_buffer_create", || {
        // SAFETY: the header's rule for pointers.
        let (out, label, desc, data) = unsafe {
            let desc = descriptor(desc)?;
            let length = usize::try_from(desc.size).unwrap_or(usize::MAX);
            let data = optional_slice(desc.data.cast::<u8>(), length, "data")?;
            (output(out, "out")?, label(desc.label), desc, data)
        };
        let (device, scratch) = (desc.pin.checked_sub(1), desc.flags & SINTER_BUFFER_SCRATCH != 0);
        let sharing = match (desc.cuda_pointer.addr() as u64, desc.flags & SINTER_BUFFER_EXPORTED != 0) {
            (0, true) => Some(Sharing::Exported),
            (0, false) => (desc.flags & SINTER_BUFFER_CUDA_POINTER != 0).then_some(Sharing::Pointer),
            (address, false) => Some(Sharing::Wrapped(CudaPointer(address))),
            (_, true) => {
                bail!(Argument, "{label:?} has a `cuda_pointer`, which sinter cannot export; clear one of the two")
            }
        };
        let sharing = match (sharing, desc.flags & SINTER_BUFFER_VULKAN != 0) {
            (None, true) => Some(Sharing::Vulkan),
            (Some(_), true) => {
                bail!(Argument, "{label:?} has SINTER_BUFFER_VULKAN and is shared in another way too; choose one")
            }
            (sharing, false) => sharing,
        };
        let desc = BufferDesc { label: &label, size: desc.size, data, device, scratch, sharing };
        out.write(sinter_buffer { id: BUFFERS.insert(POOLS.get(pool.id)?.buffer_with(&desc)?)? });
        Ok(())
    })
}

/// Copies `size` bytes into `buffer`, starting at byte `offset`, without waiting. Neither needs any alignment.
///
/// Runs submitted earlier see the old contents. `data` may be NULL when `size` is 0.
///
/// Returns `SINTER_ERROR_RANGE` if the bytes do not fit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_buffer_write(
    buffer: sinter_buffer,
    offset: u64,
    data: *const c_void,
    size: usize,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    let write = || BUFFERS.get(buffer.id)?.write(offset, unsafe { bytes(data, size, "data")? });
    boundary("sinter_buffer_write", || until_current(write))
}

/// Gives `buffer` another size, without waiting. It keeps its handle and the bytes that both sizes have, and any more are
/// zero. Runs submitted earlier see it as it was. For a moment the device needs room for both sizes.
///
/// Graphs and plans follow it. Their bindings and fills of `SINTER_WHOLE_SIZE` reach to its new end, and their other ranges
/// stay as they are. A plan is scheduled again at its next submit, which is refused for as long as a range does not fit.
///
/// A buffer that other code shares cannot be resized. On your Vulkan device, first submit the command buffers that use it.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_buffer_resize(buffer: sinter_buffer, size: u64) -> sinter_status {
    boundary("sinter_buffer_resize", || {
        until_current(|| {
            let mut own = BUFFERS.get(buffer.id)?;
            if own.size() != size {
                own.resize(size).map(|()| BUFFERS.replace(buffer.id, own))?;
            }
            Ok(())
        })
    })
}

/// Starts to read `from` as it is after all earlier calls, without waiting. The range needs no alignment.
///
/// Wait for the run, then take the bytes from its slot 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_buffer_read(from: sinter_range, out: *mut sinter_run) -> sinter_status {
    boundary("sinter_buffer_read", || {
        // SAFETY: the header's rule for pointers.
        unsafe { output(out, "out")? }.write(sinter_run { id: RUNS.insert(until_current(|| range(from)?.read())?)? });
        Ok(())
    })
}

/// Starts to read `count` ranges of buffers of `pool` as they are after all earlier calls, without waiting. Range n
/// becomes slot n of the run.
///
/// They move together, as a graph's reads do, but need no plan. So use this for addresses that change from frame to frame.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_pool_read(
    pool: sinter_pool,
    ranges: *const sinter_range,
    count: usize,
    out: *mut sinter_run,
) -> sinter_status {
    boundary("sinter_pool_read", || {
        // SAFETY: the header's rule for pointers.
        let (ranges, out) = unsafe { (slice(ranges, count, "ranges")?, output(out, "out")?) };
        let pool = POOLS.get(pool.id)?;
        let run = until_current(|| {
            let buffers = Resolved::new("range", ranges.iter().map(|range| range.buffer))?;
            pool.read_each(buffers.iter().zip(ranges).map(|(buffer, range)| (buffer, range.offset, range.size)))
        })?;
        out.write(sinter_run { id: RUNS.insert(run)? });
        Ok(())
    })
}

/// Releases the handle. The memory is freed once no graph or plan uses it, and goes back to the device within about a
/// second of the end of its last run, with no further call.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_buffer_release(buffer: sinter_buffer) -> sinter_status {
    boundary("sinter_buffer_release", || BUFFERS.release(buffer.id))
}
