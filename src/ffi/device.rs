//! The machine's devices.

use std::ffi::c_char;

use naga::valid::Capabilities;

use super::arguments::{output, write_sized};
use super::boundary::boundary;
use super::types::*;
use crate::backend::{Backend, DeviceInfo, DeviceKind, all_devices, devices_of, on_driver_thread};
use crate::error::{Result, bail, start_of};

/// Back end: NVIDIA's driver, with NVRTC.
pub const SINTER_BACKEND_CUDA: u32 = 1;
/// Back end: Vulkan, Metal or Direct3D 12, through wgpu.
pub const SINTER_BACKEND_WGPU: u32 = 2;

/// Device kind: a GPU with memory of its own.
pub const SINTER_DEVICE_DISCRETE: u32 = 1;
/// Device kind: a GPU that shares the host's memory, or is virtual.
pub const SINTER_DEVICE_INTEGRATED: u32 = 2;
/// Device kind: a driver that runs on the CPU.
pub const SINTER_DEVICE_SOFTWARE: u32 = 3;

/// Device feature: `f16`.
pub const SINTER_FEATURE_F16: u32 = 1;
/// Device feature: `f64`.
pub const SINTER_FEATURE_F64: u32 = 2;
/// Device feature: `i16` and `u16`.
pub const SINTER_FEATURE_INT16: u32 = 4;
/// Device feature: `i64` and `u64`.
pub const SINTER_FEATURE_INT64: u32 = 8;
/// Device feature: every operation on `atomic<i64>` and `atomic<u64>`.
pub const SINTER_FEATURE_INT64_ATOMICS: u32 = 16;
/// Device feature: `atomic<f32>`.
pub const SINTER_FEATURE_F32_ATOMICS: u32 = 32;
/// Device feature: subgroup built-ins.
pub const SINTER_FEATURE_SUBGROUPS: u32 = 64;

/// The description of a device.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct sinter_device_info {
    /// Set this to `sizeof(sinter_device_info)` before the call.
    pub struct_size: u32,
    /// A `SINTER_BACKEND_*`.
    pub backend: u32,
    /// A `SINTER_DEVICE_*`.
    pub kind: u32,
    /// `SINTER_FEATURE_*` bits.
    pub features: u32,
    /// How a device list names it, such as `"cuda:0"`.
    pub id: [c_char; 16],
    /// The driver's name for it, ending with a NUL.
    pub name: [c_char; 256],
    /// Its memory in bytes, or 0 where the driver does not tell.
    pub memory_size: u64,
    /// The largest buffer, in bytes.
    pub max_buffer_size: u64,
    /// The largest range that a kernel can be given, in bytes.
    pub max_binding_size: u64,
    /// The largest `@workgroup_size`, per dimension.
    pub max_workgroup_size: [u32; 3],
    /// The most invocations in a workgroup.
    pub max_workgroup_invocations: u32,
    /// The most bytes of `workgroup` variables in a kernel.
    pub max_workgroup_memory: u64,
    /// The UUID that CUDA and Vulkan both know the card by, or zeros.
    pub uuid: [u8; 16],
}

const FEATURES: [(Capabilities, u32); 7] = [
    (Capabilities::SHADER_FLOAT16, SINTER_FEATURE_F16),
    (Capabilities::FLOAT64, SINTER_FEATURE_F64),
    (Capabilities::SHADER_INT16, SINTER_FEATURE_INT16),
    (Capabilities::SHADER_INT64, SINTER_FEATURE_INT64),
    (Capabilities::SHADER_INT64_ATOMIC_ALL_OPS, SINTER_FEATURE_INT64_ATOMICS),
    (Capabilities::SHADER_FLOAT32_ATOMIC, SINTER_FEATURE_F32_ATOMICS),
    (Capabilities::SUBGROUP, SINTER_FEATURE_SUBGROUPS),
];

/// The first call loads the drivers, which takes more stack than an engine's worker may have.
fn machine_devices() -> Result<Vec<DeviceInfo>> {
    on_driver_thread(|| Ok(all_devices().cloned().collect()))
}

/// As many whole characters as fit before a NUL.
fn characters<const N: usize>(text: &str) -> [c_char; N] {
    let bytes = start_of(text, N - 1).as_bytes();
    std::array::from_fn(|index| bytes.get(index).map_or(0, |&byte| byte as c_char))
}

pub(super) unsafe fn write_device_info(devices: &[DeviceInfo], index: u32, out: *mut sinter_device_info) -> Result<()> {
    let Some(device @ DeviceInfo { target, .. }) = devices.get(index as usize) else {
        bail!(Argument, "there is no device {index} among {}; use a lower index", devices.len());
    };
    let info = sinter_device_info {
        struct_size: 0,
        backend: if device.backend == Backend::Cuda { SINTER_BACKEND_CUDA } else { SINTER_BACKEND_WGPU },
        kind: match device.kind {
            DeviceKind::Discrete => SINTER_DEVICE_DISCRETE,
            DeviceKind::Integrated => SINTER_DEVICE_INTEGRATED,
            DeviceKind::Software => SINTER_DEVICE_SOFTWARE,
        },
        features: FEATURES.iter().filter(|(feature, _)| target.features.contains(*feature)).map(|(_, bit)| bit).sum(),
        id: characters(&device.id()),
        name: characters(&device.name),
        memory_size: device.memory,
        max_buffer_size: target.max_buffer_size,
        max_binding_size: target.max_binding_size,
        max_workgroup_size: target.max_workgroup_size,
        max_workgroup_invocations: target.max_invocations,
        max_workgroup_memory: target.max_workgroup_memory.into(),
        uuid: device.uuid,
    };
    // SAFETY: passed on from the caller.
    unsafe { write_sized(out, "sinter_device_info", info) }
}

/// Gives the number of devices on this machine, which may be 0. A card that both back ends see counts twice.
///
/// The first call loads the drivers. The list does not change afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_device_count(count: *mut u32) -> sinter_status {
    boundary("sinter_device_count", || {
        // SAFETY: the header's rule for pointers.
        unsafe { output(count, "count")? }.write(machine_devices()?.len() as u32);
        Ok(())
    })
}

/// Describes one of the machine's devices. They are numbered from 0, CUDA's first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_device_get_info(index: u32, info: *mut sinter_device_info) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_device_get_info", || unsafe { write_device_info(&machine_devices()?, index, info) })
}

/// Checks that a `SINTER_BACKEND_*` has a device.
///
/// Returns `SINTER_ERROR_NO_DEVICE` if it has none, and `sinter_last_error` then says why.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_backend_check(backend: u32) -> sinter_status {
    boundary("sinter_backend_check", || match backend {
        SINTER_BACKEND_CUDA => on_driver_thread(|| devices_of(Backend::Cuda).map(drop)),
        SINTER_BACKEND_WGPU => on_driver_thread(|| devices_of(Backend::Wgpu).map(drop)),
        _ => bail!(Argument, "there is no back end {backend}; pass SINTER_BACKEND_CUDA or SINTER_BACKEND_WGPU"),
    })
}
