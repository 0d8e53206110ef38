//! What a plan has made so far, and the choice of an instance for each run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::instance::{Compile, Instance, Reason};
use super::template::Template;
use super::values::Values;
use crate::error::{Error, Result};
use crate::plan::Tuning;
use crate::runtime::context::{Core, ResidentPlan};
use crate::runtime::device::Level;
use crate::runtime::exec::{Arguments, Frame, Hints, PendingWrites};
use crate::runtime::submit::{Change, CompiledPlan};

/// The most instances of a plan, and the submits after which one that is not used goes, with the buffers that it keeps.
const MOST_INSTANCES: usize = 9;
const LONGEST_IDLE: u64 = 64;
/// Values get an exact instance once so many submits have had them, if no more than so many others came in between.
const SIGHTINGS: u8 = 8;
const REMEMBERED: usize = 8;

/// What the background is to do for a plan.
#[derive(Default)]
pub struct Work {
    /// Compile all that its schedules would use, and replace them.
    pub is_incomplete: bool,
    /// The same for a template with other kernels, which then becomes the plan's.
    pub next: Option<Arc<Template>>,
    /// Make an exact instance for some values.
    pub promotion: Option<Box<Values>>,
    /// Whether the pool has been asked to get round to those.
    pub is_queued: bool,
    pub failure: Option<Error>,
}

impl Work {
    pub fn is_due(&self) -> bool {
        self.is_incomplete || self.next.is_some() || self.promotion.is_some()
    }
}

pub struct State {
    pub values: Values,
    /// The one that was used last comes first.
    pub instances: Vec<Instance>,
    /// The choices that all of them start with, once there has been one.
    pub tuning: Option<Arc<Tuning>>,
    pub unpatchable: Vec<usize>,
    /// How many of the pool's resizes it has caught up with, unless everything has to be checked again.
    pub resizes: Option<u64>,
    pub work: Work,
    submits: u64,
    /// The hashes of the values that have run in a general instance lately, and how often each has.
    recent: Vec<(u64, u8)>,
    /// The parameters for which the log has been told of a new instance.
    told: Vec<usize>,
}

/// An instance's plan, and what a run of it needs.
pub struct Choice {
    pub plan: Arc<ResidentPlan>,
    pub compiled: CompiledPlan,
    pub arguments: Option<Arc<Arguments>>,
}

/// Plans and links a frame, and keeps the `tuning` that it starts with.
pub fn compile(
    core: &Core,
    frame: Arc<Frame>,
    tuning: &mut Option<Arc<Tuning>>,
    hints: &Hints,
) -> Result<(Arc<ResidentPlan>, CompiledPlan)> {
    let cached = || core.tuning_cache.as_ref().and_then(|cache| cache.get(&frame)).unwrap_or_default().into();
    let tuning = tuning.get_or_insert_with(cached).clone();
    ResidentPlan::new(core, core.place(frame)?, &Hints { tuning, ..hints.clone() })
}

/// The instances that a plan starts with: a general one if any parameter can vary, and an exact one, which a caller that
/// `is_hurried` leaves for the values to earn.
pub fn first_instances(
    core: &Core,
    values: &Values,
    (unpatchable, is_hurried): (&mut Vec<usize>, bool),
    compile: Compile<'_>,
) -> Result<Vec<Instance>> {
    let mut all = Vec::new();
    if !values.list.is_empty() {
        Instance::general(core, values, unpatchable, compile).map(|it| all.push(it.0))?;
    }
    if all.first().is_none_or(|general| !general.is_exact() && !is_hurried) {
        Instance::exact(core, values, compile).map(|it| all.insert(0, it.0))?;
    }
    Ok(all)
}

impl State {
    pub fn new(values: Values) -> Self {
        let (instances, tuning, unpatchable, resizes, work, submits, recent, told) = Default::default();
        Self { values, instances, tuning, unpatchable, resizes, work, submits, recent, told }
    }

    pub fn template(&self) -> &Arc<Template> {
        &self.values.template
    }

