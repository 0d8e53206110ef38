//! Turns a schedule into a back end's replay: compiles its recipes, gives its regions memory and writes its tables.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::encode::{Encoder, Place};
use crate::backend::{Download, Grid, Launch, Loop, Node, Opaque, Replay, Work};
use crate::error::{Result, bail};
use crate::kernel::{
    BYTES_PER_MOVE_GROUP, Extra, FILL, Form, MAX_GROUPS, PARAM_ROW, PARAM_SAMPLING, ROW_FIRST, Recipe, Row,
};
use crate::plan::{self, Extent, Region, Schedule, TaskView, volume};
use crate::reserve::{Grow, GrowMap, Reserve, filled, list_of, or_unwind, with_room};
use crate::runtime::device::OpenDevice;
use crate::runtime::pool::{Named, Pool};
use crate::runtime::resident::memory::Block;
use crate::runtime::resident::site::Site;

/// The most launches that repeats may come to on a device that has no loops of its own.
const MOST_UNROLLED: u64 = 1 << 20;
/// About how many of a dispatch's workgroups count their invocations in a measured run.
const SAMPLED_GROUPS: u64 = 128;
const WHAT: &str = "the plan's launches";

/// One device's share of a plan, ready to be submitted.
pub struct Linked {
    pub replay: Opaque,
    pub downloads: Vec<Download>,
    pub output_size: u64,
    /// If it is measured: for each timing after the first two, which are of launches that do next to nothing, the
    /// schedule's launch that it belongs to. The output ends with two counters for each of those.
    pub timeline: Vec<Option<u32>>,
    _memory: Memory,
}

/// The blocks that a plan owns.
struct Memory {
    /// The constants, and after them the tables of the batches.
    constants: Block,
    /// The bytes of both.
    constants_size: u64,
    owned: Vec<Block>,
    scratch: Option<Arc<Block>>,
    grids: Option<Block>,
    counters: Option<Block>,
}

impl Memory {
    fn grids(&self) -> &Block {
        self.grids.as_ref().expect("a schedule that uses grids says how many")
    }
}

/// A schedule, and whether it is to be measured.
#[derive(Clone, Copy)]
pub struct Blueprint<'a> {
    pub device: &'a OpenDevice,
    pub schedule: &'a Schedule,
    pub measured: bool,
}

impl<'a> Blueprint<'a> {
    /// Whether repeats are laid out turn by turn, with a gate on each launch.
    fn unrolls(self) -> bool {
        self.measured || !self.device.target().has_loops
    }

