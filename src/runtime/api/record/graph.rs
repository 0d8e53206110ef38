//! Records a frame. A step is checked in full before any of it is kept.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::bind::{Binding, Bound, Checked, bind};
use super::elements;
use super::images::{self, Element, Texels};
use super::kernel::Kernel;
use super::notes::Note;
use super::recorder::{Recorder, Room, Snapshot, TRANSFER};
use super::repeat::{Body, COUNT_TURN, MAX_STEPS, TEST_COUNT};
use super::texels::{Pitch, Region, TexelStep};
use crate::error::{Error, Result, bail, error};
use crate::kernel::{KernelDesc, MAX_GROUPS};
use crate::plan::{self, Count, PlanOptions, Source, Step, When, volume};
use crate::runtime::api::buffer::{Buffer, BufferDesc, Range};
use crate::runtime::api::image::ImageRegion;
use crate::runtime::api::parameter::Parameter;
use crate::runtime::api::plan::Plan;
use crate::runtime::context::Context;
use crate::runtime::exec::Frame;
use crate::runtime::manifest::TexelStep as Noted;
use crate::runtime::named::Named;

/// One dispatch of a kernel.
#[derive(Clone)]
pub struct Dispatch<'a> {
    /// A name for messages, in place of the kernel's.
    pub label: Option<&'a str>,
    /// The kernel to run.
    pub kernel: &'a Kernel,
    /// One for each variable that the kernel uses.
    pub bindings: &'a [Binding<'a>],
    /// The workgroup counts. With `indirect`, an upper bound on them, or all zeros for no bound.
    pub groups: [u32; 3],
    /// Three `u32` counts, read on the device just before the dispatch starts.
    pub indirect: Option<Range>,
    /// Give it a launch of its own.
    pub no_fusion: bool,
    /// The number of the pool's device that must run it, if any.
    pub device: Option<u32>,
}

/// A graph that runs again and again inside another, for as long as a word on the device says so.
#[derive(Clone)]
pub struct Repeat<'a> {
    /// A name for messages, in place of the body's.
    pub label: Option<&'a str>,
    /// The steps of one turn, as they are now. It has no reads.
    pub body: &'a Graph,
    /// The most turns.
    pub most: u32,
    /// A `u32` that is tested before each turn. Zero ends the repeat.
    pub condition: Range,
}

/// A frame's steps, in the order in which they were recorded.
#[derive(Clone)]
pub struct Graph(Arc<Shared>);

/// The sizes of a dispatch's element types, and the parameter that gives its counts.
type Extras<'a> = (&'a [usize], Option<&'a Parameter>);

struct Shared {
    label: String,
    recorder: Mutex<Recorder>,
    least_binding_size: u64,
    context: Arc<Context>,
}

impl Shared {
    fn add_dispatch(&self, recorder: &mut Recorder, dispatch: &Dispatch<'_>, extras: Extras<'_>) -> Result<()> {
        let (context, kernel) = (&*self.context, dispatch.kernel);
        context.require_own(&kernel.context, Named("kernel", &kernel.label))?;
        let images = match kernel.images() {
            [] => Vec::new(),
            variables => images::elements(context, variables, dispatch.bindings)?,
        };
        let note = (!images.is_empty()).then(|| Arc::new(Note::of_dispatch(kernel.images(), dispatch.bindings)));
        self.add_dispatch_on(recorder, dispatch, extras, &images, note)
    }

