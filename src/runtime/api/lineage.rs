//! What a plan can tell about itself: its launches, which steps reach what, and its explanation.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::backend::Code;
use crate::error::{Result, bail};
use crate::guard::on_large_stack;
use crate::kernel::lower;
use crate::plan::{Explained, Explanation, Format, Launch, Schedule, Span, Step, Tuning, lineage};
use crate::reserve::try_list_of;
use crate::runtime::device::OpenDevice;
use crate::runtime::exec::{Executable, Frame};
use crate::runtime::submit::CompiledPlan;

/// One launch of a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchInfo {
    /// The number in the pool of the device that runs it.
    pub device: u32,
    /// The recorded steps that it runs, in rising order.
    pub steps: Vec<u32>,
}

/// Runs a query, and names the plan if that fails.
fn answer<T>(frame: &Frame, query: impl FnOnce() -> Result<T>) -> Result<T> {
    query().map_err(|fault| fault.at(frame.name()))
}

/// The launch that has a number, and the executable and the schedule that it is in.
fn find_launch(plan: &CompiledPlan, launch: u32) -> Result<(&Executable, &Schedule, &Launch)> {
    let mut count = 0;
    for executable in plan.next_run() {
        let schedule = executable.next_schedule();
        if let Some(found) = schedule.launch((u64::from(launch) - count) as u32) {
            return Ok((executable, schedule, found));
        }
        count += u64::from(schedule.launch_count);
    }
    bail!(Argument, "{}: there is no launch {launch} among {count}; use a lower index", plan.frame().name())
}

pub fn launch_info(plan: &CompiledPlan, launch: u32) -> Result<LaunchInfo> {
    let (executable, schedule, found) = find_launch(plan, launch)?;
    answer(plan.frame(), || Ok(LaunchInfo { device: executable.device() as u32, steps: schedule.steps_of([found])? }))
}

pub fn launch_code(plan: &CompiledPlan, devices: &[Arc<OpenDevice>], launch: u32) -> Result<Code> {
    let (executable, _, Launch { recipe, .. }) = find_launch(plan, launch)?;
    let device = &devices[executable.device()];
    answer(plan.frame(), || on_large_stack(|| device.driver.code(&lower(recipe, device.target())?)))
}

/// The `seeds`, and the steps whose data can reach one of them, or be in a span `at_end` of a run.
pub fn steps_reaching(frame: &Frame, seeds: &[u32], at_end: Option<Span>) -> Result<Vec<u32>> {
    answer(frame, || lineage(&frame.recording, &frame.running, seeds, at_end))
}

/// The step of the read that has a slot.
pub fn read_step(frame: &Frame, slot: u32) -> Result<u32> {
    let is_wanted = |step: &Step| matches!(*step, Step::Read { slot: own, .. } if own == slot);
    let Some(read) = frame.recording.steps.iter().position(is_wanted) else {
        let (name, count) = (frame.name(), frame.recording.slots);
        bail!(Argument, "{name}: there is no slot {slot} among {count}; use the slot that recording the read gave");
    };
    Ok(read as u32)
}

/// The numbers of the buffers that an executable uses.
fn buffers(executable: &Executable) -> impl Iterator<Item = u32> {
    executable.workload.resident.iter().map(|span| span.buffer)
}

pub fn explain(plan: &CompiledPlan, tuning: &Tuning, devices: &[Arc<OpenDevice>], format: Format) -> Result<String> {
    let frame = plan.frame();
    answer(frame, || {
        let labels = try_list_of(frame.buffers.iter().map(|storage| &*storage.label), "the explanation")?;
        let (shared, host_word) =
            (Vec::from_iter(frame.shared_inputs()), |buffer, offset| frame.host_word(buffer, offset));
        let mut explanation = Explanation::new(&frame.label, &frame.recording, frame.options, &labels, &frame.running)?;
        explanation.add_tuning(tuning);
        let (executables, mut users) = (Vec::from_iter(plan.next_run()), FxHashMap::<u32, u64>::default());
        for executable in &executables {
            buffers(executable).for_each(|buffer| *users.entry(buffer).or_default() |= 1 << executable.device());
        }
        for executable in executables {
            let (schedule, measured) = executable.next_schedule_with_times();
            explanation.add(Explained {
                number: executable.device(),
                name: devices[executable.device()].info().to_string(),
                schedule,
                measured,
                model: devices[executable.device()].model(),
                host_word: &host_word,
                shared: &shared,
                replicated: buffers(executable).filter(|buffer| users[buffer].count_ones() > 1).collect(),
            })?;
        }
        explanation.write(format)
    })
}
