//! Why operations are not fused. Each refusal is recorded when it is made, and explanations only look it up.

use crate::plan::operations::OperationId;
use rustc_hash::FxHashMap;

use super::Reach;
use crate::plan::context::Context;
use crate::plan::task::{Lists, Task};

/// One access in an operation's kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub operation: OperationId,
    pub binding: u16,
    pub writes: bool,
    /// Its line in the source, or 0 if no one line is to blame.
    pub line: u32,
}

/// Why an operation cannot join a chain or a megakernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Obstacle {
    /// The operation was recorded with the flag that keeps it out of fusion.
    OptedOut(OperationId),
    /// The operation's kernel may wait on other workgroups.
    MayWait(OperationId),
    /// The operation's kernel depends on which invocations make up a subgroup.
    Subgroups(OperationId),
    /// The operation is a transfer of a kind that cannot be fused so.
    Transfer(OperationId),
    /// The operation's kernel is too large to analyse.
    NotAnalysed(OperationId),
    /// The operation's counts are indirect.
    Indirect(OperationId),
    /// Parameters may run one without the other, or give them counts or sizes that do not suit the fusion.
    Parameters,
    /// The workgroup sizes, the counts, or the places of the indirect counts differ.
    Grids,
    /// One invocation may write a byte that another touches.
    Hazard { earlier: Access, later: Access, reach: Reach },
    /// The same bytes would be reached as different types, and written.
    Views { earlier: Access, later: Access },
    /// Both have barriers or workgroup memory, and their workgroups differ in size.
    Barriers,
    /// The workgroups differ in size, and the kernel that would have to run on another size cannot.
    Workgroups,
    /// Only one of them has a precise kernel, which would change how the other's floats round.
    Precision,
    /// The device cuts loops short, and those of the operation's kernel would add up to too many turns or have no bound.
    LoopLimit(OperationId),
    /// The fused kernel would have more of this than the device, or good sense, allows.
    Limit(&'static str),
    /// The launch could last so long that the operating system resets the device.
    Watchdog(OperationId),
    /// The operation has too much work for one workgroup.
    TooMuchWork(OperationId),
    /// A load does not stay near its invocation's cell, or a store does not tell which that is.
    NotNear(Access),
    /// Written bytes are reached through ranges or layouts that differ.
    Overlap,
    /// The same, and an access keeps the work from being cut into blocks that are small enough.
    LeavesBlock(Access),
}

impl Obstacle {
    /// The same between other operations.
    pub fn renamed(mut self, new: impl Fn(OperationId) -> OperationId) -> Self {
        match &mut self {
            Self::OptedOut(it)
            | Self::MayWait(it)
            | Self::Subgroups(it)
            | Self::Transfer(it)
            | Self::NotAnalysed(it)
            | Self::Indirect(it)
            | Self::LoopLimit(it)
            | Self::Watchdog(it)
            | Self::TooMuchWork(it) => *it = new(*it),
            Self::LeavesBlock(it) => it.operation = new(it.operation),
            Self::Hazard { earlier, later, .. } | Self::Views { earlier, later } => {
                (earlier.operation, later.operation) = (new(earlier.operation), new(later.operation));
            }
            Self::NotNear(access) => access.operation = new(access.operation),
            Self::Parameters
            | Self::Grids
            | Self::Overlap
            | Self::Barriers
            | Self::Workgroups
            | Self::Precision
            | Self::Limit(_) => {}
        }
        self
    }
}

/// Why two dependent operations are not in one fused kernel of some kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Refused(Obstacle),
    FusionOff,
    /// The later one also depends on something that is not done before the earlier one's launch.
    Waits,
    /// One of them is part of another fusion.
    Taken,
    NotCompiled,
    /// The plan's other fusions have used up its time for compiling.
    OverBudget,
    NoGain,
    /// There is no memory for spares.
    NoRoom,
    /// The plan's other stencils have used up its time for surveys.
    NotSurveyed,
    /// One of them is in a launch of tiles with halos.
    Tiled,
}

