//! Spreads a frame over a pool's devices.
//!
//! Steps that share a buffer which the frame writes form a *group*. A group goes to one device whole, or is split:
//! its large steps are then cut into pieces. Either way the work lands in *shards*, several to a device, which are what
//! the runtime can move from one device to another. A shard's work is cut into *phases* wherever it needs bytes that
//! another shard writes. One shard's work in one phase is a [`Subgraph`](subgraphs::Subgraph), and the subgraphs of a
//! phase are independent.
//!
//! A few whole layouts are drawn up, and the one that is predicted to be fastest is kept.

mod assign;
mod balance;
mod facts;
mod predict;
mod split;
mod subgraphs;

pub use balance::{ShardLoad, Speed, rebalance, worth_stealing};
pub use subgraphs::{Piece, Portion, Spread};

use super::context::PlanOptions;
use super::recording::Recording;
use crate::error::Result;
use crate::kernel::Target;
use crate::order::Order;
use crate::solve::{DeviceLoad, PartitionOptions, WorkItem, bits, partition};
use assign::Builder;
use facts::{Facts, Group};
use predict::predict;

/// The most shards on one device, and in all.
const SHARDS_PER_DEVICE: usize = 8;
const MOST_SHARDS: usize = 64;
/// How many of a device's round trips a shard's work should last, so that its own submission hardly counts.
const SHARD_LENGTH: f64 = 20.0;
/// How much of the time on one device a layout on several may be predicted to take. Predictions are rough.
const WORTH_SPREADING: f64 = 0.8;
/// The same for another device than the one that has the data, so that noise does not choose between equals.
const WORTH_MOVING: f64 = 0.95;

/// What the planner knows about one device of a pool. Times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    pub target: &'a Target,
    pub rates: Rates,
    /// For how long the work that it already has will keep it busy.
    pub queued: f64,
    /// The bytes of memory that it has, and that it has left.
    pub memory: u64,
    pub free: u64,
}

/// A device's measured speeds.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    /// The cost that it gets through in a nanosecond: by itself, and while the pool's other devices work too.
    pub alone: f64,
    pub together: f64,
    /// The time from a submission that does nothing to its end.
    pub latency: f64,
    /// To or from the host.
    pub bytes_per_ns: f64,
}

#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub members: &'a [Member<'a>],
    /// The devices that have not failed, as bits.
    pub alive: u64,
    /// The devices that have one of the recording's buffers now, as bits.
    pub holders: &'a dyn Fn(u32) -> u64,
    /// As in [`DeviceView`](super::DeviceView).
    pub host_word: &'a dyn Fn(u32, u64) -> Option<u32>,
}

/// Lays out `steps`, which are all that the frame runs, in a pool of several devices.
pub fn spread(recording: &Recording, steps: &[u32], machine: &Machine<'_>, options: PlanOptions) -> Result<Spread> {
    let planner = Planner { facts: Facts::new(recording, steps, machine)?, machine, options };
    if options.eager {
        return planner.layout(&planner.partition(|group| planner.facts.can_split(group))?);
    }
    let (groups, members) = (&planner.facts.groups, machine.members);
    let total: f64 = groups.iter().map(|group| group.cost).sum();
    let timed = |placements: &[Option<usize>]| {
        planner.layout(placements).map(|spread| (predict(&spread, recording, machine), spread))
    };

    // On one device: the one that would finish first, and the one that has the most of the data.
    let able =
        bits(groups.iter().fold(!0, |able, group| able & group.able)).take_while(|&device| device < members.len());
    let soonest = able.clone().min_by(|&a, &b| {
        let end = |device: usize| {
            members[device].queued + members[device].rates.latency + total / members[device].rates.alone
        };
        end(a).total_cmp(&end(b))
    });
    let buffers = || 0..recording.buffers.len() as u32;
    let nearest = able.min_by_key(|&device| std::cmp::Reverse(planner.facts.bytes_on(device, buffers())));
    let singles = [nearest, soonest.filter(|_| soonest != nearest)]
        .into_iter()
        .flatten()
        .map(|device| timed(&vec![Some(device); groups.len()]));
    let mut best = None::<(f64, Spread)>;
    let mut offer = |(time, spread): (f64, Spread), handicap: f64| {
        if best.as_ref().is_none_or(|(least, _)| time / handicap < *least) {
            best = Some((time / handicap, spread));
        }
        best.as_ref().map_or(f64::INFINITY, |(least, _)| *least)
    };
    let mut least = f64::INFINITY;
    for (single, handicap) in singles.zip([1.0, WORTH_MOVING]) {
        least = offer(single?, handicap);
    }

    let slowest_trip = members.iter().map(|member| member.rates.latency).fold(0.0, f64::max);
    if least > 4.0 * slowest_trip {
        let speeds = members.iter().map(|member| member.rates.together);
        let fair_share = total * speeds.clone().fold(0.0, f64::max) / speeds.sum::<f64>();
        let whole = planner.partition(|_| false)?;
        let split = planner.partition(|group| group.cost > fair_share / 2.0 && planner.facts.can_split(group))?;
        let nearest = |(group, placement): (&Group, &Option<usize>)| {
            placement.map(|placement| planner.facts.nearest(group, placement))
        };
        let in_place: Vec<_> = groups.iter().zip(&whole).map(nearest).collect();
        let mut layouts: Vec<Vec<Option<usize>>> = vec![in_place, whole, split];
        layouts.dedup();
        for placements in layouts {
            offer(timed(&placements)?, WORTH_SPREADING);
        }
    }
    Ok(best.expect("a layout has been offered").1)
}

