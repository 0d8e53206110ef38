//! Makes a recording anew, with other ranges in the place of its buffers, other kernels, or the counts of parameters.
//!
//! That serves a buffer that has been resized, a kernel that has been replaced, and the values of parameters. The steps keep
//! their numbers, and are checked again as far as the change bears on them.

use std::fmt::Display;

use rustc_hash::FxHashMap;

use super::host_memory::{Job, Size};
use super::names::Name;
use super::recording::{BufferFacts, Count, Dispatch, Recording, Source, Span, Step, Switch, When};
use crate::error::{Error, Result, bail, error};
use crate::kernel::{BindingInfo, KernelRef};

/// The most elements in a run-time-sized array. Beyond it, a negative `i32` index could pass for a valid one.
pub const MAX_ELEMENTS: u64 = 1 << 31;

/// What one use of a buffer asks of a range that takes the buffer's place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Need {
    /// Where the use starts in the buffer, and the bytes that the buffer must have.
    offset: u64,
    pub least: u64,
    pub alignment: u32,
    /// For an open use, what its size must be a multiple of.
    multiple: u32,
}

impl Need {
    fn of_words(span: Span, is_open: bool) -> Self {
        let least = if is_open { span.offset } else { span.end() };
        Self { offset: span.offset, least, alignment: 4, multiple: if is_open { 4 } else { 1 } }
    }

    fn of_binding(binding: &BindingInfo, span: Span, is_open: bool) -> Self {
        let least = if is_open { span.offset + binding.min_size } else { span.end() };
        let multiple = if is_open && binding.needs_whole_elements { binding.stride } else { 1 };
        Self { offset: span.offset, least, alignment: binding.alignment, multiple }
    }

    /// A read may start at any byte, but the words that hold it must be those of the range.
    fn of_read(span: Span) -> Self {
        Self { offset: 0, ..Self::of_words(span, false) }
    }

    /// Whether a range that meets this one meets another too.
    pub fn covers(self, other: Self) -> bool {
        self.least >= other.least
            && self.alignment >= other.alignment
            && (other.multiple == 1 || (self.offset, self.multiple) == (other.offset, other.multiple))
    }

    /// Refuses the `size` bytes at `offset` of something that has a `name`.
    #[inline]
    pub fn check(self, name: impl Display, offset: u64, size: u64) -> Result<()> {
        let Self { least, alignment, multiple, .. } = self;
        if size < least {
            bail!(
                Range,
                "it needs {least} bytes of {name}, which has {size}; give that more, or record the graph again"
            );
        } else if (offset + self.offset) & u64::from(alignment - 1) != 0 {
            let start = offset + self.offset;
            bail!(Range, "it would start at offset {start} for {name}, and needs a multiple of {alignment}; move it");
        } else if multiple > 1 && !(size - self.offset).is_multiple_of(multiple.into()) {
            let rest = size - self.offset;
            bail!(Range, "it would have {rest} bytes of {name}, and needs a multiple of {multiple}; round the size up");
        }
        Ok(())
    }
}

fn is_open(dispatch: &Dispatch, binding: usize) -> bool {
    dispatch.open.unbounded_shr(binding as u32) & 1 == 1
}

/// Calls `visit` with each range that a step names, what that needs, and whether it may be written. A repeat's body is left out.
pub fn visit_needs(recording: &Recording, step: &Step, visit: &mut dyn FnMut(Span, Need, bool)) {
    let mut words = |span, is_open, writes| visit(span, Need::of_words(span, is_open), writes);
    match *step {
        Step::Dispatch(ref dispatch) => {
            dispatch.indirect.into_iter().for_each(|counts| words(counts, false, false));
            let bindings = &recording.kernels[dispatch.kernel as usize].bindings;
            for (index, (source, binding)) in recording.sources_of(dispatch).iter().zip(bindings).enumerate() {
                if let Source::Buffer(span) = *source {
                    visit(span, Need::of_binding(binding, span, is_open(dispatch, index)), binding.writes);
                }
            }
        }
        Step::Copy { to, from, .. } => [(to, true), (from, false)].into_iter().for_each(|it| words(it.0, false, it.1)),
        Step::Fill { to, is_open, .. } => words(to, is_open, true),
        Step::Repeat { condition, .. } => words(condition, false, false),
        Step::Read { from, count, .. } => {
            count.into_iter().for_each(|count| words(count.word, false, false));
            visit(from, Need::of_read(from), false);
        }
    }
}

/// A step that cannot be as a substitution would have it.
pub struct Misfit {
    pub fault: Error,
    /// Its switch, and those of the repeats that it is inside.
    pub switches: Vec<When>,
}

impl From<Error> for Misfit {
    fn from(fault: Error) -> Self {
        Self { fault, switches: Vec::new() }
    }
}

/// What becomes of a parameter that has counts.
pub enum Counts {
    Fixed([u32; 3]),
    /// It stays a parameter, for which this one of the new buffers stands.
    Vary(u32),
}

