//! A plan as its handle and the background share it: submits, questions, and the work that goes on between them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::instance::Instance;
use super::state::{Choice, State, Work, compile, first_instances};
use super::template::Template;
use super::values::Values;
use crate::error::{ErrorKind, Result, bail, error};
use crate::guard::catching;
use crate::plan::Tuning;
use crate::runtime::context::{Context, Core, Job, Leave, ResidentPlan};
use crate::runtime::device::{Level, Loaded, Track};
use crate::runtime::exec::{Frame, Hints, Missing};
use crate::runtime::submit::{Change, CompiledPlan};

/// All that a submit needs.
pub struct Prepared<'a> {
    pub choice: Choice,
    /// The write that gives the parameters their bytes.
    pub write: Option<Change<'a>>,
    /// The count of the pool's resizes. If that has changed once the pool's lock is taken, the submit fails as stale.
    pub resizes: u64,
    /// If the plan has parameters.
    values: Option<&'a Values>,
}

impl Prepared<'_> {
    /// As [`LivePlan::exact_frame`].
    pub fn exact_frame(&self, core: &Core) -> Result<Arc<Frame>> {
        self.values.map_or_else(|| Ok(self.choice.plan.source.frame().clone()), |it| Instance::exact_frame(core, it))
    }
}

pub struct LivePlan {
    state: Mutex<State>,
    /// Signalled when the background has ended its work.
    is_idle: Condvar,
    is_released: AtomicBool,
}

impl LivePlan {
    /// Plans a template. If that is to go on `in_background`, it starts with the programs at hand.
    pub fn new(context: &Context, template: Arc<Template>) -> Result<Arc<Self>> {
        let (options, plan) = (template.frame.options, Self::unplanned(template)?);
        let mut guard = plan.state.lock();
        let state = &mut *guard;
        let resizes = state.refresh(context)?;
        if let Some((storage, offset, data)) = state.values.write() {
            context.queue.lock().initialise(storage, offset, data)?;
        }
        state.values.settle(true);
        let lacks = (options.in_background && !options.no_compile).then(Arc::<AtomicBool>::default);
        let (hints, mut unpatchable) = (Hints { lacks: lacks.clone(), ..Hints::default() }, Vec::new());
        let compile = &mut |frame| compile(context, frame, &mut state.tuning, &hints);
        state.instances = first_instances(context, &state.values, (&mut unpatchable, options.in_background), compile)?;
        state.work.is_incomplete = lacks.is_some_and(|it| it.load(Ordering::Relaxed));
        (state.resizes, state.unpatchable) =
            (Some(resizes), if state.work.is_incomplete { Vec::new() } else { unpatchable });
        plan.queue_work(context, state);
        drop(guard);
        Ok(plan)
    }

    /// It is apart so that its large values are off the stack during planning.
    #[inline(never)]
    fn unplanned(template: Arc<Template>) -> Result<Arc<Self>> {
        let state = Mutex::new(State::new(Values::new(template)?));
        Ok(Arc::new(Self { state, is_idle: Condvar::new(), is_released: false.into() }))
    }

    /// Ends its work in the background.
    pub fn release(&self) {
        self.is_released.store(true, Ordering::Relaxed);
    }

    #[inline]
    fn queue_work(self: &Arc<Self>, context: &Context, state: &mut State) {
        if state.work.is_due() && !state.work.is_queued {
            match context.background.add(Arc::downgrade(self) as Weak<dyn Job>) {
                Ok(()) => state.work.is_queued = true,
                Err(fault) => state.work = Work { failure: Some(fault), ..Work::default() },
            }
        }
    }

