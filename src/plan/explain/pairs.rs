//! Finds the dependent steps that ended up in different launches, and sorts them into cases that are alike.

use rustc_hash::{FxHashMap, FxHashSet};

use super::actors::{Actor, Actors};
use super::reasons::{Reason, Wording};
use super::{Buffers, Entry, Facts, Id};
use crate::plan::context::Context;
use crate::plan::dag::Dag;
use crate::plan::depend::Dependencies;
use crate::plan::fuse::{Placed, Probe};
use crate::plan::operations::Item;
use crate::plan::schedule::{Node, Schedule, Work};

/// The most dependencies that are followed through joins. Many steps that each depend on many make too many pairs.
const MOST_FOLLOWED: usize = 1 << 18;

/// One side of some pairs.
pub struct Side {
    /// The first pair's step, and its launch or repeat.
    pub actor: Actor,
    pub id: Id,
    /// The step of each pair.
    pub steps: Vec<u32>,
}

/// Pairs of the same kernels that are left unfused for the same reasons. Those are worded for the first pair.
pub struct Case {
    pub earlier: Side,
    pub later: Side,
    pub chain: Reason,
    pub megakernel: Reason,
}

#[derive(Default)]
pub struct Unfused {
    pub cases: Vec<Case>,
    /// The place among them of each case, by the two kernels and the reasons in general words.
    places: FxHashMap<[String; 4], usize>,
    followed: usize,
    dependencies: Dependencies,
}

/// Where an item went.
#[derive(Clone, Copy)]
struct Home<'s> {
    /// For a repeat, its latch.
    operation: u32,
    node: usize,
    /// The operations of its task, or `None` for a repeat.
    task: Option<&'s [u32]>,
}

impl<'s> Home<'s> {
    fn of_each(schedule: &'s Schedule, items: &[Item], nodes: &'s [Node]) -> Vec<Self> {
        let mut homes = FxHashMap::default();
        for (node, Node { work, .. }) in nodes.iter().enumerate() {
            let (launch, is_launch) = match work {
                Work::Join => continue,
                Work::Launch(launch) => (launch, true),
                Work::Repeat(repeat) => (&repeat.latch, false),
            };
            for task in schedule.tasks(launch).map(|task| task.operations()) {
                let home = |&operation| (operation, Self { operation, node, task: is_launch.then_some(task) });
                homes.extend(task.iter().map(home));
            }
        }
        let home = |item: &Item| match item {
            Item::Operation(operation) => homes[operation],
            Item::Repeat(repeat) => homes[&repeat.latch],
        };
        items.iter().map(home).collect()
    }

    /// A number that the items of one task share.
    fn leader(&self) -> u32 {
        self.task.map_or(self.operation, |task| task[0])
    }

    fn placed(&self) -> Option<Placed<'s>> {
        self.task.map(|task| Placed { operation: self.operation, task })
    }
}

impl Unfused {
    /// Whether every pair was looked at.
    pub fn is_complete(&self) -> bool {
        self.followed < MOST_FOLLOWED
    }

    /// Adds the pairs among `items`, which became `nodes` and are described by `entries`, and those in their repeats.
    pub fn search(
        &mut self,
        context: &Context<'_>,
        actors: &Actors<'_>,
        buffers: Buffers<'_>,
        items: &[Item],
        nodes: &[Node],
        entries: &[Entry],
    ) {
        let (dag, homes) =
            (self.dependencies.of(context.operations, items), Home::of_each(actors.schedule, items, nodes));
        let mut probe = Probe::new(context, items, &dag);
        let [exact, general] = [true, false].map(|exact| Wording { context, actors, buffers, exact });
        let is_recorded = |home: &Home<'_>| home.task.is_none() || actors.get(home.operation).recorded;
        for (node, item) in (0..).zip(&dag.items).filter_map(|(node, item)| Some((node, (*item)? as usize))) {
            let later = homes[item];
            let mut before: Vec<Home<'_>> =
                self.conflicts(context, items, &dag, node).into_iter().map(|item| homes[item]).collect();
            before.retain(|earlier| earlier.node != later.node);
            let last = before.iter().map(|earlier| earlier.node).max();
            let last_tasks: FxHashSet<u32> =
                before.iter().filter(|earlier| Some(earlier.node) == last).map(Home::leader).collect();

            for earlier in before.into_iter().filter(|earlier| is_recorded(earlier) && is_recorded(&later)) {
                let (waits, pair) = (Some(earlier.node) != last || last_tasks.len() > 1, [earlier, later]);
                let verdicts = earlier.placed().zip(later.placed()).map(|(a, b)| probe.verdicts(a, b, waits));
                let operations = pair.map(|home| home.operation);
                let [chain, megakernel] = general.reasons(verdicts, operations).map(|reason| reason.text);
                let [first, second] = operations.map(|operation| general.who(operation));
                let place = *self.places.entry([first, second, chain, megakernel]).or_insert_with(|| {
                    let [earlier, later] = pair.map(|home| Side {
                        actor: actors.get(home.operation).clone(),
                        id: entries[home.node].id,
                        steps: Vec::new(),
                    });
                    let [chain, megakernel] = exact.reasons(verdicts, operations);
                    self.cases.push(Case { earlier, later, chain, megakernel });
                    self.cases.len() - 1
                });
                self.cases[place].earlier.steps.push(actors.get(earlier.operation).step);
                self.cases[place].later.steps.push(actors.get(later.operation).step);
            }

            if let (Item::Repeat(repeat), Work::Repeat(planned), Facts::Repeat { body, .. }) =
                (&items[item], &nodes[later.node].work, &entries[later.node].facts)
            {
                let inner = Context { gated: !context.device.target.has_loops, ..*context };
                self.search(&inner, actors, buffers, &repeat.items, &planned.nodes, body);
            }
        }
    }

    /// The items that a node's item depends on directly, in rising order.
    fn conflicts(&mut self, context: &Context<'_>, items: &[Item], dag: &Dag, node: u32) -> Vec<usize> {
        let (mut left, mut seen, mut found) = (dag.before(node).to_vec(), FxHashSet::default(), Vec::new());
        while let Some(earlier) = left.pop() {
            match dag.items[earlier as usize] {
                _ if !seen.insert(earlier) => {}
                Some(item) => found.push(item as usize),
                None if self.is_complete() => {
                    self.followed += dag.before(earlier).len();
                    left.extend(dag.before(earlier));
                }
                None => {}
            }
        }
        // A join may order items that have nothing to do with each other.
        let (mut own, mut theirs) = (Vec::new(), Vec::new());
        dag.items[node as usize]
            .into_iter()
            .for_each(|item| context.operations.accesses(&items[item as usize], &mut own));
        found.retain(|&item| {
            context.operations.accesses(&items[item], &mut theirs);
            own.iter().any(|a| theirs.iter().any(|b| (a.1 || b.1) && a.0.overlaps(b.0)))
        });
        found.sort_unstable();
        found
    }
}
