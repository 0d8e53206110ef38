//! Turns a schedule into a back end's replay: compiles its recipes, and gives its regions memory.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::linker::{GRID_BYTES, Graph, Linker, Memory, has_grids, laying_out, linked_recipe};
use super::patches::{Argument, Arguments, Column, Patch, PatchList, Patches};
use crate::backend::{Download, Opaque, Replay, Timestamps, Work};
use crate::error::{Result, bail};
use crate::kernel::{BYTES_PER_MOVE_GROUP, FILL, Form, IndirectTable, LATCH, Recipe, Row, TextureView};
use crate::order::Order;
use crate::plan::{self, Job, Recording, Region, Schedule, Size, TaskView, volume};
use crate::runtime::device::{DeviceQueue, Encoder, HeapRange, OpenDevice};
use crate::runtime::named::Named;
use crate::runtime::residency::{Allocator, ResidencySet};

/// The most launches that repeats may come to on a device that has no loops of its own.
const MOST_UNROLLED: u64 = 1 << 20;

/// A schedule that is ready to be submitted.
pub struct Linked {
    pub replay: Opaque,
    downloads: Vec<Download>,
    /// Those from parameters.
    moving_downloads: Vec<plan::Download>,
    pub output_size: u64,
    /// If it has timestamps: the schedule's launch that each belongs to. A measured one has two more before those, of
    /// launches that do next to nothing, and its output ends with two counters for each of the schedule's launches.
    pub timeline: Vec<Option<u32>>,
    pub patches: Option<Patches>,
    /// As in [`PatchList`].
    pub unpatchable: Vec<u32>,
    memory: Memory,
    /// Held so that they stay compiled. See [`plan::Launch::unshaped`].
    _unshaped: Vec<Opaque>,
}

impl Linked {
    /// Those of a run that has some arguments.
    #[inline]
    pub fn downloads(&self, arguments: Option<&Arguments>) -> Cow<'_, [Download]> {
        let Some(arguments) = arguments.filter(|_| !self.moving_downloads.is_empty()) else {
            return Cow::from(&self.downloads);
        };
        let download = |&plan::Download { from, output_offset, .. }: &plan::Download| {
            let Region::Buffer(parameter) = from.region else { unreachable!("only a buffer stands for a parameter") };
            let Argument { words: [address, _], replica } = &arguments[parameter as usize];
            let heap = replica.as_ref().expect("a range is in memory").block.heap.clone();
            Download { offset: address - heap.address + from.offset, heap, size: from.size, output_offset }
        };
        self.downloads.iter().cloned().chain(self.moving_downloads.iter().map(download)).collect()
    }

    /// Queues the writes that give the next run some arguments.
    pub fn upload(&self, arguments: &Arguments, queue: &mut DeviceQueue) -> Result<()> {
        self.patches.as_ref().map_or(Ok(()), |patches| patches.upload(arguments, queue, &self.memory.constants))
    }
}

/// A schedule, and the timestamps that it is to have.
#[derive(Clone, Copy)]
pub struct LinkJob<'a> {
    pub device: &'a OpenDevice,
    pub schedule: &'a Schedule,
    pub timestamps: Timestamps,
}

impl<'a> LinkJob<'a> {
    fn is_measured(self) -> bool {
        self.timestamps == Timestamps::Serial
    }

    /// Whether repeats are laid out turn by turn, with a gate on each launch.
    fn unrolls(self) -> bool {
        self.is_measured() || !self.device.target().has_loops
    }

