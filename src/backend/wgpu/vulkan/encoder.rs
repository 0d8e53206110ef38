//! Encodes into a `VkCommandBuffer`, which is sinter's own or the host program's, and submits sinter's.

use std::sync::Arc;
use std::time::Duration;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use smallvec::SmallVec;

use super::device::Vulkan;
use super::failure;
use super::images::{Image, ImageView};
use super::objects::{Buffer, Group, Pipeline, Queries};
use super::semaphore::Semaphore;
use super::shader::Shader;
use crate::backend::Signal;
use crate::backend::wgpu::api::{
    Api, Barrier, CommandBuffer, Counts, Encoder, Layout, Location, Params, Resource, STAMP_BYTES, Slice, Traits,
    Usage, stamps_in,
};
use crate::error::{Result, start_of};
use crate::kernel::Program;

const COMPUTE: vk::PipelineBindPoint = vk::PipelineBindPoint::COMPUTE;
/// The most bytes of a label that a debugger is given.
const LONGEST_LABEL: usize = 127;

pub struct Commands {
    raw: vk::CommandBuffer,
    /// Null if the command buffer is the host program's.
    pool: vk::CommandPool,
    usage: Usage,
    /// What is bound.
    pipeline: vk::Pipeline,
    set: vk::DescriptorSet,
    device: Arc<Vulkan>,
}

impl Commands {
    /// # Safety
    ///
    /// `raw` must be of the device and its family, and be recording outside a render pass for as long as this is used.
    pub unsafe fn borrowed(device: &Arc<Vulkan>, raw: vk::CommandBuffer) -> Self {
        let (pool, pipeline, set) = Default::default();
        Self { raw, pool, usage: Usage::Once, pipeline, set, device: device.clone() }
    }

    fn memory_barrier(&mut self, (from, written): (Stage, Access), (to, used): (Stage, Access)) {
        let barrier = [vk::MemoryBarrier::default().src_access_mask(written).dst_access_mask(used)];
        // SAFETY: it is recording, and every queue that computes has those stages.
        unsafe { self.device.raw.cmd_pipeline_barrier(self.raw, from, to, Default::default(), &barrier, &[], &[]) };
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        if self.pool != vk::CommandPool::null() {
            // SAFETY: no submission keeps it any more.
            unsafe { self.device.raw.destroy_command_pool(self.pool, None) };
        }
    }
}

/// The stages of sinter's commands, and their writes.
fn own_writes() -> (Stage, Access) {
    (Stage::COMPUTE_SHADER | Stage::TRANSFER, Access::SHADER_WRITE | Access::TRANSFER_WRITE)
}

impl Encoder<Vulkan> for Commands {
    #[inline]
    fn barrier(&mut self, barrier: Barrier) {
        let (launches, used) =
            ((Stage::COMPUTE_SHADER, Access::SHADER_WRITE), Access::SHADER_READ | Access::SHADER_WRITE);
        let indirect = (Stage::COMPUTE_SHADER | Stage::DRAW_INDIRECT, used | Access::INDIRECT_COMMAND_READ);
        let transfers = Access::TRANSFER_READ | Access::TRANSFER_WRITE | Access::UNIFORM_READ;
        match barrier {
            Barrier::Launches => self.memory_barrier(launches, (Stage::COMPUTE_SHADER, used)),
            Barrier::Indirect => self.memory_barrier(launches, indirect),
            Barrier::Transfers => {
                self.memory_barrier(own_writes(), (indirect.0 | Stage::TRANSFER, indirect.1 | transfers))
            }
            Barrier::Everything => self.memory_barrier(
                (Stage::ALL_COMMANDS, Access::MEMORY_WRITE),
                (Stage::ALL_COMMANDS, Access::MEMORY_READ | Access::MEMORY_WRITE),
            ),
        }
    }

    fn barrier_to_host(&mut self) {
        self.memory_barrier(own_writes(), (Stage::HOST, Access::HOST_READ));
    }

    fn copy(&mut self, from: Slice<'_, Vulkan>, to: &Buffer, offset: u64) {
        let region = vk::BufferCopy {
            src_offset: from.buffer.start + from.offset,
            dst_offset: to.start + offset,
            size: from.size,
        };
        // SAFETY: it is recording, and both ranges lie in their buffers.
        unsafe { self.device.raw.cmd_copy_buffer(self.raw, from.buffer.raw, to.raw, &[region]) };
    }

    fn clear(&mut self, Slice { buffer, offset, size }: Slice<'_, Vulkan>) {
        // SAFETY: it is recording, and the range lies in its buffer.
        unsafe { self.device.raw.cmd_fill_buffer(self.raw, buffer.raw, buffer.start + offset, size, 0) };
    }

