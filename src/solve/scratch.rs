//! Working memory: reserved fallibly, and kept by each thread so that a warm call allocates nothing.

use std::cell::Cell;
use std::thread::LocalKey;

use crate::error::Result;
use crate::reserve::out_of_memory;

/// The most bytes that a thread keeps for one planner. A million items fit in it.
const MOST_KEPT: usize = 64 << 20;

/// A planner's working memory.
pub trait Scratch: Default + 'static {
    fn bytes(&self) -> usize;
}

/// Lends this thread's scratch to `work`. While a thread ends, that may be a new one each time.
pub fn with_scratch<S: Scratch, T>(kept: &'static LocalKey<Cell<S>>, work: impl FnOnce(&mut S) -> T) -> T {
    let mut scratch = kept.try_with(Cell::take).unwrap_or_default();
    let result = work(&mut scratch);
    if scratch.bytes() <= MOST_KEPT {
        _ = kept.try_with(|kept| kept.set(scratch));
    }
    result
}

/// An array that only grows.
#[derive(Default)]
pub struct Array<T>(Vec<T>);

impl<T: Copy + Default> Array<T> {
    /// Room for `count` elements, which hold whatever was last put there. `what` names them if memory runs out.
    pub fn take(&mut self, count: usize, what: &str) -> Result<&mut [T]> {
        if count > self.0.len() {
            // Doubling spares a slowly growing input an allocation in each call. Large arrays take only what they need.
            let length = count.max((2 * self.0.len()).min(1 << 16));
            self.0 = Vec::new();
            self.0.try_reserve_exact(length).map_err(|_| out_of_memory::<T>(length as u128, what))?;
            self.0.resize(length, T::default());
        }
        Ok(&mut self.0[..count])
    }

    /// Room for `count` elements, each set to `value`.
    pub fn filled(&mut self, count: usize, value: T, what: &str) -> Result<&mut [T]> {
        let elements = self.take(count, what)?;
        elements.fill(value);
        Ok(elements)
    }

    /// Room for a table that is too large for a caller's stack.
    pub fn table<const N: usize>(&mut self, what: &str) -> Result<&mut [T; N]> {
        Ok(&mut self.take(N, what)?.as_chunks_mut().0[0])
    }

    /// All the room that has been taken so far.
    pub fn reserved(&mut self) -> &mut [T] {
        &mut self.0
    }

    pub fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<T>()
    }
}
