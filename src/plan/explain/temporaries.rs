//! Finds the buffers that a fused kernel stores to memory only because they might be wanted after the frame.

use rustc_hash::FxHashMap;

use super::reasons::{Reason, Wording};
use super::subjects::Subject;
use super::times::{LaunchTime, Predictor};
use crate::kernel::{Location, Storage};
use crate::plan::operations::{OperationId, Region};
use crate::plan::recording::Recording;
use crate::plan::schedule::Launch;
use crate::plan::task::TaskView;

/// The buffers that one variable of one kernel writes, and that could be scratch. It is worded for the first of them.
pub struct Temporary<'a> {
    /// The step that writes it, and the last that reads it.
    pub steps: [Subject<'a>; 2],
    pub reason: Reason<'a>,
    /// The nanoseconds that the stores take.
    pub gain: f64,
}

pub struct Temporaries<'a> {
    pub list: Vec<Temporary<'a>>,
    /// Their places, by the id of the kernel and the number of its binding.
    places: FxHashMap<(u64, usize), usize>,
    /// How many ranges of each buffer the frame's steps name.
    uses: Vec<u32>,
}

impl<'a> Temporaries<'a> {
    pub fn new(recording: &Recording) -> Self {
        let mut uses = vec![0; recording.buffers.len()];
        recording.steps.iter().for_each(|it| recording.visit_spans(it, &mut |span, _| uses[span.buffer as usize] += 1));
        Self { list: Vec::new(), places: FxHashMap::default(), uses }
    }

    /// Adds those of a launch that takes a `time`.
    pub fn add(&mut self, wording: &Wording<'_, 'a>, predictor: &mut Predictor<'a>, launch: &Launch, time: LaunchTime) {
        let (schedule, body) = (wording.subjects.schedule, &launch.recipe.body);
        let stored = body.tree.kept().filter(|&(memref, storage)| {
            body.memrefs[memref].location != Location::Nowhere && matches!(storage, Storage::Registers { .. })
        });
        for (task, (memref, _)) in stored.flat_map(|kept| schedule.tasks(launch).map(move |task| (task, kept))) {
            let extent = task.memref(memref);
            let Some([(writer, binding), (reader, _)]) = self.only_uses(wording, task, extent.region) else { continue };
            let key = (schedule.operations.list[writer].kernel.id, binding);
            let place = *self.places.entry(key).or_insert_with(|| {
                let (steps, reason) =
                    ([writer, reader].map(|it| wording.subjects.get(it)), wording.temporary(writer, binding));
                self.list.push(Temporary { steps, reason, gain: 0.0 });
                self.list.len() - 1
            });
            let operations = (launch.tasks.len() * task.operations().len()) as f64;
            self.list[place].gain += time.work * predictor.share_of_moving(writer, extent.size) / operations;
        }
    }

    /// The first and the last binding of a buffer, if a task has all its uses, and overwrites it before it reads it.
    fn only_uses(
        &self,
        wording: &Wording<'_, 'a>,
        task: TaskView<'_>,
        region: Region,
    ) -> Option<[(OperationId, usize); 2]> {
        let (all, Region::Buffer(buffer)) = (&wording.subjects.schedule.operations, region) else { return None };
        let uses = Vec::from_iter(task.operations().iter().flat_map(|&operation| {
            let extents = all.arguments_of(&all.list[operation]).iter().enumerate();
            extents.filter(move |it| it.1.region == region).map(move |(binding, _)| (operation, binding))
        }));
        let [first, .., last] = uses[..] else { return None };
        let [written, read] = [first, last].map(|(operation, binding)| &all.list[operation].kernel.bindings[binding]);
        let facts = wording.buffers.1.buffers[buffer as usize];
        let is_temporary = !(facts.scratch || facts.is_image || written.reads || read.writes);
        (is_temporary && uses.len() == self.uses[buffer as usize] as usize).then_some([first, last])
    }
}
