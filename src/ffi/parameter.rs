//! `sinter_parameter`.

use std::cell::LazyCell;
use std::ffi::{c_char, c_void};

use super::arguments::{bytes, descriptor, descriptors, label, output, slice};
use super::boundary::{boundary, until_current};
use super::handles::{BUFFERS, IMAGES, PARAMETERS, POOLS};
use super::types::*;
use crate::error::{Error, Result, bail};
use crate::runtime::{Argument, Arguments, ParameterDesc, Value};

/// Parameter kind: a range of a buffer.
pub const SINTER_PARAMETER_RANGE: u32 = 1;
/// Parameter kind: an image. All its values have the same format, size, levels and flags.
pub const SINTER_PARAMETER_IMAGE: u32 = 2;
/// Parameter kind: bytes for variables that are only read. All its values have the same size.
pub const SINTER_PARAMETER_BYTES: u32 = 3;
/// Parameter kind: the workgroups of dispatches, or the count of repeats.
pub const SINTER_PARAMETER_COUNTS: u32 = 4;

/// The value of a parameter. Only the fields for its kind are looked at.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_value {
    /// For a range. It is not of a scratch buffer.
    pub range: sinter_range,
    /// For an image. It is not scratch.
    pub image: sinter_image,
    /// For bytes: `size` of them.
    pub data: *const c_void,
    /// The number of bytes at `data`.
    pub size: usize,
    /// For counts: those along x, y and z. A repeat looks only at the first.
    pub counts: [u32; 3],
    /// Zero.
    pub reserved: u32,
}

/// A new value for a parameter.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_argument {
    /// The parameter. It is passed over if the plan does not use it.
    pub parameter: sinter_parameter,
    /// Its value from this run on.
    pub value: sinter_value,
}

/// Options for `sinter_parameter_create`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_parameter_desc {
    /// `sizeof(sinter_parameter_desc)`.
    pub struct_size: u32,
    /// A `SINTER_PARAMETER_*`.
    pub kind: u32,
    /// Zero.
    pub flags: u64,
    /// A name for messages, or NULL.
    pub label: *const c_char,
    /// What it is in each plan until a submit sets it. The parameter keeps that buffer or image alive.
    pub value: sinter_value,
    /// For a range: the most bytes that it will have, or 0 if all its values have the same size. Bindings and fills of
    /// `SINTER_WHOLE_SIZE` follow the size of the value, and every other use must fit in it.
    pub max_size: u64,
}

descriptors! {
    sinter_parameter_desc: flags 0;
}

fn require_zero(value: &sinter_value) -> Result<()> {
    if value.reserved != 0 {
        bail!(Argument, "`reserved` of its value is {}; zero the struct before filling it in", value.reserved);
    }
    Ok(())
}

/// Makes a parameter: something that graphs record in place of a value, and that a submit can set with no new plan and no
/// compile. Each plan has its own value for it, which lasts until another submit sets it.
///
/// Record a range, an image or bytes through `sinter_parameter_get_buffer` or `sinter_parameter_get_image`. Record counts as
/// the `counts` of a dispatch or a repeat.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_parameter_create(
    pool: sinter_pool,
    desc: *const sinter_parameter_desc,
    out: *mut sinter_parameter,
) -> sinter_status {
    boundary("sinter_parameter_create", || {
        // SAFETY: the header's rule for pointers.
        let (desc, label, out) =
            unsafe { descriptor(desc).and_then(|it| Ok((it, label(it.label), output(out, "out")?)))? };
        let (pool, given @ sinter_value { range, .. }) = (POOLS.get(pool.id)?, desc.value);
        require_zero(&given)?;
        let max_size = (desc.max_size > 0).then_some(desc.max_size);
        let create = |value: Value<'_>| pool.parameter(&ParameterDesc { label: &label, value, max_size });
        let parameter = match desc.kind {
            SINTER_PARAMETER_RANGE => {
                until_current(|| create(Value::Range(&BUFFERS.get(range.buffer.id)?, range.offset, range.size)))
            }
            SINTER_PARAMETER_IMAGE => create(Value::Image(&IMAGES.get(given.image.id)?)),
            // SAFETY: the header's rule for pointers.
            SINTER_PARAMETER_BYTES => create(Value::Bytes(unsafe { bytes(given.data, given.size, "data") }?)),
            SINTER_PARAMETER_COUNTS => create(Value::Counts(given.counts)),
            kind => bail!(Argument, "`kind` is {kind}; set it to one of SINTER_PARAMETER_*"),
        };
        out.write(sinter_parameter { id: PARAMETERS.insert(parameter?)? });
        Ok(())
    })
}

/// Gives a new handle of the buffer that stands for a parameter, to be released as any other. Record it wherever a range can
/// go. It has no memory, so the host can neither write nor read it. For counts it has three `uint32_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_parameter_get_buffer(
    parameter: sinter_parameter,
    out: *mut sinter_buffer,
) -> sinter_status {
    boundary("sinter_parameter_get_buffer", || {
        // SAFETY: the header's rule for pointers.
        unsafe { output(out, "out")? }
            .write(sinter_buffer { id: BUFFERS.insert(PARAMETERS.get(parameter.id)?.buffer()?)? });
        Ok(())
    })
}

/// The same for a parameter that is an image.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_parameter_get_image(
    parameter: sinter_parameter,
    out: *mut sinter_image,
) -> sinter_status {
    boundary("sinter_parameter_get_image", || {
        // SAFETY: the header's rule for pointers.
        unsafe { output(out, "out")? }
            .write(sinter_image { id: IMAGES.insert(PARAMETERS.get(parameter.id)?.image()?)? });
        Ok(())
    })
}

/// Releases the handle. Plans keep the values that they have for it.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_parameter_release(parameter: sinter_parameter) -> sinter_status {
    boundary("sinter_parameter_release", || PARAMETERS.release(parameter.id))
}

/// Looks up the caller's arguments, and sets each.
#[inline]
pub(super) unsafe fn set_arguments(all: &mut Arguments<'_>, given: *const sinter_argument, count: usize) -> Result<()> {
    let (parameters, buffers, images) =
        (LazyCell::new(|| PARAMETERS.lend()), LazyCell::new(|| BUFFERS.lend()), LazyCell::new(|| IMAGES.lend()));
    // SAFETY: passed on from the caller.
    for (index, sinter_argument { parameter, value }) in unsafe { slice(given, count, "arguments") }?.iter().enumerate()
    {
        let look_up = || {
            let (parameter, range) = (parameters.get(parameter.id)?, value.range);
            require_zero(value)?;
            let value = match parameter.is_counts_or_bytes() {
                [true, _] => Value::Counts(value.counts),
                // SAFETY: as above.
                [_, true] => Value::Bytes(unsafe { bytes(value.data, value.size, "data") }?),
                _ if parameter.is_image() => Value::Image(images.get(value.image.id)?),
                _ => Value::Range(buffers.get(range.buffer.id)?, range.offset, range.size),
            };
            Ok(Argument { parameter, value })
        };
        all.set(index, &look_up().map_err(|fault: Error| fault.at(format_args!("argument {index}")))?)?;
    }
    Ok(())
}
