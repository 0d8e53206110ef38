//! Gives a frame's buffers room on a device.

use std::ops::Range;
use std::sync::Arc;

use super::memory::block_size;
use super::replicas::Replica;
use super::storage::{Storage, even_share};
use crate::error::{Result, bail};
use crate::plan::{Span, Spread};
use crate::reserve::{refill, try_list_of};
use crate::runtime::build::prepare::Frame;
use crate::runtime::order::lines::Lines;
use crate::runtime::pool::Pool;

const WHAT: &str = "the places of the frame's buffers";

/// Where a frame's buffers are on one device. The lists go by the buffers' numbers.
#[derive(Default)]
pub struct Site {
    replicas: Vec<Option<Arc<Replica>>>,
    /// What the planner is told of each replica.
    pub heaps: Vec<usize>,
    pub held: Vec<Range<u64>>,
}

/// For each buffer that the shares planned for a device name, the bytes that it must have room for.
fn hulls(frame: &Frame, spread: &Spread, device: usize) -> Result<Vec<Span>> {
    let mut hulls = Vec::new();
    refill(&mut hulls, frame.buffers.len(), None::<Span>, WHAT)?;
    for &span in spread.shares.iter().filter(|it| spread.lanes[it.lane].device == device).flat_map(|it| &it.holds) {
        let hull = &mut hulls[span.buffer as usize];
        *hull = Some(hull.map_or(span, |hull| hull.hull(span)));
    }
    try_list_of(hulls.into_iter().flatten(), WHAT)
}

/// Refuses a frame whose buffers alone are over a device's budget.
pub fn check_budgets(pool: &Pool, frame: &Frame) -> Result<()> {
    for (device, open) in pool.open_devices().iter().enumerate() {
        let (Some(budget), Ok(spread)) = (open.arenas.usage().budget, &frame.spreads[0]) else { continue };
        let total = hulls(frame, spread, device)?.iter().fold(0u64, |sum, it| sum.saturating_add(block_size(it.size)));
        if total > budget {
            bail!(
                Memory,
                "its buffers take {total} bytes on {}, and the budget is {budget}; use several plans, or raise the budget",
                open.info()
            );
        }
    }
    Ok(())
}

impl Site {
    /// Makes room for the shares that are planned for a device.
    pub fn new(pool: &Pool, frame: &Frame, spread: &Spread, device: usize) -> Result<Self> {
        let (mut site, mut hulls) = (Self::default(), hulls(frame, spread, device)?);
        refill(&mut site.replicas, frame.buffers.len(), None, WHAT)?;
        refill(&mut site.heaps, frame.buffers.len(), 0, WHAT)?;
        refill(&mut site.held, frame.buffers.len(), 0..0, WHAT)?;
        if pool.open_devices()[device].arenas.usage().budget.is_some() {
            // Large buffers go first, since an arena takes what room there is.
            hulls.sort_unstable_by_key(|span| std::cmp::Reverse(span.size));
        }
        let lines = &mut pool.queue().lines;
        for span in hulls {
            site.set(span.buffer, room_for(lines, &frame.buffers[span.buffer as usize], device, span)?);
        }
        Ok(site)
    }

    /// Whether the device has room for a span of a share that might move there, or can easily spare it.
    pub fn offer(&mut self, pool: &Pool, frame: &Frame, device: usize, span: Span) -> bool {
        let buffer = span.buffer as usize;
        if self.replicas[buffer].is_none()
            && let Some(replica) = whole(&mut pool.queue().lines, &frame.buffers[buffer], device)
        {
            self.set(span.buffer, replica);
        }
        let held = &self.held[buffer];
        self.replicas[buffer].is_some() && (span.size == 0 || held.start <= span.offset && span.end() <= held.end)
    }

    pub fn replica(&self, buffer: u32) -> &Arc<Replica> {
        self.replicas[buffer as usize].as_ref().expect("a share is linked only where its buffers have room")
    }

    pub fn is_empty(&self) -> bool {
        self.replicas.iter().all(Option::is_none)
    }

    fn set(&mut self, buffer: u32, replica: Arc<Replica>) {
        let buffer = buffer as usize;
        (self.heaps[buffer], self.held[buffer]) = (replica.block.heap.raw.id(), replica.bytes.clone());
        self.replicas[buffer] = Some(replica);
    }
}

/// A replica of a whole buffer, if the device has one or can easily spare the room.
fn whole(lines: &mut Lines, storage: &Storage, device: usize) -> Option<Arc<Replica>> {
    let open = &lines.devices[device];
    let is_cheap = storage.size <= open.target().max_buffer_size.min(open.free() / 2);
    let exists = storage.replicas.lock().find(device, &storage.words()).is_some();
    (exists || is_cheap).then(|| storage.provide(lines, device, storage.words()).ok()).flatten()
}

/// A replica with room for `span`, and for more if a later write or plan is likely to want it.
fn room_for(lines: &mut Lines, storage: &Storage, device: usize, span: Span) -> Result<Arc<Replica>> {
    if lines.devices.len() == 1 {
        return storage.provide(lines, device, storage.words());
    }
    let (share, words) = (even_share(storage.size, device, lines.devices.len()), span.words());
    let is_inside = span.size > 0 && share.start <= words.offset && words.end() <= share.end;
    let bytes = if is_inside { share } else { words.offset..words.end() };
    whole(lines, storage, device).map_or_else(|| storage.provide(lines, device, bytes), Ok)
}
