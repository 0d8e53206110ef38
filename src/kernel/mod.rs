//! Kernels: from WGSL, SPIR-V or CUDA source to lowered programs.
//!
//! [`Kernel::parse`] gives a validated module with one entry point. A [`Recipe`] says how to launch it, and
//! [`lower`] turns a recipe into the [`Program`] that a back end compiles. Parsing and lowering recurse over the
//! user's code, so callers run them on a large stack.

mod analysis;
mod atomics;
mod blocks;
mod buffer_arrays;
mod builtin;
mod check;
mod constants;
mod fault;
mod images;
mod interface;
mod layout;
mod limits;
mod lines;
mod lower;
mod native;
mod precheck;
mod program;
mod recipe;
mod row;
mod source;
mod spirv;
mod summary;
mod target;
mod tokens;
mod tree;
mod wgsl;
mod workarounds;

pub use analysis::{Evaluator, KnownWord, Padding, Precondition, Preconditions, Touch, Traffic, Values, Word, Work};
pub use analysis::{FixedBits, IndexBits, NO_BIT, axis_bits};
pub use analysis::{Folding, IdBox, Linear, Piecewise, Split, Survey, Trace, Traced};
pub use atomics::root;
use blocks::function_of;
pub use blocks::{any_statement, blocks_in};
pub use builtin::*;
pub use check::{CHECK_GROUP, COUNTS_BINDING, CURSORS, LOG_BINDING, STEP_BINDING};
pub use check::{Checks, Entry, Fault, ShadowLayout, binds_floats, depends_on_order};
pub use images::{AddressMode, Border, Compare, Sampler, Surface, SurfaceView, TextureShape, TextureView, ViewDesc};
pub use images::{ElementForm, Encoding, ImageFormat, ImageInfo, ImageKind, ImageLayout, Role, TexelForm, scalar_name};
pub use interface::BindingInfo;
use lines::Lines;
pub use lines::Position;
#[cfg(debug_assertions)]
pub use lower::writers::check::check_writers;
#[cfg(any(windows, target_vendor = "apple", test))]
pub use lower::writers::{for_direct3d, for_metal};
pub use lower::{divisor_words, lower};
pub use native::{CudaArgument, CudaKernelDesc, CudaLanguage, NativeProgram, Passing};
pub use program::{AtomicRewrites, COMPRESSED, Program, suits_any_lanes};
pub use recipe::*;
pub use row::*;
#[cfg(any(windows, target_vendor = "apple", test))]
pub use source::validate;
pub use source::{Kernel, KernelDesc, KernelForm};
pub use spirv::{Alias, PUSH_CONSTANT_GROUP};
pub use target::*;
pub use tree::*;
