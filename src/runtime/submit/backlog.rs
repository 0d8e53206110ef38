//! Calls that have returned before they could go to the devices, each with copies of all that it needs.

use std::collections::VecDeque;
use std::sync::Arc;

use super::issue::{Change, PlanRun};
use super::live_runs::Tracked;
use crate::backend::Signal;
use crate::error::{Result, error};
use crate::plan::Span;
use crate::reserve::Reserve;
use crate::reuse::{Counted, Reused, Spares};
use crate::runtime::exec::Frame;
use crate::runtime::residency::Storage;

pub enum Call {
    /// Each buffer, offset and length, and all their bytes.
    Writes(Reused<(Arc<Storage>, u64, usize)>, Reused<u8>),
    /// Signals of devices, to wait for or else to set off.
    Signals(Reused<(usize, Signal)>, bool),
    Run(PlanRun),
    Read(Reused<(Arc<Storage>, Span)>, Counted<Tracked>),
    /// See [`Issuer::release`](super::issue::Issuer::release).
    Release(Arc<Storage>),
}

impl Call {
    /// Copies writes that come to so many `bytes`.
    pub fn writes<'a>(writes: impl Iterator<Item = Change<'a>> + Clone, bytes: usize) -> Result<Self> {
        const WHAT: &str = "the writes that wait their turn";
        static SPARE_LISTS: Spares<Vec<(Arc<Storage>, u64, usize)>> = Spares::new();
        static SPARE_BYTES: Spares<Vec<u8>> = Spares::new();
        let (mut list, mut all) = (Reused::new(&SPARE_LISTS), Reused::new(&SPARE_BYTES));
        list.room_for(writes.clone().count(), WHAT)?;
        all.room_for(bytes, WHAT)?;
        for (storage, offset, data) in writes {
            list.push((storage.clone(), offset, data.len()));
            all.extend_from_slice(data);
        }
        Ok(Self::Writes(list, all))
    }

    pub fn signals(signals: &[(usize, Signal)], waits: bool) -> Self {
        static SPARE: Spares<Vec<(usize, Signal)>> = Spares::new();
        let mut list = Reused::new(&SPARE);
        list.extend_from_slice(signals);
        Self::Signals(list, waits)
    }

    pub fn read<'a>(
        ranges: impl ExactSizeIterator<Item = (&'a Arc<Storage>, Span)>,
        progress: &Counted<Tracked>,
    ) -> Result<Self> {
        static SPARE: Spares<Vec<(Arc<Storage>, Span)>> = Spares::new();
        let mut list = Reused::new(&SPARE);
        list.room_for(ranges.len(), "the reads that wait their turn")?;
        list.extend(ranges.map(|(storage, span)| (storage.clone(), span)));
        Ok(Self::Read(list, progress.clone()))
    }

    /// The signals that it waits for, if that is what it does.
    pub fn waits(&self) -> Option<&[(usize, Signal)]> {
        if let Self::Signals(signals, true) = self { Some(signals) } else { None }
    }
}

#[derive(Default)]
pub struct Backlog {
    /// Each with the bytes of staging that it has been promised, and the sum of those.
    pub calls: VecDeque<(Call, u64)>,
    pub promised: u64,
    /// How many calls at the front go on during a kernel's load, even though they then block.
    pub urgent: usize,
}

impl Backlog {
    pub fn push(&mut self, call: Call, promised: u64) {
        self.calls.push_back((call, promised));
        self.promised += promised;
    }

    /// Takes out the runs of the frames that `is_cancelled` picks, and has them fail.
    pub fn cancel(&mut self, is_cancelled: impl Fn(&Frame) -> bool) {
        self.calls.retain(|(call, promised)| match call {
            Call::Run(run) if is_cancelled(run.plan.frame()) => {
                _ = run.progress.started.set(Err(error!(Cancelled, "the run was cancelled before it had started")));
                self.promised -= promised;
                false
            }
            _ => true,
        });
        self.urgent = self.calls.len().min(self.urgent);
    }
}
