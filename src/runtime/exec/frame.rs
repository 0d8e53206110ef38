//! What a plan is made from, whichever devices run it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use super::assumptions::Assumptions;
use super::restless::Restless;
use crate::error::{Error, Result};
use crate::plan::{
    Assumption, Job, NamedSteps, PlanOptions, Portion, Recording, Size, Span, Step, When, drop_unobservable, listed,
};
use crate::runtime::device::{Diagnostics, Level, Loaded};
use crate::runtime::named::Named;
use crate::runtime::residency::Storage;

/// A recording, with the live objects that it names.
pub struct Frame {
    /// The name of its plan.
    pub label: Arc<str>,
    pub recording: Arc<Recording>,
    pub buffers: Vec<Arc<Storage>>,
    /// For each of them, the last step that may write it.
    writers: Vec<Option<u32>>,
    /// Those of the recording. They are held so that their programs stay in the pool.
    pub kernels: Vec<Arc<Loaded>>,
    pub options: PlanOptions,
    /// The steps that were not dropped, rising.
    pub running: Vec<u32>,
    pub result_sizes: Arc<Vec<u64>>,
    /// Whether its last run took a fallback.
    is_falling_back: AtomicBool,
    /// For each parameter that is a range, the number of its stand-in and the buffer that it is planned for.
    pub homes: Vec<(u32, Weak<Storage>)>,
    /// For each one whose bytes are in one of the buffers: that, their offset and its stand-in, rising.
    names: Vec<(u32, u64, Arc<Storage>)>,
    /// The words of those that schedules are not to rely on.
    pub restless: Restless,
    /// Whether the log has been told of a fallback for one of those.
    has_told: AtomicBool,
    /// If the recording has notes, which name buffers as they were recorded: each stand-in, and what has taken its place.
    replaced: Vec<(Arc<Storage>, Span)>,
}

impl Frame {
    pub fn new(
        label: &str,
        recording: Arc<Recording>,
        buffers: Vec<Arc<Storage>>,
        kernels: Vec<Arc<Loaded>>,
        options: PlanOptions,
    ) -> Result<Self> {
        Job::Placing.require_memory(Size::of_recording(&recording))?;
        let mut running = Vec::from_iter(0..recording.steps.len() as u32);
        running.retain(|&step| recording.steps[step as usize].when() != When::NEVER);
        if !options.no_fusion {
            drop_unobservable(&recording, &mut running);
        }
        let size = |step: &Step| if let Step::Read { from, .. } = step { Some(from.size) } else { None };
        let mut result_sizes = Vec::with_capacity(recording.slots as usize);
        result_sizes.extend(recording.steps.iter().filter_map(size).take(recording.slots as usize));
        Ok(Self {
            label: label.into(),
            writers: recording.last_writers(),
            recording,
            buffers,
            kernels,
            options,
            running,
            result_sizes: Arc::new(result_sizes),
            is_falling_back: false.into(),
            homes: Vec::new(),
            names: Vec::new(),
            restless: Restless::default(),
            has_told: false.into(),
            replaced: Vec::new(),
        })
    }

    pub fn with_parameters(
        self,
        homes: Vec<(u32, Weak<Storage>)>,
        names: Vec<(u32, u64, Arc<Storage>)>,
        replaced: Vec<(Arc<Storage>, Span)>,
    ) -> Self {
        Self { homes, names, replaced, ..self }
    }

    /// The buffer, the offset and the size that a buffer of one of the recording's notes has come to.
    pub fn place_of(&self, recorded: &Arc<Storage>) -> (Arc<Storage>, u64, u64) {
        match self.replaced.iter().find(|it| Arc::ptr_eq(&it.0, recorded)) {
            Some((_, span)) => (self.buffers[span.buffer as usize].clone(), span.offset, span.size),
            None => (recorded.current(), 0, recorded.current().size),
        }
    }

    /// A frame that copies the first bytes of one buffer of each pair to the other, as many as both have in whole words.
    /// Buffers 2n and 2n + 1 are a pair, and `to` is 0 or 1.
    pub fn copying(buffers: &[Arc<Storage>], to: u32) -> Result<Arc<Self>> {
        let copy = |pair: u32| {
            let size = buffers[pair as usize..][..2].iter().fold(u64::MAX, |least, it| least.min(it.words().end));
            let span = |buffer: u32| Span { buffer, offset: 0, size };
            Step::copy(span(pair + to), span(pair + 1 - to))
        };
        let recording = Recording {
            steps: (0..buffers.len() as u32).step_by(2).map(copy).collect(),
            buffers: buffers.iter().map(|storage| storage.facts()).collect(),
            ..Recording::default()
        };
        let options = PlanOptions { no_fusion: true, frozen: true, ..PlanOptions::default() };
        Self::new("", Arc::new(recording), buffers.to_vec(), Vec::new(), options).map(Arc::new)
    }

    pub fn last_writer(&self, buffer: u32) -> Option<u32> {
        self.writers[buffer as usize]
    }

    /// The same frame on other buffers, which have the same sizes and pins.
    pub fn on_buffers(&self, buffers: Vec<Arc<Storage>>) -> Result<Arc<Self>> {
        Self::new(&self.label, self.recording.clone(), buffers, self.kernels.clone(), self.options).map(Arc::new)
    }

