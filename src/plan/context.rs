//! What every part of the planner can ask about an operation and about the device.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::compile::Usual;
use super::cost::Model;
use super::knobs::{Knob, Tuning};
use super::operations::{Extent, Operation, OperationId, Operations, Region};
use super::shape::{Shape, ShapeId, Shapes};
use crate::kernel::{Precondition, Recipe, Target, Values, Word};

/// How a graph is planned. The default fuses what pays.
#[derive(Clone, Copy, Debug, Default)]
pub struct PlanOptions {
    /// Give every dispatch a launch of its own.
    pub no_fusion: bool,
    /// Use only the fused kernels that the pool has compiled already.
    pub no_compile: bool,
    /// Fuse and spread wherever that is legal, even where it does not pay.
    pub eager: bool,
    /// Never move work to another device once the plan has been made.
    pub frozen: bool,
    /// Start with the programs that the pool has, and move to the full schedule once another thread has compiled it.
    pub in_background: bool,
}

/// What the planner knows about the device.
#[derive(Clone, Copy)]
pub struct DeviceView<'a> {
    pub target: &'a Target,
    pub model: Model,
    /// For each of the recording's buffers, a number that those in the same heap share.
    pub heaps: &'a [usize],
    /// For each of them, the bytes that the device has room for. An [`Extent`] counts from the first.
    pub held: &'a [std::ops::Range<u64>],
    /// Whether a fused program is to be had.
    pub has_program: &'a dyn Fn(&Recipe) -> bool,
    /// The word at an offset of one of the recording's buffers, if the host wrote it and the frame does not.
    pub host_word: &'a dyn Fn(u32, u64) -> Option<u32>,
    /// If the schedule is to be a fallback that compiles little.
    pub usual: Option<&'a Usual<'a>>,
    /// The most bytes that renaming may take, and the most that the spares of tiles may.
    pub spare_memory: u64,
    pub tuning: &'a Tuning,
}

impl DeviceView<'_> {
    /// Calls `work` with a view in which each word keeps the value that it is first seen to have. Another thread may
    /// write it meanwhile, and the memo's keys must hold the words that their values were worked out from.
    pub(super) fn steadily<T>(self, work: impl FnOnce(&DeviceView<'_>) -> T) -> T {
        let seen = RefCell::new(FxHashMap::default());
        let host_word = &|buffer, offset| {
            *seen
                .borrow_mut()
                .entry((buffer, offset))
                // Offsets count from the first byte that the device holds.
                .or_insert_with(|| (self.held[buffer as usize].start == 0).then(|| (self.host_word)(buffer, offset))?)
        };
        work(&DeviceView { host_word, ..self })
    }
}

/// What a schedule takes for granted: a word of one of the recording's buffers is within bounds when a run starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Assumption {
    pub buffer: u32,
    pub offset: u64,
    pub least: u32,
    pub most: u32,
}

impl Assumption {
    /// A precondition on a word of `range`.
    pub(super) fn new(range: Extent, Precondition { offset, least, most, .. }: Precondition) -> Self {
        let Region::Buffer(buffer) = range.region else { unreachable!("only a word of a buffer can change") };
        Self { buffer, offset: range.offset + u64::from(offset), least, most }
    }
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub operations: &'a Operations,
    pub device: &'a DeviceView<'a>,
    pub options: PlanOptions,
    pub shapes: &'a Shapes<'a>,
    /// Whether the launches being planned are those of a repeated body, on a device that has no loops of its own.
    pub gated: bool,
}

impl<'a> Context<'a> {
    #[inline]
    pub fn operation(&self, index: OperationId) -> &'a Operation {
        &self.operations.list[index]
    }

    #[inline]
    pub fn arguments(&self, operation: OperationId) -> &'a [Extent] {
        self.operations.arguments_of(self.operation(operation))
    }

    #[inline]
    pub fn shape(&self, operation: OperationId) -> &'a Shape {
        &self.shapes.memo.shapes[self.shape_id(operation)]
    }

    #[inline]
    pub fn shape_id(&self, operation: OperationId) -> ShapeId {
        self.shapes.ids[operation]
    }

    /// The value that tuning has given a knob for an operation's kernel, or `None` if the model is to decide. Whatever
    /// the memo keeps of the answer must have that operation's shape in its key.
    #[inline]
    pub fn knob(&self, knob: Knob, operation: OperationId) -> Option<u32> {
        let consulted = &self.shape(operation).consulted;
        consulted.set(consulted.get().with(knob));
        self.device.tuning.get(self.operation(operation).kernel.id, knob)
    }

    /// The same for a knob that is off or on.
    #[inline]
    pub fn switch(&self, knob: Knob, operation: OperationId) -> Option<bool> {
        self.knob(knob, operation).map(|value| value != 0)
    }
}

/// What the access analysis may know about an operation.
pub struct OperationValues<'a> {
    operations: &'a Operations,
    operation: &'a Operation,
    pub arguments: &'a [Extent],
    host_word: &'a dyn Fn(u32, u64) -> Option<u32>,
}

impl<'a> OperationValues<'a> {
    #[inline]
    pub fn new(
        operations: &'a Operations,
        operation: &'a Operation,
        host_word: &'a dyn Fn(u32, u64) -> Option<u32>,
    ) -> Self {
        Self { operations, operation, arguments: operations.arguments_of(operation), host_word }
    }
}

impl Values for OperationValues<'_> {
    fn groups(&self) -> ([u32; 3], bool) {
        (self.operation.groups, self.operation.indirect.is_none() && self.operation.varying.is_exact())
    }

    fn may_shrink(&self, binding: usize) -> bool {
        self.operations.parameter(self.arguments[binding].region) == Some(true)
    }

    fn size(&self, binding: usize) -> u64 {
        self.arguments[binding].size
    }

    fn word(&self, binding: usize, offset: u32) -> Word {
        let extent = self.arguments[binding];
        match extent.region {
            Region::Constants => {
                Word::Frozen(bytemuck::pod_read_unaligned(&self.operations.bytes(extent)[offset as usize..][..4]))
            }
            Region::Buffer(buffer) => {
                (self.host_word)(buffer, extent.offset + u64::from(offset)).map_or(Word::Unknown, Word::Current)
            }
            _ => Word::Unknown,
        }
    }
}