    /// The same, where what the kernel's images and samplers are bound to has been checked.
    fn add_dispatch_on(
        &self,
        recorder: &mut Recorder,
        dispatch: &Dispatch<'_>,
        (element_sizes, parameter): Extras<'_>,
        images: &[Element<'_>],
        note: Option<Arc<Note>>,
    ) -> Result<()> {
        let (context, kernel, groups) = (&*self.context, dispatch.kernel, check_groups(dispatch)?);
        let parameter = parameter.map(|it| it.counts_in(context)).transpose()?;
        let form = kernel.form_for(dispatch.bindings, images)?;
        let loaded = form.as_ref().unwrap_or(&kernel.loaded);
        let counts = dispatch
            .indirect
            .as_ref()
            .map(|range| leading_words(context, range, 3).map_err(|fault| fault.at("indirect")));
        let (counts, able) = (counts.transpose()?, loaded.devices);
        let (variables, mut bound) =
            (if images.is_empty() { &loaded.code.bindings } else { loaded.code.buffers() }, SmallVec::new());
        let mut bindable = bind(context, variables, dispatch.bindings, (able, self.least_binding_size), &mut bound)?;
        elements::check(variables, &bound, dispatch.bindings, element_sizes)?;
        if !images.is_empty() {
            bindable = images::bind(context, &loaded.code, images, bindable, &mut bound)?;
        }
        let (bound, devices) = (&bound[..], able & context.pinned_to(dispatch.device)?);

        let mut draft = recorder.make_room(Room {
            buffers: bound.len() + images.len() + 2,
            bindings: bound.len(),
            inline: bound.iter().map(|bound| if let Bound::Inline(bytes) = bound { bytes.len() } else { 0 }).sum(),
            labels: kernel.label.len() + dispatch.label.map_or(0, str::len),
            notes: note.is_some().into(),
        })?;
        // A run changes the layout of a wrapped image even if the kernel only asks for its size.
        for image in images {
            if let Element::Image(Texels { bytes: Bound::Range(range, _), .. }) = image
                && range.buffer.storage.is_shared
            {
                draft.buffer(&range.buffer.storage);
            }
        }
        let (sources, mut open) = (draft.recording.sources.len(), 0);
        for (number, bound) in (0..).zip(bound) {
            let source = match *bound {
                Bound::Range(range, reach) => {
                    open |= u64::from(range.is_open).unbounded_shl(number);
                    Source::Buffer(draft.span(Checked { size: reach, ..range }))
                }
                Bound::Inline(bytes) => {
                    let start = draft.recording.inline.len();
                    draft.recording.inline.extend_from_slice(bytes);
                    Source::Inline(start..start + bytes.len())
                }
                Bound::Texture(image, view) => Source::Texture(draft.buffer(&image.storage), view),
            };
            draft.recording.sources.push(source);
        }
        let ((kernel, source), alone) = (draft.kernel(loaded, &kernel.label), dispatch.no_fusion);
        let label = dispatch.label.map_or(source, |label| draft.recording.add_label(label));
        let indirect = counts.map(|counts| draft.span(counts));
        let (counts, when) = (parameter.map(|it| draft.buffer(&it.storage)), When::ALWAYS);
        let step = plan::Dispatch {
            kernel,
            groups,
            sources,
            indirect,
            counts,
            when,
            open,
            devices,
            bindable,
            alone,
            label,
            source,
            note: draft.note(note),
        };
        draft.keep(Step::Dispatch(step));
        Ok(())
    }
}

/// The counts of a direct dispatch, or the bound of an indirect one.
#[inline]
fn check_groups(dispatch: &Dispatch<'_>) -> Result<[u32; 3]> {
    let (groups, size) = (dispatch.groups, dispatch.kernel.workgroup_size());
    if groups[0] != 0 && (groups[1] == 0 || groups[2] == 0) {
        bail!(Argument, "groups is {groups:?}, which would run nothing; set an unused dimension to 1");
    }
    dispatch.kernel.code().check_launch(groups, dispatch.indirect.is_some())?;
    if dispatch.indirect.is_some() {
        return Ok(if groups == [0; 3] { [u32::MAX; 3] } else { groups });
    }
    let ids_wrap = (0..3).any(|axis| u64::from(groups[axis]) * u64::from(size[axis]) > 1 << 32);
    if volume(groups) > MAX_GROUPS || groups[0] != 0 && ids_wrap {
        bail!(
            Unsupported,
            "groups is {groups:?} with workgroups of {size:?}, and the limits are {MAX_GROUPS} workgroups in all and \
             2^32 invocations along an axis; use several dispatches"
        );
    }
    Ok(groups)
}

/// The first `count` words of a range.
fn leading_words<'a>(context: &Context, range: &'a Range, count: u64) -> Result<Checked<'a>> {
    let (words, size) = (Checked::new(context, range)?, 4 * count);
    if words.size < size || !words.offset.is_multiple_of(4) {
        bail!(Range, "{words} cannot hold {count} u32; give at least {size} bytes at a multiple of 4");
    }
    Ok(Checked { size, is_open: false, ..words })
}

