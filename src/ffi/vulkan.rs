//! A pool on the caller's own Vulkan device. Handles are plain pointers and numbers, so the header needs none of Vulkan's.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::Arc;

use super::arguments::{descriptor, descriptors, label, labelled, output, struct_size, write_sized};
use super::boundary::{boundary, until_current};
use super::handles::{BUFFERS, PLANS, POOLS, SEMAPHORES};
use super::image::sinter_image_desc;
use super::interop::sinter_semaphore;
use super::parameter::{set_arguments, sinter_argument};
use super::plan::{Writes, sinter_write, start_run};
use super::pool::{create_pool, sinter_pool_desc};
use super::types::*;
use crate::backend::{VulkanCard, VulkanDevice, VulkanImage, VulkanQueue, VulkanRange, vulkan_needs};
use crate::error::{Result, bail};
use crate::runtime::{BufferDesc, Pool, Record, Sharing};

/// A Vulkan function, as `PFN_vkVoidFunction`.
pub type sinter_vulkan_function = Option<unsafe extern "C" fn()>;

/// Takes or gives back your lock for a queue. It must neither call sinter nor throw.
pub type sinter_vulkan_lock = Option<unsafe extern "C" fn(user: *mut c_void)>;

/// Your Vulkan device, for `sinter_vulkan_pool_create`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_vulkan_desc {
    /// `sizeof(sinter_vulkan_desc)`.
    pub struct_size: u32,
    /// The `apiVersion` that the instance was made with: `VK_API_VERSION_1_1` or later.
    pub api_version: u32,
    /// Zero.
    pub flags: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// Your `vkGetInstanceProcAddr`, or NULL for that of the system's loader.
    pub get_instance_proc_addr: sinter_vulkan_function,
    /// The `VkInstance`.
    pub instance: *mut c_void,
    /// The `VkPhysicalDevice`. `sinter_vulkan_query` reads no field after this one.
    pub physical_device: *mut c_void,
    /// The `VkDevice`.
    pub device: *mut c_void,
    /// The `VkDeviceCreateInfo` that made the device, or an equal one. sinter uses only what that enables.
    pub device_create_info: *const c_void,
    /// The family of `queue`, and of every command buffer that sinter records into. It need have no graphics.
    pub queue_family: u32,
    /// Zero.
    pub reserved: u32,
    /// NULL, and sinter never touches a queue: runs can then only be recorded. Or the `VkQueue` that you submit those
    /// command buffers to, and sinter can also submit, read and tune. That needs the feature `timelineSemaphore`.
    pub queue: *mut c_void,
    /// With a `queue`: sinter calls this before one or more calls of `vkQueueSubmit`, on any thread. Do not call sinter
    /// while you hold the lock.
    pub lock_queue: sinter_vulkan_lock,
    /// With a `queue`: sinter calls this afterwards, on the same thread.
    pub unlock_queue: sinter_vulkan_lock,
    /// The argument of both.
    pub queue_user: *mut c_void,
}

/// What sinter can use of a physical device. The strings last for as long as the library is loaded.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_vulkan_needs {
    /// Set this to `sizeof(sinter_vulkan_needs)` before the call.
    pub struct_size: u32,
    /// The number of `extensions`.
    pub extension_count: u32,
    /// The number of `features`.
    pub feature_count: u32,
    /// Zero.
    pub reserved: u32,
    /// The device extensions that those features need.
    pub extensions: [*const c_char; 16],
    /// The features, by their names in Vulkan's structs. Only a pool with a queue needs any, namely `timelineSemaphore`.
    /// Without one of the others, a kernel that needs it is refused.
    pub features: [*const c_char; 32],
}

