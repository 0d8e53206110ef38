//! A frame as its user recorded it. Every step in it has been checked.

use std::ops::Range;
use std::sync::Arc;

use crate::kernel::{BindingInfo, KernelRef};

/// The workgroups that an indirect dispatch is guessed to have, unless its bound is lower.
pub const ASSUMED_GROUPS: u64 = 256;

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
    /// Bit n says that the pool's device n may run it, and that it can also bind its ranges whole.
    pub devices: u64,
    pub bindable: u64,
    /// Whether it is to be kept out of fusion.
    pub alone: bool,
    /// What messages call it, and what they call its kernel's source.
    pub label: Arc<str>,
    pub source: Arc<str>,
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
    },
    Fill {
        to: Span,
        word: u32,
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
        label: Arc<str>,
    },
}

impl Step {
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

#[derive(Clone, Copy, Debug)]
pub struct BufferFacts {
    pub size: u64,
    /// The devices that it may be on, as bits.
    pub devices: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Recording {
    pub steps: Vec<Step>,
    pub kernels: Vec<KernelRef>,
    pub sources: Vec<Source>,
    pub inline: Vec<u8>,
    pub buffers: Vec<BufferFacts>,
    /// The number of reads.
    pub slots: u32,
}

impl Recording {
    pub fn sources_of(&self, dispatch: &Dispatch) -> &[Source] {
        &self.sources[dispatch.sources..][..self.kernels[dispatch.kernel as usize].bindings.len()]
    }

    /// Calls `visit` with each range that a step names, and whether the step may write it.
    pub fn visit_spans(&self, step: &Step, visit: &mut dyn FnMut(Span, bool)) {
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
            Step::Copy { to, from } => {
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

    /// Takes in what the steps of another recording refer to, and gives those steps as they are in this one. `buffers`
    /// and `kernels` have this one's number for each of the other's.
    pub fn adopt(&mut self, other: Self, buffers: &[u32], kernels: &[u32]) -> Vec<Step> {
        let (sources, inline, mut steps) = (self.sources.len(), self.inline.len(), other.steps);
        let renumber = |span: &mut Span| span.buffer = buffers[span.buffer as usize];
        self.inline.extend(other.inline);
        self.sources.extend(other.sources);
        for source in &mut self.sources[sources..] {
            match source {
                Source::Buffer(span) => renumber(span),
                Source::Inline(bytes) => *bytes = inline + bytes.start..inline + bytes.end,
            }
        }
        let mut left: Vec<&mut Step> = steps.iter_mut().collect();
        while let Some(step) = left.pop() {
            match step {
                Step::Dispatch(dispatch) => {
                    (dispatch.kernel, dispatch.sources) =
                        (kernels[dispatch.kernel as usize], sources + dispatch.sources);
                    dispatch.indirect.iter_mut().for_each(renumber);
                }
                Step::Copy { to, from } => [to, from].into_iter().for_each(renumber),
                Step::Fill { to, .. } => renumber(to),
                Step::Read { .. } => unreachable!("a repeated body has no reads"),
                Step::Repeat { body, condition, .. } => {
                    renumber(condition);
                    left.extend(body);
                }
            }
        }
        steps
    }

    /// For each buffer, the last step that may write it.
    pub fn last_writers(&self) -> Vec<Option<u32>> {
        let mut last = vec![None; self.buffers.len()];
        for (index, step) in (0..).zip(&self.steps) {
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
pub fn volume(groups: [u32; 3]) -> u64 {
    groups.iter().fold(1, |product: u64, &side| product.saturating_mul(side.into()))
}
