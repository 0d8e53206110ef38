//! Reshaping: gives a launch the real workgroups that suit the device, and a fast copy of its code for the interior.
//!
//! Kernels are written with small workgroups and one element for each invocation, but a large GPU starts workgroups
//! more slowly than it runs such light ones, and needs several loads in flight for each thread to fill its memory bus.
//! Reshaping comes after fusion and batching, since it depends on how large the whole launch is.

mod interior;
mod load;
mod staging;
mod tiling;

use std::sync::Arc;

use super::context::Context;
use super::fuse::Use;
use super::knobs::Knob;
use super::memo::{Table, pair};
use super::operations::{OperationId, Region};
use super::recording::volume;
use super::task::{Lists, Task, TaskView};
use super::windows::assign_windows;
use crate::kernel::{Body, Location, Over, Tree};
use interior::FastCopy;
use load::{Load, turns};
use staging::{Staging, may_stage};
use tiling::Tiling;

/// A launch with more invocations along an axis than this is left alone, so that no id of a tile can wrap.
const LONGEST_AXIS: u64 = 1 << 30;

/// A body for a launch, and the numbers for the slots that its tasks' own body lacks.
#[derive(Clone)]
pub struct Reshaped {
    pub body: Arc<Body>,
    pub numbers: Vec<u32>,
}

/// What holds for all the tasks of a launch. The rest is taken from the largest, and may only bear on speed.
#[derive(Clone, Copy)]
struct Common {
    /// Their recorded workgroups together.
    groups: u64,
    is_alone: bool,
    may_stage: bool,
    /// As [`inline_memrefs`] gives them. Under `Flat`, tasks of one kind may differ in that.
    inline: u64,
    /// The most [`turns`], on a device that limits them.
    turns: u64,
}

/// The launches that have been looked at.
#[derive(Default)]
pub struct KnownLaunches {
    places: Table<Option<u32>>,
    list: Vec<Reshaped>,
}

impl KnownLaunches {
    pub fn bytes(&self) -> usize {
        self.places.bytes() + 2 * size_of_val(&self.list[..])
    }
}

/// A better body for a launch of these tasks, if there is one. `is_batch` says that their rows are in a table.
pub fn reshape(context: &Context<'_>, tasks: &[Task], lists: &Lists, is_batch: bool) -> Option<Reshaped> {
    let (first, model, target) = (context.operation(tasks[0].first), context.device.model, context.device.target);
    // The fast copy of a launch by itself rests on its counts and sizes.
    if !is_batch && lists.operations(&tasks[0]).iter().any(|&it| !context.operation(it).varying.is_exact()) {
        return None;
    }
    if context.options.no_fusion || first.builtin || first.alone || first.indirect.is_some() || tasks[0].is_finished() {
        return None;
    }
    let views = || tasks.iter().map(|task| lists.view(task, context.operations));
    let groups: u64 = views().map(|task| volume(task.workgroups().1)).sum();
    // A launch that cannot fill the device takes as long as its slowest thread, which a tile would only make slower.
    if !context.options.eager && (model.groups_per_ns == 0.0 || (groups as f64) < model.units) {
        return None;
    }
    let is_too_long = |task: TaskView<'_>| {
        let mut sides = task.groups().into_iter().zip(first.kernel.workgroup_size);
        sides.any(|(count, size)| u64::from(count) * u64::from(size) > LONGEST_AXIS)
    };
    // The rows of a batch count workgroups through whole dispatches.
    let is_piece = |task: TaskView<'_>| is_batch && task.workgroups().1 != task.groups();
    if views().any(|task| is_too_long(task) || is_piece(task))
        || context.knob(Knob::Reshaping, tasks[0].first) == Some(0)
    {
        return None;
    }

    let largest = views().max_by_key(|task| volume(task.workgroups().1))?;
    let common = Common {
        groups,
        is_alone: !is_batch,
        may_stage: views().all(|task| may_stage(context, task)),
        inline: views().fold(u64::MAX, |all, task| if all == 0 { 0 } else { all & inline_memrefs(task) }),
        turns: target.loop_limit.and_then(|_| views().map(|task| turns(context, task)).max()).unwrap_or(0),
    };
    let flags = 2 * u32::from(common.may_stage) + u32::from(common.is_alone);
    let mut key = vec![pair(tasks[0].kind.body.0, flags), groups, common.inline, common.turns];
    key.extend(largest.operations().iter().map(|&operation| u64::from(context.shape_id(operation).0)));
    key.extend(largest.numbers().iter().map(|&number| u64::from(number)));
    let known = &mut *context.shapes.memo.launches.borrow_mut();
    let place = known.places.get(&key).unwrap_or_else(|| {
        let found = rewrite(context, Body::clone(&tasks[0].body(context)), largest, common);
        let place = found.is_some().then_some(known.list.len() as u32);
        known.list.extend(found);
        known.places.insert(&key, place)
    });
    // One line of a batch's grid must be able to hold any of its dispatches, and a tile may be smaller than a workgroup.
    let fits = |body: &Body| views().all(|task| volume(body.real_grid(task.groups())) <= target.max_grid[0].into());
    place.map(|place| &known.list[place as usize]).filter(|it| common.is_alone || fits(&it.body)).cloned()
}

