//! Puts a pool's writes and runs in call order.
//!
//! A call normally goes straight to a device's own queue. A plan on several devices may have to wait for transfers or
//! for a device's turn, and no call may wait for that. So the plan and the calls after it stand in a backlog, which
//! the watchers and every later call move on as far as they can. Calls stand there while a kernel is being loaded, too.

use std::collections::VecDeque;
use std::sync::Arc;

use super::flight::Flight;
use super::hold::is_held_back;
use super::lines::Lines;
use super::loss::after;
use crate::backend::{Need, Signal, Submission};
use crate::error::{Error, Result, error};
use crate::guard::catching;
use crate::plan::Span;
use crate::reserve::{Reserve, TryExtend};
use crate::reuse::{Counted, Reused, Spares};
use crate::runtime::build::prepare::Prepared;
use crate::runtime::device::OpenDevice;
use crate::runtime::resident::replicas::span_of;
use crate::runtime::resident::storage::Storage;
use crate::runtime::run::{Progress, Run, Started};
use crate::runtime::traffic::gather;
use crate::runtime::traffic::uploads::Demand;
use crate::solve::bits;

const WAITING: &str = "the calls that wait their turn";

/// New bytes for a buffer, from an offset on.
pub type Change<'a> = (&'a Arc<Storage>, u64, &'a [u8]);

/// A plan to run, and whether to measure it.
pub type Turn<'a> = (&'a Arc<Prepared>, bool);

enum Work {
    /// Each buffer, offset and length, and all their bytes.
    Writes(Reused<(Arc<Storage>, u64, usize)>, Reused<u8>),
    /// Signals of devices, to wait for or else to set off.
    Signals(Reused<(usize, Signal)>, bool),
    Plan(Arc<Prepared>, bool, Counted<Progress>),
    Read(Reused<(Arc<Storage>, Span)>, Counted<Progress>),
}

static SPARE_WRITES: Spares<Vec<(Arc<Storage>, u64, usize)>> = Spares::new();
static SPARE_BYTES: Spares<Vec<u8>> = Spares::new();
static SPARE_SIGNALS: Spares<Vec<(usize, Signal)>> = Spares::new();
static SPARE_READS: Spares<Vec<(Arc<Storage>, Span)>> = Spares::new();

struct Call {
    work: Work,
    /// The bytes of staging that it has been promised.
    promised: u64,
}

pub struct Queue {
    backlog: VecDeque<Call>,
    promised: u64,
    /// How far the first call of the backlog has got.
    flight: Option<Flight>,
    /// The failure of a signal or a write whose call had returned already. Every later run reports it.
    late_failure: Option<Error>,
    /// The devices on which shared buffers have been written since the last run, as bits.
    shared_writes: u64,
    pub lines: Lines,
}

impl Queue {
    pub fn new(devices: Arc<[OpenDevice]>) -> Self {
        Self {
            backlog: VecDeque::new(),
            promised: 0,
            flight: None,
            late_failure: None,
            shared_writes: 0,
            lines: Lines::new(devices),
        }
    }

