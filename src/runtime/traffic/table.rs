//! Device memory for the table that one submission's scatter or gather reads. The queue is in order, so one serves all.

use crate::backend::Heap;
use crate::error::Result;
use crate::runtime::build::encode::Place;
use crate::runtime::device::OpenDevice;

const SMALLEST: u64 = 16 << 10;
/// A larger table is not kept.
pub const LARGEST_KEPT: u64 = 1 << 20;

#[derive(Default)]
pub struct Table(Option<Heap>);

impl Table {
    /// A heap of at least `size` bytes.
    pub fn fit(&mut self, device: &OpenDevice, size: u64) -> Result<Heap> {
        if let Some(heap) = self.0.as_ref().filter(|heap| heap.size >= size) {
            return Ok(heap.clone());
        }
        let is_kept = size <= LARGEST_KEPT;
        let heap = device.driver.allocate(if is_kept {
            size.next_power_of_two().max(SMALLEST)
        } else {
            size.next_multiple_of(256)
        })?;
        self.0 = is_kept.then(|| heap.clone()).or(self.0.take());
        Ok(heap)
    }
}

/// Bytes of a heap.
pub fn place(heap: &Heap, offset: u64, size: u64) -> Place<'_> {
    Place { heap: Some(heap), base: 0, offset, size }
}