    pub fn name(&self) -> Named<'_> {
        Named("plan", &self.label)
    }

    /// A word of a buffer as the host left it, if that is known and the frame does not write the buffer.
    pub fn host_word(&self, buffer: u32, offset: u64) -> Option<u32> {
        self.writers[buffer as usize].is_none().then(|| self.buffers[buffer as usize].host_copy.word(offset))?
    }

    /// The parameter whose bytes are at an offset of a buffer, with their start.
    fn parameter_at(&self, buffer: u32, offset: u64) -> Option<(u64, &Arc<Storage>)> {
        let (own, start, stand_in) = self.names[..self.names.partition_point(|it| it.1 <= offset)].last()?;
        (*own == buffer).then_some((*start, stand_in))
    }

    pub fn is_restless(&self, buffer: u32, offset: u64) -> bool {
        self.parameter_at(buffer, offset).is_some_and(|(start, it)| self.restless.contains(it.size, offset - start))
    }

    pub fn is_falling_back(&self) -> bool {
        self.is_falling_back.load(Ordering::Relaxed)
    }

    /// The numbers of the buffers that other code shares and that it does not write.
    pub fn shared_inputs(&self) -> impl Iterator<Item = u32> {
        (0..)
            .zip(&self.buffers)
            .filter(|&(number, it)| it.is_shared && self.writers[number as usize].is_none())
            .map(|it| it.0)
    }

    /// The buffers that it may write and that are kept, with their numbers.
    pub fn written(&self) -> impl Iterator<Item = (usize, &Arc<Storage>)> {
        self.buffers.iter().enumerate().filter(|&(buffer, storage)| self.writers[buffer].is_some() && !storage.scratch)
    }

    /// To be called once it has been planned: drops the host's copies that its runs would outdate, or had no use for.
    pub fn forget_host_copies(&self) {
        self.written().for_each(|(_, storage)| storage.host_copy.forget());
        self.buffers.iter().for_each(|storage| storage.host_copy.forget_unless_asked_for());
    }

    /// Puts the first few of some steps in front of an error, since programs and devices know nothing of steps.
    pub fn blame<S: IntoIterator<Item = u32>>(&self, steps: impl FnOnce() -> S, fault: Error) -> Error {
        // The fault may be that memory has run out.
        let checked = Job::Searching.require_memory(Size::of_recording(&self.recording));
        match checked.map(|()| listed(NamedSteps::of(&self.recording, steps()))) {
            Ok(names) if !names.is_empty() => fault.at(names),
            _ => fault,
        }
    }

    /// Tells the log if a run that has just started takes a fallback and the one before did not, or the other way
    /// round. A run that takes one has some `broken` assumptions.
    pub fn log_fallback(&self, diagnostics: &Diagnostics, broken: Option<&Assumptions>) {
        if self.is_falling_back.swap(broken.is_some(), Ordering::Relaxed) == broken.is_some() {
            return;
        }
        let (name, has_told) = (self.name(), self.has_told.load(Ordering::Relaxed));
        let Some(assumptions) = broken else {
            if !has_told {
                diagnostics.log(Level::Info, format_args!("{name} takes its usual schedule again"));
            }
            return;
        };
        let first = assumptions.first_broken(|buffer, offset| self.host_word(buffer, offset));
        let parameter = first.and_then(|it| self.parameter_at(it.buffer, it.offset));
        // A parameter is meant to change, and may go to and fro.
        if parameter.is_some() && self.has_told.swap(true, Ordering::Relaxed) {
            return;
        }
        let cause = |&Assumption { buffer, offset, least, most }: &Assumption| {
            let (start, owner) = parameter.unwrap_or((0, &self.buffers[buffer as usize]));
            let word = format!("the word at offset {} of {owner}", offset - start);
            let planned = if least == most { least.to_string() } else { format!("{least} to {most}") };
            match self.host_word(buffer, offset) {
                Some(value) => format!("{word} is {value}, and the usual one was planned for {planned}"),
                None => format!("{word} is no longer known on the host, as when another plan writes that buffer"),
            }
        };
        let cause = first.map_or_else(|| "a word has changed since planning".into(), cause);
        let next = match parameter {
            Some(_) if !self.options.no_compile => {
                "it is planned again in the background, without relying on that word"
            }
            _ => "plan it again if that is to stay",
        };
        diagnostics.log(Level::Warning, format_args!("{name} takes its fallback schedule, because {cause}; {next}"));
    }
}

/// The steps that one executable runs: all of a frame, or a subgraph of it. It holds no device memory of its own.
#[derive(Clone)]
pub struct Workload {
    pub frame: Arc<Frame>,
    /// Tells it from the other workloads of its plan.
    pub number: usize,
    pub portions: Vec<Portion>,
    /// For each buffer that it names, the bytes that must be resident.
    pub resident: Vec<Span>,
}

impl Workload {
    /// All that a frame runs, on whole buffers.
    pub fn whole(frame: Arc<Frame>) -> Arc<Self> {
        let portions = Vec::from_iter(frame.running.iter().map(|&step| Portion { step, piece: None }));
        let mut resident = Vec::with_capacity(frame.buffers.len());
        let kept = (0..)
            .zip(&frame.recording.buffers)
            .filter(|(_, it)| !it.scratch && !it.is_parameter && !portions.is_empty());
        resident.extend(kept.map(|(buffer, facts)| Span { buffer, offset: 0, size: facts.size }));
        Arc::new(Self { frame, number: 0, portions, resident })
    }

    /// The same steps of a frame that [`Frame::on_buffers`] gave.
    pub fn in_frame(&self, frame: &Arc<Frame>) -> Arc<Self> {
        Arc::new(Self { frame: frame.clone(), ..self.clone() })
    }

    /// The step of each of its portions.
    pub fn steps(&self) -> impl Iterator<Item = u32> {
        self.portions.iter().map(|portion| portion.step)
    }

    /// Puts its steps in front of an error.
    pub fn blame(&self, fault: Error) -> Error {
        self.frame.blame(|| self.steps(), fault)
    }
}
