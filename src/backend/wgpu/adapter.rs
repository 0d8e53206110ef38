//! Finds wgpu's adapters and describes them.

use std::sync::LazyLock;

use naga::valid::Capabilities;
use wgpu::{Adapter, Backends, DeviceType, Features, Instance, InstanceDescriptor, InstanceFlags};

use crate::backend::{Backend, DeviceInfo, DeviceKind};
use crate::error::{Result, bail};
use crate::kernel::{Addressing, Target};

/// The most bytes of launch parameters: the smallest uniform binding that any adapter offers.
const MAX_PARAM_BYTES: u32 = 16 << 10;

const FEATURES: [(Features, Capabilities); 10] = [
    (Features::MEMORY_DECORATION_COHERENT, Capabilities::MEMORY_DECORATION_COHERENT),
    (Features::SHADER_F16, Capabilities::SHADER_FLOAT16),
    (Features::SHADER_F64, Capabilities::FLOAT64),
    (Features::SHADER_I16, Capabilities::SHADER_INT16),
    (Features::SHADER_INT64, Capabilities::SHADER_INT64),
    (Features::SHADER_INT64_ATOMIC_MIN_MAX, Capabilities::SHADER_INT64_ATOMIC_MIN_MAX),
    (Features::SHADER_INT64_ATOMIC_ALL_OPS, Capabilities::SHADER_INT64_ATOMIC_ALL_OPS),
    (Features::SHADER_FLOAT32_ATOMIC, Capabilities::SHADER_FLOAT32_ATOMIC),
    (Features::SUBGROUP, Capabilities::SUBGROUP),
    (Features::SUBGROUP_BARRIER, Capabilities::SUBGROUP_BARRIER),
];

/// The features that kernels can use and the adapter has.
pub fn kernel_features(adapter: &Adapter) -> Features {
    adapter.features() & FEATURES.iter().fold(Features::empty(), |all, (feature, _)| all | *feature)
}

/// The machine's adapters. Their instance is never destroyed.
static ADAPTERS: LazyLock<Vec<Adapter>> = LazyLock::new(adapters);

/// The adapter to open a device on. Devices run side by side on lavapipe only if each has an instance of its own.
pub fn adapter_for(info: &DeviceInfo) -> Option<Adapter> {
    let index = info.index as usize;
    let own = (info.kind == DeviceKind::Software).then(adapters).and_then(|all| all.into_iter().nth(index));
    own.filter(|adapter| adapter.get_info().name == info.name).or_else(|| ADAPTERS.get(index).cloned())
}

/// The adapters of a new instance, best first.
fn adapters() -> Vec<Adapter> {
    // A GPU that two APIs see is to be listed once, so only the first API that has any adapter counts.
    let mut found = [Backends::METAL, Backends::VULKAN, Backends::DX12].into_iter().filter_map(|api| {
        let instance = Instance::enabled_backend_features().contains(api).then(|| instance(api))??;
        Some(pollster::block_on(instance.enumerate_adapters(api))).filter(|adapters| !adapters.is_empty())
    });
    let mut adapters = found.next().unwrap_or_default();
    adapters.sort_by_key(kind);
    adapters
}

fn instance(api: Backends) -> Option<Instance> {
    let flags = InstanceFlags::empty();
    #[cfg(all(unix, not(target_vendor = "apple")))]
    if api == Backends::VULKAN {
        return vulkan::headless_instance(flags);
    }
    Some(Instance::new(InstanceDescriptor { backends: api, flags, ..InstanceDescriptor::new_without_display_handle() }))
}

fn kind(adapter: &Adapter) -> DeviceKind {
    match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => DeviceKind::Discrete,
        DeviceType::Cpu => DeviceKind::Software,
        _ => DeviceKind::Integrated,
    }
}

pub fn enumerate() -> Result<Vec<DeviceInfo>> {
    let found: Vec<DeviceInfo> = (0..).zip(&*ADAPTERS).map(|(index, adapter)| describe(index, adapter)).collect();
    if found.is_empty() {
        bail!(
            NoDevice,
            "no Vulkan, Metal or Direct3D 12 adapter was found; install the GPU's driver and the Vulkan loader \
             (libvulkan1), or mesa-vulkan-drivers for a software adapter"
        );
    }
    Ok(found)
}

