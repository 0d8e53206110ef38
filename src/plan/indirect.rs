//! Batches of indirect dispatches.
//!
//! Their counts are known only on the device. So a launch of one workgroup first reads them all, and lays the
//! dispatches' workgroups end to end in the batch's table. Linking adds that launch. Its kernel has one binding for the
//! counts, so a batch's must lie in one heap.

use super::context::Context;
use super::operations::Operations;
use super::schedule::{Node, Work};
use super::task::{Lists, Task};
use super::windows::{Backing, window_start};
use crate::kernel::{FOLD_GRID, Form, IndirectTable};
use crate::order::Order;

/// A batch takes two launches, one after the other. It is no faster than fewer dispatches than this are by themselves.
const FEWEST: usize = 3;

/// What the indirect tasks of one launch have in common: the heap of their counts, where a window on it starts, and
/// the part of it that one word can count through.
pub type CountsWindow = (Backing, Option<u64>, u64);

/// `None` if the task is direct.
#[inline]
pub fn counts_window(context: &Context<'_>, task: &Task) -> Option<CountsWindow> {
    let counts = context.operation(task.first).indirect.as_ref()?.counts;
    let backing = Backing::of(context.operations, context.device, counts.region);
    Some((backing, window_start(counts.offset, counts.size, context.device.target), counts.offset >> 32))
}

/// How many of `count` indirect tasks that could share a launch go into each.
pub fn batch_length(context: &Context<'_>, count: usize) -> usize {
    if count < FEWEST && !context.options.eager { 1 } else { count.div_ceil(count.div_ceil(IndirectTable::MEMBERS)) }
}

/// Removes the operations that work out a grid which no launch takes: those of a batch's members, and of a chain's later
/// stages. Each comes just before its dispatch. Says whether a launch is left with nothing to do.
pub fn drop_unused_grids(operations: &Operations, nodes: &mut [Node], lists: &Lists) -> bool {
    let (mut used, mut is_any_idle) = (Vec::new(), false);
    for node in nodes.iter().filter(|_| operations.grids > 0) {
        if let Work::Launch(launch) = &node.work {
            used.extend((launch.recipe.form == Form::Indirect).then(|| launch.tasks[0].first.index()));
        }
    }
    used.order();
    for node in nodes.iter_mut().filter(|_| operations.grids > 0) {
        let Work::Launch(launch) = &mut node.work else { continue };
        if launch.recipe.body.stages[0].kernel == *FOLD_GRID {
            launch.tasks.retain(|task| used.binary_search(&(lists.operations(task)[0].index() + 1)).is_ok());
            if launch.tasks.is_empty() {
                (node.work, is_any_idle) = (Work::Join, true);
            }
        }
    }
    is_any_idle
}
