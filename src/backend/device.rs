//! The traits that each back end implements, and the plain data that crosses them.
//!
//! A [`Device`] makes things: heaps, programs and replays. Its [`Queue`] runs work in the order of the calls, none of which
//! waits for earlier work. The runtime calls the queue under its pool's lock. Everything else, dropping included, may
//! happen on any thread at any time, and must neither wait for queued work nor disturb it: an object that is dropped is
//! freed once the queue has passed its last use.

use std::sync::Arc;
use std::{any::Any, time::Duration};

use smallbox::{SmallBox, smallbox, space};
use smallvec::SmallVec;

use super::cache::CacheFolder;
use super::engine::Engine;
use super::images::Images;
use super::interop::Interop;
use super::staging::{Ledger, Need};
use crate::error::{Result, bail};
use crate::kernel::{AtomicRewrites, Program, Recipe, Target, lower};
use crate::reuse::{Counted, SpareCells};

/// The driver interface behind a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backend {
    /// NVIDIA's driver, with NVRTC.
    Cuda,
    /// Vulkan, Metal or Direct3D 12, through wgpu.
    Wgpu,
}

/// What kind of processor a device is, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceKind {
    /// A GPU with memory of its own.
    Discrete,
    /// A GPU that shares the host's memory, or is virtual.
    Integrated,
    /// A driver that runs on the CPU.
    Software,
}

/// The description of a device, available without opening it.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// The back end that drives it.
    pub backend: Backend,
    /// Its number within the back end: the `1` of `"cuda:1"`.
    pub index: u32,
    /// The driver's name for it.
    pub name: String,
    /// What kind of processor it is.
    pub kind: DeviceKind,
    /// Its memory in bytes, or 0 where the driver does not tell.
    pub memory: u64,
    /// How many multiprocessors it has; for a software adapter, the CPU's cores. A guess where the driver does not tell.
    pub units: u32,
    /// How many operations on `f32` it runs in the time of one on `f64`. A guess where the driver does not tell.
    pub double_ratio: u32,
    /// Its PCI domain, bus and device, where the driver tells.
    pub pci: Option<[u32; 3]>,
    /// The UUID that CUDA and Vulkan both know it by, or zeros.
    pub uuid: [u8; 16],
    /// Its features and limits.
    pub target: Target,
}

/// What a pool asks of every device that it opens.
#[derive(Clone, Default)]
pub struct Settings {
    /// Where compiled kernels are kept between processes.
    pub cache_folder: Option<Arc<CacheFolder>>,
    /// The most bytes of staging.
    pub staging_budget: Option<u64>,
    /// Keeps work away from a card for as long as the result lives, because its driver is about to block every call that
    /// queues any.
    pub hold_back: Option<fn(&DeviceInfo) -> Opaque>,
}

/// An object that only the back end that made it can look into.
#[derive(Clone)]
pub struct Opaque(Arc<dyn Any + Send + Sync>);

impl Opaque {
    pub fn new(value: impl Any + Send + Sync) -> Self {
        Self(Arc::new(value))
    }

    /// The same for an object that is shared already. It allocates nothing.
    pub fn of(shared: Arc<dyn Any + Send + Sync>) -> Self {
        Self(shared)
    }

    /// The object, as the type that it was made from.
    pub fn get<T: Any>(&self) -> &T {
        self.0.downcast_ref().expect("an object was handed to a back end that did not make it")
    }

    /// How many clones of it there are, this one included.
    pub fn owners(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    /// A reference that does not keep the object alive.
    #[cfg(test)]
    pub fn downgrade(&self) -> std::sync::Weak<dyn Any + Send + Sync> {
        Arc::downgrade(&self.0)
    }

    /// A number that no other live object has.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).cast::<()>().addr()
    }
}

/// One allocation of device memory, which buffers are carved from.
#[derive(Clone)]
pub struct Heap {
    pub raw: Opaque,
    pub size: u64,
    /// Where it starts, under [`Addressing::Flat`](crate::kernel::Addressing::Flat). A multiple of 256.
    pub address: u64,
    /// Whether it is in the host's memory. Only kernels and [`Queue::copy`] can then reach it.
    pub on_host: bool,
}

/// What a view shows, under [`Addressing::Windows`](crate::kernel::Addressing::Windows).
#[derive(Clone)]
pub enum Window {
    /// As much of a heap, from a multiple of 256 on, as one binding can hold.
    Heap { heap: Heap, start: u64 },
    /// The same of the submission's output.
    Output { start: u64 },
    /// From [`Images::view`].
    Image(Opaque),
    /// No view shows it.
    Unused,
}

/// How many workgroups a launch has.
#[derive(Clone)]
pub enum Grid {
    /// These many, none of them zero.
    Direct([u32; 3]),
    /// `Windows` only: three words in a heap that the launch has no window on.
    Indirect { heap: Heap, offset: u64 },
    /// `Flat` only: along x, as many as the device can keep running at once, but no more than this.
    Resident(u32),
}

