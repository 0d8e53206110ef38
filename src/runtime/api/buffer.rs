//! Buffers, as their users see them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::interop::{Sharing, share};
use super::run::Run;
use crate::backend::{Export, Timestamps};
use crate::error::{Result, bail, error};
use crate::runtime::context::{Context, ResidentPlan, within_budget};
use crate::runtime::device::{alive, detect_loss};
use crate::runtime::exec::{Frame, Hints};
use crate::runtime::multi::even_share;
use crate::runtime::named::Named;
use crate::runtime::residency::{Storage, span_of};
use crate::runtime::submit::Progress;
use crate::solve::bits;

/// The most ranges in one read.
const MAX_READS: usize = 1 << 24;

/// Bytes that stay on a pool's devices from frame to frame.
#[derive(Clone)]
pub struct Buffer {
    pub(super) storage: Arc<Storage>,
    pub(super) context: Arc<Context>,
}

/// Some bytes of a buffer. They are checked when the range is used.
#[derive(Clone)]
pub struct Range {
    /// The buffer.
    pub buffer: Buffer,
    /// The first byte.
    pub offset: u64,
    /// The number of bytes, or `u64::MAX` for the rest of the buffer.
    pub size: u64,
}

/// What a buffer is made from.
#[derive(Clone, Copy, Debug, Default)]
pub struct BufferDesc<'a> {
    /// A name for messages.
    pub label: &'a str,
    /// The size in bytes.
    pub size: u64,
    /// `size` bytes to start with, in place of zeros.
    pub data: Option<&'a [u8]>,
    /// The number of the pool's device on which it and every step that uses it must stay.
    pub device: Option<u32>,
    /// Whether it reads as zero at the start of each run, and is not kept. Only a graph's steps can then use it.
    pub scratch: bool,
    /// How other code reaches its memory. It then stays on its `device`, or else on the first.
    pub sharing: Option<Sharing>,
}

impl Buffer {
    pub(super) fn new(
        context: &Arc<Context>,
        &BufferDesc { label, size, data, device, scratch, sharing }: &BufferDesc<'_>,
    ) -> Result<Self> {
        let (name, devices) = (Named("buffer", label), &*context.devices);
        if let Some(data) = data.filter(|data| data.len() as u64 != size) {
            bail!(Argument, "{name} has {size} bytes, but its data has {}; make them equal", data.len());
        }
        let device = device.or(sharing.map(|_| 0));
        let allowed = context.pinned_to(device).map_err(|fault| fault.at(name))?;
        let storage = Arc::new(Storage::new(label, size, allowed, scratch, sharing.is_some()));
        sharing.map(|_| storage.require_kept("shared")).transpose()?;
        data.map(|_| storage.require_kept("given data")).transpose()?;
        let budget = |device: usize| devices[device].arenas.usage().budget;
        let most = |device: usize| devices[device].target().max_buffer_size.min(budget(device).unwrap_or(u64::MAX));
        let allowed = context.queue.lock().residency().pick_device(0, storage.devices).map_err(|fault| fault.at(name));
        let allowed = allowed.map(|_| bits(storage.devices & alive(devices)))?;
        let has_room = |device: usize, size: u64| size <= most(device).min(devices[device].free());
        let share_fits = |device: usize| {
            let share = even_share(size, device, devices.len());
            let share = share.end.saturating_sub(share.start);
            has_room(device, share) || budget(device).is_some() && share <= most(device)
        };
        let can_be_divided = device.is_none() && devices.len() > 1 && (0..devices.len()).all(share_fits);

        let home = match allowed
            .clone()
            .filter(|&device| size <= most(device))
            .min_by_key(|&device| !has_room(device, size))
        {
            _ if sharing.is_some_and(Sharing::is_wrapped) => device.map(|device| device as usize),
            // Plans find the memory for it.
            Some(_) if scratch => None,
            Some(home) if has_room(home, size) || budget(home).is_some() || !can_be_divided => Some(home),
            // It gets its memory when it is written or planned.
            _ if can_be_divided => None,
            _ => {
                let most = allowed.map(most).max().unwrap_or(0);
                bail!(
                    Memory,
                    "{name} would have {size} bytes, and the pool's devices and budgets allow {most}; use several buffers"
                );
            }
        };
        context.queue.lock().residency().lru.add_buffer(&storage);
        if let Some((home, sharing)) = home.zip(sharing) {
            share(context, &storage, home, sharing).map_err(|fault| fault.at(name))?;
        }
        let make_resident = |home| {
            let attempt = || context.queue.lock().residency().make_resident(&storage, home, storage.words());
            within_budget(context, &[], attempt)
        };
        let _held = detect_loss(devices, home.map(make_resident).transpose())?;
        if let Some(data) = data {
            context.queue.lock().initialise(&storage, 0, data).map_err(|fault| fault.at(name))?;
        }
        // On the caller's own device, the first bytes come with the next run.
        let is_filled =
            sharing.is_some_and(|it| data.is_some() || !it.is_wrapped()) && storage.in_vulkan.get().is_none();
        if let Some(home) = home.filter(|_| is_filled) {
            let submitted = context.queue.lock().residency().queues[home].fence();
            _ = storage.initialised.set(detect_loss(devices, submitted).map_err(|fault| fault.at(name))?.fence);
        }
        Ok(Self { storage, context: context.clone() })
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.storage.size
    }