    /// Catches up with the buffers that have been resized. It gives the count of resizes that the plan is then good for.
    #[inline]
    pub fn refresh(&mut self, core: &Core) -> Result<u64> {
        let resizes = core.resizes.load(Ordering::Acquire);
        if self.resizes != Some(resizes) {
            self.catch_up(core)?;
        }
        self.values.find_clashes();
        Ok(resizes)
    }

    #[cold]
    fn catch_up(&mut self, core: &Core) -> Result<()> {
        let revised =
            |old: &Arc<Template>| old.is_stale().then(|| old.revised(core, old.frame.kernels.clone())).transpose();
        if let Some(template) = revised(self.template())? {
            self.values.revise(template);
        }
        match self.work.next.as_ref().map(revised) {
            Some(Ok(Some(next))) => self.work.next = Some(next),
            Some(Err(fault)) => (self.work.next, self.work.failure) = (None, Some(fault)),
            _ => {}
        }
        self.instances.retain(|it| !it.plan.source.frame().buffers.iter().any(|storage| storage.is_retired()));
        self.values.refresh()
    }

    /// Makes an instance from the programs at hand. `writes` come just before its first run.
    fn add<'a>(
        &mut self,
        core: &Core,
        is_exact: bool,
        writes: impl Iterator<Item = Change<'a>>,
    ) -> Result<CompiledPlan> {
        let (lacks, values) = (Arc::new(AtomicBool::new(false)), &self.values);
        let mut pending = PendingWrites::default();
        writes.for_each(|write| pending.add(write));
        values.write().into_iter().for_each(|write| pending.add(write));
        let hints = Hints { lacks: Some(lacks.clone()), pending: Some(Arc::new(pending)), ..Hints::default() };
        let compile = &mut |frame| compile(core, frame, &mut self.tuning, &hints);
        let (instance, compiled) = match is_exact {
            true => Instance::exact(core, values, compile),
            // Without its programs, a launch may be unable to take parameters that it could with them.
            false => Instance::general(core, values, &mut self.unpatchable.clone(), compile),
        }?;
        // New values are promised no compile, but new sizes may want other programs.
        let is_resized = self.instances.is_empty() && self.resizes != Some(core.resizes.load(Ordering::Acquire));
        self.work.is_incomplete |=
            is_resized && lacks.load(Ordering::Relaxed) && !values.template.frame.options.no_compile;
        self.keep(instance);
        Ok(compiled)
    }

    pub fn has_run(&self) -> bool {
        self.submits > 0
    }

    /// Takes instances that have all their programs, and gives back the others.
    pub fn replace_instances(&mut self, mut new: Vec<Instance>, unpatchable: Vec<usize>) -> Vec<Instance> {
        new.iter_mut().for_each(|instance| instance.used = self.submits);
        (self.unpatchable, self.resizes, self.work.promotion) = (unpatchable, None, None);
        std::mem::replace(&mut self.instances, new)
    }

    pub fn keep(&mut self, instance: Instance) {
        self.instances.insert(0, instance);
        self.instances[0].used = self.submits;
        self.drop_idle();
    }

    /// The general instance that was used last stays, for whatever values may come.
    fn drop_idle(&mut self) {
        let (general, mut place) = (self.instances.iter().position(|it| !it.is_exact()), 0);
        self.instances.retain(|it| {
            place += 1;
            place == 1 || Some(place - 1) == general || place < MOST_INSTANCES && self.submits - it.used < LONGEST_IDLE
        });
    }

    /// The instance that a run would take now, which is made if there is none. It may have been evicted.
    pub fn current(&mut self, core: &Core, must_be_exact: bool) -> Result<Arc<ResidentPlan>> {
        let exact = self.instances.iter().find(|it| it.is_exactly(&self.values));
        let general = || self.instances.iter().find(|it| !must_be_exact && it.objection(&self.values).is_none());
        match exact.or_else(general) {
            Some(instance) => Ok(instance.plan.clone()),
            None => self.add(core, must_be_exact, std::iter::empty()).map(|_| self.instances[0].plan.clone()),
        }
    }

    fn take(&mut self, place: usize, compiled: CompiledPlan, arguments: Option<Arc<Arguments>>) -> Choice {
        self.instances[..=place].rotate_right(1);
        self.instances[0].used = self.submits;
        Choice { plan: self.instances[0].plan.clone(), compiled, arguments }
    }

    /// The instance for a run that starts now, after `writes`.
    #[inline]
    pub fn choose<'a>(&mut self, core: &Core, writes: impl Iterator<Item = Change<'a>>) -> Result<Choice> {
        if let Some(place) = self.instances.iter().position(|it| it.is_exactly(&self.values)) {
            let compiled = self.instances[place].plan.compiled(core)?;
            return Ok(self.take(place, compiled, None));
        } else if core.reporter.is_some() {
            // The checks are made from the frame that runs, and take no parameters.
            let compiled = self.add(core, true, writes)?;
            return Ok(self.take(0, compiled, None));
        }
        // One that has been evicted would be planned again anyway.
        self.instances.retain(|it| it.is_exact() || it.plan.resident().is_some());
        let mut objection = None;
        for place in 0..self.instances.len() {
            let instance = &self.instances[place];
            let outcome = match (instance.objection(&self.values), instance.plan.resident()) {
                (None, Some(compiled)) => self.try_on(core, place, compiled)?,
                (objection, _) => Err(objection),
            };
            match outcome {
                Ok(choice) => return Ok(choice),
                Err(found) => objection = objection.or(found.filter(|it| it.1 != Reason::WANTED)),
            }
        }
        let compiled = self.add(core, false, writes)?;
        objection.into_iter().for_each(|(parameter, reason)| self.tell(core, parameter, reason));
        let choice = self.try_on(core, 0, compiled)?;
        choice.map_err(|_| {
            crate::error::error!(Memory, "a parameter's buffer moved while it was planned for; submit again")
        })
    }

    fn try_on(
        &mut self,
        core: &Core,
        place: usize,
        compiled: CompiledPlan,
    ) -> Result<std::result::Result<Choice, Option<(usize, Reason)>>> {
        let instance = &self.instances[place];
        let executable = compiled.executables().next().filter(|_| !instance.is_exact());
        let arguments = executable.map(|it| instance.bind(core, it, &self.values)).transpose()?.transpose();
        Ok(arguments.map(|arguments| self.take(place, compiled, arguments)).map_err(Some))
    }

    fn tell(&mut self, core: &Core, parameter: usize, Reason(why): Reason) {
        if !self.told.contains(&parameter) {
            self.told.push(parameter);
            let (plan, name) = (self.template().frame.name(), self.template().stand_in(parameter));
            let line = format_args!(
                "{plan} is scheduled again for a new value of {name}, which {why}. The last few schedules are kept, and \
                 this is not said again"
            );
            core.diagnostics.log(Level::Warning, line);
        }
    }

    /// Notes a submit that has gone through, with the count of resizes that it was good for.
    #[inline]
    pub fn count(&mut self, resizes: u64) {
        (self.resizes, self.submits) = (Some(resizes), self.submits + 1);
        if self.instances.len() > 1 {
            self.drop_idle();
        }
        if let Some(frame) =
            self.instances.first().filter(|_| self.values.restless.count > 0).map(|it| it.plan.source.frame())
        {
            let is_outdated = frame.is_falling_back() && frame.restless.count < self.values.restless.count;
            self.work.is_incomplete |= is_outdated && !frame.options.no_compile && self.work.failure.is_none();
        }
        if self.instances.first().is_none_or(Instance::is_exact) {
            return;
        }
        let known = self.recent.iter().position(|it| it.0 == self.values.hash);
        let seen = known.map_or(0, |place| self.recent.remove(place).1).saturating_add(1);
        self.recent.truncate(REMEMBERED - 1);
        let is_due = seen >= SIGHTINGS && self.work.promotion.is_none();
        self.recent.insert(0, (self.values.hash, if is_due { 0 } else { seen }));
        if is_due {
            self.work.promotion = Some(Box::new(self.values.clone()));
        }
    }
}
