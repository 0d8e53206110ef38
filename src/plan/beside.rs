//! Lets small independent launches of different kernels share one.
//!
//! A launch's *level* is the length of the longest path to it, so those of one level are independent. Their chains
//! become the children of one body, and their tasks a batch of it. Such a body costs compile time, and all its children
//! get the registers of the heaviest. So it is made only for launches that are mostly overhead.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::batch::LARGEST_BATCH;
use super::compile::Code;
use super::context::Context;
use super::cost::Model;
use super::dag::{Dag, Groups};
use super::fuse::{Attempt, Obstacle, Selection, Verdict};
use super::indirect::{CountsWindow, counts_window};
use super::knobs::Knob;
use super::operations::Region;
use super::task::{Lists, Task, Traits};
use super::windows::assign_windows;
use crate::kernel::{Addressing, Body, Extra, Form, Recipe};
use crate::order::Order;

/// The most children and memrefs of one body. Every row has room for the memrefs of all the children.
const MOST_CHILDREN: usize = 8;
const MOST_MEMREFS: usize = 48;
/// A launch that is predicted to take more launch overheads than this is left alone.
const LONGEST: f64 = 2.0;
/// Every set of kernels is a new program, so a frame must gain this share of its launch overheads from it.
const LEAST_SHARE: f64 = 0.02;

/// A launch that could be a child.
struct Candidate {
    level: u32,
    counts: Option<CountsWindow>,
    group: u32,
    tasks: Vec<Task>,
    body: Arc<Body>,
}

impl Candidate {
    fn new(context: &Context<'_>, lists: &Lists, level: u32, group: u32, tasks: Vec<Task>) -> Option<Self> {
        let (first, model) = (tasks.first().filter(|task| task.may_share && !task.is_mega)?, context.device.model);
        let (counts, body) = (counts_window(context, first), first.body(context));
        let (mut span, mut busy) = (0f64, 0.0);
        for task in &tasks {
            let view = lists.view(task, context.operations);
            if view.memrefs().any(|extent| matches!(extent.region, Region::Output | Region::Grids)) {
                return None;
            }
            let estimates = || view.operations().iter().map(|&it| &context.shape(it).estimate);
            span = span.max(estimates().map(|it| model.span(it)).sum());
            let starting = if model.groups_per_ns > 0.0 { 1.0 / model.groups_per_ns } else { 0.0 };
            busy += estimates().map(|it| model.busy(it) / model.units).sum::<f64>();
            busy += estimates().take(1).map(|it| starting * it.invocations / it.workgroup).sum::<f64>();
        }
        // Even when everything is to be fused, a large launch is left to be reshaped. An indirect one never is.
        let time = if counts.is_some() && context.options.eager { 0.0 } else { span + busy };
        (body.is_chain() && time <= LONGEST * model.launch).then_some(Self { level, counts, group, tasks, body })
    }

    fn invocations(&self) -> u32 {
        self.body.threads.iter().product()
    }

    /// Whether it cannot run on a part of a larger workgroup.
    fn is_rigid(&self) -> bool {
        let mut kernels = self.body.stages.iter().map(|stage| &stage.kernel);
        self.counts.is_some() || kernels.any(|kernel| kernel.needs_its_workgroups() || kernel.summary.may_spin)
    }

    /// The windows of its memrefs.
    fn windows<'c>(&self, context: &'c Context<'_>, lists: &'c Lists) -> impl Iterator<Item = u32> {
        lists.arguments(&self.tasks[0]).iter().map(|&argument| context.shapes.windows[argument as usize])
    }
}

/// Some candidates that can share a launch. The first has the largest workgroup.
struct Union<'c>(Vec<&'c Candidate>);

