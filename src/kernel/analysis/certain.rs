//! The bytes that a dispatch is certain to write. Unlike the rest of the analysis, this errs towards fewer.
//!
//! A store happens at every mix of the ids and of the turns of the loops around it that passes some guards. Those
//! mixes are cut down to a box in which all pass, and the box gives a run of bytes if its strides leave no gaps.

use std::ops::Range;

use naga::{Expression, Module, TypeInner};
use smallvec::SmallVec;

use super::Access;
use super::affine::{Affine, Variable};
use super::evaluate::{Evaluator, signed};
use super::term::Guard;
use super::touch::Dimension;
use crate::kernel::Kernel;
use crate::kernel::layout::{LARGEST_UNROLLED, part, part_count};
use crate::order::Order;

/// The turns of a loop before its test has bounded them.
const MOST_TURNS: i64 = 1 << 32;

/// An id, the turn of a loop, or several of those that count on from each other. It runs from 0 to `extent - 1`.
struct Counter {
    extent: i64,
    /// What each step adds to the address, and to each bounded sum.
    stride: i64,
    factors: SmallVec<[i64; 4]>,
}

impl Counter {
    fn new(extent: i64) -> Self {
        Self { extent, stride: 0, factors: SmallVec::new() }
    }
}

/// Cuts the counters down until they add less than `room` to the sum with the number `bound`.
///
/// Those that count on from the one with the least factor become part of it, as the lane, the workgroup and the turn do
/// in a grid-stride loop. Any other stays at 0.
fn merge_counters(counters: &mut [Counter], bound: usize, room: i64) {
    let mut own = Vec::from_iter(counters.iter_mut().filter(|it| it.factors[bound] > 0 && it.extent > 1));
    own.order_by_key(|it| it.factors[bound]);
    let Some((first, others)) = own.split_first_mut() else { return };
    let unit = first.factors[bound];
    for other in others {
        let times = other.factors[bound] / unit;
        // The earlier bounds hold all over the box already.
        let mut pairs = first.factors.iter().zip(&other.factors).skip(bound).chain([(&first.stride, &other.stride)]);
        if times <= first.extent && pairs.all(|(ours, &theirs)| ours.checked_mul(times) == Some(theirs)) {
            first.extent = first.extent.saturating_add(times.saturating_mul(other.extent - 1));
        }
        other.extent = 1;
    }
    first.extent = first.extent.min((room - 1) / unit + 1);
}

/// Bytes that are written at every mix of some dimensions.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stores {
    /// Whether they are in the run-time-sized array.
    indexed: bool,
    /// By rising stride.
    dimensions: SmallVec<[Dimension; 6]>,
    start: i64,
    end: i64,
}

/// The bytes of each element of an array that belong to no scalar. No access reaches them.
#[derive(PartialEq)]
pub struct Padding {
    pub stride: u32,
    gaps: Vec<Range<u32>>,
}

/// Adds the gaps before the scalars of a value at `offset`. `end` is that of the scalar before.
fn find_gaps(module: &Module, ty: &TypeInner, offset: u32, end: &mut u32, gaps: &mut Vec<Range<u32>>) {
    let Some(count) = part_count(module, ty) else {
        gaps.extend((*end < offset).then_some(*end..offset));
        *end = offset + ty.size(module.to_ctx());
        return;
    };
    for (inner, at) in (0..count).map(|index| part(module, ty, index)) {
        find_gaps(module, &inner, offset + at, end, gaps);
    }
}

impl Kernel {
    /// The padding of a binding that is a run-time-sized array of small elements, if it has any.
    pub fn padding(&self, binding: usize) -> Option<Padding> {
        let (module, layout) = (&self.module, &self.bindings[binding]);
        if layout.min_size > 0 || !(1..=LARGEST_UNROLLED).contains(&layout.stride) {
            return None;
        }
        let mut ty = &module.types[module.global_variables[layout.variable?].ty].inner;
        if let TypeInner::Struct { members, .. } = ty {
            ty = &module.types[members.last()?.ty].inner;
        }
        let (mut end, mut gaps) = (0, Vec::new());
        find_gaps(module, &part(module, ty, 0).0, 0, &mut end, &mut gaps);
        gaps.extend((end < layout.stride).then_some(end..layout.stride));
        (!gaps.is_empty()).then_some(Padding { stride: layout.stride, gaps })
    }

    /// Whether it takes the `arrayLength` of any binding.
    pub fn asks_for_a_length(&self) -> bool {
        let functions = self.module.functions.iter().map(|(_, function)| function);
        let mut all = functions.chain(self.module.entry_points.iter().map(|entry| &entry.function));
        all.any(|function| function.expressions.iter().any(|(_, it)| matches!(it, Expression::ArrayLength(_))))
    }
}

