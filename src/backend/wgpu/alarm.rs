//! The word that a program sets when lavapipe has ended one of its loops early. lavapipe's memory is the host's, so
//! the word is read where it lies.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use wgpu::{Buffer, BufferDescriptor, BufferUsages, Device};

pub const MESSAGE: &str = "a kernel's loops came to more than 65535 turns in one subgroup, and lavapipe ends loops there, \
    so results are wrong; spread the work over more invocations or dispatches, or use a GPU";

pub struct Alarm {
    pub buffer: Buffer,
    word: NonNull<AtomicU32>,
}

// SAFETY: the word is an atomic, in memory that the buffer keeps.
unsafe impl Send for Alarm {}
// SAFETY: as above.
unsafe impl Sync for Alarm {}

impl Alarm {
    pub fn new(device: &Device) -> Option<Self> {
        let usage = BufferUsages::STORAGE | BufferUsages::MAP_READ;
        let buffer = device.create_buffer(&BufferDescriptor {
            label: Some("alarm"),
            size: 16,
            usage,
            mapped_at_creation: false,
        });
        let alarm = Self { word: map(device, &buffer)?.cast(), buffer };
        alarm.word().store(0, Ordering::Release);
        Some(alarm)
    }

    fn word(&self) -> &AtomicU32 {
        // SAFETY: the mapping is aligned, and lasts as long as the buffer.
        unsafe { self.word.as_ref() }
    }

    pub fn is_set(&self) -> bool {
        self.word().load(Ordering::Acquire) != 0
    }
}

/// wgpu lets no kernel use a buffer that it knows to be mapped.
#[cfg(not(target_vendor = "apple"))]
fn map(device: &Device, buffer: &Buffer) -> Option<NonNull<u8>> {
    use wgpu::hal::{Device as _, api::Vulkan};
    // SAFETY: the buffer is of this device, is mappable, and is never mapped or unmapped through wgpu.
    unsafe {
        device.as_hal::<Vulkan>()?.map_buffer(&*buffer.as_hal::<Vulkan>()?, 0..16).ok().map(|mapping| mapping.ptr)
    }
}

#[cfg(target_vendor = "apple")]
fn map(_: &Device, _: &Buffer) -> Option<NonNull<u8>> {
    None
}
