//! Makes the launches for one device.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::batch::{batches, line_width};
use super::context::{Assumption, Context, DeviceView, PlanOptions, WindowKey};
use super::cost::Estimate;
use super::depend::{Dag, Dependencies};
use super::edges::launch_graph;
use super::fuse::fuse;
use super::operations::{Extent, Item, Operations};
use super::recording::{Recording, volume};
use super::spread::Portion;
use super::task::Task;
use crate::kernel::{Body, Form, Home, Recipe};

/// Launches overlap where a frame has this many, and they have at most so many workgroups and so much code.
const FEWEST_OVERLAPPED: usize = 4;
const OVERLAPPED_GROUPS_PER_UNIT: f64 = 24.0;
const OVERLAPPED_SIZE: u64 = 500;

/// One launch: its tasks are independent of each other.
#[derive(Debug)]
pub struct Launch {
    pub recipe: Recipe,
    /// There is only one, unless the form is [`Form::Batch`].
    pub tasks: Vec<Task>,
    /// For a batch, the number of workgroups in each line of its grid.
    pub width: u32,
}

/// Launches that run up to `most` times, while the word at `condition` is not zero.
#[derive(Debug)]
pub struct Repeat {
    pub nodes: Vec<Node>,
    pub most: u32,
    pub condition: Extent,
    /// A scratch word: the counter of the device's own loop, or else the gate of the launches.
    pub cell: Extent,
    /// Sets the gate before each turn, where the device's own loop is not used.
    pub latch: Launch,
}

#[derive(Debug)]
pub enum Work {
    /// It only joins dependencies.
    Join,
    Launch(Launch),
    Repeat(Box<Repeat>),
}

#[derive(Debug)]
pub struct Node {
    pub work: Work,
    /// The earlier nodes that must finish first.
    pub after: Vec<u32>,
}

#[derive(Debug)]
pub struct Schedule {
    pub operations: Operations,
    pub nodes: Vec<Node>,
}

impl Schedule {
    /// Every launch in the order in which they run, those of a repeated body once.
    pub fn launches(&self) -> Vec<&Launch> {
        fn add<'s>(nodes: &'s [Node], all: &mut Vec<&'s Launch>) {
            for node in nodes {
                match &node.work {
                    Work::Join => {}
                    Work::Launch(launch) => all.push(launch),
                    Work::Repeat(repeat) => add(&repeat.nodes, all),
                }
            }
        }
        let mut all = Vec::new();
        add(&self.nodes, &mut all);
        all
    }

    /// The recorded steps that some of its launches run, rising.
    pub fn steps_of<'l>(&self, launches: impl IntoIterator<Item = &'l Launch>) -> Vec<u32> {
        let operations = launches.into_iter().flat_map(|launch| &launch.tasks).flat_map(|task| &task.operations);
        let served = |&operation: &u32| {
            self.operations.riders_of(operation).chain([self.operations.list[operation as usize].step])
        };
        let mut steps: Vec<u32> = operations.flat_map(served).collect();
        steps.sort_unstable();
        steps.dedup();
        steps
    }

    /// What must hold when a run starts, for the fusions in it to be safe.
    pub fn assumptions(&self) -> Vec<Assumption> {
        let tasks = self.launches().into_iter().flat_map(|launch| &launch.tasks);
        let mut all: Vec<Assumption> = tasks.flat_map(|task| &task.assumptions).copied().collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    /// For each launch, the time that the model gives it if nothing in it is fused, and each of its operations' share.
    pub fn predictions(&self, device: &DeviceView<'_>) -> Vec<(f64, Vec<(u32, f64)>)> {
        let (context, model) = (
            Context { operations: &self.operations, device, options: PlanOptions::default(), gated: false },
            device.model,
        );
        let predict = |launch: &Launch| {
            let operations = launch.tasks.iter().flat_map(|task| task.operations.iter().copied());
            let estimates: Vec<(u32, Estimate)> =
                operations.map(|operation| (operation, Estimate::of(&context, operation))).collect();
            let weight = |estimate: &Estimate| model.busy(estimate) + model.span(estimate) + 1.0;
            let total: f64 = estimates.iter().map(|(_, estimate)| weight(estimate)).sum();
            let shares = estimates.iter().map(|(operation, estimate)| (*operation, weight(estimate) / total)).collect();
            (model.side_by_side(estimates.iter().map(|(_, estimate)| estimate)), shares)
        };
        self.launches().into_iter().map(predict).collect()
    }
}

/// Plans one share of a recording for one device.
pub fn schedule(
    recording: &Recording,
    portions: &[Portion],
    device: &DeviceView<'_>,
    options: PlanOptions,
) -> Schedule {
    let operations = Operations::new(recording, portions, device);
    let nodes = nodes(&Context { operations: &operations, device, options, gated: false }, &operations.items);
    Schedule { operations, nodes }
}

