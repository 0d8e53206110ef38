//! Makes the launches for one device.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::batch::line_width;
use super::beside::side_by_side;
use super::compile::{Budget, Spent};
use super::context::{Assumption, Context, DeviceView, OperationValues, PlanOptions};
use super::cost::{Estimate, Model};
use super::depend::Dependencies;
use super::edges::launch_graph;
use super::false_deps::{Rewrite, Room};
use super::fuse::{Miss, Refusals, Selection};
use super::host_memory::{Job, Size};
use super::indirect::{counts_window, drop_unused_grids};
use super::knobs::{Knob, Knobs};
use super::memo::Memo;
use super::operations::{Extent, Item, OperationId, Operations, Region};
use super::recording::{Recording, volume};
use super::reductions::merge_round_reductions;
use super::reshape::{Reshaped, reshape};
use super::scratch::{ScratchBuffers, ScratchMemory, place_scratch, read_before_written};
use super::shape::Shapes;
use super::spread::Portion;
use super::task::{Lists, Task, TaskView};
use super::tile::Tiling;
use super::watchdog::{cut_long_batches, part_of_submission};
use crate::error::Result;
use crate::kernel::{Body, Form, Recipe};
use crate::order::Order;
use crate::reserve::try_list_of;

/// Launches overlap where a frame has this many, and they have at most so many workgroups, so much code, and so much
/// work for one invocation.
const FEWEST_OVERLAPPED: usize = 4;
const OVERLAPPED_GROUPS_PER_UNIT: f64 = 24.0;
const OVERLAPPED_SIZE: u64 = 500;
const OVERLAPPED_OPERATIONS: f64 = 400.0;

/// The most memory for renamed temporaries.
const MOST_RENAMED: u64 = 64 << 20;

/// One launch: its tasks are independent of each other.
#[derive(Debug)]
pub struct Launch {
    pub recipe: Recipe,
    /// There is only one, unless the form is a batch.
    pub tasks: Vec<Task>,
    /// For a batch, the number of workgroups in each line of its grid.
    pub width: u32,
    /// For the slots that reshaping has added to its tree. They start with the corners of the interior.
    pub numbers: Vec<u32>,
    /// If it is reshaped or an indirect batch: the program that would run it otherwise. Fusion asks for that one, and it serves all
    /// sizes, so it is compiled too. Later plans that may not compile would else fuse nothing.
    pub unshaped: Option<Recipe>,
    /// Its predicted time, as a part of the longest that a submission should take.
    pub duration: f32,
}

impl Launch {
    /// A launch of tasks whose lists are in `lists`.
    pub(super) fn new(recipe: Recipe, tasks: Vec<Task>, lists: &Lists, operations: &Operations) -> Self {
        let totals =
            tasks.iter().map(|task| volume(recipe.body.real_grid(lists.view(task, operations).workgroups().1)) as u32);
        let width = if recipe.form == Form::Batch { line_width(&Vec::from_iter(totals)) } else { 0 };
        Self { recipe, tasks, width, numbers: Vec::new(), unshaped: None, duration: 0.0 }
    }

    /// If it has a fast copy for a box of recorded workgroups: the box's first, and the one after its last.
    pub fn interior(&self) -> Option<[[u32; 3]; 2]> {
        self.numbers.as_chunks().0.first_chunk().copied()
    }

    /// Whether its kernel is one of sinter's own.
    pub fn is_builtin(&self) -> bool {
        self.tasks[0].builtin
    }
}

/// Launches that run up to `most` times, while the word at `condition` is not zero.
#[derive(Debug)]
pub struct Repeat {
    pub nodes: Vec<Node>,
    pub most: u32,
    pub condition: Extent,
    /// A word of the plan's own: the counter of the device's own loop, or else the gate of the launches.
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
    /// How many of [`Schedule::launches`] come before its own.
    pub launches_before: u32,
}

impl Node {
    pub(super) fn new(work: Work, after: &[u32]) -> Self {
        Self { work, after: after.to_vec(), launches_before: 0 }
    }
}