/// A bit for each of a task's first memrefs that has inline bytes.
fn inline_memrefs(task: TaskView<'_>) -> u64 {
    (0..u64::BITS).zip(task.memrefs()).map(|(memref, it)| u64::from(it.region == Region::Constants) << memref).sum()
}

/// `task` is the largest in its launch.
fn rewrite(context: &Context<'_>, mut body: Body, task: TaskView<'_>, common: Common) -> Option<Reshaped> {
    if !body.is_chain() {
        return None;
    }
    let load = Load::of(context, task, common.groups, common.turns);
    let staging = (common.may_stage && load.may_stage(context)).then(|| Staging::of(context, &body, task)).flatten();
    let tiling = staging.as_ref().map(|staging| Tiling::line(staging.threads)).or_else(|| Tiling::of(context, &load));
    // The words and the box of an interior are one dispatch's, and would make a batch's table slow to plan.
    let in_lockstep = tiling.is_some_and(|tiling| matches!(tiling.over, Over::Invocations(it) if it.lockstep));
    let fast_copy = common.is_alone.then(|| FastCopy::of(context, &body, task, &load, in_lockstep)).flatten();
    if tiling.is_none() && fast_copy.is_none() {
        return None;
    }
    if body.is_plain() {
        put_inline_bytes_in_the_row(context, &mut body, task.operations()[0], common.inline);
    }
    let Tiling { tile, over } = tiling.unwrap_or(Tiling { tile: body.threads, over: Over::Workgroups });
    if let Over::Invocations(threads) = over {
        body.threads = [threads.shape.iter().product(), 1, 1];
    }
    let Tree::Loop(Over::Workgroups, child) = body.tree.clone() else { unreachable!("a chain has one such loop") };
    let (child, numbers) = match fast_copy {
        Some(fast_copy) => fast_copy.split(&mut body, over, *child),
        None => (Tree::Loop(over, child), Vec::new()),
    };
    body.tree = Tree::Tile(tile, Box::new(staging.into_iter().fold(child, |child, staging| staging.keep(child))));
    let bodies = &mut *context.shapes.memo.bodies.borrow_mut();
    let number = bodies.number(body);
    Some(Reshaped { body: bodies.get(number), numbers })
}

/// That spares every workgroup a wait for memory before its first load. Fused bodies have it already.
fn put_inline_bytes_in_the_row(context: &Context<'_>, body: &mut Body, operation: OperationId, inline: u64) {
    let (mut taken, mut windows) = (0, Vec::new());
    for (memref, binding) in body.memrefs.iter_mut().zip(Use::all(context, operation)) {
        let is_inline = inline.unbounded_shr(binding.binding) & 1 == 1;
        memref.location =
            if is_inline && binding.fits_the_row(context, &mut taken) { Location::Row } else { memref.location };
        windows.push(binding.window);
    }
    assign_windows(context.device.target, body, &windows, false);
}