impl Graph {
    pub(in crate::runtime::api) fn new(context: &Arc<Context>, label: &str) -> Self {
        let (label, least_binding_size) = (label.to_owned(), context.least_binding_size());
        Self(Arc::new(Shared { label, recorder: Mutex::default(), least_binding_size, context: context.clone() }))
    }

    /// Records a dispatch.
    pub fn dispatch(&self, dispatch: &Dispatch<'_>) -> Result<()> {
        self.dispatch_typed(dispatch, &[])
    }

    /// Records a dispatch, given the size of the host's element type for each of its bindings, or 0 for none. It is
    /// refused if such elements cannot line up with those of the array that they are bound to.
    pub fn dispatch_typed(&self, dispatch: &Dispatch<'_>, element_sizes: &[usize]) -> Result<()> {
        self.dispatch_counted(dispatch, element_sizes, None)
    }

    /// The same. If there are `counts`, they are its `groups` in each run, and those that it is recorded with are their bound.
    pub fn dispatch_counted(
        &self,
        dispatch: &Dispatch<'_>,
        element_sizes: &[usize],
        counts: Option<&Parameter>,
    ) -> Result<()> {
        let label = dispatch.label.unwrap_or(&dispatch.kernel.label);
        self.record("dispatch", label, |recorder| self.0.add_dispatch(recorder, dispatch, (element_sizes, counts)))
    }

    /// Runs the checks of a step that is about to be recorded, and names the step in their error.
    fn check_step<T>(&self, what: &str, check: impl FnOnce() -> Result<T>) -> Result<T> {
        self.record(what, "", |_| check())
    }

    /// Records a direct dispatch.
    pub fn run(&self, kernel: &Kernel, groups: [u32; 3], bindings: &[Binding<'_>]) -> Result<()> {
        self.dispatch(&Dispatch {
            label: None,
            kernel,
            bindings,
            groups,
            indirect: None,
            no_fusion: false,
            device: None,
        })
    }

    /// Records the step over texels that `make` gives. Messages call it `what`.
    fn add_texel_step<'a>(
        &self,
        what: &str,
        mut note: Note,
        make: impl FnOnce(&Context) -> Result<TexelStep<'a>>,
    ) -> Result<()> {
        let TexelStep { wgsl, parts } = &self.check_step(what, || make(&self.0.context))?;
        let kernel = &Kernel::new(&self.0.context, &KernelDesc { wgsl, ..KernelDesc::default() })?;
        self.record(what, "", |recorder| {
            parts.iter().try_for_each(|(words, images)| {
                let (bindings, groups) =
                    (&[Binding::inline("box", bytemuck::bytes_of(words))], TexelStep::groups(words));
                let form = kernel.form_for(bindings, images)?;
                form.iter().chain([&kernel.loaded]).for_each(|it| self.0.context.kernels.keep(it));
                let (label, indirect, device) = (Some(what), None, None);
                let dispatch = Dispatch { label, kernel, bindings, groups, indirect, no_fusion: false, device };
                self.0.add_dispatch_on(
                    recorder,
                    &dispatch,
                    (&[], None),
                    images,
                    Some(Arc::new(std::mem::take(&mut note))),
                )
            })
        })
    }

    /// Records a copy between two regions of the same size and format, in different images, levels or layers. One of the
    /// formats may be the other with the sRGB curve.
    pub fn copy_image(&self, to: &ImageRegion, from: &ImageRegion) -> Result<()> {
        let note = Note::of_texels(|it| Noted::Copy { to: it.region(to), from: it.region(from) });
        self.add_texel_step("image copy", note, |it| TexelStep::copy(Region::new(it, to)?, Region::new(it, from)?))
    }

    /// Records a copy of texels from a buffer.
    pub fn copy_to_image(&self, to: &ImageRegion, from: &Range, pitch: Pitch) -> Result<()> {
        let note = Note::of_texels(|it| Noted::CopyIn {
            to: it.region(to),
            from: it.range(from),
            pitch: [pitch.row, pitch.rows],
        });
        self.add_texel_step("copy to an image", note, |it| {
            TexelStep::copy_in(Region::new(it, to)?, Checked::new(it, from)?, pitch)
        })
    }