/// Numbers the launches from `next` on, and gives the number after the last.
fn number_launches(nodes: &mut [Node], next: u32) -> u32 {
    nodes.iter_mut().fold(next, |next, node| {
        node.launches_before = next;
        match &mut node.work {
            Work::Join => next,
            Work::Launch(_) => next + 1,
            Work::Repeat(repeat) => number_launches(&mut repeat.nodes, next),
        }
    })
}

#[derive(Debug)]
pub struct Schedule {
    pub operations: Operations,
    pub nodes: Vec<Node>,
    pub launch_count: u32,
    pub scratch: ScratchMemory,
    pub spent: Spent,
    /// The knobs that could make it another, by the ids of its kernels.
    pub consulted: FxHashMap<u64, Knobs>,
    pub(super) lists: Lists,
    /// What was not made into chains, what not into megakernels, and what not into tiles.
    pub(super) refusals: [Refusals; 3],
    pub(super) misses: Vec<Miss>,
    /// The programs of the launches that were merged into others. They are compiled too, as [`Launch::unshaped`] is.
    pub replaced: Vec<Recipe>,
}

impl Schedule {
    pub fn tasks<'s>(&'s self, launch: &'s Launch) -> impl ExactSizeIterator<Item = TaskView<'s>> {
        launch.tasks.iter().map(|task| self.task(task))
    }

    pub fn task<'s>(&'s self, task: &'s Task) -> TaskView<'s> {
        self.lists.view(task, &self.operations)
    }

    /// Every launch in the order in which they run, those of a repeated body once.
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        let mut open = SmallVec::<[_; 4]>::from_elem(self.nodes.iter(), 1);
        std::iter::from_fn(move || {
            loop {
                match open.last_mut()?.next().map(|node| &node.work) {
                    None => _ = open.pop(),
                    Some(Work::Join) => {}
                    Some(Work::Launch(launch)) => return Some(launch),
                    Some(Work::Repeat(repeat)) => open.push(repeat.nodes.iter()),
                }
            }
        })
    }

    /// The launch that has a number in that order.
    pub fn launch(&self, number: u32) -> Option<&Launch> {
        let mut nodes = &self.nodes;
        loop {
            match &nodes[..nodes.partition_point(|node| node.launches_before <= number)].last()?.work {
                Work::Launch(launch) if number < self.launch_count => return Some(launch),
                Work::Repeat(repeat) => nodes = &repeat.nodes,
                _ => return None,
            }
        }
    }

    /// The recorded steps that some of its launches run, rising.
    pub fn steps_of<'l>(&self, launches: impl IntoIterator<Item = &'l Launch>) -> Result<Vec<u32>> {
        let operations =
            launches.into_iter().flat_map(|launch| &launch.tasks).flat_map(|task| self.lists.operations(task));
        let mut steps = try_list_of(operations.flat_map(|&it| self.operations.served_by(it)), "a launch's steps")?;
        steps.sort_unstable();
        steps.dedup();
        Ok(steps)
    }

    /// What must hold when a run starts, for the fusions in it to be safe.
    pub fn assumptions(&self) -> Vec<Assumption> {
        let tasks = self.launches().flat_map(|launch| &launch.tasks);
        let mut all = self.operations.assumptions.to_vec();
        tasks.for_each(|task| all.extend(self.task(task).assumptions()));
        all.order();
        all.dedup();
        all
    }

    /// At most how many bytes renaming adds to its scratch memory.
    pub fn renamed_bytes(&self) -> u64 {
        let Operations { renamed, scratch, .. } = &self.operations;
        let is_placed = |block| scratch.number(Region::Renamed(block)).and_then(|it| self.scratch.place(it)).is_some();
        (0..)
            .zip(renamed)
            .filter(|&(block, it)| !it.is_spare && is_placed(block))
            .map(|(_, it)| it.size)
            .sum::<u64>()
            .min(self.scratch.size)
    }

    /// Whether it would need less memory with no [`DeviceView::spare_memory`].
    pub fn takes_spare_memory(&self) -> bool {
        self.renamed_bytes() > 0 || self.operations.renamed.iter().any(|block| block.is_spare)
    }

    /// The time that the model gives a launch if nothing in it is fused, and each of its operations' share of that.
    pub fn predict(&self, launch: &Launch, model: Model) -> (f64, impl Iterator<Item = (OperationId, f64)>) {
        let all = &self.operations;
        let estimate = |&index: &OperationId| {
            let operation = &all.list[index];
            (index, Estimate::of(operation, &OperationValues::new(all, operation, &|_, _| None), 1.0))
        };
        let estimates: Vec<_> = self.tasks(launch).flat_map(TaskView::operations).map(estimate).collect();
        let weight = move |estimate: &Estimate| model.busy(estimate) + model.span(estimate) + 1.0;
        let total: f64 = estimates.iter().map(|(_, estimate)| weight(estimate)).sum();
        let time = model.side_by_side(estimates.iter().map(|(_, estimate)| estimate));
        (time, estimates.into_iter().map(move |(operation, estimate)| (operation, weight(&estimate) / total)))
    }
}