/// One run of a compiled program.
#[derive(Clone)]
pub struct Launch {
    /// From [`Device::compile`].
    pub pipeline: Opaque,
    pub grid: Grid,
    /// [`Program::param_words`] words.
    pub params: SmallVec<[u32; 24]>,
    /// `Windows` only: what [`Program::view_windows`] refers to.
    pub windows: SmallVec<[Window; 3]>,
    /// Under `Flat` the back end then puts the address of each submission's output in `params[0..2]`, low word first.
    pub writes_output: bool,
    /// Its predicted time, as a part of the longest that one submission should take. `Windows` only: a replay is cut into
    /// submissions that stay within 1, so that none trips the operating system's watchdog.
    pub duration: f32,
}

/// A launch graph that runs again and again, on a device with [`Target::has_loops`].
#[derive(Clone)]
pub struct Loop {
    /// Its `after` indices are its own. It may hold loops, never writes the output, and has at least one launch.
    pub body: Vec<Node>,
    /// The address of a `u32` that is tested before each turn. Zero ends the loop.
    pub condition: u64,
    /// The address of a scratch word for the back end.
    pub counter: u64,
    /// The most turns, at least 1.
    pub most: u32,
}

/// What a node does.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "nearly every node is a launch")]
pub enum Work {
    /// Nothing: it only joins dependencies.
    Join,
    Launch(Launch),
    Loop(Loop),
}

impl Work {
    pub fn launch(&self) -> Option<&Launch> {
        if let Self::Launch(launch) = self { Some(launch) } else { None }
    }
}

/// A place in a launch graph.
#[derive(Clone)]
pub struct Node {
    pub work: Work,
    /// The earlier nodes that must finish first, without repeats.
    pub after: Vec<u32>,
}

/// A launch graph to be prepared once and submitted often.
pub struct Replay {
    /// In an order in which they can run one after another.
    pub nodes: Vec<Node>,
    pub timestamps: Timestamps,
}

/// Whether a replay is *timed*, so that it gives [`Pending::timings`], and how it then runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timestamps {
    None,
    /// The launches run one after another, in the listed order. It has no loops.
    Serial,
    /// They overlap as they would without timestamps.
    Overlapped,
}

/// When a timed replay ran, in nanoseconds.
#[derive(Default)]
pub struct Timings {
    /// Its start, on a clock that all the device's submissions share.
    pub origin: u64,
    /// The start and the end of each launch or loop from there, in the listed order.
    pub spans: Vec<[f64; 2]>,
}

/// A copy from a heap to a submission's output. All three numbers are multiples of four, and `size` is not zero.
#[derive(Clone)]
pub struct Download {
    pub heap: Heap,
    pub offset: u64,
    pub size: u64,
    pub output_offset: u64,
}

/// A copy between heaps. All three numbers are multiples of four.
#[derive(Clone)]
pub struct HeapCopy {
    pub from: Heap,
    pub from_offset: u64,
    pub to: Heap,
    pub to_offset: u64,
    pub size: u64,
}

/// Work for [`Queue::submit`], in the order in which it runs. Any part may be empty.
#[derive(Default)]
pub struct Submission<'a> {
    /// A name for debuggers, or `""`. It is the same in every submission of a replay.
    pub label: &'a str,
    /// From [`Device::prepare`].
    pub replay: Option<&'a Opaque>,
    /// The heaps of the replay's buffers that other code uses too.
    pub shared: &'a [Heap],
    /// The replay's images that are the host program's, from [`Images::wrap`].
    pub wrapped_images: &'a [Opaque],
    /// Launches that run once, one after another, on a direct grid.
    pub epilogue: &'a [Launch],
    pub downloads: &'a [Download],
    /// The size of the output in bytes, a multiple of four.
    pub output_size: u64,
}

/// A submission in flight, and then its output. It may be dropped at any time.
pub trait Pending: Send + Sync {
    /// Whether the submission finished within `timeout`. Zero polls. Fails if the device failed.
    fn wait(&self, timeout: Duration) -> Result<bool>;

    /// The output, in host memory. Only to be called once `wait` has returned `true`.
    fn output(&self) -> &[u8];

    /// Those of a timed replay, and no spans for any other submission. Only to be called once `wait` has returned `true`.
    fn timings(&self) -> Result<Timings>;
}

/// A shared [`Pending`], which takes no allocation once warm.
pub type Ticket = Counted<SmallBox<dyn Pending, space::S32>>;

pub fn ticket(pending: impl Pending + 'static) -> Ticket {
    static SPARE: SpareCells<SmallBox<dyn Pending, space::S32>> = SpareCells::new();
    Counted::new(smallbox!(pending), &SPARE)
}

/// How much of the memory of dropped heaps [`Device::trim`] gives back.
#[derive(Clone, Copy)]
pub enum Trim {
    /// What has not been needed since the last such call. It waits for queued work only for a moment.
    Unused,
    /// All of it, if the work that uses it ends within `patience`.
    All { patience: Duration },
}

