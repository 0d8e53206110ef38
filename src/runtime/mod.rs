//! Live objects: pools, buffers and where their bytes are, compiled programs, plans and runs.
//!
//! The folders are layers, and each imports only from those before it: `device`, `residency`, `exec`, `multi`,
//! `submit`, `context`, `live`, `api`. The core is `exec`, which builds and submits the work of one device. `multi` puts
//! several such executables together, and a pool of one device never enters it.

mod api;
mod context;
mod device;
mod exec;
mod live;
mod manifest;
mod multi;
mod named;
mod residency;
mod submit;
#[cfg(test)]
mod tests;

pub use api::{
    Argument, Arguments, Binding, Buffer, BufferDesc, Capture, CaptureInfo, CudaPointer, CudaStream, Dispatch, Graph,
    Image, ImageBinding, ImageDesc, ImageRegion, ImageView, Kernel, LaunchInfo, Parameter, ParameterDesc, Pitch, Plan,
    Pool, PoolOptions, Range, Record, Rendezvous, Repeat, Resource, Run, Semaphore, Sharing, Submit, TuneStats, Value,
    Variable, Write, clear_image, read_image, write_image,
};
pub use context::{MemoryStats, Report, ReportKind, ReportText};
pub use device::{Level, Log};
pub use exec::{LaunchTiming, Telemetry, Timing};
pub use submit::PlanStats;
