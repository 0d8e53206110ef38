//! Turns results and panics into a status and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use super::float_mode::in_default_mode;
use super::types::*;
use crate::error::{ErrorKind, Result};
use crate::guard::catching;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Text for C. A NUL in it, which only a caller's source can bring, is left out.
pub(super) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

/// The body of every exported function. `name` starts its messages.
pub(super) fn boundary(name: &str, call: impl FnOnce() -> Result<()>) -> sinter_status {
    let Err(fault) = in_default_mode(|| catching(call)) else { return SINTER_OK };
    // A destructor that runs as the thread ends may find the message gone already.
    _ = LAST_ERROR.try_with(|last| last.replace(c_string(&format!("{name}: {fault}"))));
    match fault.kind {
        ErrorKind::Timeout => SINTER_TIMEOUT,
        ErrorKind::Argument => SINTER_ERROR_ARGUMENT,
        ErrorKind::Handle | ErrorKind::Stale => SINTER_ERROR_HANDLE,
        ErrorKind::Range => SINTER_ERROR_RANGE,
        ErrorKind::Binding => SINTER_ERROR_BINDING,
        ErrorKind::Kernel => SINTER_ERROR_KERNEL,
        ErrorKind::Unsupported => SINTER_ERROR_UNSUPPORTED,
        ErrorKind::NoDevice => SINTER_ERROR_NO_DEVICE,
        ErrorKind::Memory => SINTER_ERROR_MEMORY,
        ErrorKind::StagingFull => SINTER_ERROR_STAGING_FULL,
        ErrorKind::Cancelled => SINTER_ERROR_CANCELLED,
        ErrorKind::Check => SINTER_ERROR_CHECK,
        ErrorKind::Device => SINTER_ERROR_DEVICE,
        ErrorKind::Internal => SINTER_ERROR_INTERNAL,
    }
}

/// The message of this thread's last call that did not return `SINTER_OK`, in UTF-8, or `""` if there was none.
///
/// Never NULL. Valid until this thread's next such call.
#[unsafe(no_mangle)]
pub extern "C" fn sinter_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Gives the version of the library that is loaded. Any of the pointers may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sinter_version(major: *mut u32, minor: *mut u32, patch: *mut u32) -> sinter_status {
    for (out, number) in [(major, SINTER_VERSION_MAJOR), (minor, SINTER_VERSION_MINOR), (patch, SINTER_VERSION_PATCH)] {
        if !out.is_null() {
            // SAFETY: the header asks for NULL or a place to write to.
            unsafe { out.write_unaligned(number) };
        }
    }
    SINTER_OK
}

/// Makes a call again for as long as it finds a buffer that another thread has resized, and whose handle is about to follow.
#[inline]
pub fn until_current<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match call() {
            Err(fault) if fault.kind == ErrorKind::Stale => std::thread::yield_now(),
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_comes_back_as_a_status() {
        assert_eq!(boundary("sinter_example", || panic!("injected")), SINTER_ERROR_INTERNAL);
        let message = LAST_ERROR.with_borrow(|message| message.to_string_lossy().into_owned());
        assert!(message.starts_with("sinter_example: ") && message.contains("injected"), "{message}");
    }

    #[test]
    fn the_header_has_the_package_version() {
        let header = format!("{SINTER_VERSION_MAJOR}.{SINTER_VERSION_MINOR}.{SINTER_VERSION_PATCH}");
        assert_eq!(header, env!("CARGO_PKG_VERSION"));
    }
}
