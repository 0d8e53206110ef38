//! A frame as its user recorded it. Every step in it has been checked.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::kernel::{BindingInfo, ImageLayout, KernelRef, TextureView};
use crate::reserve::{Reserve, try_list_of};

/// The workgroups that an indirect dispatch is guessed to have, unless its bound is lower.
pub const ASSUMED_GROUPS: u64 = 256;
const COPY: &str = "a copy of the graph";

/// Some bytes of one of the recording's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub buffer: u32,
    pub offset: u64,
    pub size: u64,
}

impl Span {
    pub fn overlaps(self, other: Self) -> bool {
        self.buffer == other.buffer && self.offset.max(other.offset) < self.end().min(other.end())
    }

    /// The whole words that hold it.
    pub fn words(self) -> Self {
        let offset = self.offset & !3;
        if self.size == 0 {
            Self { offset: 0, ..self }
        } else {
            Self { offset, size: self.end().next_multiple_of(4) - offset, ..self }
        }
    }

    /// The smallest span that holds both.
    pub fn hull(self, other: Self) -> Self {
        match (self.size, other.size) {
            (0, _) => other,
            (_, 0) => self,
            _ => {
                let offset = self.offset.min(other.offset);
                Self { offset, size: self.end().max(other.end()) - offset, ..self }
            }
        }
    }

    /// As little of a binding's span as can stand for it where only `touched` is touched: the elements that hold those
    /// bytes, if the variable is an array and nothing else.
    pub fn clipped(self, binding: &BindingInfo, touched: Self) -> Self {
        let stride = u64::from(binding.stride);
        if binding.min_size > 0 {
            return self;
        }
        let [first, end] = [touched.offset, touched.end()].map(|at| at.clamp(self.offset, self.end()) - self.offset);
        Self {
            offset: self.offset + first / stride * stride,
            size: (end.div_ceil(stride) - first / stride) * stride,
            ..self
        }
    }

    pub fn end(self) -> u64 {
        self.offset + self.size
    }
}

/// What one binding refers to, cut down to the bytes that its variable covers.
#[derive(Clone, Debug)]
pub enum Source {
    Buffer(Span),
    /// Bytes of [`Recording::inline`].
    Inline(Range<usize>),
    /// A view of the image that is one of the recording's buffers. It has no bytes of its own.
    Texture(u32, TextureView),
}

/// Bytes of [`Recording::labels`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Text {
    start: u32,
    end: u32,
}

/// Whether a step runs: always, never, or as one of [`Recording::switches`] says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct When(u32);

impl When {
    pub const ALWAYS: Self = Self(0);
    pub const NEVER: Self = Self(u32::MAX);

    pub fn switch(self) -> Option<usize> {
        (self != Self::ALWAYS && self != Self::NEVER).then(|| self.0 as usize - 1)
    }
}

/// Is on while the first count of a parameter is above `turn`, and `also` holds.
#[derive(Clone, Copy, Debug)]
pub struct Switch {
    /// The buffer that stands for the parameter.
    pub parameter: u32,
    pub turn: u32,
    /// The most that the count may be.
    pub most: u32,
    pub also: When,
}

#[derive(Clone, Debug)]
pub struct Dispatch {
    /// An index into [`Recording::kernels`].
    pub kernel: u32,
    /// The counts, or with `indirect` their upper bound.
    pub groups: [u32; 3],
    /// Where its sources start in [`Recording::sources`]: one for each of the kernel's bindings.
    pub sources: usize,
    pub indirect: Option<Span>,
    /// The buffer that stands for a parameter, if one gives `groups` anew for each run. They are then its bound.
    pub counts: Option<u32>,
    pub when: When,
    /// Bit n says that binding n is *open*: it was given the rest of its buffer, however large that may become.
    pub open: u64,
    /// Bit n says that the pool's device n may run it, and that it can also bind its ranges whole.
    pub devices: u64,
    pub bindable: u64,
    /// Whether it is to be kept out of fusion.
    pub alone: bool,
    /// What messages call it, and what they call its kernel's source.
    pub label: Text,
    pub source: Text,
    /// Its place among [`Recording::notes`], from 1 up, or 0.
    pub note: u32,
}

/// Cuts a read down to as many elements of `stride` bytes as a word says.
#[derive(Clone, Copy, Debug)]
pub struct Count {
    pub word: Span,
    pub stride: u32,
}

#[derive(Clone, Debug)]
pub enum Step {
    Dispatch(Dispatch),
    Copy {
        to: Span,
        from: Span,
        when: When,
    },
    Fill {
        to: Span,
        word: u32,
        when: When,
        /// As in [`Dispatch::open`].
        is_open: bool,
    },
    Read {
        from: Span,
        slot: u32,
        count: Option<Count>,
    },
    /// Runs `body`, which has no reads, up to `most` times while the word at `condition` is not zero.
    Repeat {
        body: Vec<Step>,
        most: u32,
        condition: Span,
        label: Text,
        when: When,
    },
}

