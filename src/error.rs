//! The one error type: a kind that becomes a C status, and a message for a person.

use std::fmt::{self, Write};

/// The most bytes in a message, which may quote the caller's text.
const LONGEST_MESSAGE: usize = 64 << 10;

/// Text that ends with an ellipsis where it would grow too long.
struct Message(String);

impl Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let Some(room) = LONGEST_MESSAGE.checked_sub(self.0.len()) else { return Err(fmt::Error) };
        if text.len() <= room {
            return self.0.write_str(text);
        }
        self.0.extend([start_of(text, room), "…"]);
        Err(fmt::Error)
    }
}

/// As many whole characters as fit in `most` bytes.
pub(crate) fn start_of(text: &str, most: usize) -> &str {
    &text[..(0..=most.min(text.len())).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0)]
}

/// What went wrong, in as much detail as a program can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The run has not finished yet.
    Timeout,
    /// An argument or a descriptor field is not valid.
    Argument,
    /// A handle is null, released, of another type or from another pool.
    Handle,
    /// A clone of a buffer is from before the buffer was resized. The C API never gives this.
    Stale,
    /// Bytes lie outside their buffer, are misaligned, or overlap where they must not.
    Range,
    /// A binding is missing, repeated or too small.
    Binding,
    /// The kernel's source is not valid.
    Kernel,
    /// The request is valid, but beyond sinter or the device.
    Unsupported,
    /// No device matches the request.
    NoDevice,
    /// Device or host memory ran out.
    Memory,
    /// The staging budget is used up, until earlier work ends or its results are released.
    StagingFull,
    /// The device or its driver failed.
    Device,
    /// The run was cancelled.
    Cancelled,
    /// The run has finished and has its results, but the pool's checks have found faults in it.
    Check,
    /// A fault in sinter or in a library that it uses.
    Internal,
}

/// A refused or failed call.
#[derive(Clone, Debug)]
pub struct Error {
    /// The class of the failure.
    pub kind: ErrorKind,
    /// The place, the caller's labels, the numbers and a way out.
    pub message: String,
}

/// The result of every fallible call.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        let mut text = Message(String::new());
        _ = text.write_fmt(message);
        Self { kind, message: text.0 }
    }

    /// Puts the place where the error arose in front of its message.
    #[cold]
    #[inline(never)]
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{place}: {}", self.message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`] from a kind's name and format arguments.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`error!`] from the enclosing function.
macro_rules! bail {
    ($($arguments:tt)+) => { return Err($crate::error::error!($($arguments)+)) };
}

pub(crate) use {bail, error};
