//! Finds the dependent steps that ended up in different launches, and sorts them into cases that are alike.

use rustc_hash::{FxHashMap, FxHashSet};

use super::conflicts::{Conflicts, MOST_FOLLOWED};
use super::prospects::Fusion;
use super::reasons::{Reason, Wording};
use super::subjects::Subject;
use super::times::Predictor;
use super::{Entry, Facts, Id};
use crate::plan::context::PlanOptions;
use crate::plan::depend::Dependencies;
use crate::plan::fuse::{Verdict, Verdicts};
use crate::plan::operations::{Item, Operation, OperationId};
use crate::plan::schedule::{Node, Schedule, Work};

/// One side of some pairs.
pub struct Side<'a> {
    /// The first pair's step, and its launch or repeat.
    pub subject: Subject<'a>,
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
    /// If tiles with halos were considered.
    pub tiles: Option<Reason<'a>>,
    /// The nanoseconds that following its advice is expected to save: the later launches, and their loads of what the
    /// earlier ones have stored.
    pub gain: f64,
    /// The share of a later step's work that those loads are.
    loading: f64,
}

impl<'a> Case<'a> {
    /// The first reason that something can be done about.
    pub fn remediable(&self) -> Option<&Reason<'a>> {
        [Some(&self.chain), self.tiles.as_ref(), Some(&self.megakernel)]
            .into_iter()
            .flatten()
            .find(|it| it.advice.is_some())
    }
}

/// The two operations, the verdicts on a chain and a megakernel, and that on tiles. Each operation's place is taken by the
/// number of its class.
type Likeness = ([OperationId; 2], Option<[Verdict; 2]>, Option<Verdict>);

#[derive(Default)]
pub struct Unfused<'a> {
    pub cases: Vec<Case<'a>>,
    /// The place among them of each case.
    places: FxHashMap<Likeness, usize>,
    /// A number for each class of operations: by their kind, their kernel's id, and whether some of its words are hidden.
    classes: FxHashMap<(&'static str, u64, bool), OperationId>,
    followed: usize,
    dependencies: Dependencies,
}

/// What the search of one subgraph goes by.
struct Search<'s, 'a> {
    wording: &'s Wording<'s, 'a>,
    predictor: &'s mut Predictor<'a>,
    refusals: &'s [Verdicts; 3],
    /// That of each operation.
    classes: Vec<OperationId>,
    /// The tasks whose time some case has counted as its gain, by their first operations.
    counted: FxHashSet<OperationId>,
}

impl Search<'_, '_> {
    fn likeness(&self, (pair, verdicts, tiles): Likeness) -> Likeness {
        let class = |operation: OperationId| self.classes[operation];
        let general = |it| if let Verdict::Refused(obstacle) = it { obstacle.renamed(class).into() } else { it };
        (pair.map(class), verdicts.map(|both| both.map(general)), tiles.map(general))
    }
}

/// Where an item went.
#[derive(Clone, Copy)]
struct Position<'s> {
    /// For a repeat, its latch.
    operation: OperationId,
    node: usize,
    /// The operations of its task, or `None` for a repeat.
    task: Option<&'s [OperationId]>,
    is_tiled: bool,
}

impl<'s> Position<'s> {
    fn of_each(schedule: &'s Schedule, items: &[Item], nodes: &'s [Node]) -> Vec<Self> {
        let mut positions = FxHashMap::default();
        for (node, Node { work, .. }) in nodes.iter().enumerate() {
            let (launch, is_launch) = match work {
                Work::Join => continue,
                Work::Launch(launch) => (launch, true),
                Work::Repeat(repeat) => (&repeat.latch, false),
            };
            for task in schedule.tasks(launch).map(|task| task.operations()) {
                for &operation in task {
                    positions
                        .insert(operation, Self { operation, node, task: is_launch.then_some(task), is_tiled: false });
                }
            }
        }
        let position = |item: &Item| match item {
            // One that would work out an unused grid is in no launch, and stands with its dispatch.
            Item::Operation(it) => positions.get(it).copied().unwrap_or_else(|| positions[&OperationId(it.0 + 1)]),
            Item::Repeat(repeat) => positions[&repeat.latch],
            &Item::Tiled(index) => {
                Self { is_tiled: true, ..positions[&schedule.operations.tiled[index].operations[0]] }
            }
        };
        items.iter().map(position).collect()
    }

    /// A number that the items of one task share.
    fn leader(&self) -> OperationId {
        self.task.map_or(self.operation, |task| task[0])
    }
}

/// The verdict on a pair, given what was recorded for it. The later one `waits` if it depends on something else that is
/// not done before the earlier one's launch.
fn verdict(recorded: Option<Verdict>, waits: bool, options: PlanOptions) -> Verdict {
    match recorded {
        _ if options.no_fusion => Verdict::FusionOff,
        Some(refused @ Verdict::Refused(_)) => refused,
        Some(verdict) if !waits => verdict,
        // An operation is only offered to the predecessor that finishes last.
        _ => Verdict::Waits,
    }
}

