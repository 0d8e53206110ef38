//! A plan in its two forms: one executable, or executables for several devices. The layers above treat both alike.

use std::sync::Arc;

use crate::backend::{Need, Timestamps};
use crate::error::Result;
use crate::guard::catching;
use crate::kernel::Form;
use crate::runtime::device::OpenDevice;
use crate::runtime::exec::{Executable, Frame, Hints, Workload};
use crate::runtime::multi::{DistributedPlan, SpreadFrame};
use crate::runtime::residency::{Allocator, check_budget};

/// What planning made of a graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PlanStats {
    /// The recorded dispatches, copies, fills, reads and repeats.
    pub steps: u64,
    /// The recorded dispatches, with those of a repeated body counted once.
    pub dispatches: u64,
    /// The launches that run the user's kernels, with those of a repeated body counted once.
    pub launches: u64,
    /// The launches that sinter adds for copies, fills, reads and indirect counts.
    pub transfer_launches: u64,
    /// The number of devices that the plan has work for.
    pub devices_used: u32,
}

/// A frame whose steps have been given their devices. It can be compiled any number of times.
pub enum PlacedFrame {
    OneDevice(Arc<Workload>),
    SeveralDevices(Box<SpreadFrame>),
}

impl PlacedFrame {
    pub fn frame(&self) -> &Arc<Frame> {
        match self {
            Self::OneDevice(workload) => &workload.frame,
            Self::SeveralDevices(spread) => &spread.frame,
        }
    }

    /// The same placement of a frame that [`Frame::on_buffers`] gave.
    pub fn in_frame(&self, frame: Arc<Frame>) -> Self {
        match self {
            Self::OneDevice(workload) => Self::OneDevice(workload.in_frame(&frame)),
            Self::SeveralDevices(spread) => Self::SeveralDevices(spread.in_frame(frame).into()),
        }
    }

    /// Refuses a frame whose buffers alone are over a device's budget.
    pub fn check_budgets(&self, devices: &[Arc<OpenDevice>]) -> Result<()> {
        match self {
            Self::OneDevice(workload) => check_budget(&devices[0], &workload.frame.buffers, &workload.resident),
            Self::SeveralDevices(spread) => spread.check_budgets(devices),
        }
    }

    pub fn compile(&self, allocator: Allocator<'_>, hints: &Hints) -> Result<CompiledPlan> {
        catching(|| match self {
            Self::OneDevice(workload) => {
                Executable::on_only_device(allocator, workload, hints).map(CompiledPlan::OneDevice)
            }
            Self::SeveralDevices(spread) => {
                DistributedPlan::new(allocator, spread, hints).map(CompiledPlan::SeveralDevices)
            }
        })
    }
}

/// What a submit needs of a plan. It keeps the plan's buffers resident.
#[derive(Clone)]
pub enum CompiledPlan {
    OneDevice(Arc<Executable>),
    SeveralDevices(Arc<DistributedPlan>),
}

impl CompiledPlan {
    /// Exactly one of these is there. Chaining the two gives one type of iterator for both forms.
    fn forms(&self) -> (Option<&Arc<Executable>>, Option<&DistributedPlan>) {
        match self {
            Self::OneDevice(executable) => (Some(executable), None),
            Self::SeveralDevices(plan) => (None, Some(plan)),
        }
    }

    pub fn frame(&self) -> &Arc<Frame> {
        match self {
            Self::OneDevice(executable) => executable.frame(),
            Self::SeveralDevices(plan) => &plan.frame,
        }
    }

    /// All that any run may submit.
    pub fn executables(&self) -> impl Iterator<Item = &Arc<Executable>> {
        let (one, several) = self.forms();
        one.into_iter().chain(several.into_iter().flat_map(DistributedPlan::executables))
    }

    /// Those that are planned to run any steps in a run that starts now, device by device.
    pub fn next_run(&self) -> impl Iterator<Item = &Arc<Executable>> {
        let (one, several) = self.forms();
        let one = one.filter(|executable| !executable.workload.portions.is_empty());
        one.into_iter().chain(several.into_iter().flat_map(DistributedPlan::next_run))
    }

    /// The staging for a run's results, on each device that is planned to have any.
    pub fn outputs(&self) -> impl Iterator<Item = (usize, Need)> {
        let (one, several) = self.forms();
        let one = one.map(|executable| (0, Need { output: executable.output_size(), ..Need::default() }));
        one.into_iter().chain(several.into_iter().flat_map(DistributedPlan::outputs).copied())
    }

    /// Fails if it has work for a device that has failed.
    pub fn check(&self, devices: &[Arc<OpenDevice>]) -> Result<()> {
        self.forms().1.map_or_else(|| devices[0].check(), |plan| plan.check(devices))
    }

    pub fn has_memory_on(&self, device: usize) -> bool {
        self.forms().1.is_none_or(|plan| plan.has_memory_on(device))
    }

    /// A device on which all of one of the frame's buffers is resident.
    pub fn device_holding(&self, buffer: usize) -> Option<usize> {
        self.forms().1.map_or(Some(0), |plan| plan.device_holding(buffer))
    }

    /// Links whatever a run with timestamps may need.
    pub fn link_with(&self, allocator: Allocator<'_>, timestamps: Timestamps) -> Result<()> {
        self.executables().try_for_each(|executable| executable.link_with(allocator, timestamps))
    }

    pub fn stats(&self) -> PlanStats {
        let (steps, mut devices) = (&self.frame().recording.steps, 0u64);
        let mut stats = PlanStats { steps: steps.len() as u64, ..PlanStats::default() };
        steps.iter().for_each(|step| step.visit_dispatches(1.0, &mut |_, _| stats.dispatches += 1));
        for executable in self.next_run() {
            devices |= 1 << executable.device();
            for launch in executable.next_schedule().launches() {
                *if launch.is_builtin() { &mut stats.transfer_launches } else { &mut stats.launches } += 1;
                stats.transfer_launches += u64::from(launch.recipe.form == Form::IndirectBatch);
            }
        }
        PlanStats { devices_used: devices.count_ones(), ..stats }
    }
}
