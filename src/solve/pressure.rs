//! Fusion pressure: a continuous relaxation of the choice to fuse or not.
//!
//! Each candidate has a target p in [0, 1], and follows a ramp toward it from x = 0: for s = 1..=steps,
//! x += min(dt, 1) * (p * s / steps - x). Every step is a mean of two values in [0, 1], so x stays there and is linear
//! in p. The recurrence therefore runs once, for p = 1, and scales every target.

use crate::error::{Result, bail};

/// Far more than the relaxation needs, and still quick.
const MAX_STEPS: u32 = 1 << 24;

/// What was measured beside the costs. A missing slice counts as zeros.
#[derive(Clone, Copy, Debug, Default)]
pub struct Telemetry<'a> {
    /// For each candidate, the share of its launched invocations or workgroups that have work.
    pub frontier_density: Option<&'a [f64]>,
    /// For each candidate, the bytes that are read back from it.
    pub readback_bytes: Option<&'a [u64]>,
    /// The cost of one launch.
    pub launch_overhead_ns: f64,
}

/// Writes each candidate's pressure, in [0, 1]. A refused call leaves `pressure` as it was.
pub fn fusion_pressure(
    cost_ns: &[f64],
    telemetry: Option<Telemetry>,
    steps: u32,
    dt: f64,
    pressure: &mut [f64],
) -> Result<()> {
    check(cost_ns, telemetry.unwrap_or_default(), dt, pressure.len())?;
    if steps > MAX_STEPS {
        bail!(Argument, "`steps` is {steps}; pass at most {MAX_STEPS}");
    }
    let gain = (1..=steps).fold(0.0, |x, step| x + dt.min(1.0) * (f64::from(step) / f64::from(steps) - x));
    let most_cost = cost_ns.iter().copied().fold(0.0, f64::max);
    let Some(Telemetry { frontier_density, readback_bytes, launch_overhead_ns: overhead }) = telemetry else {
        pressure.iter_mut().zip(cost_ns).for_each(|(out, &cost)| *out = gain * share(cost, most_cost));
        return Ok(());
    };
    let most_bytes = readback_bytes.into_iter().flatten().max().map_or(0.0, |&bytes| bytes as f64);
    if most_cost == 0.0 && most_bytes == 0.0 && overhead == 0.0 {
        pressure.fill(0.0);
        return Ok(());
    }
    for (index, (out, &cost)) in pressure.iter_mut().zip(cost_ns).enumerate() {
        let c = share(cost, most_cost);
        let f = frontier_density.map_or(0.0, |density| density[index]);
        let r = readback_bytes.map_or(0.0, |bytes| share(bytes[index] as f64, most_bytes));
        // This is overhead / (overhead + cost), without a sum that can overflow.
        let l = if overhead == 0.0 { 0.0 } else { 1.0 / (1.0 + cost / overhead) };
        *out = gain * (0.55 * c * (0.65 + 0.35 * f) + 0.25 * r + 0.15 * l + 0.05 * f).clamp(0.0, 1.0);
    }
    Ok(())
}

/// Divides each time, because the reciprocal of a subnormal maximum is infinite.
fn share(part: f64, most: f64) -> f64 {
    if part == 0.0 { 0.0 } else { part / most }
}

fn check(cost_ns: &[f64], telemetry: Telemetry, dt: f64, outputs: usize) -> Result<()> {
    let Telemetry { frontier_density, readback_bytes, launch_overhead_ns } = telemetry;
    let count = cost_ns.len();
    for (name, length) in [
        ("pressure", Some(outputs)),
        ("frontier_density", frontier_density.map(<[_]>::len)),
        ("readback_bytes", readback_bytes.map(<[_]>::len)),
    ] {
        super::one_each(name, length.unwrap_or(count), count, "cost")?;
    }
    let is_amount = |value: f64| value.is_finite() && value >= 0.0;
    for (name, value) in [("dt", dt), ("launch_overhead_ns", launch_overhead_ns)] {
        if !is_amount(value) {
            bail!(Argument, "`{name}` is {value:?}; pass a finite number that is not negative");
        }
    }
    if let Some((index, cost)) = cost_ns.iter().enumerate().find(|&(_, &cost)| !is_amount(cost)) {
        bail!(Argument, "`cost_ns[{index}]` is {cost:?}; pass a finite number that is not negative");
    }
    let mut densities = frontier_density.into_iter().flatten().enumerate();
    if let Some((index, density)) = densities.find(|&(_, density)| !(0.0..=1.0).contains(density)) {
        bail!(Argument, "`frontier_density[{index}]` is {density:?}; pass a share from 0 to 1");
    }
    Ok(())
}
