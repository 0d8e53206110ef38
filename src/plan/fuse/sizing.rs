//! Sizes the cluster, the workgroup and the workgroup memory of a family of megakernels.

use super::{Baseline, spanning};
use crate::kernel::{Body, MemRefId, Over, Scope, Storage, Tree};
use crate::order::Order;
use crate::plan::knobs::Knob;
use crate::plan::task::{Lists, Task};

/// The smallest workgroup that is chosen for a stage with more invocations than that.
pub const USUAL_WIDTH: u32 = 256;
/// A kernel with more operations than this is taken to need more registers than 1,024 invocations can each have.
pub const HEAVY: u64 = 300;
/// The workgroup memory that is left to a back end for a cluster's barriers.
const CLUSTER_BARRIER_BYTES: u64 = 64;

/// Gives megakernels of one structure the same cluster, workgroup and workgroup memory, so that they can share a launch.
/// The sizes come in coarse classes, so that a frame whose sizes change seldom needs a new program.
pub fn size_family(baseline: &Baseline<'_>, family: &mut [Task], lists: &Lists) -> Option<()> {
    let (context, outline) = (&baseline.context, family[0].body(&baseline.context));
    let operations = family.iter().flat_map(|task| lists.operations(task));
    let widest = operations.map(|&operation| baseline.estimate(operation).invocations as u32).max().unwrap_or(1);
    let mut sizes = spanning::sizes(baseline, family[0].first, &outline, widest).peekable();
    loop {
        let cluster = sizes.next()?;
        let body = sized(baseline, family, lists, Body::clone(&outline), widest, cluster);
        let body = context.shapes.memo.bodies.borrow_mut().number(body);
        family.iter_mut().for_each(|task| (task.kind.body, task.blocks) = (body, cluster));
        if sizes.peek().is_none() || [true, false].iter().any(|&it| family[0].recipe(context, it, false).is_some()) {
            return Some(());
        }
    }
}

/// A body for so many workgroups, whose largest stage has `widest` invocations.
fn sized(baseline: &Baseline<'_>, family: &[Task], lists: &Lists, mut body: Body, widest: u32, cluster: u32) -> Body {
    let (device, widest) = (baseline.context.device, widest.div_ceil(cluster));
    let kernels = || body.stages.iter().map(|stage| &stage.kernel);
    // With more megakernels than units, smaller workgroups let several share a unit.
    let share = ((1024.0 * device.model.units / family.len() as f64) as u32).next_power_of_two().max(USUAL_WIDTH);
    let registers = if kernels().any(|kernel| kernel.summary.size > HEAVY) { 512 } else { 1024 };
    let most = share.min(registers).min(device.target.max_invocations).min(device.target.max_workgroup_size[0]);
    let class = [64, USUAL_WIDTH, 1024].into_iter().find(|&class| class >= widest).unwrap_or(1024);
    // A cluster's barrier is faster if the last subgroup has nothing else to do.
    let wanted = if cluster > 1 { widest.next_power_of_two().max(USUAL_WIDTH) } else { class }.min(most);
    let tuned = baseline.context.knob(Knob::MegakernelThreads, family[0].first);
    let wanted =
        tuned.map_or(wanted, |it| it.min(device.target.max_invocations).min(device.target.max_workgroup_size[0]));
    let invocations = kernels().find(|kernel| kernel.synchronizes()).map_or(wanted, |kernel| kernel.invocations());

    let mut room =
        u64::from(device.target.max_workgroup_memory - kernels().map(|kernel| kernel.workgroup_memory).sum::<u32>());
    room -= if cluster > 1 { CLUSTER_BARRIER_BYTES } else { 0 };
    let uses =
        |node: &Tree, memref: MemRefId| node.stages().filter(|&it| body.stages[it].memrefs.contains(&memref)).count();
    let is_looped =
        |memref: MemRefId| body.tree.looped_stages().any(|stage| body.stages[stage].memrefs.contains(&memref));
    let offered = body.tree.kept().filter(|(_, storage)| matches!(storage, Storage::Workgroup { .. }));
    let (mut candidates, mut kept) = (Vec::from_iter(offered.map(|(memref, _)| memref)), Vec::new());
    candidates.order_by_key(|&memref| std::cmp::Reverse((is_looped(memref), uses(&body.tree, memref))));
    // Each workgroup's own cache serves what a cluster only reads.
    candidates.retain(|&memref| cluster == 1 || body.memrefs[memref].written);
    for number in candidates {
        let size = family
            .iter()
            .map(|task| lists.view(task, baseline.context.operations).memref(number).size)
            .max()
            .unwrap_or(0)
            .div_ceil(cluster.into())
            .max(1024);
        let capacity = if size <= size.next_power_of_two() / 4 * 3 && size > 4096 {
            size.next_power_of_two() / 4 * 3
        } else {
            size.next_power_of_two()
        };
        // A range that is far larger than the stages would cost more to copy than they gain.
        let mostly_used = baseline.context.options.eager || size <= 128 * u64::from(widest.max(64));
        // One more element holds zeros.
        let resident = capacity + 16 <= room && mostly_used;
        room -= if resident { capacity + 16 } else { 0 };
        let capacity = capacity as u32;
        let storage = if cluster > 1 { Storage::Cluster { capacity } } else { Storage::Workgroup { capacity } };
        kept.extend(resident.then_some((number, storage)));
    }
    kept.order_by_key(|&(memref, _)| memref);
    let stages = if let Tree::Keep(_, child) = body.tree { *child } else { body.tree };
    (body.tree, body.threads) = (Tree::keeping(kept, stages), [invocations, 1, 1]);
    body.tree.each_mut(&mut |node| match node {
        Tree::Loop(Over::Grid { single_pass, .. }, _) => *single_pass = widest <= invocations,
        Tree::Sequence(scope @ Scope::Workgroup, _) if cluster > 1 => *scope = Scope::Cluster(cluster as u8),
        _ => {}
    });
    body
}
