//! Finds the machine's cards, and opens devices of sinter's own on them.

use std::ffi::CStr;
use std::fs::File;
use std::sync::{Arc, LazyLock};

use ash::vk::Handle as _;
use ash::{ext, khr, vk};
use parking_lot::Mutex;

use super::card::{Card, Instance};
use super::device::{Setup, Vulkan};
use super::failure;
use super::interop::SPARE;
use super::semaphore::Semaphore;
use crate::backend::exit::end_before_drivers;
use crate::backend::threads::keep_threads;
use crate::backend::wgpu::device::Gpu;
use crate::backend::{Device, DeviceInfo, DeviceKind, Settings, Timeline, VulkanQueue, on_driver_thread};
use crate::error::{Result, bail, error};
use crate::order::Order;

/// The machine's cards, best first.
static CARDS: LazyLock<Vec<Card>> = LazyLock::new(|| cards().unwrap_or_default());

/// The system's loader, which stays loaded.
pub fn loader() -> Option<ash::Entry> {
    // SAFETY: loading it runs its initialisers, which is what it is for.
    static LOADER: LazyLock<Option<ash::Entry>> = LazyLock::new(|| unsafe { ash::Entry::load() }.ok());
    LOADER.clone()
}

/// The usable cards of a new instance. It has no window system: given one, Mesa connects to the display, and prints if
/// there is none.
pub fn cards() -> Option<Vec<Card>> {
    let entry = loader()?;
    // SAFETY: the loader is live, the structs are valid, and the cards are the instance's.
    unsafe {
        let version = entry.try_enumerate_instance_version().ok()??.min(vk::API_VERSION_1_3);
        // It is what takes labels to a debugger.
        let offered = entry.enumerate_instance_extension_properties(None).ok()?;
        let labels = offered.iter().any(|it| it.extension_name_as_c_str() == Ok(ext::debug_utils::NAME));
        let (application, extensions) = (
            vk::ApplicationInfo::default().engine_name(c"sinter").api_version(version),
            [ext::debug_utils::NAME.as_ptr()],
        );
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        let raw = entry.create_instance(&info.enabled_extension_names(&extensions[..labels.into()]), None).ok()?;
        let instance = Arc::new(Instance { entry, raw, version });
        let all =
            instance.raw.enumerate_physical_devices().ok()?.into_iter().filter_map(|raw| Card::new(&instance, raw));
        let is_usable =
            |card: &Card| card.is_conformant() && card.features.has(c"timelineSemaphore") && family(card).is_some();
        let mut cards = Vec::from_iter(all.filter(is_usable));
        cards.order_by_key(Card::kind);
        Some(cards)
    }
}

/// The family of sinter's own queue. One without graphics takes less time between two submissions.
fn family(card: &Card) -> Option<u32> {
    let computing = (0..).zip(&card.families).filter(|(_, it)| it.queue_flags.contains(vk::QueueFlags::COMPUTE));
    let rank = |it: &vk::QueueFamilyProperties| {
        (it.timestamp_valid_bits == 0, it.queue_flags.contains(vk::QueueFlags::GRAPHICS))
    };
    computing.min_by_key(|(_, it)| rank(it)).map(|(index, _)| index)
}

pub fn enumerate() -> Vec<DeviceInfo> {
    (0..).zip(&*CARDS).map(|(index, card)| card.describe(index, card.features)).collect()
}

/// A new device with all that sinter can use. Buffers are not made robust, since lowering checks every index.
pub fn create_device(card: Card, runs_work: bool) -> Result<Arc<Vulkan>> {
    if card.is_nvidia() {
        keep_threads();
    }
    let (features, family) = (card.features, family(&card).expect("only cards that compute are listed"));
    let mut extensions = features.extensions(card.version);
    let sharing = [khr::external_memory_fd::NAME, khr::external_semaphore_fd::NAME, khr::portability_subset::NAME];
    extensions.extend(sharing.into_iter().filter(|name| card.has_extension(name)));
    let names = Vec::from_iter(extensions.iter().map(|name| name.as_ptr()));
    let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0])];
    // SAFETY: the card has all that is asked for, and the device is never destroyed.
    unsafe {
        let device = features.with_chain(|chain| {
            let chain = std::ptr::from_mut(chain).cast();
            features.turn_on(chain);
            let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&names);
            card.instance.raw.create_device(card.raw, &vk::DeviceCreateInfo { p_next: chain, ..info }, None)
        });
        let device = device.map_err(failure("to open a device"))?;
        let queue = runs_work
            .then(|| VulkanQueue { raw: device.get_device_queue(family, 0).as_raw() as usize, lock: Arc::new(|_| ()) });
        let (handle, extensions) = (device.handle(), extensions.into_iter().map(CStr::to_owned).collect());
        let setup = Setup { handle, features, extensions, family, families: vec![family], queue, is_adopted: false };
        Vulkan::new(card, setup).map(Arc::new)
    }
}

pub fn open_gpu(info: &DeviceInfo, settings: &Settings) -> Result<Gpu<Vulkan>> {
    let spare = SPARE.lock().extract_if(.., |(index, _)| *index == info.index).next().map(|(_, device)| device);
    let is_new = spare.is_none();
    let create = || {
        let listed = CARDS.get(info.index as usize).ok_or_else(|| error!(NoDevice, "there is no such adapter"))?;
        // Devices run side by side on lavapipe only if each has an instance of its own.
        let own = (info.kind == DeviceKind::Software)
            .then(cards)
            .flatten()
            .and_then(|all| all.into_iter().nth(info.index as usize));
        create_device(
            own.filter(|card| card.properties.device_name == listed.properties.device_name)
                .unwrap_or_else(|| listed.clone()),
            true,
        )
    };
    Gpu::new(spare.map_or_else(create, Ok)?, info.clone(), settings, is_new)
}

pub fn open(info: &DeviceInfo, settings: &Settings) -> Result<Box<dyn Device>> {
    Ok(Box::new(open_gpu(info, settings)?))
}

/// Imports a semaphore only for the host to wait for, on the card that has a UUID.
pub fn observe_semaphore(uuid: [u8; 16], file: File) -> Result<Arc<dyn Timeline>> {
    /// A device for each card, which runs nothing.
    static DEVICES: Mutex<Vec<([u8; 16], Arc<Vulkan>)>> = Mutex::new(Vec::new());
    on_driver_thread(move || {
        let mut devices = DEVICES.lock();
        if let Some((_, device)) = devices.iter().find(|(card, _)| *card == uuid) {
            return Semaphore::import(device, file);
        }
        let Some(info) = enumerate().into_iter().find(|info| info.uuid == uuid) else {
            bail!(
                Unsupported,
                "sinter reads a semaphore's value through Vulkan, which does not list this card; install the card's \
                 Vulkan driver and the loader (libvulkan1), or order by waiting"
            );
        };
        let device = create_device(CARDS[info.index as usize].clone(), false)?;
        end_before_drivers();
        devices.push((uuid, device.clone()));
        Semaphore::import(&device, file)
    })
}
