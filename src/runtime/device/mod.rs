//! An open device: its memory, its compiled programs, and its queue with the uploads and reads that go through it.
//!
//! Nothing here knows of buffers or plans.

mod arenas;
mod diagnostics;
mod encode;
mod gather;
mod image;
mod kernel_source;
pub mod kernels;
mod open;
pub mod programs;
mod queue;
mod retired;
mod submitted;
mod table;
mod texels;
mod uploads;

pub use arenas::{Block, block_size};
pub use diagnostics::{Diagnostics, Level, Log, Slice, Slices, Track};
pub use encode::{Encoder, HeapRange, InImage};
pub use gather::Gather;
pub use image::DeviceImage;
pub use kernel_source::{AnyDesc, KernelSource};
pub use kernels::{CheckedForms, KernelCache, Loaded, Wanted};
pub use open::{Devices, OpenDevice, alive, any_is_loading, detect_loss};
pub use queue::DeviceQueue;
pub use submitted::{List, Submitted};
pub use texels::{Way, prepare_to_move};
pub use uploads::{Demand, Shortcut};
