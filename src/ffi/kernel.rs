//! `sinter_kernel`.

use std::ffi::{CStr, CString, c_char};
use std::sync::Arc;

use super::arguments::{bytes, descriptor, descriptors, label, output, slice, text, utf8, write_sized};
use super::boundary::{boundary, c_string};
use super::handles::{KERNELS, POOLS};
use super::types::*;
use crate::error::{Result, bail, error};
use crate::kernel::KernelDesc;
use crate::runtime::Kernel;

/// Binding access: the entry point reads the variable.
pub const SINTER_ACCESS_READ: u32 = 1;
/// Binding access: the entry point writes the variable.
pub const SINTER_ACCESS_WRITE: u32 = 2;

/// The value of a WGSL `override`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_constant {
    /// The override's name, or its `@id` in decimal.
    pub name: *const c_char,
    /// Converted to the override's type.
    pub value: f64,
}

/// Options for `sinter_kernel_create`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_kernel_desc {
    /// `sizeof(sinter_kernel_desc)`.
    pub struct_size: u32,
    /// Zero.
    pub reserved: u32,
    /// Zero.
    pub flags: u64,
    /// A name for messages, or NULL. Errors in the source are reported as `label:line:column`.
    pub label: *const c_char,
    /// The source, in UTF-8.
    pub wgsl: *const c_char,
    /// The length of `wgsl` in bytes, or 0 if it ends with a NUL.
    pub wgsl_size: usize,
    /// The name of a `@compute` function. May be NULL if the source has only one.
    pub entry_point: *const c_char,
    /// `constant_count` values for overrides.
    pub constants: *const sinter_constant,
    /// The length of `constants`.
    pub constant_count: usize,
}

/// What a kernel's entry point declares.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_kernel_info {
    /// Set this to `sizeof(sinter_kernel_info)` before the call.
    pub struct_size: u32,
    /// Its `@workgroup_size`, with overrides applied.
    pub workgroup_size: [u32; 3],
    /// The bytes of `workgroup` variables that it uses.
    pub workgroup_memory: u32,
    /// The number of variables that a dispatch must bind.
    pub binding_count: u32,
    /// The entry point's name. Valid until the kernel is released.
    pub entry_point: *const c_char,
}

/// A variable that a dispatch must bind.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_binding_info {
    /// Set this to `sizeof(sinter_binding_info)` before the call.
    pub struct_size: u32,
    /// Its `@group`.
    pub group: u32,
    /// Its `@binding`.
    pub binding: u32,
    /// `SINTER_ACCESS_*` bits, from what the code does. Zero if it takes only the `arrayLength`.
    pub access: u32,
    /// The variable's name. Valid until the kernel is released.
    pub name: *const c_char,
    /// The smallest range that can be bound, in bytes.
    pub min_size: u64,
    /// What the range's offset must be a multiple of.
    pub alignment: u32,
    /// The element stride of its run-time-sized array, or 0 if it has none.
    pub stride: u32,
}

descriptors! {
    sinter_kernel_desc: flags 0, reserved;
}

/// A kernel, and the strings that reflection lends to C.
pub(super) struct KernelEntry {
    pub kernel: Kernel,
    entry_point: CString,
    binding_names: Vec<CString>,
}

unsafe fn source<'a>(desc: &sinter_kernel_desc) -> Result<&'a str> {
    // SAFETY: `wgsl` has `wgsl_size` bytes or, if that is 0, ends with a NUL.
    let bytes = unsafe {
        match desc.wgsl_size {
            _ if desc.wgsl.is_null() => bail!(Argument, "`wgsl` is NULL; pass the source"),
            0 => CStr::from_ptr(desc.wgsl).to_bytes(),
            size => bytes(desc.wgsl.cast(), size, "wgsl")?,
        }
    };
    utf8(bytes, "wgsl")
}