/// Options for `sinter_vulkan_buffer_wrap`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_vulkan_buffer_desc {
    /// `sizeof(sinter_vulkan_buffer_desc)`.
    pub struct_size: u32,
    /// The `usage` that the `VkBuffer` was made with. It has the bits for a storage buffer, and for a transfer's source
    /// and destination.
    pub usage: u32,
    /// `SINTER_VULKAN_BUFFER_*` bits.
    pub flags: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// The `VkDevice` that it was made on.
    pub device: *mut c_void,
    /// The `VkBuffer`, which is bound to memory.
    pub buffer: u64,
    /// The `size` that it was made with.
    pub buffer_size: u64,
    /// The first byte of the range: a multiple of 16 and of `minStorageBufferOffsetAlignment`.
    pub offset: u64,
    /// The bytes in the range, a multiple of 4, or `SINTER_WHOLE_SIZE`.
    pub size: u64,
    /// With `SINTER_VULKAN_BUFFER_OWNED_ELSEWHERE`: the queue family that owns it between runs.
    pub owner_family: u32,
    /// Zero.
    pub reserved: u32,
}

/// Wrapped buffer flag: it is exclusive, and `owner_family` owns it between runs. Each run of a plan whose graph names it
/// acquires the range from that family first, and releases it to that family last. You record the other halves of both.
/// Only a graph's steps can then read or write it.
pub const SINTER_VULKAN_BUFFER_OWNED_ELSEWHERE: u64 = 1;

/// One of your `VkImage`s, for `sinter_vulkan_image_wrap`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_vulkan_image_desc {
    /// `sizeof(sinter_vulkan_image_desc)`.
    pub struct_size: u32,
    /// The `usage` that it was made with. Kernels can sample it if that has the sampled bit, and write it, or fuse their
    /// loads, if it has the storage bit.
    pub usage: u32,
    /// Zero.
    pub flags: u64,
    /// The `VkDevice` that it was made on.
    pub device: *mut c_void,
    /// The `VkImage`. It is bound to memory, has optimal tiling and one sample, and the pool's queue family can use it.
    pub image: u64,
    /// The `VkImageLayout` that all of it is in when a run starts. The undefined layout discards its contents.
    pub layout_before: i32,
    /// The `VkImageLayout` that a run leaves all of it in.
    pub layout_after: i32,
}

/// Where one of sinter's buffers is.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_vulkan_range {
    /// Set this to `sizeof(sinter_vulkan_range)` before the call.
    pub struct_size: u32,
    /// Zero.
    pub reserved: u32,
    /// The `VkBuffer`. Its other bytes may be other buffers'.
    pub buffer: u64,
    /// The first byte. It is a multiple of 256, unless the buffer is wrapped.
    pub offset: u64,
    /// The number of bytes.
    pub size: u64,
}

/// Options for `sinter_vulkan_semaphore_wrap`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_vulkan_semaphore_desc {
    /// `sizeof(sinter_vulkan_semaphore_desc)`.
    pub struct_size: u32,
    /// Zero.
    pub reserved: u32,
    /// Zero.
    pub flags: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// The `VkDevice` that it was made on.
    pub device: *mut c_void,
    /// The `VkSemaphore`, which is a timeline.
    pub semaphore: u64,
}

/// Record flag: sinter's barriers cover only the compute and transfer stages and indirect dispatches. You put barriers
/// between the run and your own commands in any other stage, so those that do not depend on it can overlap it.
pub const SINTER_VULKAN_RECORD_OWN_BARRIERS: u64 = 1;
/// Record flag: execute no secondary command buffer. Recording then takes time for every launch, but the command buffer
/// may itself be secondary, queries may be active, and what is bound for graphics stays bound.
pub const SINTER_VULKAN_RECORD_INLINE: u64 = 2;

/// Options for `sinter_vulkan_record`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_vulkan_record_desc {
    /// `sizeof(sinter_vulkan_record_desc)`.
    pub struct_size: u32,
    /// Zero.
    pub reserved: u32,
    /// `SINTER_VULKAN_RECORD_*` bits.
    pub flags: u64,
    /// A name for messages, or NULL for the plan's.
    pub label: *const c_char,
    /// A primary `VkCommandBuffer` of the pool's queue family, which is recording and outside any render pass.
    pub command_buffer: *mut c_void,
    /// `write_count` writes, applied in order before the run's first step.
    pub writes: *const sinter_write,
    /// The length of `writes`.
    pub write_count: usize,
    /// A semaphore that has not reached `value`, and will once the device has finished with the command buffer. Or null,
    /// and you call `sinter_vulkan_finished` then.
    pub semaphore: sinter_semaphore,
    /// The value for either, such as the number of your frame.
    pub value: u64,
    /// `argument_count` new values for parameters, set in order. The plan keeps them for later runs, so submit its command
    /// buffers in the order in which they were recorded.
    pub arguments: *const sinter_argument,
    /// The length of `arguments`.
    pub argument_count: usize,
}

