//! The pool handle, which opens devices and makes every other object.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::buffer::{Buffer, BufferDesc, Range, read};
use super::calibrate::calibrate;
use super::capture::{Capture, Trigger};
use super::closure::closure;
use super::image::{Image, ImageDesc};
use super::interop::Semaphore;
use super::parameter::{Parameter, ParameterDesc};
use super::record::{Graph, Kernel};
use super::run::Run;
use crate::backend::cache::{CacheFolder, Warn};
use crate::backend::{self, Device, DeviceInfo, Ledger, Settings, VulkanDevice, on_driver_thread};
use crate::error::{Result, bail};
use crate::kernel::{Checks, CudaKernelDesc, KernelDesc};
use crate::runtime::context::{Context, Core, MemoryStats, Reporter, memory_stats, set_memory_budget};
use crate::runtime::device::{Diagnostics, Level, Log};
use crate::runtime::submit::pause_submissions;
use crate::solve::{Closure, Edge};

/// How a pool is opened.
#[derive(Clone, Default)]
pub struct PoolOptions<'a> {
    /// As for [`Pool::new`].
    pub devices: Option<&'a str>,
    /// A folder in which compiled kernels and the results of tuning are kept for later processes.
    pub cache_folder: Option<&'a Path>,
    /// The most bytes that sinter's files there may take, if not 256 MiB. Beyond it, those that were used longest ago go.
    pub cache_limit: Option<u64>,
    /// The most bytes to allocate on each device. Beyond it, cold buffers move to the host.
    pub memory_budget: Option<u64>,
    /// The most bytes of host memory for each device's transfers.
    pub staging_budget: Option<u64>,
    /// Is told of devices, compiles, fallbacks and evictions.
    pub log: Option<Log>,
    /// What its runs are checked for, besides what the environment's `SINTER_CHECK` asks.
    pub checks: Checks,
}

/// A set of devices, with the memory and the compiled code on them.
#[derive(Clone)]
pub struct Pool {
    pub(in crate::runtime) context: Arc<Context>,
    _owner: Arc<Owner>,
}

/// Goes with the last clone of a pool's handle, and ends the work that is then in the background.
struct Owner(Weak<Context>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.upgrade().into_iter().for_each(|context| context.background.cancel());
    }
}

impl Pool {
    /// Opens `"all"` GPUs, or a list such as `"cuda:0,wgpu:1"`. `None` takes `SINTER_DEVICES`, else the best device.
    pub fn new(devices: Option<&str>) -> Result<Self> {
        Self::with_options(&PoolOptions { devices, ..PoolOptions::default() })
    }

    /// Opens a pool, with options.
    pub fn with_options(options: &PoolOptions<'_>) -> Result<Self> {
        Self::on_driver_thread(options, |devices, settings| {
            backend::select(devices, settings)?.iter().map(|info| backend::open(info, settings)).collect()
        })
    }

    /// Opens a pool on the caller's own Vulkan device. The options name no devices.
    pub(crate) fn on_vulkan(engine: &VulkanDevice, options: &PoolOptions<'_>) -> Result<Self> {
        if let Some(devices) = options.devices {
            bail!(Argument, "`devices` is {devices:?}, but the pool is to be on your Vulkan device; leave it NULL");
        }
        let engine = engine.clone();
        Self::on_driver_thread(options, move |_, settings| Ok(vec![backend::adopt(&engine, settings)?]))
    }

    /// `open` is given the list of devices.
    fn on_driver_thread(
        options: &PoolOptions<'_>,
        open: impl FnOnce(Option<&str>, &Settings) -> Result<Vec<Box<dyn Device>>> + Send + 'static,
    ) -> Result<Self> {
        let PoolOptions { devices, cache_folder, cache_limit, memory_budget, staging_budget, log, checks } =
            options.clone();
        let (devices, cache_folder) = (devices.map(str::to_owned), cache_folder.map(Path::to_owned));
        on_driver_thread(move || {
            let (devices, cache_folder) = (devices.as_deref(), cache_folder.as_deref());
            let options =
                PoolOptions { devices, cache_folder, cache_limit, memory_budget, staging_budget, log, checks };
            Self::with_drivers(&options, |settings| open(devices, settings))
        })
    }

