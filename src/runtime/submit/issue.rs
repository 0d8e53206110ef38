//! Hands writes, runs and reads to the devices, once their turn has come.

use std::cell::LazyCell;
use std::fmt::Display;
use std::sync::Arc;

use parking_lot::Condvar;

use super::compiled::CompiledPlan;
use super::live_runs::Tracked;
use crate::backend::{CommandBuffer, Need, Signal, Timestamps};
use crate::error::{Error, Result};
use crate::guard::catching;
use crate::plan::Span;
use crate::reuse::Counted;
use crate::runtime::device::{Demand, Devices, detect_loss};
use crate::runtime::exec::{Arguments, Executable, Executions, no_executions};
use crate::runtime::multi::{Coordinator, devices_written, write_replicas};
use crate::runtime::residency::{Residency, Storage, read_buffers, span_of};
use crate::solve::bits;

/// New bytes for a buffer, from an offset on.
pub type Change<'a> = (&'a Arc<Storage>, u64, &'a [u8]);

/// A run of a plan, on its way to the devices.
#[derive(Clone)]
pub struct PlanRun {
    pub plan: CompiledPlan,
    pub timestamps: Timestamps,
    /// If its plan is one executable that has parameters.
    pub arguments: Option<Arc<Arguments>>,
    pub progress: Counted<Tracked>,
}

pub struct Issuer {
    /// Only a pool of several devices has one.
    pub multi: Option<Coordinator>,
    /// The failure of a call that had returned already. Every later run reports it.
    late_failure: Option<Error>,
    pub residency: Residency,
}

impl Issuer {
    pub fn new(devices: Devices, wake: &Arc<Condvar>) -> Self {
        let multi = (devices.len() > 1).then(|| Coordinator::new(&devices, wake.clone()));
        Self { multi, late_failure: None, residency: Residency::new(devices) }
    }

    /// Fails if an earlier call has failed after it had returned.
    pub fn check(&self) -> Result<()> {
        self.late_failure.clone().map_or(Ok(()), Err)
    }

    /// For a loss that cannot be pinned to bytes. A pool of one device keeps no record of which are current.
    pub fn fail_late(&mut self, fault: Error, what: impl Display) {
        self.late_failure.get_or_insert(fault.at(format_args!("{what} was lost, so create a new pool")));
    }

    /// Passes an outcome on, and looks for failed devices if its error may come from one.
    pub fn detect_loss<T>(&self, outcome: Result<T>) -> Result<T> {
        detect_loss(&self.residency.devices, outcome)
    }

