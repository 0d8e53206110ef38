//! A task: one operation, or several that are fused, with the numbers for its row.

use std::sync::Arc;

use super::context::{Assumption, Context};
use super::memo::Kind;
use super::operations::{Extent, Indirect, Operation, OperationId, Operations, Tiled, Varying};
use super::recording::volume;
use super::schedule::Launch;
use super::shape::WORTH_BATCHING;
use crate::id::typed_id;
use crate::kernel::{BindingInfo, Body, Form, Location, MemRefId, Precondition, Recipe, Row};

typed_id! {
    /// The place of a task among the items that are scheduled together. A fused one has that of its first operation.
    pub struct TaskId(u32);
}

/// Its lists are kept with those of all the others, and a [`TaskView`] shows them.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub(super) kind: Kind,
    /// The operation that runs first, unless the launch has the grid of a later one.
    pub(super) first: OperationId,
    /// Whether it may share a launch.
    pub(super) may_share: bool,
    /// Whether its kernel is one of sinter's own.
    pub(super) builtin: bool,
    pub(super) is_mega: bool,
    /// For a launch of tiles with halos: its index in [`Operations::tiled`].
    pub(super) tiled: Option<u32>,
    /// The workgroups of a megakernel: one, unless it is cut into blocks or spans a cluster.
    pub(super) blocks: u32,
    /// Whether its assumptions include those that the bounds on its loops rest on.
    pub(super) assumes_turns: bool,
    /// What its program is predicted to take to compile, if it is fused.
    pub(super) compile_time: f32,
    /// Where its lists start, and how far from there each of them ends.
    start: usize,
    ends: [u32; 4],
}

/// What a fusion decides about its [`Task`], whichever operations that has.
#[derive(Clone, Copy)]
pub struct Traits {
    pub kind: Kind,
    pub is_mega: bool,
    pub may_share: bool,
    pub assumes_turns: bool,
    pub compile_time: f32,
}

/// For each task: its operations, the argument behind each memref, the numbers for its row, and its assumptions.
#[derive(Clone, Debug, Default)]
pub struct Lists(Vec<u32>);

impl Lists {
    /// Adds the lists of a task that fuses `operations`. Each assumption comes with its operation's first argument.
    pub(super) fn fused(
        &mut self,
        Traits { kind, is_mega, may_share, assumes_turns, compile_time }: Traits,
        operations: &[OperationId],
        memrefs: impl Iterator<Item = u32>,
        numbers: impl Iterator<Item = u32>,
        assumptions: impl Iterator<Item = (usize, Precondition)>,
    ) -> Task {
        let (words, mut ends) = (&mut self.0, [0; 4]);
        let start = words.len();
        words.extend(operations.iter().map(|it| it.0));
        ends[0] = (words.len() - start) as u32;
        words.extend(memrefs);
        ends[1] = (words.len() - start) as u32;
        words.extend(numbers);
        ends[2] = (words.len() - start) as u32;
        for (arguments, Precondition { binding, offset, least, most }) in assumptions {
            words.extend([(arguments + binding) as u32, offset, least, most]);
        }
        ends[3] = (words.len() - start) as u32;
        Task {
            kind,
            first: operations[0],
            may_share,
            builtin: false,
            is_mega,
            tiled: None,
            blocks: 1,
            assumes_turns,
            compile_time,
            start,
            ends,
        }
    }

    /// Adds the lists of one of [`Operations::tiled`].
    pub(super) fn tiled(&mut self, context: &Context<'_>, index: usize) -> Task {
        let Tiled { operations, body, arguments, numbers, tiles } = &context.operations.tiled[index];
        let arguments = *arguments..arguments + body.memrefs.len();
        let kind =
            context.shapes.memo.bodies.borrow_mut().kind(body.clone(), &context.shapes.windows[arguments.clone()]);
        let may_share = volume(*tiles) <= WORTH_BATCHING;
        let traits = Traits { kind, is_mega: false, may_share, assumes_turns: false, compile_time: 0.0 };
        let task =
            self.fused(traits, operations, arguments.map(|it| it as u32), numbers.iter().copied(), std::iter::empty());
        Task { tiled: Some(index as u32), ..task }
    }