/// The lists and the functions go by the numbers of the old recording.
pub struct Substitution<'a> {
    /// The range of the new recording's buffers that takes the place of each.
    pub places: &'a [Span],
    pub name: &'a dyn Fn(u32) -> String,
    pub counts: &'a dyn Fn(u32) -> Counts,
    /// Each with the devices that can run it, as bits.
    pub kernels: &'a [(KernelRef, u64)],
    /// The devices that can bind so many bytes at an offset, and whether a dispatch may be cut into pieces if none can.
    pub able_to_bind: &'a dyn Fn(u64, u64) -> u64,
    pub may_split: bool,
}

struct Rewriter<'a> {
    with: &'a Substitution<'a>,
    old: &'a Recording,
    new: Recording,
    /// What each of the old switches has become.
    switches: Vec<When>,
}

impl Substitution<'_> {
    /// A recording like `old` that has these `buffers`.
    pub fn apply(&self, old: &Recording, buffers: Vec<BufferFacts>) -> std::result::Result<Recording, Misfit> {
        Job::Placing.require_memory(Size { bytes: old.inline.len(), ..Size::of_recording(old) })?;
        let (kernels, inline) = (self.kernels.iter().map(|it| it.0.clone()).collect(), old.inline.clone());
        let new = Recording {
            kernels,
            inline,
            labels: old.labels.clone(),
            notes: old.notes.clone(),
            buffers,
            slots: old.slots,
            ..Recording::default()
        };
        let mut rewriter = Rewriter { with: self, old, new, switches: Vec::new() };
        rewriter.add_switches();
        for (number, step) in old.steps.iter().enumerate() {
            let step = rewriter.step(step).map_err(|it| Misfit {
                fault: it.fault.at(format_args!("step {number} ({})", Name::of(old, step))),
                ..it
            })?;
            rewriter.new.steps.push(step);
        }
        Ok(rewriter.new)
    }
}

