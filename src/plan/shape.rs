//! The *shape* of an operation: all that the planner may ask about it alone.
//!
//! That is its kernel, its grid, the sizes and the windows of its ranges, and the words that the access analysis can
//! look at. Which buffers it binds is no part of it. Frames repeat their shapes, so each is evaluated once.

use std::cell::{Cell, OnceCell};

use rustc_hash::FxHashMap;

use super::compile::Code;
use super::context::{DeviceView, OperationValues, PlanOptions};
use super::cost::Estimate;
use super::false_deps::Footprint;
use super::fuse::{Extension, Indices};
use super::knobs::{Knob, Knobs, Settings};
use super::memo::{Bodies, Kind, Memo, pair};
use super::operations::{Operation, Operations, Region};
use super::recording::{When, volume};
use super::scratch::Coverage;
use super::windows::{assign_windows, number_windows};
use crate::id::typed_id;
use crate::kernel::{Addressing, Body, Location, Values, Word};

/// A dispatch with more workgroups than this gains nothing by sharing a launch.
pub const WORTH_BATCHING: u64 = 8192;

typed_id! {
    /// One of the shapes in a memo.
    pub struct ShapeId(u32);
}

impl ShapeId {
    /// No shape has it.
    pub const NONE: Self = Self(u32::MAX);
}

pub struct Shape {
    pub estimate: Estimate,
    pub code: Code,
    /// The kind of the operation when it is not fused.
    pub kind: Kind,
    pub may_share: bool,
    /// Once it is known: the chain that it starts where its ranges lie apart, if it can be in one.
    pub first_link: Cell<Option<Extension>>,
    /// One for each binding, if any is a scratch buffer's.
    pub coverage: Vec<Coverage>,
    /// One for each binding, once they have been asked for.
    pub footprints: OnceCell<Vec<Footprint>>,
    /// The knobs that have been asked for. They stay noted for as long as the answers that rest on them are kept.
    pub consulted: Cell<Knobs>,
    pub indices: OnceCell<Vec<Indices>>,
}

/// The shapes of some operations.
pub struct Shapes<'m> {
    pub memo: &'m Memo,
    /// For each operation, its shape.
    pub ids: Vec<ShapeId>,
    /// For each argument, a number that those have in common which one window can show.
    pub windows: Vec<u32>,
    /// Whether two stages of a megakernel could reach the same bytes through different views. On CUDA they may: a
    /// barrier also keeps the compiler from moving one type's accesses past another's.
    pub views_may_clash: bool,
}

impl<'m> Shapes<'m> {
    pub fn new(operations: &Operations, device: &DeviceView<'_>, options: PlanOptions, memo: &'m mut Memo) -> Self {
        memo.most_operations = memo.most_operations.max(operations.list.len());
        let ((windows, views_may_clash), mut key, mut last_key, mut last) =
            (number_windows(operations, device), Vec::new(), Vec::new(), ShapeId::NONE);
        let number = |operation: &Operation| {
            let subject = Subject {
                operations,
                device,
                options,
                operation,
                values: OperationValues::new(operations, operation, device.host_word),
                windows: &windows[operation.arguments..][..operation.kernel.bindings.len()],
                settings: device.tuning.of(operation.kernel.id),
            };
            subject.describe(&mut key);
            if key != last_key {
                last = memo.shape_numbers.get(&key).unwrap_or_else(|| {
                    memo.shapes.push(subject.evaluate(memo.bodies.get_mut()));
                    memo.shape_numbers.insert(&key, ShapeId::new(memo.shapes.len() - 1))
                });
                std::mem::swap(&mut key, &mut last_key);
            }
            last
        };
        let ids: Vec<_> = operations.list.iter().map(number).collect();
        Self { memo, ids, windows, views_may_clash }
    }

    /// Adds the knobs that have been asked for, by the ids of the operations' kernels.
    pub fn add_consulted(&self, operations: &Operations, all: &mut FxHashMap<u64, Knobs>) {
        let mut last = ShapeId::NONE;
        for (operation, &shape) in operations.list.iter().zip(&self.ids) {
            if std::mem::replace(&mut last, shape) != shape {
                let knobs = all.entry(operation.kernel.id).or_default();
                *knobs = knobs.union(self.memo.shapes[shape].consulted.get());
            }
        }
    }
}

