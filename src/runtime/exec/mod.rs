//! The core of the runtime: an *executable* is a frame's steps, scheduled, compiled and linked for one device.
//!
//! In a pool of one device a plan is exactly one executable. Nothing here knows of other devices, or holds the pool.

mod assumptions;
mod builder;
mod executable;
mod frame;
mod link;
mod linker;
mod patches;
mod restless;
mod telemetry;
mod timestamps;

pub use assumptions::Assumptions;
pub use builder::{Hints, Missing, PendingWrites};
pub use executable::{Executable, Execution, Executions, no_executions};
pub use frame::{Frame, Workload};
pub use patches::{Argument, Arguments, pack_counts, unpack_counts};
pub use restless::Restless;
pub use telemetry::{LaunchTiming, Telemetry, Timing};
pub use timestamps::{Stamped, keep_times};
