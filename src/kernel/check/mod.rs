//! The checked form of a kernel, which notes its own faults and what it prints.
//!
//! It is an ordinary kernel with up to four more bindings, so planning and lowering know nothing of it. [`instrument`]
//! puts tests round the accesses and barriers in the IR, and those call the functions in `runtime.wgsl`. Each place that
//! can report is a [`Site`]. A site counts how often it does, and adds an *entry* to a log the first time.

mod instrument;
mod place;
mod print;
mod selects;
mod shadow;
mod site;
mod variation;

pub use instrument::instrument;
pub use print::{Print, print_function, with_print_calls};
use shadow::Shadow;
pub use shadow::ShadowLayout;
use site::Site;
pub use site::{Entry, Fault};
pub use variation::{binds_floats, depends_on_order};

/// What a pool checks. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Checks {
    /// Indices outside buffers, images and arrays.
    pub bounds: bool,
    /// Data races in buffers, images and workgroup memory, and barriers that only some invocations reach.
    pub races: bool,
    /// The first store of a NaN or an infinity in a run.
    pub floats: bool,
    /// Results that differ between the fused plan and the unfused one.
    pub fusion: bool,
    /// Send what kernels print to the log.
    pub print: bool,
}

impl Checks {
    /// All the checks, and printing.
    pub const ALL: Self = Self { bounds: true, races: true, floats: true, fusion: true, print: true };

    /// Those that need the checked form of a kernel, if there are any.
    pub(crate) fn in_kernels(self) -> Option<Self> {
        Some(Self { fusion: false, ..self }).filter(|it| *it != Self::default())
    }
}

/// What the host needs to run a checked kernel and to read its log.
#[derive(Debug)]
pub struct Checked {
    pub sites: Vec<Site>,
    pub shadow: Shadow,
}

/// The `@group` of the bindings that a checked kernel adds. `runtime.wgsl` says what each holds.
pub const CHECK_GROUP: u32 = 0x7fff_0001;
pub const STEP_BINDING: u32 = 0;
pub const COUNTS_BINDING: u32 = 1;
pub const LOG_BINDING: u32 = 2;
/// The words of the counts that come before those of the sites.
pub const CURSORS: u32 = 2;

/// The empty functions that the code for images calls in a checked kernel. The first two are given an image's element,
/// a mask of the axes that the access names, whether it is inside, its coordinates and their bounds. The third is given
/// a value that is about to be stored, and what the format makes of it.
pub const TEXEL_HOOKS: &str = "
fn sinter_texel_read(element: u32, axes: u32, inside: bool, p: vec4u, size: vec4u) {}
fn sinter_texel_write(element: u32, axes: u32, inside: bool, p: vec4u, size: vec4u) {}
fn sinter_texel_value(value: vec4f, rounded: vec4f) {}
";
