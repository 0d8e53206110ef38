//! Starts the runs of a pool of several devices, one after another. It is used under the pool's lock.

use std::sync::Arc;

use parking_lot::Condvar;

use super::distributed::DistributedPlan;
use super::group::DeviceGroup;
use super::run::{DistributedRun, abandon_unstarted};
use crate::backend::Timestamps;
use crate::error::Result;
use crate::guard::catching;
use crate::runtime::device::OpenDevice;
use crate::runtime::exec::{Executions, Frame};
use crate::runtime::residency::Residency;
use crate::solve::bits;

pub struct Coordinator {
    pub group: DeviceGroup,
    /// The devices on which shared buffers have been written, as bits.
    pub shared_writes: u64,
    /// The run that has begun to go to its devices, and has had to stop.
    current: Option<DistributedRun>,
}

impl Coordinator {
    /// `wake` is signalled when there is a submission for a worker thread to wait for.
    pub fn new(devices: &[Arc<OpenDevice>], wake: Arc<Condvar>) -> Self {
        Self { group: DeviceGroup::new(devices, wake), shared_writes: 0, current: None }
    }

    /// Hands as much of a run to its devices as can go now. Until that is all, it gives `None`, and the next call must
    /// be for the same run. If the run `is_accepted`, its submit can no longer be refused.
    pub fn start(
        &mut self,
        residency: &mut Residency,
        plan: &Arc<DistributedPlan>,
        timestamps: Timestamps,
        is_accepted: bool,
    ) -> Result<Option<Executions>> {
        let run = self.current.take().map_or_else(|| DistributedRun::new(plan, timestamps), Ok);
        if run.is_err() && is_accepted {
            abandon_unstarted(&plan.frame, residency);
        }
        let mut run = run?;
        let outcome = catching(|| run.advance(residency, &mut self.group));
        // A call that is refused before anything has run changes nothing.
        if outcome.is_err() && (is_accepted || !run.executions.is_empty()) {
            run.abandon(residency);
        }
        if !outcome? {
            self.current = Some(run);
            return Ok(None);
        }
        run.log_fallback(&residency.devices[0].diagnostics);
        self.add_fences(residency, run.executions).map(Some)
    }

    /// Makes a run end after the writes before it even where it has no work: on every device if it has none at all, and
    /// else on those whose buffers other code can see.
    fn add_fences(&self, residency: &mut Residency, mut executions: Executions) -> Result<Executions> {
        let busy = executions.iter().fold(0, |all, it| all | 1 << it.submitted.device);
        for device in bits(residency.alive & if busy == 0 { !0 } else { self.shared_writes & !busy }) {
            executions.push(residency.queues[device].fence()?.into());
        }
        Ok(executions)
    }

    /// Forgets the run that has had to stop, if it `is_cancelled`.
    pub fn cancel(&mut self, is_cancelled: impl Fn(&Frame) -> bool) {
        self.current.take_if(|run| is_cancelled(&run.plan.frame));
    }
}