/// Parses a kernel and compiles it, unfused, for each of the pool's devices that can run it. This takes a while; a
/// source that the pool has seen, with the same entry point and constants, is not compiled again.
///
/// Returns `SINTER_ERROR_KERNEL` for a fault in the source, and `SINTER_ERROR_UNSUPPORTED` if the entry point uses a
/// texture or no device can run it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_kernel_create(
    pool: sinter_pool,
    desc: *const sinter_kernel_desc,
    out: *mut sinter_kernel,
) -> sinter_status {
    boundary("sinter_kernel_create", || {
        // SAFETY: the header's rule for pointers.
        let (out, label, wgsl, entry_point, constants) = unsafe {
            let desc = descriptor(desc)?;
            let constant = |(index, constant): (usize, &sinter_constant)| {
                let name = text(constant.name, "name")?
                    .ok_or_else(|| error!(Argument, "constant {index} has no name; give it one"))?;
                Ok((name, constant.value))
            };
            let constants = slice(desc.constants, desc.constant_count, "constants")?.iter().enumerate().map(constant);
            let label = label(desc.label);
            let wgsl = source(&desc).map_err(|fault| if label.is_empty() { fault } else { fault.at(&label) })?;
            (
                output(out, "out")?,
                label,
                wgsl,
                text(desc.entry_point, "entry_point")?,
                constants.collect::<Result<Vec<_>>>()?,
            )
        };
        let kernel =
            POOLS.get(pool.id)?.kernel(&KernelDesc { label: &label, wgsl, entry_point, constants: &constants })?;
        let binding_names = kernel.bindings().iter().map(|binding| c_string(&binding.name)).collect();
        let entry = KernelEntry { entry_point: c_string(kernel.entry_point()), binding_names, kernel };
        out.write(sinter_kernel { id: KERNELS.insert(Arc::new(entry)) });
        Ok(())
    })
}

/// Describes a kernel's entry point.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_kernel_get_info(kernel: sinter_kernel, info: *mut sinter_kernel_info) -> sinter_status {
    boundary("sinter_kernel_get_info", || {
        let entry = KERNELS.get(kernel.id)?;
        let value = sinter_kernel_info {
            struct_size: 0,
            workgroup_size: entry.kernel.workgroup_size(),
            workgroup_memory: entry.kernel.workgroup_memory(),
            binding_count: entry.binding_names.len() as u32,
            entry_point: entry.entry_point.as_ptr(),
        };
        // SAFETY: the header's rule for pointers.
        unsafe { write_sized(info, "sinter_kernel_info", value) }
    })
}

/// Describes one of the variables that a dispatch of `kernel` must bind. `index` is below its `binding_count`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_kernel_get_binding(
    kernel: sinter_kernel,
    index: u32,
    info: *mut sinter_binding_info,
) -> sinter_status {
    boundary("sinter_kernel_get_binding", || {
        let entry = KERNELS.get(kernel.id)?;
        let Some(binding) = entry.kernel.bindings().get(index as usize) else {
            let (name, count) = (entry.kernel.entry_point(), entry.binding_names.len());
            bail!(Argument, "`{name}` has no binding {index} among its {count}; use a lower index");
        };
        let value = sinter_binding_info {
            struct_size: 0,
            group: binding.group,
            binding: binding.binding,
            access: u32::from(binding.reads) * SINTER_ACCESS_READ + u32::from(binding.writes) * SINTER_ACCESS_WRITE,
            name: entry.binding_names[index as usize].as_ptr(),
            min_size: binding.min_size,
            alignment: binding.alignment,
            stride: binding.stride,
        };
        // SAFETY: the header's rule for pointers.
        unsafe { write_sized(info, "sinter_binding_info", value) }
    })
}

/// Releases the handle. The compiled code stays in the pool's cache.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_kernel_release(kernel: sinter_kernel) -> sinter_status {
    boundary("sinter_kernel_release", || KERNELS.release(kernel.id))
}