descriptors! {
    sinter_vulkan_desc: flags 0, reserved;
    sinter_vulkan_buffer_desc: flags SINTER_VULKAN_BUFFER_OWNED_ELSEWHERE, reserved;
    sinter_vulkan_image_desc: flags 0;
    sinter_vulkan_semaphore_desc: flags 0, reserved;
    sinter_vulkan_record_desc: flags SINTER_VULKAN_RECORD_OWN_BARRIERS | SINTER_VULKAN_RECORD_INLINE, reserved;
}

/// The address in a field that must have one.
fn address<T>(pointer: *const T, field: &str) -> Result<usize> {
    if pointer.is_null() || !pointer.cast::<usize>().is_aligned() {
        bail!(Argument, "`{field}` is {}; pass your own", if pointer.is_null() { "NULL" } else { "misaligned" });
    }
    Ok(pointer.expose_provenance())
}

fn handle(raw: u64, field: &str) -> Result<u64> {
    if raw == 0 {
        bail!(Argument, "`{field}` is VK_NULL_HANDLE; pass your own");
    }
    Ok(raw)
}

fn card(desc: &sinter_vulkan_desc) -> Result<VulkanCard> {
    Ok(VulkanCard {
        api_version: desc.api_version,
        instance: address(desc.instance, "instance")?,
        physical_device: address(desc.physical_device, "physical_device")?,
        loader: desc.get_instance_proc_addr.map_or(0, |function| (function as *const c_void).expose_provenance()),
    })
}

fn queue(desc: &sinter_vulkan_desc) -> Result<VulkanQueue> {
    let (Some((lock, unlock)), user) = (desc.lock_queue.zip(desc.unlock_queue), desc.queue_user.expose_provenance())
    else {
        bail!(Argument, "it has a `queue`, but not both `lock_queue` and `unlock_queue`; set them, or pass no queue");
    };
    // SAFETY: the header says when and where they are called.
    let lock = move |takes| unsafe { (if takes { lock } else { unlock })(ptr::with_exposed_provenance_mut(user)) };
    Ok(VulkanQueue { raw: address(desc.queue, "queue")?, lock: Arc::new(lock) })
}

/// Tells which extensions and features to enable on a device that sinter is to use. Call it before `vkCreateDevice`.
///
/// `features` may be NULL, or your `VkPhysicalDeviceFeatures2` with its chain. The features are then turned on in every
/// struct of it that has them, and nothing else in it changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_vulkan_query(
    desc: *const sinter_vulkan_desc,
    features: *mut c_void,
    out: *mut sinter_vulkan_needs,
) -> sinter_status {
    fn pointers<const N: usize>(names: &[&'static CStr]) -> [*const c_char; N] {
        std::array::from_fn(|index| names.get(index).map_or(ptr::null(), |name| name.as_ptr()))
    }
    // SAFETY: the header's rule for pointers, which the handles follow too.
    boundary("sinter_vulkan_query", || unsafe {
        let desc = descriptor(desc)?;
        struct_size(out, "sinter_vulkan_needs")?;
        (!features.is_null()).then(|| address(features, "features")).transpose()?;
        let found = labelled(&label(desc.label), || vulkan_needs(&card(&desc)?, features))?;
        let needs = sinter_vulkan_needs {
            extension_count: found.extensions.len() as u32,
            feature_count: found.features.len() as u32,
            extensions: pointers(&found.extensions),
            features: pointers(&found.features),
            ..Default::default()
        };
        write_sized(out, "sinter_vulkan_needs", needs)
    })
}

/// Opens a pool on your own Vulkan device. `options` may be NULL for the defaults, and names no `devices`.
///
/// In such a pool, a write and a new buffer's first bytes reach the device with the next run, recorded or submitted.
/// sinter destroys none of your handles. Keep them until `sinter_vulkan_pool_close` has succeeded.
///
/// Returns `SINTER_ERROR_UNSUPPORTED`, with its name, if something that it needs was not enabled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_vulkan_pool_create(
    desc: *const sinter_vulkan_desc,
    options: *const sinter_pool_desc,
    out: *mut sinter_pool,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_vulkan_pool_create", || unsafe {
        let desc = descriptor(desc)?;
        labelled(&label(desc.label), || {
            let engine = VulkanDevice {
                card: card(&desc)?,
                device: address(desc.device, "device")?,
                create_info: address(desc.device_create_info, "device_create_info")?,
                queue_family: desc.queue_family,
                queue: (!desc.queue.is_null()).then(|| queue(&desc)).transpose()?,
            };
            create_pool(options, out, |options| Pool::on_vulkan(&engine, options))
        })
    })
}

