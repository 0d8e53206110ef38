//! Short ways to call the C API.

/// Calls a function, and gives its status and its message.
macro_rules! outcome {
    ($function:ident($($argument:expr),*)) => {{
        #[allow(unused_unsafe)]
        // SAFETY: every pointer is null, or is to live data of the size that goes with it.
        let status = unsafe { $function($($argument),*) };
        // SAFETY: the message ends with a NUL, and is valid until this thread's next failure.
        (status, || unsafe { std::ffi::CStr::from_ptr(sinter::ffi::sinter_last_error()) }.to_string_lossy().into_owned())
    }};
}

/// Calls a function that must succeed.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        let (status, message) = $crate::calls::outcome!($function($($argument),*));
        assert!(status == sinter::ffi::SINTER_OK, "{}", message());
    }};
}

/// A struct with its `struct_size` set, and zero in the fields that are not given.
macro_rules! sized {
    ($type:ident { $($field:ident: $value:expr),* $(,)? }) => {
        $type { struct_size: size_of::<$type>() as u32, $($field: $value,)* ..Default::default() }
    };
}

pub(crate) use {call, outcome, sized};