    /// Adds the lists of an operation as it is.
    #[inline]
    pub(super) fn plain(&mut self, index: OperationId, operation: &Operation, kind: Kind, may_share: bool) -> Task {
        let (start, first) = (self.0.len(), operation.arguments as u32);
        self.0.push(index.0);
        (first..first + operation.kernel.bindings.len() as u32).for_each(|argument| self.0.push(argument));
        let memrefs = (self.0.len() - start) as u32;
        if let Some(part) = &operation.part {
            part.clips.iter().for_each(|&(_, clip)| self.0.extend(clip));
        }
        let end = (self.0.len() - start) as u32;
        let ends = [1, memrefs, end, end];
        Task {
            kind,
            first: index,
            may_share,
            builtin: operation.builtin,
            is_mega: false,
            tiled: None,
            blocks: 1,
            assumes_turns: false,
            compile_time: 0.0,
            start,
            ends,
        }
    }

    /// Adds the lists of a task that runs the operations of some others, and has their assumptions and some `more`.
    pub(super) fn joined(
        &mut self,
        traits: Traits,
        parts: &[Task],
        memrefs: &[u32],
        numbers: &[u32],
        more: &[(usize, Precondition)],
    ) -> Task {
        let operations = Vec::from_iter(parts.iter().flat_map(|part| self.operations(part)).copied());
        let (memrefs, numbers) = (memrefs.iter().copied(), numbers.iter().copied());
        let mut task = self.fused(traits, &operations, memrefs, numbers, more.iter().copied());
        for part in parts {
            self.0.extend_from_within(part.start + part.ends[2] as usize..part.start + part.ends[3] as usize);
        }
        task.ends[3] = (self.0.len() - task.start) as u32;
        task
    }

    /// The argument behind each of a task's memrefs.
    pub(super) fn arguments(&self, task: &Task) -> &[u32] {
        &self.0[task.start..][task.ends[0] as usize..task.ends[1] as usize]
    }

    /// A task's operations, in the order in which they run.
    #[inline]
    pub fn operations(&self, task: &Task) -> &[OperationId] {
        bytemuck::cast_slice(&self.0[task.start..][..task.ends[0] as usize])
    }

    #[inline]
    pub(super) fn view<'a>(&'a self, task: &'a Task, all: &'a Operations) -> TaskView<'a> {
        TaskView { task, words: &self.0[task.start..], all }
    }
}

#[derive(Clone, Copy)]
pub struct TaskView<'a> {
    task: &'a Task,
    words: &'a [u32],
    all: &'a Operations,
}

