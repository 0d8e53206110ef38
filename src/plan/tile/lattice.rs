//! Finds the lattice that a stencil works on, and how each of its ranges lies over that.
//!
//! All of this is guesswork, from how addresses change with the ids in the largest box of a survey. A wrong guess only
//! makes accesses seem far apart, and then nothing is tiled.

use crate::kernel::{BindingInfo, Folding, IdBox, Linear, Piecewise, Survey, Trace, Traced};
use crate::order::Order;

/// The most words that a cell has in one field, and the most halvings from the lattice to a field.
pub const MOST_WORDS: u32 = 64;
const MOST_SHIFT: u32 = 2;
/// Offsets in a flat array that are further apart than this are taken to be in different lines.
const LINE_GAP: i64 = 4;

/// A grid of cells whose ends meet. Its axes are in the order of memory, and those that it lacks have one cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lattice {
    pub axes: usize,
    pub size: [u32; 3],
}

impl Lattice {
    pub fn cells(&self) -> f64 {
        self.size.iter().map(|&side| f64::from(side)).product()
    }

    /// The shortest way round an axis that has the same end as an offset.
    pub fn shortest(&self, axis: usize, offset: i64) -> i64 {
        nearest_zero(offset, self.size[axis].into())
    }
}

fn nearest_zero(value: i64, period: i64) -> i64 {
    (value + period / 2).rem_euclid(period) - period / 2
}

/// A range as an array `[planes][z][y][x][words]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub words: u32,
    pub extent: [u32; 3],
    pub planes: u32,
    /// The cells in a plane. The last line of the only plane may be cut short.
    pub cells: u32,
    /// It has a cell for every `1 << shift` of the lattice's, along each axis.
    pub shift: u32,
}

/// A word of a cell. The words of a cell are numbered through all the planes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Located {
    pub cell: [Linear; 3],
    pub word: u32,
}

impl Layout {
    /// A bit for each word of a cell.
    pub fn all_words(&self) -> u64 {
        u64::MAX >> (u64::BITS - self.words * self.planes)
    }

    /// Where an access of some `words` is that starts at an address.
    pub fn locate(&self, address: Linear, words: u32, ids: &IdBox) -> Piecewise<Located> {
        let ([mut rest, word], mut cell) = (address.divide(self.words.into(), ids)?, [Linear::default(); 3]);
        for (coordinate, extent) in cell.iter_mut().zip(self.extent) {
            let [outer, own] = rest.divide(extent.into(), ids)?;
            (rest, *coordinate) = (outer, own.times(1 << self.shift));
        }
        let (plane, word) = rest.as_constant().zip(word.as_constant()).ok_or(None)?;
        let fits = word as u32 + words <= self.words;
        fits.then_some(Located { cell, word: plane as u32 * self.words + word as u32 }).ok_or(None)
    }

    fn stride(&self, axis: usize) -> i64 {
        self.extent[..axis].iter().fold(self.words.into(), |stride, &extent| stride * i64::from(extent))
    }
}

/// The largest box of a survey that stores something.
#[derive(Clone, Copy)]
pub struct Sample<'s> {
    ids: &'s IdBox,
    trace: &'s Trace,
}

/// For each axis of the ids that a sample moves along: the lattice's axis, and the cells from one invocation to the next.
pub type Slopes = [Option<(usize, i64)>; 3];

fn address(access: &Traced) -> Option<Linear> {
    access.addresses.as_ref()?.first().copied()
}

impl<'s> Sample<'s> {
    pub fn of(survey: &'s Survey) -> Option<Self> {
        let stores = |trace: &Trace| trace.accesses.iter().any(|access| access.writes && address(access).is_some());
        let (ids, trace) = survey.boxes.iter().filter(|it| stores(&it.1)).max_by_key(|it| it.0.volume())?;
        Some(Self { ids, trace })
    }

    /// The address of one of a binding's accesses, a store if there is any.
    fn address(self, binding: usize) -> Option<Linear> {
        let own = self.trace.accesses.iter().filter(|access| access.binding == binding);
        own.filter_map(|access| Some((access.writes, address(access)?))).max_by_key(|it| it.0).map(|it| it.1)
    }

    pub fn first_store(self) -> Option<(usize, Linear)> {
        self.trace.accesses.iter().filter(|access| access.writes).find_map(|it| Some((it.binding, address(it)?)))
    }

