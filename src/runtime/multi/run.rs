//! Hands a run's subgraphs to several devices, phase by phase, without ever waiting.
//!
//! A subgraph is submitted once the words that it needs are on its device. A device's queue is in order, so a phase may
//! start as soon as the one before it has been submitted. Subgraphs that could move wait until their device is nearly
//! out of work, so that an idle device can steal them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::distributed::DistributedPlan;
use super::group::DeviceGroup;
use super::placement::Placement;
use super::transfer::{Request, StagedTransfer};
use crate::backend::{DeviceKind, Timestamps};
use crate::error::Result;
use crate::order::Order;
use crate::plan::{ShardLoad, Span, worth_stealing};
use crate::reuse::{Reused, Spares};
use crate::runtime::device::Diagnostics;
use crate::runtime::exec::{Executable, Executions, Frame, no_executions};
use crate::runtime::residency::Residency;

/// How many movable subgraphs a device is given at a time: one to run, and one so that it never waits for the host.
const DEPTH: usize = 2;

/// A run that has not all been submitted yet.
pub struct DistributedRun {
    pub plan: Arc<DistributedPlan>,
    /// Whether it takes the fallback placement, and the first of its executables that has taken its own fallback.
    is_fallback: bool,
    fell_back: Option<Arc<Executable>>,
    timestamps: Timestamps,
    /// The first subgraph of the next phase, and the subgraphs of this one that are still to be submitted.
    next: usize,
    waiting: Reused<usize>,
    transfers: Reused<StagedTransfer>,
    pub executions: Executions,
}

/// Whether no byte has become current or stale anywhere since a subgraph last ran on a device. It then lacks nothing,
/// and what it writes is on record.
fn is_up_to_date(residency: &Residency, placement: &Placement, subgraph: usize, device: usize) -> bool {
    placement.last_submitted[subgraph].load(Ordering::Relaxed) == 64 * residency.version + device as u64
}

/// How many of the bytes that a subgraph needs a device lacks.
fn missing(residency: &Residency, frame: &Frame, placement: &Placement, subgraph: usize, device: usize) -> u64 {
    if is_up_to_date(residency, placement, subgraph, device) {
        return 0;
    }
    let of = |&need: &Span| {
        let replicas = frame.buffers[need.buffer as usize].replicas.lock();
        replicas.stale(placement.sets[device].replica(need.buffer), need).map(|part| part.size).sum::<u64>()
    };
    placement.spread.subgraphs[subgraph].needs.iter().map(of).sum()
}

/// Sets the words that some subgraphs lack on their way.
fn fetch(
    residency: &mut Residency,
    group: &mut DeviceGroup,
    (frame, placement): (&Frame, &Placement),
    subgraphs: &[usize],
    transfers: &mut Vec<StagedTransfer>,
) -> Result<()> {
    static SPARE: Spares<Vec<(usize, Span)>> = Spares::new();
    let mut lacking = Reused::new(&SPARE);
    let owned = subgraphs.iter().map(|&subgraph| (subgraph, placement.owner(subgraph)));
    for (subgraph, device) in owned.filter(|&(subgraph, device)| !is_up_to_date(residency, placement, subgraph, device))
    {
        for &need @ Span { buffer, .. } in &placement.spread.subgraphs[subgraph].needs {
            let replicas = frame.buffers[buffer as usize].replicas.lock();
            let stale = replicas.stale(placement.sets[device].replica(buffer), need);
            lacking.extend(stale.map(|part| (device, Span { buffer, ..part })));
        }
    }
    if lacking.is_empty() {
        return Ok(());
    }
    lacking.order_in_place(|&(device, words)| (device, words.buffer, words.offset));
    lacking.dedup_by(|(device, words), (kept_device, kept)| {
        let touches = (*device, words.buffer) == (*kept_device, kept.buffer) && words.offset <= kept.end();
        touches.then(|| *kept = kept.hull(*words)).is_some()
    });
    let request = |&(device, words): &(usize, Span)| Request {
        storage: frame.buffers[words.buffer as usize].clone(),
        to: placement.sets[device].replica(words.buffer).clone(),
        words,
    };
    StagedTransfer::start(residency, group, lacking.iter().map(request), transfers)
}

