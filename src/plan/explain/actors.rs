//! What the user knows each operation as.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::kernel::{COPY, FILL};
use crate::plan::names::{Name, Namesakes};
use crate::plan::operations::Region;
use crate::plan::recording::{Recording, Step, volume};
use crate::plan::schedule::{Launch, Schedule};
use crate::plan::task::TaskView;

#[derive(Clone)]
pub struct Actor {
    /// The recorded step, or the repeat that it is inside.
    pub step: u32,
    /// Its own name, even inside a repeat. An operation that only serves a step has that step's.
    pub name: Name,
    /// The label of its kernel's source, unless the kernel is sinter's own.
    pub source: Option<Arc<str>>,
    /// Whether the user recorded it, and sinter did not add it for indirect counts or a repeat.
    pub recorded: bool,
    /// The reads that were merged with it.
    riders: Vec<u32>,
}

/// One for each operation.
pub struct Actors<'a> {
    list: Vec<Actor>,
    pub schedule: &'a Schedule,
}

impl<'a> Actors<'a> {
    pub fn new(recording: &Recording, schedule: &'a Schedule) -> Self {
        let (operations, mut all) = (&schedule.operations, Vec::new());
        let (of_steps, zeroing) = operations.list.split_at(operations.list.len() - schedule.scratch.fills);
        for of_one_step in of_steps.chunk_by(|a, b| a.step == b.step) {
            let (number, mut dispatches) = (of_one_step[0].step, VecDeque::new());
            let step = &recording.steps[number as usize];
            // Each dispatch that can run became one operation, in this order.
            step.visit_dispatches(1.0, &mut |dispatch, times| {
                if times > 0.0 && volume(dispatch.groups) > 0 {
                    dispatches
                        .push_back([dispatch.label, dispatch.source].map(|text| Arc::from(recording.label(text))));
                }
            });
            for operation in of_one_step {
                let to_buffer = || matches!(operations.arguments_of(operation)[1].region, Region::Buffer(_));
                let (name, source, recorded) = if !operation.builtin {
                    let [label, source] = dispatches.pop_front().expect("a user's kernel runs for a dispatch");
                    (Name { kind: "dispatch", label }, Some(source), true)
                } else if operation.kernel == *FILL {
                    (Name::unlabelled("fill"), None, true)
                } else if operation.kernel == *COPY && to_buffer() {
                    (Name::unlabelled("copy"), None, true)
                } else {
                    (Name::of(recording, step), None, matches!(step, Step::Read { .. }))
                };
                let riders = operations.riders_of(all.len() as u32).collect();
                all.push(Actor { step: number, name, source, recorded, riders });
            }
        }
        all.extend(zeroing.iter().map(|fill| {
            let name = Name::unlabelled("zeroing of scratch");
            Actor { step: fill.step, name, source: None, recorded: false, riders: Vec::new() }
        }));
        Self { list: all, schedule }
    }

    pub fn get(&self, operation: u32) -> &Actor {
        &self.list[operation as usize]
    }

    pub fn steps(&self, launch: &Launch) -> Vec<Namesakes> {
        let actors = self.schedule.tasks(launch).flat_map(TaskView::operations).map(|&operation| self.get(operation));
        let served = actors
            .flat_map(|actor| [&actor.step].into_iter().chain(&actor.riders).map(|&step| (step, actor.name.clone())));
        Namesakes::group(served)
    }
}
