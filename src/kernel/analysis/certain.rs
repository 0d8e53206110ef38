//! The bytes that a dispatch is certain to write. Unlike the rest of the analysis, this errs towards fewer.

use std::ops::Range;

use smallvec::SmallVec;

use super::Access;
use super::evaluate::Evaluator;
use super::term::Guard;
use super::touch::Dimension;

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

impl Evaluator<'_> {
    /// Calls `each` with bytes of a binding's range that every run of the dispatch writes.
    pub fn certain_writes(&mut self, binding: usize, mut each: impl FnMut(Range<u64>)) {
        let (code, exact) = (self.code, self.values.groups().1);
        let certain = code.accesses[binding].iter().filter(|access| access.certain_if.is_some() && exact);
        let mut all: Vec<Stores> = certain.filter_map(|access| self.stores(binding, access)).collect();
        // Stores to neighbouring fields or elements count as one.
        all.sort_unstable();
        all.dedup_by(|next, kept| {
            let joins = (next.indexed, &next.dimensions) == (kept.indexed, &kept.dimensions) && next.start <= kept.end;
            kept.end = if joins { kept.end.max(next.end) } else { kept.end };
            joins
        });
        let (array, size) = (self.kernel.bindings[binding].min_size, self.values.size(binding));
        for Stores { indexed, dimensions, start, end } in all {
            // A dimension that would leave gaps stays at its first value.
            let width = dimensions.iter().fold(i128::from(end - start), |width, &Dimension { stride, extent }| {
                let stride = i128::from(stride);
                if stride <= width { width + stride * i128::from(extent - 1) } else { width }
            });
            let clamp = |at: i128| at.clamp(if indexed { array.into() } else { 0 }, size.into()) as u64;
            each(clamp(start.into())..clamp(i128::from(start) + width));
        }
    }

    fn stores(&mut self, binding: usize, access: &Access) -> Option<Stores> {
        let mut touch = self.touch(binding, 0, access);
        if !access.indices.is_empty() && touch.element.is_none() {
            return None;
        }
        for &guard in access.certain_if.as_ref()? {
            if self.always_holds(guard) != Some(true) && !self.narrow(&mut touch, guard)? {
                return None;
            }
        }
        let mut dimensions = SmallVec::<[Dimension; 6]>::new();
        for (axis, limits) in touch.limits.iter().enumerate() {
            let (size, [per_lane, per_group]) =
                (u64::from(self.kernel.workgroup_size[axis]), [touch.local[axis], touch.group[axis]]);
            let (lanes, ids) = (limits.local.min(limits.global), limits.global.min(limits.group * size));
            if lanes == 0 || ids == 0 {
                return None;
            } else if lanes == size && per_lane.checked_mul(size as i64) == Some(per_group) {
                dimensions.push(Dimension { stride: per_lane, extent: ids });
            } else {
                dimensions.push(Dimension { stride: per_lane, extent: lanes });
                dimensions.push(Dimension { stride: per_group, extent: (ids / size).max(1) });
            }
        }
        dimensions.retain(|dimension| dimension.stride > 0 && dimension.extent > 1);
        dimensions.sort_unstable();
        Some(Stores {
            indexed: touch.element.is_some(),
            dimensions,
            start: touch.start,
            end: touch.start + touch.width,
        })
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
