//! Hands a run's shares to several devices, phase by phase, without ever waiting.
//!
//! A share is submitted once the words that it needs are on its device. A device's queue is in order, so a phase may
//! start as soon as the one before it has been submitted. Shares that could move are held back until their device is
//! nearly out of work, so that an idle device can steal them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::lines::Lines;
use crate::backend::DeviceKind;
use crate::error::Result;
use crate::plan::{LaneLoad, Span, worth_stealing};
use crate::reserve::{Reserve, TryExtend};
use crate::reuse::{Reused, Spares};
use crate::runtime::build::layout::Layout;
use crate::runtime::build::prepare::{Frame, Prepared};
use crate::runtime::run::Started;
use crate::runtime::traffic::transfer::{Fetch, WHAT, Want};

/// How many movable shares a device is given at a time: one to run, and one so that it never waits for the host.
const DEPTH: usize = 2;

pub struct Flight {
    pub plan: Arc<Prepared>,
    measure: bool,
    /// The first share of the next phase, and the shares of this one that are still to be submitted.
    next: usize,
    waiting: Reused<usize>,
    fetches: Reused<Fetch>,
    pub started: Started,
}

/// Whether no byte has become current or stale anywhere since a share last ran on a device. It then lacks nothing, and
/// what it writes is on record.
fn is_settled(lines: &Lines, layout: &Layout, share: usize, device: usize) -> bool {
    layout.settled[share].load(Ordering::Relaxed) == 64 * lines.version + device as u64
}

/// How many of the bytes that a share needs a device lacks.
fn missing(lines: &Lines, frame: &Frame, layout: &Layout, share: usize, device: usize) -> u64 {
    let of = |&need: &Span| {
        let replicas = frame.buffers[need.buffer as usize].replicas.lock();
        replicas.stale(layout.sites[device].replica(need.buffer), need).map(|part| part.size).sum::<u64>()
    };
    if is_settled(lines, layout, share, device) { 0 } else { layout.spread.shares[share].needs.iter().map(of).sum() }
}

/// Sets the words that some shares lack on their way.
fn fetch(lines: &mut Lines, frame: &Frame, layout: &Layout, shares: &[usize], fetches: &mut Vec<Fetch>) -> Result<()> {
    static SPARE: Spares<Vec<(usize, Span)>> = Spares::new();
    let mut lacking = Reused::new(&SPARE);
    let owned = shares.iter().map(|&share| (share, layout.owner(share)));
    for (share, device) in owned.filter(|&(share, device)| !is_settled(lines, layout, share, device)) {
        for &need @ Span { buffer, .. } in &layout.spread.shares[share].needs {
            let replicas = frame.buffers[buffer as usize].replicas.lock();
            let stale = replicas.stale(layout.sites[device].replica(buffer), need);
            lacking.try_extend(stale.map(|part| (device, Span { buffer, ..part })), WHAT)?;
        }
    }
    if lacking.is_empty() {
        return Ok(());
    }
    lacking.sort_unstable_by_key(|&(device, words)| (device, words.buffer, words.offset));
    lacking.dedup_by(|(device, words), (kept_device, kept)| {
        let touches = (*device, words.buffer) == (*kept_device, kept.buffer) && words.offset <= kept.end();
        touches.then(|| *kept = kept.hull(*words)).is_some()
    });
    let want = |&(device, words): &(usize, Span)| Want {
        storage: frame.buffers[words.buffer as usize].clone(),
        to: layout.sites[device].replica(words.buffer).clone(),
        words,
    };
    Fetch::start(lines, lacking.iter().map(want), fetches)
}

/// Gives up a run that got no layout. All that its steps may write is lost.
pub fn abandon_unstarted(frame: &Frame, lines: &mut Lines) {
    let mut spoil = |span: Span, writes: bool| {
        let storage = &frame.buffers[span.buffer as usize];
        if writes && !storage.scratch {
            storage.replicas.lock().spoil(span.words());
        }
    };
    for &step in &frame.running {
        frame.recording.visit_spans(&frame.recording.steps[step as usize], &mut spoil);
    }
    lines.version += 1;
}

impl Flight {
    pub fn new(plan: &Arc<Prepared>, measure: bool) -> Result<Self> {
        let number = plan.choose_layout()?;
        let layout = plan.layout(number);
        let mut balance = layout.balance.lock();
        if plan.frame.options.eager {
            balance.lanes.iter_mut().zip(&layout.spread.lanes).for_each(|(lane, planned)| lane.device = planned.device);
        } else if layout.has_movable_lanes {
            balance.settle();
        }
        static SPARE: (Spares<Vec<usize>>, Spares<Vec<Fetch>>) = (Spares::new(), Spares::new());
        let (mut waiting, shares) = (Reused::new(&SPARE.0), layout.spread.shares.len());
        waiting.room_for(shares, "the shares of a run")?;
        let (fetches, started) = (Reused::new(&SPARE.1), Started::new(number, shares)?);
        Ok(Self { plan: plan.clone(), measure, next: 0, waiting, fetches, started })
    }

