//! Makes the schedule tree of a launch, and the numbers for its row.

use std::sync::Arc;

use super::cut::Cut;
use super::fit::Fitted;
use super::lattice::Lattice;
use super::liveness::Liveness;
use super::outline::{Outline, halo};
use super::stencil::Zone;
use crate::kernel::{
    Assumed, Body, COPY, Cells, Field, Halo, Location, MemRef, MemRefId, Over, Patch, Scope, Slot, Stage, StageId,
    Test, Tree, Update,
};
use crate::order::Order;
use crate::plan::context::{Assumption, Context};
use crate::plan::fuse::Use;
use crate::plan::operations::{Extent, OperationId, Region};
use crate::plan::windows::assign_windows;

/// A patch with less than this share of the lattice's cells is sparse.
const DENSE: f64 = 0.25;

/// A launch whose fields have yet to be given their spares.
pub struct Draft {
    /// The items that it replaces, rising, and their operations.
    pub items: Vec<usize>,
    pub operations: Vec<OperationId>,
    pub body: Body,
    /// One for each memref.
    pub extents: Vec<Extent>,
    /// The bytes of all the turns, for each memref whose bytes vary.
    pub tables: Vec<(MemRefId, Vec<u8>)>,
    /// The source and the destination of each field that it stores somewhere else than it loads it from.
    pub moves: Vec<[MemRefId; 2]>,
    pub numbers: Vec<u32>,
    pub tiles: [u32; 3],
    pub assumptions: Vec<Assumption>,
}

struct Drafter<'d> {
    context: &'d Context<'d>,
    lattice: &'d Lattice,
    outline: &'d Outline<'d>,
    draft: Draft,
    /// The slots of the patches and fields so far. Equal numbers get one slot, so that the compiler sees that they are.
    shared: Vec<(Vec<u32>, Slot)>,
}

fn is_dense(zone: &Zone, lattice: &Lattice) -> bool {
    zone.volume() >= DENSE * lattice.cells()
}

