//! `sinter_partition`.

use std::ffi::c_char;

use bytemuck::{Pod, Zeroable, cast_slice};

use super::arguments::{
    addresses, descriptor, descriptors, label, labelled, output_slice, slice, struct_size, write_sized,
};
use super::boundary::boundary;
use super::types::*;
use crate::solve::{PartitionOptions, PartitionStats, partition};

/// Partition flag: take the items by falling cost and then by rising id, and give each to the device with the least
/// load, or to the lowest id among equals. Speeds then count only in the stats.
pub const SINTER_PARTITION_GREEDY: u64 = 1;

/// A device, and the work that it has already.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct sinter_device_load {
    /// Any number that no other device has.
    pub id: u64,
    /// The cost of the work in its queue.
    pub queued_cost: u64,
    /// The cost that it gets through in a unit of time: finite and positive. 0 means 1.
    pub speed: f64,
}

/// A piece of work that can run on any device.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct sinter_work_item {
    /// Any number that no other item has.
    pub id: u64,
    /// At least 1.
    pub cost: u64,
}

/// The devices and the work for `sinter_partition`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_partition_desc {
    /// `sizeof(sinter_partition_desc)`.
    pub struct_size: u32,
    /// Zero.
    pub reserved: u32,
    /// `SINTER_PARTITION_*` bits.
    pub flags: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// `device_count` devices.
    pub devices: *const sinter_device_load,
    /// At least 1.
    pub device_count: usize,
    /// `item_count` items.
    pub items: *const sinter_work_item,
    /// The length of `items`.
    pub item_count: usize,
}

/// How good a partition is. A device's time is its load, with what was queued, over its speed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_partition_stats {
    /// Set this to `sizeof(sinter_partition_stats)` before the call.
    pub struct_size: u32,
    /// Set to zero.
    pub reserved: u32,
    /// The longest time of any device.
    pub makespan: f64,
    /// No partition has a makespan below this.
    pub lower_bound: f64,
}

descriptors! {
    sinter_partition_desc: flags SINTER_PARTITION_GREEDY, reserved;
}

/// Assigns items to devices so that the last device finishes early. Opens no device.
///
/// By default a bounded search improves on `SINTER_PARTITION_GREEDY`, and is never worse. The same input always gives
/// the same result. `device_index_of_item` has room for `desc->item_count` indices into `desc->devices`, and overlaps
/// no input. `stats` may be NULL.
///
/// Returns `SINTER_ERROR_ARGUMENT` for no devices, a duplicate id, a cost of zero, a bad speed or an overflowing load.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_partition(
    desc: *const sinter_partition_desc,
    device_index_of_item: *mut u32,
    stats: *mut sinter_partition_stats,
) -> sinter_status {
    const STATS: &str = "sinter_partition_stats";
    // SAFETY: the header's rule for pointers.
    boundary("sinter_partition", || unsafe {
        let desc = descriptor(desc)?;
        labelled(&label(desc.label), || {
            let devices = slice(desc.devices, desc.device_count, "devices")?;
            let items = slice(desc.items, desc.item_count, "items")?;
            let inputs = [("devices", addresses(devices)), ("items", addresses(items))];
            let chosen = output_slice(device_index_of_item, items.len(), "device_index_of_item", &inputs)?;
            if !stats.is_null() {
                struct_size(stats, STATS)?;
            }
            let options = PartitionOptions { greedy: desc.flags & SINTER_PARTITION_GREEDY != 0, able: None };
            let PartitionStats { makespan, lower_bound } =
                partition(cast_slice(devices), cast_slice(items), options, chosen)?;
            if !stats.is_null() {
                write_sized(stats, STATS, sinter_partition_stats { makespan, lower_bound, ..Default::default() })?;
            }
            Ok(())
        })
    })
}
