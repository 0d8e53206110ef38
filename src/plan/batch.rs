//! Gathers independent items of one kind into batches, and orders the batches.
//!
//! This is list scheduling. The ready item with the longest path still ahead of it goes next, and takes along every
//! ready item of its kind. Items that are in no hurry, such as reads, therefore wait and go together.
//!
//! Batches can come to depend on each other where their items did not. If it is [the barriers](Model::pays_for_depth) that
//! take the time, that must not happen. What a batch makes ready then waits until all items as urgent as it have gone.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::cost::Model;
use super::dag::{Dag, Groups};

/// The most items in a batch: each needs a line of the launch's grid.
pub const LARGEST_BATCH: usize = 65_535;

/// Partitions the nodes into batches, in an order in which they can run. `kinds` has, for each item, a small number
/// that those it may share a batch with have too, or `None`. A join is a batch of its own.
pub fn batches(model: &Model, dag: &Dag, kinds: &[Option<u32>]) -> Groups {
    let (after, nodes) = (dag.successors(), 0..dag.len() as u32);
    // For each node, the items on the longest path after it, and how many others it waits for until it is done.
    const DONE: u32 = u32::MAX;
    let (mut path, mut waiting) = (vec![0u32; dag.len()], vec![0u32; dag.len()]);
    for (&node, &earlier) in dag.later_nodes().iter().zip(dag.earlier_nodes()).rev() {
        let through = path[node as usize] + u32::from(dag.items[node as usize].is_some());
        path[earlier as usize] = path[earlier as usize].max(through);
        waiting[node as usize] += 1;
    }
    let kind_of = |node: u32| dag.items[node as usize].and_then(|item| kinds[item as usize]).map(|kind| kind as usize);

    let mut arrived = Vec::with_capacity(dag.len());
    arrived.extend(nodes.filter(|&node| waiting[node as usize] == 0));
    // For each kind, its ready nodes and the rank of the most urgent. The others need no place in the heap.
    let kind_count = kinds.iter().flatten().max().map_or(0, |&most| most as usize + 1);
    let mut ready_of_kind = vec![(Vec::new(), None); kind_count];
    let (mut ready, mut batch, mut all) = (BinaryHeap::new(), Vec::new(), Groups::with_capacity(0, dag.len()));
    // The path after the batches of the open level, and the nodes that wait for that to end.
    let (mut level, mut held, keeps_depth) = (u32::MAX, Vec::new(), model.pays_for_depth());
    loop {
        for node in arrived.drain(..) {
            let rank = (if dag.items[node as usize].is_some() { path[node as usize] } else { u32::MAX }, Reverse(node));
            if let Some((members, best)) = kind_of(node).map(|kind| &mut ready_of_kind[kind]) {
                members.push(node);
                if *best > Some(rank) {
                    continue;
                }
                *best = Some(rank);
            }
            ready.push(rank);
        }
        if !held.is_empty() && ready.peek().is_none_or(|&(urgency, _)| urgency < level) {
            std::mem::swap(&mut arrived, &mut held);
            continue;
        }
        let Some((urgency, Reverse(first))) = ready.pop() else { return all };
        if waiting[first as usize] == DONE {
            continue;
        }
        level = urgency;
        let freed = if keeps_depth && dag.items[first as usize].is_some() { &mut held } else { &mut arrived };
        batch.clear();
        match kind_of(first).map(|kind| &mut ready_of_kind[kind]) {
            Some((members, best)) => {
                std::mem::swap(members, &mut batch);
                *best = None;
            }
            None => batch.push(first),
        }
        for &node in &batch {
            waiting[node as usize] = DONE;
            for &next in after.get(node) {
                waiting[next as usize] -= 1;
                if waiting[next as usize] == 0 {
                    freed.push(next);
                }
            }
        }
        batch.chunks(LARGEST_BATCH).for_each(|part| all.push(part));
    }
}

/// The number of workgroups in each line of a batch's grid, for members with these totals.
///
/// A member takes as many lines as it needs, and the rest of its last line exits at once. Long lines waste
/// workgroups, and short ones make the table large.
pub fn line_width(totals: &[u32]) -> u32 {
    let (largest, all) = totals.iter().fold((1, 0), |(most, all), &total| (total.max(most), all + u64::from(total)));
    // A dispatch that is alone in its batch may be of any size.
    let largest =
        if let [total] = totals { total.div_ceil(total.div_ceil(LARGEST_BATCH as u32).max(1)).max(1) } else { largest };
    let (mut width, mut best) = (largest, (u64::MAX, largest));
    // The workgroups themselves, and a row for each full line, cost this much at the least.
    while all + 2 * (all / u64::from(width)) < best.0 {
        let lines: u64 = totals.iter().map(|total| u64::from(total.div_ceil(width))).sum();
        let cost = lines * (u64::from(width) + 2);
        best = if lines <= LARGEST_BATCH as u64 && cost < best.0 { (cost, width) } else { best };
        if width == 1 || lines > LARGEST_BATCH as u64 {
            break;
        }
        width = width.div_ceil(2);
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::fixtures::GPU;

    #[test]
    fn short_chains_wait_to_share_their_last_launch() {
        // Three chains of one, two and three solves (kind 0), each ending in a read (kind 1).
        let (mut dag, mut kinds) = (Dag::default(), Vec::new());
        for solves in 1..=3 {
            let mut last = Vec::new();
            for kind in std::iter::repeat_n(0, solves).chain([1]) {
                last = vec![dag.push(Some(kinds.len() as u32), &mut last)];
                kinds.push(Some(kind));
            }
        }
        assert_eq!(Vec::from_iter(batches(&GPU, &dag, &kinds).iter()), [&[0, 2, 5][..], &[3, 6], &[7], &[1, 4, 8]]);
    }

    /// The most launches in a row, if each group of nodes is one.
    fn depth<'g>(dag: &Dag, groups: impl Iterator<Item = &'g [u32]>) -> u32 {
        let mut levels = vec![None; dag.len()];
        for group in groups {
            let below = group.iter().flat_map(|&node| dag.before(node)).map(|&it| levels[it as usize].unwrap()).max();
            let level = below.unwrap_or(0) + u32::from(dag.items[group[0] as usize].is_some());
            group.iter().for_each(|&node| levels[node as usize] = Some(level));
        }
        levels.into_iter().map(Option::unwrap).max().unwrap()
    }

    #[test]
    fn batches_add_no_barrier_where_barriers_take_the_time() {
        let (mut rng, mut deepened) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..300 {
            let (mut dag, mut kinds) = (Dag::default(), Vec::new());
            for node in 0..24 {
                let mut earlier = Vec::from_iter((0..node).filter(|_| rng.u32(..node) == 0));
                let item = (rng.u32(..6) > 0).then_some(kinds.len() as u32);
                kinds.extend(item.map(|_| Some(rng.u32(..5)).filter(|&kind| kind < 4)));
                dag.push(item, &mut earlier);
            }
            let least = depth(&dag, Vec::from_iter(0..24).chunks(1));
            assert_eq!(depth(&dag, batches(&Model { independent_launch: 0.0, ..GPU }, &dag, &kinds).iter()), least);
            deepened += u32::from(depth(&dag, batches(&GPU, &dag, &kinds).iter()) > least);
        }
        assert!(deepened > 30, "only {deepened} graphs tell the two apart");
    }

    #[test]
    fn one_large_member_does_not_widen_every_line() {
        assert_eq!(line_width(&[8; 256]), 8);
        assert!(line_width(&[&[1; 1000][..], &[5000]].concat()) <= 8);
    }
}
