//! The planners that stand alone, against recorded vectors and independent oracles. They need no device.

#[path = "../support/allocator.rs"]
mod allocator;
mod closure;
mod coalesce;
mod instances;
mod memory;
mod partition;
mod pressure;
mod support;
mod textbook;
