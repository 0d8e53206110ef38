//! Drivers: a device and its queue, implemented on CUDA and on the graphics APIs.

mod bulk;
pub mod cache;
mod cuda;
mod device;
mod engine;
mod exit;
#[cfg(test)]
pub mod faulty;
mod images;
mod interop;
mod select;
mod staging;
#[cfg(test)]
mod tests;
mod threads;
mod wait;
mod wgpu;

#[cfg(feature = "fuzzing")]
pub use cuda::fuzzing;
pub use device::*;
pub use engine::{CommandBuffer, Engine, VulkanCard, VulkanDevice, VulkanImage, VulkanQueue, VulkanRange};
pub use exit::{enter_drivers, watch_for_exit};
pub use images::{ImageView, Images};
pub use interop::{Export, Interop, Signal, Timeline, descriptor};
pub use select::{all_devices, devices_of, open, select};
pub use staging::{Ledger, Need};
pub use threads::{Task, is_low_priority, on_driver_thread};
pub use wgpu::{adopt, vulkan_needs};
