//! Turns steps into operations. Each runs one kernel: copies, fills and small reads use sinter's own.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::context::{Assumption, DeviceView};
use super::outputs::{Download, Outputs, Slot};
use super::recording::{Dispatch, Recording, Source, Span, Step, When, volume};
use super::scratch::ScratchBuffers;
use super::spread::{Piece, Portion};
use super::windows::window_start;
use crate::error::Result;
use crate::id::typed_id;
use crate::kernel::{
    Addressing, BYTES_PER_MOVE_GROUP, BindingInfo, Body, COPY, FILL, FOLD_GRID, ImageLayout, KernelRef, LATCH,
    TextureView, transfer,
};
use crate::order::Order;

/// The most bytes that one copy or fill operation covers. Every device can bind that much at any offset.
pub const LARGEST_MOVE: u64 = 32 << 20;

typed_id! {
    /// One of [`Operations::list`].
    #[derive(bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(transparent)]
    pub struct OperationId(u32);
}

/// A piece of device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Region {
    /// One of the recording's buffers.
    Buffer(u32),
    /// Scratch memory that stands in for some of a buffer: one of [`Operations::renamed`].
    Renamed(u32),
    /// [`Operations::constants`].
    Constants,
    /// A block that the plan owns, sized by [`Operations::owned`].
    Owned(u32),
    /// The grids of indirect launches, which need a heap of their own.
    Grids,
    /// The bytes that a run hands back.
    Output,
    /// One of [`Operations::textures`]. It has no bytes.
    Texture(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    pub region: Region,
    pub offset: u64,
    pub size: u64,
}

impl Extent {
    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.region == other.region
            && self.offset.max(other.offset) < (self.offset + self.size).min(other.offset + other.size)
    }

    pub(super) fn part(self, start: u64, most: u64) -> Self {
        Self { offset: self.offset + start, size: most.min(self.size - start), ..self }
    }
}

#[inline]
pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// The smallest range that holds both.
pub fn hull(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    match (a.is_empty(), b.is_empty()) {
        (_, true) => a.clone(),
        (true, _) => b.clone(),
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

/// The bytes of a range that an operation may read and may write, each from the first to the last.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Touched {
    pub read: Range<u64>,
    pub written: Range<u64>,
}

impl Touched {
    #[inline]
    pub fn hull(&self) -> Range<u64> {
        hull(&self.read, &self.written)
    }

    /// Those bytes of `range`, in parts that do not overlap, and whether each may be written.
    pub fn extents(&self, range: Extent) -> impl Iterator<Item = (Extent, bool)> + use<> {
        let parts = if overlap(&self.read, &self.written) {
            [(0..0, false), (self.hull(), true)]
        } else {
            [(self.read.clone(), false), (self.written.clone(), true)]
        };
        let extent = move |bytes: Range<u64>| range.part(bytes.start, bytes.end - bytes.start);
        parts.into_iter().filter(|(bytes, _)| !bytes.is_empty()).map(move |(bytes, writes)| (extent(bytes), writes))
    }
}

/// Storage that some uses of a buffer have in place of it.
#[derive(Clone, Copy, Debug)]
pub struct Renaming {
    pub buffer: u32,
    pub size: u64,
    /// How many uses take turns in it.
    pub uses: u32,
    /// Whether tiled launches move a field there, in place of that.
    pub is_spare: bool,
}

/// A launch of tiles with halos.
#[derive(Debug)]
pub struct Tiled {
    /// Those that it stands for, in order.
    pub operations: Vec<OperationId>,
    pub body: Body,
    /// Where the ranges of the body's memrefs start in [`Operations::arguments`].
    pub arguments: usize,
    pub numbers: Vec<u32>,
    /// Along each axis.
    pub tiles: [u32; 3],
}

#[derive(Clone, Copy, Debug)]
pub struct Indirect {
    pub counts: Extent,
    /// Under `Windows`, the grid to launch, which an earlier operation works out.
    pub grid: Option<Extent>,
}

/// A box of a dispatch's workgroups.
#[derive(Clone, Debug)]
pub struct Part {
    pub first: [u32; 3],
    pub counts: [u32; 3],
    /// For each argument that is only some of its binding's elements: the binding, the number of the first element,
    /// and the length of the whole array.
    pub clips: Vec<(usize, [u32; 2])>,
}

/// What parameters decide about an operation in each run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Varying {
    pub when: When,
    /// As in [`Dispatch::counts`].
    pub counts: Option<u32>,
    /// Whether they give it a range, and whether such a range may be smaller than its argument.
    pub has_ranges: bool,
    pub shrinks: bool,
}

