//! A pool's memory budgets and figures, and the calls that may need a whole budget to themselves.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::core::Core;
use crate::backend::Trim;
use crate::error::{ErrorKind, Result, bail};
use crate::runtime::device::any_is_loading;
use crate::runtime::residency::Storage;

/// How long a call that needs the whole budget waits for other threads to let go of the plans that they are submitting.
/// Lowering a budget waits as long for the device to finish with the memory that is to go.
const PATIENCE: Duration = Duration::from_secs(1);

/// What a pool holds of one device's memory, and of the host's for it. All are bytes but the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryStats {
    /// The limit on `allocated`, if there is one.
    pub budget: Option<u64>,
    /// Allocated from the device.
    pub allocated: u64,
    /// The most that `allocated` has been.
    pub peak_allocated: u64,
    /// The part of `allocated` that buffers and plans are using.
    pub used: u64,
    /// Cold buffers that are on the host.
    pub evicted: u64,
    /// The limit on `staging`.
    pub staging_budget: u64,
    /// Host memory for transfers: writes on their way, results, and blocks that are kept for the next.
    pub staging: u64,
    /// The most that `staging` has been.
    pub peak_staging: u64,
    /// How often a buffer has been moved to the host.
    pub evictions: u64,
}

/// Tries again for a while if memory runs out. Calls that wait for a load keep their plans, so that time does not
/// count.
fn patiently<T>(context: &Core, attempt: impl Fn() -> Result<T>) -> Result<T> {
    let mut start = Instant::now();
    loop {
        match attempt() {
            Err(fault) if fault.kind == ErrorKind::Memory && start.elapsed() < PATIENCE => {
                thread::sleep((start.elapsed() / 2).max(Duration::from_micros(100)));
                start = if any_is_loading(&context.devices) { Instant::now() } else { start };
            }
            outcome => return outcome,
        }
    }
}

/// The figures of one of the pool's devices.
pub fn memory_stats(context: &Core, device: u32) -> Result<MemoryStats> {
    let open = context.device(device)?;
    let (usage, [staging_budget, staging, peak_staging]) =
        (open.arenas.usage(), open.driver.queue().staging().figures());
    Ok(MemoryStats {
        budget: usage.budget,
        allocated: usage.reserved,
        peak_allocated: usage.peak,
        used: usage.taken,
        evicted: open.host_arenas.usage().taken,
        staging_budget,
        staging,
        peak_staging,
        evictions: context.queue.lock().residency().evictions[open.number],
    })
}

/// Sets a device's budget, and evicts until it is met. If it cannot be, the old one stays.
pub fn set_memory_budget(context: &Core, device: u32, budget: Option<u64>) -> Result<()> {
    let (open, alone) = (context.device(device)?, context.allocating.write());
    let before = open.arenas.usage().budget;
    open.arenas.set_budget(budget);
    let outcome = patiently(context, || {
        if !evict_until(context, open.number, || open.arenas.trim())? {
            bail!(
                Memory,
                "{} has {} bytes that cannot move, which is over the budget of {}; release shared buffers and \
                 measured runs first",
                open.info(),
                open.arenas.usage().reserved,
                budget.unwrap_or(0)
            );
        }
        Ok(())
    });
    outcome.inspect_err(|_| open.arenas.set_budget(before))?;
    drop(alone);
    if budget.unwrap_or(u64::MAX) < before.unwrap_or(u64::MAX) {
        // The budget holds even if this fails, and the upkeep tries again.
        let flushed = context.queue.lock().residency().queues[open.number].release_freed_heaps();
        _ = flushed.and_then(|()| open.driver.trim(Trim::All { patience: PATIENCE }));
    }
    Ok(())
}

/// Evicts until `is_enough`, and tells whether it is.
fn evict_until(context: &Core, device: usize, is_enough: impl Fn() -> bool) -> Result<bool> {
    context.tracer.begin_call();
    let mut queue = context.queue.lock();
    queue.advance();
    queue.residency().evict_until(device, is_enough)
}

/// Runs `make`, which takes memory for `buffers`. If a budget is in the way, that may be because other threads are
/// making things too, or because what is there lies scattered. So it then gets a second try on empty devices.
pub fn within_budget<T>(context: &Core, buffers: &[Arc<Storage>], make: impl Fn() -> Result<T>) -> Result<T> {
    let budgeted = || (0..context.devices.len()).filter(|&it| context.devices[it].arenas.usage().budget.is_some());
    let together = context.allocating.read_recursive();
    if budgeted().next().is_none() {
        return make();
    }
    let mut queue = context.queue.lock();
    buffers.iter().for_each(|storage| queue.residency().lru.touch(&storage.used));
    drop(queue);
    match make() {
        Err(fault) if fault.kind == ErrorKind::Memory => drop(together),
        outcome => return outcome,
    }
    let _alone = context.allocating.write();
    patiently(context, || {
        for device in budgeted() {
            let arenas = &context.devices[device].arenas;
            evict_until(context, device, || arenas.trim() && arenas.usage().reserved == 0)?;
        }
        make()
    })
}