    /// `size` bytes from `offset` on.
    pub fn range(&self, offset: u64, size: u64) -> Range {
        Range { buffer: self.clone(), offset, size }
    }

    /// All of the buffer, whatever size it comes to have.
    pub fn whole(&self) -> Range {
        self.range(0, u64::MAX)
    }

    /// Gives the buffer another size, without waiting. It keeps the bytes that both sizes have, and any more are zero.
    ///
    /// Graphs and plans follow it, but its other clones can no longer be written or read.
    pub fn resize(&mut self, size: u64) -> Result<()> {
        let (old, context) = (&self.storage, &self.context);
        if old.is_shared || old.parameter.is_some() {
            let why = if old.is_shared { "other code has its memory" } else { "it has no memory of its own" };
            bail!(Argument, "{old} cannot be resized, since {why}; make a new one");
        } else if size == old.size {
            return old.require_current();
        }
        let device = (old.devices.count_ones() == 1).then_some(old.devices.trailing_zeros());
        let new = Self::new(
            context,
            &BufferDesc { label: &old.label, size, device, scratch: old.scratch, ..BufferDesc::default() },
        )?;
        let copying = || {
            context.require_queue("copy the bytes of a buffer that is resized")?;
            let placed = context.place(Frame::copying(&[new.storage.clone(), old.clone()], 0)?)?;
            let compiled = ResidentPlan::new(context, placed, &Hints::default())?.1;
            Ok(context.queue.new_run(compiled, Timestamps::None, false))
        };
        let copy = (!old.scratch && size.min(old.size) > 0).then(|| old.require_current().and_then(|()| copying()));
        let replaced = copy.transpose().and_then(|copy| {
            let mut queue = context.queue.lock();
            queue.replace(old, &new.storage, copy.as_ref()).map(|()| context.resizes.fetch_add(1, Ordering::Release))
        });
        detect_loss(&context.devices, replaced).map_err(|fault| fault.at(format_args!("resizing {old}")))?;
        *self = new;
        Ok(())
    }

