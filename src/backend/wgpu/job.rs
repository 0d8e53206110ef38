//! Writes a submission's commands, whoever's command buffers they go into.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::alarm::Receipt;
use super::api::{Api, Barrier, CommandBuffer, Encoder, STAMP_BYTES, Usage};
use super::bind::{Buffer, Context};
use super::command::{Action, Command, Dispatch, encode};
use super::queue::{Held, Queue, State};
use super::replay::{Prepared, Stamped, Timing};
use super::staging::Output;
use crate::backend::{Download, Grid, Heap, HeapCopy, Opaque, Submission, Timings};
use crate::error::Result;

/// Where commands go.
pub trait Sink<'a, A: Api> {
    type Encoder: Encoder<A>;

    fn encoder(&mut self) -> Result<&mut Self::Encoder>;

    /// Has the commands after this go in a submission of their own.
    fn cut(&mut self) -> Result<()>;

    /// Adds a command buffer that has been encoded before, after a barrier.
    fn reuse(&mut self, opening: Option<Barrier>, commands: &'a A::Commands) -> Result<()>;
}

/// A submission for which everything that can fail has been done, but for getting command buffers.
pub struct Job<'a, A: Api> {
    submission: &'a Submission<'a>,
    pub replay: Option<&'a Prepared<A>>,
    /// The results, and after them any timestamps.
    pub output: Option<Output>,
    /// Its commands are those after the replay.
    pub held: Held<A>,
    /// Clears a flag, which tells that it has run.
    pub flag: Option<Command<A>>,
}

/// What a submission gives once it has ended.
pub struct Results {
    output: Option<Output>,
    /// The output's address, and the bytes of its results and of its timestamps.
    start: usize,
    sizes: [usize; 2],
    /// The nanoseconds in a tick of those.
    period: f32,
    stamped: Option<Arc<Vec<Stamped>>>,
    pub receipt: Option<Receipt>,
}

impl Results {
    /// The results and the timestamps.
    ///
    /// # Safety
    ///
    /// The submission must have ended.
    unsafe fn bytes(&self) -> (&[u8], &[u8]) {
        let (start, [size, stamps]) = (std::ptr::with_exposed_provenance(self.start), self.sizes);
        // SAFETY: the output has that many bytes, and the device has finished with them until it is dropped.
        self.output
            .as_ref()
            .map_or(&[][..], |_| unsafe { std::slice::from_raw_parts(start, size + stamps) })
            .split_at(size)
    }

    /// # Safety
    ///
    /// The submission must have ended.
    pub unsafe fn output(&self) -> &[u8] {
        // SAFETY: passed on from the caller.
        unsafe { self.bytes() }.0
    }

    /// # Safety
    ///
    /// The submission must have ended.
    pub unsafe fn timings(&self) -> Timings {
        // SAFETY: passed on from the caller.
        let stamps = unsafe { self.bytes() }.1;
        let pairs = stamps[stamps.len() % STAMP_BYTES as usize..].chunks_exact(STAMP_BYTES as usize);
        let mut pairs = pairs.map(bytemuck::pod_read_unaligned::<[u64; 2]>).peekable();
        let (Some(stamped), Some(&[first, _])) = (&self.stamped, pairs.peek()) else { return Timings::default() };
        let (period, mut spans) = (f64::from(self.period), vec![[0.0; 2]; stamped.len()]);
        let (mut last_barrier, mut last_end) = (first, first);
        for (command, [start, end]) in stamped.iter().zip(pairs) {
            // A driver may stamp the start of a launch while a barrier still holds it up.
            last_barrier = if command.follows_barrier { last_end } else { last_barrier };
            let start = start.max(last_barrier);
            spans[command.listed as usize] = [start, end.max(start)].map(|tick| (tick - first) as f64 * period);
            last_end = last_end.max(end).max(start);
        }
        // Some drivers count from 1970, which is too much for an `f64`.
        let origin = (u128::from(first) * (period * 2f64.powi(32)) as u128) >> 32;
        Timings { origin: origin as u64, spans }
    }
}

