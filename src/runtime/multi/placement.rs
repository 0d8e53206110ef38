//! A division made real: its buffers are resident, and each subgraph has an executable wherever it may run.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use super::balance::LoadBalancer;
use super::room::{alternatives, planned_set, shards};
use super::spread::{Division, SpreadFrame};
use crate::backend::Need;
use crate::error::Result;
use crate::order::Order;
use crate::plan::{ShardLoad, Speed, Spread};
use crate::runtime::device::OpenDevice;
use crate::runtime::exec::{Assumptions, Executable, Hints};
use crate::runtime::residency::{Allocator, ResidencySet};

/// Builds each subgraph for its shard's device, and then for the alternatives. One for which that fails is struck off.
fn build(
    allocator: Allocator<'_>,
    division: &Division,
    shards: &mut [ShardLoad],
    sets: &[Arc<ResidencySet>],
    hints: &Hints,
) -> Result<Vec<Vec<Arc<Executable>>>> {
    let mut all = Vec::with_capacity(division.workloads.len());
    for (subgraph, workload) in division.spread.subgraphs.iter().zip(&division.workloads) {
        let build_for = |device: usize| Executable::new(allocator, workload, sets[device].clone(), hints);
        let shard = &mut shards[subgraph.shard];
        let mut own = vec![build_for(shard.device)?];
        for other in alternatives(*shard) {
            build_for(other).map_or_else(|_| shard.able &= !(1 << other), |executable| own.push(executable));
        }
        all.push(own);
    }
    Ok(all)
}

/// The staging for the results of the planned executables, on each device that has one.
fn outputs(executables: &[Vec<Arc<Executable>>]) -> Vec<(usize, Need)> {
    let mut all = Vec::<(usize, Need)>::new();
    for planned in executables.iter().map(|own| &own[0]) {
        let output = planned.output_size();
        match all.iter_mut().find(|(device, _)| *device == planned.device()) {
            Some((_, need)) => need.later += output,
            None => all.push((planned.device(), Need { output, ..Need::default() })),
        }
    }
    all
}

pub struct Placement {
    pub spread: Arc<Spread>,
    /// Those of the spread.
    pub assumptions: Assumptions,
    /// One for each device.
    pub sets: Vec<Arc<ResidencySet>>,
    /// For each subgraph, its executable on each device that it may run on, the planned one first.
    executables: Vec<Vec<Arc<Executable>>>,
    pub balancer: Arc<Mutex<LoadBalancer>>,
    pub has_movable_shards: bool,
    /// The staging for a run's results, on each device that is planned to have any.
    pub outputs: Vec<(usize, Need)>,
    /// For each subgraph: 64 times the residency's version after its last submission, plus its device.
    pub last_submitted: Vec<AtomicU64>,
    /// The subgraphs' numbers, device by device as planned.
    device_order: Vec<usize>,
}

impl Placement {
    /// Places one of a frame's divisions.
    pub fn new(
        allocator: Allocator<'_>,
        source: &SpreadFrame,
        division: &Division,
        hints: &Hints,
    ) -> Result<Box<Self>> {
        let (frame, spread) = (&source.frame, division.spread.clone());
        let sets = (0..allocator.devices.len()).map(|device| planned_set(allocator, frame, division, device));
        let mut sets: Vec<ResidencySet> = sets.collect::<Result<_>>()?;
        let mut shards = shards(allocator, frame, division, &mut sets);
        let sets = Vec::from_iter(sets.into_iter().map(Arc::new));
        let executables = build(allocator, division, &mut shards, &sets, hints)?;
        let mut device_order = Vec::from_iter(0..executables.len());
        device_order.order_by_key(|&subgraph| (executables[subgraph][0].device(), subgraph));
        Ok(Box::new(Self {
            has_movable_shards: shards.iter().any(|shard| shard.cost > 0.0 && shard.able.count_ones() > 1),
            balancer: Arc::new(Mutex::new(LoadBalancer::new(shards, Speed::of_each(&source.rates, spread.devices())))),
            outputs: outputs(&executables),
            last_submitted: executables.iter().map(|_| AtomicU64::new(0)).collect(),
            device_order,
            assumptions: Assumptions::new(spread.assumptions.clone()),
            spread,
            sets,
            executables,
        }))
    }

    pub fn executables(&self) -> impl Iterator<Item = &Arc<Executable>> {
        self.executables.iter().flatten()
    }

    /// Each subgraph's executable as planned, device by device.
    pub fn planned(&self) -> impl Iterator<Item = &Arc<Executable>> {
        self.device_order.iter().map(|&subgraph| &self.executables[subgraph][0])
    }

    pub fn executable(&self, subgraph: usize, device: usize) -> &Arc<Executable> {
        let found = self.executables[subgraph].iter().find(|it| it.device() == device);
        found.expect("a shard moves only to where it has executables")
    }

    /// The device that a subgraph would run on now.
    pub fn owner(&self, subgraph: usize) -> usize {
        self.balancer.lock().shards[self.spread.subgraphs[subgraph].shard].device
    }

    fn may_run_on(&self, device: usize) -> bool {
        self.executables().any(|it| it.device() == device)
    }

    pub fn has_memory_on(&self, device: usize) -> bool {
        self.may_run_on(device) || !self.sets[device].is_empty()
    }

    /// Fails if it has work for a device that has failed.
    pub fn check(&self, devices: &[Arc<OpenDevice>]) -> Result<()> {
        let failure = devices.iter().find_map(|it| it.check().err().filter(|_| self.may_run_on(it.number)));
        failure.map_or(Ok(()), |fault| Err(fault.at("it uses a device that has failed, so plan the graph again")))
    }
}