/// Plans one subgraph of a recording for one device.
pub fn schedule(
    recording: &Recording,
    portions: &[Portion],
    device: &DeviceView<'_>,
    options: PlanOptions,
    memo: &mut Memo,
) -> Result<Box<Schedule>> {
    Job::Scheduling.require_memory(Size::of(recording, portions.iter().map(|portion| portion.step)))?;
    let mut attempt = |room| schedule_within(recording, portions, device, options, memo, room);
    let spare = device.spare_memory.min(MOST_RENAMED);
    // Only fusion shows how much of the renamed storage needs memory.
    let hopeful = (spare > 0).then(|| attempt(Room::Unlimited)).transpose()?;
    hopeful.filter(|it| it.renamed_bytes() <= spare).map_or_else(|| attempt(Room::Bytes(spare)), Ok)
}

fn schedule_within(
    recording: &Recording,
    portions: &[Portion],
    device: &DeviceView<'_>,
    options: PlanOptions,
    memo: &mut Memo,
    room: Room,
) -> Result<Box<Schedule>> {
    let (mut operations, mut lists) = (Operations::new(recording, portions, device)?, Lists::default());
    let mut selection = Selection::new(match device.usual {
        Some(usual) => Budget::for_fallback(usual.spent, memo.bodies.get_mut()),
        None => Budget::new(&device.model.compiler, &recording.kernels, options.eager),
    });
    let mut consulted = FxHashMap::default();
    let (nodes, zeros) = device.steadily(|device| {
        let (mut may_rewrite, mut zeros) = (!options.no_fusion, None);
        // False dependencies go first, and then tiles are made. Either changes the operations, and so their shapes.
        loop {
            let shapes = &Shapes::new(&operations, device, options, memo);
            let context = &Context { operations: &operations, device, options, shapes, gated: false };
            if let Some(rewrite) = std::mem::take(&mut may_rewrite).then(|| Rewrite::find(context, room)).flatten() {
                rewrite.apply(&mut operations);
            } else {
                let tiling = zeros.is_none().then(|| Tiling::find(context, &mut selection)).flatten();
                let found = zeros.take().unwrap_or_else(|| read_before_written(context));
                let Some(tiling) = tiling else {
                    let nodes =
                        nodes(context, &operations.items, &mut lists, &mut Dependencies::default(), &mut selection);
                    shapes.add_consulted(&operations, &mut consulted);
                    return (nodes, found);
                };
                shapes.add_consulted(&operations, &mut consulted);
                tiling.apply(&mut operations);
                zeros = Some(found);
            }
            operations.scratch = ScratchBuffers::new(recording, &operations, device.target);
        }
    });
    let mut schedule = Box::new(Schedule {
        operations,
        nodes,
        launch_count: 0,
        scratch: ScratchMemory::default(),
        spent: selection.budget.spent(memo.bodies.get_mut()),
        consulted,
        lists,
        refusals: selection.refusals,
        misses: selection.misses,
        replaced: selection.replaced,
    });
    place_scratch(&mut schedule, &zeros, device.target);
    schedule.launch_count = number_launches(&mut schedule.nodes, 0);
    Ok(schedule)
}

