//! Compiles and times the candidates of a search, as far as its time allows.
//!
//! A compile cannot be stopped. So a candidate is first scheduled without one, which lists the programs that it lacks, and
//! those are compiled only if that is predicted to leave time for its trial and for checking the search's result.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use super::bench::Bench;
use super::compare::Rule;
use super::search::{Outcome, Trials};
use crate::backend::Timestamps;
use crate::error::{ErrorKind, Result};
use crate::kernel::Recipe;
use crate::order::Order;
use crate::parallel::{CORES, in_parallel};
use crate::plan::{Knob, Knobs, PlanOptions, Tuning};
use crate::runtime::context::Context;
use crate::runtime::exec::{Frame, Hints, Missing};
use crate::runtime::submit::{CompiledPlan, PlacedFrame};

/// How many times its predicted time a compile is taken to need, until one has needed more.
const FIRST_COMPILE_FACTOR: f64 = 3.0;
/// The same for the timings that are still to come.
const TIMING_FACTOR: f64 = 1.25;
/// How often one candidate may turn out to lack programs: once for each of its subgraphs and their fallbacks.
const MOST_COMPILES: usize = 32;

pub struct Candidates<'a> {
    context: &'a Context,
    source: &'a PlacedFrame,
    bench: &'a Bench<'a>,
    /// The fastest so far, and whether it is another than the search began with.
    pub best: (CompiledPlan, Arc<Tuning>),
    pub has_changed: bool,
    /// The fingerprint of the best, and those of all that have been timed.
    fingerprint: u64,
    timed: FxHashSet<u64>,
    /// By the ids of the frame's kernels: the knobs that each has consulted, and its predicted share of the first plan.
    kernels: FxHashMap<u64, (Knobs, f64)>,
    /// What a batch of frames takes, and the longest that planning a candidate, or its first run, has taken.
    batch_seconds: f64,
    setup_seconds: f64,
    compile_factor: f64,
}

/// Plans that have the same launches have the same fingerprint.
fn fingerprint(plan: &CompiledPlan) -> u64 {
    let mut state = FxHasher::default();
    for launch in plan.next_run().flat_map(|executable| executable.next_schedule().launches()) {
        (&launch.recipe, launch.tasks.len(), &launch.numbers).hash(&mut state);
    }
    state.finish()
}

/// Each of the frame's kernels, with its share of the time that the model gives a plan.
fn shares(context: &Context, plan: &CompiledPlan) -> FxHashMap<u64, (Knobs, f64)> {
    let mut all = FxHashMap::from_iter(plan.frame().kernels.iter().map(|it| (it.code.id, (Knobs::default(), 0.0))));
    let mut total = 0.0;
    for executable in plan.next_run() {
        let (schedule, model) = (executable.next_schedule(), context.devices[executable.device()].model());
        for (time, parts) in schedule.launches().map(|launch| schedule.predict(launch, model)) {
            total += model.launch + time;
            for (operation, part) in parts {
                let kernel = schedule.operations.list[operation].kernel.id;
                all.entry(kernel).and_modify(|(_, share)| *share += part * (model.launch + time));
            }
        }
    }
    all.values_mut().for_each(|(_, share)| *share /= f64::max(total, 1.0));
    all
}

/// A candidate that needs more than the device can give is left out. Any other failure ends the search.
fn unless_too_much<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(fault) if matches!(fault.kind, ErrorKind::Memory | ErrorKind::Unsupported) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl<'a> Candidates<'a> {
    /// The search begins with a plan of `source`, whose frames take `frame_ns`.
    pub fn new(
        context: &'a Context,
        source: &'a PlacedFrame,
        bench: &'a Bench<'a>,
        best: (CompiledPlan, Arc<Tuning>),
        frame_ns: f64,
    ) -> Self {
        let (plan, fingerprint) = (best.0.clone(), fingerprint(&best.0));
        let mut candidates = Self {
            context,
            source,
            bench,
            best,
            has_changed: false,
            fingerprint,
            timed: FxHashSet::from_iter([fingerprint]),
            kernels: shares(context, &plan),
            batch_seconds: bench.batch_seconds(frame_ns),
            setup_seconds: 0.0,
            compile_factor: FIRST_COMPILE_FACTOR,
        };
        candidates.note_knobs(&plan);
        candidates
    }

    fn note_knobs(&mut self, plan: &CompiledPlan) {
        for (&kernel, &knobs) in plan.next_run().flat_map(|executable| &executable.next_schedule().consulted) {
            self.kernels.entry(kernel).and_modify(|(known, _)| *known = known.union(knobs));
        }
    }

    /// The seconds that are left beside planning, starting and timing one more candidate, and checking and planning the result.
    fn spare_seconds(&self) -> f64 {
        let timing = (Rule::QUICK.timings() + Rule::STRICT.timings()) * self.batch_seconds;
        self.bench.deadline.left().as_secs_f64() - TIMING_FACTOR * (timing + 3.0 * self.setup_seconds)
    }

    /// What the model says that some programs take to compile side by side.
    fn predicted_seconds(&self, programs: &Missing) -> f64 {
        let time = |(device, recipe): &(usize, Recipe)| {
            self.context.devices[*device].model().compiler.time_of(&recipe.body) * 1e-9
        };
        let (sum, longest) = programs.iter().map(time).fold((0.0, 0.0), |(sum, most), it| (sum + it, it.max(most)));
        longest + (sum - longest) / *CORES as f64
    }

    fn has_time_for(&self, programs: &Missing) -> bool {
        self.compile_factor * self.predicted_seconds(programs) < self.spare_seconds()
    }

    fn compile(&mut self, programs: &Missing) {
        let (start, list, devices) = (Instant::now(), Vec::from_iter(programs), &self.context.devices);
        devices.iter().for_each(|device| device.programs.make_room(list.len()));
        // A failure is on record afterwards, and the next schedule does without that program.
        in_parallel(list.len(), usize::MAX, |index| _ = devices[list[index].0].program(&list[index].1));
        self.compile_factor = self.compile_factor.max(start.elapsed().as_secs_f64() / self.predicted_seconds(programs));
    }

    /// Plans without compiling. The result counts only if no program is missing.
    fn plan(&mut self, source: &PlacedFrame, tuning: &Arc<Tuning>) -> (Result<CompiledPlan>, Missing) {
        let (start, missing) = (Instant::now(), Arc::new(Mutex::default()));
        let hints =
            Hints { tuning: tuning.clone(), may_compile: true, missing: Some(missing.clone()), ..Hints::default() };
        let plan = source.compile(self.context.queue.allocator(), &hints);
        self.setup_seconds = self.setup_seconds.max(start.elapsed().as_secs_f64());
        (plan, std::mem::take(&mut *missing.lock()))
    }

    /// `None` if there is no time or no room for it.
    fn build(&mut self, source: &PlacedFrame, tuning: &Arc<Tuning>) -> Result<Option<CompiledPlan>> {
        let mut missing = Missing::default();
        for _ in 0..MOST_COMPILES {
            if !self.has_time_for(&missing) {
                break;
            }
            if !missing.is_empty() {
                self.compile(&missing);
            }
            match self.plan(source, tuning) {
                (plan, more) if more.is_empty() => return unless_too_much(plan),
                (_, more) => missing = more,
            }
        }
        Ok(None)
    }
}

