//! Metal and Direct3D 12, through wgpu's lowest layer. Elsewhere only tests have it, on Vulkan.
//!
//! Programs go in as naga IR with wgpu's own checks off, since lowering has made them.

mod encoder;

use std::borrow::Cow;
use std::convert::Infallible;
use std::mem::ManuallyDrop;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use naga::valid::Capabilities;
use wgpu_hal::{self as hal, Adapter as _, Device as _, Instance as _, Queue as _};
use wgpu_types::{self as wgt, BufferUses, Features};

use self::encoder::Commands;
use super::api::{Api, Layout, Location, Report, Resource, Slice, Traits, Usage, out_of_memory};
use super::device::{Gpu, Platform};
use crate::backend::{Device, DeviceInfo, DeviceKind, Interop, Settings, Signal};
use crate::error::{Error, Result, error};
use crate::kernel::{Program, for_direct3d, for_metal, validate};
use crate::order::Order;

#[cfg(target_vendor = "apple")]
type Native = hal::api::Metal;
#[cfg(windows)]
type Native = hal::api::Dx12;
#[cfg(not(any(windows, target_vendor = "apple")))]
type Native = hal::api::Vulkan;

/// The state of a buffer between commands.
const RESTING: BufferUses = BufferUses::STORAGE_READ_WRITE;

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

/// The machine's adapters, best first. Their instance is never destroyed.
static ADAPTERS: LazyLock<Vec<hal::ExposedAdapter<Native>>> = LazyLock::new(|| {
    let desc = hal::InstanceDescriptor {
        name: "sinter",
        flags: wgt::InstanceFlags::empty(),
        memory_budget_thresholds: Default::default(),
        backend_options: Default::default(),
        telemetry: None,
        display: None,
    };
    // SAFETY: the instance is leaked, so it outlives its adapters.
    let found =
        unsafe { <Native as hal::Api>::Instance::init(&desc).map(|it| Box::leak(it.into()).enumerate_adapters(None)) };
    let mut adapters = found.unwrap_or_default();
    adapters.order_by_key(kind);
    adapters
});

fn kind(adapter: &hal::ExposedAdapter<Native>) -> DeviceKind {
    match adapter.info.device_type {
        wgt::DeviceType::DiscreteGpu => DeviceKind::Discrete,
        wgt::DeviceType::Cpu => DeviceKind::Software,
        _ => DeviceKind::Integrated,
    }
}

pub fn enumerate() -> Vec<DeviceInfo> {
    let describe = |(index, adapter): (u32, &hal::ExposedAdapter<Native>)| {
        let (limits, has) = (&adapter.capabilities.limits, adapter.features);
        let report = Report {
            name: adapter.info.name.clone(),
            kind: kind(adapter),
            features: FEATURES.iter().filter(|(feature, _)| has.contains(*feature)).map(|(_, ours)| *ours).collect(),
            max_invocations: limits.max_compute_invocations_per_workgroup,
            max_workgroup_size: [
                limits.max_compute_workgroup_size_x,
                limits.max_compute_workgroup_size_y,
                limits.max_compute_workgroup_size_z,
            ],
            max_workgroup_memory: limits.max_compute_workgroup_storage_size,
            max_groups: limits.max_compute_workgroups_per_dimension,
            // On Metal the uniform takes one of the same slots.
            max_storage_buffers: limits
                .max_storage_buffers_per_shader_stage
                .min(limits.max_buffers_and_acceleration_structures_per_shader_stage - 1),
            max_images: 0,
            max_immediate_bytes: limits.max_immediate_size,
            max_binding_size: limits.max_storage_buffer_binding_size,
            max_buffer_size: limits.max_buffer_size,
            max_subgroup_size: adapter.info.subgroup_max_size,
            prefers_uniforms: false,
            is_metal: cfg!(target_vendor = "apple"),
            has_last_workgroup: false,
        };
        // The id is `domain:bus:device.function`, in hexadecimal.
        let mut numbers = adapter.info.device_pci_bus_id.split([':', '.']).map(|it| u32::from_str_radix(it, 16).ok());
        let mut pci = || Some([numbers.next()??, numbers.next()??, numbers.next()??]);
        DeviceInfo { pci: pci(), ..report.describe(index) }
    };
    (0..).zip(&*ADAPTERS).map(describe).collect()
}

