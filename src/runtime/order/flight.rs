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
use crate::plan::{Bytes, LaneLoad, Span, worth_stealing};
use crate::reuse::{Reused, Spares};
use crate::runtime::build::layout::Layout;
use crate::runtime::build::prepare::Prepared;
use crate::runtime::resident::site::Site;
use crate::runtime::run::Started;
use crate::runtime::traffic::transfer::{Fetch, Want};

/// How many movable shares a device is given at a time: one to run, and one so that it never waits for the host.
const DEPTH: usize = 2;

pub struct Flight {
    pub plan: Arc<Prepared>,
    measure: bool,
    /// The first share of the next phase, and the shares of this one that are still to be submitted.
    next: usize,
    waiting: Reused<usize>,
    fetches: Vec<Fetch>,
    pub started: Started,
}

/// Whether no byte has become current or stale anywhere since a share last ran on a device. It then lacks nothing, and
/// what it writes is on record.
fn is_settled(lines: &Lines, layout: &Layout, share: usize, device: usize) -> bool {
    layout.settled[share].load(Ordering::Relaxed) == 64 * lines.version + device as u64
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
        static SPARE: Spares<Vec<usize>> = Spares::new();
        let (waiting, started) = (Reused::new(&SPARE), Started::new(number));
        Ok(Self { plan: plan.clone(), measure, next: 0, waiting, fetches: Vec::new(), started })
    }

    /// Does what can be done now, and tells whether all has been submitted. If not, a watched submission is in the way.
    pub fn advance(&mut self, lines: &mut Lines) -> Result<bool> {
        let plan = self.plan.clone();
        let layout = plan.layout(self.started.layout);
        layout.check(&lines.devices)?;
        loop {
            for fetch in std::mem::take(&mut self.fetches) {
                self.fetches.extend((!fetch.land(lines)?).then_some(fetch));
            }
            if self.waiting.is_empty() && self.fetches.is_empty() {
                let rest = &layout.spread.shares[self.next..];
                let Some(phase) = rest.chunk_by(|a, b| a.phase == b.phase).next() else { return Ok(true) };
                self.waiting.extend(self.next..self.next + phase.len());
                self.next += phase.len();
                // Every other device goes backwards, so that the shares left for last lie next to another's.
                self.waiting
                    .sort_unstable_by_key(|&share| if layout.owner(share).is_multiple_of(2) { share } else { !share });
                self.fetches = self.fetch(lines, layout, &self.waiting)?;
            }
            let mut index = 0;
            while let Some(&share) = self.waiting.get(index) {
                if self.try_to_submit(lines, layout, share)? { _ = self.waiting.remove(index) } else { index += 1 }
            }
            if let Some(stolen) = self.steal(lines, layout) {
                let fetches = self.fetch(lines, layout, &[stolen])?;
                self.fetches.extend(fetches);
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

    /// The words that a share needs and a device lacks.
    fn missing<'a>(&'a self, layout: &'a Layout, share: usize, device: usize) -> impl Iterator<Item = Span> + 'a {
        layout.spread.shares[share].needs.iter().flat_map(move |&need| {
            let replicas = self.plan.frame.buffers[need.buffer as usize].replicas.lock();
            let stale = replicas.stale(layout.sites[device].replica(need.buffer), need);
            stale.into_iter().map(move |part| Span { buffer: need.buffer, ..part })
        })
    }

    /// Whether all that a share needs is on a device.
    fn has_needs(&self, lines: &Lines, layout: &Layout, share: usize, device: usize) -> bool {
        is_settled(lines, layout, share, device) || self.missing(layout, share, device).next().is_none()
    }

    /// Sets the words that some shares lack on their way.
    fn fetch(&self, lines: &mut Lines, layout: &Layout, shares: &[usize]) -> Result<Vec<Fetch>> {
        if shares.iter().all(|&share| self.has_needs(lines, layout, share, layout.owner(share))) {
            return Ok(Vec::new());
        }
        let mut by_device: Vec<Bytes> = layout.sites.iter().map(|_| Bytes::default()).collect();
        for (share, device) in shares.iter().map(|&share| (share, layout.owner(share))) {
            self.missing(layout, share, device).for_each(|words| by_device[device].insert(words));
        }
        let all = layout
            .sites
            .iter()
            .zip(by_device)
            .flat_map(|(site, bytes)| bytes.spans().into_iter().map(move |words| (site, words)));
        let storage = |words: Span| self.plan.frame.buffers[words.buffer as usize].clone();
        let want = |(site, words): (&Site, Span)| Want {
            storage: storage(words),
            to: site.replica(words.buffer).clone(),
            words,
        };
        Fetch::start(lines, all.map(want).collect())
    }

    fn try_to_submit(&mut self, lines: &mut Lines, layout: &Layout, number: usize) -> Result<bool> {
        let (frame, share) = (&self.plan.frame, &layout.spread.shares[number]);
        let LaneLoad { device, able, .. } = layout.balance.lock().lanes[share.lane];
        // lavapipe blocks a submission until the one before it has ended, and that would hold up the other devices.
        let one_by_one = frame.options.eager || lines.devices[device].info().kind == DeviceKind::Software;
        let is_full = || lines.running(device).0 >= if one_by_one { 1 } else { DEPTH };
        if able.count_ones() > 1 && is_full() || !self.has_needs(lines, layout, number, device) {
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
            if lane.able >> thief & 1 == 0 || self.missing(layout, share, lane.device).next().is_some() {
                return false;
            }
            let (victim, (_, running, elapsed)) = (balance.pace(lane.device), lines.running(lane.device));
            let bytes = self.missing(layout, share, thief).map(|words| words.size).sum();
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
