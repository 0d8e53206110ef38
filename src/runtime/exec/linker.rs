//! Walks a schedule whose programs and memory are ready, and writes the back end's launches and their tables.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::patches::{Column, Patch, PatchList, deciding};
use crate::backend::{Grid, ImageView, Launch, Loop, Node, Work};
use crate::kernel::{
    Addressing, Extra, Form, IndirectTable, LATCH, LAY_OUT_BATCH, MAX_GROUPS, PARAM_ROW, PARAM_SAMPLING, ROW_FIRST,
    ROWS_PER_LATCH_GROUP, Recipe,
};
use crate::plan::{self, Extent, Recording, Region, Schedule, TaskView, When, volume};
use crate::runtime::device::{Block, Encoder, HeapRange, InImage, OpenDevice};
use crate::runtime::residency::ResidencySet;

/// About how many of a dispatch's workgroups count their invocations in a measured run.
const SAMPLED_GROUPS: u64 = 128;
/// So many workgroups that return at once take less time than reading a grid from memory does.
const DIRECT_GROUPS_PER_UNIT: u64 = 8;
/// A barrier after new grids takes as long as a launch. So a repeat's grids are set anew only when its turns have grown by
/// one part in so many. Until then a spent turn has its full grids, and its workgroups return at once.
const TURNS_PER_STALE_TURN: u32 = 8;
/// The room for a grid, and for a row of a latch's table.
pub(super) const GRID_BYTES: u64 = 16;

/// The blocks that a linked schedule owns.
pub(super) struct Memory {
    /// The constants, and after them the tables of the batches.
    pub constants: Block,
    /// The bytes of both.
    pub constants_size: u64,
    pub owned: Vec<Block>,
    pub scratch: Option<Arc<Block>>,
    pub grids: Option<Block>,
    pub counters: Option<Block>,
    /// One for each of the schedule's.
    pub textures: Vec<ImageView>,
}

impl Memory {
    pub fn grids(&self) -> &Block {
        self.grids.as_ref().expect("a schedule that uses grids says how many")
    }
}

/// Whether launches can take their grids from memory.
pub(super) fn has_grids(device: &OpenDevice) -> bool {
    device.target().addressing == Addressing::Windows
}

/// The recipe that a launch is linked with.
pub(super) fn linked_recipe(launch: &plan::Launch, gated: bool, measured: bool) -> Recipe {
    Recipe { gated, counted: measured && !launch.is_builtin(), ..launch.recipe.clone() }
}

/// The recipe of the launch that comes before a batch of indirect dispatches.
pub(super) fn laying_out(device: &OpenDevice, batch: &Recipe) -> Recipe {
    let overlapped = device.target().has_overlap;
    Recipe { gated: batch.gated, overlapped, ..Recipe::plain(&LAY_OUT_BATCH, Form::Direct) }
}

/// A back end's nodes, and for each launch or loop among them the schedule's launch that it belongs to.
#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub timeline: Vec<Option<u32>>,
    /// In the body of a repeat that is laid out turn by turn: its own launches, without those of repeats inside it.
    gated: Vec<u32>,
}

impl Graph {
    pub fn push(&mut self, work: Work, after: Vec<u32>, owner: Option<u32>) -> u32 {
        self.timeline.extend((!matches!(work, Work::Join)).then_some(owner));
        self.nodes.push(Node { work, after });
        self.nodes.len() as u32 - 1
    }

    /// Adds a copy of a graph without loops after the node `start`, and gives a node that follows all of it.
    fn append(&mut self, other: &Self, start: u32) -> u32 {
        let (first, mut is_last) = (self.nodes.len() as u32, vec![true; other.nodes.len()]);
        for node in &other.nodes {
            node.after.iter().for_each(|&earlier| is_last[earlier as usize] = false);
            let after = if node.after.is_empty() {
                vec![start]
            } else {
                Vec::from_iter(node.after.iter().map(|earlier| first + earlier))
            };
            let work = node.work.launch().cloned().map_or(Work::Join, Work::Launch);
            self.nodes.push(Node { work, after });
        }
        self.timeline.extend(other.timeline.iter().copied());
        self.push(
            Work::Join,
            Vec::from_iter((first..).zip(is_last).filter_map(|(node, is_last)| is_last.then_some(node))),
            None,
        )
    }
}

