//! Gives scratch buffers memory, and adds the launches that zero it.
//!
//! The launches are taken in order. A buffer that one of them is the first to use takes over the *slot* of a buffer
//! whose users all come before that launch anyway, or else gets a new one. A slot is as large as its largest tenant.

use std::collections::BTreeSet;

use super::ScratchBuffer;
use crate::kernel::{FILL, Form, Recipe, Target};
use crate::order::Order;
use crate::plan::batch::LARGEST_BATCH;
use crate::plan::dag::Groups;
use crate::plan::memo::Kind;
use crate::plan::operations::{Extent, OperationId, Region};
use crate::plan::recording::Span;
use crate::plan::schedule::{Launch, Node, Schedule, Work};
use crate::plan::windows::window_start;

/// A smaller buffer that must be zeroed is zeroed at the start of the run, with all others of its like. Waiting for
/// its first use would let it take over a slot, but cost a launch.
const WORTH_A_LAUNCH: u64 = 256 << 10;
/// The most edges that are followed in search of a launch's ancestors.
const SEARCH_BUDGET: usize = 2048;
/// How many of a buffer's latest users a new one is compared with.
const RECENT_USERS: usize = 8;
/// How many free slots may be looked at for each buffer, on average. After that a launch looks at no more of each
/// ancestor's than it has new buffers.
const LOOKS_PER_BUFFER: usize = 64;

/// Where a scratch buffer is in the scratch memory.
#[derive(Clone, Copy, Debug)]
pub struct ScratchPlace {
    /// Where its bank starts. Its windows count from there.
    pub bank: u64,
    pub offset: u64,
}

#[derive(Debug, Default)]
pub struct ScratchMemory {
    pub size: u64,
    /// How many operations zero it. They are the last in the list, and are no items.
    pub fills: usize,
    /// By the buffers' numbers. One that no launch keeps in memory has none.
    places: Vec<Option<ScratchPlace>>,
}

impl ScratchMemory {
    pub fn place(&self, buffer: u32) -> Option<ScratchPlace> {
        *self.places.get(buffer as usize)?
    }
}

struct Slot {
    /// The bank whose buffers can have it, or `None` for the large ones.
    bank: Option<u32>,
    size: u64,
    /// The nodes that use its tenant, rising, but for some that another of them comes after.
    users: Vec<u32>,
    /// What each node that uses its tenant must come after.
    gate: Vec<u32>,
}

struct Placer<'a> {
    schedule: &'a mut Schedule,
    target: &'a Target,
    zeros: &'a [Span],
    slots: Vec<Slot>,
    slot_of: Vec<Option<u32>>,
    /// For each of the new nodes, the free slots whose first listed user it is. The nodes before `first_free` have none.
    freed: Vec<Vec<u32>>,
    first_free: usize,
    looks_left: usize,
    /// For each of the new nodes, the last search that found it.
    marks: Vec<u32>,
    searches: u32,
}

/// Places the scratch buffers that the launches keep in memory, and zeroes `zeros`, which are sorted, in them.
pub fn place_scratch(schedule: &mut Schedule, zeros: &[Span], target: &Target) {
    let count = schedule.operations.scratch.all.len();
    if count == 0 {
        return;
    }
    let (old, mut used, mut own) = (std::mem::take(&mut schedule.nodes), Groups::default(), Vec::new());
    // For each buffer, the step of its first use, and the node of its last.
    let (mut first_step, mut last) = (vec![None; count], vec![0; count]);
    for (index, node) in old.iter().enumerate() {
        own.clear();
        visit_regions(schedule, &node.work, &mut |region, step| {
            if let Some(buffer) = schedule.operations.scratch.number(region) {
                first_step[buffer as usize].get_or_insert(step);
                last[buffer as usize] = index;
                own.push(buffer);
            }
        });
        own.order();
        own.dedup();
        used.push(&own);
    }
    // Downloads follow the last launch.
    own.clear();
    for download in &schedule.operations.downloads {
        let Some(buffer) = schedule.operations.scratch.number(download.from.region) else { continue };
        own.extend(first_step[buffer as usize].is_none().then_some(buffer));
        first_step[buffer as usize].get_or_insert(download.step);
        last[buffer as usize] = usize::MAX;
    }

    let (slots, freed, marks) = Default::default();
    let (slot_of, looks_left) = (vec![None; count], LOOKS_PER_BUFFER * count);
    let mut placer =
        Placer { schedule, target, zeros, slots, slot_of, freed, first_free: 0, looks_left, marks, searches: 0 };
    let is_early = |&buffer: &u32| {
        let is_small = placer.buffer(buffer).size < WORTH_A_LAUNCH;
        is_small && !placer.zeros_of(buffer).is_empty()
    };
    own.extend((0..count as u32).filter(|&buffer| first_step[buffer as usize].is_some()).filter(is_early));
    own.order();
    own.dedup();
    placer.move_in(&mut own, &[], &[], &first_step);

    let mut renumbered = Vec::<u32>::with_capacity(old.len());
    for (index, (mut node, buffers)) in old.into_iter().zip(used.iter()).enumerate() {
        node.after.iter_mut().for_each(|earlier| *earlier = renumbered[*earlier as usize]);
        renumbered.push(placer.add(node, buffers, &first_step));
        buffers.iter().filter(|&&buffer| last[buffer as usize] == index).for_each(|&buffer| placer.free(buffer));
    }
    placer.finish();
}

