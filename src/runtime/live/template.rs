//! A frame as it was recorded, and what its steps ask of each parameter.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::error::{Result, bail, error};
use crate::plan::{
    BufferFacts, Counts, Misfit, Name, Need, Recording, Span, Step, Substitution, When, visit_needs, window_start,
};
use crate::runtime::context::Core;
use crate::runtime::device::Loaded;
use crate::runtime::exec::{Frame, unpack_counts};
use crate::runtime::residency::Storage;

/// What kind of value a parameter has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A range of a buffer, which has the size of the stand-in or else may be smaller.
    Range {
        may_shrink: bool,
    },
    Image,
    Bytes,
    Counts,
}

/// The value of a parameter that is not bytes.
#[derive(Clone, Default)]
pub struct Value {
    pub storage: Option<Arc<Storage>>,
    /// The offset and the size of a range, or [`pack_counts`](crate::runtime::exec::pack_counts).
    pub words: [u64; 2],
    /// Whether the range is the rest of its buffer, however large that may become.
    pub is_open: bool,
}

impl Value {
    /// Tells it from the other values of its parameter, for as long as its buffer lasts.
    #[inline]
    pub fn key(&self) -> (usize, [u64; 2]) {
        (self.storage.as_ref().map_or(0, |storage| Arc::as_ptr(storage).addr()), self.words)
    }

    pub fn bytes(&self) -> Range<u64> {
        self.words[0]..self.words[0] + self.words[1]
    }
}

/// What the buffer that stands for a parameter knows of it.
pub struct Declared {
    pub kind: Kind,
    /// Its value until a submit sets another.
    pub value: Value,
    pub bytes: Vec<u8>,
}

impl Declared {
    pub fn of(storage: &Storage) -> Option<&Self> {
        storage.parameter.as_ref().map(|it| it.get())
    }
}

/// What a frame's steps do with one of its buffers.
#[derive(Clone, Default)]
pub struct Usage {
    /// Each with its step. None covers another.
    pub needs: SmallVec<[(Need, u32); 1]>,
    /// From the first byte that is named to the last.
    pub bytes: Option<Span>,
    pub is_written: bool,
    /// When the steps run that name it.
    pub switches: SmallVec<[When; 1]>,
}

/// With more switches or needs than this, no more are compared.
const FEW: usize = 8;

impl Usage {
    fn add(&mut self, span: Span, need: Need, writes: bool, (step, when): (u32, When)) {
        if !self.needs.iter().take(FEW).any(|known| known.0.covers(need)) {
            self.needs.truncate(self.needs.len() - usize::from(self.needs.last().is_some_and(|it| need.covers(it.0))));
            self.needs.push((need, step));
        }
        (self.bytes, self.is_written) = (Some(self.bytes.map_or(span, |it| it.hull(span))), self.is_written || writes);
        if !self.switches.contains(&when) && !self.switches.contains(&When::ALWAYS) {
            self.switches.push(if self.switches.len() < FEW { when } else { When::ALWAYS });
        }
    }
}

pub struct Parameter {
    pub kind: Kind,
    /// The number of its stand-in among the frame's buffers.
    pub buffer: u32,
    /// For counts: their bound, and whether they are a dispatch's.
    most: [u32; 3],
    is_grid: bool,
    /// For bytes, and for counts that a kernel reads: where they are in [`Template::bytes`].
    pub place: Option<u64>,
}

pub struct Template {
    pub frame: Arc<Frame>,
    pub parameters: Vec<Parameter>,
    /// The number of each by the address of its stand-in, and by the number of that.
    by_address: FxHashMap<usize, u32>,
    by_buffer: Vec<Option<u32>>,
    /// One for each of the frame's buffers, if it has parameters.
    pub usages: Vec<Usage>,
    /// The buffer that kernels read the bytes of parameters from.
    pub bytes: Option<Arc<Storage>>,
    /// The one that this is a revision of. Each starts from that, since a kernel may use a binding that the last did not.
    original: Option<Arc<Template>>,
}

/// Calls `visit` with each step, those in repeats too, and with the number and the switch of the outermost.
fn visit_steps(recording: &Recording, visit: &mut dyn FnMut(&Step, (u32, When))) {
    let mut open = Vec::new();
    for (number, outer) in (0..).zip(&recording.steps) {
        open.push(outer);
        while let Some(step) = open.pop() {
            visit(step, (number, outer.when()));
            if let Step::Repeat { body, .. } = step {
                open.extend(body);
            }
        }
    }
}

