//! The replicas that a frame uses on one device. While a set lasts they are neither moved nor freed.

use std::ops::Range;
use std::sync::Arc;

use super::allocator::Allocator;
use super::manager::Residency;
use super::replicas::Replica;
use super::storage::Storage;
use crate::backend::Heap;
use crate::error::{Result, bail};
use crate::order::Order;
use crate::plan::Span;
use crate::runtime::device::{OpenDevice, block_size};

/// The lists go by the numbers that the frame gives its buffers.
pub struct ResidencySet {
    pub device: usize,
    replicas: Vec<Option<Arc<Replica>>>,
    /// What the planner is told of each replica: its heap, and the bytes that it has room for.
    pub heaps: Vec<usize>,
    pub held: Vec<Range<u64>>,
    /// Under `Windows`, the heap in which each parameter's ranges must lie. It may end early.
    pub homes: Vec<Option<Heap>>,
}

/// Refuses a frame whose `spans`, one for each of its `buffers`, are by themselves over a device's budget.
pub fn check_budget(device: &OpenDevice, buffers: &[Arc<Storage>], spans: &[Span]) -> Result<()> {
    let Some(budget) = device.arenas.usage().budget else { return Ok(()) };
    let counted = spans.iter().filter(|span| !buffers[span.buffer as usize].is_wrapped());
    let total =
        counted.fold(0u64, |sum, it| sum.saturating_add(block_size(buffers[it.buffer as usize].footprint(it.size))));
    if total > budget {
        bail!(
            Memory,
            "its buffers take {total} bytes on {}, and the budget is {budget}; use several plans, or raise the budget",
            device.info()
        );
    }
    Ok(())
}

impl ResidencySet {
    /// Makes `spans` of a frame's `buffers` resident, at most one of each. `replica_for` finds room for a span.
    pub fn new(
        allocator: Allocator<'_>,
        device: usize,
        buffers: &[Arc<Storage>],
        mut spans: Vec<Span>,
        replica_for: impl Fn(&mut Residency, &Storage, Span) -> Result<Arc<Replica>>,
    ) -> Result<Self> {
        let count = buffers.len();
        let mut set = Self {
            device,
            replicas: vec![None; count],
            heaps: vec![0; count],
            held: vec![0..0; count],
            homes: Vec::new(),
        };
        if allocator.devices[device].arenas.usage().budget.is_some() {
            // Large buffers go first, since an arena takes what room there is.
            spans.order_by_key(|span| std::cmp::Reverse(span.size));
        }
        let mut residency = allocator.lock();
        for span in spans {
            set.insert(span.buffer, replica_for(&mut residency, &buffers[span.buffer as usize], span)?);
        }
        Ok(set)
    }

    pub fn insert(&mut self, buffer: u32, replica: Arc<Replica>) {
        let buffer = buffer as usize;
        (self.heaps[buffer], self.held[buffer]) = (replica.block.heap.raw.id(), replica.bytes.clone());
        self.replicas[buffer] = Some(replica);
    }

    /// Adds a buffer of a size that stands for a parameter, and so has no replica.
    pub fn insert_parameter(&mut self, buffer: u32, size: u64, home: Option<Heap>) {
        let buffer = buffer as usize;
        self.homes.resize(self.heaps.len(), None);
        (self.heaps[buffer], self.held[buffer]) = (home.as_ref().map_or(0, |heap| heap.raw.id()), 0..size);
        self.homes[buffer] = home;
    }

    pub fn contains(&self, buffer: u32) -> bool {
        self.replicas[buffer as usize].is_some()
    }

    pub fn replica(&self, buffer: u32) -> &Arc<Replica> {
        self.replicas[buffer as usize].as_ref().expect("steps are linked only where their buffers are resident")
    }

    pub fn is_empty(&self) -> bool {
        self.replicas.iter().all(Option::is_none)
    }
}