impl Varying {
    pub fn is_any(self) -> bool {
        self != Self::default()
    }

    /// Whether, if it runs, it has just its recorded counts and sizes.
    pub fn is_exact(self) -> bool {
        self.counts.is_none() && !self.shrinks
    }

    /// Whether two operations run in the same runs, and have the same counts in each.
    pub fn goes_with(self, other: Self) -> bool {
        (self.when, self.counts) == (other.when, other.counts)
    }
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub kernel: KernelRef,
    pub groups: [u32; 3],
    /// Where its arguments start in [`Operations::arguments`]: one for each of the kernel's bindings.
    pub arguments: usize,
    pub indirect: Option<Box<Indirect>>,
    /// Which of its workgroups run here, unless all do.
    pub part: Option<Box<Part>>,
    /// Whether the kernel is one of sinter's own.
    pub builtin: bool,
    /// Whether it must have a launch to itself.
    pub alone: bool,
    /// Whether it is inside a repeat.
    pub repeated: bool,
    /// The recorded step that it serves, or the repeat that it is inside.
    pub step: u32,
    pub varying: Varying,
}

impl Operation {
    /// The first of the workgroups that run here, and their counts.
    #[inline]
    pub fn workgroups(&self) -> ([u32; 3], [u32; 3]) {
        self.part.as_ref().map_or(([0; 3], self.groups), |part| (part.first, part.counts))
    }
}

/// Operations that run up to `most` times, while the word at `condition` is not zero.
#[derive(Debug)]
pub struct Repeat {
    pub items: Vec<Item>,
    pub most: u32,
    pub condition: Extent,
    /// A word of the plan's own, and the operation that sets it to whether the next turn runs.
    pub cell: Extent,
    pub latch: OperationId,
}

/// Something that has its place in the order of a frame.
#[derive(Debug)]
pub enum Item {
    /// An index into [`Operations::list`].
    Operation(OperationId),
    Repeat(Box<Repeat>),
    /// An index into [`Operations::tiled`].
    Tiled(usize),
}

/// One device's subgraph of a frame.
#[derive(Debug, Default)]
pub struct Operations {
    /// Every operation, those inside repeats too.
    pub list: Vec<Operation>,
    pub items: Vec<Item>,
    pub arguments: Vec<Extent>,
    /// Inline bindings and the arguments of sinter's own kernels, each aligned to 16 bytes.
    pub constants: Vec<u8>,
    /// The sizes of the blocks that the plan owns.
    pub owned: Vec<u64>,
    /// The one of them that has the copies of indirect counts.
    copied_counts: Option<Region>,
    pub scratch: ScratchBuffers,
    /// For each of the recording's buffers, its layout if it is in a device's image. It is empty if none is.
    images: Vec<Option<ImageLayout>>,
    /// For each of the recording's buffers, if it stands for a parameter: whether it may shrink. It is empty if none does.
    parameters: Vec<Option<bool>>,
    /// The words of the constants that say whether a switch is on.
    pub switches: Vec<(u64, When)>,
    /// Each view that is read through a texture, with the buffer that is its image.
    pub textures: Vec<(u32, TextureView)>,
    texture_numbers: FxHashMap<(u32, TextureView), u32>,
    pub renamed: Vec<Renaming>,
    /// For each argument, the bytes that its dependencies come from, unless that is its whole range. It may end early.
    pub narrowed: Vec<Option<Touched>>,
    /// The operations that are no items, because all that they write is overwritten unread.
    pub dropped: Vec<OperationId>,
    pub tiled: Vec<Tiled>,
    /// What those four rest on.
    pub assumptions: Vec<Assumption>,
    /// The size of [`Region::Grids`].
    pub grids: u64,
    /// An operation and a read that was merged into it, rising.
    pub riders: Vec<(u32, u32)>,
    pub downloads: Vec<Download>,
    pub output_size: u64,
    /// In the order of the reads.
    pub slots: Vec<Slot>,
}

