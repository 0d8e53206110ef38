//! Making kernels: from SPIR-V, CUDA C++ and PTX, from the cache, from absurd sources and with memory running out.
//!
//! The SPIR-V comes from `glslangValidator`, which must be on the path.

mod aliases;
mod allocations;
#[path = "../support/allocator.rs"]
mod allocator;
mod assembler;
mod atomics;
mod buffers;
mod c_api;
mod cache;
mod cache_on_vulkan;
#[path = "../support/calls.rs"]
mod calls;
mod checks;
mod cuda;
mod float_adds;
mod frames;
mod glsl;
mod glslang;
mod hlsl;
mod image_handles;
mod image_model;
mod image_sampling;
mod image_texels;
mod instructions;
mod limits;
mod refusals;
mod signs;
mod subgroups;
#[path = "../support/api.rs"]
mod support;

/// Whether the shared pool must have one device, since a split would change the launches.
const COUNTS_LAUNCHES: bool = true;
