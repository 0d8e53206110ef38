//! The state of a pool.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;

use super::reports::Reporter;
use super::trace::Tracer;
use super::tuning_cache::TuningCache;
use crate::backend::cache::CacheFolder;
use crate::backend::{Device, Engine};
use crate::error::{Result, bail, error};
use crate::plan::Rates;
use crate::runtime::device::{Devices, Diagnostics, KernelCache, OpenDevice};
use crate::runtime::exec::{Frame, Workload};
use crate::runtime::multi::SpreadFrame;
use crate::runtime::submit::{PlacedFrame, SharedQueue, Workers, register_for_loads};

pub struct Core {
    _workers: Workers,
    pub queue: SharedQueue,
    /// Measured if there are several devices.
    pub rates: OnceLock<Vec<Rates>>,
    pub kernels: Arc<KernelCache>,
    pub diagnostics: Arc<Diagnostics>,
    pub tracer: Tracer,
    /// If the pool checks anything.
    pub reporter: Option<Reporter>,
    /// If the pool has a cache folder.
    pub tuning_cache: Option<TuningCache>,
    /// Held for reading while memory is found for a plan or a buffer, and for writing to have the budget to oneself.
    pub(super) allocating: RwLock<()>,
    /// How often a buffer has been resized. It rises under the pool's lock.
    pub resizes: AtomicU64,
    pub devices: Devices,
}

impl Drop for Core {
    fn drop(&mut self) {
        self.reporter.iter().for_each(|reporter| reporter.close(&self.queue));
        self.diagnostics.close();
    }
}

impl Core {
    pub fn new(
        drivers: Vec<Box<dyn Device>>,
        diagnostics: Arc<Diagnostics>,
        cache_folder: Option<&Arc<CacheFolder>>,
        reporter: Option<Reporter>,
    ) -> Result<Self> {
        let open = |(number, driver)| OpenDevice::new(number, driver, &diagnostics).map(Arc::new);
        let devices: Devices = drivers.into_iter().enumerate().map(open).collect::<Result<_>>()?;
        let (queue, kernels) = (SharedQueue::new(devices.clone()), Arc::default());
        register_for_loads(&queue);
        Ok(Self {
            _workers: Workers::start(&queue, &kernels)?,
            tracer: Tracer::new(queue.clone(), diagnostics.clone()),
            tuning_cache: cache_folder.map(|folder| TuningCache::new(folder, &devices)),
            queue,
            rates: OnceLock::new(),
            kernels,
            reporter,
            diagnostics,
            allocating: RwLock::default(),
            resizes: 0.into(),
            devices,
        })
    }

    /// Gives a frame's steps their devices.
    pub fn place(&self, frame: Arc<Frame>) -> Result<PlacedFrame> {
        let mut queue = self.queue.lock();
        queue.residency().pick_device(0, !0)?;
        let queued = queue.group().map(|group| {
            Vec::from_iter(self.devices.iter().map(|it| if frame.options.frozen { 0.0 } else { group.queued(it) }))
        });
        drop(queue);
        let Some(queued) = queued else { return Ok(PlacedFrame::OneDevice(Workload::whole(frame))) };
        let unmeasured = Rates { alone: 1.0, together: 1.0, latency: 1.0, bytes_per_ns: 1.0 };
        let rates = self.rates.get().cloned().unwrap_or_else(|| vec![unmeasured; self.devices.len()]);
        SpreadFrame::new(frame, &self.devices, rates, &queued).map(|spread| PlacedFrame::SeveralDevices(spread.into()))
    }

    /// The device that the caller names by a number.
    pub fn device(&self, number: u32) -> Result<&OpenDevice> {
        match self.devices.get(number as usize) {
            Some(device) => Ok(device),
            None => bail!(
                Argument,
                "there is no device {number}: the pool's {} are numbered from 0; use one of them",
                self.devices.len()
            ),
        }
    }

    /// The caller's own device, if the pool is on one.
    pub fn engine(&self) -> Result<&dyn Engine> {
        let found = self.devices[0].driver.engine();
        found.ok_or_else(|| {
            error!(Unsupported, "the pool is not on your Vulkan device; open one with sinter_vulkan_pool_create")
        })
    }

    /// Refuses something for which sinter must submit work itself, if it may not.
    #[inline]
    pub fn require_queue(&self, what: &str) -> Result<()> {
        if self.devices[0].driver.engine().is_some_and(|engine| !engine.has_queue()) {
            bail!(
                Unsupported,
                "the pool has no queue, so it cannot {what}; use sinter_vulkan_record, or give the pool a queue"
            );
        }
        Ok(())
    }

    /// The devices that pass a test, as bits.
    pub fn devices_where(&self, mut test: impl FnMut(&OpenDevice) -> bool) -> u64 {
        self.devices.iter().fold(0, |bits, device| bits | u64::from(test(device)) << device.number)
    }

    /// The devices that a pin allows, as bits.
    pub fn pinned_to(&self, device: Option<u32>) -> Result<u64> {
        let count = self.devices.len();
        if let Some(device) = device.filter(|&device| device as usize >= count) {
            bail!(
                Argument,
                "it is pinned to device {device}, but the pool's {count} are numbered from 0; pin it to one of them"
            );
        }
        Ok(device.map_or(!0, |device| 1 << device))
    }

    /// The most bytes that all its devices can bind.
    pub fn least_binding_size(&self) -> u64 {
        self.devices.iter().map(|device| device.target().max_binding_size).min().unwrap_or(0)
    }

    /// Refuses an object that `owner` made, unless that is this pool.
    pub fn require_own(&self, owner: &Self, what: impl fmt::Display) -> Result<()> {
        if !std::ptr::eq(self, owner) {
            bail!(Handle, "{what} belongs to another pool; create it in this one");
        }
        Ok(())
    }
}