/// An operation whose shape is wanted.
struct Subject<'a> {
    operations: &'a Operations,
    device: &'a DeviceView<'a>,
    options: PlanOptions,
    operation: &'a Operation,
    values: OperationValues<'a>,
    windows: &'a [u32],
    settings: Option<&'a Settings>,
}

impl Subject<'_> {
    /// Writes down everything that [`Self::evaluate`] and the chains' rules depend on.
    #[inline]
    fn describe(&self, key: &mut Vec<u64>) {
        let Self { operation, options, values, .. } = self;
        let words = operation.kernel.accesses.as_ref().map_or(&[][..], |accesses| accesses.words());
        let flags = [
            options.eager,
            options.no_fusion,
            operation.builtin,
            operation.alone,
            operation.repeated,
            operation.indirect.is_some(),
            operation.part.is_some(),
            operation.varying.is_exact(),
            operation.varying.when == When::ALWAYS,
            self.settings.is_some(),
        ];
        let ([x, y, z], flags) = (operation.groups, flags.iter().fold(0, |bits, &flag| bits << 1 | u32::from(flag)));
        key.clear();
        key.reserve(7 + 3 * values.arguments.len() + words.len());
        key.extend_from_slice(&[operation.kernel.id, pair(x, y), pair(z, flags)]);
        for (extent, &window) in values.arguments.iter().zip(self.windows) {
            let class = match extent.region {
                Region::Constants => 0,
                Region::Output => 1,
                region if self.operations.parameter(region) == Some(true) => u32::MAX,
                region => self.operations.scratch.find(region).map_or(2, |scratch| 3 + scratch.uses),
            };
            key.extend_from_slice(&[extent.size, pair(window, class)]);
        }
        for &(binding, offset) in words.iter().filter(|word| u64::from(word.1) + 4 <= values.size(word.0)) {
            let word = match values.word(binding, offset) {
                Word::Unknown => u64::MAX,
                Word::Frozen(value) | Word::Current(value) => value.into(),
            };
            key.push(word);
        }
        if let Some(settings) = self.settings {
            settings.describe(key);
        }
        if let Some(part) = &operation.part {
            key.extend((0..3).map(|axis| pair(part.first[axis], part.counts[axis])));
            key.extend(part.clips.iter().map(|&(binding, _)| binding as u64));
        }
    }

    #[cold]
    fn evaluate(&self, bodies: &mut Bodies) -> Shape {
        let Self { operation, options, values, .. } = self;
        let (target, mut body) = (self.device.target, Body::plain(&operation.kernel));
        if target.addressing == Addressing::Flat {
            if let Some(memref) = values.arguments.iter().position(|extent| extent.region == Region::Output) {
                body.memrefs[memref].location = Location::Output;
            }
        } else {
            assign_windows(target, &mut body, self.windows, false);
        }
        for &(memref, _) in operation.part.iter().flat_map(|part| &part.clips) {
            body.memrefs[memref].clip = Some(body.slot(2));
        }

        let largest = if options.eager { 65_535 } else { WORTH_BATCHING };
        let fusible = !options.no_fusion && !operation.alone;
        let is_small = operation.indirect.is_some() || volume(operation.workgroups().1) <= largest;
        let has_scratch = values.arguments.iter().any(|extent| self.operations.scratch.find(extent.region).is_some());
        Shape {
            estimate: Estimate::of(operation, values, self.settings.map_or(1.0, Settings::slowdown)),
            code: Code::of(&operation.kernel),
            kind: bodies.kind(body, self.windows),
            may_share: operation.builtin || fusible && is_small,
            first_link: Cell::default(),
            footprints: OnceCell::new(),
            consulted: Cell::new(if options.no_fusion { Knobs::default() } else { Knobs::default().with(Knob::Work) }),
            indices: OnceCell::new(),
            coverage: if has_scratch { Coverage::of(self.operations, operation) } else { Vec::new() },
        }
    }
}
