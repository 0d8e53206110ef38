//! Stable sorting whose code all callers share.
//!
//! The standard sorts are compiled anew for each comparison, and take up to 10 KB of the library each time. These are somewhat
//! slower, and allocate for more than [`FEW`] items. So they are for all but long lists and the paths of a warm frame.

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

pub trait Order<T> {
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
            ours.order_by_key(|it| it.0);
            theirs.sort_by_key(|it| it.0);
            assert_eq!(ours, theirs);
        }
    }
}
