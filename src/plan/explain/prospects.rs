//! Whether two operations could be fused at all, were the obstacle that the planner met first taken away.
//!
//! The planner stops at the first obstacle, and there may be a second that no change to the code removes: a histogram
//! must be cleared before anything is added to it, and a sum needs all its terms. Advice is given only if none is in sight.

use crate::kernel::{BindingInfo, Evaluator, Touch};
use crate::plan::context::OperationValues;
use crate::plan::operations::{Extent, Operation, OperationId, Operations};
use crate::plan::recording::{ASSUMED_GROUPS, volume};

/// The most invocations of a step that is likely to gain from being a stage of a megakernel.
const LARGEST_LIKELY_STAGE: u64 = 16_384;

/// A kind of fusion.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fusion {
    Chain,
    Megakernel,
    Other,
}

#[derive(Clone, Copy)]
pub struct Prospects<'a> {
    pub operations: &'a Operations,
    pub host_word: &'a dyn Fn(u32, u64) -> Option<u32>,
}

fn invocations(operation: &Operation) -> u64 {
    let most = if operation.indirect.is_some() { ASSUMED_GROUPS } else { u64::MAX };
    volume(operation.groups).min(most).saturating_mul(operation.kernel.invocations().into())
}

impl<'a> Prospects<'a> {
    pub fn allow(self, fusion: Fusion, pair: [OperationId; 2]) -> bool {
        let pair @ [earlier, later] = pair.map(|it| &self.operations.list[it]);
        match fusion {
            Fusion::Megakernel => pair.iter().all(|it| invocations(it) <= LARGEST_LIKELY_STAGE),
            _ if earlier.builtin || later.builtin => false,
            Fusion::Other => true,
            Fusion::Chain => {
                // Counts that were rounded up from one number of elements differ by less than a workgroup.
                let rounding = earlier.kernel.invocations().max(later.kernel.invocations());
                let is_pointwise = |[ours, theirs]: [usize; 2]| {
                    self.has_own_element(earlier, ours) && self.has_own_element(later, theirs)
                };
                invocations(earlier).abs_diff(invocations(later)) < rounding.into()
                    && self.conflicts(pair).all(is_pointwise)
            }
        }
    }

    /// The bytes that the later one reads of what the earlier one writes.
    pub fn bytes_handed_on(self, pair: [OperationId; 2]) -> u64 {
        let pair @ [earlier, later] = pair.map(|it| &self.operations.list[it]);
        let bytes = |[ours, theirs]: [usize; 2]| {
            let [(written, writer), (read, reader)] = [self.binding(earlier, ours), self.binding(later, theirs)];
            if writer.writes && reader.reads { written.size.min(read.size) } else { 0 }
        };
        self.conflicts(pair).map(bytes).sum()
    }

    /// The first line on which an operation touches a binding, or 0.
    pub fn line_of(self, operation: OperationId, binding: usize) -> u32 {
        let mut first = None;
        self.touches(&self.operations.list[operation], binding, |touch| first = first.or(Some(touch.line)));
        first.unwrap_or(0)
    }

    /// There are none in code that was not analysed.
    fn touches(self, operation: &Operation, binding: usize, each: impl FnMut(Touch)) {
        let values = OperationValues::new(self.operations, operation, self.host_word);
        if let Some(mut evaluator) = Evaluator::new(&operation.kernel, &values) {
            evaluator.touches(binding, 0, each);
        }
    }

    fn binding(self, operation: &'a Operation, binding: usize) -> (Extent, &'a BindingInfo) {
        (self.operations.arguments_of(operation)[binding], &operation.kernel.bindings[binding])
    }

    /// The bindings of both that share bytes which one of them writes.
    fn conflicts(self, [earlier, later]: [&'a Operation; 2]) -> impl Iterator<Item = [usize; 2]> {
        let [ours, theirs] = [earlier, later].map(|it| it.kernel.bindings.len());
        (0..ours).flat_map(move |a| (0..theirs).map(move |b| [a, b])).filter(move |&[a, b]| {
            let [(first, ours), (second, theirs)] = [self.binding(earlier, a), self.binding(later, b)];
            (ours.writes || theirs.writes) && first.overlaps(second)
        })
    }

    /// Whether each invocation touches one element of a binding, which its ids select. Unseen code is taken to.
    fn has_own_element(self, operation: &Operation, binding: usize) -> bool {
        let mut indices = Vec::new();
        self.touches(operation, binding, |touch| {
            indices.push(touch.element.filter(|it| it.local != [0; 3]).map(|it| it.index()))
        });
        indices.iter().all(|index| index.is_some() && *index == indices[0])
    }
}