/// Releases a pool on your Vulkan device and destroys all that sinter has made there, so that you can destroy the device.
/// It waits for sinter's own submissions. The device must have finished with your command buffers that have its runs.
///
/// Returns `SINTER_ERROR_ARGUMENT`, and keeps the handle, if anything that was made from the pool has not been released.
/// That check is all that it adds to `sinter_pool_release`.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_vulkan_pool_close(pool: sinter_pool) -> sinter_status {
    boundary("sinter_vulkan_pool_close", || {
        POOLS.get(pool.id)?.require_unused()?;
        POOLS.release(pool.id)
    })
}

/// Makes a buffer of a range of your own `VkBuffer`, whose bytes stay as they are. The planner cannot see the words in it,
/// so keep sizes and counts in inline bytes or in an ordinary buffer.
///
/// Keep the `VkBuffer` until you have released the buffer and its graphs and plans, and their runs have finished. A write
/// to it travels with every run that starts before one of them has finished on the device, so wait for all those too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_vulkan_buffer_wrap(
    pool: sinter_pool,
    desc: *const sinter_vulkan_buffer_desc,
    out: *mut sinter_buffer,
) -> sinter_status {
    boundary("sinter_vulkan_buffer_wrap", || {
        // SAFETY: the header's rule for pointers.
        let (desc, label, out) =
            unsafe { descriptor(desc).and_then(|desc| Ok((desc, label(desc.label), output(out, "out")?)))? };
        let (pool, sinter_vulkan_buffer_desc { buffer_size, usage, offset, .. }) = (POOLS.get(pool.id)?, desc);
        let (device, buffer) =
            labelled(&label, || Ok((address(desc.device, "device")?, handle(desc.buffer, "buffer")?)))?;
        let owner = (desc.flags & SINTER_VULKAN_BUFFER_OWNED_ELSEWHERE != 0).then_some(desc.owner_family);
        let size = if desc.size == SINTER_WHOLE_SIZE { buffer_size.saturating_sub(offset) } else { desc.size };
        let sharing = Some(Sharing::WrappedVulkan(VulkanRange { device, buffer, buffer_size, usage, offset, owner }));
        let buffer = pool.buffer_with(&BufferDesc { label: &label, size, sharing, ..BufferDesc::default() })?;
        out.write(sinter_buffer { id: BUFFERS.insert(buffer)? });
        Ok(())
    })
}

/// Makes an image of your own 2D, 3D or cube-compatible `VkImage`, whose texels stay as they are. `desc` says what that
/// was made with, and has no flags.
///
/// Each run of a plan whose graph names it takes it from `layout_before` and leaves it in `layout_after`, and so does
/// each call that writes, reads or clears it. Keep the `VkImage` until you have released the image and its graphs and
/// plans, and their runs have finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_vulkan_image_wrap(
    pool: sinter_pool,
    desc: *const sinter_image_desc,
    vulkan: *const sinter_vulkan_image_desc,
    out: *mut sinter_image,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_vulkan_image_wrap", || unsafe {
        let sinter_vulkan_image_desc { usage, device, image, layout_before, layout_after, .. } = descriptor(vulkan)?;
        let (device, image) = (address(device, "device")?, handle(image, "image")?);
        super::image::create(
            pool,
            desc,
            Some(VulkanImage { device, image, usage, layouts: [layout_before, layout_after] }),
            out,
        )
    })
}