impl Drafter<'_> {
    fn slot(&mut self, numbers: &[u32]) -> Slot {
        self.draft.numbers.extend(numbers);
        self.draft.body.slot(numbers.len() as u16)
    }

    fn shared_slot(&mut self, numbers: Vec<u32>) -> Slot {
        let known = self.shared.iter().find(|known| known.0 == numbers).map(|known| known.1);
        let slot = known.unwrap_or_else(|| self.slot(&numbers));
        self.shared.push((numbers, slot));
        slot
    }

    fn memref(
        &mut self,
        extent: Extent,
        (stage, binding): (usize, usize),
        location: Location,
        written: bool,
    ) -> MemRefId {
        let first_use = (StageId::new(stage), binding as u16);
        let (clip, surface) = (None, None);
        self.draft.body.memrefs.push(MemRef {
            location,
            window: 0,
            written,
            is_aliased: false,
            clip,
            surface,
            first_use,
        });
        self.draft.extents.push(extent);
        MemRefId::new(self.draft.extents.len() - 1)
    }

    /// Adds the stages of the first of some turns, and gives the memrefs whose bytes vary, with their strides.
    fn add_stages(&mut self, turns: &[Fitted<'_>]) -> Vec<(MemRefId, u32)> {
        let (context, outline, mut inline, mut varying) = (self.context, self.outline, 0, Vec::new());
        for (stage, fitted) in outline.stages.iter().enumerate() {
            let kernel = context.operation(fitted.member.operation).kernel.clone();
            self.draft.body.stages.push(Stage { kernel, memrefs: Default::default() });
            for (binding, used) in Use::all(context, fitted.member.operation).enumerate() {
                let (extent, Draft { body, extents, .. }) = (fitted.member.extents[binding], &self.draft);
                let bytes = || {
                    turns[stage..]
                        .iter()
                        .step_by(outline.stages.len())
                        .map(|it| context.operations.bytes(it.member.extents[binding]))
                };
                let varies =
                    extent.region == Region::Constants && bytes().any(|it| it != context.operations.bytes(extent));
                let is_same = |&other: &usize| {
                    extents[other] == extent && body.layout(&body.memrefs[other]).is_laid_out_like(used.layout)
                };
                let location = match outline.bound[stage][binding] {
                    Some(_) => Location::Nowhere,
                    None if !varies && used.fits_the_row(context, &mut inline) => Location::Row,
                    None => Location::Memory,
                };
                let known = (0..extents.len()).find(is_same).map(MemRefId::new);
                let memref = known
                    .unwrap_or_else(|| self.memref(extent, (stage, binding), location, location == Location::Nowhere));
                self.draft.body.stages[stage].memrefs.push(memref);
                if varies {
                    let stride = (extent.size as usize).next_multiple_of(16);
                    let padded = bytes().flat_map(|it| it.iter().copied().chain(std::iter::repeat(0)).take(stride));
                    self.draft.tables.push((memref, padded.collect()));
                    varying.push((memref, stride as u32));
                }
            }
        }
        varying
    }

    fn field(&mut self, number: usize, is_wanted: bool) -> Field {
        let (held, lattice) = (self.outline.fields[number], self.lattice);
        let bound =
            self.outline.bound.iter().flatten().zip(self.draft.body.stages.iter().flat_map(|stage| &stage.memrefs));
        let mut memrefs = Vec::from_iter(bound.filter(|(field, _)| **field == Some(number)).map(|(_, &memref)| memref));
        memrefs.order();
        memrefs.dedup();
        let source = self.memref(held.extent, held.first_use, Location::Memory, held.stored != 0 && !held.moves);
        let destination =
            if held.moves { self.memref(held.extent, held.first_use, Location::Memory, true) } else { source };
        self.draft.moves.extend((held.moves && is_wanted).then_some([source, destination]));
        let layout = held.layout;
        let is_image = self.context.operations.image(held.extent.region).is_some_and(|image| {
            let ([width, height, _, first], last) = (image.row_words(held.extent.offset), lattice.axes - 1);
            let fits = |(axis, side): (usize, u32)| {
                axis > last || layout.extent[axis] == side || axis == last && layout.extent[axis] < side
            };
            let is_one_texel = layout.planes == 1 && 4 * u64::from(layout.words) == image.stride();
            first == 0 && is_one_texel && [width, height].into_iter().enumerate().all(fits)
        });
        Field {
            memrefs,
            source,
            loaded: held.loaded,
            destination,
            stored: held.stored,
            is_wanted: self.slot(&[is_wanted.into()]),
            words: layout.words as u8,
            planes: layout.planes as u8,
            shift: layout.shift as u8,
            is_narrow: layout.extent != lattice.size || f64::from(layout.cells) != lattice.cells(),
            is_image,
            numbers: self.shared_slot(layout.extent.into_iter().chain([layout.cells]).collect()),
        }
    }

    fn patch(&mut self, stage: &Fitted<'_>, zone: &Zone) -> Patch {
        let (groups, [first, last]) = (self.context.operation(stage.member.operation).groups, zone.cells);
        let numbers = [first, last, zone.inverse.origin.map(|it| it as u32), groups].concat();
        Patch {
            ids: zone.inverse.ids,
            is_folded: stage.stencil.folding[0] > 0,
            is_partial: [0, 1, 2].map(|axis| first[axis] > 0 || last[axis] + 1 < self.lattice.size[axis]),
            is_sparse: !is_dense(zone, self.lattice),
            numbers: self.shared_slot([numbers, stage.stencil.folding.into()].concat()),
            facts: zone.facts.clone(),
        }
    }

    /// The interior of a stage that covers much of the lattice.
    fn interior<'z>(&self, stage: &'z Fitted<'_>) -> Option<&'z Zone> {
        stage.stencil.interior.as_ref().filter(|zone| is_dense(zone, self.lattice))
    }

    fn turn(&mut self, in_interior: bool) -> Tree {
        let (context, outline) = (self.context, self.outline);
        let cells = |(number, stage): (usize, &Fitted<'_>)| {
            let mut patches = Vec::from_iter(stage.stencil.patches.iter().map(|zone| self.patch(stage, zone)));
            if let Some(zone) = self.interior(stage).filter(|_| in_interior) {
                (patches[0].facts, patches[0].is_partial) = (Arc::clone(&zone.facts), [false; 3]);
            }
            let update = match &context.operation(stage.member.operation).kernel {
                _ if !patches.is_empty() => Update::Patches(patches),
                kernel if *kernel == *COPY => Update::Copy,
                _ => Update::Fill,
            };
            let mut exchanged = Vec::<(u8, u64)>::new();
            for (field, usage) in outline.usages(number).filter(|(_, usage)| usage.exchanged != 0) {
                match exchanged.binary_search_by_key(&(field as u8), |known| known.0) {
                    Ok(place) => exchanged[place].1 |= usage.exchanged,
                    Err(place) => exchanged.insert(place, (field as u8, usage.exchanged)),
                }
            }
            let cells = Cells { update, exchanged, reach: outline.reach(number) };
            Tree::Cells(Box::new(cells), Box::new(Tree::Stage(StageId::new(number))))
        };
        Tree::Sequence(Scope::None, outline.stages.iter().enumerate().map(cells).collect())
    }

    /// The slot for the corners of the boxes of a `size` that lie in every stage's interior.
    fn corners(&mut self, size: [u32; 3]) -> Slot {
        let (mut first, mut end) = ([0; 3], self.lattice.size);
        for (zone, axis) in self
            .outline
            .stages
            .iter()
            .filter_map(|it| self.interior(it))
            .flat_map(|it| [0, 1, 2].map(|axis| (it, axis)))
        {
            (first[axis], end[axis]) = (first[axis].max(zone.cells[0][axis]), end[axis].min(zone.cells[1][axis] + 1));
        }
        self.slot(&[first, [0, 1, 2].map(|axis| (end[axis] + 1).saturating_sub(first[axis] + size[axis]))].concat())
    }
}

