//! The contract, through the safe API, on the devices that `SINTER_DEVICES` names or else on the best one.

mod background;
mod batching;
mod bounds;
mod cancel;
mod devices;
mod fallback;
mod limits;
mod pacing;
mod parameters;
mod resizing;
mod source;
#[path = "../support/api.rs"]
mod support;
mod transfers;

/// Whether the shared pool must have one device, since a split would change the launches.
const COUNTS_LAUNCHES: bool = false;
