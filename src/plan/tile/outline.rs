//! What a launch of some stages would hold in registers, load and store, and how wide its halo would have to be.

use std::sync::Arc;

use smallvec::SmallVec;

use super::fit::{Fitted, obstacle};
use super::lattice::Layout;
use super::stencil::{Cover, Usage};
use crate::kernel::{Extra, KernelRef};
use crate::order::Order;
use crate::plan::context::Context;
use crate::plan::fuse::{MOST_MEMREFS, Obstacle, Verdict};
use crate::plan::operations::{Extent, Region};
use crate::plan::windows::window_start;

/// Fields that are only read are held in registers while a cell has no more words than this.
const MOST_WORDS_HELD: u32 = 16;

/// The cells along each axis, before a tile and after it.
pub type Margins = [[u32; 3]; 2];

/// A field of a launch. The masks have a bit for each word of a cell.
#[derive(Clone, Copy)]
pub struct Held {
    pub extent: Extent,
    pub layout: Layout,
    /// The first stage that uses it, and its binding.
    pub first_use: (usize, usize),
    pub loaded: u64,
    pub stored: u64,
    /// The words that the stages change, and the cells in which they do if that is the same for all.
    pub changed: u64,
    pub cover: Cover,
    /// Whether halos need what it held before the launch, so that it must be stored somewhere else.
    pub moves: bool,
}

pub struct Outline<'s> {
    pub stages: &'s [Fitted<'s>],
    pub fields: Vec<Held>,
    /// For each binding of each stage, its field.
    pub bound: Vec<SmallVec<[Option<usize>; 6]>>,
}

fn wider(a: Margins, b: Margins) -> Margins {
    [0, 1].map(|side| [0, 1, 2].map(|axis| a[side][axis].max(b[side][axis])))
}