impl<'a, A: Api> Job<'a, A> {
    pub fn new(queue: &Queue<A>, submission: &'a Submission<'a>, mut held: Held<A>) -> Result<Self> {
        let (context, replay) = (&*queue.context, submission.replay.map(Opaque::get::<Prepared<A>>));
        let size = Self::output_size(submission, replay);
        let output = (size > 0).then(|| queue.staging.output(size)).transpose()?;
        let heap = output.as_ref().map(|output| &output.heap);
        held.objects.extend(submission.replay.into_iter().chain(heap.map(|it| &it.raw)).cloned());
        held.objects.extend(submission.shared.iter().map(|heap| heap.raw.clone()));
        held.objects.extend(submission.wrapped_images.iter().cloned());

        for launch in submission.epilogue {
            let action = Action::Dispatch(Dispatch::new(context, launch.clone(), None)?);
            held.commands.push(Command { barrier: Some(Barrier::Launches), action });
        }
        for (index, &Download { heap: ref from, offset, size, output_offset }) in
            submission.downloads.iter().enumerate()
        {
            let to = heap.expect("a submission with downloads has an output").clone();
            let copy = HeapCopy { from: from.clone(), from_offset: offset, to, to_offset: output_offset, size };
            held.commands
                .push(Command { barrier: (index == 0).then_some(Barrier::Transfers), action: Action::Copy(copy) });
        }
        let tail = replay.map_or(&[][..], |replay| &replay.commands[replay.fixed..]);
        for command in tail.iter().chain(&held.commands) {
            if let Action::Dispatch(dispatch @ Dispatch { group: None, .. }) = &command.action {
                held.groups.push(dispatch.bind(context, heap)?);
            }
        }
        Ok(Self { submission, replay, output, held, flag: None })
    }

    /// Timestamps start at a multiple of their size.
    fn output_size(submission: &Submission<'_>, replay: Option<&Prepared<A>>) -> u64 {
        match replay.filter(|replay| replay.timing.is_some()) {
            Some(timed) => {
                submission.output_size.next_multiple_of(STAMP_BYTES) + STAMP_BYTES * timed.commands.len() as u64
            }
            None => submission.output_size,
        }
    }

    pub fn finish(self, queue: &Queue<A>, receipt: Option<Receipt>) -> (Results, Held<A>) {
        let (size, all) = (self.submission.output_size, Self::output_size(self.submission, self.replay));
        let start = self.output.as_ref().map_or(0, |it| Buffer::<A>::mapped(&it.heap, 0).expose_provenance());
        let (sizes, period) =
            ([size as usize, (all - size) as usize], queue.context.traits.timestamp_period.unwrap_or(0.0));
        let stamped = self.replay.and_then(|replay| Some(replay.timing.as_ref()?.stamped.clone()));
        (Results { output: self.output, start, sizes, period, stamped, receipt }, self.held)
    }

