//! What a graph has recorded. Room is made for all of a step before any of it is kept.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::bind::Checked;
use super::notes::Note;
use crate::error::{Result, bail};
use crate::plan::{Recording, Span, Step, Text};
use crate::reserve::{Reserve, try_list_of};
use crate::runtime::device::Loaded;
use crate::runtime::residency::Storage;

/// The most bindings in a graph, and the most bytes in its labels.
const MAX_BINDINGS: usize = 1 << 28;
const MAX_LABEL_BYTES: usize = 1 << 31;

#[derive(Default)]
pub struct Recorder {
    /// Plans share it. A step that is recorded while one does goes into a copy.
    recording: Arc<Recording>,
    tables: Tables,
}

#[derive(Default)]
pub struct Tables {
    /// The steps inside repeats, and how deep those nest.
    pub inner_steps: usize,
    pub depth: u32,
    buffers: Vec<Arc<Storage>>,
    buffer_numbers: FxHashMap<usize, u32>,
    kernels: Vec<Arc<Loaded>>,
    /// By each kernel's id: its number, and the label that it had last.
    kernel_numbers: FxHashMap<u64, (u32, Text)>,
}

/// A graph as it was at one time.
pub struct Snapshot {
    pub recording: Arc<Recording>,
    pub buffers: Vec<Arc<Storage>>,
    pub kernels: Vec<Arc<Loaded>>,
    pub inner_steps: usize,
    pub depth: u32,
}

/// The most that a step adds to those of a recording's lists whose size the caller controls.
#[derive(Clone, Copy)]
pub struct Room {
    pub buffers: usize,
    pub bindings: usize,
    pub inline: usize,
    pub labels: usize,
    pub notes: usize,
}

/// What a copy, a fill or a read adds.
pub const TRANSFER: Room = Room { buffers: 2, bindings: 0, inline: 0, labels: 0, notes: 0 };

/// A recording that has room for one more step.
pub struct Draft<'r> {
    pub recording: &'r mut Recording,
    pub tables: &'r mut Tables,
}

impl Recorder {
    pub fn steps(&self) -> usize {
        self.recording.steps.len()
    }

    pub fn inner_steps(&self) -> usize {
        self.tables.inner_steps
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        let Tables { inner_steps, depth, ref buffers, ref kernels, .. } = self.tables;
        let buffers = try_list_of(buffers.iter().cloned(), "the graph's buffers")?;
        let kernels = try_list_of(kernels.iter().cloned(), "the graph's kernels")?;
        Ok(Snapshot { recording: self.recording.clone(), buffers, kernels, inner_steps, depth })
    }

    #[inline(always)]
    pub fn make_room(&mut self, room: Room) -> Result<Draft<'_>> {
        let (bindings, labels) =
            (self.recording.sources.len() + room.bindings, self.recording.labels.len() + room.labels);
        if bindings > MAX_BINDINGS || labels > MAX_LABEL_BYTES {
            bail!(
                Unsupported,
                "the graph would have {bindings} bindings and {labels} bytes of labels, and the limits are \
                 {MAX_BINDINGS} and {MAX_LABEL_BYTES}; use several graphs"
            );
        }
        if Arc::strong_count(&self.recording) > 1 {
            self.recording = Arc::new(self.recording.copy()?);
        }
        let (recording, tables) = (Arc::get_mut(&mut self.recording).expect("it is not shared"), &mut self.tables);
        recording.steps.room_for(1, "the graph's steps")?;
        recording.sources.room_for(room.bindings, "the graph's bindings")?;
        recording.inline.room_for(room.inline, "the graph's inline bytes")?;
        recording.labels.room_for(room.labels, "the graph's labels")?;
        recording.notes.room_for(room.notes, "the graph's steps")?;
        recording.buffers.room_for(room.buffers, "the graph's buffers")?;
        tables.buffers.room_for(room.buffers, "the graph's buffers")?;
        tables.buffer_numbers.room_for(room.buffers, "the graph's buffers")?;
        Ok(Draft { recording, tables })
    }
}

impl Draft<'_> {
    #[inline]
    pub fn keep(self, step: Step) {
        self.recording.steps.push(step);
    }

    #[inline]
    pub fn buffer(&mut self, storage: &Arc<Storage>) -> u32 {
        let known = self.tables.buffer_numbers.get(&Arc::as_ptr(storage).addr());
        known.copied().unwrap_or_else(|| self.new_buffer(storage))
    }

    #[inline(never)]
    fn new_buffer(&mut self, storage: &Arc<Storage>) -> u32 {
        let number = self.tables.buffers.len() as u32;
        self.recording.buffers.push(storage.facts());
        self.tables.buffers.push(storage.clone());
        self.tables.buffer_numbers.insert(Arc::as_ptr(storage).addr(), number);
        number
    }

    #[inline(always)]
    pub fn span(&mut self, range: Checked<'_>) -> Span {
        let buffer = self.buffer(&range.buffer.storage);
        Span { buffer, offset: if range.size == 0 && !range.is_open { 0 } else { range.offset }, size: range.size }
    }

    /// What a dispatch has for its note.
    #[inline]
    pub(super) fn note(&mut self, note: Option<Arc<Note>>) -> u32 {
        note.map_or(0, |note| {
            self.recording.notes.push(note);
            self.recording.notes.len() as u32
        })
    }

    /// A kernel's number, and its label among the recording's.
    #[inline]
    pub fn kernel(&mut self, kernel: &Arc<Loaded>, label: &str) -> (u32, Text) {
        let known = self.tables.kernel_numbers.entry(kernel.code.id).or_insert_with(|| {
            self.recording.kernels.push(kernel.code.clone());
            self.tables.kernels.push(kernel.clone());
            (self.recording.kernels.len() as u32 - 1, Text::default())
        });
        if self.recording.label(known.1) != label {
            known.1 = self.recording.add_label(label);
        }
        *known
    }
}