fn failure(fault: hal::DeviceError) -> Error {
    if fault == hal::DeviceError::OutOfMemory { out_of_memory() } else { error!(Device, "{fault}") }
}

pub fn open(info: &DeviceInfo, settings: &Settings) -> Result<Box<dyn Device>> {
    let exposed = ADAPTERS.get(info.index as usize).ok_or_else(|| error!(NoDevice, "there is no such adapter"))?;
    let own = Features::MAPPABLE_PRIMARY_BUFFERS | Features::TIMESTAMP_QUERY | Features::IMMEDIATES;
    let features = exposed.features & FEATURES.iter().fold(own, |all, (feature, _)| all | *feature);
    let limits = &exposed.capabilities.limits;
    // SAFETY: the adapter has those features and limits. sinter has arenas of its own, hence the hint.
    let hal = unsafe {
        let hal::OpenDevice { device, queue } =
            exposed.adapter.open(features, limits, &wgt::MemoryHints::MemoryUsage).map_err(failure)?;
        let traits = Traits {
            uniform_alignment: limits.min_uniform_buffer_offset_alignment,
            timestamp_period: features.contains(Features::TIMESTAMP_QUERY).then(|| queue.get_timestamp_period()),
            can_reuse_commands: false,
            is_adopted: false,
            has_queue: true,
            is_validated: false,
        };
        Hal { fence: ManuallyDrop::new(device.create_fence().map_err(failure)?), last: 0.into(), traits, queue, device }
    };
    Ok(Box::new(Gpu::new(Arc::new(hal), info.clone(), settings, true)?))
}

pub struct Hal {
    fence: ManuallyDrop<<Native as hal::Api>::Fence>,
    last: AtomicU64,
    traits: Traits,
    queue: <Native as hal::Api>::Queue,
    device: <Native as hal::Api>::Device,
}

impl Drop for Hal {
    fn drop(&mut self) {
        // SAFETY: every submission keeps the device, so all have ended, and the field is not used again.
        unsafe { self.device.destroy_fence(ManuallyDrop::take(&mut self.fence)) };
    }
}

/// An object of the device's, which is destroyed when it is dropped.
pub struct Owned<T> {
    raw: ManuallyDrop<T>,
    destroy: unsafe fn(&<Native as hal::Api>::Device, T),
    hal: Arc<Hal>,
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: no submission keeps it any more, and the field is not used again.
        unsafe { (self.destroy)(&self.hal.device, ManuallyDrop::take(&mut self.raw)) };
    }
}

impl Hal {
    fn own<T>(self: &Arc<Self>, raw: T, destroy: unsafe fn(&<Native as hal::Api>::Device, T)) -> Owned<T> {
        Owned { raw: ManuallyDrop::new(raw), destroy, hal: self.clone() }
    }
}

type Buffer = Arc<Owned<<Native as hal::Api>::Buffer>>;
type GroupLayout = Arc<Owned<<Native as hal::Api>::BindGroupLayout>>;
type Queries = Owned<<Native as hal::Api>::QuerySet>;

pub struct Pipeline {
    raw: Owned<<Native as hal::Api>::ComputePipeline>,
    layout: Owned<<Native as hal::Api>::PipelineLayout>,
    group_layout: GroupLayout,
    bindings: Layout,
}

pub struct Group {
    raw: Owned<<Native as hal::Api>::BindGroup>,
    uniform: Option<Buffer>,
    views: Vec<Buffer>,
    /// It has to outlast the group.
    _layout: GroupLayout,
}

