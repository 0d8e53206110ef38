//! Puts one dispatch's values into the terms.

use std::ops::Range;

use smallvec::SmallVec;

use super::affine::{Affine, Variable};
use super::interval::Interval;
use super::ranges::{Inputs, Ranges};
use super::term::{Guard, Node, Operator, Term};
use super::touch::{Dimension, Element, Touch};
use super::{Access, Accesses};
use crate::kernel::Kernel;

/// How many steps one term may take to evaluate. Terms share parts, so without this the steps could double per level.
const FUEL: u32 = 400;
/// How many loops may be looked at to bound one. Its test may use the counters of others, and theirs those of more, so
/// without this the work could double per loop. It also bounds the recursion, which is on the caller's stack.
const MOST_LOOPS: u32 = 16;
/// How many of the terms that guard an access have their ranges trimmed.
const MOST_SUBJECTS: usize = 6;
/// What a count in a buffer is taken to be at most, where a proof can do without its value.
const ANY_COUNT: u32 = 1 << 30;

/// What the planner knows of a word that a kernel reads.
#[derive(Clone, Copy)]
pub enum Word {
    Unknown,
    /// It is the same in every run.
    Frozen(u32),
    /// The host wrote it last, and may write it again.
    Current(u32),
}

/// The values of one dispatch.
pub trait Values {
    /// The workgroup counts, and whether they are exact or only an upper bound.
    fn groups(&self) -> ([u32; 3], bool);
    /// The size of a binding's range in bytes.
    fn size(&self, binding: usize) -> u64;
    /// Whether that is only an upper bound. The counts must then not be called exact either.
    fn may_shrink(&self, _binding: usize) -> bool {
        false
    }
    /// A word that lies inside a binding's range.
    fn word(&self, binding: usize, offset: u32) -> Word;
}

/// A condition that a result rests on: a word of a binding stays within bounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Precondition {
    pub binding: usize,
    pub offset: u32,
    pub least: u32,
    pub most: u32,
}

pub type Preconditions = SmallVec<[Precondition; 2]>;

/// What one invocation does.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// A guess at its instructions.
    pub operations: f64,
    /// Those of them that work on `f64`.
    pub double_operations: f64,
    /// An upper bound on the turns of all its loops, if there is one.
    pub turns: Option<u64>,
}

pub(super) fn signed(bits: u32) -> i64 {
    bits.cast_signed().into()
}

/// Evaluates one kernel's accesses for one dispatch.
pub struct Evaluator<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) code: &'a Accesses,
    pub(super) values: &'a dyn Values,
    /// The first of the workgroups that are looked at, and their counts.
    pub(super) first: [u32; 3],
    pub(super) groups: [u32; 3],
    /// What the results so far rest on.
    pub preconditions: Preconditions,
    /// Whether a word that the host may change can be taken for granted now.
    pub(super) may_assume: bool,
    fuel: u32,
    /// While a loop is being bounded: what is left of [`MOST_LOOPS`].
    loops_left: Option<u32>,
}

impl<'a> Evaluator<'a> {
    /// `None` if the kernel was too large to analyse.
    pub fn new(kernel: &'a Kernel, values: &'a dyn Values) -> Option<Self> {
        let (code, groups) = (kernel.accesses.as_ref()?, values.groups().0);
        Some(Self {
            kernel,
            code,
            values,
            first: [0; 3],
            groups,
            preconditions: SmallVec::new(),
            may_assume: true,
            fuel: 0,
            loops_left: None,
        })
    }

    /// Looks only at a box of the workgroups.
    pub fn within(self, first: [u32; 3], groups: [u32; 3]) -> Self {
        Self { first, groups, ..self }
    }

    /// Everything that the dispatch may do to a binding, whose range starts at byte `base` of its buffer.
    pub fn touches(&mut self, binding: usize, base: u64, mut each: impl FnMut(Touch)) {
        for access in &self.code.accesses[binding] {
            each(self.touch(binding, base, access));
        }
    }