    /// Records a copy of texels to a buffer. The bytes between its rows stay as they are.
    pub fn copy_from_image(&self, to: &Range, from: &ImageRegion, pitch: Pitch) -> Result<()> {
        let note = Note::of_texels(|it| Noted::CopyOut {
            to: it.range(to),
            from: it.region(from),
            pitch: [pitch.row, pitch.rows],
        });
        self.add_texel_step("copy from an image", note, |it| {
            TexelStep::copy_out(Checked::new(it, to)?, Region::new(it, from)?, pitch)
        })
    }

    /// Records that a region is given these texels, which are frozen into the plan.
    pub fn write_image(&self, to: &ImageRegion, data: &[u8], pitch: Pitch) -> Result<()> {
        self.write_region(self.check_step("image write", || Region::new(&self.0.context, to))?, data, pitch)
    }

    pub(in crate::runtime::api) fn write_region(&self, to: Region<'_>, data: &[u8], pitch: Pitch) -> Result<()> {
        let (pitch, data) = self.check_step("image write", || to.in_data(data, pitch))?;
        let (words, mut data) = (data.len().next_multiple_of(4), Cow::from(data));
        if words > data.len() {
            data.to_mut().resize(words, 0);
        }
        let note = Note::of_texels(|it| Noted::Write {
            to: it.checked_region(to),
            data: Vec::new(),
            pitch: [pitch.row, pitch.rows],
        });
        self.add_texel_step("image write", note, |_| TexelStep::write(to, &data, pitch))
    }

    /// Records a read of a region as it is at this point of the frame, and gives the slot of its result. That has zeros
    /// between its rows. It is two steps: a copy to a buffer, and a read of that.
    pub fn read_image(&self, from: &ImageRegion, pitch: Pitch) -> Result<u32> {
        let (label, context) = (&from.image.0.texels.storage.label, &self.0.context);
        let (buffer, size) = self.check_step("image read", || {
            let (_, size) = Region::new(context, from)?.in_memory(pitch)?;
            let desc = BufferDesc { label, size: size.saturating_add(3) & !3, scratch: true, ..BufferDesc::default() };
            Ok((Buffer::new(context, &desc)?, size))
        })?;
        self.copy_from_image(&buffer.whole(), from, pitch)?;
        self.read(&buffer.range(0, size))
    }

    /// Records that every texel of a region is set to a value. Its four words are the floats or the integers that a
    /// kernel would store.
    pub fn clear_image(&self, to: &ImageRegion, value: [u32; 4]) -> Result<()> {
        let note = Note::of_texels(|it| Noted::Clear { to: it.region(to), value });
        self.add_texel_step("image clear", note, |it| TexelStep::clear(Region::new(it, to)?, value))
    }

    /// Records a copy between two ranges of the same size, which are whole words and do not overlap.
    pub fn copy(&self, to: &Range, from: &Range) -> Result<()> {
        self.record("copy", "", |recorder| {
            let (to, from) = (Checked::words(&self.0.context, to)?, Checked::words(&self.0.context, from)?);
            if to.size != from.size {
                bail!(Range, "{from} cannot be copied to {to}; give both ranges the same size");
            }
            if to.overlaps(from) {
                bail!(Range, "{to} overlap their source, {from}; copy through another buffer");
            }
            let mut draft = recorder.make_room(TRANSFER)?;
            let [to, from] = [to, from].map(|it| draft.span(Checked { is_open: false, ..it }));
            draft.keep(Step::copy(to, from));
            Ok(())
        })
    }

    /// Records that every word of a range is set to `word`.
    pub fn fill(&self, to: &Range, word: u32) -> Result<()> {
        self.record("fill", "", |recorder| {
            let (to, mut draft) = (Checked::words(&self.0.context, to)?, recorder.make_room(TRANSFER)?);
            let (is_open, to) = (to.is_open, draft.span(to));
            draft.keep(Step::Fill { to, word, when: When::ALWAYS, is_open });
            Ok(())
        })
    }

    /// Records a read of the bytes as they are at this point of the frame, and gives the slot of its result.
    pub fn read(&self, from: &Range) -> Result<u32> {
        self.record_read("", from, None)
    }

