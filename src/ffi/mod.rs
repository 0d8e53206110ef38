//! The C boundary: checks arguments, catches panics and calls safe Rust. The comments on exported items become the
//! header's, so they speak C.

// Each function's comment says what its pointers must be, and the top of the header says what holds for all.
#![allow(clippy::missing_safety_doc, non_camel_case_types)]

mod arguments;
mod boundary;
mod buffer;
mod capture;
mod check;
mod closure;
mod coalesce;
mod cuda_kernel;
mod device;
mod float_mode;
mod format;
mod graph;
mod handles;
mod image;
mod image_steps;
mod interop;
mod kernel;
mod lineage;
mod memory;
mod parameter;
mod partition;
mod plan;
mod pool;
mod pressure;
mod resolved;
mod run;
mod sampler;
mod telemetry;
mod trace;
mod types;
mod vulkan;

pub use boundary::{sinter_last_error, sinter_version};
pub use buffer::*;
pub use capture::*;
pub use check::*;
pub use closure::*;
pub use coalesce::*;
pub use cuda_kernel::*;
pub use device::*;
pub use format::*;
pub use graph::*;
pub use image::*;
pub use image_steps::*;
pub use interop::*;
pub use kernel::*;
pub use lineage::*;
pub use memory::*;
pub use parameter::*;
pub use partition::*;
pub use plan::*;
pub use pool::*;
pub use pressure::*;
pub use run::*;
pub use sampler::*;
pub use telemetry::*;
pub use trace::*;
pub use types::*;
pub use vulkan::*;