    #[inline]
    fn dispatch(&mut self, pipeline: &Pipeline, group: &Group, params: Params<'_>, counts: Counts<'_, Vulkan>) {
        let (device, raw, layout) = (&self.device.raw, self.raw, pipeline.layout);
        // SAFETY: it is recording, the set and the parameters are for the pipeline, and the counts are within the limits.
        unsafe {
            if std::mem::replace(&mut self.pipeline, pipeline.raw) != pipeline.raw {
                device.cmd_bind_pipeline(raw, COMPUTE, pipeline.raw);
            }
            let is_bound = std::mem::replace(&mut self.set, group.raw) == group.raw;
            match params {
                Params::Uniform(offset) => {
                    device.cmd_bind_descriptor_sets(raw, COMPUTE, layout, 0, &[group.raw], &[offset])
                }
                Params::Immediate(words) => {
                    if !is_bound {
                        device.cmd_bind_descriptor_sets(raw, COMPUTE, layout, 0, &[group.raw], &[]);
                    }
                    device.cmd_push_constants(
                        raw,
                        layout,
                        vk::ShaderStageFlags::COMPUTE,
                        0,
                        bytemuck::cast_slice(words),
                    );
                }
            }
            match counts {
                Counts::Direct([x, y, z]) => device.cmd_dispatch(raw, x, y, z),
                Counts::Indirect(buffer, offset) => {
                    device.cmd_dispatch_indirect(raw, buffer.raw, buffer.start + offset)
                }
            }
        }
    }

    fn reset_timestamps(&mut self, queries: &Queries, pairs: u32) {
        // SAFETY: it is recording, and the pool has that many.
        unsafe { self.device.raw.cmd_reset_query_pool(self.raw, queries.raw, 0, 2 * pairs) };
    }

    fn time(&mut self, queries: &Queries, pair: u32, overlaps: bool, launch: impl FnOnce(&mut Self)) {
        // SAFETY: it is recording, and the pair has been reset.
        let stamp = |this: &Self, stage, query| unsafe {
            this.device.raw.cmd_write_timestamp(this.raw, stage, queries.raw, query)
        };
        stamp(self, if overlaps { Stage::TOP_OF_PIPE } else { Stage::BOTTOM_OF_PIPE }, 2 * pair);
        launch(self);
        stamp(self, Stage::BOTTOM_OF_PIPE, 2 * pair + 1);
    }

    fn copy_timestamps(&mut self, queries: &Queries, Slice { buffer, offset, size }: Slice<'_, Vulkan>) {
        let (count, flags) = (stamps_in(size).end, vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT);
        // SAFETY: it is recording, the timestamps have been written, and the range lies in its buffer.
        unsafe {
            self.device.raw.cmd_copy_query_pool_results(
                self.raw,
                queries.raw,
                0,
                count,
                buffer.raw,
                offset,
                STAMP_BYTES / 2,
                flags,
            )
        };
    }

    fn label(&mut self, name: Option<&str>) {
        let Some(labels) = &self.device.labels else { return };
        let (mut text, start) = ([0u8; LONGEST_LABEL + 1], start_of(name.unwrap_or_default(), LONGEST_LABEL));
        text[..start.len()].copy_from_slice(start.as_bytes());
        let label = vk::DebugUtilsLabelEXT { p_label_name: text.as_ptr().cast(), ..Default::default() };
        // SAFETY: it is recording, the text ends with a NUL, and labels are begun and ended in pairs.
        unsafe {
            match name {
                Some(_) => (labels.cmd_begin_debug_utils_label_ext)(self.raw, &label),
                None => (labels.cmd_end_debug_utils_label_ext)(self.raw),
            }
        }
    }

    fn execute(&mut self, commands: &Commands) {
        (self.pipeline, self.set) = Default::default();
        // SAFETY: it is recording and primary, and the other has been ended.
        unsafe { self.device.raw.cmd_execute_commands(self.raw, &[commands.raw]) };
    }

    fn transfer_ownership(&mut self, buffer: &Buffer, acquires: bool) {
        let (own, other) = (self.device.setup.family, buffer.owner.expect("it is borrowed"));
        let barrier = vk::BufferMemoryBarrier::default().buffer(buffer.raw).offset(buffer.start).size(buffer.size);
        let barrier = if acquires {
            barrier
                .src_queue_family_index(other)
                .dst_queue_family_index(own)
                .dst_access_mask(Access::MEMORY_READ | Access::MEMORY_WRITE)
        } else {
            barrier.src_queue_family_index(own).dst_queue_family_index(other).src_access_mask(Access::MEMORY_WRITE)
        };
        let all = Stage::ALL_COMMANDS;
        // SAFETY: it is recording, and the range lies in its buffer.
        unsafe { self.device.raw.cmd_pipeline_barrier(self.raw, all, all, Default::default(), &[], &[barrier], &[]) };
    }

