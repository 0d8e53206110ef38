//! Puts tiled launches in the place of their operations, and follows the fields that they move to their spares.
//!
//! A field that halos load cannot be stored where it is, so each such launch moves it between its buffer and a *spare*.
//! Whatever uses the field meanwhile is bound to the spare. It is copied back only if it is still there when something
//! else needs it in its buffer.

use rustc_hash::FxHashMap;

use super::body::Draft;
use super::liveness::is_discarded;
use crate::kernel::BindingInfo;
use crate::order::Order;
use crate::plan::operations::{Extent, Item, OperationId, Operations, Region, Renaming, Tiled};
use crate::plan::recording::When;

/// A spare starts as far beyond a multiple of this as its field does, so that every range keeps its alignment.
const ALIGNMENT: u64 = 256;

/// A field that is in its spare, and the step that moved it.
#[derive(Clone, Copy)]
struct Moved {
    home: Extent,
    spare: Extent,
    step: u32,
}

pub struct Mover<'o> {
    operations: &'o mut Operations,
    /// By the first of their operations.
    drafts: FxHashMap<OperationId, Draft>,
    spares: FxHashMap<Extent, Extent>,
    moved: FxHashMap<Region, Vec<Moved>>,
    /// When the launches run that have moved those.
    when: When,
}

impl<'o> Mover<'o> {
    pub fn new(operations: &'o mut Operations, drafts: Vec<Draft>) -> Self {
        let drafts = drafts.into_iter().map(|draft| (draft.operations[0], draft)).collect();
        Self { operations, drafts, spares: FxHashMap::default(), moved: FxHashMap::default(), when: When::ALWAYS }
    }

    /// Copies those fields of a region back that pass a test.
    fn copy_back(&mut self, region: Region, test: impl Fn(Extent) -> bool) {
        for Moved { home, spare, step } in
            self.moved.get_mut(&region).into_iter().flat_map(|all| all.extract_if(.., |it| test(it.home)))
        {
            let first = self.operations.list.len();
            self.operations.copy(step, home, spare);
            self.operations.set_when(first, self.when);
        }
    }

    /// Goes on to an operation. What runs under another switch cannot know whether the fields have moved.
    fn come_to(&mut self, operation: OperationId) {
        let when = self.operations.list[operation].varying.when;
        if when != self.when {
            self.copy_all_back(false);
            self.when = when;
        }
    }

    fn copy_all_back(&mut self, is_end_of_frame: bool) {
        let mut regions = Vec::from_iter(self.moved.keys().copied());
        regions.retain(|&region| !is_discarded(self.operations, region, is_end_of_frame));
        regions.order();
        regions.into_iter().for_each(|region| self.copy_back(region, |_| true));
        self.moved.clear();
    }

