//! `sinter_fusion_pressure`.

use std::ffi::c_char;

use super::arguments::{addresses, descriptor, descriptors, label, labelled, optional_slice, output_slice, slice};
use super::boundary::boundary;
use super::types::*;
use crate::solve::{Telemetry, fusion_pressure};

/// The candidates for `sinter_fusion_pressure`.
///
/// The last three fields are telemetry. If all are zero, only the costs count. Otherwise a NULL array counts as zeros.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_pressure_desc {
    /// `sizeof(sinter_pressure_desc)`.
    pub struct_size: u32,
    /// The number of steps of the relaxation. With none, every pressure is 0.
    pub steps: u32,
    /// Zero.
    pub flags: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// `count` costs, finite and not negative.
    pub cost_ns: *const f64,
    /// The number of candidates.
    pub count: usize,
    /// The size of a step, finite and not negative. More than 1 counts as 1.
    pub dt: f64,
    /// NULL, or `count` shares from 0 to 1: how many of the launched invocations or workgroups have work.
    pub frontier_density: *const f64,
    /// NULL, or `count` numbers of bytes that are read back.
    pub readback_bytes: *const u64,
    /// The cost of one launch, finite and not negative.
    pub launch_overhead_ns: f64,
}

descriptors! {
    sinter_pressure_desc: flags 0;
}

/// Says how strongly each candidate asks to be fused, from 0 to 1. Needs no device.
///
/// `pressure` has room for `desc->count` numbers, and overlaps no input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_fusion_pressure(
    desc: *const sinter_pressure_desc,
    pressure: *mut f64,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_fusion_pressure", || unsafe {
        let desc = descriptor(desc)?;
        labelled(&label(desc.label), || {
            let costs = slice(desc.cost_ns, desc.count, "cost_ns")?;
            let frontier_density = optional_slice(desc.frontier_density, desc.count, "frontier_density")?;
            let readback_bytes = optional_slice(desc.readback_bytes, desc.count, "readback_bytes")?;
            let launch_overhead_ns = desc.launch_overhead_ns;
            let telemetry = (frontier_density.is_some() || readback_bytes.is_some() || launch_overhead_ns != 0.0)
                .then_some(Telemetry { frontier_density, readback_bytes, launch_overhead_ns });
            let inputs = [
                ("cost_ns", addresses(costs)),
                ("frontier_density", addresses(frontier_density.unwrap_or_default())),
                ("readback_bytes", addresses(readback_bytes.unwrap_or_default())),
            ];
            let pressure = output_slice(pressure, desc.count, "pressure", &inputs)?;
            fusion_pressure(costs, telemetry, desc.steps, desc.dt, pressure)
        })
    })
}