    /// Has `set` change parameters, and calls `submit` with what then is to run after `writes`. If either fails, the
    /// parameters stay as they were.
    #[inline]
    pub fn submit<'a, T>(
        self: &Arc<Self>,
        context: &Context,
        set: impl FnOnce(&mut Values) -> Result<()>,
        writes: impl Iterator<Item = Change<'a>> + Clone,
        submit: impl Fn(Prepared<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.state.lock();
        let attempt = |state: &mut MutexGuard<'_, State>| {
            let resizes = state.refresh(context)?;
            let choice = state.choose(context, writes.clone())?;
            // Only parameters need the plan's submits to take turns.
            let outcome = match state.values.list.is_empty() {
                true => MutexGuard::unlocked(state, || submit(Prepared { choice, write: None, resizes, values: None })),
                false => submit(Prepared { choice, write: state.values.write(), resizes, values: Some(&state.values) }),
            };
            Ok((outcome, resizes))
        };
        let outcome = catching(|| {
            set(&mut state.values)?;
            loop {
                match attempt(&mut state)? {
                    (Err(fault), seen)
                        if fault.kind == ErrorKind::Stale && seen != context.resizes.load(Ordering::Acquire) => {}
                    (outcome, resizes) => break outcome.map(|outcome| (outcome, resizes)),
                }
            }
        });
        state.values.settle(outcome.is_ok());
        outcome.iter().for_each(|&(_, resizes)| state.count(resizes));
        self.queue_work(context, &mut state);
        outcome.map(|(outcome, _)| outcome)
    }

    /// Calls `ask` with the plan as it is now.
    fn ask<T>(self: &Arc<Self>, context: &Context, ask: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        let refreshed = state.refresh(context);
        state.values.settle(refreshed.is_ok());
        let answer = refreshed.and_then(|_| catching(|| ask(&mut state)));
        self.queue_work(context, &mut state);
        answer
    }

    /// What a run would take now, or else an instance that has all the parameters fixed as they are.
    pub fn current(self: &Arc<Self>, context: &Context, must_be_exact: bool) -> Result<Arc<ResidentPlan>> {
        self.ask(context, |state| state.current(context, must_be_exact))
    }

    /// The frame as it would be recorded with the values that its parameters have now.
    pub fn exact_frame(self: &Arc<Self>, context: &Context) -> Result<Arc<Frame>> {
        self.ask(context, |state| Instance::exact_frame(context, &state.values))
    }

    /// Has later instances start with the choices that tuning has made for one.
    pub fn set_tuning(&self, tuning: Arc<Tuning>) {
        self.state.lock().tuning = Some(tuning);
    }

    /// Has the background move the plan to other kernels. `replace` gives one for each that it has.
    pub fn replace_kernels(
        self: &Arc<Self>,
        context: &Context,
        replace: impl FnOnce(&[Arc<Loaded>]) -> Result<Vec<Arc<Loaded>>>,
    ) -> Result<()> {
        self.ask(context, |state| {
            let template = state.work.next.as_ref().unwrap_or(state.template());
            let next = template.revised(context, replace(&template.frame.kernels)?)?;
            let mut values = state.values.clone();
            values.revise(next.clone());
            values.refresh().and_then(|()| Instance::exact_frame(context, &values))?;
            (state.work.next, state.work.failure) = (Some(next), None);
            Ok(())
        })
    }

    /// Waits until the background has nothing left to do for it, and tells if any of that has failed.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let (start, mut state) = (Instant::now(), self.state.lock());
        while state.work.is_queued {
            let left = timeout.saturating_sub(start.elapsed());
            if left.is_zero() {
                bail!(Timeout, "it is still being planned in the background after {timeout:?}; wait again");
            }
            self.is_idle.wait_for(&mut state, left.min(Duration::from_secs(1)));
        }
        state.work.failure.take().map_or(Ok(()), Err)
    }

    /// Plans and links a frame, and first compiles the programs that it lacks, one by one.
    fn complete(
        &self,
        (core, leave): (&Core, Leave<'_>),
        frame: Arc<Frame>,
        tuning: &mut Option<Arc<Tuning>>,
    ) -> Result<(Arc<ResidentPlan>, CompiledPlan)> {
        let (missing, mut held) = (Arc::new(Mutex::new(Missing::default())), Vec::new());
        let hints = Hints { missing: Some(missing.clone()), is_in_background: true, ..Hints::default() };
        loop {
            let outcome = self.step(leave, || compile(core, frame.clone(), tuning, &hints));
            let wanted = std::mem::take(&mut *missing.lock());
            if outcome.is_ok() || wanted.is_empty() {
                return outcome;
            }
            for (device, recipe) in &wanted {
                core.devices[*device].programs.make_room(wanted.len());
                // A program that does not compile is on record, and the next schedule does without it or says why.
                match self.step(leave, || Ok(core.devices[*device].program(recipe)))? {
                    Err(fault) if core.devices[*device].programs.compiled(recipe).is_none() => return Err(fault),
                    outcome => held.extend(outcome),
                }
            }
        }
    }

    fn step<T>(&self, leave: Leave<'_>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _held = leave.ask().filter(|_| !self.is_released.load(Ordering::Relaxed)).ok_or_else(cancelled)?;
        catching(work)
    }

    /// Does the next piece of work, without the lock.
    fn work_once(&self, core: &Core, leave: Leave<'_>, state: &mut MutexGuard<'_, State>) -> Result<()> {
        let (mut tuning, old, next) = (state.tuning.clone(), state.template().clone(), state.work.next.clone());
        let is_promotion = !state.work.is_incomplete && next.is_none();
        let mut values =
            state.work.promotion.clone().filter(|_| is_promotion).unwrap_or_else(|| state.values.clone().into());
        let (has_run, mut unpatchable) = (state.has_run(), Vec::new());
        let made = MutexGuard::unlocked(state, || {
            let instances = if is_promotion {
                let hints = Hints { lacks: Some(Arc::default()), is_in_background: true, ..Hints::default() };
                let compile = &mut |frame| self.step(leave, || compile(core, frame, &mut tuning, &hints));
                vec![Instance::exact(core, &values, compile)?.0]
            } else {
                next.iter().for_each(|next| values.revise(next.clone()));
                values.refresh()?;
                values.find_clashes();
                first_instances(core, &values, (&mut unpatchable, false), &mut |it| {
                    self.complete((core, leave), it, &mut tuning)
                })?
            };
            // Or else a submit would have to.
            let optimise = |plan: CompiledPlan| plan.executables().for_each(|it| it.optimise(&core.devices));
            self.step(leave, || {
                instances.iter().filter(|_| has_run).filter_map(|it| it.plan.resident()).for_each(optimise);
                Ok(instances)
            })
        });
        let is_next = |it: &Option<Arc<Template>>| it.as_ref().map(Arc::as_ptr);
        if is_promotion {
            state.work.promotion = None;
        }
        if !Arc::ptr_eq(&old, state.template()) || is_next(&next) != is_next(&state.work.next) {
            // The plan has changed meanwhile. What is still to do is done again, with the programs that there are now.
            return Ok(());
        }
        let outdated = if is_promotion {
            // The general instance serves if this has failed.
            made.into_iter().flatten().filter(|_| Arc::ptr_eq(&values.template, &old)).for_each(|it| state.keep(it));
            Vec::new()
        } else {
            (state.work.is_incomplete, state.work.next) = (false, None);
            let outdated = state.replace_instances(made?, unpatchable);
            next.into_iter().for_each(|next| state.values.revise(next));
            outdated
        };
        MutexGuard::unlocked(state, || drop(outdated));
        Ok(())
    }
}

fn cancelled() -> crate::error::Error {
    error!(Cancelled, "its work in the background ended when its pool was released; it keeps the schedule that it has")
}

impl Job for LivePlan {
    fn run(&self, core: &Core, leave: Leave<'_>) {
        let mut state = self.state.lock();
        while state.work.is_due() {
            let (began, frame) = (core.diagnostics.now(), state.template().frame.clone());
            match self.work_once(core, leave, &mut state) {
                Ok(()) => {
                    core.diagnostics.span(began, Track::Planning, || format!("{} in the background", frame.name()))
                }
                Err(fault) => {
                    if fault.kind != ErrorKind::Cancelled {
                        core.diagnostics.log(Level::Warning, format_args!("{} stays as it is: {fault}", frame.name()));
                    }
                    state.work = Work { failure: Some(fault), ..Work::default() };
                }
            }
        }
        state.work.is_queued = false;
        self.is_idle.notify_all();
    }
}
