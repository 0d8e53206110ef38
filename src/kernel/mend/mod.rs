//! Valid WGSL that naga refuses or misreads, rewritten into what it gets right.

mod directives;
mod find;
mod operands;
mod pointers;
mod returns;
mod zeros;

use naga::front::wgsl::ParseError;
use naga::{Module, Span};

pub use pointers::remove_pointer_parameters;
pub use returns::{complete_returns, reaches_end};
pub use zeros::MOST_SPELLED;

const WHAT: &str = "a kernel's rewritten source";

/// Why a source was not parsed, as it is in the text that was given.
pub enum Refusal {
    Invalid(Box<ParseError>),
    /// It is valid, but naga may misread this zero value.
    ZeroValue(Span),
}

/// Parses WGSL.
pub fn parse(text: &str) -> Result<Module, Refusal> {
    let as_given = || directives::parse(text).map_err(Refusal::Invalid);
    match zeros::parse(text) {
        Ok(replaced) => replaced.map_or_else(as_given, Ok),
        Err(zeros::Stuck(place)) => as_given().and(Err(Refusal::ZeroValue(place.into()))),
    }
}
