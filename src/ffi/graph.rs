//! `sinter_graph`.

use std::ffi::{c_char, c_void};

use smallvec::SmallVec;

use super::arguments::{
    bytes, descriptor, descriptors, label, optional_descriptor, optional_slice, output, slice, text,
};
use super::boundary::boundary;
use super::handles::{BUFFERS, GRAPHS, KERNELS, Loan, PARAMETERS, POOLS, SAMPLERS, range};
use super::image::{format, sinter_image_view};
use super::types::*;
use crate::error::{Error, Result, bail};
use crate::reserve::{out_of_memory, try_list_of};
use crate::runtime::{Binding, Buffer, Dispatch, ImageBinding, Parameter, Repeat, Resource, Variable};

/// Dispatch flag: give this dispatch a launch of its own.
pub const SINTER_DISPATCH_NO_FUSION: u64 = 1;

/// What one `storage` or `uniform` variable of a kernel refers to: a range, or inline bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_binding {
    /// The WGSL variable. NULL selects it by `group` and `binding`.
    pub name: *const c_char,
    /// The variable's `@group`, when `name` is NULL.
    pub group: u32,
    /// The variable's `@binding`, when `name` is NULL.
    pub binding: u32,
    /// The bytes of a buffer. The offset needs only the alignment of the variable's type.
    pub range: sinter_range,
    /// In place of `range`: bytes that are frozen into the plan, for a variable that the kernel only reads.
    pub data: *const c_void,
    /// The number of bytes at `data`.
    pub data_size: usize,
}

/// What one image, texel buffer or sampler of a kernel refers to. A combined image sampler takes a view and a sampler.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_image_binding {
    /// The variable. NULL selects it by `group` and `binding`.
    pub name: *const c_char,
    /// The variable's `@group`, when `name` is NULL.
    pub group: u32,
    /// The variable's `@binding`, when `name` is NULL.
    pub binding: u32,
    /// For an image. Without `image` it is ignored.
    pub view: sinter_image_view,
    /// For a sampler, or null.
    pub sampler: sinter_sampler,
    /// In place of `view`, for a texel buffer or a 1D image that is not sampled: its elements. The offset is a multiple
    /// of 4 and of their size.
    pub texels: sinter_range,
    /// With `texels`: their `SINTER_FORMAT_*`.
    pub texel_format: u32,
    /// Which element is meant, if the variable is an array. One that is not bound reads as zero, and drops its stores.
    pub element: u32,
}

/// Options for `sinter_graph_create`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_graph_desc {
    /// `sizeof(sinter_graph_desc)`.
    pub struct_size: u32,
    /// Zero.
    pub reserved: u32,
    /// Zero.
    pub flags: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
}

/// One dispatch, for `sinter_graph_dispatch`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_dispatch_desc {
    /// `sizeof(sinter_dispatch_desc)`.
    pub struct_size: u32,
    /// The number of workgroups along x, y and z. An x of 0 does nothing; otherwise y and z must not be 0.
    /// With `indirect`, an upper bound that the counts are cut down to, or all zeros for no bound.
    pub groups: [u32; 3],
    /// `SINTER_DISPATCH_*` bits.
    pub flags: u64,
    /// A name for messages, or NULL for the kernel's.
    pub label: *const c_char,
    /// The kernel to run.
    pub kernel: sinter_kernel,
    /// One entry for each variable that the entry point uses, in any order. Other entries are ignored.
    pub bindings: *const sinter_binding,
    /// The length of `bindings`.
    pub binding_count: usize,
    /// Optional: three `uint32_t` counts, read on the device just before the dispatch starts.
    pub indirect: sinter_range,
    /// Zero, or 1 plus the number of the pool's device that must run the dispatch.
    pub pin: u32,
    /// Zero.
    pub reserved: u32,
    /// NULL, or for each of the `bindings` the `sizeof` of your element type, or 0 if it has none. One that is bound to
    /// an array must be a multiple or a divisor of the array's stride, unless one element holds the whole variable.
    pub element_sizes: *const usize,
    /// One entry for each image and sampler that the entry point uses, in any order. Other entries are ignored.
    pub images: *const sinter_image_binding,
    /// The length of `images`.
    pub image_count: usize,
    /// Null, or a parameter whose counts take the place of `groups` in each run. `groups` is then the most that they may be.
    pub counts: sinter_parameter,
}

