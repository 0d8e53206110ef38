//! The schedule so far, as the baseline that further fusions are priced against.

use rustc_hash::FxHashMap;

use super::blocks::extra_time;
use super::spanning;
use crate::kernel::{Body, Location, MemRefId, StageId, Storage};
use crate::order::Order;
use crate::plan::context::Context;
use crate::plan::cost::Estimate;
use crate::plan::dag::{Dag, Groups};
use crate::plan::operations::{OperationId, Region};
use crate::plan::shape::ShapeId;
use crate::plan::task::{Lists, Task, TaskId, TaskView};

/// A megakernel's stages are taken to be so much slower than predicted. A wrong guess costs more there than in a launch
/// that has the whole device.
const MEGAKERNEL_MARGIN: f64 = 1.15;
/// Blocks compute for so much longer than their steps would, since they map each index and wait at barriers.
const BLOCK_MARGIN: f64 = 1.5;
/// A range of a fixed size that is only read counts as an array if it has more bytes than this.
const LARGEST_UNIFORM: u64 = 256;

/// One of the baseline's launches.
#[derive(Clone, Copy, Default)]
pub struct Batch {
    /// The number of its tasks, and of their operations.
    pub size: usize,
    pub operations: usize,
    /// The most invocations in one of them.
    pub widest: f64,
    /// Each operation's share of what it costs however few they are: the overhead, and the span of a workgroup.
    fixed: f64,
    /// Whether each task, on one unit, would take no longer than the whole launch does.
    pub fits_one_unit: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub batch: u32,
    pub task: TaskId,
    /// Whether its task has an operation before it, and the one after it.
    is_continuation: bool,
    next: Option<OperationId>,
    /// For how long it keeps the whole device busy.
    busy: f64,
}

pub struct Baseline<'a> {
    pub context: Context<'a>,
    /// By operation, from the lowest among those of the tasks.
    entries: Vec<Entry>,
    lowest: usize,
    pub batches: Vec<Batch>,
    /// What they take, one after another.
    pub total: f64,
    /// Whether the search is for megakernels that [span a cluster](spanning).
    pub spans: bool,
}

/// What an operation would take as a stage of a megakernel that suited it.
fn time_on_one_unit(context: &Context<'_>, operation: OperationId) -> f64 {
    let (estimate, kernel) = (&context.shape(operation).estimate, &context.operation(operation).kernel);
    let target = context.device.target;
    let width = if kernel.synchronizes() { kernel.invocations() } else { target.max_invocations.min(1024) };
    let is_far = estimate.footprint > target.max_workgroup_memory.into();
    context.device.model.as_stage(estimate, width.into(), is_far.into())
}

/// How far the arrays of a megakernel's busiest stages are from it, from 0 if all are in workgroup memory to 1. One
/// that is not holds up the others, so half of them count as all.
fn distance(body: &Body) -> f64 {
    if body.cluster() > 1 {
        return spanning::distance(body);
    }
    let is_array = |&&memref: &&MemRefId| {
        let (memref, layout) = (&body.memrefs[memref], body.layout(&body.memrefs[memref]));
        memref.location.is_in_memory() && (memref.written || layout.stride > 0 || layout.min_size > LARGEST_UNIFORM)
    };
    let near = Vec::from_iter(
        body.tree.kept().filter(|kept| matches!(kept.1, Storage::Workgroup { .. } | Storage::Block { .. })),
    );
    let looped = Vec::from_iter(body.tree.looped_stages());
    let stages = if looped.is_empty() { (0..body.stages.len()).map(StageId::new).collect() } else { looped };
    let arrays = || stages.iter().flat_map(|&stage| &body.stages[stage].memrefs).filter(is_array);
    let far = arrays().filter(|&&memref| near.iter().all(|kept| kept.0 != memref)).count();
    (2.0 * far as f64 / arrays().count().max(1) as f64).min(1.0)
}