fn describe(index: u32, adapter: &Adapter) -> DeviceInfo {
    let (info, limits, has) = (adapter.get_info(), adapter.limits(), adapter.features());
    let max_buffer_size = limits.max_buffer_size & !255;
    let target = Target {
        addressing: Addressing::Windows,
        features: FEATURES.iter().filter(|(feature, _)| has.contains(*feature)).map(|(_, ours)| *ours).collect(),
        max_invocations: limits.max_compute_invocations_per_workgroup,
        max_workgroup_size: [
            limits.max_compute_workgroup_size_x,
            limits.max_compute_workgroup_size_y,
            limits.max_compute_workgroup_size_z,
        ],
        max_workgroup_memory: limits.max_compute_workgroup_storage_size,
        max_grid: [limits.max_compute_workgroups_per_dimension; 3],
        // On Metal the uniform takes one of the same slots.
        max_views: limits
            .max_storage_buffers_per_shader_stage
            .min(limits.max_buffers_and_acceleration_structures_per_shader_stage - 1)
            .min(limits.max_bindings_per_bind_group - 1),
        max_params: MAX_PARAM_BYTES / 4,
        // Lowered code holds offsets into a window in 32 bits.
        max_binding_size: limits.max_storage_buffer_binding_size.min(max_buffer_size).min(u32::MAX.into()) & !15,
        max_buffer_size,
        has_loops: false,
        has_overlap: false,
        max_immediates: if has.contains(Features::IMMEDIATES) { limits.max_immediate_size / 4 } else { 0 },
        loop_limit: info.name.starts_with("llvmpipe").then_some(65_535),
        whole_vector_stores: info.backend == wgpu::Backend::Metal,
    };
    #[cfg(not(target_vendor = "apple"))]
    let (memory, units) = (vulkan::memory(adapter).unwrap_or(0), vulkan::units(adapter));
    #[cfg(target_vendor = "apple")]
    let (memory, units) = (0, None);
    let kind = kind(adapter);
    let units = units.unwrap_or_else(|| match kind {
        DeviceKind::Discrete => 32,
        DeviceKind::Integrated => 8,
        DeviceKind::Software => std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
    });
    let pci = parse_pci(&info.device_pci_bus_id);
    DeviceInfo { backend: Backend::Wgpu, index, name: info.name, kind, memory, units, pci, target }
}

/// Reads `domain:bus:device.function`, in hexadecimal.
fn parse_pci(id: &str) -> Option<[u32; 3]> {
    let mut numbers = id.split([':', '.']).map(|number| u32::from_str_radix(number, 16).ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

#[cfg(not(target_vendor = "apple"))]
mod vulkan {
    use ash::vk;
    use wgpu::hal::api::Vulkan;

    /// An instance with no window system. Given one, Mesa connects to the display, and prints if there is none.
    #[cfg(unix)]
    pub fn headless_instance(flags: wgpu::InstanceFlags) -> Option<wgpu::Instance> {
        let desc = wgpu::hal::InstanceDescriptor {
            name: "sinter",
            flags,
            memory_budget_thresholds: wgpu::MemoryBudgetThresholds::default(),
            backend_options: wgpu::BackendOptions::default(),
            telemetry: None,
            display: None,
        };
        let headless: Box<wgpu::hal::vulkan::CreateInstanceCallback> = Box::new(|arguments| {
            let windowed = [c"VK_KHR_wayland_surface", c"VK_KHR_xcb_surface", c"VK_KHR_xlib_surface"];
            arguments.extensions.retain(|name| !windowed.contains(name));
        });
        // SAFETY: wgpu looks for the removed extensions before it makes a surface, and sinter makes none.
        let raw = unsafe { wgpu::hal::vulkan::Instance::init_with_callback(&desc, Some(headless)) }.ok()?;
        // SAFETY: the instance is new and valid, and nothing else owns it.
        Some(unsafe { wgpu::Instance::from_hal::<Vulkan>(raw) })
    }

    /// The size of the largest device-local heap.
    pub fn memory(adapter: &wgpu::Adapter) -> Option<u64> {
        // SAFETY: the handles are only queried, while `adapter` keeps them alive.
        let properties = unsafe {
            let raw = adapter.as_hal::<Vulkan>()?;
            raw.shared_instance().raw_instance().get_physical_device_memory_properties(raw.raw_physical_device())
        };
        let local = properties
            .memory_heaps_as_slice()
            .iter()
            .filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        local.map(|heap| heap.size).max()
    }

    /// The number of NVIDIA's multiprocessors or of AMD's compute units.
    pub fn units(adapter: &wgpu::Adapter) -> Option<u32> {
        // SAFETY: the handles are only queried, while `adapter` keeps them alive.
        let raw = unsafe { adapter.as_hal::<Vulkan>() }?;
        let (instance, has) = (raw.shared_instance(), raw.physical_device_capabilities());
        if instance.instance_api_version().min(has.properties().api_version) < vk::API_VERSION_1_1 {
            return None;
        }
        let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        let mut amd = vk::PhysicalDeviceShaderCorePropertiesAMD::default();
        let mut properties = vk::PhysicalDeviceProperties2::default();
        if has.supports_extension(ash::nv::shader_sm_builtins::NAME) {
            properties = properties.push_next(&mut nvidia);
        } else if has.supports_extension(ash::amd::shader_core_properties::NAME) {
            properties = properties.push_next(&mut amd);
        }
        // SAFETY: Vulkan 1.1 has the function, and the adapter has the extension of whatever is in the chain.
        unsafe { instance.raw_instance().get_physical_device_properties2(raw.raw_physical_device(), &mut properties) };
        let arrays = amd.shader_engine_count * amd.shader_arrays_per_engine_count;
        [nvidia.shader_sm_count, arrays * amd.compute_units_per_shader_array].into_iter().find(|&count| count > 0)
    }
}
