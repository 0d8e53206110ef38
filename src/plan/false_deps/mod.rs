//! Removes false dependencies: those along which no data flow.
//!
//! *Narrowing* takes an operation's dependencies from the bytes that it touches, in place of the range that it binds.
//! *Renaming* gives a use of a temporary storage of its own, so that it need not wait for the use before.
//!
//! Both may rest on words that the host writes, and renaming takes memory, so neither is done for nothing. A trial
//! does all that is legal, batches the result, and gives each item a *level*: the number of launches on the longest
//! path to its own. If that saves launches or levels, each buffer is rewritten only as far as it takes for its
//! dependencies to agree with those levels.

mod footprint;
mod rename;
mod suspect;
mod webs;

use std::cell::RefCell;
use std::ops::Range;

pub use footprint::Footprint;
use footprint::Precision;
use rename::{Candidate, CopyBack};
use webs::Webs;

use super::batch::batches;
use super::context::{Assumption, Context};
use super::dag::Dag;
use super::depend::Dependencies;
use super::operations::{Extent, Item, OperationId, Operations, Region, Renaming, Touched, hull};
use super::schedule::{kinds, plain_tasks};
use super::task::Lists;
use crate::kernel::Preconditions;
use crate::order::Order;

/// At least one launch in this many must be saved.
const LEAST_GAIN: usize = 32;
/// Or else one in this many of those on the longest path. Dispatches that are too large for a batch can then chain.
const LEAST_SHORTENING: usize = 3;

/// How much memory renaming may take.
#[derive(Clone, Copy, PartialEq)]
pub enum Room {
    /// Every use gets its own, in the hope that chains keep most of it in registers.
    Unlimited,
    /// Uses take turns in this many bytes.
    Bytes(u64),
}

/// An item's use of a range.
struct Access<'a> {
    item: u32,
    extent: Extent,
    writes: bool,
    /// Unless it is a repeat's or holds indirect counts: the operation and its binding, and what that does.
    argument: Option<(OperationId, usize)>,
    footprint: Option<&'a Footprint>,
    /// Numbered through all the buffers.
    web: usize,
    renamed: Option<Extent>,
}

impl Access<'_> {
    fn in_buffer(&self, bytes: &Range<u64>) -> Range<u64> {
        self.extent.offset + bytes.start..self.extent.offset + bytes.end
    }

    /// The fewest bytes of its buffer that it may touch.
    fn touched(&self) -> Touched {
        let whole = self.in_buffer(&(0..self.extent.size));
        match self.footprint.map(Footprint::narrowest) {
            Some(Touched { read, written }) => Touched { read: self.in_buffer(read), written: self.in_buffer(written) },
            None => Touched { written: if self.writes { whole.clone() } else { 0..0 }, read: whole },
        }
    }

    /// Adds the extents that its dependencies come from.
    fn add_extents(&self, precision: Precision, all: &mut Vec<(Extent, bool)>) {
        let extent = self.renamed.unwrap_or(self.extent);
        match self.footprint {
            Some(footprint) => all.extend(footprint.at(precision).0.extents(extent)),
            None => all.push((extent, self.writes)),
        }
    }
}

/// The changes to a subgraph's operations.
#[derive(Default)]
pub struct Rewrite {
    /// By the places of arguments.
    renamed: Vec<(usize, Extent)>,
    narrowed: Vec<(usize, Touched)>,
    storage: Vec<Renaming>,
    /// Each with the step that it serves.
    copies: Vec<(u32, CopyBack)>,
    dropped: Vec<OperationId>,
    assumptions: Vec<Assumption>,
}

impl Rewrite {
    /// `None` if nothing is to be gained.
    pub fn find(context: &Context<'_>, room: Room) -> Option<Self> {
        let mut all = Self::default();
        all.search(context, &context.operations.items, room, true);
        (all.renamed.len() + all.narrowed.len() + all.dropped.len() > 0).then_some(all)
    }

    pub fn apply(mut self, operations: &mut Operations) {
        fn retain(items: &mut Vec<Item>, dropped: &[OperationId]) {
            items.retain_mut(|item| match item {
                Item::Operation(index) => dropped.binary_search(index).is_err(),
                Item::Tiled(_) => true,
                Item::Repeat(repeat) => {
                    retain(&mut repeat.items, dropped);
                    true
                }
            });
        }
        self.dropped.order();
        retain(&mut operations.items, &self.dropped);
        self.renamed.into_iter().for_each(|(argument, extent)| operations.arguments[argument] = extent);
        operations.narrowed = vec![None; if self.narrowed.is_empty() { 0 } else { operations.arguments.len() }];
        self.narrowed.into_iter().for_each(|(argument, touched)| operations.narrowed[argument] = Some(touched));
        self.copies.into_iter().for_each(|(step, it)| operations.copy(step, it.to, it.from));
        (operations.renamed, operations.dropped, operations.assumptions) =
            (self.storage, self.dropped, self.assumptions);
    }

