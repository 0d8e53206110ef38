//! `sinter_closure`.

use std::ffi::c_char;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable, cast_slice};

use super::arguments::{descriptor, descriptors, label, labelled, output, slice, write_list};
use super::boundary::boundary;
use super::handles::{CLOSURES, POOLS};
use super::types::*;
use crate::solve::Closure;

/// For each item of a graph, the set of tags that are upstream of it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_closure {
    /// Opaque. Zero is null.
    pub id: u64,
}

/// Says that item `from` is upstream of item `to`. Items are numbered from 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct sinter_edge {
    /// The item that data comes from.
    pub from: u32,
    /// The item that it goes to.
    pub to: u32,
}

/// The graph for `sinter_closure_create`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_closure_desc {
    /// `sizeof(sinter_closure_desc)`.
    pub struct_size: u32,
    /// Zero.
    pub reserved: u32,
    /// Zero.
    pub flags: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// The tag of each item: any number. Items may share one.
    pub tags: *const u64,
    /// The length of `tags`.
    pub item_count: usize,
    /// `edge_count` edges, in any order. They may repeat, and form cycles.
    pub edges: *const sinter_edge,
    /// The length of `edges`.
    pub edge_count: usize,
    /// The pool on one of whose devices the sets are merged, or null for the CPU.
    pub pool: sinter_pool,
    /// With a pool, the most nanoseconds that the call may take, or 0 for no limit.
    pub timeout_ns: u64,
}

pub(super) struct ClosureEntry {
    label: String,
    closure: Closure,
}

descriptors! {
    sinter_closure_desc: flags 0, reserved;
}

/// Finds, for each item, its own tag and the tags of all items with a path to it.
///
/// The result takes a bit for each pair of an item and a distinct tag.
/// Returns `SINTER_ERROR_MEMORY` if that is too much, and `SINTER_TIMEOUT` if a pool has not finished in time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_closure_create(
    desc: *const sinter_closure_desc,
    out: *mut sinter_closure,
) -> sinter_status {
    // SAFETY: the header's rule for pointers.
    boundary("sinter_closure_create", || unsafe {
        let (desc, out) = (descriptor(desc)?, output(out, "out")?);
        let label = label(desc.label).into_owned();
        let closure = labelled(&label, || {
            let edges = cast_slice(slice(desc.edges, desc.edge_count, "edges")?);
            let tags = slice(desc.tags, desc.item_count, "tags")?;
            let timeout = Duration::from_nanos(if desc.timeout_ns == 0 { SINTER_FOREVER } else { desc.timeout_ns });
            if desc.pool.id == 0 {
                Closure::new(tags, edges)
            } else {
                POOLS.get(desc.pool.id)?.closure(tags, edges, timeout)
            }
        })?;
        out.write(sinter_closure { id: CLOSURES.insert(Arc::new(ClosureEntry { label, closure }))? });
        Ok(())
    })
}

/// Writes the tags of `item` to `tags`, rising and each once, and their number to `count`.
///
/// `tags` has room for `capacity` of them. With a `capacity` of 0 it may be NULL, and only `count` is written.
/// Returns `SINTER_ERROR_RANGE` if any other `capacity` is too small.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_closure_get(
    closure: sinter_closure,
    item: u32,
    tags: *mut u64,
    capacity: usize,
    count: *mut usize,
) -> sinter_status {
    boundary("sinter_closure_get", || {
        let entry = CLOSURES.get(closure.id)?;
        labelled(&entry.label, || {
            let (found, owner) = (entry.closure.tags(item)?, format_args!("item {item}"));
            // SAFETY: the header's rule for pointers.
            unsafe { write_list(found, (owner, "tags"), (tags, "tags"), capacity, (count, "count")) }
        })
    })
}

/// Releases the handle and the sets.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_closure_release(closure: sinter_closure) -> sinter_status {
    boundary("sinter_closure_release", || CLOSURES.release(closure.id))
}