/// Repeat flag: the body runs exactly `max_count` times, and `condition` is null. If that makes at most 16,384 steps,
/// each of them becomes a step of the graph, and they fuse across turns.
pub const SINTER_REPEAT_FIXED: u64 = 1;

/// One repeat, for `sinter_graph_repeat`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_repeat_desc {
    /// `sizeof(sinter_repeat_desc)`.
    pub struct_size: u32,
    /// The most times that the body runs. 1 makes the repeat an `if`.
    pub max_count: u32,
    /// `SINTER_REPEAT_FIXED` or zero.
    pub flags: u64,
    /// A name for messages, or NULL for the body's.
    pub label: *const c_char,
    /// A graph without reads, whose steps are copied as they are now.
    pub body: sinter_graph,
    /// A `uint32_t` that is tested on the device before each turn. Zero ends the repeat.
    pub condition: sinter_range,
    /// Null, or a `uint32_t` that has each turn's number, from 0 up, and afterwards the number of turns that ran. The
    /// body may read it, but not write it. A fill sets it, which is a step of its own.
    pub turn: sinter_range,
    /// Null, or a parameter whose first count takes the place of `max_count` in each run, which is then the most that it may
    /// be. With `SINTER_REPEAT_FIXED` and a `max_count` of 1, it switches the body's steps on and off.
    pub counts: sinter_parameter,
}

/// One read whose length a kernel decides, for `sinter_graph_read_counted`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_counted_read_desc {
    /// `sizeof(sinter_counted_read_desc)`.
    pub struct_size: u32,
    /// The bytes of one element.
    pub element_size: u32,
    /// Zero.
    pub flags: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// All the elements that there can be. The offset is a multiple of 4.
    pub from: sinter_range,
    /// A `uint32_t` that says how many of them to read, from the first on. A larger one reads them all.
    pub count: sinter_range,
}

descriptors! {
    sinter_counted_read_desc: flags 0;
    sinter_graph_desc: flags 0, reserved;
    sinter_dispatch_desc: flags SINTER_DISPATCH_NO_FUSION, reserved => grew at element_sizes;
    sinter_repeat_desc: flags SINTER_REPEAT_FIXED => grew at turn;
}

/// Makes an empty graph. `desc` may be NULL for the defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_graph_create(
    pool: sinter_pool,
    desc: *const sinter_graph_desc,
    out: *mut sinter_graph,
) -> sinter_status {
    boundary("sinter_graph_create", || {
        // SAFETY: the header's rule for pointers.
        let (label, out) = unsafe { (label(optional_descriptor(desc)?.label), output(out, "out")?) };
        out.write(sinter_graph { id: GRAPHS.insert(POOLS.get(pool.id)?.graph(&label))? });
        Ok(())
    })
}

/// A range that may be left all zeros.
fn optional(given: sinter_range) -> Option<sinter_range> {
    (given.buffer.id | given.offset | given.size != 0).then_some(given)
}

/// The `counts` of a step, which may be null.
#[inline]
fn parameter(counts: sinter_parameter) -> Result<Option<Parameter>> {
    (counts.id != 0).then(|| PARAMETERS.get(counts.id).map_err(|fault| fault.at("`counts`"))).transpose()
}

/// `None` for an entry that gives its variable nothing.
#[inline(always)]
unsafe fn binding<'a>(given: &sinter_binding, buffers: &'a Loan<'_, Buffer>) -> Result<Option<Binding<'a>>> {
    // SAFETY: the header's rule for pointers.
    let (name, data) = unsafe { (text(given.name, "name")?, bytes(given.data, given.data_size, "data")?) };
    let variable = name.map_or(Variable::Slot { group: given.group, binding: given.binding }, Variable::Name);
    let buffer = optional(given.range).map(|range| buffers.get(range.buffer.id)).transpose();
    let resource = match (buffer.map_err(|fault| fault.at(variable))?, given.data.is_null()) {
        (Some(buffer), true) => Resource::Lent(buffer, given.range.offset, given.range.size),
        (None, false) => Resource::Inline(data),
        (None, true) => return Ok(None),
        (Some(_), false) => bail!(Argument, "{variable} is given both a range and inline data; give it one"),
    };
    Ok(Some(Binding { variable, resource }))
}

