//! A spread made real: its buffers given room on the devices, and each share linked wherever it may run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::prepare::{Frame, Hints};
use super::seat::{Part, Seat};
use crate::backend::{Need, Submission};
use crate::error::Result;
use crate::plan::{LaneLoad, Pace, Rates, Spread};
use crate::reserve::{list_of, with_room};
use crate::runtime::device::OpenDevice;
use crate::runtime::order::lines::Lines;
use crate::runtime::order::pace::Balance;
use crate::runtime::pool::Pool;
use crate::runtime::resident::site::Site;
use crate::runtime::run::{List, Ran};
use crate::solve::bits;

/// To how many other devices a lane may move. Each costs a linked copy of its shares.
const MOST_HOSTS: usize = 3;
/// How many runs a layout has before it is optimised. Instantiating a CUDA graph costs about as much as they do.
const RUNS_BEFORE_OPTIMISING: u32 = 2;

/// Each lane's load, and where it may move: to the nearest of the devices that the plan uses anyway.
fn lanes(spread: &Spread, frozen: bool) -> Vec<LaneLoad> {
    let load = |device, able| LaneLoad { device, able, cost: 0.0, bytes: 0 };
    let (mut lanes, mut used) = (Vec::from_iter(spread.lanes.iter().map(|lane| load(lane.device, lane.able))), 0u64);
    for share in &spread.shares {
        let lane = &mut lanes[share.lane];
        (lane.cost, lane.bytes) =
            (lane.cost + share.cost, lane.bytes.max(share.needs.iter().map(|span| span.size).sum()));
        used |= 1 << lane.device;
    }
    for lane in &mut lanes {
        let mut hosts: Vec<usize> = bits(lane.able & used).filter(|&host| host != lane.device).collect();
        hosts.sort_by_key(|host| host.abs_diff(lane.device));
        hosts.truncate(if frozen { 0 } else { MOST_HOSTS });
        lane.able = hosts.into_iter().fold(1 << lane.device, |able, host| able | 1 << host);
    }
    lanes
}

/// The staging for the results of the planned parts, on each device that has one.
fn outputs(parts: &[Vec<Part>]) -> Vec<(usize, Need)> {
    let mut all = Vec::<(usize, Need)>::new();
    for part in parts.iter().map(|parts| &parts[0]) {
        let output = part.usual.linked.output_size;
        match all.iter_mut().find(|(device, _)| *device == part.device) {
            Some((_, need)) => need.later += output,
            None => all.push((part.device, Need { output, ..Need::default() })),
        }
    }
    all
}

pub struct Layout {
    pub spread: Arc<Spread>,
    /// One for each device.
    pub sites: Vec<Site>,
    /// For each share, its part on each device that it may run on, the planned one first.
    pub parts: Vec<Vec<Part>>,
    pub balance: Arc<Mutex<Balance>>,
    pub has_movable_lanes: bool,
    /// The staging for a run's results, on each device that is planned to have any.
    pub outputs: Vec<(usize, Need)>,
    /// For each share: 64 times the [`Lines::version`] after its last submission, plus its device.
    pub settled: Vec<AtomicU64>,
    runs: AtomicU32,
}