/// Where operations come from, and the device that they are for.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub recording: &'a Recording,
    pub device: &'a DeviceView<'a>,
}

impl Origin<'_> {
    #[inline]
    pub(super) fn extent(self, Span { buffer, offset, size }: Span) -> Extent {
        Extent {
            region: Region::Buffer(buffer),
            offset: if size == 0 { 0 } else { offset - self.device.held[buffer as usize].start },
            size,
        }
    }

    /// Whether the device has all of a span, and one binding can hold it.
    fn can_bind(self, span: Span) -> bool {
        let held = &self.device.held[span.buffer as usize];
        span.size == 0
            || held.start <= span.offset
                && span.end() <= held.end
                && window_start(span.offset - held.start, span.size, self.device.target).is_some()
    }
}

impl Operations {
    pub fn new(recording: &Recording, portions: &[Portion], device: &DeviceView<'_>) -> Result<Self> {
        let (mut all, origin) = (Self::default(), Origin { recording, device });
        let mut outputs = Outputs::new(origin, portions)?;
        (all.list, all.items) = (Vec::with_capacity(portions.len()), Vec::with_capacity(portions.len()));
        all.arguments = Vec::with_capacity(recording.sources.len() * portions.len() / recording.steps.len().max(1));
        all.output_size = outputs.size();
        if recording.buffers.iter().any(|buffer| buffer.image.is_some()) {
            all.images = recording.buffers.iter().map(|buffer| buffer.image).collect();
        }
        for portion in portions {
            match recording.steps[portion.step as usize] {
                Step::Read { from, slot, count: None } => outputs.add(&mut all, origin, portion, from, slot),
                Step::Read { from, slot, count: Some(count) } => {
                    all.counted_read(origin, portion.step, from, count, slot)
                }
                Step::Dispatch(ref dispatch @ Dispatch { when: When::ALWAYS, .. }) => {
                    all.dispatch(origin, portion, dispatch)
                }
                ref what => all.add(origin, portion, what, None),
            }
        }
        if recording.has_parameters() {
            all.parameters = recording.buffers.iter().map(|it| it.is_parameter.then_some(it.may_shrink)).collect();
            for index in 0..all.list.len() {
                let ranges = all.arguments_of(&all.list[index]).iter().filter_map(|it| all.parameter(it.region));
                let (shrinks, varying) = (ranges.reduce(|a, b| a || b), &mut all.list[index].varying);
                (varying.has_ranges, varying.shrinks) = (shrinks.is_some(), shrinks == Some(true));
            }
        }
        all.riders.order();
        all.slots.order_by_key(|slot| (slot.slot, slot.skip));
        all.scratch = ScratchBuffers::new(recording, &all, device.target);
        Ok(all)
    }

    #[inline]
    pub fn arguments_of(&self, operation: &Operation) -> &[Extent] {
        &self.arguments[operation.arguments..][..operation.kernel.bindings.len()]
    }

    /// The bytes that an argument's dependencies come from, if tasks that run at the same time may use the rest.
    #[inline]
    pub fn narrowed(&self, argument: usize) -> Option<&Touched> {
        self.narrowed.get(argument)?.as_ref()
    }

    /// If a region stands for a parameter: whether it may shrink.
    #[inline]
    pub fn parameter(&self, region: Region) -> Option<bool> {
        if let Region::Buffer(buffer) = region { *self.parameters.get(buffer as usize)? } else { None }
    }

    pub fn has_parameters(&self) -> bool {
        !self.parameters.is_empty()
    }

    /// Has the operations from `first` on run only `when` that says.
    pub(super) fn set_when(&mut self, first: usize, when: When) {
        self.list[first..].iter_mut().for_each(|operation| operation.varying.when = when);
    }

    pub fn has_images(&self) -> bool {
        !self.images.is_empty()
    }

    /// The layout of a region that is in one of the device's images.
    #[inline]
    pub fn image(&self, region: Region) -> Option<&ImageLayout> {
        if let Region::Buffer(buffer) = region { self.images.get(buffer as usize)?.as_ref() } else { None }
    }

