//! What sinter needs of a graphics API: a device that makes objects, an encoder with explicit barriers, and a queue with
//! a timeline.
//!
//! Nothing here tracks what the device is using. An object is destroyed when it is dropped, so whoever submits commands
//! keeps their objects until the timeline has passed them.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use naga::valid::Capabilities;

use crate::backend::{Backend, DeviceInfo, DeviceKind, Signal};
use crate::error::{Error, Result, error};
use crate::kernel::{Addressing, Program, Target};

/// The bytes of one launch's two timestamps.
pub const STAMP_BYTES: u64 = 16;

/// The most images in a program. More would only make pools of descriptors large.
pub const MAX_IMAGES: u32 = 256;

/// Where a buffer's memory is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    Device,
    /// In the host's cached memory, and mapped.
    Host,
}

/// Some bytes of a buffer.
pub struct Slice<'a, A: Api> {
    pub buffer: &'a A::Buffer,
    pub offset: u64,
    pub size: u64,
}

/// What one binding of a bind group shows.
pub enum Resource<'a, A: Api> {
    Buffer(Slice<'a, A>),
    /// A surface or a texture, or that one's sampler.
    Image(&'a A::ImageView),
}

/// The bindings of a program: a uniform at 0 unless its parameters are immediates, and its views from 1 on.
#[derive(Clone, Copy)]
pub struct Layout {
    pub has_immediates: bool,
    pub param_bytes: u32,
    pub views: u32,
}

impl Layout {
    pub fn of(program: &Program) -> Self {
        let mut globals = program.module.global_variables.iter();
        Self {
            has_immediates: globals.any(|(_, it)| it.space == naga::AddressSpace::Immediate),
            param_bytes: 4 * program.param_words,
            views: program.view_windows.len() as u32 + u32::from(program.has_alarm()),
        }
    }

    pub fn bindings(self) -> std::ops::RangeInclusive<u32> {
        self.has_immediates.into()..=self.views
    }
}

/// What must end, and have its writes seen, before what. Each kind includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Barrier {
    /// Launches before launches.
    Launches,
    /// Launches before launches whose counts they may have written.
    Indirect,
    /// Launches and transfers before launches and transfers.
    Transfers,
    /// All commands before all commands, the host program's own included.
    Everything,
}

pub enum Params<'a> {
    Immediate(&'a [u32]),
    /// The dynamic offset of the uniform.
    Uniform(u32),
}

pub enum Counts<'a, A: Api> {
    Direct([u32; 3]),
    Indirect(&'a A::Buffer, u64),
}

/// Takes commands, which may run in any order or at once unless a barrier is between them.
pub trait Encoder<A: Api> {
    fn barrier(&mut self, barrier: Barrier);

    /// Lets the host read what the commands so far have written, once they have ended.
    fn barrier_to_host(&mut self);

