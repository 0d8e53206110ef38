//! All that is known of one buffer, apart from the pool that it belongs to.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::host_copy::HostCopy;
use super::replicas::{Replica, Replicas, span_of};
use crate::backend::{Export, Opaque, Ticket};
use crate::error::{ErrorKind, Result, bail};
use crate::kernel::ImageLayout;
use crate::order::Order;
use crate::plan::{BufferFacts, Span};
use crate::runtime::device::{Block, Shortcut};
use crate::runtime::named::Named;

pub struct Storage {
    pub label: String,
    pub size: u64,
    /// The devices that it may be on, as bits.
    pub devices: u64,
    /// Whether it is zero at the start of each run, and not kept.
    pub scratch: bool,
    /// Whether it is an image's array of texels, and its layout if devices keep those in an order of their own.
    pub is_image: bool,
    pub image: Option<ImageLayout>,
    /// Whether other code may reach its memory, and what Vulkan needs for that.
    pub is_shared: bool,
    pub export: OnceLock<Export>,
    /// For a shared buffer on the caller's own Vulkan device.
    pub in_vulkan: OnceLock<InVulkan>,
    /// For a shared buffer that sinter fills when it is made: a submission that ends after that.
    pub initialised: OnceLock<Ticket>,
    /// Changed under the pool's lock. In a pool of one device there is one, which is always current.
    pub replicas: Mutex<Replicas>,
    /// When it was last used, by the clock of its pool's LRU list.
    pub used: AtomicU64,
    pub shortcut: Shortcut,
    pub host_copy: HostCopy,
    /// If it only stands for a parameter, and so has no memory: what the layer that knows parameters keeps of that.
    pub parameter: Option<Opaque>,
    /// A resize *retires* a storage and makes a new one. All the retired ones of a buffer share a cell that has the
    /// newest, which finds that cell if it is resized in turn.
    successor: OnceLock<Arc<Mutex<Arc<Storage>>>>,
    predecessors: OnceLock<Weak<Mutex<Arc<Storage>>>>,
}

/// Where a buffer is among the caller's Vulkan objects.
#[derive(Clone, Copy)]
pub struct InVulkan {
    pub buffer: u64,
    pub offset: u64,
    /// Whether another queue family owns it between runs.
    pub is_borrowed: bool,
}

impl Storage {
    /// Zeros, which are on no device yet.
    pub fn new(label: &str, size: u64, devices: u64, scratch: bool, is_shared: bool) -> Self {
        Self {
            label: label.to_owned(),
            size,
            devices,
            scratch,
            is_image: false,
            image: None,
            is_shared,
            export: OnceLock::new(),
            in_vulkan: OnceLock::new(),
            initialised: OnceLock::new(),
            replicas: Mutex::default(),
            used: AtomicU64::new(0),
            shortcut: Shortcut::default(),
            host_copy: HostCopy::new(size, is_shared),
            parameter: None,
            successor: OnceLock::new(),
            predecessors: OnceLock::new(),
        }
    }

    #[inline]
    pub fn is_retired(&self) -> bool {
        self.successor.get().is_some()
    }

    /// The storage that its buffer has now.
    pub fn current(self: &Arc<Self>) -> Arc<Self> {
        self.successor.get().map_or_else(|| self.clone(), |cell| cell.lock().clone())
    }

