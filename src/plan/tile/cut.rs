//! Cuts a stretch into launches.
//!
//! Stages that repeat become launches of a loop, which all have one program and about as many turns each. The others
//! are cut where the model says that the most is gained.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::fit::{Fitted, Stretch};
use super::liveness::Liveness;
use super::outline::{Margins, Outline, halo};
use super::price::{Demand, Shape, Sized, is_for_tests, untiled};
use crate::order::Order;
use crate::plan::compile::Budget;
use crate::plan::context::Context;
use crate::plan::fuse::{Refusals, Verdict, fold};
use crate::plan::knobs::Knob;
use crate::plan::operations::Region;

/// The most stages in a program, and the most turns of a launch.
const MOST_STAGES: usize = 8;
const MOST_TURNS: usize = 32;
/// Fewer stages than this in all are not worth a loop.
const FEWEST_LOOPED: usize = 5;
/// The most stages in a row that are cut by search. The rest of a longer row is searched by itself.
const MOST_SEARCHED: usize = 128;
/// The share of its time without tiles that a launch must be predicted to save.
const LEAST_GAIN: f64 = 0.1;

/// How likely a field is to be copied back from its spare, and not moved back by a later launch.
const COPIED_BACK: f64 = 0.6;

/// One launch.
#[derive(Clone)]
pub struct Cut<'s> {
    pub stretch: &'s Stretch<'s>,
    /// Those of all its turns.
    pub stages: Range<usize>,
    /// The stages of one turn, if it is a loop.
    pub period: Option<usize>,
    pub sized: Sized,
    pub has_two_copies: bool,
    pub gain: f64,
    pub compile_time: f64,
}

pub struct Cutter<'c, 'a> {
    pub context: &'c Context<'a>,
    pub liveness: &'c Liveness<'c>,
    pub refusals: &'c mut Refusals,
    /// The shape that launches with some kernels have been given. Others like them keep it, and so share their program.
    pub shapes: FxHashMap<Vec<u64>, Shape>,
}

/// How a launch of a series ends.
struct End {
    /// For each field, whether it is stored, and the words of a cell that are.
    wanted: Vec<bool>,
    stored: u32,
    /// The halo for one turn, for two, and so on.
    halos: Vec<Margins>,
}

impl End {
    fn of(outline: &Outline<'_>, wanted: Vec<bool>, turns: usize) -> Self {
        let stored = outline.fields.iter().zip(&wanted).filter(|it| *it.1).map(|it| it.0.stored.count_ones()).sum();
        let halos = outline.margins().take(turns.min(MOST_TURNS)).map(|margins| halo(&margins, &wanted)).collect();
        Self { wanted, stored, halos }
    }
}

/// Some turns, which are to be shared out among launches.
struct Series<'s> {
    context: &'s Context<'s>,
    outline: &'s Outline<'s>,
    demand: &'s Demand<'s>,
    /// That of each launch but the last, and the last one's.
    ends: [End; 2],
    turns: usize,
    copies: f64,
}

#[derive(Clone, Copy)]
struct Price {
    time: f64,
    has_two_copies: bool,
    compile_time: f64,
}

/// The cheapest way to run a series: its boxes, and how many launches.
#[derive(Clone, Copy)]
pub struct Best {
    price: Price,
    sized: Sized,
    count: usize,
}

impl Series<'_> {
    fn price(&self, sized: Sized, count: usize) -> Option<Price> {
        let (Self { context, outline, demand, ends: [earlier, last], .. }, model) = (self, &self.context.device.model);
        // The first launches have one turn more.
        let (depth, longer) = (self.turns / count, self.turns % count);
        let launches = [(depth + 1, earlier, longer), (depth, earlier, count - longer - 1), (depth, last, 1)];
        let time = |(depth, end, count): (usize, &End, usize)| {
            Some(demand.time(sized, *end.halos.get(depth - 1)?, depth, end.stored)? * count as f64)
        };
        let time = launches.into_iter().filter(|it| it.2 > 0).map(time).sum::<Option<f64>>()?;
        let has_two_copies = demand.wants_two_copies(sized.shape, last.halos[depth - 1]);
        let compile_time = demand.compile_time(sized.shape, has_two_copies);
        let kernels = outline.stages.iter().map(|stage| &context.operation(stage.member.operation).kernel);
        model.compiler.allows(compile_time, kernels).then_some(())?;

        let moves = |field: usize| (count - 1) * usize::from(earlier.wanted[field]) + usize::from(last.wanted[field]);
        let in_spares = outline.fields.iter().enumerate().filter(|(field, it)| it.moves && moves(*field) % 2 == 1);
        let copying = in_spares
            .map(|(_, it)| 2.0 * it.extent.size as f64 / model.bytes_per_ns / model.units + model.launch / self.copies);
        let more = COPIED_BACK * copying.sum::<f64>() + Budget::per_run(compile_time);
        Some(Price { time: time + if demand.is_for_tests { 0.0 } else { more }, has_two_copies, compile_time })
    }
}

