//! The back end that users call `wgpu`: Vulkan, Metal and Direct3D 12.
//!
//! Everything above [`api`] is written once. It has two implementations: [`vulkan`] calls Vulkan itself, since wgpu's
//! encoders can neither be submitted twice nor record into another's command buffer, and `hal` has wgpu's lowest layer
//! drive the other two.
//!
//! Each launch has one bind group, with a storage buffer for each view. Its parameters are immediates where they fit,
//! and else a uniform at a dynamic offset.

mod alarm;
mod api;
mod bind;
mod command;
mod device;
#[cfg(any(windows, target_vendor = "apple", test))]
mod hal;
mod jit;
mod job;
mod once;
mod queue;
mod recorded;
mod replay;
mod staging;
mod submit;
#[cfg(test)]
mod tests;
mod transfer;
mod vulkan;

use std::sync::LazyLock;

pub use vulkan::{adopt, observe_semaphore, vulkan_needs};

use super::{Device, DeviceInfo, Settings};
use crate::error::{Result, bail};

/// What an API has found, best first, and how to open one of those.
type Found = (Vec<DeviceInfo>, fn(&DeviceInfo, &Settings) -> Result<Box<dyn Device>>);

/// A GPU that two APIs see is to be listed once, so only the first API that has any device counts.
static FOUND: LazyLock<Option<Found>> = LazyLock::new(|| {
    let apis: &[fn() -> Found] = &[
        #[cfg(target_vendor = "apple")]
        || (hal::enumerate(), hal::open),
        || (vulkan::enumerate(), vulkan::open),
        #[cfg(windows)]
        || (hal::enumerate(), hal::open),
    ];
    apis.iter().map(|find| find()).find(|(devices, _)| !devices.is_empty())
});

fn found() -> Result<&'static Found> {
    match &*FOUND {
        Some(found) => Ok(found),
        None => bail!(
            NoDevice,
            "no Vulkan, Metal or Direct3D 12 adapter was found; install the GPU's driver and the Vulkan loader \
             (libvulkan1), or mesa-vulkan-drivers for a software adapter"
        ),
    }
}

pub fn enumerate() -> Result<Vec<DeviceInfo>> {
    Ok(found()?.0.clone())
}

/// Opens a device that [`enumerate`] listed.
pub fn open(info: &DeviceInfo, settings: &Settings) -> Result<Box<dyn Device>> {
    found()?.1(info, settings)
}

/// The first device as the code for Metal and Direct3D 12 drives it, which in tests is on Vulkan wherever those are not.
#[cfg(test)]
pub fn open_through_hal(settings: &Settings) -> Option<Box<dyn Device>> {
    // The test destroys the device, in which NVIDIA's driver can deadlock with the other tests' threads.
    hal::enumerate()
        .iter()
        .find(|info| info.kind == super::DeviceKind::Software)
        .map(|info| hal::open(info, settings).unwrap())
}
