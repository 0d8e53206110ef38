//! `sinter_kernel`.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::Arc;

use super::arguments::{bytes, descriptor, descriptors, label, output, slice, text, utf8, write_list, write_sized};
use super::boundary::{boundary, c_string};
use super::handles::{KERNELS, POOLS};
use super::image::{SINTER_IMAGE_1D, SINTER_IMAGE_2D, SINTER_IMAGE_3D, SINTER_IMAGE_CUBE};
use super::types::*;
use crate::error::{Result, bail, error};
use crate::kernel::{ImageFormat, ImageInfo, ImageKind, KernelDesc};
use crate::reserve::try_list_of_ok;
use crate::runtime::{Kernel, Pool};

/// Binding access: the entry point reads the variable.
pub const SINTER_ACCESS_READ: u32 = 1;
/// Binding access: the entry point writes the variable.
pub const SINTER_ACCESS_WRITE: u32 = 2;

/// Kernel flag: on CUDA, round division and `sqrt` correctly, use CUDA's precise functions and keep subnormals. On wgpu,
/// act as SPIR-V's `precise`. Without it, floats are as accurate as WGSL asks, which is faster.
pub const SINTER_KERNEL_PRECISE: u64 = 1;
/// Kernel flag: the call only parses and checks it. The first plan that needs it compiles it, which
/// `sinter_plan_replace_kernel` does in the background.
pub const SINTER_KERNEL_DEFERRED: u64 = 2;

/// The group at which a SPIR-V kernel's push constants are bound, with binding 0.
pub const SINTER_PUSH_CONSTANT_GROUP: u32 = 0xffff_ffff;
const _: () = assert!(SINTER_PUSH_CONSTANT_GROUP == crate::kernel::PUSH_CONSTANT_GROUP);

/// The value of a WGSL `override`, or of a specialisation constant of SPIR-V.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_constant {
    /// Its name, or its id in decimal.
    pub name: *const c_char,
    /// Converted to its type.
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
    /// `SINTER_KERNEL_*` bits.
    pub flags: u64,
    /// A name for messages, or NULL. Errors in the source are reported as `label:line:column`.
    pub label: *const c_char,
    /// The source, in UTF-8. NULL if there is `spirv`.
    pub wgsl: *const c_char,
    /// The length of `wgsl` in bytes, or 0 if it ends with a NUL.
    pub wgsl_size: usize,
    /// The name of a `@compute` function. May be NULL if the source has only one.
    pub entry_point: *const c_char,
    /// `constant_count` values for overrides or specialisation constants.
    pub constants: *const sinter_constant,
    /// The length of `constants`.
    pub constant_count: usize,
    /// A SPIR-V module for Vulkan, in place of `wgsl`. It need not be aligned.
    pub spirv: *const c_void,
    /// The length of `spirv` in bytes.
    pub spirv_size: usize,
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
    /// The number of buffers that a dispatch must bind.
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

/// Kind of variable, beside those of images: a texel buffer.
pub const SINTER_VARIABLE_TEXEL_BUFFER: u32 = 4;
/// Kind of variable: a sampler.
pub const SINTER_VARIABLE_SAMPLER: u32 = 5;

/// Use of a variable: its coordinates include a layer.
pub const SINTER_USE_LAYERS: u32 = 1;
/// Use of a variable: it is a storage image.
pub const SINTER_USE_STORAGE: u32 = 2;
/// Use of a variable: the code reads it with a sampler.
pub const SINTER_USE_SAMPLED: u32 = 4;
/// Use of a variable: the code has atomic operations on it.
pub const SINTER_USE_ATOMIC: u32 = 8;
/// Use of a sampler: the code compares depths with it.
pub const SINTER_USE_COMPARISON: u32 = 16;