impl Trials for Candidates<'_> {
    fn best(&self) -> Arc<Tuning> {
        self.best.1.clone()
    }

    fn consulting(&self, knob: Knob) -> Vec<(u64, f64)> {
        let kernels = self.kernels.iter().filter(|(_, (knobs, _))| knobs.contains(knob));
        let mut all = Vec::from_iter(kernels.map(|(&kernel, &(_, share))| (kernel, share)));
        all.order_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        all
    }

    fn prepare(&mut self, candidates: &[Tuning]) {
        let mut all = Missing::default();
        for candidate in candidates.iter().filter(|_| candidates.len() > 1) {
            if self.spare_seconds() > 0.0 {
                let mut more = self.plan(self.source, &Arc::new(candidate.clone())).1;
                more.extend(all.iter().cloned());
                all = if self.has_time_for(&more) { more } else { all };
            }
        }
        if !all.is_empty() && self.has_time_for(&all) {
            self.compile(&all);
        }
    }

    fn offer(&mut self, candidate: Tuning) -> Result<Outcome> {
        let tuning = Arc::new(candidate);
        let Some(plan) = self.build(self.source, &tuning)? else { return Ok(Outcome::Dropped) };
        self.note_knobs(&plan);
        let fingerprint = fingerprint(&plan);
        // One that has lost gets no second chance to win by luck.
        if !self.timed.insert(fingerprint) || self.spare_seconds() < 0.0 {
            return Ok(if fingerprint == self.fingerprint { Outcome::Same } else { Outcome::Dropped });
        }
        let start = Instant::now();
        self.bench.warm_up(&plan)?;
        self.setup_seconds = self.setup_seconds.max(start.elapsed().as_secs_f64());
        if Rule::QUICK.compare(|which| self.bench.frame_ns([&self.best.0, &plan][which]))?.is_none() {
            return Ok(Outcome::Dropped);
        }
        (self.best, self.fingerprint, self.has_changed) = ((plan, tuning), fingerprint, true);
        Ok(Outcome::Faster)
    }

    fn measured(&mut self) -> Result<Option<Tuning>> {
        let frame = self.source.frame();
        if frame.options.no_fusion || frame.kernels.is_empty() {
            return Ok(None);
        }
        // The model predicts launches as if nothing in them were fused.
        let options = PlanOptions { no_fusion: true, ..frame.options };
        let unfused =
            Frame::new(&frame.label, frame.recording.clone(), frame.buffers.clone(), frame.kernels.clone(), options)?;
        let Some(plan) = self.build(&self.source.in_frame(Arc::new(unfused)), &Arc::default())? else {
            return Ok(None);
        };
        // Each of its programs is compiled once more, with counters.
        let programs = plan.executables().flat_map(|executable| {
            executable.next_schedule().launches().map(|launch| (executable.device(), launch.recipe.clone()))
        });
        if !self.has_time_for(&programs.collect())
            || unless_too_much(plan.link_with(self.context.queue.allocator(), Timestamps::Serial))?.is_none()
        {
            return Ok(None);
        }
        let (runs, mut tuning) = (self.bench.run(Some(&plan), 2, true)?, Tuning::clone(&self.best.1));
        let telemetry = runs[1].telemetry()?;
        for &kernel in self.kernels.keys() {
            tuning.change(kernel, |settings| {
                settings.set(Knob::Work, None);
                settings.measured = telemetry.of_kernel(kernel);
            });
        }
        Ok(Some(tuning))
    }
}
