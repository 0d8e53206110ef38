//! What a Vulkan device shares with the host program: by file descriptor, or because it is the host program's own.

use std::fs::File;
use std::sync::Arc;

use ash::vk::Handle as _;
use ash::{khr, vk};
use parking_lot::Mutex;

use super::device::Vulkan;
use super::encoder::Commands;
use super::failure;
use super::objects::{Buffer, Memory, USAGE};
use super::semaphore::Semaphore;
use crate::backend::cache::CacheFolder;
use crate::backend::wgpu::bind;
use crate::backend::wgpu::device::{Gpu, Platform};
use crate::backend::wgpu::recorded::Recordings;
use crate::backend::{
    Built, Code, CommandBuffer, Device, DeviceInfo, Engine, Export, Heap, Images, Interop, Signal, Submission, Ticket,
    Timeline, VulkanRange, descriptor,
};
use crate::error::{Result, bail};
use crate::kernel::{Program, Recipe};

const MEMORY_AS_FD: vk::ExternalMemoryHandleTypeFlags = vk::ExternalMemoryHandleTypeFlags::OPAQUE_FD;

/// The devices of sinter's own that no pool is using, each with the number of its card.
pub static SPARE: Mutex<Vec<(u32, Arc<Vulkan>)>> = Mutex::new(Vec::new());

impl Platform for Vulkan {
    fn interop(gpu: &Gpu<Self>) -> &dyn Interop {
        gpu
    }

    fn build_cached(gpu: &Gpu<Self>, folder: &Arc<CacheFolder>, recipe: &Recipe) -> Result<Built> {
        super::cache::build(gpu, folder, recipe)
    }

    fn code(gpu: &Gpu<Self>, program: &Program) -> Result<Code> {
        super::spirv::write(program, &gpu.context.api.driver()).map(Code::Spirv)
    }

    fn images(gpu: &Gpu<Self>) -> Option<&dyn Images> {
        Some(gpu)
    }

    fn engine(gpu: &Gpu<Self>) -> Option<&dyn Engine> {
        Some(gpu)
    }

    fn drain(&self) {
        self.wait_for_submissions();
    }

    fn keep(self: Arc<Self>, info: &DeviceInfo) {
        SPARE.lock().push((info.index, self));
    }
}

fn exported_buffer(device: &Arc<Vulkan>, size: u64) -> Result<(Buffer, Export)> {
    device.require(khr::external_memory_fd::NAME)?;
    let (instance, card) = (&device.card.instance.raw, device.card.raw);
    let (question, mut answer) =
        (vk::PhysicalDeviceExternalBufferInfo::default().usage(USAGE).handle_type(MEMORY_AS_FD), Default::default());
    // SAFETY: the handle is only queried.
    unsafe { instance.get_physical_device_external_buffer_properties(card, &question, &mut answer) };
    let features = answer.external_memory_properties.external_memory_features;
    if !features.contains(vk::ExternalMemoryFeatureFlags::EXPORTABLE)
        || features.contains(vk::ExternalMemoryFeatureFlags::DEDICATED_ONLY)
    {
        bail!(
            Unsupported,
            "the driver's external memory is {features:?}, and not simply exportable; copy through the host"
        );
    }
    let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(MEMORY_AS_FD);
    let mut buffer =
        Buffer::unbound(device, &vk::BufferCreateInfo::default().size(size).usage(USAGE).push_next(&mut external))?;
    buffer.owner = Some(vk::QUEUE_FAMILY_EXTERNAL);
    let (mut exported, allocating) =
        (vk::ExportMemoryAllocateInfo::default().handle_types(MEMORY_AS_FD), failure("allocating memory to export"));
    // SAFETY: the handles are live and the structs are valid. The descriptor is new, and so nobody else's.
    unsafe {
        let (needs, offered) = (
            device.raw.get_buffer_memory_requirements(buffer.raw),
            instance.get_physical_device_memory_properties(card),
        );
        let allowed =
            (0..).zip(offered.memory_types_as_slice()).filter(|(index, _)| needs.memory_type_bits >> index & 1 == 1);
        let best = allowed.min_by_key(|(_, it)| !it.property_flags.contains(vk::MemoryPropertyFlags::DEVICE_LOCAL));
        let memory_type = best.map_or(0, |(index, _)| index);
        let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(memory_type);
        let memory = device.raw.allocate_memory(&info.push_next(&mut exported), None).map_err(&allocating)?;
        buffer.memory = Memory::Exported(memory);
        device.raw.bind_buffer_memory(buffer.raw, memory, 0).map_err(&allocating)?;
        let info = vk::MemoryGetFdInfoKHR::default().memory(memory).handle_type(MEMORY_AS_FD);
        let fd =
            khr::external_memory_fd::Device::new(instance, &device.raw).get_memory_fd(&info).map_err(&allocating)?;
        Ok((buffer, Export { file: descriptor::adopt(fd)?, size: needs.size, memory_type: Some(memory_type) }))
    }
}

impl Gpu<Vulkan> {
    /// Gives a signal a submission of its own.
    fn submit_with(&self, signal: &Signal, waits: bool) -> Result<()> {
        self.queue.start(&mut self.queue.state(), &Submission::default(), Some((signal, waits)), None).map(drop)
    }

    fn recordings(&self) -> &Arc<Recordings<Vulkan>> {
        self.recordings.as_ref().expect("only an adopted device is an engine's")
    }

    fn require_own_device(&self, device: usize, what: &str) -> Result<()> {
        let own = self.context.api.raw.handle().as_raw();
        if device as u64 != own {
            bail!(
                Handle,
                "{what} is of the VkDevice {device:#x}, and the pool is on {own:#x}; use one of the pool's device"
            );
        }
        Ok(())
    }
}