/// An image, a texel buffer or a sampler that a dispatch must bind. A combined image sampler is two of one name.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct sinter_image_variable {
    /// Its name. Valid until the kernel is released.
    pub name: *const c_char,
    /// Its `@group`.
    pub group: u32,
    /// Its `@binding`.
    pub binding: u32,
    /// `SINTER_IMAGE_2D`, `_1D`, `_3D` or `_CUBE`, or a `SINTER_VARIABLE_*`.
    pub kind: u32,
    /// The length of the array, or 0 if it is none.
    pub count: u32,
    /// `SINTER_ACCESS_*` bits, from what the code does.
    pub access: u32,
    /// `SINTER_USE_*` bits.
    pub uses: u32,
    /// The `SINTER_FORMAT_*` that its image must have, with or without the sRGB curve. Zero if several will do.
    pub format: u32,
    /// The format of the values that the code sees: `SINTER_FORMAT_RGBA32FLOAT`, `_RGBA32UINT` or `_RGBA32SINT`.
    pub value_format: u32,
}

descriptors! {
    sinter_kernel_desc: flags SINTER_KERNEL_PRECISE | SINTER_KERNEL_DEFERRED, reserved;
}

/// A kernel, and the strings that reflection lends to C.
pub(super) struct KernelEntry {
    pub kernel: Kernel,
    entry_point: CString,
    binding_names: Vec<CString>,
    image_names: Vec<CString>,
}

impl KernelEntry {
    pub(super) fn register(kernel: Kernel) -> Result<sinter_kernel> {
        let binding_names = kernel.bindings().iter().map(|binding| c_string(&binding.name)).collect();
        let image_names = kernel.images().iter().map(|image| c_string(&image.name)).collect();
        let entry = Self { entry_point: c_string(kernel.entry_point()), binding_names, image_names, kernel };
        Ok(sinter_kernel { id: KERNELS.insert(Arc::new(entry))? })
    }
}

/// The source in the field `name`, which has `size` bytes or, if that is 0, ends with a NUL.
pub(super) unsafe fn source<'a>(pointer: *const c_char, size: usize, name: &str) -> Result<&'a str> {
    // SAFETY: passed on from the caller.
    let bytes = unsafe {
        match size {
            _ if pointer.is_null() => bail!(Argument, "`{name}` is NULL; pass the source"),
            0 => CStr::from_ptr(pointer).to_bytes(),
            size => bytes(pointer.cast(), size, name)?,
        }
    };
    utf8(bytes, name)
}

/// The WGSL and the SPIR-V, of which one is empty.
unsafe fn code<'a>(desc: &sinter_kernel_desc) -> Result<(&'a str, &'a [u8])> {
    // SAFETY: passed on from the caller.
    unsafe {
        match (desc.wgsl.is_null(), desc.spirv.is_null(), desc.spirv_size) {
            (_, true, 0) => Ok((source(desc.wgsl, desc.wgsl_size, "wgsl")?, &[])),
            (false, ..) => bail!(Argument, "both `wgsl` and `spirv` are given; leave one NULL, with a size of 0"),
            (true, _, 0) => bail!(Argument, "`spirv_size` is 0; give the module's size in bytes"),
            (true, _, size) => Ok(("", bytes(desc.spirv, size, "spirv")?)),
        }
    }
}

