//! Tails: small steps that the last workgroup of the launch before them runs.
//!
//! All the other workgroups have finished by then, so a dependence may reach anywhere, and a step may overwrite what it
//! reads. The price is a fence and an atomic operation in each workgroup, which only a launch of few can afford.

use super::joint::{Joint, Merged, Side};
use crate::kernel::{Body, Form, Over, Scope, Storage, Tree};
use crate::plan::context::Context;
use crate::plan::fuse::{Obstacle, Verdict};
use crate::plan::operations::Region;
use crate::plan::recording::volume;
use crate::plan::schedule::Launch;
use crate::plan::task::Lists;
use crate::plan::watchdog::Duration;

/// The most invocations in a step of a tail, and the most steps.
const LARGEST: f64 = 1024.0;
const MOST_STEPS: usize = 4;
/// The most workgroups in a launch that has a tail. Any device starts so many at once.
const MOST_GROUPS: u64 = 8192;
/// The fences and the count take about as long as so many waits for memory.
const WAITS: f64 = 5.0;

/// Whether it is worth trying.
pub fn is_candidate(context: &Context<'_>, lists: &Lists, earlier: &Launch, later: &Launch) -> bool {
    let is_small = |&it| {
        let (operation, estimate) = (context.operation(it), &context.shape(it).estimate);
        let is_own = context.arguments(it).iter().any(|extent| matches!(extent.region, Region::Output | Region::Grids));
        let is_plain = operation.indirect.is_none() && operation.part.is_none() && !operation.varying.is_any();
        estimate.invocations <= LARGEST && is_plain && !is_own
    };
    let (task, steps) = (&earlier.tasks[0], || later.tasks.iter().flat_map(|task| lists.operations(task)));
    context.device.target.has_last_workgroup
        && earlier.recipe.form == Form::Direct
        && !task.is_mega
        && context.operation(task.first).part.is_none()
        && steps().nth(MOST_STEPS).is_none()
        && steps().all(is_small)
        && (later.tasks[0].is_mega
            || matches!(later.tasks[0].body(context).tree, Tree::Loop(Over::Workgroups, _) | Tree::Parallel(..)))
        && lists.operations(task).len() == earlier.recipe.body.stages.len()
        && earlier.recipe.body.tree.nodes().all(ends_in_memory)
}

/// Whether a node leaves to memory just what its stages have stored.
fn ends_in_memory(node: &Tree) -> bool {
    match node {
        Tree::Keep(kept, _) => kept.iter().all(|kept| matches!(kept.1, Storage::Registers { .. })),
        Tree::Loop(over, _) => {
            matches!(over, Over::Workgroups | Over::Invocations(_) | Over::Dealt(_) | Over::Grid { .. })
        }
        _ => matches!(
            node,
            Tree::Stage(_)
                | Tree::Sequence(..)
                | Tree::Tile(..)
                | Tree::Split(..)
                | Tree::Tail(..)
                | Tree::Interleaved(..)
        ),
    }
}

pub fn add(mut joint: Joint<'_, '_>, [earlier, later]: &[Side<'_>; 2]) -> Result<Merged, Verdict> {
    let (context, model) = (joint.context, joint.context.device.model);
    let (groups, threads) =
        (volume(earlier.body.real_grid(*earlier.groups)), earlier.body.threads.iter().product::<u32>());
    let (total, first, mut steps) =
        match if let Tree::Tile(_, child) = &earlier.body.tree { child } else { &earlier.body.tree } {
            Tree::Tail(total, both) => (*total, both[0].clone(), both[1].children().to_vec()),
            all => (joint.slot(&[groups as u32]), all.clone(), Vec::new()),
        };
    let mut gain = model.launch - if steps.is_empty() { joint.waves(groups) * WAITS * model.latency } else { 0.0 };
    // Loops on too few threads to fill the device rest on the driver overlapping their loads. With a tail they lose some.
    let all = (groups * u64::from(threads)) as f64;
    if steps.is_empty() && all < model.units * model.resident_threads {
        let loops = earlier.operations.iter().map(|&it| context.shape(it)).filter(|shape| shape.code.loops > 0.0);
        gain -= loops.map(|shape| shape.estimate.footprint / (4.0 * all)).fold(0.0, f64::max) * model.latency / 4.0;
    }
    for &step in &later.operations {
        let (operation, estimate) = (context.operation(step), &context.shape(step).estimate);
        let kernel = &operation.kernel;
        if kernel.needs_its_workgroups() && kernel.invocations() != threads
            || kernel.summary.uses_subgroups && kernel.workgroup_size != earlier.body.threads
        {
            return Err(Obstacle::Workgroups.into());
        }
        let stage = joint.absorb(&Body::plain(kernel), &[step]).children()[0].clone();
        let (counts, single_pass) = (joint.slot(&operation.groups), estimate.invocations <= threads.into());
        steps.push(Tree::repeated(Over::Grid { counts, single_pass }, stage));
        joint.duration = joint.duration.plus(Duration::in_megakernel(&model, estimate, threads), 1.0);
        // Its first pass takes no longer than in a launch of its own.
        gain -= ((estimate.invocations / f64::from(threads)).ceil() - 1.0) * model.span(estimate);
    }
    // Steps that were side by side now run in turn.
    if later.body.stages.len() < later.operations.len() || matches!(later.body.tree, Tree::Parallel(..)) {
        gain -= later.operations[1..].iter().map(|&it| model.span(&context.shape(it).estimate)).sum::<f64>();
    }
    // Atomic operations are not combined in a program that has a fence.
    let has_atomics = earlier.body.memrefs.iter().any(|memref| earlier.body.layout(memref).has_atomics());
    if steps.len() > MOST_STEPS {
        return Err(Obstacle::Limit("code").into());
    } else if groups > MOST_GROUPS || has_atomics && !context.options.eager {
        return Err(Verdict::NoGain);
    }
    let tree = Tree::Tail(total, Box::new([first, Tree::Sequence(Scope::Workgroup, steps)]));
    joint.body.tree = if let Some(tile) = earlier.body.tile() { Tree::Tile(tile, Box::new(tree)) } else { tree };
    joint.finish(earlier, false, gain)
}