impl Step {
    pub fn copy(to: Span, from: Span) -> Self {
        Self::Copy { to, from, when: When::ALWAYS }
    }

    pub fn fill(to: Span, word: u32) -> Self {
        Self::Fill { to, word, when: When::ALWAYS, is_open: false }
    }

    #[inline]
    pub fn when(&self) -> When {
        match *self {
            Self::Dispatch(Dispatch { when, .. })
            | Self::Copy { when, .. }
            | Self::Fill { when, .. }
            | Self::Repeat { when, .. } => when,
            Self::Read { .. } => When::ALWAYS,
        }
    }

    /// A read always runs.
    pub fn set_when(&mut self, new: When) {
        match self {
            Self::Dispatch(Dispatch { when, .. })
            | Self::Copy { when, .. }
            | Self::Fill { when, .. }
            | Self::Repeat { when, .. } => *when = new,
            Self::Read { .. } => {}
        }
    }

    /// Copies some steps, unless memory runs out.
    pub fn copies(steps: &[Self]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        all.room_for(steps.len(), COPY)?;
        for step in steps {
            all.push(match *step {
                Self::Repeat { ref body, most, condition, label, when } => {
                    Self::Repeat { body: Self::copies(body)?, most, condition, label, when }
                }
                _ => step.clone(),
            });
        }
        Ok(all)
    }