impl Interop for Gpu<Vulkan> {
    fn allocate_exported(&self, size: u64) -> Result<(Heap, Export)> {
        let (buffer, export) = self.context.call(|device| exported_buffer(device, size))?;
        let heap = self.context.heap_of(buffer, size, true);
        self.queue.clear(&heap, 0, size).map(|()| (heap, export))
    }

    fn import_semaphore(&self, file: File) -> Result<Arc<dyn Timeline>> {
        Semaphore::import(&self.context.api, file)
    }

    fn wait_for(&self, signal: &Signal) -> Result<()> {
        self.submit_with(signal, true)
    }

    fn set_off(&self, signal: &Signal) -> Result<()> {
        self.submit_with(signal, false)
    }
}

/// Whether two dispatchable handles are of one device. Vulkan's loader starts each with the address of its device's
/// table of functions.
///
/// # Safety
///
/// Both must be live.
pub unsafe fn are_of_one_device(handles: [usize; 2]) -> bool {
    // SAFETY: a dispatchable handle points to at least that address.
    let [first, second] = handles.map(|handle| unsafe { std::ptr::with_exposed_provenance::<usize>(handle).read() });
    first == second
}

impl Engine for Gpu<Vulkan> {
    fn has_queue(&self) -> bool {
        self.context.traits.has_queue
    }

    fn wrap_buffer(&self, range: &VulkanRange, size: u64) -> Result<(Heap, bool)> {
        let (&VulkanRange { buffer, buffer_size, usage, offset, owner, .. }, device) = (range, &self.context.api);
        self.require_own_device(range.device, "its VkBuffer")?;
        let missing = USAGE & !vk::BufferUsageFlags::from_raw(usage);
        if !missing.is_empty() {
            let names = [
                (vk::BufferUsageFlags::STORAGE_BUFFER, "VK_BUFFER_USAGE_STORAGE_BUFFER_BIT"),
                (vk::BufferUsageFlags::TRANSFER_SRC, "VK_BUFFER_USAGE_TRANSFER_SRC_BIT"),
                (vk::BufferUsageFlags::TRANSFER_DST, "VK_BUFFER_USAGE_TRANSFER_DST_BIT"),
            ];
            let names = Vec::from_iter(names.iter().filter(|(flag, _)| missing.contains(*flag)).map(|(_, name)| *name));
            bail!(
                Argument,
                "its VkBuffer's usage {usage:#x} lacks {}; create the VkBuffer with that too",
                names.join(" and ")
            );
        }
        let raw = vk::Buffer::from_raw(buffer);
        // SAFETY: the C boundary's caller vouches for the handle.
        let most = unsafe { device.raw.get_buffer_memory_requirements(raw) }.size;
        let alignment = device.card.properties.limits.min_storage_buffer_offset_alignment.max(16);
        if buffer_size > most {
            bail!(
                Range,
                "`buffer_size` is {buffer_size}, but its VkBuffer has at most {most} bytes; pass the real size"
            );
        } else if offset > buffer_size || size > buffer_size - offset {
            bail!(
                Range,
                "{size} bytes at offset {offset} do not fit in its VkBuffer, which has {buffer_size}; wrap a smaller range"
            );
        } else if !offset.is_multiple_of(alignment) || !size.is_multiple_of(4) {
            bail!(
                Range,
                "it has {size} bytes at offset {offset}; make the offset a multiple of {alignment}, and the size one of 4"
            );
        }
        let owner = owner.filter(|&family| family != device.setup.family);
        if let Some(family) = owner.filter(|it| *it != vk::QUEUE_FAMILY_EXTERNAL && !device.setup.families.contains(it))
        {
            bail!(
                Argument,
                "its owner is queue family {family}, but the device has queues only of {:?}; name one of those",
                device.setup.families
            );
        }
        if size == 0 {
            // Vulkan cannot bind an empty range.
            return Ok((self.allocate(256)?, false));
        }
        // A write that is waiting may be to the same bytes, through another heap.
        self.queue.state().waiting.separate();
        let buffer = Buffer { raw, start: offset, size, memory: Memory::Wrapped, owner, device: device.clone() };
        Ok((self.context.heap_of(buffer, size, owner.is_some()), owner.is_some()))
    }

    fn wrap_semaphore(&self, device: usize, semaphore: u64) -> Result<Arc<dyn Timeline>> {
        self.require_own_device(device, "the VkSemaphore")?;
        Semaphore::wrap(&self.context.api, vk::Semaphore::from_raw(semaphore))
    }

    fn locate(&self, heap: &Heap) -> (u64, u64) {
        let buffer = &bind::Buffer::<Vulkan>::of(heap).raw;
        (buffer.raw.as_raw(), buffer.start)
    }

    fn check(&self, into: &CommandBuffer) -> Result<()> {
        // SAFETY: the C boundary's caller vouches for the handle.
        if !unsafe { are_of_one_device([into.raw, self.context.api.raw.handle().as_raw() as usize]) } {
            bail!(Handle, "the VkCommandBuffer {:#x} is not of the pool's VkDevice; allocate one there", into.raw);
        }
        self.recordings().check(into)
    }

    fn record(&self, submission: &Submission<'_>, into: &CommandBuffer) -> Result<Ticket> {
        // SAFETY: the C boundary's caller vouches for the command buffer's state.
        let mut encoder =
            unsafe { Commands::borrowed(&self.context.api, vk::CommandBuffer::from_raw(into.raw as u64)) };
        self.recordings().record(&mut encoder, (submission, into), self.receipt()?)
    }

    fn finish(&self, value: u64) {
        self.recordings().finish(value);
    }
}
