//! Puts together the frames that the checks run.

use std::sync::Arc;

use crate::error::Result;
use crate::plan::{Count, PlanOptions, Recording, Source, Span, Step};
use crate::runtime::api::buffer::{Buffer, BufferDesc};
use crate::runtime::context::{Context, ResidentPlan};
use crate::runtime::device::Loaded;
use crate::runtime::exec::{Frame, Hints};
use crate::runtime::residency::Storage;

pub const UNFUSED: PlanOptions =
    PlanOptions { no_fusion: true, no_compile: false, eager: false, frozen: true, in_background: false };

/// A frame that is being put together. Its parts have been checked already.
#[derive(Default)]
pub struct Draft {
    pub recording: Recording,
    pub buffers: Vec<Arc<Storage>>,
    pub kernels: Vec<Arc<Loaded>>,
}

impl Draft {
    pub fn of(frame: &Frame) -> Result<Self> {
        Ok(Self { recording: frame.recording.copy()?, buffers: frame.buffers.clone(), kernels: frame.kernels.clone() })
    }

    /// Adds a buffer, and gives all its words.
    pub fn buffer(&mut self, storage: &Arc<Storage>) -> Span {
        self.recording.buffers.push(storage.facts());
        self.buffers.push(storage.clone());
        Span { buffer: self.buffers.len() as u32 - 1, offset: 0, size: storage.size.next_multiple_of(4) }
    }

    pub fn kernel(&mut self, kernel: &Arc<Loaded>) -> u32 {
        self.recording.kernels.push(kernel.code.clone());
        self.kernels.push(kernel.clone());
        self.kernels.len() as u32 - 1
    }

    pub fn inline(&mut self, words: &[u32]) -> Source {
        let start = self.recording.inline.len();
        self.recording.inline.extend_from_slice(bytemuck::cast_slice(words));
        Source::Inline(start..self.recording.inline.len())
    }

    pub fn read(&mut self, from: Span, count: Option<Count>) {
        self.recording.steps.push(Step::Read { from, slot: self.recording.slots, count });
        self.recording.slots += 1;
    }

    pub fn plan(self, context: &Context, label: &str, options: PlanOptions) -> Result<Arc<ResidentPlan>> {
        let frame = Frame::new(label, Arc::new(self.recording), self.buffers, self.kernels, options)?;
        ResidentPlan::new(context, context.place(Arc::new(frame))?, &Hints::default()).map(|it| it.0)
    }
}

/// A buffer that is zero at the start of each run.
pub fn scratch(context: &Arc<Context>, label: &str, size: u64) -> Result<Arc<Storage>> {
    Buffer::new(context, &BufferDesc { label, size, scratch: true, ..BufferDesc::default() }).map(|it| it.storage)
}
