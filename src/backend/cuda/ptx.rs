//! Has the driver compile PTX. Loading it would do that too, but while the card's work is held back.

use std::ffi::{CStr, c_void};
use std::{ptr, slice};

use cudarc::driver::sys::{CUjit_option, CUjitInputType};

use super::driver::call;
use super::queue::Current;
use crate::error::{ErrorKind, Result, bail};

/// The most of the driver's complaints that an error quotes, in bytes.
const LONGEST_LOG: usize = 8192;

/// Calls `load` with the cubin for some PTX, which ends with a NUL.
pub fn compile<T>(current: &Current<'_>, ptx: &[u8], load: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let (driver, mut log, mut link) = (current.driver, vec![0u8; LONGEST_LOG + 1], ptr::null_mut());
    let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast::<c_void>(), ptr::without_provenance_mut(LONGEST_LOG)];
    let (kind, none, mut cubin, mut size) = (CUjitInputType::CU_JIT_INPUT_PTX, ptr::null_mut(), ptr::null_mut(), 0);
    // SAFETY: the context is current. The options and the log, which has the size that is given, outlive the link, and the
    // cubin is used only while the link has it.
    let outcome = unsafe {
        call!(driver, cuLinkCreate_v2(2, options.as_mut_ptr(), values.as_mut_ptr(), &mut link))?;
        let (text, name) = (ptx.as_ptr().cast(), c"ptx".as_ptr());
        let outcome = call!(driver, cuLinkAddData_v2(link, kind, text, ptx.len(), name, 0, none, ptr::null_mut()))
            .and_then(|()| call!(driver, cuLinkComplete(link, &mut cubin, &mut size)))
            .map(|()| load(slice::from_raw_parts(cubin.cast(), size)));
        (driver.api.cuLinkDestroy)(link);
        outcome
    };
    match outcome {
        Err(cause) if cause.kind != ErrorKind::Memory => {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            bail!(Kernel, "the driver refused the PTX: {cause}\n{}", log.trim_end())
        }
        outcome => outcome?,
    }
}