impl Rewriter<'_> {
    fn when(&self, old: When) -> When {
        old.switch().map_or(old, |number| self.switches[number])
    }

    fn add_switches(&mut self) {
        // Turns that both run for good have the same switch, and so can fuse.
        let mut known = FxHashMap::default();
        for &Switch { parameter, turn, most, also } in &self.old.switches {
            let also = self.when(also);
            self.switches.push(match (self.with.counts)(parameter) {
                Counts::Fixed([count, ..]) if count > turn => also,
                Counts::Vary(parameter) if also != When::NEVER => *known
                    .entry((parameter, turn, most, also))
                    .or_insert_with(|| self.new.add_switch(Switch { parameter, turn, most, also })),
                _ => When::NEVER,
            });
        }
    }

    /// Where a use of a buffer goes. An open one takes all that is left there.
    fn span(&self, span: Span, need: Need, is_open: bool) -> Result<Span> {
        let (place, before) = (self.with.places[span.buffer as usize], self.old.buffers[span.buffer as usize].size);
        // A buffer of texels may be used up to the end of its last word.
        let size = if is_open || place.size < before { place.size } else { place.size.max(span.end()) };
        need.check(Lazy(|| (self.with.name)(span.buffer)), place.offset, size)?;
        let size = if is_open { size - span.offset } else { span.size };
        Ok(Span {
            buffer: place.buffer,
            offset: if size > 0 || is_open { place.offset + span.offset } else { 0 },
            size,
        })
    }

    fn words(&self, span: Span) -> Result<Span> {
        self.span(span, Need::of_words(span, false), false)
    }

    fn step(&mut self, step: &Step) -> std::result::Result<Step, Misfit> {
        let when = self.when(step.when());
        let mut new = match self.moved(step) {
            Ok(new) => new,
            // It keeps its number, and touches nothing.
            Err(_) if when == When::NEVER => Step::fill(Span { buffer: 0, offset: 0, size: 0 }, 0),
            Err(mut misfit) => {
                misfit.switches.push(step.when());
                return Err(misfit);
            }
        };
        new.set_when(when);
        Ok(new)
    }

    fn moved(&mut self, step: &Step) -> std::result::Result<Step, Misfit> {
        Ok(match *step {
            Step::Dispatch(ref dispatch) => Step::Dispatch(self.dispatch(dispatch)?),
            Step::Copy { to, from, .. } => {
                let new = [self.words(to)?, self.words(from)?];
                if new[0].overlaps(new[1]) {
                    let [to, from] = [to, from].map(|it| (self.with.name)(it.buffer));
                    return Err(
                        error!(Range, "{to} would overlap its source, {from}; give them disjoint ranges").into()
                    );
                }
                Step::copy(new[0], new[1])
            }
            Step::Fill { to, word, when, is_open } => {
                Step::Fill { to: self.span(to, Need::of_words(to, is_open), is_open)?, word, when, is_open }
            }
            Step::Read { from, slot, count } => {
                let count =
                    count.map(|count| self.words(count.word).map(|word| Count { word, ..count })).transpose()?;
                Step::Read { from: self.span(from, Need::of_read(from), false)?, slot, count }
            }
            Step::Repeat { body: ref old, most, condition, label, when } => {
                let mut body = Vec::with_capacity(old.len());
                for step in old {
                    body.extend(Some(self.step(step)?).filter(|it| it.when() != When::NEVER));
                }
                Step::Repeat { body, most, condition: self.words(condition)?, label, when }
            }
        })
    }

    fn dispatch(&mut self, old: &Dispatch) -> Result<Dispatch> {
        let ((kernel, able), before) =
            (&self.with.kernels[old.kernel as usize], &self.old.kernels[old.kernel as usize]);
        let (groups, counts) = match old.counts.map(self.with.counts) {
            None => (old.groups, None),
            Some(Counts::Fixed(counts)) => (if counts[0] == 0 { [0; 3] } else { counts }, None),
            Some(Counts::Vary(parameter)) => (old.groups, Some(parameter)),
        };
        let mut new = Dispatch {
            groups,
            sources: self.new.sources.len(),
            indirect: old.indirect.map(|it| self.words(it)).transpose()?,
            counts,
            open: 0,
            devices: old.devices & able,
            bindable: old.devices & able,
            ..*old
        };
        if new.devices == 0 {
            bail!(Unsupported, "no device that may run it can run the new kernel; record the graph again");
        }
        // For each binding so far that has a range: that, and the buffer that it was in.
        let mut ranges = Vec::<(&BindingInfo, Span, u32)>::new();
        for (index, binding) in kernel.bindings.iter().enumerate() {
            let name = &binding.name;
            let is_same = |it: &BindingInfo| (&it.name, it.role) == (name, binding.role);
            let Some(own) = (kernel == before).then_some(index).or_else(|| before.bindings.iter().position(is_same))
            else {
                bail!(Binding, "the new kernel uses `{name}`, which it does not bind; record the graph again");
            };
            let (is_open, least) = (is_open(old, own), binding.min_size);
            let too_small =
                |size: u64| error!(Binding, "`{name}` needs {least} bytes, and has {size}; record the graph again");
            new.open |= u64::from(is_open).unbounded_shl(index as u32);
            let source = match self.old.sources_of(old)[own] {
                Source::Texture(image, view) => Source::Texture(self.with.places[image as usize].buffer, view),
                Source::Inline(_) if binding.writes => {
                    bail!(Binding, "the new kernel writes `{name}`, which has inline bytes; record the graph again")
                }
                Source::Inline(ref bytes) if (bytes.len() as u64) < least => return Err(too_small(bytes.len() as u64)),
                Source::Inline(ref bytes) => {
                    Source::Inline(bytes.start..bytes.start + binding.reach(bytes.len() as u64) as usize)
                }
                Source::Buffer(_) if binding.by_value => {
                    bail!(Binding, "the new kernel takes `{name}` by value, and it has a range; record the graph again")
                }
                Source::Buffer(span) if span.size < least && !is_open => return Err(too_small(span.size)),
                Source::Buffer(was) => {
                    let span = self.span(was, Need::of_binding(binding, was, is_open), is_open);
                    let span = span.map_err(|fault| fault.at(format_args!("`{name}`")))?;
                    let span = Span { size: binding.reach(span.size), ..span };
                    new.bindable &= (self.with.able_to_bind)(span.offset, span.size);
                    self.check_range((binding, span, was.buffer), &ranges, new.bindable)?;
                    ranges.push((binding, span, was.buffer));
                    Source::Buffer(span)
                }
            };
            self.new.sources.push(source);
        }
        Ok(new)
    }

    /// Refuses a binding's range that is too large, or that shares written bytes with an `earlier` one.
    fn check_range(
        &self,
        (binding, span, buffer): (&BindingInfo, Span, u32),
        earlier: &[(&BindingInfo, Span, u32)],
        bindable: u64,
    ) -> Result<()> {
        let (name, of) = (&binding.name, self.with.name);
        if bindable == 0 && !self.with.may_split || binding.length(span.size) > MAX_ELEMENTS {
            let (size, buffer) = (span.size, of(buffer));
            bail!(
                Unsupported,
                "`{name}` would have {size} bytes of {buffer}, which is more than can be bound; use fewer"
            );
        }
        match earlier.iter().find(|(other, range, _)| range.overlaps(span) && (binding.writes || other.writes)) {
            None => Ok(()),
            Some(&(other, _, others)) => bail!(
                Range,
                "`{name}` has {}, which would overlap {} of `{}`, and the kernel writes `{}`; give them disjoint ranges",
                of(buffer),
                of(others),
                other.name,
                if binding.writes { name } else { &other.name }
            ),
        }
    }
}

/// Text that is made only if it is shown.
struct Lazy<F>(F);

impl<F: Fn() -> String> Display for Lazy<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0())
    }
}
