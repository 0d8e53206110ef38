//! Sorting whose code all callers share.
//!
//! The standard sorts are compiled anew for each comparison, and take up to 10 KB of the library each time. These are slower, so
//! they are for all but the longest lists and the hottest paths.

use std::cmp::Ordering;

use smallvec::SmallVec;

const FEW: usize = 32;

/// For each place, the number of the item that belongs there.
fn sources(count: usize, compare: &mut dyn FnMut(usize, usize) -> Ordering) -> SmallVec<[usize; FEW]> {
    let mut all = SmallVec::from_iter(0..count);
    all.sort_unstable_by(|&a, &b| compare(a, b).then(a.cmp(&b)));
    all
}

/// Brings each item to its place, one cycle at a time.
fn permute(sources: &mut [usize], swap: &mut dyn FnMut(usize, usize)) {
    for first in 0..sources.len() {
        let mut place = first;
        loop {
            let source = std::mem::replace(&mut sources[place], place);
            if source == first {
                break;
            }
            swap(place, source);
            place = source;
        }
    }
}

/// Heapsort. `is_less` compares two items, and swaps them if the first is less and it is told to.
fn heapsort(count: usize, is_less: &mut dyn FnMut(usize, usize, bool) -> bool) {
    for turn in (0..count + count / 2).rev() {
        let (mut parent, end) = if turn >= count { (turn - count, count) } else { (0, turn) };
        if turn < count {
            is_less(turn, 0, true);
        }
        while 2 * parent + 1 < end {
            let left = 2 * parent + 1;
            let child = left + usize::from(left + 1 < end && is_less(left, left + 1, false));
            if !is_less(parent, child, true) {
                break;
            }
            parent = child;
        }
    }
}

pub trait Order<T> {
    /// It never allocates, and may change the order of equal items.
    fn order_in_place<K: Ord>(&mut self, key: impl FnMut(&T) -> K);

    /// This and the rest are stable, and allocate for more than [`FEW`] items.
    fn order_by(&mut self, compare: impl FnMut(&T, &T) -> Ordering);

    fn order(&mut self)
    where
        T: Ord,
    {
        self.order_by(T::cmp);
    }

    fn order_by_key<K: Ord>(&mut self, mut key: impl FnMut(&T) -> K) {
        self.order_by(|a, b| key(a).cmp(&key(b)));
    }
}

impl<T> Order<T> for [T] {
    fn order_in_place<K: Ord>(&mut self, mut key: impl FnMut(&T) -> K) {
        heapsort(self.len(), &mut |a, b, swaps| {
            let is_less = key(&self[a]) < key(&self[b]);
            if is_less && swaps {
                self.swap(a, b);
            }
            is_less
        });
    }

    fn order_by(&mut self, mut compare: impl FnMut(&T, &T) -> Ordering) {
        permute(&mut sources(self.len(), &mut |a, b| compare(&self[a], &self[b])), &mut |a, b| self.swap(a, b));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_standard_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in 0..100 {
            let mut ours = Vec::from_iter((0..count).map(|number| (random.u8(..20), number)));
            let mut theirs = ours.clone();
            let mut in_place = ours.clone();
            in_place.order_in_place(|it| *it);
            ours.order_by_key(|it| it.0);
            theirs.sort_by_key(|it| it.0);
            assert_eq!([&ours, &in_place], [&theirs; 2]);
        }
    }
}
