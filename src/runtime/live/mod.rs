//! Plans that change after they have been made: by parameters, a buffer's new size, a new kernel, or a better schedule.
//!
//! A plan's *template* is its frame as it was recorded. What runs is an *instance*: the template with some of its parameters
//! *fixed* at values, planned and linked. In the *general* instance as many as possible *vary*, and reach the launches through
//! their tables. An *exact* one fixes them all, and is as fast as a frame that was recorded with those values. A plan without
//! parameters has one instance.

mod aliases;
mod instance;
mod plan;
mod state;
mod template;
mod values;

pub use plan::{LivePlan, Prepared};
pub use template::{Declared, Kind, Template, Value};
pub use values::Values;