impl<'c> Union<'c> {
    /// Its members, in an order that does not depend on the order of the launches.
    fn children(&self) -> Vec<&'c Candidate> {
        let mut all = self.0.clone();
        all.order_by_key(|child| child.body.stages[0].kernel.id);
        all
    }

    /// Refuses it if its last member does not suit the others, and otherwise gives its compile time.
    fn check(&self, context: &Context<'_>, lists: &Lists) -> Result<f64, Obstacle> {
        let (children, [first, last], target) =
            (self.children(), [self.0[0], self.0[self.0.len() - 1]], context.device.target);
        let kernels = || children.iter().flat_map(|child| &child.body.stages).map(|stage| &stage.kernel);
        let mut views = Vec::new();
        for child in children.iter().filter(|_| target.addressing == Addressing::Windows) {
            let in_memory = child.body.memrefs.iter().zip(child.windows(context, lists));
            for (memref, window) in in_memory.filter(|(memref, _)| memref.location.is_in_memory()) {
                for view in child.body.layout(memref).views.iter().map(|&view| (window, view)) {
                    views.extend((!views.contains(&view)).then_some(view));
                }
            }
        }
        let (code, compiler) =
            (kernels().fold(Code::default(), |all, it| all.plus(Code::of(it), 1.0)), context.device.model.compiler);
        let is_precise = |child: &Candidate| child.body.stages.iter().any(|stage| stage.kernel.precise);
        if last.body.threads != first.body.threads && last.is_rigid() {
            Err(Obstacle::Workgroups)
        } else if is_precise(first) != is_precise(last) {
            Err(Obstacle::Precision)
        } else if children.len() > MOST_CHILDREN
            || self.0.iter().map(|it| it.tasks.len()).sum::<usize>() > LARGEST_BATCH
        {
            Err(Obstacle::Limit("code"))
        } else if children.iter().map(|child| child.body.memrefs.len()).sum::<usize>() > MOST_MEMREFS
            || views.len() + Extra::ALL.len() > target.max_views as usize
        {
            Err(Obstacle::Limit("bindings"))
        } else if kernels().map(|kernel| kernel.workgroup_memory).sum::<u32>() > target.max_workgroup_memory {
            Err(Obstacle::Limit("workgroup memory"))
        } else {
            let time = compiler.time(code, true);
            compiler.allows(time, kernels()).then_some(time).ok_or(Obstacle::Limit("compile time"))
        }
    }

    fn gain(&self, context: &Context<'_>) -> f64 {
        let (model, saved) = (context.device.model, self.0.len() as f64 - 1.0);
        // A workgroup has to wait for its row.
        saved * model.independent_launch - model.latency
    }

    /// Makes its body, and gives its members' tasks as tasks of that.
    fn merge(
        &self,
        context: &Context<'_>,
        lists: &mut Lists,
        selection: &mut Selection,
        least_gain: f64,
    ) -> Result<Vec<Task>, Verdict> {
        let (children, compile_time) = (self.children(), self.check(context, lists).map_err(Verdict::Refused)?);
        let gain = self.gain(context) - least_gain;
        if gain <= 0.0 && !context.options.eager || children.iter().all(|child| child.tasks[0].builtin) {
            return Err(Verdict::NoGain);
        }
        if children.iter().any(|child| context.switch(Knob::Merging, child.tasks[0].first) == Some(false)) {
            return Err(Verdict::NoGain);
        }
        let bodies = Vec::from_iter(children.iter().map(|child| child.body.clone()));
        let windows = Vec::from_iter(children.iter().flat_map(|child| child.windows(context, lists)));
        let mut body = Body::parallel(&bodies, self.0[0].body.threads);
        assign_windows(context.device.target, &mut body, &windows, true);
        let (slots, kind) = (body.numbers.into(), context.shapes.memo.bodies.borrow_mut().kind(body, &windows));
        let form = if self.0[0].counts.is_some() { Form::IndirectBatch } else { Form::Batch };
        let body = context.shapes.memo.bodies.borrow().get(kind.body);
        // Either version will do for a plan that may not compile.
        let mut recipe = Recipe { gated: context.gated, ..Recipe::new(body, form) };
        recipe.overlapped = context.device.target.has_overlap && !(context.device.has_program)(&recipe);
        selection.afford(context, &recipe, kind.body, compile_time, gain)?;

        let mut all = Vec::new();
        for member in &self.0 {
            let own = children.iter().position(|it| it.group == member.group).expect("it is a child");
            selection.replaced.extend(member.tasks[0].recipe(context, member.tasks.len() > 1, false));
            for task in &member.tasks {
                // The memrefs of the other children are never reached, but have to lie in their windows.
                let stand_in =
                    |(number, child): (usize, &&Candidate)| if number == own { *task } else { child.tasks[0] };
                let tasks = children.iter().enumerate().map(stand_in);
                let memrefs = Vec::from_iter(tasks.flat_map(|it| lists.arguments(&it).to_vec()));
                let mut numbers = lists.view(task, context.operations).numbers().to_vec();
                numbers.resize(slots, 0);
                numbers[slots - 1] = own as u32;
                let traits = Traits {
                    kind,
                    is_mega: false,
                    may_share: true,
                    assumes_turns: task.assumes_turns,
                    compile_time: 0.0,
                };
                all.push(lists.joined(traits, &[*task], &memrefs, &numbers, &[]));
            }
        }
        Ok(all)
    }
}