    /// Opens a pool on the drivers that `open` gives, in place of those that the options name.
    pub(in crate::runtime) fn with_drivers(
        options: &PoolOptions<'_>,
        open: impl FnOnce(&Settings) -> Result<Vec<Box<dyn Device>>>,
    ) -> Result<Self> {
        let staging_budget = options.staging_budget;
        if let Some(budget) = staging_budget.filter(|&budget| budget < Ledger::LEAST) {
            bail!(Argument, "the staging budget is {budget} bytes, and the least is {}; raise it", Ledger::LEAST);
        }
        let trigger = Trigger::from_environment()?;
        let diagnostics = Arc::new(Diagnostics::new(options.log.clone()));
        let log = diagnostics.clone();
        let warn: Warn = Arc::new(move |line| log.log(Level::Warning, format_args!("{line}")));
        // An empty path names no folder.
        let path = options.cache_folder.filter(|path| !path.as_os_str().is_empty());
        let cache_folder = path.map(|path| CacheFolder::new(path, options.cache_limit, warn));
        let settings = Settings { cache_folder, staging_budget, hold_back: Some(pause_submissions) };
        let reporter = Reporter::new(options.checks, &diagnostics)?;
        let context = Context::new(Core::new(open(&settings)?, diagnostics, settings.cache_folder.as_ref(), reporter)?);
        let devices = &context.devices;
        if devices.len() > 1 {
            _ = context.rates.set(calibrate(&context).map_err(|fault| fault.at("measuring the devices"))?);
        }
        for device in (0..devices.len() as u32).filter(|_| options.memory_budget.is_some()) {
            set_memory_budget(&context, device, options.memory_budget)?;
        }
        devices.iter().for_each(|device| device.arenas.forget_peak());
        trigger.into_iter().for_each(|trigger| _ = context.watcher.set(Box::new(trigger)));
        backend::watch_for_exit(devices.iter().map(|device| &device.driver));
        Ok(Self { _owner: Arc::new(Owner(Arc::downgrade(&context))), context })
    }

    /// The pool's devices, in the order in which they were named.
    pub fn devices(&self) -> Vec<DeviceInfo> {
        self.context.devices.iter().map(|device| device.info().clone()).collect()
    }

    /// Makes a buffer that holds `data`, which has `size` bytes, or else zeros.
    pub fn buffer(&self, label: &str, size: u64, data: Option<&[u8]>) -> Result<Buffer> {
        self.buffer_with(&BufferDesc { label, size, data, ..BufferDesc::default() })
    }

    /// Makes a buffer, with options.
    pub fn buffer_with(&self, desc: &BufferDesc<'_>) -> Result<Buffer> {
        Buffer::new(&self.context, desc)
    }

    /// Makes an image that holds zeros, or wraps one of the caller's.
    pub fn image(&self, desc: &ImageDesc<'_>) -> Result<Image> {
        Image::new(&self.context, desc)
    }

    /// Parses a kernel, and compiles it unfused for every device that can run it. At least one must.
    pub fn kernel(&self, desc: &KernelDesc<'_>) -> Result<Kernel> {
        Kernel::new(&self.context, desc)?.checked(desc.label)
    }

    /// Parses a kernel, and leaves compiling it to the first plan that needs it, or to that plan's background.
    pub fn deferred_kernel(&self, desc: &KernelDesc<'_>) -> Result<Kernel> {
        Kernel::parse(&self.context, desc, true)?.checked(desc.label)
    }