    /// Refuses writes and a run that the staging has no room for, and else gives the bytes of the writes and the
    /// staging that they take.
    pub fn admit<'a>(
        &mut self,
        writes: impl Iterator<Item = Change<'a>>,
        turn: Option<Turn<'_>>,
    ) -> Result<(usize, u64)> {
        let (mut demand, mut written, mut count, mut bytes) = (Demand::default(), 0, 0, 0);
        let devices = self.lines.devices.len();
        let may_be_cold =
            std::cell::LazyCell::new(|| self.lines.devices.iter().any(|it| it.host_arenas.usage().taken > 0));
        for (storage, _, data) in writes {
            demand.add(data.len(), data.len() >= Demand::LARGE && *may_be_cold);
            written |= if devices == 1 { 1 } else { storage.homes() };
            (count, bytes) = (count + 1, bytes + data.len());
        }
        self.lines.expect_writes(count);
        let outputs = turn.map_or(&[][..], |(plan, _)| &plan.layout(0).outputs);
        let concerned = outputs.iter().fold(written, |all, (device, _)| all | 1 << device);
        for device in bits(concerned & self.lines.alive) {
            let need = outputs.iter().find(|(other, _)| *other == device).map_or(Need::default(), |(_, need)| *need);
            let demand = if written >> device & 1 == 1 { demand } else { Demand::default() };
            self.lines.reserve(device, demand, Need { promised: self.promised, ..need })?;
        }
        Ok((bytes, demand.staging()))
    }

    /// Waits for the first list of signals, applies writes, starts a run and sets off the second list, or does nothing.
    pub fn submit<'a>(
        &mut self,
        writes: impl Iterator<Item = Change<'a>> + Clone,
        run: Option<(Turn<'_>, &Run)>,
        signals: [&[(usize, Signal)]; 2],
    ) -> Result<()> {
        let outcome = self.try_to_submit(writes, run, signals);
        after(&self.lines.devices, outcome)
    }

    fn try_to_submit<'a>(
        &mut self,
        writes: impl Iterator<Item = Change<'a>> + Clone,
        run: Option<(Turn<'_>, &Run)>,
        [before, after]: [&[(usize, Signal)]; 2],
    ) -> Result<()> {
        let is_clear = self.advance();
        run.and(self.late_failure.clone()).map_or(Ok(()), Err)?;
        run.map_or(Ok(()), |((plan, _), _)| plan.layout(0).check(&self.lines.devices))?;
        let (bytes, staging) = self.admit(writes.clone(), run.map(|(turn, _)| turn))?;
        self.backlog.room_for(4, WAITING)?;
        if is_clear {
            self.signal(before, true)?;
            self.apply(writes)?;
        } else {
            let (mut list, mut all) = (Reused::new(&SPARE_WRITES), Reused::new(&SPARE_BYTES));
            list.room_for(writes.clone().count(), "the writes that wait their turn")?;
            all.room_for(bytes, "the writes that wait their turn")?;
            for (storage, offset, data) in writes {
                list.push((storage.clone(), offset, data.len()));
                all.extend_from_slice(data);
            }
            self.signal(before, true)?;
            if bytes > 0 {
                self.defer(Work::Writes(list, all), staging)?;
            }
        }
        if let Some((turn, run)) = run {
            // Once writes have gone in the call cannot be refused, so on several devices it is the run that fails.
            self.start(turn, run, bytes > 0 && self.lines.devices.len() > 1)?;
        }
        self.signal(after, false)
    }

    /// Writes now. Other code may free a shared buffer's memory, so no write to one is held back.
    pub fn apply<'a>(&mut self, writes: impl Iterator<Item = Change<'a>>) -> Result<()> {
        let mut shared = 0;
        for (storage, offset, data) in writes {
            storage.write(&mut self.lines, offset, data)?;
            shared |= if storage.is_shared { storage.devices } else { 0 };
        }
        self.shared_writes |= shared;
        bits(shared).try_for_each(|device| self.lines.flush(device))
    }

    fn signal(&mut self, signals: &[(usize, Signal)], waits: bool) -> Result<()> {
        // A stream must be told to wait before the call returns, and so after all that it is to wait for.
        let is_urgent = signals.iter().any(|(_, it)| matches!(it, Signal::Stream(_)));
        while is_urgent && !self.work_off() {
            self.lines.reap();
            std::thread::yield_now();
        }
        if is_urgent || signals.is_empty() || self.is_open() {
            self.lines.signal(signals, waits)
        } else {
            let mut list = Reused::new(&SPARE_SIGNALS);
            list.extend_from_slice(signals);
            self.defer(Work::Signals(list, waits), 0)
        }
    }

    /// Starts a run that has been admitted, or need not be. If it `is_accepted`, a failure is the run's and not the call's.
    pub fn start(&mut self, turn @ (plan, measure): Turn<'_>, run: &Run, is_accepted: bool) -> Result<()> {
        run.stamp();
        // A plan that has begun to go to its devices must be able to wait.
        self.backlog.room_for(1, WAITING)?;
        if self.is_open()
            && let Some(outcome) = self.try_to_start(turn, is_accepted).transpose()
        {
            _ = run.progress.started.set(if is_accepted { after(&self.lines.devices, outcome) } else { Ok(outcome?) });
            return Ok(());
        }
        let outputs =
            plan.layout(0).outputs.iter().map(|&(device, need)| {
                self.lines.devices[device].driver.staging().output_size(need.output + need.later)
            });
        self.defer(Work::Plan(plan.clone(), measure, run.progress.clone()), outputs.max().unwrap_or(0))
    }

    pub fn read<'a>(
        &mut self,
        ranges: impl Iterator<Item = (&'a Arc<Storage>, Span)> + Clone,
        run: &Run,
    ) -> Result<()> {
        run.stamp();
        if self.advance() {
            // If it runs into a device that has failed, the bytes may be on another too.
            let first = self.start_reading(ranges.clone(), true);
            let started = match after(&self.lines.devices, first) {
                Err(_) if self.lines.bury() => self.start_reading(ranges, true),
                outcome => outcome,
            }?;
            _ = run.progress.started.set(Ok(started));
            return Ok(());
        }
        let (mut list, bytes) =
            (Reused::new(&SPARE_READS), ranges.clone().fold(0u64, |sum, (_, span)| sum.saturating_add(span.size)));
        let need = Need { later: bytes, promised: self.promised, ..Need::default() };
        self.lines.reserve(self.lines.stand_in(0, !0)?, Demand::default(), need)?;
        list.try_extend(ranges.map(|(storage, span)| (storage.clone(), span)), "the reads that wait their turn")?;
        self.defer(Work::Read(list, run.progress.clone()), self.lines.devices[0].driver.staging().output_size(bytes))
    }

    /// Ends the runs that have not gone to their devices, or not whole. Those that only move bytes end by themselves, and
    /// may be restoring the buffers after a trial of tuning.
    pub fn cancel_backlog(&mut self) {
        let computes = |plan: &Prepared| !plan.frame.recording.kernels.is_empty();
        self.flight.take_if(|flight| computes(&flight.plan));
        self.backlog.retain(|call| {
            let Work::Plan(plan, _, progress) = &call.work else { return true };
            if !computes(plan) {
                return true;
            }
            _ = progress.started.set(Err(error!(Cancelled, "the run was cancelled before it had started")));
            self.promised -= call.promised;
            false
        });
        self.lines.changed.notify_all();
        self.advance();
    }

    fn defer(&mut self, work: Work, promised: u64) -> Result<()> {
        self.backlog.room_for(1, WAITING)?;
        self.backlog.push_back(Call { work, promised });
        self.promised += promised;
        Ok(())
    }

    pub fn is_clear(&self) -> bool {
        self.backlog.is_empty()
    }

    /// Whether a call can go straight to the devices.
    fn is_open(&self) -> bool {
        self.is_clear() && !is_held_back(&self.lines.devices)
    }

    /// Works through the backlog without waiting, and tells whether a call can then go straight to the devices.
    pub fn advance(&mut self) -> bool {
        !is_held_back(&self.lines.devices) && self.work_off()
    }

    fn work_off(&mut self) -> bool {
        while let Some(call) = self.backlog.pop_front() {
            self.lines.bury();
            self.lines.changed.notify_all();
            let (progress, outcome) = match &call.work {
                Work::Writes(writes, bytes) => {
                    self.write_late(writes, bytes);
                    self.promised -= call.promised;
                    continue;
                }
                Work::Signals(signals, waits) => {
                    let outcome = catching(|| self.lines.signal(signals, *waits));
                    if let Some(fault) = after(&self.lines.devices, outcome).err().filter(|_| !self.lines.bury()) {
                        self.late_failure.get_or_insert(fault.at("an earlier submit's semaphore or stream was lost"));
                    }
                    continue;
                }
                Work::Plan(plan, measure, progress) => {
                    (progress, catching(|| self.try_to_start((plan, *measure), true)))
                }
                Work::Read(ranges, progress) => {
                    let ranges = ranges.iter().map(|(storage, span)| (storage, *span));
                    (progress, catching(|| self.start_reading(ranges, false).map(Some)))
                }
            };
            let Some(outcome) = after(&self.lines.devices, outcome).transpose() else {
                self.backlog.push_front(call);
                return false;
            };
            _ = progress.started.set(outcome);
            self.promised -= call.promised;
        }
        true
    }

    fn write_late(&mut self, writes: &[(Arc<Storage>, u64, usize)], mut bytes: &[u8]) {
        for (storage, offset, length) in writes {
            let data = bytes.split_off(..*length).expect("the bytes of all the writes are there");
            let mut attempt = || {
                let outcome = catching(|| self.apply([(storage, *offset, data)].into_iter()));
                after(&self.lines.devices, outcome).map_err(|fault| (fault, self.lines.bury()))
            };
            // If it has run into a device that has failed, another may take it.
            match attempt().or_else(|(fault, was_news)| if was_news { attempt() } else { Err((fault, false)) }) {
                Ok(()) => {}
                // A pool of one device keeps no record of which bytes are current.
                Err((fault, _)) if self.lines.devices.len() == 1 => {
                    self.late_failure.get_or_insert(fault.at(format_args!("an earlier write to {storage} was lost")));
                }
                Err(_) => {
                    storage.replicas.lock().spoil(span_of(*offset..offset + *length as u64).words());
                    self.lines.version += 1;
                }
            }
        }
    }

    fn start_reading<'a>(
        &mut self,
        ranges: impl Iterator<Item = (&'a Arc<Storage>, Span)>,
        admit: bool,
    ) -> Result<Started> {
        self.late_failure.clone().map_or(Ok(()), Err)?;
        gather::read(&mut self.lines, ranges.map(|(storage, span)| (&**storage, span)), admit)
    }

    /// Makes a run end after the writes before it even where it has no work: on every device if it has none at all, and
    /// else on those whose buffers other code can see.
    fn fence(&mut self, mut started: Started) -> Result<Started> {
        let busy = started.parts.iter().fold(0, |all, ran| all | 1 << ran.device);
        let written = std::mem::take(&mut self.shared_writes);
        for device in bits(if busy == 0 { self.lines.alive } else { self.lines.alive & written & !busy }) {
            started.fences.push(self.lines.submit(device, Submission::default())?);
        }
        Ok(started)
    }

    /// Hands a plan to its devices, or as much of it as can go now. If it `is_late`, its call can no longer be refused.
    fn try_to_start(&mut self, (plan, measure): Turn<'_>, is_late: bool) -> Result<Option<Started>> {
        self.late_failure.clone().map_or(Ok(()), Err)?;
        if self.lines.devices.len() == 1 {
            let layout = plan.layout(0);
            let mut started = Started::new(0, layout.spread.shares.len())?;
            for share in 0..layout.spread.shares.len() {
                started.parts.push(layout.submit(&plan.frame, &mut self.lines, share, 0, measure)?);
            }
            return self.fence(started).map(Some);
        }
        let mut flight = self.flight.take().map_or_else(|| Flight::new(plan, measure), Ok)?;
        let outcome = catching(|| flight.advance(&mut self.lines));
        // A call that is refused before anything has run changes nothing.
        if outcome.is_err() && (is_late || !flight.started.parts.is_empty()) {
            flight.abandon(&mut self.lines);
        }
        if outcome? {
            return self.fence(flight.started).map(Some);
        }
        self.flight = Some(flight);
        Ok(None)
    }
}