/// A task for each item that is no repeat.
pub(super) fn plain_tasks(context: &Context<'_>, items: &[Item], lists: &mut Lists) -> Vec<Option<Task>> {
    let task = |item: &Item| match *item {
        Item::Operation(index) => {
            let shape = context.shape(index);
            Some(lists.plain(index, context.operation(index), shape.kind, shape.may_share))
        }
        Item::Tiled(index) => Some(lists.tiled(context, index)),
        Item::Repeat(_) => None,
    };
    items.iter().map(task).collect()
}

fn nodes(
    context: &Context<'_>,
    items: &[Item],
    lists: &mut Lists,
    dependencies: &mut Dependencies,
    selection: &mut Selection,
) -> Vec<Node> {
    let (mut dag, mut tasks) = (dependencies.of(context.operations, items), plain_tasks(context, items, lists));
    let groups = selection.fuse(context, &mut dag, &mut tasks, lists);
    let groups = side_by_side(context, &dag, &mut tasks, lists, groups, selection);
    let groups = cut_long_batches(context, &dag, &tasks, lists, &groups);
    let graph = launch_graph(&dag, &groups);
    let mut node = |(index, group): (usize, &Option<u32>)| {
        let group = group.map_or(&[][..], |group| groups.get(group));
        let members = group.iter().filter_map(|&node| dag.items[node as usize]);
        let work = match members.clone().next().map(|item| &items[item as usize]) {
            None => Work::Join,
            Some(Item::Operation(_) | Item::Tiled(_)) => {
                let mut own = Vec::with_capacity(group.len());
                own.extend(members.filter_map(|item| tasks[item as usize]));
                let duration = part_of_submission(context, &own, lists);
                Work::Launch(Launch { duration, ..launch(context, own, lists, graph.len() >= FEWEST_OVERLAPPED) })
            }
            Some(Item::Repeat(repeat)) => {
                let inner = Context { gated: !context.device.target.has_loops, ..*context };
                let (ungated, latch) = (Context { gated: false, ..*context }, [Item::Operation(repeat.latch)]);
                let latch = plain_tasks(&ungated, &latch, lists).into_iter().flatten().collect();
                let (latch, nodes) = (
                    launch(&ungated, latch, lists, false),
                    nodes(&inner, &repeat.items, lists, dependencies, selection),
                );
                let (most, condition, cell) = (repeat.most, repeat.condition, repeat.cell);
                Work::Repeat(Box::new(Repeat { nodes, most, condition, cell, latch }))
            }
        };
        Node::new(work, graph.before(index as u32))
    };
    let mut nodes = Vec::with_capacity(graph.len());
    // An iterator's own frames would add to the stack for each repeat inside another.
    for item in graph.items.iter().enumerate() {
        nodes.push(node(item));
    }
    if drop_unused_grids(context.operations, &mut nodes, lists) {
        nodes = without_idle_joins(nodes);
    }
    if merge_round_reductions(context, &mut nodes, lists, selection, graph.len() >= FEWEST_OVERLAPPED) {
        nodes = without_idle_joins(nodes);
    }
    nodes
}

/// Leaves out the joins that come after one node at the most.
fn without_idle_joins(nodes: Vec<Node>) -> Vec<Node> {
    let (mut kept, mut numbers) = (Vec::with_capacity(nodes.len()), Vec::<Option<u32>>::with_capacity(nodes.len()));
    for mut node in nodes {
        node.after.retain_mut(|earlier| numbers[*earlier as usize].map(|number| *earlier = number).is_some());
        node.after.sort_unstable();
        node.after.dedup();
        if matches!(node.work, Work::Join) && node.after.len() <= 1 {
            numbers.push(node.after.first().copied());
        } else {
            numbers.push(Some(kept.len() as u32));
            kept.push(node);
        }
    }
    kept
}

/// For each task, a number that those it can share a launch with have too.
pub(super) fn kinds(context: &Context<'_>, tasks: &[Option<Task>]) -> Vec<Option<u32>> {
    let (mut known, mut last) = (FxHashMap::default(), None);
    let number = |task: &Option<Task>| {
        let (task, next) = (task.as_ref().filter(|task| task.may_share)?, known.len() as u32);
        let own = (task.kind, counts_window(context, task));
        let look_up = || *known.entry(own).or_insert_with(|| task.recipe(context, true, false).map(|_| next));
        let number = last.filter(|&(kind, _)| kind == own).map_or_else(look_up, |(_, number)| number);
        last.insert((own, number)).1
    };
    tasks.iter().map(number).collect()
}