    /// Calls `each` with the bytes of a binding's range that each access may touch, and with whether it writes. With
    /// `guarded` they are as few as its guards allow, and the words that those use become preconditions.
    pub fn touched_bytes(&mut self, binding: usize, guarded: bool, mut each: impl FnMut(Range<u64>, bool)) {
        let (code, layout) = (self.code, &self.kernel.bindings[binding]);
        for guard in code.accesses[binding].iter().filter(|_| guarded).flat_map(|access| &access.guards) {
            _ = self.evaluate(guard.left).and_then(|_| self.evaluate(guard.right));
        }
        let mut ranges = Ranges::new(code);
        for access in &code.accesses[binding] {
            let touch = self.touch(binding, 0, access);
            let mut bytes = touch.bytes_among(0..self.values.size(binding));
            // A touch is a box, which has room for one bound on each id and no more.
            let is_box = touch.element.is_some()
                && access.guards.iter().all(|&guard| self.narrow(&mut touch.clone(), guard).is_some());
            if let Some(index) = access.array_index().filter(|_| guarded && !is_box && !access.guards.is_empty()) {
                let bounded = access.guards.iter().map(|guard| guard.left).filter(|&it| !code.terms.is_uniform(it));
                let (preconditions, subjects) =
                    (self.preconditions.len(), code.global_x.into_iter().chain(bounded).take(MOST_SUBJECTS));
                // Negative values stand for indices of 2^31 and more, which are out of bounds.
                let Interval { least, most } = ranges.trimmed(index, &access.guards, subjects, self);
                let [first, end] = [least, most + 1].map(|at| {
                    (layout.min_size + at.clamp(0, 1 << 31) as u64 * u64::from(layout.stride))
                        .clamp(bytes.start, bytes.end)
                });
                if most < 1 << 31 && self.length(binding) <= 1 << 31 && (first..end) != bytes {
                    bytes = first..end;
                } else if self.preconditions.len() > preconditions {
                    self.preconditions.truncate(preconditions);
                    ranges.forget();
                }
            }
            each(bytes, access.writes);
        }
    }

    pub fn work(&mut self) -> Work {
        let loops = &self.code.loops;
        // Each loop's own operations and turns, and after them those outside all loops.
        let own = loops.iter().map(|it| it.operations).chain([self.code.operations]);
        let mut totals: SmallVec<[Work; 4]> = own
            .map(|own| Work { operations: own.all.into(), double_operations: own.double.into(), turns: Some(0) })
            .collect();
        for (index, it) in loops.iter().enumerate().rev() {
            let (turns, inner) = (self.turns(index, false).map(|(turns, _)| turns), totals[index]);
            let outer = &mut totals[it.parent.unwrap_or(loops.len())];
            outer.operations += inner.operations * it.likely_turns(turns);
            outer.double_operations += inner.double_operations * it.likely_turns(turns);
            let all = turns.zip(inner.turns).map(|(turns, inner)| (turns + 1).saturating_mul(inner.saturating_add(1)));
            outer.turns = outer.turns.zip(all).map(|(others, all)| others.saturating_add(all));
        }
        totals[loops.len()]
    }

    /// For each loop, a guess at how often one invocation runs its body. It adds no precondition.
    pub(super) fn repeats(&mut self) -> SmallVec<[f64; 4]> {
        let (preconditions, mut repeats) = (self.preconditions.len(), SmallVec::<[f64; 4]>::new());
        for (index, it) in self.code.loops.iter().enumerate() {
            let turns = it.likely_turns(self.turns(index, false).map(|(turns, _)| turns));
            repeats.push(turns * it.parent.map_or(1.0, |parent| repeats[parent]));
        }
        self.preconditions.truncate(preconditions);
        repeats
    }

    pub(super) fn evaluate(&mut self, term: Term) -> Option<Affine> {
        if !self.code.terms.is_definite(term) {
            return None;
        }
        let mut sum = Affine::ZERO;
        self.fuel = FUEL;
        self.add(term, 1, &mut sum).map(|()| sum)
    }

    /// The value of a term that is the same for all invocations. Most are uniform by their form, and need no sum.
    fn constant(&mut self, term: Term) -> Option<u32> {
        if !self.code.terms.is_uniform(term) {
            let mut sum = Affine::ZERO;
            return self.add(term, 1, &mut sum).and_then(|()| sum.as_constant());
        }
        self.fuel = self.fuel.checked_sub(1)?;
        match self.code.terms.node(term)? {
            Node::Constant(value) => Some(value),
            // Where an upper bound is 1, any workgroup that runs sees 1.
            Node::Groups(axis) => Some(self.values.groups().0[axis]).filter(|&it| it == 1 || self.values.groups().1),
            Node::Length(binding) => (!self.values.may_shrink(binding)).then(|| self.length(binding)),
            Node::Word { binding, offset } => self.word(binding, offset),
            Node::Apply(operator, left, right) => Some(operator.apply(self.constant(left)?, self.constant(right)?)),
            Node::Local(_) | Node::Group(_) | Node::Carried { .. } | Node::Either(..) => None,
        }
    }