/// A recipe's compiled program.
pub struct Built {
    /// As from [`Device::compile`].
    pub pipeline: Opaque,
    pub atomic_rewrites: AtomicRewrites,
    /// Whether the cache folder had the program, so that it was not lowered.
    pub was_cached: bool,
}

impl Built {
    /// Lowers a recipe and compiles it.
    pub fn afresh(device: &(impl Device + ?Sized), recipe: &Recipe) -> Result<Self> {
        let program = lower(recipe, &device.info().target)?;
        Ok(Self { pipeline: device.compile(&program)?, atomic_rewrites: program.atomic_rewrites, was_cached: false })
    }
}

/// What a driver is given to compile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Code {
    /// CUDA C++.
    Cuda(String),
    /// PTX.
    Ptx(String),
    /// The words of a SPIR-V module.
    Spirv(Vec<u32>),
}

/// An open device.
pub trait Device: Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// Allocates a heap that reads as zero. `size` is a non-zero multiple of 256.
    fn allocate(&self, size: u64) -> Result<Heap>;

    /// Allocates a heap in the host's memory, which may hold anything.
    fn allocate_on_host(&self, size: u64) -> Result<Heap>;

    /// Compiles a program. The caller provides a large stack.
    fn compile(&self, program: &Program) -> Result<Opaque>;

    /// The code that it would compile for a program. The caller provides a large stack.
    fn code(&self, program: &Program) -> Result<Code>;

    /// The same as [`Self::compile`] from a recipe, which a back end may find in the cache folder without lowering it.
    fn build(&self, recipe: &Recipe) -> Result<Built> {
        Built::afresh(self, recipe)
    }

    /// Makes `replay` ready to be submitted. A timed replay is `Unsupported` on a device without timestamps.
    fn prepare(&self, replay: Replay) -> Result<Opaque>;

    /// Does the work for a prepared replay that pays only if it is submitted often. If that fails, it runs as before.
    fn optimise(&self, _replay: &Opaque) {}

    fn queue(&self) -> &dyn Queue;

    fn interop(&self) -> &dyn Interop;

    /// Present unless [`Target::max_images`] is 0.
    fn images(&self) -> Option<&dyn Images> {
        None
    }

    /// Present if the device is the host program's own.
    fn engine(&self) -> Option<&dyn Engine> {
        None
    }

    /// Whether [`Self::pull`] from that device really delivers. The runtime asks once for each ordered pair while a
    /// pool opens, so this may wait.
    fn probe_peer(&self, _from: &dyn Device) -> bool {
        false
    }

    /// Queues copies from heaps of a device that [`Self::probe_peer`] accepted to heaps of this one. They come after
    /// everything queued so far on both devices, and before everything queued later on either.
    fn pull(&self, from: &dyn Device, _copies: &[HeapCopy]) -> Result<()> {
        bail!(Internal, "{} was asked for a direct copy from {}, which it cannot reach", self.info(), from.info())
    }

    /// Makes the memory of dropped heaps available to the rest of the machine. The pool's lock is not held.
    fn trim(&self, how: Trim) -> Result<()>;

    /// Whether opening it made something in a driver that stays until the process ends.
    fn is_new(&self) -> bool {
        false
    }

    /// Fails if the device is known to have failed for good. A call's own failure need not mean that.
    fn health(&self) -> Result<()>;
}

/// A device's one in-order queue.
pub trait Queue: Send + Sync {
    fn staging(&self) -> &Ledger;

    /// Refuses a call whose transfers the staging budget has no room for. Otherwise makes the room, so that the call
    /// cannot run out of it halfway. Writes and submissions themselves never look at the budget.
    fn reserve(&self, need: Need) -> Result<()>;

    /// Queues a copy of `data` to a heap. The offset and the length are multiples of four.
    fn write(&self, heap: &Heap, offset: u64, data: &[u8]) -> Result<()>;

    /// Queues the zeroing of a few megabytes at most. The offset and the size are multiples of four.
    fn clear(&self, heap: &Heap, offset: u64, size: u64) -> Result<()>;

    /// Queues a copy between a heap on the device and one on the host, either way.
    fn copy(&self, copy: &HeapCopy) -> Result<()>;

    /// Queues launches that are independent of each other, on a direct grid, and that do not write an output.
    fn launch(&self, launches: &[Launch]) -> Result<()>;

    /// Starts what has been queued, and then the submission.
    fn submit(&self, submission: &Submission<'_>) -> Result<Ticket>;

    /// Starts what has been queued, which the back end may otherwise keep for the next submission. On the host
    /// program's device that is only a wish.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    /// Frees the staging that has long been idle, and the dropped objects that only a later submission would free. It is
    /// called a few times a second, under the pool's lock.
    fn tidy(&self) -> Result<()>;

    /// On CUDA, makes kernels leave their long loops, at once and whatever other calls are doing.
    fn start_cancelling(&self) {}

    /// Queues the end of that.
    fn stop_cancelling(&self) -> Result<()> {
        Ok(())
    }

    /// Whether everything that was started has ended, so that dropping the device will not block. The runtime keeps a
    /// device until this holds.
    fn is_idle(&self) -> bool;
}