/// Starting early costs each workgroup a little, and its loads their fastest path. Its workgroups also crowd onto the
/// units that happen to have room while earlier launches still run, which only light ones can afford. Blocks
/// are sized to have a unit each.
pub(super) fn may_start_early(context: &Context<'_>, body: &Body, tasks: &[Task], lists: &Lists) -> bool {
    let groups = |task| volume(body.real_grid(lists.view(task, context.operations).workgroups().1)) as f64;
    let operations = lists.operations(&tasks[0]).iter().map(|&it| context.shape(it).estimate.operations);
    context.device.target.has_overlap
        && !context.options.no_fusion
        && !context.operation(tasks[0].first).alone
        && context.switch(Knob::EarlyStart, tasks[0].first).unwrap_or_else(|| {
            tasks[0].tiled.is_none()
                && tasks[0].blocks == 1
                && tasks.iter().map(groups).sum::<f64>() <= OVERLAPPED_GROUPS_PER_UNIT * context.device.model.units
                && body.stages.iter().all(|stage| stage.kernel.summary.size <= OVERLAPPED_SIZE)
                && (tasks[0].is_mega || operations.sum::<f64>() <= OVERLAPPED_OPERATIONS)
        })
}

/// Whether a task is to be a batch even by itself, because parameters can change only the rows of tables.
fn needs_a_table(context: &Context<'_>, task: &Task, lists: &Lists) -> bool {
    let kernel = &context.operation(task.first).kernel;
    context.operations.has_parameters()
        && (task.may_share || !task.is_mega && !kernel.is_native() && !kernel.summary.may_wait)
        && lists.operations(task).iter().any(|&it| context.operation(it).varying.is_any())
}

/// `in_line` says that it is one of several launches, so that it is worth starting early if it is small.
fn launch(context: &Context<'_>, tasks: Vec<Task>, lists: &Lists, in_line: bool) -> Launch {
    let is_batch = tasks.len() > 1 || needs_a_table(context, &tasks[0], lists);
    let mut first = tasks[0];
    first.may_share |= is_batch;
    let reshaped = reshape(context, &tasks, lists, is_batch);
    let starts_early = |body: &Body| in_line && may_start_early(context, body, &tasks, lists);
    if let Some(Reshaped { body, numbers }) = reshaped {
        let (form, overlapped) = (if is_batch { Form::Batch } else { Form::Direct }, starts_early(&body));
        let recipe = Recipe { gated: context.gated, overlapped, ..Recipe::new(body, form) };
        if (context.device.has_program)(&recipe) && context.device.usual.is_none_or(|it| it.programs.contains(&recipe))
        {
            let unshaped = first.recipe(context, is_batch, false).filter(Recipe::is_optional);
            return Launch { numbers, unshaped, ..Launch::new(recipe, tasks, lists, context.operations) };
        }
    }
    let overlapped = starts_early(&first.body(context));
    // A task that is alone may still run as a batch, if only that program is to be had.
    let choose = |context: &Context<'_>| {
        [is_batch, tasks.len() > 1, true].into_iter().find_map(|shared| first.recipe(context, shared, overlapped))
    };
    // Its program may have failed on another thread since the task was made. Linking finds that out, and plans again.
    let recipe = choose(context)
        .or_else(|| choose(&Context { device: &DeviceView { has_program: &|_| true, ..*context.device }, ..*context }));
    let recipe = recipe.expect("only tasks that may share a launch are batched");
    // A later frame may have too few of these dispatches for a batch.
    let may_part = recipe.form == Form::IndirectBatch && recipe.body.is_chain();
    let unshaped = may_part.then(|| first.recipe(context, false, false)).flatten();
    Launch { unshaped, ..Launch::new(recipe, tasks, lists, context.operations) }
}
