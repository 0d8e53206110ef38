//! The interior of a grid: a box of workgroups whose invocations need no bounds checks.
//!
//! The proofs use no guards but the tests that end loops, so they also hold for a load that is made ahead of the
//! branch that it is under.

use crate::order::Order;
use smallvec::SmallVec;

use super::evaluate::Evaluator;
use super::ranges::Ranges;

/// A word of a binding, with the value that it had when the dispatch was planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KnownWord {
    pub binding: usize,
    pub offset: u32,
    pub value: u32,
}

/// What holds for every invocation of the workgroups from `first` up to `end`, while `words` keep their values.
#[derive(Clone, Debug, PartialEq)]
pub struct Interior {
    pub first: [u32; 3],
    pub end: [u32; 3],
    /// For each binding, whether every index into its run-time-sized array is in bounds. True if there is none.
    pub proved: Vec<bool>,
    /// The bounds checks that one invocation is spared.
    pub checks: f64,
    /// The value of each of the kernel's uniform divisors, if it is known and positive.
    pub divisors: Vec<Option<u32>>,
    /// By binding and offset.
    pub words: Vec<KnownWord>,
}

/// For each axis, how many workgroups are left out at its start and at its end.
type Margins = [[u32; 2]; 3];
type Bindings = SmallVec<[usize; 8]>;

/// The deepest margins that are worth trying, outermost axis first. Each leaves three quarters of the grid.
fn deepest_margins(grid: [u32; 3]) -> impl Iterator<Item = Margins> {
    let on_one_axis = (0..3).rev().filter(move |&axis| grid[axis] >= 4).flat_map(move |axis| {
        let spare = grid[axis] / 4;
        [[spare / 2, spare - spare / 2], [spare, 0], [0, spare]].map(|sides| {
            let mut margins = Margins::default();
            margins[axis] = sides;
            margins
        })
    });
    let all_round = [grid.map(|count| [count / 24; 2]), grid.map(|count| [(count > 2).into(); 2])];
    let volume = move |margins: Margins| -> u128 {
        (0..3).map(|axis| u128::from(grid[axis] - margins[axis][0] - margins[axis][1])).product()
    };
    let all_round = all_round.into_iter().filter(move |&it| 4 * volume(it) >= 3 * volume(Margins::default()));
    on_one_axis.chain(all_round)
}

impl<'a> Evaluator<'a> {
    /// The largest box that spares the most checks. It adds nothing to [`Self::preconditions`].
    pub fn interior(&mut self) -> Interior {
        let preconditions = std::mem::take(&mut self.preconditions);
        let (code, whole, mut ranges) = (self.code, (self.first, self.groups), Ranges::new(self.code));
        let repeats = self.repeats();
        let checks = |bindings: &[usize]| -> f64 {
            let accesses = bindings.iter().flat_map(|&binding| &code.accesses[binding]);
            accesses.filter(|it| it.array_index().is_some()).map(|it| it.in_loop.map_or(1.0, |it| repeats[it])).sum()
        };
        let mut proved_among = |this: &mut Self, margins: Margins, bindings: &[usize]| -> Bindings {
            this.first = [0, 1, 2].map(|axis| whole.0[axis] + margins[axis][0]);
            this.groups = [0, 1, 2].map(|axis| whole.1[axis] - margins[axis][0] - margins[axis][1]);
            ranges.forget();
            bindings.iter().copied().filter(|&binding| this.is_in_bounds(binding, &mut ranges)).collect()
        };

        let mut failing: Bindings = (0..code.accesses.len()).filter(|it| !code.skipped_bindings.contains(it)).collect();
        let (mut margins, mut gained) = (Margins::default(), Bindings::new());
        let mut proved = proved_among(self, margins, &failing);
        failing.retain(|binding| proved.binary_search(binding).is_err());
        for deepest in deepest_margins(whole.1) {
            if gained.len() == failing.len() {
                break;
            }
            let more = proved_among(self, deepest, &failing);
            if checks(&more) > checks(&gained) {
                (margins, gained) = (deepest, more);
            }
        }
        for (axis, side) in (0..3).flat_map(|axis| [(axis, 0), (axis, 1)]) {
            // Margins are mostly thin, so the search doubles from zero before it bisects.
            let mut least = 0;
            while least < margins[axis][side] {
                let mut thinner = margins;
                thinner[axis][side] = (2 * least).saturating_sub(1).min(least.midpoint(margins[axis][side]));
                if proved_among(self, thinner, &gained) == gained {
                    margins = thinner;
                } else {
                    least = thinner[axis][side] + 1;
                }
            }
        }

        // The proofs are made once more, to find the words that they alone need.
        self.preconditions.clear();
        proved.extend(gained);
        proved.order();
        let proved = proved_among(self, margins, &proved);
        let divisors = code.operands.divisors.iter().map(|&(term, signed)| {
            let known = self.preconditions.len();
            let value = self.evaluate(term).and_then(|sum| sum.as_constant());
            let value = value.filter(|&value| value > 0 && (!signed || value < 1 << 31));
            self.preconditions.truncate(if value.is_some() { usize::MAX } else { known });
            value
        });
        let divisors = divisors.collect();
        let mut used = std::mem::replace(&mut self.preconditions, preconditions);
        used.order_by_key(|precondition| (precondition.binding, precondition.offset));
        let (first, end) = (self.first, [0, 1, 2].map(|axis| self.first[axis] + self.groups[axis]));
        (self.first, self.groups) = whole;
        Interior {
            first,
            end,
            proved: (0..code.accesses.len()).map(|binding| proved.binary_search(&binding).is_ok()).collect(),
            checks: checks(&proved),
            divisors,
            words: used
                .iter()
                .map(|it| KnownWord { binding: it.binding, offset: it.offset, value: it.least })
                .collect(),
        }
    }

    fn is_in_bounds(&mut self, binding: usize, ranges: &mut Ranges<'a>) -> bool {
        let (code, length) = (self.code, self.length(binding));
        code.accesses[binding].iter().all(|access| {
            access.array_index().is_none_or(|index| ranges.of(index, &access.bounds, self).is_below(length))
        })
    }
}
