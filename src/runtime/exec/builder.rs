//! Schedules a workload for a device, and links the schedule.
//!
//! A schedule may turn out not to link, because a fused program does not compile or its temporaries find no memory.
//! It is then made again without what failed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::frame::{Frame, Workload};
use super::link::{LinkJob, Linked};
use crate::backend::Timestamps;
use crate::error::{ErrorKind, Result, bail, error};
use crate::guard::catching;
use crate::kernel::Recipe;
use crate::plan::{DeviceView, LaunchTime, Region, Schedule, Slot, Tuning, Usual, schedule, window_start};
use crate::runtime::device::OpenDevice;
use crate::runtime::residency::{Allocator, ResidencySet, Storage};

/// Renamed temporaries, and the spares of tiles, each take at most one part in so many of the budget and of the device's
/// memory.
const SPARE_SHARE: u64 = 8;

/// Programs that have yet to be compiled, each with the number of its device.
pub type Missing = FxHashSet<(usize, Recipe)>;

/// What steers planning, beside the frame's options.
#[derive(Clone, Default)]
pub struct Hints {
    pub tuning: Arc<Tuning>,
    /// Whether new programs may be used even if the frame's options forbid them.
    pub may_compile: bool,
    /// If this is given, nothing is compiled. A schedule that lacks programs lists them here, and fails.
    pub missing: Option<Arc<Mutex<Missing>>>,
    /// If this is given, only the fused programs at hand are used. It is set if a schedule asks for another.
    pub lacks: Option<Arc<AtomicBool>>,
    pub pending: Option<Arc<PendingWrites>>,
    /// The device's memo is then left to the threads that are in a hurry.
    pub is_in_background: bool,
}

/// The small writes that come just before a schedule's first run, by the addresses of their buffers.
#[derive(Default)]
pub struct PendingWrites(FxHashMap<usize, Vec<(u64, Vec<u8>)>>);

impl PendingWrites {
    /// A larger write is likely to be plain data.
    const LARGEST: usize = 1 << 20;

    pub fn add(&mut self, (storage, offset, data): (&Arc<Storage>, u64, &[u8])) {
        if data.len() <= Self::LARGEST {
            self.0.entry(Arc::as_ptr(storage).addr()).or_default().push((offset, data.to_vec()));
        }
    }

    /// What they make of the `word` at an offset of a buffer.
    pub(super) fn over(&self, storage: &Arc<Storage>, offset: u64, word: u32) -> u32 {
        let mut bytes = word.to_le_bytes();
        for (start, data) in self.0.get(&Arc::as_ptr(storage).addr()).into_iter().flatten() {
            for (at, byte) in (offset..).zip(&mut bytes) {
                *byte = at.checked_sub(*start).and_then(|it| data.get(it as usize)).copied().unwrap_or(*byte);
            }
        }
        u32::from_le_bytes(bytes)
    }
}

/// One way to run a workload.
pub struct Variant {
    pub schedule: Box<Schedule>,
    pub linked: Linked,
    /// Made when a run is first to be measured, and when one is first to be traced.
    timed: [OnceLock<Linked>; 2],
    /// What its launches took in the last measured run that was waited for.
    pub times: Mutex<Option<Arc<[LaunchTime]>>>,
    pub slots: Arc<Vec<Slot>>,
}

impl Variant {
    fn new(mut schedule: Box<Schedule>, linked: Linked) -> Box<Self> {
        let (slots, (timed, times)) = (Arc::new(std::mem::take(&mut schedule.operations.slots)), Default::default());
        Box::new(Self { schedule, linked, timed, times, slots })
    }

    /// Where it is kept once it has been linked with timestamps.
    pub fn timed(&self, timestamps: Timestamps) -> &OnceLock<Linked> {
        &self.timed[usize::from(timestamps == Timestamps::Overlapped)]
    }

    /// All the ways in which it has been linked.
    pub fn links(&self) -> impl Iterator<Item = &Linked> {
        self.timed.iter().filter_map(OnceLock::get).chain([&self.linked])
    }

    #[inline]
    pub fn linked_with(&self, timestamps: Timestamps) -> &Linked {
        match timestamps {
            Timestamps::None => &self.linked,
            _ => self.timed(timestamps).get().expect("it is linked before a run has timestamps"),
        }
    }
}

/// A workload, and where its buffers are on the device that is to run it.
#[derive(Clone, Copy)]
pub struct Builder<'a> {
    pub allocator: Allocator<'a>,
    pub workload: &'a Workload,
    pub buffers: &'a ResidencySet,
    pub hints: &'a Hints,
}

