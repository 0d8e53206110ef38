//! sinter's own submissions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::alarm::Receipt;
use super::api::{Api, Barrier, CommandBuffer, Encoder, Usage};
use super::bind::Context;
use super::job::{Job, Results, Sink};
use super::queue::{Queue, State};
use crate::backend::wait::poll_until;
use crate::backend::{Opaque, Pending, Signal, Submission, Timings};
use crate::error::{Result, bail};

/// How long one wait in a software driver lasts.
const WAIT_SLICE: Duration = Duration::from_millis(20);

enum Part<'a, A: Api> {
    /// The next of the new command buffers.
    New,
    Reused(&'a A::Commands),
    Cut,
}

/// Command buffers, in the order in which they are to be submitted.
struct Parts<'a, 'q, A: Api> {
    context: &'q Context<A>,
    spare: Vec<A::Commands>,
    new: Vec<A::Commands>,
    parts: SmallVec<[Part<'a, A>; 4]>,
}

impl<'a, A: Api> Parts<'a, '_, A> {
    fn end(&mut self) -> Result<()> {
        match (self.parts.last(), self.new.last_mut()) {
            (Some(Part::New), Some(open)) => self.context.call(|_| open.end()),
            _ => Ok(()),
        }
    }

    /// Submits them, and gives the timeline's value after the last.
    ///
    /// # Safety
    ///
    /// As for [`Api::submit`].
    unsafe fn submit(&self, signal: Option<(&Signal, bool)>) -> Result<u64> {
        let (mut new, mut value) = (self.new.iter(), None);
        for parts in self.parts.split(|part| matches!(part, Part::Cut)) {
            let buffer = |part: &Part<'a, A>| if let Part::Reused(it) = *part { Some(it) } else { new.next() };
            let buffers = SmallVec::<[_; 4]>::from_iter(parts.iter().filter_map(buffer));
            // SAFETY: passed on from the caller.
            let outcome = self.context.call(|api| unsafe { api.submit(&buffers, signal) });
            // What has gone cannot be taken back, and the rest must follow it.
            let outcome =
                outcome.inspect_err(|fault| value.into_iter().for_each(|_| self.context.fail(fault.to_string())));
            value = Some(self.context.check().and(outcome)?);
        }
        Ok(value.expect("splitting gives at least one slice"))
    }
}

impl<'a, A: Api> Sink<'a, A> for Parts<'a, '_, A> {
    type Encoder = A::Commands;

    fn encoder(&mut self) -> Result<&mut A::Commands> {
        if !matches!(self.parts.last(), Some(Part::New)) {
            let mut commands =
                self.spare.pop().map_or_else(|| self.context.call(|api| api.commands(Usage::Once)), Ok)?;
            // SAFETY: it is new, or its last submission has ended.
            self.context.call(|_| unsafe { commands.begin() })?;
            self.new.push(commands);
            self.parts.push(Part::New);
        }
        Ok(self.new.last_mut().expect("one is open"))
    }

    fn cut(&mut self) -> Result<()> {
        self.end().map(|()| self.parts.push(Part::Cut))
    }

    /// It starts with its own barrier.
    fn reuse(&mut self, _: Option<Barrier>, commands: &'a A::Commands) -> Result<()> {
        self.end().map(|()| self.parts.push(Part::Reused(commands)))
    }
}

