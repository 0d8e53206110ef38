//! Stands in for `vulkan` where wgpu is built without it.

use std::ptr::NonNull;

use wgpu::{Adapter, Buffer, Device, DeviceDescriptor, Queue};

pub fn memory(_: &Adapter) -> Option<u64> {
    None
}

pub fn units(_: &Adapter) -> Option<u32> {
    None
}

pub fn uuid(_: &Adapter) -> Option<[u8; 16]> {
    None
}

pub fn open_extended(_: &Adapter, _: &DeviceDescriptor<'_>) -> Option<(Device, Queue)> {
    None
}

pub fn map(_: &Device, _: &Buffer) -> Option<NonNull<u8>> {
    None
}

pub fn host_buffer(_: &Device, _: &str, _: u64) -> Option<(Buffer, NonNull<u8>)> {
    None
}