#[cold]
unsafe fn image_binding<'a>(given: &sinter_image_binding) -> Result<Binding<'a>> {
    // SAFETY: the header's rule for pointers.
    let name = unsafe { text(given.name, "name") }?;
    let variable = name.map_or(Variable::Slot { group: given.group, binding: given.binding }, Variable::Name);
    let resolve = || {
        let view = (given.view.image.id != 0).then(|| given.view.resolve()).transpose()?;
        let sampler = (given.sampler.id != 0).then(|| SAMPLERS.get(given.sampler.id)).transpose()?;
        let texels = optional(given.texels)
            .map(|it| range(it).and_then(|it| Ok((it, format(given.texel_format)?))))
            .transpose()?;
        if view.is_none() && sampler.is_none() && texels.is_none() {
            bail!(Handle, "its image, its sampler and its buffer are all null; give it one, or leave it out");
        } else if view.is_some() && texels.is_some() {
            bail!(Argument, "it is given both a view and texels in a buffer; give it one");
        }
        Ok(Resource::Image(Box::new(ImageBinding { element: given.element, view, texels, sampler })))
    };
    Ok(Binding { variable, resource: resolve().map_err(|fault| fault.at(variable))? })
}

/// Records a dispatch.
///
/// Which bindings it reads and writes is taken from the kernel's code. Outside a bound range, loads and atomics give
/// zero and stores are dropped. Indirect counts that come to more than 2^31 - 1 workgroups run nothing.
///
/// The same holds for texels outside a view. The code for images depends on their formats, so the first dispatch of a
/// kernel with each set of formats parses it again.
///
/// Returns `SINTER_ERROR_BINDING` if a variable is not bound, is bound twice, or is given too few bytes or elements of
/// the wrong size, and `SINTER_ERROR_RANGE` if a range is misaligned or overlaps another while the kernel writes either.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_graph_dispatch(
    graph: sinter_graph,
    desc: *const sinter_dispatch_desc,
) -> sinter_status {
    boundary("sinter_graph_dispatch", || {
        // SAFETY: the header's rule for pointers.
        let (desc, label) = unsafe { descriptor(desc).map(|desc| (desc, label(desc.label)))? };
        let labelled =
            |fault: Error| if label.is_empty() { fault } else { fault.at(format_args!("dispatch \"{label}\"")) };
        let indirect =
            optional(desc.indirect).map(range).transpose().map_err(|fault| labelled(fault.at("indirect")))?;
        let images = || {
            // SAFETY: the header's rule for pointers.
            let given = unsafe { slice(desc.images, desc.image_count, "images") }?.iter().enumerate();
            let one = |(index, it)| {
                // SAFETY: as above.
                unsafe { image_binding(it) }.map_err(|fault| fault.at(format_args!("image binding {index}")))
            };
            try_list_of(given.map(one), "the image bindings")?.into_iter().collect::<Result<Vec<_>>>()
        };
        let images = if desc.image_count == 0 { Vec::new() } else { images().map_err(labelled)? };
        let counts = parameter(desc.counts).map_err(labelled)?;
        let (graphs, kernels, buffers) = (GRAPHS.lend(), KERNELS.lend(), BUFFERS.lend());
        let (graph, entry) = (graphs.get(graph.id).map_err(labelled)?, kernels.get(desc.kernel.id).map_err(labelled)?);
        // SAFETY: the header's rule for pointers.
        let given = unsafe { slice(desc.bindings, desc.binding_count, "bindings") }.map_err(labelled)?;
        // SAFETY: the header's rule for pointers.
        let sizes = unsafe { optional_slice(desc.element_sizes, given.len(), "element_sizes") }.map_err(labelled)?;
        let (mut bindings, mut element_sizes) = (SmallVec::<[Binding; 8]>::new(), SmallVec::<[usize; 8]>::new());
        if given.len() > bindings.inline_size()
            && (bindings.try_reserve(given.len()).is_err()
                || element_sizes.try_reserve(sizes.map_or(0, <[_]>::len)).is_err())
        {
            return Err(labelled(out_of_memory::<Binding>(given.len() as u128, "the bindings")));
        }
        for (index, given) in given.iter().enumerate() {
            // SAFETY: the header's rule for pointers.
            let binding = unsafe { binding(given, &buffers) };
            if let Some(binding) = binding.map_err(|fault| labelled(fault.at(format_args!("binding {index}"))))? {
                bindings.push(binding);
                if let Some(sizes) = sizes {
                    element_sizes.push(sizes[index]);
                }
            }
        }
        if !images.is_empty() {
            bindings.extend(images);
        }
        let label = Some(&*label).filter(|label| !label.is_empty());
        let no_fusion = desc.flags & SINTER_DISPATCH_NO_FUSION != 0;
        let dispatch = Dispatch {
            no_fusion,
            device: desc.pin.checked_sub(1),
            label,
            kernel: &entry.kernel,
            bindings: &bindings,
            groups: desc.groups,
            indirect,
        };
        graph.dispatch_counted(&dispatch, &element_sizes, counts.as_ref())
    })
}