    /// Changes the ranges of some variables to where their bytes are now. A texture finds them only in its image.
    fn follow<'b>(&mut self, extents: &mut [Extent], layouts: impl Iterator<Item = &'b BindingInfo>) {
        for (&it, _) in extents.iter().zip(layouts).filter(|(_, layout)| layout.is_sampled()) {
            self.copy_back(it.region, |home| home.overlaps(it));
        }
        let holds =
            |home: Extent, it: Extent| home.offset <= it.offset && it.offset + it.size <= home.offset + home.size;
        extents.iter().for_each(|&it| self.copy_back(it.region, |home| home.overlaps(it) && !holds(home, it)));
        for extent in extents {
            if let Some(Moved { home, spare, .. }) =
                self.moved.get(&extent.region).into_iter().flatten().find(|it| it.home.overlaps(*extent))
            {
                *extent = spare.part(extent.offset - home.offset, extent.size);
            }
        }
    }

    fn spare(&mut self, home: Extent) -> Extent {
        *self.spares.entry(home).or_insert_with(|| {
            let Region::Buffer(buffer) = self.operations.original(home.region) else {
                unreachable!("only buffers are tiled")
            };
            let (offset, renamed) = (home.offset % ALIGNMENT, &mut self.operations.renamed);
            renamed.push(Renaming { buffer, size: offset + home.size, uses: 0, is_spare: true });
            Extent { region: Region::Renamed(renamed.len() as u32 - 1), offset, size: home.size }
        })
    }

    fn add_launch(
        &mut self,
        Draft { operations, body, mut extents, tables, moves, numbers, tiles, assumptions, .. }: Draft,
    ) {
        self.come_to(operations[0]);
        let homes = Vec::from_iter(moves.iter().map(|&[source, _]| extents[source]));
        homes.iter().for_each(|&own| self.copy_back(own.region, |home| home.overlaps(own) && home != own));
        self.follow(&mut extents, body.memrefs.iter().map(|memref| body.layout(memref)));
        let step = self.operations.list[operations[operations.len() - 1]].step;
        for (home, [source, destination]) in homes.into_iter().zip(moves) {
            let (spare, moved) = (self.spare(home), self.moved.entry(home.region).or_default());
            moved.retain(|it| it.home != home);
            moved.extend((extents[source] == home).then_some(Moved { home, spare, step }));
            extents[destination] = if extents[source] == home { spare } else { home };
        }
        let all = &mut *self.operations;
        for (memref, bytes) in tables {
            extents[memref].offset = all.constant(&bytes).offset;
        }
        let arguments = all.arguments.len();
        all.arguments.extend(extents);
        all.assumptions.extend(assumptions);
        all.items.push(Item::Tiled(all.tiled.len()));
        all.tiled.push(Tiled { operations, body, arguments, numbers, tiles });
    }

    /// Rewrites the items of the frame or of a repeat's body, which are the operations' own for the while.
    pub fn rewrite(&mut self, is_frame: bool) {
        let (mut items, mut ends) =
            (Vec::from_iter(std::mem::take(&mut self.operations.items).into_iter().map(Some)), FxHashMap::default());
        for place in 0..items.len() {
            match items[place].take() {
                Some(Item::Operation(index)) if let Some(draft) = self.drafts.remove(&index) => {
                    draft.items.iter().for_each(|&item| items[item] = None);
                    ends.insert(draft.items[draft.items.len() - 1], draft);
                }
                Some(Item::Operation(index)) => {
                    self.come_to(index);
                    let operation = &self.operations.list[index];
                    let (arguments, counts) = (
                        operation.arguments..operation.arguments + operation.kernel.bindings.len(),
                        operation.indirect.as_ref().map(|it| it.counts),
                    );
                    let kernel = operation.kernel.clone();
                    // A CUDA kernel can reach a buffer that it does not bind.
                    if kernel.is_native() {
                        self.copy_all_back(false);
                    }
                    counts.into_iter().for_each(|counts| self.copy_back(counts.region, |home| home.overlaps(counts)));
                    let mut extents = self.operations.arguments[arguments.clone()].to_vec();
                    self.follow(&mut extents, kernel.bindings.iter());
                    self.operations.arguments[arguments].copy_from_slice(&extents);
                    self.operations.items.push(Item::Operation(index));
                }
                Some(Item::Repeat(mut repeat)) => {
                    self.copy_all_back(false);
                    std::mem::swap(&mut repeat.items, &mut self.operations.items);
                    let first_copy = self.operations.list.len();
                    self.rewrite(false);
                    self.operations.list[first_copy..].iter_mut().for_each(|copy| copy.repeated = true);
                    std::mem::swap(&mut repeat.items, &mut self.operations.items);
                    self.operations.items.push(Item::Repeat(repeat));
                }
                Some(Item::Tiled(_)) => unreachable!("nothing is tiled twice"),
                None => ends.remove(&place).into_iter().for_each(|draft| self.add_launch(draft)),
            }
        }
        self.copy_all_back(is_frame);
    }
}
