//! Planning: a recording in, a schedule for each device out. Everything here is plain data.
//!
//! [`spread`] divides the steps into subgraphs, each for one device. For a subgraph, [`schedule`] then turns every step
//! into operations that run a kernel, finds their dependencies from byte ranges, fuses dependent operations into tasks
//! where that is proved safe and predicted to pay, and gathers independent tasks into launches.

mod batch;
mod beside;
mod bytes;
mod compile;
mod context;
mod cost;
mod dag;
mod depend;
mod edges;
mod explain;
mod false_deps;
mod fuse;
mod host_memory;
mod indirect;
mod intervals;
mod knobs;
mod lineage;
mod linked;
mod memo;
mod names;
mod operations;
mod outputs;
mod reads;
mod recording;
mod reductions;
mod reshape;
mod schedule;
mod scratch;
mod shape;
mod spread;
mod substitute;
mod task;
#[cfg(test)]
pub mod tests;
mod tile;
mod watchdog;
mod windows;

pub use bytes::Bytes;
pub use compile::{Compiler, Usual};
pub use context::{Assumption, DeviceView, PlanOptions};
pub use cost::{Measurement, Model};
pub use explain::{Explained, Explanation, Format, LaunchTime};
pub use host_memory::{Job, Size};
pub use knobs::{Knob, Knobs, LEAST_SLOWDOWN, MOST_SLOWDOWN, Settings, Tuning};
pub use lineage::{drop_unobservable, lineage};
pub use memo::SharedMemo;
pub use names::{Name, NamedSteps, listed};
pub use operations::{Extent, LARGEST_MOVE, OperationId, Region, Varying};
pub use outputs::{Download, Slot};
pub use reads::{COPY_COMMAND, Copying, Move, Reads};
pub use recording::*;
pub use schedule::*;
pub use spread::{Machine, Member, Portion, Rates, ShardLoad, Speed, Spread, rebalance, spread, worth_stealing};
pub use substitute::{Counts, MAX_ELEMENTS, Misfit, Need, Substitution, visit_needs};
pub use task::TaskView;
pub use windows::window_start;
