//! A pool's queue as any thread sees it: the lock round it, and the calls that wait and so must not keep that lock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::compiled::CompiledPlan;
use super::issue::PlanRun;
use super::live_runs::{LiveRuns, Tracked};
use super::progress::Progress;
use super::queue::HostQueue;
use super::semaphores::Awaited;
use crate::backend::{Backend, Signal, Timestamps};
use crate::error::{Result, bail, error};
use crate::reuse::Counted;
use crate::runtime::device::{Devices, detect_loss};
use crate::runtime::exec::Telemetry;
use crate::runtime::residency::Allocator;

/// After how long without news a wait looks at the devices itself.
const UNATTENDED: Duration = Duration::from_millis(50);
/// How long a submit that cannot go into the backlog waits for a semaphore.
const SEMAPHORE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct SharedQueue {
    pub(super) mutex: Arc<Mutex<HostQueue>>,
    runs: Arc<LiveRuns>,
    pub devices: Devices,
}

impl SharedQueue {
    pub fn new(devices: Devices) -> Self {
        Self { mutex: Arc::new(Mutex::new(HostQueue::new(devices.clone()))), runs: Arc::default(), devices }
    }

    /// Takes the pool's lock.
    pub fn lock(&self) -> MutexGuard<'_, HostQueue> {
        let mut queue = self.mutex.lock();
        queue.residency().drop_lost_devices();
        queue
    }

    /// Takes it for a submit that comes `after` some signals and `before` others.
    ///
    /// A stream must be told to wait before the call returns, so such a run cannot stay in the backlog. For one, this
    /// first waits for every semaphore that would hold it up, and refuses it if that takes long.
    pub fn lock_between(&self, [after, before]: [&[(usize, Signal)]; 2]) -> Result<MutexGuard<'_, HostQueue>> {
        if !before.iter().any(|(_, signal)| matches!(signal, Signal::Stream(_))) {
            return Ok(self.lock());
        }
        let start = Instant::now();
        loop {
            let queue = self.lock();
            let first = queue.waits().chain([after]).find_map(|signals| Awaited::among(signals).transpose());
            let Some(awaited) = first.transpose()? else { return Ok(queue) };
            drop(queue);
            if !awaited.wait(SEMAPHORE_PATIENCE.saturating_sub(start.elapsed()))? {
                bail!(
                    Timeout,
                    "it has a stream in `before`, so it must go to the device now, but it follows a semaphore that has \
                     not reached {} after {SEMAPHORE_PATIENCE:?}. Nothing was done; submit the work that signals the \
                     semaphore, and call again",
                    awaited.value
                );
            }
        }
    }

    pub fn allocator(&self) -> Allocator<'_> {
        Allocator { devices: &self.devices, mutex: &*self.mutex }
    }

    /// Makes a run that is about to be submitted one of the pool's.
    pub fn track(&self, progress: Progress) -> Counted<Tracked> {
        self.runs.track(progress)
    }

    /// A run of a plan that is about to be submitted. If it `names_plan`, its failures do.
    pub fn new_run(&self, plan: CompiledPlan, timestamps: Timestamps, names_plan: bool) -> PlanRun {
        let measure = timestamps == Timestamps::Serial;
        PlanRun {
            progress: self.track(Progress::of_frame(plan.frame(), measure, names_plan)),
            plan,
            timestamps,
            arguments: None,
        }
    }

    /// Waits until a run has finished. If `timeout` passes first, the error's kind says so.
    pub fn wait(&self, run: &Progress, timeout: Duration) -> Result<()> {
        if !run.has_ended() {
            detect_loss(&self.devices, self.wait_for_devices(run, timeout))?;
        }
        if !run.end(&self.runs.cancels) {
            let fault =
                error!(Cancelled, "the run was cancelled, so what it writes is unspecified; write those buffers again");
            return Err(run.blame(None, fault));
        }
        Ok(())
    }

    fn wait_for_devices(&self, run: &Progress, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        let left = || timeout.saturating_sub(start.elapsed());
        let late = || error!(Timeout, "the run has not finished after {timeout:?}; wait again");
        let executions = loop {
            if let Some(started) = run.started.get() {
                break started.as_ref().map_err(|fault| run.blame(None, fault.clone()))?;
            }
            // The lock may be held for long by a call that a driver keeps waiting.
            let Some(mut queue) = self.mutex.try_lock_for(left().min(UNATTENDED)) else {
                if left().is_zero() {
                    return Err(late());
                }
                continue;
            };
            queue.advance();
            let changed = queue.changed.clone();
            if !run.has_started() && changed.wait_for(&mut queue, left().min(UNATTENDED)).timed_out() {
                queue.poll_devices();
                queue.advance();
                if left().is_zero() && !run.has_started() {
                    return Err(late());
                }
            }
        };
        for execution in executions.iter() {
            if !execution.submitted.fence.wait(left()).map_err(|fault| run.blame(Some(execution), fault))? {
                return Err(late());
            }
        }
        Ok(())
    }

    /// What a measured run found, if it has finished.
    pub fn telemetry<'r>(&self, run: &'r Progress) -> Result<&'r Telemetry> {
        self.wait(run, Duration::ZERO)?;
        run.telemetry(&self.devices)
    }

    /// Cancels all the runs that have been submitted and have not finished.
    pub fn cancel(&self) -> Result<()> {
        let (devices, runs) = (&self.devices, &self.runs);
        if devices.iter().all(|device| device.info().backend != Backend::Cuda) {
            bail!(
                Unsupported,
                "only CUDA can end a kernel early, and the pool has {}; bound the kernel's loops",
                devices[0].info()
            );
        }
        let _alone = runs.cancelling.lock();
        // Once kernels leave their loops, a run that has ended may have been cut short. So this comes first.
        runs.end_finished();
        // Another thread may hold the pool's lock while the driver makes it wait for the very work that is to end.
        // A run that it submits meanwhile finds the count odd, and is cancelled too.
        runs.cancels.advance();
        devices.iter().for_each(|device| device.driver.queue().start_cancelling());
        let mut queue = self.lock();
        runs.cancels.advance();
        queue.cancel_backlog();
        let stopped =
            devices.iter().filter(|device| device.check().is_ok()).map(|it| it.driver.queue().stop_cancelling());
        // Every device is told, even after one has failed.
        detect_loss(devices, stopped.reduce(Result::and).unwrap_or(Ok(())))
    }
}