    /// Looks at the items of the frame, or of a repeat's body.
    fn search(&mut self, context: &Context<'_>, items: &[Item], room: Room, is_frame: bool) {
        for item in items {
            if let Item::Repeat(repeat) = item {
                self.search(context, &repeat.items, room, false);
            }
        }
        if suspect::may_gain(context, items) {
            self.take(Trial::new(context, items, is_frame), room);
        }
    }

    /// Keeps as much of a trial as gains something.
    fn take(&mut self, mut trial: Trial<'_, '_>, room: Room) {
        let context = trial.context;
        let dead = (0..).zip(&trial.dead).filter(|(_, dead)| **dead);
        self.dropped.extend(dead.map(|(item, _)| trial.operation(item)));
        let mut is_rewritten: Vec<_> = trial.buffers.iter().map(|buffer| buffer.has_dead_stores).collect();
        if let Some(mut levels) = trial.levels_if_freed(room) {
            // Which buffers hold the levels up unless they are renamed.
            let is_wanted = |number: usize| {
                !trial.buffers[number].candidates.is_empty() && !trial.agrees(number, Precision::Guarded, &levels)
            };
            let wanted: Vec<_> = (0..is_rewritten.len()).filter(|&number| is_wanted(number)).collect();
            let mut copies = Vec::new();
            for (done, &number) in wanted.iter().enumerate() {
                let taken: u64 = if room == Room::Unlimited { 0 } else { self.storage.iter().map(|it| it.size).sum() };
                // A body leaves some for the rest of the frame.
                let sharers = (wanted.len() - done) as u64 + u64::from(!trial.is_frame);
                let room = if let Room::Bytes(all) = room { Some(all.saturating_sub(taken) / sharers) } else { None };
                let before = self.storage.len();
                trial.rename(number, room, &mut self.storage, &mut copies);
                is_rewritten[number] |= self.storage.len() > before;
            }
            let step = |copy: &CopyBack| context.operation(trial.operation(copy.item)).step;
            self.copies.extend(copies.into_iter().map(|copy| (step(&copy), copy)));
            if !wanted.is_empty() {
                levels = trial.levels(&trial.graph(None, Precision::Guarded)).0;
            }
            for number in 0..trial.buffers.len() {
                let enough = Precision::ALL[..3].iter().copied().find(|&it| trial.agrees(number, it, &levels));
                self.narrow(&trial, number, enough.unwrap_or(Precision::Guarded));
            }
        }
        for (buffer, _) in trial.buffers.iter().zip(is_rewritten).filter(|(_, is_rewritten)| *is_rewritten) {
            for access in &trial.accesses[buffer.accesses.clone()] {
                let Some(((operation, binding), footprint)) = access.argument.zip(access.footprint) else { continue };
                self.assume(context, operation, footprint.at(Precision::Guarded).1);
                self.assume(context, operation, &footprint.certain_preconditions);
                let argument = context.operation(operation).arguments + binding;
                self.renamed.extend(access.renamed.map(|extent| (argument, extent)));
            }
        }
    }

    fn narrow(&mut self, trial: &Trial<'_, '_>, buffer: usize, precision: Precision) {
        for access in trial.accesses[trial.buffers[buffer].accesses.clone()].iter().filter(|it| !trial.is_dead(it)) {
            let Some(((operation, binding), footprint)) = access.argument.zip(access.footprint) else { continue };
            let ((touched, preconditions), extent) = (footprint.at(precision), access.renamed.unwrap_or(access.extent));
            if !touched.extents(extent).eq([(extent, access.writes)]) {
                self.narrowed.push((trial.context.operation(operation).arguments + binding, touched.clone()));
                self.assume(trial.context, operation, preconditions);
            }
        }
    }

    fn assume(&mut self, context: &Context<'_>, operation: OperationId, preconditions: &Preconditions) {
        let arguments = context.arguments(operation);
        self.assumptions.extend(
            preconditions.iter().map(|&precondition| Assumption::new(arguments[precondition.binding], precondition)),
        );
    }
}

