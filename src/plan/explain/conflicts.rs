//! Finds the items that an item depends on directly, looking through the joins in between.

use rustc_hash::FxHashSet;

use crate::order::Order;
use crate::plan::dag::Dag;
use crate::plan::operations::{Extent, Item, Operations};

/// The most dependencies that are followed through joins. Many steps that each depend on many make too many pairs.
pub const MOST_FOLLOWED: usize = 1 << 18;

/// An extent, and whether it may be written.
type Access = (Extent, bool);

pub struct Conflicts<'a> {
    items: &'a [Item],
    dag: &'a Dag,
    /// Those of every item, end to end, and where each item's start.
    accesses: Vec<Access>,
    starts: Vec<usize>,
}

impl<'a> Conflicts<'a> {
    /// `dag` has the dependencies of `items`.
    pub fn new(operations: &Operations, items: &'a [Item], dag: &'a Dag) -> Self {
        let (mut accesses, mut starts, mut own) = (Vec::new(), Vec::with_capacity(items.len() + 1), Vec::new());
        starts.push(0);
        for item in items {
            operations.accesses(item, &mut own);
            accesses.extend(own.iter().copied());
            starts.push(accesses.len());
        }
        Self { items, dag, accesses, starts }
    }

    /// The items that `item`, which is at `node`, depends on, rising. `followed` counts the edges behind joins.
    pub fn of(&self, node: u32, item: usize, followed: &mut usize) -> Vec<usize> {
        let mut left = self.dag.before(node).to_vec();
        let (mut seen, mut found) = (FxHashSet::default(), Vec::new());
        while let Some(earlier) = left.pop() {
            match self.dag.items[earlier as usize] {
                _ if !seen.insert(earlier) => {}
                Some(other) => found.push(other as usize),
                None if *followed < MOST_FOLLOWED => {
                    *followed += self.dag.before(earlier).len();
                    left.extend(self.dag.before(earlier).iter().copied());
                }
                None => {}
            }
        }
        // A join may order items that have nothing to do with each other.
        found.retain(|&other| self.clash([item, other]));
        found.order();
        found
    }

    fn accesses(&self, item: usize) -> &[Access] {
        &self.accesses[self.starts[item]..self.starts[item + 1]]
    }

    /// Whether one of two items may write bytes that the other touches.
    fn clash(&self, mut pair: [usize; 2]) -> bool {
        pair.order_by_key(|&item| self.accesses(item).len());
        let [fewer, more] = pair.map(|item| self.accesses(item));
        fewer.iter().any(|&(extent, writes)| {
            let mut near = more;
            // A repeat may have very many, but they are in order and apart.
            if let Item::Repeat(_) = self.items[pair[1]] {
                let (start, end) = ((extent.region, extent.offset), (extent.region, extent.offset + extent.size));
                near = &near[near.partition_point(|(it, _)| (it.region, it.offset + it.size) <= start)..];
                near = &near[..near.partition_point(|(it, _)| (it.region, it.offset) < end)];
            }
            near.iter().any(|other| (writes || other.1) && extent.overlaps(other.0))
        })
    }
}