impl Template {
    /// `make_bytes` makes a buffer of a size.
    pub fn new(frame: Frame, make_bytes: impl FnOnce(u64) -> Result<Arc<Storage>>) -> Result<Arc<Self>> {
        let (mut all, mut size) = (Self::of(frame)?, 0);
        for parameter in all.parameters.iter_mut().filter(|it| matches!(it.kind, Kind::Bytes | Kind::Counts)) {
            if all.usages[parameter.buffer as usize].bytes.is_some() {
                parameter.place = Some(size);
                size += all.frame.buffers[parameter.buffer as usize].size.next_multiple_of(16);
            }
        }
        all.bytes = all.parameters.iter().any(|it| it.place.is_some()).then(|| make_bytes(size)).transpose()?;
        Ok(Arc::new(all))
    }

    /// All but the places of bytes.
    fn of(frame: Frame) -> Result<Self> {
        let (frame, (parameters, by_address, by_buffer, usages)) = (Arc::new(frame), Default::default());
        let mut all =
            Self { frame: frame.clone(), parameters, by_address, by_buffer, usages, bytes: None, original: None };
        if !frame.recording.has_parameters() {
            return Ok(all);
        }
        for (buffer, storage) in (0..).zip(&frame.buffers) {
            all.by_buffer.push(Declared::of(storage).map(|declared| {
                let (kind, number) = (declared.kind, all.parameters.len() as u32);
                all.parameters.push(Parameter { kind, buffer, most: [u32::MAX; 3], is_grid: false, place: None });
                all.by_address.insert(Arc::as_ptr(storage).addr(), number);
                number
            }));
        }
        all.find_usages();
        let is_miswritten = |it: &&Parameter| {
            matches!(it.kind, Kind::Bytes | Kind::Counts) && all.usages[it.buffer as usize].is_written
        };
        if let Some(&Parameter { buffer, .. }) = all.parameters.iter().find(is_miswritten) {
            let storage = &frame.buffers[buffer as usize];
            let fault =
                error!(Binding, "{storage} can only be read, and would be written; use a parameter that is a range");
            return Err(frame.blame(|| frame.last_writer(buffer), fault));
        }
        Ok(all)
    }

    fn find_usages(&mut self) {
        let (recording, by_buffer) = (&*self.frame.recording, &self.by_buffer);
        let mut bound = |buffer: u32, most: [u32; 3], is_grid: bool| {
            let own = &mut self.parameters[by_buffer[buffer as usize].expect("only a parameter gives counts") as usize];
            (own.most, own.is_grid) = ([0, 1, 2].map(|axis| own.most[axis].min(most[axis])), own.is_grid || is_grid);
        };
        recording.switches.iter().for_each(|it| bound(it.parameter, [it.most, u32::MAX, u32::MAX], false));
        self.usages = vec![Usage::default(); recording.buffers.len()];
        visit_steps(recording, &mut |step, outer| {
            visit_needs(recording, step, &mut |span, need, writes| {
                self.usages[span.buffer as usize].add(span, need, writes, outer)
            });
            if let Step::Dispatch(dispatch) = step {
                dispatch.counts.into_iter().for_each(|it| bound(it, dispatch.groups, true));
            }
        });
    }

    /// The number of the parameter that a buffer stands for, if the frame has that.
    #[inline]
    pub fn find(&self, stand_in: &Arc<Storage>) -> Option<usize> {
        self.by_address.get(&Arc::as_ptr(stand_in).addr()).map(|&number| number as usize)
    }

    #[inline]
    pub fn parameter_at(&self, buffer: u32) -> Option<usize> {
        self.by_buffer.get(buffer as usize)?.map(|number| number as usize)
    }

    pub fn stand_in(&self, parameter: usize) -> &Arc<Storage> {
        &self.frame.buffers[self.parameters[parameter].buffer as usize]
    }

    pub fn usage(&self, parameter: usize) -> &Usage {
        &self.usages[self.parameters[parameter].buffer as usize]
    }

