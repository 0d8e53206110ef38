//! Standard directives, attributes and functions that naga's parser refuses, although sinter has what they ask for.

use naga::Module;
use naga::front::wgsl::{ParseError, parse_str};

use crate::kernel::tokens::tokens;

/// True for the first active invocation.
const ELECT: &str = "\nfn subgroupElect() -> bool { return subgroupExclusiveAdd(1u) == 0u; }";
/// The most tokens in `@diagnostic(severity, rule.name,)`.
const LONGEST_ATTRIBUTE: usize = 10;

/// Overwrites each such directive with a harmless one, so that every later offset stays.
fn without_directives(text: &str) -> String {
    let (tokens, mut mended, mut depth, mut directive) = (tokens(text), text.to_owned(), 0usize, "");
    let word = |at: usize| tokens.get(at).map_or("", |token| token.text);
    for (at, token) in tokens.iter().enumerate() {
        let mut overwrite = |end: usize, harmless: &str| {
            mended.replace_range(token.at..end, &(harmless.to_owned() + &" ".repeat(end - token.at - harmless.len())));
        };
        match (token.text, directive) {
            ("{", _) => depth += 1,
            ("}", _) => depth = depth.saturating_sub(1),
            ("enable" | "requires" | ";", _) => directive = token.text,
            ("subgroups", "enable") => overwrite(token.at + token.text.len(), "f16"),
            ("unrestricted_pointer_parameters", "requires") => {
                overwrite(token.at + token.text.len(), "pointer_composite_access");
            }
            // On a statement it would only filter warnings, and sinter gives none.
            ("@", _) if word(at + 1) == "diagnostic" => {
                let last = (at..at + LONGEST_ATTRIBUTE).find(|&last| word(last) == ")");
                if let Some(last) = last.filter(|&last| depth > 0 || word(last + 1) == "{") {
                    overwrite(tokens[last].at + 1, "");
                }
            }
            _ => {}
        }
    }
    mended
}

pub fn parse(text: &str) -> Result<Module, Box<ParseError>> {
    let text = without_directives(text);
    let lacks_elect = |fault: &ParseError| {
        let place = fault.labels().next().and_then(|(span, _)| span.to_range());
        fault.message().starts_with("no definition") && place.is_some_and(|place| &text[place] == "subgroupElect")
    };
    match parse_str(&text) {
        Err(fault) if lacks_elect(&fault) => parse_str(&(text.clone() + ELECT)),
        parsed => parsed,
    }
    .map_err(Box::new)
}
