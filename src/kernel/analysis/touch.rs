//! The bytes that one access reaches, over all the invocations of a dispatch.

use crate::order::Order;
use smallvec::SmallVec;

/// A variable that runs from 0 to `extent - 1`, and moves an address by `stride` bytes with each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dimension {
    pub stride: i64,
    pub extent: u64,
}

/// Along one axis: the ids that can make the access are below these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub local: u64,
    pub group: u64,
    pub global: u64,
}

/// An access to one element of a run-time-sized array, whose index is a sum of multiples of the ids, modulo 2^32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Element {
    pub constant: u32,
    pub local: [u32; 3],
    pub group: [u32; 3],
    /// The first byte within the element.
    pub offset: u32,
}

impl Element {
    /// The numbers that make up the index.
    pub fn index(&self) -> [u32; 7] {
        let ([a, b, c], [d, e, f]) = (self.local, self.group);
        [self.constant, a, b, c, d, e, f]
    }
}

/// An invocation touches `width` bytes at `start`, plus its ids times `local` and `group`, plus any mix of `free`.
/// Addresses count from the start of the buffer. Those outside the bound range are never really touched.
#[derive(Clone, Debug, PartialEq)]
pub struct Touch {
    pub writes: bool,
    /// Whether the kernel decides from data if it happens.
    pub sparse: bool,
    /// Its line in the source.
    pub line: u32,
    pub width: i64,
    pub element: Option<Element>,
    pub(super) start: i64,
    pub(super) local: [i64; 3],
    pub(super) group: [i64; 3],
    /// Loop counters and unknown indices. Their strides are positive.
    pub(super) free: SmallVec<[Dimension; 1]>,
    pub(super) limits: [Limits; 3],
    /// Whatever the indices are, it stays within one field of an array's elements: their stride, and the start and
    /// the width of the field in element 0.
    pub(super) field: Option<(i64, i64, i64)>,
    size: [u32; 3],
}

impl Touch {
    pub(super) fn new(base: u64, offset: u32, width: u32, size: [u32; 3], groups: [u32; 3]) -> Self {
        let limits =
            [0, 1, 2].map(|axis| Limits { local: size[axis].into(), group: groups[axis].into(), global: u64::MAX });
        let (start, width, free) = (base as i64 + i64::from(offset), width.into(), SmallVec::new());
        Self {
            writes: false,
            sparse: false,
            line: 0,
            width,
            element: None,
            start,
            local: [0; 3],
            group: [0; 3],
            free,
            limits,
            field: None,
            size,
        }
    }

    /// The same access to a range that starts `bytes` later.
    pub fn shifted(&self, bytes: u64) -> Self {
        let field = self.field.map(|(stride, start, width)| (stride, start + bytes as i64, width));
        Self { start: self.start + bytes as i64, field, free: self.free.clone(), ..*self }
    }

    /// What a whole workgroup touches, as if that were one invocation.
    pub fn of_workgroup(&self) -> Self {
        let mut all = Self { local: [0; 3], size: [1; 3], element: None, ..self.clone() };
        for axis in 0..3 {
            let Limits { local, group, global } = self.limits[axis];
            all.add_free(self.local[axis], local.min(global));
            let group = group.min(global.div_ceil(self.size[axis].into()));
            all.limits[axis] = Limits { local: 1, group, global: u64::MAX };
        }
        all
    }

    pub(super) fn add_free(&mut self, stride: i64, extent: u64) {
        self.start += stride.min(0) * extent.saturating_sub(1) as i64;
        self.free.push(Dimension { stride: stride.abs(), extent });
    }

    /// Whether, within one dispatch or between two with the same grid, any byte that both touch is touched by one
    /// and the same invocation only.
    pub fn stays_with_its_invocation(&self, other: &Self) -> bool {
        self.has_the_same_owners(other) || self.is_in_another_field(other) || self.is_apart_from(other)
    }

    /// Whether the two may touch the same byte, and one writes it.
    pub fn may_conflict(&self, other: &Self) -> bool {
        (self.writes || other.writes) && !self.is_in_another_field(other) && !self.is_apart_from(other)
    }

    /// For an access by a line of invocations, and `other` by a line of so many workgroups: a number of invocations
    /// such that those of block `n` share bytes with no workgroup but number `n % groups`.
    pub fn block_for(&self, other: &Self, groups: u32) -> Option<u64> {
        let (step, other) = (if self.size[0] == 1 { self.group[0] } else { self.local[0] }, other.of_workgroup());
        let is_even = self.limits[0].group <= 1 || Some(self.group[0]) == step.checked_mul(self.size[0].into());
        let (step, block) = (i128::from(step), i128::from(other.group[0]));
        if !is_even || step <= 0 || block <= 0 || block % step != 0 {
            return None;
        }
        // A step by whole rounds leads to the same workgroup's next block.
        let round = block * i128::from(groups);
        let spread = |it: &Dimension| i128::from(it.stride) * i128::from(it.extent.saturating_sub(1));
        let ours = i128::from(self.width) + self.free.iter().map(spread).sum::<i128>();
        let within_a_round = other.free.iter().filter(|it| i128::from(it.stride) % round != 0);
        let theirs = i128::from(other.width) + within_a_round.map(spread).sum::<i128>();
        // Counted from the block's first invocation: where the one before it ends, and where the workgroup starts.
        let least = ours - step;
        let start = least + (i128::from(other.start - self.start) - least).rem_euclid(round);
        (start + theirs <= block).then_some((block / step) as u64)
    }