    /// Copies `data` into the buffer, without waiting. Runs submitted earlier see the old bytes.
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.check_write(offset, data)?;
        let (began, write) = (self.context.tracer.begin_call(), [(&self.storage, offset, data)].into_iter());
        self.context.queue.lock().submit(write.clone(), None, [&[]; 2]).map_err(|fault| fault.at(&self.storage))?;
        began.into_iter().for_each(|began| self.context.tracer.add_writes(began, write.clone()));
        Ok(())
    }

    /// The address of a shared buffer on a CUDA device. It waits until the buffer has its first bytes.
    pub fn cuda_pointer(&self) -> Result<u64> {
        let (storage, advice) = (&self.storage, "create it on a CUDA device with SINTER_BUFFER_CUDA_POINTER");
        storage.wait_until_initialised()?;
        storage
            .is_shared
            .then(|| storage.address())
            .flatten()
            .ok_or_else(|| error!(Argument, "{storage} has no fixed address; {advice}"))
    }

    /// The `VkBuffer` that a buffer on the caller's own Vulkan device is in, and its offset there.
    pub fn vulkan_range(&self) -> Result<(u64, u64)> {
        self.context.engine().map_err(|fault| fault.at(&self.storage))?;
        let found = self.storage.in_vulkan.get().map(|it| (it.buffer, it.offset));
        found
            .ok_or_else(|| error!(Argument, "{} has no fixed place; create it with SINTER_BUFFER_VULKAN", self.storage))
    }

    /// A new file descriptor for the memory of an exported buffer. It waits until the buffer has its first bytes.
    pub fn export(&self) -> Result<Export> {
        let Some(Export { file, size, memory_type }) = self.storage.export.get() else {
            bail!(Argument, "{} cannot be exported; create it with SINTER_BUFFER_EXPORTED", self.storage);
        };
        self.storage.wait_until_initialised()?;
        let file = file
            .try_clone()
            .map_err(|cause| error!(Memory, "exporting {}: {cause}; close some files", self.storage))?;
        Ok(Export { file, size: *size, memory_type: *memory_type })
    }

    #[inline(always)]
    pub(super) fn check_write(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.storage.require_reachable("written by the host")?;
        self.check(offset, data.len() as u64).map(drop)
    }

    /// The size of a range, if it lies inside the buffer.
    #[inline]
    pub(super) fn check(&self, offset: u64, size: u64) -> Result<u64> {
        let (storage, total) = (&self.storage, self.size());
        match total.checked_sub(offset) {
            Some(rest) if size == u64::MAX => Ok(rest),
            Some(rest) if size <= rest => Ok(size),
            Some(_) => bail!(
                Range,
                "{size} bytes at offset {offset} do not fit in {storage}, which has {total}; use a smaller range"
            ),
            None => bail!(Range, "offset {offset} is beyond {storage}, which has {total} bytes; use a lower offset"),
        }
    }
}

impl Range {
    /// Starts to read the bytes as they are after all earlier calls. They become slot 0 of the run.
    pub fn read(&self) -> Result<Run> {
        read(&self.buffer.context, [(&self.buffer, self.offset, self.size)].into_iter())
    }
}

/// Starts to read ranges, each given as a buffer, an offset and a size.
pub fn read<'a>(
    context: &Arc<Context>,
    ranges: impl ExactSizeIterator<Item = (&'a Buffer, u64, u64)> + Clone,
) -> Result<Run> {
    context.require_queue("read outside a graph")?;
    if ranges.len() > MAX_READS {
        bail!(Unsupported, "there are {} ranges, and the limit is {MAX_READS}; use several calls", ranges.len());
    }
    for (index, (buffer, offset, size)) in ranges.clone().enumerate() {
        let is_own = context.require_own(&buffer.context, &buffer.storage);
        let checked = is_own
            .and_then(|()| buffer.storage.require_reachable("read outside a graph"))
            .and_then(|()| buffer.check(offset, size));
        checked.map_err(|fault| if ranges.len() > 1 { fault.at(format_args!("range {index}")) } else { fault })?;
    }
    let spans = ranges
        .map(|(buffer, offset, size)| (&buffer.storage, span_of(offset..offset + size.min(buffer.size() - offset))));
    let progress = context.queue.track(Progress::of_reads(spans.clone().map(|(_, span)| span.size))?);
    let began = context.tracer.begin_call();
    context.queue.lock().read(spans.clone(), &progress)?;
    began.into_iter().for_each(|began| context.tracer.add_reads(began, spans.clone()));
    Ok(Run { progress, checked: None, context: context.clone() })
}
