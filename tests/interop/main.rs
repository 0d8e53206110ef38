//! Sharing with a host program's own GPU code, and showing it what happens.

#[path = "../support/calls.rs"]
mod calls;
mod capture;
mod cuda;
#[path = "../support/repack.rs"]
mod repack;
#[cfg(target_os = "linux")]
mod semaphore;
#[path = "../support/api.rs"]
mod support;
mod trace;
#[cfg(unix)]
mod vulkan;

const COUNTS_LAUNCHES: bool = true;
