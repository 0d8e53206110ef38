//! Host allocations whose size the caller controls. When one fails the call is refused, and the process lives.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash};

use crate::error::{Error, Result, error};

/// The error for `count` elements of `T`, which were wanted for `what`.
pub fn out_of_memory<T>(count: u128, what: &str) -> Error {
    let bytes = count * size_of::<T>() as u128;
    error!(Memory, "cannot reserve {bytes} bytes of host memory for {what}; free some, or pass less in one call")
}

/// A collection that can grow ahead of need.
pub trait Reserve {
    /// Makes sure that `more` elements can be added without allocating. `what` names them if memory runs out.
    fn room_for(&mut self, more: usize, what: &str) -> Result<()>;
}

impl<T> Reserve for Vec<T> {
    fn room_for(&mut self, more: usize, what: &str) -> Result<()> {
        self.try_reserve(more).map_err(|_| out_of_memory::<T>(self.len() as u128 + more as u128, what))
    }
}

impl<T> Reserve for VecDeque<T> {
    fn room_for(&mut self, more: usize, what: &str) -> Result<()> {
        self.try_reserve(more).map_err(|_| out_of_memory::<T>(self.len() as u128 + more as u128, what))
    }
}

impl<K: Eq + Hash, V, S: BuildHasher> Reserve for HashMap<K, V, S> {
    fn room_for(&mut self, more: usize, what: &str) -> Result<()> {
        self.try_reserve(more).map_err(|_| out_of_memory::<(K, V)>(self.len() as u128 + more as u128, what))
    }
}

/// Makes `list` hold `length` copies of `value`.
pub fn refill<T: Clone>(list: &mut Vec<T>, length: usize, value: T, what: &str) -> Result<()> {
    list.clear();
    list.room_for(length, what)?;
    list.resize(length, value);
    Ok(())
}

/// For code that changes nothing outside itself: unwinds to the nearest `catching`, which returns the error.
pub fn or_unwind<T>(outcome: Result<T>) -> T {
    outcome.unwrap_or_else(|fault| std::panic::resume_unwind(Box::new(fault)))
}