impl<A: Api> Queue<A> {
    /// Submits the commands that are waiting, and then `submission`. With a signal, that is empty. Gives the timeline's
    /// value after them.
    pub fn start(
        &self,
        state: &mut State<A>,
        submission: &Submission<'_>,
        signal: Option<(&Signal, bool)>,
        receipt: Option<Receipt>,
    ) -> Result<(u64, Results)> {
        let context = &*self.context;
        if !context.traits.has_queue {
            bail!(Unsupported, "the pool has no queue; record a plan into a command buffer, or give the pool a queue");
        }
        self.retire(state)?;
        self.staging.age();
        let mut job = Job::new(self, submission, state.hold())?;
        let border = if context.traits.is_adopted { Barrier::Everything } else { Barrier::Transfers };
        let (spare, new) = (std::mem::take(&mut state.spare_buffers), std::mem::take(&mut job.held.buffers));
        let mut parts = Parts { context, spare, new, parts: SmallVec::new() };
        job.encode((self, state), border, job.encoded(context, Some(border)), &mut parts).and_then(|()| parts.end())?;
        if let Some((Signal::Semaphore(semaphore, _), _)) = signal {
            job.held.objects.push(Opaque::of(semaphore.clone()));
        }
        let outcome = match (parts.parts.is_empty(), signal) {
            (true, None) => Ok(state.last),
            _ => {
                // No recorded run may come between the parts, since runs share their scratch memory.
                context.api.lock_queue(true);
                // SAFETY: the objects are kept below until the timeline has passed the value, and `state` is locked.
                let outcome = unsafe { parts.submit(signal) };
                context.api.lock_queue(false);
                outcome
            }
        };
        (state.spare_buffers, job.held.buffers) = (parts.spare, parts.new);
        // If a device has failed, nothing tells what it is still using.
        let value = outcome.clone().or_else(|fault| context.check().map_or(Ok(u64::MAX), |()| Err(fault)))?;
        let (results, mut held) = job.finish(self, receipt);
        state.waiting.move_to(&mut held.commands);
        state.carried.clear();
        (state.last, state.waiting_bytes) = (value, 0);
        state.in_flight.push_back((value, held));
        outcome.map(|value| (value, results))
    }

    /// Submits the change of a new image's layout, by itself. It cannot wait with the other commands, which may come to be
    /// in several of the host program's command buffers.
    pub fn start_image(&self, image: &Opaque) -> Result<()> {
        let (context, state) = (&*self.context, &mut *self.state());
        self.retire(state)?;
        let mut parts =
            Parts { context, spare: std::mem::take(&mut state.spare_buffers), new: Vec::new(), parts: SmallVec::new() };
        parts.encoder()?.change_layout(image.get(), true);
        parts.end()?;
        context.api.lock_queue(true);
        // SAFETY: the image is kept below until the timeline has passed the value, and `state` is locked.
        let outcome = unsafe { parts.submit(None) };
        context.api.lock_queue(false);
        let (value, mut held) = (outcome?, state.hold());
        held.objects.push(image.clone());
        (state.spare_buffers, held.buffers, state.last) = (parts.spare, parts.new, value);
        state.in_flight.push_back((value, held));
        Ok(())
    }

    /// Submits the commands that are waiting, if there are any.
    pub fn start_waiting(&self, state: &mut State<A>) -> Result<()> {
        if state.is_empty() { Ok(()) } else { self.start(state, &Submission::default(), None, None).map(drop) }
    }
}

pub struct Submitted<A: Api> {
    pub queue: Arc<Queue<A>>,
    pub value: u64,
    pub results: Results,
    /// Whether the device needs the CPU that polling would take.
    pub on_cpu: bool,
}

impl<A: Api> Submitted<A> {
    fn results(&self) -> &Results {
        assert!(self.queue.is_known_to_have_passed(self.value), "the output of an unfinished submission was asked for");
        &self.results
    }
}

impl<A: Api> Pending for Submitted<A> {
    fn wait(&self, timeout: Duration) -> Result<bool> {
        let start = Instant::now();
        let has_ended = poll_until(timeout, || {
            if self.on_cpu && !timeout.is_zero() && !self.queue.has_passed(self.value)? {
                let slice = timeout.saturating_sub(start.elapsed()).min(WAIT_SLICE);
                self.queue.context.call(|api| api.wait(self.value, slice))?;
            }
            self.queue.has_passed(self.value)
        })?;
        self.results.receipt.as_ref().filter(|_| has_ended).map_or(Ok(()), Receipt::check).map(|()| has_ended)
    }

    fn output(&self) -> &[u8] {
        // SAFETY: `results` checks that it has ended.
        unsafe { self.results().output() }
    }

    fn timings(&self) -> Result<Timings> {
        // SAFETY: as above.
        Ok(unsafe { self.results().timings() })
    }
}