/// The dependencies of some items.
pub(super) fn dependencies(operations: &Operations, items: &[Item]) -> Dag {
    let (mut dependencies, mut accesses) = (Dependencies::default(), Vec::new());
    for (index, item) in (0..).zip(items) {
        operations.accesses(item, &mut accesses);
        dependencies.add(index, &accesses);
    }
    dependencies.dag
}

/// A task for each item that is an operation.
pub(super) fn plain_tasks(context: &Context<'_>, items: &[Item]) -> Vec<Option<Task>> {
    let mut bodies = FxHashMap::default();
    let task = |item: &Item| {
        let &Item::Operation(index) = item else { return None };
        let kernel = &context.operation(index).kernel;
        Some(Task::plain(context, index, bodies.entry(kernel.id).or_insert_with(|| Arc::new(Body::plain(kernel)))))
    };
    items.iter().map(task).collect()
}

fn nodes(context: &Context<'_>, items: &[Item]) -> Vec<Node> {
    let (mut dag, mut tasks) = (dependencies(context.operations, items), plain_tasks(context, items));
    let mut groups = batches(&dag, &kinds(context, &tasks));
    if !context.options.no_fusion && fuse(context, &mut dag, &mut tasks, &groups) {
        groups = batches(&dag, &kinds(context, &tasks));
    }
    let graph = launch_graph(&dag, &groups);
    let node = |(index, group): (u32, &Option<u32>)| {
        let members =
            group.iter().flat_map(|&group| &groups[group as usize]).filter_map(|&node| dag.items[node as usize]);
        let work = match members.clone().next().map(|item| &items[item as usize]) {
            None => Work::Join,
            Some(Item::Operation(_)) => Work::Launch(launch(
                context,
                members.filter_map(|item| tasks[item as usize].take()).collect(),
                graph.len() >= FEWEST_OVERLAPPED,
            )),
            Some(Item::Repeat(repeat)) => {
                let inner = Context { gated: !context.device.target.has_loops, ..*context };
                let (ungated, latch) = (Context { gated: false, ..*context }, [Item::Operation(repeat.latch)]);
                let latch = launch(&ungated, plain_tasks(&ungated, &latch).into_iter().flatten().collect(), false);
                let (most, condition, cell) = (repeat.most, repeat.condition, repeat.cell);
                Work::Repeat(Box::new(Repeat { nodes: nodes(&inner, &repeat.items), most, condition, cell, latch }))
            }
        };
        Node { work, after: graph.before(index).to_vec() }
    };
    (0..).zip(&graph.items).map(node).collect()
}

/// For each task, a number that those it can share a launch with have too.
pub(super) fn kinds(context: &Context<'_>, tasks: &[Option<Task>]) -> Vec<Option<u32>> {
    type Key<'t> = (&'t Body, SmallVec<[WindowKey; 4]>, bool);
    let mut known = FxHashMap::<Key<'_>, Option<u32>>::default();
    let mut kinds = Vec::with_capacity(tasks.len());
    let mut last: Option<(Key<'_>, Option<u32>)> = None;
    for task in tasks {
        kinds.push(task.as_ref().and_then(|task| {
            let in_memory = task.body.ports.iter().zip(&task.ports).filter(|(port, _)| port.home != Home::Row);
            let key = (
                &*task.body,
                in_memory.map(|(_, extent)| context.window_key(extent)).collect(),
                task.may_share(context),
            );
            // Frames repeat themselves, and this spares hashing the body.
            if let Some((_, kind)) =
                last.as_ref().filter(|(last, _)| std::ptr::eq(last.0, key.0) && (&last.1, last.2) == (&key.1, key.2))
            {
                return *kind;
            }
            let next = known.len() as u32;
            let kind = *known.entry(key.clone()).or_insert_with(|| task.recipe(context, true, false).map(|_| next));
            last = Some((key, kind));
            kind
        }));
    }
    kinds
}

/// `in_line` says that it is one of several launches, so that it is worth starting early if it is small.
fn launch(context: &Context<'_>, tasks: Vec<Task>, in_line: bool) -> Launch {
    // Starting early costs each workgroup a little, and its loads their fastest path.
    let (model, groups) = (context.device.model, tasks.iter().map(|task| volume(task.counts) as f64).sum::<f64>());
    let small = groups <= OVERLAPPED_GROUPS_PER_UNIT * model.units
        && tasks[0].body.stages.iter().all(|stage| stage.kernel.summary.size <= OVERLAPPED_SIZE);
    let overlapped = in_line && small && !context.options.no_fusion && !context.operation(tasks[0].operations[0]).alone;
    // A task that is alone may still run as a batch, if only that program is to be had.
    let recipe =
        tasks[0].recipe(context, tasks.len() > 1, overlapped).or_else(|| tasks[0].recipe(context, true, overlapped));
    let recipe = recipe.expect("only tasks that have a program are made");
    let width =
        if recipe.form == Form::Batch { line_width(tasks.iter().map(|task| volume(task.counts) as u32)) } else { 0 };
    Launch { recipe, tasks, width }
}