    fn change_layout(&mut self, image: &Image, acquires: bool) {
        let Some(barrier) = image.change_of_layout(acquires) else { return };
        let all = Stage::ALL_COMMANDS;
        // SAFETY: it is recording, and the image is live.
        unsafe { self.device.raw.cmd_pipeline_barrier(self.raw, all, all, Default::default(), &[], &[], &[barrier]) };
    }
}

impl CommandBuffer<Vulkan> for Commands {
    unsafe fn begin(&mut self) -> Result<()> {
        use vk::CommandBufferUsageFlags as Flags;
        let flags = if self.usage == Usage::Once { Flags::ONE_TIME_SUBMIT } else { Flags::SIMULTANEOUS_USE };
        let inherited = vk::CommandBufferInheritanceInfo::default();
        let info = vk::CommandBufferBeginInfo::default().flags(flags).inheritance_info(&inherited);
        (self.pipeline, self.set) = Default::default();
        // SAFETY: the caller vouches for the device, and the pool has only this command buffer.
        unsafe {
            let reset = self.device.raw.reset_command_pool(self.pool, Default::default());
            reset.and_then(|()| self.device.raw.begin_command_buffer(self.raw, &info)).map_err(failure("encoding"))
        }
    }

    fn end(&mut self) -> Result<()> {
        // SAFETY: it is recording.
        unsafe { self.device.raw.end_command_buffer(self.raw) }.map_err(failure("encoding"))
    }
}

impl Api for Vulkan {
    type Buffer = Buffer;
    type Image = Image;
    type ImageView = ImageView;
    type Pipeline = Pipeline;
    type Group = Group;
    type Queries = Queries;
    type Commands = Commands;

    fn traits(&self) -> Traits {
        self.traits
    }

    fn buffer(self: &Arc<Self>, size: u64, location: Location) -> Result<(Buffer, *mut u8)> {
        Buffer::new(self, size, location)
    }

    fn pipeline(self: &Arc<Self>, program: &Program, layout: Layout) -> Result<Pipeline> {
        Pipeline::new(self, &Shader::new(program, layout, &self.driver())?, &program.label, vk::PipelineCache::null())
    }

    fn group(self: &Arc<Self>, pipeline: &Pipeline, resources: &[Resource<'_, Self>]) -> Result<Group> {
        Group::new(pipeline, resources)
    }

    fn queries(self: &Arc<Self>, pairs: u32) -> Result<Queries> {
        Queries::new(self, 2 * pairs)
    }

    fn commands(self: &Arc<Self>, usage: Usage) -> Result<Commands> {
        // SAFETY: the structs are valid, and the command buffer is not used before it has been begun.
        unsafe {
            let mut commands = Commands::borrowed(self, vk::CommandBuffer::null());
            let info = vk::CommandPoolCreateInfo::default().queue_family_index(self.setup.family);
            commands.pool = self.raw.create_command_pool(&info, None).map_err(failure("making a command pool"))?;
            let info = vk::CommandBufferAllocateInfo::default().command_pool(commands.pool).command_buffer_count(1);
            let info = if usage == Usage::Secondary { info.level(vk::CommandBufferLevel::SECONDARY) } else { info };
            commands.usage = usage;
            commands.raw = self.raw.allocate_command_buffers(&info).map_err(failure("making a command buffer"))?[0];
            Ok(commands)
        }
    }

    fn lock_queue(&self, takes: bool) {
        self.setup.queue.iter().for_each(|queue| (queue.lock)(takes));
    }

    unsafe fn submit(&self, commands: &[&Commands], signal: Option<(&Signal, bool)>) -> Result<u64> {
        let other = signal.map(|(signal, waits)| match signal {
            Signal::Semaphore(semaphore, value) => (semaphore.get::<Semaphore>().raw, *value, waits),
            _ => unreachable!("streams are refused when checked"),
        });
        // SAFETY: passed on from the caller.
        unsafe { self.submit_raw(&SmallVec::<[_; 4]>::from_iter(commands.iter().map(|it| it.raw)), other) }
    }

    fn completed(&self) -> Result<u64> {
        self.value_of(self.timeline())
    }

    fn wait(&self, value: u64, timeout: Duration) -> Result<()> {
        self.wait_for(self.timeline(), value, timeout).map(drop)
    }
}
