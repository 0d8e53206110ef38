//! A pool: its devices, and the lock that puts its calls in order.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::calibrate::calibrate;
use super::device::OpenDevice;
use super::kernel::KernelCache;
use super::memory::Block;
use super::queue::Queue;
use super::watch::Watchers;
use crate::backend::{self, DeviceInfo, Settings};
use crate::error::{Result, bail};
use crate::plan::Rates;

/// How a pool is opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct PoolOptions<'a> {
    /// As for [`Pool::new`].
    pub devices: Option<&'a str>,
    /// A folder in which compiled kernels are kept for later processes.
    pub cache_folder: Option<&'a Path>,
}

/// A set of devices, with the memory and the compiled code on them.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    _watchers: Option<Watchers>,
    queue: Arc<Mutex<Queue>>,
    /// Measured if there are several devices.
    rates: OnceLock<Vec<Rates>>,
    kernels: KernelCache,
    devices: Arc<[OpenDevice]>,
}

impl Pool {
    /// Opens `"all"` GPUs, or a list such as `"cuda:0,wgpu:1"`. `None` takes `SINTER_DEVICES`, else the best device.
    pub fn new(devices: Option<&str>) -> Result<Self> {
        Self::with_options(&PoolOptions { devices, ..PoolOptions::default() })
    }

    /// Opens a pool, with options.
    pub fn with_options(options: &PoolOptions<'_>) -> Result<Self> {
        let settings = Settings { cache_folder: options.cache_folder.map(Path::to_owned) };
        let open = |info| OpenDevice::open(info, &settings);
        let devices: Arc<[OpenDevice]> =
            backend::select(options.devices)?.into_iter().map(open).collect::<Result<_>>()?;
        let (queue, several) = (Arc::new(Mutex::new(Queue::new(devices.clone()))), devices.len() > 1);
        let _watchers = several.then(|| Watchers::start(&queue, devices.len())).transpose()?;
        let pool = Self(Arc::new(Shared {
            _watchers,
            queue,
            rates: OnceLock::new(),
            kernels: KernelCache::default(),
            devices,
        }));
        if several {
            _ = pool.0.rates.set(calibrate(&pool).map_err(|fault| fault.at("measuring the devices"))?);
        }
        backend::watch_for_exit(pool.open_devices().iter().map(|device| &device.driver));
        Ok(pool)
    }

    pub(super) fn rates(&self) -> Vec<Rates> {
        let unmeasured = Rates { alone: 1.0, together: 1.0, latency: 1.0, bytes_per_ns: 1.0 };
        self.0.rates.get().cloned().unwrap_or_else(|| vec![unmeasured; self.0.devices.len()])
    }

    /// The pool's devices, in the order in which they were named.
    pub fn devices(&self) -> Vec<DeviceInfo> {
        self.0.devices.iter().map(|device| device.info().clone()).collect()
    }

    pub(super) fn open_devices(&self) -> &[OpenDevice] {
        &self.0.devices
    }

    pub(super) fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.queue.lock()
    }

    pub(super) fn kernels(&self) -> &KernelCache {
        &self.0.kernels
    }

    /// Memory for a plan, which may hold anything.
    pub(super) fn allocate(&self, device: usize, size: u64) -> Result<Block> {
        self.open_devices()[device].allocate(size)
    }

    /// The same, in a heap of its own.
    pub(super) fn allocate_alone(&self, device: usize, size: u64) -> Result<Block> {
        Block::alone(&*self.open_devices()[device].driver, size)
    }

    /// At least `size` bytes that all of a device's plans share, and that keep nothing from one submission to the next.
    pub(super) fn scratch(&self, device: usize, size: u64) -> Result<Arc<Block>> {
        let shared = &self.open_devices()[device].scratch;
        if let Some(block) = shared.lock().upgrade().filter(|block| block.size >= size) {
            return Ok(block);
        }
        let block = Arc::new(self.allocate(device, size)?);
        *shared.lock() = Arc::downgrade(&block);
        Ok(block)
    }

    /// The devices that pass a test, as bits.
    pub(super) fn devices_where(&self, mut test: impl FnMut(&OpenDevice) -> bool) -> u64 {
        (0..).zip(self.open_devices()).fold(0, |bits, (index, device)| bits | u64::from(test(device)) << index)
    }

    /// The devices that a pin allows, as bits.
    pub(super) fn pinned_to(&self, device: Option<u32>) -> Result<u64> {
        let count = self.0.devices.len();
        if let Some(device) = device.filter(|&device| device as usize >= count) {
            bail!(
                Argument,
                "it is pinned to device {device}, but the pool's {count} are numbered from 0; pin it to one of them"
            );
        }
        Ok(device.map_or(!0, |device| 1 << device))
    }

    /// Refuses an object that `owner` made, unless that is this pool.
    pub(super) fn require_own(&self, owner: &Self, what: impl fmt::Display) -> Result<()> {
        if !Arc::ptr_eq(&self.0, &owner.0) {
            bail!(Handle, "{what} belongs to another pool; create it in this one");
        }
        Ok(())
    }
}

/// An object as a message names it: by its kind and its caller's label.
#[derive(Clone, Copy)]
pub(super) struct Named<'a>(pub &'static str, pub &'a str);

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(kind, "") => write!(f, "an unlabelled {kind}"),
            Self(kind, label) => write!(f, "{kind} \"{label}\""),
        }
    }
}
