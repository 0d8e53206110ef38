//! Compiles CUDA C++ with NVRTC. cudarc's loader, built for CUDA 12, would miss `libnvrtc.so.13`.

use std::ffi::{CString, c_char, c_int, c_void};
use std::{ptr, sync::LazyLock};

use libloading::Library;

use super::Source;

type Handle = *mut c_void;
type Strings = *const *const c_char;

const NAMES: [&str; 4] = ["libnvrtc.so.13", "libnvrtc.so.12", "nvrtc64_130_0.dll", "nvrtc64_120_0.dll"];

/// The library that `SINTER_NVRTC` names, as for sinter itself, or else the newest on the search path.
static NVRTC: LazyLock<Option<Library>> = LazyLock::new(|| {
    let given = std::env::var("SINTER_NVRTC").ok().filter(|path| !path.is_empty());
    let names = given.as_deref().map_or(NAMES.to_vec(), |path| vec![path]);
    // SAFETY: NVRTC's initialisers have no preconditions.
    names.into_iter().find_map(|name| unsafe { Library::new(name) }.ok())
});

/// Calls an NVRTC function whose parameters have the given types, and returns whether it succeeded.
macro_rules! nvrtc {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        let library = NVRTC.as_ref().unwrap_or_else(|| panic!("no NVRTC at SINTER_NVRTC or, without that, in {NAMES:?}"));
        // SAFETY: the types are those of nvrtc.h, and each output has the size that NVRTC gave for it.
        unsafe {
            let function = library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name));
            function.expect("NVRTC has the function")($($argument),*) == 0
        }
    }};
}

/// Returns a cubin for a compute capability such as 90, built with NVRTC's default options.
pub fn compile((name, text): Source, capability: i32) -> Vec<u8> {
    let [c_name, c_text, option] =
        [name, text, &format!("--gpu-architecture=sm_{capability}")].map(|it| CString::new(it).expect("it has no NUL"));
    let (mut program, mut size): (Handle, usize) = (ptr::null_mut(), 0);
    assert!(nvrtc!(nvrtcCreateProgram(
        &mut program => *mut Handle,
        c_text.as_ptr() => *const c_char,
        c_name.as_ptr() => *const c_char,
        0 => c_int,
        ptr::null() => Strings,
        ptr::null() => Strings
    )));
    if !nvrtc!(nvrtcCompileProgram(program => Handle, 1 => c_int, &option.as_ptr() => Strings)) {
        assert!(nvrtc!(nvrtcGetProgramLogSize(program => Handle, &mut size => *mut usize)));
        let mut log = vec![0; size];
        assert!(nvrtc!(nvrtcGetProgramLog(program => Handle, log.as_mut_ptr() => *mut u8)));
        panic!("{name} does not compile: {}", String::from_utf8_lossy(&log).trim_end_matches('\0'));
    }
    assert!(nvrtc!(nvrtcGetCUBINSize(program => Handle, &mut size => *mut usize)));
    let mut cubin = vec![0; size];
    assert!(nvrtc!(nvrtcGetCUBIN(program => Handle, cubin.as_mut_ptr() => *mut u8)));
    assert!(nvrtc!(nvrtcDestroyProgram(&mut program => *mut Handle)));
    cubin
}
