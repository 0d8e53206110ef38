//! Loaded kernels and single launches.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS_v2, CUfunction, CUjit_option, CUmodule};
use smallvec::SmallVec;

use super::driver::{Raw, call};
use super::native;
use super::queue::{Current, Queue, Retired};
use super::writer::Source;
use crate::backend::wait::poll_until;
use crate::backend::{Grid, Launch};
use crate::error::{ErrorKind, Result, bail, error};
use crate::kernel::{CudaLanguage, NativeProgram};

/// The most of the driver's complaints about PTX that an error quotes, in bytes.
const LONGEST_LOG: usize = 8192;

/// How long a kernel waits to be loaded for the device to have nothing to do.
const PATIENCE: Duration = Duration::from_millis(100);

/// The driver waits for the device to be idle before it loads code, and holds up other threads' launches meanwhile.
/// Waiting here holds up nobody.
fn enter_to_load(queue: &Queue) -> Result<Current<'_>> {
    let current = queue.enter()?;
    poll_until(PATIENCE, || current.has_ended())?;
    Ok(current)
}

/// A kernel, loaded on a device.
pub struct Pipeline {
    queue: Arc<Queue>,
    module: Raw<CUmodule>,
    function: Raw<CUfunction>,
    block: [u32; 3],
    /// Where each argument starts among a launch's parameters, and where the last of them ends.
    arguments: Vec<usize>,
    param_words: usize,
    shared_memory: u32,
    pub overlapped: bool,
    /// How many of its workgroups the card runs at once.
    resident: u32,
}

impl Pipeline {
    /// Takes charge of a module, whose function is still to be found.
    fn new(queue: &Arc<Queue>, module: CUmodule, block: [u32; 3]) -> Self {
        Self {
            queue: queue.clone(),
            module: Raw(module),
            function: Raw(ptr::null_mut()),
            block,
            arguments: Vec::new(),
            param_words: 0,
            shared_memory: 0,
            overlapped: false,
            resident: 0,
        }
    }

    /// Loads one of the writer's kernels, whose only argument is all the parameters.
    pub fn generated(
        queue: &Arc<Queue>,
        source: &Source,
        cubin: &[u8],
        symbol: &CStr,
        multiprocessors: u32,
    ) -> Result<Self> {
        let current = enter_to_load(queue)?;
        let (driver, mut module) = (current.driver, ptr::null_mut());
        // SAFETY: the context is current, and the image is NVRTC's whole output.
        unsafe { call!(driver, cuModuleLoadData(&mut module, cubin.as_ptr().cast())) }?;
        let mut pipeline = Self::new(queue, module, source.block);
        (pipeline.arguments, pipeline.param_words, pipeline.overlapped) =
            (vec![0], source.param_words, source.overlapped);
        let (threads, mut blocks) = (source.block.iter().product::<u32>() as c_int, 0);
        // SAFETY: the module is live, and the pointers are to live values.
        unsafe {
            call!(driver, cuModuleGetFunction(&mut pipeline.function.0, module, symbol.as_ptr()))?;
            call!(driver, cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, pipeline.function.0, threads, 0))?;
        }
        pipeline.resident = blocks as u32 * multiprocessors;
        Ok(pipeline)
    }

    /// Loads one of the user's kernels, from NVRTC's whole output or from PTX that ends with a NUL.
    pub fn native(queue: &Arc<Queue>, program: &NativeProgram, image: &[u8], symbol: &CStr) -> Result<Self> {
        let current = enter_to_load(queue)?;
        let (driver, mut module, mut log) = (current.driver, ptr::null_mut(), vec![0u8; LONGEST_LOG + 1]);
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast::<c_void>(), ptr::without_provenance_mut(LONGEST_LOG)];
        // SAFETY: the context is current, the image is whole, and the log has the size that is given.
        let loaded = unsafe {
            let (image, options, values) = (image.as_ptr().cast(), options.as_mut_ptr(), values.as_mut_ptr());
            call!(driver, cuModuleLoadDataEx(&mut module, image, 2, options, values))
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        match loaded {
            Err(cause) if cause.kind != ErrorKind::Memory && program.code.language == CudaLanguage::Ptx => {
                bail!(Kernel, "the driver refused the PTX: {cause}\n{}", log.trim_end())
            }
            loaded => loaded?,
        }
        let mut pipeline = Self::new(queue, module, program.block);
        // SAFETY: the module is live, and the pointers are to live values.
        unsafe { call!(driver, cuModuleGetFunction(&mut pipeline.function.0, module, symbol.as_ptr())) }.map_err(
            |cause| {
                error!(Kernel, "it has no kernel {symbol:?} ({cause}); name a `__global__` function or an `.entry`")
            },
        )?;
        native::prepare(driver, pipeline.function.0, program)?;
        pipeline.arguments = program.arguments.iter().map(|argument| argument.word).collect();
        pipeline.param_words = program.arguments.iter().map(|it| it.word + it.size.div_ceil(4)).max().unwrap_or(0);
        pipeline.shared_memory = program.shared_memory;
        Ok(pipeline)
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.queue.retire(Retired::Module(self.module));
    }
}

/// Calls `call` with the driver's description of `launch`, whose pointers are valid until it returns.
pub fn describe<T>(launch: &Launch, call: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS_v2) -> Result<T>) -> Result<T> {
    let pipeline: &Pipeline = launch.pipeline.get();
    let grid = match launch.grid {
        Grid::Direct(grid) => grid,
        Grid::Resident(most) => [pipeline.resident.min(most).max(1), 1, 1],
        Grid::Indirect { .. } => bail!(Internal, "an indirect grid reached the CUDA back end"),
    };
    // A kernel without parameters still has an argument, which it never reads.
    let params = if launch.params.is_empty() { &[0; 4] } else { launch.params.as_slice() };
    if params.len() < pipeline.param_words {
        bail!(Internal, "a launch has {} parameter words, and its kernel takes {}", params.len(), pipeline.param_words);
    }
    let argument = |&word: &usize| params[word..].as_ptr().cast::<c_void>().cast_mut();
    let mut arguments: SmallVec<[_; 8]> = pipeline.arguments.iter().map(argument).collect();
    call(&CUDA_KERNEL_NODE_PARAMS_v2 {
        func: pipeline.function.0,
        gridDimX: grid[0],
        gridDimY: grid[1],
        gridDimZ: grid[2],
        blockDimX: pipeline.block[0],
        blockDimY: pipeline.block[1],
        blockDimZ: pipeline.block[2],
        sharedMemBytes: pipeline.shared_memory,
        kernelParams: arguments.as_mut_ptr(),
        extra: ptr::null_mut(),
        kern: ptr::null_mut(),
        ctx: ptr::null_mut(),
    })
}

/// Queues one launch.
pub fn run(current: &Current<'_>, launch: &Launch) -> Result<()> {
    // SAFETY: the description is valid, and the driver copies the parameters before it returns.
    describe(launch, |p| unsafe {
        call!(
            current.driver,
            cuLaunchKernel(
                p.func,
                p.gridDimX,
                p.gridDimY,
                p.gridDimZ,
                p.blockDimX,
                p.blockDimY,
                p.blockDimZ,
                p.sharedMemBytes,
                current.stream,
                p.kernelParams,
                p.extra,
            )
        )
    })
}
