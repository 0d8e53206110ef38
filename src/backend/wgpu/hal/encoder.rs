//! Encodes through wgpu's lowest layer.
//!
//! Direct3D 12 gives each buffer a state. Here that is "storage" whenever no command needs another, so nothing has to
//! be remembered between commands.

use std::num::NonZeroU64;
use std::sync::Arc;

use wgpu_hal::{self as hal, CommandEncoder as _, Device as _};
use wgpu_types::BufferUses;

use super::{Buffer, Group, Hal, Native, Pipeline, Queries, RESTING, failure};
use crate::backend::wgpu::api::{self, Barrier, Counts, Encoder, Params, Slice};
use crate::error::Result;

pub struct Commands {
    raw: <Native as hal::Api>::CommandEncoder,
    pub ended: Option<<Native as hal::Api>::CommandBuffer>,
    /// The buffers that launches have been given since the last barrier.
    touched: Vec<Buffer>,
    is_open: bool,
    is_in_pass: bool,
    _hal: Arc<Hal>,
}

// SAFETY, for every call of the encoder below: it is open, each object is of its device, each range has been checked, and
// passes are begun and ended in pairs.
#[allow(clippy::undocumented_unsafe_blocks, reason = "the comment above holds for all")]
impl Commands {
    pub fn new(hal: &Arc<Hal>) -> Result<Self> {
        let desc = hal::CommandEncoderDescriptor { label: None, queue: &hal.queue };
        let raw = unsafe { hal.device.create_command_encoder(&desc) }.map_err(failure)?;
        Ok(Self { raw, ended: None, touched: Vec::new(), is_open: false, is_in_pass: false, _hal: hal.clone() })
    }

    fn enter_pass(&mut self, timestamp_writes: Option<hal::PassTimestampWrites<'_, <Native as hal::Api>::QuerySet>>) {
        if !std::mem::replace(&mut self.is_in_pass, true) {
            unsafe { self.raw.begin_compute_pass(&hal::ComputePassDescriptor { label: None, timestamp_writes }) };
        }
    }

    fn leave_pass(&mut self) {
        if std::mem::take(&mut self.is_in_pass) {
            unsafe { self.raw.end_compute_pass() };
        }
    }

    /// Encodes a command for which some buffers need other states.
    fn with_states(&mut self, states: &[(&Buffer, BufferUses)], command: impl FnOnce(&mut Self)) {
        let change = |is_back: bool| {
            states.iter().map(move |&(buffer, state)| {
                let (from, to) = if is_back { (state, RESTING) } else { (RESTING, state) };
                hal::BufferBarrier { buffer: &*buffer.raw, usage: hal::StateTransition { from, to } }
            })
        };
        unsafe { self.raw.transition_buffers(change(false)) };
        command(self);
        unsafe { self.raw.transition_buffers(change(true)) };
    }

    /// Drops whatever has been encoded.
    ///
    /// # Safety
    ///
    /// The device must have finished with it.
    unsafe fn reset(&mut self) {
        self.leave_pass();
        if std::mem::take(&mut self.is_open) {
            unsafe { self.raw.discard_encoding() };
        }
        unsafe { self.raw.reset_all(self.ended.take().into_iter()) };
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        // SAFETY: a submission keeps its command buffers until it has ended.
        unsafe { self.reset() };
    }
}

#[allow(clippy::undocumented_unsafe_blocks, reason = "the comment on the type's own methods holds for all")]
impl Encoder<Hal> for Commands {
    fn barrier(&mut self, _: Barrier) {
        self.touched.sort_unstable_by_key(Arc::as_ptr);
        self.touched.dedup_by_key(|buffer| Arc::as_ptr(buffer));
        let usage = || hal::StateTransition { from: RESTING, to: RESTING };
        unsafe {
            self.raw.transition_buffers(
                self.touched.iter().map(|it| hal::BufferBarrier { buffer: &*it.raw, usage: usage() }),
            )
        };
        self.touched.clear();
    }

    /// Both APIs show the host everything once a submission has ended.
    fn barrier_to_host(&mut self) {}

