//! The dependence query: how far apart two invocations can be that touch the same byte of a range, where at least one
//! of them writes it. Every rule about what may be fused or kept compares the answer with what its schedule orders.

use crate::kernel::Touch;

/// How far a dependence between two stages with one grid reaches. Each case includes those before it, so a bounded
/// distance between invocations would have its place before the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reach {
    /// No further than the same invocation, which program order covers.
    Invocation,
    /// To other invocations of the same workgroup, which a barrier covers.
    Workgroup,
    /// To any invocation, so the earlier stage has to finish first.
    Anywhere,
}

impl Reach {
    fn of_pair(earlier: &Touch, later: &Touch) -> Self {
        if !(earlier.writes || later.writes) || earlier.stays_with_its_invocation(later) {
            Self::Invocation
        } else if earlier.of_workgroup().stays_with_its_invocation(&later.of_workgroup()) {
            Self::Workgroup
        } else {
            Self::Anywhere
        }
    }
}

/// A dependence, and two accesses that make it reach so far.
pub struct Dependence<T> {
    pub reach: Reach,
    pub accesses: [T; 2],
}

/// The furthest dependence between what two stages do to a range, unless each stays within its invocation.
pub fn dependence<T: Copy>(earlier: &[(Touch, T)], later: &[(Touch, T)]) -> Option<Dependence<T>> {
    let mut furthest = None::<Dependence<T>>;
    for ((first, a), (second, b)) in earlier.iter().flat_map(|it| later.iter().map(move |other| (it, other))) {
        let reach = Reach::of_pair(first, second);
        if reach > furthest.as_ref().map_or(Reach::Invocation, |it| it.reach) {
            furthest = Some(Dependence { reach, accesses: [*a, *b] });
        }
        if reach == Reach::Anywhere {
            break;
        }
    }
    furthest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::{Evaluator, Values, Word};
    use crate::plan::tests::fixtures::kernel;

    const GROUPS: u32 = 5;
    const SIZE: u32 = 8;
    const WORDS: u32 = 256;

    struct Line;

    impl Values for Line {
        fn groups(&self) -> ([u32; 3], bool) {
            ([GROUPS, 1, 1], true)
        }

        fn size(&self, _: usize) -> u64 {
            (4 * WORDS).into()
        }

        fn word(&self, _: usize, _: u32) -> Word {
            Word::Unknown
        }
    }

    /// A store to element `constant + per_group * group + per_local * local`.
    fn store([constant, per_group, per_local]: [u32; 3]) -> Vec<(Touch, ())> {
        let kernel = kernel(&format!(
            "@group(0) @binding(0) var<storage, read_write> a: array<u32>;
            @compute @workgroup_size({SIZE})
            fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) local: vec3u) {{
                a[{constant}u + {per_group}u * group.x + {per_local}u * local.x] = 1u;
            }}"
        ));
        let mut all = Vec::new();
        Evaluator::new(&kernel, &Line).unwrap().touches(0, 0, |touch| all.push((touch, ())));
        all
    }

    #[test]
    fn no_dependence_reaches_further_than_the_query_says() {
        let forms: Vec<[u32; 3]> = [0, 1, 7, 100]
            .into_iter()
            .flat_map(|constant| {
                [[0, 1], [1, 0], [4, 1], [8, 1], [8, u32::MAX], [16, 2]].map(|[a, b]| [constant, a, b])
            })
            .collect();
        let (stores, mut exact) = (Vec::from_iter(forms.iter().map(|&form| store(form))), [0; 3]);
        let ids = || (0..GROUPS).flat_map(|group| (0..SIZE).map(move |local| (group, local)));
        let element = |[constant, a, b]: [u32; 3], (group, local): (u32, u32)| {
            (constant + a * group).wrapping_add(b.wrapping_mul(local))
        };
        for (first, second) in (0..forms.len()).flat_map(|a| (0..forms.len()).map(move |b| (a, b))) {
            let pairs = ids().flat_map(|a| ids().map(move |b| (a, b)));
            let meeting = pairs.filter(|&(a, b)| {
                element(forms[first], a) < WORDS && element(forms[first], a) == element(forms[second], b)
            });
            let distance = |(a, b): ((u32, u32), (u32, u32))| match (a.0 == b.0, a.1 == b.1) {
                (true, true) => Reach::Invocation,
                (true, false) => Reach::Workgroup,
                _ => Reach::Anywhere,
            };
            let truth = meeting.map(distance).max().unwrap_or(Reach::Invocation);
            let said = dependence(&stores[first], &stores[second]).map_or(Reach::Invocation, |it| it.reach);
            assert!(said >= truth, "{:?} and {:?}: {said:?}, but {truth:?}", forms[first], forms[second]);
            exact[said as usize] += usize::from(said == truth);
        }
        assert!(exact.iter().all(|&count| count >= 4), "{exact:?}");
    }
}