/// The level of each group. A join has that of the launches after it.
fn levels(dag: &Dag, groups: &Groups) -> Vec<u32> {
    let mut ends = vec![0; dag.len()];
    let level = |group: &[u32]| {
        let level = group.iter().flat_map(|&node| dag.before(node)).map(|&it| ends[it as usize]).max().unwrap_or(0);
        group.iter().for_each(|&node| ends[node as usize] = level + u32::from(dag.items[node as usize].is_some()));
        level
    };
    groups.iter().map(level).collect()
}

/// Merges some of `groups`, which are the batches of `tasks`, and changes the tasks of those.
pub fn side_by_side(
    context: &Context<'_>,
    dag: &Dag,
    tasks: &mut [Option<Task>],
    lists: &mut Lists,
    groups: Groups,
    selection: &mut Selection,
) -> Groups {
    let Model { launch, independent_launch, latency, .. } = context.device.model;
    let may_gain = independent_launch * (MOST_CHILDREN - 1) as f64 > latency;
    if context.options.no_fusion || !may_gain && !context.options.eager {
        return groups;
    }
    let (levels, count) = (levels(dag, &groups), groups.iter().len());
    let items =
        |group: u32| groups.get(group).iter().filter_map(|&node| dag.items[node as usize]).map(|it| it as usize);
    // A join comes before the launches of its level.
    let mut order = Vec::from_iter(0..count as u32);
    order.order_by_key(|&group| (levels[group as usize], items(group).next().is_some()));
    let mut candidates = Vec::new();
    for level in order.chunk_by(|&a, &b| levels[a as usize] == levels[b as usize]).filter(|level| level.len() > 1) {
        // Launches of one kind that have stayed apart would make as many equal children.
        let mut seen = FxHashSet::default();
        for &group in level {
            let own = || items(group).filter_map(|item| tasks[item]);
            if own().next().is_some_and(|first| seen.insert((first.kind, counts_window(context, &first)))) {
                candidates.extend(Candidate::new(context, lists, levels[group as usize], group, own().collect()));
            }
        }
    }
    candidates.order_by_key(|it| (it.level, it.counts, Reverse(it.invocations()), !it.is_rigid()));

    let mut unions = Vec::<Union<'_>>::new();
    for alike in candidates.chunk_by(|a, b| (a.level, a.counts) == (b.level, b.counts)) {
        let start = unions.len();
        'placing: for candidate in alike {
            let (open, mut refusal) = (start.max(unions.len().saturating_sub(MOST_CHILDREN)), None);
            for union in &mut unions[open..] {
                union.0.push(candidate);
                let Err(obstacle) = union.check(context, lists) else { continue 'placing };
                refusal = union.0.pop().map(|_| (union.0[0].tasks[0].first, Verdict::Refused(obstacle)));
            }
            if let Some((other, verdict)) = refusal {
                selection.miss(Attempt::SideBySide, [other, candidate.tasks[0].first], verdict);
            }
            unions.push(Union(vec![candidate]));
        }
    }
    unions.retain(|union| union.0.len() > 1);

    // For each group, the one that has taken it in.
    let (mut leaders, mut has_merged) = (Vec::from_iter(0..count as u32), false);
    let least_gain = LEAST_SHARE * launch * levels.iter().max().map_or(0.0, |&it| it.into());
    let kinds = |union: &Union<'_>| Vec::from_iter(union.children().iter().map(|child| child.tasks[0].kind));
    let (kinds, mut uses) = (Vec::from_iter(unions.iter().map(kinds)), FxHashMap::<_, f64>::default());
    kinds.iter().for_each(|kinds| *uses.entry(kinds).or_default() += 1.0);
    for (union, kinds) in unions.iter().zip(&kinds) {
        match union.merge(context, lists, selection, least_gain / uses[kinds]) {
            Ok(merged) => {
                let places = union.0.iter().flat_map(|member| items(member.group));
                places.zip(merged).for_each(|(item, task)| tasks[item] = Some(task));
                union.0.iter().for_each(|member| leaders[member.group as usize] = union.0[0].group);
                has_merged = true;
            }
            Err(verdict) => union.0[1..].iter().for_each(|member| {
                selection.miss(Attempt::SideBySide, [union.0[0], member].map(|it| it.tasks[0].first), verdict)
            }),
        }
    }
    if !has_merged {
        return groups;
    }
    order.order_by_key(|&group| (levels[group as usize], items(group).next().is_some(), leaders[group as usize]));
    let mut all = Groups::with_capacity(count, dag.len());
    for merged in order.chunk_by(|&a, &b| leaders[a as usize] == leaders[b as usize]) {
        all.push(&Vec::from_iter(merged.iter().flat_map(|&group| groups.get(group)).copied()));
    }
    all
}
