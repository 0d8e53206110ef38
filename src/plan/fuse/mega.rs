//! Megakernels: small operations of any shapes, which one workgroup runs in turn with a barrier between them.
//!
//! The barriers order everything, so a dependence may reach anywhere. Large operations can only be cut into
//! [blocks](super::blocks), and share no megakernel with small ones. Those in between may [span a cluster](spanning).

use std::ops::Range;

use super::blocks::{Blocks, Group, admit};
use super::fold::{Run, runs_of};
use super::memrefs::{MOST_MEMREFS, Use};
use super::piece::Piece;
use super::refusal::{Obstacle, require_fusible};
use super::{Baseline, Found, Fuser, spanning};
use crate::plan::context::Context;
use crate::plan::cost::LARGEST_STAGE;
use crate::plan::linked::{Link, LinkedLists};
use crate::plan::operations::{OperationId, Region};
use crate::plan::recording::volume;

/// When everything is to be fused, a kernel with barriers keeps more workgroups than this. Small frames then reach the
/// merges [round reductions](crate::plan::reductions).
const MOST_EAGER_WORKGROUPS: u64 = 16;

#[derive(Clone, Copy, Default)]
pub struct Mega {
    operations: Link,
    /// For each range of a buffer that it uses, the first use and the first that writes. The ranges are its memrefs.
    /// While no range can clash and there are surely few enough, they are not listed, and `memrefs` counts bindings.
    uses: Option<Link>,
    memrefs: u32,
    /// The workgroup size of the stages that synchronise, which the megakernel must then have.
    width: Option<u32>,
    /// The most invocations in any launch that its stages come from, which is 0 until it has one.
    widest: f32,
    /// The last of its stages, if they are too large for one workgroup.
    last_large: Option<OperationId>,
}

#[derive(Default)]
pub struct Megas<'a> {
    operations: LinkedLists<OperationId>,
    uses: LinkedLists<Use<'a>>,
    /// What finishing one works in.
    sequence: Vec<OperationId>,
    runs: Vec<Run>,
    piece: Piece<'a>,
    group: Group<'a>,
}

impl<'a> Megas<'a> {
    #[inline(always)]
    fn try_add(&mut self, baseline: &Baseline<'a>, mut mega: Mega, index: OperationId) -> Result<Mega, Obstacle> {
        let (context, operation, batch) = (&baseline.context, baseline.context.operation(index), baseline.batch(index));
        let (target, arguments, eager) = (context.device.target, context.arguments(index), context.options.eager);
        require_fusible(context, index)?;
        if operation.indirect.is_some() {
            return Err(Obstacle::Indirect(index));
        } else if !operation.varying.is_exact() {
            return Err(Obstacle::Parameters);
        }
        if operation.builtin && arguments.iter().any(|extent| matches!(extent.region, Region::Output | Region::Grids)) {
            return Err(Obstacle::Transfer(index));
        }
        // Launches vanish only if all their members go, so the members of a launch get the same answer.
        let estimate = baseline.estimate(index);
        let is_reduction = operation.kernel.synchronizes() && volume(operation.groups) > MOST_EAGER_WORKGROUPS;
        let is_too_slow = if eager { is_reduction } else { !batch.fits_one_unit && !baseline.spans };
        let is_large = operation.part.is_some() || estimate.invocations > LARGEST_STAGE || is_too_slow;
        if baseline.spans && (is_large || !spanning::suits(context, index, batch.size)) {
            return Err(Obstacle::TooMuchWork(index));
        }
        match mega.last_large {
            Some(large) if !is_large => return Err(Obstacle::TooMuchWork(large)),
            None if is_large && mega.widest > 0.0 => return Err(Obstacle::TooMuchWork(index)),
            previous if is_large => mega.last_large = admit(context, previous, index).map(|()| Some(index))?,
            _ => {}
        }
        let own = operation.kernel.synchronizes().then(|| operation.kernel.invocations());
        let (width, widest) = (mega.width.or(own), mega.widest.max(batch.widest as f32));
        let cramped = |width: u32| !eager && mega.widest > 0.0 && widest > 3.0 * width as f32;
        if own.is_some_and(|own| width != Some(own)) || width.is_some_and(cramped) {
            return Err(Obstacle::Barriers);
        }
        if target.loop_limit.is_some() && estimate.turns.is_none() {
            return Err(Obstacle::LoopLimit(index));
        }

        (mega.width, mega.widest) = (width, widest);
        if is_large {
            // Each group of steps that share blocks checks its own ranges.
        } else if mega.uses.is_none()
            && mega.memrefs as usize + arguments.len() <= MOST_MEMREFS
            && !context.shapes.views_may_clash
        {
            mega.memrefs += arguments.len() as u32;
        } else {
            self.list_memrefs(context, &mut mega, index)?;
        }
        Ok(Mega { operations: self.operations.add(mega.operations, index), ..mega })
    }