    /// Calls `visit` with each dispatch in it, and the most times that it runs.
    pub fn visit_dispatches(&self, times: f64, visit: &mut dyn FnMut(&Dispatch, f64)) {
        match self {
            Self::Dispatch(dispatch) => visit(dispatch, times),
            Self::Repeat { body, most, .. } => {
                body.iter().for_each(|step| step.visit_dispatches(times * f64::from(*most), visit))
            }
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct BufferFacts {
    pub size: u64,
    /// The devices that it may be on, as bits.
    pub devices: u64,
    /// Whether it is zero at the start of each run, and not kept.
    pub scratch: bool,
    /// Whether it is an image's array of texels, and its layout if devices keep those in an order of their own.
    pub is_image: bool,
    pub image: Option<ImageLayout>,
    /// Whether it stands for a parameter. It has no memory then, and a range that takes its place overlaps no other
    /// buffer of the frame where either is written.
    pub is_parameter: bool,
    /// Whether that range may be smaller.
    pub may_shrink: bool,
}

#[derive(Debug, Default)]
pub struct Recording {
    pub steps: Vec<Step>,
    pub kernels: Vec<KernelRef>,
    pub sources: Vec<Source>,
    pub inline: Vec<u8>,
    pub labels: String,
    /// What the recorder wants kept about some dispatches. The planner does not look into it.
    pub notes: Vec<Arc<dyn Any + Send + Sync>>,
    pub buffers: Vec<BufferFacts>,
    pub switches: Vec<Switch>,
    /// The number of reads.
    pub slots: u32,
}

impl Recording {
    /// Copies it, unless memory runs out.
    pub fn copy(&self) -> Result<Self> {
        let mut labels = String::new();
        labels.room_for(self.labels.len(), COPY)?;
        Ok(Self {
            steps: Step::copies(&self.steps)?,
            kernels: try_list_of(self.kernels.iter().cloned(), COPY)?,
            sources: try_list_of(self.sources.iter().cloned(), COPY)?,
            inline: try_list_of(self.inline.iter().copied(), COPY)?,
            labels: labels + &self.labels,
            notes: try_list_of(self.notes.iter().cloned(), COPY)?,
            buffers: try_list_of(self.buffers.iter().copied(), COPY)?,
            switches: try_list_of(self.switches.iter().copied(), COPY)?,
            slots: self.slots,
        })
    }

    pub fn has_parameters(&self) -> bool {
        self.buffers.iter().any(|buffer| buffer.is_parameter)
    }

    pub fn add_switch(&mut self, switch: Switch) -> When {
        self.switches.push(switch);
        When(self.switches.len() as u32)
    }

    /// The switches that must all be on for a step to run.
    #[inline]
    pub fn switches_of(&self, when: When) -> impl Iterator<Item = &Switch> {
        let find = |when: When| when.switch().map(|number| &self.switches[number]);
        std::iter::successors(find(when), move |switch| find(switch.also))
    }

    #[inline]
    pub fn label(&self, text: Text) -> &str {
        &self.labels[text.start as usize..text.end as usize]
    }

    pub fn add_label(&mut self, label: &str) -> Text {
        let start = self.labels.len() as u32;
        self.labels.push_str(label);
        Text { start, end: self.labels.len() as u32 }
    }

    #[inline]
    pub fn sources_of(&self, dispatch: &Dispatch) -> &[Source] {
        &self.sources[dispatch.sources..][..self.kernels[dispatch.kernel as usize].bindings.len()]
    }

    pub fn note<T: Any>(&self, dispatch: &Dispatch) -> Option<&T> {
        self.notes[dispatch.note.checked_sub(1)? as usize].downcast_ref()
    }

    /// Calls `visit` with each range that a step names, and whether the step may write it.
    pub fn visit_spans(&self, step: &Step, visit: &mut impl FnMut(Span, bool)) {
        match *step {
            Step::Dispatch(ref dispatch) => {
                let bindings = &self.kernels[dispatch.kernel as usize].bindings;
                for (source, binding) in self.sources_of(dispatch).iter().zip(bindings) {
                    if let Source::Buffer(span) = source {
                        visit(*span, binding.writes);
                    }
                }
                dispatch.indirect.into_iter().for_each(|counts| visit(counts, false));
            }
            Step::Copy { to, from, .. } => {
                visit(from, false);
                visit(to, true);
            }
            Step::Fill { to, .. } => visit(to, true),
            Step::Read { from, count, .. } => {
                visit(from, false);
                count.into_iter().for_each(|count| visit(count.word, false));
            }
            Step::Repeat { ref body, condition, .. } => {
                visit(condition, false);
                body.iter().for_each(|step| self.visit_spans(step, visit));
            }
        }
    }

    /// Takes in what another recording refers to, and makes copies of its `steps` refer to that. `buffers` and
    /// `kernels` have this one's number for each of the other's.
    pub fn adopt(&mut self, other: &Self, steps: &mut [Step], buffers: &[u32], kernels: &[u32]) {
        let (sources, inline, labels) = (self.sources.len(), self.inline.len(), self.add_label(&other.labels).start);
        let renumber = |span: Span| Span { buffer: buffers[span.buffer as usize], ..span };
        let shift = |text: Text| Text { start: labels + text.start, end: labels + text.end };
        let switches = self.switches.len() as u32;
        let moved = |when: When| when.switch().map_or(when, |_| When(switches + when.0));
        let switch = |it: &Switch| Switch { parameter: buffers[it.parameter as usize], also: moved(it.also), ..*it };
        self.switches.extend(other.switches.iter().map(switch));
        let notes = self.notes.len() as u32;
        self.notes.extend_from_slice(&other.notes);
        self.inline.extend_from_slice(&other.inline);
        self.sources.extend(other.sources.iter().map(|source| match source {
            Source::Buffer(span) => Source::Buffer(renumber(*span)),
            Source::Inline(bytes) => Source::Inline(inline + bytes.start..inline + bytes.end),
            Source::Texture(image, view) => Source::Texture(buffers[*image as usize], *view),
        }));
        let mut left = vec![steps.iter_mut()];
        while let Some(innermost) = left.last_mut() {
            let mut step = innermost.next();
            step.iter_mut().for_each(|step| step.set_when(moved(step.when())));
            match step {
                None => _ = left.pop(),
                Some(Step::Dispatch(it)) => {
                    (it.kernel, it.sources) = (kernels[it.kernel as usize], sources + it.sources);
                    it.counts = it.counts.map(|parameter| buffers[parameter as usize]);
                    it.note += if it.note > 0 { notes } else { 0 };
                    (it.indirect, it.label, it.source) = (it.indirect.map(renumber), shift(it.label), shift(it.source));
                }
                Some(Step::Copy { to, from, .. }) => (*to, *from) = (renumber(*to), renumber(*from)),
                Some(Step::Fill { to, .. }) => *to = renumber(*to),
                Some(Step::Read { .. }) => unreachable!("a repeated body has no reads"),
                Some(Step::Repeat { body, condition, label, .. }) => {
                    (*condition, *label) = (renumber(*condition), shift(*label));
                    left.push(body.iter_mut());
                }
            }
        }
    }

    /// For each buffer, the last step that may write it.
    pub fn last_writers(&self) -> Vec<Option<u32>> {
        let mut last = vec![None; self.buffers.len()];
        for (index, step) in (0..).zip(&self.steps).filter(|(_, step)| step.when() != When::NEVER) {
            self.visit_spans(step, &mut |span, writes| {
                if writes {
                    last[span.buffer as usize] = Some(index);
                }
            });
        }
        last
    }
}

/// The number of workgroups in a grid.
#[inline]
pub fn volume([x, y, z]: [u32; 3]) -> u64 {
    (u64::from(x) * u64::from(y)).saturating_mul(z.into())
}