    /// Records a read of only as many elements of `stride` bytes as the `u32` at `count` says at this point of the
    /// frame, and at most as many as `from` holds. No more than that moves.
    pub fn read_counted(&self, label: &str, from: &Range, count: &Range, stride: u32) -> Result<u32> {
        self.record_read(label, from, Some((count, stride)))
    }

    fn record_read(&self, label: &str, from: &Range, count: Option<(&Range, u32)>) -> Result<u32> {
        let context = &self.0.context;
        self.record("read", label, |recorder| {
            let mut from = Checked { is_open: false, ..Checked::new(context, from)? };
            let count = count.map(|(word, stride)| {
                if stride == 0 {
                    bail!(Argument, "the element size is 0; give the bytes of one element");
                } else if !from.offset.is_multiple_of(4) {
                    bail!(Range, "{from} do not start at a whole word; make the offset a multiple of 4");
                }
                from.size = (from.size / u64::from(stride)).min(u32::MAX.into()) * u64::from(stride);
                Ok((leading_words(context, word, 1).map_err(|fault| fault.at("count"))?, stride))
            });
            let (count, mut draft) = (count.transpose()?, recorder.make_room(TRANSFER)?);
            let count = count.map(|(word, stride)| Count { word: draft.span(word), stride });
            let (from, slot) = (draft.span(from), draft.recording.slots);
            draft.recording.slots += 1;
            draft.keep(Step::Read { from, slot, count });
            Ok(slot)
        })
    }

    /// Records a repeat. With `most` set to 1 it is an `if`.
    pub fn repeat(&self, repeat: &Repeat<'_>) -> Result<()> {
        self.repeat_numbered(repeat, None)
    }

    /// The same. The `u32` at `turn` has each turn's number, from 0 up, and afterwards the number of turns that ran.
    pub fn repeat_numbered(&self, repeat: &Repeat<'_>, turn: Option<&Range>) -> Result<()> {
        self.add_repeat(repeat.label, repeat.body, (repeat.most, None), Some(&repeat.condition), turn)
    }

    /// Records that `body` runs `count` times, with `turn` as above. If that makes at most 16,384 steps, each is recorded.
    pub fn repeat_fixed(&self, label: Option<&str>, body: &Graph, count: u32, turn: Option<&Range>) -> Result<()> {
        self.add_repeat(label, body, (count, None), None, turn)
    }

    /// Records that `body` runs as often as the first of some `counts` says in each run, which is at most `most`, unless a
    /// `condition` ends it sooner. With `most` set to 1 it switches the body's steps on and off.
    pub fn repeat_counted(
        &self,
        label: Option<&str>,
        body: &Graph,
        (most, counts): (u32, &Parameter),
        condition: Option<&Range>,
        turn: Option<&Range>,
    ) -> Result<()> {
        self.add_repeat(label, body, (most, Some(counts)), condition, turn)
    }

    /// A graph that has a loop on the device, which a small kernel ends after as many turns as a parameter says.
    fn counted_loop(
        &self,
        repeat: (&str, &Graph, u32),
        counts: &Buffer,
        condition: Option<&Range>,
        turn: Option<&Range>,
    ) -> Result<Snapshot> {
        let ((label, body, most), context) = (repeat, &self.0.context);
        let kernel =
            Kernel::new(context, &KernelDesc { label: "test the count", wgsl: TEST_COUNT, ..KernelDesc::default() })?;
        context.kernels.keep(&kernel.loaded);
        let state = Buffer::new(context, &BufferDesc { label, size: 8, ..BufferDesc::default() })?;
        let test = |graph: &Graph, is_first: u32| {
            let condition =
                condition.map_or(Binding::inline("condition", &[1; 4]), |it| Binding::range("condition", it.clone()));
            let (count, is_first) = (Binding::range("count", counts.range(0, 4)), is_first.to_le_bytes());
            graph.run(
                &kernel,
                [1; 3],
                &[condition, count, Binding::inline("is_first", &is_first), Binding::range("state", state.range(0, 8))],
            )
        };
        let [whole, one_turn] = [(); 2].map(|()| Graph::new(context, ""));
        let inner = Body { graph: body.0.recorder.lock().snapshot()?, turn: None, counts: None };
        inner.unroll(&mut one_turn.0.recorder.lock(), 1)?;
        test(&one_turn, 0).and_then(|()| test(&whole, 1))?;
        whole.add_repeat(Some(label), &one_turn, (most, None), Some(&state.range(0, 4)), turn)?;
        whole.0.recorder.lock().snapshot()
    }

