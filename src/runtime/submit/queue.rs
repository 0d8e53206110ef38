//! Puts a pool's writes, runs and reads in call order. A call is issued at once, or else goes into the backlog.
//!
//! A plan on several devices may have to wait for transfers or for a device's turn, a run for a semaphore, and any call
//! for a kernel to be loaded. No call may block for that. So it and the calls after it stand in the backlog, which the
//! worker threads, the loading thread and every later call move on as far as they can.

use std::sync::Arc;

use parking_lot::Condvar;

use super::backlog::{Backlog, Call};
use super::issue::{Change, Issuer, PlanRun};
use super::live_runs::Tracked;
use super::semaphores::Awaited;
use crate::backend::{CommandBuffer, Need, Signal};
use crate::error::{Result, bail};
use crate::guard::catching;
use crate::plan::Span;
use crate::reuse::Counted;
use crate::runtime::device::{Demand, Devices, any_is_loading};
use crate::runtime::exec::Frame;
use crate::runtime::multi::DeviceGroup;
use crate::runtime::residency::{Residency, Storage};

/// The staging that a range of a read may take beyond its own bytes, for its alignment and its row in a gather's table.
const RANGE_OVERHEAD: u64 = 96;

/// All that the pool's lock guards.
pub struct HostQueue {
    backlog: Backlog,
    /// The semaphore that the first call of the backlog is waiting for.
    pub(super) awaited: Option<Awaited>,
    /// Goes with the pool's lock. Signalled when a worker thread has something to wait for, and when a run has started.
    pub(super) changed: Arc<Condvar>,
    issuer: Issuer,
}

impl AsMut<Residency> for HostQueue {
    fn as_mut(&mut self) -> &mut Residency {
        self.residency()
    }
}

impl HostQueue {
    pub fn new(devices: Devices) -> Self {
        let changed = Arc::default();
        Self { backlog: Backlog::default(), awaited: None, issuer: Issuer::new(devices, &changed), changed }
    }

    pub fn residency(&mut self) -> &mut Residency {
        &mut self.issuer.residency
    }

    /// `None` in a pool of one device.
    pub fn group(&mut self) -> Option<&mut DeviceGroup> {
        self.issuer.multi.as_mut().map(|multi| &mut multi.group)
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.calls.is_empty()
    }

    /// The signals that each call in the backlog waits for.
    pub(super) fn waits(&self) -> impl Iterator<Item = &[(usize, Signal)]> {
        self.backlog.calls.iter().filter_map(|(call, _)| call.waits())
    }

    /// Whether calls have to wait for a kernel to be loaded.
    fn is_paused(&self) -> bool {
        self.backlog.urgent == 0 && any_is_loading(&self.issuer.residency.devices)
    }

    /// Whether a call can be issued at once.
    fn is_open(&self) -> bool {
        !self.has_backlog() && !self.is_paused()
    }

    /// Makes a call. If it `is_urgent`, neither it nor those before it wait for a kernel to be loaded.
    fn call<T>(&mut self, is_urgent: bool, call: impl FnOnce(&mut Self) -> T) -> T {
        if !is_urgent {
            return call(self);
        }
        self.backlog.urgent = usize::MAX;
        let outcome = call(self);
        self.backlog.urgent = self.backlog.calls.len();
        outcome
    }