impl Layout {
    /// Lays out the frame's spread that has this `number`.
    pub fn new(pool: &Pool, frame: &Frame, number: usize, hints: Hints<'_>) -> Result<Self> {
        let (spread, devices) = (frame.spreads[number].clone()?, pool.open_devices().len());
        let sites = (0..devices).map(|device| Site::new(pool, frame, &spread, device));
        let mut sites: Vec<Site> = sites.collect::<Result<_>>()?;
        let mut lanes = lanes(&spread, frame.options.frozen);
        let hosts = |lane: LaneLoad| bits(lane.able).filter(move |&host| host != lane.device);
        for share in &spread.shares {
            for host in hosts(lanes[share.lane]) {
                let has_room = share.holds.iter().all(|&span| sites[host].offer(pool, frame, host, span));
                lanes[share.lane].able &= !(u64::from(!has_room) << host);
            }
        }

        let mut parts = with_room(spread.shares.len(), "the frame's shares");
        for (index, share) in spread.shares.iter().enumerate() {
            let part = |device: usize| {
                Part::new(Seat { pool, frame, share, site: &sites[device], key: (number, index, device) }, hints)
            };
            let mut own = vec![part(lanes[share.lane].device)?];
            for host in hosts(lanes[share.lane]) {
                part(host).map_or_else(|_| lanes[share.lane].able &= !(1 << host), |part| own.push(part));
            }
            parts.push(own);
        }
        let rates = pool.rates();
        let slowest = rates.iter().map(|rates| rates.bytes_per_ns).fold(f64::INFINITY, f64::min);
        let pace = |own: &Rates| Pace {
            ns_per_cost: 1.0 / own.together,
            ns_per_byte: 1.0 / own.bytes_per_ns + 1.0 / slowest,
            latency: own.latency,
        };
        let has_movable_lanes = lanes.iter().any(|lane| lane.cost > 0.0 && lane.able.count_ones() > 1);
        let balance = Arc::new(Mutex::new(Balance::new(lanes, rates.iter().map(pace).collect())));
        let (outputs, settled) =
            (outputs(&parts), list_of(parts.iter().map(|_| AtomicU64::new(0)), "the frame's shares"));
        let layout =
            Self { spread, sites, parts, balance, has_movable_lanes, outputs, settled, runs: AtomicU32::new(0) };
        if frame.options.eager {
            layout.optimise(pool);
        }
        Ok(layout)
    }

    /// Counts a run that is about to be submitted, and optimises once there have been enough.
    pub fn count_run(&self, pool: &Pool) {
        let is_early = self.runs.load(Ordering::Relaxed) <= RUNS_BEFORE_OPTIMISING;
        if is_early && self.runs.fetch_add(1, Ordering::Relaxed) == RUNS_BEFORE_OPTIMISING {
            self.optimise(pool);
        }
    }

    pub fn optimise(&self, pool: &Pool) {
        for part in self.parts.iter().flatten() {
            let driver = &pool.open_devices()[part.device].driver;
            part.cautious.iter().chain([&part.usual]).for_each(|variant| driver.optimise(&variant.linked.replay));
        }
    }

    /// Fails if it has work for a device that has failed.
    pub fn check(&self, devices: &[OpenDevice]) -> Result<()> {
        let mut failures =
            devices.iter().enumerate().filter_map(|(number, device)| Some((number, device.check().err()?)));
        match failures.find(|(number, _)| self.parts.iter().flatten().any(|part| part.device == *number)) {
            Some((_, fault)) if devices.len() > 1 => {
                Err(fault.at("it uses a device that has failed, so plan the graph again"))
            }
            failure => failure.map_or(Ok(()), |(_, fault)| Err(fault)),
        }
    }

    /// Whether it has memory on a device.
    pub fn is_on(&self, device: usize) -> bool {
        self.parts.iter().flatten().any(|part| part.device == device) || !self.sites[device].is_empty()
    }

    /// The device that a share would run on now.
    pub fn owner(&self, share: usize) -> usize {
        self.balance.lock().lanes[self.spread.shares[share].lane].device
    }

    pub fn part(&self, share: usize, device: usize) -> &Part {
        self.parts[share].iter().find(|part| part.device == device).expect("a lane moves only to where it is linked")
    }

    /// Each share's number and its part as planned, device by device.
    pub fn planned(&self) -> Vec<(usize, &Part)> {
        let mut all: Vec<_> = self.parts.iter().map(|parts| &parts[0]).enumerate().collect();
        all.sort_by_key(|(_, part)| part.device);
        all
    }

    pub fn submit(&self, frame: &Frame, lines: &mut Lines, share: usize, device: usize, measure: bool) -> Result<Ran> {
        let part = self.part(share, device);
        let cautious = !frame.upholds(&part.assumptions);
        let variant = part.variant(cautious);
        let linked = variant.measured.get().filter(|_| measure).unwrap_or(&variant.linked);
        let (replay, downloads, output_size) = (Some(&linked.replay), &linked.downloads, linked.output_size);
        let ticket = lines.submit(
            device,
            Submission { label: &frame.label, replay, downloads, output_size, ..Submission::default() },
        );
        let ticket = ticket.map_err(|fault| frame.blame(&self.spread.shares[share].steps(), fault))?;
        Ok(Ran { ticket, slots: List::Planned(variant.slots.clone()), share, device, cautious })
    }
}