    /// The region that the user knows a region as.
    pub fn original(&self, region: Region) -> Region {
        if let Region::Renamed(block) = region { Region::Buffer(self.renamed[block as usize].buffer) } else { region }
    }

    /// The bytes of an extent of the constants.
    pub fn bytes(&self, extent: Extent) -> &[u8] {
        &self.constants[extent.offset as usize..][..extent.size as usize]
    }

    /// Sets `all` to the extents whose bytes an item touches, and whether it may write each. One that it writes
    /// overlaps no other. Those of a repeat or of tiles are in order, and none overlap.
    pub fn accesses(&self, item: &Item, all: &mut Vec<(Extent, bool)>) {
        all.clear();
        self.add_accesses(item, all);
        if !matches!(item, Item::Operation(_)) {
            all.retain(|(extent, _)| extent.size > 0);
            all.order_by_key(|(extent, _)| (extent.region, extent.offset));
            all.dedup_by(|(next, next_writes), (kept, writes)| {
                let overlaps = kept.overlaps(*next);
                if overlaps {
                    (kept.size, *writes) =
                        (kept.size.max(next.offset + next.size - kept.offset), *writes || *next_writes);
                }
                overlaps
            });
        }
    }

    fn add_accesses(&self, item: &Item, all: &mut Vec<(Extent, bool)>) {
        match item {
            &Item::Operation(index) => {
                let operation = &self.list[index];
                for (argument, binding) in (operation.arguments..).zip(&operation.kernel.bindings) {
                    let extent = self.arguments[argument];
                    if let Some(touched) = self.narrowed(argument) {
                        all.extend(touched.extents(extent));
                    } else if extent.size > 0 && (binding.reads || binding.writes) {
                        all.push((extent, binding.writes));
                    }
                }
                if let Some(indirect) = &operation.indirect {
                    all.extend([indirect.counts].into_iter().chain(indirect.grid).map(|it| (it, false)));
                }
            }
            &Item::Tiled(index) => {
                let Tiled { body, arguments, .. } = &self.tiled[index];
                let memrefs = body.memrefs.iter().zip(&self.arguments[*arguments..]);
                all.extend(
                    memrefs.filter(|it| it.0.location.is_in_memory()).map(|(memref, &extent)| (extent, memref.written)),
                );
            }
            Item::Repeat(repeat) => {
                all.push((repeat.condition, false));
                repeat.items.iter().for_each(|item| self.add_accesses(item, all));
            }
        }
    }

    /// Adds a step that is no read. `gate` is the cell of the repeat that it is inside.
    fn add(&mut self, origin: Origin<'_>, portion: &Portion, what: &Step, gate: Option<Extent>) {
        let (step, first, extent) = (portion.step, self.list.len(), |span| origin.extent(portion.part_of(span)));
        match *what {
            Step::Dispatch(ref dispatch) => self.dispatch(origin, portion, dispatch),
            Step::Copy { to, from, .. } => self.copy(step, extent(to), extent(from)),
            Step::Fill { to, word, .. } => self.fill(step, extent(to), word),
            Step::Read { .. } => unreachable!("a repeated body has no reads"),
            Step::Repeat { most: 0, .. } => {}
            Step::Repeat { ref body, most, condition, when, .. } => {
                let turns = |all: &mut Self, gate| {
                    all.repeat(step, (most, extent(condition)), gate, |all, cell| {
                        body.iter().for_each(|inner| all.add(origin, portion, inner, Some(cell)));
                    })
                };
                if when == When::ALWAYS {
                    return turns(self, gate);
                }
                // It has no row through which to be switched off, so it goes inside an `if`.
                let is_on = self.constant(&[0; 4]);
                self.switches.push((is_on.offset, when));
                return self.repeat(step, (1, is_on), gate, |all, cell| turns(all, Some(cell)));
            }
        }
        self.set_when(first, what.when());
    }