/// What a trial knows of a region.
struct Buffer {
    /// Its places among the accesses.
    accesses: Range<usize>,
    candidates: Vec<Candidate>,
    has_dead_stores: bool,
}

/// Some items, and all that could be done about their dependencies.
struct Trial<'c, 'a> {
    context: &'c Context<'a>,
    items: &'c [Item],
    is_frame: bool,
    /// Region by region, and in order within each.
    accesses: Vec<Access<'a>>,
    /// Their places, item by item.
    in_order: Vec<usize>,
    buffers: Vec<Buffer>,
    /// For each item, whether nothing can see what it writes.
    dead: Vec<bool>,
    /// For each item, a number that those it can share a launch with have too.
    kinds: Vec<Option<u32>>,
    dependencies: RefCell<Dependencies>,
}

impl<'c, 'a> Trial<'c, 'a> {
    fn new(context: &'c Context<'a>, items: &'c [Item], is_frame: bool) -> Self {
        let mut accesses = accesses_of(context, items);
        accesses.sort_unstable_by_key(|it| (it.extent.region, it.item, it.argument));
        let mut in_order = Vec::from_iter(0..accesses.len());
        in_order.order_by_key(|&place| (accesses[place].item, place));

        let mut downloads: Vec<_> = context.operations.downloads.iter().map(|download| download.from).collect();
        downloads.order_by_key(|from| from.region);
        let (mut all_webs, mut is_needed, mut start) = (Vec::new(), Vec::new(), 0);
        for own in accesses.chunk_by_mut(|a, b| a.extent.region == b.extent.region) {
            let region = own[0].extent.region;
            let seen = if is_frame && context.operations.scratch.find(region).is_some() {
                let rest = &downloads[downloads.partition_point(|from| from.region < region)..];
                let own = rest.iter().take_while(|from| from.region == region);
                own.fold(0..0, |all, from| hull(&all, &(from.offset..from.offset + from.size)))
            } else {
                0..u64::MAX
            };
            if own.iter().any(|access| access.writes) {
                let (webs, first_web) = (Webs::new(own, seen), is_needed.len());
                own.iter_mut().zip(&webs.of_access).for_each(|(access, web)| access.web = first_web + web);
                is_needed.extend(webs.list.iter().map(|web| !web.is_closed || !web.lasting.is_empty()));
                all_webs.push((start..start + own.len(), webs, first_web));
            }
            start += own.len();
        }
        // Nothing depends on a region that is only read.
        in_order.retain(|&place| {
            let later = all_webs.partition_point(|(places, ..)| places.end <= place);
            all_webs.get(later).is_some_and(|(places, ..)| places.contains(&place))
        });
        let dead = rename::find_dead(context, items, &accesses, &mut is_needed, &in_order);
        let buffer = |(places, webs, first_web): (Range<usize>, Webs, usize)| {
            let own = &accesses[places.clone()];
            Buffer {
                candidates: rename::candidates(context, own, (&webs, first_web), &dead, is_frame),
                has_dead_stores: own.iter().any(|access| access.writes && dead[access.item as usize]),
                accesses: places,
            }
        };
        let buffers: Vec<_> = all_webs.into_iter().map(buffer).collect();
        let kinds = kinds(context, &plain_tasks(context, items, &mut Lists::default()));
        Self { context, items, is_frame, accesses, in_order, buffers, dead, kinds, dependencies: RefCell::default() }
    }

    fn operation(&self, item: u32) -> OperationId {
        let Item::Operation(operation) = self.items[item as usize] else { unreachable!("a repeat stays as it is") };
        operation
    }

    fn is_dead(&self, access: &Access<'_>) -> bool {
        self.dead[access.item as usize]
    }

    fn rename(&mut self, buffer: usize, room: Option<u64>, storage: &mut Vec<Renaming>, copies: &mut Vec<CopyBack>) {
        let Buffer { accesses, candidates, .. } = &self.buffers[buffer];
        rename::assign(
            self.context,
            &mut self.accesses[accesses.clone()],
            candidates,
            &self.dead,
            room,
            storage,
            copies,
        );
    }

    /// The dependencies that come from one buffer, or from all.
    fn graph(&self, buffer: Option<usize>, precision: Precision) -> Dag {
        let places = buffer.map(|buffer| Vec::from_iter(self.buffers[buffer].accesses.clone()));
        let (places, access) = (places.as_ref().unwrap_or(&self.in_order), |&place: &usize| &self.accesses[place]);
        let by_item = places.chunk_by(|a, b| access(a).item == access(b).item);
        self.dependencies.borrow_mut().of_each(by_item.filter(|own| !self.is_dead(access(&own[0]))), |own, extents| {
            own.iter().for_each(|place| access(place).add_extents(precision, extents));
            access(&own[0]).item
        })
    }