impl<'a> TaskView<'a> {
    /// In the order in which they run.
    pub fn operations(self) -> &'a [OperationId] {
        bytemuck::cast_slice(&self.words[..self.task.ends[0] as usize])
    }

    #[inline]
    fn list(self, number: usize) -> &'a [u32] {
        &self.words[self.task.ends[number - 1] as usize..self.task.ends[number] as usize]
    }

    /// One for each of the body's memrefs.
    #[inline]
    pub fn memrefs(self) -> impl Iterator<Item = Extent> + use<'a> {
        self.list(1).iter().map(move |&argument| self.all.arguments[argument as usize])
    }

    #[inline]
    pub fn memref(self, memref: MemRefId) -> Extent {
        self.all.arguments[self.list(1)[memref] as usize]
    }

    /// Those for the slots of its tree.
    #[inline]
    pub(super) fn numbers(self) -> &'a [u32] {
        self.list(2)
    }

    pub fn assumptions(self) -> impl Iterator<Item = Assumption> + use<'a> {
        self.list(3).as_chunks().0.iter().map(move |&[argument, offset, least, most]| {
            Assumption::new(self.all.arguments[argument as usize], Precondition { binding: 0, offset, least, most })
        })
    }

    /// What parameters decide about its first operation. They switch the others with it, and give them the same counts.
    pub fn varying(self) -> Varying {
        self.first().varying
    }

    fn first(self) -> &'a Operation {
        &self.all.list[self.task.first]
    }

    /// Its workgroups, if those are not its operations'.
    #[inline]
    fn own_grid(self) -> Option<[u32; 3]> {
        self.task.tiled.map(|index| self.all.tiled[index as usize].tiles).or(self.task.is_mega.then_some([
            self.task.blocks,
            1,
            1,
        ]))
    }

    /// The recorded counts.
    #[inline]
    pub fn groups(self) -> [u32; 3] {
        self.own_grid().unwrap_or(self.first().groups)
    }

    /// The first of the workgroups that run here, and their counts.
    #[inline]
    pub fn workgroups(self) -> ([u32; 3], [u32; 3]) {
        self.own_grid().map_or_else(|| self.first().workgroups(), |grid| ([0; 3], grid))
    }

    pub fn indirect(self) -> Option<&'a Indirect> {
        self.first().indirect.as_deref()
    }

    /// The ranges whose addresses its tables need, each with its place among the numbers. An argument stands there for it.
    #[inline]
    pub fn ranges_in_tables(self, launch: &Launch) -> impl Iterator<Item = (usize, Extent)> + use<'a> {
        let places =
            if self.task.blocks > 1 { launch.recipe.body.addresses_in_tables(self.numbers()) } else { Vec::new() };
        places.into_iter().map(move |word| (word, self.all.arguments[self.numbers()[word] as usize]))
    }

    /// Writes a row's inline bytes, and the numbers for the tree's slots: first the task's, then its launch's.
    pub fn fill_row(self, launch: &Launch, layout: &Row, row: &mut [u32]) {
        for ((memref, words), extent) in launch.recipe.body.memrefs.iter().zip(&layout.memrefs).zip(self.memrefs()) {
            if memref.location == Location::Row {
                let bytes = self.all.bytes(extent);
                bytemuck::cast_slice_mut(&mut row[words.address..])[..bytes.len()].copy_from_slice(bytes);
            }
        }
        let (own, rest) = row[layout.numbers..].split_at_mut(self.numbers().len());
        own.copy_from_slice(self.numbers());
        rest[..launch.numbers.len()].copy_from_slice(&launch.numbers);
    }
}

impl Task {
    /// Whether neither fusion nor reshaping can make more of it.
    pub(super) fn is_finished(&self) -> bool {
        self.is_mega || self.tiled.is_some()
    }

    pub(super) fn body(&self, context: &Context<'_>) -> Arc<Body> {
        context.shapes.memo.bodies.borrow().get(self.kind.body)
    }

    fn samples(&self, context: &Context<'_>) -> bool {
        self.body(context).stages.iter().any(|it| it.kernel.bindings.iter().any(BindingInfo::is_sampled))
    }

    /// The recipe for launching it with others, or alone, if that is allowed and its program is to be had. It is
    /// `overlapped` or not as asked, unless only the other is to be had.
    pub(super) fn recipe(&self, context: &Context<'_>, shared: bool, overlapped: bool) -> Option<Recipe> {
        // sinter's own kernels are compiled as batches only, when the pool opens.
        let form = match (shared || self.builtin, &context.operation(self.first).indirect) {
            (true, _) if !self.may_share => return None,
            (true, None) => Form::Batch,
            (true, Some(_)) => Form::IndirectBatch,
            (false, Some(_)) => Form::Indirect,
            (false, None) if self.is_mega && self.body(context).has_table() => return None,
            (false, None) => Form::Direct,
        };
        // Only the start of a launch is sure to empty the cache that images are read through.
        let has_images = || self.body(context).memrefs.iter().any(|it| it.surface.is_some()) || self.samples(context);
        let may_overlap = context.device.target.has_overlap && !(context.operations.has_images() && has_images());
        let choices = [overlapped, !overlapped].into_iter().filter(|&overlapped| !overlapped || may_overlap);
        let mut recipes = choices.map(|overlapped| Recipe {
            gated: context.gated,
            overlapped,
            ..Recipe::new(self.body(context), form)
        });
        recipes.find(|recipe| {
            self.builtin && !recipe.overlapped || !recipe.is_optional() || (context.device.has_program)(recipe)
        })
    }
}
