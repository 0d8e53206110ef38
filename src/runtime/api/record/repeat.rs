//! Records repeats.
//!
//! A short one with a fixed count is *unrolled*: each turn's steps are recorded, with the turn's number as inline bytes.
//! They then fuse across turns as if the caller had written the loop. Any other is a loop on the device, whose body may
//! end with a dispatch that counts the turns. If a parameter gives the count, each unrolled turn has a switch, and a loop has a
//! dispatch that tests it.

use rustc_hash::FxHashMap;

use super::bind::Checked;
use super::recorder::{Draft, Recorder, Room, Snapshot};
use crate::error::{Result, bail};
use crate::plan::{Recording, Source, Span, Step, Switch, When};
use crate::reserve::Reserve;
use crate::runtime::api::buffer::Buffer;

/// The most steps in a graph, and inside its repeats.
pub const MAX_STEPS: usize = 1 << 24;
/// The most repeats inside each other.
const MAX_DEPTH: u32 = 8;
/// The most steps that unrolling adds, those in inner repeats included.
const MOST_UNROLLED: usize = 1 << 14;

/// Adds one to the word that it is bound to.
pub const COUNT_TURN: &str = "
    @group(0) @binding(0) var<storage, read_write> turn: u32;
    @compute @workgroup_size(1) fn sinter_count_turn() { turn += 1u; }";

/// Comes before each turn of a loop, and sets the word that says whether that is to run.
pub const TEST_COUNT: &str = "
    struct State { goes_on: u32, turns: u32 }
    @group(0) @binding(0) var<storage> condition: u32;
    @group(0) @binding(1) var<storage> count: u32;
    @group(0) @binding(2) var<storage> is_first: u32;
    @group(0) @binding(3) var<storage, read_write> state: State;
    @compute @workgroup_size(1) fn sinter_test_count() {
        let turns = select(state.turns + 1u, 0u, is_first != 0u);
        state = State(u32(turns < count && condition != 0u), turns);
    }";

/// A repeat's body, the word that has the number of its turn, and what stands for the parameter that has its count.
pub struct Body<'a> {
    pub graph: Snapshot,
    pub turn: Option<Checked<'a>>,
    pub counts: Option<&'a Buffer>,
}

/// Makes steps that are copies of a graph's refer to this recording. `numbers` has room for its buffers and kernels.
fn adopt(draft: &mut Draft<'_>, graph: &Snapshot, steps: &mut [Step], numbers: &mut Vec<u32>) {
    numbers.clear();
    numbers.extend(graph.buffers.iter().map(|storage| draft.buffer(storage)));
    numbers.extend(graph.kernels.iter().map(|kernel| draft.kernel(kernel, "").0));
    let (buffers, kernels) = numbers.split_at(graph.buffers.len());
    draft.recording.adopt(&graph.recording, steps, buffers, kernels);
}

/// Whether a step may read some bytes, and whether it may write them.
fn uses(recording: &Recording, step: &Step, bytes: Span) -> [bool; 2] {
    let mut found = [false; 2];
    recording.visit_spans(step, &mut |it, writes| found[usize::from(writes)] |= it.overlaps(bytes));
    found
}

/// Gives a dispatch the inline bytes at `number` wherever it binds just the word `turn`.
fn freeze(recording: &mut Recording, step: &mut Step, turn: Span, number: usize) {
    let Step::Dispatch(dispatch) = step else { return };
    let is_turn = |it: &Source| matches!(it, Source::Buffer(span) if *span == turn);
    let (own, first) = (recording.sources_of(dispatch), recording.sources.len());
    if own.iter().any(is_turn) {
        recording.sources.extend_from_within(dispatch.sources..dispatch.sources + own.len());
        recording.sources[first..]
            .iter_mut()
            .filter(|it| is_turn(it))
            .for_each(|it| *it = Source::Inline(number..number + 4));
        dispatch.sources = first;
    }
}