impl Api for Hal {
    type Buffer = Buffer;
    type Image = Infallible;
    type ImageView = Infallible;
    type Pipeline = Pipeline;
    type Group = Group;
    type Queries = Queries;
    type Commands = Commands;

    fn traits(&self) -> Traits {
        self.traits
    }

    fn buffer(self: &Arc<Self>, size: u64, location: Location) -> Result<(Buffer, *mut u8)> {
        // Saying that the host reads it, and not that it writes it, is what puts it in the host's cached memory.
        let usage = RESTING
            | BufferUses::COPY_SRC
            | BufferUses::COPY_DST
            | match location {
                Location::Device => BufferUses::UNIFORM | BufferUses::INDIRECT,
                Location::Host => BufferUses::MAP_READ | BufferUses::QUERY_RESOLVE,
            };
        let desc = hal::BufferDescriptor { label: None, size, usage, memory_flags: hal::MemoryFlags::empty() };
        // SAFETY: the size is within the device's limit, and only a buffer on the host is mapped.
        unsafe {
            let buffer =
                Arc::new(self.own(self.device.create_buffer(&desc).map_err(failure)?.0, hal::Device::destroy_buffer));
            if location == Location::Device {
                return Ok((buffer, std::ptr::null_mut()));
            }
            match self.device.map_buffer(&buffer.raw, 0..size).map_err(failure)? {
                mapping if mapping.is_coherent => Ok((buffer, mapping.ptr.as_ptr())),
                _ => Err(error!(Unsupported, "the device has no coherent memory on the host; use another")),
            }
        }
    }

    fn pipeline(self: &Arc<Self>, program: &Program, bindings: Layout) -> Result<Pipeline> {
        let refused = |fault: &dyn std::fmt::Display| error!(Unsupported, "the driver could not compile it: {fault}");
        let module = if cfg!(windows) { for_direct3d(program) } else { for_metal(program)?.into_owned() };
        let info = validate(&module, Capabilities::all()).map_err(|it| refused(&it))?;
        let shader = hal::ShaderInput::Naga(hal::NagaShader { module: Cow::Owned(module), info, debug_source: None });
        let entry = |binding| {
            let (ty, size) = match binding {
                0 => (wgt::BufferBindingType::Uniform, bindings.param_bytes.into()),
                _ => (wgt::BufferBindingType::Storage { read_only: false }, 16),
            };
            let ty = wgt::BindingType::Buffer {
                ty,
                has_dynamic_offset: binding == 0,
                min_binding_size: NonZeroU64::new(size),
            };
            wgt::BindGroupLayoutEntry { binding, visibility: wgt::ShaderStages::COMPUTE, ty, count: None }
        };
        let (device, label, entries) =
            (&self.device, Some(&*program.label), &Vec::from_iter(bindings.bindings().map(entry)));
        // SAFETY: the module is valid and has those bindings. Lowering has checked or clamped every index and guarded
        // every division. A loop that never ends is an error in WGSL; bounding loops would only change how it fails.
        unsafe {
            let desc = hal::BindGroupLayoutDescriptor { label, flags: hal::BindGroupLayoutFlags::empty(), entries };
            let group_layout = device.create_bind_group_layout(&desc).map_err(failure)?;
            let group_layout = Arc::new(self.own(group_layout, hal::Device::destroy_bind_group_layout));
            let layout = device.create_pipeline_layout(&hal::PipelineLayoutDescriptor {
                label,
                flags: hal::PipelineLayoutFlags::NUM_WORK_GROUPS,
                bind_group_layouts: &[Some(&*group_layout.raw)],
                immediate_size: if bindings.has_immediates { bindings.param_bytes } else { 0 },
            });
            let layout = self.own(layout.map_err(failure)?, hal::Device::destroy_pipeline_layout);
            let desc = hal::ShaderModuleDescriptor { label, runtime_checks: wgt::ShaderRuntimeChecks::unchecked() };
            let module = device.create_shader_module(&desc, shader).map_err(|fault| refused(&fault))?;
            let module = self.own(module, hal::Device::destroy_shader_module);
            let stage = hal::ProgrammableStage {
                module: &*module.raw,
                entry_point: "main",
                constants: &Default::default(),
                zero_initialize_workgroup_memory: false,
            };
            let desc = hal::ComputePipelineDescriptor { label, layout: &*layout.raw, stage, cache: None };
            let raw = device.create_compute_pipeline(&desc).map_err(|fault| refused(&fault))?;
            Ok(Pipeline { raw: self.own(raw, hal::Device::destroy_compute_pipeline), layout, group_layout, bindings })
        }
    }