    fn copy(&mut self, from: Slice<'_, A>, to: &A::Buffer, offset: u64);

    fn clear(&mut self, bytes: Slice<'_, A>);

    fn dispatch(&mut self, pipeline: &A::Pipeline, group: &A::Group, params: Params<'_>, counts: Counts<'_, A>);

    /// Makes so many pairs of timestamps ready to be written.
    fn reset_timestamps(&mut self, queries: &A::Queries, pairs: u32);

    /// Writes a pair of timestamps, around what `launch` encodes. The second waits for all earlier commands, and so does the
    /// first unless the launch `overlaps` them.
    fn time(&mut self, queries: &A::Queries, pair: u32, overlaps: bool, launch: impl FnOnce(&mut Self));

    /// Copies the first pairs of timestamps, as many as fill `to`.
    fn copy_timestamps(&mut self, queries: &A::Queries, to: Slice<'_, A>);

    /// Names the commands up to the next call, which has no name, for debuggers.
    fn label(&mut self, name: Option<&str>);

    /// Runs a secondary command buffer, after which nothing is bound.
    fn execute(&mut self, _commands: &A::Commands) {
        unreachable!("only Vulkan records into the host program's command buffers")
    }

    /// Takes a buffer from the queue family that has it between submissions, or else gives it back.
    fn transfer_ownership(&mut self, _buffer: &A::Buffer, _acquires: bool) {}

    /// Puts an image in the layout that launches use, or else in the one that the host program wants it in.
    fn change_layout(&mut self, _image: &A::Image, _acquires: bool) {}
}

/// How a command buffer is used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    /// It is submitted once after each time that it is encoded.
    Once,
    /// It is submitted any number of times, even while it is running.
    Reusable,
    /// The same, from inside other command buffers.
    Secondary,
}

/// An encoder with a command buffer of its own.
pub trait CommandBuffer<A: Api>: Encoder<A> + Send + Sync {
    /// Starts afresh.
    ///
    /// # Safety
    ///
    /// The device must have finished with its earlier commands.
    unsafe fn begin(&mut self) -> Result<()>;

    fn end(&mut self) -> Result<()>;
}

/// What the code above an API must know of a device, beside its [`DeviceInfo`].
#[derive(Clone, Copy)]
pub struct Traits {
    pub uniform_alignment: u32,
    /// The nanoseconds in a tick of its timestamps, if it has any.
    pub timestamp_period: Option<f32>,
    pub can_reuse_commands: bool,
    /// Whether it is the host program's, whose commands then come between sinter's.
    pub is_adopted: bool,
    pub has_queue: bool,
    /// Whether a validation layer is watching. That takes a launch to touch all that it binds, which is whole arenas.
    pub is_validated: bool,
}

/// An open device and its queue. An error of the kind `Device` means that it has failed for good.
pub trait Api: Any + Send + Sync + Sized {
    type Buffer: Send + Sync;
    type Image: Any + Send + Sync;
    type ImageView: Send + Sync;
    type Pipeline: Send + Sync;
    type Group: Send + Sync;
    type Queries: Send + Sync;
    type Commands: CommandBuffer<Self>;

    fn traits(&self) -> Traits;

    /// A buffer that may hold anything, and where it is mapped if it is on the host.
    fn buffer(self: &Arc<Self>, size: u64, location: Location) -> Result<(Self::Buffer, *mut u8)>;

    fn pipeline(self: &Arc<Self>, program: &Program, layout: Layout) -> Result<Self::Pipeline>;

    /// A bind group, from a resource for each of the pipeline's bindings.
    fn group(self: &Arc<Self>, pipeline: &Self::Pipeline, resources: &[Resource<'_, Self>]) -> Result<Self::Group>;

    fn queries(self: &Arc<Self>, pairs: u32) -> Result<Self::Queries>;

    fn commands(self: &Arc<Self>, usage: Usage) -> Result<Self::Commands>;

    /// Takes the host program's lock for the queue, or with `false` gives it back.
    fn lock_queue(&self, _takes: bool) {}

    /// Submits command buffers that have been ended, and gives the value that the timeline has once they have run. It
    /// first waits for `signal` if that says so, and else sets it off afterwards.
    ///
    /// # Safety
    ///
    /// They and all the objects in them must last until then. Calls must not overlap, and the queue must be locked.
    unsafe fn submit(&self, commands: &[&Self::Commands], signal: Option<(&Signal, bool)>) -> Result<u64>;

    /// The timeline's value.
    fn completed(&self) -> Result<u64>;

    /// Sleeps until the timeline has a value, or `timeout` has passed.
    fn wait(&self, value: u64, timeout: Duration) -> Result<()>;
}

/// The pairs of timestamps that so many bytes hold, as a range of single ones.
pub fn stamps_in(bytes: u64) -> Range<u32> {
    0..(2 * bytes / STAMP_BYTES) as u32
}

pub fn out_of_memory() -> Error {
    error!(Memory, "the device is out of memory; use fewer or smaller buffers, or set a memory budget")
}

/// What an API reports of a device.
pub struct Report {
    pub name: String,
    pub kind: DeviceKind,
    pub features: Capabilities,
    pub max_invocations: u32,
    pub max_workgroup_size: [u32; 3],
    pub max_workgroup_memory: u32,
    pub max_groups: u32,
    pub max_storage_buffers: u32,
    pub max_images: u32,
    pub max_immediate_bytes: u32,
    pub max_binding_size: u64,
    pub max_buffer_size: u64,
    pub max_subgroup_size: u32,
    pub prefers_uniforms: bool,
    /// Whether programs end up in Metal's language.
    pub is_metal: bool,
    pub has_last_workgroup: bool,
}

impl Report {
    /// The description of the device, with guesses for what only some drivers tell.
    pub fn describe(self, index: u32) -> DeviceInfo {
        /// The most bytes of launch parameters: the smallest uniform binding that any adapter offers.
        const MAX_PARAM_BYTES: u32 = 16 << 10;
        /// More would only make pools of descriptors large.
        const MAX_VIEWS: u32 = 1000;
        let (max_buffer_size, is_lavapipe) = (self.max_buffer_size & !255, self.name.starts_with("llvmpipe"));
        let target = Target {
            addressing: Addressing::Windows,
            features: self.features,
            disabled: Arc::default(),
            max_invocations: self.max_invocations,
            max_workgroup_size: self.max_workgroup_size,
            max_workgroup_memory: self.max_workgroup_memory,
            max_grid: [self.max_groups; 3],
            // On lavapipe the alarm takes a binding.
            max_views: self.max_storage_buffers.min(MAX_VIEWS) - u32::from(is_lavapipe),
            max_images: self.max_images.min(MAX_IMAGES),
            max_params: MAX_PARAM_BYTES / 4,
            // Drivers take offsets into a binding to be signed words.
            max_binding_size: self.max_binding_size.min(max_buffer_size).min(i32::MAX as u64) & !15,
            max_buffer_size,
            has_loops: false,
            has_overlap: false,
            max_cluster: 1,
            prefers_uniforms: self.prefers_uniforms,
            max_immediates: self.max_immediate_bytes / 4,
            // Below its 65,535, since the shell and the alarm take turns too.
            loop_limit: is_lavapipe.then_some(65_000),
            whole_vector_stores: self.is_metal,
            has_small_subgroups: self.features.contains(Capabilities::SUBGROUP) && self.max_subgroup_size <= 32,
            has_last_workgroup: self.has_last_workgroup,
        };
        let (units, double_ratio) = match self.kind {
            DeviceKind::Discrete => (32, 32),
            DeviceKind::Integrated => (8, 32),
            DeviceKind::Software => (std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32), 2),
        };
        let (backend, Self { name, kind, .. }) = (Backend::Wgpu, self);
        DeviceInfo { backend, index, name, kind, memory: 0, units, double_ratio, pci: None, uuid: [0; 16], target }
    }
}