impl Body<'_> {
    fn size(&self) -> usize {
        self.graph.recording.steps.len() + self.graph.inner_steps
    }

    /// Whether so many turns with no condition are unrolled.
    pub fn is_unrolled(&self, count: u32) -> bool {
        count <= 1 || self.size().max(1).saturating_mul(count as usize) <= MOST_UNROLLED
    }

    /// Refuses one that would add so many steps to a graph and inside its repeats, and have them nest so deep.
    fn check(&self, recorder: &Recorder, [outer, inner]: [usize; 2], depth: u32) -> Result<()> {
        let (Snapshot { recording, buffers, .. }, steps) = (&self.graph, recorder.steps() + outer);
        let (reads, inner) = (recording.slots, recorder.inner_steps() + inner);
        if reads > 0 {
            bail!(
                Argument,
                "the body has {reads} reads, which would have a result for each turn; record them after the repeat"
            );
        } else if depth > MAX_DEPTH || inner > MAX_STEPS {
            bail!(
                Unsupported,
                "repeats would hold {inner} steps and nest {depth} deep, and the limits are {MAX_STEPS} and {MAX_DEPTH}; use several graphs"
            );
        } else if steps > MAX_STEPS {
            bail!(Unsupported, "the graph would have {steps} steps, and the limit is {MAX_STEPS}; use several");
        }
        let Some(turn) = self.turn else { return Ok(()) };
        let buffer = buffers.iter().position(|it| std::sync::Arc::ptr_eq(it, &turn.buffer.storage));
        let word = buffer.map(|buffer| Span { buffer: buffer as u32, offset: turn.offset, size: turn.size });
        if let Some(step) = word.and_then(|word| recording.steps.iter().position(|it| uses(recording, it, word)[1])) {
            bail!(
                Range,
                "{turn} count the turns, and step {step} of the body may write them; bind them only to be read"
            );
        }
        Ok(())
    }

    /// Records each of so many turns.
    pub fn unroll(&self, recorder: &mut Recorder, count: u32) -> Result<()> {
        let (body, turns, fills) = (&*self.graph.recording, count as usize, usize::from(self.turn.is_some()));
        let (added, inner) = (turns * (body.steps.len() + fills) + fills, turns * self.graph.inner_steps);
        self.check(recorder, [added, inner], self.graph.depth)?;
        let (mut steps, mut numbers) = (Vec::new(), Vec::new());
        steps.room_for(turns * body.steps.len(), "the repeat's steps")?;
        (0..count).try_for_each(|_| Step::copies(&body.steps).map(|turn| steps.extend(turn)))?;
        numbers.room_for(body.buffers.len() + body.kernels.len(), "the body's buffers")?;
        let mut draft = recorder.make_room(Room {
            buffers: body.buffers.len() + 2,
            bindings: body.sources.len() * (1 + fills * turns),
            inline: body.inline.len() + 4 * fills * turns,
            labels: body.labels.len(),
            notes: body.notes.len(),
        })?;
        draft.recording.steps.room_for(added, "the graph's steps")?;
        (draft.tables.inner_steps, draft.tables.depth) =
            (draft.tables.inner_steps + inner, draft.tables.depth.max(self.graph.depth));
        adopt(&mut draft, &self.graph, &mut steps, &mut numbers);
        let (word, parameter) = (self.turn.map(|it| draft.span(it)), self.counts.map(|it| draft.buffer(&it.storage)));
        let (recording, mut steps, mut switches) = (draft.recording, steps.into_iter(), FxHashMap::default());
        recording.steps.extend(word.filter(|_| parameter.is_some()).map(|to| Step::fill(to, 0)));
        for number in 0..count {
            let first = recording.steps.len();
            if let Some(to) = word {
                let (start, own) = (recording.inline.len(), &mut steps.as_mut_slice()[..body.steps.len()]);
                recording.inline.extend(number.to_le_bytes());
                own.iter_mut().for_each(|step| freeze(recording, step, to, start));
                if parameter.is_none() && own.iter().any(|step| uses(recording, step, to)[0]) {
                    recording.steps.push(Step::fill(to, number));
                }
            }
            recording.steps.extend(steps.by_ref().take(body.steps.len()));
            let Some(parameter) = parameter else { continue };
            // Any turn may be the last.
            recording.steps.extend(word.map(|to| Step::fill(to, number + 1)));
            switches.clear();
            for index in first..recording.steps.len() {
                let also = recording.steps[index].when();
                let switch = || recording.add_switch(Switch { parameter, turn: number, most: count, also });
                let when = *switches.entry(also).or_insert_with(switch);
                recording.steps[index].set_when(when);
            }
        }
        recording.steps.extend(word.filter(|_| parameter.is_none()).map(|to| Step::fill(to, count)));
        Ok(())
    }

    /// Records its steps once, and that a parameter which they read is at most `most`.
    pub fn bounding(&self, recorder: &mut Recorder, counts: &Buffer, most: u32) -> Result<()> {
        self.unroll(recorder, 1)?;
        let mut draft = recorder.make_room(Room { buffers: 0, bindings: 0, inline: 0, labels: 0, notes: 0 })?;
        let parameter = draft.buffer(&counts.storage);
        draft.recording.add_switch(Switch { parameter, turn: 0, most, also: When::ALWAYS });
        Ok(())
    }

    /// Records a loop on the device. `counter` is a graph that runs [`COUNT_TURN`] on the turn's word, or is empty.
    pub fn repeat(
        &self,
        recorder: &mut Recorder,
        label: &str,
        most: u32,
        condition: Checked<'_>,
        counter: &Snapshot,
    ) -> Result<()> {
        let (parts, depth) = ([&self.graph, counter], self.graph.depth + 1);
        let sum = |size: fn(&Recording) -> usize| parts.iter().map(|it| size(&it.recording)).sum::<usize>();
        let inner = self.graph.inner_steps + sum(|it| it.steps.len());
        self.check(recorder, [1 + usize::from(self.turn.is_some()), inner], depth)?;
        if let Some(turn) = self.turn.filter(|turn| turn.overlaps(condition)) {
            bail!(Range, "{turn} are both the condition and the turn's number, which starts at zero; use two words");
        }
        let (mut body, mut last) =
            (Step::copies(&self.graph.recording.steps)?, Step::copies(&counter.recording.steps)?);
        let mut numbers = Vec::new();
        body.room_for(last.len(), "the repeat's steps")?;
        numbers.room_for(sum(|it| it.buffers.len() + it.kernels.len()), "the body's buffers")?;
        let mut draft = recorder.make_room(Room {
            buffers: sum(|it| it.buffers.len()) + 1,
            bindings: sum(|it| it.sources.len()),
            inline: sum(|it| it.inline.len()),
            labels: sum(|it| it.labels.len()) + label.len(),
            notes: sum(|it| it.notes.len()),
        })?;
        draft.recording.steps.room_for(2, "the graph's steps")?;
        (draft.tables.inner_steps, draft.tables.depth) =
            (draft.tables.inner_steps + inner, draft.tables.depth.max(depth));
        adopt(&mut draft, &self.graph, &mut body, &mut numbers);
        adopt(&mut draft, counter, &mut last, &mut numbers);
        body.append(&mut last);
        let reset = self.turn.map(|turn| Step::fill(draft.span(turn), 0));
        draft.recording.steps.extend(reset);
        let (condition, label) = (draft.span(condition), draft.recording.add_label(label));
        draft.keep(Step::Repeat { body, most, condition, label, when: When::ALWAYS });
        Ok(())
    }
}
