//! Runs in the host program's command buffers.
//!
//! Only the host program knows when the device has finished with one. It says so by a semaphore or by a call, and sinter
//! keeps the run's objects until then. Whether the command buffer ran at all shows in a flag that it clears.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::alarm::Receipt;
use super::api::{Api, Barrier, Encoder};
use super::job::{Job, Results, Sink};
use super::once::{Flag, Mover};
use super::queue::{Held, Queue};
use crate::backend::wait::poll_until;
use crate::backend::{CommandBuffer, Opaque, Pending, Submission, Ticket, Timeline, Timings, ticket};
use crate::error::{Result, bail, error};
use crate::reuse::{Counted, SpareCells};

/// The runs that have been recorded, and that the device may not have finished with.
pub struct Recordings<A: Api> {
    queue: Arc<Queue<A>>,
    mover: Mover,
    open: Mutex<Vec<Recording<A>>>,
    count: AtomicUsize,
}

struct Recording<A: Api> {
    semaphore: Option<Arc<dyn Timeline>>,
    value: u64,
    has_run: Flag,
    held: Held<A>,
    /// The runtime's objects, which must not be dropped under a lock of the back end's.
    kept: Opaque,
    outcome: Counted<Outcome>,
}

struct Outcome {
    results: Results,
    verdict: OnceLock<Result<()>>,
}

struct Direct<'e, E>(&'e mut E);

impl<'a, A: Api, E: Encoder<A>> Sink<'a, A> for Direct<'_, E> {
    type Encoder = E;

    fn encoder(&mut self) -> Result<&mut E> {
        Ok(self.0)
    }

    fn cut(&mut self) -> Result<()> {
        Ok(())
    }

    fn reuse(&mut self, opening: Option<Barrier>, commands: &'a A::Commands) -> Result<()> {
        opening.into_iter().for_each(|barrier| self.0.barrier(barrier));
        self.0.execute(commands);
        Ok(())
    }
}

impl<A: Api> Recordings<A> {
    pub fn new(queue: Arc<Queue<A>>) -> Result<Arc<Self>> {
        let mover = Mover::new(&queue.context)?;
        Ok(Arc::new(Self { queue, mover, open: Mutex::default(), count: AtomicUsize::new(0) }))
    }

    pub fn is_empty(&self) -> bool {
        self.count.load(Ordering::Acquire) == 0
    }

    /// If it fails, nothing has been encoded.
    pub fn record(
        self: &Arc<Self>,
        encoder: &mut impl Encoder<A>,
        (submission, into): (&Submission<'_>, &CommandBuffer),
        receipt: Option<Receipt>,
    ) -> Result<Ticket> {
        static SPARE: SpareCells<Outcome> = SpareCells::new();
        let (queue, mut state) = (&*self.queue, self.queue.state());
        queue.staging.age();
        state.drop_landed();
        if !state.waiting.commands.is_empty() {
            let converted = self.mover.convert((&queue.context, &queue.staging), &state.waiting.commands)?;
            state.carried.extend(converted);
            state.waiting.clear();
            state.waiting_bytes = 0;
        }
        let (has_run, mut job) = (Flag::new(&queue.staging, &[1])?, Job::new(queue, submission, state.hold())?);
        let border = if into.has_own_barriers { Barrier::Transfers } else { Barrier::Everything };
        job.flag = Some(has_run.clear());
        let encoded = if into.is_inline { &[] } else { job.encoded(&queue.context, None) };
        job.encode((queue, &state), border, encoded, &mut Direct(encoder))?;
        drop(state);

        let (results, held) = job.finish(queue, receipt.map(Receipt::unordered));
        let outcome = Counted::new(Outcome { results, verdict: OnceLock::new() }, &SPARE);
        let (semaphore, value, kept) = (into.semaphore.clone(), into.value, into.kept.clone());
        let mut open = self.open.lock();
        open.push(Recording { semaphore, value, has_run, held, kept, outcome: outcome.clone() });
        self.count.store(open.len(), Ordering::Release);
        Ok(ticket(Recorded { recordings: self.clone(), outcome }))
    }

    /// Ends those that `is_over` picks.
    fn end(&self, mut is_over: impl FnMut(Option<&Arc<dyn Timeline>>, u64) -> bool) {
        let mut open = self.open.lock();
        let ended = SmallVec::<[_; 4]>::from_iter(open.extract_if(.., |it| is_over(it.semaphore.as_ref(), it.value)));
        // Whoever finds one gone must find its verdict.
        for Recording { has_run, outcome, .. } in &ended {
            _ = outcome.verdict.set(match &outcome.results.receipt {
                _ if !has_run.is_cleared::<A>() => {
                    Err(error!(Cancelled, "its command buffer has not run, so it has no results; record it again"))
                }
                receipt => receipt.as_ref().map_or(Ok(()), Receipt::check),
            });
        }
        self.count.store(open.len(), Ordering::Release);
        drop(open);
        for Recording { held, kept, .. } in ended {
            self.queue.state().release(held);
            drop(kept);
        }
    }

    /// Ends those without a semaphore, up to a value.
    pub fn finish(&self, last: u64) {
        self.end(|semaphore, value| semaphore.is_none() && value <= last);
    }

    /// Ends them all.
    pub fn close(&self) {
        self.end(|_, _| true);
    }

    /// Ends those whose semaphores have reached their values.
    pub fn retire(&self) -> Result<()> {
        let mut unreached = None;
        if !self.is_empty() {
            self.end(|semaphore, value| {
                let Some(semaphore) = semaphore else { return false };
                let id = Arc::as_ptr(semaphore).addr();
                let is_reached = unreached.is_none_or(|(other, least)| other != id || value < least)
                    && self.queue.context.call(|_| semaphore.wait(value, Duration::ZERO)).unwrap_or(false);
                unreached = unreached.or((!is_reached).then_some((id, value)));
                is_reached
            });
        }
        self.queue.context.check()
    }

    /// Refuses a command buffer that would count as finished before it has been submitted.
    pub fn check(&self, into: &CommandBuffer) -> Result<()> {
        let is_reached =
            |semaphore: &Arc<dyn Timeline>| self.queue.context.call(|_| semaphore.wait(into.value, Duration::ZERO));
        if into.semaphore.as_ref().map_or(Ok(false), is_reached)? {
            bail!(
                Argument,
                "the semaphore has already reached {}; give the value that it will have once the command buffer has run",
                into.value
            );
        }
        self.retire()
    }
}

struct Recorded<A: Api> {
    recordings: Arc<Recordings<A>>,
    outcome: Counted<Outcome>,
}

impl<A: Api> Pending for Recorded<A> {
    fn wait(&self, timeout: Duration) -> Result<bool> {
        let verdict = &self.outcome.verdict;
        poll_until(timeout, || {
            Ok(verdict.get().is_some() || self.recordings.retire().map(|()| verdict.get().is_some())?)
        })?;
        verdict.get().cloned().transpose().map(|verdict| verdict.is_some())
    }

    fn output(&self) -> &[u8] {
        assert!(self.outcome.verdict.get().is_some(), "the output of an unfinished run was asked for");
        // SAFETY: the host program has said that it has ended.
        unsafe { self.outcome.results.output() }
    }

    fn timings(&self) -> Result<Timings> {
        assert!(self.outcome.verdict.get().is_some(), "the timings of an unfinished run were asked for");
        // SAFETY: as above.
        Ok(unsafe { self.outcome.results.timings() })
    }
}