/// Gives up a run that got no placement. All that its steps may write is lost.
pub fn abandon_unstarted(frame: &Frame, residency: &mut Residency) {
    let mut lose = |span: Span, writes: bool| {
        let storage = &frame.buffers[span.buffer as usize];
        if writes && !storage.scratch {
            storage.replicas.lock().mark_lost(span.words());
        }
    };
    for &step in &frame.running {
        frame.recording.visit_spans(&frame.recording.steps[step as usize], &mut lose);
    }
    residency.version += 1;
}

impl DistributedRun {
    pub fn new(plan: &Arc<DistributedPlan>, timestamps: Timestamps) -> Result<Self> {
        static SPARE: (Spares<Vec<usize>>, Spares<Vec<StagedTransfer>>) = (Spares::new(), Spares::new());
        let is_fallback = plan.must_fall_back()?;
        let placement = plan.placement(is_fallback);
        let mut balancer = placement.balancer.lock();
        if plan.frame.options.eager {
            let shards = balancer.shards.iter_mut().zip(&placement.spread.shards);
            shards.for_each(|(shard, planned)| shard.device = planned.device);
        } else if placement.has_movable_shards {
            balancer.rebalance();
        }
        let (mut waiting, mut executions) = (Reused::new(&SPARE.0), no_executions());
        waiting.reserve(placement.spread.subgraphs.len());
        executions.reserve(placement.spread.subgraphs.len());
        let (plan, transfers) = (plan.clone(), Reused::new(&SPARE.1));
        Ok(Self { plan, is_fallback, fell_back: None, timestamps, next: 0, waiting, transfers, executions })
    }

    /// Does what can be done now, and tells whether all has been submitted. If not, a watched submission is in the way.
    pub fn advance(&mut self, residency: &mut Residency, group: &mut DeviceGroup) -> Result<bool> {
        let plan = self.plan.clone();
        let (frame, placement) = (&*plan.frame, plan.placement(self.is_fallback));
        placement.check(&residency.devices)?;
        loop {
            for index in (0..self.transfers.len()).rev() {
                if self.transfers[index].try_to_finish(residency)? {
                    self.transfers.swap_remove(index);
                }
            }
            if self.waiting.is_empty() && self.transfers.is_empty() {
                let rest = &placement.spread.subgraphs[self.next..];
                let Some(phase) = rest.chunk_by(|a, b| a.phase == b.phase).next() else { return Ok(true) };
                self.waiting.extend(self.next..self.next + phase.len());
                self.next += phase.len();
                // Every other device goes backwards, so that the subgraphs left for last lie next to another's.
                let order =
                    |&subgraph: &usize| if placement.owner(subgraph).is_multiple_of(2) { subgraph } else { !subgraph };
                self.waiting.order_in_place(order);
                fetch(residency, group, (frame, placement), &self.waiting, &mut self.transfers)?;
            }
            let mut index = 0;
            while let Some(&subgraph) = self.waiting.get(index) {
                if self.try_to_submit(residency, group, placement, subgraph)? {
                    self.waiting.remove(index);
                } else {
                    index += 1;
                }
            }
            if let Some(stolen) = self.steal(residency, group, placement) {
                fetch(residency, group, (frame, placement), &[stolen], &mut self.transfers)?;
            } else if !self.waiting.is_empty() || !self.transfers.is_empty() {
                return Ok(false);
            }
        }
    }

    /// Gives up. What the subgraphs that have not been submitted were to write is lost.
    pub fn abandon(&self, residency: &mut Residency) {
        let (frame, subgraphs) = (&self.plan.frame, &self.plan.placement(self.is_fallback).spread.subgraphs);
        let left = self.waiting.iter().copied().chain(self.next..subgraphs.len());
        for &words in left.flat_map(|subgraph| &subgraphs[subgraph].writes) {
            frame.buffers[words.buffer as usize].replicas.lock().mark_lost(words);
        }
        residency.version += 1;
    }