    /// Adds a repeat, with its most turns and its condition. `body` is given its cell.
    fn repeat(
        &mut self,
        step: u32,
        (most, condition): (u32, Extent),
        gate: Option<Extent>,
        body: impl FnOnce(&mut Self, Extent),
    ) {
        let (cell, outer) = (self.own(4), std::mem::take(&mut self.items));
        let (open, latch) =
            (gate.unwrap_or_else(|| self.constant(&1u32.to_le_bytes())), OperationId::new(self.list.len()));
        // Linking gives it its table and its grids.
        let none = Extent { size: 0, ..cell };
        self.builtin(step, &LATCH, 1, &[open, condition, cell, none, none]);
        self.items.clear();
        body(self, cell);
        let items = std::mem::replace(&mut self.items, outer);
        if gate.is_none() {
            self.list[latch.index()..].iter_mut().for_each(|operation| operation.repeated = true);
        }
        if !items.is_empty() {
            self.items.push(Item::Repeat(Box::new(Repeat { items, most, condition, cell, latch })));
        }
    }

    #[inline(always)]
    fn push(&mut self, operation: Operation) {
        self.items.push(Item::Operation(OperationId::new(self.list.len())));
        self.list.push(operation);
    }

    fn own(&mut self, size: u64) -> Extent {
        self.owned.push(size);
        Extent { region: Region::Owned(self.owned.len() as u32 - 1), offset: 0, size }
    }

    fn dispatch(&mut self, origin: Origin<'_>, portion: &Portion, dispatch: &Dispatch) {
        let (step, recording) = (portion.step, origin.recording);
        if volume(dispatch.groups) == 0 {
            return;
        }
        let indirect = dispatch.indirect.map(|counts| self.indirect(origin, step, dispatch, counts));
        let (kernel, arguments) = (&recording.kernels[dispatch.kernel as usize], self.arguments.len());
        let part = portion.piece.as_deref().map(|piece| self.piece(origin, dispatch, piece));
        for source in if part.is_none() { recording.sources_of(dispatch) } else { &[] } {
            self.argument(origin, source);
        }
        let alone =
            dispatch.alone || kernel.summary.may_wait || part.as_ref().is_some_and(|part| !part.clips.is_empty());
        let (kernel, groups) = (kernel.clone(), dispatch.groups);
        self.push(Operation {
            kernel,
            groups,
            arguments,
            indirect,
            part,
            builtin: false,
            alone,
            repeated: false,
            step,
            varying: Varying { counts: dispatch.counts, ..Varying::default() },
        });
    }

    #[inline(always)]
    fn argument(&mut self, origin: Origin<'_>, source: &Source) {
        let extent = match *source {
            Source::Inline(ref bytes) => self.constant(&origin.recording.inline[bytes.clone()]),
            Source::Buffer(span) => origin.extent(span),
            Source::Texture(image, view) => self.texture((image, view)),
        };
        self.arguments.push(extent);
    }

    #[inline(never)]
    fn texture(&mut self, texture: (u32, TextureView)) -> Extent {
        let number = *self.texture_numbers.entry(texture).or_insert_with(|| {
            self.textures.push(texture);
            self.textures.len() as u32 - 1
        });
        Extent { region: Region::Texture(number), offset: 0, size: 0 }
    }

    /// Adds the operations that a dispatch needs for its counts.
    #[inline(never)]
    fn indirect(&mut self, origin: Origin<'_>, step: u32, dispatch: &Dispatch, span: Span) -> Box<Indirect> {
        // Every workgroup reads the counts, so the dispatch must not be able to change them.
        let overwrites = |(source, binding): (&Source, &BindingInfo)| {
            binding.writes && matches!(source, Source::Buffer(bound) if bound.overlaps(span))
        };
        let bindings = &origin.recording.kernels[dispatch.kernel as usize].bindings;
        let exposed = origin.recording.sources_of(dispatch).iter().zip(bindings).any(overwrites);
        let mut counts = origin.extent(span);
        if exposed {
            // The copies lie in one block, so that their dispatches can share a launch.
            let region = self.copied_counts.unwrap_or_else(|| self.own(0).region);
            let Region::Owned(block) = *self.copied_counts.insert(region) else { unreachable!("the plan owns it") };
            let copy = Extent { region, offset: self.owned[block as usize], ..counts };
            self.owned[block as usize] += 16;
            self.copy(step, copy, std::mem::replace(&mut counts, copy));
        }
        let grid = (origin.device.target.addressing == Addressing::Windows).then(|| {
            let grid = Extent { region: Region::Grids, offset: self.grids, size: 12 };
            self.grids += 16;
            let bound = self.constant(bytemuck::bytes_of(&dispatch.groups));
            self.builtin(step, &FOLD_GRID, 1, &[counts, bound, grid]);
            grid
        });
        Box::new(Indirect { counts, grid })
    }