    fn copy(&mut self, from: Slice<'_, Hal>, to: &Buffer, offset: u64) {
        self.leave_pass();
        let region = NonZeroU64::new(from.size).map(|size| hal::BufferCopy {
            src_offset: from.offset,
            dst_offset: offset,
            size,
        });
        self.with_states(&[(from.buffer, BufferUses::COPY_SRC), (to, BufferUses::COPY_DST)], |this| unsafe {
            this.raw.copy_buffer_to_buffer(&from.buffer.raw, &to.raw, region.into_iter());
        });
    }

    fn clear(&mut self, Slice { buffer, offset, size }: Slice<'_, Hal>) {
        self.leave_pass();
        self.with_states(&[(buffer, BufferUses::COPY_DST)], |this| unsafe {
            this.raw.clear_buffer(&buffer.raw, offset..offset + size)
        });
    }

    fn dispatch(&mut self, pipeline: &Pipeline, group: &Group, params: Params<'_>, counts: Counts<'_, Hal>) {
        self.enter_pass(None);
        let indirect =
            if let Counts::Indirect(buffer, _) = counts { Some((buffer, BufferUses::INDIRECT)) } else { None };
        let states = smallvec::SmallVec::<[_; 2]>::from_iter(
            group.uniform.iter().map(|it| (it, BufferUses::UNIFORM)).chain(indirect),
        );
        self.with_states(&states, |this| unsafe {
            let layout = &*pipeline.layout.raw;
            this.raw.set_compute_pipeline(&pipeline.raw.raw);
            match params {
                Params::Uniform(offset) => this.raw.set_bind_group(layout, 0, &group.raw.raw, &[offset]),
                Params::Immediate(words) => {
                    this.raw.set_bind_group(layout, 0, &group.raw.raw, &[]);
                    this.raw.set_immediates(layout, 0, words);
                }
            }
            match counts {
                Counts::Direct(counts) => this.raw.dispatch_workgroups(counts),
                Counts::Indirect(buffer, offset) => this.raw.dispatch_workgroups_indirect(&buffer.raw, offset),
            }
        });
        self.touched.extend(group.views.iter().cloned());
    }

    fn reset_timestamps(&mut self, queries: &Queries, pairs: u32) {
        self.leave_pass();
        unsafe { self.raw.reset_queries(&queries.raw, 0..2 * pairs) };
    }

    /// Apple's GPUs have timestamps only at the ends of a pass.
    fn time(&mut self, queries: &Queries, pair: u32, _: bool, launch: impl FnOnce(&mut Self)) {
        self.leave_pass();
        self.enter_pass(Some(hal::PassTimestampWrites {
            query_set: &*queries.raw,
            beginning_of_pass_write_index: Some(2 * pair),
            end_of_pass_write_index: Some(2 * pair + 1),
        }));
        launch(self);
        self.leave_pass();
    }

    fn copy_timestamps(&mut self, queries: &Queries, to: Slice<'_, Hal>) {
        let stride = NonZeroU64::new(api::STAMP_BYTES / 2).expect("a timestamp has bytes");
        self.with_states(&[(to.buffer, BufferUses::COPY_DST)], |this| unsafe {
            this.raw.copy_query_results(&queries.raw, api::stamps_in(to.size), &to.buffer.raw, to.offset, stride);
        });
    }

    fn label(&mut self, name: Option<&str>) {
        self.leave_pass();
        match name {
            Some(name) => unsafe { self.raw.begin_debug_marker(name) },
            None => unsafe { self.raw.end_debug_marker() },
        }
    }
}

impl api::CommandBuffer<Hal> for Commands {
    unsafe fn begin(&mut self) -> Result<()> {
        // SAFETY: the caller vouches for the device, and the encoder is closed once it has been reset.
        unsafe {
            self.reset();
            self.raw.begin_encoding(None).map(|()| self.is_open = true).map_err(failure)
        }
    }

    fn end(&mut self) -> Result<()> {
        self.leave_pass();
        // The next command buffer does not know what this one has touched.
        self.barrier(Barrier::Launches);
        self.is_open = false;
        // SAFETY: it is open, and in no pass.
        unsafe { self.raw.end_encoding() }.map(|ended| self.ended = Some(ended)).map_err(failure)
    }
}