    /// Refuses writes and a run that the staging has no room for, and else gives the bytes of the writes and the
    /// staging that they take. `promised` and `is_held_up` are as in [`Need`].
    pub fn admit<'a>(
        &mut self,
        writes: impl Iterator<Item = Change<'a>>,
        run: Option<&PlanRun>,
        promised: u64,
        is_held_up: bool,
    ) -> Result<(usize, u64)> {
        let (mut demand, mut written, mut count, mut bytes) = (Demand::default(), 0, 0, 0);
        let may_be_cold = LazyCell::new(|| self.residency.devices.iter().any(|it| it.host_arenas.usage().taken > 0));
        for (storage, _, data) in writes {
            storage.require_current()?;
            demand.add(data.len(), data.len() >= Demand::LARGE && *may_be_cold);
            written |= if self.multi.is_some() { devices_written(storage) } else { 1 };
            (count, bytes) = (count + 1, bytes + data.len());
        }
        self.residency.queues.iter_mut().for_each(|queue| queue.expect_writes(count));
        for executable in run.filter(|run| run.arguments.is_some()).into_iter().flat_map(|run| run.plan.executables()) {
            demand.add(executable.patched_bytes(), true);
            written |= 1;
        }
        let outputs = || run.into_iter().flat_map(|run| run.plan.outputs());
        let concerned = outputs().fold(written, |all, (device, _)| all | 1 << device);
        for device in bits(concerned & self.residency.alive) {
            let need = outputs().find(|(other, _)| *other == device).map_or(Need::default(), |(_, need)| need);
            let demand = if written >> device & 1 == 1 { demand } else { Demand::default() };
            self.residency.queues[device].reserve(demand, Need { promised, is_held_up, ..need })?;
        }
        Ok((bytes, demand.staging()))
    }

    /// Other code may free a shared buffer's memory, so no write to one is left pending. On the caller's Vulkan device
    /// every write waits for the next run anyway.
    pub fn write<'a>(&mut self, writes: impl Iterator<Item = Change<'a>>) -> Result<()> {
        let (residency, mut shared) = (&mut self.residency, 0);
        for (storage, offset, data) in writes {
            residency.lru.touch(&storage.used);
            shared |= if storage.is_shared && storage.in_vulkan.get().is_none() { storage.devices } else { 0 };
            match self.multi {
                _ if data.is_empty() => continue,
                None => residency.write_only_replica(storage, offset, data)?,
                Some(_) => {
                    write_replicas(residency, storage, offset, data).inspect_err(|_| storage.host_copy.forget())?
                }
            }
            storage.host_copy.write(offset, data, &residency.copied_bytes);
        }
        if let Some(multi) = &mut self.multi {
            multi.shared_writes |= shared;
        }
        bits(shared).try_for_each(|device| residency.queues[device].flush_all())
    }

    /// Makes a write whose call has returned already. If that fails, its bytes are lost.
    pub fn write_late(&mut self, write @ (storage, offset, data): Change<'_>) {
        let mut attempt = || {
            let outcome = catching(|| self.write([write].into_iter()));
            self.detect_loss(outcome).map_err(|fault| (fault, self.residency.drop_lost_devices()))
        };
        // If it has run into a device that has failed, another may take it.
        match attempt().or_else(|(fault, lost_one)| if lost_one { attempt() } else { Err((fault, false)) }) {
            Ok(()) => {}
            Err((fault, _)) if self.multi.is_none() => {
                self.fail_late(fault, format_args!("an earlier write to {storage}"))
            }
            Err(_) => {
                storage.replicas.lock().mark_lost(span_of(offset..offset + data.len() as u64).words());
                self.residency.version += 1;
            }
        }
    }

    /// Lets go of the memory of a storage that has been retired, once all that was to use it has been issued.
    pub fn release(&mut self, storage: &Storage) {
        *storage.replicas.lock() = Default::default();
        self.residency.version += 1;
    }

    /// Has devices wait for signals, or else set them off.
    pub fn signal(&mut self, signals: &[(usize, Signal)], waits: bool) -> Result<()> {
        signals.iter().try_for_each(|(device, signal)| self.residency.queues[*device].signal(signal, waits))
    }

    /// Hands a run to its devices. On several, only a part may be able to go now, and it then gives `None`. If the run
    /// `is_accepted`, its submit can no longer be refused.
    pub fn start(&mut self, run: &PlanRun, is_accepted: bool) -> Result<Option<Executions>> {
        self.check()?;
        match &run.plan {
            CompiledPlan::OneDevice(executable) => self.execute(executable, run, None).map(Some),
            CompiledPlan::SeveralDevices(plan) => {
                let multi = self.multi.as_mut().expect("a plan is submitted to the pool that made it");
                multi.start(&mut self.residency, plan, run.timestamps, is_accepted)
            }
        }
    }

    fn execute(
        &mut self,
        executable: &Arc<Executable>,
        run: &PlanRun,
        into: Option<&CommandBuffer>,
    ) -> Result<Executions> {
        let (queue, mut executions) = (&mut self.residency.queues[0], no_executions());
        let execution = executable.submit(queue, run.timestamps, run.arguments.as_deref(), into)?;
        let broken = execution.is_fallback.then_some(&executable.assumptions);
        executable.frame().log_fallback(&queue.device.diagnostics, broken);
        executions.push(execution);
        Ok(executions)
    }

    /// Applies writes and records a run of a plan for one device, unless the staging has no room for them.
    pub fn record<'a>(
        &mut self,
        writes: impl Iterator<Item = Change<'a>> + Clone,
        run: &PlanRun,
        into: &CommandBuffer,
    ) -> Result<Executions> {
        let CompiledPlan::OneDevice(executable) = &run.plan else { unreachable!("only one device is the caller's") };
        self.check().and_then(|()| run.plan.check(&self.residency.devices))?;
        if self.admit(writes.clone(), Some(run), 0, false)?.1 + executable.output_size() == 0 {
            // Even such a run takes a little. But if no other is unfinished, only it can free what waiting writes hold.
            let queue = &mut self.residency.queues[0];
            let reserved = queue.reserve(Demand::default(), Need { uploads: Need::PADDING, ..Need::default() });
            reserved.or_else(|fault| if queue.device.driver.queue().is_idle() { Ok(()) } else { Err(fault) })?;
        }
        self.write(writes)?;
        run.progress.mark_submitted();
        self.execute(executable, run, Some(into))
    }

    /// `admit` says that the read may still be refused for the staging that it needs.
    pub fn read<'a>(
        &mut self,
        ranges: impl Iterator<Item = (&'a Arc<Storage>, Span)>,
        admit: bool,
    ) -> Result<Executions> {
        self.check()?;
        let (ranges, mut executions) = (ranges.map(|(storage, span)| (&**storage, span)), no_executions());
        read_buffers(&mut self.residency, ranges, admit, |submitted| executions.push(submitted.into()))?;
        Ok(executions)
    }
}
