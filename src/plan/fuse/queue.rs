//! The queue of fusions that could be made next, in the order of their pressure.
//!
//! Fusions with one body form a *family*, which is chosen or refused as a whole because its members share a launch.
//! Each family's predicted saving gives it a pressure, a continuous relaxation of that choice. The queue rounds it
//! greedily: a family is taken if its tasks are still free, and if the plan has time left to compile it.

use rustc_hash::FxHashMap;

use super::blocks::extra_time;
use super::chains::Chains;
use super::cluster::clusters;
use super::mega::Megas;
use super::{Baseline, Found, Refusals, Selection, Verdict, size_family, spanning};
use crate::order::Order;
use crate::plan::compile::Budget;
use crate::plan::dag::Dag;
use crate::plan::knobs::Knob;
use crate::plan::operations::{OperationId, Region};
use crate::plan::task::{Lists, Task};
use crate::solve::{Telemetry, fusion_pressure};

/// How often a kernel must be launched alone for a program with its inline bytes in the row to be worth compiling.
const WORTH_SPECIALISING: usize = 8;
/// The relaxation's steps and their length.
const PRESSURE_STEPS: u32 = 32;
const PRESSURE_DT: f64 = 0.25;

pub struct Family {
    pub tasks: Vec<Task>,
    /// Those of all its tasks.
    operations: Vec<OperationId>,
    is_mega: bool,
    /// What its launches take, less what the baseline leaves out of the time of those that it replaces, and what is still to pay for compiling it.
    time: f64,
    compile_time: f64,
    gain: f64,
}

pub struct Queue<'s, 'a> {
    pub baseline: &'s Baseline<'a>,
    pub selection: &'s mut Selection,
    pub read_back: &'s FxHashMap<OperationId, u64>,
    /// The number of the graph's items.
    pub items: usize,
}

impl Queue<'_, '_> {
    /// The families that have programs, chains first. `tasks` are the items of `dag`.
    pub fn candidates(&mut self, dag: &Dag, tasks: &[Option<Task>], lists: &mut Lists) -> Vec<Family> {
        let (baseline, context) = (self.baseline, &self.baseline.context);
        let may_fuse = |task: &&Task| !task.is_finished() || baseline.spans && task.is_mega && task.blocks == 1;
        let operation_of = |item: &Option<u32>| Some(tasks[(*item)? as usize].as_ref().filter(may_fuse)?.first);
        let has_inline =
            |operation| context.arguments(operation).iter().any(|extent| extent.region == Region::Constants);
        let is_plain = |operation| {
            tasks[baseline.entry(operation).task].is_some_and(|it| it.kind == context.shape(operation).kind)
        };
        let may_specialise = |operation| {
            baseline.batch(operation).size == 1
                && (has_inline(operation) || baseline.is_long(operation))
                && is_plain(operation)
        };
        let (operations, mut found) = (Vec::from_iter(dag.items.iter().map(operation_of)), Vec::new());
        let [refusals, mega_refusals, _] = &mut self.selection.refusals;
        if !baseline.spans {
            let chains = &mut Found { lists, tasks: &mut found, refusals };
            clusters::<Chains>(baseline, dag, &operations, may_specialise, chains);
        }
        // What keeps a step out of a cluster has kept it out of one workgroup too, and is on record.
        let refusals = if baseline.spans { &mut Refusals::default() } else { mega_refusals };
        let megas = &mut Found { lists, tasks: &mut found, refusals };
        clusters::<Megas>(baseline, dag, &operations, |_| false, megas);

        let (mut numbers, mut all) = (FxHashMap::default(), Vec::<Vec<Task>>::new());
        for alike in found.chunk_by(|a, b| a.kind.body == b.kind.body) {
            let number = *numbers.entry(alike[0].kind.body).or_insert_with(|| {
                all.push(Vec::new());
                all.len() - 1
            });
            all[number].extend(alike.iter().copied());
        }
        all.retain(|tasks| {
            let (body, worth_compiling) =
                (tasks[0].body(context), tasks.len() >= WORTH_SPECIALISING || baseline.is_long(tasks[0].first));
            body.is_fused() || !body.is_plain() && worth_compiling
        });
        all.into_iter().filter_map(|tasks| self.family(tasks, lists)).collect()
    }

    fn family(&mut self, mut tasks: Vec<Task>, lists: &Lists) -> Option<Family> {
        let (baseline, context, is_mega) = (self.baseline, &self.baseline.context, tasks[0].is_mega);
        let knob = if is_mega { Knob::Megakernels } else { Knob::Chains };
        if lists.operations(&tasks[0]).len() > 1 && context.switch(knob, tasks[0].first) == Some(false) {
            self.selection.decline(&tasks, Verdict::NoGain);
            return None;
        }
        let has_blocks = is_mega && tasks[0].body(context).has_blocks();
        if is_mega && !has_blocks {
            size_family(baseline, &mut tasks, lists)?;
        }
        // Whether there is a program differs only with the kind of launch that a task can have.
        let mut known = [None; 4];
        tasks.retain(|task| {
            let kind = 2 * usize::from(task.may_share) + usize::from(context.operation(task.first).indirect.is_some());
            let has_program = *known[kind].get_or_insert_with(|| {
                task.recipe(context, false, false).or_else(|| task.recipe(context, true, false)).is_some()
            });
            if !has_program {
                self.selection.decline(&[*task], Verdict::NotCompiled);
            }
            has_program
        });
        // Tasks whose first operations shared a launch will share one still.
        let launches = if tasks.first()?.recipe(context, true, false).is_some() {
            let mut batches: Vec<_> = tasks.iter().map(|task| baseline.entry(task.first).batch).collect();
            batches.order();
            batches.chunk_by(u32::eq).count()
        } else {
            tasks.len()
        };
        let mut operations = Vec::new();
        tasks.iter().for_each(|task| operations.extend(lists.operations(task).iter().copied()));
        let compile_time = self.selection.budget.price(tasks[0].kind.body, tasks[0].compile_time.into());
        let in_blocks = operations.iter().filter(|_| has_blocks && tasks[0].blocks > 1);
        let unpriced = in_blocks.map(|&it| extra_time(context, it)).sum::<f64>() / context.device.model.units;
        let overruled = baseline.spans.then(|| spanning::overruled_time(baseline, &tasks, &operations)).flatten();
        let time = overruled.unwrap_or_else(|| baseline.time(&tasks, lists, launches) - unpriced);
        Some(Family { tasks, operations, is_mega, time, compile_time, gain: 0.0 })
    }