    /// Adds a multiple of a term to a sum, if the term is affine.
    fn add(&mut self, term: Term, times: u32, sum: &mut Affine) -> Option<()> {
        let add = |to: &mut u32, value: u32| *to = to.wrapping_add(value.wrapping_mul(times));
        let terms = &self.code.terms;
        if terms.is_uniform(term) {
            return self.constant(term).map(|value| add(&mut sum.constant, value));
        }
        self.fuel = self.fuel.checked_sub(1)?;
        match terms.node(term)? {
            Node::Local(axis) => add(&mut sum.local[axis], 1),
            Node::Group(axis) => {
                add(&mut sum.constant, self.first[axis]);
                add(&mut sum.group[axis], (self.groups[axis] > 1).into());
            }
            Node::Carried { index, start } => {
                let counter = self.code.carried[index]?;
                let step = self.constant(counter.step)?;
                self.add(start, times, sum)?;
                sum.add_variable(Variable::Turn(counter.in_loop as u32), step.wrapping_mul(times))?;
            }
            Node::Apply(operator @ (Operator::Add | Operator::Subtract), left, right) => {
                self.add(left, times, sum)?;
                self.add(right, if operator == Operator::Add { times } else { times.wrapping_neg() }, sum)?;
            }
            Node::Apply(operator, left, right) => {
                let mut a = Affine::ZERO;
                self.add(left, 1, &mut a)?;
                let divisor = match (operator, a.as_constant()) {
                    (Operator::Multiply, Some(factor)) => return self.add(right, times.wrapping_mul(factor), sum),
                    (_, Some(a)) => return self.constant(right).map(|b| add(&mut sum.constant, operator.apply(a, b))),
                    (Operator::Multiply, _) => return sum.add(&a, times.wrapping_mul(self.constant(right)?)),
                    (Operator::ShiftLeft, _) => return sum.add(&a, times.wrapping_shl(self.constant(right)?)),
                    (Operator::Divide { signed: false } | Operator::Modulo { signed: false }, _) => {
                        self.constant(right).filter(|&by| by > 0)?
                    }
                    (Operator::ShiftRight { signed: false }, _) => 1u32.wrapping_shl(self.constant(right)?),
                    (Operator::And, _) => {
                        Some(self.constant(right)?.wrapping_add(1)).filter(|it| it.is_power_of_two())?
                    }
                    _ => return None,
                };
                // A remainder is the dividend, less the divisor times the quotient.
                let is_remainder = matches!(operator, Operator::Modulo { .. } | Operator::And);
                let quotients = if is_remainder { times.wrapping_mul(divisor).wrapping_neg() } else { times };
                sum.add(&a, if is_remainder { times } else { 0 })?;
                return if divisor == 1 {
                    sum.add(&a, quotients)
                } else {
                    sum.add_variable(Variable::Quotient(left, divisor), quotients)
                };
            }
            Node::Either(..) => return None,
            Node::Constant(_) | Node::Groups(_) | Node::Length(_) | Node::Word { .. } => unreachable!("it is uniform"),
        }
        Some(())
    }

    pub(super) fn length(&self, binding: usize) -> u32 {
        self.kernel.bindings[binding].length(self.values.size(binding)) as u32
    }

    pub(super) fn peek(&self, binding: usize, offset: u32) -> Word {
        if u64::from(offset) + 4 <= self.values.size(binding) {
            self.values.word(binding, offset)
        } else {
            Word::Unknown
        }
    }

    pub(super) fn word(&mut self, binding: usize, offset: u32) -> Option<u32> {
        match self.peek(binding, offset) {
            Word::Unknown => None,
            Word::Frozen(value) => Some(value),
            Word::Current(value) => {
                let precondition = Precondition { binding, offset, least: value, most: value };
                if self.may_assume && !self.preconditions.contains(&precondition) {
                    self.preconditions.push(precondition);
                }
                self.preconditions.contains(&precondition).then_some(value)
            }
        }
    }

