//! What each step costs and where it can run, and the groups that steps form.

use super::split::{DispatchValues, cut_dispatch};
use super::{Machine, bits};
use crate::error::{Result, bail};
use crate::kernel::Evaluator;
use crate::order::Order;
use crate::plan::names::{NamedSteps, listed};
use crate::plan::recording::{ASSUMED_GROUPS, Dispatch, Recording, Step, volume};
use crate::solve::DisjointSets;

/// The operations that moving one byte of device memory is worth.
const COST_OF_A_BYTE: f64 = 4.0;

#[derive(Clone, Copy)]
pub struct StepFacts {
    pub step: u32,
    pub group: usize,
    /// A guess at its operations.
    pub cost: f64,
    /// The devices that can run it whole, and those that could run a piece of it, as bits.
    pub able: u64,
    pub able_in_pieces: u64,
}

/// Steps that are tied together by buffers which the frame writes.
#[derive(Default)]
pub struct Group {
    /// Indices into [`Facts::steps`].
    pub steps: Vec<usize>,
    /// Those that are kept, and whether it uses a scratch buffer too. It is then never split.
    pub buffers: Vec<u32>,
    pub has_scratch: bool,
    pub cost: f64,
    pub dispatches: usize,
    /// The devices that can run all its steps and have room for all its buffers, as bits.
    pub able: u64,
}

pub struct Facts<'a> {
    pub recording: &'a Recording,
    pub machine: &'a Machine<'a>,
    pub steps: Vec<StepFacts>,
    pub groups: Vec<Group>,
}

impl<'a> Facts<'a> {
    pub fn new(recording: &'a Recording, steps: &[u32], machine: &'a Machine<'a>) -> Result<Self> {
        // Steps are tied through the buffers that they name, which come after them in the sets.
        let (written, mut sets) = (recording.last_writers(), DisjointSets::new(steps.len() + recording.buffers.len()));
        for (index, &step) in (0..).zip(steps) {
            recording.visit_spans(&recording.steps[step as usize], &mut |span, _| {
                written[span.buffer as usize]
                    .iter()
                    .for_each(|_| sets.unite(index, steps.len() + span.buffer as usize));
            });
        }
        let mut facts = Self { recording, machine, steps: Vec::with_capacity(steps.len()), groups: Vec::new() };
        for (index, &step) in steps.iter().enumerate() {
            // A set is named by its first step, so every step finds its group made already, or makes it.
            let group = facts.steps.get(sets.find(index)).map_or(facts.groups.len(), |first| first.group);
            if group == facts.groups.len() {
                facts.groups.push(Group { able: !0, ..Group::default() });
            }
            let (own, what) = (facts.of_step(step, group)?, &recording.steps[step as usize]);
            let group = &mut facts.groups[group];
            recording.visit_spans(what, &mut |span, _| match recording.buffers[span.buffer as usize].scratch {
                true => group.has_scratch = true,
                false => group.buffers.push(span.buffer),
            });
            group.steps.push(index);
            (group.cost, group.able) = (group.cost + own.cost, group.able & own.able);
            group.dispatches += usize::from(matches!(what, Step::Dispatch(_)));
            facts.steps.push(own);
        }
        for index in 0..facts.groups.len() {
            facts.groups[index].buffers.order();
            facts.groups[index].buffers.dedup();
            let buffers = || facts.groups[index].buffers.iter().copied();
            let sizes = || buffers().map(|buffer| recording.buffers[buffer as usize].size);
            let has_room = |&device: &usize| {
                let member = &machine.members[device];
                sizes().all(|size| size <= member.target.max_buffer_size)
                    && sizes().sum::<u64>() - facts.bytes_on(device, buffers()) <= member.free
            };
            let roomy = (0..machine.members.len()).filter(has_room).fold(0, |mask, device| mask | 1 << device);
            let Group { ref steps, has_scratch, able, .. } = facts.groups[index];
            if has_scratch && able == 0 {
                let steps = listed(NamedSteps::of(recording, steps.iter().map(|&index| facts.steps[index].step)));
                bail!(
                    Unsupported,
                    "{steps} share written buffers and use a scratch buffer, so they must run on one device, but their \
                     pins or the sizes of their ranges rule out each; pin them alike, or make the buffer an ordinary one"
                );
            }
            facts.groups[index].able &= if has_scratch && able & roomy == 0 { !0 } else { roomy };
        }
        Ok(facts)
    }

