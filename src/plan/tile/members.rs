//! Gathers operations that follow from each other into *strands*, any stretch of which one launch could replace.
//!
//! That launch would take the place of its last operation. So a strand ends as soon as anything outside it depends on it.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::kernel::{COPY, FILL};
use crate::plan::context::Context;
use crate::plan::operations::{Extent, Item, LARGEST_MOVE, OperationId, Region};

/// The most operations in a kernel that is tiled. Each cell of a strip has a copy of them.
const LARGEST: u64 = 1500;

/// A dispatch, or a copy or a fill with all its parts.
pub struct Member {
    /// Its first item and that one's operation, and how many it has in a row.
    pub item: usize,
    pub operation: OperationId,
    pub parts: usize,
    /// The length of the longest path of dependencies that leads to it.
    pub depth: usize,
    pub extents: SmallVec<[Extent; 6]>,
}

impl Member {
    /// The one that starts at an item, if that could be tiled.
    fn at(context: &Context<'_>, items: &[Item], item: usize) -> Option<Self> {
        let &Item::Operation(operation) = &items[item] else { return None };
        let (own, mut extents) =
            (context.operation(operation), SmallVec::<[_; 6]>::from_slice(context.arguments(operation)));
        let (kernel, mut parts) = (&own.kernel, 1);
        let is_plain = !own.alone
            && own.indirect.is_none()
            && own.part.is_none()
            && own.varying.is_exact()
            && (!own.builtin || [&*COPY, &*FILL].contains(&kernel));
        let is_simple = kernel.accesses.is_some() && !kernel.needs_its_workgroups() && kernel.summary.size <= LARGEST;
        let is_kept = |it: &Extent| matches!(it.region, Region::Buffer(_) | Region::Renamed(_));
        let writes_buffers =
            extents.iter().zip(&kernel.bindings).all(|(extent, binding)| !binding.writes || is_kept(extent));
        (is_plain && is_simple && writes_buffers).then_some(())?;
        while let Some(&Item::Operation(next)) = items.get(item + parts).filter(|_| own.builtin) {
            let follows = |(ours, theirs): (&Extent, &Extent)| {
                *ours == *theirs && *kernel == *FILL
                    || ours.region == theirs.region && ours.offset + ours.size == theirs.offset
            };
            let (other, more) = (context.operation(next), context.arguments(next));
            let is_next_part = (other.step, other.varying) == (own.step, own.varying)
                && other.kernel == *kernel
                && extents[1].size.is_multiple_of(LARGEST_MOVE);
            if !is_next_part || !extents.iter().zip(more).all(follows) || *kernel == *FILL && extents[0] != more[0] {
                break;
            }
            extents
                .iter_mut()
                .zip(more)
                .filter(|(ours, theirs)| ours != theirs)
                .for_each(|(ours, theirs)| ours.size += theirs.size);
            parts += 1;
        }
        Some(Self { item, operation, parts, depth: 0, extents })
    }

    pub fn last_item(&self) -> usize {
        self.item + self.parts - 1
    }

    pub fn operations(&self) -> impl Iterator<Item = OperationId> + use<> {
        (self.operation.index()..self.operation.index() + self.parts).map(OperationId::new)
    }
}

/// What has used a region.
#[derive(Default)]
pub struct History {
    /// The strand that has written it last, and those that have read it since.
    writer: Option<usize>,
    readers: Vec<usize>,
    /// The lengths of the longest paths to its latest read, and to its latest write.
    depths: [usize; 2],
    /// The items, rising.
    pub items: Vec<usize>,
}

pub struct Strands {
    pub list: Vec<Vec<Member>>,
    pub regions: FxHashMap<Region, History>,
}

impl Strands {
    pub fn of(context: &Context<'_>, items: &[Item]) -> Self {
        let mut all = Self { list: Vec::new(), regions: FxHashMap::default() };
        let (mut is_open, mut accesses, mut met, mut item) = (Vec::new(), Vec::new(), Vec::new(), 0);
        while item < items.len() {
            let member = Member::at(context, items, item);
            // A tile reaches the whole of each range, so narrowing does not count.
            accesses.clear();
            match &items[item] {
                &Item::Operation(index) => {
                    let operation = context.operation(index);
                    let writes = operation.kernel.bindings.iter().map(|binding| binding.writes);
                    accesses.extend(context.arguments(index).iter().copied().zip(writes));
                    accesses.extend(operation.indirect.iter().map(|indirect| (indirect.counts, false)));
                }
                other => context.operations.accesses(other, &mut accesses),
            }
            accesses.retain(|(extent, _)| extent.region != Region::Constants);
            met.clear();
            let mut depth = 1;
            for (history, writes) in
                accesses.iter().filter_map(|(extent, writes)| Some((all.regions.get(&extent.region)?, *writes)))
            {
                depth = history.depths[usize::from(!writes)..].iter().fold(depth, |most, &it| most.max(it + 1));
                let readers = if writes { &history.readers[..] } else { &[] };
                met.extend(history.writer.iter().chain(readers).filter(|&&it| is_open[it]));
            }
            let when = |member: &Member| context.operation(member.operation).varying.when;
            let alike =
                met.iter().copied().filter(|&it: &usize| member.as_ref().map(when) == Some(when(&all.list[it][0])));
            let longest = alike.max_by_key(|&strand| (all.list[strand].len(), strand));
            let own = member.as_ref().map(|_| longest.unwrap_or(all.list.len()));
            met.iter().for_each(|&strand| is_open[strand] = Some(strand) == own);
            for &(extent, writes) in &accesses {
                let history = all.regions.entry(extent.region).or_default();
                history.items.extend((history.items.last() != Some(&item)).then_some(item));
                history.depths[usize::from(writes)] = depth.max(history.depths[usize::from(writes)]);
                if writes {
                    history.writer = own;
                    history.readers.clear();
                } else {
                    history.readers.extend(own.filter(|own| history.readers.last() != Some(own)));
                }
            }
            item += member.as_ref().map_or(1, |member| member.parts);
            if let Some((member, own)) = member.zip(own) {
                is_open.resize(is_open.len().max(own + 1), true);
                all.list.resize_with(is_open.len(), Vec::new);
                all.list[own].push(Member { depth, ..member });
            }
        }
        all
    }
}