/// Parses a kernel and compiles it, unfused, for each of the pool's devices that can run it. This takes a while; a
/// source that the pool still has, with the same entry point, constants and flags, is not compiled again. A kernel
/// that has images is compiled when it is planned.
///
/// Returns `SINTER_ERROR_KERNEL` for a fault in the source, and `SINTER_ERROR_UNSUPPORTED` if no device can run it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_kernel_create(
    pool: sinter_pool,
    desc: *const sinter_kernel_desc,
    out: *mut sinter_kernel,
) -> sinter_status {
    boundary("sinter_kernel_create", || {
        // SAFETY: the header's rule for pointers.
        let (out, label, (wgsl, spirv), entry_point, constants, flags) = unsafe {
            let desc = descriptor(desc)?;
            let constant = |(index, constant): (usize, &sinter_constant)| {
                let name = text(constant.name, "name")?
                    .ok_or_else(|| error!(Argument, "constant {index} has no name; give it one"))?;
                Ok((name, constant.value))
            };
            let constants = slice(desc.constants, desc.constant_count, "constants")?.iter().enumerate().map(constant);
            let label = label(desc.label);
            let code = code(&desc).map_err(|fault| if label.is_empty() { fault } else { fault.at(&label) })?;
            (
                output(out, "out")?,
                label,
                code,
                text(desc.entry_point, "entry_point")?,
                try_list_of_ok(constants, "a kernel's constants")?,
                desc.flags,
            )
        };
        let create = if flags & SINTER_KERNEL_DEFERRED != 0 { Pool::deferred_kernel } else { Pool::kernel };
        let kernel = create(
            &POOLS.get(pool.id)?,
            &KernelDesc {
                label: &label,
                wgsl,
                spirv,
                entry_point,
                constants: &constants,
                precise: flags & SINTER_KERNEL_PRECISE != 0,
            },
        )?;
        out.write(KernelEntry::register(kernel)?);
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

/// Describes one of the buffers that a dispatch of `kernel` must bind. `index` is below its `binding_count`.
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
            access: access(binding.reads, binding.writes),
            name: entry.binding_names[index as usize].as_ptr(),
            min_size: binding.min_size,
            alignment: binding.alignment,
            stride: binding.stride,
        };
        // SAFETY: the header's rule for pointers.
        unsafe { write_sized(info, "sinter_binding_info", value) }
    })
}

fn access(reads: bool, writes: bool) -> u32 {
    u32::from(reads) * SINTER_ACCESS_READ + u32::from(writes) * SINTER_ACCESS_WRITE
}

fn image_variable((info, name): (&ImageInfo, &CString)) -> sinter_image_variable {
    let uses = [
        (info.has_layers, SINTER_USE_LAYERS),
        (info.is_storage, SINTER_USE_STORAGE),
        (info.is_sampled, SINTER_USE_SAMPLED),
        (info.has_atomics, SINTER_USE_ATOMIC),
        (info.compares, SINTER_USE_COMPARISON),
    ];
    sinter_image_variable {
        name: name.as_ptr(),
        group: info.group,
        binding: info.binding,
        kind: match info.kind {
            ImageKind::D1 => SINTER_IMAGE_1D,
            ImageKind::D2 => SINTER_IMAGE_2D,
            ImageKind::D3 => SINTER_IMAGE_3D,
            ImageKind::Cube => SINTER_IMAGE_CUBE,
            ImageKind::TexelBuffer => SINTER_VARIABLE_TEXEL_BUFFER,
            ImageKind::Sampler => SINTER_VARIABLE_SAMPLER,
        },
        count: info.count.unwrap_or(0),
        access: access(info.reads, info.writes),
        uses: uses.into_iter().map(|(has, bit)| u32::from(has) * bit).sum(),
        format: info.format.map_or(0, ImageFormat::number),
        value_format: info.value_format().number(),
    }
}

/// Lists the images and samplers that a dispatch of `kernel` must bind, and writes their number to `count`.
///
/// With a `capacity` of 0 `variables` may be NULL, and only `count` is written. Returns `SINTER_ERROR_RANGE` if any other
/// `capacity` is too small.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_kernel_get_images(
    kernel: sinter_kernel,
    variables: *mut sinter_image_variable,
    capacity: usize,
    count: *mut usize,
) -> sinter_status {
    boundary("sinter_kernel_get_images", || {
        let entry = KERNELS.get(kernel.id)?;
        let all = entry.kernel.images().iter().zip(&entry.image_names).map(image_variable);
        let owner = (format_args!("`{}`", entry.kernel.entry_point()), "images and samplers");
        // SAFETY: the header's rule for pointers.
        unsafe { write_list(all, owner, (variables, "variables"), capacity, (count, "count")) }
    })
}

/// Releases the handle. Once no graph or plan uses the kernel either, its compiled code is freed: after ten seconds, or
/// sooner if new kernels are made and 32 others have been released since. Until then, creating it again compiles
/// nothing.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_kernel_release(kernel: sinter_kernel) -> sinter_status {
    boundary("sinter_kernel_release", || KERNELS.release(kernel.id))
}