    /// Calls `visit` with each launch, the recipe that it is linked with, and how often it is laid out.
    fn visit(self, nodes: &'a [plan::Node], inside: Option<u64>, visit: &mut dyn FnMut(&'a plan::Launch, Recipe, u64)) {
        for node in nodes {
            match &node.work {
                plan::Work::Join => {}
                plan::Work::Launch(launch) => visit(launch, self.recipe(launch, inside.is_some()), inside.unwrap_or(1)),
                plan::Work::Repeat(repeat) => {
                    let turns = self.unrolls().then(|| inside.unwrap_or(1).saturating_mul(repeat.most.into()));
                    turns.into_iter().for_each(|turns| visit(&repeat.latch, repeat.latch.recipe.clone(), turns));
                    self.visit(&repeat.nodes, turns, visit);
                }
            }
        }
    }

    fn recipe(self, launch: &plan::Launch, gated: bool) -> Recipe {
        Recipe { gated, counted: self.measured && !launch.is_builtin(), ..launch.recipe.clone() }
    }

    /// The programs that it needs.
    pub fn recipes(self) -> FxHashSet<Recipe> {
        let (mut all, mut last) = (FxHashSet::default(), None);
        self.visit(&self.schedule.nodes, None, &mut |_, recipe, _| {
            let key = Some((Arc::as_ptr(&recipe.body), recipe.form, recipe.gated, recipe.overlapped));
            if std::mem::replace(&mut last, key) != key {
                or_unwind(all.room_for(1, WHAT));
                all.insert(recipe);
            }
        });
        all.extend(self.measured.then(|| Recipe::plain(&FILL, Form::Direct)));
        all
    }

    fn allocate(self, pool: &Pool, number: usize, counters: u64) -> Result<Memory> {
        let (device, operations, target) = (self.device, &self.schedule.operations, self.device.target());
        let (mut constants, mut launches) = (operations.constants.len() as u64 + 16, 0u64);
        self.visit(&self.schedule.nodes, None, &mut |launch, recipe, times| {
            launches = launches.saturating_add(if times > 1 { times } else { 0 });
            if recipe.form == Form::Batch {
                let lines = |task: TaskView<'_>| u64::from((volume(task.workgroups().1) as u32).div_ceil(launch.width));
                let lines: u64 = self.schedule.tasks(launch).map(lines).sum();
                constants += 4 * Row::of(&recipe.body, target.addressing).words as u64 * lines;
            }
        });
        let (info, most) = (device.info(), target.max_buffer_size);
        if launches > MOST_UNROLLED {
            bail!(
                Unsupported,
                "its repeats come to {launches} launches on {info}, and the limit is {MOST_UNROLLED}; lower their counts"
            );
        }
        if let Some(size) = [constants, operations.output_size].into_iter().find(|&size| size > most) {
            bail!(
                Memory,
                "its reads or inline bytes come to {size} bytes, and {info} allows {most}; use several plans"
            );
        }
        let scratch = self.schedule.scratch.size;
        if scratch > most {
            bail!(
                Memory,
                "its scratch buffers need {scratch} bytes at once, and {info} allows {most}; make some of them ordinary"
            );
        }
        let mut owned = with_room(operations.owned.len(), "the plan's own blocks");
        operations.owned.iter().try_for_each(|&size| pool.allocate(number, size).map(|block| owned.push(block)))?;
        let scratch =
            (scratch > 0).then(|| pool.scratch(number, scratch).map_err(|fault| fault.at("its scratch buffers")));
        Ok(Memory {
            constants: pool.allocate(number, constants)?,
            constants_size: constants,
            owned,
            scratch: scratch.transpose()?,
            grids: (operations.grids > 0).then(|| pool.allocate_alone(number, operations.grids)).transpose()?,
            counters: self.measured.then(|| pool.allocate(number, counters)).transpose()?,
        })
    }

    /// Links it for the pool's device number `number`.
    pub fn link(self, pool: &Pool, number: usize, site: &Site) -> Result<Linked> {
        let (recipes, operations) = (self.recipes(), &self.schedule.operations);
        self.device.compile_all(recipes.iter());
        let mut encoders = FxHashMap::default();
        for recipe in recipes {
            let encoder = Encoder::new(self.device, recipe.clone())
                .map_err(|fault| fault.at(Named("kernel", &recipe.body.label())))?;
            encoders.slot(recipe, WHAT).insert_entry(encoder);
        }
        let counters = if self.measured { 8 * self.schedule.launches().len().max(1) as u64 } else { 0 };
        let memory = self.allocate(pool, number, counters)?;
        // Four zeros follow the schedule's own constants.
        let mut constants = with_room(memory.constants_size as usize / 4, "the plan's inline bytes and tables");
        constants.extend(operations.constants.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)).chain([0; 4]));
        let mut linker = Linker { blueprint: self, encoders: &encoders, site, memory: &memory, constants, launches: 0 };

        let mut graph = Graph::default();
        let download = |download: &plan::Download| {
            let Place { heap, offset, size, .. } = linker.place(download.from);
            let heap = heap.expect("a download is from memory").clone();
            Download { heap, offset, size, output_offset: download.output_offset }
        };
        let mut downloads = with_room(operations.downloads.len() + usize::from(self.measured), "the plan's downloads");
        downloads.extend(operations.downloads.iter().map(download));
        if let Some(block) = &memory.counters {
            let ports = [
                Place::in_block(&memory.constants, operations.constants.len() as u64, 4),
                Place::in_block(block, 0, counters),
            ];
            let (fill, groups) =
                (&encoders[&Recipe::plain(&FILL, Form::Direct)], counters.div_ceil(BYTES_PER_MOVE_GROUP) as u32);
            for groups in [groups, 1] {
                fill.direct([groups, 1, 1], &ports, |launch| _ = graph.push(Work::Launch(launch), Vec::new(), None));
            }
            graph.timeline.clear();
            downloads.push(Download {
                heap: block.heap.clone(),
                offset: block.offset,
                size: counters,
                output_offset: operations.output_size,
            });
        }
        linker.nodes(&self.schedule.nodes, None, &mut graph);

        pool.queue().lines.write(number, &memory.constants, 0, bytemuck::cast_slice(&linker.constants))?;
        let replay = self.device.driver.prepare(Replay { nodes: graph.nodes, timed: self.measured })?;
        let timeline = if self.measured { graph.timeline } else { Vec::new() };
        Ok(Linked { replay, downloads, output_size: operations.output_size + counters, timeline, _memory: memory })
    }
}

