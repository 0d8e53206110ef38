//! sinter fuses, places and replays frames of WGSL compute kernels on CUDA and wgpu.
//!
//! The product is the C API in [`ffi`], which `include/sinter.h` documents. It is a thin layer over the safe types
//! here: a [`Pool`] makes [`Buffer`]s, [`Kernel`]s and [`Graph`]s, a graph gives a [`Plan`], and each submission of a
//! plan gives a [`Run`]. The planners in [`solve`] also stand alone.

mod backend;
mod error;
pub mod ffi;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod guard;
mod id;
mod kernel;
mod key;
mod order;
mod parallel;
mod plan;
mod reserve;
mod reuse;
mod runtime;
pub mod solve;

pub use backend::{Backend, Code, DeviceInfo, DeviceKind, Export, VulkanImage, VulkanRange, all_devices, devices_of};
pub use error::{Error, ErrorKind, Result};
pub use kernel::{
    AddressMode, Addressing, BindingInfo, Border, Checks, Compare, CudaArgument, CudaKernelDesc, CudaLanguage,
    ImageFormat, ImageInfo, ImageKind, KernelDesc, PUSH_CONSTANT_GROUP, Passing, Sampler, Target,
};
pub use plan::{Format, PlanOptions};
pub use runtime::{
    Argument, Binding, Buffer, BufferDesc, Capture, CaptureInfo, CudaPointer, CudaStream, Dispatch, Graph, Image,
    ImageBinding, ImageDesc, ImageRegion, ImageView, Kernel, LaunchInfo, LaunchTiming, Level, Log, MemoryStats,
    Parameter, ParameterDesc, Pitch, Plan, PlanStats, Pool, PoolOptions, Range, Rendezvous, Repeat, Report, ReportKind,
    ReportText, Resource, Run, Semaphore, Sharing, Submit, Telemetry, Timing, TuneStats, Value, Variable, Write,
    clear_image, read_image, write_image,
};

/// Says that a unit test, or a part of it, cannot run here. The harness would hide what `eprintln!` prints.
#[cfg(test)]
fn skip(why: impl std::fmt::Display) {
    let line = format!("skipped in {}: {why}\n", std::thread::current().name().unwrap_or("a test"));
    _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
}