    /// Works out what each family gains, given that all of them run, and drops those that gain nothing unless
    /// everything is to be fused. Says whether it dropped any.
    fn price(&mut self, families: &mut Vec<Family>) -> bool {
        let (baseline, count) = (self.baseline, families.len());
        let (mut gone, mut owners) = (vec![0; baseline.batches.len()], vec![None; self.items]);
        for (number, family) in (0u32..).zip(&*families) {
            for entry in family.operations.iter().map(|&operation| baseline.entry(operation)) {
                gone[entry.batch as usize] += usize::from(*owners[entry.task].get_or_insert(number) == number);
            }
        }
        families.retain_mut(|family| {
            let saved: f64 = family.operations.iter().map(|&it| baseline.saved(it, &gone)).sum();
            family.gain = saved - family.time - Budget::per_run(family.compile_time);
            let pays = baseline.context.options.eager || family.gain > 0.0;
            if !pays {
                self.selection.decline(&family.tasks, Verdict::NoGain);
            }
            pays
        });
        families.len() < count
    }

    fn pressures(&self, families: &[Family]) -> Vec<f64> {
        let context = &self.baseline.context;
        let cost = |family: &Family| {
            let launches_saved = (family.operations.len() - family.tasks.len()) as f64;
            if context.options.eager { launches_saved } else { family.gain.clamp(0.0, f64::MAX) }
        };
        let (mut densities, mut bytes, mut overhead) = (Vec::new(), Vec::new(), 0.0);
        let (tuning, is_measured) = (context.device.tuning, context.device.tuning.is_measured());
        for family in families.iter().filter(|_| is_measured) {
            let all =
                || family.operations.iter().filter_map(|&it| tuning.of(context.operation(it).kernel.id)?.measured);
            densities.push((all().map(|it| it.density).sum::<f64>() / all().count().max(1) as f64).min(1.0));
            bytes.push(family.operations.iter().filter_map(|operation| self.read_back.get(operation)).sum());
            overhead = all().map(|it| it.launch_overhead).fold(overhead, f64::max);
        }
        let telemetry = is_measured.then(|| Telemetry {
            frontier_density: Some(&densities),
            readback_bytes: Some(&bytes),
            launch_overhead_ns: overhead,
        });
        let (costs, mut pressures) = (Vec::from_iter(families.iter().map(cost)), vec![0.0; families.len()]);
        // Costs that the relaxation refuses leave the pressures equal, and the families in the order of their finding.
        _ = fusion_pressure(&costs, telemetry, PRESSURE_STEPS, PRESSURE_DT, &mut pressures);
        pressures
    }

    /// Takes families until the graph has to be contracted, and says whether the queue could have more after that.
    pub fn take(&mut self, mut families: Vec<Family>) -> (Vec<Family>, bool) {
        let (baseline, eager) = (self.baseline, self.baseline.context.options.eager);
        let mut is_stale = self.price(&mut families);
        let mut queue: Vec<_> = self.pressures(&families).into_iter().zip(families).enumerate().collect();
        queue.order_by(|(a, (ours, _)), (b, (theirs, _))| theirs.total_cmp(ours).then(a.cmp(b)));

        let task = |operation| baseline.entry(operation).task;
        // For each item, whether a family has it, and then whether that is one of megakernels.
        let (mut claims, mut taken) = (vec![None; self.items], Vec::<Family>::new());
        let (offered, mut left, mut more) = (queue.len(), self.selection.budget.left(), false);
        for (_, (_, family)) in queue {
            let count = |claim| family.operations.iter().filter(|&&operation| claims[task(operation)] == claim).count();
            let free = count(None);
            if free < family.operations.len() {
                // What is left of it may fuse yet, and a megakernel can take in the chains that have displaced it.
                more |= free > 1 || family.is_mega && count(Some(false)) > 0;
                self.selection.decline(&family.tasks, Verdict::Taken);
            } else if family.compile_time > left {
                self.selection.decline(&family.tasks, Verdict::OverBudget);
            } else {
                family.operations.iter().for_each(|operation| claims[task(*operation)] = Some(family.is_mega));
                left -= family.compile_time;
                taken.push(family);
            }
        }
        // Some launches that the prices counted on stay after all, because a family that had a part of them lost.
        is_stale |= taken.len() < offered;
        if is_stale && !eager && self.price(&mut taken) {
            self.price(&mut taken);
        }
        // Chains and megakernels are found apart, and a mix could form a cycle. The other kind is found again.
        let kind = taken.first().map(|family| family.is_mega);
        taken.retain(|family| {
            if Some(family.is_mega) == kind {
                self.selection.budget.pay(family.tasks[0].kind.body, family.compile_time);
            } else {
                more = true;
                self.selection.decline(&family.tasks, Verdict::Taken);
            }
            Some(family.is_mega) == kind
        });
        (taken, more)
    }
}