    /// The items' levels if everything is renamed and narrowed, provided that this saves launches or levels.
    fn levels_if_freed(&mut self, room: Room) -> Option<Vec<u32>> {
        let (before, mut storage, mut copies) = (self.graph(None, Precision::Bound), Vec::new(), Vec::new());
        if room == Room::Bytes(0) {
            self.buffers.iter_mut().for_each(|buffer| buffer.candidates.clear());
        }
        (0..self.buffers.len()).for_each(|buffer| self.rename(buffer, None, &mut storage, &mut copies));
        let after = self.graph(None, Precision::Guarded);
        self.accesses.iter_mut().for_each(|access| access.renamed = None);

        let (levels, launches) = self.levels(&after);
        let gains = || {
            let ((old_levels, old_launches), copy) = (self.levels(&before), usize::from(!copies.is_empty()));
            let [old_depth, depth] = [&old_levels, &levels].map(|all| all.iter().max().map_or(0, |&it| it as usize));
            let saves = |old: usize, new: usize, one_in| old.saturating_sub(new + copy) * one_in >= old;
            saves(old_launches, launches, LEAST_GAIN) || saves(old_depth, depth, LEAST_SHORTENING)
        };
        (self.context.options.eager || gains()).then_some(levels)
    }

    /// The level of each item if a graph is batched, and the number of launches.
    fn levels(&self, dag: &Dag) -> (Vec<u32>, usize) {
        let (mut of_node, mut of_item, mut launches) = (vec![0; dag.len()], vec![0; self.items.len()], 0);
        for batch in batches(&self.context.device.model, dag, &self.kinds).iter() {
            let below = batch.iter().flat_map(|&node| dag.before(node)).map(|&it| of_node[it as usize]).max();
            let is_launch = dag.items[batch[0] as usize].is_some();
            let level = below.unwrap_or(0) + u32::from(is_launch);
            for &node in batch {
                of_node[node as usize] = level;
                dag.items[node as usize].iter().for_each(|&item| of_item[item as usize] = level);
            }
            launches += usize::from(is_launch);
        }
        (of_item, launches)
    }

    /// Whether each dependency through a buffer leads to a higher level.
    fn agrees(&self, buffer: usize, precision: Precision, levels: &[u32]) -> bool {
        let (dag, mut reached) = (self.graph(Some(buffer), precision), Vec::new());
        (0..).zip(&dag.items).all(|(node, item)| {
            let below = dag.before(node).iter().map(|&earlier| reached[earlier as usize]).max().unwrap_or(0);
            let level = item.map(|item| levels[item as usize]);
            reached.push(level.unwrap_or(below));
            level.is_none_or(|level| level > below)
        })
    }
}

fn accesses_of<'a>(context: &Context<'a>, items: &[Item]) -> Vec<Access<'a>> {
    let (mut all, mut extents) = (Vec::new(), Vec::new());
    for (item, what) in (0..).zip(items) {
        let opaque =
            |(extent, writes)| Access { item, extent, writes, argument: None, footprint: None, web: 0, renamed: None };
        let &Item::Operation(index) = what else {
            context.operations.accesses(what, &mut extents);
            all.extend(extents.iter().copied().map(opaque));
            continue;
        };
        let (operation, footprints) = (context.operation(index), Footprint::all(context, index));
        for (binding, (&extent, layout)) in context.arguments(index).iter().zip(&operation.kernel.bindings).enumerate()
        {
            let (argument, footprint) = (Some((index, binding)), Some(&footprints[binding]));
            match extent.region {
                _ if extent.size == 0 || !layout.reads && !layout.writes => {}
                Region::Constants | Region::Output => {}
                // Only an image can be sampled, so none is renamed.
                Region::Buffer(_) if context.operations.image(extent.region).is_none() => {
                    all.push(Access { argument, footprint, ..opaque((extent, layout.writes)) })
                }
                _ => all.push(opaque((extent, layout.writes))),
            }
        }
        let counts = operation.indirect.iter().flat_map(|it| [it.counts].into_iter().chain(it.grid));
        all.extend(counts.map(|extent| opaque((extent, false))));
    }
    all
}