    /// The least value of a guard's left side for which it fails, and the first value at which that side would wrap.
    pub(super) fn limit(&mut self, guard: Guard) -> Option<(i64, i64)> {
        self.fuel = FUEL;
        let bound = self.constant(guard.right)?;
        let (bound, wrap) = if guard.signed { (signed(bound), 1 << 31) } else { (bound.into(), 1 << 32) };
        Some((bound + i64::from(!guard.strict), wrap))
    }

    /// As [`Self::limit`], but for any value that a count in a buffer is likely to take, so that it may change.
    fn generous_limit(&mut self, guard: Guard) -> Option<(i64, i64)> {
        let Some(Node::Word { binding, offset }) = self.code.terms.node(guard.right) else { return None };
        let Word::Current(value @ ..=ANY_COUNT) = self.peek(binding, offset) else { return None };
        if self.preconditions.contains(&Precondition { binding, offset, least: value, most: value }) {
            return None;
        }
        self.preconditions.push(Precondition { binding, offset, least: 0, most: ANY_COUNT });
        Some((i64::from(ANY_COUNT) + 1, if guard.signed { 1 << 31 } else { 1 << 32 }))
    }

    /// The most turns that a loop completes, and the guard that says so. With `generous`, a loop that strides over
    /// the grid gets a bound that does not depend on its count.
    fn turns(&mut self, index: usize, generous: bool) -> Option<(u64, Option<Guard>)> {
        let is_first = self.loops_left.is_none();
        self.loops_left = Some(self.loops_left.unwrap_or(MOST_LOOPS).checked_sub(1)?);
        let turns = self.find_turns(index, generous);
        self.loops_left.take_if(|_| is_first);
        turns
    }

    fn find_turns(&mut self, index: usize, generous: bool) -> Option<(u64, Option<Guard>)> {
        let it = &self.code.loops[index];
        if let Some(most) = it.most {
            return Some((most.into(), None));
        }
        it.guards.iter().find_map(|&guard| {
            let mut left = self.evaluate(guard.left)?;
            let step = Some(signed(left.take(Variable::Turn(index as u32)))).filter(|&step| step > 0)?;
            // Only the counters of outer loops are fixed while this one runs.
            if left.others().iter().any(|term| matches!(term.0, Variable::Turn(other) if other as usize > index)) {
                return None;
            }
            let (least, most) = self.range(&left, &[], false)?;
            let strides = generous && step > most - least && most > least;
            let (limit, wrap) = strides.then(|| self.generous_limit(guard)).flatten().or_else(|| self.limit(guard))?;
            let never_wraps = least >= wrap - (1 << 32) && most < wrap && limit - 1 + step < wrap;
            never_wraps.then(|| (((limit - least).max(0) as u64).div_ceil(step as u64), Some(guard)))
        })
    }

    /// How many values a variable takes where `guards` hold.
    pub(super) fn extent(&mut self, variable: Variable, guards: &[Guard], generous: bool) -> Option<u64> {
        match variable {
            // The turn that fails the loop's test gets as far as that test.
            Variable::Turn(index) => self
                .turns(index as usize, generous)
                .map(|(turns, guard)| turns + u64::from(!guard.is_some_and(|guard| guards.contains(&guard)))),
            Variable::Quotient(..) => None,
        }
    }

    /// The least and the greatest value of a sum, as integers that have not wrapped.
    pub(super) fn range(&mut self, sum: &Affine, guards: &[Guard], generous: bool) -> Option<(i64, i64)> {
        let (mut least, mut most) = (signed(sum.constant), signed(sum.constant));
        let mut widen = |factor: u32, extent: u64| {
            let reach = signed(factor).checked_mul(extent.saturating_sub(1).try_into().ok()?)?;
            (least, most) = (least.checked_add(reach.min(0))?, most.checked_add(reach.max(0))?);
            Some(())
        };
        for &(variable, factor) in sum.others() {
            widen(factor, self.extent(variable, guards, generous)?)?;
        }
        for axis in 0..3 {
            widen(sum.local[axis], self.kernel.workgroup_size[axis].into())?;
            widen(sum.group[axis], self.groups[axis].into())?;
        }
        Some((least, most))
    }

