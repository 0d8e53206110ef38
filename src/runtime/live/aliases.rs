//! Finds the parameters whose ranges *clash*: they overlap another range of the frame, and one of the two is written.
//!
//! The planner takes a parameter that varies to be a buffer of its own, so one that clashes has to be fixed. Only the buffers
//! that a change has touched, and those that had an overlap before, are looked at.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::template::{Template, Value};
use crate::order::Order;

/// For each buffer by its address, the frame's buffers that are in it or stand for parameters that are.
#[derive(Clone, Default)]
pub struct Aliases {
    users: FxHashMap<usize, SmallVec<[u32; 4]>>,
    suspects: Vec<usize>,
    /// The ranges in one buffer, each with whether it is written and its user.
    ranges: Vec<(u64, u64, bool, u32)>,
    /// The parameters that clash, as of the last [`Self::look`].
    pub clashes: Vec<usize>,
}

impl Aliases {
    pub fn new(template: &Template, values: &[Value]) -> Self {
        let mut all = Self::default();
        for (buffer, storage) in (0..).zip(&template.frame.buffers).filter(|_| !values.is_empty()) {
            let address = template.parameter_at(buffer).map_or(Arc::as_ptr(storage).addr(), |it| values[it].key().0);
            all.moved(buffer, [0, address]);
        }
        all
    }

    /// Notes that a user has a new range, and the addresses of its old buffer and of its new one. Zero is none.
    #[inline]
    pub fn moved(&mut self, user: u32, [from, to]: [usize; 2]) {
        if let Some(users) = self.users.get_mut(&from).filter(|_| from != to) {
            users.retain(|other| *other != user);
            if users.is_empty() {
                self.users.remove(&from);
            }
        }
        if to != 0 {
            let users = self.users.entry(to).or_default();
            users.extend((from != to).then_some(user));
            if users.len() > 1 && self.suspects.last() != Some(&to) {
                self.suspects.push(to);
            }
        }
    }

    /// Brings [`Self::clashes`] up to date. A range does not count while `is_used` says that no step which names it runs.
    pub fn look(&mut self, template: &Template, values: &[Value], is_used: impl Fn(u32) -> bool) {
        let Self { users, suspects, ranges, clashes } = self;
        clashes.clear();
        suspects.sort_unstable();
        suspects.dedup();
        suspects.retain(|address| {
            let range = |&user: &u32| {
                let usage = &template.usages[user as usize];
                let own = usage.bytes.map(|named| named.offset..named.end())?;
                let bytes = template.parameter_at(user).map_or(own, |it| values[it].bytes());
                // A store to half of a word may rewrite the other half.
                (!bytes.is_empty()).then(|| (bytes.start & !3, bytes.end.next_multiple_of(4), usage.is_written, user))
            };
            ranges.clear();
            ranges.extend(users.get(address).into_iter().flatten().filter_map(range));
            ranges.order_in_place(|it| *it);
            if overlapping(ranges).next().is_none() {
                return false;
            }
            ranges.retain(|it| is_used(it.3));
            clashes.extend(overlapping(ranges).filter_map(|user| template.parameter_at(user)));
            true
        });
    }
}

/// The users of those of some sorted ranges that overlap another where either is written. One may come several times.
fn overlapping(ranges: &[(u64, u64, bool, u32)]) -> impl Iterator<Item = u32> {
    // Going up, the furthest ends of all earlier ranges and of the written ones. Going down, the nearest starts.
    let up = ranges.iter().scan([0; 2], |ends, &(start, end, is_written, user)| {
        let found = (start < ends[usize::from(!is_written)]).then_some(user);
        *ends = [ends[0].max(end), if is_written { ends[1].max(end) } else { ends[1] }];
        Some(found)
    });
    let down = ranges.iter().rev().scan([u64::MAX; 2], |starts, &(start, end, is_written, user)| {
        let found = (end > starts[usize::from(!is_written)]).then_some(user);
        *starts = [start, if is_written { start } else { starts[1] }];
        Some(found)
    });
    up.chain(down).flatten()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_sweep_finds_what_comparing_every_pair_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let range = |user| {
                let start = random.u64(..40);
                (start, start + random.u64(1..9), random.u8(..3) == 0, user)
            };
            let mut ranges = Vec::from_iter((0..7).map(range));
            ranges.order_in_place(|it| *it);
            let clashes = |a: &&(u64, u64, bool, u32)| {
                ranges.iter().any(|b| a.3 != b.3 && a.0 < b.1 && b.0 < a.1 && (a.2 || b.2))
            };
            let expected = BTreeSet::from_iter(ranges.iter().filter(clashes).map(|it| it.3));
            assert_eq!(BTreeSet::from_iter(overlapping(&ranges)), expected, "{ranges:?}");
        }
    }
}