impl<'s> Outline<'s> {
    /// `is_loop` says that the stages repeat.
    pub fn new(context: &Context<'_>, stages: &'s [Fitted<'s>], is_loop: bool) -> Result<Self, Verdict> {
        let kernel = |stage: usize| -> &KernelRef { &context.operation(stages[stage].member.operation).kernel };
        let extent = |(stage, binding): (usize, usize)| stages[stage].member.extents[binding];
        let usage = |(stage, binding): (usize, usize)| -> &Usage { &stages[stage].stencil.usages[binding] };
        let writes = |&(stage, binding): &(usize, usize)| kernel(stage).bindings[binding].writes;
        let uses =
            (0..stages.len()).flat_map(|stage| (0..stages[stage].member.extents.len()).map(move |it| (stage, it)));
        let uses = Vec::from_iter(uses.filter(|&it| extent(it).region != Region::Constants));
        let mut ranges = Vec::<Vec<(usize, usize)>>::new();
        for &it in &uses {
            match ranges.iter_mut().find(|same| extent(same[0]) == extent(it)) {
                Some(same) => same.push(it),
                None => ranges.push(vec![it]),
            }
        }
        let is_needed = |same: &[(usize, usize)]| {
            same.iter().any(|it| writes(it) || context.operation(stages[it.0].member.operation).builtin)
        };
        ranges.order_by_key(|same| !is_needed(same));

        let bound = stages.iter().map(|stage| SmallVec::from_elem(None, stage.member.extents.len())).collect();
        let mut outline = Self { stages, fields: Vec::new(), bound };
        for same in &ranges {
            let (own, usages) = (extent(same[0]), || same.iter().map(|&it| usage(it)));
            let layout = usage(same[0]).layout.filter(|&first| usages().all(|it| it.layout == Some(first)));
            let (loaded, changed) =
                usages().fold((0, 0), |(loaded, stored), it| (loaded | it.loaded, stored | it.stored));
            let (first_use, granule) = (same[0], kernel(same[0].0).bindings[same[0].1].granule);
            let is_aligned = |it: &Layout| {
                it.words.is_multiple_of(granule) && window_start(own.offset, own.size, context.device.target).is_some()
            };
            let layout = layout.filter(is_aligned);
            if !is_needed(same) {
                let fits = |it: &Layout| outline.words() + it.words * it.planes <= MOST_WORDS_HELD;
                if !is_loop || loaded == 0 || !layout.as_ref().is_some_and(fits) {
                    continue;
                }
            } else if let Some((stage, misfit)) = same.iter().find_map(|&it| Some((it.0, usage(it).misfit?))) {
                return Err(obstacle(stages[stage].member.operation, misfit));
            } else if same.iter().any(writes) {
                let is_bound_twice = same.windows(2).any(|pair| pair[0].0 == pair[1].0);
                if is_bound_twice || uses.iter().any(|&other| extent(other) != own && extent(other).overlaps(own)) {
                    return Err(Verdict::Refused(Obstacle::Overlap));
                }
            }
            let (layout, first) = (layout.ok_or(Verdict::Refused(Obstacle::Overlap))?, usage(first_use));
            let mut writers = usages().filter(|it| it.stored != 0);
            let cover =
                writers.next().filter(|ours| writers.all(|it| (it.cover, it.stored) == (ours.cover, ours.stored)));
            let cover = cover.map_or(Cover::Unknown, |it| it.cover);
            let is_replaced = first.cover == Cover::Whole && (loaded | changed) & !first.stored == 0;
            // A halo may load a cell as its owner stores it, if the cell stays the same, or is overwritten before it is used,
            // or bears on nothing but itself.
            let keeps_to_itself = same.iter().all(|&(stage, binding)| {
                usage((stage, binding)).exchanged == 0
                    && stages[stage].stencil.flows.iter().all(|it| it.from != binding || it.to == binding)
            });
            let moves =
                changed != 0 && !is_replaced && !keeps_to_itself && (first.stored == 0 || cover == Cover::Unknown);
            let (loaded, stored) = match () {
                () if moves => (layout.all_words(), layout.all_words()),
                () if is_replaced => (0, changed),
                () => (loaded | changed, changed),
            };
            same.iter().for_each(|&(stage, binding)| outline.bound[stage][binding] = Some(outline.fields.len()));
            outline.fields.push(Held { extent: own, layout, first_use, loaded, stored, changed, cover, moves });
        }
        let bindings = (0..stages.len()).flat_map(|stage| &kernel(stage).bindings).count();
        let is_small = bindings + 2 * outline.fields.len() + Extra::ALL.len() <= 2 * MOST_MEMREFS;
        is_small.then_some(outline).ok_or(Verdict::Refused(Obstacle::Limit("bindings")))
    }

    /// Adds to a key of the memo all that its price depends on. The memo keeps each stencil, so an address stands for one.
    pub fn describe(&self, context: &Context<'_>, key: &mut Vec<u64>) {
        key.extend([self.stages.len(), self.fields.len()].map(|it| it as u64));
        for (stage, bound) in self.stages.iter().zip(&self.bound) {
            key.extend([Arc::as_ptr(&stage.stencil) as u64, context.shape_id(stage.member.operation).index() as u64]);
            key.extend(bound.iter().map(|field| field.map_or(u64::MAX, |it| it as u64)));
        }
    }

    /// Those of one cell, in all the fields.
    pub fn words(&self) -> u32 {
        self.fields.iter().map(|field| field.layout.words * field.layout.planes).sum()
    }

    /// What a stage does to each of its fields.
    pub fn usages(&self, stage: usize) -> impl Iterator<Item = (usize, &'s Usage)> + use<'_, 's> {
        self.bound[stage]
            .iter()
            .zip(&self.stages[stage].stencil.usages)
            .filter_map(|(field, usage)| Some(((*field)?, usage)))
    }

    /// How far a stage's loads of fields reach along each axis.
    pub fn reach(&self, stage: usize) -> [u8; 3] {
        let flows = self.stages[stage].stencil.flows.iter().filter(|flow| self.bound[stage][flow.from].is_some());
        let [before, after] = flows.fold(Margins::default(), |all, flow| wider(all, flow.reach));
        [0, 1, 2].map(|axis| before[axis].max(after[axis]) as u8)
    }

    /// After each turn: for each field, the cells at the edges of a box that may have gone wrong.
    pub fn margins(&self) -> impl Iterator<Item = Vec<Margins>> {
        let turn = |margins: &Vec<Margins>| {
            let mut margins = margins.clone();
            for (stage, bound) in self.stages.iter().zip(&self.bound) {
                let before = margins.clone();
                for (field, usage) in
                    bound.iter().zip(&stage.stencil.usages).filter_map(|(field, it)| Some(((*field)?, it)))
                {
                    let is_replaced = usage.cover == Cover::Whole && usage.stored == self.fields[field].changed;
                    margins[field] = if is_replaced { Margins::default() } else { margins[field] };
                }
                for flow in &stage.stencil.flows {
                    let Some((from, to)) = bound[flow.from].zip(bound[flow.to]) else { continue };
                    let further =
                        [0, 1].map(|side| [0, 1, 2].map(|axis| before[from][side][axis] + flow.reach[side][axis]));
                    margins[to] = wider(margins[to], further);
                }
            }
            Some(margins)
        };
        std::iter::successors(Some(vec![Margins::default(); self.fields.len()]), turn).skip(1)
    }
}

/// The halo that keeps the fields right which are `wanted`.
pub fn halo(margins: &[Margins], wanted: &[bool]) -> Margins {
    margins
        .iter()
        .zip(wanted)
        .filter(|(_, is_wanted)| **is_wanted)
        .fold(Margins::default(), |all, it| wider(all, *it.0))
}
