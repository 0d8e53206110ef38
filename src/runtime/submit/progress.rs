//! How far a run has got, and where its results are.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Once;

use crate::error::{Error, Result, bail};
use crate::guard::catching;
use crate::reserve::Reserve;
use crate::reuse::{Reused, Spares};
use crate::runtime::device::{List, OpenDevice};
use crate::runtime::exec::{Execution, Executions, Frame, Telemetry, keep_times};
use crate::runtime::named::Named;

/// Sixteen bytes, aligned as results are.
#[repr(C, align(16))]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
struct Aligned([u8; 16]);

/// Counts a pool's cancels. It rises when one begins and again when that has the pool's lock, so it is odd in between.
#[derive(Default)]
pub struct CancelCount(AtomicU64);

impl CancelCount {
    pub fn advance(&self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }
}

pub struct Progress {
    /// Set once the work has gone to the devices, or could not.
    pub started: OnceLock<Result<Executions>>,
    /// The label of the plan that its failures name, if they name one.
    plan: Option<Arc<str>>,
    /// For a measured run: its frame, what it found, and whether its plan has been given its times.
    measured: Option<(Arc<Frame>, OnceLock<Box<Telemetry>>, Once)>,
    /// The pool's count of cancels when it was submitted.
    cancels: AtomicU64,
    /// Set when it is first seen to have ended: whether it did so uncancelled.
    finished: OnceLock<bool>,
    result_sizes: List<u64>,
    /// Copies of the results that did not arrive aligned and in one piece, by slot.
    realigned: OnceLock<Vec<OnceLock<Vec<Aligned>>>>,
}

/// A list of `length` copies of `value`, unless memory runs out.
fn try_filled<T: Clone>(value: T, length: usize, what: &str) -> Result<Vec<T>> {
    let mut list = Vec::new();
    list.room_for(length, what)?;
    list.resize(length, value);
    Ok(list)
}

impl Progress {
    fn new(result_sizes: List<u64>) -> Self {
        let (started, cancels, finished, realigned) = Default::default();
        Self { started, plan: None, measured: None, cancels, finished, result_sizes, realigned }
    }

    /// For a run of a frame. If it `names_plan`, its failures do.
    pub fn of_frame(frame: &Arc<Frame>, measure: bool, names_plan: bool) -> Self {
        Self {
            plan: names_plan.then(|| frame.label.clone()),
            measured: measure.then(|| (frame.clone(), OnceLock::new(), Once::new())),
            ..Self::new(List::Shared(frame.result_sizes.clone()))
        }
    }

    pub fn of_reads(sizes: impl ExactSizeIterator<Item = u64>) -> Result<Self> {
        static SPARE: Spares<Vec<u64>> = Spares::new();
        let mut all = Reused::new(&SPARE);
        all.room_for(sizes.len(), "the reads' sizes")?;
        all.extend(sizes);
        Ok(Self::new(List::Own(all)))
    }

    /// To be called under the pool's lock, as it is submitted.
    pub(super) fn begin(&self, cancels: &CancelCount) {
        self.cancels.store(cancels.get(), Ordering::Relaxed);
    }

    /// Records that the run has ended, and tells whether no cancel had touched it by the time that was first seen:
    /// none was under way when it was submitted, and none has begun since.
    pub(super) fn end(&self, cancels: &CancelCount) -> bool {
        *self.finished.get_or_init(|| {
            let at_first = self.cancels.load(Ordering::Relaxed);
            at_first.is_multiple_of(2) && cancels.get() == at_first
        })
    }

    /// Does that if its devices have finished it. Needs neither the pool's lock nor any waiting.
    pub(super) fn end_if_finished(&self, cancels: &CancelCount) {
        if let (None, Some(Ok(executions))) = (self.finished.get(), self.started.get())
            && executions.iter().all(|it| it.submitted.fence.wait(Duration::ZERO).unwrap_or(false))
        {
            self.end(cancels);
        }
    }

    pub fn has_started(&self) -> bool {
        self.started.get().is_some()
    }

    /// Whether it has been seen to end.
    pub fn has_ended(&self) -> bool {
        self.finished.get().is_some()
    }

    /// Puts its plan in front of an error, and the steps of the submission that `failed` unless the plan is gone.
    pub(super) fn blame(&self, failed: Option<&Execution>, mut fault: Error) -> Error {
        let Some(label) = &self.plan else { return fault };
        if let Some(workload) = failed.and_then(|execution| execution.workload.upgrade()) {
            fault = workload.blame(fault);
        }
        fault.at(Named("plan", label))
    }

    /// What a measured run found. It must have finished.
    pub(super) fn telemetry(&self, devices: &[Arc<OpenDevice>]) -> Result<&Telemetry> {
        let (Some((frame, found, _)), Some(Ok(executions))) = (&self.measured, self.started.get()) else {
            bail!(Argument, "the run was not measured; submit it with SINTER_SUBMIT_MEASURE");
        };
        if found.get().is_none() {
            _ = found.set(Box::new(catching(|| Telemetry::of(devices, &frame.recording, executions))?));
        }
        Ok(found.wait())
    }

    /// Gives its plan its times, if it was measured. It must have finished.
    #[inline]
    pub fn keep_times(&self) {
        if let (Some((.., once)), Some(Ok(executions))) = (&self.measured, self.started.get()) {
            once.call_once(|| keep_times(executions));
        }
    }

    /// Refuses a slot that the run does not have, or that is beyond the caller's `own` if sinter has added some.
    pub fn check_slot(&self, slot: u32, own: Option<u32>) -> Result<()> {
        let count = own.map_or(self.result_sizes.len(), |own| own as usize);
        if slot as usize >= count {
            bail!(
                Argument,
                "there is no slot {slot}: the run has {count} reads; use the slot that recording the read gave"
            );
        }
        Ok(())
    }

    /// The bytes of one of its reads, aligned to 16. It must have finished.
    pub fn result(&self, slot: u32) -> Result<&[u8]> {
        let size = self.result_sizes[slot as usize] as usize;
        let submissions = self.started.get().into_iter().flatten().flat_map(|all| all.iter()).map(|it| &it.submitted);
        let pieces = submissions.flat_map(|submitted| {
            submitted.pieces(slot).filter(|it| it.size > 0).map(|it| (it, it.bytes(submitted.fence.output())))
        });
        let only = pieces.clone().next().filter(|(it, _)| it.size == size as u64).map(|(_, bytes)| bytes);
        if let Some(bytes) = only.filter(|bytes| bytes.as_ptr().cast::<Aligned>().is_aligned()) {
            return Ok(bytes);
        }
        // A counted read may have fewer bytes than were recorded.
        let size = only.map_or(size, <[u8]>::len);
        if self.realigned.get().is_none() {
            _ = self.realigned.set(try_filled(OnceLock::new(), self.result_sizes.len(), "the list of results")?);
        }
        let copy = &self.realigned.wait()[slot as usize];
        if copy.get().is_none() {
            let mut whole = try_filled(Aligned([0; 16]), size.div_ceil(16), "an aligned copy of the result")?;
            let all: &mut [u8] = bytemuck::cast_slice_mut(&mut whole);
            pieces.for_each(|(it, bytes)| all[it.skip as usize..][..bytes.len()].copy_from_slice(bytes));
            _ = copy.set(whole);
        }
        Ok(&bytemuck::cast_slice(copy.wait())[..size])
    }
}