/// Records a copy. The ranges have the same size, are whole 4-byte words, and do not overlap.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_graph_copy(graph: sinter_graph, to: sinter_range, from: sinter_range) -> sinter_status {
    boundary("sinter_graph_copy", || {
        GRAPHS
            .get(graph.id)?
            .copy(&range(to).map_err(|fault| fault.at("`to`"))?, &range(from).map_err(|fault| fault.at("`from`"))?)
    })
}

/// Records that every word of `to` is set to `word`. The range is whole 4-byte words.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_graph_fill(graph: sinter_graph, to: sinter_range, word: u32) -> sinter_status {
    boundary("sinter_graph_fill", || GRAPHS.get(graph.id)?.fill(&range(to)?, word))
}

/// Records a read of `from` as it is at this point of the frame. The range needs no alignment.
///
/// `slot` receives the number to pass to `sinter_run_result`. A graph's reads are numbered from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_graph_read(graph: sinter_graph, from: sinter_range, slot: *mut u32) -> sinter_status {
    boundary("sinter_graph_read", || {
        // SAFETY: the header's rule for pointers.
        unsafe { output(slot, "slot")? }.write(GRAPHS.get(graph.id)?.read(&range(from)?)?);
        Ok(())
    })
}

/// Records a read of as many elements as `desc->count` says at this point of the frame, such as the live particles.
/// Only those bytes move, and the size of the result tells how many they are. `slot` is as for `sinter_graph_read`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_graph_read_counted(
    graph: sinter_graph,
    desc: *const sinter_counted_read_desc,
    slot: *mut u32,
) -> sinter_status {
    boundary("sinter_graph_read_counted", || {
        // SAFETY: the header's rule for pointers.
        let (desc, label, slot) =
            unsafe { descriptor(desc).and_then(|desc| Ok((desc, label(desc.label), output(slot, "slot")?)))? };
        let from = range(desc.from).map_err(|fault| fault.at("`from`"))?;
        let count = range(desc.count).map_err(|fault| fault.at("`count`"))?;
        slot.write(GRAPHS.get(graph.id)?.read_counted(&label, &from, &count, desc.element_size)?);
        Ok(())
    })
}

/// Records that the steps of `desc->body` run up to `desc->max_count` times, for as long as the word at
/// `desc->condition` is not zero. The whole repeat is one step, and runs on one device with no trip to the host.
///
/// Without a loop of its own, as on wgpu, a device still launches the turns that are left when the word has become
/// zero, and each of those launches ends at once. So give the lowest `max_count` that will do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_graph_repeat(graph: sinter_graph, desc: *const sinter_repeat_desc) -> sinter_status {
    boundary("sinter_graph_repeat", || {
        // SAFETY: the header's rule for pointers.
        let (desc, label) = unsafe { descriptor(desc).map(|desc| (desc, label(desc.label)))? };
        let body = &GRAPHS.get(desc.body.id).map_err(|fault| fault.at("`body`"))?;
        let (label, most) = (Some(&*label).filter(|label| !label.is_empty()), desc.max_count);
        let turn = optional(desc.turn).map(range).transpose().map_err(|fault| fault.at("`turn`"))?;
        let is_fixed = desc.flags & SINTER_REPEAT_FIXED != 0;
        if is_fixed && optional(desc.condition).is_some() {
            bail!(Argument, "`flags` has SINTER_REPEAT_FIXED, and there is a `condition`; leave one of them out");
        }
        let condition =
            (!is_fixed).then(|| range(desc.condition)).transpose().map_err(|fault| fault.at("`condition`"))?;
        let (graph, turn) = (GRAPHS.get(graph.id)?, turn.as_ref());
        match (parameter(desc.counts)?, condition) {
            (Some(counts), condition) => graph.repeat_counted(label, body, (most, &counts), condition.as_ref(), turn),
            (None, Some(condition)) => graph.repeat_numbered(&Repeat { label, body, most, condition }, turn),
            (None, None) => graph.repeat_fixed(label, body, most, turn),
        }
    })
}

/// Releases the handle. Plans made from the graph are not affected.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_graph_release(graph: sinter_graph) -> sinter_status {
    boundary("sinter_graph_release", || GRAPHS.release(graph.id))
}