    /// Makes something that graphs can record in place of a value, and that each submit can set anew.
    pub fn parameter(&self, desc: &ParameterDesc<'_>) -> Result<Parameter> {
        Parameter::new(&self.context, desc)
    }

    /// Compiles a kernel in CUDA C++ or PTX for every CUDA device. There must be one.
    pub fn cuda_kernel(&self, desc: &CudaKernelDesc<'_>) -> Result<Kernel> {
        Kernel::from_cuda(&self.context, desc)
    }

    /// Makes an empty graph.
    pub fn graph(&self, label: &str) -> Graph {
        Graph::new(&self.context, label)
    }

    /// Makes the objects and the graph of a file from [`Capture::save`], unless they take over `limit` bytes, or else 8 GiB.
    pub fn open_capture(&self, path: &Path, limit: Option<u64>) -> Result<Capture> {
        Capture::open(&self.context, path, limit)
    }

    /// Imports a Vulkan timeline semaphore, which was exported as an opaque file descriptor, on one of the devices.
    pub fn import_semaphore(&self, device: u32, file: File) -> Result<Semaphore> {
        Semaphore::import(&self.context, device, file)
    }

    /// A timeline semaphore of the Vulkan device that the pool is on.
    pub(crate) fn wrap_semaphore(&self, device: usize, semaphore: u64) -> Result<Semaphore> {
        Semaphore::wrap(&self.context, device, semaphore)
    }

    /// Notes that the device has finished with the runs recorded so far that have no semaphore, and at most this value.
    pub(crate) fn finish_recorded(&self, value: u64) -> Result<()> {
        self.context.engine().map(|engine| engine.finish(value))
    }

    /// Refuses unless dropping this and one more handle would end the pool's use of the caller's Vulkan device.
    pub(crate) fn require_unused(&self) -> Result<()> {
        self.context.engine()?;
        match Arc::strong_count(&self.context).saturating_sub(2) {
            0 if self.context.queue.lock().advance() => Ok(()),
            0 => bail!(Argument, "a submit is still waiting for a semaphore; signal that first"),
            _ => bail!(
                Argument,
                "buffers, images, kernels, graphs, plans, runs or semaphores of the pool have not been released; release them first"
            ),
        }
    }

    /// Starts to read ranges as they are after all earlier calls, together. Each becomes a slot of the run.
    pub fn read(&self, ranges: &[Range]) -> Result<Run> {
        self.read_each(ranges.iter().map(|range| (&range.buffer, range.offset, range.size)))
    }

    pub(crate) fn read_each<'a>(
        &self,
        ranges: impl ExactSizeIterator<Item = (&'a Buffer, u64, u64)> + Clone,
    ) -> Result<Run> {
        read(&self.context, ranges)
    }

    /// The figures of one of the pool's devices.
    pub fn memory_stats(&self, device: u32) -> Result<MemoryStats> {
        memory_stats(&self.context, device)
    }

    /// Limits what the pool allocates on a device, and moves cold buffers to the host until it is within that.
    /// The memory that this frees goes back to the device.
    pub fn set_memory_budget(&self, device: u32, budget: Option<u64>) -> Result<()> {
        set_memory_budget(&self.context, device, budget)
    }

    /// Starts to record launches, transfers, plans and compiles. Until the trace ends, every run has timestamps.
    pub fn begin_trace(&self) -> Result<()> {
        self.context.tracer.begin()
    }

    /// Waits for the traced runs, and writes the trace to a file. If that fails, the trace goes on.
    pub fn end_trace(&self, path: &Path, timeout: Duration) -> Result<()> {
        self.context.tracer.end(path, timeout)
    }

    /// Gives what [`Closure::new`] does, with the rows merged on one of the pool's devices.
    ///
    /// If `timeout` passes first, the error's kind says so. What has been submitted by then still runs.
    pub fn closure(&self, tags: &[u64], edges: &[Edge], timeout: Duration) -> Result<Closure> {
        closure(&self.context, tags, edges, timeout)
    }
}
