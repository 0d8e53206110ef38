//! Assigns steps and their pieces to shards, and cuts the shards into phases.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::bits;
use super::facts::{Facts, StepFacts};
use super::split::{cut_dispatch, divide};
use super::subgraphs::{Piece, Portion, Shard, Spread, Subgraph};
use crate::error::{Result, bail};
use crate::order::Order;
use crate::plan::bytes::Bytes;
use crate::plan::context::Assumption;
use crate::plan::host_memory::{Job, Size};
use crate::plan::recording::{Source, Span, Step, volume};

/// A subgraph that is being put together.
#[derive(Default)]
struct Draft {
    subgraph: Subgraph,
    needs: Bytes,
    writes: Bytes,
    touched: Bytes,
    holds: BTreeMap<u32, Span>,
}

pub struct Builder<'a> {
    facts: &'a Facts<'a>,
    shards: Vec<Shard>,
    /// For each shard, its part of the steps that are cut.
    weights: Vec<f64>,
    /// For each device, its shards.
    shards_of: Vec<Range<usize>>,
    drafts: BTreeMap<(u32, usize), Draft>,
    /// For each shard, the words that it wrote last.
    newest: FxHashMap<usize, Bytes>,
    assumptions: Vec<Assumption>,
}

type Assigned = SmallVec<[(usize, Portion, f64); 1]>;

impl<'a> Builder<'a> {
    pub fn new(facts: &'a Facts<'a>, devices: usize) -> Self {
        let (shards, weights, drafts, newest, assumptions) = Default::default();
        Self { facts, shards, weights, shards_of: vec![0..0; devices], drafts, newest, assumptions }
    }

    /// Gives a device its shards, which together take `weight` of each step that is cut.
    pub fn add_shards(&mut self, device: usize, count: usize, weight: f64) {
        self.shards_of[device] = self.shards.len()..self.shards.len() + count;
        self.shards.extend(std::iter::repeat_n(Shard { device, able: !0 }, count));
        self.weights.extend(std::iter::repeat_n(weight / count as f64, count));
    }

    /// `placements` has each group's device, or `None` if it is split. The steps of such a group that cost less than
    /// `smallest` or cannot be cut go to the device `main`.
    pub fn build(mut self, placements: &[Option<usize>], main: usize, smallest: f64) -> Result<Spread> {
        let (facts, mut loads) = (self.facts, vec![0.0; self.shards.len()]);
        let is_cut = |step: &&StepFacts| placements[step.group].is_none() && (step.able == 0 || step.cost >= smallest);
        let pieces = facts.steps.iter().filter(is_cut).count() * self.shards.len();
        Job::Placing.require_memory(Size { launches: pieces, ..Size::of_recording(facts.recording) })?;

        let mut order = Vec::from_iter(0..placements.len());
        order.order_by(|&a, &b| facts.groups[b].cost.total_cmp(&facts.groups[a].cost).then(a.cmp(&b)));
        let mut shard_of = vec![None; placements.len()];
        for (group, placement) in order.into_iter().filter_map(|group| Some((group, placements[group]?))) {
            shard_of[group] = self.shards_of[placement].clone().min_by(|&a, &b| f64::total_cmp(&loads[a], &loads[b]));
            shard_of[group].into_iter().for_each(|shard| loads[shard] += facts.groups[group].cost);
        }

        let mut phases = vec![0; placements.len()];
        for step in &facts.steps {
            let whole = |shard| Assigned::from([(shard, Portion { step: step.step, piece: None }, step.cost)]);
            let assigned = match shard_of[step.group] {
                Some(shard) => whole(shard),
                None => match (self.cut(step, smallest), bits(step.able).min_by_key(|&device| device != main)) {
                    (Some(pieces), _) => pieces,
                    (None, Some(device)) => whole(self.shards_of[device].start),
                    (None, None) => bail!(
                        Unsupported,
                        "step {} has a range that no device can bind or hold whole, and it cannot be split; bind smaller ranges",
                        step.step
                    ),
                },
            };
            if shard_of[step.group].is_none()
                && assigned.iter().any(|(shard, portion, _)| self.crosses(phases[step.group], *shard, portion))
            {
                phases[step.group] += 1;
            }
            for (shard, portion, cost) in assigned {
                self.shards[shard].able &= if portion.piece.is_some() { step.able_in_pieces } else { step.able };
                self.add(phases[step.group], shard, portion, cost, shard_of[step.group].is_none());
            }
        }
        let finish = |((phase, shard), draft): ((u32, usize), Draft)| {
            let (needs, writes, holds) =
                (draft.needs.spans(), draft.writes.spans(), Vec::from_iter(draft.holds.into_values()));
            Subgraph { shard, phase, needs, writes, holds, ..draft.subgraph }
        };
        self.assumptions.order();
        self.assumptions.dedup();
        Ok(Spread {
            shards: self.shards,
            subgraphs: self.drafts.into_iter().map(finish).collect(),
            assumptions: self.assumptions,
        })
    }

