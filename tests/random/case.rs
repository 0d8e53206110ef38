//! A test case as plain data: buffers, the steps of a graph, and what the host does before each frame.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::ops::Range;
use std::rc::Rc;

use crate::language::Kernel;

/// Whole words of a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub buffer: usize,
    pub start: usize,
    pub length: usize,
}

impl Span {
    pub fn words(self) -> Range<usize> {
        self.start..self.start + self.length
    }

    pub fn bytes(self) -> Range<usize> {
        4 * self.start..4 * (self.start + self.length)
    }

    pub fn part(self, skip: usize, length: usize) -> Self {
        Self { buffer: self.buffer, start: self.start + skip, length }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.buffer == other.buffer && self.start.max(other.start) < self.words().end.min(other.words().end)
    }
}

#[derive(Clone)]
pub enum Source {
    Span(Span),
    Inline(Vec<u32>),
}

/// A kernel, with a label and its WGSL.
pub struct Program {
    pub label: String,
    pub kernel: Kernel,
    pub wgsl: String,
}

/// What it takes to run a kernel, and to print it.
pub trait Shader {
    fn label(&self) -> &str;
    fn wgsl(&self) -> &str;
    fn binding_names(&self) -> Vec<&str>;
}

impl Shader for Rc<Program> {
    fn label(&self) -> &str {
        &self.label
    }

    fn wgsl(&self) -> &str {
        &self.wgsl
    }

    fn binding_names(&self) -> Vec<&str> {
        self.kernel.bindings().map(|variable| &*variable.name).collect()
    }
}

#[derive(Clone)]
pub struct Dispatch<P = Rc<Program>> {
    pub program: P,
    /// One for each of [`Shader::binding_names`].
    pub sources: Vec<Source>,
    pub groups: [u32; 3],
    pub indirect: Option<Span>,
}

#[derive(Clone)]
pub enum Step<P = Rc<Program>> {
    Dispatch(Dispatch<P>),
    Copy { to: Span, from: Span },
    Fill { to: Span, word: u32 },
    Read { buffer: usize, bytes: Range<usize> },
}

/// Some of a case's steps, none of them a read, that run up to `most` times while a word is not zero.
#[derive(Clone)]
pub struct Repeat {
    pub steps: Range<usize>,
    pub most: u32,
    pub condition: Span,
}

#[derive(Debug)]
pub struct HostWrite {
    pub buffer: usize,
    pub offset: usize,
    pub bytes: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Frame {
    /// Writes made by calls of their own, before the submission.
    pub before: Vec<HostWrite>,
    /// Writes that go with the submission.
    pub with: Vec<HostWrite>,
    /// Whether the host waits for the frame before it goes on.
    pub wait: bool,
    /// Whether it runs with telemetry, and so with programs that count their invocations.
    pub measure: bool,
}

pub struct Case<P = Rc<Program>> {
    pub buffers: Vec<Vec<u32>>,
    /// For each buffer, whether it is scratch: zero when a frame starts, and out of the host's reach.
    pub scratch: Vec<bool>,
    pub steps: Vec<Step<P>>,
    /// Each lies inside the one before.
    pub repeats: Vec<Repeat>,
    pub frames: Vec<Frame>,
}

/// What the host can see of a case.
pub struct Outcome {
    /// For each frame, the bytes in each slot.
    pub reads: Vec<Vec<Vec<u8>>>,
    /// The buffers after the last frame, with no words for those that are scratch.
    pub buffers: Vec<Vec<u32>>,
}

impl Display for Span {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "b{}[{:?}]", self.buffer, self.words())
    }
}

impl<P: Shader> Display for Case<P> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (mut programs, mut slots) = (BTreeMap::new(), 0..);
        writeln!(f, "words in the buffers: {:?}", self.buffers.iter().map(Vec::len).collect::<Vec<_>>())?;
        writeln!(f, "scratch: {:?}", Vec::from_iter((0..self.buffers.len()).filter(|&it| self.scratch[it])))?;
        for (number, step) in self.steps.iter().enumerate() {
            write!(f, "step {number}: ")?;
            match step {
                Step::Copy { to, from } => write!(f, "copy {from} to {to}")?,
                Step::Fill { to, word } => write!(f, "fill {to} with {word}")?,
                Step::Read { buffer, bytes } => {
                    write!(f, "read bytes {bytes:?} of b{buffer} into slot {}", slots.next().unwrap())?;
                }
                Step::Dispatch(Dispatch { program, sources, groups, indirect }) => {
                    programs.insert(program.label(), program.wgsl());
                    write!(f, "{} over {groups:?}", program.label())?;
                    if let Some(counts) = indirect {
                        write!(f, ", indirect {counts}")?;
                    }
                    for (name, source) in program.binding_names().into_iter().zip(sources) {
                        write!(f, ", {name} = ")?;
                        match source {
                            Source::Inline(words) => write!(f, "inline {words:?}")?,
                            Source::Span(span) if name == "params" => {
                                write!(f, "{span} (at first {:?})", &self.buffers[span.buffer][span.words()])?;
                            }
                            Source::Span(span) => write!(f, "{span}")?,
                        }
                    }
                }
            }
            writeln!(f)?;
        }
        for Repeat { steps, most, condition } in &self.repeats {
            writeln!(f, "steps {steps:?} run up to {most} times, while {condition} is not zero")?;
        }
        for (number, frame) in self.frames.iter().enumerate() {
            writeln!(f, "frame {number}: {frame:?}")?;
        }
        programs.iter().try_for_each(|(label, wgsl)| write!(f, "\n// {label}\n{wgsl}"))
    }
}