impl From<Obstacle> for Verdict {
    fn from(obstacle: Obstacle) -> Self {
        Self::Refused(obstacle)
    }
}

/// A way to merge whole launches, which is tried once chains and megakernels have been chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    SideBySide,
    Elementwise,
    Tail,
}

/// Why a launch was not merged with another.
#[derive(Clone, Copy, Debug)]
pub struct Miss {
    pub attempt: Attempt,
    /// An operation of the other launch, and one of this.
    pub pair: [OperationId; 2],
    pub verdict: Verdict,
}

/// An earlier and a later operation, either of which may be left open.
type Pair = [Option<OperationId>; 2];

/// The refusals of one kind of fusion, in the order in which they were made.
#[derive(Debug, Default)]
pub struct Refusals {
    pairs: Vec<(Pair, Verdict)>,
    /// Legal fusions that were not chosen.
    tasks: Vec<(Task, Verdict)>,
}

impl Refusals {
    #[inline]
    pub fn between(&mut self, earlier: OperationId, later: OperationId, verdict: Verdict) {
        self.pairs.push(([Some(earlier), Some(later)], verdict));
    }

    /// Records that an operation starts no fusion.
    pub fn cut_after(&mut self, earlier: OperationId, obstacle: Obstacle) {
        self.pairs.push(([Some(earlier), None], Verdict::Refused(obstacle)));
    }

    /// Records that an operation continues none.
    pub fn cut_before(&mut self, later: OperationId, obstacle: Obstacle) {
        self.pairs.push(([None, Some(later)], Verdict::Refused(obstacle)));
    }

    /// Records that an operation is in no fusion.
    pub fn around(&mut self, operation: OperationId, verdict: Verdict) {
        self.pairs.extend([([Some(operation), None], verdict), ([None, Some(operation)], verdict)]);
    }

    pub fn decline(&mut self, tasks: &[Task], verdict: Verdict) {
        self.tasks.extend(tasks.iter().map(|&task| (task, verdict)));
    }

    /// Of several refusals for the same operations, the last holds.
    pub fn index(&self, lists: &Lists) -> Verdicts {
        let mut index = Verdicts::default();
        index.pairs.extend(self.pairs.iter().copied());
        for (number, (task, verdict)) in self.tasks.iter().enumerate() {
            for &operation in lists.operations(task) {
                index.tasks.entry(operation).or_default().push((number, *verdict));
            }
        }
        index
    }
}

/// Refusals by their operations.
#[derive(Default)]
pub struct Verdicts {
    pairs: FxHashMap<Pair, Verdict>,
    /// The numbers of the declined tasks that each is in.
    tasks: FxHashMap<OperationId, Vec<(usize, Verdict)>>,
}

impl Verdicts {
    /// What was refused between two operations, if their fusion was ever considered.
    pub fn of(&self, earlier: OperationId, later: OperationId) -> Option<Verdict> {
        let [ours, theirs] = [earlier, later].map(|it| self.tasks.get(&it).map_or(&[][..], Vec::as_slice));
        let shared = ours.iter().rfind(|task| theirs.binary_search_by_key(&task.0, |it| it.0).is_ok());
        let pairs = [[Some(earlier), None], [Some(earlier), Some(later)], [None, Some(later)]];
        shared.map(|task| task.1).or_else(|| pairs.iter().find_map(|pair| self.pairs.get(pair).copied()))
    }
}

/// Refuses an operation that can be fused with nothing.
#[inline]
pub fn require_fusible(context: &Context<'_>, index: OperationId) -> Result<(), Obstacle> {
    let operation = context.operation(index);
    match &operation.kernel.summary {
        summary if summary.may_wait => Err(Obstacle::MayWait(index)),
        // A dispatch that opts out is never cut, so this piece is alone because it binds only part of an array.
        _ if operation.alone && operation.part.is_some() => Err(Obstacle::Limit("the size of a binding")),
        _ if operation.alone => Err(Obstacle::OptedOut(index)),
        summary if summary.uses_subgroups => Err(Obstacle::Subgroups(index)),
        _ => Ok(()),
    }
}
