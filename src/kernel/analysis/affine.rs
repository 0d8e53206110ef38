//! Sums of multiples of ids and counters, modulo 2^32.

use super::term::Term;

/// The most variables, other than ids, in one sum. A sum with more counts as unknown.
const MOST_OTHERS: usize = 6;

/// A variable that is no id.
#[derive(Clone, Copy, PartialEq)]
pub enum Variable {
    /// The number of turns that a loop has completed.
    Turn(u32),
    /// The unsigned quotient of a term and a number. It is of use only if it cancels, as in `i / w * w + i % w`.
    Quotient(Term, u32),
}

#[derive(Clone, Copy)]
pub struct Affine {
    pub constant: u32,
    /// The factors of `local_invocation_id` and of `workgroup_id`.
    pub local: [u32; 3],
    pub group: [u32; 3],
    /// The first `count` are the other variables, with factors that are not zero.
    others: [(Variable, u32); MOST_OTHERS],
    count: u32,
}

impl Affine {
    pub const ZERO: Self =
        Self { constant: 0, local: [0; 3], group: [0; 3], others: [(Variable::Turn(0), 0); MOST_OTHERS], count: 0 };

    pub fn others(&self) -> &[(Variable, u32)] {
        &self.others[..self.count as usize]
    }

    pub fn as_constant(&self) -> Option<u32> {
        (self.count == 0 && self.local == [0; 3] && self.group == [0; 3]).then_some(self.constant)
    }

    /// Adds a multiple of a variable, unless the sum has no room for it.
    pub fn add_variable(&mut self, variable: Variable, factor: u32) -> Option<()> {
        let factor = factor.wrapping_add(self.take(variable));
        if factor != 0 {
            *self.others.get_mut(self.count as usize)? = (variable, factor);
            self.count += 1;
        }
        Some(())
    }

    /// Adds a multiple of another sum, unless this one has no room for its variables.
    pub fn add(&mut self, other: &Self, times: u32) -> Option<()> {
        let add = |ours: &mut u32, theirs: u32| *ours = ours.wrapping_add(theirs.wrapping_mul(times));
        add(&mut self.constant, other.constant);
        for axis in 0..3 {
            add(&mut self.local[axis], other.local[axis]);
            add(&mut self.group[axis], other.group[axis]);
        }
        other
            .others()
            .iter()
            .try_for_each(|&(variable, factor)| self.add_variable(variable, factor.wrapping_mul(times)))
    }

    /// Removes a variable, and gives the factor that it had.
    pub fn take(&mut self, variable: Variable) -> u32 {
        let Some(place) = self.others().iter().position(|other| other.0 == variable) else { return 0 };
        self.others[place..self.count as usize].rotate_left(1);
        self.count -= 1;
        self.others[self.count as usize].1
    }
}
