//! From the caller's kernels and steps to a checked recording.

mod bind;
mod checked;
mod elements;
mod forms;
mod graph;
mod images;
mod kernel;
mod notes;
mod recorder;
mod repeat;
mod texels;

pub use bind::{Binding, ImageBinding, Resource, Variable};
pub use graph::{Dispatch, Graph, Repeat};
pub use kernel::Kernel;
pub(super) use notes::{Call, Note};
pub use texels::Pitch;
pub(super) use texels::Region;