/// A back end's nodes, and for each launch among them the schedule's launch that it belongs to.
#[derive(Default)]
struct Graph {
    nodes: Vec<Node>,
    timeline: Vec<Option<u32>>,
}

impl Graph {
    fn push(&mut self, work: Work, after: Vec<u32>, owner: Option<u32>) -> u32 {
        self.timeline.add_all(matches!(work, Work::Launch(_)).then_some(owner), WHAT);
        self.nodes.add(Node { work, after }, WHAT);
        self.nodes.len() as u32 - 1
    }

    /// Adds a copy of a graph without loops after the node `start`, and gives a node that follows all of it.
    fn append(&mut self, other: &Self, start: u32) -> u32 {
        let (first, mut is_last) = (self.nodes.len() as u32, filled(true, other.nodes.len(), WHAT));
        for node in &other.nodes {
            node.after.iter().for_each(|&earlier| is_last[earlier as usize] = false);
            let after = if node.after.is_empty() {
                vec![start]
            } else {
                list_of(node.after.iter().map(|earlier| first + earlier), WHAT)
            };
            let work = node.work.launch().cloned().map_or(Work::Join, Work::Launch);
            self.nodes.add(Node { work, after }, WHAT);
        }
        self.timeline.add_all(other.timeline.iter().copied(), WHAT);
        self.push(
            Work::Join,
            list_of((first..).zip(is_last).filter_map(|(node, is_last)| is_last.then_some(node)), WHAT),
            None,
        )
    }
}

struct Linker<'a> {
    blueprint: Blueprint<'a>,
    encoders: &'a FxHashMap<Recipe, Encoder<'a>>,
    site: &'a Site,
    memory: &'a Memory,
    constants: Vec<u32>,
    /// How many of the schedule's launches have been linked.
    launches: u32,
}