/// Whether two stages could be one in a loop. Their inline bytes may differ.
fn are_alike(context: &Context<'_>, a: &Fitted<'_>, b: &Fitted<'_>) -> bool {
    let [ours, theirs] = [a, b].map(|it| context.operation(it.member.operation));
    let mut extents = a.member.extents.iter().zip(&b.member.extents);
    Arc::ptr_eq(&a.stencil, &b.stencil)
        && (&ours.kernel, ours.groups) == (&theirs.kernel, theirs.groups)
        && extents
            .all(|(x, y)| x == y || (x.region, y.region, x.size) == (Region::Constants, Region::Constants, y.size))
}

impl<'c> Cutter<'c, '_> {
    fn kernels(&self, stages: &[Fitted<'_>]) -> Vec<u64> {
        stages.iter().map(|stage| self.context.operation(stage.member.operation).kernel.id).collect()
    }

    fn untiled(&self, stretch: &Stretch<'_>, stages: Range<usize>, copies: f64) -> f64 {
        let earlier = |stage: usize| stage.checked_sub(1).map(|it| &stretch.stages[it]);
        stages.map(|it| untiled(self.context, &stretch.lattice, &stretch.stages[it], earlier(it), copies)).sum()
    }

    /// The best launches for some stages: of a loop with this `period`, or else one of them all.
    fn launches<'s>(
        &self,
        stretch: &'s Stretch<'s>,
        stages: Range<usize>,
        period: Option<usize>,
        copies: f64,
    ) -> Result<Vec<Cut<'s>>, Verdict> {
        let (context, lattice, length) = (self.context, &stretch.lattice, period.unwrap_or(stages.len()));
        let (all, turns) = (&stretch.stages[stages.clone()], stages.len() / length);
        let outline = &Outline::new(context, &all[..length], period.is_some())?;
        let first = all
            .iter()
            .map(|it| it.member.operation)
            .find(|&it| !context.operation(it).builtin)
            .ok_or(Verdict::NoGain)?;
        let is_forced = context.switch(Knob::Tiles, first).or(context.options.eager.then_some(true));
        (is_forced != Some(false)).then_some(()).ok_or(Verdict::NoGain)?;

        let known = self.shapes.get(&self.kernels(outline.stages)).filter(|_| period.is_none());
        let [strip, threads] = [Knob::TileStrip, Knob::TileThreads].map(|knob| context.knob(knob, first));
        let depth = period.and_then(|_| context.knob(Knob::TileTurns, first));
        let variety = if is_for_tests(context, lattice) { all[0].member.item + lattice.size[0] as usize } else { 0 };
        let wanted = [length, all.len()].map(|end| self.liveness.wanted(outline, all[end - 1].member));

        // The knobs are part of the operations' shapes.
        let mut key = vec![turns as u64, period.is_some().into(), copies.to_bits(), variety as u64];
        key.extend(lattice.size.into_iter().chain(known.map_or([0; 3], |it| it.threads)).map(u64::from));
        key.extend([
            lattice.axes as u64,
            known.map_or(0, |it| it.strip.into()),
            context.shape_id(first).index() as u64,
        ]);
        outline.describe(context, &mut key);
        key.extend(wanted.iter().flatten().map(|&it| u64::from(it)));
        let choose = || {
            let is_allowed = |it: &Shape| {
                known.is_none_or(|known| known == it)
                    && strip.is_none_or(|strip| strip == it.strip)
                    && threads.is_none_or(|threads| threads == it.threads.iter().product::<u32>())
            };
            let shapes = Shape::all(context, lattice, variety).into_iter().filter(is_allowed);
            let depths = depth.map_or(1..=MOST_TURNS, |it| it as usize..=it as usize);
            // One more launch may leave a field in its buffer, and not in its spare.
            let mut counts =
                Vec::from_iter(depths.map(|depth| turns.div_ceil(depth)).flat_map(|it| [(it + 1).min(turns), it]));
            counts.order();
            counts.dedup();

            let demand = Demand::of(context, lattice, outline, copies);
            let ends = wanted.map(|wanted| End::of(outline, wanted, turns));
            let series = Series { context, outline, demand: &demand, ends, turns, copies };
            let choices = shapes
                .filter_map(|it| demand.size(it))
                .flat_map(|sized| counts.iter().map(move |&count| (sized, count)));
            let priced =
                choices.filter_map(|(sized, count)| Some(Best { price: series.price(sized, count)?, sized, count }));
            priced.min_by(|a, b| a.price.time.total_cmp(&b.price.time))
        };
        let cuts = &context.shapes.memo.cuts;
        let remembered = cuts.borrow().get(&key);
        let best = remembered.unwrap_or_else(|| cuts.borrow_mut().insert(&key, choose()));
        let Best { price, sized, count } = best.ok_or(Verdict::NoGain)?;
        let without =
            self.untiled(stretch, stages.clone(), copies) + if is_forced.is_some() { 2.0 * price.time } else { 0.0 };
        (price.time < (1.0 - LEAST_GAIN) * without).then_some(()).ok_or(Verdict::NoGain)?;
        let start = |launch: usize| stages.start + length * (launch * (turns / count) + launch.min(turns % count));
        let (gain, Price { has_two_copies, compile_time, .. }) = ((without - price.time) / count as f64, price);
        let cut =
            |it| Cut { stretch, stages: start(it)..start(it + 1), period, sized, has_two_copies, gain, compile_time };
        Ok((0..count).map(cut).collect())
    }

    fn refuse(&mut self, pair: &[Fitted<'_>], verdict: Verdict) {
        self.refusals.between(pair[0].member.operation, pair[1].member.operation, verdict);
    }

    /// The launches without loops that gain most, by dynamic programming.
    fn search<'s>(&mut self, stretch: &'s Stretch<'s>, stages: Range<usize>, copies: f64) -> Vec<Cut<'s>> {
        // For each number of stages from the start: their gain, and the launch that ends them.
        let mut best: Vec<(f64, Option<Cut<'s>>)> = vec![(0.0, None)];
        for end in stages.start + 1..=stages.end {
            let mut own = (best[best.len() - 1].0, None);
            for start in (end.saturating_sub(MOST_STAGES).max(stages.start)..end - 1).rev() {
                // Stages that load no neighbours' cells from each other are for chains.
                let mut later = stretch.stages[start + 1..end].iter().flat_map(|stage| &stage.stencil.usages);
                let is_chain = later.all(|usage| usage.exchanged == 0)
                    && !self.context.operation(stretch.stages[end - 1].member.operation).builtin;
                match (!is_chain).then(|| self.launches(stretch, start..end, None, copies)) {
                    Some(Ok(mut cuts)) if best[start - stages.start].0 + cuts[0].gain > own.0 => {
                        own = (best[start - stages.start].0 + cuts[0].gain, cuts.pop());
                    }
                    Some(Err(verdict)) if start + 2 == end => self.refuse(&stretch.stages[start..], verdict),
                    _ => {}
                }
            }
            best.push(own);
        }
        let mut cuts = Vec::new();
        while let Some((_, cut)) = best.pop() {
            best.truncate(cut.as_ref().map_or(usize::MAX, |cut| cut.stages.start - stages.start + 1));
            cuts.extend(cut);
        }
        cuts.reverse();
        cuts
    }

    fn in_a_row<'s>(&mut self, stretch: &'s Stretch<'s>, stages: Range<usize>, copies: f64) -> Vec<Cut<'s>> {
        let parts = stages.clone().step_by(MOST_SEARCHED).map(|start| start..stages.end.min(start + MOST_SEARCHED));
        parts.flat_map(|part| self.search(stretch, part, copies)).collect()
    }

    /// `copies` stretches like this one run side by side.
    pub fn cut<'s>(&mut self, stretch: &'s Stretch<'s>, copies: f64) -> Vec<Cut<'s>> {
        let (context, stages, mut runs) = (self.context, &stretch.stages, Vec::new());
        fold(stages.len(), |a, b| are_alike(context, &stages[a], &stages[b]), |run| runs.push(run));
        let (mut all, mut covered) = (Vec::new(), 0);
        let gain = |cuts: &[Cut<'_>]| cuts.iter().map(|cut| cut.gain).sum::<f64>();
        for run in runs
            .iter()
            .filter(|run| run.turns > 1 && run.length * run.turns >= FEWEST_LOOPED && run.length <= MOST_STAGES)
        {
            let own = run.start..run.start + run.length * run.turns;
            let looped = self.launches(stretch, own.clone(), Some(run.length), copies);
            // Where a turn is all that fits in a launch, a part of one may do better.
            let is_shallow = !looped.as_ref().is_ok_and(|cuts| cuts.len() < run.turns);
            let first_turns = run.start..run.start + 2 * run.length;
            let in_parts = if is_shallow && run.length > 2 {
                gain(&self.search(stretch, first_turns, copies)) * run.turns as f64 / 2.0
            } else {
                0.0
            };
            match looped {
                Ok(cuts) if gain(&cuts) >= in_parts || context.options.eager => {
                    all.extend(self.in_a_row(stretch, covered..own.start, copies).into_iter().chain(cuts));
                }
                Err(verdict) if in_parts == 0.0 => {
                    all.extend(self.in_a_row(stretch, covered..own.start, copies));
                    stages[own.clone()].windows(2).for_each(|pair| self.refuse(pair, verdict));
                }
                _ => continue,
            }
            covered = own.end;
        }
        all.extend(self.in_a_row(stretch, covered..stages.len(), copies));
        for cut in all.iter().filter(|cut| cut.period.is_none()) {
            self.shapes.entry(self.kernels(&stages[cut.stages.clone()])).or_insert(cut.sized.shape);
        }
        all
    }
}
