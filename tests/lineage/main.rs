//! Lineage, dropped steps and explanations, and the closure on a device.

mod c_api;
mod closure;
mod explain;
mod picture;
mod queries;
mod summary;
#[path = "../support/api.rs"]
mod support;
mod taint;

/// Whether the shared pool must have one device, since a split would change the launches.
const COUNTS_LAUNCHES: bool = true;