    fn group(self: &Arc<Self>, pipeline: &Pipeline, resources: &[Resource<'_, Self>]) -> Result<Group> {
        let slices = Vec::from_iter(resources.iter().map(|resource| match resource {
            Resource::Buffer(slice) => slice,
            Resource::Image(never) => match **never {},
        }));
        let binding = |it: &Slice<'_, Self>| NonZeroU64::new(it.size).expect("no binding is empty");
        let buffers =
            slices.iter().map(|it| hal::BufferBinding::new_unchecked(&*it.buffer.raw, it.offset, binding(it)));
        let entry = |(resource_index, binding)| hal::BindGroupEntry { binding, resource_index, count: 1 };
        let desc = hal::BindGroupDescriptor {
            label: None,
            layout: &*pipeline.group_layout.raw,
            buffers: &Vec::from_iter(buffers),
            entries: &Vec::from_iter((0..).zip(pipeline.bindings.bindings()).map(entry)),
            samplers: &[],
            textures: &[],
            acceleration_structures: &[],
            external_textures: &[],
        };
        // SAFETY: there is a slice for each binding, and each lies in its buffer.
        let raw = self
            .own(unsafe { self.device.create_bind_group(&desc) }.map_err(failure)?, hal::Device::destroy_bind_group);
        let mut buffers = slices.iter().map(|slice| slice.buffer.clone());
        let uniform = if pipeline.bindings.has_immediates { None } else { buffers.next() };
        Ok(Group { raw, uniform, views: buffers.collect(), _layout: pipeline.group_layout.clone() })
    }

    fn queries(self: &Arc<Self>, pairs: u32) -> Result<Queries> {
        let desc = wgt::QuerySetDescriptor { label: None, ty: wgt::QueryType::Timestamp, count: 2 * pairs };
        // SAFETY: only a device that has timestamps is asked.
        Ok(self.own(unsafe { self.device.create_query_set(&desc) }.map_err(failure)?, hal::Device::destroy_query_set))
    }

    fn commands(self: &Arc<Self>, _: Usage) -> Result<Commands> {
        Commands::new(self)
    }

    unsafe fn submit(&self, commands: &[&Commands], _: Option<(&Signal, bool)>) -> Result<u64> {
        let buffers = Vec::from_iter(commands.iter().filter_map(|commands| commands.ended.as_ref()));
        let value = self.last.fetch_add(1, Ordering::Relaxed) + 1;
        // SAFETY: the caller keeps the objects, and the fence's values rise.
        unsafe { self.queue.submit(&buffers, &[], (&self.fence, value)) }.map(|()| value).map_err(failure)
    }

    fn completed(&self) -> Result<u64> {
        // SAFETY: the fence is the device's.
        unsafe { self.device.get_fence_value(&self.fence) }.map_err(failure)
    }

    fn wait(&self, value: u64, timeout: Duration) -> Result<()> {
        // SAFETY: the fence is the device's, and a submission has that value.
        unsafe { self.device.wait(&self.fence, value, Some(timeout)) }.map(drop).map_err(failure)
    }
}

impl Platform for Hal {
    fn interop(gpu: &Gpu<Self>) -> &dyn Interop {
        gpu
    }
}

impl Interop for Gpu<Hal> {}
