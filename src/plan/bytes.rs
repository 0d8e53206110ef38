//! Sets of bytes of a recording's buffers.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::recording::Span;
use crate::reserve::{Grow, GrowMap, list_of};

/// The end of each interval, by its start. No two touch.
type Intervals = BTreeMap<u64, u64>;
type Spans = SmallVec<[Span; 2]>;
const WHAT: &str = "the ranges that steps use";

/// The default is the empty set.
#[derive(Default)]
pub struct Bytes {
    buffers: FxHashMap<u32, Intervals>,
    /// Whether the buffers that have no entry are in the set whole, or not at all.
    others: bool,
}

fn between(buffer: u32, start: u64, end: u64) -> Span {
    Span { buffer, offset: start, size: end - start }
}

impl Bytes {
    pub fn everything() -> Self {
        Self { others: true, ..Self::default() }
    }

    /// The parts of `span` that are in the set, from the last to the first.
    pub fn within(&self, span: Span) -> impl Iterator<Item = Span> {
        let intervals = self.buffers.get(&span.buffer);
        let listed = intervals.into_iter().flat_map(move |intervals| intervals.range(..span.end()).rev());
        let parts = listed
            .take_while(move |&(_, &end)| end > span.offset)
            .map(move |(&start, &end)| between(span.buffer, start.max(span.offset), end.min(span.end())));
        parts.chain((self.others && intervals.is_none()).then_some(span)).filter(|part| part.size > 0)
    }

    /// The parts of `span` that are not in the set.
    pub fn outside(&self, span: Span) -> Spans {
        let (mut gaps, mut end) = (Spans::new(), span.end());
        for part in self.within(span).chain([Span { size: 0, ..span }]) {
            gaps.add_all((part.end() < end).then(|| between(span.buffer, part.end(), end)), WHAT);
            end = part.offset;
        }
        gaps
    }

    /// A set that was built up from the empty one, in order.
    pub fn spans(&self) -> Vec<Span> {
        let listed = self
            .buffers
            .iter()
            .flat_map(|(&buffer, all)| all.iter().map(move |(&start, &end)| between(buffer, start, end)));
        let mut spans = list_of(listed, WHAT);
        spans.sort_unstable_by_key(|span| (span.buffer, span.offset));
        spans
    }

    pub fn overlaps(&self, span: Span) -> bool {
        self.within(span).next().is_some()
    }

    pub fn insert(&mut self, span: Span) {
        if span.size == 0 || self.within(span).next() == Some(span) {
            return;
        }
        let (intervals, mut start, mut end) =
            (self.buffers.slot(span.buffer, WHAT).or_default(), span.offset, span.end());
        while let Some((&first, &last)) = intervals.range(..=end).next_back().filter(|&(_, &last)| last >= start) {
            intervals.remove(&first);
            (start, end) = (start.min(first), end.max(last));
        }
        intervals.insert(start, end);
    }

    /// Takes `span` out, and gives the parts of it that were in the set.
    pub fn remove(&mut self, span: Span) -> Spans {
        let mut parts = Spans::new();
        parts.add_all(self.within(span), WHAT);
        for part in &parts {
            let intervals = self.buffers.slot(span.buffer, WHAT).or_insert_with(|| [(0, u64::MAX)].into());
            let (&start, &end) = intervals.range(..=part.offset).next_back().expect("each part is in an interval");
            intervals.remove(&start);
            intervals.extend([(start, part.offset), (part.end(), end)].into_iter().filter(|(start, end)| start < end));
        }
        parts
    }

    /// Adds a set that was built up from the empty one, and gives the bytes that are new. `None` if none are.
    pub fn absorb(&mut self, mut other: Self) -> Option<Self> {
        for span in other.spans() {
            self.within(span).for_each(|known| _ = other.remove(known));
            self.insert(span);
        }
        other.buffers.values().any(|intervals| !intervals.is_empty()).then_some(other)
    }
}