    fn add_repeat(
        &self,
        label: Option<&str>,
        body: &Graph,
        (most, counts): (u32, Option<&Parameter>),
        condition: Option<&Range>,
        turn: Option<&Range>,
    ) -> Result<()> {
        let given = (body, condition);
        // The body is taken before this graph is locked, so that it may be this graph, or be repeating this one.
        let (graph, label, context) =
            (body.0.recorder.lock().snapshot(), label.unwrap_or(&body.0.label), &self.0.context);
        let word = |range, what| leading_words(context, range, 1).map_err(|fault| fault.at(what));
        let (body, condition) = self.record("repeat", label, |_| {
            context.require_own(&body.0.context, Named("graph", &body.0.label))?;
            let [condition, turn] =
                [(condition, "condition"), (turn, "turn")].map(|(it, what)| it.map(|it| word(it, what)).transpose());
            let counts = counts.map(|it| it.counts_in(context)).transpose()?;
            Ok((Body { graph: graph?, turn: turn?, counts }, condition?))
        })?;
        if condition.is_none() && body.is_unrolled(most) {
            return self.record("repeat", label, |recorder| body.unroll(recorder, most));
        }
        // These may compile and wait, so the graph is not locked.
        if let Some(counts) = body.counts {
            let graph = self.counted_loop((label, given.0, most), counts, given.1, turn);
            return self.record("repeat", label, |recorder| {
                Body { graph: graph?, turn: None, counts: None }.bounding(recorder, counts, most)
            });
        }
        let (counter, always) =
            (Graph::new(context, ""), BufferDesc { label, size: 4, data: Some(&[1; 4]), ..BufferDesc::default() });
        if let Some(Checked { buffer, offset, size, .. }) = body.turn {
            let kernel = Kernel::new(
                context,
                &KernelDesc { label: "count the turns", wgsl: COUNT_TURN, ..KernelDesc::default() },
            )?;
            context.kernels.keep(&kernel.loaded);
            counter.run(&kernel, [1; 3], &[Binding::range("turn", buffer.range(offset, size))])?;
        }
        let always = condition.is_none().then(|| Buffer::new(context, &always)).transpose()?;
        let condition =
            condition.or(always.as_ref().map(|buffer| Checked { buffer, offset: 0, size: 4, is_open: false }));
        let (condition, counter) = (condition.expect("it has one or the other"), counter.0.recorder.lock().snapshot());
        self.record("repeat", label, |recorder| body.repeat(recorder, label, most, condition, &counter?))
    }

    /// Plans the steps recorded so far. Later steps do not change the plan.
    pub fn plan(&self, options: PlanOptions) -> Result<Plan> {
        self.plan_as(&self.0.label, options)
    }

    /// Plans, under another label than the graph's.
    pub fn plan_as(&self, label: &str, options: PlanOptions) -> Result<Plan> {
        let snapshot = self.0.recorder.lock().snapshot();
        let label = if label.is_empty() { &self.0.label } else { label };
        Plan::new(&self.0.context, label, || {
            let Snapshot { recording, buffers, kernels, .. } = snapshot?;
            Frame::new(label, recording, buffers, kernels, options)
        })
    }

    #[inline]
    fn record<T>(&self, what: &str, label: &str, add: impl FnOnce(&mut Recorder) -> Result<T>) -> Result<T> {
        let mut recorder = self.0.recorder.lock();
        let index = recorder.steps();
        let name_step = |fault: Error| {
            let label = if label.is_empty() { String::new() } else { format!(" \"{label}\"") };
            let fault = fault.at(format_args!("step {index} ({what}{label})"));
            if self.0.label.is_empty() { fault } else { fault.at(Named("graph", &self.0.label)) }
        };
        if index == MAX_STEPS {
            return Err(name_step(error!(Unsupported, "a graph holds at most {MAX_STEPS} steps; use several")));
        }
        add(&mut recorder).map_err(name_step)
    }
}