    /// Refuses a value that does not fit some step that uses the parameter, whether that is to run or not.
    #[inline]
    pub fn check(&self, parameter: usize, value: &Value) -> Result<()> {
        let (&Parameter { kind, most, is_grid, .. }, name) = (&self.parameters[parameter], self.stand_in(parameter));
        let counts @ [x, y, z] = unpack_counts(value.words);
        match kind {
            Kind::Counts if (0..3).any(|axis| counts[axis] > most[axis]) && !is_grid => {
                bail!(Range, "{name} is {x}, and a repeat that it counts has a `max_count` of {}; lower it", most[0])
            }
            Kind::Counts if (0..3).any(|axis| counts[axis] > most[axis]) && x > 0 => {
                bail!(
                    Range,
                    "{name} is {counts:?}, and the steps that use it were recorded for at most {most:?}; lower it"
                )
            }
            Kind::Counts if is_grid && x > 0 && (y == 0 || z == 0) => {
                bail!(Argument, "{name} is {counts:?}, which would run nothing; set an unused dimension to 1")
            }
            Kind::Range { .. } => self.usage(parameter).needs.iter().try_for_each(|&(need, step)| {
                need.check(name, value.words[0], value.words[1]).map_err(|fault| {
                    let recording = &self.frame.recording;
                    fault.at(format_args!("step {step} ({})", Name::of(recording, &recording.steps[step as usize])))
                })
            }),
            _ => Ok(()),
        }
    }

    /// Whether any of the frame's buffers has been resized since.
    pub fn is_stale(&self) -> bool {
        self.frame.buffers.iter().any(|storage| storage.is_retired())
    }

    /// The same frame on its buffers as they are now, and with these `kernels` in place of its own.
    pub fn revised(self: &Arc<Self>, core: &Core, kernels: Vec<Arc<Loaded>>) -> Result<Arc<Self>> {
        let (original, mut buffers) = (self.original.as_ref().unwrap_or(self), Buffers::default());
        let places = Vec::from_iter(original.frame.buffers.iter().map(|storage| buffers.whole(storage.current())));
        let counts = &|buffer: u32| Counts::Vary(places[buffer as usize].buffer);
        let frame = original.substitute(core, (&places, buffers), counts, kernels).map_err(|misfit| misfit.fault)?;
        let mut new = Self::of(frame)?;
        new.parameters.iter_mut().zip(&original.parameters).for_each(|(new, old)| new.place = old.place);
        Ok(Arc::new(Self { bytes: original.bytes.clone(), original: Some(original.clone()), ..new }))
    }

    /// The frame with other `places` for its buffers, among some new ones.
    pub fn substitute(
        &self,
        core: &Core,
        (places, buffers): (&[Span], Buffers),
        counts: &dyn Fn(u32) -> Counts,
        kernels: Vec<Arc<Loaded>>,
    ) -> std::result::Result<Frame, Misfit> {
        let old = &*self.frame;
        let substitution = Substitution {
            places,
            name: &|buffer| old.buffers[buffer as usize].to_string(),
            counts,
            kernels: &Vec::from_iter(kernels.iter().map(|it| (it.code.clone(), it.devices))),
            able_to_bind: &|offset, size| core.devices_where(|it| window_start(offset, size, it.target()).is_some()),
            may_split: core.devices.len() > 1,
        };
        let facts = buffers.list.iter().map(|storage| {
            let may_shrink = Declared::of(storage).is_some_and(|it| it.kind == Kind::Range { may_shrink: true });
            BufferFacts { may_shrink, ..storage.facts() }
        });
        let recording = Arc::new(substitution.apply(&old.recording, facts.collect())?);
        Ok(Frame::new(&old.label, recording, buffers.list, kernels, old.options)?)
    }
}

/// The buffers of a new frame, each once.
#[derive(Default)]
pub struct Buffers {
    list: Vec<Arc<Storage>>,
    numbers: FxHashMap<usize, u32>,
}

impl Buffers {
    /// All of one, which is added if it is new.
    pub fn whole(&mut self, storage: Arc<Storage>) -> Span {
        let size = storage.size;
        let buffer = *self.numbers.entry(Arc::as_ptr(&storage).addr()).or_insert_with(|| {
            self.list.push(storage);
            self.list.len() as u32 - 1
        });
        Span { buffer, offset: 0, size }
    }
}
