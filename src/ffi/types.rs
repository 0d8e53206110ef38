//! The statuses, handles and ranges that all parts of the C API use.

/// What a call returns: `SINTER_OK`, `SINTER_TIMEOUT` or a `SINTER_ERROR_*`.
pub type sinter_status = i32;
/// The call succeeded.
pub const SINTER_OK: sinter_status = 0;
/// The run has not finished yet.
pub const SINTER_TIMEOUT: sinter_status = 1;
/// An argument or a descriptor field is not valid.
pub const SINTER_ERROR_ARGUMENT: sinter_status = 2;
/// A handle is null, released, of another type or from another pool.
pub const SINTER_ERROR_HANDLE: sinter_status = 3;
/// Bytes lie outside their buffer, are misaligned, or overlap where they must not.
pub const SINTER_ERROR_RANGE: sinter_status = 4;
/// A binding is missing, repeated or too small.
pub const SINTER_ERROR_BINDING: sinter_status = 5;
/// The kernel's source is not valid.
pub const SINTER_ERROR_KERNEL: sinter_status = 6;
/// The request is valid, but beyond sinter or the device.
pub const SINTER_ERROR_UNSUPPORTED: sinter_status = 7;
/// No device matches the request.
pub const SINTER_ERROR_NO_DEVICE: sinter_status = 8;
/// Device or host memory ran out.
pub const SINTER_ERROR_MEMORY: sinter_status = 9;
/// The device or its driver failed.
pub const SINTER_ERROR_DEVICE: sinter_status = 10;
/// A fault in sinter or in a library that it uses. Please report it.
pub const SINTER_ERROR_INTERNAL: sinter_status = 11;
/// The staging budget is used up. Nothing was done: wait for earlier runs, release them, and call again.
pub const SINTER_ERROR_STAGING_FULL: sinter_status = 12;
/// The run has ended, but was cancelled, or its command buffer never ran. It has no results.
pub const SINTER_ERROR_CANCELLED: sinter_status = 13;
/// The run has finished and has its results, but the pool's checks have found faults in it.
pub const SINTER_ERROR_CHECK: sinter_status = 14;

/// The major version of this header. `sinter_version` gives the library's.
pub const SINTER_VERSION_MAJOR: u32 = 0;
/// The minor version of this header.
pub const SINTER_VERSION_MINOR: u32 = 1;
/// The patch version of this header.
pub const SINTER_VERSION_PATCH: u32 = 0;

/// As a range's size: from its offset to the end of its buffer.
pub const SINTER_WHOLE_SIZE: u64 = u64::MAX;
/// As a timeout: wait for as long as it takes.
pub const SINTER_FOREVER: u64 = u64::MAX;

/// A set of devices, with the memory and the compiled code on them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_pool {
    /// Opaque. Zero is null.
    pub id: u64,
}

/// Bytes that stay on a pool's devices from frame to frame.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_buffer {
    /// Opaque. Zero is null.
    pub id: u64,
}

/// Texels that stay on a pool's devices from frame to frame.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_image {
    /// Opaque. Zero is null.
    pub id: u64,
}

/// How a kernel filters an image.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_sampler {
    /// Opaque. Zero is null.
    pub id: u64,
}

/// What a graph records in place of a range, an image, bytes or counts that each submit may set anew.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_parameter {
    /// Opaque. Zero is null.
    pub id: u64,
}

/// One compute entry point, with its overrides set.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_kernel {
    /// Opaque. Zero is null.
    pub id: u64,
}

/// A frame's steps, in the order in which they were recorded.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_graph {
    /// Opaque. Zero is null.
    pub id: u64,
}

/// A graph that has been fused, placed and prepared, ready to be submitted any number of times.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_plan {
    /// Opaque. Zero is null.
    pub id: u64,
}

/// One submission of a plan or one read of a buffer, and then its results.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_run {
    /// Opaque. Zero is null.
    pub id: u64,
}

/// Some bytes of a buffer.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_range {
    /// The buffer.
    pub buffer: sinter_buffer,
    /// The first byte.
    pub offset: u64,
    /// The number of bytes, or `SINTER_WHOLE_SIZE`. Zero is an empty range.
    pub size: u64,
}