    fn of_step(&self, step: u32, group: usize) -> Result<StepFacts> {
        let (recording, members) = (self.recording, self.machine.members);
        let what = &recording.steps[step as usize];
        let (mut able, mut allowed) = (!0u64, self.machine.alive);
        let mut cost = if let Step::Copy { to, .. } | Step::Fill { to, .. } = what {
            COST_OF_A_BYTE * to.size as f64
        } else {
            0.0
        };
        recording.visit_spans(what, &mut |span, _| {
            allowed &= recording.buffers[span.buffer as usize].devices;
            (0..)
                .zip(members)
                .filter(|(_, member)| span.size > member.target.max_buffer_size)
                .for_each(|(device, _)| able &= !(1 << device));
        });
        what.visit_dispatches(1.0, &mut |dispatch, times| {
            (able, allowed) = (able & dispatch.bindable, allowed & dispatch.devices);
            cost += times * self.cost(dispatch);
        });
        if allowed == 0 {
            bail!(
                Unsupported,
                "step {step} can run on no device: its kernel, its pin, its buffers' pins and failures rule out each; pin them alike"
            );
        }
        Ok(StepFacts { step, group, cost: cost + 1.0, able: able & allowed, able_in_pieces: allowed })
    }

    fn cost(&self, dispatch: &Dispatch) -> f64 {
        let (kernel, values) = (&self.recording.kernels[dispatch.kernel as usize], DispatchValues::new(self, dispatch));
        let groups = volume(dispatch.groups).min(dispatch.indirect.map_or(u64::MAX, |_| ASSUMED_GROUPS));
        let invocations = groups as f64 * f64::from(kernel.invocations());
        // A loop without a bound gets the low guess, so that no frame is spread on the strength of it.
        let work =
            Evaluator::new(kernel, &values).map(|mut evaluator| evaluator.work()).filter(|work| work.turns.is_some());
        let bytes = kernel.bindings.iter().map(|binding| f64::from(binding.stride)).sum::<f64>();
        invocations * (work.map_or(kernel.summary.cost as f64, |work| work.operations) + COST_OF_A_BYTE * bytes)
    }

    /// The bytes of those of `buffers` that a device has.
    pub fn bytes_on(&self, device: usize, buffers: impl Iterator<Item = u32>) -> u64 {
        let held = buffers.filter(|&buffer| (self.machine.holders)(buffer) >> device & 1 == 1);
        held.map(|buffer| self.recording.buffers[buffer as usize].size).sum()
    }

    /// The device that can run a group and has the most of its buffers; among equals, `preferred`.
    pub fn nearest(&self, group: &Group, preferred: usize) -> usize {
        let able = bits(group.able).take_while(|&device| device < self.machine.members.len());
        able.max_by_key(|&device| (self.bytes_on(device, group.buffers.iter().copied()), device == preferred))
            .unwrap_or(preferred)
    }

    /// Whether any of a group's dispatches can be cut in two.
    pub fn can_split(&self, group: &Group) -> bool {
        !group.has_scratch
            && group.steps.iter().map(|&index| self.steps[index]).any(|facts| {
                match &self.recording.steps[facts.step as usize] {
                    Step::Dispatch(dispatch) => {
                        facts.able_in_pieces.count_ones() > 1 && cut_dispatch(self, dispatch, &[1.0; 2]).is_some()
                    }
                    _ => false,
                }
            })
    }
}
