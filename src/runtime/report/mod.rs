//! What a pool and its plans tell of themselves.

mod chrome;
pub mod journal;
pub mod lineage;
pub mod telemetry;
pub mod trace;