    /// Adds the arguments of a piece of a dispatch, each cut down to its reach if the device cannot bind it whole.
    #[inline(never)]
    fn piece(&mut self, origin: Origin<'_>, dispatch: &Dispatch, piece: &Piece) -> Box<Part> {
        let &Piece::Groups { first, counts, ref reaches } = piece else { unreachable!("a dispatch is cut by groups") };
        let (bindings, mut clips) = (&origin.recording.kernels[dispatch.kernel as usize].bindings, Vec::new());
        for (index, (source, binding)) in origin.recording.sources_of(dispatch).iter().zip(bindings).enumerate() {
            match (source, reaches[index]) {
                (&Source::Buffer(span), Some(reach)) if binding.min_size == 0 && !origin.can_bind(span) => {
                    let clipped = span.clipped(binding, reach.touched);
                    clips.push((index, [clipped.offset - span.offset, span.size].map(|it| binding.length(it) as u32)));
                    self.argument(origin, &Source::Buffer(clipped));
                }
                _ => self.argument(origin, source),
            }
        }
        Box::new(Part { first, counts, clips })
    }

    pub(super) fn constant(&mut self, bytes: &[u8]) -> Extent {
        let offset = self.constants.len();
        self.constants.extend_from_slice(bytes);
        self.constants.resize(self.constants.len().next_multiple_of(16), 0);
        Extent { region: Region::Constants, offset: offset as u64, size: bytes.len() as u64 }
    }

    /// Keeps the bytes that `from` has at this point of the frame.
    pub(super) fn snapshot(&mut self, step: u32, from: Extent) -> Extent {
        let kept = self.own(from.size);
        self.copy(step, kept, from);
        kept
    }

    pub(super) fn fill(&mut self, step: u32, to: Extent, word: u32) {
        let word = self.constant(&word.to_le_bytes());
        self.in_parts(step, &FILL, to, |_| word);
    }

    pub(super) fn copy(&mut self, step: u32, to: Extent, from: Extent) {
        let Some((image, own)) = [to, from].into_iter().find_map(|it| Some((*self.image(it.region)?, it))) else {
            return self.in_parts(step, &COPY, to, |start| from.part(start, LARGEST_MOVE));
        };
        // Only sinter itself copies so, and never between two images.
        for bytes in image.parts(own.offset..own.offset + own.size, LARGEST_MOVE) {
            let parts = [from, to].map(|it| it.part(bytes.start - own.offset, bytes.end - bytes.start));
            self.builtin(step, transfer(&image), parts[0].size.div_ceil(BYTES_PER_MOVE_GROUP) as u32, &parts);
        }
    }

    /// Writes `to` with a kernel whose first argument, for the part that begins at some byte, `source` gives.
    fn in_parts(&mut self, step: u32, kernel: &KernelRef, to: Extent, source: impl Fn(u64) -> Extent) {
        for start in (0..to.size).step_by(LARGEST_MOVE as usize) {
            let part = to.part(start, LARGEST_MOVE);
            self.builtin(step, kernel, part.size.div_ceil(BYTES_PER_MOVE_GROUP) as u32, &[source(start), part]);
        }
    }

    pub(super) fn builtin(&mut self, step: u32, kernel: &KernelRef, groups: u32, extents: &[Extent]) {
        let (kernel, arguments) = (kernel.clone(), self.arguments.len());
        self.arguments.extend(extents.iter().copied());
        self.push(Operation {
            kernel,
            groups: [groups, 1, 1],
            arguments,
            indirect: None,
            part: None,
            builtin: true,
            alone: false,
            repeated: false,
            step,
            varying: Varying::default(),
        });
    }
}