    pub(super) fn touch(&mut self, binding: usize, base: u64, access: &Access) -> Touch {
        let mut touch = Touch::new(base, access.offset, access.size, self.kernel.workgroup_size, self.groups);
        (touch.writes, touch.sparse, touch.line) = (access.writes, access.sparse, access.line);
        for (position, index) in access.indices.iter().enumerate() {
            let (stride, count) = (i64::from(index.stride), index.count.unwrap_or_else(|| self.length(binding)));
            // An index that is in bounds equals its sum, provided that the sum stays within one wrap of the bounds.
            let sum = self.evaluate(index.term);
            let sum = sum.filter(|sum| {
                self.range(sum, &access.guards, true).is_some_and(|(least, most)| least >= -(1 << 31) && most < 1 << 32)
            });
            if position == 0 {
                touch.field = Some((stride, touch.start, touch.width));
            } else if let Some((_, _, width)) = &mut touch.field {
                *width += stride * (i64::from(count) - 1);
            }
            let Some(sum) = sum else {
                // A bound on an index that data decide is not worth a precondition.
                self.may_assume = self.code.terms.is_definite(index.term);
                let range = Ranges::new(self.code).of(index.term, &[], self);
                self.may_assume = true;
                // Negative values stand for indices of 2^31 and more, which are out of bounds.
                let Interval { least, most } = if range.most < 1 << 32 { range } else { Interval::ANY };
                let (first, end) = (least.clamp(0, count.into()), (most + 1).clamp(0, count.into()));
                touch.start += first * stride;
                touch.free.push(Dimension { stride, extent: (end - first) as u64 });
                continue;
            };
            touch.start += signed(sum.constant) * stride;
            for axis in 0..3 {
                touch.local[axis] += signed(sum.local[axis]) * stride;
                touch.group[axis] += signed(sum.group[axis]) * stride;
            }
            for &(variable, factor) in sum.others() {
                touch.add_free(signed(factor) * stride, self.extent(variable, &access.guards, true).unwrap_or(0));
            }
            if let ([only], true) = (&access.indices[..], touch.free.is_empty())
                && only.count.is_none()
            {
                let offset = access.offset - self.kernel.bindings[binding].min_size as u32;
                touch.element = Some(Element { constant: sum.constant, local: sum.local, group: sum.group, offset });
            }
        }
        // A guard is worth having only if it costs no precondition of its own: a count that changes must not undo a
        // plan.
        self.may_assume = false;
        access.guards.iter().for_each(|&guard| _ = self.narrow(&mut touch, guard));
        self.may_assume = true;
        touch
    }

    /// Shrinks a touch's box, if the guard is an upper bound on one id.
    fn narrow(&mut self, touch: &mut Touch, guard: Guard) -> Option<()> {
        let left = self.evaluate(guard.left).filter(|left| left.others().is_empty())?;
        let mut axes = (0..3).filter(|&axis| left.local[axis] | left.group[axis] != 0);
        let axis = axes.next().filter(|_| axes.next().is_none())?;
        let ((limit, wrap), (_, most)) = (self.limit(guard)?, self.range(&left, &[], false)?);
        // A sum that wraps below zero passes the guard only for ids below the limit that is found here.
        let ids = Some((limit - signed(left.constant)).max(0) as u64).filter(|_| most < wrap)?;
        let (size, limits) = (self.kernel.workgroup_size[axis], &mut touch.limits[axis]);
        let limit = match [left.local[axis], left.group[axis]] {
            [1, 0] => &mut limits.local,
            [0, 1] => &mut limits.group,
            [1, per_group] if per_group == size => &mut limits.global,
            _ => return None,
        };
        *limit = ids.min(*limit);
        Some(())
    }
}

impl Inputs for Evaluator<'_> {
    fn input(&mut self, node: Node) -> Interval {
        let from = |first: u32, count: u32| Interval::new(first.into(), i64::from(first) + i64::from(count.max(1)) - 1);
        match node {
            Node::Local(axis) => from(0, self.kernel.workgroup_size[axis]),
            Node::Group(axis) => from(self.first[axis], self.groups[axis]),
            Node::Groups(axis) => match self.values.groups() {
                (counts, true) => Interval::point(counts[axis]),
                (most, false) => from(1, most[axis]),
            },
            Node::Length(binding) if self.values.may_shrink(binding) => Interval::new(0, self.length(binding).into()),
            Node::Length(binding) => Interval::point(self.length(binding)),
            Node::Word { binding, offset } => self.word(binding, offset).map_or(Interval::ANY, Interval::point),
            _ => Interval::ANY,
        }
    }

    fn linear(&mut self, term: Term, guards: &[Guard]) -> Option<Interval> {
        let sum = self.evaluate(term)?;
        self.range(&sum, guards, false).map(|(least, most)| Interval::new(least, most))
    }
}
