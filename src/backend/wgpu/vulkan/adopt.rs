//! Opens a device on the host program's own Vulkan handles, with only what the host program has enabled.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use ash::vk::{self, Handle as _};

use super::card::{Card, Instance};
use super::device::{Setup, Vulkan};
use super::failure;
use super::features::Features;
use super::interop::are_of_one_device;
use super::open::loader;
use crate::backend::threads::keep_threads;
use crate::backend::wgpu::device::Gpu;
use crate::backend::{Device, Settings, VulkanCard, VulkanDevice};
use crate::error::{Result, bail, error};
use crate::order::Order;

/// What sinter can use of a card.
pub struct VulkanNeeds {
    pub extensions: Vec<&'static CStr>,
    /// Their names in Vulkan's structs.
    pub features: Vec<&'static CStr>,
}

/// # Safety
///
/// The handles and the address must be what they are said to be.
unsafe fn card(&VulkanCard { api_version, instance, physical_device, loader: function }: &VulkanCard) -> Result<Card> {
    let version = |number| format!("{}.{}", vk::api_version_major(number), vk::api_version_minor(number));
    if api_version < vk::API_VERSION_1_1 {
        bail!(
            Unsupported,
            "`api_version` is {}, and sinter needs Vulkan 1.1; pass the instance's apiVersion, or raise that",
            version(api_version)
        );
    }
    // SAFETY: passed on from the caller.
    unsafe {
        let entry = match function {
            0 => loader().ok_or_else(|| {
                error!(NoDevice, "the system's Vulkan loader was not found; set `get_instance_proc_addr`")
            })?,
            _ => {
                let get_instance_proc_addr = std::mem::transmute::<*const c_void, vk::PFN_vkGetInstanceProcAddr>(
                    ptr::with_exposed_provenance(function),
                );
                ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr })
            }
        };
        let raw = ash::Instance::load(entry.static_fn(), vk::Instance::from_raw(instance as u64));
        let card = vk::PhysicalDevice::from_raw(physical_device as u64);
        if !raw.enumerate_physical_devices().map_err(failure("to list the physical devices"))?.contains(&card) {
            bail!(
                Handle,
                "the VkPhysicalDevice {physical_device:#x} is not of the VkInstance {instance:#x}; pass one that it lists"
            );
        }
        let found = Card::new(&Arc::new(Instance { entry, raw, version: api_version }), card);
        found.ok_or_else(|| {
            error!(Unsupported, "the physical device has only Vulkan 1.0, and sinter needs 1.1; update its driver")
        })
    }
}

/// Also turns those features on in `chain`, wherever that has a field for them.
///
/// # Safety
///
/// The handles must be what they are said to be, and `chain` must be null or a writable chain of Vulkan's structs.
pub unsafe fn vulkan_needs(handles: &VulkanCard, chain: *mut c_void) -> Result<VulkanNeeds> {
    // SAFETY: passed on from the caller.
    let card = unsafe { card(handles) }?;
    // SAFETY: as above.
    unsafe { card.features.turn_on(chain) };
    Ok(VulkanNeeds { extensions: card.features.extensions(card.version), features: card.features.names().collect() })
}

/// # Safety
///
/// `start` must have that many elements, if there are any.
unsafe fn list<'a, T>(start: *const T, count: u32) -> &'a [T] {
    // SAFETY: passed on from the caller.
    if count == 0 || start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, count as usize) } }
}

/// Reads what a device was made with.
///
/// # Safety
///
/// As for [`card`].
unsafe fn setup(card: &Card, engine: &VulkanDevice) -> Result<Setup> {
    // SAFETY: passed on from the caller. Every Vulkan struct starts with its type, which is checked before the rest is read.
    unsafe {
        let info = ptr::with_exposed_provenance::<vk::DeviceCreateInfo<'_>>(engine.create_info);
        if info.cast::<vk::StructureType>().read() != vk::StructureType::DEVICE_CREATE_INFO {
            bail!(
                Argument,
                "`device_create_info` is no VkDeviceCreateInfo; pass the address of the one that made the device"
            );
        }
        let (info, family) = (&*info, engine.queue_family);
        let names = list(info.pp_enabled_extension_names, info.enabled_extension_count);
        let extensions = Vec::from_iter(names.iter().map(|&name| CStr::from_ptr(name).to_owned()));
        let core = vk::PhysicalDeviceFeatures2 {
            p_next: info.p_next.cast_mut(),
            features: info.p_enabled_features.as_ref().copied().unwrap_or_default(),
            ..Default::default()
        };
        let possible = Features::possible(card.version, |name| extensions.iter().any(|own| **own == *name));
        let features = possible.among(ptr::from_ref(&core).cast());
        let queues = list(info.p_queue_create_infos, info.queue_create_info_count);
        let mut families = Vec::from_iter(queues.iter().map(|queue| queue.queue_family_index));
        families.order();
        families.dedup();

        if !families.contains(&family) {
            bail!(
                Argument,
                "`queue_family` is {family}, but the device has queues only of {families:?}; name one of those"
            );
        } else if !card.families.get(family as usize).is_some_and(|it| it.queue_flags.contains(vk::QueueFlags::COMPUTE))
        {
            bail!(Argument, "queue family {family} lacks VK_QUEUE_COMPUTE_BIT; name one that has it");
        }
        if let Some(queue) = &engine.queue {
            if !are_of_one_device([queue.raw, engine.device]) {
                bail!(
                    Handle,
                    "the VkQueue {:#x} is not of the VkDevice {:#x}; pass one of its own",
                    queue.raw,
                    engine.device
                );
            } else if !features.has(c"timelineSemaphore") {
                bail!(
                    Unsupported,
                    "the device was made without the feature timelineSemaphore, which sinter needs to use a queue; enable it, or pass no queue"
                );
            }
        }
        let (handle, queue) = (vk::Device::from_raw(engine.device as u64), engine.queue.clone());
        Ok(Setup { handle, features, extensions, family, families, queue, is_adopted: true })
    }
}

/// The handles last until the result and all that is made from it have been dropped.
pub fn adopt(engine: &VulkanDevice, settings: &Settings) -> Result<Box<dyn Device>> {
    // SAFETY: only the C boundary makes a `VulkanDevice`, and its caller vouches for all of it.
    let device = unsafe {
        let card = card(&engine.card)?;
        let setup = setup(&card, engine)?;
        Vulkan::new(card, setup)?
    };
    if device.card.is_nvidia() {
        keep_threads();
    }
    let mut info = device.card.describe(0, device.setup.features);
    let unused = device.card.features.without(device.setup.features).names().map(CStr::to_string_lossy);
    info.target.disabled = Vec::from_iter(unused.filter(|name| name != "timelineSemaphore")).join(", ").into();
    Ok(Box::new(Gpu::new(Arc::new(device), info, settings, false)?))
}
