//! Gives a launch a fast copy of its code, for the part of the grid in which indices are proved to be in bounds.

use super::load::Load;
use crate::kernel::{Assumed, Body, Evaluator, KnownWord, MemRefId, Over, StageId, Test, Threads, Tree, divisor_words};
use crate::order::Order;
use crate::plan::context::{Context, OperationValues};
use crate::plan::knobs::Knob;
use crate::plan::task::TaskView;

/// The operations that a bounds check takes, and those that a known divisor saves.
const CHECK: f64 = 3.0;
const DIVISION: f64 = 12.0;
/// The share of the operations that a fast copy must save.
const LEAST_GAIN: f64 = 0.03;
/// The nanoseconds under which a launch waits for memory and not for its instructions, and those under which it ends
/// when its slowest workgroup does.
const LATENCY_BOUND: f64 = 2_000.0;
const SHORT: f64 = 20_000.0;
/// The most numbers for words and divisors.
const MOST_NUMBERS: usize = 64;

/// What all the stages of a task may assume in a box of their workgroups.
pub struct FastCopy {
    first: [u32; 3],
    end: [u32; 3],
    in_bounds: Vec<MemRefId>,
    /// Each with its memref and its offset.
    words: Vec<(MemRefId, u32, u32)>,
    /// Each with its stage and its number.
    divisors: Vec<(StageId, u16, u32)>,
    /// Whether the checked copy has to be as quick as it can be, and not as small.
    is_short: bool,
}

impl FastCopy {
    /// `None` if it would gain too little for the code that it adds.
    pub fn of(context: &Context<'_>, body: &Body, task: TaskView<'_>, load: &Load, in_lockstep: bool) -> Option<Self> {
        let (eager, target) = (context.options.eager, context.device.target);
        let tuned = context.switch(Knob::FastCopy, load.first);
        let is_forced = tuned.unwrap_or(eager);
        // In lockstep it still gains, by not waiting for its uniforms before its first loads.
        let is_latency_bound = !is_forced && load.time < LATENCY_BOUND;
        if tuned == Some(false) || is_latency_bound && !in_lockstep {
            return None;
        }
        let is_short = !eager && load.time < SHORT;
        let (words, divisors) = (Vec::new(), Vec::new());
        let mut all = Self { first: [0; 3], end: task.groups(), in_bounds: Vec::new(), words, divisors, is_short };
        let (mut proved, mut saved) = (vec![true; body.memrefs.len()], 0.0);
        for (number, (stage, &operation)) in body.stages.iter().zip(task.operations()).enumerate() {
            let values =
                OperationValues::new(context.operations, context.operation(operation), context.device.host_word);
            let interior = Evaluator::new(&stage.kernel, &values)?.interior();
            for axis in 0..3 {
                all.first[axis] = all.first[axis].max(interior.first[axis]);
                all.end[axis] = all.end[axis].min(interior.end[axis]);
            }
            stage.memrefs.iter().zip(interior.proved).for_each(|(&memref, is_proved)| proved[memref] &= is_proved);
            let word = |&KnownWord { binding, offset, value }| (stage.memrefs[binding], offset, value);
            all.words.extend(interior.words.iter().map(word));
            let divisors =
                (0..).zip(interior.divisors).filter_map(|(it, value)| Some((StageId::new(number), it, value?)));
            all.divisors.extend(divisors.filter(|_| target.features.contains(naga::valid::Capabilities::SHADER_INT64)));
            saved += CHECK * interior.checks;
        }
        // A proof may rest on the test of a loop, but an element in registers is loaded ahead of all loops.
        body.tree.kept().for_each(|(memref, _)| proved[memref] &= load.is_straight);
        all.words.order();
        all.words.dedup();
        let has_array = |&memref: &MemRefId| body.layout(&body.memrefs[memref]).stride > 0;
        all.in_bounds =
            (0..proved.len()).map(MemRefId::new).filter(|&memref| proved[memref]).filter(has_array).collect();
        saved += DIVISION * all.divisors.len() as f64;
        let pays = saved > if is_forced { 0.0 } else { LEAST_GAIN * load.operations };
        let fits = all.words.len() + 2 * all.divisors.len() <= MOST_NUMBERS;
        (pays && fits && !(is_latency_bound && all.words.is_empty())).then_some(all)
    }

    /// A split between two loops `over` a tile, and the numbers for the slots that it adds to the body.
    pub fn split(self, body: &mut Body, over: Over, child: Tree) -> (Tree, Vec<u32>) {
        let (test, mut numbers) = (Test::Interior(body.slot(6)), [self.first, self.end].concat());
        let (words, divisors) = (Vec::new(), Vec::new());
        let mut assumed = Assumed { test, in_bounds: self.in_bounds, equal_counts: Vec::new(), words, divisors };
        for (memref, offset, value) in self.words {
            assumed.words.push((memref, offset, body.slot(1)));
            numbers.push(value);
        }
        for (stage, number, value) in self.divisors {
            assumed.divisors.push((stage, number, body.slot(2)));
            numbers.extend(divisor_words(value));
        }
        // Few workgroups run the checked copy, so it is kept small unless the launch would wait for them.
        let one_by_one = match over {
            Over::Invocations(it) if !self.is_short => Over::Invocations(Threads { lockstep: false, ..it }),
            _ => over,
        };
        let mut checked = child.clone();
        checked.each_mut(&mut |node| {
            if let Tree::Split(_, both) = node {
                *node = both[1].clone();
            }
        });
        let both = [Tree::repeated(over, child), Tree::repeated(one_by_one, checked)];
        (Tree::Split(Box::new(assumed), Box::new(both)), numbers)
    }
}