    /// To be called once all of it has been submitted.
    pub fn log_fallback(&self, diagnostics: &Diagnostics) {
        let of_placement = self.is_fallback.then(|| &self.plan.placement(false).assumptions);
        let broken = of_placement.or(self.fell_back.as_ref().map(|executable| &executable.assumptions));
        self.plan.frame.log_fallback(diagnostics, broken);
    }

    fn try_to_submit(
        &mut self,
        residency: &mut Residency,
        group: &mut DeviceGroup,
        placement: &Placement,
        number: usize,
    ) -> Result<bool> {
        let (frame, subgraph) = (&self.plan.frame, &placement.spread.subgraphs[number]);
        let ShardLoad { device, able, .. } = placement.balancer.lock().shards[subgraph.shard];
        // A software device is slow, so the next subgraph is better left for another device to take.
        let one_by_one = frame.options.eager || residency.devices[device].info().kind == DeviceKind::Software;
        let is_full = || group.running(device).count >= if one_by_one { 1 } else { DEPTH };
        if able.count_ones() > 1 && is_full() || missing(residency, frame, placement, number, device) > 0 {
            return Ok(false);
        }
        let executable = placement.executable(number, device);
        let execution = executable.submit(&mut residency.queues[device], self.timestamps, None, None)?;
        if !is_up_to_date(residency, placement, number, device) {
            for &words in &subgraph.writes {
                let mut replicas = frame.buffers[words.buffer as usize].replicas.lock();
                residency.version +=
                    u64::from(replicas.written_in(placement.sets[device].replica(words.buffer), words));
            }
            placement.last_submitted[number].store(64 * residency.version + device as u64, Ordering::Relaxed);
        }
        group.add_work(device, subgraph.cost * placement.balancer.lock().speed(device).ns_per_cost);
        if placement.has_movable_shards {
            group.watch(&execution.submitted, Some((placement.balancer.clone(), subgraph.cost)));
        }
        if execution.is_fallback {
            self.fell_back.get_or_insert_with(|| executable.clone());
        }
        self.executions.push(execution);
        Ok(true)
    }

    /// Gives an idle device the shard of a subgraph that is waiting only for its turn, if that pays.
    fn steal(&self, residency: &Residency, group: &DeviceGroup, placement: &Placement) -> Option<usize> {
        let mut balancer = placement.has_movable_shards.then(|| placement.balancer.lock())?;
        let (frame, subgraphs) = (&self.plan.frame, &placement.spread.subgraphs);
        let shard_of = |subgraph: usize| balancer.shards[subgraphs[subgraph].shard];
        let waiting_for = |device: usize| self.waiting.iter().filter(move |&&it| shard_of(it).device == device);
        let pays = |&(thief, subgraph): &(usize, usize)| {
            let (shard, cost) = (shard_of(subgraph), subgraphs[subgraph].cost);
            if shard.able >> thief & 1 == 0 || missing(residency, frame, placement, subgraph, shard.device) > 0 {
                return false;
            }
            let (victim, running) = (balancer.speed(shard.device), group.running(shard.device));
            let load = ShardLoad { cost, bytes: missing(residency, frame, placement, subgraph, thief), ..shard };
            let running = (running.cost * victim.ns_per_cost - running.elapsed).max(0.0);
            let left = waiting_for(shard.device).map(|&it| subgraphs[it].cost).sum();
            frame.options.eager || worth_stealing(load, running, left, victim, balancer.speed(thief))
        };
        let is_idle = |&device: &usize| group.running(device).count == 0 && waiting_for(device).next().is_none();
        let thieves = (0..placement.sets.len()).filter(is_idle);
        let (thief, subgraph) =
            thieves.flat_map(|thief| self.waiting.iter().rev().map(move |&subgraph| (thief, subgraph))).find(pays)?;
        balancer.shards[subgraphs[subgraph].shard].device = thief;
        Some(subgraph)
    }
}
