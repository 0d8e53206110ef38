//! Checks a kernel that the user wrote in CUDA C++ or PTX against what was declared for it.

use std::ffi::c_int;
use std::sync::LazyLock;

use cudarc::driver::sys::{self, CUfunction, CUfunction_attribute as Attribute, CUresult};

use super::driver::{Driver, call};
use super::symbols::symbols;
use crate::error::{Result, bail, error};
use crate::kernel::NativeProgram;

symbols! {
    /// The function that came with CUDA 12.4.
    struct Reflection {
        fn cuFuncGetParamInfo(CUfunction, usize, *mut usize, *mut usize);
    }
}

/// The sizes of a kernel's parameters, if the driver can tell.
fn parameter_sizes(driver: &Driver, function: CUfunction) -> Result<Option<Vec<usize>>> {
    // SAFETY: the driver is loaded, and is never unloaded. The signature is that of cuda.h.
    static API: LazyLock<Option<Reflection>> = LazyLock::new(|| unsafe { Reflection::load(sys::culib()) }.ok());
    let (Some(api), mut sizes) = (&*API, Vec::new()) else { return Ok(None) };
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the function is live, and the pointers are to live locals.
        let status = unsafe { (api.cuFuncGetParamInfo)(function, sizes.len(), &mut offset, &mut size) };
        if status == CUresult::CUDA_ERROR_INVALID_VALUE as c_int {
            return Ok(Some(sizes));
        }
        driver.check("cuFuncGetParamInfo", status)?;
        sizes.push(size);
    }
}

fn check_arguments(program: &NativeProgram, sizes: &[usize]) -> Result<()> {
    let (declared, real) = (program.arguments.len(), sizes.len());
    if declared != real {
        bail!(Kernel, "it has {real} parameters, but {declared} arguments are declared; declare each, in order");
    }
    for (index, (argument, &size)) in program.arguments.iter().zip(sizes).enumerate() {
        if argument.size != size {
            bail!(
                Kernel,
                "its parameter {index} has {size} bytes, but the argument `{}` is declared with {}; a pointer has 8, \
                 and a value needs its own size",
                argument.name,
                argument.size
            );
        }
    }
    Ok(())
}

/// Refuses what would fail at a launch, or crash it, and lets the function have its shared memory. The function's
/// context is current.
pub fn prepare(driver: &Driver, function: CUfunction, program: &NativeProgram) -> Result<()> {
    parameter_sizes(driver, function)?.map_or(Ok(()), |sizes| check_arguments(program, &sizes))?;
    let (mut most, block, shared) = (0, program.block, program.shared_memory);
    // SAFETY: the function is live, and the pointer is to a live local.
    unsafe {
        call!(driver, cuFuncGetAttribute(&mut most, Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function))
    }?;
    if block.iter().product::<u32>() > most as u32 {
        bail!(
            Unsupported,
            "its block is {block:?}, but its registers or its launch bounds allow {most} threads; use a smaller block"
        );
    }
    if shared == 0 {
        return Ok(());
    }
    let (limit, bytes) = (Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared.min(1 << 30) as c_int);
    // SAFETY: the function is live.
    unsafe { call!(driver, cuFuncSetAttribute(function, limit, bytes)) }.map_err(|cause| {
        error!(Unsupported, "the card cannot give it {shared} bytes of dynamic shared memory ({cause}); ask for less")
    })
}