impl<'a> Builder<'a> {
    fn device(self) -> &'a OpenDevice {
        &self.allocator.devices[self.buffers.device]
    }

    fn frame(self) -> &'a Frame {
        &self.workload.frame
    }

    /// Calls `use_view` with what the planner is to know about the device, where it trusts no word in a buffer.
    pub fn with_view<T>(self, use_view: impl FnOnce(DeviceView<'_>) -> T) -> T {
        let (open, may_compile) = (self.device(), !self.frame().options.no_compile || self.hints.may_compile);
        let lacking =
            || self.hints.lacks.as_ref().inspect(|it| it.store(true, Ordering::Relaxed)).is_none() && may_compile;
        let has_program = |recipe: &Recipe| open.programs.compiled(recipe).unwrap_or_else(lacking);
        use_view(DeviceView {
            target: open.target(),
            model: open.model(),
            heaps: &self.buffers.heaps,
            held: &self.buffers.held,
            has_program: &has_program,
            host_word: &|_, _| None,
            usual: None,
            spare_memory: self.spare_memory(),
            tuning: &self.hints.tuning,
        })
    }

    fn spare_memory(self) -> u64 {
        let open = self.device();
        let limits = [open.arenas.usage().budget.unwrap_or(u64::MAX), open.memory(), open.target().max_buffer_size];
        limits.into_iter().map(|limit| limit / SPARE_SHARE).fold(u64::MAX, u64::min)
    }

    pub fn link(self, schedule: &Schedule, timestamps: Timestamps) -> Result<Linked> {
        let job = LinkJob { device: self.device(), schedule, timestamps };
        let steps_that_did_not_compile = || {
            let failed = job.failed_recipes();
            let has_failed = |own: &Recipe| failed.iter().any(|it| (it.form, &it.body) == (own.form, &own.body));
            schedule.steps_of(schedule.launches().filter(|launch| has_failed(&launch.recipe))).unwrap_or_default()
        };
        catching(|| job.link(self.allocator, self.buffers, &self.frame().recording))
            .map_err(|fault| self.frame().blame(steps_that_did_not_compile, fault))
    }

    /// Refuses a schedule that lacks programs, if the hints ask for a list of those.
    fn check_programs(self, schedule: &Schedule) -> Result<()> {
        let (Some(missing), device) = (&self.hints.missing, self.device()) else { return Ok(()) };
        let mut recipes = LinkJob { device, schedule, timestamps: Timestamps::None }.recipes();
        recipes.extend(schedule.launches().filter_map(|launch| launch.unshaped.clone()));
        recipes.extend(schedule.replaced.iter().cloned());
        recipes.retain(|recipe| device.programs.compiled(recipe).is_none());
        if !recipes.is_empty() {
            missing.lock().extend(recipes.into_iter().map(|recipe| (device.number, recipe)));
            bail!(Unsupported, "some of its programs have not been compiled");
        }
        Ok(())
    }

    /// Refuses a workload whose pieces are still larger than the device can bind.
    fn check_bindings(self, schedule: &Schedule) -> Result<()> {
        let (device, operations) = (self.device(), &schedule.operations);
        for operation in operations.list.iter().filter(|operation| operation.part.is_some()) {
            for extent in operations.arguments_of(operation) {
                if let Region::Buffer(buffer) = extent.region
                    && window_start(extent.offset, extent.size, device.target()).is_none()
                {
                    let (storage, most) = (&self.frame().buffers[buffer as usize], device.target().max_binding_size);
                    let fault = error!(
                        Unsupported,
                        "a piece needs {} bytes of {storage}, and {} binds at most {most}; bind a smaller range",
                        extent.size,
                        device.info()
                    );
                    return Err(self.frame().blame(|| [operation.step], fault));
                }
            }
        }
        Ok(())
    }

    /// A variant that trusts no word in a buffer. Unless everything is to be fused, it compiles few programs of its
    /// own.
    pub fn fallback(self, view: DeviceView<'_>, usual: &Schedule) -> Result<Box<Variant>> {
        if self.frame().options.eager {
            return self.variant(&view);
        }
        let programs = LinkJob { device: self.device(), schedule: usual, timestamps: Timestamps::None }.recipes();
        let usual = Usual { spent: &usual.spent, programs };
        let has_program =
            &|recipe: &Recipe| (!recipe.overlapped || usual.programs.contains(recipe)) && (view.has_program)(recipe);
        self.variant(&DeviceView { has_program, usual: Some(&usual), ..view })
    }

    pub fn variant(self, view: &DeviceView<'_>) -> Result<Box<Variant>> {
        let (device, mut failed) = (self.device(), FxHashSet::default());
        loop {
            let (recording, options) = (&self.frame().recording, self.frame().options);
            let plan = |memo: &mut _| schedule(recording, &self.workload.portions, view, options, memo);
            let schedule =
                if self.hints.is_in_background { plan(&mut *Box::default()) } else { device.memo.lend(plan) }?;
            self.check_bindings(&schedule)?;
            self.check_programs(&schedule)?;
            match self.link(&schedule, Timestamps::None) {
                Ok(linked) => return Ok(Variant::new(schedule, linked)),
                Err(fault) if fault.kind == ErrorKind::Memory && schedule.takes_spare_memory() => {
                    return self.variant(&DeviceView { spare_memory: 0, ..*view });
                }
                // A fusion that did not compile is on record now, and the next schedule does without it.
                Err(fault) => {
                    let recipes =
                        LinkJob { device, schedule: &schedule, timestamps: Timestamps::None }.failed_recipes();
                    let new = recipes.into_iter().filter(|it| it.is_optional() && failed.insert(it.clone()));
                    if new.count() == 0 {
                        return Err(fault);
                    }
                }
            }
        }
    }
}