    /// Does what can be done now, and tells whether all has been submitted. If not, a watched submission is in the way.
    pub fn advance(&mut self, lines: &mut Lines) -> Result<bool> {
        let plan = self.plan.clone();
        let layout = plan.layout(self.started.layout);
        layout.check(&lines.devices)?;
        loop {
            for index in (0..self.fetches.len()).rev() {
                if self.fetches[index].land(lines)? {
                    self.fetches.swap_remove(index);
                }
            }
            if self.waiting.is_empty() && self.fetches.is_empty() {
                let rest = &layout.spread.shares[self.next..];
                let Some(phase) = rest.chunk_by(|a, b| a.phase == b.phase).next() else { return Ok(true) };
                self.waiting.extend(self.next..self.next + phase.len());
                self.next += phase.len();
                // Every other device goes backwards, so that the shares left for last lie next to another's.
                self.waiting
                    .sort_unstable_by_key(|&share| if layout.owner(share).is_multiple_of(2) { share } else { !share });
                fetch(lines, &plan.frame, layout, &self.waiting, &mut self.fetches)?;
            }
            let mut index = 0;
            while let Some(&share) = self.waiting.get(index) {
                if self.try_to_submit(lines, layout, share)? { _ = self.waiting.remove(index) } else { index += 1 }
            }
            if let Some(stolen) = self.steal(lines, layout) {
                fetch(lines, &plan.frame, layout, &[stolen], &mut self.fetches)?;
            } else if !self.waiting.is_empty() || !self.fetches.is_empty() {
                return Ok(false);
            }
        }
    }

    /// Gives up. What the shares that have not been submitted were to write is lost.
    pub fn abandon(&self, lines: &mut Lines) {
        let (frame, shares) = (&self.plan.frame, &self.plan.layout(self.started.layout).spread.shares);
        let left = self.waiting.iter().copied().chain(self.next..shares.len());
        for &words in left.flat_map(|share| &shares[share].writes) {
            frame.buffers[words.buffer as usize].replicas.lock().spoil(words);
        }
        lines.version += 1;
    }

    fn try_to_submit(&mut self, lines: &mut Lines, layout: &Layout, number: usize) -> Result<bool> {
        let (frame, share) = (&self.plan.frame, &layout.spread.shares[number]);
        let LaneLoad { device, able, .. } = layout.balance.lock().lanes[share.lane];
        // lavapipe blocks a submission until the one before it has ended, and that would hold up the other devices.
        let one_by_one = frame.options.eager || lines.devices[device].info().kind == DeviceKind::Software;
        let is_full = || lines.running(device).0 >= if one_by_one { 1 } else { DEPTH };
        if able.count_ones() > 1 && is_full() || missing(lines, frame, layout, number, device) > 0 {
            return Ok(false);
        }
        let ran = layout.submit(frame, lines, number, device, self.measure)?;
        if !is_settled(lines, layout, number, device) {
            for &words in &share.writes {
                let mut replicas = frame.buffers[words.buffer as usize].replicas.lock();
                lines.version += u64::from(replicas.written_in(layout.sites[device].replica(words.buffer), words));
            }
            layout.settled[number].store(64 * lines.version + device as u64, Ordering::Relaxed);
        }
        lines.occupy(device, share.cost * layout.balance.lock().pace(device).ns_per_cost);
        if layout.has_movable_lanes {
            lines.watch(device, ran.ticket.clone(), Some((layout.balance.clone(), share.cost)));
        }
        self.started.parts.push(ran);
        Ok(true)
    }

    /// Gives an idle device the lane of a share that is waiting only for its turn, if that pays.
    fn steal(&self, lines: &Lines, layout: &Layout) -> Option<usize> {
        let mut balance = layout.has_movable_lanes.then(|| layout.balance.lock())?;
        let lane_of = |share: usize| balance.lanes[layout.spread.shares[share].lane];
        let left = |device| {
            self.waiting
                .iter()
                .filter(|&&it| lane_of(it).device == device)
                .map(|&it| layout.spread.shares[it].cost)
                .sum::<f64>()
        };
        let pays = |&(thief, share): &(usize, usize)| {
            let (lane, cost) = (lane_of(share), layout.spread.shares[share].cost);
            if lane.able >> thief & 1 == 0 || missing(lines, &self.plan.frame, layout, share, lane.device) > 0 {
                return false;
            }
            let (victim, (_, running, elapsed)) = (balance.pace(lane.device), lines.running(lane.device));
            let bytes = missing(lines, &self.plan.frame, layout, share, thief);
            let running = (running * victim.ns_per_cost - elapsed).max(0.0);
            self.plan.frame.options.eager
                || worth_stealing(
                    LaneLoad { cost, bytes, ..lane },
                    running,
                    left(lane.device),
                    victim,
                    balance.pace(thief),
                )
        };
        let is_idle = |&device: &usize| {
            lines.running(device).0 == 0 && self.waiting.iter().all(|&it| lane_of(it).device != device)
        };
        let thieves = (0..layout.sites.len()).filter(is_idle);
        let (thief, share) =
            thieves.flat_map(|thief| self.waiting.iter().rev().map(move |&share| (thief, share))).find(pays)?;
        balance.lanes[layout.spread.shares[share].lane].device = thief;
        Some(share)
    }
}