struct Planner<'a> {
    facts: Facts<'a>,
    machine: &'a Machine<'a>,
    options: PlanOptions,
}

impl Planner<'_> {
    fn speed(&self, device: usize) -> f64 {
        if self.options.eager { 1.0 } else { self.machine.members[device].rates.together }
    }

    /// The work that a device has already, as a cost.
    fn queued(&self, device: usize) -> f64 {
        if self.options.eager { 0.0 } else { self.machine.members[device].queued * self.speed(device) }
    }

    /// A device for each group, or `None` for those that are to be split, and those that no one device can run.
    fn partition(&self, is_split: impl Fn(&Group) -> bool) -> Result<Vec<Option<usize>>> {
        let groups = &self.facts.groups;
        let whole: Vec<_> = (0..groups.len()).filter(|&it| groups[it].able != 0 && !is_split(&groups[it])).collect();
        // The partitioner takes no cost of zero, and no costs whose sum overflows.
        let most = u64::MAX / (groups.len() + self.machine.members.len()) as u64;
        let load = |device: usize| DeviceLoad {
            id: device as u64,
            queued_cost: (self.queued(device) as u64).min(most),
            speed: self.speed(device),
        };
        let devices: Vec<_> = (0..self.machine.members.len()).map(load).collect();
        let item = |&index: &usize| WorkItem { id: index as u64, cost: (groups[index].cost as u64).clamp(1, most) };
        let items: Vec<_> = whole.iter().map(item).collect();
        let able: Vec<_> = whole.iter().map(|&index| groups[index].able).collect();
        let (mut chosen, mut placements) = (vec![0; items.len()], vec![None; groups.len()]);
        partition(&devices, &items, PartitionOptions { greedy: false, able: Some(&able) }, &mut chosen)?;
        whole.into_iter().zip(chosen).for_each(|(index, device)| placements[index] = Some(device as usize));
        Ok(placements)
    }

    /// How much of the split groups' cost each device should take, so that all end together.
    fn fill_up(&self, loads: &[f64], split: f64) -> Vec<f64> {
        let end = |device: usize| (loads[device] + self.queued(device)) / self.speed(device);
        let is_alive = |device: &usize| self.machine.alive >> device & 1 == 1;
        let mut order: Vec<usize> = (0..loads.len()).filter(is_alive).collect();
        order.order_by(|&a, &b| end(a).total_cmp(&end(b)));
        let (mut work, mut speed, mut level) = (split, 0.0, f64::INFINITY);
        for device in order {
            if end(device) < level {
                (work, speed) = (work + end(device) * self.speed(device), speed + self.speed(device));
                level = work / speed;
            }
        }
        let lacking = |device| if is_alive(&device) { (level - end(device)).max(0.0) } else { 0.0 };
        let wanted = (0..loads.len()).map(|device| lacking(device) * self.speed(device));
        // A sliver is not worth its transfers.
        wanted.map(|cost| if cost < split / (8 * MOST_SHARDS) as f64 { 0.0 } else { cost }).collect()
    }

    fn layout(&self, placements: &[Option<usize>]) -> Result<Spread> {
        let (groups, members) = (&self.facts.groups, self.machine.members);
        let (mut loads, mut split, mut turns) = (vec![0.0; members.len()], 0.0, 1);
        for (group, placement) in groups.iter().zip(placements) {
            *placement.map_or(&mut split, |placement| &mut loads[placement]) += group.cost;
            turns = turns.max(if placement.is_none() { group.dispatches } else { 1 });
        }
        let cut = || {
            groups
                .iter()
                .zip(placements)
                .filter(|(_, placement)| placement.is_none())
                .flat_map(|(group, _)| &group.buffers)
        };
        let largest = cut().map(|&buffer| self.facts.recording.buffers[buffer as usize].size).max().unwrap_or(0);
        // A buffer that fits on no device lies on all in equal parts, whatever their speeds.
        let is_divided = members.iter().all(|member| largest > member.target.max_buffer_size.min(member.memory));
        let pieces =
            if self.options.eager || is_divided { vec![split; members.len()] } else { self.fill_up(&loads, split) };
        let several = (0..members.len()).filter(|&device| loads[device] + pieces[device] > 0.0).count() > 1;

        let mut builder = Builder::new(&self.facts, members.len());
        for (device, member) in members.iter().enumerate() {
            let time = (loads[device] + pieces[device]) / self.speed(device) / turns as f64;
            let count = match self.options {
                PlanOptions { frozen: true, .. } => 1,
                PlanOptions { eager: true, .. } => 2,
                _ if several => (time / (SHARD_LENGTH * member.rates.latency)) as usize,
                _ => 1,
            };
            // Each piece has to fit in one binding, with its halos.
            let bytes = largest as f64 * pieces[device] / pieces.iter().sum::<f64>().max(1.0);
            let least = (1.125 * bytes / member.target.max_binding_size as f64).ceil() as usize;
            builder.add_shards(
                device,
                count.min(SHARDS_PER_DEVICE).max(least).clamp(1, MOST_SHARDS / members.len()),
                pieces[device],
            );
        }
        let main = (0..members.len()).rev().max_by(|&a, &b| self.speed(a).total_cmp(&self.speed(b))).unwrap_or(0);
        // A step is cut only if each device's part of it takes longer than a round trip.
        let smallest = members.iter().map(|member| member.rates.together * member.rates.latency).sum::<f64>();
        builder.build(placements, main, if self.options.eager { 0.0 } else { smallest })
    }
}

#[cfg(test)]
mod tests {
    mod simulation;
}
