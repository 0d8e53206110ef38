//! Gives a divided frame's buffers room: where its subgraphs are planned, and where their shards may move later.

use std::sync::Arc;

use super::spread::Division;
use super::writes::even_share;
use crate::error::Result;
use crate::order::Order;
use crate::plan::{ShardLoad, Span};
use crate::runtime::exec::Frame;
use crate::runtime::residency::{Allocator, Replica, Residency, ResidencySet, Storage};
use crate::solve::bits;

/// To how many other devices a shard may move. Each costs an executable for each of its subgraphs.
const MOST_ALTERNATIVES: usize = 3;

/// A replica of a whole buffer, if the device has one or can easily spare the room.
fn whole_replica(residency: &mut Residency, storage: &Storage, device: usize) -> Option<Arc<Replica>> {
    let open = &residency.devices[device];
    let is_cheap = storage.size <= open.target().max_buffer_size.min(open.free() / 2);
    let exists = storage.replicas.lock().find(device, &storage.words()).is_some();
    (exists || is_cheap).then(|| residency.make_resident(storage, device, storage.words()).ok()).flatten()
}

/// Makes room for the subgraphs that are planned for a device, and for more if a later write or plan is likely to want
/// it.
pub fn planned_set(
    allocator: Allocator<'_>,
    frame: &Frame,
    division: &Division,
    device: usize,
) -> Result<ResidencySet> {
    let spans = division.resident_on(frame, device);
    ResidencySet::new(allocator, device, &frame.buffers, spans, |residency, storage, span| {
        let (subgraph, words) = (even_share(storage.size, device, residency.devices.len()), span.words());
        let is_inside = span.size > 0 && subgraph.start <= words.offset && words.end() <= subgraph.end;
        let bytes = if is_inside { subgraph } else { words.offset..words.end() };
        whole_replica(residency, storage, device).map_or_else(|| residency.make_resident(storage, device, bytes), Ok)
    })
}

/// Whether a set has room for a span of a subgraph that might move to its device, or can easily be given it.
fn try_to_cover(allocator: Allocator<'_>, frame: &Frame, set: &mut ResidencySet, span: Span) -> bool {
    if !set.contains(span.buffer)
        && let Some(replica) = whole_replica(&mut allocator.lock(), &frame.buffers[span.buffer as usize], set.device)
    {
        set.insert(span.buffer, replica);
    }
    let held = &set.held[span.buffer as usize];
    set.contains(span.buffer) && (span.size == 0 || held.start <= span.offset && span.end() <= held.end)
}

/// The devices that a shard may move to.
pub fn alternatives(shard: ShardLoad) -> impl Iterator<Item = usize> {
    bits(shard.able).filter(move |&device| device != shard.device)
}

/// Each shard's load, and where it may move: to the nearest of the devices that the plan uses anyway, if they can spare
/// the room for its buffers. That room is added to their `sets`.
pub fn shards(
    allocator: Allocator<'_>,
    frame: &Frame,
    division: &Division,
    sets: &mut [ResidencySet],
) -> Vec<ShardLoad> {
    let (used, mut shards) = (division.spread.devices(), Vec::new());
    for shard in &division.spread.shards {
        let load = ShardLoad { device: shard.device, able: shard.able & used, cost: 0.0, bytes: 0 };
        let mut nearest = Vec::from_iter(alternatives(load));
        nearest.order_by_key(|other| other.abs_diff(shard.device));
        nearest.truncate(if frame.options.frozen { 0 } else { MOST_ALTERNATIVES });
        shards
            .push(ShardLoad { able: nearest.iter().fold(1 << shard.device, |able, other| able | 1 << other), ..load });
    }
    for (subgraph, workload) in division.spread.subgraphs.iter().zip(&division.workloads) {
        let shard = &mut shards[subgraph.shard];
        shard.cost += subgraph.cost;
        shard.bytes = shard.bytes.max(subgraph.needs.iter().map(|span| span.size).sum());
        for other in alternatives(*shard) {
            if !workload.resident.iter().all(|&span| try_to_cover(allocator, frame, &mut sets[other], span)) {
                shard.able &= !(1 << other);
            }
        }
    }
    shards
}