    /// For an access that has a [block](Self::block_for) of one workgroup, and `other`, which is
    /// [in step](super::Evaluator::is_in_step): whether each turn of that shares bytes only with the invocation of its own
    /// number.
    pub fn leads(&self, other: &Self) -> bool {
        let (step, ahead) = (if self.size[0] == 1 { self.group[0] } else { self.local[0] }, other.start - self.start);
        self.free.is_empty() && other.local[0] == step && ahead >= self.width - step && ahead + other.width <= step
    }

    /// The ids as dimensions. An axis is one dimension, the global id, where the address depends on it only so.
    fn id_dimensions(&self, limits: [Limits; 3]) -> impl Iterator<Item = Dimension> {
        (0..3).flat_map(move |axis| {
            let (Limits { local, group, global }, size) = (limits[axis], u64::from(self.size[axis]));
            let (local, group) = (local.min(global), group.min(global.div_ceil(size)));
            let dimension = |stride, extent| Dimension { stride, extent };
            if group > 1 && size > 1 && Some(self.group[axis]) == self.local[axis].checked_mul(size as i64) {
                [dimension(self.local[axis], global.min((group - 1) * size + local)), dimension(0, 1)]
            } else {
                [dimension(self.local[axis], local), dimension(self.group[axis], group)]
            }
        })
    }

    /// The first byte that it may touch, and the one after the last.
    fn bounds(&self) -> (i128, i128) {
        let dimensions = self.id_dimensions(self.limits).chain(self.free.iter().copied());
        dimensions.fold(
            (self.start.into(), (self.start + self.width).into()),
            |(first, end), Dimension { stride, extent }| {
                let reach = i128::from(stride) * i128::from(extent.saturating_sub(1));
                (first + reach.min(0), end + reach.max(0))
            },
        )
    }

    /// Those of `bytes` that it may touch, from the first to the last.
    pub fn bytes_among(&self, bytes: std::ops::Range<u64>) -> std::ops::Range<u64> {
        let [first, end] =
            <[i128; 2]>::from(self.bounds()).map(|at| at.clamp(bytes.start.into(), bytes.end.into()) as u64);
        first..end
    }

    fn is_apart_from(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.bounds(), other.bounds());
        ours.1 <= theirs.0 || theirs.1 <= ours.0
    }

    fn is_in_another_field(&self, other: &Self) -> bool {
        let (Some((stride, start, width)), Some((other_stride, other_start, other_width))) = (self.field, other.field)
        else {
            return false;
        };
        let gap = (other_start - start).rem_euclid(stride);
        stride == other_stride && gap >= width && gap + other_width <= stride
    }

    /// Both addresses depend on the ids alike, and that map is injective even with both accesses' own spreads added:
    /// each stride is at least the span of all the smaller ones.
    fn has_the_same_owners(&self, other: &Self) -> bool {
        if (self.local, self.group) != (other.local, other.group) {
            return false;
        }
        let limits = [0, 1, 2].map(|axis| {
            let (a, b) = (self.limits[axis], other.limits[axis]);
            Limits { local: a.local.max(b.local), group: a.group.max(b.group), global: a.global.max(b.global) }
        });
        // Each dimension, and whether it tells invocations apart.
        let ids = self.id_dimensions(limits).map(|id| (Dimension { stride: id.stride.abs(), ..id }, true));
        let mut all: SmallVec<[(Dimension, bool); 8]> =
            ids.chain(self.free.iter().map(|&free| (free, false))).collect();
        let mut unpaired = all.len() - self.free.len()..all.len();
        for &free in &other.free {
            // One dimension can stand for a counter of each access, but not for two of the same access.
            match unpaired.find(|&index| all[index].0.stride == free.stride) {
                Some(index) => all[index].0.extent = all[index].0.extent.max(free.extent),
                None => all.push((free, false)),
            }
        }
        all.retain(|(dimension, _)| dimension.extent > 1);
        all.order();
        // Below the smallest id, dimensions only widen what one invocation touches.
        let first_id = all.iter().position(|&(_, is_id)| is_id).unwrap_or(all.len());
        let mut span =
            i128::from((self.start + self.width).max(other.start + other.width) - self.start.min(other.start));
        all.iter().enumerate().all(|(position, &(Dimension { stride, extent }, _))| {
            let clears = position < first_id || i128::from(stride) >= span;
            span += i128::from(stride) * i128::from(extent - 1);
            clears
        })
    }
}
