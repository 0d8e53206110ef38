//! Union-find, with path halving.

use crate::reserve::list_of;

pub struct DisjointSets(Vec<u32>);

impl DisjointSets {
    /// `count` sets of one member each, or else an unwinding.
    pub fn new(count: usize) -> Self {
        Self(list_of(0..count as u32, "the sets of steps"))
    }

    /// The lowest member of the set that holds `member`.
    pub fn find(&mut self, mut member: u32) -> u32 {
        while self.0[member as usize] != member {
            self.0[member as usize] = self.0[self.0[member as usize] as usize];
            member = self.0[member as usize];
        }
        member
    }

    pub fn unite(&mut self, a: u32, b: u32) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b) as usize] = a.min(b);
    }
}