/// Gives the place of a buffer that was made with `SINTER_BUFFER_VULKAN`, or wrapped. One of sinter's can be a vertex,
/// index, indirect, uniform, storage or texel buffer and be copied, in any queue family of the device with no transfer of
/// ownership. Use it only after a run that follows its creation, and keep it until your own commands have finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_vulkan_buffer_get(
    buffer: sinter_buffer,
    out: *mut sinter_vulkan_range,
) -> sinter_status {
    boundary("sinter_vulkan_buffer_get", || {
        let found = BUFFERS.get(buffer.id)?;
        let ((buffer, offset), size) = (found.vulkan_range()?, found.size());
        // SAFETY: the header's rule for pointers.
        unsafe {
            write_sized(out, "sinter_vulkan_range", sinter_vulkan_range { buffer, offset, size, ..Default::default() })
        }
    })
}

/// Gives a handle to your own timeline semaphore, for `sinter_vulkan_record` and for the `after` and `before` of a submit.
/// sinter reads its value from any thread, so keep the `VkSemaphore` until the pool has closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_vulkan_semaphore_wrap(
    pool: sinter_pool,
    desc: *const sinter_vulkan_semaphore_desc,
    out: *mut sinter_semaphore,
) -> sinter_status {
    boundary("sinter_vulkan_semaphore_wrap", || {
        // SAFETY: the header's rule for pointers.
        let (desc, label, out) =
            unsafe { descriptor(desc).and_then(|desc| Ok((desc, label(desc.label), output(out, "out")?)))? };
        let wrap = || {
            POOLS.get(pool.id)?.wrap_semaphore(address(desc.device, "device")?, handle(desc.semaphore, "semaphore")?)
        };
        out.write(sinter_semaphore { id: SEMAPHORES.insert(labelled(&label, wrap)?)? });
        Ok(())
    })
}

/// Applies the writes in `desc`, and records a run of `plan` with its reads into your command buffer. `out` may be NULL.
///
/// Barriers order the run after all commands before it and before all commands after it. Afterwards no pipeline,
/// descriptor set, push constant, vertex buffer or dynamic state is bound. Runs may share a command buffer. Where a write
/// comes between two runs, or a new plan that writes a buffer of the first, submit them in that order. That includes a
/// later run that sinter submits itself.
///
/// The run finishes when its `semaphore` or `sinter_vulkan_finished` says so, and sinter keeps all that it uses until then.
/// If the command buffer was never submitted, its wait then returns `SINTER_ERROR_CANCELLED`, and its writes land with
/// the next run that does reach the device.
///
/// comes between two runs, or a new plan that writes a buffer of the first, submit them in that order. That includes a
/// later run that sinter submits itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_vulkan_record(
    plan: sinter_plan,
    desc: *const sinter_vulkan_record_desc,
    out: *mut sinter_run,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_vulkan_record", || unsafe {
        let (plan, desc) = (PLANS.get(plan.id)?, descriptor(desc)?);
        let record = Record {
            label: &label(desc.label),
            command_buffer: address(desc.command_buffer, "command_buffer")?,
            semaphore: (desc.semaphore.id != 0).then(|| SEMAPHORES.get(desc.semaphore.id)).transpose()?,
            value: desc.value,
            has_own_barriers: desc.flags & SINTER_VULKAN_RECORD_OWN_BARRIERS != 0,
            is_inline: desc.flags & SINTER_VULKAN_RECORD_INLINE != 0,
        };
        until_current(|| {
            let writes = Writes::new(desc.writes, desc.write_count)?;
            start_run(out, || {
                plan.record(&record, |all| set_arguments(all, desc.arguments, desc.argument_count), writes.iter())
            })
        })
    })
}

/// Says that the device has finished with the command buffers of the runs recorded so far that have no semaphore, and a
/// `value` of at most this one. Those that you will never submit count as finished.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_vulkan_finished(pool: sinter_pool, value: u64) -> sinter_status {
    boundary("sinter_vulkan_finished", || POOLS.get(pool.id)?.finish_recorded(value))
}