    /// The command buffers that are kept for the replay, which are encoded now if it has just become hot. With a barrier to
    /// start with they can be submitted, and without one they are secondary.
    pub fn encoded(&self, context: &Context<A>, opening: Option<Barrier>) -> &'a [A::Commands] {
        let Some(replay) = self.replay.filter(|replay| replay.is_hot.load(Ordering::Relaxed)) else { return &[] };
        let (kept, usage) =
            if opening.is_some() { (&replay.reusable, Usage::Reusable) } else { (&replay.secondary, Usage::Secondary) };
        let piece = |piece: &Range<usize>| {
            let mut commands = context.call(|api| api.commands(usage))?;
            // SAFETY: it is new.
            context.call(|_| unsafe { commands.begin() })?;
            let part =
                (opening.filter(|_| piece.start == 0), &replay.commands[piece.start..piece.end.min(replay.fixed)]);
            self.encode_piece(&mut commands, part, &mut [].iter());
            context.call(|_| commands.end()).map(|()| commands)
        };
        let pieces = replay.pieces.iter().take_while(|piece| piece.start < replay.fixed);
        // Without the memory for them, it runs as before.
        kept.get_or_init(|| pieces.map(piece).collect::<Result<_>>().unwrap_or_default())
    }

    /// Encodes commands of the replay, under its label.
    fn encode_piece<'g>(
        &self,
        encoder: &mut impl Encoder<A>,
        (opening, commands): (Option<Barrier>, &[Command<A>]),
        groups: &mut impl Iterator<Item = &'g Arc<A::Group>>,
    ) {
        let label = Some(self.submission.label).filter(|label| !label.is_empty());
        label.into_iter().for_each(|_| encoder.label(label));
        encode(encoder, opening, commands, groups);
        label.into_iter().for_each(|_| encoder.label(None));
    }

    /// Encodes the queue's commands and then the job's. `border` is the barrier between them and the commands of other
    /// submissions. `encoded` has the command buffers that have been kept for the replay.
    pub fn encode<S: Sink<'a, A>>(
        &mut self,
        (queue, state): (&Queue<A>, &State<A>),
        border: Barrier,
        encoded: &'a [A::Commands],
        sink: &mut S,
    ) -> Result<()> {
        let has_transfers = !self.held.commands.is_empty();
        self.held.commands.extend(state.carried.iter().map(|once| once.counts.clear()).chain(self.flag.take()));
        self.held.objects.extend(state.carried.iter().map(|once| Opaque::of(once.clone())));
        let lists = state.carried.iter().map(|once| &once.commands[..]).chain([&state.waiting.commands[..]]);
        let borrowed = self.borrowed(queue, lists.clone());
        let transfer = |sink: &mut S, acquires| {
            let one = |heap| sink.encoder().map(|it| it.transfer_ownership(&Buffer::<A>::of(heap).raw, acquires));
            borrowed.iter().copied().try_for_each(one)?;
            let one = |image: &Opaque| sink.encoder().map(|it| it.change_layout(image.get(), acquires));
            self.submission.wrapped_images.iter().try_for_each(one)
        };
        let (mut opening, mut groups) = (border, self.held.groups.iter());
        let mut next_opening = || Some(std::mem::replace(&mut opening, Barrier::Transfers));

        transfer(sink, true)?;
        for commands in lists.filter(|commands| !commands.is_empty()) {
            encode(sink.encoder()?, next_opening(), commands, &mut groups);
        }
        let (mut count, pieces) =
            (0, self.replay.into_iter().flat_map(|it| it.pieces.iter().map(move |piece| (it, piece))));
        for (number, (replay, piece)) in pieces.enumerate() {
            let (mut start, mut opening) =
                (piece.start, if number == 0 { next_opening() } else { sink.cut().map(|()| None)? });
            if let Some(commands) = encoded.get(number) {
                sink.reuse(opening, commands)?;
                (start, opening) = (piece.end.min(replay.fixed), None);
            }
            count += piece.end - start;
            match &replay.timing {
                Some(timing) => self.encode_timed(sink.encoder()?, (replay, timing), (opening, piece), &mut groups),
                None if start == piece.end => {}
                None => self.encode_piece(sink.encoder()?, (opening, &replay.commands[start..piece.end]), &mut groups),
            }
        }
        if !self.held.commands.is_empty() {
            // Flags can be cleared beside the replay's last launches.
            let has_launches = self.replay.is_some_and(|replay| !replay.commands.is_empty());
            let opening = if has_transfers || !has_launches { next_opening() } else { None };
            encode(sink.encoder()?, opening, &self.held.commands, &mut groups);
        }
        transfer(sink, false)?;
        if queue.context.traits.is_adopted {
            sink.encoder()?.barrier(border);
        }
        if self.output.is_some() || !self.held.commands.is_empty() {
            sink.encoder()?.barrier_to_host();
        }
        drop(borrowed);
        self.held.encoded = count;
        Ok(())
    }

    /// The heaps that it uses and that other queue families own between submissions.
    fn borrowed<'s>(
        &'s self,
        queue: &Queue<A>,
        lists: impl Iterator<Item = &'s [Command<A>]>,
    ) -> SmallVec<[&'s Heap; 8]> {
        let mut all = SmallVec::<[&Heap; 8]>::new();
        if queue.context.has_borrowed.load(Ordering::Relaxed) {
            let mut add = |heap: &'s Heap| all.extend(Some(heap).filter(|heap| Buffer::<A>::of(heap).is_borrowed));
            self.submission.shared.iter().for_each(&mut add);
            lists.flatten().chain(&self.held.commands).for_each(|command| command.action.visit_heaps(&mut add));
            all.sort_unstable_by_key(|heap| heap.raw.id());
            all.dedup_by_key(|heap| heap.raw.id());
        }
        all
    }

    /// Encodes a piece's launches between timestamps, and copies those to the output.
    fn encode_timed<'g>(
        &self,
        encoder: &mut impl Encoder<A>,
        (replay, timing): (&Prepared<A>, &Timing<A>),
        (opening, piece): (Option<Barrier>, &Range<usize>),
        groups: &mut (impl Iterator<Item = &'g Arc<A::Group>> + Clone),
    ) {
        encoder.barrier(opening.unwrap_or(Barrier::Transfers));
        if !timing.has_run.swap(true, Ordering::Relaxed) {
            let mut groups = groups.clone();
            for index in 0..replay.commands.len() {
                let dispatch = replay.dispatch(index);
                let group = dispatch.group.as_ref().or_else(|| groups.next()).expect("its group has been looked up");
                if timing.warm_ups.binary_search(&index).is_ok() {
                    dispatch.encode(encoder, group, &Grid::Direct([0, 1, 1]));
                    encoder.barrier(Barrier::Launches);
                }
            }
        }
        encoder.reset_timestamps(&timing.queries, piece.len() as u32);
        for (pair, command) in (0..).zip(&replay.commands[piece.clone()]) {
            let barrier = if timing.is_serial { Some(Barrier::Indirect) } else { command.barrier };
            barrier.into_iter().for_each(|barrier| encoder.barrier(barrier));
            // The first waits for the runs before it, whose launches would else seem to overlap it.
            let overlaps = !timing.is_serial && pair > 0;
            encoder.time(&timing.queries, pair, overlaps, |encoder| command.action.encode(encoder, groups));
        }
        encoder.barrier(Barrier::Transfers);
        let output = &self.output.as_ref().expect("a timed launch has room for its timestamps").heap;
        let offset = self.submission.output_size.next_multiple_of(STAMP_BYTES) + STAMP_BYTES * piece.start as u64;
        encoder.copy_timestamps(&timing.queries, Buffer::slice(output, offset, STAMP_BYTES * piece.len() as u64));
    }
}
