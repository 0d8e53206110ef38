//! Timestamps around the launches of a timed replay.

use wgpu::{
    Buffer, BufferDescriptor, BufferTransition, BufferUsages, BufferUses, CommandEncoder, ComputePass,
    ComputePassDescriptor, ComputePassTimestampWrites, Device, QuerySet, QuerySetDescriptor, QueryType, Queue,
};

use crate::error::Result;
use crate::reserve::try_list_of;

/// The bytes of one launch's two timestamps.
pub const STAMP_BYTES: u64 = 16;

/// How many launches go into one submission. Each pass takes command buffers, of which Metal allows a few thousand.
const CHUNK: usize = 256;

/// What a device's timed replays share. The queue runs one chunk after another, so each can use all of it.
#[derive(Clone)]
pub struct Timer {
    queries: QuerySet,
    resolved: Buffer,
    /// Holds nothing. A barrier on it keeps apart launches that share no heap.
    fence: Buffer,
}

impl Timer {
    pub fn new(device: &Device) -> Self {
        let (label, count) = (Some("sinter timestamps"), 2 * CHUNK as u32);
        let buffer =
            |size, usage| device.create_buffer(&BufferDescriptor { label, size, usage, mapped_at_creation: false });
        Self {
            queries: device.create_query_set(&QuerySetDescriptor { label, ty: QueryType::Timestamp, count }),
            resolved: buffer(STAMP_BYTES * CHUNK as u64, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC),
            fence: buffer(4, BufferUsages::STORAGE),
        }
    }

    /// Gives each launch a pass, and copies the timestamps to `output` from `offset` on. Submits `encoder` and
    /// replaces it between chunks.
    pub fn encode(
        &self,
        (device, queue): (&Device, &Queue),
        encoder: &mut CommandEncoder,
        (launches, encode): (usize, impl Fn(usize, &mut ComputePass<'_>) -> Result<()>),
        (output, offset): (&Buffer, u64),
    ) -> Result<()> {
        for first in (0..launches).step_by(CHUNK) {
            if first > 0 {
                queue.submit([std::mem::replace(encoder, device.create_command_encoder(&Default::default())).finish()]);
            }
            let count = CHUNK.min(launches - first) as u32;
            for index in 0..count {
                let barrier = BufferTransition { buffer: &self.fence, state: BufferUses::STORAGE_READ_WRITE };
                encoder.transition_resources([barrier].into_iter(), std::iter::empty());
                let timestamp_writes = Some(ComputePassTimestampWrites {
                    query_set: &self.queries,
                    beginning_of_pass_write_index: Some(2 * index),
                    end_of_pass_write_index: Some(2 * index + 1),
                });
                let mut pass = encoder.begin_compute_pass(&ComputePassDescriptor { label: None, timestamp_writes });
                encode(first + index as usize, &mut pass)?;
            }
            encoder.resolve_query_set(&self.queries, 0..2 * count, &self.resolved, 0);
            let to = offset + STAMP_BYTES * first as u64;
            encoder.copy_buffer_to_buffer(&self.resolved, 0, output, to, STAMP_BYTES * u64::from(count));
        }
        Ok(())
    }
}

/// Each launch's nanoseconds, from the copied timestamps and the nanoseconds in a tick.
pub fn durations(stamps: &[u8], period: f32) -> Result<Vec<f64>> {
    let mut previous_end = 0;
    let duration = |pair| {
        let [start, end]: [u64; 2] = bytemuck::pod_read_unaligned(pair);
        // A driver may stamp the start of a pass while the one before is still running.
        let start = start.max(std::mem::replace(&mut previous_end, end));
        end.saturating_sub(start) as f64 * f64::from(period)
    };
    try_list_of(stamps.chunks_exact(STAMP_BYTES as usize).map(duration), "the launches' times")
}
