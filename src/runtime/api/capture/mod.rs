//! Saves a frame to a file with all that it needs, and makes a graph of such a file.
//!
//! The file is a ZIP archive, in which the [manifest](crate::runtime::manifest) lists calls of the API. Opening it makes
//! those calls, so a file can do nothing that a caller could not, and passes the same checks.

mod archive;
mod contents;
mod describe;
mod handle;
mod rebuild;
mod save;
mod trigger;

pub use handle::{Capture, CaptureInfo};
pub(super) use trigger::Trigger;