impl Draft {
    /// `None` if the device could not bind it.
    pub fn of(context: &Context<'_>, liveness: &Liveness<'_>, cut: &Cut<'_>) -> Option<Self> {
        let (all, lattice, shape) = (&cut.stretch.stages[cut.stages.clone()], &cut.stretch.lattice, cut.sized.shape);
        let outline = &Outline::new(context, &all[..cut.period.unwrap_or(all.len())], cut.period.is_some()).ok()?;
        let (last, turns) = (all[all.len() - 1].member, all.len() / outline.stages.len());
        let wanted = liveness.wanted(outline, last);
        let margins = halo(&outline.margins().nth(turns - 1)?, &wanted);
        let tile = shape.tile(lattice, margins)?;
        let relied_on = all.iter().chain(outline.fields.iter().filter_map(|field| liveness.overwriter(field, last)));
        let assumptions = relied_on
            .flat_map(|it| it.preconditions.iter().map(|&word| Assumption::new(it.member.extents[word.binding], word)));
        let threads = [shape.threads.iter().product(), 1, 1];
        let draft = Self {
            items: all.iter().flat_map(|stage| stage.member.item..=stage.member.last_item()).collect(),
            operations: all.iter().flat_map(|stage| stage.member.operations()).collect(),
            body: Body { stages: Vec::new(), memrefs: Vec::new(), tree: Tree::Stage(StageId(0)), threads, numbers: 0 },
            extents: Vec::new(),
            tables: Vec::new(),
            moves: Vec::new(),
            numbers: Vec::new(),
            tiles: [0, 1, 2].map(|axis| lattice.size[axis].div_ceil(tile[axis])),
            assumptions: assumptions.collect(),
        };
        let mut it = Drafter { context, lattice, outline, draft, shared: Vec::new() };
        let (numbers, varying) = (it.slot(&[lattice.size, tile, margins[0]].concat()), it.add_stages(all));
        let fields = wanted.iter().enumerate().map(|(number, &is_wanted)| it.field(number, is_wanted)).collect();
        let over = cut.period.map(|_| Over::Turns(it.slot(&[turns as u32])));
        let mut copy =
            |in_interior| over.into_iter().fold(it.turn(in_interior), |turn, over| Tree::repeated(over, turn));
        let (mut child, interior) = (copy(false), cut.has_two_copies.then(|| copy(true)));
        if let Some(interior) = interior {
            let (test, (in_bounds, equal_counts, words, divisors)) =
                (Test::Cells(it.corners(shape.size(lattice))), Default::default());
            child = Tree::Split(
                Box::new(Assumed { test, in_bounds, equal_counts, words, divisors }),
                Box::new([interior, child]),
            );
        }
        let (axes, threads, strip, buffers) = (lattice.axes as u8, shape.threads, shape.strip, cut.sized.buffers);
        let (mut draft, target) = (it.draft, context.device.target);
        draft.body.tree =
            Tree::Halo(Box::new(Halo { axes, threads, strip, buffers, numbers, fields, varying }), Box::new(child));
        assign_windows(target, &mut draft.body, &vec![0; draft.extents.len()], false);
        (draft.body.has_window_per_memref(target)
            && draft.tiles.iter().zip(target.max_grid).all(|(&count, most)| count <= most))
        .then_some(draft)
    }
}