pub(super) struct Linker<'a> {
    pub device: &'a OpenDevice,
    pub schedule: &'a Schedule,
    /// Whether repeats are laid out turn by turn, and whether the runs are to be measured.
    pub unrolls: bool,
    pub measured: bool,
    pub encoders: &'a FxHashMap<Recipe, Encoder<'a>>,
    pub buffers: &'a ResidencySet,
    pub memory: &'a Memory,
    pub constants: Vec<u32>,
    /// The bytes of the grids that are taken.
    pub grids: u64,
    pub recording: &'a Recording,
    pub patches: PatchList,
}

impl<'a> Linker<'a> {
    #[inline(always)]
    pub fn locate(&self, Extent { region, offset, size }: Extent) -> HeapRange<'a> {
        let (schedule, nowhere) = (self.schedule, HeapRange { heap: None, base: 0, offset, size, image: None });
        if let Some(buffer) = schedule.operations.scratch.number(region) {
            // One that a chain keeps to itself has only a length.
            let Some((at, block)) = schedule.scratch.place(buffer).zip(self.memory.scratch.as_deref()) else {
                return nowhere;
            };
            return HeapRange { base: block.offset + at.bank, ..HeapRange::in_block(block, at.offset + offset, size) };
        }
        let block = match region {
            // Patches give it its address.
            Region::Buffer(buffer) if schedule.operations.parameter(region).is_some() => {
                return HeapRange { heap: self.buffers.homes[buffer as usize].as_ref(), ..nowhere };
            }
            Region::Buffer(buffer) => &self.buffers.replica(buffer).block,
            Region::Constants => &self.memory.constants,
            Region::Owned(index) => &self.memory.owned[index as usize],
            Region::Grids => self.memory.grids(),
            Region::Output | Region::Renamed(_) => return nowhere,
            Region::Texture(number) => {
                return HeapRange { image: Some(InImage::Texture(&self.memory.textures[number as usize])), ..nowhere };
            }
        };
        HeapRange::in_block(block, offset, size)
    }

    /// Notes that an extent's address goes where no patch can reach it.
    fn pin(&mut self, extent: Extent) {
        if let (Region::Buffer(buffer), Some(_)) = (extent.region, self.schedule.operations.parameter(extent.region)) {
            self.patches.unpatchable.push(buffer);
        }
    }

    /// The same for all that a launch has outside its table.
    fn pin_launch(&mut self, launch: &plan::Launch) {
        for task in self.schedule.tasks(launch) {
            task.indirect().into_iter().for_each(|indirect| self.pin(indirect.counts));
            task.ranges_in_tables(launch).for_each(|(_, range)| self.pin(range));
            if !launch.recipe.form.is_batch() {
                task.memrefs().for_each(|extent| self.pin(extent));
                let all = task.operations().iter().map(|&it| self.schedule.operations.list[it].varying);
                self.patches.unpatchable.extend(all.flat_map(|varying| deciding(self.recording, varying)));
            }
        }
    }

    /// Adds the patches of a task's `rows` in a batch's table.
    fn patch_rows(&mut self, encoder: &Encoder<'_>, launch: &plan::Launch, task: TaskView<'_>, rows: Column) {
        let (operations, body, varying) = (&self.schedule.operations, &launch.recipe.body, task.varying());
        if task.indirect().is_none() && (varying.when, varying.counts) != (When::ALWAYS, None) {
            let (bound, body, end) = (task.groups(), body.clone(), encoder.layout.end.map(|it| it as u32));
            self.patches.add(rows, Patch::Counts { varying, bound, body, end });
        }
        // A row of kernels side by side also has ranges that it never reaches.
        let own = || task.operations().iter().flat_map(|&it| operations.arguments_of(&operations.list[it]));
        for ((memref, words), Extent { region, offset, size }) in
            body.memrefs.iter().zip(&encoder.layout.memrefs).zip(task.memrefs())
        {
            let (Region::Buffer(parameter), Some(may_shrink)) = (region, operations.parameter(region)) else {
                continue;
            };
            if own().any(|it| it.region == region) {
                let (layout, count) = (body.layout(memref), if has_grids(self.device) { 1 } else { 2 });
                if memref.location.is_in_memory() {
                    self.patches.add(rows.plus(words.address), Patch::Address { parameter, offset, words: count });
                }
                if let Some(word) = words.length.filter(|_| may_shrink) {
                    let (start, stride, most) = (offset + layout.min_size, layout.stride, layout.length(size) as u32);
                    self.patches.add(rows.plus(word), Patch::Length { parameter, start, stride, most });
                }
            }
        }
    }

    pub fn nodes(&mut self, nodes: &[plan::Node], gate: Option<Extent>, graph: &mut Graph) {
        let mut ends = Vec::<u32>::with_capacity(nodes.len());
        for node in nodes {
            let mut after = Vec::from_iter(node.after.iter().map(|&earlier| ends[earlier as usize]));
            ends.push(match &node.work {
                plan::Work::Join => graph.push(Work::Join, after, None),
                plan::Work::Repeat(repeat) => self.repeat(repeat, after, graph),
                plan::Work::Launch(launch) => {
                    let (owner, recipe) =
                        (Some(node.launches_before), linked_recipe(launch, gate.is_some(), self.measured));
                    let mut parts = self.launch(launch, &recipe, gate, node.launches_before);
                    if recipe.form == Form::IndirectBatch {
                        after = vec![graph.push(
                            Work::Launch(self.lay_out(launch, &recipe, gate, &parts[0].grid)),
                            after,
                            None,
                        )];
                    }
                    let first = graph.nodes.len() as u32;
                    graph.gated.extend((first..first + parts.len() as u32).filter(|_| gate.is_some()));
                    if parts.len() == 1 {
                        graph.push(Work::Launch(parts.remove(0)), after, owner)
                    } else {
                        let add = |part| graph.push(Work::Launch(part), after.clone(), owner);
                        let parts = Vec::from_iter(parts.into_iter().map(add));
                        graph.push(Work::Join, parts, None)
                    }
                }
            });
        }
    }

    fn repeat(&mut self, repeat: &plan::Repeat, after: Vec<u32>, graph: &mut Graph) -> u32 {
        self.pin(repeat.condition);
        let (mut body, unrolls) = (Graph::default(), self.unrolls);
        self.nodes(&repeat.nodes, unrolls.then_some(repeat.cell), &mut body);
        if !unrolls {
            let [condition, counter] = [repeat.condition, repeat.cell].map(|extent| self.locate(extent).address());
            return graph.push(
                Work::Loop(Loop { body: body.nodes, condition, counter, most: repeat.most }),
                after,
                repeat.nodes.first().map(|node| node.launches_before),
            );
        }
        let ([latch, setting_grids], mut next_setting) = (self.latches(repeat, &mut body), 0);
        (0..repeat.most).fold(graph.push(Work::Join, after, None), |last, turn| {
            let sets_grids = turn >= next_setting;
            next_setting = if sets_grids { turn + turn / TURNS_PER_STALE_TURN + 1 } else { next_setting };
            let start =
                graph.push(Work::Launch(if sets_grids { &setting_grids } else { &latch }.clone()), vec![last], None);
            graph.append(&body, start)
        })
    }

    /// The launches that can start a turn of a repeat. The second also sets the counts of the body's large launches,
    /// which become indirect, and clears those of its indirect ones.
    fn latches(&mut self, repeat: &plan::Repeat, body: &mut Graph) -> [Launch; 2] {
        let (start, has_grids) = (self.constants.len(), has_grids(self.device));
        let most_direct = DIRECT_GROUPS_PER_UNIT * u64::from(self.device.info().units);
        for &node in body.gated.iter().filter(|_| has_grids) {
            let Work::Launch(Launch { grid, .. }) = &mut body.nodes[node as usize].work else { continue };
            let (offset, counts) = match *grid {
                Grid::Direct(counts) if volume(counts) > most_direct => {
                    *grid = Grid::Indirect { heap: self.memory.grids().heap.clone(), offset: self.grids };
                    self.grids += GRID_BYTES;
                    (self.grids - GRID_BYTES, counts)
                }
                Grid::Indirect { offset, .. } => (offset, [0; 3]),
                _ => continue,
            };
            self.constants.extend([(offset / 4) as u32].into_iter().chain(counts));
        }
        let words = self.constants.len() - start;
        let planned = self.schedule.task(&repeat.latch.tasks[0]).memrefs();
        let mut memrefs: SmallVec<[HeapRange<'_>; 8]> = planned.map(|extent| self.locate(extent)).collect();
        let latch = |groups: usize, memrefs: &[HeapRange<'_>]| {
            let (encoder, mut latch) = (&self.encoders[&Recipe::plain(&LATCH, Form::Direct)], None);
            encoder.direct([groups.max(1) as u32, 1, 1], memrefs, |launch| latch = Some(launch));
            latch.expect("a direct dispatch has a launch")
        };
        let plain = latch(1, &memrefs);
        if words > 0 {
            memrefs[3] = HeapRange::in_block(&self.memory.constants, 4 * start as u64, 4 * words as u64);
            memrefs[4] = HeapRange::in_block(self.memory.grids(), 0, self.grids);
        }
        [plain, latch((words / 4).div_ceil(ROWS_PER_LATCH_GROUP), &memrefs)]
    }

    /// The back end's launches for one of the schedule's: one, unless its grid is larger than the device allows.
    fn launch(&mut self, launch: &plan::Launch, recipe: &Recipe, gate: Option<Extent>, number: u32) -> Vec<Launch> {
        let (encoder, schedule, mut parts) = (&self.encoders[recipe], self.schedule, Vec::new());
        let first = schedule.task(&launch.tasks[0]);
        if schedule.operations.has_parameters() {
            self.pin_launch(launch);
        }
        let memrefs: SmallVec<[HeapRange<'_>; 8]> = first.memrefs().map(|extent| self.locate(extent)).collect();
        let source = match first.indirect() {
            None if recipe.form == Form::Direct => {
                encoder.direct_box(first.groups(), first.workgroups(), &memrefs, |part| parts.push(part));
                recipe.body.tail().map(|_| {
                    self.constants.extend([0; 4]);
                    self.constants_from(self.constants.len() - 4)
                })
            }
            None => {
                let table = self.table(encoder, launch);
                parts.push(encoder.launch(
                    Grid::Direct([launch.width, (table.size / 4) as u32 / encoder.layout.words as u32, 1]),
                    &memrefs,
                ));
                Some(table)
            }
            Some(_) if recipe.form == Form::IndirectBatch => {
                let most = schedule.tasks(launch).map(|task| volume(task.groups())).fold(0, u64::saturating_add);
                let mut grid = Grid::Resident(most.min(MAX_GROUPS) as u32);
                if has_grids(self.device) {
                    grid = Grid::Indirect { heap: self.memory.grids().heap.clone(), offset: self.grids };
                    self.grids += GRID_BYTES;
                }
                parts.push(encoder.launch(grid, &memrefs));
                Some(self.table(encoder, launch))
            }
            Some(indirect) => {
                let grid =
                    indirect.grid.map_or(Grid::Resident(volume(first.groups()).min(MAX_GROUPS) as u32), |grid| {
                        Grid::Indirect { heap: self.memory.grids().heap.clone(), offset: grid.offset }
                    });
                parts.push(encoder.launch(grid, &memrefs));
                encoder.row(&mut parts[0].params[PARAM_ROW..], first.groups(), memrefs.iter().copied());
                Some(self.locate(indirect.counts))
            }
        };
        let counters = self.memory.counters.as_ref().filter(|_| recipe.counted);
        let counters = counters.map(|block| HeapRange::in_block(block, 8 * u64::from(number), 8));
        let duration = launch.duration / parts.len() as f32;
        for part in &mut parts {
            part.duration = duration;
            if !recipe.form.is_batch() {
                first.fill_row(launch, &encoder.layout, &mut part.params[PARAM_ROW..]);
            }
            for (extra, range) in Extra::ALL.into_iter().zip([source, gate.map(|gate| self.locate(gate)), counters]) {
                range.into_iter().for_each(|range| encoder.add_extra(part, extra, range));
            }
            if recipe.counted && first.indirect().is_none() {
                // A reduction's neighbour has more recorded workgroups than the launch has.
                let all =
                    schedule.tasks(launch).flat_map(|task| task.operations()).map(|&it| &schedule.operations.list[it]);
                let largest =
                    all.map(|it| volume(it.groups)).max().filter(|_| !recipe.body.is_megakernel()).unwrap_or(1);
                part.params[PARAM_SAMPLING] = !(u32::MAX >> (largest / SAMPLED_GROUPS).max(1).ilog2());
            }
        }
        parts
    }

    /// Appends a batch's table to the constants.
    fn table(&mut self, encoder: &Encoder<'_>, launch: &plan::Launch) -> HeapRange<'a> {
        let (start, mut row) = (self.constants.len(), vec![0; encoder.layout.words]);
        let is_indirect = launch.recipe.form == Form::IndirectBatch;
        if is_indirect {
            self.constants.resize(start + IndirectTable::ROWS, 0);
            self.constants[start + IndirectTable::ROW_WORDS] = row.len() as u32;
        }
        for task in self.schedule.tasks(launch) {
            let (groups @ [width, height, _], ([x, y, z], counts)) = (task.groups(), task.workgroups());
            encoder.row(&mut row, groups, task.memrefs().map(|extent| self.locate(extent)));
            task.fill_row(launch, &encoder.layout, &mut row);
            for (word, range) in task.ranges_in_tables(launch) {
                self.locate(range).write_address(self.device.target(), &mut row[encoder.layout.numbers + word..]);
            }
            let own = self.constants.len();
            if is_indirect {
                self.constants.extend_from_slice(&row);
            } else {
                // A piece is cut along the outermost axis, so its workgroups have consecutive numbers. It has no tile.
                let begin = x + width * (y + height * z);
                let end = begin + volume(launch.recipe.body.real_grid(counts)) as u32;
                for first in (begin..end).step_by(launch.width as usize) {
                    row[ROW_FIRST..][..2].copy_from_slice(&[first, end]);
                    self.constants.extend_from_slice(&row);
                }
            }
            if self.schedule.operations.has_parameters() {
                let [first, rows, stride] =
                    [own, (self.constants.len() - own) / row.len(), row.len()].map(|it| it as u32);
                self.patch_rows(encoder, launch, task, Column { first, rows, stride });
            }
        }
        self.constants_from(start)
    }

    /// The constants from a word on.
    fn constants_from(&self, start: usize) -> HeapRange<'a> {
        HeapRange::in_block(&self.memory.constants, 4 * start as u64, 4 * (self.constants.len() - start) as u64)
    }

    /// The launch that reads the counts of an indirect batch, and completes its `grid` and its table, which is the last
    /// of the constants.
    fn lay_out(&mut self, batch: &plan::Launch, recipe: &Recipe, gate: Option<Extent>, grid: &Grid) -> Launch {
        let (start, tasks) = (self.constants.len(), self.schedule.tasks(batch));
        let table = self.constants_from(start - IndirectTable::ROWS - tasks.len() * self.encoders[recipe].layout.words);
        let members =
            Vec::from_iter(tasks.filter_map(|task| Some((task.groups(), self.locate(task.indirect()?.counts)))));
        let (first, last) =
            members.iter().fold((u64::MAX, 0), |(low, high), (_, it)| (it.offset.min(low), it.offset.max(high)));
        let counts = HeapRange { offset: first, size: last + members[0].1.size - first, ..members[0].1 };
        for ((bound, own), varying) in members.into_iter().zip(self.schedule.tasks(batch).map(TaskView::varying)) {
            if (varying.when, varying.counts) != (When::ALWAYS, None) {
                self.patches.add(Column::word(self.constants.len()), Patch::Bound { varying, bound });
            }
            self.constants.extend(bound.into_iter().chain([((own.offset - first) / 4) as u32]));
        }
        let grid = match *grid {
            Grid::Indirect { offset, .. } => HeapRange::in_block(self.memory.grids(), offset, 12),
            _ => HeapRange { size: 0, ..table },
        };
        let (encoder, mut launch) = (&self.encoders[&laying_out(self.device, recipe)], None);
        encoder.direct([1; 3], &[counts, self.constants_from(start), table, grid], |it| launch = Some(it));
        let mut launch = launch.expect("a direct dispatch has a launch");
        gate.into_iter().for_each(|gate| encoder.add_extra(&mut launch, Extra::Gate, self.locate(gate)));
        launch
    }
}
