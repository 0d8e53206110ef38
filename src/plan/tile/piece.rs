//! Cuts the boxes of a survey into *pieces*, over each of which every access goes to one word of an affine cell.

use smallvec::SmallVec;

use super::choice::Corners;
use super::lattice::{Layout, Located};
use crate::kernel::{IdBox, Piecewise, Split, Survey, Trace, Traced};
use crate::order::Order;

/// A box that is no thicker than this is cut into slices if offsets vary in it, as they do at a mirror.
const THIN: u32 = 8;
/// The most splits that locating one binding's accesses may take.
const MOST_SPLITS: u32 = 256;
/// The most work for the pieces of one operation, in the units of a survey's.
const MOST_EFFORT: u64 = 1 << 20;

/// An access that stands in the way of tiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Misfit {
    pub binding: usize,
    pub writes: bool,
    pub line: u32,
}

impl From<&Traced> for Misfit {
    fn from(&Traced { binding, writes, line, .. }: &Traced) -> Self {
        Self { binding, writes, line }
    }
}

/// A box of invocations, and where on the lattice its accesses go.
pub struct Piece<'s> {
    pub ids: IdBox,
    pub trace: &'s Trace,
    /// For each access, unless that is unknown.
    pub places: Vec<Option<SmallVec<[Located; 1]>>>,
    /// For each store that is in bounds: its number among the accesses, its place, and the loads that it depends on.
    pub stores: Vec<(usize, Located, Vec<usize>)>,
}

/// A bit for each of some `words` of a cell, from `word` on.
pub fn words_at(word: u32, words: u32) -> u64 {
    u64::MAX >> (u64::BITS - words) << word
}

impl<'s> Piece<'s> {
    /// All those of a survey, the largest first. A binding that needs too many loses its layout. The work that they take
    /// is added to `effort`, and an error has no access if that would be too much.
    pub fn all(
        survey: &'s Survey,
        layouts: &mut [Option<Layout>],
        effort: &mut u64,
    ) -> Result<Vec<Self>, Option<Misfit>> {
        let (mut pieces, mut splits, most) = (Vec::new(), vec![0; layouts.len()], *effort + MOST_EFFORT);
        for (whole, trace) in &survey.boxes {
            // Each store gets taps for the loads before it, and is held against each of the other stores.
            let stores = trace.accesses.iter().filter(|access| access.writes).count() as u64;
            let (each, mut left) = (trace.accesses.len() as u64 * (1 + stores + stores * stores / 16), vec![*whole]);
            while let Some(ids) = left.pop() {
                *effort = Some(*effort + each).filter(|&it| it <= most).ok_or(None)?;
                match Self::new(whole, ids, trace, layouts) {
                    Ok(piece) => pieces.push(piece),
                    Err((binding, split)) => {
                        splits[binding] += 1;
                        layouts[binding] = layouts[binding].filter(|_| splits[binding] < MOST_SPLITS);
                        left.extend(ids.split(split));
                    }
                }
            }
        }
        pieces.iter().try_for_each(Self::check)?;
        pieces.order_by_key(|piece| std::cmp::Reverse(piece.ids.volume()));
        Ok(pieces)
    }

    /// For a part of a surveyed box. An error has the binding that wants a split.
    fn new(whole: &IdBox, ids: IdBox, trace: &'s Trace, layouts: &[Option<Layout>]) -> Result<Self, (usize, Split)> {
        let mut piece = Self { ids, trace, places: Vec::new(), stores: Vec::new() };
        for access in &trace.accesses {
            let located: Piecewise<_> =
                layouts[access.binding].zip(access.addresses.as_ref()).ok_or(None).and_then(|(layout, all)| {
                    all.iter().map(|address| layout.locate(address.within(whole, &ids), access.words, &ids)).collect()
                });
            match located {
                Err(Some(split @ (Split::At(..) | Split::Every(..)))) => return Err((access.binding, split)),
                _ => piece.places.push(located.ok()),
            }
        }
        for (number, store) in trace.accesses.iter().enumerate().filter(|(_, access)| access.writes) {
            let Some(&[place]) = piece.places[number].as_deref() else { continue };
            let feeds =
                |&load: &usize| !trace.accesses[load].writes && trace.accesses[load].sources & store.sources != 0;
            let mut loads = Vec::from_iter((0..number).filter(feeds));
            // A load may get what an earlier store of its own invocation has left.
            for (earlier, stored, more) in &piece.stores {
                if loads.iter().any(|&load| piece.may_read(load, *earlier, stored)) {
                    loads.extend(more);
                }
            }
            loads.order();
            loads.dedup();
            for (load, from) in
                loads.iter().flat_map(|&load| piece.places[load].iter().flatten().map(move |it| (load, it)))
            {
                let mut offsets = (0..3).map(|axis| from.cell[axis].plus(place.cell[axis], -1));
                let axis = offsets.find(|offset| offset.as_constant().is_none()).map(|offset| offset.widest_axis(&ids));
                if let Some(axis) = axis.filter(|&axis| ids.count[axis] <= THIN) {
                    return Err((trace.accesses[load].binding, Split::At(axis, 1)));
                }
            }
            piece.stores.push((number, place, loads));
        }
        Ok(piece)
    }

    fn may_meet(&self, a: &Located, b: &Located) -> bool {
        (0..3)
            .map(|axis| a.cell[axis].plus(b.cell[axis], -1).range(&self.ids))
            .all(|[least, most]| least <= 0 && 0 <= most)
    }

    /// Whether a load may see an earlier store of the same invocation.
    fn may_read(&self, load: usize, store: usize, stored: &Located) -> bool {
        let [ours, theirs] = [load, store].map(|number| &self.trace.accesses[number]);
        let meets = |it: &Located| {
            words_at(it.word, ours.words) & words_at(stored.word, theirs.words) != 0 && self.may_meet(it, stored)
        };
        store < load
            && ours.binding == theirs.binding
            && self.places[load].as_ref().is_none_or(|all| all.iter().any(meets))
    }

    /// Refuses stores that cannot be kept, and accesses whose order within an invocation would be lost because they are
    /// run for different cells.
    fn check(&self) -> Result<(), Misfit> {
        let accesses = &self.trace.accesses;
        let is_lost = |(access, places): &(&Traced, &Option<SmallVec<_>>)| {
            access.writes && places.as_ref().is_none_or(|all| all.len() > 1)
        };
        accesses.iter().zip(&self.places).find(is_lost).map_or(Ok(()), |(access, _)| Err(access))?;
        for (number, place, loads) in &self.stores {
            for (other, stored, _) in self.stores.iter().filter(|other| other.1.cell != place.cell) {
                let load = loads.iter().find(|&&load| self.may_read(load, *other, stored));
                load.or(self.may_meet(place, stored).then_some(number)).map_or(Ok(()), |&it| Err(&accesses[it]))?;
            }
        }
        Ok(())
    }

    /// The ids of its first invocation and of its last.
    pub fn ends(&self) -> Corners {
        [self.ids.first, [0, 1, 2].map(|axis| self.ids.last(axis))]
    }
}
