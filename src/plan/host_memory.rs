//! Upper estimates of the host memory that work on a frame takes, from the frame's size.
//!
//! The planner uses ordinary collections, which end the process if they cannot grow. So each job starts by
//! [asking](require_memory) whether the host could give all that it may need. The figures here are measured peaks with
//! a margin, and `tests/memory/estimates.rs` holds them against frames of many kinds.

use super::recording::{Recording, Step};
use super::schedule::Schedule;
use crate::error::Result;
use crate::reserve::require_memory;

/// The counts that a job's memory grows with.
#[derive(Clone, Copy, Default)]
pub struct Size {
    /// With those inside repeats.
    pub steps: usize,
    pub bindings: usize,
    pub buffers: usize,
    pub launches: usize,
    /// Of inline data and tables.
    pub bytes: usize,
}

impl Size {
    /// That of some of a recording's steps.
    pub fn of(recording: &Recording, steps: impl IntoIterator<Item = u32>) -> Self {
        let mut size = Self { buffers: recording.buffers.len(), bytes: recording.inline.len(), ..Self::default() };
        steps.into_iter().for_each(|step| size.add(recording, &recording.steps[step as usize]));
        size
    }

    pub fn of_recording(recording: &Recording) -> Self {
        Self::of(recording, 0..recording.steps.len() as u32)
    }

    pub fn of_schedule(Schedule { operations, launch_count, .. }: &Schedule) -> Self {
        let (steps, bindings) = (operations.list.len() + operations.slots.len(), operations.arguments.len());
        Self { steps, bindings, launches: *launch_count as usize, ..Self::default() }
    }

    fn add(&mut self, recording: &Recording, step: &Step) {
        self.steps += 1;
        match step {
            Step::Dispatch(dispatch) => self.bindings += recording.sources_of(dispatch).len(),
            Step::Repeat { body, .. } => body.iter().for_each(|inner| self.add(recording, inner)),
            Step::Copy { .. } => self.bindings += 2,
            Step::Fill { .. } | Step::Read { .. } => self.bindings += 1,
        }
    }
}

/// Work whose memory grows with a frame.
#[derive(Clone, Copy)]
pub enum Job {
    /// Dropping steps, placing the rest and giving the buffers room. Each piece of a split step counts as a launch.
    Placing,
    Scheduling,
    /// The back end's part included. A repeat that is laid out turn by turn counts the launches of every turn.
    Linking,
    /// All but the text.
    Explaining,
    /// A sweep over the steps, for their lineage or their names.
    Searching,
    Telemetry,
    Tracing,
    /// The list of calls, and its bytes.
    Capturing,
    /// The copies of the frame and of its buffers. Each trial is then scheduled and linked as any plan is.
    Tuning,
}

impl Job {
    /// Refuses the job unless the host has the memory for it.
    pub fn require_memory(self, Size { steps, bindings, buffers, launches, bytes }: Size) -> Result<()> {
        // The bytes for each step, binding, buffer, launch and byte. A binding is dear where dependencies are found,
        // since it may have one on each of 32 earlier steps.
        let (name, costs) = match self {
            Self::Placing => ("placing the steps", [256, 256, 512, 4096, 0]),
            Self::Scheduling => ("scheduling the steps", [1536, 1024, 128, 0, 4]),
            Self::Linking => ("linking the launches", [128, 128, 0, 4096, 4]),
            Self::Explaining => ("the explanation", [256, 1408, 0, 1024, 0]),
            Self::Searching => ("searching the steps", [256, 64, 256, 0, 0]),
            Self::Telemetry => ("the run's telemetry", [256, 0, 0, 512, 0]),
            Self::Tracing => ("the trace", [256, 0, 0, 2048, 0]),
            Self::Capturing => ("the capture", [768, 384, 384, 0, 4]),
            Self::Tuning => ("tuning", [256, 0, 3072, 0, 0]),
        };
        let parts = [steps, bindings, buffers, launches, bytes].into_iter().zip(costs);
        require_memory(parts.map(|(count, cost): (usize, u64)| count as u64 * cost).sum(), name)
    }
}