    /// To be called under the pool's lock.
    pub fn retire(&self, new: &Arc<Self>) {
        let cell = self.predecessors.get().and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Mutex::new(new.clone())));
        *cell.lock() = new.clone();
        _ = new.predecessors.set(Arc::downgrade(&cell));
        _ = self.successor.set(cell);
    }

    /// Refuses one that has been retired. That can change unless the pool's lock is held.
    #[inline]
    pub fn require_current(&self) -> Result<()> {
        if self.is_retired() {
            bail!(Stale, "{self} has been resized through another of its clones; use that one");
        }
        Ok(())
    }

    /// Refuses a scratch buffer or a parameter, which cannot be `used` in some way.
    #[inline]
    pub fn require_kept(&self, used: &str) -> Result<()> {
        if self.scratch {
            bail!(
                Argument,
                "{self} is scratch, so it holds nothing between runs and cannot be {used}; use an ordinary buffer"
            );
        } else if self.parameter.is_some() {
            bail!(Argument, "{self} has no memory of its own, so it cannot be {used}; use the value that you give it");
        }
        Ok(())
    }

    /// Refuses a buffer that only the steps of a run can reach, and so cannot be `used` in some other way.
    #[inline]
    pub fn require_reachable(&self, used: &str) -> Result<()> {
        if self.is_shared && self.in_vulkan.get().is_some_and(|it| it.is_borrowed) {
            bail!(
                Argument,
                "another queue family owns {self} between runs, so it cannot be {used}; copy in a graph to or from another buffer"
            );
        }
        self.require_kept(used)
    }

    /// The memory that so many of its bytes take on a device.
    pub fn footprint(&self, bytes: u64) -> u64 {
        self.image.map_or(bytes, |image| image.footprint())
    }

    /// Whether its memory is the caller's, and so no part of a budget.
    pub fn is_wrapped(&self) -> bool {
        self.is_shared && self.replicas.lock().all().any(|replica| !replica.block.is_counted())
    }

    /// What the planner is told of it.
    pub fn facts(&self) -> BufferFacts {
        BufferFacts {
            size: self.size,
            devices: self.devices,
            scratch: self.scratch,
            is_image: self.is_image,
            image: self.image,
            is_parameter: self.parameter.is_some(),
            may_shrink: false,
        }
    }

    /// Refuses words that have been lost.
    pub fn require_intact(&self, replicas: &Replicas, words: Span) -> Result<()> {
        match replicas.lost(words).next() {
            None => Ok(()),
            Some(Span { offset, size, .. }) => {
                // A write of texels is a dispatch, which needs the old ones.
                let way_out = if self.is_image { "make a new image" } else { "write them again" };
                bail!(
                    Device,
                    "the {size} bytes at offset {offset} of {self} were lost in an earlier failure; {way_out}"
                )
            }
        }
    }

    /// All its words.
    pub fn words(&self) -> Range<u64> {
        0..self.size.next_multiple_of(4)
    }

    /// Makes a block the only replica of a shared buffer.
    pub fn adopt(&self, device: usize, block: Block) {
        let mut replicas = self.replicas.lock();
        replicas.add(Arc::new(Replica { device, bytes: self.words(), block }), true);
        // Other code may write any of it, so none of it is known to be zero if the device fails.
        replicas.written_everywhere(span_of(self.words()));
    }

    /// Waits until a new shared buffer has its first bytes, which would otherwise land on top of other code's.
    pub fn wait_until_initialised(&self) -> Result<()> {
        match self.initialised.get().map(|fence| fence.wait(Duration::MAX)) {
            Some(Err(fault)) if fault.kind == ErrorKind::Device => Err(fault.at(self)),
            // Any other failure is that of a run before it.
            _ => Ok(()),
        }
    }

    /// Where a shared buffer is, if its device has addresses.
    pub fn address(&self) -> Option<u64> {
        self.replicas.lock().all().next().map(|replica| replica.block.heap.address).filter(|&address| address != 0)
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_image { "image" } else { "buffer" };
        Named(if self.parameter.is_some() { "parameter" } else { kind }, &self.label).fmt(f)
    }
}

/// Refuses buffers that are different names for the same memory, since nothing would order the steps that use them.
pub fn check_apart(buffers: &[Arc<Storage>]) -> Result<()> {
    let shared = buffers.iter().filter(|storage| storage.is_shared);
    let start = |it: &Storage| it.in_vulkan.get().map(|at| (at.buffer, at.offset)).or_else(|| Some((0, it.address()?)));
    let mut all = Vec::from_iter(shared.filter_map(|storage| Some((start(storage)?, storage))));
    all.order_in_place(|(start, _)| *start);
    all.retain(|(_, storage)| storage.size > 0);
    match all.windows(2).find(|pair| (pair[0].0.0, pair[0].0.1 + pair[0].1.size) > pair[1].0) {
        Some(pair) => bail!(
            Range,
            "{} and {} overlap in memory; wrap it once, and use ranges or views of that",
            pair[0].1,
            pair[1].1
        ),
        None => Ok(()),
    }
}
