//! An instance: a template that has been planned with some of its parameters fixed, and with the rest left to vary.

use std::sync::Arc;

use super::template::{Buffers, Kind, Value};
use super::values::Values;
use crate::error::Result;
use crate::kernel::Addressing;
use crate::plan::{Counts, Misfit, Span};
use crate::runtime::context::{Core, ResidentPlan, within_budget};
use crate::runtime::exec::{Argument, Arguments, Executable, Frame, unpack_counts};
use crate::runtime::residency::{Replica, Storage};
use crate::runtime::submit::CompiledPlan;

/// Plans and links a frame.
pub type Compile<'a> = &'a mut dyn FnMut(Arc<Frame>) -> Result<(Arc<ResidentPlan>, CompiledPlan)>;

/// Why a parameter is fixed in a general instance. It completes "the parameter ...".
#[derive(Clone, Copy, PartialEq)]
pub struct Reason(pub &'static str);

impl Reason {
    pub const WANTED: Self = Self("was wanted with this value");
    const IMAGE: Self = Self("is an image");
    const DEVICES: Self = Self("is in a pool of several devices");
    const SHARED: Self = Self("is in a buffer that other code shares");
    const LARGE: Self = Self("is in more memory than the device can bind");
    const CLASH: Self = Self("overlaps another range of the frame, and one of the two is written");
    const MISFIT: Self = Self("switches off a step whose ranges overlap");
    pub const MOVED: Self = Self("has moved to another allocation, as a buffer of over 8 MiB has one of its own");
    pub const UNPATCHABLE: Self =
        Self("is used where a launch cannot take it from a table, as indirect counts and conditions are");
}

pub struct Instance {
    pub plan: Arc<ResidentPlan>,
    /// Each with its value. The frame keeps the buffers of those.
    fixed: Vec<(usize, (usize, [u64; 2]), Reason)>,
    /// Each with the number of its stand-in among the frame's buffers.
    varying: Vec<(usize, u32)>,
    /// That of the values which it was made for.
    hash: u64,
    /// The number of the submit that used it last.
    pub used: u64,
}

/// Why a parameter's value cannot reach launches through their tables, whatever the schedule.
fn obstacle(core: &Core, kind: Kind, stand_in: &Storage, value: &Value) -> Option<Reason> {
    let target = core.devices[0].target();
    let is_large = |it: &Storage| target.addressing == Addressing::Windows && it.size > target.max_binding_size / 2;
    match (kind, &value.storage) {
        _ if core.devices.len() > 1 => Some(Reason::DEVICES),
        (Kind::Image, _) => Some(Reason::IMAGE),
        (_, Some(storage)) if storage.is_shared => Some(Reason::SHARED),
        (_, Some(storage)) if is_large(storage) || is_large(stand_in) => Some(Reason::LARGE),
        _ => None,
    }
}

/// A template's frame with some parameters `fixed`, and the others' numbers among its buffers.
fn specialise(
    core: &Core,
    values: &Values,
    fixed: &[Option<Reason>],
) -> std::result::Result<(Frame, Vec<(usize, u32)>), Misfit> {
    let template = &*values.template;
    let (mut buffers, mut varying, mut homes, mut names) = (Buffers::default(), Vec::new(), Vec::new(), Vec::new());
    let mut places = Vec::with_capacity(template.frame.buffers.len());
    for (buffer, storage) in (0..).zip(&template.frame.buffers) {
        let Some(number) = template.parameter_at(buffer) else {
            places.push(buffers.whole(storage.clone()));
            continue;
        };
        let (parameter, value) = (&template.parameters[number], &values.list[number]);
        let varies = fixed[number].is_none() && parameter.kind != Kind::Bytes;
        let stand_in = varies.then(|| buffers.whole(storage.clone()));
        places.push(match (&value.storage, parameter.place) {
            (Some(own), _) => stand_in.unwrap_or_else(|| Span {
                offset: value.words[0],
                size: value.words[1],
                ..buffers.whole(own.clone())
            }),
            (None, Some(offset)) => {
                let bytes = buffers.whole(template.bytes.clone().expect("it has a place there"));
                names.push((bytes.buffer, offset, storage.clone()));
                Span { offset, size: storage.size, ..bytes }
            }
            // No step names its bytes.
            (None, None) => Span { buffer: 0, offset: 0, size: 0 },
        });
        if let Some(Span { buffer, .. }) = stand_in {
            varying.push((number, buffer));
            homes.extend(value.storage.iter().map(|it| (buffer, Arc::downgrade(it))));
        }
    }
    let counts = |buffer| {
        let number = template.parameter_at(buffer).expect("only a parameter has counts");
        match varying.binary_search_by_key(&number, |it: &(usize, u32)| it.0) {
            Ok(place) => Counts::Vary(varying[place].1),
            Err(_) => Counts::Fixed(unpack_counts(values.list[number].words)),
        }
    };
    let frame = template.substitute(core, (&places, buffers), &counts, template.frame.kernels.clone())?;
    let noted = template.parameters.iter().filter(|it| it.kind != Kind::Counts && !frame.recording.notes.is_empty());
    let replaced =
        noted.map(|it| it.buffer as usize).map(|it| (template.frame.buffers[it].clone(), places[it])).collect();
    let mut frame = frame.with_parameters(homes, names, replaced);
    frame.restless.clone_from(&values.restless);
    Ok((frame, varying))
}

impl Instance {
    /// The frame as it would be recorded with the values that its parameters have.
    pub fn exact_frame(core: &Core, values: &Values) -> Result<Arc<Frame>> {
        if values.list.is_empty() {
            return Ok(values.template.frame.clone());
        }
        let specialised = specialise(core, values, &vec![Some(Reason::WANTED); values.list.len()]);
        specialised.map(|(frame, _)| Arc::new(frame)).map_err(|misfit| misfit.fault)
    }

    pub fn exact(core: &Core, values: &Values, compile: Compile<'_>) -> Result<(Self, CompiledPlan)> {
        let (plan, compiled) = compile(Self::exact_frame(core, values)?)?;
        Ok((Self::new(plan, values, &vec![Some(Reason::WANTED); values.list.len()], Vec::new()), compiled))
    }

    /// An instance in which as many parameters vary as can. Those that are known to be `unpatchable` do not, and it
    /// adds the others that turn out so.
    pub fn general(
        core: &Core,
        values: &Values,
        unpatchable: &mut Vec<usize>,
        compile: Compile<'_>,
    ) -> Result<(Self, CompiledPlan)> {
        let template = &*values.template;
        let own = |number: usize| {
            obstacle(core, template.parameters[number].kind, template.stand_in(number), &values.list[number])
        };
        let mut fixed = Vec::from_iter((0..values.list.len()).map(own));
        values.aliases.clashes.iter().for_each(|&number| fixed[number] = Some(Reason::CLASH));
        while !fixed.is_empty() {
            unpatchable.iter().for_each(|&number| fixed[number] = Some(Reason::UNPATCHABLE));
            let (frame, varying) = match specialise(core, values, &fixed) {
                Ok(specialised) => specialised,
                Err(Misfit { fault, switches }) => {
                    let off = switches.into_iter().find(|&when| !values.is_on(when)).ok_or(fault)?;
                    let numbers =
                        template.frame.recording.switches_of(off).filter_map(|it| template.parameter_at(it.parameter));
                    numbers.for_each(|number| fixed[number] = Some(Reason::MISFIT));
                    continue;
                }
            };
            let ((plan, compiled), known) = (compile(Arc::new(frame))?, unpatchable.len());
            let found = Vec::from_iter(compiled.executables().flat_map(|it| it.unpatchable()));
            unpatchable.extend(varying.iter().filter(|(_, buffer)| found.contains(buffer)).map(|it| it.0));
            if unpatchable.len() == known {
                return Ok((Self::new(plan, values, &fixed, varying), compiled));
            }
        }
        Self::exact(core, values, compile)
    }

    fn new(plan: Arc<ResidentPlan>, values: &Values, fixed: &[Option<Reason>], varying: Vec<(usize, u32)>) -> Self {
        let is_bytes = |number: usize| values.template.parameters[number].kind == Kind::Bytes;
        let fixed = fixed.iter().enumerate().filter(|it| !is_bytes(it.0));
        let fixed = fixed.filter_map(|(number, &reason)| Some((number, values.list[number].key(), reason?)));
        Self { plan, fixed: fixed.collect(), varying, hash: values.hash, used: 0 }
    }

    pub fn is_exact(&self) -> bool {
        self.varying.is_empty()
    }

    /// Whether it was made for these values, and has them all fixed.
    #[inline]
    pub fn is_exactly(&self, values: &Values) -> bool {
        self.is_exact() && self.hash == values.hash && self.objection(values).is_none()
    }

    /// A parameter whose value it cannot run with, wherever that value's memory is.
    pub fn objection(&self, values: &Values) -> Option<(usize, Reason)> {
        let changed = self.fixed.iter().find(|(number, key, _)| values.list[*number].key() != *key);
        let varies = |number: &&usize| self.varying.binary_search_by_key(*number, |it| it.0).is_ok();
        changed.map(|it| (it.0, it.2)).or_else(|| Some((*values.aliases.clashes.iter().find(varies)?, Reason::CLASH)))
    }

    /// The arguments for a run of its `executable` with these values, or else a parameter that stands in the way.
    pub fn bind(
        &self,
        core: &Core,
        executable: &Executable,
        values: &Values,
    ) -> Result<std::result::Result<Arc<Arguments>, (usize, Reason)>> {
        let attempt = || {
            let (mut bound, mut queue) = (executable.arguments.lock(), None);
            let (arguments, stamps) = &mut *bound;
            if stamps.is_empty() {
                (*arguments, *stamps) =
                    (vec![Argument::default(); executable.frame().buffers.len()].into(), vec![0; self.varying.len()]);
            }
            let is_new = |(stamp, &(number, _)): (&u64, &(usize, u32))| *stamp != values.stamps[number];
            let Some(first) = stamps.iter().zip(&self.varying).position(is_new) else {
                return Ok(Ok(arguments.clone()));
            };
            // Runs that have yet to reach the device keep the old list.
            let list = Arc::make_mut(arguments);
            for (stamp, &(number, buffer)) in stamps.iter_mut().zip(&self.varying).skip(first) {
                let (value, argument) = (&values.list[number], &mut list[buffer as usize]);
                if *stamp == values.stamps[number] {
                    continue;
                }
                let Some(storage) = &value.storage else {
                    (argument.words, *stamp) = (value.words, values.stamps[number]);
                    continue;
                };
                let kind = values.template.parameters[number].kind;
                if let Some(reason) = obstacle(core, kind, values.template.stand_in(number), value) {
                    return Ok(Err((number, reason)));
                }
                let residency = queue.get_or_insert_with(|| core.queue.lock()).residency();
                let replica = residency.make_resident(storage, 0, storage.words())?;
                if !executable.may_be_in(buffer, &replica.block.heap) {
                    return Ok(Err((number, Reason::MOVED)));
                } else if values.template.usage(number).is_written {
                    storage.host_copy.forget();
                }
                (*argument, *stamp) = (range_in(replica, value), values.stamps[number]);
            }
            Ok(Ok(arguments.clone()))
        };
        attempt().or_else(|_: crate::error::Error| within_budget(core, &[], attempt))
    }
}

fn range_in(replica: Arc<Replica>, value: &Value) -> Argument {
    Argument {
        words: [replica.block.heap.address + replica.locate(value.words[0]), value.words[1]],
        replica: Some(replica),
    }
}