/// Calls `visit` with each region that some work reaches in memory, and with a step that does.
fn visit_regions(schedule: &Schedule, work: &Work, visit: &mut dyn FnMut(Region, u32)) {
    let launch = match work {
        Work::Join => return,
        Work::Launch(launch) => launch,
        Work::Repeat(repeat) => {
            repeat.nodes.iter().for_each(|node| visit_regions(schedule, &node.work, visit));
            &repeat.latch
        }
    };
    for task in schedule.tasks(launch) {
        let step = schedule.operations.list[task.operations()[0]].step;
        let memrefs =
            launch.recipe.body.memrefs.iter().zip(task.memrefs()).filter(|(memref, _)| memref.location.is_in_memory());
        memrefs
            .map(|(_, extent)| extent)
            .chain(task.indirect().map(|it| it.counts))
            .for_each(|it| visit(it.region, step));
    }
}

impl<'a> Placer<'a> {
    fn buffer(&self, buffer: u32) -> ScratchBuffer {
        self.schedule.operations.scratch.all[buffer as usize].expect("only scratch buffers are placed")
    }

    fn zeros_of(&self, buffer: u32) -> &'a [Span] {
        let rest = &self.zeros[self.zeros.partition_point(|span| span.buffer < buffer)..];
        &rest[..rest.partition_point(|span| span.buffer == buffer)]
    }

    fn push(&mut self, node: Node) -> u32 {
        self.schedule.nodes.push(node);
        self.freed.push(Vec::new());
        self.marks.push(0);
        self.marks.len() as u32 - 1
    }

    /// Marks and lists `after`, and those of their ancestors from `oldest` on that a short search finds.
    fn search(&mut self, after: &[u32], oldest: u32) -> Vec<u32> {
        self.searches += 1;
        let (mut found, mut next, mut budget) = (Vec::new(), 0, SEARCH_BUDGET + after.len());
        let mut edges = after;
        loop {
            for &node in edges.iter().take(budget).filter(|&&node| node >= oldest) {
                if std::mem::replace(&mut self.marks[node as usize], self.searches) != self.searches {
                    found.push(node);
                }
            }
            budget = budget.saturating_sub(edges.len());
            let Some(&node) = found.get(next).filter(|_| budget > 0) else { return found };
            (edges, next) = (&self.schedule.nodes[node as usize].after, next + 1);
        }
    }

    /// Adds a node that uses some buffers, and gives its new number.
    fn add(&mut self, mut node: Node, buffers: &[u32], first_step: &[Option<u32>]) -> u32 {
        if buffers.is_empty() {
            return self.push(node);
        }
        self.first_free += self.freed[self.first_free..].iter().take_while(|slots| slots.is_empty()).count();
        let mut new: Vec<_> = buffers.iter().copied().filter(|&it| self.slot_of[it as usize].is_none()).collect();
        let held =
            buffers.iter().filter_map(|&buffer| self.slot_of[buffer as usize]).map(|it| &self.slots[it as usize]);
        let of_interest = |slot: &Slot| match slot.users.len() {
            0 => slot.gate.iter().copied().min(),
            count => Some(slot.users[count.saturating_sub(RECENT_USERS)]),
        };
        let oldest = held.filter_map(of_interest).chain((!new.is_empty()).then_some(self.first_free as u32)).min();
        let ancestors = self.search(&node.after, oldest.unwrap_or(u32::MAX));
        self.move_in(&mut new, &node.after, &ancestors, first_step);

        let number = self.marks.len() as u32;
        let is_marked = |node: u32| self.marks[node as usize] == self.searches;
        for slot in buffers.iter().filter_map(|&buffer| self.slot_of[buffer as usize]) {
            let Slot { users, gate, .. } = &mut self.slots[slot as usize];
            let (count, mut at) = (users.len(), users.len().saturating_sub(RECENT_USERS));
            while let Some(&user) = users.get(at) {
                if is_marked(user) { _ = users.remove(at) } else { at += 1 }
            }
            // A node that follows another user has passed the gate with it.
            if users.len() == count {
                node.after.extend(gate.iter().copied().filter(|&earlier| !is_marked(earlier)));
            }
            users.push(number);
        }
        node.after.sort_unstable();
        node.after.dedup();
        self.push(node)
    }

    /// Gives slots to buffers that are first used after some nodes, whose `ancestors` are marked, and zeroes them.
    fn move_in(&mut self, buffers: &mut [u32], after: &[u32], ancestors: &[u32], first_step: &[Option<u32>]) {
        if buffers.is_empty() {
            return;
        }
        let (mut free, most) = (BTreeSet::new(), if self.looks_left > 0 { usize::MAX } else { buffers.len() });
        for &number in ancestors.iter().flat_map(|&node| self.freed[node as usize].iter().rev().take(most)) {
            let Slot { bank, size, ref users, .. } = self.slots[number as usize];
            if users.iter().rev().all(|&user| self.marks[user as usize] == self.searches) {
                free.insert((bank, size, number));
            }
            self.looks_left = self.looks_left.saturating_sub(1);
        }
        buffers.order_by_key(|&buffer| (std::cmp::Reverse(self.buffer(buffer).size), buffer));
        let mut fills = Vec::new();
        for &buffer in &*buffers {
            let ScratchBuffer { size, bank: own, is_large, .. } = self.buffer(buffer);
            // The smallest slot that is large enough, or else the largest.
            let bank = (!is_large).then_some(own);
            let fitting = free.range((bank, size, 0)..=(bank, u64::MAX, u32::MAX)).next();
            let taken = fitting.or_else(|| free.range((bank, 0, 0)..(bank, size, 0)).next_back()).copied();
            let number = taken.filter(|taken| free.remove(taken)).map_or(self.slots.len() as u32, |taken| taken.2);
            if taken.is_none() {
                self.slots.push(Slot { bank, size, users: Vec::new(), gate: Vec::new() });
            }
            let slot = &mut self.slots[number as usize];
            (slot.size, slot.gate) = (slot.size.max(size), std::mem::take(&mut slot.users));
            // Both lists stand for the last tenant's users, and every new user may get a copy.
            if slot.gate.len() > after.len() {
                slot.gate = after.to_vec();
            }
            self.slot_of[buffer as usize] = Some(number);

            for &Span { offset, size, .. } in self.zeros_of(buffer) {
                let (operations, region) = (&mut self.schedule.operations, Region::Buffer(buffer));
                let (first, items) = (operations.list.len(), operations.items.len());
                operations.fill(first_step[buffer as usize].unwrap_or(0), Extent { region, offset, size }, 0);
                operations.items.truncate(items);
                let fill = |index: usize| {
                    let to = operations.arguments_of(&operations.list[index])[1];
                    ((own, window_start(to.offset, to.size, self.target)), OperationId::new(index), number)
                };
                fills.extend((first..operations.list.len()).map(fill));
            }
        }
        for &node in ancestors {
            let (freed, is_taken) =
                (&mut self.freed[node as usize], |slot: &mut u32| self.slots[*slot as usize].users.is_empty());
            freed.extract_if(freed.len().saturating_sub(most).., is_taken).for_each(drop);
        }

        fills.order();
        self.schedule.scratch.fills += fills.len();
        let first_fill = self.marks.len() as u32;
        for batch in fills.chunk_by(|a, b| a.0 == b.0).flat_map(|window| window.chunks(LARGEST_BATCH)) {
            let Schedule { operations, lists, .. } = &mut *self.schedule;
            let task = |&(_, index, _): &(_, OperationId, _)| {
                lists.plain(index, &operations.list[index], Kind::default(), true)
            };
            let tasks: Vec<_> = batch.iter().map(task).collect();
            let launch = Launch::new(Recipe::plain(&FILL, Form::Batch), tasks, lists, operations);
            let node = self.push(Node::new(Work::Launch(launch), after));
            for &(_, _, slot) in batch {
                // The launch comes after the last tenant's users, so it stands for them.
                let gate = &mut self.slots[slot as usize].gate;
                gate.retain(|&earlier| earlier >= first_fill && earlier != node);
                gate.push(node);
            }
        }
    }

    fn free(&mut self, buffer: u32) {
        let slot = self.slot_of[buffer as usize].expect("a buffer that has been used has a slot");
        let first = self.slots[slot as usize].users[0] as usize;
        self.freed[first].push(slot);
        self.first_free = self.first_free.min(first);
    }

    /// Lays the slots end to end, bank by bank.
    fn finish(self) {
        let mut order = Vec::from_iter(0..self.slots.len());
        order.order_by_key(|&slot| (self.slots[slot].bank, slot));
        let (mut places, mut size) = (vec![None; self.slots.len()], 0u64);
        for bank in order.chunk_by(|&a, &b| self.slots[a].bank.is_some() && self.slots[a].bank == self.slots[b].bank) {
            let start = size;
            for &slot in bank {
                places[slot] = Some(ScratchPlace { bank: start, offset: size });
                size = size.saturating_add(self.slots[slot].size);
            }
        }
        let places: Vec<_> = self.slot_of.iter().map(|slot| places[(*slot)? as usize]).collect();
        self.schedule.scratch = ScratchMemory { size, places, ..self.schedule.scratch };
    }
}