    /// The lines and slices of a flat grid, from the gaps among the offsets between its loads and its first store.
    pub fn folding_by_offsets(self) -> Option<Folding> {
        let in_ids = |address: Linear| address.constant.checked_div(address.factors[0] / i64::from(self.ids.step[0]));
        // Whole planes are about as far apart as the grid is long.
        let (own, plane) = (in_ids(self.first_store()?.1)?, i64::from(self.ids.count[0] * self.ids.step[0]));
        let loads = self.trace.accesses.iter().filter_map(|access| in_ids(address(access)?));
        let mut offsets = Vec::from_iter(loads.map(|at| (at - own).abs()).filter(|&it| it < plane / 2).chain([0]));
        offsets.order();
        let mut clusters = offsets.chunk_by(|a, b| b - a <= LINE_GAP).skip(1);
        let line = clusters.next().map(|it| it[0].midpoint(it[it.len() - 1]))?;
        let beyond = &offsets[offsets.partition_point(|&offset| offset <= LINE_GAP * line + LINE_GAP)..];
        let slice =
            beyond.first().zip(beyond.last()).map_or(0, |(first, last)| (first.midpoint(*last) + line / 2) / line);
        Some(Folding([line, slice * line].map(|stride| stride as u32)))
    }

    /// The slopes that make a lattice of the first store's field. Along x, each id stands for so many cells.
    pub fn own_slopes(self, cells_per_id: i64) -> Option<Slopes> {
        let (factors, step) = (self.first_store()?.1.factors, self.ids.step.map(i64::from));
        let mut order = Vec::from_iter((0..3).filter(|&axis| factors[axis] != 0));
        order.order_by_key(|&axis| factors[axis] / step[axis]);
        let slope = |axis: usize| {
            order.iter().position(|&it| it == axis).map(|it| (it, step[axis] * if it == 0 { cells_per_id } else { 1 }))
        };
        Some([0, 1, 2].map(slope))
    }

    /// The slopes that a binding has whose layout is known.
    pub fn slopes(self, binding: usize, layout: &Layout, lattice: &Lattice) -> Option<Slopes> {
        let slope = |factor: i64| {
            let axis = (0..lattice.axes).rfind(|&axis| factor > 0 && factor % layout.stride(axis) == 0)?;
            Some((axis, (factor / layout.stride(axis)) << layout.shift))
        };
        Some(self.address(binding)?.factors.map(slope))
    }

    /// An axis of the ids that goes through several lines of a field, and the ids in one.
    pub fn lines(self, slopes: &Slopes, layout: &Layout) -> Option<(usize, u32)> {
        (0..3).find_map(|axis| {
            let (along, cells) = slopes[axis]?;
            let (line, step) = (i64::from(layout.extent[along] << layout.shift), i64::from(self.ids.step[axis]));
            (cells * i64::from(self.ids.count[axis]) > 2 * line).then_some((axis, (line * step / cells) as u32))
        })
    }

    /// The layout of a binding of `bytes`, if its address changes along every axis that there are `slopes` for. A plane
    /// has at least `height` cells along the lattice's last axis.
    pub fn layout(
        self,
        binding: usize,
        info: &BindingInfo,
        bytes: u64,
        slopes: &Slopes,
        height: u32,
    ) -> Option<Layout> {
        let (factors, axes) = (self.address(binding)?.factors, slopes.iter().flatten().count());
        let along =
            |wanted: usize| (0..3).find_map(|axis| Some((factors[axis], slopes[axis].filter(|it| it.0 == wanted)?.1)));
        let element = i64::from(if info.stride > 0 { info.stride / 4 } else { info.granule });
        let (factor, cells) = along(0)?;
        let shift = (0..=MOST_SHIFT).find(|shift| (factor << shift) % (cells * element) == 0)?;
        let mut strides = Vec::new();
        for (factor, cells) in (0..axes).map(along).collect::<Option<Vec<_>>>()? {
            let (stride, inner) = ((factor << shift) / cells, strides.last().copied().unwrap_or(1));
            (stride > 0 && (factor << shift) % cells == 0 && stride % inner == 0).then(|| strides.push(stride))?;
        }
        let (length, words) = (i64::try_from(bytes / 4).ok().filter(|&it| it < 1 << 31)?, strides[0]);
        let is_an_array = info.may_be_field() && info.reach(bytes) == bytes;
        (is_an_array && length % words == 0 && length > 0 && words <= MOST_WORDS.into()).then_some(())?;
        let (last, height) = (strides[axes - 1], i64::from(height >> shift).max(1));
        let most_planes = (length / last / height).min(i64::from(MOST_WORDS) / words);
        let planes = (2..=most_planes).rfind(|planes| length % (planes * last) == 0).unwrap_or(1);
        strides.push((length / planes + last - 1) / last * last);
        let extent = [0, 1, 2].map(|axis| if axis < axes { (strides[axis + 1] / strides[axis]) as u32 } else { 1 });
        Some(Layout {
            words: words as u32,
            extent,
            planes: planes as u32,
            cells: (length / planes / words) as u32,
            shift,
        })
    }

    /// The cells that it covers along the last axis that there are `slopes` for.
    pub fn height(self, slopes: &Slopes) -> u32 {
        let covered =
            (0..3).filter_map(|axis| slopes[axis].map(|(along, cells)| (along, cells as u32 * self.ids.count[axis])));
        covered.max().map_or(1, |(_, cells)| cells)
    }
}
