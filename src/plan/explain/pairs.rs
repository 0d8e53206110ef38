//! Finds the dependent steps that ended up in different launches, and sorts them into cases that are alike.

use rustc_hash::FxHashMap;

use super::actors::{Actor, Actors};
use super::conflicts::{Conflicts, MOST_FOLLOWED};
use super::reasons::{Reason, Wording};
use super::{Buffers, Entry, Facts, Id, WHAT};
use crate::plan::context::Context;
use crate::plan::depend::Dependencies;
use crate::plan::fuse::{Placed, Probe};
use crate::plan::operations::Item;
use crate::plan::schedule::{Node, Schedule, Work};
use crate::reserve::{Grow, GrowMap, list_of};

/// One side of some pairs.
pub struct Side<'a> {
    /// The first pair's step, and its launch or repeat.
    pub actor: Actor<'a>,
    pub id: Id,
    /// The step of each pair.
    pub steps: Vec<u32>,
}

/// Pairs of the same kernels that are left unfused for the same reasons. Those are worded for the first pair.
pub struct Case<'a> {
    pub earlier: Side<'a>,
    pub later: Side<'a>,
    pub chain: Reason<'a>,
    pub megakernel: Reason<'a>,
}

#[derive(Default)]
pub struct Unfused<'a> {
    pub cases: Vec<Case<'a>>,
    /// The place among them of each case, by the two kernels and the reasons in general words.
    places: FxHashMap<[String; 4], usize>,
    followed: usize,
    dependencies: Dependencies,
}

/// Where an item went.
#[derive(Clone, Copy)]
struct Location<'s> {
    /// For a repeat, its latch.
    operation: u32,
    node: usize,
    /// The operations of its task, or `None` for a repeat.
    task: Option<&'s [u32]>,
}

impl<'s> Location<'s> {
    fn of_each(schedule: &'s Schedule, items: &[Item], nodes: &'s [Node]) -> Vec<Self> {
        let mut locations = FxHashMap::default();
        for (node, Node { work, .. }) in nodes.iter().enumerate() {
            let (launch, is_launch) = match work {
                Work::Join => continue,
                Work::Launch(launch) => (launch, true),
                Work::Repeat(repeat) => (&repeat.latch, false),
            };
            for task in schedule.tasks(launch).map(|task| task.operations()) {
                for &operation in task {
                    locations.slot(operation, WHAT).insert_entry(Self {
                        operation,
                        node,
                        task: is_launch.then_some(task),
                    });
                }
            }
        }
        let location = |item: &Item| match item {
            Item::Operation(operation) => locations[operation],
            Item::Repeat(repeat) => locations[&repeat.latch],
        };
        list_of(items.iter().map(location), WHAT)
    }

    /// A number that the items of one task share.
    fn leader(&self) -> u32 {
        self.task.map_or(self.operation, |task| task[0])
    }

    fn placed(&self) -> Option<Placed<'s>> {
        self.task.map(|task| Placed { operation: self.operation, task })
    }
}

impl<'a> Unfused<'a> {
    /// Whether every pair was looked at.
    pub fn is_complete(&self) -> bool {
        self.followed < MOST_FOLLOWED
    }

    /// Adds the pairs among `items`, which became `nodes` and are described by `entries`, and those in their repeats.
    pub fn search(
        &mut self,
        context: &Context<'_>,
        actors: &Actors<'a>,
        buffers: Buffers<'_>,
        items: &[Item],
        nodes: &[Node],
        entries: &[Entry<'_>],
    ) {
        let (dag, locations) =
            (self.dependencies.of(context.operations, items), Location::of_each(actors.schedule, items, nodes));
        let (mut probe, conflicts) =
            (Probe::new(context, items, &dag), Conflicts::new(context.operations, items, &dag));
        let [exact, general] = [true, false].map(|exact| Wording { context, actors, buffers, exact });
        let is_recorded = |location: &Location<'_>| location.task.is_none() || actors.get(location.operation).recorded;
        for (node, item) in (0..).zip(&dag.items).filter_map(|(node, item)| Some((node, (*item)? as usize))) {
            let later = locations[item];
            let before = conflicts.of(node, item, &mut self.followed).into_iter().map(|item| locations[item]);
            let before = list_of(before.filter(|earlier| earlier.node != later.node), WHAT);
            let last = before.iter().map(|earlier| earlier.node).max();
            let mut last_tasks = before.iter().filter(|earlier| Some(earlier.node) == last).map(Location::leader);
            let are_several = last_tasks.next().is_some_and(|first| last_tasks.any(|other| other != first));

            for earlier in before.into_iter().filter(|earlier| is_recorded(earlier) && is_recorded(&later)) {
                let (waits, pair) = (Some(earlier.node) != last || are_several, [earlier, later]);
                let verdicts = earlier.placed().zip(later.placed()).map(|(a, b)| probe.verdicts(a, b, waits));
                let operations = pair.map(|location| location.operation);
                let [chain, megakernel] = general.reasons(verdicts, operations).map(|reason| reason.text);
                let [first, second] = operations.map(|operation| general.who(operation));
                let place = *self.places.slot([first, second, chain, megakernel], WHAT).or_insert_with(|| {
                    let [earlier, later] = pair.map(|location| Side {
                        actor: actors.get(location.operation),
                        id: entries[location.node].id,
                        steps: Vec::new(),
                    });
                    let [chain, megakernel] = exact.reasons(verdicts, operations);
                    self.cases.add(Case { earlier, later, chain, megakernel }, WHAT);
                    self.cases.len() - 1
                });
                self.cases[place].earlier.steps.add(actors.get(earlier.operation).step, WHAT);
                self.cases[place].later.steps.add(actors.get(later.operation).step, WHAT);
            }

            if let (Item::Repeat(repeat), Work::Repeat(planned), Facts::Repeat { body, .. }) =
                (&items[item], &nodes[later.node].work, &entries[later.node].facts)
            {
                let inner = Context { gated: !context.device.target.has_loops, ..*context };
                self.search(&inner, actors, buffers, &repeat.items, &planned.nodes, body);
            }
        }
    }
}
