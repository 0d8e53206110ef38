//! Buffers that the host reaches.
//!
//! On Vulkan their memory is sinter's own, and *lasting*: it stays mapped, without wgpu's knowing. wgpu frees all its own
//! buffers when a device is lost, and first waits for every view of them, which a caller's run may hold for good. It would
//! also put upload blocks in the card's memory, which the host writes slowly.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use wgpu::{BufferUsages, MapMode, Queue};

use super::bind::{Binder, Memory};
use super::vulkan::{self, HostMemory};
use crate::backend::staging::{Charge, Ledger};
use crate::error::Result;

const UNMAPPED: u8 = 0;
const WAITING: u8 = 1;
const MAPPED: u8 = 2;
const FAILED: u8 = 3;

/// A block of staging. A lasting one counts as mapped whenever any other would be.
pub struct Block {
    pub memory: Memory,
    pub lasting: Option<Arc<HostMemory>>,
    state: Arc<AtomicU8>,
    _charge: Charge,
}

impl Block {
    /// One for the host to write starts mapped. It is lasting if it `may_last` and the driver allows.
    pub fn new(binder: &Arc<Binder>, ledger: &Arc<Ledger>, size: u64, mode: MapMode, may_last: bool) -> Result<Self> {
        let (label, usage, state) = match mode {
            MapMode::Write => ("an upload", BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC, MAPPED),
            MapMode::Read => {
                ("results", BufferUsages::MAP_READ | BufferUsages::COPY_DST | BufferUsages::STORAGE, UNMAPPED)
            }
        };
        let make = |device: &_| may_last.then(|| vulkan::host_buffer(device, label, size, usage)).flatten();
        let (memory, lasting) = match binder.gpu.attempt(make)? {
            Some((buffer, lasting)) => (binder.adopt(buffer), Some(lasting)),
            None => (binder.allocate(label, size, usage)?, None),
        };
        Ok(Self { memory, lasting, state: Arc::new(state.into()), _charge: ledger.charge(size) })
    }

    /// Asks wgpu to map its first `size` bytes, unless that has been done. A later poll does it.
    pub fn map(&self, mode: MapMode, size: u64) {
        if self.state.compare_exchange(UNMAPPED, WAITING, Ordering::AcqRel, Ordering::Acquire).is_ok() {
            let state = self.state.clone();
            let done = move |outcome: std::result::Result<(), _>| {
                state.store(if outcome.is_ok() { MAPPED } else { FAILED }, Ordering::Release);
            };
            self.memory.buffer.map_async(mode, ..size, done);
        }
    }

    /// Has an unmapped upload block mapped again, by a poll after the submissions so far have ended.
    pub fn recall(&self, queue: &Queue) {
        if self.lasting.is_none() {
            return self.map(MapMode::Write, self.memory.buffer.size());
        }
        let state = self.state.clone();
        queue.on_submitted_work_done(move || state.store(MAPPED, Ordering::Release));
    }

    /// Whether mapping it succeeded, once that is known.
    pub fn mapping(&self) -> Option<bool> {
        Some(self.state.load(Ordering::Acquire)).filter(|&state| state >= MAPPED).map(|state| state == MAPPED)
    }

    pub fn is_mapped(&self) -> bool {
        self.mapping() == Some(true)
    }

    /// Tells whether the device can use it now.
    pub fn unmap(&self) -> bool {
        if self.is_mapped() {
            if self.lasting.is_none() {
                self.memory.buffer.unmap();
            }
            self.state.store(UNMAPPED, Ordering::Release);
        }
        self.state.load(Ordering::Acquire) == UNMAPPED
    }
}