    /// A step's pieces, if it can be cut and that is called for.
    fn cut(&mut self, step: &StepFacts, smallest: f64) -> Option<Assigned> {
        let portion = |piece| Portion { step: step.step, piece: Some(Box::new(piece)) };
        let allowed = |shard: &Shard| step.able_in_pieces >> shard.device & 1 == 1;
        let weights: Vec<f64> = self
            .shards
            .iter()
            .zip(&self.weights)
            .map(|(shard, &weight)| if allowed(shard) { weight } else { 0.0 })
            .collect();
        let wanted = step.able == 0 || step.cost >= smallest && step.able_in_pieces.count_ones() > 1;
        match self.facts.recording.steps[step.step as usize] {
            Step::Read { from, count: None, .. } => {
                // Each shard hands back what it wrote last. Bytes that none wrote go with the piece before them.
                let owners = self.newest.iter().filter(|(shard, _)| allowed(&self.shards[**shard]));
                let starts = owners.flat_map(|(&shard, newest)| {
                    newest.within(from).map(move |part| (part.offset - from.offset, shard))
                });
                let mut starts = Vec::from_iter(starts);
                starts.order();
                starts.dedup_by_key(|(_, shard)| *shard);
                starts.first_mut()?.0 = 0;
                let ends = starts.iter().skip(1).map(|&(start, _)| start).chain([from.size]);
                let assign = |(&(skip, shard), end): (&(u64, usize), u64)| {
                    (shard, portion(Piece::Bytes { skip, size: end - skip }), 1.0)
                };
                Some(starts.iter().zip(ends).map(assign).collect())
            }
            _ if !wanted || weights.iter().sum::<f64>() == 0.0 => None,
            Step::Dispatch(ref dispatch) => {
                let (pieces, assumptions) = cut_dispatch(self.facts, dispatch, &weights)?;
                self.assumptions.extend(assumptions);
                let assign = |(shard, piece): (usize, Piece)| {
                    let counts = if let Piece::Groups { counts, .. } = piece { counts } else { dispatch.groups };
                    (shard, portion(piece), step.cost * volume(counts) as f64 / volume(dispatch.groups) as f64)
                };
                Some(pieces.into_iter().map(assign).collect())
            }
            Step::Copy { to, .. } | Step::Fill { to, .. } if to.size > 0 => {
                let parts = divide(to.size / 4, &weights).enumerate().filter(|(_, words)| !words.is_empty());
                let assign = |(shard, words): (usize, Range<u64>)| {
                    let (skip, size) = (4 * words.start, 4 * (words.end - words.start));
                    (shard, portion(Piece::Bytes { skip, size }), step.cost * size as f64 / to.size as f64)
                };
                Some(parts.map(assign).collect())
            }
            _ => None,
        }
    }

    /// Whether a portion depends on what another shard does in a phase.
    fn crosses(&self, phase: u32, shard: usize, portion: &Portion) -> bool {
        let mut crosses = false;
        portion.visit(self.facts.recording, &mut |span, writes| {
            let mut others = self.drafts.range((phase, 0)..(phase + 1, 0)).filter(|(key, _)| key.1 != shard);
            crosses |= others.any(|(_, other)| if writes { &other.touched } else { &other.writes }.overlaps(span));
        });
        crosses
    }

    fn add(&mut self, phase: u32, shard: usize, portion: Portion, cost: f64, is_split: bool) {
        let (recording, draft) = (self.facts.recording, self.drafts.entry((phase, shard)).or_default());
        let step = &recording.steps[portion.step as usize];
        let overwrites = matches!(step, Step::Copy { .. } | Step::Fill { .. });
        let mut hold =
            |span: Span| _ = draft.holds.entry(span.buffer).and_modify(|held| *held = held.hull(span)).or_insert(span);
        match (step, portion.piece.as_deref()) {
            (Step::Dispatch(dispatch), Some(Piece::Groups { reaches, .. })) => {
                let bindings =
                    recording.sources_of(dispatch).iter().zip(&recording.kernels[dispatch.kernel as usize].bindings);
                for ((source, binding), reach) in bindings.zip(reaches) {
                    if let (Source::Buffer(span), Some(reach)) = (source, reach) {
                        hold(span.clipped(binding, reach.touched).words());
                    }
                }
            }
            _ => portion.visit(recording, &mut |span, _| hold(span)),
        }
        portion.visit(recording, &mut |span, writes| {
            // A dispatch may leave any of its bytes as they were, so those have to be current too.
            if !(writes && overwrites) {
                draft.touched.outside(span).for_each(|part| draft.needs.insert(part));
            }
            draft.touched.insert(span);
            if writes {
                draft.writes.insert(span);
            }
            if writes && is_split {
                self.newest.values_mut().for_each(|newest| _ = newest.remove(span));
                self.newest.entry(shard).or_default().insert(span);
            }
        });
        draft.subgraph.cost += cost;
        draft.subgraph.portions.push(portion);
    }
}