impl<'a> Baseline<'a> {
    /// `tasks` are the items of `dag`, and `launches` are their batches.
    pub fn new(context: &Context<'a>, dag: &Dag, tasks: &[Option<Task>], lists: &Lists, launches: &Groups) -> Self {
        let operations = tasks.iter().flatten().flat_map(|task| lists.operations(task));
        let (lowest, highest) =
            operations.fold((usize::MAX, 0), |(low, high), it| (low.min(it.index()), high.max(it.index())));
        let entries = vec![Entry::default(); (highest + 1).saturating_sub(lowest)];
        let batches = Vec::with_capacity(launches.iter().len());
        let mut all = Self { context: *context, entries, lowest, total: 0.0, batches, spans: false };
        let model = &context.device.model;
        for launch in launches.iter() {
            let items = launch.iter().filter_map(|&node| dag.items[node as usize]);
            let members = items.filter_map(|item| Some((TaskId(item), tasks[TaskId(item)].as_ref()?)));
            let fused = members.clone().next().filter(|(_, task)| task.kind != context.shape(task.first).kind);
            let fused = fused.map(|_| all.span_and_busy(&Vec::from_iter(members.clone().map(|it| *it.1)), lists));
            let (mut span, mut busy, mut widest, mut on_one_unit, mut count) = (0f64, 0.0, 0f64, 0f64, 0);
            let mut last = (ShapeId::NONE, 0.0, 0.0);
            for (id, task) in members.clone() {
                let (operations, mut serial) = (lists.operations(task), 0.0);
                for (place, &operation) in operations.iter().enumerate() {
                    if context.shape_id(operation) != last.0 {
                        let estimate = all.estimate(operation);
                        (span, widest) = (span.max(model.span(estimate)), widest.max(estimate.invocations));
                        let own = model.busy(estimate) / model.units;
                        last = (context.shape_id(operation), own, time_on_one_unit(context, operation));
                    }
                    (busy, serial) = (busy + last.1, serial + last.2);
                    let (batch, next) = (all.batches.len() as u32, operations.get(place + 1).copied());
                    all.entries[operation.index() - lowest] =
                        Entry { batch, task: id, is_continuation: place > 0, next, busy: last.1 };
                }
                (on_one_unit, count) = (on_one_unit.max(serial), count + operations.len());
            }
            if let Some(fused) = fused {
                let scale = fused.1 / busy.max(f64::MIN_POSITIVE);
                let operations = members.flat_map(|(_, task)| lists.operations(task));
                operations.for_each(|&it| all.entries[it.index() - lowest].busy *= scale);
                (span, busy) = fused;
            }
            let (size, fixed) = (launch.len(), model.launch + span);
            all.total += fixed + busy;
            let fits_one_unit = on_one_unit <= fixed + busy;
            all.batches.push(Batch { size, operations: count, widest, fixed: fixed / count as f64, fits_one_unit });
        }
        all
    }

    /// The operations of the task that starts with one.
    #[inline]
    pub fn task_of(&self, first: OperationId) -> impl Iterator<Item = OperationId> {
        std::iter::successors(Some(first), |&operation| self.entry(operation).next)
    }

    /// Whether a stretch of the operations of some tasks has several of those, and none in part.
    pub fn are_whole_tasks(&self, operations: &[OperationId]) -> bool {
        let [first, last] = [0, operations.len() - 1].map(|place| self.entry(operations[place]));
        !first.is_continuation && last.next.is_none() && first.task != last.task
    }

    #[inline]
    pub fn entry(&self, operation: OperationId) -> &Entry {
        &self.entries[operation.index() - self.lowest]
    }