impl<'a> Linker<'a> {
    #[inline]
    fn place(&self, Extent { region, offset, size }: Extent) -> Place<'a> {
        let (schedule, nowhere) = (self.blueprint.schedule, Place { heap: None, base: 0, offset, size });
        let block = match region {
            Region::Buffer(buffer) if schedule.operations.scratch.find(region).is_some() => {
                // One that a chain keeps to itself has only a length.
                let Some((at, block)) = schedule.scratch.place(buffer).zip(self.memory.scratch.as_deref()) else {
                    return nowhere;
                };
                return Place { base: block.offset + at.bank, ..Place::in_block(block, at.offset + offset, size) };
            }
            Region::Buffer(buffer) => &self.site.replica(buffer).block,
            Region::Constants => &self.memory.constants,
            Region::Owned(index) => &self.memory.owned[index as usize],
            Region::Grids => self.memory.grids(),
            Region::Output => return nowhere,
        };
        Place::in_block(block, offset, size)
    }

    fn nodes(&mut self, nodes: &[plan::Node], gate: Option<Extent>, graph: &mut Graph) {
        let mut ends = with_room::<u32>(nodes.len(), WHAT);
        for node in nodes {
            let after = list_of(node.after.iter().map(|&earlier| ends[earlier as usize]), WHAT);
            ends.push(match &node.work {
                plan::Work::Join => graph.push(Work::Join, after, None),
                plan::Work::Repeat(repeat) => self.repeat(repeat, after, graph),
                plan::Work::Launch(launch) => {
                    let owner = Some(self.launches);
                    let mut parts = self.launch(launch, &self.blueprint.recipe(launch, gate.is_some()), gate);
                    self.launches += 1;
                    if parts.len() == 1 {
                        graph.push(Work::Launch(parts.remove(0)), after, owner)
                    } else {
                        let add = |part| graph.push(Work::Launch(part), list_of(after.iter().copied(), WHAT), owner);
                        let parts = list_of(parts.into_iter().map(add), WHAT);
                        graph.push(Work::Join, parts, None)
                    }
                }
            });
        }
    }

    fn repeat(&mut self, repeat: &plan::Repeat, after: Vec<u32>, graph: &mut Graph) -> u32 {
        let (mut body, unrolls) = (Graph::default(), self.blueprint.unrolls());
        self.nodes(&repeat.nodes, unrolls.then_some(repeat.cell), &mut body);
        if !unrolls {
            let [condition, counter] = [repeat.condition, repeat.cell].map(|extent| self.place(extent).address());
            return graph.push(
                Work::Loop(Loop { body: body.nodes, condition, counter, most: repeat.most }),
                after,
                None,
            );
        }
        let latch = self.launch(&repeat.latch, &repeat.latch.recipe, None).remove(0);
        (0..repeat.most).fold(graph.push(Work::Join, after, None), |last, _| {
            let start = graph.push(Work::Launch(latch.clone()), vec![last], None);
            graph.append(&body, start)
        })
    }

    /// The back end's launches for one of the schedule's: one, unless its grid is larger than the device allows.
    fn launch(&mut self, launch: &plan::Launch, recipe: &Recipe, gate: Option<Extent>) -> Vec<Launch> {
        let (encoder, schedule, mut parts) = (&self.encoders[recipe], self.blueprint.schedule, Vec::new());
        let first = schedule.task(&launch.tasks[0]);
        let ports: SmallVec<[Place<'_>; 8]> = first.ports().map(|extent| self.place(extent)).collect();
        let source = match first.indirect() {
            None if recipe.form == Form::Direct => {
                encoder.direct_box(first.groups(), first.workgroups(), &ports, |part| parts.add(part, WHAT));
                None
            }
            None => {
                let table = self.table(encoder, launch);
                parts.push(encoder.launch(
                    Grid::Direct([launch.width, (table.size / 4) as u32 / encoder.layout.words as u32, 1]),
                    &ports,
                ));
                Some(table)
            }
            Some(indirect) => {
                let grid =
                    indirect.grid.map_or(Grid::Resident(volume(first.groups()).min(MAX_GROUPS) as u32), |grid| {
                        Grid::Indirect { heap: self.memory.grids().heap.clone(), offset: grid.offset }
                    });
                parts.push(encoder.launch(grid, &ports));
                encoder.row(&mut parts[0].params[PARAM_ROW..], first.groups(), ports.iter().copied());
                Some(self.place(indirect.counts))
            }
        };
        let counters = self
            .memory
            .counters
            .as_ref()
            .filter(|_| recipe.counted)
            .map(|block| Place::in_block(block, 8 * u64::from(self.launches), 8));
        for part in &mut parts {
            if recipe.form != Form::Batch {
                first.fill_row(&recipe.body, &encoder.layout, &mut part.params[PARAM_ROW..]);
            }
            for (extra, place) in Extra::ALL.into_iter().zip([source, gate.map(|gate| self.place(gate)), counters]) {
                place.into_iter().for_each(|place| encoder.add_extra(part, extra, place));
            }
            if recipe.counted && first.indirect().is_none() {
                let largest = schedule.tasks(launch).map(|task| volume(task.groups())).max().unwrap_or(1);
                part.params[PARAM_SAMPLING] = !(u32::MAX >> (largest / SAMPLED_GROUPS).max(1).ilog2());
            }
        }
        parts
    }

    /// Appends a batch's table to the constants.
    fn table(&mut self, encoder: &Encoder<'_>, launch: &plan::Launch) -> Place<'a> {
        let (start, mut row) = (self.constants.len(), vec![0; encoder.layout.words]);
        for task in self.blueprint.schedule.tasks(launch) {
            let (groups @ [width, height, _], ([x, y, z], counts)) = (task.groups(), task.workgroups());
            encoder.row(&mut row, groups, task.ports().map(|extent| self.place(extent)));
            task.fill_row(&launch.recipe.body, &encoder.layout, &mut row);
            // A piece is cut along the outermost axis, so its workgroups have consecutive numbers.
            let begin = x + width * (y + height * z);
            let end = begin + volume(counts) as u32;
            for first in (begin..end).step_by(launch.width as usize) {
                row[ROW_FIRST..][..2].copy_from_slice(&[first, end]);
                self.constants.extend_from_slice(&row);
            }
        }
        Place::in_block(&self.memory.constants, 4 * start as u64, 4 * (self.constants.len() - start) as u64)
    }
}
