//! What a plan can tell about itself: its launches, which steps reach what, and its explanation.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::error::{Result, bail};
use crate::plan::{DeviceView, Explained, Explanation, Format, Span, Step, lineage};
use crate::runtime::buffer::Range;
use crate::runtime::build::prepare::Hints;
use crate::runtime::plan::Plan;

/// One launch of a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchInfo {
    /// The number in the pool of the device that runs it.
    pub device: u32,
    /// The recorded steps that it runs, in rising order.
    pub steps: Vec<u32>,
}

impl Plan {
    /// One of the launches, those for transfers included. They are numbered device by device, in running order.
    pub fn launch(&self, launch: u32) -> Result<LaunchInfo> {
        let (prepared, mut count) = (self.prepared()?, 0);
        for (_, part) in prepared.layout(0).planned() {
            let launches = part.usual.schedule.launches();
            if let Some(found) = launches.get(launch as usize - count) {
                return Ok(LaunchInfo { device: part.device as u32, steps: part.usual.schedule.steps_of([*found]) });
            }
            count += launches.len();
        }
        bail!(Argument, "{}: there is no launch {launch} among {count}; use a lower index", self.name())
    }

    /// A launch's own steps, and those whose data can reach one of them within a run, in rising order.
    pub fn launch_lineage(&self, launch: u32) -> Result<Vec<u32>> {
        let (own, frame) = (self.launch(launch)?, self.frame());
        Ok(lineage(&frame.recording, &frame.running, &own.steps, None))
    }

    /// The read that has a slot, and the steps whose data can reach it within a run, in rising order.
    pub fn slot_lineage(&self, slot: u32) -> Result<Vec<u32>> {
        let frame = self.frame();
        let is_wanted = |step: &Step| matches!(*step, Step::Read { slot: own, .. } if own == slot);
        let Some(read) = frame.recording.steps.iter().position(is_wanted) else {
            let (name, count) = (self.name(), frame.recording.slots);
            bail!(Argument, "{name}: there is no slot {slot} among {count}; use the slot that recording the read gave");
        };
        Ok(lineage(&frame.recording, &frame.running, &[read as u32], None))
    }

    /// The steps whose data can be in a range at the end of a run, in rising order.
    pub fn range_lineage(&self, &Range { ref buffer, offset, size }: &Range) -> Result<Vec<u32>> {
        let checked = self.pool().require_own(&buffer.pool, &buffer.storage).and_then(|()| buffer.check(offset, size));
        let checked =
            checked.and_then(|size| buffer.storage.require_kept("traced past the end of a run").map(|()| size));
        let (size, frame) = (checked.map_err(|fault| fault.at(self.name()))?, self.frame());
        let number = frame.buffers.iter().position(|storage| Arc::ptr_eq(storage, &buffer.storage));
        let span = number.map(|number| Span { buffer: number as u32, offset, size });
        Ok(lineage(&frame.recording, &frame.running, &[], span))
    }

    /// Describes the launches, the transfers, the dropped steps, and why dependent steps are left unfused.
    pub fn explain(&self, format: Format) -> Result<String> {
        let (pool, prepared) = (self.pool(), self.prepared()?);
        let (frame, layout, mut users) = (&prepared.frame, prepared.layout(0), FxHashMap::<u32, u64>::default());
        let parts = layout.planned();
        for (share, part) in &parts {
            layout.spread.shares[*share]
                .holds
                .iter()
                .for_each(|span| *users.entry(span.buffer).or_default() |= 1 << part.device);
        }
        let labels: Vec<&str> = frame.buffers.iter().map(|storage| storage.label.as_str()).collect();
        let mut explanation = Explanation::new(self.name().1, &frame.recording, frame.options, &labels, &frame.running);
        for (share, part) in parts {
            let (number, schedule, seat) =
                (part.device, &part.usual.schedule, prepared.seat(pool, (0, share, part.device)));
            let replicated = seat
                .share
                .holds
                .iter()
                .map(|span| span.buffer)
                .filter(|buffer| users[buffer].count_ones() > 1)
                .collect();
            let name = pool.open_devices()[number].info().to_string();
            seat.with_view(Hints::NONE, |view| {
                let view = DeviceView { host_word: &|buffer, offset| frame.host_word(buffer, offset), ..view };
                explanation.add(Explained { number, name, view, schedule, replicated });
            });
        }
        Ok(explanation.write(format))
    }
}
