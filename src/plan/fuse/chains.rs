//! Grows chains from remembered verdicts.
//!
//! Whether an operation can follow some stages depends only on the shapes of them all, and on how their ranges lie to
//! each other. The chains that have been tried therefore form a tree, which the memo keeps. Only a branch that is new
//! calls for the access analysis.

use rustc_hash::FxHashMap;

use super::chain::{Chain, Evaluated, Template};
use super::{Fuser, Obstacle, Survey, WHAT};
use crate::plan::memo::{self, Table};
use crate::plan::operations::{Extent, Region};
use crate::plan::shape::pair;
use crate::plan::task::{Lists, Task};
use crate::plan::trail::{Link, Trails};
use crate::reserve::{Grow, GrowMap};

/// The tree. Node 0 is the chain without stages.
#[derive(Default)]
pub struct KnownChains {
    /// By a node, a shape and the relations of its ranges: the next node, unless that chain is illegal.
    branches: Table<Option<u32>>,
    /// For each node but the first, what it becomes, once a chain has ended there.
    templates: Vec<Option<Box<Template>>>,
    template_bytes: usize,
}

impl KnownChains {
    pub fn bytes(&self) -> usize {
        self.branches.bytes() + size_of_val(&self.templates[..]) + self.template_bytes
    }
}

#[derive(Clone, Copy, Default)]
pub struct Stages {
    node: u32,
    first: u32,
    operations: Link,
    /// Their distinct ranges, but for inline bytes, which no two bindings share.
    extents: Link,
}

#[derive(Default)]
pub struct Chains<'a> {
    operations: Trails<u32>,
    extents: Trails<&'a Extent>,
    /// By their first operations, the chains that have been analysed and may yet grow.
    analysed: FxHashMap<u32, Chain<'a>>,
    evaluated: Evaluated,
    key: Vec<u64>,
    sequence: Vec<u32>,
}

impl<'a> Chains<'a> {
    /// Analyses the stages, going on from where an earlier call left them if it can.
    fn analyse(&mut self, survey: &Survey<'a>, stages: Stages) -> Chain<'a> {
        self.operations.copy_to(stages.operations, &mut self.sequence);
        let begun = self.sequence.first().and_then(|first| self.analysed.remove(first));
        let mut chain = begun.filter(|chain| self.sequence.starts_with(chain.operations())).unwrap_or_default();
        for &operation in &self.sequence[chain.operations().len()..] {
            chain.try_add(survey, operation, &mut self.evaluated).expect("these stages have been found legal");
        }
        chain
    }
}

impl<'a> Fuser<'a> for Chains<'a> {
    type Fusion = Stages;

    fn add(&mut self, survey: &Survey<'a>, stages: Stages, operation: u32) -> Option<Stages> {
        let (context, key, mut extents) = (&survey.context, &mut self.key, stages.extents);
        let first = if stages.node == 0 { operation } else { stages.first };
        key.clear();
        key.add(pair(stages.node, context.shapes.numbers[operation as usize]), WHAT);
        if let Some(indirect) = &context.operation(operation).indirect {
            let agrees = context.operation(first).indirect.as_ref().is_some_and(|it| it.counts == indirect.counts);
            key.add(agrees.into(), WHAT);
        }
        for (binding, extent) in (0..).zip(context.arguments(operation)) {
            let mut is_known = extent.region == Region::Constants && extent.size > 0;
            for (age, &other) in (0..).zip(self.extents.backwards(if is_known { Link::default() } else { extents })) {
                if other == extent {
                    is_known = true;
                    key.add(pair(binding, 2 * age), WHAT);
                } else if other.overlaps(*extent) {
                    key.add_all([pair(binding, 2 * age + 1), extent.offset.wrapping_sub(other.offset)], WHAT);
                }
            }
            if !is_known {
                extents = self.extents.add(extents, extent);
            }
        }

        let known = context.shapes.memo.chains.borrow().branches.get(key);
        let node = known.unwrap_or_else(|| {
            let mut chain = self.analyse(survey, stages);
            let is_legal = chain.try_add(survey, operation, &mut self.evaluated).is_ok();
            if is_legal || chain.operations().len() > 1 {
                self.analysed.slot(first, WHAT).insert_entry(chain);
            }
            let tree = &mut *context.shapes.memo.chains.borrow_mut();
            tree.templates.add_all(is_legal.then_some(None), memo::WHAT);
            tree.branches.insert(&self.key, is_legal.then_some(tree.templates.len() as u32))
        })?;
        Some(Stages { node, first, operations: self.operations.add(stages.operations, operation), extents })
    }

    fn obstacle(&mut self, survey: &Survey<'a>, stages: Stages, operation: u32) -> Option<Obstacle> {
        let mut chain = self.analyse(survey, stages);
        let obstacle = chain.try_add(survey, operation, &mut self.evaluated).err();
        self.analysed.slot(stages.first, WHAT).insert_entry(chain);
        obstacle
    }

    fn finish(&mut self, survey: &Survey<'a>, stages: Stages, lists: &mut Lists, tasks: &mut Vec<Task>) {
        let context = &survey.context;
        let KnownChains { templates, template_bytes, .. } = &mut *context.shapes.memo.chains.borrow_mut();
        let Template { kind, ports, numbers, pins } = &**templates[stages.node as usize - 1].get_or_insert_with(|| {
            let it = self.analyse(survey, stages).finish(survey);
            *template_bytes += size_of_val(&it) + 4 * (it.ports.len() + it.numbers.len()) + size_of_val(&it.pins[..]);
            Box::new(it)
        });
        self.operations.copy_to(stages.operations, &mut self.sequence);
        let arguments = |stage: u16| context.operation(self.sequence[usize::from(stage)]).arguments;
        let ports = ports.iter().map(|&(stage, binding)| arguments(stage) as u32 + u32::from(binding));
        let pins = pins.iter().map(|&(stage, pin)| (arguments(stage), pin));
        let kind = (*kind, false, context.shape(stages.first).may_share);
        tasks.add(lists.fused(kind, &self.sequence, ports, numbers.iter().copied(), pins), WHAT);
    }
}
