//! A pool's buffers and plans, in the order in which they are evicted: the least recently used first.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::storage::Storage;
use crate::order::Order;

/// A plan, as eviction sees it: it keeps its buffers from moving until it gives up its own device memory.
pub trait Evictable: Send + Sync {
    /// When it was last submitted, by the clock of its pool's [`Lru`].
    fn used(&self) -> &AtomicU64;

    fn buffers(&self) -> &[Arc<Storage>];

    /// Gives up its memory if any of that is on a device, and tells whether it was.
    fn evict(&self, device: usize) -> bool;
}

/// What is to be evicted next.
pub enum Victim {
    Plan(Arc<dyn Evictable>),
    Buffer(Arc<Storage>),
}

enum Entry {
    Plan(Weak<dyn Evictable>),
    Buffer(Weak<Storage>),
}

impl Entry {
    fn is_alive(&self) -> bool {
        match self {
            Self::Plan(plan) => plan.strong_count() > 0,
            Self::Buffer(buffer) => buffer.strong_count() > 0,
        }
    }

    fn plan(&self) -> Option<Arc<dyn Evictable>> {
        if let Self::Plan(plan) = self { plan.upgrade() } else { None }
    }

    fn buffer(&self) -> Option<Arc<Storage>> {
        if let Self::Buffer(buffer) = self { buffer.upgrade() } else { None }
    }
}

#[derive(Default)]
pub struct Lru {
    all: Vec<Entry>,
    clock: u64,
    /// What may be evicted from one device, with the time of its last use when it was ranked. The coldest is last.
    ranked: Vec<(u64, Entry)>,
    ranked_for: usize,
}

impl Lru {
    pub fn add_buffer(&mut self, storage: &Arc<Storage>) {
        self.add(Entry::Buffer(Arc::downgrade(storage)));
    }

    pub fn add_plan(&mut self, plan: &Arc<impl Evictable + 'static>) {
        self.touch(plan.used());
        self.add(Entry::Plan(Arc::downgrade(plan) as Weak<dyn Evictable>));
    }

    fn add(&mut self, entry: Entry) {
        if self.all.len() == self.all.capacity() {
            self.all.retain(Entry::is_alive);
            // With as much room again, the next sweep is as far off as this one was long.
            self.all.reserve(self.all.len() + 1);
        }
        self.all.push(entry);
    }

    pub fn buffers(&self) -> impl Iterator<Item = Arc<Storage>> {
        self.all.iter().filter_map(Entry::buffer)
    }

    pub fn plans(&self) -> impl Iterator<Item = Arc<dyn Evictable>> {
        self.all.iter().filter_map(Entry::plan)
    }

    /// Sets the time at which a buffer or a plan was last `used` to now.
    pub fn touch(&mut self, used: &AtomicU64) {
        self.clock += 1;
        used.store(self.clock, Relaxed);
    }

    /// Lists everything by its last use. A buffer is as warm as the plans that use it, and is evicted after them.
    pub(super) fn rank(&mut self, device: usize) {
        self.ranked.clear();
        self.ranked_for = device;
        for plan in self.all.iter().filter_map(Entry::plan) {
            let used = plan.used().load(Relaxed);
            plan.buffers().iter().for_each(|storage| _ = storage.used.fetch_max(used, Relaxed));
            self.ranked.push((used, Entry::Plan(Arc::downgrade(&plan))));
        }
        for buffer in self.all.iter().filter_map(Entry::buffer) {
            self.ranked.push((buffer.used.load(Relaxed), Entry::Buffer(Arc::downgrade(&buffer))));
        }
        self.ranked.order_in_place(|(used, it)| Reverse((*used, matches!(it, Entry::Buffer(_)))));
    }

    /// Takes the coldest thing that may move and has not been used since it was ranked for this device.
    pub(super) fn next_victim(&mut self, device: usize) -> Option<Victim> {
        while let Some((used, entry)) = self.ranked.pop().filter(|_| self.ranked_for == device) {
            let plan = entry.plan().filter(|it| it.used().load(Relaxed) == used);
            let buffer = entry.buffer().filter(|it| it.used.load(Relaxed) == used && !it.is_shared);
            if let Some(victim) = plan.map(Victim::Plan).or(buffer.map(Victim::Buffer)) {
                return Some(victim);
            }
        }
        None
    }
}