    /// Waits for the first list of signals, applies writes, starts a run and sets off the second list, or does nothing.
    pub fn submit<'a>(
        &mut self,
        writes: impl Iterator<Item = Change<'a>> + Clone,
        run: Option<&PlanRun>,
        signals: [&[(usize, Signal)]; 2],
    ) -> Result<()> {
        // Other code may wait for a signal, and so keep a load from ending, or free the memory of a shared buffer.
        let is_seen = signals.iter().any(|list| !list.is_empty())
            || !self.is_open() && writes.clone().any(|(storage, ..)| storage.is_shared);
        let outcome = self.call(is_seen, |queue| queue.try_to_submit(writes, run, signals));
        if !signals[0].is_empty() {
            // This has a worker thread wait for the semaphore, unless that has been reached meanwhile.
            self.advance();
        }
        self.issuer.detect_loss(outcome)
    }

    fn try_to_submit<'a>(
        &mut self,
        writes: impl Iterator<Item = Change<'a>> + Clone,
        run: Option<&PlanRun>,
        [awaited, set_off]: [&[(usize, Signal)]; 2],
    ) -> Result<()> {
        let (is_open, plan) = (self.advance() && Awaited::among(awaited)?.is_none(), run.map(|run| &run.plan));
        if let Some(plan) = plan {
            self.issuer.check()?;
            plan.check(&self.issuer.residency.devices)?;
        }
        let (bytes, staging) = self.issuer.admit(writes.clone(), run, self.backlog.promised, !awaited.is_empty())?;
        // The room for all that this may add is made by the first submit, so that a warm one never allocates it.
        self.backlog.calls.reserve(4);
        let waiting = (!is_open && bytes > 0).then(|| Call::writes(writes.clone(), bytes)).transpose()?;
        if is_open {
            self.issuer.signal(awaited, true)?;
        } else if !awaited.is_empty() {
            self.backlog.push(Call::signals(awaited, true), 0);
        }
        match waiting {
            Some(call) => self.backlog.push(call, staging),
            None => self.issuer.write(writes)?,
        }
        if let Some(run) = run {
            // Once writes have gone in the call cannot be refused, so on several devices it is the run that fails.
            self.start(run, bytes > 0 && self.issuer.multi.is_some())?;
        }
        self.set_off(set_off)
    }

    /// Applies writes and records a run into the caller's command buffer, which cannot wait for its turn.
    pub fn record<'a>(
        &mut self,
        writes: impl Iterator<Item = Change<'a>> + Clone,
        run: &PlanRun,
        into: &CommandBuffer,
    ) -> Result<()> {
        if !self.advance() {
            bail!(
                Timeout,
                "an earlier submit is still waiting for its semaphore, so nothing was recorded; signal that first"
            );
        }
        let outcome = self.issuer.record(writes, run, into);
        self.issuer.detect_loss(outcome).map(|executions| _ = run.progress.started.set(Ok(executions)))
    }

    /// Starts a run that has been admitted, or need not be. If it `is_accepted`, a failure is the run's and not the
    /// call's.
    pub fn start(&mut self, run: &PlanRun, is_accepted: bool) -> Result<()> {
        run.progress.mark_submitted();
        if self.is_open()
            && let Some(outcome) = self.issuer.start(run, is_accepted).transpose()
        {
            _ = run.progress.started.set(if is_accepted { self.issuer.detect_loss(outcome) } else { Ok(outcome?) });
            return Ok(());
        }
        let staging = |(device, need): (usize, Need)| {
            self.issuer.residency.devices[device].driver.queue().staging().output_size(need.output + need.later)
        };
        self.backlog.push(Call::Run(run.clone()), run.plan.outputs().map(staging).max().unwrap_or(0));
        Ok(())
    }

    fn set_off(&mut self, signals: &[(usize, Signal)]) -> Result<()> {
        // A stream must be told to wait before the call returns, and so after all that it is to wait for.
        while signals.iter().any(|(_, it)| matches!(it, Signal::Stream(_))) && !self.advance() {
            self.poll_devices();
            std::thread::yield_now();
        }
        if signals.is_empty() || self.is_open() {
            return self.issuer.signal(signals, false);
        }
        self.backlog.push(Call::signals(signals, false), 0);
        Ok(())
    }

    /// Gives a new buffer its first bytes. No call in the backlog knows of it, so they need not wait their turn.
    pub fn initialise(&mut self, storage: &Arc<Storage>, offset: u64, data: &[u8]) -> Result<()> {
        let write = [(storage, offset, data)].into_iter();
        let admitted = self.issuer.admit(write.clone(), None, self.backlog.promised, false);
        let outcome = admitted.and_then(|_| self.issuer.write(write));
        self.issuer.detect_loss(outcome)
    }

    /// Has `new` take the place of `old`. `copy` moves the bytes, unless there are none.
    pub fn replace(&mut self, old: &Arc<Storage>, new: &Arc<Storage>, copy: Option<&PlanRun>) -> Result<()> {
        old.require_current()?;
        // The rest of a last word must read as zero if the buffer grows again.
        let rest =
            &[0; 3][..if copy.is_some() && new.size < old.size { (new.size.wrapping_neg() % 4) as usize } else { 0 }];
        let is_known = self.advance();
        copy.map(|copy| self.submit(std::iter::empty(), Some(copy), [&[]; 2])).transpose()?;
        self.submit([(new, new.size, rest)].into_iter(), None, [&[]; 2])?;
        // Writes in the backlog have yet to reach the host's copy.
        if is_known {
            new.host_copy.inherit(&old.host_copy, &self.residency().copied_bytes)
        } else {
            new.host_copy.forget()
        }
        old.retire(new);
        let Residency { lru, devices, .. } = self.residency();
        for plan in lru.plans().filter(|plan| plan.buffers().iter().any(|it| Arc::ptr_eq(it, old))) {
            (0..devices.len()).for_each(|device| _ = plan.evict(device));
        }
        if self.has_backlog() {
            self.backlog.push(Call::Release(old.clone()), 0)
        } else {
            self.issuer.release(old)
        }
        Ok(())
    }

    pub fn read<'a>(
        &mut self,
        ranges: impl ExactSizeIterator<Item = (&'a Arc<Storage>, Span)> + Clone,
        progress: &Counted<Tracked>,
    ) -> Result<()> {
        ranges.clone().try_for_each(|(storage, _)| storage.require_current())?;
        progress.mark_submitted();
        // What a read takes of a budget is known only when its turn has come, so that should be now.
        if self.call(self.issuer.residency.devices[0].driver.queue().staging().has_budget(), Self::advance) {
            // If it runs into a device that has failed, the bytes may be on another too.
            let first = self.issuer.read(ranges.clone(), true);
            let executions = match self.issuer.detect_loss(first) {
                Err(_) if self.residency().drop_lost_devices() => self.issuer.read(ranges, true),
                outcome => outcome,
            }?;
            _ = progress.started.set(Ok(executions));
            return Ok(());
        }
        let device = self.issuer.residency.pick_device(0, !0)?;
        let queue = &mut self.issuer.residency.queues[device];
        let ledger = queue.device.driver.queue().staging();
        let guess = ranges.clone().fold(0u64, |sum, (_, span)| sum.saturating_add(span.size + RANGE_OVERHEAD));
        // A guess is no reason to say that the read could never fit.
        let later = ledger.output_size(guess.min(1 << 62)).min(ledger.figures()[0]);
        queue.reserve(Demand::default(), Need { later, promised: self.backlog.promised, ..Need::default() })?;
        self.backlog.push(Call::read(ranges, progress)?, later);
        Ok(())
    }

    /// Notes which submissions have ended, for a thread that cannot count on the worker threads to do so.
    pub(super) fn poll_devices(&mut self) {
        self.group().into_iter().for_each(DeviceGroup::poll);
    }

    /// Works through the backlog without waiting, and tells whether a call can then be issued at once.
    pub fn advance(&mut self) -> bool {
        while !self.waits_for_semaphore() && !self.is_paused() {
            let Some((call, promised)) = self.backlog.calls.pop_front() else { return true };
            self.residency().drop_lost_devices();
            self.changed.notify_all();
            if !self.issue_late(&call) {
                self.backlog.calls.push_front((call, promised));
                return false;
            }
            self.backlog.promised -= promised;
            self.backlog.urgent = self.backlog.urgent.saturating_sub(1);
        }
        false
    }

    /// Whether the first call has to wait for a semaphore. If so, the worker thread of its device waits for that.
    fn waits_for_semaphore(&mut self) -> bool {
        let signals = self.backlog.calls.front().and_then(|(call, _)| call.waits());
        let awaited = signals.map_or(Ok(None), Awaited::among).unwrap_or_else(|fault| {
            self.issuer.fail_late(fault, "an earlier submit's semaphore");
            // The device must not wait for a value that may never come.
            if let Some((Call::Signals(signals, _), _)) = self.backlog.calls.front_mut() {
                signals.clear();
            }
            None
        });
        let device = |awaited: &Option<Awaited>| awaited.as_ref().map(|it| it.device);
        if device(&awaited) != device(&self.awaited) {
            self.changed.notify_all();
        }
        self.awaited = awaited;
        self.awaited.is_some()
    }

    /// Issues a call of the backlog, and tells whether all of it has gone to the devices, or failed.
    fn issue_late(&mut self, call: &Call) -> bool {
        let issuer = &mut self.issuer;
        let (progress, outcome) = match call {
            Call::Writes(writes, bytes) => {
                let mut bytes = &bytes[..];
                for (storage, offset, length) in writes.iter() {
                    let data = bytes.split_off(..*length).expect("the bytes of all the writes are there");
                    issuer.write_late((storage, *offset, data));
                }
                return true;
            }
            Call::Signals(signals, waits) => {
                let outcome = catching(|| issuer.signal(signals, *waits));
                if let Some(fault) = issuer.detect_loss(outcome).err().filter(|_| !issuer.residency.drop_lost_devices())
                {
                    issuer.fail_late(fault, "an earlier submit's semaphore or stream");
                }
                return true;
            }
            Call::Release(storage) => {
                issuer.release(storage);
                return true;
            }
            Call::Run(run) => (&run.progress, catching(|| issuer.start(run, true))),
            Call::Read(ranges, progress) => {
                let ranges = ranges.iter().map(|(storage, span)| (storage, *span));
                (progress, catching(|| issuer.read(ranges, false).map(Some)))
            }
        };
        let Some(outcome) = issuer.detect_loss(outcome).transpose() else { return false };
        if let (Call::Run(_), Err(fault), None) = (call, &outcome, &issuer.multi) {
            issuer.fail_late(fault.clone(), "an earlier run");
        }
        _ = progress.started.set(outcome);
        true
    }

    /// Ends the runs that have not gone to their devices, or not whole. Those that only move bytes end by themselves,
    /// and may be restoring the buffers after a trial of tuning.
    pub(super) fn cancel_backlog(&mut self) {
        let computes = |frame: &Frame| !frame.recording.kernels.is_empty();
        self.issuer.multi.iter_mut().for_each(|multi| multi.cancel(computes));
        self.backlog.cancel(computes);
        self.changed.notify_all();
        self.advance();
    }
}