impl Evaluator<'_> {
    /// Calls `each` with bytes of a binding's range that every run of the dispatch writes.
    pub fn certain_writes(&mut self, binding: usize, each: impl FnMut(Range<u64>)) {
        self.certain_writes_with(binding, None, each);
    }

    /// The same, as if a store also wrote the binding's `padding` that lies within it or right after it.
    pub fn certain_writes_with(&mut self, binding: usize, padding: Option<&Padding>, mut each: impl FnMut(Range<u64>)) {
        let (code, exact) = (self.code, self.values.groups().1);
        let certain = code.accesses[binding].iter().filter(|access| access.certain_if.is_some() && exact);
        // Inside an inner array, an access's offset does not tell which gap it meets.
        let padding = |access: &Access| padding.filter(|_| access.indices.len() == 1);
        let certain = certain.filter(|access| !access.padded || padding(access).is_some());
        let stores = |access: &Access| {
            let stores = self.stores(access)?;
            let gap = padding(access)
                .into_iter()
                .flat_map(|it| &it.gaps)
                .find(|gap| gap.start == access.offset + access.size);
            Some(Stores { end: stores.end + gap.map_or(0, |gap| i64::from(gap.end - gap.start)), ..stores })
        };
        let mut all: Vec<Stores> = certain.filter_map(stores).collect();
        // Stores to neighbouring fields or elements count as one.
        all.order();
        all.dedup_by(|next, kept| {
            let joins = (next.indexed, &next.dimensions) == (kept.indexed, &kept.dimensions) && next.start <= kept.end;
            kept.end = if joins { kept.end.max(next.end) } else { kept.end };
            joins
        });
        // The range may end in a part of an element, which no index reaches.
        let layout = &self.kernel.bindings[binding];
        let array = layout.min_size;
        let size = self.values.size(binding).min(array + u64::from(self.length(binding)) * u64::from(layout.stride));
        for Stores { indexed, dimensions, start, end } in all {
            // A dimension that would leave gaps stays at its first value.
            let width = dimensions.iter().fold(i128::from(end - start), |width, &Dimension { stride, extent }| {
                let stride = i128::from(stride);
                if stride <= width { width + stride * i128::from(extent - 1) } else { width }
            });
            let clamp = |at: i128| at.clamp(if indexed { array.min(size).into() } else { 0 }, size.into()) as u64;
            each(clamp(start.into())..clamp(i128::from(start) + width));
        }
    }

    fn stores(&mut self, access: &Access) -> Option<Stores> {
        let (code, mut guards) = (self.code, access.certain_if.clone()?);
        let mut counters = Vec::new();
        for axis in 0..3 {
            counters.push(Counter::new(self.kernel.workgroup_size[axis].into()));
            counters.push(Counter::new(self.groups[axis].into()));
        }
        // From the innermost outwards. A turn is reached if the loop's tests pass in it, and so passed in those before.
        let loops = Vec::from_iter(std::iter::successors(access.in_loop, |&it| code.loops[it].parent));
        for &number in &loops {
            let tests = code.loops[number].goes_on_if.as_ref();
            let is_inner = |term: &(Variable, u32)| matches!(term.0, Variable::Turn(it) if it as usize > number);
            for &test in tests.into_iter().flatten() {
                self.evaluate(test.left).filter(|left| !left.others().iter().any(is_inner))?;
                guards.extend((!guards.contains(&test)).then_some(test));
            }
            counters.push(Counter::new(if tests.is_some() { MOST_TURNS } else { 1 }));
        }
        let factors = |sum: &Affine| {
            let mut all = Vec::from_iter((0..3).flat_map(|axis| [sum.local[axis], sum.group[axis]]).map(signed));
            all.resize(6 + loops.len(), 0);
            for &(variable, factor) in sum.others() {
                all[6 + loops.iter().position(|&it| variable == Variable::Turn(it as u32))?] = signed(factor);
            }
            Some(all)
        };

        // Each bound is a sum that must stay below a limit, and grows with every counter.
        let (mut start, mut bounds) = (i64::from(access.offset), Vec::new());
        for index in &access.indices {
            let (sum, stride) = (self.evaluate(index.term)?, i64::from(index.stride));
            let own = factors(&sum)?;
            start = start.checked_add(signed(sum.constant) * stride)?;
            for (counter, factor) in counters.iter_mut().zip(&own) {
                counter.stride = counter.stride.checked_add(factor * stride)?;
            }
            bounds.extend(index.count.map(|count| (own, signed(sum.constant), count.into(), false)));
        }
        for guard in guards {
            if self.always_holds(guard) != Some(true) {
                let (mut left, mut limit) = (self.evaluate(guard.left)?, self.limit(guard)?.0);
                // `i / w < h` says that `i < h * w`.
                if let [(Variable::Quotient(dividend, divisor), 1)] = *left.others()
                    && (left.constant, left.local, left.group, guard.signed) == (0, [0; 3], [0; 3], false)
                {
                    (left, limit) = (self.evaluate(dividend)?, limit.saturating_mul(divisor.into()).min(1 << 32));
                }
                bounds.push((factors(&left)?, signed(left.constant), limit, guard.signed));
            }
        }
        bounds.order_by_key(|(factors, ..)| factors.iter().filter(|&&factor| factor != 0).count());
        for (factors, first, limit, signed) in &bounds {
            if *first < 0 && !signed || first >= limit || factors.iter().any(|&factor| factor < 0) {
                return None;
            }
            counters.iter_mut().zip(factors).for_each(|(counter, &factor)| counter.factors.push(factor));
        }
        if counters.iter().any(|counter| counter.extent == 0) {
            return None;
        }
        for (bound, (_, first, limit, _)) in bounds.iter().enumerate() {
            merge_counters(&mut counters, bound, limit - first);
        }

        let mut dimensions = SmallVec::<[Dimension; 6]>::new();
        for &Counter { stride, extent, .. } in counters.iter().filter(|it| it.stride != 0 && it.extent > 1) {
            start = start.checked_add(stride.min(0).checked_mul(extent - 1)?)?;
            dimensions.push(Dimension { stride: stride.checked_abs()?, extent: extent as u64 });
        }
        dimensions.order();
        let (indexed, end) = (access.array_index().is_some(), start.checked_add(access.size.into())?);
        Some(Stores { indexed, dimensions, start, end })
    }

    /// Whether every invocation passes a guard, where that is known.
    fn always_holds(&mut self, guard: Guard) -> Option<bool> {
        let [left, right] = [guard.left, guard.right].map(|side| {
            let sum = self.evaluate(side)?;
            self.range(&sum, &[], false).filter(|&(least, most)| least >= 0 && most < 1 << 31)
        });
        Some(left?.1 + i64::from(guard.strict) <= right?.0)
    }
}