    /// Calls `visit` with each launch, the recipe that it is linked with, and how often it is laid out.
    fn visit(self, nodes: &'a [plan::Node], inside: Option<u64>, visit: &mut dyn FnMut(&'a plan::Launch, Recipe, u64)) {
        for node in nodes {
            match &node.work {
                plan::Work::Join => {}
                plan::Work::Launch(launch) => {
                    visit(launch, linked_recipe(launch, inside.is_some(), self.is_measured()), inside.unwrap_or(1))
                }
                plan::Work::Repeat(repeat) => {
                    let turns = self.unrolls().then(|| inside.unwrap_or(1).saturating_mul(repeat.most.into()));
                    turns
                        .into_iter()
                        .for_each(|turns| visit(&repeat.latch, Recipe::plain(&LATCH, Form::Direct), turns));
                    self.visit(&repeat.nodes, turns, visit);
                }
            }
        }
    }

    /// The programs that it needs.
    pub fn recipes(self) -> FxHashSet<Recipe> {
        let (mut all, mut last) = (FxHashSet::default(), None);
        self.visit(&self.schedule.nodes, None, &mut |_, recipe, _| {
            let key = Some((Arc::as_ptr(&recipe.body), recipe.form, recipe.gated, recipe.overlapped));
            if std::mem::replace(&mut last, key) != key {
                all.extend((recipe.form == Form::IndirectBatch).then(|| laying_out(self.device, &recipe)));
                all.insert(recipe);
            }
        });
        all.extend(self.is_measured().then(|| Recipe::plain(&FILL, Form::Direct)));
        all
    }

    /// Those of them that are known not to compile.
    pub fn failed_recipes(self) -> FxHashSet<Recipe> {
        let mut all = self.recipes();
        all.retain(|recipe| self.device.programs.compiled(recipe) == Some(false));
        all
    }

    fn allocate(
        self,
        allocator: Allocator<'_>,
        encoders: &FxHashMap<Recipe, Encoder<'_>>,
        (buffers, counters): (&ResidencySet, u64),
    ) -> Result<Memory> {
        let (device, operations, target) = (self.device, &self.schedule.operations, self.device.target());
        let (mut constants, mut launches) = (operations.constants.len() as u64 + 16, 0u64);
        let mut grids = operations.grids;
        self.visit(&self.schedule.nodes, None, &mut |launch, recipe, times| {
            // Each launch in a repeat may get a grid, and a row in its latch's table.
            if recipe.gated && has_grids(device) {
                let counts = self.schedule.task(&launch.tasks[0]).workgroups().1;
                let rows = if recipe.form == Form::Direct { encoders[&recipe].launches_for(counts) } else { 1 };
                (constants, grids) = (constants + GRID_BYTES * rows, grids + GRID_BYTES * rows);
            }
            launches = launches.saturating_add(if times > 1 { times } else { 0 });
            constants += if recipe.body.tail().is_some() { 16 } else { 0 };
            if recipe.form == Form::IndirectBatch {
                let words = IndirectTable::ROWS + launch.tasks.len() * (4 + encoders[&recipe].layout.words);
                constants += 4 * words as u64;
                grids += if has_grids(device) { GRID_BYTES } else { 0 };
            } else if recipe.form == Form::Batch {
                let rows = |task: TaskView<'_>| {
                    volume(recipe.body.real_grid(task.workgroups().1)).div_ceil(launch.width.into())
                };
                let rows: u64 = self.schedule.tasks(launch).map(rows).sum();
                constants += 4 * Row::of(&recipe.body, target.addressing).words as u64 * rows;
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
        let size = Size::of_schedule(self.schedule);
        Job::Linking.require_memory(Size {
            launches: size.launches + launches as usize,
            bytes: constants as usize,
            ..size
        })?;
        let number = device.number;
        let owned = operations.owned.iter().map(|&size| allocator.allocate(number, size)).collect::<Result<_>>()?;
        let scratch =
            (scratch > 0).then(|| allocator.scratch(number, scratch).map_err(|fault| fault.at("its scratch buffers")));
        let texture = |&(buffer, view): &(u32, TextureView)| {
            let image = buffers.replica(buffer).block.image.as_ref().expect("only a device's image is sampled");
            image.texture(device.images(), view)
        };
        Ok(Memory {
            textures: operations.textures.iter().map(texture).collect::<Result<_>>()?,
            constants: allocator.allocate(number, constants)?,
            constants_size: constants,
            owned,
            scratch: scratch.transpose()?,
            grids: (grids > 0).then(|| allocator.allocate_alone(number, grids)).transpose()?,
            counters: self.is_measured().then(|| allocator.allocate(number, counters)).transpose()?,
        })
    }

    pub fn link(self, allocator: Allocator<'_>, buffers: &ResidencySet, recording: &Arc<Recording>) -> Result<Linked> {
        let (recipes, operations) = (self.recipes(), &self.schedule.operations);
        let mut unshaped = Vec::from_iter(self.schedule.launches().filter_map(|it| it.unshaped.as_ref()));
        unshaped.extend(&self.schedule.replaced);
        let key = |recipe: &&Recipe| (Arc::as_ptr(&recipe.body), recipe.form as u8, recipe.gated);
        unshaped.order_by_key(key);
        unshaped.dedup_by_key(|recipe| key(recipe));
        self.device.compile_all(Vec::from_iter(recipes.iter().chain(unshaped.iter().copied())).into_iter());
        let unshaped = Vec::from_iter(unshaped.into_iter().filter_map(|recipe| self.device.program(recipe).ok()));
        let mut encoders = FxHashMap::default();
        for recipe in recipes {
            let encoder = Encoder::new(self.device, recipe.clone())
                .map_err(|fault| fault.at(Named("kernel", &recipe.body.label())))?;
            encoders.insert(recipe, encoder);
        }
        let counters = if self.is_measured() { 8 * u64::from(self.schedule.launch_count.max(1)) } else { 0 };
        let memory = self.allocate(allocator, &encoders, (buffers, counters))?;
        // Four zeros follow the schedule's own constants.
        let mut constants = Vec::with_capacity(memory.constants_size as usize / 4);
        constants.extend(operations.constants.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)).chain([0; 4]));
        let mut linker = Linker {
            device: self.device,
            schedule: self.schedule,
            unrolls: self.unrolls(),
            measured: self.is_measured(),
            encoders: &encoders,
            buffers,
            memory: &memory,
            constants,
            grids: operations.grids,
            recording,
            patches: PatchList::default(),
        };
        for &(offset, when) in &operations.switches {
            linker.patches.add(Column::word(offset as usize / 4), Patch::IsOn(when));
        }

        let mut graph = Graph::default();
        let download = |download: &plan::Download| {
            let HeapRange { heap, offset, size, .. } = linker.locate(download.from);
            let heap = heap.expect("a download is from memory").clone();
            Download { heap, offset, size, output_offset: download.output_offset }
        };
        let mut downloads = Vec::with_capacity(operations.downloads.len() + usize::from(self.is_measured()));
        let is_moving = |it: &&plan::Download| operations.parameter(it.from.region).is_some();
        downloads.extend(operations.downloads.iter().filter(|it| !is_moving(it)).map(download));
        let moving_downloads = Vec::from_iter(operations.downloads.iter().filter(is_moving).cloned());
        if let Some(block) = &memory.counters {
            let memrefs = [
                HeapRange::in_block(&memory.constants, operations.constants.len() as u64, 4),
                HeapRange::in_block(block, 0, counters),
            ];
            let (fill, groups) =
                (&encoders[&Recipe::plain(&FILL, Form::Direct)], counters.div_ceil(BYTES_PER_MOVE_GROUP) as u32);
            for groups in [groups, 1] {
                fill.direct([groups, 1, 1], &memrefs, |launch| _ = graph.push(Work::Launch(launch), Vec::new(), None));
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

        allocator.lock().queues[self.device.number].write(
            &memory.constants,
            0,
            bytemuck::cast_slice(&linker.constants),
        )?;
        let replay = self.device.driver.prepare(Replay { nodes: graph.nodes, timestamps: self.timestamps })?;
        let timeline = if self.timestamps == Timestamps::None { Vec::new() } else { graph.timeline };
        let Linker { constants, mut patches, .. } = linker;
        Ok(Linked {
            unpatchable: std::mem::take(&mut patches.unpatchable),
            patches: patches.finish(recording, constants),
            replay,
            downloads,
            moving_downloads,
            output_size: operations.output_size + counters,
            timeline,
            memory,
            _unshaped: unshaped,
        })
    }
}