    /// Makes as few tasks of some stages of the sequence as the limits on a program allow.
    fn make_pieces(
        &mut self,
        baseline: &Baseline<'a>,
        stages: Range<usize>,
        width: Option<u32>,
        found: &mut Found<'_>,
    ) {
        let Self { sequence, runs, piece, .. } = self;
        let sequence = &sequence[stages];
        runs_of(&baseline.context, sequence, piece.blocks.is_some(), runs);
        runs.reverse();
        while let Some(run) = runs.pop() {
            let operations = &sequence[run.start..][..run.length * run.turns];
            let Err((turns, obstacle)) = piece.add(baseline, operations, run, width) else { continue };
            let rest = Run { start: run.start + turns * run.length, turns: run.turns - turns, ..run };
            found.refusals.cut_before(sequence[rest.start], obstacle);
            if !piece.operations.is_empty() {
                piece.finish(baseline, found);
                runs.push(rest);
            } else if operations.len() > 1 {
                // Not even one turn fits, so the run is taken apart.
                runs.extend((run.start..run.start + operations.len()).rev().map(Run::single));
            } else {
                found.refusals.cut_after(sequence[rest.start], obstacle);
            }
        }
        piece.finish(baseline, found);
    }

    /// Adds an operation's memrefs, unless they clash with the others or are too many.
    fn list_memrefs(&mut self, context: &Context<'a>, mega: &mut Mega, index: OperationId) -> Result<(), Obstacle> {
        if mega.uses.is_none() {
            self.operations.copy_to(mega.operations, &mut self.sequence);
            (mega.uses, mega.memrefs) = (Some(Link::default()), 0);
            (0..self.sequence.len()).try_for_each(|stage| self.list_memrefs(context, mega, self.sequence[stage]))?;
        }
        let (mut uses, mut inline) = (mega.uses.unwrap_or_default(), 0);
        for new in Use::all(context, index) {
            if new.extent.region == Region::Constants {
                inline += 1;
                continue;
            }
            // Whether there is a memref for it, and then whether that is written.
            let mut known = None;
            for old in self.uses.backwards(uses).filter(|old| old.extent.region == new.extent.region) {
                if old.shares_a_memref(&new) {
                    known = known.max(Some(old.layout.writes));
                } else if old.needs_one_view(&new, context.device.target) {
                    old.check_views(old.layout.writes, &new)?;
                }
            }
            mega.memrefs += u32::from(known.is_none());
            if known < Some(new.layout.writes) {
                uses = self.uses.add(uses, new);
            }
        }
        mega.uses = Some(uses);
        if mega.memrefs as usize + inline > MOST_MEMREFS { Err(Obstacle::Limit("bindings")) } else { Ok(()) }
    }
}

impl<'a> Fuser<'a> for Megas<'a> {
    type Fusion = Mega;

    #[inline]
    fn add(&mut self, baseline: &Baseline<'a>, mega: Mega, operation: OperationId) -> Result<Mega, Obstacle> {
        self.try_add(baseline, mega, operation)
    }

    fn finish(&mut self, baseline: &Baseline<'a>, mega: Mega, found: &mut Found<'_>) {
        self.operations.copy_to(mega.operations, &mut self.sequence);
        self.piece.blocks = None;
        if mega.last_large.is_none() {
            return self.make_pieces(baseline, 0..self.sequence.len(), mega.width, found);
        }
        let (context, mut start) = (&baseline.context, 0);
        while start + 1 < self.sequence.len() {
            let obstacle = self.group.take(context, &self.sequence[start..]);
            let steps = start..start + self.group.steps.len().max(1);
            obstacle.into_iter().for_each(|it| found.refusals.cut_after(self.sequence[steps.end - 1], it));
            if steps.len() > 1 {
                self.piece.blocks = Blocks::new(baseline, &self.group, &self.sequence[steps.clone()]);
                if self.piece.blocks.is_some() {
                    self.make_pieces(baseline, steps.clone(), None, found);
                } else {
                    self.sequence[steps.clone()]
                        .iter()
                        .for_each(|&it| found.refusals.cut_after(it, Obstacle::TooMuchWork(it)));
                }
            }
            start = steps.end;
        }
    }
}
