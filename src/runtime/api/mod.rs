//! The safe Rust API: the handles that callers hold, and the checks of their arguments.
//!
//! Every handle holds its pool's context. [`Pool`] is only the first of them, from which the others are made.

mod buffer;
mod calibrate;
mod capture;
mod check;
mod closure;
mod image;
mod interop;
mod lineage;
mod parameter;
mod plan;
mod pool;
mod record;
mod region;
mod run;
mod tune;

pub use buffer::{Buffer, BufferDesc, Range};
pub use capture::{Capture, CaptureInfo};
pub use image::{Image, ImageDesc, ImageRegion, ImageView};
pub use interop::{CudaPointer, CudaStream, Rendezvous, Semaphore, Sharing};
pub use lineage::LaunchInfo;
pub use parameter::{Argument, Arguments, Parameter, ParameterDesc, Value};
pub use plan::{Plan, Record, Submit, Write};
pub use pool::{Pool, PoolOptions};
pub use record::{Binding, Dispatch, Graph, ImageBinding, Kernel, Pitch, Repeat, Resource, Variable};
pub use region::{clear_image, read_image, write_image};
pub use run::Run;
pub use tune::TuneStats;