    #[inline]
    pub fn estimate(&self, operation: OperationId) -> &'a Estimate {
        &self.context.shape(operation).estimate
    }

    #[inline]
    pub fn batch(&self, operation: OperationId) -> &Batch {
        &self.batches[self.entry(operation).batch as usize]
    }

    /// Whether an operation keeps the device busy for so long that a program of its own is worth compiling. When
    /// everything is to be fused, any does, so that tests reach such programs.
    pub fn is_long(&self, operation: OperationId) -> bool {
        let model = &self.context.device.model;
        self.context.options.eager || model.busy(self.estimate(operation)) / model.units > 100.0 * model.launch
    }

    /// What the frame saves if an operation leaves its launch. Its share of the launch itself counts only if all the
    /// others are `gone` too, which has their number for each batch.
    #[inline]
    pub fn saved(&self, operation: OperationId, gone: &[usize]) -> f64 {
        let (entry, batch) = (self.entry(operation), self.batch(operation));
        entry.busy + if gone[entry.batch as usize] == batch.operations { batch.fixed } else { 0.0 }
    }

    /// The time of some fused tasks that have one body, in `launches` launches.
    pub fn time(&self, tasks: &[Task], lists: &Lists, launches: usize) -> f64 {
        // The blocks of one sort have a program in common, but launches of very different lengths.
        if tasks[0].blocks > 1 && launches > 1 {
            let (mut tasks, batch) = (tasks.to_vec(), |task: &Task| self.entry(task.first).batch);
            tasks.order_by_key(batch);
            let together = tasks.chunk_by(|a, b| batch(a) == batch(b) && launches < tasks.len());
            return together.map(|tasks| self.time(tasks, lists, 1)).sum();
        }
        let (span, busy) = self.span_and_busy(tasks, lists);
        launches as f64 * (self.context.device.model.launch + span) + busy
    }

    /// What the slowest workgroup of such tasks takes, and for how long they keep the whole device busy.
    fn span_and_busy(&self, tasks: &[Task], lists: &Lists) -> (f64, f64) {
        let (model, body) = (&self.context.device.model, tasks[0].body(&self.context));
        // Inline bytes in the row spare every workgroup a wait for memory before its first load.
        let waits = if body.memrefs.iter().any(|memref| memref.location == Location::Row) { 0.5 } else { 1.0 };
        let (is_megakernel, spans) = (tasks[0].is_mega, body.cluster() > 1);
        let far = if is_megakernel { distance(&body) } else { 0.0 };
        let (mut longest, mut busy, mut last) = (0f64, 0.0, ((ShapeId::NONE, 0), 0.0, 0.0));
        for task in tasks {
            let (mut serial, mut computing) = (0.0, 0.0);
            for &operation in lists.operations(task) {
                let (shape, estimate) = ((self.context.shape_id(operation), task.blocks), || self.estimate(operation));
                if shape != last.0 {
                    let own = if spans {
                        MEGAKERNEL_MARGIN * model.in_cluster(estimate(), task.blocks, body.threads[0].into(), far)
                    } else if is_megakernel {
                        MEGAKERNEL_MARGIN
                            * model.as_stage(&estimate().of_block(task.blocks), body.threads[0].into(), far)
                    } else {
                        model.span(estimate()) - model.latency
                    };
                    last = (shape, own, model.computing(estimate()));
                }
                (serial, computing) = (serial + last.1, computing + last.2);
            }
            if is_megakernel {
                // Megakernels are few and unequal, so they do not spread over the units as evenly as workgroups do.
                let own = match task.blocks {
                    blocks if blocks == 1 || spans => 2.0 * computing,
                    _ => {
                        BLOCK_MARGIN * computing
                            + self.block_bytes(&body, lists.view(task, self.context.operations), far)
                                / model.bytes_per_ns
                    }
                };
                (longest, busy) = (longest.max(2.0 * model.latency + serial), busy + own);
            } else {
                let moving = self.chain_bytes(&body, lists.view(task, self.context.operations)) / model.bytes_per_ns;
                (longest, busy) = (longest.max(waits * model.latency + serial), busy + moving.max(computing));
            }
        }
        let busy = busy / model.units;
        // While one megakernel waits, others on its unit compute.
        if is_megakernel { (longest.max(busy), longest.min(busy) / 2.0) } else { (longest, busy) }
    }

    /// The bytes that a chain moves: of what its stages move, a range that several share counts once each way.
    fn chain_bytes(&self, body: &Body, task: TaskView<'_>) -> f64 {
        let (invocations, mut moved) = (self.estimate(task.operations()[0]).invocations, 0.0);
        for (memref, extent) in body.memrefs.iter().zip(task.memrefs()) {
            if memref.location.is_in_memory() && extent.region != Region::Constants {
                let reached = invocations * f64::from(body.layout(memref).stride.max(4));
                moved += (1.0 + f64::from(memref.written)) * reached.min(extent.size as f64);
            }
        }
        task.operations().iter().map(|&operation| self.estimate(operation).bytes).sum::<f64>().min(moved)
    }

    /// The bytes that the blocks of a megakernel move. The cache spares them some of what is `far`, as [`distance`] has it.
    fn block_bytes(&self, body: &Body, task: TaskView<'_>, far: f64) -> f64 {
        let ranges = body.memrefs.iter().zip(task.memrefs());
        let once: f64 = ranges.map(|(memref, extent)| (1.0 + f64::from(memref.written)) * extent.size as f64).sum();
        let extra = |operation| extra_time(&self.context, operation) * self.context.device.model.bytes_per_ns;
        let unfused: f64 = task.operations().iter().map(|&it| self.estimate(it).bytes + extra(it)).sum();
        once.min(unfused) + far * (unfused - once).max(0.0) / 4.0
    }

    /// For each operation that gathers read, the bytes that they read of what it writes.
    pub fn read_back(&self, dag: &Dag, tasks: &[Option<Task>]) -> FxHashMap<OperationId, u64> {
        let operation_of = |node: u32| Some(tasks[dag.items[node as usize]? as usize]?.first);
        let mut bytes = FxHashMap::default();
        for (node, gather) in (0..dag.len() as u32).filter_map(|node| Some((node, operation_of(node)?))) {
            let outputs = self.context.arguments(gather).iter().filter(|extent| extent.region == Region::Output);
            let size: u64 = outputs.map(|extent| extent.size).sum();
            for writer in dag.before(node).iter().filter(|_| size > 0).filter_map(|&earlier| operation_of(earlier)) {
                *bytes.entry(writer).or_default() += size;
            }
        }
        bytes
    }
}
