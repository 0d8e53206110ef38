//! The run handle.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{ErrorKind, Result};
use crate::reuse::Counted;
use crate::runtime::context::{CheckedRun, Context, Report};
use crate::runtime::exec::Telemetry;
use crate::runtime::submit::Tracked;

/// One submission of a plan or one read of a buffer, and then its results. Dropping it neither cancels nor waits.
#[derive(Clone)]
pub struct Run {
    pub(in crate::runtime) progress: Counted<Tracked>,
    pub(super) checked: Option<Arc<CheckedRun>>,
    pub(super) context: Arc<Context>,
}

impl Run {
    /// Waits until the run has finished. If `timeout` passes first, the error's kind says so, and the run goes on.
    ///
    /// If the pool's checks have found faults in it, the error's kind says that, and its results can still be taken.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let queue = &self.context.queue;
        let wait = || queue.wait(&self.progress, timeout).map(|()| self.progress.keep_times());
        match (&self.context.reporter, &self.checked) {
            (None, _) => wait(),
            (Some(reporter), Some(run)) => reporter.status(reporter.reports(queue, run, timeout)?),
            (Some(reporter), None) => wait().map(|()| reporter.collect(queue, Duration::ZERO)),
        }
    }

    /// What the pool's checks have found in it and what its kernels have printed, if it has finished.
    pub fn reports(&self) -> Result<&[Report]> {
        match self.context.reporter.as_ref().zip(self.checked.as_ref()) {
            Some((reporter, run)) => reporter.reports(&self.context.queue, run, Duration::ZERO),
            None => self.wait(Duration::ZERO).map(|()| &[][..]),
        }
    }

    /// Whether it has been seen to end.
    pub(crate) fn has_ended(&self) -> bool {
        self.progress.has_ended()
    }

    /// Cancels the run unless it has finished, and with it every other run of the pool that has not finished.
    pub fn cancel(&self) -> Result<()> {
        // Waiting for a run that has not started would try to start it, and a driver may block that until the cancel.
        let is_going = !self.progress.has_started()
            || self.wait(Duration::ZERO).is_err_and(|fault| fault.kind == ErrorKind::Timeout);
        if is_going { self.context.queue.cancel() } else { Ok(()) }
    }

    /// What a run that was submitted to be measured found, if it has finished.
    pub fn telemetry(&self) -> Result<&Telemetry> {
        self.wait(Duration::ZERO)?;
        self.context.queue.telemetry(&self.progress)
    }

    /// The bytes of a read, aligned to 16, if the run has finished.
    pub fn result(&self, slot: u32) -> Result<&[u8]> {
        self.progress.check_slot(slot, self.checked.as_ref().map(|run| run.slots))?;
        self.context.queue.wait(&self.progress, Duration::ZERO)?;
        self.progress.result(slot)
    }
}
