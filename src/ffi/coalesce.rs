//! `sinter_coalesce`.

use std::ffi::c_char;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::arguments::{addresses, descriptor, descriptors, label, labelled, output, output_slice, slice};
use super::boundary::boundary;
use super::types::*;
use crate::solve::coalesce;

/// Some bytes of whatever `handle` names.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct sinter_interval {
    /// Any number. Intervals of different handles never merge.
    pub handle: u64,
    /// The first byte.
    pub offset: u64,
    /// The number of bytes.
    pub size: u64,
}

/// Where a request's bytes are found. All zeros for an empty request.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct sinter_view {
    /// The index of the copy.
    pub copy: u64,
    /// The first byte, from the start of the copy.
    pub offset: u64,
    /// The number of bytes.
    pub size: u64,
}

/// The requests for `sinter_coalesce`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_coalesce_desc {
    /// `sizeof(sinter_coalesce_desc)`.
    pub struct_size: u32,
    /// Zero.
    pub reserved: u32,
    /// Zero.
    pub flags: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// `request_count` requests, in any order. It is fastest by handle and offset.
    pub requests: *const sinter_interval,
    /// The length of `requests`.
    pub request_count: usize,
    /// The most unwanted bytes that a copy may take in to join two requests.
    pub max_gap: u64,
}

descriptors! {
    sinter_coalesce_desc: flags 0, reserved;
}

/// Merges the requests of one handle that overlap, touch or lie within `max_gap` into copies. Needs no device.
///
/// `copies` and `views` each have room for `desc->request_count` entries, and overlap nothing else. The first
/// `*copy_count` copies are written, sorted by handle and offset, and one view for each request, in their order.
///
/// Returns `SINTER_ERROR_RANGE` if the end of a request, or the sum of the copies' sizes, overflows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_coalesce(
    desc: *const sinter_coalesce_desc,
    copies: *mut sinter_interval,
    copy_count: *mut usize,
    views: *mut sinter_view,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_coalesce", || unsafe {
        let desc = descriptor(desc)?;
        labelled(&label(desc.label), || {
            let copy_count = output(copy_count, "copy_count")?;
            let requests = slice(desc.requests, desc.request_count, "requests")?;
            let input = ("requests", addresses(requests));
            let copies = output_slice(copies, requests.len(), "copies", std::slice::from_ref(&input))?;
            let views = output_slice(views, requests.len(), "views", &[input, ("copies", addresses(copies))])?;
            let made = coalesce(cast_slice(requests), desc.max_gap, cast_slice_mut(copies), cast_slice_mut(views))?;
            copy_count.write(made.copy_count);
            Ok(())
        })
    })
}