impl<'a> Unfused<'a> {
    /// Whether every pair was looked at.
    pub fn is_complete(&self) -> bool {
        self.followed < MOST_FOLLOWED
    }

    /// Adds the pairs of a subgraph, which `entries` describe.
    pub fn search(
        &mut self,
        wording: &Wording<'_, 'a>,
        predictor: &mut Predictor<'a>,
        refusals: &[Verdicts; 3],
        entries: &[Entry<'_>],
    ) {
        let schedule = wording.subjects.schedule;
        let class = |(index, operation): (u32, &'a Operation)| {
            let (kind, next) =
                (wording.subjects.get(OperationId(index)).name.kind, OperationId(self.classes.len() as u32));
            let has_hidden_words = wording.hidden_words(operation).next().is_some();
            *self.classes.entry((kind, operation.kernel.id, has_hidden_words)).or_insert(next)
        };
        let classes = (0..).zip(&schedule.operations.list).map(class).collect();
        let search = &mut Search { wording, predictor, refusals, classes, counted: FxHashSet::default() };
        self.search_among(search, &schedule.operations.items, &schedule.nodes, entries);
    }

    /// Adds the pairs among `items`, which became `nodes` and are described by `entries`, and those in their repeats.
    fn search_among(&mut self, search: &mut Search<'_, 'a>, items: &[Item], nodes: &[Node], entries: &[Entry<'_>]) {
        let (wording, subjects, refusals) = (search.wording, search.wording.subjects, search.refusals);
        let all = &subjects.schedule.operations;
        let (dag, positions) = (self.dependencies.of(all, items), Position::of_each(subjects.schedule, items, nodes));
        let conflicts = Conflicts::new(all, items, &dag);
        let is_recorded =
            |position: &Position<'_>| position.task.is_none() || subjects.get(position.operation).recorded;
        for (node, item) in (0..).zip(&dag.items).filter_map(|(node, item)| Some((node, (*item)? as usize))) {
            let later = positions[item];
            let before = conflicts.of(node, item, &mut self.followed).into_iter().map(|item| positions[item]);
            let before: Vec<_> = before.filter(|earlier| earlier.node != later.node).collect();
            let last = before.iter().map(|earlier| earlier.node).max();
            let mut last_tasks = before.iter().filter(|earlier| Some(earlier.node) == last).map(Position::leader);
            let are_several = last_tasks.next().is_some_and(|first| last_tasks.any(|other| other != first));

            for earlier in before.into_iter().filter(|earlier| is_recorded(earlier) && is_recorded(&later)) {
                let last_of_tiles = earlier.task.and_then(<[_]>::last).filter(|_| earlier.is_tiled);
                let earlier = Position { operation: *last_of_tiles.unwrap_or(&earlier.operation), ..earlier };
                let (waits, pair) = (Some(earlier.node) != last || are_several, [earlier, later]);
                let [chain, megakernel, tiles] =
                    refusals.each_ref().map(|all| all.of(earlier.operation, later.operation));
                let of_kind = |recorded| {
                    if earlier.is_tiled || later.is_tiled {
                        Verdict::Tiled
                    } else {
                        verdict(recorded, waits, wording.options)
                    }
                };
                let verdicts = earlier.task.and(later.task).map(|_| [chain, megakernel].map(of_kind));
                let operations = pair.map(|position| position.operation);
                let place = *self.places.entry(search.likeness((operations, verdicts, tiles))).or_insert_with(|| {
                    let [earlier, after] = pair.map(|position| Side {
                        subject: subjects.get(position.operation),
                        id: entries[position.node].id,
                        steps: Vec::new(),
                    });
                    let [chain, megakernel] = wording.reasons(verdicts, operations);
                    let tiles = tiles.map(|verdict| wording.reason(Fusion::Other, verdict, operations));
                    let loading = search
                        .predictor
                        .share_of_moving(later.operation, wording.prospects.bytes_handed_on(operations));
                    self.cases.push(Case { earlier, later: after, chain, megakernel, tiles, gain: 0.0, loading });
                    self.cases.len() - 1
                });
                let case = &mut self.cases[place];
                case.earlier.steps.push(subjects.get(earlier.operation).step);
                case.later.steps.push(subjects.get(later.operation).step);
                if let (Facts::Launch(launch), Some(task), false) = (&entries[later.node].facts, later.task, waits)
                    && case.remediable().is_some()
                    && search.counted.insert(later.leader())
                {
                    let saved = launch.time.overhead + launch.time.work * case.loading / task.len() as f64;
                    case.gain += saved / launch.members as f64;
                }
            }

            if let (Item::Repeat(repeat), Work::Repeat(planned), Facts::Repeat { body, .. }) =
                (&items[item], &nodes[later.node].work, &entries[later.node].facts)
            {
                self.search_among(search, &repeat.items, &planned.nodes, body);
            }
        }
    }
}
