//! The C descriptors of SPIR-V and CUDA kernels.

use std::ffi::CStr;
use std::ptr;

use sinter::Backend;
use sinter::ffi::*;

use crate::calls::{call, sized};
use crate::glslang::compile;
use crate::support::{POOL, skip};

pub fn message() -> String {
    // SAFETY: the message is a C string, and lasts until this thread's next failure.
    unsafe { CStr::from_ptr(sinter_last_error()) }.to_string_lossy().into_owned()
}

/// Makes a kernel in a new pool, and gives the group, binding, access and least size of each of its bindings.
fn bindings(create: impl FnOnce(sinter_pool, &mut sinter_kernel) -> sinter_status) -> Result<Vec<[u64; 4]>, String> {
    let (mut pool, mut kernel) = Default::default();
    call!(sinter_pool_create(ptr::null(), &mut pool));
    let binding = |kernel, index| {
        let mut info = sized!(sinter_binding_info {});
        // SAFETY: the pointer is to a live local.
        let found = unsafe { sinter_kernel_get_binding(kernel, index, &mut info) } == SINTER_OK;
        found.then_some([info.group.into(), info.binding.into(), info.access.into(), info.min_size])
    };
    let made = create(pool, &mut kernel) == SINTER_OK;
    let found = if made { Ok((0..).map_while(|index| binding(kernel, index)).collect()) } else { Err(message()) };
    assert_eq!([sinter_kernel_release(kernel), sinter_pool_release(pool)], [SINTER_OK; 2]);
    found
}

#[test]
fn spirv_takes_the_place_of_wgsl_and_need_not_be_aligned() {
    let source =
        "layout(local_size_x = 1) in; layout(set = 1, binding = 2) buffer B { uint x; }; void main() { x = 1; }";
    let shifted = [&[0], &compile(source, &[])[..]].concat();
    let desc = sized!(sinter_kernel_desc { spirv: shifted[1..].as_ptr().cast(), spirv_size: shifted.len() - 1 });
    // SAFETY: each pointer is NULL, or to what its size says.
    let create = |desc| bindings(|pool, out| unsafe { sinter_kernel_create(pool, &desc, out) });
    assert_eq!(create(desc), Ok(vec![[1, 2, SINTER_ACCESS_WRITE.into(), 4]]));
    for (desc, expected) in [
        (sinter_kernel_desc { wgsl: c"".as_ptr(), ..desc }, "both"),
        (sinter_kernel_desc { spirv_size: 0, ..desc }, "`spirv_size` is 0"),
        (sinter_kernel_desc { spirv: ptr::null(), ..desc }, "`spirv` is NULL"),
    ] {
        assert!(create(desc).unwrap_err().contains(expected), "{}", message());
    }
}

#[test]
fn a_cuda_kernel_has_a_binding_for_each_argument() {
    let argument = |access, size| sinter_cuda_argument { name: ptr::null(), access, size };
    let (arguments, unknown) = ([argument(SINTER_ACCESS_WRITE, 4), argument(0, 8)], [argument(4, 4); 2]);
    let (options, no_option) = ([c"-DVALUE=double".as_ptr()], [ptr::null()]);
    let desc = sized!(sinter_cuda_kernel_desc {
        source: c"__global__ void put(float *to, VALUE value) { *to = value; }".as_ptr(),
        entry_point: c"put".as_ptr(),
        arguments: arguments.as_ptr(),
        argument_count: 2,
        options: options.as_ptr(),
        option_count: 1,
        block: [1; 3],
    });
    // SAFETY: each pointer is NULL, or to what its count says.
    let create = |desc| bindings(|pool, out| unsafe { sinter_kernel_create_cuda(pool, &desc, out) });
    match create(desc) {
        Ok(found) => assert_eq!(found, [[0, 0, SINTER_ACCESS_WRITE.into(), 0], [0, 1, SINTER_ACCESS_READ.into(), 8]]),
        Err(message) => {
            assert!(POOL.devices()[0].backend != Backend::Cuda && message.contains("CUDA devices only"), "{message}");
            skip("the pool has no CUDA device, so only refusals are checked");
        }
    }
    for (desc, expected) in [
        (sinter_cuda_kernel_desc { source: ptr::null(), ..desc }, "`source` is NULL"),
        (sinter_cuda_kernel_desc { entry_point: ptr::null(), ..desc }, "no entry point"),
        (sinter_cuda_kernel_desc { arguments: unknown.as_ptr(), ..desc }, "access 0x4"),
        (sinter_cuda_kernel_desc { options: no_option.as_ptr(), ..desc }, "option 0 is NULL"),
        (sinter_cuda_kernel_desc { flags: SINTER_CUDA_KERNEL_PTX, ..desc }, "does not compile PTX"),
    ] {
        assert!(create(desc).unwrap_err().contains(expected), "{}", message());
    }
}
